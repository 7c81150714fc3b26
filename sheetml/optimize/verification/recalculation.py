"""The final point, confirmed by the ordinary evaluator. The graph may be more stable than that."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize import tolerances
from sheetml.optimize.cell_messages import describe_error_origin
from sheetml.optimize.context import SolveContext
from sheetml.optimize.initial_point import find_error_cell
from sheetml.optimize.model.graph import WORST_SCORE
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.verification.stability import is_numerically_stable

BISECTION_STEPS = 20
MAX_SHEET_VIOLATION = 1e-5
# Losses agree within a fraction of the loss itself, or a smaller one of the loss at the start.
RELATIVE_TOLERANCE, START_TOLERANCE = 1e-6, 1e-9


def confirm_on_workbook(context: SolveContext, outcome: Outcome) -> Outcome:
    traced = context.traced
    if not is_numerically_stable(traced, outcome.x):
        # The incumbent accepts only stable points.
        stable = Outcome.from_incumbent(context, Reason.UNSTABLE_BEYOND, outcome.backend)
        outcome = replace(stable, restarts=outcome.restarts)
    if not outcome.has_solution or (discrepancy := _compute_discrepancy(traced, outcome.x)) == 0:
        return outcome
    outcome = replace(outcome, duals=None, loss_bound=None)
    if discrepancy < 0:
        return replace(outcome, reason=Reason.SHEET_DIFFERS)
    if cell := find_error_cell(traced):
        description = describe_error_origin(traced.calculator, cell, "at the best point")
        outcome = replace(outcome, error_description=description)
    candidates = [*reversed(context.incumbent.recent_points), traced.bounds.clip(traced.start)]
    valid = next((x for x in candidates if _compute_discrepancy(traced, x) <= 0), None)
    if valid is None:
        return replace(outcome, reason=Reason.NO_FINITE_POINT)
    invalid = outcome.x
    for _ in range(0 if traced.is_integer.any() else BISECTION_STEPS):
        middle = (valid + invalid) / 2
        is_valid = _compute_discrepancy(traced, middle) <= 0
        if is_valid and traced.compute_score(middle)[0] <= traced.compute_score(valid)[0]:
            valid = middle
        else:
            invalid = middle
    # A divergence ends where the sheet overflows, and remains the cause to report.
    reason = outcome.reason if outcome.reason is Reason.DIVERGED else Reason.SHEET_FAILS_AT_OPTIMUM
    return replace(outcome, x=valid, reason=reason)


def _compute_discrepancy(traced: TracedProblem, x: Array) -> float:
    """Compute how much worse the evaluator finds `x` than the graph does.

    It is 0 if they agree, and infinite if the sheet gives an error value or is infeasible.
    """
    _, loss, residuals, limits = traced.evaluate_on_workbook(x)
    if traced.graph.score_outputs(loss, residuals, limits) == WORST_SCORE:
        return np.inf
    expected = traced.compute_score(x)[0]
    allowed = max(tolerances.SOLVER_PRECISION, min(2 * expected.violation, MAX_SHEET_VIOLATION))
    if not traced.graph.compute_violations(residuals, limits).max(initial=0) <= allowed:
        return np.inf
    difference = float(loss[0] - expected.loss)
    if abs(difference) <= RELATIVE_TOLERANCE * max(abs(expected.loss), RELATIVE_TOLERANCE):
        return 0.0
    if not abs(difference) > START_TOLERANCE * abs(traced.compute_score(traced.start)[0].loss):
        return 0.0
    if difference < 0:
        # In an exact fit, the sheet rounds to zero a noise that the graph keeps.
        noise = abs(traced.compute_score(x * (1 + START_TOLERANCE))[0].loss - expected.loss)
        return difference if -difference > noise else 0.0
    return difference
