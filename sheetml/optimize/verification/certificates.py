"""Certificates for a program: an infeasible subset of its constraints, or an unbounded ray."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sheetml.autodiff.coo_matrix import CooMatrix, to_coo
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import Task, Termination, run_backend
from sheetml.optimize.backends.programs.adapters import Highs
from sheetml.optimize.backends.programs.highs import (
    MIN_COEFFICIENT,
    SearchLimits,
    find_farkas_support,
    run_highs,
)
from sheetml.optimize.backends.programs.highs_integrality import solve_milp
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.reductions.linear_constraints import extract_linear_constraints
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram
from sheetml.optimize.reductions.scaling import Scaling
from sheetml.optimize.solution import Stage

# A conflict of at most this many rows and bounds is reduced one by one.
MAX_FILTERED_ITEMS = 150
MIN_RAY_COMPONENT = 1e-9
# Along a ray, no row may rise by more than this fraction of its terms.
RAY_TOLERANCE = 1e-7
MAX_FEASIBILITY_NODES = 100


def find_certificate(
    program: QuadraticProgram, context: SolveContext, backend: str
) -> Outcome | None:
    """Prove that `program` is infeasible or unbounded; return None if neither can be shown."""
    program, start = Scaling.from_program(program).apply(program), context.traced.start
    feasibility = _test_feasibility(program, context)
    if feasibility is Termination.INFEASIBLE:
        return _certify_infeasibility(program, context, backend)
    if feasibility is Termination.CONVERGED and (ray := _find_unbounded_ray(program, context)):
        return Outcome(start, Reason.PROVEN_UNBOUNDED, backend, diverging_variables=ray)
    return None


def find_linear_conflict(context: SolveContext, task: Task) -> Outcome | None:
    """Prove a nonlinear problem infeasible, if its linear constraints and bounds alone are."""
    if not context.incumbent.score.violation or not context.traced.constraint_rows:
        return None
    program = extract_linear_constraints(context.traced, task.problem.graph)
    limits = program.right_hand_sides
    residuals = program.matrix.matvec(task.x0, len(limits)) - limits
    if not np.where(program.is_equality, residuals != 0, residuals > 0).any():
        return None
    backend = Highs(SearchLimits(MAX_FEASIBILITY_NODES))
    with context.enter_stage(Stage.CERTIFICATE):
        result = run_backend(backend, replace(task, program=program), context)
        if result.termination is not Termination.INFEASIBLE:
            return None
        return find_certificate(program, context, backend.name)


def _certify_infeasibility(
    program: QuadraticProgram, context: SolveContext, backend: str
) -> Outcome | None:
    # HiGHS's tolerances are absolute, so it may reject a point that is feasible to ours.
    if not context.incumbent.score.violation:
        return None
    # It also drops tiny coefficients, which a large enough variable would make up for.
    _, columns, values = program.matrix
    max_terms = np.abs(values) * np.abs(program.bounds).max(axis=0)[columns]
    if ((np.abs(values) <= MIN_COEFFICIENT) & (max_terms > tolerances.FEASIBILITY)).any():
        return None
    rows, bounds = _find_infeasible_subset(program, context)
    return Outcome(
        context.traced.start,
        Reason.PROVEN_INFEASIBLE,
        backend,
        conflicting_constraints=rows,
        conflicting_bounds=bounds,
    )


def _test_feasibility(program: QuadraticProgram, context: SolveContext) -> Termination:
    if (program.bounds.lower > program.bounds.upper).any():
        return Termination.INFEASIBLE
    constraints_only = replace(program, cost=program.cost * 0, hessian=None)
    solve_program = solve_milp if program.is_integer.any() else run_highs
    return solve_program(constraints_only, context).termination


def _find_infeasible_subset(
    program: QuadraticProgram, context: SolveContext
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Apply the deletion filter to whole constraints, then to rows. Return rows and variables.

    The items are numbered with the rows first, and then the variables' bounds.
    """
    traced, row_count = context.traced, len(context.traced.constraint_rows)

    def keep_constraints(items: Sequence[int]) -> QuadraticProgram:
        """Relax all but `items`, which index the rows and then the bounds of the variables."""
        is_dropped = np.ones(row_count + len(traced.start), bool)
        is_dropped[list(items)] = False
        rows, variables = map(np.flatnonzero, np.split(is_dropped, [row_count]))
        limits, is_equality = program.right_hand_sides.copy(), program.is_equality.copy()
        limits[rows], is_equality[rows] = np.inf, False
        bounds = program.bounds.replace_bounds(variables, -np.inf, np.inf)
        return replace(program, right_hand_sides=limits, is_equality=is_equality, bounds=bounds)

    def is_infeasible(items: Sequence[int]) -> bool:
        return _test_feasibility(keep_constraints(items), context) is Termination.INFEASIBLE

    def filter_groups(groups: list[list[int]]) -> list[int]:
        for group in list(groups):
            others = [other for other in groups if other is not group]
            if context.budget.remaining_seconds and is_infeasible([i for g in others for i in g]):
                groups = others
        return [item for group in groups for item in group]

    is_bounded = np.isfinite(traced.bounds.lower) | np.isfinite(traced.bounds.upper)
    groups: dict[object, list[int]] = {None: (row_count + np.flatnonzero(is_bounded)).tolist()}
    for row, (constraint, _) in enumerate(traced.constraint_rows):
        groups.setdefault(constraint, []).append(row)
    items = filter_groups(list(groups.values()))
    if len(items) > MAX_FILTERED_ITEMS and (
        support := find_farkas_support(keep_constraints(items), context)
    ):
        is_involved = np.append(support[0][:row_count], support[1])
        involved = [item for item in items if is_involved[item]]
        items = involved if is_infeasible(involved) else items
    if len(items) <= MAX_FILTERED_ITEMS:
        items = filter_groups([[item] for item in items])
    rows = tuple(item for item in items if item < row_count)
    return rows, tuple(item - row_count for item in items if item >= row_count)


