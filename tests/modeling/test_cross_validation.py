"""`--cv` and `--choose` on the templates that no deleting of rows can validate."""

import numpy as np
import pytest
from pytest import approx
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, log_loss, mean_squared_error
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import sheetml
from sheetml import SheetmlError
from tests.modeling.datasets import (
    fit_template,
    load_dataset,
    read_role_values,
    split_features_and_target,
)

SCORES = {"mse": mean_squared_error, "log_loss": log_loss, "accuracy": accuracy_score}


def list_folds(result, rows):
    test_indices = [fold.record_indices for fold in result.record.statistics.validation.folds]
    assert sorted(np.concatenate(test_indices)) == list(range(rows))
    return [(np.setdiff1d(np.arange(rows), indices), indices) for indices in test_indices]


def compute_expected_score(estimator, frame, result, measure):
    method = "predict_proba" if measure == "log_loss" else "predict"
    x, y = split_features_and_target(frame)
    predictions = cross_val_predict(estimator, x, y, cv=list_folds(result, len(y)), method=method)
    return approx(SCORES[measure](y, predictions), rel=1e-6)


@pytest.mark.parametrize(
    ("template", "data", "estimator", "measure"),
    [
        ("linear-normal", "diabetes", LinearRegression(), "mse"),
        ("naive-bayes", "iris", GaussianNB(), "log_loss"),
        ("discriminant", "iris", LinearDiscriminantAnalysis(solver="lsqr"), "log_loss"),
        ("svm-kernel", "breast_cancer", SVC(tol=1e-9), "accuracy"),
    ],
)
def test_held_out_rows_are_scored_as_by_scikit_learn(template, data, estimator, measure):
    frame = load_dataset(data)[::5].iloc[:, -5:]
    result = sheetml.fit(fit_template(template, frame).book, cv=3)
    assert result.metrics["cv"][measure] == compute_expected_score(
        estimator, frame, result, measure
    )
    assert read_role_values(result, "train").all()


def test_a_setting_is_chosen_and_entered():
    frame = load_dataset("iris")
    result = sheetml.fit(fit_template("naive-bayes", frame).book, choose="smoothing=1,0.001,5")
    trials = result.statistics["validation"]["choice"]["trials"]
    for trial in trials:
        model = GaussianNB(var_smoothing=trial["value"])
        assert trial["score"] == compute_expected_score(model, frame, result, "log_loss")
    assert result.book["smoothing"] == 0.001


def test_a_descent_is_validated_with_its_own_steps_and_not_resampled():
    frame = load_dataset("iris").iloc[::5, :2].set_axis(["x", "target"], axis=1)
    book = fit_template("linear-descent", frame, set=["steps=5", "rate=0.01"]).book
    result, errors = sheetml.fit(book, cv=3), []
    x, y = np.column_stack([np.ones(len(frame)), frame.x]), frame.target.to_numpy()
    for train_indices, test_indices in list_folds(result, len(y)):
        weights = np.zeros(2)
        for _ in range(5):
            weights -= (
                0.01
                * 2
                * x[train_indices].T
                @ (x[train_indices] @ weights - y[train_indices])
                / len(train_indices)
            )
        errors += list(x[test_indices] @ weights - y[test_indices])
    assert result.metrics["cv"]["mse"] == approx(np.mean(np.square(errors)))
    with pytest.raises(SheetmlError, match="iteration stops before its optimum"):
        sheetml.fit(book, bootstrap=10)
