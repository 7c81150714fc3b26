"""Big-M programs at realistic sizes, against dynamic programming and explicit binaries."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import LinearConstraint, milp

from sheetml.optimize import SolveOptions, TracedProblem
from sheetml.optimize.context import SolveContext
from sheetml.optimize.method_selection import analyze_problem
from sheetml.optimize.reductions.sparsification import sparsify_rows
from sheetml.optimize.strategies.piecewise_linear import IndicatorSearch
from tests.in_memory_workbooks import calculate_cells
from tests.optimize.fitting import build_problem, get_values, solve_cells
from tests.optimize.reductions.test_big_m import generate_piecewise_formula


def create_lot_sizing(period_count, product_count):
    """Orders are in F2:H, and stocks in K2:M. Also return Wagner and Whitin's minimum cost."""
    demands = np.random.default_rng(4).integers(10, 150, (period_count, product_count)) * 1.0
    demand, orders, stocks, costs = (
        f"{columns[0]}2:{columns[product_count - 1]}{period_count + 1}"
        for columns in ("ABC", "FGH", "KLM", "PQR")
    )
    cells = {demand: demands, stocks: "=K1+F2-A2", costs: "=IF(F2>0,400,0)+2*K2"}
    minimum = 0.0
    for column in demands.T:
        best = [0.0]
        for end in range(1, period_count + 1):
            holding = [2 * column[start:end] @ np.arange(end - start) for start in range(end)]
            best.append(400 + np.add(best, holding).min())
        minimum += best[-1]
    return (cells | {"Z1": f"=SUM({costs})"}, "minimize Z1", orders, f"{stocks}>=0"), minimum


def create_search(*arguments, **options):
    calculator, problem = build_problem(*arguments, **options)
    traced = TracedProblem(calculator, problem, np.zeros(len(problem.cells)))
    context = SolveContext(traced, SolveOptions())
    return IndicatorSearch.from_task(context, analyze_problem(traced, traced.start))


@pytest.mark.parametrize(("period_count", "product_count"), [(24, 1), (52, 3)])
def test_lot_sizing_is_proven_optimal_without_upper_bounds(period_count, product_count):
    arguments, expected = create_lot_sizing(period_count, product_count)
    solution = solve_cells(*arguments, non_negative=True)
    assert (solution.objective, solution.gap) == (approx(expected, rel=1e-12), 0)
    assert (solution.verdict.is_global_optimum, solution.method) == (True, "highs")


@pytest.mark.parametrize(
    ("unit", "formula"),
    [
        (1e6, "=IF(F2>0,400e6,0)+2*K2"),
        (1e-5, "=IF(F2>0,400e-5,0)+2*K2"),
        (1, "=IFERROR(IF(F2>0,400,0)+2*K2,0)"),
    ],
)
def test_lot_sizing_in_other_units_or_within_iferror(unit, formula):
    (cells, *arguments), expected = create_lot_sizing(24, 1)
    cells |= {"A2:A25": cells["A2:A25"] * unit, "P2:P25": formula}
    solution = solve_cells(cells, *arguments, non_negative=True)
    assert (solution.objective, solution.verdict.is_global_optimum) == (
        approx(expected * unit),
        True,
    )


@np.errstate(all="ignore")
def test_a_fixed_charge_has_one_row_and_a_stock_has_a_balance_equation():
    search = create_search(*create_lot_sizing(24, 1)[0], "F2:F25<=900", non_negative=True)
    program = search.build_program(search.bounds).program
    # The first demand forces the first order, which therefore has no indicator.
    assert (len(program.cost), len(program.right_hand_sides)) == (24 + 23, 24 + 23)
    assert np.bincount(program.matrix.rows).max() == 24
    assert np.bincount(sparsify_rows(program).matrix.rows).max() == 3


def test_facility_location_matches_explicit_binaries():
    generator = np.random.default_rng(2)
    costs, demands = generator.uniform(1, 20, (40, 10)), generator.integers(5, 35, 40) * 1.0
    charges = generator.integers(300, 700, 10) * 1.0
    cells = {"A51:J90": costs, "L1:L40": demands, "K1:K40": "=SUM(A1:J1)", "A42:J42": charges}
    cells |= {"A41:J41": "=SUM(A1:A40)", "A43:J43": "=IF(A41>0,A42+SUMPRODUCT(A1:A40,A51:A90),0)"}
    constraints = "K1:K40>=L1:L40", "A41:J41<=200"
    cells["M1"] = "=SUM(A43:J43)"
    solution = solve_cells(cells, "minimize M1", "A1:J40", *constraints, non_negative=True)
    supplies = np.hstack([np.kron(np.eye(40), np.ones(10)), np.zeros((40, 10))])
    capacities = np.hstack([np.tile(np.eye(10), 40), -200 * np.eye(10)])
    expected = milp(
        np.append(costs, charges),
        integrality=np.repeat([0, 1], [400, 10]),
        bounds=(0, np.repeat([np.inf, 1], [400, 10])),
        constraints=[LinearConstraint(supplies, demands), LinearConstraint(capacities, ub=0)],
        options={"mip_rel_gap": 0},
    )
    assert (solution.objective, solution.verdict.is_global_optimum) == (approx(expected.fun), True)


