"""Solve a problem from start to finish, and leave the result in the workbook."""

from dataclasses import replace

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.optimize.budget import Budget, DeadlineError
from sheetml.optimize.context import SolveContext
from sheetml.optimize.initial_point import find_initial_point, read_start_objective, trace_problem
from sheetml.optimize.messages import describe_outcome, format_identifiability_warnings
from sheetml.optimize.method_selection import analyze_problem, solve_by_structure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.problem import Problem
from sheetml.optimize.sensitivity import build_constraint_rows, build_variables
from sheetml.optimize.solution import LocalOptimum, Solution, Verdict
from sheetml.optimize.strategies.goal_seek import seek_goal
from sheetml.optimize.verification.non_negativity import describe_non_negativity_cost
from sheetml.optimize.verification.recalculation import confirm_on_workbook

DEFAULT_OPTIONS = SolveOptions()


@np.errstate(all="ignore")
def solve(
    calculator: Calculator, problem: Problem, options: SolveOptions = DEFAULT_OPTIONS
) -> Solution:
    """If the verdict has a point, it is left entered in the calculator; otherwise the start is."""
    budget = Budget(options.time_limit)
    traced, warnings = trace_problem(calculator, problem)
    start_objective = read_start_objective(traced)
    context = SolveContext(traced, options, budget)
    outcome = _solve_until_deadline(context)
    if outcome.has_solution:
        outcome = confirm_on_workbook(context, outcome)
    reason = describe_outcome(traced, outcome, budget.is_interrupted)
    if outcome.has_solution:
        warnings += format_identifiability_warnings(traced, outcome) if problem.objective else []
        warnings += _describe_unused_options(context, outcome)
        if budget.remaining_seconds:
            warnings += describe_non_negativity_cost(context, outcome)
    values = traced.evaluate_on_workbook(outcome.x if outcome.has_solution else traced.start)
    # With precision as displayed, the cells hold the point rounded to their formats.
    x = _read_variables(calculator, problem)
    objective = values.objective if problem.objective and outcome.has_solution else None
    return Solution(
        problem=problem,
        verdict=Verdict(outcome.status, reason, outcome.is_global_optimum),
        structure="piecewise smooth" if outcome.is_piecewise_smooth else context.log.structure,
        method=outcome.backend,
        objective_start=start_objective,
        objective=objective,
        variables=build_variables(traced, outcome, x),
        constraints=build_constraint_rows(traced, outcome, values),
        iterations=budget.iteration_count,
        restarts=outcome.restarts.count,
        restarts_agreed=outcome.restarts.agreement_count,
        history=tuple(context.incumbent.objective_history),
        warnings=tuple(warnings),
        attempts=context.log.get_attempts(),
        local_optima=_list_local_optima(outcome, x, objective),
        gap=_compute_gap(traced, outcome, float(values.loss[0])),
        is_linear=context.log.is_linear,
    )


def _solve_until_deadline(context: SolveContext) -> Outcome:
    traced, budget = context.traced, context.budget
    if (crossed := np.flatnonzero(traced.bounds.lower > traced.bounds.upper)).size:
        conflict = tuple(crossed.tolist())
        return Outcome(traced.start, Reason.PROVEN_INFEASIBLE, conflicting_bounds=conflict)
    outcome = None
    try:
        if traced.calculator.workbook.has_displayed_precision:
            context.evaluate_candidate(_solve_at_full_precision(context))
        if traced.problem.sense == "reach":
            outcome = seek_goal(context)
        else:
            outcome = solve_by_structure(
                context, analyze_problem(traced, find_initial_point(traced))
            )
    except KeyboardInterrupt:
        budget.is_interrupted = True
    except DeadlineError:
        pass
    if budget.is_interrupted:
        parallel.reraise_interrupt_if_required()
    backend = context.incumbent.backend or context.log.backend
    return outcome or Outcome.from_incumbent(context, Reason.STOPPED, backend)


def _solve_at_full_precision(context: SolveContext) -> Array:
    """Rounding makes every cell discontinuous, so the unrounded optimum is a candidate."""
    workbook, problem = context.traced.calculator.workbook, context.traced.problem
    unrounded = Calculator(replace(workbook.copy(), has_displayed_precision=False))
    time_limit = context.options.time_limit
    solve(unrounded, problem, replace(context.options, time_limit=time_limit and time_limit / 2))
    return _read_variables(unrounded, problem)


def _read_variables(calculator: Calculator, problem: Problem) -> Array:
    return np.concatenate([calculator.read(area).numbers.ravel() for area in problem.areas])


def _describe_unused_options(context: SolveContext, outcome: Outcome) -> list[str]:
    options, warnings = context.options, []
    if options.restarts and not outcome.restarts.count and outcome.reason is not Reason.STOPPED:
        warnings.append(f"--restarts had no effect: {outcome.backend} does not restart.")
    if options.gap and not context.traced.is_integer.any() and outcome.loss_bound is None:
        warnings.append("--gap had no effect: the problem has no integer variables.")
    return warnings


def _list_local_optima(
    outcome: Outcome, x: Array, objective: float | None
) -> tuple[LocalOptimum, ...]:
    """The selected one has the values that are written."""
    if objective is None:
        return ()
    optima = outcome.restarts.optima or (LocalOptimum(objective, (), 1, True, True),)
    return tuple(
        optimum._replace(objective=objective, values=tuple(x.tolist()))
        if optimum.is_selected
        else optimum
        for optimum in optima
    )


def _compute_gap(traced: TracedProblem, outcome: Outcome, loss: float) -> float | None:
    is_discrete = traced.is_integer.any() or outcome.loss_bound is not None
    if not is_discrete or not outcome.has_solution:
        return None
    if outcome.is_global_optimum:
        return 0.0
    if outcome.loss_bound is None or not loss:
        return None
    return max(0.0, loss - outcome.loss_bound) / abs(loss)
