"""Time-ordered and grouped cross-validation, against refits of the same folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.model_selection import TimeSeriesSplit
from statsmodels.discrete.conditional_models import ConditionalLogit

import sheetml
from sheetml.errors import SheetmlError
from sheetml.grid import Area
from sheetml.optimize import SolveOptions
from sheetml.stats import StatisticsOptions
from sheetml.stats.evaluation.folds import ValidationSplit
from tests.stats.models import (
    CONTINUOUS,
    FEATURES,
    WEIGHTS,
    X,
    build_regression_cells,
    fit_with_statistics,
)

LOCAL_SOLVE = SolveOptions(restarts=0)
SQUARES = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)")
COLUMN_D = Area("S", 3, 4, 82, 4)


def validate(cells, sense="minimize", vary="A1:C1", **split_fields):
    split = ValidationSplit(solve_options=LOCAL_SOLVE, **split_fields)
    statistics = fit_with_statistics(
        cells, sense, vary=vary, solve_options=LOCAL_SOLVE, split=split
    )
    return statistics.validation


def predict_least_squares(train, test):
    return X[test] @ np.linalg.lstsq(X[train], CONTINUOUS[train])[0]


def test_time_ordered_folds_are_those_of_scikit_learn():
    folds = validate(SQUARES, fold_count=4, is_time_ordered=True).folds
    for fold, (train, test) in zip(folds, TimeSeriesSplit(4, test_size=10).split(X), strict=True):
        assert_array_equal(fold.record_indices, test)
        assert_allclose(fold.predictions.predicted, predict_least_squares(train, test), 1e-7)


def test_a_recurrence_is_validated_on_its_latest_rows():
    series = CONTINUOUS + FEATURES[:, 0].cumsum()
    cells = {"A1": 0.5, "A3:A82": list(series), "E3": "=A3", "E4:E82": "=E3+$A$1*(A3-E3)"}
    cells |= {"F3:F82": "=(A3-E3)^2", "H1": "=SUM(F3:F82)"}

    def compute_squared_errors(alpha):
        levels = pd.Series(series).ewm(alpha=alpha, adjust=False).mean().to_numpy()
        return np.append(0, series[1:] - levels[:-1]) ** 2

    validation = validate(cells, vary="A1", holdout_fraction=0.25)
    (fold,) = validation.folds
    start = fold.record_indices[0]
    alpha = minimize_scalar(
        lambda alpha: compute_squared_errors(alpha)[:start].sum(),
        bounds=(0.01, 1),
        options={"xatol": 1e-9},
    ).x
    assert validation.split.is_time_ordered and start == 60
    assert fold.objective == pytest.approx(compute_squared_errors(alpha)[start:].sum(), 1e-6)


def test_the_first_window_grows_until_the_model_can_start():
    months = np.arange(36)
    sales = 100 + months + 10 * np.sin(months * np.pi / 6) + CONTINUOUS[:36]
    dates = pd.date_range("2020-01-01", periods=36, freq="MS")
    book = sheetml.new("holt-winters", pd.DataFrame({"Month": dates, "y": sales}), target="y").book
    validation = sheetml.fit(book, cv=2, restarts=0).statistics["validation"]
    assert (
        validation["time_ordered"] and 36 - sum(fold["rows"] for fold in validation["folds"]) >= 24
    )


def test_rows_of_one_group_are_held_out_together():
    for fold in validate(SQUARES, fold_count=5, group_area=COLUMN_D).folds:
        test = WEIGHTS[fold.record_indices[0]] == WEIGHTS
        assert_array_equal(fold.record_indices, np.flatnonzero(test))
        assert_allclose(fold.predictions.predicted, predict_least_squares(~test, test), 1e-7)
    with pytest.raises(SheetmlError, match="only 5 groups"):
        validate(SQUARES, fold_count=6, group_area=COLUMN_D)


@pytest.mark.parametrize(
    ("objective", "step"),
    [
        ("=SUM(@G)", "=A3*LN(F3/SUMIF($D$3:$D$82,D3,$F$3:$F$82))"),
        ("=SUMPRODUCT(@A,@G)", "=E3-LN(SUMIF($D$3:$D$82,D3,$F$3:$F$82))"),
        ("=SUM(@G)", "=IF(A3=1,LN(F3/SUMPRODUCT(($D$3:$D$82=D3)*$F$3:$F$82)),0)"),
    ],
)
def test_choice_sets_are_held_out_whole(objective, step):
    # The alternatives of a set are 20 rows apart.
    sets = np.arange(80) % 20
    chosen = np.eye(4)[CONTINUOUS.reshape(4, 20).argmax(axis=0)].T.ravel()
    cells = build_regression_cells(chosen, objective, "=EXP(E3)", step, weights=sets * 1.0)
    for fold in validate(cells, "maximize", "B1:C1", fold_count=4).folds:
        test = np.isin(sets, sets[fold.record_indices])
        model = ConditionalLogit(chosen[~test], FEATURES[~test], groups=sets[~test])
        utilities = FEATURES @ model.fit(method="newton", disp=0).params
        terms = chosen * log_softmax(utilities.reshape(4, 20), axis=0).ravel()
        assert test.sum() == len(fold.record_indices) == 20
        assert fold.objective == pytest.approx(terms[test].sum(), 1e-6)


def test_a_template_without_a_solver_model_takes_both_options():
    frame = pd.DataFrame({"y": np.where(CONTINUOUS > 0, "a", "b"), "u": FEATURES[:, 0]})
    book = sheetml.new("naive-bayes", frame, target="y").book
    validation = sheetml.fit(book, cv=2, time_ordered=True).record.statistics.validation
    assert_array_equal(validation.predictions.record_indices, np.arange(40, 80))
    with pytest.raises(SheetmlError, match="one cell for each row"):
        sheetml.fit(book, cv=2, cv_groups="A1:A2")


def test_the_options_need_folds():
    with pytest.raises(SheetmlError, match="Also give --cv"):
        StatisticsOptions(time_ordered=True)


def test_groups_whose_feature_is_their_own_mean_are_rejected():
    steps = "=AVERAGEIF($D$3:$D$82,D3,$A$3:$A$82)", "=E3+F3"
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@G)", *steps)
    with pytest.raises(SheetmlError, match="held-out rows give errors"):
        validate(cells, fold_count=2, group_area=COLUMN_D)
