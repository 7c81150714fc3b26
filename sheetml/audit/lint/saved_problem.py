"""Rules for a saved Solver model: invalid parts, unused variables, and suboptimal values."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.audit.cell_references import clip_to_used_range
from sheetml.audit.lint.context import LintContext, find_first_cell
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.audit.lint.finding_ranges import create_finding
from sheetml.errors import SheetmlError
from sheetml.formatting import format_scalar
from sheetml.grid import Cell, Kind, Values
from sheetml.modeling.roles import Roles
from sheetml.optimize import (
    DeadlineError,
    LocalSearch,
    Problem,
    TracedProblem,
    find_problem_blocks,
    find_used_variables,
    list_output_areas,
    read_saved_problem,
)

# The limits of the local search that tests whether saved values are optimal.
MAX_SEARCH_ITERATIONS = 30
_SEARCH_TIME_LIMIT_SECONDS = 5.0
# Solver stops by default at a relative improvement of 1e-4, so a smaller one is no finding.
_MIN_RELATIVE_IMPROVEMENT = 1e-3
_MIN_ABSOLUTE_IMPROVEMENT = 1e-6
_FEASIBILITY_TOLERANCE = 1e-3
# A number with more significant digits is taken to be calculated, and not entered by hand.
_MAX_ENTERED_DIGITS = 7
_DIGIT_TOLERANCE = 1e-6
_REFIT_FIX = "Fit the workbook again."


def find_invalid_solver_models(context: LintContext) -> Iterator[Finding]:
    for sheet in context.workbook.list_solver_sheets():
        try:
            read_saved_problem(context.workbook, sheet)
        except SheetmlError as error:
            yield Finding(Cell(sheet, 1, 1), RuleId.INVALID_SOLVER_MODEL, error.message, error.hint)


def find_changes_since_fit(context: LintContext) -> Iterator[Finding]:
    """Find the data, formulas and coefficients that differ from the record on the Fit sheet."""
    recorded_fit = context.recorded_fit
    if recorded_fit is None:
        return
    changes = list(recorded_fit.find_changes(context.calculator))
    if changed_variables := recorded_fit.find_changed_variables(context.workbook):
        cell = changed_variables[0]
        changes.append((cell, f"{cell} no longer holds its fitted value."))
    consequence = f"So the sheet {recorded_fit.fit_sheet_name} no longer describes this workbook."
    for cell, description in changes:
        yield Finding(cell, RuleId.CHANGED_SINCE_FIT, f"{description} {consequence}", _REFIT_FIX)


def check_saved_coefficients(context: LintContext) -> Iterator[Finding]:
    """Trace each problem as a fit does, to find unused variables and suboptimal saved values."""
    calculator, recorded_fit = context.calculator, context.recorded_fit
    is_template = Roles.from_workbook(context.workbook) is not None
    for problem in context.problems:
        saved_values = [context.workbook.read(area).map_arrays(np.copy) for area in problem.areas]
        if not _is_traceable(context, problem, saved_values):
            continue
        x = np.concatenate([values.numbers.ravel() for values in saved_values])
        # Round numbers are start values, and so are any that a template has before its fit.
        looks_fitted = has_many_digits(x).any() and not is_template
        is_recorded = recorded_fit is not None and recorded_fit.model_sheet_name == problem.sheet
        findings: list[Finding] = []
        # Another rule, or `fit` itself, reports why a problem cannot be traced. A search that
        # reaches its time limit has no result to report.
        with suppress(SheetmlError, DeadlineError), np.errstate(all="ignore"):
            traced = TracedProblem(calculator, problem, x)
            findings += _find_unused_variables(context, traced)
            if looks_fitted or is_recorded:
                findings += _check_optimality(traced, x)
        # The search may have left a trial point in the variable cells.
        calculator.set_values(zip(problem.areas, saved_values, strict=True))
        calculator.calculate()
        yield from findings


def _is_traceable(context: LintContext, problem: Problem, variable_values: list[Values]) -> bool:
    """Return whether the variables are constant numbers or blank, and no output is an error."""
    if any((values.dense_kinds > Kind.BLANK).any() for values in variable_values):
        return False
    if any(map(context.graph.find_blocks_in, problem.areas)):
        return False
    return not any(
        context.read_kinds(clip_to_used_range(context.workbook, area)).max() >= Kind.ERROR
        for area in list_output_areas(context.workbook, problem)
    )


def has_many_digits(numbers: Array) -> Mask:
    """Mark the `numbers` that have more than `_MAX_ENTERED_DIGITS` significant digits."""
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(numbers)))
        significands = np.abs(numbers) / 10.0 ** (exponents - (_MAX_ENTERED_DIGITS - 1))
        has_remainder: Mask = np.abs(significands - np.rint(significands)) > _DIGIT_TOLERANCE
    return has_remainder


def _find_unused_variables(context: LintContext, traced: TracedProblem) -> Iterator[Finding]:
    is_unused = ~find_used_variables(traced.graph)
    if traced.graph.guards:
        # The trace has only the branches that were taken, so any reference counts as a use.
        is_unused &= ~_compute_referenced_mask(context, traced.problem)
    for area, flags in traced.problem.build_assignments(is_unused.astype(float)):
        mask = flags.numbers > 0
        if mask.any():
            variable = context.labeler.format_labeled_area(find_first_cell(area, mask).area)
            yield create_finding(
                area,
                mask,
                RuleId.UNUSED_COEFFICIENT,
                f"The objective does not depend on {variable}, so a fit leaves it unchanged.",
                "Look for a formula that reads another cell in its place, or stop varying it.",
            )


def _compute_referenced_mask(context: LintContext, problem: Problem) -> Mask:
    """Mark the variables that a formula, the objective or a constraint of `problem` refers to."""
    blocks = find_problem_blocks(context.calculator, problem)
    areas = {area for block in blocks for area in block.precedents}
    areas.update(list_output_areas(context.workbook, problem))
    return np.array([any(area.contains(cell) for area in areas) for cell in problem.cells])


def _check_optimality(traced: TracedProblem, x: Array) -> Iterator[Finding]:
    """Check that `x` is feasible, and that a short local search does not improve on it.

    Integer variables are fixed during the search.
    """
    problem, saved_score = traced.problem, traced.compute_score(x)[0]
    if problem.objective is None or not np.isfinite(saved_score.loss):
        return
    if saved_score.violation > _FEASIBILITY_TOLERANCE:
        message = "The saved values violate a constraint, so they are not the optimum."
        yield Finding(problem.objective, RuleId.NOT_OPTIMAL, message, _REFIT_FIX)
        return
    if problem.sense == "reach":
        return
    search = LocalSearch.from_traced(traced, time_limit=_SEARCH_TIME_LIMIT_SECONDS)
    bounds = traced.bounds.fix_variables(traced.is_integer, np.rint(x[traced.is_integer]))
    result = search.minimize(bounds.clip(x), bounds, MAX_SEARCH_ITERATIONS, verify=False)
    score = traced.compute_score(result.x)[0]
    threshold = _MIN_RELATIVE_IMPROVEMENT * abs(saved_score.loss) + _MIN_ABSOLUTE_IMPROVEMENT
    if not score.violation and saved_score.loss - score.loss > threshold:
        sign = -1 if problem.sense == "maximize" else 1
        message = (
            "The saved coefficients are not at the optimum: a short local search takes the "
            f"objective from {format_scalar(sign * saved_score.loss)} "
            f"to {format_scalar(sign * score.loss)}."
        )
        yield Finding(problem.objective, RuleId.NOT_OPTIMAL, message, _REFIT_FIX)
