"""Leave a plateau, where derivatives vanish: a distant peak, or a start in the wrong units."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.budget import SCALE_SCAN_WORK
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import ITERATION_COST
from sheetml.optimize.model.probe_points import perturb_point
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch

MAX_ROUNDS, MAX_ITERATIONS = 3, 200
# Six values to a power of ten, with both signs, from ordinary sizes out to 1e-18 and 1e18.
SCALE_GRID = [sign * 10 ** (k / 6) for k in sorted(range(-108, 109), key=abs) for sign in (1, -1)]
# A variable is flat if halving it changes the loss by less than this fraction.
FLAT_CHANGE = 1e-4
MAX_TESTED_VARIABLES = 20


def scan_variable_scales(search: LocalSearch, result: LocalResult, bounds: Bounds) -> LocalResult:
    """Try each variable that has no effect at every size, and minimize from any improvement."""
    for _ in range(MAX_ROUNDS):
        points = list(_generate_improvements(search, result, bounds))
        if not points:
            break
        # The best point often lies on another plateau, and the first on the slope between.
        for index in sorted({0, len(points) // 4, len(points) - 1}):
            result = search.select_best(
                result, search.minimize(points[index], bounds, MAX_ITERATIONS)
            )
    return result


def _generate_improvements(
    search: LocalSearch, result: LocalResult, bounds: Bounds
) -> Iterator[Array]:
    """Generate ever better points, each with one flat variable at another size."""
    context, best, flat = search.context, result, _find_flat_variables(search, result, bounds)
    allocation = context.budget.allocate(SCALE_SCAN_WORK)
    # A variable at 0 may switch another off, as in a product.
    base = result.x.copy()
    base[flat] = bounds.clip(np.where(base == 0, perturb_point(base), base))[flat]
    is_on_branch = search.problem.create_branch_test(result.x)
    for value, index in product(SCALE_GRID, flat):
        if allocation.is_exhausted:
            break
        if bounds.lower[index] <= value <= bounds.upper[index]:
            context.consume_budget(search.problem.graph.evaluation_cost + ITERATION_COST / 3)
            trial = search.evaluate(np.where(np.arange(base.size) == index, value, base))
            if trial.is_better_than(best).any() and is_on_branch(trial.x):
                best = search.select_best(best, trial)
                yield best.x


def _find_flat_variables(search: LocalSearch, result: LocalResult, bounds: Bounds) -> list[int]:
    # The KKT check does not see what is flat beside a bound, a kink or a jump.
    is_unchecked = bounds.is_at_bound(result.x) | (not search.structure.is_smooth)
    is_flat = is_unchecked & (
        search.problem.compute_gradient(search.problem.evaluate(result.x)) == 0
    )
    for index, *tied in result.report.non_identifiable_groups if result.report else []:
        is_flat[index] |= not tied
    for index in result.weakly_determined[:MAX_TESTED_VARIABLES]:
        halved = np.where(np.arange(result.x.size) == index, result.x / 2, result.x)
        changes = np.abs(search.evaluate(bounds.clip(halved)).losses - result.losses)
        is_flat[index] |= (
            result.x[index] != 0 and (changes <= FLAT_CHANGE * np.abs(result.losses)).all()
        )
    return np.flatnonzero(is_flat & bounds.is_free).tolist()
