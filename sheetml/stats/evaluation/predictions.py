"""Observed values paired with the sheet's predictions: regression, binary or multiclass."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array, Index, Mask
from sheetml.errors import SheetmlError
from sheetml.grid import Kind, Scalar, Values
from sheetml.stats.evaluation.metrics import (
    ConfusionMatrix,
    Metrics,
    ThresholdCurve,
    compute_log_loss,
    compute_regression_metrics,
)

MAX_CLASSES = 30
DEFAULT_THRESHOLD = 0.5
# A continuous column is recognized from this many leading values, without sorting all of it.
CLASS_PRECHECK_SIZE = 1000


@dataclass(frozen=True, eq=False)
class Predictions(ABC):
    """Arrays with one entry for each row. `counts` has frequency weights, unless all are 1."""

    record_indices: Index
    observed: NDArray[Any]
    predicted: NDArray[Any]
    counts: Array | None

    @abstractmethod
    def compute_metrics(self) -> Metrics: ...

    def _get_arrays(self) -> dict[str, NDArray[Any]]:
        """Get the fields that have one entry for each row, including those of a subclass."""
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def select(self, mask: Mask) -> Self:
        if mask.all():
            return self
        return replace(self, **{name: array[mask] for name, array in self._get_arrays().items()})

    def concatenate(self, others: Sequence[Predictions]) -> Self:
        sources = [self._get_arrays(), *(other._get_arrays() for other in others)]
        arrays = {name: np.concatenate([source[name] for source in sources]) for name in sources[0]}
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class RegressionPredictions(Predictions):
    def compute_metrics(self) -> Metrics:
        return compute_regression_metrics(self.observed, self.predicted, self.counts)


@dataclass(frozen=True, eq=False)
class MulticlassPredictions(Predictions):
    """`observed` and `predicted` are indices into `labels`.

    `observed_probabilities` has the predicted probability of each row's observed class.
    """

    labels: Sequence[Scalar]
    observed_probabilities: Array | None = None

    @cached_property
    def confusion_matrix(self) -> ConfusionMatrix:
        return ConfusionMatrix.from_class_indices(
            self.labels, self.observed, self.predicted, self.counts
        )

    def compute_metrics(self) -> Metrics:
        metrics = self.confusion_matrix.compute_metrics()
        if self.observed_probabilities is not None:
            metrics["log_loss"] = compute_log_loss(self.observed_probabilities, self.counts)
        return metrics


@dataclass(frozen=True, eq=False)
class BinaryPredictions(Predictions):
    """`observed` is true for the positive class `labels[1]`; `predicted` is its probability."""

    labels: Sequence[Scalar]
    threshold: float = DEFAULT_THRESHOLD

    @cached_property
    def threshold_curve(self) -> ThresholdCurve:
        return ThresholdCurve.from_scores(self.observed, self.predicted, self.counts)

    @property
    def confusion_matrix(self) -> ConfusionMatrix:
        return self.threshold_curve.compute_confusion_matrix(self.threshold, self.labels)

    def compute_metrics(self) -> Metrics:
        # This is p for a positive row and 1-p for a negative one, without a branch.
        observed_probabilities = np.abs(~self.observed - self.predicted)
        return {
            **self.confusion_matrix.compute_metrics(),
            "log_loss": compute_log_loss(observed_probabilities, self.counts),
            **self.threshold_curve.compute_metrics(),
        }


class EncodedClasses(NamedTuple):
    """The sorted distinct `labels` of a column, and each cell's index into them."""

    labels: list[Scalar]
    codes: Index


def are_numbers(values: Values) -> Mask:
    """Test which cells hold a number or a boolean."""
    is_number: Mask = (values.dense_kinds == Kind.NUMBER) | (values.dense_kinds == Kind.BOOLEAN)
    return is_number


def to_numbers_or_nan(values: Values) -> Array:
    """Convert cells to numbers, with NaN where a cell is neither a number nor a boolean."""
    numbers: Array = np.where(are_numbers(values), values.numbers, np.nan)
    return numbers


def are_filled(values: Values) -> Mask:
    """Test which cells hold a number, a boolean or non-empty text."""
    is_filled = are_numbers(values)
    if values.texts is not None:
        is_filled |= (values.dense_kinds == Kind.TEXT) & (values.texts != "")
    return is_filled


def encode_classes(values: Values, max_classes: int = MAX_CLASSES) -> EncodedClasses | None:
    """Encode `values`, or return None if they have more than `max_classes` distinct values.

    As in Excel, text is compared without case.
    """
    if Kind.TEXT not in values.dense_kinds:
        if len(np.unique(values.numbers[:CLASS_PRECHECK_SIZE])) > max_classes:
            return None
        codes = np.searchsorted(np.unique(values.numbers), values.numbers)
    else:
        keys = [str(value).casefold() for value in values.to_scalars()]
        code_by_key = {key: code for code, key in enumerate(sorted(set(keys)))}
        codes = np.array([code_by_key[key] for key in keys], np.intp)
    class_count = int(codes.max(initial=-1)) + 1
    if class_count > max_classes:
        return None
    first_indices = np.array([(codes == code).argmax() for code in range(class_count)], int)
    return EncodedClasses(values[first_indices].to_scalars(), codes)


def build_predictions(
    observed: Values,
    predicted: Values,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    labels: Sequence[Scalar] | None = None,
    counts: Array | None = None,
) -> Predictions:
    """Pair the rows in which both one-dimensional columns are filled, and infer the task.

    It is multiclass if `labels` is not given and the predictions are text or observed labels. It
    is binary if two values are observed and the predictions lie in [0, 1]; they are then the
    probability of `labels[1]`, by default the greater label. Otherwise it is regression.
    """
    records = np.flatnonzero(are_filled(observed) & are_filled(predicted))
    if not len(records):
        raise SheetmlError("No row has both an observed and a predicted value.")
    observed, predicted = observed[records], predicted[records]
    counts = None if counts is None else counts[records]
    classes = encode_classes(observed)
    is_numeric = bool(are_numbers(predicted).all())
    if classes and not labels:
        joint = encode_classes(Values.concatenate([observed, predicted], 0))
        if joint and (len(joint.labels) == len(classes.labels) < len(records) or not is_numeric):
            observed_codes, predicted_codes = np.split(joint.codes, 2)
            return MulticlassPredictions(
                records, observed_codes, predicted_codes, counts, joint.labels
            )
    numbers = predicted.numbers
    are_probabilities = is_numeric and numbers.min() >= 0 and numbers.max() <= 1
    if classes and len(classes.labels) == 2 and are_probabilities:
        labels = labels or classes.labels
        is_positive = classes.codes == classes.labels.index(labels[1])
        return BinaryPredictions(records, is_positive, numbers, counts, labels, threshold)
    if not (is_numeric and are_numbers(observed).all()):
        raise SheetmlError(
            "The observed and predicted cells cannot be compared.",
            f"Give numbers in both, classes in both (at most {MAX_CLASSES}), or two classes and a "
            "probability.",
        )
    return RegressionPredictions(records, observed.numbers, numbers, counts)
