"""The status of a local result."""

import numpy as np

from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import DualSolution
from sheetml.optimize.model.probe_points import generate_probe_values
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.verification.divergence import find_huge_variables, is_unbounded

# Guards must hold within this fraction of each variable's size for the point to count as smooth.
NEIGHBOURHOOD = 1e-6


def classify_result(search: LocalSearch, result: LocalResult, is_convex: bool) -> Outcome:
    if result.violations.any() or np.isinf(result.losses).any():
        # The incumbent is feasible if the start, or any iterate, was.
        return Outcome.from_incumbent(search.context, Reason.NOT_STATIONARY, result.backend)
    x, backend = result.x, result.backend
    if is_unbounded(search, result):
        huge_variables = find_huge_variables(result)
        return Outcome(x, Reason.NO_LIMIT_FOUND, backend, diverging_variables=huge_variables)
    if is_goal_reached(search, result):
        return Outcome(x, Reason.GOAL_REACHED, backend)
    if result.diverging_variables:
        return Outcome(x, Reason.DIVERGED, backend, diverging_variables=result.diverging_variables)
    if not result.report or not result.is_stationary.all():
        return Outcome(x, Reason.NOT_STATIONARY, backend)
    # Between jumps the gradient may be zero anywhere, so only a strict minimum counts.
    if search.structure.discontinuities and not is_smooth_strict_minimum(search, result):
        return Outcome(x, Reason.NOT_STATIONARY, backend)
    return Outcome(
        x,
        Reason.GLOBAL_OPTIMUM if is_convex else Reason.LOCAL_OPTIMUM,
        backend,
        non_identifiable_groups=tuple(map(tuple, result.report.non_identifiable_groups)),
        duals=None if search.structure.has_kinks else _compute_duals(search, result),
    )


def is_goal_reached(search: LocalSearch, result: LocalResult) -> bool:
    """Test whether no point could be better: a value is reached, or there is no objective."""
    problem = search.context.traced.problem
    if result.violations.any() or not (problem.objective is None or problem.sense == "reach"):
        return False
    loss = search.context.evaluate_candidate(result.x).loss
    return search.context.traced.reaches_target(loss**0.5, tolerances.GOAL_RESIDUAL)


def is_smooth_strict_minimum(search: LocalSearch, result: LocalResult) -> bool:
    """Test for a strict minimum around which no lookup or comparison under a guard changes."""
    problem = search.problem
    if not result.report or not result.is_strict_minimum:
        return False
    # The KKT check does not see that a variable on a bound is on a plateau.
    gradient = problem.compute_lagrangian_gradient(
        problem.evaluate(result.x), result.report.multipliers
    )
    if (problem.bounds.is_at_bound(result.x) & problem.bounds.is_free & (gradient == 0)).any():
        return False
    radius = NEIGHBOURHOOD * np.maximum(np.abs(result.x), problem.typical_x)
    offsets = radius * np.sign(generate_probe_values(result.x.size))
    neighbors = (problem.bounds.clip(result.x + sign * offsets) for sign in (1, -1))
    return all(problem.graph.is_valid_at(problem.evaluate(x)) for x in neighbors)


def _compute_duals(search: LocalSearch, result: LocalResult) -> DualSolution:
    assert result.report
    problem, multipliers = search.problem, result.report.multipliers
    point = problem.evaluate(result.x)
    factor = problem.compute_loss_derivative(point)
    gradient = problem.compute_lagrangian_gradient(point, multipliers)
    return DualSolution(-multipliers * factor, gradient * factor)