@pytest.mark.parametrize(
    "formula",
    [
        "=A1*B1*IF(A1>=50,0.8,IF(A1>=20,0.9,1))+IF(A1>0,15,0)",
        "=IF(A1=0,0,15+IF(A1<20,A1*B1,IF(A1<50,0.9*A1*B1,0.8*B1*A1)))",
        "=A1*B1*VLOOKUP(A1,{0,1;20,0.9;50,0.8},2)+15*(A1>0)",
        "=A1*B1+30*ROUNDUP(A1/12,0)",
    ],
)
def test_price_breaks_match_dynamic_programming(formula):
    prices, capacities = [10.2, 9.7, 10.9, 9.1, 10.0, 9.4], [70, 45, 60, 30, 55, 49]
    # The thresholds and limits are integers, so the optimal quantities are too.
    best = {0: 0.0}
    for price, capacity in zip(prices, capacities, strict=True):
        costs = calculate_cells(
            {"A1:A71": list(range(71)), "B1:B71": price, "C1:C71": formula}, "C1:C71"
        )
        previous, best = best, {}
        for total, quantity in itertools.product(previous, range(capacity + 1)):
            key = min(total + quantity, 187)
            best[key] = min(best.get(key, np.inf), previous[total] + costs[quantity])
    cells = {"B1:B6": prices, "E1:E6": capacities, "C1:C6": formula, "D1": "=SUM(C1:C6)"}
    cells["D2"] = "=SUM(A1:A6)"
    solution = solve_cells(
        cells, "minimize D1", "A1:A6", "D2>=187", "A1:A6<=E1:E6", non_negative=True
    )
    assert (solution.objective, solution.method) == (approx(best[187], rel=1e-12), "highs")


def test_an_infimum_beyond_a_strict_threshold_is_approached_from_the_valid_side():
    solution = solve_cells({"B1": "=A1+IF(A1>100,0,500)"}, "minimize B1", "A1", "A1>=0", "A1<=300")
    assert 100 < get_values(solution)[0] == solution.objective < 100.001


def test_a_charge_is_not_avoided_by_violating_a_constraint_within_its_tolerance():
    cells = {"C1": "=A1+B1+IF(A1>=2,10,0)+IF(B1>=2,10,0)", "D1": "=A1+B1"}
    solution = solve_cells(cells, "minimize C1", "A1:B1", "D1>=4", "A1:B1<=3", non_negative=True)
    assert solution.objective == approx(14)


def test_a_count_that_cannot_be_met_is_proven_infeasible():
    cells = {"C1": "=A1+B1", "D1": '=COUNTIF(A1:B1,">0")'}
    solution = solve_cells(
        cells, "minimize C1", "A1:B1", "C1>=5", "A1:B1<=4", "D1<=1", non_negative=True
    )
    assert solution.verdict.reason.startswith("No point meets the constraints.")


@pytest.mark.parametrize("seed", range(12))
def test_no_point_of_a_grid_beats_the_bound_of_a_random_model(seed):
    generator = np.random.default_rng(seed)
    objective, constraint = ("=" + generate_piecewise_formula(generator, 2) for _ in range(2))
    grid = list(itertools.product(np.arange(-3, 3.5, 0.5).tolist(), repeat=3))
    table = {"A1:C2197": grid, "D1:D2197": objective, "E1:E2197": constraint}
    losses, sides = np.reshape(calculate_cells(table, "D1:E2197"), (-1, 2)).T
    limit = np.median(sides)
    cells = {"D1": objective, "E1": constraint}
    search = create_search(cells, "minimize D1", "A1:C1", f"E1<={limit}", "A1:C1>=-3", "A1:C1<=3")
    with np.errstate(all="ignore"):
        search.run()
    assert search.loss_bound <= losses[sides <= limit].min() + 1e-6
