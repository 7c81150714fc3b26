"""The strategy for linear and convex quadratic programs: a proven optimum, or a certificate."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import Backend, BackendResult, Task, Termination, run_backend
from sheetml.optimize.budget import DeadlineError
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.reductions.scaling import Scaling
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.verification.certificates import find_certificate

# Fractions of the largest variable below which a value is the solver's rounding error.
SIMPLEX_NOISE, INTERIOR_POINT_NOISE = 1e-13, 1e-8
MAX_RELATIVE_LOSS_INCREASE = 1e-11
# An inactive constraint keeps a multiplier of up to this fraction of the largest.
INACTIVE_MULTIPLIER = 1e-7


def solve_convex_program(context: SolveContext, task: Task, backend: Backend) -> Outcome | None:
    """Return None if `backend` ends with neither a point nor a certificate."""
    assert task.program
    result = run_backend(backend, task, context)
    if result.termination in (Termination.INFEASIBLE, Termination.UNBOUNDED):
        with context.enter_stage(Stage.CERTIFICATE):
            return find_certificate(task.program, context, backend.name)
    if result.x is None:
        context.consume_budget(0)
        return None
    x = _remove_noise(context, task, result.x)
    if result.termination is not Termination.CONVERGED:
        is_stopped = not context.budget.remaining_seconds or not context.options.gap
        reason = Reason.STOPPED if is_stopped else Reason.GAP_REACHED
        return Outcome(x, reason, backend.name, loss_bound=result.loss_bound)
    outcome = Outcome(
        x, Reason.GLOBAL_OPTIMUM, backend.name, duals=result.duals, loss_bound=result.loss_bound
    )
    if task.program.hessian is not None and not task.program.kink_count:
        with suppress(DeadlineError):
            return _refine_outcome(context, task, outcome, result)
    return outcome


def _remove_noise(context: SolveContext, task: Task, z: Array) -> Array:
    """Extract the problem's variables from `z`, with near-zeros and near-integers made exact."""
    assert task.program
    traced = context.traced
    x = traced.bounds.clip(z[: task.x0.size]) + 0.0
    noise = SIMPLEX_NOISE if task.program.hessian is None else INTERIOR_POINT_NOISE
    size = max(Scaling.from_program(task.program).variable_scale, np.abs(x).max())
    is_integral = np.abs(x - np.rint(x)) < SIMPLEX_NOISE * np.abs(x)
    rounded = np.where(is_integral, np.rint(x), np.where(np.abs(x) < noise * size, 0.0, x))
    rounded = traced.bounds.clip(rounded) + 0.0
    before, after = traced.compute_score(x)[0], traced.compute_score(rounded)[0]
    is_harmless = after.loss <= before.loss + MAX_RELATIVE_LOSS_INCREASE * abs(before.loss)
    return rounded if is_harmless and after.violation <= before.violation else x


def _refine_outcome(
    context: SolveContext, task: Task, outcome: Outcome, result: BackendResult
) -> Outcome:
    """An interior point has about 8 correct digits, and the Newton refinement supplies the rest."""
    assert result.duals
    multipliers = -result.duals.constraints
    is_active = np.abs(multipliers) > INACTIVE_MULTIPLIER * np.abs(multipliers).max(initial=0)
    problem = NumericProblem(task.problem.graph, task.problem.structure, outcome.x, task.bounds)
    refined = LocalSearch(context, problem).refine(outcome.x, task.bounds, multipliers * is_active)
    if not refined.report or not refined.is_stationary.all():
        return outcome
    groups = tuple(map(tuple, refined.report.non_identifiable_groups))
    return replace(outcome, x=refined.x, non_identifiable_groups=groups)
