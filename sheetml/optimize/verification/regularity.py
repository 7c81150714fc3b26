"""Whether a better point may replace the current one, or is degenerate."""

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.solution import Defect
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.verification.divergence import is_unbounded
from sheetml.optimize.verification.stability import is_numerically_stable

# Towards the singularity of a log-likelihood, each of these steps gains as much as the one before,
# within the fraction `MAX_GAIN_CHANGE`. Where the loss is regular, the gains shrink with the steps.
SHRINK_FACTORS, MAX_GAIN_CHANGE = (1.0, 1e-1, 1e-2, 1e-3), 0.5
# Fractions: of a variable's start value, and of a denominator before those steps.
COLLAPSED_FRACTION, MIN_SHRINKAGE = 1e-3, 0.1
# A multiple of a variable's size at the current optimum.
MIN_PLATEAU_DISTANCE = 10


def find_regular_components(search: LocalSearch, result: LocalResult) -> Mask:
    """Find the components that are stationary and have no diverging variable."""
    return result.is_stationary & ~_find_diverging_components(search, result)


def find_defects(
    search: LocalSearch, current: LocalResult, candidate: LocalResult, bounds: Bounds
) -> dict[Defect, Mask]:
    """Find, for each defect, the components in which it bars `candidate` from replacing `current`.

    An optimum of a smooth problem yields only to another regular optimum on the same side of
    every pole. At a kink or a jump, a better point need not be stationary.
    """
    problem, count = search.problem, search.components.count
    is_protected = find_regular_components(search, current)
    # An optimum at a jump is not stationary, so no point across a pole may replace any there.
    is_regular = find_regular_components(search, candidate) & search.structure.is_smooth
    crosses = problem.create_pole_detector(current.x).find_crossings(problem.evaluate(candidate.x))
    is_feasible = (current.violations == 0) & np.isfinite(current.losses)
    is_diverging = _find_diverging_components(search, candidate)
    is_stable = is_numerically_stable(search.context.traced, candidate.x)
    if search.structure.is_smooth:
        is_diverging |= is_unbounded(search, candidate)
    elif current.is_strict_minimum:
        is_diverging |= _is_on_distant_plateau(search, current, candidate)
    return {
        Defect.ACROSS_POLE: crosses & is_feasible & (is_protected | ~is_regular),
        Defect.SINGULAR: (measure_singularity(search, candidate, bounds) > 0) & is_protected,
        Defect.DIVERGING: is_diverging & is_protected,
        Defect.UNSTABLE: np.full(count, not is_stable),
        Defect.NOT_STATIONARY: ~candidate.is_stationary & is_protected & search.structure.is_smooth,
    }


def select_regular(
    search: LocalSearch, current: LocalResult, candidate: LocalResult, bounds: Bounds
) -> tuple[LocalResult, Defect | None]:
    """Take the components of `candidate` that are better and have no defect; name any defect."""
    is_better = search.find_preferred_components(current, candidate)
    if not is_better.any():
        return current, None
    defects = find_defects(search, current, candidate, bounds)
    is_barred = np.any(list(defects.values()), axis=0)
    defect = next((defect for defect, mask in defects.items() if (mask & is_better).any()), None)
    return search.combine(current, candidate, is_better & ~is_barred), defect


def _find_diverging_components(search: LocalSearch, result: LocalResult) -> Mask:
    owners = search.components.variable_components[list(result.diverging_variables)]
    return np.isin(np.arange(search.components.count), owners)


def _is_on_distant_plateau(
    search: LocalSearch, current: LocalResult, candidate: LocalResult
) -> bool:
    """Test for a distant plateau, as where `IF(p<1,LN(1-p),0)` is 0 because p rounds to 1."""
    problem, x = search.problem, candidate.x
    sizes = np.maximum(np.abs(current.x), problem.typical_x)
    change = np.abs(problem.compute_gradient(problem.evaluate(x)) * x).sum()
    is_flat = change <= tolerances.SAME_OPTIMUM * np.abs(current.losses).sum()
    return bool(is_flat and (np.abs(x) > MIN_PLATEAU_DISTANCE * sizes).any())


def measure_singularity(search: LocalSearch, result: LocalResult, bounds: Bounds) -> Array:
    """Measure, by component, the gain for each tenfold step towards a singularity; 0 if none.

    In a mixture's spike, only a bound or the iteration limit keeps a scale from 0. The variable
    may be that scale or its logarithm.
    """
    problem, x = search.problem, result.x
    gradient = problem.compute_gradient(problem.evaluate(x))
    is_collapsed = np.abs(x) < COLLAPSED_FRACTION * np.abs(search.start)
    is_suspect = bounds.is_free & (bounds.is_at_bound(x) | is_collapsed) & (gradient != 0)
    gains = np.zeros(search.components.count)
    if not is_suspect.any():
        return gains
    is_shrinking, is_growing = is_suspect & (gradient * x > 0), is_suspect & (gradient * x < 0)
    detector = problem.create_pole_detector(x)
    for path in (
        [np.where(is_shrinking, x * factor, x) for factor in SHRINK_FACTORS],
        [x + is_growing * np.sign(gradient) * np.log(factor) for factor in SHRINK_FACTORS],
    ):
        if detector.has_shrunk(problem.evaluate(path[-1]), MIN_SHRINKAGE):
            gains = np.maximum(gains, _measure_gains(search, path))
    return gains


def _measure_gains(search: LocalSearch, path: list[Array]) -> Array:
    """Measure the first step's gain in each component whose gains along `path` are steady."""
    losses = [search.problem.compute_losses(search.problem.evaluate(x)) for x in path]
    gains = -np.diff(losses, axis=0)
    is_steady = np.abs(np.diff(gains, axis=0)) <= MAX_GAIN_CHANGE * gains[:-1]
    is_singular = (gains[0] > 0) & is_steady.all(axis=0)
    first_gains: Array = np.where(is_singular, gains[0], 0.0)
    return first_gains
