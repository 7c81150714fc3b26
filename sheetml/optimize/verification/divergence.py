"""Whether a variable diverges, where derivatives cannot tell an optimum from an endless valley.

A weakly determined variable is fixed much further out, and much further in, while the others are
optimized again. Worse both ways is an optimum, and equal both ways is non-identifiability. No
worse outwards but worse inwards is divergence, as when the classes of a classifier are separated.
"""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.budget import DIVERGENCE_TEST_WORK
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch

MAX_ROUNDS, MAX_ITERATIONS = 4, 60
# A variable moves inwards to this fraction of its value, and a ray is extended by the other.
INWARD_FACTOR, RAY_FACTOR = 0.02, 1.25
# A variable that exceeds this many typical sizes along an improving ray is reported.
REPORTED_SIZE = 3
GROWTH_FACTORS, SHRINK_FACTORS = (2.0, 1e3, 1e9), np.logspace(-1, -46, 16).tolist()
# The relative Newton step above which a variable is still drifting.
DRIFT_STEP = 1e-3
# The loss is unbounded if multiplying the huge variables by this lowers it by this fraction.
EXTRAPOLATION_FACTOR, UNBOUNDED_REDUCTION = 100.0, 1e-3
HUGE_FRACTION, OVERFLOWING_LOSS = 1e-6, -1e250


def detect_divergence(search: LocalSearch, result: LocalResult, bounds: Bounds) -> LocalResult:
    """Return `result`, or a better point that the test finds, with its diverging variables."""
    variable_components = search.components.variable_components
    tested: set[int] = set()
    diverging: dict[int, int] = {}
    allocation = search.context.budget.allocate(DIVERGENCE_TEST_WORK)
    for _ in range(MAX_ROUNDS):
        # The first untested variable of each component.
        pending = {
            int(variable_components[index]): index
            for index in reversed(result.weakly_determined)
            if index not in tested and variable_components[index] not in diverging
        }
        if not pending or allocation.is_exhausted:
            break
        variables = np.array(list(pending.values()))
        outer = _solve_with_displaced(search, result, bounds, variables, is_outward=True)
        inner = _solve_with_displaced(search, result, bounds, variables, is_outward=False)
        # Overflow further out is also where a divergence ends.
        overflows = np.isinf(outer.losses) & (result.violations == 0)
        is_endless = (~result.is_better_than(outer) | overflows) & result.is_better_than(inner)
        is_endless &= ~_is_newly_bounded(search, result, inner, bounds, variables)
        is_endless |= _is_saturated(search, result, bounds, variables)
        has_moved = outer.x != result.x
        is_improved = outer.is_better_than(result) | inner.is_better_than(result)
        if is_improved.any():
            start = search.select_best(search.select_best(result, outer), inner).x
            result = search.select_best(result, search.minimize(start, bounds, 3 * MAX_ITERATIONS))
        weak_components = set(variable_components[result.weakly_determined].tolist())
        for component, index in pending.items():
            if has_moved[index] and is_endless[component] and component in weak_components:
                diverging[component] = index
            if not is_improved[component]:
                tested.add(index)
    indices = [tied for index in diverging.values() for tied in _find_tied_variables(result, index)]
    is_single = search.components.count == 1
    if is_single and (tested or diverging) and _improves_along_ray(search, result, bounds):
        is_large = np.abs(result.x) > REPORTED_SIZE * search.problem.typical_x
        indices = np.flatnonzero(is_large).tolist() or sorted(tested)
    return replace(result, diverging_variables=tuple(indices))


def _solve_with_displaced(
    search: LocalSearch, result: LocalResult, bounds: Bounds, variables: Index, is_outward: bool
) -> LocalResult:
    """Fix `variables`, one of each component, at distant values, and optimize the others."""
    x, typical = result.x.copy(), search.problem.typical_x[variables]
    values = x[variables]
    displacement = np.copysign(np.maximum(np.abs(values), typical), values)
    # Variables whose common scale is free, as in a correlation, would lose by a change of sign.
    is_tied = np.array([len(_find_tied_variables(result, i)) > 1 for i in variables.tolist()])
    can_shrink = (np.abs(values) >= typical) | (is_tied & (values != 0))
    shrunk = np.clip(INWARD_FACTOR * values, -typical / INWARD_FACTOR, typical / INWARD_FACTOR)
    inward = np.where(can_shrink, shrunk, values - displacement)
    x[variables] = values + displacement if is_outward else inward
    x = bounds.clip(x)
    # Scaling all variables together often stays in the valley, where moving one would overflow.
    factors, owners = np.ones(search.components.count), search.components.variable_components
    factors[owners[variables]] = np.where(values != 0, x[variables] / values, 1.0)
    fixed = bounds.fix_variables(variables, x[variables])
    scaled = search.evaluate(fixed.clip(result.x * factors[owners]))
    start = search.select_best(search.evaluate(x), scaled).x
    end = search.minimize(start, fixed, MAX_ITERATIONS, verify=False)
    return search.evaluate(end.x, backend=end.backend)


