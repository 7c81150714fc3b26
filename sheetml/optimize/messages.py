"""Format outcomes, problem structures and warnings as messages."""

from collections.abc import Iterable

import numpy as np

from sheetml.formatting import MAX_LISTED_ITEMS, format_list
from sheetml.grid import Cell
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import Task
from sheetml.optimize.cell_messages import describe_variables
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.problem import Constraint

_SHEET_ROUNDING = "The sheet's own rounding changes the result at the best point."
_FIXED_MESSAGES = {
    Reason.GLOBAL_OPTIMUM: "The optimum is proven global.",
    Reason.GOAL_REACHED: "The value is reached.",
    Reason.INDICATORS_OPTIMIZED: (
        "Each IF, ABS, MAX and MIN was set by branch and cut, so no better point is expected, "
        "though that is not proven."
    ),
    Reason.UNSTABLE_BEYOND: (
        "This is the best point at which the objective is more than rounding error; beyond it, "
        "huge values cancel. Add a penalty on the coefficients, or bound them."
    ),
    Reason.SHEET_DIFFERS: "The sheet's own rounding or errors change the result at the best point.",
}


def describe_structure(traced: TracedProblem, task: Task) -> str:
    has_integers, structure = traced.is_integer.any(), task.problem.structure
    if program := task.program:
        kind = "linear" if program.hessian is None else "convex quadratic"
        functions = "SMALL or LARGE" if program.has_order_statistics else "ABS, MAX or MIN"
        features = [f"{functions} terms"] if program.kink_count else []
        features += ["integer variables"] if has_integers else []
        return f"{kind} with {' and '.join(features)}" if features else kind
    kind = "a sum of squares" if structure.is_least_squares else "smooth"
    if structure.discontinuities:
        area, function = structure.discontinuities[0]
        cause = f", through {function}" if function else ""
        kind = f"discontinuous (in {area or 'a recurrence'}{cause})"
    elif structure.has_kinks:
        kind = "nonlinear with ABS, MAX or MIN terms"
    if has_integers:
        return f"{kind}, with integer variables"
    component_count = task.problem.components.count
    return f"{kind}, in {component_count:,} separable subproblems" if component_count > 1 else kind


def describe_outcome(traced: TracedProblem, outcome: Outcome, is_interrupted: bool = False) -> str:
    """Explain the status of `outcome` in one or more sentences."""
    cause = "The fit was interrupted" if is_interrupted else "The time limit was reached"
    target, restarts = traced.problem.target, outcome.restarts
    agreement = f" {restarts.agreement_count} of {restarts.count} restarts reached it."
    agreement = agreement if restarts.count else ""
    if outcome.status == "optimal" and traced.problem.objective is None:
        return "Every constraint holds."
    match outcome.reason:
        case Reason.LOCAL_OPTIMUM:
            return (
                "The optimality conditions hold. The optimum is not proven global."
                f"{agreement}{_describe_rejected_point(outcome)}"
            )
        case Reason.NOT_STATIONARY:
            return (
                f"The optimality conditions could not be confirmed at the best point found."
                f"{agreement} It may lie at the boundary of the objective's domain. Try other "
                "start values or bounds."
            )
        case Reason.DIVERGED:
            return (
                "No finite optimum was found: the objective does not get worse as "
                f"{_describe_divergence(traced, outcome)}, so the values are arbitrary. In a "
                "classifier this means that the classes are separated. Add a penalty on the "
                "coefficients, bound them, or start from values in the units of the data."
            )
        case Reason.STOPPED:
            gap = _describe_gap(traced, outcome)
            return f"{cause}, so this is the best feasible point found{gap}."
        case Reason.SEARCH_ENDED:
            gap = _describe_gap(traced, outcome) or ", with no proof that it is an optimum"
            return (
                f"This is the best point that a search found{gap}. "
                "Another --seed or a longer --time-limit may find a better one."
            )
        case Reason.GAP_REACHED:
            return f"The search stopped at the requested --gap{_describe_gap(traced, outcome)}."
        case Reason.GOAL_UNREACHABLE:
            return f"The objective does not reach {target:.10g}; this is the closest point."
        case Reason.GOAL_NOT_REACHED:
            return f"The objective does not reach {target:.10g}; this is the closest point found."
        case Reason.SHEET_FAILS_AT_OPTIMUM:
            description = outcome.error_description or _SHEET_ROUNDING
            return f"{description} This is the best point found with a finite objective."
        case Reason.NO_FINITE_POINT:
            description = outcome.error_description or _SHEET_ROUNDING
            return f"{description} No point within the bounds was found with a finite objective."
        case Reason.PROVEN_INFEASIBLE:
            return _describe_infeasibility(traced, outcome)
        case Reason.NO_FEASIBLE_POINT_FOUND:
            return (
                "No point was found that meets the constraints, which does not prove that none "
                f"exists.{_describe_violations(traced, outcome)} Loosen them, or start nearer to "
                "such a point."
            )
        case Reason.STOPPED_BEFORE_FEASIBLE:
            return (
                f"{cause} before a point was found that meets the constraints."
                f"{_describe_violations(traced, outcome)} Allow more time, or start nearer to such "
                "a point."
            )
        case Reason.PROVEN_UNBOUNDED | Reason.NO_LIMIT_FOUND:
            is_proven = outcome.reason is Reason.PROVEN_UNBOUNDED
            claim = "improves without limit" if is_proven else "was still improving"
            extent = (
                "" if is_proven else f", as far as it was followed ({np.abs(outcome.x).max():.0e})"
            )
            return (
                f"The objective {claim} as {_describe_divergence(traced, outcome)}{extent}. "
                "A bound or a constraint is missing, or maximize and minimize are swapped."
            )
    return _FIXED_MESSAGES[outcome.reason]


