"""`predict --intervals` and `--inverse`, against statsmodels, Fieller's formula and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import sheetml
from sheetml import SheetmlError
from tests.prediction.sheets import NEW, TRAINING, fit_regression, fit_sheet, get_coefficients

DESIGN, NEW_DESIGN = (sm.add_constant(frame[["x", "z"]]) for frame in (TRAINING, NEW))
LIMITS = ["prediction", "ci_lower", "ci_upper", "pi_lower", "pi_upper"]
STATSMODELS_LIMITS = ["mean", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
LINE = "$P$1+$P$2*A2+$P$3*B2"
LOGISTIC_CURVE = {"Fit": "=$P$1/(1+($P$2/A2)^$P$3)"}


@pytest.mark.parametrize(
    ("formulas", "objective"),
    [
        ({"Fit": f"={LINE}", "Squared": "=(C2-D2)^2"}, "=SUM(E2:E{last})"),
        ({"Fit": f"={LINE}"}, "=SQRT(SUMXMY2(C2:C{last},D2:D{last})/40)"),
        ({"Squared": f"=(C2-({LINE}))^2"}, "=AVERAGE(D2:D{last})"),
        ({"Residual": "=C2-$P$1-$P$2*A2-$P$3*B2"}, "=SUMSQ(D2:D{last})"),
        ({"Fit": "=$P$1+$P$2*$A$2:$A$41+$P$3*B2", "e": "=C2-D2"}, "=SUMSQ(E2:E{last})"),
    ],
)
def test_least_squares_agrees_with_statsmodels(tmp_path, formulas, objective):
    fitted = fit_sheet(tmp_path, TRAINING, formulas, objective)
    actual = sheetml.predict(fitted.output, NEW, intervals=True, level=0.9).predictions
    expected = sm.OLS(TRAINING.y, DESIGN).fit().get_prediction(NEW_DESIGN).summary_frame(0.1)
    assert_allclose(actual[LIMITS], expected[STATSMODELS_LIMITS], rtol=1e-6)


def test_a_template_agrees_with_statsmodels(tmp_path):
    fitted = sheetml.new("linear", TRAINING, target="y", features="x,z", standardize=True, fit=True)
    result = sheetml.predict(fitted.book, NEW, intervals=True, output=tmp_path / "scored.xlsx")
    expected = sm.OLS(TRAINING.y, DESIGN).fit().get_prediction(NEW_DESIGN).summary_frame()
    actual = sheetml.load(result.output).to_frame("Predictions", header=True)
    assert_allclose(actual[LIMITS], expected[STATSMODELS_LIMITS], rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "objective"),
    [("=(C2-D2)^2/A2", "=SUM(E:E)"), ("=(C2-D2)/SQRT(A2)", "=SUMSQ(E2:E{last})")],
)
def test_weighted_least_squares_agrees_with_statsmodels(tmp_path, term, objective):
    fitted = fit_sheet(tmp_path, TRAINING, {"Fit": f"={LINE}", "Term": term}, objective)
    actual = sheetml.predict(fitted.output, TRAINING[["x", "z"]], intervals=True).predictions
    regression = sm.WLS(TRAINING.y, DESIGN, 1 / TRAINING.x).fit()
    expected = regression.get_prediction().summary_frame()
    assert_allclose(actual[LIMITS], expected[STATSMODELS_LIMITS], rtol=1e-6)


def test_relative_residuals_are_weighted_by_the_predicted_value(tmp_path):
    formulas = {"Fit": f"={LINE}", "Relative": "=(C2-D2)/C2"}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUMSQ(E2:E{last})")
    actual = sheetml.predict(fitted.output, TRAINING[["x", "z"]], intervals=True).predictions
    regression = sm.WLS(TRAINING.y, DESIGN, TRAINING.y**-2).fit()
    expected = regression.get_prediction(weights=regression.fittedvalues**-2).summary_frame()
    assert_allclose(actual[LIMITS], expected[STATSMODELS_LIMITS], rtol=1e-5)


def test_a_transformed_prediction_has_transformed_limits(tmp_path):
    formulas = {
        "Fit": f"={LINE}",
        "Increasing": "=EXP(D2)",
        "Decreasing": "=AVERAGE(C:C)-3*D2",
        "Other": "=$P$2*D2",
    }
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUMXMY2(C2:C{last},D2:D{last})")
    frame = sm.OLS(TRAINING.y, DESIGN).fit().get_prediction(NEW_DESIGN).summary_frame()
    expected = frame[STATSMODELS_LIMITS].to_numpy()
    increasing, decreasing, other = (
        sheetml.predict(fitted.output, NEW, intervals=True, predicted=area).predictions
        for area in ("E2:E41", "F2:F41", "G2:G41")
    )
    assert_allclose(increasing[LIMITS], np.exp(expected), rtol=1e-6)
    assert_allclose(decreasing[LIMITS], TRAINING.y.mean() - 3 * expected[:, [0, 2, 1, 4, 3]])
    assert other.columns.intersection(LIMITS).tolist() == LIMITS[:3]


def test_the_noise_of_logarithmic_residuals_scales_with_the_prediction(tmp_path):
    formulas = {"Fit": f"=EXP({LINE})", "Squared": "=(LN(C2)-LN(D2))^2"}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUM(E2:E{last})")
    actual = sheetml.predict(fitted.output, NEW, intervals=True).predictions
    frame = sm.OLS(np.log(TRAINING.y), DESIGN).fit().get_prediction(NEW_DESIGN).summary_frame()
    half_widths = np.exp(frame["mean"]) * (frame["obs_ci_upper"] - frame["mean"])
    assert_allclose(actual["pi_upper"] - actual["prediction"], half_widths, rtol=1e-5)
    readings = NEW[["z"]].assign(y=actual["prediction"])
    assert_allclose(sheetml.predict(fitted.output, readings, inverse="x").predictions["x"], NEW.x)


def test_an_inverse_prediction_names_the_missing_reading(tmp_path):
    formulas = {"Fit": f"={LINE}", "Net": "=C2-1"}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUMXMY2(E2:E{last},D2:D{last})")
    readings = pd.DataFrame({"z": [0, 0], "y": [None, "high"]})
    reasons = sheetml.predict(fitted.output, readings, inverse="x").predictions["reason"]
    assert reasons.tolist() == ["y is missing", 'y is "high", which is not a number']


@pytest.mark.parametrize(
    ("formulas", "objective"),
    [
        ({}, "=SUMXMY2(B2:B{last},D2:D{last})+SUMXMY2(C2:C{last},D2:D{last})"),
        ({}, "=SUMPRODUCT((B2:C{last}-D2:D{last})^2)"),
        ({"Squared": "=(B2-D2)^2+(C2-D2)^2"}, "=SUM(E2:E{last})"),
        ({"First": "=B2-$D2", "Second": "=C2-$D2"}, "=SUMSQ(E2:F{last})"),
    ],
)
def test_replicates_in_columns_agree_with_statsmodels(tmp_path, formulas, objective):
    frame = TRAINING.assign(z=TRAINING.y + TRAINING.z)
    fitted = fit_sheet(tmp_path, frame, {"Fit": "=$P$1+$P$2*A2", **formulas}, objective, (0, 0))
    actual = sheetml.predict(fitted.output, NEW[["x"]], intervals=True).predictions
    regression = sm.OLS(np.r_[frame.y, frame.z], sm.add_constant(np.tile(frame.x, 2))).fit()
    expected = regression.get_prediction(sm.add_constant(NEW.x)).summary_frame()
    assert_allclose(actual[LIMITS], expected[STATSMODELS_LIMITS], rtol=1e-6)
    readings = pd.DataFrame({"y": expected["obs_ci_upper"]})
    options = {"inverse": "x", "predicted": "D2:D41", "observed": "C2:C41"}
    solved = sheetml.predict(fitted.output, readings, **options).predictions
    assert_allclose(solved["ci_lower"], NEW.x, rtol=1e-6)


def test_unknown_weights_give_no_prediction_interval(tmp_path):
    formulas = {"Fit": f"={LINE}", "Squared": "=(C2-D2)^2"}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUMPRODUCT(A2:A{last},E2:E{last})")
    result = sheetml.predict(fitted.output, NEW, intervals=True)
    assert result.predictions.columns.intersection(LIMITS).tolist() == LIMITS[:3]
    assert "no prediction intervals" in result.warnings[0]


@pytest.mark.parametrize(
    ("mean", "term", "family"),
    [
        (f"=1/(1+EXP(-({LINE})))", "=C2*LN(D2)+(1-C2)*LN(1-D2)", sm.families.Binomial()),
        (f"=EXP({LINE})/(1+EXP({LINE}))", "=LOG(IF(C2=1,D2,1-D2))", sm.families.Binomial()),
        (f"={LINE}", "=C2*D2-LN(1+EXP(D2))", sm.families.Binomial()),
        (f"=EXP({LINE})", "=LN(POISSON(C2,D2,FALSE))", sm.families.Poisson()),
    ],
)
def test_a_generalized_linear_model_agrees_with_statsmodels(tmp_path, mean, term, family):
    noisy = TRAINING.y + np.random.default_rng(0).normal(0, 2, len(TRAINING))
    is_binary = isinstance(family, sm.families.Binomial)
    frame = TRAINING.assign(y=(noisy > 4.5) * 1 if is_binary else noisy.clip(0).round())
    fitted = fit_sheet(tmp_path, frame, {"Mean": mean, "LL": term}, "=SUM(E:E)", maximizes=True)
    actual = sheetml.predict(fitted.output, NEW, intervals=True).predictions
    regression = sm.GLM(frame.y, DESIGN, family).fit(tol=1e-13)
    expected = regression.get_prediction(NEW_DESIGN).summary_frame()
    assert_allclose(actual[LIMITS[:3]], expected[STATSMODELS_LIMITS[:3]], rtol=1e-6)
    assert "pi_lower" not in actual


def test_a_fit_without_standard_errors_is_rejected(tmp_path):
    fitted = sheetml.new("lasso", TRAINING, target="y", features="x,z", fit=True)
    with pytest.raises(SheetmlError, match="need the coefficients' standard errors"):
        sheetml.predict(fitted.book, NEW, intervals=True)


def test_the_inverse_of_a_line_has_fiellers_interval(tmp_path):
    fitted, readings = fit_regression(tmp_path), NEW[["z"]].assign(y=[4.0, 6.0, 9.0])
    result = sheetml.predict(fitted.output, readings, inverse="x", output=tmp_path / "scored.xlsx")
    regression = sm.OLS(TRAINING.y, DESIGN).fit()
    (b0, b1, b2), covariance = regression.params, regression.cov_params().to_numpy()
    squared_t = stats.t.ppf(0.975, regression.df_resid) ** 2
    for row in result.predictions.itertuples():
        # The limits solve (y - b0 - b1 x - b2 z)^2 = t^2 (s^2 + var(b0 + b1 x + b2 z)).
        others, gap = np.array([1, 0, row.z]), row.y - b0 - b2 * row.z
        quadratic = [
            b1**2 - squared_t * covariance[1, 1],
            -2 * (b1 * gap + squared_t * others @ covariance[1]),
            gap**2 - squared_t * (regression.scale + others @ covariance @ others),
        ]
        assert row.prediction == row.x == pytest.approx(gap / b1)
        assert_allclose([row.ci_lower, row.ci_upper], np.sort(np.roots(quadratic)), rtol=1e-6)
    sheet = sheetml.load(result.output).to_frame("Predictions", header=True)
    assert_allclose(sheet["Fit"], readings.y)


def test_a_reading_without_one_solution_has_a_reason(tmp_path):
    frame = TRAINING.assign(y=(TRAINING.x - 5) ** 2 + TRAINING.z / 100)
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*A2^2"}
    fitted = fit_sheet(tmp_path, frame, formulas, "=SUMXMY2(C2:C{last},D2:D{last})")
    readings = pd.DataFrame({"y": [4, -3, None], "x": [1, 2, 3]})
    scored = sheetml.predict(fitted.output, readings, inverse="x").predictions
    assert scored["reason"].tolist() == [
        "The curve reaches the observed value more than once",
        "The curve does not reach the observed value",
        "y is missing",
    ]
    assert scored["x"].tolist() == [1, 2, 3]
    with pytest.raises(SheetmlError, match="Give one of x"):
        sheetml.predict(fitted.output, readings, inverse="z")


def test_a_template_is_inverted(tmp_path):
    options = {"target": "y", "formula": "a+b*LN([x])", "fit": True}
    fitted = sheetml.new("curve", TRAINING, **options)
    a, b = get_coefficients(fitted)
    readings = pd.DataFrame({"y": [3.0, 5.0]})
    result = sheetml.predict(fitted.book, readings, inverse="x", output=tmp_path / "scored.xlsx")
    sheet = sheetml.load(result.output).to_frame("Predictions", header=True)
    assert_allclose(sheet["prediction"], np.exp((readings.y - a) / b))


def simulate_coverage(directory, trial_count):
    """Return how often the prediction and the inverse interval of a standard curve cover."""
    generator = np.random.default_rng(0)

    def measure(doses):
        readings = 2 / (1 + (5 / doses) ** 1.2) + generator.normal(0, 0.03, len(doses))
        return pd.DataFrame({"Dose": doses, "Signal": readings})

    doses = np.repeat(np.geomspace(0.3, 100, 8), 3)
    objective = "=SUMXMY2(B2:B{last},C2:C{last})"
    book = fit_sheet(directory, measure(doses), LOGISTIC_CURVE, objective, (2, 5, 1)).book
    coverages = []
    for _ in range(trial_count):
        book["B2:B25"] = measure(doses)[["Signal"]].to_numpy().tolist()
        sheetml.fit(book, restarts=0)
        unknowns = measure(np.exp(generator.uniform(0, 3, 100)))
        forward = sheetml.predict(book, unknowns, intervals=True).predictions
        inverse = sheetml.predict(book, unknowns[["Signal"]], inverse="Dose").predictions
        coverages.append(
            [
                unknowns.Signal.between(forward.pi_lower, forward.pi_upper).mean(),
                unknowns.Dose.between(inverse.ci_lower, inverse.ci_upper).mean(),
            ]
        )
    return np.mean(coverages, axis=0)


def test_the_intervals_cover_95_percent(tmp_path):
    assert_allclose(simulate_coverage(tmp_path, trial_count=10), 0.95, atol=0.025)
