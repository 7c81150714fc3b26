"""The structure of a problem, and `--method`, select its strategy."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.errors import SheetmlError
from sheetml.optimize.backends.base import Backend, ProblemFeature, Task
from sheetml.optimize.backends.programs.adapters import Clarabel, Highs
from sheetml.optimize.backends.scipy_global import DifferentialEvolution
from sheetml.optimize.backends.selection import LOCAL_BACKENDS
from sheetml.optimize.context import SolveContext
from sheetml.optimize.messages import describe_structure
from sheetml.optimize.model.derivatives import MAX_DENSE_VARIABLES, NumericProblem
from sheetml.optimize.model.structure import ProblemStructure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import Method
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.reductions.presolve import find_cancelling_variables, find_used_variables
from sheetml.optimize.reductions.quadratic_program import (
    QuadraticProgram,
    extract_quadratic_program,
)
from sheetml.optimize.strategies.continuous import solve_continuous
from sheetml.optimize.strategies.convex_program import solve_convex_program
from sheetml.optimize.strategies.global_search import solve_by_evolution
from sheetml.optimize.strategies.mixed_integer import (
    solve_mixed_integer,
    solve_quadratic_integer_program,
)
from sheetml.optimize.strategies.piecewise_linear import (
    has_linear_big_m_program,
    solve_with_indicators,
)
from sheetml.optimize.verification.certificates import find_linear_conflict

# With more kinks than this and few variables, smoothing is faster than a linear program.
MAX_PROGRAM_KINKS, FEW_VARIABLES = 4000, 200
FEW_CONSTRAINTS = 20

BACKENDS: dict[Method, Backend] = {
    **LOCAL_BACKENDS,
    Method.HIGHS: Highs(),
    Method.CLARABEL: Clarabel(),
    Method.DIFFERENTIAL_EVOLUTION: DifferentialEvolution(),
}


def analyze_problem(traced: TracedProblem, x0: Array) -> Task:
    """Find the structure and any exact program, and fix the variables that have no effect."""
    graph, structure = traced.graph, ProblemStructure.from_graph(traced.graph)
    if structure.has_nonsmooth_recurrence and (unrolled := traced.unrolled_graph):
        unrolled_structure = ProblemStructure.from_graph(unrolled)
        if not unrolled_structure.discontinuities:
            graph, structure = unrolled, unrolled_structure
    if (program := extract_quadratic_program(traced, graph)) and structure.discontinuities:
        # The only jumps were those of a sort's permutation, and sorted values are continuous.
        structure = replace(structure, discontinuities=(), has_kinks=True)
    is_unused = (
        program.find_unused_variables()[: len(x0)] if program else ~find_used_variables(graph)
    )
    # The simplex method does not follow rounding error, and between jumps no derivative says much.
    is_linear = program is not None and program.is_linear
    if not is_linear and not structure.discontinuities:
        is_unused[find_cancelling_variables(graph, x0, traced.bounds)] = True
    # The value left over in a permutation depends on the others.
    for group in traced.permutations:
        is_unused[group] = False
    bounds = traced.bounds.fix_variables(is_unused, x0[is_unused])
    if program and not is_linear:
        program = program.replace_leading_bounds(bounds)
    problem = NumericProblem(graph, structure, x0, bounds)
    return Task(problem, x0, bounds, program=program, unused_variables=np.flatnonzero(is_unused))


def check_method(context: SolveContext, task: Task) -> None:
    """Record the structure, and reject a named method that cannot solve `task`."""
    context.log.structure = describe_structure(context.traced, task)
    context.log.is_linear = task.program is not None and task.program.is_linear
    method = context.options.method
    if method is Method.AUTO or not (features := _find_obstacles(context, task, method)):
        return
    usable = [name for name in BACKENDS if not _find_obstacles(context, task, name)]
    raise SheetmlError(
        f"--method {method} cannot solve this problem, which has {' and '.join(features)}. "
        f"Give one of {', '.join([Method.AUTO, *usable])}."
    )


def _find_obstacles(context: SolveContext, task: Task, method: Method) -> list[ProblemFeature]:
    features = BACKENDS[method].find_unsupported_features(task)
    if method is Method.HIGHS and not task.program and has_linear_big_m_program(context, task):
        return []
    if method is Method.HIGHS or not context.traced.is_integer.any():
        return features
    if method in (Method.DIFFERENTIAL_EVOLUTION, Method.CLARABEL):
        return [ProblemFeature.PERMUTATIONS] if context.traced.permutations else features
    return [ProblemFeature.INTEGER_VARIABLES, *features]


def solve_by_structure(context: SolveContext, task: Task) -> Outcome:
    check_method(context, task)
    context.evaluate_candidate(task.x0)
    outcome = _run_strategy(context, task)
    x = outcome.x.copy()
    x[task.unused_variables] = task.x0[task.unused_variables]
    unused_groups = ((index,) for index in task.unused_variables.tolist())
    return replace(
        outcome, x=x, non_identifiable_groups=(*outcome.non_identifiable_groups, *unused_groups)
    )


def _run_strategy(context: SolveContext, task: Task) -> Outcome:
    method = context.options.method
    # A program that HiGHS or Clarabel solves directly gets its certificate after that solve.
    is_direct = task.program and (task.program.is_polyhedral or not task.program.is_integer.any())
    if not is_direct and (conflict := find_linear_conflict(context, task)):
        return conflict
    if method is Method.DIFFERENTIAL_EVOLUTION:
        return solve_by_evolution(context, task)
    if method is Method.HIGHS and not task.program:
        return solve_with_indicators(context, task, _report_incumbent)
    if method is Method.CLARABEL and context.traced.is_integer.any():
        return solve_quadratic_integer_program(context, task)
    if method in (Method.HIGHS, Method.CLARABEL):
        backend = BACKENDS[method]
        outcome = solve_convex_program(context, task, backend)
        return outcome or Outcome.from_incumbent(context, Reason.NOT_STATIONARY, backend.name)
    if (
        method is Method.AUTO
        and task.program
        and not _prefers_local_method(task.program, task.x0.size)
    ):
        backend = BACKENDS[Method.HIGHS if task.program.hessian is None else Method.CLARABEL]
        if outcome := solve_convex_program(context, task, backend):
            return outcome
    if context.traced.is_integer.any():
        return solve_mixed_integer(context, task)
    if method is Method.AUTO and not task.program and not task.problem.structure.is_smooth:
        return solve_with_indicators(context, task, solve_continuous)
    return solve_continuous(context, task)


def _report_incumbent(context: SolveContext, _: Task) -> Outcome:
    """A named method has no fallback."""
    return Outcome.from_incumbent(context, Reason.SEARCH_ENDED, context.log.backend)


def _prefers_local_method(program: QuadraticProgram, variable_count: int) -> bool:
    """Test whether `program` is better left to the strategies for nonlinear problems."""
    row_count = len(program.right_hand_sides)
    if program.is_integer.any():
        return program.hessian is not None
    if program.has_order_statistics:
        return False
    if program.kink_count:
        has_few_constraints = row_count <= 2 * program.kink_count + FEW_CONSTRAINTS
        has_many_kinks = program.kink_count > MAX_PROGRAM_KINKS and variable_count <= FEW_VARIABLES
        return has_many_kinks and has_few_constraints
    max_variables = FEW_VARIABLES if program.bounds.has_finite_bound else MAX_DENSE_VARIABLES
    return program.hessian is not None and not row_count and variable_count <= max_variables
