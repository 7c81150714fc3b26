"""`infeasible` and `unbounded` from a program rest on a certificate."""

import numpy as np
import pytest
from pytest import approx

from tests.optimize.fitting import get_values, solve_cells

CELLS = {"C1": "=A1+2*B1", "D1": "=A1+B1", "E1": "=EXP(A1)+B1^4", "F1": "=A1^2-B1"}


@pytest.mark.parametrize(
    ("goal", "constraints", "expected"),
    [
        ("maximize C1", ["A1<=5", "B1<=1e30"], [5, 1e30]),
        ("maximize C1", ["D1<=1e30"], [0, 1e30]),
        ("minimize C1", ["D1>=1e30"], [1e30, 0]),
    ],
)
def test_a_huge_limit_binds_an_integer_model(goal, constraints, expected):
    solution = solve_cells(CELLS, goal, "A1:B1", "A1:B1=int", *constraints, non_negative=True)
    assert (solution.verdict.status, get_values(solution).tolist()) == ("optimal", expected)


@pytest.mark.parametrize("goal", ["maximize C1", "minimize F1"])
def test_an_unbounded_integer_model_has_a_ray(goal):
    verdict = solve_cells(CELLS, goal, "A1:B1", "A1:B1=int", "A1<=5", non_negative=True).verdict
    assert verdict.status == "unbounded"
    assert "improves without limit as S!B1" in verdict.reason


@pytest.mark.parametrize(
    ("constraints", "conflict"),
    [
        (["D1>=5", "D1<=4", "E1<=99"], "hold: S!D1 >= 5; S!D1 <= 4."),
        (["D1=2.5", "A1:B1=int"], "with integer variables: S!D1 = 2.5."),
    ],
)
@pytest.mark.parametrize("goal", ["minimize E1", "minimize F1"])
def test_linear_constraints_that_conflict_in_a_nonlinear_model(goal, constraints, conflict):
    verdict = solve_cells(CELLS, goal, "A1:B1", *constraints, "A1:B1>=-9", "A1:B1<=900").verdict
    assert verdict.status == "infeasible"
    assert conflict in verdict.reason


def test_one_row_of_a_long_constraint_is_named():
    cells = {"B1:B400": "=A1+A2", "C1": "=SUM(A1:A401)", "D1:D400": 1 + 8 * (np.arange(400) == 199)}
    verdict = solve_cells(cells, "minimize C1", "A1:A401", "B1:B400>=D1:D400", "A1:A401<=4").verdict
    assert "(at B200); the bounds on S!A200 and S!A201" in verdict.reason


@pytest.mark.parametrize(
    ("goal", "constraints", "expected"),
    [("maximize C1", ["G1<=5"], 5e14), ("minimize C1", ["G1>=5", "A1<=1"], 4e14)],
)
def test_a_coefficient_that_highs_drops_proves_nothing(goal, constraints, expected):
    solution = solve_cells(
        CELLS | {"G1": "=A1+1e-14*B1"}, goal, "A1:B1", *constraints, non_negative=True
    )
    assert get_values(solution)[1] == approx(expected)


@pytest.mark.parametrize("objective", ["=A1+B1", "=A1^2+B1^2", "=IF(A1>0,5,0)+B1"])
@pytest.mark.parametrize("constraints", [[], ["A1:B1=int"]])
def test_a_time_limit_proves_nothing(objective, constraints):
    arguments = CELLS | {"G1": objective}, "minimize G1", "A1:B1", "D1>=5", *constraints
    assert solve_cells(*arguments, non_negative=True, time_limit=1e-9).verdict.status == "failed"
