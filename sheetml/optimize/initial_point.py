"""The start values, and the errors that stop a fit before it begins."""

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.functions.coercion import to_numbers
from sheetml.grid import Area, Cell, Kind, Values
from sheetml.optimize.cell_messages import describe_cell, describe_error_origin, describe_variables
from sheetml.optimize.model.graph import WORST_SCORE
from sheetml.optimize.model.limits import build_limit_error
from sheetml.optimize.model.probe_points import PERTURBATION_OF_ZERO, perturb_point
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.problem import Problem


def _select_cells(area: Area, mask: Mask) -> list[Cell]:
    return [
        Cell(area.sheet, area.top + row, area.left + column)
        for row, column in np.argwhere(mask).tolist()
    ]


def write_start_as_constants(calculator: Calculator, problem: Problem) -> tuple[Array, list[str]]:
    """Make each variable cell a constant, as Solver does. Return the values and any warning."""
    objective, find_blocks = problem.objective, calculator.graph.find_blocks_in
    if objective and not find_blocks(objective.area) and objective not in problem.cells:
        raise SheetmlError(
            f"The objective {describe_cell(calculator.workbook, objective)} holds no formula, so "
            "no variable can change it. Name the cell that holds the total to fit."
        )
    starts = [_read_start_values(calculator, area) for area in problem.areas]
    formula_areas = [
        str(block.area.intersect(area)) for area in problem.areas for block in find_blocks(area)
    ]
    calculator.set_values(zip(problem.areas, map(Values, starts), strict=True))
    start = np.concatenate([numbers.ravel() for numbers in starts])
    if not formula_areas:
        return start, []
    cells = format_list(formula_areas)
    return start, [f"Values replace the formulas in the variable cells {cells}, as in Solver."]


def _read_start_values(calculator: Calculator, area: Area) -> Array:
    values = calculator.read(area)
    numbers, _ = to_numbers(values)
    for cell in _select_cells(area, np.isnan(numbers) & (values.dense_kinds == Kind.TEXT)):
        if (text := str(calculator.read(cell.area).item())).strip():
            raise SheetmlError(
                f"The variable cell {cell} holds the text {text!r}. Put a start value there, "
                "or leave it out of the variable cells."
            )
    start: Array = np.nan_to_num(numbers)
    return start


def find_error_cell(traced: TracedProblem) -> Cell | None:
    """Find the objective if it is not a number, or else a constraint's cell that is an error."""
    objective, read = traced.problem.objective, traced.calculator.read
    if objective and read(objective.area).dense_kinds[0, 0] >= Kind.TEXT:
        return objective
    for area in traced.output_areas:
        if cells := _select_cells(area, read(area).dense_kinds >= Kind.ERROR):
            return cells[0]
    return None


def _project_point(traced: TracedProblem, x: Array) -> Array:
    """Move `x` within the bounds, onto integers, and onto the permutation nearest the start."""
    x = traced.bounds.clip(np.where(traced.is_integer, np.rint(x), x))
    for group in traced.permutations:
        x[group] = np.argsort(np.argsort(traced.start[group], kind="stable")) + 1
    return x


def _list_candidate_starts(traced: TracedProblem) -> list[Array]:
    start, (lower, upper) = _project_point(traced, traced.start), traced.bounds
    inward = np.where(start < upper, 1.0, -1.0) * np.minimum(1.0, (upper - lower) / 2)
    nearby = (start + PERTURBATION_OF_ZERO * inward, perturb_point(start), start + inward)
    return [start, *(_project_point(traced, x) for x in nearby)]


def find_initial_point(traced: TracedProblem) -> Array:
    """Project the start, and move it slightly if the model gives an error value there."""
    candidates = _list_candidate_starts(traced)
    return next((x for x in candidates if traced.compute_score(x)[0] != WORST_SCORE), candidates[0])


def trace_problem(calculator: Calculator, problem: Problem) -> tuple[TracedProblem, list[str]]:
    """Trace `problem` at its start, or at another if that gives an error. Also return warnings.

    If a cell is an error at the start:

    - A linear model does not need its start, which may have overflowed, and is traced at 0.
    - An objective that is an error within the bounds keeps the start, for the caller to report.
    - Otherwise a valid start is searched for: a ratio is 0/0 at zeros, but valid anywhere else.
    """
    start, warnings = write_start_as_constants(calculator, problem)
    traced = TracedProblem(calculator, problem, start)
    if (cell := find_error_cell(traced)) is None:
        return traced, warnings
    graph = traced.graph
    if graph.objective.is_affine and graph.constraint_residuals.is_affine:
        x = _project_point(traced, np.zeros(start.size))
        if traced.compute_score(x)[0] == WORST_SCORE:
            return traced, warnings
    elif cell == problem.objective and (_project_point(traced, start) == start).all():
        return traced, warnings
    else:
        x = find_initial_point(traced)
    if not np.isfinite(x).all() or (x == start).all():
        return traced, warnings
    changed_variables = describe_variables(
        calculator.workbook, problem, np.flatnonzero(x != start).tolist()
    )
    calculator.set_values(problem.build_assignments(x))
    warnings.append(
        f"{cell} is an error at the start values, so those of {changed_variables} were moved."
    )
    return TracedProblem(calculator, problem, x), warnings


def read_start_objective(traced: TracedProblem) -> float | None:
    """Read the objective at the start, and raise if the problem cannot be solved from there."""
    problem, calculator, graph = traced.problem, traced.calculator, traced.graph
    if cell := find_error_cell(traced):
        example = f"--set {problem.areas[0].address}={0 if traced.start.any() else 0.1}"
        raise SheetmlError(
            f"{describe_error_origin(calculator, cell, 'at the start values')} "
            f"Correct that cell's inputs, or try other start values, such as {example}."
        )
    if constraint := traced.find_invalid_limit():
        raise build_limit_error(calculator, constraint)
    if problem.objective is None:
        return None
    if graph.objective.constant is not None and not graph.guards and not traced.constraint_rows:
        cells = format_list([str(area) for area in problem.variables])
        raise SheetmlError(
            f"The objective {describe_cell(calculator.workbook, problem.objective)} does not "
            f"depend on the variable cells {cells}. Check that its formulas refer to them, and "
            "not to pasted copies."
        )
    return float(calculator.read(problem.objective.area).numbers[0, 0])
