"""Find the scale at which a row's term is the negative log-density of its observed value.

That is the c for which the normalizing constant, the sum or integral of exp(-c·term) over all
possible observed values, does not depend on the coefficients. If no c has this property, the term
is not a likelihood. If every c has it, as for a squared error, the scale is unknown.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, xlogy

from sheetml.array_types import Array
from sheetml.autodiff.graph import Numbers

# The grid that brackets the scale. The factor keeps its points away from the common scales.
SCALE_GRID = np.geomspace(1e-5, 1e9, 29) * 1.03
# Logarithms to base e, 10 and 2; as they are, doubled and halved.
COMMON_SCALES = np.outer([1, math.log(10), math.log(2)], [1, 0.5, 2]).ravel()
SCALE_TOLERANCE = 1e-11
MAX_BRACKETS = 3
# Across a bracket, the log-normalizers must differ by more than this.
MIN_LOG_NORMALIZER_CHANGE = 1e-7
# At a root, they must agree to this fraction of that change.
ROOT_RESIDUAL_TOLERANCE = 1e-3
# The largest log-normalizer of a density that integrates to 1.
NORMALIZED_TOLERANCE = 1e-8
# Smaller exponents would give subnormal numbers, which are slow.
MIN_EXPONENT = -700

MAX_CLASSES = 12
# A quadrature grid has the offsets `resolution * sinh(extent * u)` for these u.
UNIT_GRID = np.linspace(-1, 1, 801)
MIN_COUNT_RESOLUTION, COUNT_GRID_EXTENT = 40, 8
# A grid of counts has every integer below this.
SMALL_COUNT_LIMIT = 100
# The resolution for real numbers is relative to the range of the observed values.
REAL_RESOLUTION, REAL_GRID_EXTENT = 1e-6, 22.0
# For the logarithm of a positive number, and the logit of a fraction.
LOG_RESOLUTION, LOG_GRID_EXTENT = 1e-4, 14.0
# The largest log-probability at a truncated end of a grid, and at any point of a quadrature.
MAX_TAIL_LOG_PROBABILITY = -16.0
MAX_POINT_LOG_PROBABILITY = math.log(0.2)


class SupportKind(Enum):
    """The set of values that an observation may take, and what its term omits."""

    CLASSES = auto()
    SUCCESSES = auto()
    COUNTS = auto()
    COUNTS_WITHOUT_FACTORIALS = auto()
    COUNTS_IN_DEVIANCE = auto()
    REALS = auto()
    POSITIVES = auto()
    NON_NEGATIVES = auto()
    FRACTIONS = auto()

    @property
    def is_discrete(self) -> bool:
        return self in (SupportKind.CLASSES, SupportKind.SUCCESSES, *OMITTED_COUNT_TERMS)

    @property
    def is_half_line(self) -> bool:
        return self in (SupportKind.POSITIVES, SupportKind.NON_NEGATIVES)


@dataclass(frozen=True)
class SupportGrid:
    """Possible observed `values`, with the logarithms of their quadrature weights.

    At `truncation_indices` the grid ends although the support continues. From the index
    `continuous_start` on, the sum approximates an integral.
    """

    values: Array
    log_weights: Array | float = 0.0
    truncation_indices: tuple[int, ...] = ()
    continuous_start: int | None = None

    def is_resolved(self, log_probabilities: Array) -> Numbers:
        """Test, for each row of `log_probabilities`, whether the grid is wide and fine enough."""
        tails = log_probabilities[:, list(self.truncation_indices)]
        is_wide = (tails < MAX_TAIL_LOG_PROBABILITY).all(axis=1)
        if self.continuous_start is None:
            return is_wide
        peaks = log_probabilities[:, self.continuous_start :].max(axis=1)
        return is_wide & (peaks < MAX_POINT_LOG_PROBABILITY)


class Normalization(NamedTuple):
    """exp(-`scale` · term) sums to exp(`log_normalizer`), whatever the coefficients are."""

    scale: float
    log_normalizer: float


def _compute_negative_log_factorials(counts: Array) -> Array:
    log_factorials: Array = gammaln(counts + 1)
    return -log_factorials


def _compute_saturated_poisson(counts: Array) -> Array:
    log_powers: Array = xlogy(counts, counts)
    return _compute_negative_log_factorials(counts) + log_powers - counts


# Sheets often omit the part of a count's log-likelihood that does not depend on the coefficients.
# A deviance subtracts the saturated model's log-likelihood instead.
OMITTED_COUNT_TERMS: dict[SupportKind, Callable[[Array], Array]] = {
    SupportKind.COUNTS: np.zeros_like,
    SupportKind.COUNTS_WITHOUT_FACTORIALS: _compute_negative_log_factorials,
    SupportKind.COUNTS_IN_DEVIANCE: _compute_saturated_poisson,
}


def list_support_kinds(observed: Array) -> list[SupportKind]:
    """List the supports that are consistent with the column `observed`."""
    minimum, maximum = observed.min(), observed.max()
    if not minimum < maximum:
        return []
    is_integer = (observed == np.rint(observed)).all()
    is_binary = is_integer and ((observed == minimum) | (observed == maximum)).all()
    consistency = {
        SupportKind.CLASSES: is_binary or (is_integer and maximum - minimum < MAX_CLASSES),
        **dict.fromkeys(OMITTED_COUNT_TERMS, is_integer and minimum >= 0),
        SupportKind.REALS: not is_binary,
        SupportKind.POSITIVES: not is_binary and minimum >= 0,
        SupportKind.NON_NEGATIVES: not is_binary and minimum == 0,
        SupportKind.FRACTIONS: minimum > 0 and maximum < 1,
    }
    return [kind for kind, is_consistent in consistency.items() if is_consistent]


def build_support_grid(kind: SupportKind, observed: Array, center: float) -> SupportGrid:
    """Build a sinh-spaced grid over the support `kind` of the column `observed`.

    It is finest at `center`, the row's own value, because the row's distribution may be narrow.
    """
    if kind is SupportKind.CLASSES:
        return SupportGrid(np.unique(observed))
    if kind in OMITTED_COUNT_TERMS:
        resolution = max(MIN_COUNT_RESOLUTION, 2 * center**0.5)
        values = np.rint(center + resolution * np.sinh(COUNT_GRID_EXTENT * UNIT_GRID))
        # An overdispersed count has most of its probability near 0, however large `center` is.
        values = np.union1d(np.maximum(values, 0), np.arange(SMALL_COUNT_LIMIT, dtype=float))
        log_weights = np.log(np.gradient(values)) + OMITTED_COUNT_TERMS[kind](values)
        return SupportGrid(values, log_weights, (-1,))
    if kind is SupportKind.REALS:
        offsets, log_widths = _build_sinh_grid(REAL_RESOLUTION * np.ptp(observed), REAL_GRID_EXTENT)
        return SupportGrid(center + offsets, log_widths, (0, -1), 0)
    offsets, log_widths = _build_sinh_grid(LOG_RESOLUTION, LOG_GRID_EXTENT)
    if kind is SupportKind.FRACTIONS:
        values = 1 / (1 + (1 - center) / center * np.exp(-offsets))
        return SupportGrid(values, log_widths + np.log(values * (1 - values)), (0, -1), 0)
    values = (center or observed.mean()) * np.exp(offsets)
    log_weights = log_widths + np.log(values)
    if kind is SupportKind.POSITIVES:
        return SupportGrid(values, log_weights, (0, -1), 0)
    # A point mass at 0, as in a Tobit model.
    return SupportGrid(np.append(0.0, values), np.append(0.0, log_weights), (1, -1), 1)


def _build_sinh_grid(resolution: float, extent: float) -> tuple[Array, Array]:
    """Build the offsets of a quadrature grid from its center, and the logarithms of its widths."""
    offsets = resolution * np.sinh(extent * UNIT_GRID)
    widths = resolution * np.cosh(extent * UNIT_GRID) * extent * (UNIT_GRID[1] - UNIT_GRID[0])
    return offsets, np.log(widths)


def find_normalizing_scale(terms: Sequence[Array], grid: SupportGrid) -> Normalization | None:
    """Find the scale from one row's `terms` on `grid`, at each of three coefficient vectors.

    Brent's method equates the normalizers of the first two vectors, and the third checks the root.
    """
    # An observed value for which the sheet gives an error value has a probability of 0.
    shifted_terms = np.where(np.isfinite(np.array(terms)), terms, np.inf)  # (3, grid size)
    min_term = shifted_terms.min()
    if not np.isfinite(min_term):
        return None
    shifted_terms -= min_term

    def normalize(scales: Array, vector_count: int = 3) -> tuple[Array, Array]:
        """Compute, by scale, each vector's log-normalizer and the first one's log-probabilities."""
        log_masses = grid.log_weights - scales[:, None, None] * shifted_terms[:vector_count]
        peaks = log_masses.max(axis=2, keepdims=True)
        sums = np.exp(np.maximum(log_masses - peaks, MIN_EXPONENT)).sum(axis=2)
        log_normalizers = peaks[..., 0] + np.log(sums)
        return log_normalizers, log_masses[:, 0] - log_normalizers[:, :1]

    def compute_mismatches(scale: float) -> Array:
        log_normalizers = normalize(np.array([scale]))[0][0]
        mismatches: Array = log_normalizers[1:] - log_normalizers[0]
        return mismatches

    log_normalizers, log_probabilities = normalize(SCALE_GRID, 2)
    grid_mismatches = log_normalizers[:, 1] - log_normalizers[:, 0]
    for lower, upper in _iter_brackets(grid_mismatches, grid.is_resolved(log_probabilities)):
        changes = np.abs(compute_mismatches(upper) - compute_mismatches(lower))
        scale = brentq(
            lambda c: compute_mismatches(c)[0],
            lower,
            upper,
            xtol=SCALE_TOLERANCE * lower,
            disp=False,
        )
        is_root = (np.abs(compute_mismatches(scale)) <= ROOT_RESIDUAL_TOLERANCE * changes).all()
        log_normalizers, log_probabilities = normalize(np.array([scale]))
        is_resolved = grid.is_resolved(log_probabilities)[0]
        if is_root and is_resolved and changes[0] > MIN_LOG_NORMALIZER_CHANGE:
            return Normalization(scale, float(log_normalizers[0, 0] - scale * min_term))
    # With a fixed spread, every scale gives a constant normalizer, but only the true one gives 1.
    log_normalizers = normalize(COMMON_SCALES)[0] - COMMON_SCALES[:, None] * min_term
    exact_scales = COMMON_SCALES[(np.abs(log_normalizers) < NORMALIZED_TOLERANCE).all(axis=1)]
    return Normalization(float(exact_scales[0]), 0.0) if len(exact_scales) == 1 else None


def _iter_brackets(mismatches: Array, is_resolved: Numbers) -> Iterator[tuple[float, float]]:
    """Yield the first intervals of `SCALE_GRID` over which `mismatches` changes its sign."""
    is_bracket = (mismatches[:-1] * mismatches[1:] < 0) & (is_resolved[:-1] | is_resolved[1:])
    is_bracket &= np.abs(np.diff(mismatches)) > MIN_LOG_NORMALIZER_CHANGE
    for index in np.flatnonzero(is_bracket)[:MAX_BRACKETS]:
        yield float(SCALE_GRID[index]), float(SCALE_GRID[index + 1])
