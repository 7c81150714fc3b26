"""Standard errors do not depend on totals rows, inactive comparisons, or constant terms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from statsmodels.tools.numdiff import approx_hess3

from sheetml.optimize import Method, SolveOptions
from tests.stats.models import (
    BINARY,
    CONTINUOUS,
    COUNTS,
    FEATURES,
    X,
    build_regression_cells,
    fit_with_statistics,
    get_standard_errors,
)

LOCAL_SOLVE = SolveOptions(Method.TRUST_EXACT, restarts=0)
SUBSTRATE = np.array([0.0, 1, 2, 4, 8, 16])
RATES = np.array(
    [[0, 2.1, 3.2, 5.3, 6.4, 8.2], [0.4, 0.7, 1.9, 2.2, 3.9, 4.1], [0, 1, 2, 2.5, 4, 4.4]]
)


def compute_rate_errors(rates):
    covariance = curve_fit(lambda x, v_max, k_m: v_max * x / (k_m + x), SUBSTRATE, rates, [5, 1])[1]
    return np.sqrt(np.diag(covariance))


@pytest.mark.parametrize(
    ("objective", "steps"),
    [
        ("=G83", ["=A3*E3-F3"]),
        ("=SUM(G83:H83)", ["=A3*E3", "=-F3"]),
        ("=G83-H83", ["=A3*E3", "=F3"]),
        ("=IF(A1>50,-1E9,G83)", ["=A3*E3-F3"]),
        ("=MAX(G83,-1E9)", ["=IF(F3>0,A3*LN(F3)-F3,-1E9)"]),
    ],
)
def test_an_objective_that_reads_a_totals_row(objective, steps):
    cells = build_regression_cells(COUNTS, objective, "=EXP(E3)", *steps) | {
        "A83:H83": "=SUM(A3:A82)"
    }
    model = sm.Poisson(COUNTS, X)
    assert_allclose(
        get_standard_errors(fit_with_statistics(cells, "maximize", solve_options=LOCAL_SOLVE)),
        model.fit(disp=0).bse,
        1e-6,
    )
    robust = fit_with_statistics(cells, "maximize", solve_options=LOCAL_SOLVE, robust=True)
    assert_allclose(get_standard_errors(robust), model.fit(disp=0, cov_type="HC0").bse, 1e-6)


def test_totals_column_in_horizontal_layout():
    cells = {"A1:C1": 0, "A3:CB3": COUNTS, "A4:CB5": FEATURES.T, "H1": "=CC7"}
    cells |= {"A6:CB6": "=$A$1+$B$1*A4+$C$1*A5", "A7:CB7": "=A3*A6-EXP(A6)"}
    statistics = fit_with_statistics(cells | {"CC3:CC7": "=SUM(A3:CB3)"}, "maximize")
    assert_allclose(get_standard_errors(statistics), sm.Poisson(COUNTS, X).fit(disp=0).bse, 1e-6)


@pytest.mark.parametrize(
    "steps",
    [
        ["=IF(E3<-700,0,1/(1+EXP(-E3)))", "=LN(MAX(IF(A3=1,F3,1-F3),1E-300))"],
        ["=IF(E3<-30,-E3,LN(1+EXP(-E3)))", "=-F3-(1-A3)*E3"],
        ["=LOOKUP($B$1,{-99,99},{1,2})/(1+EXP(MIN(-E3,700)))", "=LN(IF(A3=1,F3,1-F3))"],
    ],
)
def test_a_comparison_that_cannot_change_near_the_optimum(steps):
    features, observed = FEATURES.copy(), BINARY.copy()
    features[0, 0], observed[0] = -900, 0
    statistics = fit_with_statistics(
        build_regression_cells(observed, "=SUM(@G)", *steps, features=features), "maximize"
    )
    assert_allclose(
        get_standard_errors(statistics), sm.Logit(BINARY[1:], X[1:]).fit(disp=0).bse, 1e-5
    )


def test_bootstrap_refits_huber_loss():
    cells = build_regression_cells(
        CONTINUOUS, "=SUM(@G)", "=A3-E3", "=IF(ABS(F3)<=1,F3^2/2,ABS(F3)-0.5)"
    )
    resamples = fit_with_statistics(cells, bootstrap=3).bootstrap_estimates
    assert len(resamples) == 3
    for seed, x in enumerate(resamples):
        rows = np.random.default_rng(seed).integers(80, size=80)
        assert_allclose((CONTINUOUS - X @ x).clip(-1, 1)[rows] @ X[rows], 0, atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "term"),
    [
        ("=SUM(E3:E10)", "=IF(C3=0,0,(B3-D3)^2)"),
        ("=SUMSQ(E3:E10)", "=C3*(B3-D3)"),
        ("=SUMSQ(E3:E10)", "=C3*B3-C3*D3"),
    ],
)
def test_an_origin_row_is_an_observation_but_blank_and_flagged_rows_are_not(objective, term):
    cells = {"A1:B1": [5, 1], "A3:A9": [*SUBSTRATE, 3], "B3:B9": [*RATES[0], 9], "H1": objective}
    cells |= {"C3:C10": [1] * 6 + [0, 1], "D3:D10": "=$A$1*A3/($B$1+A3)", "E3:E10": term}
    statistics = fit_with_statistics(cells, vary="A1:B1")
    assert_allclose(get_standard_errors(statistics), compute_rate_errors(RATES[0]), 1e-4)
    assert statistics.likelihood_metrics["observations"] == 6


@pytest.mark.parametrize("rates", RATES[:2])
def test_a_row_whose_formula_reads_no_variable_is_an_observation(rates):
    cells = {"A1:B1": [5, 1], "A3:A8": SUBSTRATE, "B3:B8": rates, "H1": "=SUM(C3:C8)"}
    cells |= {"C3": "=B3^2", "C4:C8": "=(B4-$A$1*A4/($B$1+A4))^2"}
    assert_allclose(
        get_standard_errors(fit_with_statistics(cells, vary="A1:B1")),
        compute_rate_errors(rates),
        1e-4,
    )


@pytest.mark.parametrize("objective", ["=SUM(K1:K2)", "=K1+K2"])
def test_an_objective_that_adds_subtotals(objective):
    cells = build_regression_cells(COUNTS, objective, "=A3*E3-EXP(E3)") | {
        "K1": "=SUM(F3:F30)",
        "K2": "=SUM(F31:F82)",
    }
    expected = sm.Poisson(COUNTS, X).fit(disp=0, cov_type="HC0").bse
    assert_allclose(
        get_standard_errors(statistics := fit_with_statistics(cells, "maximize", robust=True)),
        expected,
        1e-6,
    )
    assert statistics.kind == "likelihood"


@pytest.mark.parametrize("last_row", [8, 50])
def test_an_array_formula_counts_its_origin_row_and_no_blank_row(last_row):
    x, y = f"A3:A{last_row}", f"B3:B{last_row}"
    cells = {"A1:B1": [5, 1], "A3:A8": SUBSTRATE[::-1], "B3:B8": RATES[0, ::-1]}
    statistics = fit_with_statistics(
        cells | {"H1": f"=SUMPRODUCT(({y}-A1*{x}/(B1+{x}))^2)"}, vary="A1:B1"
    )
    assert_allclose(get_standard_errors(statistics), compute_rate_errors(RATES[0]), 1e-4)


def test_first_forecast_that_copies_its_observation_is_not_counted():
    cells = {"A1": 0.5, "A3:A82": CONTINUOUS.cumsum(), "B3": "=A3", "B4:B82": "=B3+$A$1*(A3-B3)"}
    statistics = fit_with_statistics(cells | {"H1": "=SUMXMY2(A3:A82,B3:B82)"}, vary="A1")
    assert statistics.likelihood_metrics["observations"] == 79


@pytest.mark.parametrize(
    "prediction",
    [
        "=INDEX($A$1:$C$1,C3)*A3/(INDEX($D$1:$F$1,C3)+A3)",
        "=SUMPRODUCT((C3={1,2,3})*$A$1:$C$1)*A3/(SUMPRODUCT((C3={1,2,3})*$D$1:$F$1)+A3)",
    ],
)
def test_each_of_several_fits_keeps_its_own_origin_row(prediction):
    columns = np.column_stack([SUBSTRATE.repeat(3), RATES.T.ravel(), np.tile([1, 2, 3], 6)])
    cells = {"A1:F1": 3, "A3:C20": columns, "D3:D20": prediction, "H1": "=SUMXMY2(B3:B20,D3:D20)"}
    expected = np.transpose([compute_rate_errors(rates) for rates in RATES]).ravel()
    assert_allclose(get_standard_errors(fit_with_statistics(cells, vary="A1:F1")), expected, 1e-4)


@pytest.mark.parametrize(
    ("sense", "objective", "term"),
    [
        ("maximize", "=SUM(H4:H62)", "=LN(NORM.DIST(A4,F3,SQRT(D4),FALSE))"),
        ("maximize", "=-SUM(H4:H62)/2", "=LN(2*PI()*D4)+C4^2/D4"),
        ("minimize", "=SUM(H4:H62)", "=LN(D4)+C4*C4/D4"),
    ],
)
def test_kalman_filter_likelihood_matches_numerical_hessian(sense, objective, term):
    rng = np.random.default_rng(4)
    series = rng.normal(size=60).cumsum() + rng.normal(0, 2, 60)

    def compute_loss(x):
        level, variance, loss = series[0], x[0], 0
        for value in series[1:]:
            total = variance + x.sum()
            loss += (np.log(total) + (value - level) ** 2 / total) / 2
            gain = 1 - x[0] / total
            level, variance = level + gain * (value - level), gain * x[0]
        return loss

    cells = {"A1:B1": 2, "A3:A62": series, "F3": "=A3", "G3": "=A1", "H1": objective}
    steps = ["=G3+$B$1", "=A4-F3", "=B4+$A$1", "=B4/D4", "=F3+E4*C4", "=B4*(1-E4)", term]
    cells |= {f"{c}4:{c}62": step for c, step in zip("BCDEFGH", steps, strict=True)}
    statistics = fit_with_statistics(cells, sense, "A1:B1>=0", vary="A1:B1")
    hessian = approx_hess3(
        np.array([estimate.value for estimate in statistics.estimates]), compute_loss
    )
    assert_allclose(get_standard_errors(statistics), np.diag(np.linalg.inv(hessian)) ** 0.5, 1e-4)


def test_moving_average_likelihood_matches_numerical_hessian():
    series = np.convolve(np.random.default_rng(6).normal(size=61), [1, 0.5], "valid")

    def compute_loss(x):
        error, loss = 0, 0
        for value in series:
            error = value - x[0] * error
            loss += np.log(x[1]) + (error / x[1]) ** 2 / 2
        return loss

    cells = {"A1:B1": [0, 1], "A3:A62": series, "B3:B62": "=A3-$A$1*B2", "H1": "=SUM(C3:C62)"}
    statistics = fit_with_statistics(cells | {"C3:C62": "=2*LN($B$1)+(B3/$B$1)^2"}, vary="A1:B1")
    hessian = approx_hess3(
        np.array([estimate.value for estimate in statistics.estimates]), compute_loss
    )
    assert_allclose(get_standard_errors(statistics), np.diag(np.linalg.inv(hessian)) ** 0.5, 1e-4)


def test_declared_scale_that_contradicts_the_formulas_is_reported():
    cells = build_regression_cells(COUNTS, "=-2*SUM(@F)", "=A3*E3-EXP(E3)")
    assert (
        "1.41 times as large" in fit_with_statistics(cells, objective_is="log-likelihood").notes[0]
    )
