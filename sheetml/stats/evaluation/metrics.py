"""Regression and classification metrics. An undefined metric is NaN.

`counts`, wherever it is a parameter, has optional frequency weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.grid import Scalar

Metrics = dict[str, float]

# The log loss clips probabilities as scikit-learn does.
MIN_PROBABILITY = float(np.finfo(float).eps)
DECILES = np.arange(1, 11) / 10
# Keeps rounding error from moving a row on a decile's boundary into the next group.
DECILE_TOLERANCE = 1e-12


def divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def compute_regression_metrics(
    observed: Array, predicted: Array, counts: Array | None = None
) -> Metrics:
    def mean(values: Array) -> float:
        return float(np.average(values, weights=counts))

    errors = observed - predicted
    mse = mean(errors**2)
    is_msle_defined = min(observed.min(), predicted.min()) > -1
    msle = mean((np.log1p(observed) - np.log1p(predicted)) ** 2) if is_msle_defined else math.nan
    return {
        "mae": mean(np.abs(errors)),
        "mse": mse,
        "rmse": math.sqrt(mse),
        "msle": msle,
        "mape": mean(np.abs(errors / observed)) if observed.all() else math.nan,
        "r2": 1 - divide_or_nan(mse, mean((observed - mean(observed)) ** 2)),
    }


def compute_log_loss(observed_probabilities: Array, counts: Array | None = None) -> float:
    """Compute the log loss from the predicted probability of each row's observed class."""
    log_probabilities = np.log(np.maximum(observed_probabilities, MIN_PROBABILITY))
    return -float(np.average(log_probabilities, weights=counts))


@dataclass(frozen=True)
class ConfusionMatrix:
    labels: Sequence[Scalar]
    counts: Array  # (observed class, predicted class)

    @classmethod
    def from_class_indices(
        cls,
        labels: Sequence[Scalar],
        observed: Index,
        predicted: Index,
        counts: Array | None = None,
    ) -> ConfusionMatrix:
        """Count the pairs of `observed` and `predicted` indices into `labels`."""
        class_count = len(labels)
        entries = np.bincount(observed * class_count + predicted, counts, class_count**2)
        return cls(labels, entries.reshape(class_count, class_count).astype(float))

    @property
    def accuracy(self) -> float:
        return divide_or_nan(self.counts.diagonal().sum(), self.counts.sum())

    def compute_class_metrics(self, class_index: int) -> Metrics:
        """Compute the one-vs-rest metrics of one class."""
        true_positives = self.counts[class_index, class_index]
        positives = self.counts[class_index].sum()
        predicted_positives = self.counts[:, class_index].sum()
        negatives = self.counts.sum() - positives
        false_positives = predicted_positives - true_positives
        return {
            "precision": divide_or_nan(true_positives, predicted_positives),
            "recall": divide_or_nan(true_positives, positives),
            "specificity": divide_or_nan(negatives - false_positives, negatives),
            "f1": divide_or_nan(2 * true_positives, positives + predicted_positives),
        }

    def compute_average_metrics(self, is_weighted: bool) -> Metrics:
        """Compute the macro average over the classes that occur, or that weighted by support.

        A class that is never predicted has a precision of 0.
        """
        supports = self.counts.sum(axis=1)
        occurs = supports + self.counts.sum(axis=0) > 0
        weights = supports if is_weighted else occurs.astype(float)
        by_class = [self.compute_class_metrics(index) for index in range(len(self.labels))]
        averages = {}
        for name in by_class[0]:
            values = np.nan_to_num([metrics[name] for metrics in by_class])
            averages[name] = float(np.average(values, weights=weights))
        return averages

    def compute_metrics(self) -> Metrics:
        """Compute the overall metrics. With two classes, the second is the positive class."""
        metrics = {"accuracy": self.accuracy}
        if len(self.labels) == 2:
            return metrics | self.compute_class_metrics(1)
        for prefix, is_weighted in (("macro", False), ("weighted", True)):
            averages = self.compute_average_metrics(is_weighted)
            metrics |= {f"{prefix}_{name}": value for name, value in averages.items()}
        return metrics


