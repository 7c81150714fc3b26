"""Compare new rows with the training rows: drift of each column, and accuracy on their outcomes."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.data.categorical import MISSING_CODE, Categorical
from sheetml.grid import Area, Values
from sheetml.modeling.evaluation import pair_predictions
from sheetml.prediction.row_model import PREDICTION_HEADER
from sheetml.prediction.scored_rows import ScoredRows
from sheetml.stats import BinaryPredictions, Predictions, RegressionPredictions
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.stats.evaluation.predictions import are_filled, are_numbers

BIN_COUNT = 10
# The share that an empty bin is given, as its logarithm would be infinite.
MIN_BIN_SHARE = 1e-4
# Scores that differ from the fitted values by this relative rounding error count as equal.
_ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Drift:
    """`out_of_range_count` counts numbers beyond the training range, and unseen levels."""

    name: str
    psi: float
    out_of_range_count: int

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "psi": self.psi, "out_of_range_count": self.out_of_range_count}


def compute_drift(scores: ScoredRows) -> list[Drift]:
    """Compute the drift of each input that the data supply, and of the score."""
    model = scores.model
    if not model.has_training_rows:
        return []

    def compare_column(name: str, column: Area, values: Values, is_categorical: bool) -> Drift:
        training = model.read_column(column)[model.is_training]
        encode = _encode_levels if is_categorical else _encode_quantiles
        training_bins, bins, out_of_range_count = encode(training, values)
        return Drift(name, compute_psi(training_bins, bins), out_of_range_count)

    drift = [
        compare_column(
            scores.headers[column],
            column,
            scores.values[column],
            model.inputs[column].levels is not None,
        )
        for column in model.required_inputs
        if column in scores.inputs.source_names and column not in model.group_keys
        if model.inputs[column].levels is not None or are_numbers(model.read_column(column)).any()
    ]
    if scores.is_usable.any():
        outcome = model.outcome
        is_forward = scores.prediction_column == outcome.prediction
        column = outcome.score if is_forward else scores.prediction_column
        is_class = bool(outcome.classes) and column not in outcome.probabilities
        values = scores.values[column][scores.is_usable]
        drift.append(compare_column(PREDICTION_HEADER, column, values, is_class))
    return drift


def compute_psi(training_bins: Index, bins: Index) -> float:
    """Compute the population stability index, Σ (p − q) ln(p / q), from each row's bin number."""
    bin_count = int(max(training_bins.max(), bins.max())) + 1
    expected, actual = (
        np.maximum(np.bincount(sample, minlength=bin_count) / len(sample), MIN_BIN_SHARE)
        for sample in (training_bins, bins)
    )
    return float((actual - expected) @ np.log(actual / expected))


def _encode_levels(training: Values, values: Values) -> tuple[Index, Index, int]:
    """Give each training level a bin, and missing values and unseen levels one each."""
    categorical = Categorical.from_values(training)
    codes = Categorical.from_values(values).recode(categorical.labels).codes
    is_unseen = (codes == MISSING_CODE) & are_filled(values)
    codes[is_unseen] = len(categorical.labels)
    return categorical.codes - MISSING_CODE, codes - MISSING_CODE, int(is_unseen.sum())


def _encode_quantiles(training: Values, values: Values) -> tuple[Index, Index, int]:
    """Bin by the training deciles, or by value if there are few. Missing values are bin 0."""
    numbers = training.numbers[are_numbers(training)]
    distinct = np.unique(numbers)
    edges = distinct[:-1] if len(distinct) <= BIN_COUNT else _compute_inner_deciles(numbers)
    tolerance = _ROUNDING_TOLERANCE * np.abs(numbers).max(initial=0)
    training_bins, bins = (
        (np.searchsorted(edges + tolerance, sample.numbers) + 1) * are_numbers(sample)
        for sample in (training, values)
    )
    new_numbers = values.numbers[are_numbers(values)]
    is_below = new_numbers < numbers.min(initial=np.inf) - tolerance
    is_above = new_numbers > numbers.max(initial=-np.inf) + tolerance
    return training_bins, bins, int((is_below | is_above).sum())


def _compute_inner_deciles(numbers: Array) -> Array:
    deciles: Array = np.quantile(numbers, np.arange(1, BIN_COUNT) / BIN_COUNT)
    return np.unique(deciles)


def pair_outcomes(scores: ScoredRows) -> Predictions | None:
    """Pair the predictions with the data's observed values. None if no row has both."""
    outcome = scores.model.outcome
    observed = scores.values.get(outcome.observed) if outcome.observed else None
    if observed is None or scores.prediction_column != outcome.prediction:
        return None
    columns = [scores.values[column].numbers for column in outcome.probabilities]
    predictions = pair_predictions(
        observed,
        scores.values[outcome.prediction],
        np.column_stack(columns) if columns else None,
        list(outcome.classes),
        outcome.threshold,
    )
    return predictions if len(predictions.record_indices) else None


def compute_calibration(predictions: Predictions) -> list[Metrics]:
    """Compute the mean predicted and observed value by decile of the prediction, highest first."""
    if isinstance(predictions, BinaryPredictions):
        return predictions.threshold_curve.compute_decile_metrics()
    if not isinstance(predictions, RegressionPredictions):
        return []
    predicted, observed = predictions.predicted, predictions.observed
    bins = np.searchsorted(_compute_inner_deciles(predicted), predicted)
    return [
        {
            "lowest": float(predicted[mask].min()),
            "cases": float(mask.sum()),
            "predicted": float(predicted[mask].mean()),
            "observed": float(observed[mask].mean()),
        }
        for mask in (bins == index for index in np.unique(bins)[::-1])
    ]
