"""Linear and mixed-integer linear programs, by HiGHS.

It is called through highspy, as scipy's `linprog` and `milp` give no sensitivity ranges, no
progress and no incumbent after an interrupt.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sheetml import parallel
from sheetml.array_types import Index, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, DualSolution, Termination
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram
from sheetml.optimize.reductions.scaling import scale_continuous_columns
from sheetml.optimize.reductions.sparsification import sparsify_rows

MAX_HIGHS_INTEGER = 2**31 - 1
MIP_FEASIBILITY_TOLERANCE, MIN_COEFFICIENT = 1e-7, 1e-12
# With more matrix entries than this, the simplex method polls for Ctrl-C.
INTERRUPTIBLE_ENTRY_COUNT = 20_000
# A bound from a linear program is relaxed by this fraction, to cover HiGHS's tolerances.
BOUND_RELAXATION = 1e-6


@dataclass(frozen=True)
class SearchLimits:
    """Limits on a branch and bound, in addition to `--gap` and the deadline of the solve."""

    max_nodes: int = MAX_HIGHS_INTEGER
    gap: float = 0.0
    deadline: float = math.inf
    # Whether limits of 1e20 or more are finite.
    has_huge_limits: bool = False


NO_LIMITS = SearchLimits()


def run_highs(
    program: QuadraticProgram,
    context: SolveContext,
    with_duals: bool = False,
    limits: SearchLimits = NO_LIMITS,
) -> BackendResult:
    import highspy

    loaded, amount_scale = program, 1.0
    if is_mip := program.is_integer.any():
        loaded, amount_scale = scale_continuous_columns(program)
        loaded = sparsify_rows(loaded)
    cost_scale = _choose_cost_scale(loaded)
    if (solver := load_program(loaded, 1 / cost_scale, limits.has_huge_limits)) is None:
        return BackendResult(None, Termination.FAILED)
    seconds = min(context.budget.remaining_seconds, limits.deadline - time.monotonic())
    options = {
        "time_limit": max(0.0, seconds),
        "random_seed": context.options.seed % MAX_HIGHS_INTEGER,
        "mip_rel_gap": max(context.options.gap or 0.0, limits.gap, tolerances.OPTIMAL_GAP),
        "mip_abs_gap": tolerances.OPTIMAL_GAP,
        "mip_feasibility_tolerance": MIP_FEASIBILITY_TOLERANCE,
        "mip_max_nodes": limits.max_nodes,
        "log_to_console": False,
        "output_flag": context.options.verbose,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    if context.options.verbose:
        solver.cbLogging.subscribe(lambda event: context.write_log(event.message.rstrip()))
    if is_mip:
        solver.cbMipInterrupt.subscribe(lambda event: _report_progress(event, context))
    elif len(program.matrix.values) > INTERRUPTIBLE_ENTRY_COUNT:
        solver.cbSimplexInterrupt.subscribe(lambda event: _forward_interrupt(event, context))
    with context.budget.defer_interrupts():
        solver.run()
    info, status, statuses = solver.getInfo(), solver.getModelStatus(), highspy.HighsModelStatus
    context.budget.iteration_count += max(0, info.simplex_iteration_count)
    if status == statuses.kInfeasible:
        return BackendResult(None, Termination.INFEASIBLE)
    if status in (statuses.kUnbounded, statuses.kUnboundedOrInfeasible):
        return BackendResult(None, Termination.UNBOUNDED)
    is_optimal = status == statuses.kOptimal
    if not is_optimal and info.primal_solution_status != int(highspy.kSolutionStatusFeasible):
        return BackendResult(None, Termination.LIMIT_REACHED)
    bound = info.mip_dual_bound * cost_scale * amount_scale if is_mip else -np.inf
    z = np.array(solver.getSolution().col_value)[: len(program.cost)]
    return BackendResult(
        np.where(program.is_integer, z, z * amount_scale),
        Termination.CONVERGED if is_optimal else Termination.LIMIT_REACHED,
        duals=_read_duals(solver, program, cost_scale) if with_duals and is_optimal else None,
        loss_bound=bound if np.isfinite(bound) else None,
    )


def tighten_bounds(program: QuadraticProgram, columns: Index, context: SolveContext) -> Bounds:
    """Minimize and maximize each of `columns` over the linear relaxation of `program`."""
    import highspy

    lower, upper = program.bounds.lower.copy(), program.bounds.upper.copy()
    if (solver := _load_feasibility_program(program, context)) is None:
        return program.bounds
    # Only the cost changes, so the primal simplex method continues from the last basis.
    solver.setOptionValue("simplex_strategy", highspy.simplex_constants.kSimplexStrategyPrimal)
    for sign, side in ((-1.0, upper), (1.0, lower)):
        is_attained = np.zeros(len(side), bool)
        for column in (column for column in columns.tolist() if not is_attained[column]):
            context.consume_budget(0)
            solver.changeColCost(column, sign)
            solver.run()
            if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                z = np.array(solver.getSolution().col_value)
                is_attained |= z == side
                relaxed = z[column] - sign * BOUND_RELAXATION * max(1.0, abs(z[column]))
                side[column] = sign * max(sign * side[column], sign * relaxed)
            solver.changeColCost(column, 0.0)
    return Bounds(lower, upper)


def find_farkas_support(
    program: QuadraticProgram, context: SolveContext
) -> tuple[Mask, Mask] | None:
    """Find the rows and the columns' bounds that prove the linear relaxation infeasible."""
    if (solver := _load_feasibility_program(program, context)) is None:
        return None
    solver.run()
    _, has_ray, ray = solver.getDualRay()
    if not has_ray:
        return None
    rows, columns, values = program.matrix
    return ray != 0, np.bincount(columns, values * ray[rows], len(program.cost)) != 0


