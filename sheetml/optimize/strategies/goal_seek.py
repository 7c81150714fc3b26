"""The strategy for a value to reach: the nearest root, or else the closest point."""

from dataclasses import replace

from sheetml.array_types import Array
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import run_backend
from sheetml.optimize.backends.root_finding import NearestRoot
from sheetml.optimize.context import SolveContext
from sheetml.optimize.initial_point import find_initial_point
from sheetml.optimize.method_selection import analyze_problem, check_method, solve_by_structure
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import Method
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.strategies.local_search import LocalSearch

MAX_ITERATIONS = 60


def seek_goal(context: SolveContext) -> Outcome:
    traced = context.traced
    outcome = _approach_target(context)
    if not outcome.has_solution or outcome.reason is Reason.STOPPED:
        return outcome
    if traced.reaches_target(_compute_residual(traced, outcome.x), tolerances.SOLVER_PRECISION):
        return replace(outcome, reason=Reason.GOAL_REACHED, diverging_variables=())
    reason = Reason.GOAL_UNREACHABLE if outcome.is_global_optimum else Reason.GOAL_NOT_REACHED
    return replace(outcome, reason=reason, loss_bound=None)


def _compute_residual(traced: TracedProblem, x: Array) -> float:
    return traced.evaluate_on_workbook(x).objective - traced.problem.target


def _approach_target(context: SolveContext) -> Outcome:
    traced, problem = context.traced, context.traced.problem
    start = find_initial_point(traced)
    context.evaluate_candidate(start)
    is_above = _compute_residual(traced, traced.start) > 0
    # People use "reach 0" to mean "minimize the error", which is better solved as just that.
    if (
        is_above
        and problem.target <= 0
        and ObjectiveTerms.from_loss(traced.graph.objective).are_squares
    ):
        return _optimize_objective(context, is_above)
    task = analyze_problem(traced, start)
    check_method(context, task)
    if context.options.method is not Method.AUTO or traced.is_integer.any():
        return solve_by_structure(context, task)
    if not (root_finder := NearestRoot()).find_unsupported_features(task):
        root = run_backend(root_finder, task, context).x
        if root is not None:
            return Outcome(root, Reason.NOT_STATIONARY, root_finder.name)
    search = LocalSearch(context, task.problem)
    result = search.minimize(start, task.bounds, MAX_ITERATIONS, backend=search.backends.first)
    violation, loss = context.evaluate_candidate(result.x)
    if not violation and traced.reaches_target(loss**0.5, tolerances.GOAL_RESIDUAL):
        return Outcome(result.x, Reason.GOAL_REACHED, result.backend)
    # A search has no more use for the objective itself than for its distance from the target.
    if task.problem.structure.discontinuities:
        return solve_by_structure(context, replace(task, x0=result.x))
    return _optimize_objective(context, is_above)


def _optimize_objective(context: SolveContext, is_above: bool) -> Outcome:
    """Minimize or maximize the objective. If that passes the target, solve for the target."""
    traced, problem = context.traced, context.traced.problem
    directed = replace(problem, sense="minimize" if is_above else "maximize")
    child = context.create_child(TracedProblem(traced.calculator, directed, traced.start))
    try:
        outcome = solve_by_structure(
            child, analyze_problem(child.traced, find_initial_point(traced))
        )
    finally:
        for x in child.incumbent.recent_points:
            context.incumbent.update(x, traced.compute_score(x)[0])
    if outcome.status in ("infeasible", "failed"):
        return outcome
    residual = _compute_residual(traced, outcome.x)
    has_passed = outcome.status == "unbounded" or not (residual > 0 if is_above else residual < 0)
    if not has_passed or (
        outcome.has_solution and traced.reaches_target(residual, tolerances.SOLVER_PRECISION)
    ):
        return outcome
    return solve_by_structure(context, analyze_problem(traced, find_initial_point(traced)))
