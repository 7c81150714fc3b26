"""Mixed-integer linear programs whose integer variables are exactly integral.

HiGHS takes 1e-8 for 0, so `flow <= 1E9*open` lets 10 through a closed plant. Where rounding makes
a row infeasible, its variable is branched on. An objective cutoff row then bounds the flows, from
which HiGHS derives a big-M coefficient that is small enough.
"""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.coo_matrix import CooMatrix
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, Termination
from sheetml.optimize.backends.programs.highs import (
    MIP_FEASIBILITY_TOLERANCE,
    NO_LIMITS,
    SearchLimits,
    run_highs,
)
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

# HiGHS rejects the first coefficient. Beside activities below the third, the second is equivalent.
REJECTED_COEFFICIENT, CAPPED_COEFFICIENT, MAX_ACTIVITY = 1e15, 1e13, 1e10


def solve_milp(
    program: QuadraticProgram, context: SolveContext, limits: SearchLimits = NO_LIMITS
) -> BackendResult:
    rows, columns, values = program.matrix
    is_capped = program.is_integer[columns] & (np.abs(values) >= REJECTED_COEFFICIENT)
    is_capped &= np.abs(program.right_hand_sides[rows]) < MAX_ACTIVITY
    if not is_capped.any():
        return _branch_on_violations(program, context, limits)
    capped_values = np.where(is_capped, np.copysign(CAPPED_COEFFICIENT, values), values)
    capped = replace(program, matrix=CooMatrix(rows, columns, capped_values))
    result = _branch_on_violations(capped, context, limits)
    if result.x is not None and np.abs(values * result.x[columns])[~is_capped].sum() > MAX_ACTIVITY:
        return BackendResult(None, Termination.FAILED)
    return result


def _branch_on_violations(
    program: QuadraticProgram, context: SolveContext, limits: SearchLimits
) -> BackendResult:
    best, best_loss = None, np.inf
    # The lowest bound of the branches that HiGHS ended at the requested gap.
    closed_bound = np.inf
    # Each open branch, with a lower bound on its loss.
    stack = [(-np.inf, program.bounds)]
    while stack:
        bound, bounds = stack.pop()
        if best is not None and best_loss - bound <= _estimate_tolerance(program.cost, best):
            continue
        branch = replace(program, bounds=bounds)
        restricted = branch if best is None else branch.add_cutoff(best_loss)
        result = run_highs(restricted, context, limits=limits)
        if result.termination is Termination.INFEASIBLE:
            continue
        if result.x is None:
            return result if best is None else BackendResult(best, Termination.LIMIT_REACHED)
        rounded = np.where(program.is_integer, np.rint(result.x), result.x)
        children = _split_at_violation(branch, rounded)
        z = _solve_continuous_part(branch, rounded, context)
        if z is None and not children:
            z = rounded
        if z is not None and program.compute_objective(z) < best_loss:
            best, best_loss = z, program.compute_objective(z)
        bound = -np.inf if result.loss_bound is None else result.loss_bound
        if result.termination is not Termination.CONVERGED:
            bound = min([bound, closed_bound, *(open_bound for open_bound, _ in stack)])
            loss_bound = bound if np.isfinite(bound) else None
            return BackendResult(best, Termination.LIMIT_REACHED, loss_bound=loss_bound)
        if (context.options.gap or limits.gap) and not children:
            closed_bound = min(closed_bound, bound)
        stack += [(bound, child) for child in children]
    if best is None:
        return BackendResult(None, Termination.INFEASIBLE)
    if best_loss - closed_bound > _estimate_tolerance(program.cost, best):
        return BackendResult(best, Termination.LIMIT_REACHED, loss_bound=closed_bound)
    return BackendResult(best, Termination.CONVERGED, loss_bound=best_loss)


def _estimate_tolerance(cost: Array, z: Array) -> float:
    """Estimate how much of a loss may come from HiGHS's tolerances alone."""
    smallest_cost = np.abs(cost[cost != 0]).min() if cost.any() else 0.0
    relative = MIP_FEASIBILITY_TOLERANCE * np.abs(cost) @ np.abs(z)
    return float(relative + tolerances.INTEGRALITY * smallest_cost)


def _solve_continuous_part(
    program: QuadraticProgram, z: Array, context: SolveContext
) -> Array | None:
    if program.is_integer.all() or not context.budget.remaining_seconds:
        return None
    return run_highs(program.fix_integers(z), context).x


def _split_at_violation(program: QuadraticProgram, z: Array) -> list[Bounds]:
    """If `z` violates a row, split below, at and above the integer that weighs most there.

    The branch that would repair the row comes last.
    """
    (rows, columns, values), (lower, upper) = program.matrix, program.bounds
    limits = program.right_hand_sides
    residuals = program.matrix.matvec(z, len(limits)) - limits
    violations = np.where(program.is_equality, np.abs(residuals), residuals)
    is_violated = violations > tolerances.FEASIBILITY * np.maximum(1.0, np.abs(limits))
    can_branch = program.is_integer & program.bounds.is_free
    weights = np.where(is_violated, residuals, 0.0)[rows] * values * can_branch[columns]
    if not weights.any():
        return []
    entry = np.abs(weights).argmax()
    column, value = columns[entry], z[columns[entry]]
    ranges = [(lower[column], value - 1), (value, value), (value + 1, upper[column])]
    if weights[entry] > 0:
        ranges.reverse()
    return [program.bounds.replace_bounds(column, low, high) for low, high in ranges if low <= high]
