"""The templates that predict an amount, against statsmodels, scikit-learn and scipy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import ElasticNet, QuantileRegressor, Ridge
from sklearn.preprocessing import StandardScaler

import sheetml
from tests.modeling.datasets import (
    fit_template,
    get_coefficients,
    load_dataset,
    read_role_values,
    split_features_and_target,
)

DIABETES = load_dataset("diabetes")
X, Y = split_features_and_target(DIABETES)
DESIGN = sm.add_constant(X)
LINE = pd.DataFrame({"x": [1, 2, 3, 4, 5], "target": [2.1, 4, 5.9, 8.1, 10]})


def concatenate_coefficients(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.parametrize("template", ["linear", "linear-normal"])
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares(template, intercept):
    result = fit_template(template, DIABETES, set={"intercept": intercept})
    expected = sm.OLS(Y, DESIGN if intercept else X).fit().params
    assert result.status == "optimal"
    assert_allclose(get_coefficients(result)[-len(expected) :], expected, rtol=1e-7)


@pytest.mark.parametrize("template", ["linear", "linear-normal"])
def test_weights(template):
    weights = 1 + np.arange(len(Y)) % 4
    result = fit_template(template, DIABETES.assign(w=weights), weight="w")
    assert_allclose(get_coefficients(result), sm.WLS(Y, DESIGN, weights).fit().params, rtol=1e-7)


def test_standardized_coefficients_are_also_given_in_the_units_of_the_data():
    result = fit_template("linear", DIABETES, standardize=True)
    scaled = sm.add_constant(StandardScaler().fit_transform(X))
    assert_allclose(get_coefficients(result), sm.OLS(Y, scaled).fit().params, rtol=1e-7)
    in_units = result.to_dict()["in_data_units"]
    assert [row["name"] for row in in_units] == ["Intercept", *DIABETES.columns[:-1]]
    assert_allclose([row["value"] for row in in_units], sm.OLS(Y, DESIGN).fit().params, rtol=1e-7)


def test_ridge():
    result = fit_template("ridge", DIABETES, set="penalty=25")
    assert_allclose(
        get_coefficients(result), concatenate_coefficients(Ridge(25).fit(X, Y)), rtol=1e-7
    )


@pytest.mark.parametrize(("template", "ratio"), [("lasso", 1), ("elastic-net", 0.5)])
def test_sparse_penalties(template, ratio):
    result = fit_template(template, DIABETES, set="penalty=3")
    expected = concatenate_coefficients(
        ElasticNet(3, l1_ratio=ratio, tol=1e-13, max_iter=10**6).fit(X, Y)
    )
    assert (expected == 0).any()
    assert_allclose(get_coefficients(result), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("template", "weights"), [("linear-mae", Y**0), ("linear-mape", 1 / Y)])
def test_absolute_errors(template, weights):
    result = fit_template(template, DIABETES)
    expected = QuantileRegressor(alpha=0).fit(X, Y, sample_weight=weights).predict(X)
    assert result.objective == pytest.approx(np.mean(weights * abs(Y - expected)), rel=1e-7)
    assert_allclose(read_role_values(result, "prediction"), expected, rtol=1e-4)


def solve_least_squares(residuals, start, **options):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "x_scale": "jac"}
    return optimize.least_squares(residuals, start, "3-point", **tight, **options)


def test_huber():
    result = fit_template("linear-huber", DIABETES, set="delta=40")
    start = sm.OLS(Y, DESIGN).fit().params
    best = solve_least_squares(lambda w: Y - DESIGN @ w, start, loss="huber", f_scale=40)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(special.huber(40, best.fun).mean(), rel=1e-9)
    assert_allclose(read_role_values(result, "prediction"), DESIGN @ best.x, rtol=1e-6)


def test_squared_log_error():
    result = fit_template("linear-msle", DIABETES)
    best = solve_least_squares(
        lambda w: np.log1p(Y) - np.log1p(DESIGN @ w), np.r_[150, np.zeros(10)]
    )
    assert result.objective == pytest.approx(np.mean(best.fun**2), rel=1e-9)
    assert_allclose(read_role_values(result, "prediction"), DESIGN @ best.x, rtol=1e-6)


def test_poisson():
    result, expected = (
        fit_template("poisson", DIABETES),
        sm.GLM(Y, DESIGN, sm.families.Poisson()).fit(),
    )
    assert result.objective == pytest.approx(expected.llf, rel=1e-9)
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-6)


def test_the_worked_line():
    result = fit_template("linear", LINE)
    assert_allclose(get_coefficients(result), [0.05, 1.99], rtol=1e-9)
    assert result.to_dict()["metrics"]["train"]["mse"] == pytest.approx(0.0054)


def test_the_worked_line_by_descent():
    result = fit_template("linear-descent", LINE, set={"rate": 0.02, "steps": 500})
    assert_allclose(get_coefficients(result), [0.06565260130, 1.98566448043], rtol=1e-10)
    assert (result.status, result.to_dict()["iterations"]) == ("best_found", 500)
    steps, costs = (np.ravel(result.book[f"Steps!{c}5:{c}505"]) for c in "AB")
    assert steps.tolist() == list(range(501))
    assert costs[0] == pytest.approx(np.mean(LINE.target**2))
    assert costs[-1] == result.objective


def test_descent_starts_again_at_each_fit_and_stops_when_it_has_converged():
    first = fit_template("linear-descent", LINE, set="steps=5")
    result = sheetml.fit(first.book, set={"steps": 500, "standardize": True, "rate": 0.3})
    assert result.status == "optimal"
    assert result.parameters["start"].tolist() == [0, 0]
    assert_allclose(read_role_values(result, "in units"), [0.05, 1.99], rtol=1e-6)


def test_diverging_descent_is_rejected():
    with pytest.raises(sheetml.SheetmlError, match="rate is too high"):
        fit_template("linear-descent", DIABETES)


def test_the_worked_exact_fit():
    rows = [(50, 1, 10, 2), (80, 2, 5, 3.5), (100, 3, 2, 5), (120, 3, 8, 4.5)]
    result = fit_template("linear", pd.DataFrame(rows, columns=["area", "rooms", "age", "target"]))
    assert_allclose(get_coefficients(result), [1.45, -0.01, 1.55, -0.05], rtol=1e-8)
    assert result.parameters["std_error"].isna().all()


CURVES = {
    "a*EXP(-b*[x])": (lambda x, a, b: a * np.exp(-b * x), [5200, 0.004], 900),
    "K/(1+exp(-r*([x]-mid)))": (
        lambda x, k, r, m: k / (1 + np.exp(-r * (x - m))),
        [8e5, 0.2, 41],
        70,
    ),
    "b1*[x]/(b2+[x])": (lambda x, v, k: v * x / (k + x), [0.003, 2e-5], 2e-4),
    "h*EXP(-(([x]-m)^2)/s^2)+c": (
        lambda x, h, m, s, c: h * np.exp(-((x - m) ** 2) / s**2) + c,
        [12, 450, 30, 2],
        600,
    ),
}


@pytest.mark.parametrize("formula", CURVES)
def test_a_typed_curve_needs_no_start_values(formula):
    curve, truth, longest = CURVES[formula]
    x = np.linspace(0, longest, 60)
    y = curve(x, *truth) * np.random.default_rng(1).normal(1, 0.02, 60)
    result = fit_template("curve", pd.DataFrame({"x": x, "target": y}), formula=formula)
    best = solve_least_squares(
        lambda factors: (curve(x, *factors * truth) - y) / y.max(), np.ones(len(truth))
    )
    assert_allclose(abs(get_coefficients(result)), best.x * truth, rtol=1e-6)


def test_dose_response_that_falls():
    def curve(x, low, high, half, hill):
        return low + (high - low) * x**hill / (half**hill + x**hill)

    x = np.tile([0, 1e-9, 1e-8, 3e-8, 1e-7, 3e-7, 1e-6, 1e-5], 3)
    truth = np.array([98, 6, 8e-8, 1.3])
    y = curve(x, *truth) + np.random.default_rng(2).normal(0, 2, len(x))
    result = fit_template("dose-response", pd.DataFrame({"dose": x, "target": y}))
    best = solve_least_squares(lambda factors: curve(x, *factors * truth) - y, np.ones(4))
    assert_allclose(get_coefficients(result), best.x * truth, rtol=1e-6)


def test_censored_weibull():
    lives = 900 * np.random.default_rng(3).weibull(1.7, 120)
    frame = pd.DataFrame({"target": np.minimum(lives, 1000), "censored": lives > 1000})
    result = fit_template("weibull", frame, column="event=1-[censored]")
    # The likelihood's maximum solves one equation in the shape.
    t, failed = frame.target / 1000, ~frame.censored
    shape = optimize.brentq(
        lambda k: 1 / k + np.log(t[failed]).mean() - (t**k * np.log(t)).sum() / (t**k).sum(), 0.5, 5
    )
    scale = 1000 * ((t**shape).sum() / failed.sum()) ** (1 / shape)
    assert_allclose(get_coefficients(result), [shape, scale], rtol=1e-7)


def test_garch():
    random, variance, returns = np.random.default_rng(5), 1e-4, []
    for _ in range(600):
        returns.append(random.normal() * variance**0.5)
        variance = 8e-6 + 0.12 * returns[-1] ** 2 + 0.8 * variance
    returns = np.array(returns) + 5e-4

    def likelihood(mean, omega, alpha, beta):
        variances = [omega + (alpha + beta) * returns.var()]
        for shock in returns[:-1] - mean:
            variances.append(omega + alpha * shock**2 + beta * variances[-1])
        return stats.norm.logpdf(returns, mean, np.sqrt(variances)).sum()

    result = fit_template("garch", pd.DataFrame({"target": returns}))
    size = np.array([1e-3, 1e-5, 0.1, 0.8])
    best = optimize.minimize(
        lambda x: -likelihood(*x * size), np.ones(4), method="Nelder-Mead", tol=1e-8
    )
    assert result.objective == pytest.approx(-best.fun, rel=1e-10)
    assert_allclose(get_coefficients(result), best.x * size, rtol=1e-5)
