"""The Poisson, binomial, negative binomial and hypergeometric distributions."""

from functools import partial

import numpy as np

from sheetml.autodiff import Numbers, concretize_if_literal, get_primal_value, require_domain
from sheetml.autodiff.rules.special import betainc, betaincc, gammaincc, gammaln, xlog1py, xlogy
from sheetml.functions.kernels.distributions import compute_log_binomial, select_cdf_or_density
from sheetml.functions.parameters import Logical, Number
from sheetml.functions.parameters.presets import NON_NEGATIVE, OPEN_PROBABILITY, PROBABILITY
from sheetml.functions.registry import function
from sheetml.functions.results import apply_step_function

_COUNT = Number(is_integer=True, at_least=0, below=2**31 - 1)
_POSITIVE_COUNT = Number(is_integer=True, at_least=1)
# Lets a CDF that equals `alpha` up to rounding error reach it.
_QUANTILE_RTOL = 1e-14
# Hypergeometric terms further from the mean than this multiple of √mean, plus the margin, are
# negligible.
_TAIL_DEVIATIONS = 20
_TAIL_MARGIN = 50


@function("POISSON.DIST POISSON", NON_NEGATIVE, NON_NEGATIVE, Logical())
def poisson_dist(x: Numbers, mean: Numbers, cumulative: Numbers) -> Numbers:
    """Return the Poisson CDF or probability mass."""
    k = np.trunc(x)
    return select_cdf_or_density(
        cumulative,
        lambda: gammaincc(k + 1, mean),
        lambda: np.exp(xlogy(k, mean) - mean - gammaln(k + 1)),
    )


def _compute_binomial_cdf(k: Numbers, n: Numbers, p: Numbers) -> Numbers:
    interior_cdf = betaincc(np.maximum(k + 1, 1), np.maximum(n - k, 1), p)
    # Multiplication, unlike `np.where`, propagates an error in `p` on the tape.
    return interior_cdf * ((k >= 0) & (k < n)) + (k >= n)


def _compute_binomial_pmf(k: Numbers, n: Numbers, p: Numbers) -> Numbers:
    return np.exp(compute_log_binomial(n, k) + xlogy(k, p) + xlog1py(n - k, -p))


@function("BINOM.DIST BINOMDIST", _COUNT, _COUNT, PROBABILITY, Logical())
def binom_dist(
    successes: Numbers, trials: Numbers, probability: Numbers, cumulative: Numbers
) -> Numbers:
    """Return the binomial CDF or probability mass."""
    result = select_cdf_or_density(
        cumulative,
        lambda: _compute_binomial_cdf(successes, trials, probability),
        lambda: _compute_binomial_pmf(successes, trials, probability),
    )
    return require_domain(successes <= trials, result)


@function(
    "BINOM.DIST.RANGE",
    _COUNT,
    PROBABILITY,
    _COUNT,
    Number(is_integer=True, default=None),
    skips_empty=True,
)
def binom_dist_range(
    trials: Numbers, probability: Numbers, lower: Numbers, upper: Numbers | None
) -> Numbers:
    """Return the binomial probability of a number of successes, or of an interval of them."""
    if upper is None:
        return binom_dist(lower, trials, probability, np.False_)
    success_cdf = partial(_compute_binomial_cdf, n=trials, p=probability)
    failure_cdf = partial(_compute_binomial_cdf, n=trials, p=1 - probability)
    # The difference is taken in the nearer tail, to avoid cancellation.
    from_left_tail = success_cdf(upper) - success_cdf(lower - 1)
    from_right_tail = failure_cdf(trials - lower) - failure_cdf(trials - upper - 1)
    is_above_mean = lower > trials * get_primal_value(concretize_if_literal(probability))
    result = np.where(is_above_mean, from_right_tail, from_left_tail)
    return require_domain((lower <= upper) & (upper <= trials), result)


