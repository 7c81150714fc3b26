"""The figures of Solver's Answer and Sensitivity reports, in the sheet's own signs."""

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize import tolerances
from sheetml.optimize.model.traced_problem import TracedProblem, WorkbookValues
from sheetml.optimize.outcome import Outcome
from sheetml.optimize.solution import ConstraintRow, VariableResult


def _get_objective_sign(traced: TracedProblem) -> float:
    """Get the objective's change for each unit of loss, or 0 where duals have no meaning."""
    if traced.problem.sense == "reach" or traced.problem.objective is None:
        return 0.0
    return -1.0 if traced.problem.sense == "maximize" else 1.0


def build_variables(
    traced: TracedProblem, outcome: Outcome, x: Array
) -> tuple[VariableResult, ...]:
    sign, duals = _get_objective_sign(traced), outcome.duals
    columns = [array.tolist() for array in (traced.start, x, *traced.bounds, traced.is_integer)]
    if duals and sign:
        # Adding 0 turns -0 into 0.
        reduced_costs = np.where(traced.bounds.is_at_bound(x), sign * duals.bounds[: len(x)], 0.0)
        columns.append((reduced_costs + 0.0).tolist())
        if duals.costs is not None and duals.cost_ranges is not None:
            columns.append((sign * duals.costs + 0.0).tolist())
            columns.append(list(map(tuple, np.sort(sign * duals.cost_ranges + 0.0).tolist())))
    return tuple(map(VariableResult, traced.problem.cells, *columns, strict=False))


def build_constraint_rows(
    traced: TracedProblem, outcome: Outcome, values: WorkbookValues
) -> tuple[ConstraintRow, ...]:
    sign, duals, row_signs = _get_objective_sign(traced), outcome.duals, traced.constraint_signs
    residuals, limits = values.constraint_residuals, values.right_hand_sides
    scales = traced.graph.compute_constraint_scales(limits)
    is_binding = np.abs(residuals) <= tolerances.SOLVER_PRECISION * scales
    slacks = np.where(is_binding, 0.0, -residuals)
    columns = [a.tolist() for a in (limits + row_signs * residuals, limits, slacks, is_binding)]
    if duals and sign:
        multipliers = sign * row_signs * duals.constraints[: len(residuals)]
        columns.append((np.where(is_binding, multipliers, 0.0) + 0.0).tolist())
        if duals.limit_ranges is not None:
            ranges = np.sort(limits[:, None] + row_signs[:, None] * duals.limit_ranges)
            columns.append(list(map(tuple, ranges.tolist())))
    rows = zip(traced.constraint_rows, *columns, strict=True)
    return tuple(ConstraintRow(*location, *figures) for location, *figures in rows)
