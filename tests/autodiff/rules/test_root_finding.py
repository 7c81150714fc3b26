"""Roots and (eˣ - 1)/x: their values, and their first and second derivatives."""

import numpy as np
import pytest

from sheetml.autodiff.rules.root_finding import find_rate_root
from sheetml.autodiff.rules.special import exprel
from tests.autodiff.test_derivatives import check_derivatives


def compute_growth_residual(rate, factor, periods):
    return (1 + rate) ** periods - factor


def test_root_has_the_derivatives_of_its_closed_form():
    def find_root(x):
        return find_rate_root(compute_growth_residual, np.zeros(1), x[:2].reshape(2, 1), x[2:])

    check_derivatives(
        find_root, np.array([1.5, 0.4, 3.0]), reference=lambda x: x[:2] ** (1 / x[2]) - 1
    )


@pytest.mark.parametrize(("use_bisection", "expected"), [(True, -0.99), (False, np.nan)])
def test_bisection_finds_the_root_where_newton_diverges(use_bisection, expected):
    with np.errstate(all="ignore"):
        root = find_rate_root(
            compute_growth_residual,
            np.ones(1),
            np.array([100.0]),
            -np.ones(1),
            use_bisection=use_bisection,
        )
    np.testing.assert_allclose(root, expected)


@pytest.mark.parametrize("order", [0, 1])
def test_exprel_is_smooth_through_zero(order):
    x = np.array([-4, -1, -1e-9, 0, 0.3, 1, 5])
    nodes, weights = np.polynomial.legendre.leggauss(30)
    t = (nodes + 1) / 2

    def integrate(x):
        return np.exp(np.outer(x, t)) @ (t**order * weights / 2)

    check_derivatives(lambda x: exprel(x, order), x, reference=integrate)