@dataclass(frozen=True)
class ThresholdCurve:
    """The distinct `scores` in descending order, with the counts that each gives as a threshold."""

    scores: Array
    true_positives: Array
    false_positives: Array

    @classmethod
    def from_scores(
        cls, is_positive: Mask, scores: Array, counts: Array | None = None
    ) -> ThresholdCurve:
        order = np.argsort(-scores)
        scores = scores[order]
        weights = np.ones(len(order)) if counts is None else counts[order]
        # The last index of each run of equal scores.
        run_ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)
        true_positives = np.cumsum(weights * is_positive[order])[run_ends]
        return cls(scores[run_ends], true_positives, np.cumsum(weights)[run_ends] - true_positives)

    @cached_property
    def roc(self) -> tuple[Array, Array]:
        """The ROC curve: the false and the true positive rates, starting at (0, 0)."""
        with np.errstate(invalid="ignore"):
            return (
                np.append(0, self.false_positives) / self.false_positives[-1],
                np.append(0, self.true_positives) / self.true_positives[-1],
            )

    def compute_metrics(self) -> Metrics:
        """Compute the AUC, the Gini coefficient and the Kolmogorov-Smirnov statistic."""
        false_positive_rates, true_positive_rates = self.roc
        auc = float(np.trapezoid(true_positive_rates, false_positive_rates))
        ks = float(np.abs(true_positive_rates - false_positive_rates).max())
        return {"auc": auc, "gini": 2 * auc - 1, "ks": ks}

    def compute_confusion_matrix(
        self, threshold: float, labels: Sequence[Scalar] = (0.0, 1.0)
    ) -> ConfusionMatrix:
        """Compute the matrix if a score at or above `threshold` predicts the positive class."""
        score_count = int(np.searchsorted(-self.scores, -threshold, side="right"))
        true_positives = self.true_positives[score_count - 1] if score_count else 0.0
        false_positives = self.false_positives[score_count - 1] if score_count else 0.0
        counts = [
            [self.false_positives[-1] - false_positives, false_positives],
            [self.true_positives[-1] - true_positives, true_positives],
        ]
        return ConfusionMatrix(labels, np.array(counts))

    def compute_cutoff_metrics(self) -> list[Metrics]:
        """Compute the metrics at the thresholds 0.1, 0.2, ... 0.9."""
        rows = []
        for threshold in DECILES[:-1].tolist():
            matrix = self.compute_confusion_matrix(threshold)
            flagged = divide_or_nan(matrix.counts[:, 1].sum(), matrix.counts.sum())
            rows.append({"threshold": threshold, "flagged": flagged, **matrix.compute_metrics()})
        return rows

    def compute_decile_metrics(self) -> list[Metrics]:
        """Compute calibration and gains by decile, highest scores first. Ties stay in one group."""
        cumulative_counts = self.true_positives + self.false_positives
        cumulative_scores = np.cumsum(self.scores * np.diff(cumulative_counts, prepend=0))
        total_count, positive_total = cumulative_counts[-1], self.true_positives[-1]
        boundaries = total_count * (DECILES - DECILE_TOLERANCE)
        ends = np.unique(np.searchsorted(cumulative_counts, boundaries))
        counts, positive_counts, score_sums = (
            np.diff(cumulative[ends], prepend=0)
            for cumulative in (cumulative_counts, self.true_positives, cumulative_scores)
        )
        base_rate = positive_total / total_count
        return [
            {
                "lowest": float(self.scores[end]),
                "cases": float(count),
                "predicted": divide_or_nan(score_sum, count),
                "observed": divide_or_nan(positive_count, count),
                "gain": divide_or_nan(self.true_positives[end], positive_total),
                "lift": divide_or_nan(positive_count, count * base_rate),
            }
            for end, count, positive_count, score_sum in zip(
                ends, counts, positive_counts, score_sums, strict=True
            )
        ]