def _is_saturated(
    search: LocalSearch, result: LocalResult, bounds: Bounds, variables: Index
) -> Mask:
    """Find the components whose variable is so large that only a far smaller value has any effect.

    The test is by powers of ten, so it does not depend on the variable's units.
    """

    def has_effect(factor: float) -> Mask:
        x = result.x.copy()
        x[variables] *= factor
        search.context.consume_budget(search.problem.graph.evaluation_cost)
        scaled = search.evaluate(bounds.clip(x))
        # An overflow is no evidence of an effect.
        return ~scaled.has_same_loss(result) & np.isfinite(scaled.losses)

    is_saturated = ~np.any([has_effect(factor) for factor in GROWTH_FACTORS], axis=0)
    if is_saturated.any():
        is_saturated &= np.any([has_effect(factor) for factor in SHRINK_FACTORS], axis=0)
    return is_saturated


def _is_newly_bounded(
    search: LocalSearch, result: LocalResult, displaced: LocalResult, bounds: Bounds, fixed: Index
) -> Mask:
    """Find the components that are worse only because their other variables have met a bound."""
    is_new = bounds.is_at_bound(displaced.x) & ~bounds.is_at_bound(result.x)
    is_new[fixed] = False
    is_drifting = is_new
    if result.report:
        is_drifting = np.abs(result.report.step) > DRIFT_STEP * np.abs(result.x)
    owners, components = search.components.variable_components, np.arange(search.components.count)
    return np.isin(components, owners[is_new]) & ~np.isin(components, owners[is_drifting])


def _improves_along_ray(search: LocalSearch, result: LocalResult, bounds: Bounds) -> bool:
    further, nearer = (
        search.evaluate(bounds.clip(result.x * factor)) for factor in (RAY_FACTOR, INWARD_FACTOR)
    )
    has_moved = (np.abs(further.x - result.x) > search.problem.typical_x).any()
    is_monotonic = not result.is_better_than(further)[0] and result.is_better_than(nearer)[0]
    return bool(has_moved and is_monotonic)


def _find_tied_variables(result: LocalResult, index: int) -> list[int]:
    """Find the variables that move with the variable `index`, including itself."""
    groups = result.report.non_identifiable_groups if result.report else []
    return next((group for group in groups if index in group), [index])


def is_unbounded(search: LocalSearch, result: LocalResult) -> bool:
    """Test whether the loss still falls where a variable has passed the divergence threshold."""
    if result.violations.any() or search.structure.is_least_squares:
        return False
    loss, sizes = result.losses.sum(), np.abs(result.x)
    if sizes.max() < search.problem.divergence_threshold:
        return bool(loss < OVERFLOWING_LOSS)
    is_huge = sizes >= HUGE_FRACTION * search.problem.divergence_threshold
    x = search.problem.bounds.clip(result.x * np.where(is_huge, EXTRAPOLATION_FACTOR, 1.0))
    further = search.evaluate(x)
    is_lower = further.losses.sum() < loss - UNBOUNDED_REDUCTION * max(abs(loss), 1.0)
    # An equality may tie small variables to the huge ones, so only the inequalities must hold.
    problem, point = search.problem, search.problem.evaluate(x)
    margins = tolerances.FEASIBILITY * problem.compute_constraint_scales(point)
    is_blocked = ~problem.is_equality & (point.evaluate(problem.constraints) > margins)
    return bool(is_lower and not is_blocked.any())


def find_huge_variables(result: LocalResult) -> tuple[int, ...]:
    sizes = np.abs(result.x)
    return tuple(np.flatnonzero(sizes > HUGE_FRACTION * sizes.max()).tolist())
