"""The standard regression output agrees with statsmodels, however the sheet is typed."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.stats import diagnostic_gen
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson, jarque_bera

import sheetml
from sheetml.optimize import SolveOptions
from sheetml.stats import Diagnostics
from tests.stats.models import (
    BINARY,
    CONTINUOUS,
    COUNTS,
    FEATURES,
    SUCCESSES,
    TRIALS,
    WEIGHTS,
    X,
    build_regression_cells,
    fit_with_statistics,
)

TOLERANCE = 1e-6
FLAGS = (np.arange(80) % 4 > 0) * 1.0
LOGISTIC = "=1/(1+EXP(-E3))"
BERNOULLI = "=A3*LN(F3)+(1-A3)*LN(1-F3)"


def diagnose(cells, *arguments, **keywords):
    options = SolveOptions(restarts=0)
    return fit_with_statistics(cells, *arguments, solve_options=options, **keywords).diagnostics


def list_values(diagnostics, name):
    values = (getattr(coefficient, name) for coefficient in diagnostics.coefficients.values())
    return [value for value in values if value is not None]


def assert_vifs_match(diagnostics, exog):
    expected = [variance_inflation_factor(exog, index) for index in np.flatnonzero(exog.std(0))]
    assert_allclose(list_values(diagnostics, "vif"), expected, TOLERANCE)


def assert_matches_regression(diagnostics, reference):
    regression, residual, _ = diagnostics.anova
    actual_and_expected = [
        (diagnostics.adjusted_r2, reference.rsquared_adj),
        (diagnostics.f_test.statistic, reference.fvalue),
        (diagnostics.f_test.p_value, reference.f_pvalue),
        (regression.sum_of_squares, reference.ess),
        (residual.mean_square, reference.mse_resid),
        (diagnostics.durbin_watson, durbin_watson(reference.wresid)),
        (diagnostics.jarque_bera_test.p_value, jarque_bera(reference.wresid)[1]),
    ]
    assert_allclose(*zip(*actual_and_expected, strict=True), TOLERANCE)
    assert_vifs_match(diagnostics, reference.model.exog)


def assert_matches_null_model(diagnostics, reference):
    test = diagnostics.likelihood_ratio_test
    assert_allclose(
        [diagnostics.null_log_likelihood, diagnostics.pseudo_r2, test.statistic, test.p_value],
        [reference.llnull, reference.prsquared, reference.llr, reference.llr_pvalue],
        TOLERANCE,
    )


def fit_discrete(model):
    result = model.fit(disp=0, tol=1e-12)
    result.set_null_options(method="newton", tol=1e-12)
    return result


def assert_matches_logit(diagnostics, observed, exog):
    reference = fit_discrete(sm.Logit(observed, exog))
    assert_matches_null_model(diagnostics, reference)
    assert_vifs_match(diagnostics, exog)
    for name, expected in {
        "odds_ratio": np.exp(reference.params),
        "odds_ratio_interval": np.exp(reference.conf_int()),
        "marginal_effect": reference.get_margeff().margeff,
    }.items():
        assert_allclose(list_values(diagnostics, name), expected, TOLERANCE)


@pytest.mark.parametrize(
    ("objective", "steps", "sense"),
    [
        ("=SUM(@F)", ["=(A3-E3)^2"], "minimize"),
        ("=SQRT(AVERAGE(@G))", ["=E3-A3", "=F3*F3"], "minimize"),
        ("=-2*SUMXMY2(@A,@E)", [], "maximize"),
        ("=SUMPRODUCT((@A-A1-B1*@B-C1*@C)^2)", [], "minimize"),
    ],
)
def test_ordinary_least_squares(objective, steps, sense):
    diagnostics = diagnose(build_regression_cells(CONTINUOUS, objective, *steps), sense)
    assert_matches_regression(diagnostics, sm.OLS(CONTINUOUS, X).fit())
    assert diagnostics.null_log_likelihood is None


@pytest.mark.parametrize(
    ("objective", "step"),
    [("=SUMPRODUCT(@D,@F)/SUM(@D)", "=(A3-E3)^2"), ("=SUMSQ(@F)", "=(E3-A3)*SQRT(D3)")],
)
def test_weighted_least_squares(objective, step):
    diagnostics = diagnose(build_regression_cells(CONTINUOUS, objective, step))
    assert_matches_regression(diagnostics, sm.WLS(CONTINUOUS, X, WEIGHTS).fit())


@pytest.mark.parametrize(
    ("objective", "step"),
    [("=SUMIF(@D,1,@F)", "=(A3-E3)^2"), ("=SUMSQ(@F)", "=IF(D3=1,A3-E3,0)")],
)
def test_least_squares_with_a_training_flag(objective, step):
    diagnostics = diagnose(build_regression_cells(CONTINUOUS, objective, step, weights=FLAGS))
    assert_matches_regression(diagnostics, sm.OLS(CONTINUOUS[FLAGS > 0], X[FLAGS > 0]).fit())


@pytest.mark.parametrize("objective", ["=SUMSQ(F:F)", "=SUM(G:G)", "=SUMXMY2(A2:A99,E2:E99)"])
def test_least_squares_over_columns_with_headers(objective):
    cells = build_regression_cells(CONTINUOUS, objective, "=A3-E3", "=F3^2") | {"A2:G2": "Header"}
    assert_matches_regression(diagnose(cells), sm.OLS(CONTINUOUS, X).fit())


def test_least_squares_without_an_intercept():
    diagnostics = diagnose(build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)"), vary="B1:C1")
    assert_matches_regression(diagnostics, sm.OLS(CONTINUOUS, FEATURES).fit())
    assert diagnostics.has_intercept is False


def test_robust_errors_give_a_robust_f_test():
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)")
    assert_matches_regression(
        diagnose(cells, robust=True), sm.OLS(CONTINUOUS, X).fit(cov_type="HC1")
    )
    clustered = sm.OLS(CONTINUOUS, X).fit(
        cov_type="cluster", cov_kwds={"groups": WEIGHTS.astype(int)}
    )
    assert_matches_regression(diagnose(cells, cluster_by="D3:D82"), clustered)


def test_group_means_give_a_one_way_anova():
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@F)", "=INDEX($A$1:$E$1,D3)")
    reference = sm.OLS(CONTINUOUS, np.eye(5)[WEIGHTS.astype(int) - 1]).fit()
    diagnostics = diagnose(cells | {"D1:E1": 0}, vary="A1:E1")
    assert diagnostics.f_test.p_value == pytest.approx(reference.f_pvalue, TOLERANCE)


def test_data_that_run_across():
    cells = {"A1:C1": 0, "A4:CB5": FEATURES.T, "A6:CB6": "=$A$1+$B$1*A4+$C$1*A5"}
    squares = cells | {"A3:CB3": CONTINUOUS, "H1": "=SUMXMY2(A3:CB3,A6:CB6)"}
    assert_matches_regression(diagnose(squares), sm.OLS(CONTINUOUS, X).fit())
    cells |= {"A3:CB3": BINARY, "A7:CB7": "=1/(1+EXP(-A6))", "A8:CB8": "=LN(IF(A3=1,A7,1-A7))"}
    assert_matches_logit(diagnose(cells | {"H1": "=SUM(A8:CB8)"}, "maximize"), BINARY, X)


def test_a_curve_has_no_f_test_and_no_vif():
    statistics = fit_with_statistics(build_regression_cells(COUNTS, "=SUMXMY2(@A,@F)", "=EXP(E3)"))
    residuals = COUNTS - np.exp(X @ [estimate.value for estimate in statistics.estimates])
    diagnostics = statistics.diagnostics
    assert diagnostics.adjusted_r2 == pytest.approx(
        1 - residuals @ residuals / 77 / COUNTS.var(ddof=1)
    )
    assert diagnostics.durbin_watson == pytest.approx(durbin_watson(residuals))
    assert (diagnostics.f_test, diagnostics.anova, diagnostics.coefficients) == (None, (), {})


def test_an_exact_fit_has_no_tests():
    diagnostics = diagnose(build_regression_cells(X @ [1.1, 2.3, 3.7], "=SUMXMY2(@A,@E)"))
    assert diagnostics.adjusted_r2 == pytest.approx(1)
    assert (diagnostics.f_test, diagnostics.durbin_watson) == (None, None)


@pytest.mark.parametrize("objective", ["=SUMXMY2(@A,@E)+SUMSQ(B1:C1)", "=SUMPRODUCT(ABS(@A-@E))"])
def test_other_objectives_have_no_diagnostics(objective):
    assert diagnose(build_regression_cells(CONTINUOUS, objective)) == Diagnostics()


@pytest.mark.parametrize(
    ("objective", "steps", "sense"),
    [
        ("=SUM(@G)", [LOGISTIC, BERNOULLI], "maximize"),
        ("=SUM(@G)", ["=EXP(E3)/(1+EXP(E3))", "=LOG(F3^A3*(1-F3)^(1-A3))"], "maximize"),
        ("=-2*AVERAGE(@G)", [LOGISTIC, "=LN(IF(A3=1,F3,1-F3))"], "minimize"),
        ("=SUM(@F)", ["=A3*E3-LN(1+EXP(E3))"], "maximize"),
        ("=SUMPRODUCT(@A*LN(@F)+(1-@A)*LN(1-@F))", [LOGISTIC], "maximize"),
        ("=SUM(@G)", ["=1/(1+EXP(-$A$1-$B$1*B3-$C$1*C3))", BERNOULLI], "maximize"),
        ("=SUM(@G)", ["=1/(1+EXP(E3))", BERNOULLI], "maximize"),
        ("=SUM(@G)", ["=1/(1+10^(-E3))", BERNOULLI], "maximize"),
    ],
)
def test_logit(objective, steps, sense):
    diagnostics = diagnose(build_regression_cells(BINARY, objective, *steps), sense)
    assert_matches_logit(diagnostics, BINARY, X)
    probabilities = expit(X @ sm.Logit(BINARY, X).fit(disp=0).params)
    expected = diagnostic_gen.test_chisquare_binning(
        np.column_stack([BINARY, 1 - BINARY]),
        np.column_stack([probabilities, 1 - probabilities]),
        sort_var=probabilities,
    )
    assert diagnostics.hosmer_lemeshow_test.p_value == pytest.approx(expected.pvalue, TOLERANCE)
    assert diagnostics.adjusted_r2 is None


@pytest.mark.parametrize(
    ("objective", "weights", "counts"),
    [
        ("=SUMPRODUCT(@D,@G)", WEIGHTS, WEIGHTS),
        ("=SUMIF(@D,1,@G)", FLAGS, FLAGS),
        ("=SUM(G3:G62)", WEIGHTS, np.arange(80) < 60),
    ],
)
def test_logit_with_counts_or_a_subset_of_rows(objective, weights, counts):
    cells = build_regression_cells(BINARY, objective, LOGISTIC, BERNOULLI, weights=weights)
    rows = np.repeat(np.arange(80), counts.astype(int))
    assert_matches_logit(diagnose(cells, "maximize"), BINARY[rows], X[rows])


@pytest.mark.parametrize("step", ["=A3*LN(F3)+(D3-A3)*LN(1-F3)", "=LN(BINOM.DIST(A3,D3,F3,FALSE))"])
def test_grouped_logit(step):
    cells = build_regression_cells(SUCCESSES, "=SUM(@G)", LOGISTIC, step, weights=TRIALS)
    diagnostics = diagnose(cells, "maximize")
    outcomes = np.column_stack([SUCCESSES, TRIALS - SUCCESSES])
    reference = sm.GLM(outcomes, X, sm.families.Binomial()).fit(tol=1e-12)
    assert_allclose(list_values(diagnostics, "odds_ratio"), np.exp(reference.params), TOLERANCE)
    expected = reference.null_deviance - reference.deviance
    assert diagnostics.likelihood_ratio_test.statistic == pytest.approx(expected, TOLERANCE)


def test_logit_without_an_intercept_is_not_tested_against_one():
    cells = build_regression_cells(BINARY, "=SUM(@G)", LOGISTIC, BERNOULLI)
    diagnostics = diagnose(cells, "maximize", vary="B1:C1")
    reference = fit_discrete(sm.Logit(BINARY, FEATURES))
    assert diagnostics.pseudo_r2 == pytest.approx(reference.prsquared, TOLERANCE)
    assert diagnostics.likelihood_ratio_test is None
    assert_vifs_match(diagnostics, FEATURES)


def test_probit_has_marginal_effects_but_no_odds_ratios():
    cells = build_regression_cells(BINARY, "=SUM(@G)", "=NORM.S.DIST(E3,TRUE)", BERNOULLI)
    diagnostics, reference = diagnose(cells, "maximize"), fit_discrete(sm.Probit(BINARY, X))
    assert_matches_null_model(diagnostics, reference)
    expected = reference.get_margeff().margeff
    assert_allclose(list_values(diagnostics, "marginal_effect"), expected, TOLERANCE)
    assert not list_values(diagnostics, "odds_ratio")


@pytest.mark.parametrize("step", ["=A3*LN(F3)-F3", "=LN(POISSON.DIST(A3,F3,FALSE))"])
def test_the_null_model_keeps_an_exposure(step):
    cells = build_regression_cells(COUNTS, "=SUM(@G)", "=D3*EXP(E3)", step)
    reference = fit_discrete(sm.Poisson(COUNTS, X, exposure=WEIGHTS))
    assert_matches_null_model(diagnose(cells, "maximize"), reference)


def test_the_null_model_estimates_its_own_standard_deviation():
    cells = build_regression_cells(CONTINUOUS, "=SUM(@F)", "=LN(NORM.DIST(A3,E3,$D$1,FALSE))")
    diagnostics = diagnose(cells | {"D1": 2}, "maximize", vary="A1:D1")
    expected = sm.OLS(CONTINUOUS, X).fit().compare_lr_test(sm.OLS(CONTINUOUS, X[:, :1]).fit())
    assert diagnostics.likelihood_ratio_test.p_value == pytest.approx(expected[1], TOLERANCE)
    assert diagnostics.pseudo_r2 is None


def test_multinomial_logit():
    classes = np.digitize(CONTINUOUS, [-0.5, 1.2]) * 1.0
    steps = ["=$D$1+$E$1*B3+$F$1*C3", "=LN(CHOOSE(A3+1,1,EXP(E3),EXP(F3))/(1+EXP(E3)+EXP(F3)))"]
    cells = build_regression_cells(classes, "=SUM(@G)", *steps) | {"D1:F1": 0}
    reference = fit_discrete(sm.MNLogit(classes, X))
    assert_matches_null_model(diagnose(cells, "maximize", vary="A1:F1"), reference)


def test_the_null_model_of_choice_sets_has_equal_probabilities():
    sets = np.arange(80) // 4
    chosen = np.eye(4)[CONTINUOUS.reshape(20, 4).argmax(axis=1)].ravel()
    steps = ["=EXP(E3)", "=A3*LN(F3/SUMIF($D$3:$D$82,D3,$F$3:$F$82))"]
    cells = build_regression_cells(chosen, "=SUM(@G)", *steps, weights=sets * 1.0)
    test = diagnose(cells, "maximize", vary="B1:C1").likelihood_ratio_test
    reference = ConditionalLogit(chosen, FEATURES, groups=sets).fit(method="newton", disp=0)
    assert test.statistic == pytest.approx(2 * (reference.llf + 20 * np.log(4)), TOLERANCE)
    assert test.degrees_of_freedom == 2


@pytest.mark.parametrize(
    ("template", "model_type", "observed"),
    [
        ("logistic", sm.Logit, BINARY),
        ("poisson", sm.Poisson, COUNTS),
        ("softmax", sm.MNLogit, np.digitize(CONTINUOUS, [-0.5, 1.2])),
    ],
)
def test_templates(template, model_type, observed):
    frame = pd.DataFrame({"y": observed, "u": FEATURES[:, 0], "v": FEATURES[:, 1]})
    diagnostics = sheetml.new(template, frame, target="y", fit=True).to_dict()["statistics"][
        "diagnostics"
    ]
    reference = fit_discrete(model_type(observed, X))
    actual = [diagnostics[key] for key in ("null_log_likelihood", "lr_p_value", "pseudo_r2")]
    assert_allclose(
        actual, [reference.llnull, reference.llr_pvalue, reference.prsquared], TOLERANCE
    )
    assert diagnostics["f_statistic"] is None


def test_only_the_collinear_coefficients_are_named():
    near_copy = FEATURES[:, 0] + 0.02 * WEIGHTS
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@F)", "=E3+$D$1*D3", weights=near_copy)
    vifs = diagnose(cells | {"D1": 0}, vary="A1:D1").find_collinear_vifs()
    assert [cell.address for cell in vifs] == ["B1", "D1"]


def test_adjusted_r2_includes_what_a_coefficient_at_its_bound_explains():
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)")
    reference = sm.OLS(CONTINUOUS - 0.5 * X[:, 1], X[:, [0, 2]]).fit()
    diagnostics = diagnose(cells, "minimize", "B1<=0.5")
    expected = 1 - reference.mse_resid / CONTINUOUS.var(ddof=1)
    assert diagnostics.adjusted_r2 == pytest.approx(expected, TOLERANCE)
    assert diagnostics.f_test.statistic == pytest.approx(reference.fvalue, TOLERANCE)


@pytest.mark.parametrize("log_odds", ["$B$1*(B3-$A$1-$C$1*C3)", "$A$1+EXP($B$1)*B3+$C$1*C3"])
def test_a_logit_with_a_slope_outside_its_predictor_has_no_effects_or_null_model(log_odds):
    cells = build_regression_cells(BINARY, "=SUM(@G)", f"=1/(1+EXP(-({log_odds})))", BERNOULLI)
    diagnostics = diagnose(cells | {"A1:C1": 0.5}, "maximize")
    assert diagnostics.hosmer_lemeshow_test
    assert (diagnostics.coefficients, diagnostics.null_log_likelihood) == ({}, None)


@pytest.mark.parametrize(
    "mean",
    ["EXP($A$1+$C$1*C3)*$B$1^B3", "EXP($B$1*(B3-$A$1)+$C$1*C3)", "EXP($A$1+$C$1*C3+B3/$B$1)"],
)
@pytest.mark.parametrize("term", ["=A3*LN(F3)-F3", "=LN(POISSON.DIST(A3,F3,FALSE))"])
def test_a_count_model_with_a_slope_outside_its_predictor_has_no_null_model(mean, term):
    cells = build_regression_cells(COUNTS, "=SUM(@G)", f"={mean}", term)
    assert diagnose(cells | {"A1:C1": 0.5}, "maximize").null_log_likelihood is None
