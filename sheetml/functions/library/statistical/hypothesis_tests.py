"""Hypothesis tests. Each function returns a p-value."""

from enum import IntEnum

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.autodiff.rules.special import ndtr
from sheetml.functions.kernels.aggregate_inputs import PairedSample, Sample
from sheetml.functions.library.statistical.moments import var_s
from sheetml.functions.library.statistical.sampling_distributions import (
    chisq_dist_rt,
    f_dist_rt,
    tdist,
)
from sheetml.functions.parameters import ArrayArgument, Flattened, Number, RawArgument, Uniform
from sheetml.functions.ranges import FormulaValue
from sheetml.functions.registry import function
from sheetml.functions.results import apply_errors, make_error, merge_errors, set_error_where
from sheetml.grid import Kind, Values


class _TTestType(IntEnum):
    PAIRED = 1
    POOLED = 2
    WELCH = 3


@function(
    "T.TEST TTEST",
    RawArgument(),
    RawArgument(),
    Number(is_integer=True, at_least=1, at_most=2),
    Uniform(Number(is_integer=True, at_least=1, at_most=3)),
)
def t_test(array1: FormulaValue, array2: FormulaValue, tails: Numbers, test_type: float) -> Values:
    """Return the p-value of a t-test: paired (1), with pooled variance (2) or Welch's (3)."""
    if test_type == _TTestType.PAIRED:
        pairs = PairedSample(array1, array2)
        errors = pairs.errors
        differences = pairs.first - pairs.second
        mean_difference = pairs.mean(differences)
        df = pairs.count - 1
        squared_std_error = pairs.sum_powers(differences) / (pairs.count * df)
        is_too_small = pairs.count < 2
    else:
        sample1, sample2 = Sample([array1]), Sample([array2])
        errors = merge_errors([sample1.errors, sample2.errors])
        n1, n2 = sample1.count(), sample2.count()
        mean_difference = sample1.sum_terms() / n1 - sample2.sum_terms() / n2
        if test_type == _TTestType.POOLED:
            df = n1 + n2 - 2
            pooled_variance = (
                sample1.sum_squared_deviations() + sample2.sum_squared_deviations()
            ) / df
            squared_std_error = pooled_variance * (1 / n1 + 1 / n2)
            min_size = 1
        else:
            mean_variance1 = var_s(sample1).numbers / n1
            mean_variance2 = var_s(sample2).numbers / n2
            squared_std_error = mean_variance1 + mean_variance2
            # The Welch-Satterthwaite equation.
            df = squared_std_error**2 / (
                mean_variance1**2 / (n1 - 1) + mean_variance2**2 / (n2 - 1)
            )
            min_size = 2
        is_too_small = (np.minimum(n1, n2) < min_size) | (n1 + n2 < 3)
    p_value = tdist(np.abs(mean_difference) / np.sqrt(squared_std_error), df, tails)
    is_undefined = is_too_small | (squared_std_error == 0)
    return apply_errors(set_error_where(is_undefined, Kind.DIV0, p_value), errors)


@function("F.TEST FTEST", RawArgument(), RawArgument())
def f_test(array1: FormulaValue, array2: FormulaValue) -> Values:
    """Return the two-tailed p-value of an F-test of equal variances."""
    sample1, sample2 = Sample([array1]), Sample([array2])
    variance1, variance2 = var_s(sample1).numbers, var_s(sample2).numbers
    df1, df2 = sample1.count() - 1, sample2.count() - 1
    p_value = 2 * np.minimum(
        f_dist_rt(variance1 / variance2, df1, df2), f_dist_rt(variance2 / variance1, df2, df1)
    )
    is_undefined = (np.minimum(df1, df2) < 1) | (np.minimum(variance1, variance2) == 0)
    errors = merge_errors([sample1.errors, sample2.errors])
    return apply_errors(set_error_where(is_undefined, Kind.DIV0, p_value), errors)


@function("Z.TEST ZTEST", Flattened(), Number(), Number(above=0, default=None), skips_empty=True)
def z_test(sample: Sample, null_mean: Numbers, sigma: Numbers | None) -> Values:
    """Return the one-tailed p-value of a z-test that the mean exceeds a given value."""
    n = sample.count()
    variance = var_s(sample).numbers if sigma is None else sigma**2
    p_value = ndtr((null_mean - sample.sum_terms() / n) / np.sqrt(variance / n))
    is_undefined = (variance == 0) | ((n == 1) & (sigma is None))
    return set_error_where(n == 0, Kind.NA, set_error_where(is_undefined, Kind.DIV0, p_value))


@function("CHISQ.TEST CHITEST", ArrayArgument(), ArrayArgument())
def chisq_test(actual_range: Values, expected_range: Values) -> Values:
    """Return the p-value of Pearson's chi-squared test of observed against expected counts."""
    row_count, column_count = actual_range.shape[2:]
    pairs = PairedSample(actual_range, expected_range)
    if row_count * column_count == 1:
        return apply_errors(make_error(Kind.NA), pairs.errors)
    observed, expected = pairs.first, pairs.second
    statistic = pairs.sum(np.where(pairs.is_counted, (observed - expected) ** 2 / expected, 0.0))
    p_value = chisq_dist_rt(statistic, max(row_count - 1, 1) * max(column_count - 1, 1))
    has_zero_expected = pairs.sum((expected == 0) * (pairs.is_counted * 1.0)) > 0
    result = set_error_where(has_zero_expected | (pairs.count == 0), Kind.DIV0, p_value)
    return apply_errors(result, pairs.errors)
