"""Detect the observed and the predicted column from the form of the loss."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Node, as_node
from sheetml.autodiff.reverse_mode import compute_vjp
from sheetml.autodiff.rules import elementwise as ops
from sheetml.grid import Area, Scalar, Values
from sheetml.stats.evaluation.predictions import (
    BinaryPredictions,
    EncodedClasses,
    Predictions,
    RegressionPredictions,
    are_numbers,
    build_predictions,
    encode_classes,
)
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.objective_info import ObjectiveInfo
from sheetml.stats.likelihood.residuals import find_difference
from sheetml.stats.row_columns import RecordColumn, RecordColumns, find_scale_factor, sample_evenly

# Columns are compared on a sample of this many records.
SAMPLE_SIZE = 200
MIN_RESIDUAL_COUNT = 3
COLUMN_MATCH_TOLERANCE = 1e-9
LOG_LOSS_TOLERANCE = 1e-7
MAX_GRADIENT_COLUMNS = 6
# With fewer rows, two columns might agree with the gradient's signs by chance.
MIN_SIGN_TEST_ROWS = 12
# A residual below this fraction of the mean absolute residual has no reliable sign.
SIGN_TOLERANCE = 1e-6


class DetectedOutcome(NamedTuple):
    """A column is None if no cells hold its values, as within an array formula."""

    predictions: Predictions
    observed_column: RecordColumn | None
    predicted_column: RecordColumn | None


def detect_outcomes(fitted: FittedModel, info: ObjectiveInfo | None) -> Iterator[DetectedOutcome]:
    """Yield the results of each method of detection lazily, the most reliable first."""
    yield from _detect_from_residuals(fitted)
    columns, used_count = fitted.used_columns, len(fitted.used_records)
    if columns is None or used_count <= fitted.x.size:
        return
    yield from _detect_from_log_loss(fitted, columns)
    if info and info.observed_area and not info.is_grouped:
        observed = RecordColumn(fitted.calculator, info.observed_area, columns.first_record)
        yield from _detect_from_likelihood(fitted, info, observed)
    if not fitted.structure.discontinuities and used_count >= MIN_SIGN_TEST_ROWS:
        density_area = info.density_area if info else None
        for outcome in _detect_from_gradient_signs(fitted, columns):
            assert outcome.observed_column
            area = outcome.observed_column.area
            if density_area is None or _are_related(columns, density_area, area):
                yield outcome


def _are_related(columns: RecordColumns, first: Area, second: Area) -> bool:
    """Test whether two data columns are the same, or one is calculated from the other.

    A censored lifetime's event flag is not related to the lifetime, although it and the cumulative
    hazard have the gradient's signs.
    """
    return any(
        area.intersect(source)
        for area, other in ((first, second), (second, first))
        for source in (other, *columns.find_input_columns(other))
    )


def _detect_from_residuals(fitted: FittedModel) -> Iterator[DetectedOutcome]:
    """Detect a square or an absolute value whose argument is a difference from the data."""
    node = _find_error_term(fitted)
    if node is None or not (difference := find_difference(node.inputs[0])):
        return
    observed = difference.observed
    predicted = observed + difference.sign * fitted.evaluation.evaluate(difference.node)
    records = fitted.term_records.get(node)
    observed_column = predicted_column = None
    if records is None or not (weighted := np.flatnonzero(records >= 0)).size:
        records = np.full(node.size, -1)
    elif np.ptp(records[weighted] - weighted) == 0 and (columns := fitted.used_columns):
        # The elements are consecutive records, which also locates those with a weight of 0.
        records = np.arange(node.size) + (records[weighted[0]] - weighted[0])
        is_used = np.isin(records[weighted], fitted.used_records, kind="table")
        sample = sample_evenly(weighted[is_used], SAMPLE_SIZE)
        observed_column = _find_column(columns.data_columns, records[sample], observed[sample])
        predicted_column = _find_column(
            columns.dependent_columns, records[sample], predicted[sample]
        )
        if observed_column and predicted_column:
            yield _pair_columns(fitted, observed_column, predicted_column)
        if observed_column:
            predicted = np.where(_has_numbers(observed_column, records), predicted, np.nan)
    is_valid = np.isfinite(predicted)
    if np.ptp(observed):
        predictions = RegressionPredictions(
            records[is_valid], observed[is_valid], predicted[is_valid], None
        )
        yield DetectedOutcome(predictions, observed_column, predicted_column)


def _find_error_term(fitted: FittedModel) -> Node | None:
    """Find the loss's only term over the rows, if that is a square or an absolute value."""
    nodes = [node for node, _ in fitted.loss_terms.pieces]
    largest = max(nodes, key=lambda node: node.size, default=None)
    if largest is None or largest.op not in (ops.square, ops.absolute):
        return None
    has_other_row_terms = any(node is not largest and node.size > fitted.x.size for node in nodes)
    return None if has_other_row_terms or largest.size < MIN_RESIDUAL_COUNT else largest


def _find_column(
    columns: Sequence[RecordColumn], records: Index, expected: Array
) -> RecordColumn | None:
    """Find the first of `columns` that has the values `expected` at `records`."""
    tolerance = COLUMN_MATCH_TOLERANCE * np.abs(expected).max(initial=0)
    for column in columns:
        if (np.abs(column.get_numbers(records) - expected) <= tolerance).all():
            return column
    return None


def _has_numbers(column: RecordColumn, records: Index) -> Mask:
    """Test which of `records` lie within `column` and hold a number there."""
    mask = (records >= column.first_record) & (records < column.first_record + column.area.size)
    mask[mask] = are_numbers(column.get_values(records[mask]))
    return mask


