"""Linear and convex programs, against scipy, statsmodels, scikit-learn and worked examples."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import Lasso
from sklearn.svm import SVC, LinearSVC

from tests.optimize.fitting import build_plant_location, build_regression, get_values, solve_cells

# Hillier and Lieberman's glass works: the optimum is (2, 6) with shadow prices 0, 1.5 and 1.
GLASS = {
    "A2:B5": [3, 5, 1, 0, 0, 2, 3, 2],
    "C2:C5": "=SUMPRODUCT($A$1:$B$1,A2:B2)",
    "D3:D5": [4, 12, 18],
}


def test_a_linear_program_has_solvers_sensitivity_report():
    solution = solve_cells(GLASS, "maximize C2", "A1:B1", "C3:C5<=D3:D5", non_negative=True)
    assert (solution.verdict.status, solution.verdict.is_global_optimum) == ("optimal", True)
    assert (solution.objective, *get_values(solution)) == (36, 2, 6)
    assert [v.cost_range for v in solution.variables] == [(0, 7.5), (2, np.inf)]
    rows = [(r.slack, r.is_binding, r.multiplier, r.limit_range) for r in solution.constraints]
    assert rows == [(2, False, 0, (2, np.inf)), (0, True, 1.5, (6, 18)), (0, True, 1, (12, 24))]


def test_shadow_price_signs_follow_the_sense_and_the_relation():
    cells = {"C1": "=2*A1+3*B1", "D1": "=A1+B1"}
    solution = solve_cells(cells, "minimize C1", "A1:B1", "D1>=4", non_negative=True)
    assert (solution.constraints[0].multiplier, solution.constraints[0].limit_range) == (
        2,
        (0, np.inf),
    )
    assert [v.reduced_cost for v in solution.variables] == [0, 1]


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.booleans())
def test_random_programs_agree_with_linprog(seed, is_integer):
    random = np.random.default_rng(seed)
    matrix, limits = random.uniform(0.1, 2, (5, 4)), random.uniform(5, 9, 4)
    cells = {"A2:D6": matrix, "E2:E6": "=SUMPRODUCT($A$1:$D$1,A2:D2)", "F3:F6": limits}
    constraints = ["E3:E6<=F3:F6", *["A1:B1=integer"] * is_integer]
    solution = solve_cells(cells, "maximize E2", "A1:D1", *constraints, non_negative=True)
    expected = linprog(-matrix[0], matrix[1:], limits, integrality=[is_integer, is_integer, 0, 0])
    assert solution.objective == pytest.approx(-expected.fun, rel=1e-6)


def test_integer_constraints_can_be_relaxed():
    arguments = {"C1": "=A1+B1", "D1": "=2*A1+2*B1"}, "maximize C1", "A1:B1", "A1:B1=bin", "D1<=3"
    assert solve_cells(*arguments).objective == 1
    assert solve_cells(*arguments, relax_integers=True).objective == 1.5


def test_all_different_is_exact_in_a_linear_model():
    weights = [3.0, -1, 4, 1, -5, 9]
    cells = {"A2:F2": weights, "G1": "=SUMPRODUCT(A1:F1,A2:F2)+ABS(A1-F1)*7"}
    solution = solve_cells(cells, "minimize G1", "A1:F1", "A1:F1=different")
    orders = itertools.permutations(range(1, 7))
    assert solution.objective == min(np.dot(o, weights) + 7 * abs(o[0] - o[5]) for o in orders)
    assert solution.verdict.is_global_optimum


def test_stock_carried_from_period_to_period_is_linear():
    cells = {"B1": 0, "B2:B13": "=B1+A2-C2", "C2:C13": 10, "D2:D13": [1, 5, 5] * 4}
    cells["E1"] = "=SUMPRODUCT(A2:A13,D2:D13)+SUM(B2:B13)"
    solution = solve_cells(cells, "minimize E1", "A2:A13", "B2:B13>=0", non_negative=True)
    assert (solution.structure, get_values(solution).tolist()) == ("linear", [30, 0, 0] * 4)


@pytest.mark.parametrize("rows", [60, 5000])
def test_least_absolute_deviations(rows):
    cells, x, y = build_regression(rows)
    cells |= {f"G3:G{rows + 2}": "=ABS(A3-F3)", "G1": "=SUM(G3:G9999)"}
    solution = solve_cells(cells, "minimize G1", "A1:D1")
    expected = sm.QuantReg(y, sm.add_constant(x)).fit(0.5, p_tol=1e-11, max_iter=20000)
    # statsmodels reweights, and so stops a little short of the optimum.
    assert 1 - 1e-6 < solution.objective / np.abs(expected.resid).sum() <= 1 + 1e-12
    assert solution.verdict.is_global_optimum


@pytest.mark.parametrize("rows", [60, 5000])
def test_a_lasso_has_true_zeros(rows):
    cells, x, y = build_regression(rows)
    end = rows + 2
    cells["G1"] = f"=SUMXMY2(A3:A{end},F3:F{end})/{2 * rows}+0.3*SUMPRODUCT(ABS(B1:D1))"
    solution, expected = solve_cells(cells, "minimize G1", "A1:D1"), Lasso(0.3, tol=1e-14).fit(x, y)
    assert_allclose(get_values(solution), [expected.intercept_, *expected.coef_], rtol=1e-7, atol=0)
    assert get_values(solution)[2] == 0


@pytest.mark.parametrize("is_squared", [False, True])
def test_a_support_vector_machine(is_squared):
    cells, x, y = build_regression()
    cells |= {"E3:E62": "=IF(A3>1,1,-1)", "G3:G62": "=MAX(0,1-E3*F3)" + "^2" * is_squared}
    cells["G1"] = "=SUMSQ(B1:D1)/2+SUM(G3:G62)" + "+A1^2/2" * is_squared
    solution = solve_cells(cells, "minimize G1", "A1:D1")
    model = LinearSVC(tol=1e-12) if is_squared else SVC(kernel="linear", tol=1e-10)
    expected = model.fit(x, y > 1)
    assert_allclose(get_values(solution), [*expected.intercept_, *expected.coef_[0]], atol=2e-5)
    assert solution.verdict.is_global_optimum


def test_a_portfolio_of_least_variance():
    cells = {"A2:C4": np.diag([1.0, 2, 4]), "D1": "=SUMPRODUCT(MMULT(A1:C1,A2:C4),A1:C1)"}
    solution = solve_cells(cells | {"E1": "=SUM(A1:C1)"}, "minimize D1", "A1:C1", "E1=1", "A1<=0.5")
    assert_allclose(get_values(solution), [1 / 2, 1 / 3, 1 / 6], rtol=1e-13)
    assert solution.constraints[0].multiplier == pytest.approx(4 / 3)
    assert solution.variables[0].reduced_cost == pytest.approx(-1 / 3)


def test_maximizing_a_maximum_is_not_classified_as_convex():
    cells = {"A1": 0.1, "B1": "=MAX(A1,-3*A1)"}
    solution = solve_cells(cells, "maximize B1", "A1", "A1>=-1", "A1<=2")
    assert (solution.objective, solution.verdict.is_global_optimum) == (3, True)


def test_a_conflict_names_only_the_constraints_in_it():
    constraints = "C3:C5<=D3:D5", "C2>=100", "A1<=1000"
    verdict = solve_cells(GLASS, "maximize C2", "A1:B1", *constraints).verdict
    assert verdict.status == "infeasible"
    assert "S!C2 >= 100" in verdict.reason
    assert "S!C3:C5 <= S!D3:D5 (at C4 and C5)" in verdict.reason
    assert "bounds" not in verdict.reason


def test_unbounded_model_names_the_diverging_variable():
    solution = solve_cells(GLASS, "maximize C2", "A1:B1", "C3<=4", non_negative=True)
    assert solution.verdict.status == "unbounded"
    assert "S!B1" in solution.verdict.reason
    assert "S!A1" not in solution.verdict.reason


def test_a_variable_that_nothing_uses_keeps_its_value():
    solution = solve_cells(
        GLASS | {"Z1": 7}, "maximize C2", "A1:B1,Z1", "C3:C5<=D3:D5", non_negative=True
    )
    assert get_values(solution).tolist() == [2, 6, 7]
    assert "does not depend on S!Z1" in solution.warnings[0]


@pytest.mark.parametrize("unit", [1e-11, 1e21, 1e200])
def test_right_hand_sides_of_any_magnitude_are_finite(unit):
    cells = GLASS | {"D3:D5": [4 * unit, 12 * unit, 18 * unit]}
    solution = solve_cells(cells, "maximize C2", "A1:B1", "C3:C5<=D3:D5", non_negative=True)
    assert_allclose(get_values(solution), [2 * unit, 6 * unit], rtol=1e-14)
    assert_allclose([row.multiplier for row in solution.constraints], [0, 1.5, 1], rtol=1e-14)
    assert_allclose(solution.constraints[1].limit_range, [6 * unit, 18 * unit], rtol=1e-14)


@pytest.mark.parametrize(
    ("objective", "constraints", "expected"),
    [
        ("=-A1-2*B1", ["A1<=5", "B1<=1e30"], [5, 1e30]),
        ("=-A1-2*B1", ["D1<=10", "A1:B1<=1e30"], [0, 10]),
        ("=-A1-2*B1", ["E1<=1"], [0, 1e14]),
        ("=A1^2+B1^2", ["D1>=1e21"], [5e20, 5e20]),
        ("=ABS(A1-1e22)+ABS(A1-2e22)+ABS(A1-4e22)+B1", [], [2e22, 0]),
        ("=MAX(1e9-A1,2e9-B1)", ["B1<=3e9", "A1<=1.5e9"], [1.5e9, None]),
    ],
)
def test_extreme_magnitudes(objective, constraints, expected):
    cells = {"C1": objective, "D1": "=A1+B1", "E1": "=D1*1e-14"}
    solution = solve_cells(cells, "minimize C1", "A1:B1", *constraints, non_negative=True)
    assert solution.verdict.status == "optimal"
    for value, expected_value in zip(get_values(solution), expected, strict=True):
        assert expected_value is None or value == pytest.approx(expected_value, rel=1e-12)


@pytest.mark.parametrize("multiplier", [1e3, 1e9, 1e12, 1e30])
@pytest.mark.parametrize("is_integer", [False, True])
def test_large_big_m_allows_no_flow_through_a_closed_plant(multiplier, is_integer):
    cells, minimum_cost = build_plant_location()
    cells["I1:I4"] = f"={multiplier}*H1"
    constraints = ["A5:F5>=A6:F6", "G1:G4<=I1:I4", "H1:H4=bin", *["A1:F4=int"] * is_integer]
    solution = solve_cells(cells, "minimize K1", "A1:F4,H1:H4", *constraints, non_negative=True)
    assert (solution.objective, solution.verdict.is_global_optimum) == (
        pytest.approx(minimum_cost),
        True,
    )


@pytest.mark.parametrize(
    "dispersion", ["STDEV(G3:G62)", "AVEDEV(G3:G62)", "MAX(G3:G62)-MIN(G3:G62)"]
)
@pytest.mark.parametrize("constraints", [[], ["H1=1"]])
def test_intercept_that_cancels_in_a_dispersion_keeps_its_value(dispersion, constraints):
    cells = build_regression()[0] | {
        "A1": 7,
        "G3:G62": "=A3-F3",
        "G1": f"={dispersion}",
        "H1": "=B1+C1",
    }
    solution = solve_cells(cells, "minimize G1", "A1:D1", *constraints)
    assert (get_values(solution)[0], solution.verdict.is_global_optimum) == (7, True)
    assert solution.warnings == ("The objective does not depend on S!A1: any value is optimal.",)


def test_the_cost_of_the_non_negative_option_is_exact():
    cells = build_regression()[0] | {"G3:G62": "=A3-F3", "G1": "=MAX(G3:G62)-MIN(G3:G62)"}
    _, x, y = build_regression()
    sides = np.block([[-x, np.tile([-1, 0], (60, 1))], [x, np.tile([0, 1], (60, 1))]])
    free = linprog([0, 0, 0, 1, -1], sides, np.append(-y, y), bounds=(None, None)).fun
    (warning,) = solve_cells(cells, "minimize G1", "B1:D1", non_negative=True).warnings
    assert f"reaches {free:.10g}" in warning
