"""`compare` on hand-built workbooks: information criteria, nested tests and the same rows."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import curve_fit
from scipy.stats import chi2
from statsmodels.tools.eval_measures import aicc

import sheetml
from sheetml import SheetmlError
from tests.stats.models import BINARY, CONTINUOUS, COUNTS, FEATURES, WEIGHTS, X

# The predictor of the smaller and of the larger model. The coefficients are in row 1.
SMALL, LARGE = "$A$1+$B$1*B#", "$A$1+$B$1*B#+$C$1*C#"
SQUARES = ("(A#-E#)^2", "=SUM(@F)", "minimize")
LOGIT = ("LN(IF(A#=1,1/(1+EXP(-E#)),1-1/(1+EXP(-E#))))", "=SUM(@F)", "maximize")
ALL_ROWS = np.arange(80)


@pytest.fixture
def fit_sheet(tmp_path):
    def fit(observed, predictor, term, objective, sense, rows=ALL_ROWS, weights=WEIGHTS, start=0):
        workbook = openpyxl.Workbook()
        sheet = workbook.active
        sheet.append([start] * 3 + [None, objective.replace("@F", f"F3:F{len(rows) + 2}")])
        sheet.append(["y", "u", "v", "w", "f", "term"])
        for number, row in enumerate(rows, 3):
            formulas = [f"={text}".replace("#", str(number)) for text in (predictor, term)]
            sheet.append([observed[row], *FEATURES[row], weights[row], *formulas])
        path = tmp_path / f"model{len(list(tmp_path.iterdir()))}.xlsx"
        workbook.save(path)
        vary = [f"{column}1" for column in "ABC" if f"${column}$1" in predictor + term]
        return sheetml.fit(path, vary=vary, restarts=0, in_place=True, **{sense: "E1"}).output

    return fit


def assert_criteria_match(result, references):
    for model, reference in zip(result.to_dict()["models"], references, strict=True):
        corrected = aicc(reference.llf, reference.nobs, len(reference.params))
        expected = [reference.aic, corrected, reference.bic]
        assert [model["aic"], model["aicc"], model["bic"]] == approx(expected, 1e-7)


def assert_f_test_matches(result, smaller, larger):
    test = result.nested_test
    actual = test["statistic"], test["p_value"], test["degrees_of_freedom"]
    assert (test["test"], actual) == ("F", approx(larger.compare_f_test(smaller), 1e-6))


def test_f_test_of_sheets_that_are_typed_and_sorted_differently(fit_sheet):
    larger = fit_sheet(CONTINUOUS, "$A$1+$B$1*(B#+C#)+$C$1*(B#-C#)", *SQUARES)
    typing = "(E#-A#)^2", "=-AVERAGE(@F)", "maximize"
    smaller = fit_sheet(CONTINUOUS, SMALL, *typing, rows=np.argsort(FEATURES[:, 0]))
    references = [sm.OLS(CONTINUOUS, exog).fit() for exog in (X, X[:, :2])]
    result = sheetml.compare(larger, smaller)
    assert_criteria_match(result, references)
    assert_f_test_matches(result, *references[::-1])
    assert result.nested_test["smaller"] == smaller.name and not result.warnings


def test_f_test_with_weights(fit_sheet):
    smaller = fit_sheet(CONTINUOUS, SMALL, "D#*(A#-E#)^2", "=AVERAGE(@F)", "minimize")
    larger = fit_sheet(CONTINUOUS, LARGE, "(A#-E#)*SQRT(D#)", "=SUMSQ(@F)", "minimize")
    references = [sm.WLS(CONTINUOUS, exog, WEIGHTS).fit() for exog in (X[:, :2], X)]
    result = sheetml.compare(smaller, larger)
    assert_criteria_match(result, references)
    assert_f_test_matches(result, *references)


def test_held_out_metrics_of_rows_that_a_flag_excludes(fit_sheet):
    flags = (ALL_ROWS % 4 > 0) * 1.0
    typing = "D#*(A#-E#)^2", "=SUM(@F)", "minimize"
    paths = [fit_sheet(CONTINUOUS, text, *typing, weights=flags) for text in (SMALL, LARGE)]
    references = [sm.OLS(CONTINUOUS[flags > 0], X[flags > 0, :count]).fit() for count in (2, 3)]
    result = sheetml.compare(*paths)
    assert_f_test_matches(result, *references)
    errors = (CONTINUOUS - X @ references[1].params)[flags == 0]
    assert (result.part, result.rows) == ("test", 20)
    assert result.metrics.mse.iloc[1] == approx(np.mean(errors**2))


@pytest.mark.parametrize(
    ("model_type", "observed", "smaller_typing", "larger_typing"),
    [
        (sm.Logit, BINARY, LOGIT, ("(A#*E#-LN(1+EXP(E#)))/LN(10)", "=-2*SUM(@F)", "minimize")),
        (
            sm.Poisson,
            COUNTS,
            ("A#*E#-EXP(E#)", "=AVERAGE(@F)", "maximize"),
            ("LOG(POISSON.DIST(A#,EXP(E#),FALSE))", "=SUM(@F)", "maximize"),
        ),
    ],
)
def test_likelihood_ratio_test(fit_sheet, model_type, observed, smaller_typing, larger_typing):
    smaller = fit_sheet(observed, SMALL, *smaller_typing)
    result = sheetml.compare(smaller, fit_sheet(observed, LARGE, *larger_typing))
    references = [model_type(observed, exog).fit(disp=0) for exog in (X[:, :2], X)]
    assert_criteria_match(result, references)
    statistic, test = 2 * (references[1].llf - references[0].llf), result.nested_test
    assert (test["test"], test["degrees_of_freedom"]) == ("likelihood-ratio", 1)
    assert [test["statistic"], test["p_value"]] == approx([statistic, chi2.sf(statistic, 1)], 1e-6)


def test_a_curve_that_is_a_special_case_of_another(fit_sheet):
    observed = 8 * WEIGHTS**1.6 / (4 + WEIGHTS**1.6) + 0.1 * FEATURES[:, 0]
    michaelis_menten = fit_sheet(observed, "$A$1*D#/($B$1+D#)", *SQUARES, start=1)
    hill = fit_sheet(observed, "$A$1/(1+($B$1/D#)^$C$1)", *SQUARES, start=1)
    smaller_sum, larger_sum = (
        np.sum(curve_fit(curve, WEIGHTS, observed, full_output=True)[2]["fvec"] ** 2)
        for curve in (lambda x, a, b: a * x / (b + x), lambda x, a, b, c: a * x**c / (b + x**c))
    )
    statistic = sheetml.compare(michaelis_menten, hill).nested_test["statistic"]
    assert statistic == approx((smaller_sum - larger_sum) / (larger_sum / 77), 1e-6)


def test_fewer_coefficients_do_not_make_a_model_nested(fit_sheet):
    larger = fit_sheet(BINARY, LARGE, *LOGIT)
    other_feature = fit_sheet(BINARY, "$A$1+$B$1*D#", *LOGIT)
    other_link = fit_sheet(BINARY, SMALL, "LN(NORM.S.DIST((2*A#-1)*E#,TRUE))", *LOGIT[1:])
    result = sheetml.compare(other_feature, other_link, larger)
    assert result.nested_tests.empty and result.criteria.aic.notna().all()
    assert "No model is nested" in repr(result)


def test_models_of_other_rows_are_not_tested(fit_sheet):
    larger = fit_sheet(BINARY, LARGE, *LOGIT, rows=ALL_ROWS[:70])
    result = sheetml.compare(fit_sheet(BINARY, SMALL, *LOGIT, rows=ALL_ROWS[10:]), larger)
    assert (result.has_same_rows, result.nested_test, result.rows) == (False, None, 60)
    assert "not fitted to the same rows" in result.warnings[-1] and "Lowest" not in repr(result)
    with pytest.raises(SheetmlError, match="No row is common"):
        sheetml.compare(larger, fit_sheet(CONTINUOUS, SMALL, *SQUARES))


def test_a_penalized_model_has_metrics_but_no_criteria(fit_sheet):
    ridge = fit_sheet(CONTINUOUS, LARGE, "(A#-E#)^2", "=SUM(@F)+9*SUMSQ(B1:C1)", "minimize")
    result = sheetml.compare(fit_sheet(CONTINUOUS, SMALL, *SQUARES), ridge)
    coefficients = np.linalg.solve(X.T @ X + np.diag([0, 9, 9]), X.T @ CONTINUOUS)
    assert result.metrics.mse.iloc[1] == approx(np.mean((CONTINUOUS - X @ coefficients) ** 2))
    assert (result.models[1]["aic"], result.nested_test) == (None, None)


def test_a_template_and_a_hand_built_sheet(fit_sheet):
    frame = pd.DataFrame({"y": CONTINUOUS, "u": FEATURES[:, 0], "v": FEATURES[:, 1]})
    template = sheetml.new("linear", frame, target="y", fit=True).book
    result = sheetml.compare(fit_sheet(CONTINUOUS, SMALL, *SQUARES), template)
    assert_f_test_matches(result, *(sm.OLS(CONTINUOUS, exog).fit() for exog in (X[:, :2], X)))


def test_a_sum_of_squares_counts_its_variance_beside_a_normal_likelihood(fit_sheet):
    density = fit_sheet(CONTINUOUS, SMALL, "LN(NORM.DIST(A#,E#,$C$1,FALSE))", *LOGIT[1:], start=1)
    criteria = sheetml.compare(density, fit_sheet(CONTINUOUS, SMALL, *SQUARES)).criteria
    assert list(criteria.aic) == approx([sm.OLS(CONTINUOUS, X[:, :2]).fit().aic + 2] * 2)


def test_transformed_residuals_are_ranked_only_among_nested_models(fit_sheet):
    observed, typing = CONTINUOUS + 20, ("(1-E#/A#)^2", *SQUARES[1:])
    smaller, larger = (fit_sheet(observed, text, *typing) for text in (SMALL, LARGE))
    result = sheetml.compare(smaller, larger)
    references = (sm.WLS(observed, exog, observed**-2).fit() for exog in (X[:, :2], X))
    assert_f_test_matches(result, *references)
    assert "Lowest" in repr(result)
    result = sheetml.compare(smaller, fit_sheet(observed, LARGE, *SQUARES))
    assert "not in the units" in result.warnings[-1] and "Lowest" not in repr(result)


def test_a_target_and_its_logarithm_are_rejected(fit_sheet):
    logarithmic = fit_sheet(COUNTS, SMALL, "(LN(1+A#)-E#)^2", *SQUARES[1:])
    with pytest.raises(SheetmlError, match="different targets"):
        sheetml.compare(logarithmic, fit_sheet(COUNTS, SMALL, *SQUARES))