def _pair_columns(
    fitted: FittedModel,
    observed: RecordColumn,
    predicted: RecordColumn,
    labels: Sequence[Scalar] | None = None,
) -> DetectedOutcome:
    """Pair two columns over all filled records, including those that the fit does not use."""
    records = fitted.filled_records
    values, used_values = observed.get_values(records), observed.get_values(fitted.used_records)
    classes = encode_classes(used_values, 2)
    # A row that the fit skips may hold a placeholder, such as "n/a", instead of a value.
    if classes and len(classes.labels) == 2 and len(records) > len(fitted.used_records):
        is_valid = np.isin(records, fitted.used_records, kind="table")
        for label in classes.labels:
            is_valid |= ~values.find_differences(Values.full(values.shape, label))
        records = records[is_valid]
    elif are_numbers(used_values).all():
        records = records[are_numbers(values)]
    # Labels are passed for a regression too, so that a perfect fit is not taken as multiclass.
    labels = labels or (classes.labels if classes else (0.0, 1.0))
    predictions = build_predictions(
        observed.get_values(records), predicted.get_values(records), labels=labels
    )
    predictions = replace(predictions, record_indices=records[predictions.record_indices])
    return DetectedOutcome(predictions, observed, predicted)


def _detect_from_log_loss(fitted: FittedModel, columns: RecordColumns) -> Iterator[DetectedOutcome]:
    """Detect terms that are proportional to the log loss of a probability and a binary column."""
    assert fitted.terms
    sample = sample_evenly(fitted.used_records, SAMPLE_SIZE)
    terms = fitted.evaluation.evaluate(fitted.terms)[sample]
    binary_columns = {
        column: classes
        for column in columns.data_columns
        if (classes := encode_classes(column.get_values(sample), 2)) and len(classes.labels) == 2
    }
    if not binary_columns:
        return
    probability_columns = [
        column
        for column in columns.result_columns
        if (abs(column.get_numbers(sample) - 0.5) <= 0.5).all()
    ]
    weight_vectors = [np.ones(1), *(column.get_numbers(sample) for column in columns.data_columns)]
    for positive_code, column, predicted in product((1, 0), binary_columns, probability_columns):
        is_positive = binary_columns[column].codes == positive_code
        probabilities = predicted.get_numbers(sample)
        losses = -np.log(np.where(is_positive, probabilities, 1 - probabilities))
        if not any(
            find_scale_factor(terms, losses * weights, LOG_LOSS_TOLERANCE)
            for weights in weight_vectors
        ):
            continue
        observed = _find_label_column(column, binary_columns, columns)
        if encode_classes(observed.get_values(fitted.used_records), 2):
            labels, codes = binary_columns[observed]
            is_second_positive = codes[is_positive][0] == 1
            yield _pair_columns(
                fitted, observed, predicted, labels if is_second_positive else labels[::-1]
            )


def _find_label_column(
    indicator: RecordColumn,
    binary_columns: dict[RecordColumn, EncodedClasses],
    columns: RecordColumns,
) -> RecordColumn:
    """Find the labels from which the 0/1 column `indicator` is calculated, or else itself."""
    input_areas = columns.find_input_columns(indicator.area)
    for column, classes in reversed(binary_columns.items()):
        if column is indicator:
            break
        is_equivalent = np.ptp(classes.codes ^ binary_columns[indicator].codes) == 0
        if column.area in input_areas and is_equivalent:
            return column
    return indicator


def _detect_from_likelihood(
    fitted: FittedModel, info: ObjectiveInfo, observed: RecordColumn
) -> Iterator[DetectedOutcome]:
    """Recover probabilities that no column holds, from the terms of a Bernoulli likelihood."""
    assert fitted.terms
    used = fitted.used_records
    classes = encode_classes(observed.get_values(used), 2)
    if not classes or info.constant or fitted.has_non_row_term:
        return
    counts = 1.0 if info.counts is None else info.counts[used]
    terms = fitted.evaluation.evaluate(fitted.terms)[used]
    observed_probabilities = np.exp(-info.scale * terms / counts)
    if observed_probabilities.max() <= 1:
        is_positive = classes.codes == 1
        probabilities = np.where(is_positive, observed_probabilities, 1 - observed_probabilities)
        predictions = BinaryPredictions(used, is_positive, probabilities, None, classes.labels)
        yield DetectedOutcome(predictions, observed, None)


def _detect_from_gradient_signs(
    fitted: FittedModel, columns: RecordColumns
) -> Iterator[DetectedOutcome]:
    """Detect two columns whose difference has the sign of the loss's gradient in each row.

    Whatever the loss is, it decreases as a prediction moves towards its observed value.
    """
    used, loss_terms = fitted.used_records, fitted.loss_terms
    if loss_terms.are_squares and sum(node.size >= len(used) for node, _ in loss_terms.pieces) > 1:
        return
    candidates = columns.dependent_columns[:MAX_GRADIENT_COLUMNS]
    sample = sample_evenly(used, SAMPLE_SIZE)
    for column in candidates:
        node = fitted.tape.get_node(column.area)
        gradient = as_node(compute_vjp(fitted.loss, np.ones(1), [node])[0])
        signs = np.sign(fitted.evaluation.evaluate(gradient)[sample - column.first_record])
        if not signs.min() < 0 < signs.max():
            continue
        # `column` need not be the prediction itself: in y*f-EXP(f), it is its logarithm.
        for predicted, observed in product(candidates, columns.data_columns):
            observed_numbers = observed.get_numbers(sample)
            residuals = predicted.get_numbers(sample) - observed_numbers
            is_negligible = np.abs(residuals) <= SIGN_TOLERANCE * np.abs(residuals).mean()
            if ((np.sign(residuals) == signs) | is_negligible).all() and np.ptp(observed_numbers):
                yield _pair_columns(fitted, observed, predicted)
