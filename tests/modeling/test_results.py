"""The Results sheet's live metrics, with weights and with classes that differ only in case."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import fit_template, read_role_values

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=45)
Y = X + GENERATOR.normal(size=45)
WEIGHTS = GENERATOR.integers(1, 5, 45)


def get_training_metrics(result):
    return dict(result.book["Results!A5:B17"])


def test_regression_metrics_are_weighted():
    result = fit_template("linear", pd.DataFrame({"x": X, "w": WEIGHTS, "target": Y}), weight="w")
    actual, predicted = get_training_metrics(result), read_role_values(result, "prediction")
    for name, score in [("MAE", metrics.mean_absolute_error), ("R²", metrics.r2_score)]:
        assert actual[name] == pytest.approx(score(Y, predicted, sample_weight=WEIGHTS))
    assert (result.book["Results!A3"], actual["Rows"]) == ("Weighted metrics", 45)


@pytest.mark.parametrize("template", ["logistic", "softmax"])
def test_classification_metrics_are_weighted(template):
    target = np.where(Y > 0, "yes", "no")
    result = fit_template(
        template, pd.DataFrame({"x": X, "w": WEIGHTS, "target": target}), weight="w"
    )
    actual = get_training_metrics(result)
    accuracy = metrics.accuracy_score(
        target, read_role_values(result, "prediction"), sample_weight=WEIGHTS
    )
    log_loss = metrics.log_loss(
        target, read_role_values(result, "probability"), sample_weight=WEIGHTS
    )
    assert (actual["Accuracy"], actual["Log loss"]) == pytest.approx((accuracy, log_loss))


@pytest.mark.parametrize("template", ["softmax", "discriminant", "naive-bayes", "perceptron"])
def test_classes_that_differ_only_in_case_fit_as_renamed_ones(template):
    codes, results = np.digitize(Y, [-0.6, 0.6]), []
    for labels in (np.array(["AA", "Aa", "aa"]), np.array(["p", "q", "r"])):
        options = {"set": {"epochs": 3}} if template == "perceptron" else {}
        result = fit_template(template, pd.DataFrame({"x": X, "target": labels[codes]}), **options)
        sheet = [value for row in result.book["Results!A4:D28"] for value in row]
        numbers = [value for value in sheet if isinstance(value, float | int)]
        results.append(
            list(np.searchsorted(labels, read_role_values(result, "prediction"))) + numbers
        )
    assert results[0] == pytest.approx(results[1])


def test_formula_that_cannot_tell_the_classes_apart_is_rejected(tmp_path):
    frame = pd.DataFrame({"x": X, "target": np.where(Y > 0, "mW", "MW")})
    book = sheetml.new("logistic", frame.assign(target=Y > 0), target="target").book
    area = Roles(book.workbook)["target"]
    cell = area.first_cell._replace(sheet="Results", row=2, column=2).area
    book.workbook.sheets["Results"].set_formula(cell, f'COUNTIF({area.absolute_reference},"mW")')
    book.save(path := tmp_path / "model.xlsx")
    with pytest.raises(SheetmlError, match="differ only in case, which the formula in Results!B2"):
        sheetml.new(path, frame, target="target")
