"""Solve workbooks that are built in memory."""

from itertools import combinations

import numpy as np

from sheetml.engine import Calculator, parse_areas
from sheetml.optimize import Method, Problem, SolveOptions, parse_constraints, solve
from tests.in_memory_workbooks import build_workbook


def build_problem(cells, goal, vary, *constraints, **options):
    """`goal` is "minimize A1", "maximize A1", "reach A1 5" or None."""
    book = build_workbook(cells)
    sense, cell, target = [*(goal or "minimize ").split(" "), 0][:3]
    problem = Problem(
        "S",
        tuple(parse_areas(book, vary, "S")),
        parse_areas(book, cell, "S")[0].first_cell if cell else None,
        sense,
        float(target),
        tuple(
            constraint for text in constraints for constraint in parse_constraints(book, text, "S")
        ),
        **options,
    )
    return Calculator(book), problem


def solve_cells(
    *arguments, method="auto", restarts=None, gap=None, time_limit=None, seed=0, **options
):
    solve_options = SolveOptions(Method(method), restarts, gap, time_limit, seed)
    return solve(*build_problem(*arguments, **options), solve_options)


def get_values(solution):
    return np.array([variable.value for variable in solution.variables])


def build_regression(rows=60, columns=3, seed=0):
    """Coefficients in A1:D1; y from A3, features beside it, and the linear fit in column F."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    y = 1 + x @ np.array([2.0, 0.0, -1.0])[:columns] + random.normal(size=rows)
    end = rows + 2
    cells = {
        f"A3:{'ABCD'[columns]}{end}": np.column_stack([y, x]),
        f"F3:F{end}": "=$A$1+SUMPRODUCT($B$1:$D$1,B3:D3)",
    }
    return cells, x, y


def build_plant_location(seed=1):
    """Flows from four plants in A1:F4, which are open in H1:H4; and the least cost, by trial."""
    random = np.random.default_rng(seed)
    costs, charges = random.uniform(1, 9, (4, 6)).round(1), random.uniform(10, 60, 4).round()
    demands = random.uniform(3, 9, 6).round()
    cells = {"A11:F14": costs, "H11:H14": charges, "A6:F6": demands, "A5:F5": "=SUM(A1:A4)"}
    cells |= {"G1:G4": "=SUM(A1:F1)", "K1": "=SUMPRODUCT(A1:F4,A11:F14)+SUMPRODUCT(H1:H4,H11:H14)"}
    choices = (list(subset) for count in range(1, 5) for subset in combinations(range(4), count))
    return cells, min(
        charges[open_plants].sum() + costs[open_plants].min(axis=0) @ demands
        for open_plants in choices
    )
