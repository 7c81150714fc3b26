"""Standard errors against statsmodels, for each model in several formulations."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats as scipy_stats
from scipy.optimize import curve_fit
from statsmodels.tools.numdiff import approx_hess

from sheetml import stats
from sheetml.grid import Area, Cell, Values
from sheetml.optimize import solve
from sheetml.stats.inference.estimates import compute_critical_value
from tests.optimize.fitting import build_problem
from tests.stats.models import (
    BINARY,
    CONTINUOUS,
    COUNTS,
    FEATURES,
    ROW_COUNT,
    SUCCESSES,
    TRIALS,
    WEIGHTS,
    X,
    build_regression_cells,
    fit_with_statistics,
    get_standard_errors,
)

LOGISTIC = "=1/(1+EXP(-E3))"
BERNOULLI = "=A3*LN(F3)+(1-A3)*LN(1-F3)"
STABLE_BERNOULLI = "=A3*E3-MAX(E3,0)-LN(1+EXP(-ABS(E3)))"
TEXT_LABELS = np.where(BINARY == 1, "yes", "no").tolist()


def assert_matches_statsmodels(statistics, expected, likelihood=True):
    assert statistics.estimates, statistics.notes
    assert_allclose([estimate.value for estimate in statistics.estimates], expected.params, 1e-6)
    assert_allclose(get_standard_errors(statistics), expected.bse, 1e-6)
    assert_allclose([estimate.p_value for estimate in statistics.estimates], expected.pvalues, 1e-3)
    assert_allclose(
        [estimate.interval for estimate in statistics.estimates], expected.conf_int(), 1e-5
    )
    covariance = expected.cov_params() / np.outer(expected.bse, expected.bse)
    assert_allclose(statistics.correlations, covariance, atol=1e-6)
    if likelihood:
        assert statistics.likelihood_metrics["log_likelihood"] == approx(expected.llf)
        assert statistics.likelihood_metrics["aic"] == approx(expected.aic)


@pytest.mark.parametrize(
    ("sense", "formulas"),
    [
        ("minimize", ["=SUM(@F)", "=(A3-E3)^2"]),
        ("minimize", ["=SUMXMY2(@A,@E)"]),
        ("minimize", ["=AVERAGE(@G)", "=E3-A3", "=F3*F3"]),
        ("minimize", ["=SQRT(SUMSQ(@F)/COUNT(@F))", "=A3-E3"]),
        ("minimize", ["=SUMPRODUCT((@A-A1-B1*@B-C1*@C)^2)/2"]),
        ("maximize", ["=1-SUM(F:F)/DEVSQ(@A)", "=POWER(A3-E3,2)"]),
    ],
)
def test_least_squares_matches_ols(sense, formulas):
    statistics, expected = (
        fit_with_statistics(build_regression_cells(CONTINUOUS, *formulas), sense),
        sm.OLS(CONTINUOUS, X).fit(),
    )
    assert_matches_statsmodels(statistics, expected)
    assert statistics.likelihood_metrics["bic"] == approx(expected.bic)
    assert statistics.likelihood_metrics["residual_std_error"] == approx(expected.scale**0.5)
    assert statistics.get_metrics()["train"]["r2"] == approx(expected.rsquared)
    assert_allclose(
        statistics.influence.cooks_distances[-ROW_COUNT:],
        expected.get_influence().cooks_distance[0],
    )


@pytest.mark.parametrize(
    "formulas",
    [
        ["=SUM(@F)", "=D3*(A3-E3)^2"],
        ["=SUMPRODUCT(@D,@F)/SUM(@D)", "=(A3-E3)^2"],
        ["=SUMSQ(@G)", "=1/SQRT(D3)", "=(A3-E3)/F3"],
    ],
)
def test_weighted_least_squares_matches_wls(formulas):
    statistics = fit_with_statistics(build_regression_cells(CONTINUOUS, *formulas))
    assert_matches_statsmodels(
        statistics, sm.WLS(CONTINUOUS, X, WEIGHTS).fit(), likelihood="SUMSQ" not in formulas[0]
    )
    assert_allclose(statistics.pairing.train.observed, CONTINUOUS)


def test_a_chi_square_has_a_known_variance():
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUM(@F)", "=D3*(A3-E3)^2"), objective_is="chi-square"
    )
    assert_matches_statsmodels(
        statistics, sm.WLS(CONTINUOUS, X, WEIGHTS).fit(cov_type="fixed scale"), False
    )


@pytest.mark.parametrize(
    ("observed", "sense", "formulas"),
    [
        (BINARY, "maximize", ["=SUM(@G)", LOGISTIC, BERNOULLI]),
        (BINARY, "maximize", ["=SUM(@H)", LOGISTIC, "=F3^A3*(1-F3)^(1-A3)", "=LOG(G3)"]),
        (BINARY, "minimize", ["=-2*SUM(@G)", LOGISTIC, "=LN(IF(A3=1,F3,1-F3))"]),
        (BINARY, "minimize", ["=-AVERAGE(@G)", LOGISTIC, "=IF(A3=1,LOG(F3,2),LOG(1-F3,2))"]),
        (BINARY, "maximize", ["=SUMPRODUCT(@A,LN(@F))+SUMPRODUCT(1-@A,LN(1-@F))", LOGISTIC]),
        (BINARY, "maximize", ["=SUM(@G)", LOGISTIC, STABLE_BERNOULLI]),
        (BINARY, "maximize", ["=SUM(@G)", LOGISTIC, "=LN(MAX(IF(A3=1,F3,1-F3),1E-15))"]),
        (BINARY, "minimize", ["=SUM(@F)/7", "=LN(1+EXP(E3))-A3*E3"]),
        (BINARY, "maximize", ["=SUM(@G)", LOGISTIC, "=LN(BINOM.DIST(A3,1,F3,FALSE))"]),
        (BINARY, "maximize", ["=LN(PRODUCT(@G))", LOGISTIC, "=IF(A3=1,F3,1-F3)"]),
        (BINARY, "minimize", ["=-2*LOG(PRODUCT(@G))", LOGISTIC, "=F3^A3*(1-F3)^(1-A3)"]),
        (BINARY, "maximize", ["=PRODUCT(@G)", LOGISTIC, "=IF(A3=1,F3,1-F3)"]),
        (BINARY * 2 - 1, "minimize", ["=AVERAGE(@F)", "=LN(1+EXP(-A3*E3))"]),
        (TEXT_LABELS, "maximize", ["=SUM(@G)", LOGISTIC, '=LN(IF(A3="yes",F3,1-F3))']),
        (TEXT_LABELS, "maximize", ["=SUM(@F)", '=(A3="yes")*E3-LN(1+EXP(E3))']),
    ],
)
def test_logit_matches_statsmodels(observed, sense, formulas):
    statistics, expected = (
        fit_with_statistics(build_regression_cells(observed, *formulas), sense),
        sm.Logit(BINARY, X).fit(disp=0),
    )
    assert_matches_statsmodels(statistics, expected)
    assert statistics.likelihood_metrics["bic"] == approx(expected.bic)
    assert_allclose(statistics.pairing.train.predicted, expected.predict(), 1e-6)
    assert statistics.pairing.train.labels[1] in (1, "yes")
    glm = sm.GLM(BINARY, X, sm.families.Binomial()).fit()
    assert_allclose(
        statistics.influence.cooks_distances, glm.get_influence().cooks_distance[0], 1e-4
    )


@pytest.mark.parametrize(
    ("sense", "formulas"),
    [
        ("maximize", ["=SUM(@G)", "=NORM.S.DIST(E3,TRUE)", BERNOULLI]),
        ("maximize", ["=SUM(@F)", "=LN(NORMSDIST((2*A3-1)*E3))"]),
        ("minimize", ["=-2*SUM(@F)", "=IF(A3=1,LOG10(NORMSDIST(E3)),LOG10(NORMSDIST(-E3)))"]),
    ],
)
def test_probit_matches_statsmodels(sense, formulas):
    assert_matches_statsmodels(
        fit_with_statistics(build_regression_cells(BINARY, *formulas), sense),
        sm.Probit(BINARY, X).fit(disp=0),
    )


@pytest.mark.parametrize(
    ("sense", "formulas"),
    [
        ("maximize", ["=SUM(@G)", "=EXP(E3)", "=LN(POISSON.DIST(A3,F3,FALSE))"]),
        ("maximize", ["=SUM(@G)", "=EXP(E3)", "=A3*LN(F3)-F3"]),
        ("maximize", ["=LN(PRODUCT(@G))", "=EXP(E3)", "=POISSON.DIST(A3,F3,FALSE)"]),
        ("maximize", ["=SUM(@G)", "=EXP(E3)", "=A3*E3-F3-LN(FACT(A3))"]),
        ("minimize", ["=-2*AVERAGE(@G)", "=EXP(E3)", "=A3*E3-F3-GAMMALN(A3+1)"]),
        ("minimize", ["=2*SUM(@G)", "=EXP(E3)", "=IF(A3>0,A3*LN(A3/F3),0)-(A3-F3)"]),
    ],
)
def test_poisson_matches_statsmodels(sense, formulas):
    statistics, expected = (
        fit_with_statistics(build_regression_cells(COUNTS, *formulas), sense),
        sm.Poisson(COUNTS, X).fit(disp=0),
    )
    assert_matches_statsmodels(statistics, expected)
    assert_allclose(statistics.pairing.train.predicted, expected.predict(), 1e-6)


@pytest.mark.parametrize(
    ("observed", "sense", "formulas"),
    [
        (SUCCESSES, "maximize", ["=SUM(@G)", LOGISTIC, "=A3*LN(F3)+(D3-A3)*LN(1-F3)"]),
        (SUCCESSES, "maximize", ["=SUM(@G)", LOGISTIC, "=LN(BINOM.DIST(A3,D3,F3,FALSE))"]),
        (SUCCESSES, "minimize", ["=-2*SUM(@F)", "=A3*E3-D3*LN(1+EXP(E3))"]),
        (SUCCESSES, "maximize", ["=SUM(@G)", LOGISTIC, "=LOG(F3^A3*(1-F3)^(D3-A3))"]),
        (SUCCESSES / TRIALS, "maximize", ["=SUMPRODUCT(@D,@G)/SUM(@D)", LOGISTIC, BERNOULLI]),
    ],
)
def test_binomial_counts_match_glm(observed, sense, formulas):
    statistics = fit_with_statistics(
        build_regression_cells(observed, *formulas, weights=TRIALS), sense
    )
    outcome_counts = np.column_stack([SUCCESSES, TRIALS - SUCCESSES])
    assert_matches_statsmodels(
        statistics, sm.GLM(outcome_counts, X, sm.families.Binomial()).fit(tol=1e-12), False
    )


@pytest.mark.parametrize(
    ("observed", "formulas"),
    [
        (BINARY, ["=SUMPRODUCT(@D,@G)", LOGISTIC, BERNOULLI]),
        (BINARY, ["=SUMPRODUCT(@D,@G)/SUM(@D)", LOGISTIC, STABLE_BERNOULLI]),
        (TEXT_LABELS, ["=SUM(@G)", LOGISTIC, '=D3*((A3="yes")*E3-LN(1+EXP(E3)))']),
    ],
)
def test_frequency_weights_equal_repeated_rows(observed, formulas):
    rows = np.repeat(np.arange(ROW_COUNT), WEIGHTS.astype(int))
    model, cells = sm.Logit(BINARY[rows], X[rows]), build_regression_cells(observed, *formulas)
    statistics = fit_with_statistics(cells, "maximize")
    assert_matches_statsmodels(statistics, expected := model.fit(disp=0))
    assert "column D is taken to count observations" in statistics.notes[0]
    assert statistics.likelihood_metrics["bic"] == approx(expected.bic)
    assert_allclose(statistics.pairing.train.confusion_matrix.counts, expected.pred_table())
    robust = fit_with_statistics(cells, "maximize", robust=True)
    assert_allclose(get_standard_errors(robust), model.fit(disp=0, cov_type="HC0").bse, 1e-6)


@pytest.mark.parametrize(
    "formulas",
    [
        ["=SUM(@F)", "=LN(NORM.DIST(A3,E3,$D$1,FALSE))"],
        ["=SUM(@G)", "=A3-E3", "=-LN($D$1^2)-F3^2/$D$1^2"],
        [f"=-{ROW_COUNT}*LN(D1)-SUMSQ(@F)/(2*D1^2)", "=A3-E3"],
    ],
)
def test_normal_likelihood_matches_closed_form(formulas):
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, *formulas) | {"D1": 1}, "maximize", vary="A1:D1"
    )
    expected = sm.OLS(CONTINUOUS, X).fit()
    sigma = (expected.ssr / ROW_COUNT) ** 0.5
    expected_errors = [*expected.bse * (1 - 3 / ROW_COUNT) ** 0.5, sigma / (2 * ROW_COUNT) ** 0.5]
    assert get_standard_errors(statistics) == approx(expected_errors)
    assert statistics.likelihood_metrics["log_likelihood"] == approx(expected.llf)


def test_density_with_known_variance_proves_its_scale():
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUM(@F)", "=LOG(NORM.DIST(A3,E3,2,FALSE))"), "maximize"
    )
    assert_allclose(get_standard_errors(statistics), 2 * np.diag(np.linalg.inv(X.T @ X)) ** 0.5)


def test_tobit_matches_numerical_hessian():
    term = "=IF(A3>0,LN(NORM.DIST(A3,E3,$D$1,FALSE)),LN(NORMSDIST(-E3/$D$1)))"
    cells = build_regression_cells(np.maximum(CONTINUOUS, 0), "=-2*SUM(@F)", term) | {"D1": 1}
    statistics = fit_with_statistics(cells, vary="A1:D1")

    def likelihood(x):
        normal = scipy_stats.norm(X @ x[:3], x[3])
        return np.where(CONTINUOUS > 0, normal.logpdf(CONTINUOUS), normal.logcdf(0)).sum()

    hessian = approx_hess(
        np.array([estimate.value for estimate in statistics.estimates]), likelihood
    )
    assert_allclose(get_standard_errors(statistics), np.diag(np.linalg.inv(-hessian)) ** 0.5, 1e-4)


def test_positive_class_follows_the_indicator_formula():
    steps = LOGISTIC, '=IF(A3="died",1,0)', "=G3*LN(F3)+(1-G3)*LN(1-F3)"
    cells = build_regression_cells(
        np.where(BINARY == 1, "died", "lived").tolist(), "=SUM(@H)", *steps
    )
    predictions = fit_with_statistics(cells, "maximize").pairing.train
    assert predictions.labels == ["lived", "died"]
    assert_allclose(
        predictions.confusion_matrix.counts, sm.Logit(BINARY, X).fit(disp=0).pred_table()
    )


def test_rows_with_placeholder_text_are_excluded():
    cells = build_regression_cells(
        [*BINARY[:-1], "n/a"], "=-SUM(@G)", LOGISTIC, f"=IFERROR({BERNOULLI[1:]},0)"
    )
    assert_matches_statsmodels(
        statistics := fit_with_statistics(cells), sm.Logit(BINARY[:-1], X[:-1]).fit(disp=0)
    )
    assert list(statistics.get_metrics()) == ["train"]
    statistics = fit_with_statistics(
        build_regression_cells([*CONTINUOUS[:-2], None, "n/a"], "=SUMXMY2(@A,@E)")
    )
    assert_matches_statsmodels(statistics, expected := sm.OLS(CONTINUOUS[:-2], X[:-2]).fit())
    assert statistics.get_metrics()["train"]["r2"] == approx(expected.rsquared)


def test_censored_exponential_matches_closed_form():
    times, is_event = np.exp(CONTINUOUS / 2), (np.arange(ROW_COUNT) % 5 == 2) * 1.0
    cells = build_regression_cells(times, "=SUM(@F)", "=D3*LN($A$1)-$A$1*A3", weights=is_event) | {
        "A1": 1
    }
    statistics = fit_with_statistics(cells, "maximize", vary="A1")
    assert get_standard_errors(statistics) == approx([is_event.sum() ** 0.5 / times.sum()])


def test_multinomial_logit_with_choose_matches_statsmodels():
    classes = 1.0 + BINARY + (CONTINUOUS > 1)
    term = "=LN(CHOOSE(A3,1,F3,G3)/(1+F3+G3))"
    cells = build_regression_cells(
        classes, "=SUM(@H)", "=EXP($A$1+$B$1*B3)", "=EXP($C$1+$D$1*B3)", term
    )
    expected = sm.MNLogit(classes, X[:, :2]).fit(disp=0)
    assert_allclose(
        get_standard_errors(fit_with_statistics(cells, "maximize", vary="A1:D1")),
        expected.bse.T.ravel(),
        1e-6,
    )


@pytest.mark.parametrize("is_logit", [False, True])
def test_robust_and_clustered_errors_match_statsmodels(is_logit):
    cells, model = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)"), sm.OLS(CONTINUOUS, X)
    options = {"use_t": True}
    if is_logit:
        cells, model = (
            build_regression_cells(BINARY, "=-SUM(@G)", LOGISTIC, BERNOULLI),
            sm.Logit(BINARY, X),
        )
        options = {"disp": 0}
    kind = "HC0" if is_logit else "HC1"
    assert_matches_statsmodels(
        fit_with_statistics(cells, robust=True), model.fit(cov_type=kind, **options)
    )
    groups = {"groups": WEIGHTS.astype(int), "use_correction": not is_logit}
    expected = model.fit(cov_type="cluster", cov_kwds=groups, **options)
    statistics = fit_with_statistics(cells, cluster_by="D3:D82")
    if is_logit:
        assert_allclose(get_standard_errors(statistics), expected.bse * (5 / 4) ** 0.5, 1e-6)
    else:
        assert_matches_statsmodels(statistics, expected)


def test_huber_loss_has_robust_errors_and_absolute_loss_has_none():
    huber = "=IF(ABS(F3)<=1,F3^2/2,ABS(F3)-0.5)"
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUM(@G)", "=A3-E3", huber), robust=True
    )
    residuals = CONTINUOUS - X @ [estimate.value for estimate in statistics.estimates]
    scores = X * residuals.clip(-1, 1)[:, None] @ np.linalg.inv(X.T * (abs(residuals) <= 1) @ X)
    assert_allclose(get_standard_errors(statistics), np.linalg.norm(scores, axis=0))
    assert (
        "not differentiable"
        in fit_with_statistics(
            build_regression_cells(CONTINUOUS, "=SUM(@F)", "=ABS(A3-E3)"), robust=True
        ).notes[0]
    )


def test_coefficient_influence_matches_dfbeta():
    statistics = fit_with_statistics(
        build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)"), influence=True
    )
    expected = sm.OLS(CONTINUOUS, X).fit().get_influence()
    assert_allclose(statistics.influence.coefficient_changes, expected.dfbeta, atol=1e-10)
    assert (
        statistics.influence.find_most_influential(3).tolist()
        == np.argsort(-expected.cooks_distance[0])[:3].tolist()
    )


def test_delta_method_for_odds_ratio_and_contrast():
    cells = build_regression_cells(BINARY, "=SUM(@G)", LOGISTIC, BERNOULLI) | {
        "K1": "=EXP(B1)",
        "L1": "=B1-C1",
    }
    ratio, difference = fit_with_statistics(cells, "maximize", interval=["K1:L1"]).derived_estimates
    expected = sm.Logit(BINARY, X).fit(disp=0)
    assert ratio.std_error == approx(np.exp(expected.params[1]) * expected.bse[1])
    assert difference.interval == approx(tuple(expected.t_test([0, 1, -1]).conf_int()[0]))


def test_95_percent_intervals_cover_about_95_percent():
    rng, is_covered, truth, x = np.random.default_rng(1), [], np.array([0.5, 0.4, -0.3]), X[:10]
    cells = build_regression_cells(
        CONTINUOUS[:10], "=SUM(@F)", "=(A3-EXP(E3))^2", weights=1, features=FEATURES[:10]
    )
    calculator, problem = build_problem(cells, "minimize H1", "A1:C1")
    solution = solve(calculator, problem)
    for _ in range(300):
        observed = np.exp(x @ truth) + rng.normal(0, 0.2, 10)
        best = curve_fit(lambda x, *b: np.exp(x @ b), x, observed, truth)[0]
        data = Area("S", 3, 1, 12, 1), Values(observed[:, None])
        calculator.set_values([data, *problem.build_assignments(best)])
        statistics = stats.compute_statistics(calculator, solution, stats.StatisticsRequest())
        is_covered += [
            estimate.interval[0] < b < estimate.interval[1]
            for estimate, b in zip(statistics.estimates, truth, strict=True)
        ]
    assert 0.93 < np.mean(is_covered) < 0.97


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3.5, 30, 1e6, np.inf])
def test_p_value_and_critical_value_match_students_t(degrees_of_freedom):
    for t in (0, 1e-4, 0.5, 1.7, 4, 25):
        estimate = stats.Estimate(Cell("S", 1, 1), t, 1.0, degrees_of_freedom)
        assert estimate.p_value == approx(2 * scipy_stats.t.sf(t, degrees_of_freedom), 1e-7, 0)
    for level in (0.5, 0.95, 0.9999):
        assert compute_critical_value(level, degrees_of_freedom) == approx(
            scipy_stats.t.ppf((1 + level) / 2, degrees_of_freedom)
        )
