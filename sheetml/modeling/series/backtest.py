"""Evaluate a series template on a rolling origin, against the seasonal naive forecast.

For each origin, a copy of the workbook loses the later rows and is fitted from its start values.
So nothing after the origin can reach a forecast, whatever the formulas are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values, Workbook
from sheetml.modeling import initial_values, iteration
from sheetml.modeling.build.block_resize import get_repeat_count, set_repeat_count
from sheetml.modeling.role_names import RepeatKind, RoleName
from sheetml.modeling.roles import Roles, write_role_values
from sheetml.modeling.series.forecast import Forecast, read_forecast
from sheetml.modeling.template_state import get_solver_variables
from sheetml.optimize import Problem, SolveOptions, solve

# The first origin has at least two cycles, this many rows beyond one cycle, and this fraction of
# all rows.
_MIN_ROWS_BEYOND_CYCLE = 7
_MIN_TRAINING_FRACTION = 1 / 3


@dataclass(frozen=True)
class BacktestWindow:
    """The periods after the first `origin` rows. The arrays have an element for each.

    `scale` is the mean absolute error of the seasonal naive forecast within the first rows.
    """

    origin: int
    observed: Array
    predicted: Array
    naive: Array
    lower: Array
    upper: Array
    scale: float


@dataclass(frozen=True)
class BacktestMetrics:
    """Means over all forecasts, as fractions. One that would divide by 0 is not finite."""

    mape: float
    mase: float
    naive_mape: float
    naive_mase: float
    coverage: float

    @classmethod
    def from_windows(cls, windows: Sequence[BacktestWindow]) -> BacktestMetrics:
        observed = np.concatenate([window.observed for window in windows])
        errors = np.abs(observed - np.concatenate([window.predicted for window in windows]))
        naive_errors = np.abs(observed - np.concatenate([window.naive for window in windows]))
        scales = np.concatenate([np.full_like(window.observed, window.scale) for window in windows])
        lower = np.concatenate([window.lower for window in windows])
        upper = np.concatenate([window.upper for window in windows])
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls(
                mape=float(np.mean(errors / np.abs(observed))),
                mase=float(np.mean(errors / scales)),
                naive_mape=float(np.mean(naive_errors / np.abs(observed))),
                naive_mase=float(np.mean(naive_errors / scales)),
                coverage=float(np.mean((lower <= observed) & (observed <= upper))),
            )


def _get_season_length(roles: Roles) -> int:
    return get_repeat_count(roles, RepeatKind.SEASON) if RoleName.SEASON_REPEAT in roles else 1


def choose_origins(roles: Roles, origin_count: int) -> list[int]:
    """Choose the number of training rows of each refit.

    The origins are one horizon apart, and the last window ends with the data. In a short series
    they move closer together, and then their windows are cut off at the last row.
    """
    row_count, season_length = get_repeat_count(roles, RepeatKind.ROW), _get_season_length(roles)
    horizon = get_repeat_count(roles, RepeatKind.HORIZON)
    min_origin = max(
        2 * season_length,
        season_length + _MIN_ROWS_BEYOND_CYCLE,
        int(_MIN_TRAINING_FRACTION * row_count),
    )
    if origin_count > row_count - min_origin:
        raise SheetmlError(
            f"--backtest is {origin_count:,}, but the first refit needs {min_origin:,} of the "
            f"{row_count:,} rows, which leaves {max(0, row_count - min_origin):,} origins.",
            "Give fewer origins or more rows.",
        )
    first = max(min_origin, row_count - origin_count * horizon)
    last = max(row_count - horizon, first + origin_count - 1)
    return [round(origin) for origin in np.linspace(first, last, origin_count)]


@dataclass(frozen=True)
class _RefitTask:
    """Fits `problem` to the first rows of a copy of `workbook`. `fixed_areas` keep their values."""

    workbook: Workbook
    problem: Problem
    fixed_areas: Sequence[Area]
    options: SolveOptions

    def __call__(self, origin: int, seed: int) -> Forecast:
        roles = set_repeat_count(Roles(self.workbook.copy()), RepeatKind.ROW, origin)
        write_role_values(roles, roles[RoleName.TRAIN], Values(np.ones(origin)))
        calculator = Calculator(roles.workbook)
        failure = f"The backtest cannot fit the first {origin:,} rows."
        if message := iteration.read_message(roles, calculator, RoleName.ERROR_MESSAGE):
            raise SheetmlError(f"{failure} {message}")
        options = replace(self.options, seed=seed, verbose=False)
        if self.problem == iteration.build_reported_problem(roles):
            initial_values.reset_iteration_state(roles, calculator)
            verdict = iteration.fit_without_solver(roles, calculator, options.time_limit).verdict
        else:
            initial_values.write_start_values(roles, calculator, seed, self.fixed_areas)
            verdict = solve(calculator, self.problem, options).verdict
        if not verdict.has_solution:
            raise SheetmlError(f"{failure} {verdict.reason}")
        return read_forecast(roles, calculator)


def run_backtest(
    roles: Roles,
    origins: Sequence[int],
    problem: Problem,
    options: SolveOptions,
) -> list[BacktestWindow]:
    """Refit the template at each of `origins`, without changing its workbook."""
    target, season_length = roles.read_values(RoleName.TARGET).numbers, _get_season_length(roles)
    fixed_areas = [
        cell.area
        for area in get_solver_variables(roles)
        for cell in area.iter_cells()
        if not any(variables.contains(cell) for variables in problem.areas)
    ]
    task = _RefitTask(roles.workbook, problem, fixed_areas, options)
    forecasts = parallel.run_ordered(task, origins, options.seed, "Backtest")
    windows = []
    for origin, forecast in zip(origins, forecasts, strict=True):
        history, observed = target[:origin], target[origin : origin + len(forecast.values)]
        count = len(observed)
        seasonal_differences = history[season_length:] - history[:-season_length]
        windows.append(
            BacktestWindow(
                origin=origin,
                observed=observed,
                predicted=forecast.values[:count],
                naive=np.resize(history[-season_length:], count),
                lower=forecast.lower[:count],
                upper=forecast.upper[:count],
                scale=float(np.abs(seasonal_differences).mean()),
            )
        )
    return windows