@function("BINOM.INV CRITBINOM", _COUNT, OPEN_PROBABILITY, OPEN_PROBABILITY)
def binom_inv(trials: Numbers, probability: Numbers, alpha: Numbers) -> Numbers:
    """Return the smallest number of successes whose binomial CDF is at least alpha."""
    return apply_step_function(_bisect_binomial_quantile, trials, probability, alpha)


def _bisect_binomial_quantile(n: Numbers, p: Numbers, alpha: Numbers) -> Numbers:
    # The quantile is in (lower, upper]. The zero terms broadcast the bounds and propagate NaN.
    lower = 0 * n - 1
    upper = n + 0 * p * alpha
    for _ in range(int(np.log2(np.max(np.nan_to_num(n)) + 1)) + 1):
        middle = np.ceil((lower + upper) / 2)
        reaches_alpha = _compute_binomial_cdf(middle, n, p) >= alpha * (1 - _QUANTILE_RTOL)
        lower = np.where(reaches_alpha, lower, middle)
        upper = np.where(reaches_alpha, middle, upper)
    return upper


@function("NEGBINOMDIST", _COUNT, _POSITIVE_COUNT, OPEN_PROBABILITY)
@function("NEGBINOM.DIST", _COUNT, _POSITIVE_COUNT, OPEN_PROBABILITY, Logical())
def negbinom_dist(
    failures: Numbers, successes: Numbers, probability: Numbers, cumulative: Numbers = np.False_
) -> Numbers:
    """Return the negative binomial probability of the failures before a given success."""

    def compute_pmf() -> Numbers:
        earlier_trials = failures + successes - 1
        return probability * _compute_binomial_pmf(successes - 1, earlier_trials, probability)

    return select_cdf_or_density(
        cumulative, lambda: betainc(successes, failures + 1, probability), compute_pmf
    )


@function("HYPGEOMDIST", *[_COUNT] * 4)
@function("HYPGEOM.DIST", *[_COUNT] * 4, Logical())
def hypgeom_dist(
    sample_successes: Numbers,
    sample_size: Numbers,
    population_successes: Numbers,
    population_size: Numbers,
    cumulative: Numbers = np.False_,
) -> Numbers:
    """Return the hypergeometric probability of successes in a sample without replacement."""
    counts = sample_successes, sample_size, population_successes, population_size
    result = select_cdf_or_density(
        cumulative,
        lambda: apply_step_function(_compute_hypergeometric_cdf, *counts),
        lambda: apply_step_function(_compute_hypergeometric_pmf, *counts),
    )
    is_valid = (sample_size <= population_size) & (population_successes <= population_size)
    return require_domain(is_valid, result)


def _compute_hypergeometric_pmf(
    k: Numbers, sample_size: Numbers, population_successes: Numbers, population_size: Numbers
) -> Numbers:
    log_pmf = (
        compute_log_binomial(population_successes, k)
        + compute_log_binomial(population_size - population_successes, sample_size - k)
        - compute_log_binomial(population_size, sample_size)
    )
    min_k = np.maximum(0, sample_size + population_successes - population_size)
    max_k = np.minimum(sample_size, population_successes)
    return np.where((k >= min_k) & (k <= max_k), np.exp(log_pmf), 0.0)


def _compute_hypergeometric_cdf(
    k: Numbers, sample_size: Numbers, population_successes: Numbers, population_size: Numbers
) -> Numbers:
    """Sum the probability masses from `k` down, over the window in which they are significant."""
    mean = sample_size * population_successes / np.maximum(population_size, 1)
    half_width = np.ceil(_TAIL_DEVIATIONS * np.sqrt(mean) + _TAIL_MARGIN)
    max_k = np.minimum(k, np.floor(mean) + half_width)
    term_count = int(np.max(np.nan_to_num(np.minimum(max_k + 1, 2 * half_width))))
    terms = (
        _compute_hypergeometric_pmf(
            max_k - offset, sample_size, population_successes, population_size
        )
        for offset in range(term_count)
    )
    return sum(terms, 0 * max_k)
