"""The optimum and its status do not depend on the units of the variables or the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.optimize.fitting import get_values, solve_cells

X = np.linspace(0.5, 8, 16)
NOISE = np.random.default_rng(0).normal(size=16)


def build_saturation_curve(x_unit, y_unit, _):
    cells = {"A1:B1": [5 * y_unit, x_unit], "D1": "=SUMXMY2(B3:B18,C3:C18)"}
    cells["A3:B18"] = np.column_stack([X * x_unit, (9 * X / (2 + X) + NOISE / 5) * y_unit])
    cells["C3:C18"] = "=$A$1*A3/($B$1+A3)"
    return (cells, "minimize D1", "A1:B1"), [y_unit, x_unit]


def build_logit(x_unit, _, loss_unit):
    cells = {"A3:B18": np.column_stack([X * x_unit, X + 3 * NOISE > 4]), "E1": loss_unit}
    cells |= {"C3:C18": "=$A$1+$B$1*A3", "D3:D18": "=B3*C3-LN(1+EXP(C3))", "D1": "=E1*SUM(D3:D18)"}
    return (cells, "maximize D1", "A1:B1"), [1, 1 / x_unit]


def build_separated_logit(x_unit, y_unit, loss_unit):
    (cells, *problem), _ = build_logit(x_unit, y_unit, loss_unit)
    return (cells | {"A3:B18": np.column_stack([X * x_unit, X > 4])}, *problem), None


def build_normal_likelihood(unit, *_):
    cells = {"A1:B1": [unit, 3 * unit], "A3:A18": (4 + NOISE) * unit, "D1": "=SUM(B3:B18)"}
    cells["B3:B18"] = "=-LN($B$1)-((A3-$A$1)/$B$1)^2/2"
    return (cells, "maximize D1", "A1:B1", "B1>=0"), [unit, unit]


def build_can(radius_unit, height_unit, loss_unit):
    """The cylinder of least surface for its volume."""
    cells = {"A1:B1": [radius_unit, height_unit], "A2:C2": [radius_unit, height_unit, loss_unit]}
    cells |= {"D1": "=C2*((A1/A2)^2+A1/A2*B1/B2)", "E1": "=A1^2*B1", "F1": "=5*A2^2*B2"}
    return (cells, "minimize D1", "A1:B1", "E1>=F1", "A1:B1>=0"), [radius_unit, height_unit]


def build_saturated_start(x_unit, y_unit, loss_unit):
    """The start of 1 is in no particular units, so the half-saturation constant may diverge."""
    (cells, *problem), units = build_saturation_curve(x_unit, y_unit, loss_unit)
    return (cells | {"A1:B1": 1}, *problem), units


@pytest.mark.parametrize(
    "build_problem",
    [
        build_saturation_curve,
        build_logit,
        build_separated_logit,
        build_normal_likelihood,
        build_can,
        build_saturated_start,
    ],
)
def test_units_change_neither_optimum_nor_status(build_problem):
    expected = solve_cells(*build_problem(1.0, 1.0, 1.0)[0])
    exponents = [*np.random.default_rng(1).integers(-9, 10, (8, 3)), [-9] * 3, [9] * 3]
    for units in 10.0 ** np.array(exponents):
        problem, variable_units = build_problem(*units)
        actual = solve_cells(*problem)
        assert actual.verdict.status == expected.verdict.status, units
        if variable_units:
            assert_allclose(
                get_values(actual) / variable_units, get_values(expected), 1e-6, err_msg=str(units)
            )
