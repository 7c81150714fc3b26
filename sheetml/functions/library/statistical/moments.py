"""Dispersion, geometric and harmonic means, skewness and kurtosis."""

from collections.abc import Callable

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.kernels.aggregate_inputs import Sample
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Variadic
from sheetml.functions.registry import function
from sheetml.functions.results import set_error_where
from sheetml.grid import Kind, Values


def _to_standard_deviation(variance: Values) -> Values:
    return variance.with_numbers(np.sqrt(variance.numbers))


@function("VAR.S VAR", Variadic())
@function("VARA", Variadic(counts_text_and_booleans=True))
def var_s(sample: Sample) -> Values:
    """Return the sample variance."""
    return divide(sample.sum_squared_deviations(), np.maximum(sample.count() - 1, 0))


@function("VAR.P VARP", Variadic())
@function("VARPA", Variadic(counts_text_and_booleans=True))
def var_p(sample: Sample) -> Values:
    """Return the population variance."""
    return divide(sample.sum_squared_deviations(), sample.count())


@function("STDEV.S STDEV", Variadic())
@function("STDEVA", Variadic(counts_text_and_booleans=True))
def stdev_s(sample: Sample) -> Values:
    """Return the sample standard deviation."""
    return _to_standard_deviation(var_s(sample))


@function("STDEV.P STDEVP", Variadic())
@function("STDEVPA", Variadic(counts_text_and_booleans=True))
def stdev_p(sample: Sample) -> Values:
    """Return the population standard deviation."""
    return _to_standard_deviation(var_p(sample))


@function("DEVSQ", Variadic())
def devsq(sample: Sample) -> Values:
    """Return the sum of squared deviations from the mean."""
    return set_error_where(sample.count() == 0, Kind.NUM, sample.sum_squared_deviations())


@function("AVEDEV", Variadic())
def avedev(sample: Sample) -> Numbers:
    """Return the mean absolute deviation from the mean."""
    deviations, numbers = sample.build_deviations(allows_sharing=sample.is_untraced)
    return deviations.sum_absolute(numbers) / deviations.count


def _require_positive(sample: Sample, result: Numbers) -> Values:
    return set_error_where(sample.fold(np.minimum, np.inf) <= 0, Kind.NUM, result)


@function("GEOMEAN", Variadic())
def geomean(sample: Sample) -> Values:
    """Return the geometric mean of positive numbers."""
    return _require_positive(sample, np.exp(sample.sum_terms(np.log) / sample.count()))


@function("HARMEAN", Variadic())
def harmean(sample: Sample) -> Values:
    """Return the harmonic mean of positive numbers."""
    mean = _require_positive(sample, sample.count() / sample.sum_terms(np.reciprocal))
    return set_error_where(sample.count() == 0, Kind.NA, mean)


def _compute_standardized_moment(
    sample: Sample, order: int, correct_bias: Callable[[Numbers, Numbers], Numbers]
) -> Values:
    """Compute the population moment of `order`, and return `correct_bias(count, moment)`."""
    deviations, numbers = sample.build_deviations()
    n = deviations.count
    sum_of_squares = deviations.sum_powers(numbers)
    moment = deviations.sum_powers(numbers, order) / n / (sum_of_squares / n) ** (order / 2)
    return set_error_where((n < order) | (sum_of_squares == 0), Kind.DIV0, correct_bias(n, moment))


@function("SKEW", Variadic())
def skew(sample: Sample) -> Values:
    """Return the sample skewness."""
    return _compute_standardized_moment(
        sample, 3, lambda n, moment: moment * np.sqrt(n * (n - 1)) / (n - 2)
    )


@function("SKEW.P", Variadic())
def skew_p(sample: Sample) -> Values:
    """Return the population skewness."""
    return _compute_standardized_moment(sample, 3, lambda _, moment: moment)


@function("KURT", Variadic())
def kurt(sample: Sample) -> Values:
    """Return the sample excess kurtosis."""
    return _compute_standardized_moment(
        sample, 4, lambda n, moment: ((n + 1) * moment - 3 * (n - 1)) * (n - 1) / (n - 2) / (n - 3)
    )
