"""Seeded start points for restarts."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.strategies.local_search import LocalSearch

MAX_BACKTRACKS, BACKTRACK_FACTOR = 12, 3
# A value below this fraction of its typical size gives no scale to sample around.
NEGLIGIBLE_VALUE = 1e-6
# A redrawn variable has its typical size times one of these.
REDRAW_SCALES = (1.0, 0.1, 0.01)


class StartDistribution(NamedTuple):
    """Each variable is the centre times a lognormal factor, perhaps with signs changed.

    Without `log_spread` it is drawn afresh around 0. With `bounds_exponent`, a variable with two
    bounds lies between them at a uniform fraction to that power.
    """

    is_around_best: bool
    log_spread: float | None
    sign_change_probability: float = 0.0
    bounds_exponent: int | None = None


# Successive restarts cycle through these, so that even a few are diverse.
START_DISTRIBUTIONS = (
    StartDistribution(False, 1.0, bounds_exponent=1),
    StartDistribution(True, 0.5),
    StartDistribution(False, 2.5, 0.3, bounds_exponent=4),
    StartDistribution(True, 1.5, bounds_exponent=4),
    StartDistribution(False, None, bounds_exponent=1),
    StartDistribution(True, 0.5, 0.3, bounds_exponent=1),
    StartDistribution(False, 2.5, bounds_exponent=4),
    StartDistribution(True, 1.5),
)


def sample_start_point(search: LocalSearch, best: Array, bounds: Bounds, run_index: int) -> Array:
    generator, count = search.context.create_generator(run_index), len(best)
    distribution = START_DISTRIBUTIONS[run_index % len(START_DISTRIBUTIONS)]
    centre = best if distribution.is_around_best else search.start
    x = centre * np.exp((distribution.log_spread or 0.0) * generator.standard_normal(count))
    if distribution.sign_change_probability and (can_be_negative := bounds.lower < 0).any():
        draws = np.where(can_be_negative, generator.random(count), np.inf)
        x[draws <= max(distribution.sign_change_probability, draws.min())] *= -1
    sizes = search.problem.typical_x
    is_redrawn = (np.abs(centre) < NEGLIGIBLE_VALUE * sizes) | (distribution.log_spread is None)
    if generator.random() < 0.5:
        # A variable with little curvature at the start has a typical size that is far too large.
        sizes = np.minimum(sizes, np.maximum(1.0, np.abs(best)))
    redrawn = sizes * generator.standard_normal(count) * generator.choice(REDRAW_SCALES)
    x = np.where(is_redrawn, redrawn, x)
    widths = bounds.upper - bounds.lower
    fractions = generator.random(count) ** (distribution.bounds_exponent or 1)
    is_uniform = is_redrawn | (x != bounds.clip(x)) | (distribution.bounds_exponent is not None)
    x = np.where(np.isfinite(widths) & is_uniform, bounds.lower + fractions * widths, x)
    # Reflect what lies beyond a single bound.
    return bounds.clip(2 * bounds.clip(x) - x)


def backtrack_to_finite(search: LocalSearch, x: Array, safe_x: Array) -> Array:
    """Move each component towards `safe_x` until its loss is finite."""
    for _ in range(MAX_BACKTRACKS):
        is_failing = np.isinf(search.evaluate(x).losses)
        if not is_failing.any():
            break
        closer = safe_x + (x - safe_x) / BACKTRACK_FACTOR
        x = np.where(is_failing[search.components.variable_components], closer, x)
    return x
