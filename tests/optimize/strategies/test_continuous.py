"""Smooth models, against statsmodels, scipy and derivations."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, least_squares, nnls

from sheetml.errors import SheetmlError
from sheetml.optimize.model import derivatives
from tests.optimize.fitting import build_regression, get_values, solve_cells

LOGITS = {
    "tutorial": "=LOG((EXP(F3)/(1+EXP(F3)))^E3*(1-EXP(F3)/(1+EXP(F3)))^(1-E3))",
    "stable": "=E3*F3-MAX(F3,0)-LN(1+EXP(-ABS(F3)))",
    "by choice": "=LN(IF(E3=1,1/(1+EXP(-F3)),1-1/(1+EXP(-F3))))",
    "errors hidden": "=IFERROR(E3*LN(1/(1+EXP(-F3)))+(1-E3)*LN(1/(1+EXP(F3))),0)",
}


def build_logit(form, label="=IF(A3>1,1,0)"):
    cells, x, y = build_regression()
    return cells | {"E3:E62": label, "G3:G62": LOGITS[form], "G1": "=SUM(G3:G62)"}, x, y


@pytest.mark.parametrize(
    ("formula", "curve"),
    [
        ("1/(1+EXP(-LN(A3/$C$1)))", lambda x, k: x / (x + k)),
        ("1/(1+(A3/$C$1)^-1)", lambda x, k: x / (x + k)),
        ("EXP(-1/($C$1*A3))", lambda x, k: np.exp(-1 / (k * x))),
    ],
)
def test_zero_dose_takes_the_iferror_fallback(formula, curve):
    x, y = np.array([0, 0, 0.1, 0.3, 1, 3, 10, 30]), np.array([2.0, 3, 11, 19, 48, 79, 96, 101])
    cells = {"A1:C1": [1, 90, 2], "A3:A10": x, "B3:B10": y, "D1": "=SUMXMY2(B3:B10,C3:C10)"}
    solution = solve_cells(
        cells | {"C3:C10": f"=IFERROR($A$1+$B$1*{formula},0)"}, "minimize D1", "A1:C1"
    )
    expected, _ = curve_fit(lambda x, a, b, k: a + b * curve(x, k), x[2:], y[2:], [1, 90, 2])
    assert solution.verdict.status == "optimal"
    assert_allclose(get_values(solution), expected, 1e-4)


def test_a_power_of_zero_does_not_turn_into_a_hidden_error():
    x, y = np.array([0, 0, 0.1, 0.3, 1, 3, 10, 30]), np.array([2.0, 3, 11, 19, 48, 79, 96, 101])
    cells = {"A1:D1": [1, 80, 2, 1], "A3:A10": x, "B3:B10": y, "E1": "=SUMXMY2(B3:B10,C3:C10)"}
    cells["C3:C10"] = "=IFERROR($A$1+$B$1/(1+(A3/$C$1)^$D$1),0)"
    solution = solve_cells(cells, "minimize E1", "A1:D1")
    best = least_squares(lambda p: p[0] + p[1] / (1 + (x / p[2]) ** p[3]) - y, [100, -98, 1, 1])
    assert solution.verdict.status == "optimal"
    assert solution.objective == pytest.approx(2 * best.cost)


@pytest.mark.parametrize(("size", "term"), [(1e3, "ABS({})"), (1e4, "ABS({})"), (1e10, "{}^2")])
def test_an_exact_fit_is_optimal_again_from_its_own_result(size, term):
    x = np.arange(1, 21) * 0.37
    cells = {"A1:A20": x.round(2), "B1:B20": (size * (1.1313 + 0.7177 * x)).round(6)}
    cells |= {"C1:C20": "=$G$1+$G$2*A1", "D1:D20": "=B1-C1", "E1:E20": "=" + term.format("D1")}
    cells["H1"] = "=SUM(E1:E20)"
    cells["G1:G2"] = get_values(solve_cells(cells, "minimize H1", "G1:G2"))
    assert solve_cells(cells, "minimize H1", "G1:G2").verdict.status == "optimal"


def test_no_optimum_is_claimed_where_sheet_and_tape_disagree():
    # The tape has a form of LN(1+EXP(f)) that cannot overflow.
    cells = {"A1": 0, "B1": "=IFERROR(LN(1+EXP(A1+800)),0)+A1^2"}
    solution = solve_cells(cells, "minimize B1", "A1")
    assert solution.verdict.status == "best_found"
    assert solution.objective == pytest.approx(get_values(solution)[0] ** 2)


@pytest.mark.parametrize("form", LOGITS)
def test_logistic_regression(form):
    cells, x, y = build_logit(form)
    solution = solve_cells(cells, "maximize G1", "A1:D1")
    assert_allclose(
        get_values(solution), sm.Logit(y > 1, sm.add_constant(x)).fit(disp=0).params, 1e-9
    )
    assert (solution.verdict.status, solution.structure, solution.warnings) == (
        "optimal",
        "smooth",
        (),
    )
    assert (
        solution.verdict.is_global_optimum == (form != "errors hidden") == (solution.restarts == 0)
    )


@pytest.mark.parametrize("form", LOGITS)
@pytest.mark.parametrize("label", ["=IF(B3>0,1,0)", "=IF(OR(A3>1,C3=9),1,0)"])
def test_separated_classes_have_no_optimum(form, label):
    cells, _, _ = build_logit(form, label)
    if "9" in label:
        cells["C3:C62"] = [9] * 5 + [0] * 55
    solution = solve_cells(cells, "maximize G1", "A1:D1")
    assert solution.verdict.status == "best_found"
    assert "separated" in solution.verdict.reason
    assert np.isfinite(solution.objective)


@pytest.mark.parametrize(
    "objective",
    ["=SUMXMY2(A3:A62,F3:F62)", "=SQRT(SUMPRODUCT((A3:A62-F3:F62)*(A3:A62-F3:F62))/60)"],
)
def test_least_squares_is_proven(objective):
    cells, x, y = build_regression()
    solution = solve_cells(cells | {"G1": objective}, "minimize G1", "A1:D1")
    assert_allclose(get_values(solution), sm.OLS(y, sm.add_constant(x)).fit().params, rtol=1e-12)
    assert (solution.verdict.is_global_optimum, solution.restarts) == (True, 0)


def test_a_polynomial_with_large_residuals_keeps_its_digits():
    x = np.arange(21.0)
    # Sixth differences are orthogonal to every polynomial of the fifth degree.
    noise = 1e6 * np.convolve([1, -6, 15, -20, 15, -6, 1], np.arange(15) % 3 - 1)
    cells = {"A3:B23": np.column_stack([np.polyval(np.ones(6), x) + noise, x])}
    cells["C3:C23"] = "=(A3-$A$1-$B$1*B3-$C$1*B3^2-$D$1*B3^3-$E$1*B3^4-$F$1*B3^5)^2"
    solution = solve_cells(cells | {"G1": "=SUM(C3:C23)"}, "minimize G1", "A1:F1")
    assert_allclose(get_values(solution), 1, rtol=1e-8)


def test_non_negative_option_is_applied_and_its_cost_reported():
    cells, x, y = build_regression()
    cells["G1"] = "=SUMXMY2(A3:A62,F3:F62)"
    solution = solve_cells(cells, "minimize G1", "A1:D1", non_negative=True)
    assert_allclose(get_values(solution), nnls(sm.add_constant(x), y)[0], rtol=1e-10)
    free = sm.OLS(y, sm.add_constant(x)).fit().ssr
    assert f"S!D1 at 0. Without it the objective reaches {free:.10g}" in solution.warnings[0]
    with_lower_bounds = solve_cells(cells, "minimize G1", "A1:D1", "C1:D1>=-9", non_negative=True)
    assert (with_lower_bounds.objective, with_lower_bounds.warnings) == (pytest.approx(free), ())


@pytest.mark.parametrize("objective", ["=SUMXMY2(A3:A62,F3:F62)", "=-SUM(G3:G62)"])
def test_non_identifiable_coefficients_are_named(objective):
    cells, _, _ = build_logit("by choice")
    solution = solve_cells(cells | {"D3:D62": "=2*B3", "H1": objective}, "minimize H1", "A1:D1")
    assert solution.verdict.status == "optimal"
    assert "S!B1 and S!D1 are not identifiable" in solution.warnings[0]


def build_decay_curve(start):
    t = np.linspace(0, 2000, 30)
    y = 3e6 * np.exp(-2e-3 * t) * (1 + 0.02 * np.sin(t))
    cells = {"A1:B1": start, "A3:B32": np.column_stack([y, t]), "C1": "=SUM(C3:C32)"}
    return cells | {"C3:C32": "=(A3-$A$1*EXP(-$B$1*B3))^2"}, t, y


@pytest.mark.parametrize("start", [[0, 0], [1, 1], [1e9, -0.01]])
def test_badly_scaled_curve_from_poor_starts(start):
    cells, t, y = build_decay_curve(start)
    solution = solve_cells(cells, "minimize C1", "A1:B1")
    expected = curve_fit(lambda t, a, b: a * np.exp(-b * t), t, y, [3e6, 2e-3], xtol=1e-14)[0]
    assert_allclose(get_values(solution), expected, rtol=1e-6)
    assert solution.verdict.status == "optimal"


def test_restarts_leave_a_local_optimum_and_repeat_with_the_seed():
    cells = {"A1": 1.0, "B1": "=A1^4-3*A1^2+A1"}
    solution = solve_cells(cells, "minimize B1", "A1")
    assert get_values(solution)[0] == pytest.approx(min(np.roots([4, 0, -6, 1])), rel=1e-12)
    assert 0 < solution.restarts_agreed < solution.restarts
    assert solve_cells(cells, "minimize B1", "A1") == solution


def test_nonlinear_constraints_and_their_multipliers():
    """Problem 71 of Hock and Schittkowski."""
    cells = {"A1:D1": [1, 5, 5, 1], "E1": "=A1*D1*(A1+B1+C1)+C1"}
    cells |= {"F1": "=PRODUCT(A1:D1)", "G1": "=SUMSQ(A1:D1)"}
    solution = solve_cells(cells, "minimize E1", "A1:D1", "F1>=25", "G1=40", "A1:D1>=1", "A1:D1<=5")
    assert solution.verdict.status == "optimal"
    assert_allclose(get_values(solution), [1, 4.7429996, 3.8211500, 1.3794083], rtol=1e-7)
    assert_allclose([row.multiplier for row in solution.constraints], [0.5522937, -0.1614686], 1e-6)


def test_ratio_constraint_may_be_an_error_at_the_start():
    cells = {"C1": "=2*A1+B1", "D1": "=A1+B1", "E1": "=A1/D1"}
    solution = solve_cells(cells, "minimize C1", "A1:B1", "D1>=10", "E1>=0.3", non_negative=True)
    assert_allclose(get_values(solution), [3, 7], rtol=1e-10)
    assert "S!E1 is an error at the start values" in solution.warnings[0]
    with pytest.raises(SheetmlError, match="S!E1 is #N/A"):
        solve_cells(cells | {"E1": "=A1+NA()"}, "minimize C1", "A1:B1", "E1>=0.3")


def test_distant_peak_is_not_classified_as_an_unused_variable():
    solution = solve_cells({"B1": "=EXP(-((A1-500)^2)/200)"}, "maximize B1", "A1")
    assert (get_values(solution)[0], solution.warnings) == (pytest.approx(500), ())


def test_an_intercept_that_centring_cancels_keeps_its_value():
    cells, _, _ = build_regression()
    cells |= {"A1": 7, "G1": "=SUMPRODUCT((F3:F62-AVERAGE(F3:F62)-A3:A62)^4)"}
    solution = solve_cells(cells, "minimize G1", "A1:D1")
    assert (solution.verdict.status, get_values(solution)[0]) == ("optimal", 7)
    assert "does not depend on S!A1" in solution.warnings[0]


def test_a_box_of_greatest_volume_from_zeros():
    cells = {"D1": "=A1*B1*C1", "E1": "=A1+2*B1+2*C1"}
    solution = solve_cells(cells, "maximize D1", "A1:C1", "E1<=72", non_negative=True)
    assert_allclose(get_values(solution), [24, 12, 12], rtol=1e-10)


def test_independent_curves_are_separable_subproblems():
    random, t = np.random.default_rng(3), np.arange(1.0, 7)
    y = np.exp(-random.uniform(0.1, 1, (40, 1)) * t) + random.normal(0, 0.01, (40, 6))
    cells = {"C1:H1": t, "A2:B41": 1, "C2:H41": y, "J2:O41": "=(C2-$A2*EXP(-$B2*C$1))^2"}
    solution = solve_cells(cells | {"A1": "=SUM(J2:O41)"}, "minimize A1", "A2:B41")
    assert (solution.structure, solution.verdict.status) == (
        "a sum of squares, in 40 separable subproblems",
        "optimal",
    )
    for row, (a, b) in zip(y, get_values(solution).reshape(40, 2), strict=True):
        expected = least_squares(
            lambda p, row=row: p[0] * np.exp(-p[1] * t) - row,
            [1, 1],
            xtol=1e-15,
            ftol=1e-15,
            gtol=1e-15,
        )
        assert_allclose([a, b], expected.x, rtol=1e-6)


def test_a_problem_too_large_for_newton(monkeypatch):
    monkeypatch.setattr(derivatives, "MAX_DENSE_CONSTRAINED_VARIABLES", 2)
    monkeypatch.setattr(derivatives, "MAX_SPARSE_DENSITY", 1)
    cells = {"A1:A6": 0.1, "B1": "=-SUMPRODUCT(A1:A6,LN(A1:A6))", "C1": "=SUM(A1:A6)"}
    solution = solve_cells(cells, "maximize B1", "A1:A6", "C1=1", "A1:A6>=1e-9")
    assert (solution.method, solution.verdict.status) == (
        "scipy.optimize.minimize (trust-constr)",
        "optimal",
    )
    assert_allclose(get_values(solution), 1 / 6, rtol=1e-6)


def test_the_maximum_that_a_softmax_subtracts_is_no_kink():
    cells, x, y = build_logit("stable")
    cells |= {"H3:H62": "=MAX(0,F3)", "G3:G62": "=E3*F3-H3-LN(EXP(-H3)+EXP(F3-H3))"}
    solution = solve_cells(cells, "maximize G1", "A1:D1")
    assert_allclose(
        get_values(solution), sm.Logit(y > 1, sm.add_constant(x)).fit(disp=0).params, 1e-9
    )
    assert solution.structure == "smooth"


def test_absolute_errors_of_a_curve():
    t = np.arange(9.0)
    y = 5 * np.exp(-0.3 * t) + 2 * (t == 4)
    cells = {"A1:B1": [1, 0.1], "A3:B11": np.column_stack([y, t]), "C1": "=SUM(C3:C11)"}
    solution = solve_cells(
        cells | {"C3:C11": "=ABS(A3-$A$1*EXP(-$B$1*B3))"}, "minimize C1", "A1:B1"
    )
    assert_allclose(get_values(solution), [5, 0.3], rtol=1e-8)
    assert solution.verdict.status == "optimal"


@pytest.mark.parametrize("formula", ["=A1^2", "=LN(A1)", "=EXP(A1)"])
def test_unbounded_objective(formula):
    verdict = solve_cells({"A1": 1, "B1": formula}, "maximize B1", "A1").verdict
    assert verdict.status == "unbounded"
    assert "S!A1" in verdict.reason


@pytest.mark.parametrize("formula", ["=1/LN(A1)^2", "=1/LN(A1)", "=-ATAN(A1)"])
def test_objective_with_an_infimum_is_not_unbounded(formula):
    solution = solve_cells({"A1": 5, "B1": formula}, "minimize B1", "A1", "A1>=2")
    assert solution.verdict.status == "best_found"


def test_no_point_meets_nonlinear_constraints():
    solution = solve_cells({"B1": "=EXP(A1)", "C1": "=A1^2+1"}, "minimize B1", "A1", "C1<=0")
    assert (solution.verdict.status, solution.objective) == ("infeasible", None)
    assert "violates S!C1 <= 0" in solution.verdict.reason


def test_solution_has_a_finite_objective_on_the_sheet():
    cells = {"A1": 1, "B1": "=(A1-800)^2+0*LN(1+EXP(A1))"}
    solution = solve_cells(cells, "minimize B1", "A1")
    assert solution.verdict.status == "best_found"
    assert 709 < get_values(solution)[0] < 710
    assert "S!B1 is #NUM!" in solution.verdict.reason


def test_error_at_the_start_is_traced_to_its_origin():
    cells, _, _ = build_logit("tutorial")
    cells |= {"H3:H62": "=1/(ROW()-17+$A$1)", "G1": "=SUM(H3:H62)"}
    with pytest.raises(SheetmlError, match=r"S!G1 is #DIV/0! .* begins in S!H17.*A1 = 0"):
        solve_cells(cells, "maximize G1", "A1:D1")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"B1": 3}, "S!B1 holds no formula"),
        ({"B1": "=C1*2"}, "does not depend on the variable cells S!A1"),
        ({"A1": "slope", "B1": "=A1"}, "S!A1 holds the text 'slope'"),
        ({"B1": "=MyMacro(A1)"}, "S!B1 cannot be calculated: it uses the function MYMACRO"),
    ],
)
def test_invalid_problem_is_rejected(cells, message):
    with pytest.raises(SheetmlError, match=message):
        solve_cells(cells, "minimize B1", "A1")


def test_a_formula_in_a_variable_cell_is_replaced():
    solution = solve_cells({"A1": "=2+3", "B1": "=(A1-1)^2"}, "minimize B1", "A1")
    assert (solution.variables[0].start, solution.variables[0].value) == (5, 1)
    assert "formulas in the variable cells S!A1" in solution.warnings[0]


def test_intercept_of_huge_data_is_not_classified_as_cancelling():
    t = np.arange(12.0)
    cells = {"A1:C1": [0, 1e13, 0.1], "A3:B14": np.column_stack([t, 4e12 + 2e13 * np.exp(t / 20)])}
    cells |= {"C3:C14": "=$A$1+$B$1*EXP($C$1*A3)", "D1": "=SUMXMY2(B3:B14,C3:C14)"}
    solution = solve_cells(cells, "minimize D1", "A1:C1")
    assert_allclose(get_values(solution), [4e12, 2e13, 0.05], rtol=1e-8)
