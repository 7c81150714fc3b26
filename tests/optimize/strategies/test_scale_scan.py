"""Starts at which the gradient vanishes, which proves nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.optimize.fitting import build_regression, get_values, solve_cells

X = np.linspace(1980, 2020, 21)


@pytest.mark.parametrize(
    ("curve", "y", "expected"),
    [
        ("$A$1*EXP(-$B$1*A3)+0*$C$1", 50 * np.exp(-X / 1000), [50, 1e-3, 1]),
        ("$A$1/(1+EXP(-$B$1*(A3-$C$1)))", 70 / (1 + np.exp(0.3 * (2003 - X))), [70, 0.3, 2003]),
        ("$A$1*EXP(-(((A3-$B$1)/$C$1)^2))", 7 * np.exp(-(((X - 2001) / 9) ** 2)), [7, 2001, 9]),
    ],
)
def test_a_curve_that_underflows_at_the_start_is_fitted(curve, y, expected):
    cells = {"A1:C1": 1, "A3:B23": np.column_stack([X, y]), "C3:C23": f"={curve}"}
    cells["D1"] = "=SUMXMY2(B3:B23,C3:C23)"
    solution = solve_cells(cells, "minimize D1", "A1:C1", non_negative=True)
    assert_allclose(get_values(solution), expected, rtol=1e-6)


def test_the_flat_side_of_a_hinge_is_left():
    cells = {"B1": "=3*MAX(A1-5000,0)-5*MAX(A1-6000,0)"}
    assert solve_cells(cells, "maximize B1", "A1", non_negative=True).objective == pytest.approx(
        3000
    )


def test_a_long_product_is_not_left_at_zero():
    cells = {"A2": "=PRODUCT(A1:H1)", "B2": "=SUM(A1:H1)"}
    solution = solve_cells(cells, "maximize A2", "A1:H1", "B2<=16", non_negative=True)
    assert_allclose(get_values(solution), 2)


def test_coefficient_and_breakpoint_leave_a_joint_plateau():
    x = np.linspace(50, 300, 11)
    cells = {"A3:B13": np.column_stack([x, 10 + np.minimum(x, 180) / 2])}
    cells |= {"C3:C13": "=$A$1+$B$1*IF(A3<$C$1,A3,$C$1)", "D1": "=SUMXMY2(B3:B13,C3:C13)"}
    solution = solve_cells(cells, "minimize D1", "A1:C1", non_negative=True)
    assert_allclose(get_values(solution), [10, 0.5, 180], rtol=1e-6)


def test_an_intercept_that_cancels_is_ignored_though_it_can_overflow():
    cells = {"A3:A5": [[0], [1], [3]], "B3:B5": "=EXP($A$1+$B$1*A3)", "C1": "=LN(B4/SUM(B3:B5))"}
    solution = solve_cells(cells, "maximize C1", "A1:B1")
    assert_allclose(get_values(solution), [0, np.log(0.5) / 3])
    assert solution.verdict.status == "optimal"


def test_non_identifiable_scale_does_not_diverge():
    cells, x, y = build_regression()
    cells |= {"A1:D1": 1, "G1": "=CORREL(A3:A62,F3:F62)"}
    solution = solve_cells(cells, "maximize G1", "B1:D1")
    fitted = x @ np.linalg.lstsq(x - x.mean(axis=0), y)[0]
    assert solution.objective == pytest.approx(np.corrcoef(fitted, y)[0, 1])
    assert solution.verdict.status == "optimal"
