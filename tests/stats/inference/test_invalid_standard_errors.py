"""Where the usual standard error would be wrong, there is the right one or none."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from statsmodels.tools.numdiff import approx_hess

from sheetml.errors import SheetmlError
from tests.stats.models import (
    BINARY,
    CONTINUOUS,
    FEATURES,
    ROW_COUNT,
    WEIGHTS,
    X,
    build_regression_cells,
    fit_with_statistics,
    get_standard_errors,
)

LOGISTIC, BERNOULLI = "=1/(1+EXP(-E3))", "=A3*LN(F3)+(1-A3)*LN(1-F3)"
SQUARES = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)")


@pytest.mark.parametrize(
    ("observed", "formulas", "weights"),
    [
        (CONTINUOUS, ["=SUM(@F)", "=LN(1+(A3-E3)^2)"], WEIGHTS),
        (CONTINUOUS, ["=SUM(@F)", "=-LN(2*EXP(-((A3-E3)^2)/50))"], WEIGHTS),
        (CONTINUOUS, ["=SUM(@F)", "=LN(COSH(A3-E3))"], WEIGHTS),
        (CONTINUOUS, ["=-SUM(@F)", "=LN(1+0.01*(A3-0.5)*E3)"], WEIGHTS),
        (BINARY, ["=SUM(@F)", "=EXP(-(2*A3-1)*E3)"], WEIGHTS),
        (BINARY, ["=-SUM(@G)", LOGISTIC, "=3*A3*LN(F3)+(1-A3)*LN(1-F3)"], WEIGHTS),
        (BINARY, ["=-SUMPRODUCT(@D,@G)", LOGISTIC, BERNOULLI], WEIGHTS / WEIGHTS.sum()),
        (BINARY * 0.5 + 0.2, ["=-SUM(@G)", LOGISTIC, BERNOULLI], WEIGHTS),
    ],
)
def test_unproven_scale_gives_no_standard_errors(observed, formulas, weights):
    statistics = fit_with_statistics(build_regression_cells(observed, *formulas, weights=weights))
    assert not statistics.estimates
    assert "--objective-is" in statistics.notes[0]


def test_declared_kind_sets_the_scale():
    cells = build_regression_cells(CONTINUOUS, "=SUM(@F)", "=-LN(2*EXP(-((A3-E3)^2)/50))")
    statistics = fit_with_statistics(cells, objective_is="log-likelihood")
    assert_allclose(get_standard_errors(statistics), 5 * np.diag(np.linalg.inv(X.T @ X)) ** 0.5)
    assert_allclose(
        get_standard_errors(fit_with_statistics(cells, objective_is="deviance")),
        np.array(get_standard_errors(statistics)) * 2**0.5,
    )
    assert_allclose(
        get_standard_errors(fit_with_statistics(cells, robust=True)),
        sm.OLS(CONTINUOUS, X).fit().HC0_se,
    )
    with pytest.raises(SheetmlError, match="do not add up squares"):
        fit_with_statistics(cells, objective_is="squares")


def fit_garch(term, squares):
    rng, returns, variance = np.random.default_rng(3), np.zeros(400), 1.0
    for day in range(400):
        returns[day] = rng.normal() * variance**0.5
        variance = 0.2 + 0.25 * returns[day] ** 2 + 0.55 * variance
    cells = {"A1:C1": [0.2, 0.2, 0.5], "H1": "=SUM(D3:D402)", "A3:A402": returns, "C3": 1}
    cells |= {"B3:B402": squares or returns**2, "C4:C402": "=$A$1+$B$1*B3+$C$1*C3", "D3:D402": term}
    return fit_with_statistics(cells, "maximize", "A1:C1>=0.001"), returns


@pytest.mark.parametrize(
    "term", ["=-LN(C3)-A3^2/C3", "=-LN(C3)-B3/C3", "=-(LN(2*PI()*C3)+B3/C3)/2"]
)
def test_garch_scale_is_identified_with_or_without_factor_one_half(term):
    statistics, returns = fit_garch(term, "=A3^2")

    def compute_log_likelihood(x):
        variances = [1.0]
        for previous_return in returns[:-1]:
            variances.append(x @ [1, previous_return**2, variances[-1]])
        return -np.sum(np.log(2 * np.pi * np.array(variances)) + returns**2 / variances) / 2

    best = np.array([estimate.value for estimate in statistics.estimates])
    assert_allclose(
        get_standard_errors(statistics),
        np.diag(np.linalg.inv(-approx_hess(best, compute_log_likelihood))) ** 0.5,
        1e-4,
    )
    assert statistics.likelihood_metrics["log_likelihood"] == approx(compute_log_likelihood(best))


def test_squared_returns_pasted_as_values_prove_no_scale():
    assert not fit_garch("=-LN(C3)-B3/C3", None)[0].estimates


@pytest.mark.parametrize(
    "cells",
    [
        build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+2*SUMSQ(B1:C1)"),
        build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+(B1-1)^2"),
        build_regression_cells(CONTINUOUS, "=SUM(@F)", "=(A3-E3)^2+0.1*$B$1^2"),
        build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+ABS(B1)+ABS(C1)"),
        build_regression_cells(BINARY, "=SUMSQ(B1:C1)/2-SUM(@G)", LOGISTIC, BERNOULLI),
    ],
)
def test_penalized_fit_has_no_standard_errors(cells):
    statistics = fit_with_statistics(cells, robust=True)
    assert not statistics.estimates
    assert "penalty" in statistics.notes[0]
    assert statistics.get_metrics()["train"]


def test_zero_penalty_is_ignored():
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+K1*SUMSQ(B1:C1)") | {"K1": 0}
    )
    assert_allclose(get_standard_errors(statistics), sm.OLS(CONTINUOUS, X).fit().bse)


def test_coefficient_at_bound_has_no_standard_error():
    statistics = fit_with_statistics(SQUARES, "minimize", "C1>=0")
    assert statistics.estimates[2].missing_reason == "at a bound"
    assert_allclose(get_standard_errors(statistics)[:2], sm.OLS(CONTINUOUS, X[:, :2]).fit().bse)


def test_coefficients_in_active_inequality_have_no_standard_errors():
    statistics = fit_with_statistics(SQUARES | {"K1": "=B1+C1"}, "minimize", "K1>=2")
    assert [estimate.missing_reason for estimate in statistics.estimates] == [
        "",
        *["in an active constraint"] * 2,
    ]


def test_equality_constraint_reduces_the_rank():
    statistics = fit_with_statistics(SQUARES | {"K1": "=B1+C1"}, "minimize", "K1=0")
    expected = sm.OLS(CONTINUOUS, np.column_stack([X[:, 0], X[:, 1] - X[:, 2]])).fit()
    assert_allclose(get_standard_errors(statistics), expected.bse[[0, 1, 1]])
    assert statistics.likelihood_metrics["aic"] == approx(expected.aic)


@pytest.mark.parametrize("is_logit", [False, True])
def test_collinear_coefficients_are_not_identified_but_their_sum_is(is_logit):
    formulas = ["=-SUM(@G)", LOGISTIC, BERNOULLI] if is_logit else ["=SUMXMY2(@A,@E)"]
    cells = build_regression_cells(BINARY, *formulas, features=FEATURES[:, [0, 0]]) | {
        "K1": "=B1+C1"
    }
    statistics = fit_with_statistics(cells, interval=["K1"])
    expected = (sm.Logit if is_logit else sm.OLS)(BINARY, X[:, :2]).fit(disp=0)
    assert [estimate.missing_reason for estimate in statistics.estimates] == [
        "",
        "not identified",
        "not identified",
    ]
    assert_allclose(
        [get_standard_errors(statistics)[0], statistics.derived_estimates[0].std_error],
        expected.bse,
    )


def test_separation_and_exact_fit_give_no_standard_errors():
    separated = fit_with_statistics(
        build_regression_cells(np.sign(FEATURES[:, 0]), "=SUM(@F)", "=LN(1+EXP(-A3*E3))")
    )
    assert not separated.estimates
    assert "not confirmed" in separated.notes[0]
    exact = fit_with_statistics(
        build_regression_cells(CONTINUOUS[:3], "=SUMXMY2(@A,@E)", weights=1, features=FEATURES[:3])
    )
    assert "no more observations" in exact.notes[0]


@pytest.mark.parametrize(
    "formulas",
    [
        ["=SUMPRODUCT(@D,@F)", "=(A3-E3)^2"],
        ["=SUMIF(@D,1,@F)", "=(A3-E3)^2"],
        ["=SUMSQ(@F)", "=D3*(A3-E3)"],
        ["=SUM(@F)", "=IF(D3=1,(A3-E3)^2,0)"],
    ],
)
def test_rows_excluded_by_a_flag_are_not_observations(formulas):
    is_training = WEIGHTS > 2
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, *formulas, weights=is_training * 1.0)
    )
    expected = sm.OLS(CONTINUOUS[is_training], X[is_training]).fit()
    assert_allclose(get_standard_errors(statistics), expected.bse)
    residuals = (CONTINUOUS - X @ expected.params)[~is_training]
    assert statistics.get_metrics()["test"]["mse"] == approx(np.mean(residuals**2))


def test_independent_fits_have_their_own_variances_and_group_means_share_one():
    is_second_group = np.arange(ROW_COUNT) >= 30
    term = "=(A3-IF(D3=1,$C$1+$D$1*B3,$A$1+$B$1*B3))^2"
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUM(@F)", term, weights=is_second_group * 1.0),
        vary="A1:D1",
    )
    expected_errors = [
        sm.OLS(CONTINUOUS[rows], X[rows, :2]).fit().bse
        for rows in (~is_second_group, is_second_group)
    ]
    assert_allclose(get_standard_errors(statistics), np.concatenate(expected_errors))
    means = build_regression_cells(
        CONTINUOUS, "=SUM(@F)", "=(A3-IF(D3=1,$B$1,$A$1))^2", weights=is_second_group * 1.0
    )
    pooled = sm.OLS(CONTINUOUS, np.column_stack([~is_second_group, is_second_group]) * 1.0).fit()
    assert_allclose(get_standard_errors(fit_with_statistics(means, vary="A1:B1")), pooled.bse)


def test_ill_conditioned_polynomial_matches_centred_fit():
    year = np.linspace(1000, 1001, ROW_COUNT)
    statistics = fit_with_statistics(
        build_regression_cells(
            CONTINUOUS, "=SUMXMY2(@A,@E)", features=np.column_stack([year, year**2])
        )
    )
    centred = sm.OLS(CONTINUOUS, np.vander(year - 1000.5, 3)).fit()
    assert get_standard_errors(statistics)[2] == approx(centred.bse[0], 1e-6)


def test_non_estimation_problem_has_no_statistics():
    cells = {"A1:C1": 1, "A2:C2": "=SQRT(A1)*COLUMN()-A1", "H1": "=SUM(A2:C2)"}
    assert not fit_with_statistics(cells, "maximize").has_content
