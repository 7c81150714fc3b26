"""Discontinuities, integer variables, permutations, values to reach, and stopping early."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

from sheetml import parallel
from sheetml.errors import SheetmlError
from sheetml.optimize.budget import Budget
from tests.optimize.fitting import build_regression, get_values, solve_cells


def test_a_threshold_is_found_by_search():
    x = np.arange(40.0)
    cells = {"A2:B41": np.column_stack([x, x > 26]), "C2:C41": "=IF((A2>$A$1^1.1)=(B2=1),1,0)"}
    solution = solve_cells(cells | {"C1": "=SUM(C2:C41)"}, "maximize C1", "A1", "A1>=0", "A1<=40")
    assert (solution.objective, solution.verdict.status) == (40, "best_found")
    assert solution.structure == "discontinuous (in S!C2:C41)"


def test_a_smooth_loss_written_with_if():
    cells, x, y = build_regression()
    cells |= {"G3:G62": "=IF(ABS(A3-F3)<=1,(A3-F3)^2,2*ABS(A3-F3)-1)", "G1": "=SUM(G3:G62)"}
    solution = solve_cells(cells, "minimize G1", "A1:D1")
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    expected = least_squares(lambda b: y - b[0] - x @ b[1:], np.zeros(4), loss="huber", **tight)
    assert_allclose(get_values(solution), expected.x, atol=1e-7)
    assert solution.verdict.status == "optimal"


@pytest.mark.parametrize("price", ["=IF(A1>=5000,5,10)", "=VLOOKUP(A1,{0,10;5000,5},2)"])
def test_a_price_break_far_from_the_smooth_optimum_is_taken(price):
    cells = {"A1": 100, "B1": price, "C1": "=1200*B1+60000/A1+A1*B1/10"}
    solution = solve_cells(cells, "minimize C1", "A1", "A1>=1")
    assert (get_values(solution)[0], solution.objective) == (5000, pytest.approx(6000 + 12 + 2500))


def test_a_fixed_charge_is_avoided():
    cells = {"C1": "=3*A1+5*B1-IF(A1>0,10,0)", "D1": "=3*A1+2*B1"}
    solution = solve_cells(
        cells, "maximize C1", "A1:B1", "A1<=4", "B1<=6", "D1<=18", non_negative=True
    )
    assert get_values(solution).tolist() == [0, 6]


def test_error_at_a_start_outside_the_bounds_does_not_stop_the_fit():
    solution = solve_cells({"B1": "=900/A1+A1"}, "minimize B1", "A1", "A1>=1")
    assert (solution.objective_start, solution.objective) == (901, pytest.approx(60))
    assert "S!A1 were moved" in solution.warnings[0]


def test_a_constraint_whose_limit_is_an_error_is_named():
    with pytest.raises(SheetmlError, match="constraint S!A1 <= budget is an error"):
        solve_cells({"B1": "=A1^2"}, "minimize B1", "A1", "A1>=1", "A1<=budget")


def test_diverging_integer_variables_are_unbounded():
    solution = solve_cells(
        {"A1:B1": 1, "C1": "=A1*B1"}, "maximize C1", "A1:B1", "A1:B1=int", "A1:B1>=0"
    )
    assert solution.verdict.status == "unbounded"


def test_a_search_keeps_weights_at_their_total():
    cells = {"A1:D1": 0.25, "A2:D2": [4, 1, 5, 3], "E1": "=SUMPRODUCT(A1:D1^3,A2:D2)"}
    cells |= {"F1": "=SUM(A1:D1)", "G1": '=COUNTIF(A1:D1,">0")'}
    solution = solve_cells(cells, "minimize E1", "A1:D1", "F1=1", "G1<=2", non_negative=True)
    assert_allclose(get_values(solution), np.array([0, 3**0.5, 0, 1]) / (1 + 3**0.5), atol=1e-3)


def test_small_integer_problem_is_enumerated():
    cells = {"C1": "=SIN(A1*B1)+A1/50", "D1": "=A1+B1"}
    solution = solve_cells(
        cells, "minimize C1", "A1:B1", "A1:B1=int", "A1:B1<=9", "D1>=5", non_negative=True
    )
    pairs = [(a, b) for a, b in itertools.product(range(10), repeat=2) if a + b >= 5]
    assert solution.objective == pytest.approx(min(np.sin(a * b) + a / 50 for a, b in pairs))
    assert solution.verdict.is_global_optimum


def test_convex_integer_problem_is_proven_by_branch_and_bound():
    cells = {"D1": "=(A1-2.6)^2+(A1+B1-7.3)^2+(C1-B1/3)^2"}
    solution = solve_cells(cells, "minimize D1", "A1:C1", "A1:B1=int")
    assert_allclose(get_values(solution), [3, 4, 4 / 3])
    assert solution.verdict.is_global_optimum


def test_a_tour_of_points_on_a_circle():
    angles = np.random.default_rng(0).permutation(12) * np.pi / 6
    points = np.exp(1j * angles)
    cells = {"D1:O12": np.abs(points[:, None] - points), "A1:A12": list(range(1, 13)), "A13": "=A1"}
    cells |= {"B1:B12": "=INDEX($D$1:$O$12,A1,A2)", "C1": "=SUM(B1:B12)"}
    solution = solve_cells(cells, "minimize C1", "A1:A12", "A1:A12=different")
    assert solution.objective == pytest.approx(24 * np.sin(np.pi / 12))
    assert sorted(get_values(solution)) == list(range(1, 13))


@pytest.mark.parametrize(
    ("formula", "target", "status", "expected"),
    [
        ("=3*A1+1", 10, "optimal", 3),
        ("=A1^3", 27, "optimal", 3),
        ("=EXP(A1)", 1e6, "optimal", np.log(1e6)),
        ("=(A1-3)^2+(A1-5)^2", 0, "best_found", 4),
        ("=ABS(A1-3)+1", 0, "best_found", 3),
        ("=-COSH(A1-2)", 5, "best_found", 2),
        ("=(A1-2)^2+5E-7", 1e-9, "best_found", 2),
        ("=4*A1^3", 4e-15, "optimal", 1e-5),
    ],
)
def test_reaching_a_value(formula, target, status, expected):
    solution = solve_cells({"A1": 1, "B1": formula}, f"reach B1 {target}", "A1")
    assert solution.verdict.status == status
    assert get_values(solution)[0] == pytest.approx(expected, rel=1e-9)
    assert ("does not reach" in solution.verdict.reason) == (status == "best_found")


@pytest.mark.parametrize("first", ["=A1+B1", "=A1^2+B1^2-18"])
def test_without_an_objective_the_constraints_are_solved(first):
    cells = {"A1:B1": 1, "C1": first, "D1": "=A1-B1"}
    solution = solve_cells(cells, None, "A1:B1", "C1=7", "D1=1", non_negative=True)
    assert_allclose(get_values(solution), [4, 3], rtol=1e-9)
    assert (solution.verdict.status, solution.objective) == ("optimal", None)


ROSENBROCK = {"A1:B1": [-1.2, 1], "C1": "=100*(B1-A1^2)^2+(1-A1)^2"}, "minimize C1", "A1:B1"


def test_the_time_limit_keeps_the_best_point():
    solution = solve_cells(*ROSENBROCK, time_limit=1e-9)
    assert (solution.verdict.status, solution.objective) == ("best_found", solution.objective_start)
    assert "time limit" in solution.verdict.reason


def test_an_interrupt_keeps_the_best_point(monkeypatch):
    def consume(budget, work):
        if budget.iteration_count == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Budget, "consume", consume)
    solution = solve_cells(*ROSENBROCK)
    assert solution.verdict.status == "best_found"
    assert "interrupted" in solution.verdict.reason
    assert solution.objective == pytest.approx(solution.history[-1])
    assert solution.objective < solution.objective_start


def test_progress_is_reported():
    messages = []
    with parallel.use_progress_listener(messages.append):
        solve_cells(*ROSENBROCK)
    assert messages[0].startswith("Fitting")


def test_unused_position_of_a_permutation_is_not_fixed():
    cells = {"A1:C1": [1, 2, 3], "D1": "=A1*B1"}
    assert solve_cells(cells, "maximize D1", "A1:C1", "A1:C1=different").objective == 6


def test_unbounded_profit_with_a_fixed_charge_is_detected():
    solution = solve_cells({"B1": "=3*A1-IF(A1>0,10,0)"}, "maximize B1", "A1", non_negative=True)
    assert solution.verdict.status == "unbounded"
