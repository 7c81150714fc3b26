"""The templates that predict a class, against statsmodels, scikit-learn and plain loops."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import OrdinalEncoder, scale
from sklearn.svm import SVC

import sheetml
from tests.modeling.datasets import (
    fit_template,
    generate_passengers,
    get_coefficients,
    load_dataset,
    read_role_values,
    split_features_and_target,
)

TITANIC, IRIS, WINE = load_dataset("titanic"), load_dataset("iris"), load_dataset("wine")
GATES = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})


def create_reference_logistic(penalty):
    return LogisticRegression(alpha=penalty, solver="newton-cholesky", tol=1e-12, max_iter=1000)


@pytest.mark.parametrize(("template", "model"), [("logistic", sm.Logit), ("probit", sm.Probit)])
def test_two_classes_by_likelihood(template, model):
    x, y = split_features_and_target(TITANIC)
    result, expected = fit_template(template, TITANIC), model(y, sm.add_constant(x)).fit(disp=0)
    assert result.status == "optimal"
    assert result.parameters["name"].tolist() == ["Intercept", *TITANIC.columns[1:]]
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-7)
    assert_allclose(result.parameters["std_error"].astype(float), expected.bse, rtol=1e-6)
    assert_allclose(read_role_values(result, "probability"), expected.predict(), rtol=1e-7)


def test_a_penalty_gives_separable_classes_a_finite_fit():
    cancer = load_dataset("breast_cancer")
    result, expected = (
        fit_template("logistic", cancer, set="penalty=2"),
        create_reference_logistic(2).fit(*split_features_and_target(cancer)),
    )
    assert result.status == "optimal"
    assert_allclose(
        get_coefficients(result), np.r_[expected.intercept_, expected.coef_[0]], rtol=1e-6
    )


def test_the_l1_penalty():
    x, y = split_features_and_target(TITANIC)
    result = fit_template("logistic", TITANIC, set="l1_penalty=30", standardize=True)
    model = sm.Logit(y, sm.add_constant(scale(x)))
    expected = model.fit_regularized(alpha=np.r_[0, [30] * 5], disp=0, acc=1e-13).params
    assert (expected == 0).any()
    assert_allclose(get_coefficients(result), expected, rtol=1e-4, atol=1e-12)


BOUGHT = pd.DataFrame(
    {
        "age": [25, 35, 45, 22, 38, 30],
        "income": [2.5, 4, 5.5, 2, 4.5, 3],
        "minutes": [5, 15, 10, 3, 20, 8],
        "target": [0, 1, 1, 0, 1, 0],
    }
)


@pytest.mark.parametrize(
    ("template", "frame", "positive"),
    [("logistic", BOUGHT, None), ("logistic", IRIS, "setosa"), ("softmax", WINE, None)],
)
def test_separated_classes_get_that_verdict(template, frame, positive):
    result = fit_template(template, frame, positive=positive)
    assert result.status == "best_found"
    assert "separat" in result.reason and "penalty" in result.reason


def test_logistic_descent():
    x, y = split_features_and_target(TITANIC)
    design, w = sm.add_constant(scale(x)), np.zeros(6)
    for _ in range(60):
        w -= 0.5 * (design.T @ (special.expit(design @ w) - y) + 3 * np.r_[0, w[1:]]) / len(y)
    settings = {"rate": 0.5, "steps": 60, "penalty": 3}
    result = fit_template("logistic-descent", TITANIC, set=settings, standardize=True)
    assert_allclose(get_coefficients(result), w, rtol=1e-10)


def test_softmax_without_a_penalty():
    frame = TITANIC.rename(columns={"target": "Survived", "Pclass": "target"}).drop(columns="Fare")
    x, y = split_features_and_target(frame)
    result, expected = fit_template("softmax", frame), sm.MNLogit(y, sm.add_constant(x)).fit(disp=0)
    assert result.status == "optimal"
    assert_allclose(get_coefficients(result), expected.params.T.ravel(), rtol=1e-6)
    assert result.to_dict()["metrics"]["train"]["log_loss"] == pytest.approx(-expected.llf / len(y))


REFERENCES = {
    "softmax": lambda: create_reference_logistic(1.5),
    "one-vs-rest": lambda: OneVsRestClassifier(create_reference_logistic(1.5)),
    "naive-bayes": GaussianNB,
    "discriminant": LinearDiscriminantAnalysis,
}


@pytest.mark.parametrize(
    ("template", "name"), list(zip(REFERENCES, ["iris", "wine"] * 2, strict=True))
)
def test_probabilities_of_several_classes_come_from_the_training_rows(template, name):
    x, y = split_features_and_target(load_dataset(name))
    penalty = {"penalty": 1.5} if template in ("softmax", "one-vs-rest") else {}
    result = fit_template(template, load_dataset(name), set=penalty, test_size=0.2)
    train = read_role_values(result, "train") == 1
    expected = REFERENCES[template]().fit(x[train], y[train])
    assert_allclose(
        read_role_values(result, "probability"), expected.predict_proba(x), rtol=1e-6, atol=1e-12
    )
    assert (read_role_values(result, "prediction") == expected.predict(x)).all()
    accuracy = result.to_dict()["metrics"]["test"]["accuracy"]
    assert accuracy == pytest.approx(expected.score(x[~train], y[~train]))


def test_the_worked_softmax():
    book = fit_template("softmax", IRIS[::10], set="penalty=1").book
    result = sheetml.new("softmax", IRIS[::10], target="target")
    free = [row["cell"] for row in sheetml.fit(book).to_dict()["parameters"]]
    for cell, score in zip(free[::5], [1.5, 1.05], strict=True):
        result.book[cell] = score - 7.55
    assert_allclose(
        read_role_values(result, "probability")[0], [0.99615355, 0.00234879, 0.00149766], atol=5e-9
    )


def test_the_worked_confusion_matrix_is_live_on_the_results_sheet():
    pairs = [(1, 1)] * 80 + [(0, 1)] * 20 + [(1, 0)] * 10 + [(0, 0)] * 90
    book = fit_template("logistic", pd.DataFrame(pairs, columns=["x", "target"])).book
    sheet_metrics = dict(book["Results!A4:B16"])
    names = ["Accuracy", "Precision", "Recall", "F1", "Specificity"]
    assert [sheet_metrics[name] for name in names] == pytest.approx(
        [0.85, 8 / 9, 0.8, 16 / 19, 0.9]
    )


def test_categorical_naive_bayes():
    frame = generate_passengers().assign(Fare=lambda f: f.Fare // 40)[
        ["Sex", "Port", "Fare", "target"]
    ]
    x = OrdinalEncoder().fit_transform(frame.drop(columns="target"))
    result = fit_template("naive-bayes-categorical", frame, set="alpha=0.5")
    expected = CategoricalNB(alpha=0.5).fit(x, frame.target).predict_proba(x)
    assert_allclose(read_role_values(result, "probability"), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["iris", "breast_cancer"])
def test_linear_svm(name):
    x, y = split_features_and_target(load_dataset(name))
    x = scale(x)
    result = fit_template("svm", load_dataset(name), set="cost=0.5", standardize=True)
    expected = OneVsRestClassifier(SVC(C=0.5, kernel="linear", tol=1e-10)).fit(x, y)
    signs = np.where(y[:, None] == expected.classes_, 1, -1)[:, -len(expected.estimators_) :]
    objective = sum(
        (estimator.coef_**2).sum() / 2
        + 0.5 * np.maximum(0, 1 - class_signs * estimator.decision_function(x)).sum()
        for estimator, class_signs in zip(expected.estimators_, signs.T, strict=True)
    )
    assert result.objective == pytest.approx(objective, rel=1e-5)
    assert (read_role_values(result, "prediction") == expected.predict(x)).all()


def test_hard_margin():
    x, y = split_features_and_target(WINE)
    result = fit_template("svm-hard", WINE, standardize=True)
    expected = OneVsRestClassifier(SVC(C=1e6, kernel="linear", tol=1e-10)).fit(scale(x), y)
    width = sum((estimator.coef_**2).sum() / 2 for estimator in expected.estimators_)
    assert result.objective == pytest.approx(width, rel=1e-4)
    assert fit_template("svm-hard", IRIS).status == "infeasible"


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf"},
        {"kernel": "rbf", "gamma": 0.3, "cost": 0.01},
        {"kernel": "linear", "cost": 2},
        {"kernel": "poly", "degree": 2, "coef0": 1},
    ],
)
def test_kernel_svm(settings):
    frame = load_dataset("breast_cancer")[::4]
    x, y = split_features_and_target(frame)
    result = fit_template("svm-kernel", frame, set=settings, standardize=True, test_size=0.25)
    train = read_role_values(result, "train") == 1
    x = (x - x[train].mean(0)) / x[train].std(0)
    options = {"C" if name == "cost" else name: value for name, value in settings.items()}
    expected = SVC(**options, tol=1e-10).fit(x[train], y[train])
    signed = expected.dual_coef_[0]
    sums = expected.decision_function(expected.support_vectors_) - expected.intercept_
    assert result.objective == pytest.approx(abs(signed).sum() - signed @ sums / 2, rel=1e-6)
    scored = sheetml.predict(result.book, frame).predictions
    assert_allclose(scored["f(X)"], expected.decision_function(x), atol=1e-4)
    assert (scored["prediction"] == expected.predict(x)).all()


def test_kernel_svm_sets_each_of_several_classes_against_the_rest(tmp_path):
    frame = IRIS[::3]
    x, y = split_features_and_target(frame)
    expected = OneVsRestClassifier(SVC(tol=1e-10)).fit(x, y).decision_function(x)
    scored = sheetml.predict(
        fit_template("svm-kernel", frame).book, frame, output=tmp_path / "a.xlsx"
    )
    for predictions in (scored.predictions, sheetml.predict(scored.output, frame).predictions):
        scores = predictions[[f"f({label})" for label in np.unique(y)]]
        assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("outputs", "weights", "epoch"), [([0, 1, 1, 1], [-1, 1, 1], 4), ([0, 0, 0, 1], [-3, 2, 1], 6)]
)
def test_the_worked_perceptrons(outputs, weights, epoch):
    result = fit_template("perceptron", GATES.assign(target=outputs))
    assert get_coefficients(result).tolist() == weights
    assert (result.status, result.reason) == ("optimal", f"Epoch {epoch} had no error.")


def test_a_perceptron_says_that_it_cannot_learn_xor():
    result = fit_template("perceptron", GATES.assign(target=[0, 1, 1, 0]), set="epochs=20")
    assert result.status == "best_found"
    assert "did not converge" in result.reason


def test_perceptrons_for_several_classes():
    x, y = split_features_and_target(IRIS)
    design, expected = sm.add_constant(x), []
    for label in np.unique(y):
        w = np.zeros(5)
        for _ in range(7):
            for row, is_own in zip(design, y == label, strict=True):
                w += 0.5 * (int(is_own) - int(row @ w >= 0)) * row
        expected += list(w)
    result = fit_template("perceptron", IRIS, set={"epochs": 7, "rate": 0.5})
    assert_allclose(get_coefficients(result), expected, atol=1e-9)


def test_a_network_learns_xor_and_reports_its_own_loss():
    y = np.array([0, 1, 1, 0])
    result = fit_template("neural-net", GATES.assign(target=y), set="hidden=4")
    hidden, output = np.split(get_coefficients(result), [12])
    hidden = hidden.reshape(4, 3)
    f = sm.add_constant(np.tanh(sm.add_constant(scale(GATES)) @ hidden.T)) @ output
    penalty = 0.01 / 2 * ((hidden[:, 1:] ** 2).sum() + (output[1:] ** 2).sum())
    assert result.objective == pytest.approx((np.logaddexp(0, f) - y * f).sum() + penalty)
    assert read_role_values(result, "prediction").tolist() == y.tolist()
