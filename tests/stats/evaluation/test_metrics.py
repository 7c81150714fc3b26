import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import ks_2samp
from sklearn import metrics

from sheetml.errors import SheetmlError
from sheetml.grid import Values
from sheetml.stats import build_predictions


@pytest.mark.parametrize("seed", range(5))
def test_binary_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(200).round(1 + seed).clip(0.01, 0.99)
    observed, counts = rng.random(200) < probabilities, rng.integers(1, 4, 200) * 1.0
    labels = Values.from_scalars(np.where(observed, "yes", "no").tolist())
    predictions = build_predictions(labels, Values(probabilities), threshold=0.4, counts=counts)
    observed, probabilities = (
        np.repeat(column, counts.astype(int)) for column in (observed, probabilities)
    )
    predicted, auc = probabilities >= 0.4, metrics.roc_auc_score(observed, probabilities)
    assert predictions.compute_metrics() == approx(
        {
            "accuracy": metrics.accuracy_score(observed, predicted),
            "precision": metrics.precision_score(observed, predicted),
            "recall": metrics.recall_score(observed, predicted),
            "specificity": metrics.recall_score(~observed, ~predicted),
            "f1": metrics.f1_score(observed, predicted),
            "log_loss": metrics.log_loss(observed, probabilities),
            "auc": auc,
            "gini": 2 * auc - 1,
            "ks": ks_2samp(probabilities[observed], probabilities[~observed]).statistic,
        }
    )
    upper_limit = np.inf
    for group in predictions.threshold_curve.compute_decile_metrics():
        is_in_group, upper_limit = (
            (probabilities >= group["lowest"]) & (probabilities < upper_limit),
            group["lowest"],
        )
        assert group["cases"] == is_in_group.sum()
        assert group["predicted"] == approx(probabilities[is_in_group].mean())
        assert group["lift"] == approx(observed[is_in_group].mean() / observed.mean())
        assert group["gain"] == approx(
            observed[probabilities >= upper_limit].sum() / observed.sum()
        )
    assert upper_limit == probabilities.min()
    for row in predictions.threshold_curve.compute_cutoff_metrics():
        assert row["recall"] == approx(
            metrics.recall_score(observed, probabilities >= row["threshold"])
        )


def test_multiclass_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    observed, predicted = rng.choice(list("abcd"), 90), rng.choice(list("abc"), 90)
    predictions = build_predictions(
        Values.from_scalars(observed.tolist()),
        Values.from_scalars(np.char.upper(predicted).tolist()),
    )
    assert_allclose(
        predictions.confusion_matrix.counts, metrics.confusion_matrix(observed, predicted)
    )
    for average in ("macro", "weighted"):
        expected = metrics.precision_recall_fscore_support(
            observed, predicted, average=average, zero_division=0
        )
        actual = [
            predictions.compute_metrics()[f"{average}_{name}"]
            for name in ("precision", "recall", "f1")
        ]
        assert actual == approx(expected[:3])


def test_regression_metrics_match_scikit_learn():
    observed, predicted = np.random.default_rng(0).lognormal(size=(2, 50))
    assert build_predictions(Values(observed), Values(predicted)).compute_metrics() == approx(
        {
            "mae": metrics.mean_absolute_error(observed, predicted),
            "mse": metrics.mean_squared_error(observed, predicted),
            "rmse": metrics.root_mean_squared_error(observed, predicted),
            "msle": metrics.mean_squared_log_error(observed, predicted),
            "mape": metrics.mean_absolute_percentage_error(observed, predicted),
            "r2": metrics.r2_score(observed, predicted),
        }
    )


def test_undefined_metrics_are_nan():
    actual = build_predictions(
        Values.from_scalars([0, -2, 3, None]), Values.from_scalars([1.5, 1, 2, 4])
    ).compute_metrics()
    assert np.isnan([actual["mape"], actual["msle"]]).all()
    assert actual["mae"] == approx(5.5 / 3)


def test_text_labels_with_numeric_predictions_are_rejected():
    with pytest.raises(SheetmlError, match="cannot be compared"):
        build_predictions(Values.from_scalars("abc"), Values.from_scalars([1.5, 2.5, 7]))
