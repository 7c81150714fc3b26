"""What Solver's non-negative option costs. Half of all real fits have it on only by default."""

from dataclasses import replace

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.optimize.budget import DeadlineError
from sheetml.optimize.cell_messages import describe_variables
from sheetml.optimize.context import SolveContext
from sheetml.optimize.method_selection import analyze_problem, solve_by_structure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.outcome import Outcome
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.local_search import LocalSearch

# More variables than this are weights or quantities, not coefficients that might be negative.
MAX_COEFFICIENTS = 300
MAX_ITERATIONS = 100
# Variables that grow by more than this factor are diverging.
MAX_GROWTH = 1e10


def describe_non_negativity_cost(context: SolveContext, outcome: Outcome) -> list[str]:
    """Warn if the option holds variables at 0 that would do better below it.

    In a planning problem, quantities at 0 are what the option is for. A problem counts as one if
    it is linear, has integer or very many variables, or has both jumps and constraints.
    """
    traced, problem = context.traced, context.traced.problem
    is_held = traced.has_default_lower_bound & (outcome.x <= 0)
    is_planning = traced.is_integer.any() or len(outcome.x) > MAX_COEFFICIENTS
    if not is_held.any() or problem.objective is None or is_planning:
        return []
    relaxed = TracedProblem(traced.calculator, replace(problem, non_negative=False), outcome.x)
    # The test is no part of the solve: it has its own log, and shares only the deadline.
    options = SolveOptions(seed=context.options.seed)
    test_context = SolveContext(relaxed, options, context.budget.create_child())
    try:
        with test_context.enter_stage(Stage.NON_NEGATIVITY_TEST):
            x = _find_better_point(test_context, outcome.unused_variables)
    except KeyboardInterrupt:
        parallel.reraise_interrupt_if_required()
        return []
    except DeadlineError:
        return []
    if x is None or not (negatives := np.flatnonzero(is_held & (x < 0)).tolist()):
        return []
    objective = relaxed.evaluate_on_workbook(x).objective
    if np.isnan(objective) or np.abs(x).max() > MAX_GROWTH * max(1.0, np.abs(outcome.x).max()):
        return []
    variables = describe_variables(traced.calculator.workbook, problem, negatives)
    return [
        f"Solver's non-negative option holds {variables} at 0. Without it the objective reaches "
        f"{objective:.10g} instead of {traced.evaluate_on_workbook(outcome.x).objective:.10g}. "
        "Turn it off with --allow-negative."
    ]


def _find_better_point(context: SolveContext, unused_variables: list[int]) -> Array | None:
    """Solve a convex program, or else run one local search. Return None if that gains nothing."""
    traced = context.traced
    task = analyze_problem(traced, traced.start)
    has_jumps = bool(task.problem.structure.discontinuities)
    if (task.program and task.program.is_linear) or (has_jumps and traced.constraint_rows):
        return None
    search = LocalSearch(context, task.problem)
    if task.program:
        result = search.evaluate(solve_by_structure(context, task).x)
    else:
        unused = np.array(unused_variables, np.intp)
        bounds = task.bounds.fix_variables(unused, traced.start[unused])
        result = search.minimize(traced.start, bounds, MAX_ITERATIONS)
    is_better = result.is_better_than(search.evaluate(traced.start)).any()
    return result.x if is_better and not result.violations.any() else None