def _load_feasibility_program(program: QuadraticProgram, context: SolveContext) -> Any:
    relaxation = replace(program, cost=program.cost * 0, is_integer=program.is_integer & False)
    if (solver := load_program(relaxation, 1.0)) is not None:
        solver.setOptionValue("time_limit", context.budget.remaining_seconds)
    return solver


def load_program(
    program: QuadraticProgram, cost_factor: float, has_huge_limits: bool = False
) -> Any:
    """Create a solver that optimizes `cost_factor` times the loss: a negative one maximizes.

    Return None if HiGHS rejects the program, as it does a coefficient of 1e15. Unless
    `has_huge_limits`, HiGHS takes a limit of 1e20 or more for infinite, as most users mean it.
    """
    import highspy

    solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("small_matrix_value", MIN_COEFFICIENT)
    if has_huge_limits:
        solver.setOptionValue("infinite_bound", math.inf)
    (rows, columns, values), limits = program.matrix, program.right_hand_sides
    sense = highspy.ObjSense.kMinimize if cost_factor > 0 else highspy.ObjSense.kMaximize
    status = solver.passModel(
        *(len(program.cost), len(limits), len(values)),
        *(int(highspy.MatrixFormat.kRowwise), int(sense), program.constant * cost_factor),
        *(program.cost * cost_factor, *program.bounds),
        *(np.where(program.is_equality, limits, -np.inf), limits),
        *(np.searchsorted(rows, np.arange(len(limits) + 1)), columns, values),
        program.is_integer.astype(np.int32),
    )
    return None if status == highspy.HighsStatus.kError else solver


def _choose_cost_scale(program: QuadraticProgram) -> float:
    """HiGHS's tolerances are absolute, so costs that are all tiny would pass for zero."""
    largest = float(np.abs(program.cost).max())
    return float(2.0 ** np.floor(np.log2(largest))) if 0 < largest < 1 else 1.0


def _report_progress(event: Any, context: SolveContext) -> None:
    data = event.data_out
    gap = f", gap {data.mip_gap:.2%}" if data.mip_gap < 1 else ""
    parallel.report_progress(f"Branching: {data.mip_node_count:,} nodes{gap}")
    _forward_interrupt(event, context)


def _forward_interrupt(event: Any, context: SolveContext) -> None:
    event.data_in.user_interrupt = context.budget.is_interrupted


def _read_duals(solver: Any, program: QuadraticProgram, cost_scale: float) -> DualSolution:
    solution = solver.getSolution()
    duals = np.array(solution.row_dual) * cost_scale, np.array(solution.col_dual) * cost_scale
    ranging = None if program.kink_count else solver.getRanging()[1]
    if ranging is None or not ranging.valid:
        return DualSolution(*duals)
    cost_ends = [
        ends.value_[: len(program.cost)] for ends in (ranging.col_cost_dn, ranging.col_cost_up)
    ]
    limit_ranges = np.column_stack([ranging.row_bound_dn.value_, ranging.row_bound_up.value_])
    # A row with slack has a shadow price of 0 until its limit comes down to its activity.
    activities = np.array(solution.row_value)
    is_basic = np.array([status.name == "kBasic" for status in solver.getBasis().row_status], bool)
    slack_ranges = np.column_stack([activities, np.where(program.is_equality, activities, np.inf)])
    limit_ranges[is_basic] = slack_ranges[is_basic]
    limit_changes = limit_ranges - program.right_hand_sides[:, None]
    return DualSolution(
        *duals, program.cost, np.column_stack(cost_ends) * cost_scale, limit_changes
    )