def _describe_indices(traced: TracedProblem, indices: Iterable[int]) -> str:
    return describe_variables(traced.calculator.workbook, traced.problem, indices)


def _describe_divergence(traced: TracedProblem, outcome: Outcome) -> str:
    verb = "diverges" if len(outcome.diverging_variables) == 1 else "diverge"
    return f"{_describe_indices(traced, outcome.diverging_variables)} {verb}"


def _describe_rejected_point(outcome: Outcome) -> str:
    rejected = next((optimum for optimum in outcome.restarts.optima if optimum.defect), None)
    if rejected is None:
        return ""
    return f" A restart that reached {rejected.objective:.6g} was rejected: {rejected.defect}."


def _describe_gap(traced: TracedProblem, outcome: Outcome) -> str:
    if outcome.loss_bound is None or traced.problem.sense == "reach":
        return ""
    distance = max(0.0, traced.compute_score(outcome.x)[0].loss - outcome.loss_bound)
    return f"; the optimum is proven to be within {distance:.6g} of it"


def _describe_infeasibility(traced: TracedProblem, outcome: Outcome) -> str:
    conflicts = _describe_constraints(traced, outcome.conflicting_constraints)
    if bounded := list(outcome.conflicting_bounds):
        conflicts.append(f"the bounds on {_describe_indices(traced, bounded)}")
        if traced.has_default_lower_bound[bounded].any():
            conflicts[-1] += " (Solver's non-negative option, which --allow-negative turns off)"
    if not conflicts:
        violations = _describe_violations(traced, outcome)
        return f"No point meets the constraints.{violations} Loosen one of them."
    domain = " with integer variables" if traced.is_integer.any() else ""
    return (
        f"No point meets the constraints. These cannot all hold{domain}: {'; '.join(conflicts)}. "
        "Loosen one of them."
    )


def _describe_violations(traced: TracedProblem, outcome: Outcome) -> str:
    _, _, residuals, limits = traced.evaluate_on_workbook(outcome.x)
    is_met = traced.graph.compute_violations(residuals, limits) <= tolerances.SOLVER_PRECISION
    violated = _describe_constraints(traced, np.flatnonzero(~is_met).tolist())
    return f" The closest point found violates {format_list(violated)}." if violated else ""


def _describe_constraints(traced: TracedProblem, rows: Iterable[int]) -> list[str]:
    cells: dict[Constraint, list[Cell]] = {}
    for constraint, cell in (traced.constraint_rows[row] for row in rows):
        cells.setdefault(constraint, []).append(cell)
    return [
        f"{constraint} (at {format_list([cell.address for cell in constraint_cells])})"
        if len(constraint_cells) < constraint.left.size
        else str(constraint)
        for constraint, constraint_cells in cells.items()
    ]


def format_identifiability_warnings(traced: TracedProblem, outcome: Outcome) -> list[str]:
    groups = [group for group in outcome.non_identifiable_groups if len(group) > 1]
    warnings = [
        f"{_describe_indices(traced, group)} are not identifiable: other values of them give "
        "the same objective. Fix one with --fix, or drop it from the model."
        for group in groups[:MAX_LISTED_ITEMS]
    ]
    if unused := outcome.unused_variables:
        names = _describe_indices(traced, unused)
        warnings.insert(0, f"The objective does not depend on {names}: any value is optimal.")
    return warnings
