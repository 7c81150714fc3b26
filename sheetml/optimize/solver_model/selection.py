"""The problems that a workbook holds, and the formulas that each is made of."""

from contextlib import suppress

from sheetml.engine import Block, Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Formula, Workbook
from sheetml.optimize.problem import Problem
from sheetml.optimize.solver_model.saved_model import SavedModel


def read_saved_problem(workbook: Workbook, sheet: str) -> Problem:
    """Read the Solver model of `sheet`. Raise `SheetmlError` if any part of it is invalid."""
    saved = SavedModel(workbook, sheet)
    objective, sense, target = saved.read_objective()
    return Problem(
        sheet,
        saved.read_variables(),
        objective and objective.first_cell,
        sense,
        target,
        saved.read_constraints(),
        saved.read_non_negative(),
        saved.read_relax_integers(),
    )


def read_saved_problems(workbook: Workbook) -> list[Problem]:
    """Read the valid Solver models of all sheets. `check` reports the invalid ones."""
    problems = []
    for sheet in workbook.list_solver_sheets():
        with suppress(SheetmlError):
            problems.append(read_saved_problem(workbook, sheet))
    return problems


def list_output_areas(workbook: Workbook, problem: Problem) -> list[Area]:
    """List the objective, and the cells on both sides of each comparison."""
    areas = [problem.objective.area] if problem.objective else []
    for constraint in problem.constraints:
        areas.append(constraint.left)
        if constraint.right:
            anchor = Area(problem.sheet, 1, 1, 1, 1)
            areas += sorted(
                Block.from_formula(
                    workbook, Formula(anchor, constraint.right, anchor.first_cell)
                ).precedents
            )
    return areas


def find_problem_blocks(calculator: Calculator, problem: Problem) -> set[Block]:
    """Find the formula blocks on which the objective and the constraints depend."""
    return calculator.graph.find_precedents(list_output_areas(calculator.workbook, problem))
