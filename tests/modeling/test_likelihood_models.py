"""The negative binomial, ordered logit and Cox templates, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import sheetml
from sheetml import SheetmlError
from tests.modeling.datasets import fit_template, get_coefficients

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame({"Dose": RNG.normal(size=240), "Year": RNG.integers(2000, 2004, 240)})
PREDICTOR = 0.6 * FEATURES.Dose + 0.4 * (FEATURES.Year - 2000)
GRADES = ["<3 days", "a week", "Longer"]
RANKS = np.digitize(PREDICTOR + RNG.logistic(size=240), [0, 1.5])
ORDINAL = FEATURES.assign(Year=FEATURES.Year - 2000, target=np.array(GRADES)[RANKS])
SURVIVAL = FEATURES.assign(
    target=np.ceil(RNG.exponential(12 * np.exp(-PREDICTOR))), Died=RNG.binomial(1, 0.7, 240)
)
COX_OPTIONS = {"features": "Dose,Year", "column": "event=Died"}


def get_standard_errors(result):
    return result.parameters["std_error"].to_numpy(float)


def read_calculator_outputs(result):
    return dict(map(tuple, result.book["Calculator!E5:F10"]))


def test_negative_binomial():
    frame = sm.datasets.randhie.load_pandas().data[["mdvis", "lncoins", "disea"]][::100]
    result = sheetml.new("negative-binomial", frame, target="mdvis", fit=True)
    design = sm.add_constant(frame[["lncoins", "disea"]])
    model = sm.NegativeBinomial(frame.mdvis, design)
    expected = model.fit(model.fit(disp=0).params.to_numpy(), method="newton", disp=0)
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-6)
    assert_allclose(get_standard_errors(result), expected.bse, rtol=1e-5)
    assert result.statistics["bic"] == pytest.approx(expected.bic)
    predictions = sheetml.predict(result.book, frame).predictions["prediction"]
    assert_allclose(predictions, expected.predict(), rtol=1e-6)
    assert read_calculator_outputs(result)["Expected"] == pytest.approx(expected.predict()[0])


def test_counts_without_overdispersion_get_the_poisson_fit_and_a_warning():
    frame = FEATURES[["Dose"]].assign(target=np.rint(np.exp(1 + 0.5 * FEATURES.Dose)))
    result = fit_template("negative-binomial", frame)
    expected = sm.Poisson(frame.target, sm.add_constant(frame.Dose)).fit(disp=0)
    assert_allclose(get_coefficients(result)[:2], expected.params, rtol=1e-4)
    assert any("template poisson" in warning for warning in result.warnings)


def test_ordered_logit(tmp_path):
    result = fit_template("ordered-logit", ORDINAL, set={"class_order": " < ".join(GRADES)})
    model = OrderedModel(RANKS, ORDINAL[["Dose", "Year"]].to_numpy(), distr="logit")
    expected = model.fit(method="newton", disp=0)
    # statsmodels has the slopes, the first cutpoint and the logarithm of the increment.
    increment = np.exp(expected.params[3])
    jacobian = np.array([[0, 0, 1, 0], [0, 0, 1, increment], [1, 0, 0, 0], [0, 1, 0, 0]])
    cutpoints = model.transform_threshold_params(expected.params)[1:-1]
    assert_allclose(get_coefficients(result), [*cutpoints, *expected.params[:2]], atol=1e-6)
    variances = np.diag(jacobian @ expected.cov_params() @ jacobian.T)
    assert_allclose(get_standard_errors(result), np.sqrt(variances), rtol=1e-4)
    headers = [f"P({grade})" for grade in GRADES]
    predictions = sheetml.predict(result.book, ORDINAL).predictions
    assert_allclose(predictions[headers], expected.predict(), atol=1e-6)
    outputs = read_calculator_outputs(result)
    assert_allclose([outputs[header] for header in headers], expected.predict()[0], atol=1e-6)
    path = result.save(tmp_path / "model.xlsx")
    assert sheetml.new(path, ORDINAL[::2]).to_dict()["classes"] == GRADES


def test_separated_ordered_classes_get_a_warning():
    frame = pd.DataFrame({"x": np.arange(12.0) ** 1.1, "target": np.arange(12) // 4})
    result = fit_template("ordered-logit", frame, restarts=0)
    assert any("separate the classes" in warning for warning in result.warnings)


@pytest.mark.parametrize("settings", [{}, {"class_order": "a week<Longer"}])
def test_text_classes_need_a_complete_order(settings):
    with pytest.raises(SheetmlError, match=r"rank of the class .<3 days"):
        fit_template("ordered-logit", ORDINAL, set=settings)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_cox_fits_the_training_rows(ties):
    options = {**COX_OPTIONS, "set": {"ties": ties}, "test_where": "Dose>1"}
    result, train = fit_template("cox", SURVIVAL, **options), SURVIVAL.query("Dose <= 1")
    expected = sm.PHReg(train.target, train[["Dose", "Year"]], train.Died, ties=ties).fit()
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-6)
    assert_allclose(get_standard_errors(result), expected.bse, rtol=1e-6)
    assert result.objective == pytest.approx(expected.llf)


def test_cox_predicts_relative_hazards_and_breslow_survival():
    result = fit_template("cox", SURVIVAL, **COX_OPTIONS, set="survival_time=6")
    hazards = np.exp((FEATURES - FEATURES.mean()) @ get_coefficients(result))
    event_times = SURVIVAL.query("Died == 1 and target <= 6").target
    baseline = sum(1 / hazards[SURVIVAL.target >= time].sum() for time in event_times)
    predictions = sheetml.predict(result.book, FEATURES).predictions
    assert_allclose(predictions["prediction"], hazards)
    assert_allclose(predictions["Survival at 6"], np.exp(-baseline * hazards))
    assert read_calculator_outputs(result)["Survival at 6"] == pytest.approx(
        predictions["Survival at 6"][0]
    )


def test_cox_rows_are_not_cross_validated():
    with pytest.raises(SheetmlError, match="risk sets"):
        sheetml.fit(sheetml.new("cox").book, cv=3)


def test_a_single_coefficient_is_named_after_its_feature():
    result = sheetml.new("cox", features="Age", fit=True, restarts=0)
    assert result.parameters["name"].tolist() == ["Age"]


def test_an_unknown_objective_kind_is_reported_by_its_cell():
    book = sheetml.new("cox").book
    row = [name for (name,) in book["Roles!A1:A60"]].index("objective is") + 1
    book[f"Roles!B{row}"] = "likelihood"
    with pytest.raises(SheetmlError, match=f"Roles!B{row} must be one of"):
        sheetml.fit(book)


def test_ordered_categorical_gives_the_class_order():
    frame = ORDINAL.assign(target=pd.Categorical(ORDINAL.target, GRADES, ordered=True))
    result = sheetml.new("ordered-logit", frame, target="target")
    assert result.to_dict()["classes"] == list(GRADES)
