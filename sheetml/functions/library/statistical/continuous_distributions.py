"""The exponential, Weibull, gamma and beta distributions."""

import numpy as np

from sheetml.autodiff import Numbers, Tracer, is_tracing_literally, require_domain
from sheetml.autodiff.rules.special import (
    betainc,
    betaincinv,
    compute_beta_density,
    compute_gamma_density,
    gammainc,
    gammaincinv,
)
from sheetml.functions.kernels.distributions import select_cdf_or_density
from sheetml.functions.parameters import Logical, Number
from sheetml.functions.parameters.presets import NON_NEGATIVE, OPEN_PROBABILITY, POSITIVE
from sheetml.functions.registry import function

_SUPPORT_BOUNDS = Number(default=0.0), Number(default=1.0)


@function("EXPON.DIST EXPONDIST", NON_NEGATIVE, POSITIVE, Logical())
def expon_dist(x: Numbers, rate: Numbers, cumulative: Numbers) -> Numbers:
    """Return the exponential CDF or density."""
    return select_cdf_or_density(
        cumulative, lambda: -np.expm1(-rate * x), lambda: rate * np.exp(-rate * x)
    )


@function("WEIBULL.DIST WEIBULL", NON_NEGATIVE, POSITIVE, POSITIVE, Logical())
def weibull_dist(x: Numbers, shape: Numbers, scale: Numbers, cumulative: Numbers) -> Numbers:
    """Return the Weibull CDF or density."""
    cumulative_hazard = (x / scale) ** shape

    def compute_density() -> Numbers:
        # Excel's density at 0 is 0 for any shape.
        is_simplified = isinstance(x, Tracer) and not is_tracing_literally()
        divisor = x if is_simplified else np.where(x == 0, 1.0, x)
        return shape * cumulative_hazard * np.exp(-cumulative_hazard) / divisor

    return select_cdf_or_density(cumulative, lambda: -np.expm1(-cumulative_hazard), compute_density)


@function("GAMMA.DIST GAMMADIST", NON_NEGATIVE, POSITIVE, POSITIVE, Logical())
def gamma_dist(x: Numbers, shape: Numbers, scale: Numbers, cumulative: Numbers) -> Numbers:
    """Return the gamma CDF or density."""

    def compute_density() -> Numbers:
        return require_domain(
            (x > 0) | (shape > 1), compute_gamma_density(shape, x / scale) / scale
        )

    return select_cdf_or_density(cumulative, lambda: gammainc(shape, x / scale), compute_density)


@function("GAMMA.INV GAMMAINV", Number(at_least=0, below=1), POSITIVE, POSITIVE)
def gamma_inv(probability: Numbers, shape: Numbers, scale: Numbers) -> Numbers:
    """Return the quantile of the gamma distribution."""
    return scale * gammaincinv(shape, probability)


@function("BETA.DIST", Number(), POSITIVE, POSITIVE, Logical(), *_SUPPORT_BOUNDS, skips_empty=True)
def beta_dist(
    x: Numbers, alpha: Numbers, beta: Numbers, cumulative: Numbers, lower: Numbers, upper: Numbers
) -> Numbers:
    """Return the beta CDF or density, on [0, 1] or another interval."""
    unit_x = (x - lower) / (upper - lower)
    result = select_cdf_or_density(
        cumulative,
        lambda: betainc(alpha, beta, unit_x),
        lambda: compute_beta_density(alpha, beta, unit_x) / (upper - lower),
    )
    return require_domain((x >= lower) & (x <= upper), result)


@function("BETADIST", Number(), POSITIVE, POSITIVE, *_SUPPORT_BOUNDS, skips_empty=True)
def betadist(x: Numbers, alpha: Numbers, beta: Numbers, lower: Numbers, upper: Numbers) -> Numbers:
    """Return the beta CDF."""
    return beta_dist(x, alpha, beta, np.True_, lower, upper)


@function(
    "BETA.INV BETAINV", OPEN_PROBABILITY, POSITIVE, POSITIVE, *_SUPPORT_BOUNDS, skips_empty=True
)
def beta_inv(
    probability: Numbers, alpha: Numbers, beta: Numbers, lower: Numbers, upper: Numbers
) -> Numbers:
    """Return the quantile of the beta distribution."""
    return require_domain(
        lower < upper, lower + (upper - lower) * betaincinv(alpha, beta, probability)
    )
