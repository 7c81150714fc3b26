"""Squares whose weights depend on the fit, and Pearson's chi-square, against scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

from tests.stats.models import (
    CONTINUOUS,
    COUNTS,
    ROW_COUNT,
    SUCCESSES,
    TRIALS,
    X,
    build_regression_cells,
    fit_with_statistics,
    get_standard_errors,
)

MEASUREMENTS = np.exp(X @ [4, 0.5, -0.3]) * np.random.default_rng(2).normal(1, 0.03, ROW_COUNT)
BLOOD_GROUPS = np.array([186.0, 38, 284, 13])


def compute_errors(compute_residuals, start, degrees_of_freedom=None):
    """Without `degrees_of_freedom`, the residuals have a variance of 1."""
    result = least_squares(compute_residuals, start, "3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14)
    variance = 2 * result.cost / degrees_of_freedom if degrees_of_freedom else 1
    return np.sqrt(variance * np.diag(np.linalg.inv(result.jac.T @ result.jac)))


@pytest.mark.parametrize(
    ("sense", "power", "formulas"),
    [
        ("minimize", 2, ["=SUM(@G)", "=(A3-F3)^2/F3^2"]),
        ("minimize", 2, ["=SQRT(AVERAGE(@G))", "=(A3-F3)/F3*(A3-F3)/F3"]),
        ("maximize", 2, ["=SUM(@G)", "=-2*(F3-A3)^2*F3^-2"]),
        ("minimize", 2, ["=SUM(@G)", "=IF(F3>0,(A3-F3)^2/F3^2,0)"]),
        ("minimize", 1, ["=SUMPRODUCT(@G,@H)", "=(A3-F3)^2", "=1/F3"]),
        ("minimize", 1.5, ["=SUMPRODUCT((@A-@F)^2/@F^1.5)"]),
    ],
)
def test_fitted_weights_match_scipy(sense, power, formulas):
    def compute_residuals(x):
        return (MEASUREMENTS - np.exp(X @ x)) / np.exp(X @ x) ** (power / 2)

    cells = build_regression_cells(MEASUREMENTS, formulas[0], "=EXP(E3)", *formulas[1:]) | {"A1": 4}
    statistics = fit_with_statistics(cells, sense)
    assert_allclose(
        get_standard_errors(statistics),
        compute_errors(compute_residuals, [4, 0, 0], ROW_COUNT - 3),
        1e-5,
    )
    assert_allclose(statistics.pairing.train.observed, MEASUREMENTS)


@pytest.mark.parametrize(
    ("sense", "objective", "term"),
    [
        ("minimize", "=SUM(@G)", "=(A3-F3)^2/F3"),
        ("minimize", "=SUMSQ(@G)", "=(A3-F3)/SQRT(F3)"),
        ("maximize", "=-2*AVERAGE(@G)", "=POWER(F3-A3,2)/F3"),
    ],
)
def test_pearson_chi_square_of_counts_has_unit_variance(sense, objective, term):
    statistics = fit_with_statistics(
        build_regression_cells(COUNTS, objective, "=EXP(E3)", term), sense
    )
    expected = compute_errors(lambda x: (COUNTS - np.exp(X @ x)) / np.exp(X @ x / 2), np.zeros(3))
    assert_allclose(get_standard_errors(statistics), expected, 1e-5)


def test_pearson_chi_square_of_overdispersed_counts_estimates_the_variance():
    counts = 30 * COUNTS
    statistics = fit_with_statistics(
        build_regression_cells(counts, "=SUM(@G)", "=EXP(E3)", "=(A3-F3)^2/F3")
    )
    expected = compute_errors(
        lambda x: (counts - np.exp(X @ x)) / np.exp(X @ x / 2), [3, 0, 0], ROW_COUNT - 3
    )
    assert_allclose(get_standard_errors(statistics), expected, 1e-5)


@pytest.mark.parametrize(
    ("observed", "term"),
    [
        (SUCCESSES, "=(A3-D3*F3)^2/(D3*F3*(1-F3))"),
        (SUCCESSES / TRIALS, "=D3*(A3-F3)^2/F3/(1-F3)"),
    ],
)
def test_binomial_pearson_chi_square_has_unit_variance(observed, term):
    def compute_residuals(x):
        p = 1 / (1 + np.exp(-X @ x))
        return (SUCCESSES - TRIALS * p) / np.sqrt(TRIALS * p * (1 - p))

    statistics = fit_with_statistics(
        build_regression_cells(observed, "=SUM(@G)", "=1/(1+EXP(-E3))", term, weights=TRIALS)
    )
    assert_allclose(
        get_standard_errors(statistics), compute_errors(compute_residuals, np.zeros(3)), 1e-5
    )


@pytest.mark.parametrize("is_horizontal", [False, True])
def test_multinomial_pearson_chi_square_loses_a_degree_of_freedom_to_its_total(is_horizontal):
    def compute_residuals(x):
        p, q, r = *x, 1 - x.sum()
        expected = 521 * np.array([p * p + 2 * p * r, q * q + 2 * q * r, r * r, 2 * p * q])
        return (BLOOD_GROUPS - expected) / np.sqrt(expected)

    counts, shares, terms = (
        ("A3:D3", "A4 B4 C4 D4", "A5:D5") if is_horizontal else ("A3:A6", "B3 B4 B5 B6", "C3:C6")
    )
    formulas = ["=A1^2+2*A1*C1", "=B1^2+2*B1*C1", "=C1^2", "=2*A1*B1"]
    cells = {"A1:B1": [0.3, 0.1], "C1": "=1-A1-B1", counts: BLOOD_GROUPS, "H1": f"=SUM({terms})"}
    cells |= dict(zip(shares.split(), formulas, strict=True))
    cells[terms] = f"=(A3-521*{shares[:2]})^2/(521*{shares[:2]})"
    statistics = fit_with_statistics(cells, vary="A1:B1")
    assert_allclose(
        get_standard_errors(statistics), compute_errors(compute_residuals, [0.3, 0.1]), 1e-5
    )
    assert statistics.likelihood_metrics["degrees_of_freedom"] == 1
    assert statistics.influence is None


@pytest.mark.parametrize(
    "term",
    [
        "=IF(A3>E3,0.9*(A3-E3)^2,0.1*(A3-E3)^2)",
        "=IF(A3>E3,0.9,0.1)*(A3-E3)^2",
        "=(A3-E3)^2/(1+(A3-E3)^2)",
    ],
)
def test_a_weight_that_depends_on_the_residual_is_no_precision(term):
    assert not fit_with_statistics(build_regression_cells(CONTINUOUS, "=SUM(@F)", term)).estimates
