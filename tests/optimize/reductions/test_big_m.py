"""Models that are linear between their IFs, against linear programs and enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from sheetml.optimize import ProblemStructure, SolveOptions, TracedProblem
from sheetml.optimize.context import SolveContext
from sheetml.optimize.method_selection import analyze_problem
from sheetml.optimize.strategies.piecewise_linear import IndicatorSearch
from tests.in_memory_workbooks import calculate_cells
from tests.optimize.fitting import build_plant_location, build_problem, get_values, solve_cells

DEMAND = np.array([90, 130, 170, 110, 60, 150, 190, 100.0])


@pytest.mark.parametrize(
    ("formula", "is_hinge"),
    [
        ("IF(A1>120,1200+14*(A1-120),10*A1)", True),
        ("IF(A1<=B1,0,0.3*(A1-B1))", True),
        ("IF(EXP(A1)>=B1*B1,B1*B1,EXP(A1))", True),
        ("IF(A1>1e30,1e30,A1)", True),
        ("(A1<B1)*(B1-A1)", True),
        ("SUMPRODUCT(IF(A1:B1>C2:D2,(A1:B1-C2:D2)*C3:D3,0))", True),
        ("IF(A1>120,1200.001+14*(A1-120),10*A1)", False),
        ("IF(A1>0,A1+1e-9*B1,0)", False),
        ("IF(A1>0,A1^2,0)", False),
        ("IF(A1>0,LN(A1),0)", False),
        ("IF(A1=B1,A1-B1,0)", False),
    ],
)
def test_an_if_is_a_hinge_only_if_it_is_the_same_formula(formula, is_hinge):
    cells = {"C2:D3": [5, -7, 2, -3], "E1": "{=" + formula + "}"}
    traced = TracedProblem(*build_problem(cells, "minimize E1", "A1:B1"), np.zeros(2))
    assert bool(ProblemStructure.from_graph(traced.graph).discontinuities) != is_hinge
    for x in np.random.default_rng(0).normal(0, 150, (20, 2)):
        assert traced.compute_score(x)[0].loss == pytest.approx(
            traced.evaluate_on_workbook(x)[0], rel=1e-11, abs=1e-11
        )


def test_overtime_and_backlog_by_if_are_a_linear_program():
    cells = {"C2:C9": DEMAND, "B1": 0, "B2:B9": "=B1+A2-C2", "E1": "=SUM(D2:D9)"}
    cells["D2:D9"] = "=IF(A2>120,1200+14*(A2-120),10*A2)+IF(B2>0,B2,-3*B2)"
    solution = solve_cells(cells, "minimize E1", "A2:A9", "B9>=0", non_negative=True)
    cumulative, identity = np.tri(8), np.eye(8)
    expected = linprog(
        np.repeat([10, 14, 1, 3], 8),
        A_eq=np.hstack([cumulative, cumulative, -identity, identity]),
        b_eq=DEMAND.cumsum(),
        bounds=[(0, 120)] * 8 + [(0, None)] * 23 + [(0, 0)],
    )
    assert (solution.objective, solution.verdict.is_global_optimum) == (
        pytest.approx(expected.fun),
        True,
    )


def test_if_within_a_recurrence_is_linearized():
    cells = {"B1": 0, "B2:B4": "=IF(B1+C2>A2,B1+C2-A2,0)", "C2:C4": [5, 9, 1]}
    cells["D1"] = "=SUMPRODUCT(A2:A4,{1;2;9})+4*SUM(B2:B4)"
    solution = solve_cells(cells, "minimize D1", "A2:A4", non_negative=True)
    assert (get_values(solution).tolist(), solution.verdict.is_global_optimum) == ([5, 9, 0], True)


@settings(max_examples=3)
@given(st.integers(0, 10**6))
def test_fixed_charges_by_if(seed):
    cells, minimum_cost = build_plant_location(seed)
    cells["H1:H4"] = "=IF(G1>0,1,0)"
    solution = solve_cells(cells, "minimize K1", "A1:F4", "A5:F5>=A6:F6", non_negative=True)
    assert solution.objective == pytest.approx(minimum_cost)


def test_flows_times_binaries():
    cells, minimum_cost = build_plant_location()
    cells["A5:F5"] = "=SUMPRODUCT(A1:A4,$H1:$H4)"
    solution = solve_cells(
        cells, "minimize K1", "A1:F4,H1:H4", "A5:F5>=A6:F6", "H1:H4=bin", non_negative=True
    )
    assert solution.objective == pytest.approx(minimum_cost)


@pytest.mark.parametrize("constraints", [[], ["A2:A9=int"], ["A2:A9<=1e30"]])
def test_lot_sizes_match_wagner_whitin(constraints):
    minimum_cost = [0.0]
    for end in range(1, 9):
        minimum_cost.append(
            min(minimum_cost[i] + 300 + DEMAND[i:end] @ np.arange(end - i) for i in range(end))
        )
    cells = {"C2:C9": DEMAND, "B1": 0, "B2:B9": "=B1+A2-C2", "D2:D9": "=IF(A2=0,0,300)+B2"}
    cells["E1"] = "=SUM(D2:D9)"
    solution = solve_cells(
        cells, "minimize E1", "A2:A9", "B2:B9>=0", *constraints, non_negative=True
    )
    assert solution.objective == pytest.approx(minimum_cost[-1], rel=1e-12)
    assert solution.verdict.is_global_optimum


def test_tiers_of_prices():
    tiers = [(0, 300, 10), (300, 500, 9), (500, 600, 8.9)]
    cells = {"B1:B3": "=A1*IF(A1>=500,8.9,IF(AND(A1>=300,A1<500),9,10))*C1"}
    cells |= {"C1:C3": [1, 1.02, 1.05], "D1": "=SUM(B1:B3)", "D2": "=SUM(A1:A3)"}
    solution = solve_cells(
        cells, "minimize D1", "A1:A3", "D2>=1390", "A1:A3<=600", non_negative=True
    )
    tier_costs = (
        linprog(
            selected_tiers[:, 2] * [1, 1.02, 1.05],
            [[-1] * 3],
            [-1390],
            bounds=selected_tiers[:, :2],
        ).fun
        for selected_tiers in map(np.array, itertools.product(tiers, repeat=3))
    )
    assert solution.objective == pytest.approx(min(filter(None, tier_costs)), rel=1e-12)
    assert solution.method == "highs"


def test_a_payment_with_interest_rounded_to_cents():
    cells = {"B1": 10000, "B2:B37": "=B1+ROUND(B1*0.01,2)-$A$1"}
    solution = solve_cells(cells, "reach B37 0", "A1", non_negative=True)
    assert_allclose(get_values(solution), 100 / (1 - 1.01**-36), atol=0.005)
    assert abs(solution.objective) < 0.01


def generate_piecewise_formula(random, depth):
    """A random formula in A1:C1 that is linear between its comparisons."""
    if not depth:
        return f"({random.integers(-3, 4)}*{random.choice(list('ABC'))}1+{random.integers(-4, 5)})"
    a, b, c, d = (generate_piecewise_formula(random, random.integers(depth)) for _ in range(4))
    test, second_test = (
        f"{a}{random.choice(['<', '<=', '=', '<>', '>=', '>'])}{right_side}"
        for right_side in (b, 1)
    )
    choices = [f"IF({test},{c},{d})", f"({test})*{c}", f"IF(OR({test},NOT({second_test})),{c},2)"]
    choices += [f"MAX({a},{b})", f"MIN({a},{b},{c})", f"ABS({a})", f"SIGN({a})*{b}"]
    return f"({random.choice(choices)}-{d})"


@pytest.mark.parametrize("seed", [*range(15), 293])
def test_indicator_program_finds_the_best_integer_point(seed):
    formula = "=" + generate_piecewise_formula(np.random.default_rng(seed), 2)
    bounds = "A1:C1=int", "A1:C1>=-3", "A1:C1<=3"
    traced = TracedProblem(
        *build_problem({"D1": formula}, "minimize D1", "A1:C1", *bounds), np.zeros(3)
    )
    table = {"A1:C343": list(itertools.product(range(-3, 4), repeat=3)), "D1:D343": formula}
    context = SolveContext(traced, SolveOptions())
    with np.errstate(all="ignore"):
        outcome = IndicatorSearch.from_task(context, analyze_problem(traced, traced.start)).run()
    assert outcome.is_global_optimum
    assert context.incumbent.score.loss == min(calculate_cells(table, "D1:D343"))
