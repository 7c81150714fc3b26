"""Convex quadratic and second-order cone programs, by Clarabel's interior-point method."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff.coo_matrix import CooMatrix, to_coo
from sheetml.autodiff.forward_mode import Matrix
from sheetml.optimize.backends.base import BackendResult, DualSolution, Termination
from sheetml.optimize.context import SolveContext
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

TOLERANCE, NODE_TOLERANCE, REDUCED_TOLERANCE = 1e-12, 1e-10, 1e-8
# A variable is put on a bound if it is within this fraction of its multiplier, which is weighted
# by `MULTIPLIER_WEIGHT`, and of the largest variable.
BOUND_SNAP_FRACTION, MULTIPLIER_WEIGHT = 1e-8, 1e4
_TERMINATIONS = {
    "Solved": Termination.CONVERGED,
    "AlmostSolved": Termination.CONVERGED,
    "PrimalInfeasible": Termination.INFEASIBLE,
    "DualInfeasible": Termination.UNBOUNDED,
}


def run_clarabel(
    program: QuadraticProgram, context: SolveContext, is_node: bool = False
) -> BackendResult:
    """The fixed columns of a node are eliminated, so it gets no duals for their bounds."""
    clarabel = import_module("clarabel")
    is_free = program.bounds.is_free | (not is_node)
    if not is_free.any():
        is_free[0] = True
    form = _StandardForm(program, is_free)
    settings = clarabel.DefaultSettings()
    settings.verbose = context.options.verbose and not is_node
    settings.time_limit = context.budget.remaining_seconds
    tolerance = NODE_TOLERANCE if is_node else TOLERANCE
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = REDUCED_TOLERANCE
    settings.reduced_tol_feas = REDUCED_TOLERANCE
    cones = [
        clarabel.ZeroConeT(form.block_ends[1]),
        clarabel.NonnegativeConeT(form.block_ends[-1] - form.block_ends[1]),
        *(clarabel.SecondOrderConeT(len(cone.offsets)) for cone in program.cones),
    ]
    solver = clarabel.DefaultSolver(
        form.hessian, form.cost, form.matrix, form.right_hand_sides, cones, settings
    )
    solver.print_to_buffer()
    solver.set_termination_callback(lambda _: context.budget.is_interrupted)
    with context.budget.defer_interrupts():
        solution = solver.solve()
    if settings.verbose:
        context.write_log(solver.get_print_buffer().rstrip())
    context.budget.iteration_count += solution.iterations
    # "AlmostPrimalInfeasible" and "AlmostDualInfeasible" are no certificates.
    termination = _TERMINATIONS.get(str(solution.status), Termination.LIMIT_REACHED)
    if termination is not Termination.CONVERGED:
        return BackendResult(None, termination)
    z = form.fixed_values.copy()
    z[is_free] = solution.x
    multipliers = np.split(np.array(solution.z), form.block_ends)
    form.snap_to_bounds(z, multipliers)
    return BackendResult(z, termination, duals=form.build_duals(multipliers))


class _StandardForm:
    """Clarabel's `matrix @ z + s = right_hand_sides`, over the columns that are `is_free`.

    Its blocks of rows are equalities, fixed columns, inequalities, lower bounds, upper bounds, and
    then the cones.
    """

    def __init__(self, program: QuadraticProgram, is_free: Mask) -> None:
        self._program = program
        (lower, upper), limits = program.bounds, program.right_hand_sides
        self.fixed_values = np.where(is_free, 0.0, lower)
        new_columns, count = np.cumsum(is_free) - 1, int(is_free.sum())
        has_free_entry = np.bincount(
            program.matrix.rows, is_free[program.matrix.columns], len(limits)
        )
        # Bound propagation has checked the rows in which every column is eliminated.
        is_kept = np.isfinite(limits) & ((has_free_entry > 0) | is_free.all())
        self._equalities = np.flatnonzero(program.is_equality & is_kept)
        self._inequalities = np.flatnonzero(~program.is_equality & is_kept)
        self._fixed = np.flatnonzero(is_free & (lower == upper))
        self._below, self._above = (
            np.flatnonzero(np.isfinite(side) & (lower != upper)) for side in program.bounds
        )
        blocks = [
            _select_rows(program, self._equalities),
            _create_bound_rows(self._fixed, 1.0, lower),
            _select_rows(program, self._inequalities),
            _create_bound_rows(self._below, -1.0, lower),
            _create_bound_rows(self._above, 1.0, upper),
        ]
        self.block_ends: list[int] = np.cumsum([len(sides) for _, sides in blocks]).tolist()
        for cone in program.cones:
            rows, columns, values = to_coo(cone.matrix)
            blocks.append((CooMatrix(rows, cone.columns[columns], -values), cone.offsets))
        starts = np.cumsum([0, *(len(sides) for _, sides in blocks)])
        shifted = (
            block._replace(rows=block.rows + start)
            for (block, _), start in zip(blocks, starts, strict=False)
        )
        matrix = CooMatrix._make(map(np.concatenate, zip(*shifted, strict=True)))
        self.right_hand_sides = np.concatenate([sides for _, sides in blocks])
        self.right_hand_sides -= matrix.matvec(self.fixed_values, starts[-1])
        rows, columns, values = matrix.select_entries(np.flatnonzero(is_free[matrix.columns]))
        self.matrix = _create_csc(CooMatrix(rows, new_columns[columns], values), starts[-1], count)
        hessian = to_coo(np.zeros((0, 0)) if program.hessian is None else program.hessian)
        cost = (program.cost + hessian.matvec(self.fixed_values, len(lower)))[is_free]
        is_upper = is_free[hessian.rows] & is_free[hessian.columns]
        rows, columns, values = hessian.select_entries(
            np.flatnonzero(is_upper & (hessian.rows <= hessian.columns))
        )
        self._cost_scale = min(1.0, np.abs(np.append(values, cost)).max()) or 1.0
        self.cost = cost / self._cost_scale
        upper_triangle = CooMatrix(
            new_columns[rows], new_columns[columns], values / self._cost_scale
        )
        self.hessian = _create_csc(upper_triangle, count, count)

    def snap_to_bounds(self, z: Array, multipliers: Sequence[Array]) -> None:
        """An interior point stays slightly off its active bounds."""
        sides = zip(self._program.bounds, (self._below, self._above), multipliers[3:], strict=False)
        for side, indices, side_multipliers in sides:
            reference = np.minimum(MULTIPLIER_WEIGHT * side_multipliers, np.abs(z).max())
            active = indices[np.abs(z[indices] - side[indices]) < BOUND_SNAP_FRACTION * reference]
            z[active] = side[active]

    def build_duals(self, multipliers: Sequence[Array]) -> DualSolution:
        program = self._program
        duals = DualSolution(np.zeros(len(program.right_hand_sides)), np.zeros(len(program.cost)))
        of_equalities, of_fixed, of_inequalities, of_lower, of_upper, _ = (
            block * self._cost_scale for block in multipliers
        )
        duals.constraints[self._equalities] = -of_equalities
        duals.constraints[self._inequalities] = -of_inequalities
        duals.bounds[self._fixed] = -of_fixed
        duals.bounds[self._below] += of_lower
        duals.bounds[self._above] -= of_upper
        return duals


def _select_rows(program: QuadraticProgram, rows: Index) -> tuple[CooMatrix, Array]:
    new_rows = np.full(len(program.right_hand_sides), -1)
    new_rows[rows] = np.arange(len(rows))
    matrix = program.matrix._replace(rows=new_rows[program.matrix.rows])
    return matrix.select_entries(np.flatnonzero(matrix.rows >= 0)), program.right_hand_sides[rows]


def _create_bound_rows(columns: Index, sign: float, side: Array) -> tuple[CooMatrix, Array]:
    count = len(columns)
    return CooMatrix(np.arange(count), columns, np.full(count, sign)), sign * side[columns]


def _create_csc(matrix: CooMatrix, row_count: int, column_count: int) -> Matrix:
    from scipy.sparse import csc_array

    return csc_array((matrix.values, matrix[:2]), (row_count, column_count))
