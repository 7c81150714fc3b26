"""What the iterated templates record, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sheetml
from tests.modeling.datasets import (
    FORMAT_1_DIRECTORY,
    fit_template,
    get_coefficients,
    load_dataset,
    split_features_and_target,
)

IRIS = load_dataset("iris").iloc[::10, [0, 3, 4]]


def read_log(result, sheet_name, last_column):
    return [row for row in result.book[f"{sheet_name}!A5:{last_column}505"] if row[0] is not None]


@pytest.mark.parametrize("setting", ["learning_rate", "rate"])
def test_descent_records_cost_weights_and_gradient(setting):
    frame = IRIS.assign(target=np.arange(15) / 4)
    x, y = split_features_and_target(frame)
    design, w, expected = np.column_stack([np.ones(15), x]), np.zeros(3), []
    for step in range(7):
        residuals = y - design @ w
        gradient = -2 * design.T @ residuals / 15
        expected.append([step, np.mean(residuals**2), *w, *gradient])
        w = w - 0.01 * gradient
    result = fit_template("linear-descent", frame, set={setting: 0.01, "steps": 6})
    assert_allclose(read_log(result, "Steps", "H"), expected, rtol=1e-10)


def test_long_run_keeps_its_first_steps_and_its_last():
    result = sheetml.new("linear-descent", fit=True, set={"steps": 520})
    steps = [row[0] for row in read_log(result, "Steps", "B")]
    assert (steps[:250], steps[-1], len(set(steps))) == (list(range(250)), 520, 501)


def test_perceptron_records_each_update_and_epoch_by_class():
    x, y = split_features_and_target(IRIS)
    updates, epochs = [], []
    for label in np.unique(y):
        w = np.zeros(3)
        for epoch in range(1, 5):
            first_w, error_count = w, 0
            for row, is_own in zip(np.column_stack([np.ones(15), x]), y == label, strict=True):
                z = row @ w
                if error := int(is_own) - int(z >= 0):
                    update = 0.5 * error * row
                    numbers = [*row[1:], is_own, z, error, *w, *update, *(w + update)]
                    updates.append([label, epoch, *map(float, numbers)])
                    w, error_count = w + update, error_count + 1
            epochs.append([label, epoch, error_count, *first_w, *(w - first_w), *w])
            if not error_count:
                break
    result = fit_template("perceptron", IRIS, set={"epochs": 4, "learning_rate": 0.5})
    actual_updates = [row[:2] + row[3:] for row in read_log(result, "Updates", "Q")]
    assert actual_updates == [pytest.approx(row, abs=1e-9) for row in updates]
    assert read_log(result, "Steps", "L") == [pytest.approx(row, abs=1e-9) for row in epochs]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("linear-descent", "steps=5"), ("perceptron", "rate=2"), ("svm-kernel", "cost=2")],
)
def test_format_1_gives_the_same_fit(name, settings):
    old, new = (
        sheetml.new(template, fit=True, set=settings)
        for template in (FORMAT_1_DIRECTORY / f"{name}.xlsx", name)
    )
    assert old.reason == new.reason
    assert_allclose(get_coefficients(old), get_coefficients(new), atol=1e-7)
