"""A linear or mixed-integer linear problem as an LP or MPS file, for other solvers."""

import re
import tempfile
from pathlib import Path

import numpy as np

from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Cell
from sheetml.optimize.backends.base import Task
from sheetml.optimize.backends.programs.highs import load_program
from sheetml.optimize.context import SolveContext
from sheetml.optimize.initial_point import read_start_objective, trace_problem
from sheetml.optimize.messages import describe_structure
from sheetml.optimize.method_selection import analyze_problem
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.problem import Problem
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram
from sheetml.optimize.strategies.piecewise_linear import IndicatorSearch

MODEL_SUFFIXES = (".lp", ".mps")


@np.errstate(all="ignore")
def format_model(calculator: Calculator, problem: Problem, suffix: str) -> bytes:
    """Format `problem` in the format that `suffix` names. Rows and columns are named by cell."""
    traced, _ = trace_problem(calculator, problem)
    read_start_objective(traced)
    task = analyze_problem(traced, traced.bounds.clip(traced.start))
    program = task.program or _find_big_m_program(traced, task)
    if program is None or not program.is_polyhedral:
        raise SheetmlError(
            "--write-model needs a linear or mixed-integer linear model, and this one is "
            f"{describe_structure(traced, task)}. Leave out that option."
        )
    solver = load_program(program, -1.0 if problem.sense == "maximize" else 1.0)
    if solver is None:
        raise SheetmlError("--write-model cannot write a coefficient of 1E+15 or more. Rescale it.")
    row_cells = [cell for _, cell in traced.constraint_rows]
    for index, name in enumerate(_create_names("x", problem.cells, len(program.cost))):
        solver.passColName(index, name)
    for index, name in enumerate(_create_names("c", row_cells, len(program.right_hand_sides))):
        solver.passRowName(index, name)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"model{suffix.lower()}")
        solver.writeModel(str(path))
        return path.read_bytes()


def _find_big_m_program(traced: TracedProblem, task: Task) -> QuadraticProgram | None:
    context = SolveContext(traced, SolveOptions())
    context.evaluate_candidate(task.x0)
    search = IndicatorSearch.from_task(context, task)
    return search.build_standalone_program() if search else None


def _create_names(prefix: str, cells: list[Cell], count: int) -> list[str]:
    """Create `count` distinct ASCII names. Those beyond `cells` belong to a reformulation."""
    names: dict[str, None] = {}
    for index in range(count):
        label = (
            f"{cells[index].sheet}_{cells[index].address}" if index < len(cells) else "auxiliary"
        )
        name = f"{prefix}_{re.sub(r'[^A-Za-z0-9]', '_', label)}"
        names[f"{name}.{index}" if name in names or index >= len(cells) else name] = None
    return list(names)