def _find_unbounded_ray(program: QuadraticProgram, context: SolveContext) -> tuple[int, ...]:
    """Find the variables of a direction in which the loss falls and no constraint tightens."""
    lower, upper = program.bounds
    cone = Bounds(np.where(np.isfinite(lower), 0.0, -1.0), np.where(np.isfinite(upper), 0.0, 1.0))
    matrix, is_equality = program.matrix, program.is_equality
    limits = np.where(np.isfinite(program.right_hand_sides), 0.0, np.inf)
    if program.hessian is not None:
        # A ray of a convex quadratic lies in the null space of its Hessian.
        curvature = to_coo(program.hessian)
        curvature = curvature._replace(rows=curvature.rows + len(limits))
        matrix = CooMatrix._make(map(np.append, matrix, curvature, strict=True))
        limits = np.append(limits, np.zeros(len(lower)))
        is_equality = np.append(is_equality, np.ones(len(lower), bool))
    is_integer = np.zeros(len(lower), bool)
    ray_program = QuadraticProgram(
        program.cost, None, matrix, limits, is_equality, cone, is_integer
    )
    ray = run_highs(ray_program, context).x
    if ray is None or not program.cost @ ray < 0:
        return ()
    # HiGHS drops tiny coefficients, so the ray is checked against the rows as they are.
    changes = matrix.matvec(ray, len(limits))
    sizes = matrix._replace(values=np.abs(matrix.values)).matvec(np.abs(ray), len(limits))
    if (np.where(is_equality, np.abs(changes), changes) > limits + RAY_TOLERANCE * sizes).any():
        return ()
    return tuple(
        np.flatnonzero(np.abs(ray[: len(context.traced.start)]) > MIN_RAY_COMPONENT).tolist()
    )
