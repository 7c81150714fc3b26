"""The t, chi-squared and F distributions. Excel truncates their degrees of freedom."""

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.autodiff.rules import special
from sheetml.functions.kernels.distributions import select_cdf_or_density
from sheetml.functions.parameters import Logical, Number
from sheetml.functions.parameters.presets import (
    DEGREES_OF_FREEDOM,
    NON_NEGATIVE,
    OPEN_PROBABILITY,
    POSITIVE,
)
from sheetml.functions.registry import function
from sheetml.functions.results import set_error_where
from sheetml.grid import Kind, Values

_LEFT_TAIL = Number(at_least=0, below=1)
_RIGHT_TAIL = Number(above=0, at_most=1)


@function("T.DIST", Number(), DEGREES_OF_FREEDOM, Logical())
def t_dist(t: Numbers, df: Numbers, cumulative: Numbers) -> Numbers:
    """Return the CDF or density of Student's t distribution."""
    return select_cdf_or_density(
        cumulative, lambda: special.stdtr(df, t), lambda: special.compute_student_density(df, t)
    )


@function("T.DIST.RT", Number(), DEGREES_OF_FREEDOM)
def t_dist_rt(t: Numbers, df: Numbers) -> Numbers:
    """Return the right-tail probability of the t distribution."""
    return special.stdtr(df, -t)


@function("T.DIST.2T", NON_NEGATIVE, DEGREES_OF_FREEDOM)
@function("TDIST", NON_NEGATIVE, DEGREES_OF_FREEDOM, Number(is_integer=True, at_least=1, at_most=2))
def tdist(t: Numbers, df: Numbers, tails: Numbers = 2.0) -> Numbers:
    """Return the two-tailed probability of the t distribution, or for TDIST one or two tails."""
    return tails * t_dist_rt(t, df)


@function("T.INV", OPEN_PROBABILITY, DEGREES_OF_FREEDOM)
def t_inv(probability: Numbers, df: Numbers) -> Numbers:
    """Return the quantile of the t distribution."""
    return special.stdtrit(df, probability)


@function("T.INV.2T TINV", Number(above=0, below=2), DEGREES_OF_FREEDOM)
def t_inv_2t(probability: Numbers, df: Numbers) -> Numbers:
    """Return the two-tailed critical value of the t distribution."""
    return 0.0 - special.stdtrit(df, probability / 2)


@function("CONFIDENCE.T", OPEN_PROBABILITY, POSITIVE, Number(is_integer=True, at_least=1))
def confidence_t(alpha: Numbers, standard_dev: Numbers, size: Numbers) -> Values:
    """Return the half-width of a Student's t confidence interval for a mean."""
    half_width = t_inv_2t(alpha, size - 1) * standard_dev / np.sqrt(size)
    return set_error_where(size == 1, Kind.DIV0, half_width)


@function("CHISQ.DIST", NON_NEGATIVE, DEGREES_OF_FREEDOM, Logical())
def chisq_dist(x: Numbers, df: Numbers, cumulative: Numbers) -> Numbers:
    """Return the chi-squared CDF or density."""
    return select_cdf_or_density(
        cumulative,
        lambda: special.gammainc(df / 2, x / 2),
        lambda: special.compute_gamma_density(df / 2, x / 2) / 2,
    )


@function("CHISQ.DIST.RT CHIDIST", NON_NEGATIVE, DEGREES_OF_FREEDOM)
def chisq_dist_rt(x: Numbers, df: Numbers) -> Numbers:
    """Return the right-tail probability of the chi-squared distribution."""
    return special.gammaincc(df / 2, x / 2)


@function("CHISQ.INV", _LEFT_TAIL, DEGREES_OF_FREEDOM)
def chisq_inv(probability: Numbers, df: Numbers) -> Numbers:
    """Return the quantile of the chi-squared distribution."""
    return 2 * special.gammaincinv(df / 2, probability)


@function("CHISQ.INV.RT CHIINV", _RIGHT_TAIL, DEGREES_OF_FREEDOM)
def chisq_inv_rt(probability: Numbers, df: Numbers) -> Numbers:
    """Return the right-tailed critical value of the chi-squared distribution."""
    return 2 * special.gammainccinv(df / 2, probability)


@function("F.DIST", NON_NEGATIVE, DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM, Logical())
def f_dist(x: Numbers, df1: Numbers, df2: Numbers, cumulative: Numbers) -> Numbers:
    """Return the CDF or density of the F distribution."""
    denominator = df1 * x + df2
    a, b = df1 / 2, df2 / 2
    beta_x = df1 * x / denominator
    return select_cdf_or_density(
        cumulative,
        lambda: special.betainc(a, b, beta_x),
        lambda: special.compute_beta_density(a, b, beta_x) * df1 * df2 / denominator**2,
    )


@function("F.DIST.RT FDIST", NON_NEGATIVE, DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM)
def f_dist_rt(x: Numbers, df1: Numbers, df2: Numbers) -> Numbers:
    """Return the right-tail probability of the F distribution."""
    return special.betainc(df2 / 2, df1 / 2, df2 / (df1 * x + df2))


@function("F.INV", _LEFT_TAIL, DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM)
def f_inv(probability: Numbers, df1: Numbers, df2: Numbers) -> Numbers:
    """Return the quantile of the F distribution."""
    a, b = df1 / 2, df2 / 2
    # The beta quantile and its complement are computed separately, so both tails are accurate.
    return b * special.betaincinv(a, b, probability) / (a * special.betainccinv(b, a, probability))


@function("F.INV.RT FINV", _RIGHT_TAIL, DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM)
def f_inv_rt(probability: Numbers, df1: Numbers, df2: Numbers) -> Numbers:
    """Return the right-tailed critical value of the F distribution."""
    return 1 / f_inv(probability, df2, df1)
