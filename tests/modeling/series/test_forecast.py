"""The forecasts of the series templates, against statsmodels and derivations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.holtwinters import ExponentialSmoothing

import sheetml
from benchmarks.forecast_coverage import Scenario, measure_coverage, simulate_series
from sheetml import SheetmlError
from tests.modeling.datasets import FORMAT_1_DIRECTORY, get_coefficients, read_role_values

SERIES = simulate_series(Scenario(48, 4, 0.5, 0.3, 0.3, phi=0.9), seed=1)
QUARTERS = pd.date_range("2010-01-01", periods=len(SERIES), freq="QS")
DATA = pd.DataFrame({"Quarter": QUARTERS, "y": SERIES})


def fit_series(data=DATA, template="holt-winters", **options):
    return sheetml.new(template, data, target="y", fit=True, restarts=0, **options)


@pytest.fixture(scope="module")
def fitted():
    return fit_series(horizon=3, backtest=2)


def smooth_with_statsmodels(values, result, form):
    alpha, beta, gamma, phi, level, trend, *seasons = get_coefficients(result)
    model = ExponentialSmoothing(
        values,
        trend="add",
        damped_trend=True,
        seasonal=form,
        seasonal_periods=4,
        initialization_method="known",
        initial_level=level,
        initial_trend=trend,
        initial_seasonal=seasons,
    )
    return model.fit(alpha, beta, gamma, phi, optimized=False)


@pytest.mark.parametrize("form", ["additive", "multiplicative"])
def test_holt_winters_agrees_with_statsmodels(form):
    result = fit_series(set={"seasonal": form, "damped": True}, test_size=0.05, horizon=3)
    train = SERIES[:-3]
    reference = smooth_with_statsmodels(train, result, form)
    expected = np.r_[reference.fittedvalues, reference.forecast(3)]
    assert_allclose(read_role_values(result, "prediction"), expected, rtol=1e-9)
    # The held-out rows update the states that the forecast starts from.
    assert_allclose(
        result.forecast.value, smooth_with_statsmodels(SERIES, result, form).forecast(3)
    )
    assert result.forecast.date.tolist() == ["2025-01-01", "2025-04-01", "2025-07-01"]
    estimated = ExponentialSmoothing(train, "add", True, form, seasonal_periods=4).fit()
    assert result.objective <= estimated.sse * (1 + 1e-6)


def test_intervals_are_those_of_ets_plus_the_estimation_variance():
    result = fit_series(horizon=9, level=0.8)
    alpha, beta, gamma, _, level, trend, *seasons = get_coefficients(result)
    model = ETSModel(
        pd.Series(SERIES),
        trend="add",
        seasonal="add",
        seasonal_periods=4,
        initialization_method="known",
        initial_level=level,
        initial_trend=trend,
        initial_seasonal=seasons,
    )
    reference = model.smooth([alpha, alpha * beta, gamma])
    row_count, steps = len(SERIES), np.arange(1, 10)
    prediction = reference.get_prediction(row_count, row_count + 8)
    estimation = (4 + (alpha * steps) ** 2 + 12 * (steps / row_count + 0.5) ** 2) / row_count
    degrees_of_freedom = row_count - 8
    relative_variance = prediction.forecast_variance / reference.mse + estimation
    standard_errors = np.sqrt(reference.sse / degrees_of_freedom * relative_variance)
    expected = stats.t.interval(0.8, degrees_of_freedom, prediction.predicted_mean, standard_errors)
    assert_allclose(result.forecast[["pi_lower", "pi_upper"]].T, expected, rtol=1e-8)


def test_intervals_cover_at_least_as_well_as_statsmodels():
    coverage = measure_coverage(Scenario(40, 4, 0.4, 0.1, 0.2), series_count=4).coverage
    assert coverage["sheetml"] >= coverage["statsmodels"]


def test_backtest_equals_fits_to_the_truncated_series(fitted):
    errors, naive_errors, scales = [], [], []
    for origin in (54, 57):
        observed = SERIES[origin : origin + 3]
        errors += [abs(observed - fit_series(DATA[:origin], horizon=3).forecast.value)]
        naive_errors += [abs(observed - SERIES[origin - 4 : origin - 1])]
        scales += [[abs(SERIES[4:origin] - SERIES[: origin - 4]).mean()]]
    backtest = fitted.to_dict()["backtest"]
    assert backtest["mape"] == pytest.approx(np.mean(np.ravel(errors) / SERIES[54:]))
    assert backtest["naive_mape"] == pytest.approx(np.mean(np.ravel(naive_errors) / SERIES[54:]))
    assert backtest["mase"] == pytest.approx(np.mean(np.divide(errors, scales)))
    assert fitted.backtest.trained.tolist() == [54, 57]


def test_backtest_of_a_short_series_truncates_its_windows():
    backtest = fit_series(DATA[:16], backtest=2).backtest
    assert (backtest.trained.tolist(), backtest.tested.tolist()) == ([11, 12], [5, 4])


def test_workbook_keeps_its_horizon_and_level_until_an_option_changes_them(fitted):
    book = fitted.book.copy()
    narrow = sheetml.fit(book, horizon=1, level=0.5, restarts=0).forecast
    assert len(narrow) == 1
    assert narrow.pi_upper[0] < fitted.forecast.pi_upper[0]
    assert_allclose(sheetml.fit(book, restarts=0).forecast.pi_upper, narrow.pi_upper)
    restored = sheetml.fit(book, horizon=3, level=0.95, restarts=0).forecast
    pd.testing.assert_frame_equal(restored, fitted.forecast)


def test_season_length_can_shrink_to_one_and_grow_again(fitted, tmp_path):
    sheetml.new("holt-winters", DATA, target="y", set="season=1", output=tmp_path / "a.xlsx")
    result = sheetml.new(tmp_path / "a.xlsx", set="season=4", fit=True, restarts=0)
    assert result.objective == pytest.approx(fitted.objective)


def test_season_length_follows_new_data_only_if_their_frequency_differs(fitted, tmp_path):
    monthly = DATA.assign(Quarter=pd.date_range("2010-01-01", periods=len(DATA), freq="MS"))
    sheetml.new("holt-winters", monthly, target="y", set="season=4", output=tmp_path / "a.xlsx")
    assert fit_series(monthly, tmp_path / "a.xlsx").objective == pytest.approx(fitted.objective)
    sheetml.new("holt-winters", monthly, target="y", output=tmp_path / "b.xlsx")
    assert fit_series(DATA, tmp_path / "b.xlsx").objective == pytest.approx(fitted.objective)


@pytest.mark.parametrize(
    ("labels", "expected_label", "expected_date"),
    [
        (pd.period_range("2020Q1", periods=13, freq="Q").astype(str), "2023Q2", "2023-04-01"),
        (pd.period_range("2020-01", periods=13, freq="M").astype(str), "2021-02", "2021-02-01"),
        (range(2000, 2013), "2013", "2013-01-01"),
    ],
)
def test_forecast_continues_the_period_labels(labels, expected_label, expected_date):
    data = pd.DataFrame({"Date": labels, "y": SERIES[:13]})
    result = fit_series(data, horizon=1, set="season=1")
    assert read_role_values(result, "forecast dates") == expected_label
    assert result.forecast.date.tolist() == [expected_date]


def test_equation_omits_the_rule_for_test_rows():
    assert "ROW(" not in str(fit_series(test_size=0.1))


def test_format_1_template_still_fits_with_another_season_length():
    result = fit_series(template=FORMAT_1_DIRECTORY / "holt-winters.xlsx", set="season=4")
    level = SERIES[:4].mean()
    reference = ExponentialSmoothing(
        SERIES,
        trend="add",
        seasonal="add",
        seasonal_periods=4,
        initialization_method="known",
        initial_level=level,
        initial_trend=(SERIES[4:8].mean() - level) / 4,
        initial_seasonal=SERIES[:4] - level,
    ).fit(*get_coefficients(result), optimized=False)
    assert result.objective == pytest.approx(reference.sse)
    assert result.forecast.empty


def test_hidden_forecast_is_not_reported(fitted):
    book = fitted.book.copy()
    book.workbook.sheets["Forecast"].is_hidden = True
    assert sheetml.fit(book, restarts=0).to_dict()["forecast"] is None


def test_garch_forecast_follows_the_variance_recursion():
    result = sheetml.new("garch", horizon=5, level=0.9, test_size=0.1, fit=True, restarts=0)
    mean, omega, alpha, beta = get_coefficients(result)
    last_shock = read_role_values(result, "target")[-1] - mean
    first = omega + alpha * last_shock**2 + beta * read_role_values(result, "prediction")[-1] ** 2
    powers = (alpha + beta) ** np.arange(5)
    volatility = np.sqrt(first * powers + omega * (powers.cumsum() - powers))
    assert_allclose(result.forecast.volatility, volatility)
    expected = stats.norm.interval(0.9, mean, volatility)
    assert_allclose(result.forecast[["pi_lower", "pi_upper"]].T, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "--horizon takes a whole number from 1"),
        ({"backtest": 50}, "leaves 40 origins"),
        ({"set": "seasonal=both"}, "additive or multiplicative"),
        ({"data": DATA.assign(y=SERIES - 250), "set": "seasonal=multiplicative"}, "above 0"),
        ({"data": DATA[:7]}, "Too few training rows"),
        ({"data": DATA.assign(x=np.sin(SERIES)), "template": "linear", "horizon": 2}, "Forecast"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    with pytest.raises(SheetmlError, match=message):
        fit_series(**options)
