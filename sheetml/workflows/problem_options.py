"""Build the problem to solve from the saved Solver model and the options that replace its parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from sheetml.errors import MissingModelError, SheetmlError
from sheetml.formula.printer import format_literal
from sheetml.grid import Area, Values
from sheetml.optimize import (
    COMPARISONS,
    Constraint,
    Problem,
    SavedModel,
    Sense,
    add_integer_constraints,
    parse_constraints,
)
from sheetml.workflows.book import Book


@dataclass(frozen=True)
class ProblemOptions:
    """The keywords of `fit` that define the problem. `reach` holds (reference, value) pairs."""

    maximize: str | None = None
    minimize: str | None = None
    reach: tuple[tuple[str, object], ...] = ()
    vary: tuple[str, ...] = ()
    subject_to: tuple[str, ...] = ()
    allow_negative: bool = False
    relax_integers: bool = False

    @property
    def has_objective(self) -> bool:
        return self.maximize is not None or self.minimize is not None or bool(self.reach)

    @property
    def changes_problem(self) -> bool:
        return self.has_objective or any(
            (self.vary, self.subject_to, self.allow_negative, self.relax_integers)
        )


class _Objective(NamedTuple):
    """`area` is None in a feasibility problem. `target` applies to the sense "reach"."""

    area: Area | None = None
    sense: Sense = "minimize"
    target: float = 0.0


def build_problem(book: Book, options: ProblemOptions) -> tuple[Problem, list[str]]:
    """Return the problem, and a warning for each part of the saved model that it omits."""
    workbook = book.workbook
    model_sheets = workbook.list_solver_sheets()
    is_fully_specified = options.vary and options.has_objective
    if len(model_sheets) > 1 and not book.selected_sheet and not is_fully_specified:
        raise SheetmlError(
            f"{book.path.name} has a Solver model on each of these sheets: "
            f'{", ".join(model_sheets)}. Choose one, as in --sheet "{model_sheets[0]}".'
        )
    objective, *further_objectives = _parse_objectives(book, options) or [_Objective()]
    variables = tuple(area for text in options.vary for area in book.resolve_areas(text))
    constraints = tuple(
        constraint
        for text in options.subject_to
        for constraint in parse_constraints(workbook, text, book.sheet)
    )
    saved_model = SavedModel(workbook, book.sheet)
    has_saved_model = book.sheet in model_sheets or (
        bool(variables) and saved_model.has_objective()
    )
    ignores_saved_model = bool(variables) and (options.has_objective or not has_saved_model)
    if ignores_saved_model and (objective.area or constraints):
        # Solver's dialog requires the objective to be on the model's sheet.
        sheet = (objective.area or variables[0]).sheet
        problem = Problem(sheet, variables, constraints=constraints)
    elif has_saved_model:
        saved_model.check_complete(
            needs_goal=not options.has_objective, needs_constraints=not constraints
        )
        if not options.has_objective:
            objective = _Objective(*saved_model.read_objective())
        problem = _merge_with_saved_model(saved_model, variables, constraints, options)
    else:
        raise _create_missing_model_error(book, objective, variables)
    problem = replace(
        problem,
        objective=objective.area and objective.area.first_cell,
        sense=objective.sense,
        target=objective.target,
        constraints=_add_equality_constraints(problem.constraints, further_objectives),
        relax_integers=problem.relax_integers or options.relax_integers,
    )
    if not (ignores_saved_model or options.subject_to):
        return problem, []
    return problem, _list_omission_warnings(book, problem, options)


def _merge_with_saved_model(
    saved_model: SavedModel,
    variables: tuple[Area, ...],
    constraints: tuple[Constraint, ...],
    options: ProblemOptions,
) -> Problem:
    """Build the problem without its objective. `saved_model` supplies each part that is empty."""
    saved_model.check_names()
    has_integer_option = any(constraint.relation not in COMPARISONS for constraint in constraints)
    variables = variables or saved_model.read_variables()
    constraints = constraints or saved_model.read_listed_constraints()
    if saved_model.assumes_integers():
        constraints = add_integer_constraints(constraints, variables)
    return Problem(
        saved_model.sheet,
        variables,
        constraints=constraints,
        non_negative=not options.allow_negative and saved_model.read_non_negative(),
        relax_integers=not has_integer_option and saved_model.read_relax_integers(),
    )


def _parse_objectives(book: Book, options: ProblemOptions) -> list[_Objective]:
    """Resolve `maximize`, `minimize` and `reach`. Only `reach` may give several objectives."""
    requests: list[tuple[str, Sense, object]] = [
        (reference, "reach", target) for reference, target in options.reach
    ]
    if options.maximize is not None:
        requests.append((options.maximize, "maximize", 0.0))
    if options.minimize is not None:
        requests.append((options.minimize, "minimize", 0.0))
    if len(requests) > max(1, len(options.reach)):
        raise SheetmlError(
            "A fit has one objective. Give one of --maximize, --minimize and --reach."
        )
    objectives: dict[Area, _Objective] = {}
    for reference, sense, target in requests:
        area = book.resolve_area(reference)
        if area.size > 1:
            raise SheetmlError(f"The objective must be one cell, and {area} has {area.size:,}.")
        if isinstance(target, bool) or not isinstance(target, Real) or not math.isfinite(target):
            raise SheetmlError(f"The value for {area} to reach must be a number, not {target!r}.")
        objective = _Objective(area, sense, float(target))
        if objectives.setdefault(area, objective) != objective:
            raise SheetmlError(f"--reach gives {area} two different values. Give it one.")
    return list(objectives.values())


def _add_equality_constraints(
    constraints: tuple[Constraint, ...], objectives: list[_Objective]
) -> tuple[Constraint, ...]:
    """Express each further value to reach as a constraint, as Solver has only one objective."""
    equalities = [
        Constraint(objective.area, "=", format_literal(objective.target))
        for objective in objectives
        if objective.area
    ]
    return (*constraints, *(equality for equality in equalities if equality not in constraints))


def _create_missing_model_error(
    book: Book, objective: _Objective, variables: tuple[Area, ...]
) -> MissingModelError:
    """Create the error, with suggestions that complete any given `objective` or `variables`."""
    from sheetml.workflows.suggestion.ranking import suggest_problems

    suggestions = []
    if objective.area is None:
        suggestions = suggest_problems(book, None, None, variables)
    elif objective.sense != "reach":
        suggestions = suggest_problems(book, objective.area.first_cell, objective.sense, variables)
    if model_sheets := book.workbook.list_solver_sheets():
        message = (
            f"The sheet {book.sheet} has no Solver model. "
            f"These sheets do: {', '.join(model_sheets)}."
        )
    else:
        message = f"{book.path.name} has no Solver model."
    if suggestions:
        best = suggestions[0]
        hint = (
            f"Its formulas suggest that you {best['sense']} {best['objective']} and vary "
            f"{', '.join(best['vary'])}. If so, give --{best['sense']} and --vary."
        )
    else:
        hint = (
            "Save one from Excel's Solver dialog, or give both the objective and the variable "
            "cells, as in --maximize L2 --vary B2:G2."
        )
    return MissingModelError(message, hint, suggestions)


def _list_omission_warnings(book: Book, problem: Problem, options: ProblemOptions) -> list[str]:
    """Warn of the saved constraints and the saved non-negative option that `problem` lacks."""
    if problem.sheet not in book.workbook.list_solver_sheets():
        return []
    saved_model = SavedModel(book.workbook, problem.sheet)
    try:
        saved_constraints = saved_model.read_constraints()
        was_non_negative = saved_model.read_non_negative()
    except SheetmlError:
        return [f"The options replace the broken constraints saved on {problem.sheet}."]
    warnings = []
    omitted_constraints = [
        str(constraint) for constraint in saved_constraints if constraint not in problem.constraints
    ]
    if omitted_constraints:
        warnings.append(
            f"The options replace these saved constraints: {'; '.join(omitted_constraints)}. "
            "To keep them, repeat them with --subject-to."
        )
    if was_non_negative and not (problem.non_negative or options.allow_negative):
        warnings.append(
            "An objective with --vary does not take the saved non-negative option. To keep it, "
            f'add --subject-to "{problem.variables[0].address}>=0" for each range of variables.'
        )
    return warnings


def remove_fixed_variables(problem: Problem, fixed_values: dict[Area, Values]) -> Problem:
    """Remove the cells of `fixed_values` from the variables and the integer constraints."""
    fixed_areas = list(fixed_values)
    for area, values in fixed_values.items():
        if values.dense_kinds.any():
            raise SheetmlError(f"{area} must be fixed at a number, not {values.item()!r}.")
        if non_variables := _subtract_areas([area], problem.areas):
            variable_list = ", ".join(map(str, problem.variables))
            raise SheetmlError(
                f"{non_variables[0]} is not among the variable cells ({variable_list}), so it "
                "cannot be fixed. Change it with --set."
            )
    variables = _subtract_areas(list(problem.variables), fixed_areas)
    if not variables:
        raise SheetmlError("--fix leaves no cell to vary. To see the result there, use calc --set.")
    constraints: list[Constraint] = []
    for constraint in problem.constraints:
        free_areas = _subtract_areas([constraint.left], fixed_areas)
        if constraint.relation in COMPARISONS or free_areas == [constraint.left]:
            constraints.append(constraint)
        elif constraint.relation == "different":
            raise SheetmlError(
                f"A cell of {constraint.left}, which must be all different, cannot be fixed. "
                "Give its value as a constraint, with --subject-to."
            )
        else:
            if not problem.relax_integers:
                _check_integer_values(constraint, fixed_values)
            constraints += [replace(constraint, left=area) for area in free_areas]
    return replace(problem, variables=tuple(variables), constraints=tuple(constraints))


def _check_integer_values(constraint: Constraint, fixed_values: dict[Area, Values]) -> None:
    """Reject a fixed value that violates the integer or binary `constraint` it is removed from."""
    for area, values in fixed_values.items():
        if overlap := area.intersect(constraint.left):
            numbers = np.asarray(values.numbers)[overlap.get_slices_in(area)]
            is_binary = constraint.relation == "binary"
            is_valid = np.isin(numbers, (0, 1)) if is_binary else numbers % 1 == 0
            if not is_valid.all():
                raise SheetmlError(
                    f"{overlap} cannot be fixed at {numbers[~is_valid][0]:.15g}, which violates "
                    f"the constraint {constraint}. Give another value, or --relax-integers."
                )


def _subtract_areas(areas: list[Area], removed_areas: Sequence[Area]) -> list[Area]:
    for removed in removed_areas:
        areas = [remainder for area in areas for remainder in area.subtract(removed)]
    return areas
