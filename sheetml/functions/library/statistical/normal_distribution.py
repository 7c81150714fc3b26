"""The normal and lognormal distributions, z-scores and the Fisher transformation."""

import math

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.autodiff.rules.special import compute_normal_density, erf, ndtr, ndtri
from sheetml.functions.kernels.distributions import select_cdf_or_density
from sheetml.functions.parameters import Logical, Number
from sheetml.functions.parameters.presets import OPEN_PROBABILITY, POSITIVE
from sheetml.functions.registry import function


@function("STANDARDIZE", Number(), Number(), POSITIVE)
def standardize(x: Numbers, mean: Numbers, standard_dev: Numbers) -> Numbers:
    """Return the z-score of a number."""
    return (x - mean) / standard_dev


@function("PHI", Number())
def phi(z: Numbers) -> Numbers:
    """Return the standard normal density."""
    return compute_normal_density(z)


@function("GAUSS", Number())
def gauss(z: Numbers) -> Numbers:
    """Return the standard normal probability between 0 and z."""
    return erf(z / math.sqrt(2)) / 2


@function("NORMSDIST", Number())
@function("NORM.S.DIST", Number(), Logical())
def norm_s_dist(z: Numbers, cumulative: Numbers = np.True_) -> Numbers:
    """Return the standard normal CDF or density."""
    return select_cdf_or_density(cumulative, lambda: ndtr(z), lambda: phi(z))


@function("NORM.DIST NORMDIST", Number(), Number(), POSITIVE, Logical())
def norm_dist(x: Numbers, mean: Numbers, standard_dev: Numbers, cumulative: Numbers) -> Numbers:
    """Return the normal CDF or density."""
    z = standardize(x, mean, standard_dev)
    return select_cdf_or_density(cumulative, lambda: ndtr(z), lambda: phi(z) / standard_dev)


@function("NORM.S.INV NORMSINV", OPEN_PROBABILITY)
def norm_s_inv(probability: Numbers) -> Numbers:
    """Return the quantile of the standard normal distribution."""
    return ndtri(probability)


@function("NORM.INV NORMINV", OPEN_PROBABILITY, Number(), POSITIVE)
def norm_inv(probability: Numbers, mean: Numbers, standard_dev: Numbers) -> Numbers:
    """Return the quantile of the normal distribution."""
    return mean + standard_dev * ndtri(probability)


@function("LOGNORMDIST", POSITIVE, Number(), POSITIVE)
@function("LOGNORM.DIST", POSITIVE, Number(), POSITIVE, Logical())
def lognorm_dist(
    x: Numbers, mean: Numbers, standard_dev: Numbers, cumulative: Numbers = np.True_
) -> Numbers:
    """Return the lognormal CDF or density, given the mean and standard deviation of ln(x)."""
    z = standardize(np.log(x), mean, standard_dev)
    return select_cdf_or_density(cumulative, lambda: ndtr(z), lambda: phi(z) / (standard_dev * x))


@function("LOGNORM.INV LOGINV", OPEN_PROBABILITY, Number(), POSITIVE)
def lognorm_inv(probability: Numbers, mean: Numbers, standard_dev: Numbers) -> Numbers:
    """Return the quantile of the lognormal distribution."""
    return np.exp(norm_inv(probability, mean, standard_dev))


@function(
    "CONFIDENCE.NORM CONFIDENCE", OPEN_PROBABILITY, POSITIVE, Number(is_integer=True, at_least=1)
)
def confidence_norm(alpha: Numbers, standard_dev: Numbers, size: Numbers) -> Numbers:
    """Return the half-width of a normal confidence interval for a mean."""
    return -ndtri(alpha / 2) * standard_dev / np.sqrt(size)


@function("FISHER", Number(above=-1, below=1))
def fisher(r: Numbers) -> Numbers:
    """Return the Fisher transformation of a correlation."""
    return np.arctanh(r)


@function("FISHERINV", Number())
def fisherinv(z: Numbers) -> Numbers:
    """Return the inverse of the Fisher transformation."""
    return np.tanh(z)
