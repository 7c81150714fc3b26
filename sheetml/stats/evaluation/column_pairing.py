"""The observed and predicted columns, named or detected, split into training and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Mask
from sheetml.engine import Calculator, parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Values
from sheetml.layout import find_header
from sheetml.stats.evaluation.column_detection import DetectedOutcome, detect_outcomes
from sheetml.stats.evaluation.predictions import (
    BinaryPredictions,
    Predictions,
    are_filled,
    are_numbers,
    build_predictions,
)
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.objective_info import ObjectiveInfo

# The defined names that users may give these ranges.
OBSERVED_NAME = "observed"
PREDICTED_NAME = "predicted"


@dataclass(frozen=True)
class OutcomeRanges:
    """Explicitly named ranges. `train`, if there is one, holds 0 in the test rows."""

    observed: Area
    predicted: Area
    train: Area | None = None

    @classmethod
    def from_defined_names(cls, calculator: Calculator, sheet: str) -> OutcomeRanges | None:
        """Read the defined names, if both refer to single ranges of the same size."""
        workbook = calculator.workbook
        if not workbook.find_name(OBSERVED_NAME, sheet):
            return None
        try:
            observed = parse_areas(workbook, OBSERVED_NAME, sheet)
            predicted = parse_areas(workbook, PREDICTED_NAME, sheet)
        except SheetmlError:
            # The workbook lacks the second name, or uses these names for something else.
            return None
        if len(observed) == len(predicted) == 1 and observed[0].size == predicted[0].size > 1:
            return cls(observed[0], predicted[0])
        return None

    def validate(self, calculator: Calculator) -> None:
        if self.observed.size != self.predicted.size:
            raise SheetmlError(
                f"{self.observed} has {self.observed.size:,} observed cells, but {self.predicted} "
                f"has {self.predicted.size:,} predicted ones.",
                "Give ranges of the same size.",
            )
        if not are_filled(calculator.read(self.observed)).any():
            raise SheetmlError(f"{self.observed} holds no observed values.")

    def read_predictions(self, calculator: Calculator) -> Predictions:
        """Read the ranges. The result's `record_indices` count from their first cell."""
        observed = calculator.read(self.observed).reshape(-1)
        predicted = calculator.read(self.predicted).reshape(-1)
        is_number = are_numbers(predicted)
        if is_number.any() and predicted.kinds is not None:
            # Text among numbers is a header, and is treated as blank.
            predicted = Values(predicted.numbers, ~is_number * np.uint8(Kind.BLANK))
        return build_predictions(observed, predicted)


@dataclass(frozen=True)
class ColumnPairing:
    """The predictions for the training and the test rows, and the columns that they come from.

    `areas` has the observed and the predicted range. If no cells hold the values, the range is None
    and its label is empty.
    """

    train: Predictions | None
    test: Predictions | None
    observed_label: str
    predicted_label: str
    areas: Sequence[Area | None] = (None, None)

    @classmethod
    def from_predictions(
        cls,
        predictions: Predictions,
        is_training: Mask,
        column_labels: Sequence[str],
        areas: Sequence[Area | None],
        threshold: float | None,
    ) -> ColumnPairing:
        if isinstance(predictions, BinaryPredictions) and threshold is not None:
            predictions = replace(predictions, threshold=threshold)
        train, test = (
            predictions.select(mask) if mask.any() else None for mask in (is_training, ~is_training)
        )
        observed_label, predicted_label = column_labels
        return cls(train, test, observed_label, predicted_label, areas)


def find_pairing(
    fitted: FittedModel,
    info: ObjectiveInfo | None,
    ranges: OutcomeRanges | None,
    threshold: float | None,
) -> ColumnPairing | None:
    """Pair the columns in `ranges`, or else detected ones, and add any frequency weights."""
    if ranges:
        pairing = pair_outcome_ranges(fitted.calculator, ranges, threshold, fitted)
    elif outcome := next(detect_outcomes(fitted, info), None):
        pairing = _pair_detected_outcome(fitted, outcome, threshold)
    else:
        return None
    train, weights = pairing.train, info.frequency_weights if info else None
    if train and weights is not None and np.isin(train.record_indices, fitted.used_records).all():
        return replace(pairing, train=replace(train, counts=weights[train.record_indices]))
    return pairing


def pair_outcome_ranges(
    calculator: Calculator,
    ranges: OutcomeRanges,
    threshold: float | None,
    fitted: FittedModel | None = None,
) -> ColumnPairing:
    """Pair `ranges`. The training rows are those in `ranges.train`, else those of `fitted`."""
    predictions = ranges.read_predictions(calculator)
    offsets = predictions.record_indices
    range_records = fitted.find_record_indices(ranges.observed) if fitted else None
    records = np.full(len(offsets), -1) if range_records is None else range_records[offsets]
    if ranges.train:
        is_training = calculator.read(ranges.train).numbers.ravel()[offsets] != 0
    elif fitted and range_records is not None:
        is_training = np.isin(records, fitted.used_records, kind="table")
    else:
        is_training = np.ones(len(records), bool)
    areas = ranges.observed, ranges.predicted
    labels = [_format_range_label(calculator, area) for area in areas]
    predictions = replace(predictions, record_indices=records)
    return ColumnPairing.from_predictions(predictions, is_training, labels, areas, threshold)


def _format_range_label(calculator: Calculator, area: Area) -> str:
    header = find_header(calculator.workbook, area, area.shape[0] == 1)
    return f"{area} ({header})" if header else str(area)


def _pair_detected_outcome(
    fitted: FittedModel, outcome: DetectedOutcome, threshold: float | None
) -> ColumnPairing:
    predictions, *columns = outcome
    records = predictions.record_indices
    has_no_records = records.max() < 0
    is_training = np.isin(records, fitted.used_records, kind="table") | has_no_records
    labels = [str(column or "") for column in columns]
    areas = [column.area if column else None for column in columns]
    return ColumnPairing.from_predictions(predictions, is_training, labels, areas, threshold)
