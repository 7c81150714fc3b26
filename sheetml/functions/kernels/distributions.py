"""Computations that the families of probability distributions share."""

from collections.abc import Callable

import numpy as np

from sheetml.autodiff import Numbers, Tracer
from sheetml.autodiff.rules.special import betaln


def select_cdf_or_density(
    is_cumulative: Numbers,
    compute_cdf: Callable[[], Numbers],
    compute_density: Callable[[], Numbers],
) -> Numbers:
    """Select by `is_cumulative`, computing only one of the two if it is a constant scalar."""
    if isinstance(is_cumulative, Tracer) or is_cumulative.size > 1:
        return np.where(is_cumulative, compute_cdf(), compute_density())
    return compute_cdf() if is_cumulative else compute_density()


def compute_log_binomial(n: Numbers, k: Numbers) -> Numbers:
    """Compute the logarithm of the binomial coefficient from the beta function."""
    return -np.log1p(n) - betaln(k + 1, n - k + 1)
