"""Find the training rows of a classifier that a figure may show, and its decision function."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.engine import Calculator
from sheetml.grid import Cell, Kind, Values
from sheetml.layout.hidden_cells import find_hidden_records
from sheetml.modeling.evaluation import read_template_predictions
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.reports.classifier.decision_function import ClassPredictions, DecisionFunction
from sheetml.reports.fit_record import FitRecord
from sheetml.stats import Predictions


class TrainingRows(NamedTuple):
    """`first_record_cell` is in the row whose record index in `predictions` is 0."""

    first_record_cell: Cell
    predictions: ClassPredictions


@dataclass(frozen=True)
class VisibleClassifier:
    """The rows and the inputs that are not hidden. `features` has a column for each name."""

    function: DecisionFunction
    predictions: ClassPredictions
    feature_names: list[str]
    features: list[Values]

    @classmethod
    def from_rows(cls, labeler: FormulaLabeler, rows: TrainingRows) -> VisibleClassifier | None:
        """Return None if every row is hidden, or if no column holds the predictions."""
        first_cell, predictions = rows
        last_row = first_cell.row + int(predictions.record_indices.max())
        column = first_cell.area._replace(bottom=last_row)
        is_hidden = find_hidden_records(labeler.workbook, column, is_horizontal=False)
        is_visible = ~is_hidden[predictions.record_indices]
        if not is_visible.any():
            return None
        predictions = predictions.select(is_visible)
        function = DecisionFunction.from_predictions(labeler.calculator, first_cell, predictions)
        if function is None:
            return None
        cells = [cell for cell in function.inputs if not labeler.is_excluded(cell)]
        names = [labeler.get_label(cell) or cell.address for cell in cells]
        return cls(function, predictions, names, list(map(function.read_column, cells)))

    def get_plane_coordinates(self) -> list[Array] | None:
        """Return the x and y of each row, if the inputs are two visible numbers that vary."""
        columns = [
            values.numbers for values in self.features if (values.dense_kinds == Kind.NUMBER).all()
        ]
        is_plane = len(self.function.inputs) == len(columns) == 2 and all(map(np.ptp, columns))
        return columns if is_plane else None


def find_training_rows(
    calculator: Calculator, record: FitRecord, roles: Roles | None
) -> TrainingRows | None:
    """Find the training rows of a template or any other fit, if it is a classifier."""
    if record.has_hidden_outcomes:
        return None
    calculator.calculate()
    pairing = record.statistics.pairing if record.statistics else None
    audit = record.row_audit
    predictions: Predictions | None
    if roles and RoleName.CLASSES in roles:
        first_record_cell = roles[RoleName.TARGET].first_cell
        predictions = read_template_predictions(roles, calculator)
        if predictions:
            train_flags = roles.read_values(RoleName.TRAIN).numbers
            predictions = predictions.select(train_flags[predictions.record_indices] != 0)
    elif pairing and audit and not audit.row_terms.is_horizontal:
        first_record_cell, predictions = audit.row_terms.cells.first_cell, pairing.train
    else:
        return None
    if isinstance(predictions, ClassPredictions) and predictions.record_indices.min() >= 0:
        return TrainingRows(first_record_cell, predictions)
    return None
