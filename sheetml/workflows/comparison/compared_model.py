"""What a comparison keeps of one fitted workbook: its rows, its predictions and its likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.errors import SheetmlError
from sheetml.grid import Scalar, Values
from sheetml.layout import find_header
from sheetml.modeling.evaluation import read_labels, read_template_predictions
from sheetml.modeling.role_names import MetricsMode, RoleName
from sheetml.modeling.roles import Roles
from sheetml.stats import Predictions, RegressionPredictions
from sheetml.stats.evaluation.column_pairing import ColumnPairing, find_pairing
from sheetml.stats.evaluation.model_selection import ModelLikelihood
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import InformationMatrix
from sheetml.stats.likelihood.identification import identify_objective
from sheetml.stats.likelihood.objective_info import ObjectiveInfo
from sheetml.stats.summary import find_unsupported_reason
from sheetml.workflows.prediction.fitted_workbook import (
    OPTIMUM_TOLERANCE,
    FittedWorkbook,
    create_current_solution,
)


@dataclass(frozen=True)
class ComparedRows:
    """A model's training and test rows. Every array, and `predictions`, has an entry for each.

    `record_indices` are the rows' positions in the objective's range, or -1. Only a template has
    `ids` and `classes`. `columns` has the typed columns that the objective reads, by header.
    """

    record_indices: Index
    is_test_row: Mask
    predictions: Predictions | None = None
    targets: Values | None = None
    ids: Values | None = None
    classes: list[Scalar] = field(default_factory=list)
    columns: Mapping[str, Values] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.record_indices)

    def get_weights(self) -> Array:
        counts = self.predictions.counts if self.predictions else None
        return np.ones(self.count) if counts is None else counts


@dataclass(frozen=True)
class ComparedModel:
    """`template` is None for a hand-built workbook, and `likelihood` for a model without one.

    If `has_transformed_target`, the likelihood is that of a function of the observed values.
    """

    path: Path
    template: Scalar
    rows: ComparedRows
    likelihood: ModelLikelihood | None
    has_transformed_target: bool

    @classmethod
    def from_workbook(cls, workbook: FittedWorkbook) -> ComparedModel:
        """Read `workbook`. The result holds no reference to its cells."""
        roles, options = workbook.roles, workbook.request.options
        fitted = _trace_model(workbook)
        identification = fitted and identify_objective(fitted, options.objective_is)
        info = identification if isinstance(identification, ObjectiveInfo) else None
        rows = None
        if roles:
            rows = _read_template_rows(workbook, roles, fitted)
        elif fitted:
            pairing = find_pairing(fitted, info, workbook.request.outcome_ranges, options.threshold)
            rows = _read_hand_built_rows(fitted, pairing)
        likelihood = _compute_likelihood(fitted, info) if fitted and info else None
        if rows is None or not (rows.predictions or likelihood):
            raise SheetmlError(
                f"{workbook.book.path.name} has neither a likelihood nor predictions of observed "
                "values, so it has no metrics to compare.",
                "If it has them, fit it with --objective-is, or with --observed and --predicted.",
            )
        if fitted:
            rows = replace(rows, columns=_read_typed_columns(fitted, rows.record_indices))
        template = roles.get_value(RoleName.TEMPLATE_NAME) if roles else None
        is_transformed = bool(fitted and likelihood and _has_transformed_target(fitted, rows))
        return cls(workbook.book.path, template, rows, likelihood, is_transformed)


def _has_transformed_target(fitted: FittedModel, rows: ComparedRows) -> bool:
    """Test for residuals such as LN(y/f) or 1-f/y, which are no differences from the targets."""
    if not (fitted.loss_terms.are_squares and isinstance(rows.predictions, RegressionPredictions)):
        return False
    residuals = fitted.residuals
    if residuals.observed is None:
        return True
    return not np.isin(
        residuals.observed[residuals.is_observation], rows.predictions.observed
    ).all()


def _trace_model(workbook: FittedWorkbook) -> FittedModel | None:
    """Trace the objective at its optimum if that may have a likelihood, else at the cells' values.

    Only the first case needs a refit, which may otherwise take as long as the fit did.
    """
    problem, calculator = workbook.problem, workbook.book.calculator
    if not (problem and problem.objective and problem.areas) or problem.sense == "reach":
        return None
    current = FittedModel(calculator, create_current_solution(calculator, problem))
    has_few_rows = 0 < len(current.used_records) <= current.x.size
    if (
        has_few_rows
        or current.is_penalized
        or (workbook.recorded and workbook.recorded.is_unconfirmed)
    ):
        return current
    refit = workbook.refit
    if refit.solution.verdict.status != "optimal" or refit.improvement > OPTIMUM_TOLERANCE:
        return current
    return FittedModel(refit.calculator, refit.solution)


def _compute_likelihood(fitted: FittedModel, info: ObjectiveInfo) -> ModelLikelihood | None:
    if find_unsupported_reason(fitted, fitted.solution.verdict.status == "optimal"):
        return None
    information = InformationMatrix(fitted, info)
    if all(block.degrees_of_freedom < 1 for block in information.blocks):
        return None
    return ModelLikelihood.from_information(information)


def _read_template_rows(
    workbook: FittedWorkbook, roles: Roles, fitted: FittedModel | None
) -> ComparedRows:
    calculator, target_area = workbook.book.calculator, roles[RoleName.TARGET]
    predictions = None
    offsets = np.arange(target_area.size)
    if roles.get_value(RoleName.METRICS) != MetricsMode.NONE:
        predictions = read_template_predictions(roles, calculator)
        offsets = predictions.record_indices
    records = fitted.find_record_indices(target_area) if fitted else None
    return ComparedRows(
        offsets if records is None else records[offsets],
        is_test_row=roles.read_values(RoleName.TRAIN)[offsets].numbers == 0,
        predictions=predictions,
        targets=roles.read_values(RoleName.TARGET)[offsets],
        ids=roles.read_values(RoleName.ID)[offsets],
        classes=read_labels(roles, calculator),
    )


def _read_hand_built_rows(fitted: FittedModel, pairing: ColumnPairing | None) -> ComparedRows:
    if not (pairing and (predictions := pairing.train)):
        return ComparedRows(fitted.used_records, np.zeros(len(fitted.used_records), bool))
    train_count = len(predictions.record_indices)
    if test := pairing.test:
        # Only the training rows have frequency weights.
        predictions = replace(predictions, counts=None).concatenate([test])
    is_test_row = np.arange(len(predictions.record_indices)) >= train_count
    return ComparedRows(predictions.record_indices, is_test_row, predictions)


def _read_typed_columns(fitted: FittedModel, records: Index) -> dict[str, Values]:
    if not (fitted.used_columns and np.isin(records, fitted.filled_records).all()):
        return {}
    workbook, graph = fitted.calculator.workbook, fitted.calculator.graph
    is_horizontal = fitted.used_columns.axis.is_horizontal
    return {
        header.casefold(): column.get_values(records)
        for column in fitted.used_columns.data_columns
        if not graph.find_blocks_in(column.area)
        and (header := find_header(workbook, column.area, is_horizontal))
    }
