"""Read a template's observed and predicted values in the form that the metrics take."""

from typing import override

import numpy as np

from sheetml import stats
from sheetml.array_types import Array
from sheetml.data.categorical import MISSING_CODE, Categorical
from sheetml.engine import Calculator
from sheetml.grid import Scalar, Values
from sheetml.modeling.role_names import RoleName, SettingName
from sheetml.modeling.roles import Roles
from sheetml.stats import (
    BinaryPredictions,
    MulticlassPredictions,
    Predictions,
    RegressionPredictions,
)
from sheetml.stats.evaluation.predictions import DEFAULT_THRESHOLD, are_filled, are_numbers


class TemplateOutcomeRanges(stats.OutcomeRanges):
    """Reads the ranges from the Roles sheet each time, so it also suits a copy with other rows."""

    @override
    def read_predictions(self, calculator: Calculator) -> Predictions:
        return read_template_predictions(Roles(calculator.workbook), calculator)


def read_template_predictions(roles: Roles, calculator: Calculator) -> Predictions:
    """Read all training and test rows that have both a target and a prediction."""
    weights = probabilities = None
    if RoleName.WEIGHT in roles:
        weight_column = calculator.read(roles[RoleName.WEIGHT]).numbers.ravel()
        weights = weight_column if (weight_column != 1).any() else None
    if RoleName.PROBABILITY in roles:
        probabilities = calculator.read(roles[RoleName.PROBABILITY]).numbers
    return pair_predictions(
        calculator.read(roles[RoleName.TARGET]).reshape(-1),
        calculator.read(roles[RoleName.PREDICTION]).reshape(-1),
        probabilities,
        read_labels(roles, calculator),
        read_threshold(roles, calculator),
        weights,
    )


def read_labels(roles: Roles, calculator: Calculator) -> list[Scalar]:
    """Read the class labels. A regression has none."""
    return (
        calculator.read(roles[RoleName.CLASSES]).to_scalars() if RoleName.CLASSES in roles else []
    )


def read_threshold(roles: Roles, calculator: Calculator) -> float:
    setting = roles.find_setting(SettingName.THRESHOLD)
    return float(calculator.read(setting).numbers.item()) if setting else DEFAULT_THRESHOLD


def pair_predictions(
    observed: Values,
    predicted: Values,
    probabilities: Array | None,
    labels: list[Scalar],
    threshold: float,
    weights: Array | None = None,
) -> Predictions:
    """Pair the rows in which both columns have a value: a number or, with `labels`, a class.

    `probabilities` is (row_count, classes), or has only the column of the second of two classes.
    """
    indices = np.arange(observed.size)
    if not labels:
        regression = RegressionPredictions(indices, observed.numbers, predicted.numbers, weights)
        return regression.select(are_numbers(observed) & are_numbers(predicted))
    observed_codes = Categorical.from_values(observed).recode(labels).codes
    is_observed = observed_codes != MISSING_CODE
    if probabilities is not None and len(labels) == 2:
        binary = BinaryPredictions(
            indices, observed_codes == 1, probabilities[:, -1], weights, labels, threshold
        )
        return binary.select(is_observed & are_filled(predicted))
    predicted_codes = Categorical.from_values(predicted).recode(labels).codes
    class_probabilities = None if probabilities is None else probabilities[indices, observed_codes]
    multiclass = MulticlassPredictions(
        indices, observed_codes, predicted_codes, weights, labels, class_probabilities
    )
    return multiclass.select(is_observed & (predicted_codes != MISSING_CODE))


def get_excluded_row_count(roles: Roles) -> int:
    stored_count = roles.get_value(RoleName.EXCLUDED_ROW_COUNT)
    return int(stored_count) if isinstance(stored_count, float) else 0


def count_rows(roles: Roles) -> dict[str, int]:
    """Count the rows that were read, excluded, trained on and tested, under their JSON keys."""
    train_flags = roles.read_values(RoleName.TRAIN).numbers
    excluded_count = get_excluded_row_count(roles)
    train_count = int(np.count_nonzero(train_flags))
    return {
        "read": len(train_flags) + excluded_count,
        "left_out": excluded_count,
        "trained": train_count,
        "tested": len(train_flags) - train_count,
    }
