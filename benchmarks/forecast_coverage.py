"""Compare the coverage of holt-winters' prediction intervals with that of statsmodels' ETS.

    python -m benchmarks.forecast_coverage [SERIES_COUNT]

Both fit the same seeded series, drawn from ETS models, with the form that generated them.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import sheetml
from sheetml.array_types import Array

LEVEL = 0.95
HORIZON = 12
_DEFAULT_SERIES_COUNT = 40


@dataclass(frozen=True)
class Scenario:
    """An ETS model. Its errors are relative if it `is_multiplicative`."""

    row_count: int
    season_length: int
    alpha: float
    beta: float
    gamma: float
    phi: float = 1
    is_multiplicative: bool = False


SCENARIOS = {
    "additive, 48 months": Scenario(48, 12, 0.3, 0.1, 0.1),
    "additive, 120 months": Scenario(120, 12, 0.5, 0.05, 0.2),
    "fixed trend and seasons, 60 months": Scenario(60, 12, 0, 0, 0),
    "damped, 60 quarters": Scenario(60, 4, 0.4, 0.3, 0.2, phi=0.9),
    "multiplicative, 96 months": Scenario(96, 12, 0.3, 0.05, 0.1, is_multiplicative=True),
}


def simulate_series(scenario: Scenario, seed: int) -> Array:
    """Draw the scenario's rows and the `HORIZON` that follow."""
    rng = np.random.default_rng(seed)
    wave = np.sin(2 * np.pi * np.arange(scenario.season_length) / scenario.season_length)
    seasons = list(1 + wave / 5 if scenario.is_multiplicative else 40 * wave)
    level, trend, values = 200.0, 2.0, []
    for noise in rng.normal(size=scenario.row_count + HORIZON):
        base, season = level + scenario.phi * trend, seasons.pop(0)
        if scenario.is_multiplicative:
            level_error, season_error = 0.03 * noise * base, 0.03 * noise * season
            values.append((base + level_error) * season)
        else:
            level_error = season_error = 5 * noise
            values.append(base + season + level_error)
        level = base + scenario.alpha * level_error
        trend = scenario.phi * trend + scenario.alpha * scenario.beta * level_error
        seasons.append(season + scenario.gamma * season_error)
    return np.array(values)


def forecast_with_sheetml(scenario: Scenario, history: Array) -> pd.DataFrame:
    settings = {
        "season": scenario.season_length,
        "seasonal": "multiplicative" if scenario.is_multiplicative else "additive",
        "damped": scenario.phi < 1,
    }
    data = pd.DataFrame({"y": history})
    result = sheetml.new(
        "holt-winters", data, target="y", set=settings, horizon=HORIZON, level=LEVEL, fit=True
    )
    assert isinstance(result, sheetml.FitResult)
    return result.forecast


def forecast_with_statsmodels(scenario: Scenario, history: Array) -> pd.DataFrame:
    form = "mul" if scenario.is_multiplicative else "add"
    model = ETSModel(
        pd.Series(history), form, "add", scenario.phi < 1, form, scenario.season_length
    )
    with warnings.catch_warnings(action="ignore"):
        prediction = model.fit(disp=False).get_prediction(
            len(history), len(history) + HORIZON - 1, rng=0
        )
    frame: pd.DataFrame = prediction.summary_frame(alpha=1 - LEVEL)
    return frame


def measure_coverage(scenario: Scenario, series_count: int) -> pd.DataFrame:
    """Return the mean coverage, width and interval score (lower is better) of each program."""
    programs = {"sheetml": forecast_with_sheetml, "statsmodels": forecast_with_statsmodels}
    rows = []
    for seed in range(series_count):
        history, future = np.split(simulate_series(scenario, seed), [scenario.row_count])
        for name, compute_forecast in programs.items():
            lower, upper = (
                compute_forecast(scenario, history)[["pi_lower", "pi_upper"]].to_numpy().T
            )
            excess = np.maximum(lower - future, 0) + np.maximum(future - upper, 0)
            width = np.mean(upper - lower)
            rows.append(
                (name, np.mean(excess == 0), width, width + 2 / (1 - LEVEL) * excess.mean())
            )
    return (
        pd.DataFrame(rows, columns=["program", "coverage", "width", "score"])
        .groupby("program")
        .mean()
    )


def main() -> None:
    series_count = int(sys.argv[1]) if sys.argv[1:] else _DEFAULT_SERIES_COUNT
    for name, scenario in SCENARIOS.items():
        print(name, measure_coverage(scenario, series_count).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
