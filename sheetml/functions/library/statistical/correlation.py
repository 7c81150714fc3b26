"""Covariance, correlation and simple linear regression. In a regression, y is the first array."""

import numpy as np

from sheetml.autodiff import Numbers, concretize_if_literal, get_primal_value
from sheetml.functions.kernels.aggregate_inputs import PairedSample
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Number, PairedArray, RawArgument
from sheetml.functions.ranges import FormulaValue
from sheetml.functions.registry import function
from sheetml.functions.results import apply_errors, set_error_where
from sheetml.grid import Kind, Values

_PAIRS = PairedArray(), PairedArray()
# A difference of two sums below this fraction of them has lost too many digits to cancellation.
_CANCELLATION_RTOL = 1e-5


@function("COVARIANCE.P COVAR", *_PAIRS)
def covariance_p(pairs: PairedSample) -> Values:
    """Return the population covariance."""
    return divide(pairs.sum_products(pairs.first, pairs.second), pairs.count)


@function("COVARIANCE.S", *_PAIRS)
def covariance_s(pairs: PairedSample) -> Values:
    """Return the sample covariance."""
    return divide(pairs.sum_products(pairs.first, pairs.second), np.maximum(pairs.count - 1, 0))


@function("CORREL PEARSON", *_PAIRS)
def correl(pairs: PairedSample) -> Values:
    """Return the Pearson correlation coefficient."""
    x, y = pairs.first, pairs.second
    return divide(
        pairs.sum_products(x, y), np.sqrt(pairs.sum_powers(x)) * np.sqrt(pairs.sum_powers(y))
    )


@function("RSQ", *_PAIRS)
def rsq(pairs: PairedSample) -> Values:
    """Return the square of the Pearson correlation coefficient."""
    r = correl(pairs)
    return r.with_numbers(r.numbers**2)


@function("SLOPE", *_PAIRS)
def slope(pairs: PairedSample) -> Values:
    """Return the slope of the least-squares line of y on x."""
    return divide(pairs.sum_products(pairs.first, pairs.second), pairs.sum_powers(pairs.second))


@function("FORECAST.LINEAR FORECAST", Number(), *_PAIRS)
def forecast(x: Numbers, pairs: PairedSample) -> Values:
    """Return the prediction of the least-squares line at x."""
    line_slope = slope(pairs)
    prediction = pairs.mean(pairs.first) + line_slope.numbers * (x - pairs.mean(pairs.second))
    return set_error_where(line_slope.dense_kinds != Kind.NUMBER, Kind.DIV0, prediction)


@function("INTERCEPT", *_PAIRS)
def intercept(pairs: PairedSample) -> Values:
    """Return the intercept of the least-squares line."""
    return forecast(0.0, pairs)


def _sum_squared_residuals(pairs: PairedSample, line_slope: Numbers) -> Numbers | None:
    """Return None if `pairs` uses running sums and cancellation makes their result inaccurate."""
    y, x = pairs.first, pairs.second
    if pairs.flattened_ranges is None:
        return pairs.sum((pairs.center(y) - line_slope * pairs.center(x)) ** 2)
    total_ss = pairs.sum_powers(y)
    residual_ss = total_ss - line_slope * pairs.sum_products(y, x)
    is_cancelled = (
        get_primal_value(concretize_if_literal(residual_ss < _CANCELLATION_RTOL * total_ss)) == 1
    )
    return None if (is_cancelled & (pairs.count > 2)).any() else residual_ss


@function("STEYX", RawArgument(), RawArgument())
def steyx(known_ys: FormulaValue, known_xs: FormulaValue, allows_sharing: bool = True) -> Values:
    """Return the residual standard error of a simple linear regression."""
    pairs = PairedSample(known_ys, known_xs, allows_sharing)
    line_slope = slope(pairs)
    residual_ss = _sum_squared_residuals(pairs, line_slope.numbers)
    if residual_ss is None:
        return steyx(known_ys, known_xs, allows_sharing=False)
    is_undefined = (pairs.count < 3) | (line_slope.dense_kinds != Kind.NUMBER)
    result = set_error_where(is_undefined, Kind.DIV0, np.sqrt(residual_ss / (pairs.count - 2)))
    return apply_errors(result, pairs.errors)
