"""Score a table of new rows: its results, the steps behind them, and a reason for each failure."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.data.categorical import Categorical
from sheetml.data.table import DataTable
from sheetml.functions.results import select_values
from sheetml.grid import Area, Kind, Values
from sheetml.modeling.row_exclusions import RowExclusions
from sheetml.prediction.inputs import convert_input
from sheetml.prediction.row_model import PREDICTION_HEADER, RowModel
from sheetml.prediction.scoring import ScoringSheet
from sheetml.stats.evaluation.predictions import are_filled

# This is read back from scored workbooks.
REASON_HEADER = "reason"
# In an inverse prediction, the header of the model's own prediction at the solution.
_FITTED_HEADER = "fitted"
CONFIDENCE_HEADERS = "ci_lower", "ci_upper"
PREDICTION_INTERVAL_HEADERS = "pi_lower", "pi_upper"


@dataclass(frozen=True)
class ConvertedInputs:
    """The (row_count,) `values` of each supplied input, and where each is invalid.

    `source_names` has the data's name for those that come from a table.
    """

    values: dict[Area, Values]
    invalid_masks: dict[Area, Mask]
    source_names: Mapping[Area, str]
    exclusions: RowExclusions

    @classmethod
    def from_table(
        cls, model: RowModel, table: DataTable, names: Mapping[Area, str]
    ) -> ConvertedInputs:
        """A row is excluded only for an input that its own results read."""
        inputs = cls({}, {}, names, RowExclusions(table.row_count))
        own_row_columns = model.find_precedents(model.outcome.results, include_lags=False)
        for column in model.sort_columns(model.inputs):
            description, exclusions = model.inputs[column], RowExclusions(table.row_count)
            name = names.get(column)
            if name and (column in model.required_columns or name not in table.column_errors):
                values = convert_input(model, column, table.get_column(name), exclusions)
            elif description.is_optional:
                values = Values.full((table.row_count,), description.default)
            else:
                continue
            inputs.values[column], inputs.invalid_masks[column] = values, ~exclusions.is_usable
            if column in own_row_columns:
                inputs.exclude_rows(~exclusions.is_usable, exclusions.reasons)
        return inputs

    @property
    def row_count(self) -> int:
        return len(self.exclusions.is_usable)

    def exclude_rows(self, mask: Mask, reasons: object) -> None:
        """Exclude the rows in `mask` that have no reason yet. `reasons` is a text or an array."""
        is_new = mask & self.exclusions.is_usable
        np.copyto(self.exclusions.reasons, np.asarray(reasons, object), where=is_new)
        self.exclusions.is_usable &= ~is_new

    def create_sheet(self, model: RowModel, columns: Iterable[Area]) -> ScoringSheet:
        """An invalid value becomes #N/A, which reaches all results that depend on it."""
        if model.outcome.loss and model.can_compute_loss(self.values):
            columns = [*columns, model.outcome.loss]
        sheet = ScoringSheet(model, columns, self.row_count)
        for column, values in self.values.items():
            is_invalid = self.invalid_masks[column]
            if model.group_keys and column in model.required_columns - model.group_keys:
                # An error would reach every group through SUMPRODUCT. Its own group is excluded.
                example = model.read_column(column)[model.is_training][:1]
                masked = select_values(is_invalid, example.broadcast_to(values.shape), values)
            else:
                masked = mask_values(values, is_invalid, Kind.NA)
            sheet.set_inputs({column: masked})
        return sheet


@dataclass(frozen=True)
class ScoredRows:
    """The model's columns over the new rows. A formula is blank in a row that has a reason.

    `prediction_column` is the model's prediction or, for an inverse prediction, the solved input.
    `interval_limits` are keyed by their headers.
    """

    sheet: ScoringSheet
    inputs: ConvertedInputs
    values: Mapping[Area, Values]
    prediction_column: Area
    interval_limits: Mapping[str, Array] = field(default_factory=dict)

    @property
    def model(self) -> RowModel:
        return self.sheet.model

    @property
    def is_usable(self) -> Mask:
        return self.inputs.exclusions.is_usable

    @cached_property
    def reasons(self) -> Values:
        kinds = np.where(self.is_usable, np.uint8(Kind.BLANK), np.uint8(Kind.TEXT))
        return Values(np.zeros(len(kinds)), kinds, self.inputs.exclusions.reasons)

    @cached_property
    def headers(self) -> dict[Area, str]:
        """A unique header for each column. Inputs, and then results, keep theirs first."""
        model, headers = self.model, {}
        used_headers = {PREDICTION_HEADER, REASON_HEADER, *self.interval_limits}
        for column in (*self.inputs.values, *model.outcome.results, *self.values):
            if column in headers or column not in self.values:
                continue
            header = model.headers[column] or self.inputs.source_names.get(column, "")
            if column == self.prediction_column and header.lower() in ("", PREDICTION_HEADER):
                header = PREDICTION_HEADER
            elif header == PREDICTION_HEADER and column == model.outcome.prediction:
                header = _FITTED_HEADER
            elif not header:
                header = model.get_header(column)
            elif header in used_headers:
                position = model.format_position(column)
                header = f"{header} ({position[0].lower()}{position[1:]})"
            headers[column] = header
            used_headers.add(header)
        return headers

    def get_interval_columns(self) -> dict[str, Values]:
        return {
            header: mask_values(Values(limits), ~(self.is_usable & np.isfinite(limits)), Kind.BLANK)
            for header, limits in self.interval_limits.items()
        }

    def get_result_columns(self) -> dict[str, Values]:
        """Return `prediction`, the model's other results, any interval limits, and `reason`."""
        results = [self.prediction_column]
        if self.prediction_column == self.model.outcome.prediction:
            results = self.model.outcome.results
        return {
            PREDICTION_HEADER: self.values[self.prediction_column],
            **{self.headers[column]: self.values[column] for column in results},
            **self.get_interval_columns(),
            REASON_HEADER: self.reasons,
        }

    def get_step_columns(self) -> dict[str, Values]:
        """Return the formulas' columns, except wide blocks and those that only repeat an input."""
        model = self.model
        inputs = {model.headers[column]: values for column, values in self.inputs.values.items()}

        def repeats_input(column: Area) -> bool:
            values = inputs.get(model.headers[column])
            if values is None or column in model.outcome.results:
                return False
            return not (values.find_differences(self.values[column]) & self.is_usable).any()

        return {
            self.headers[column]: values
            for column, values in self.values.items()
            if column in model.formulas and column not in model.wide_columns
            if not repeats_input(column)
        }


def list_available_columns(model: RowModel, supplied: Container[Area]) -> list[Area]:
    """List the required columns, and the other formulas for which the `supplied` inputs suffice."""
    columns = set(model.required_columns)
    for formula in model.list_formulas(model.formulas.keys() - columns):
        inputs = model.find_precedents(formula.columns) & model.inputs.keys()
        is_supplied = all(column in supplied for column in inputs)
        if is_supplied and not all(model.inputs[column].is_optional for column in inputs):
            columns.update(formula.columns)
    if (observed := model.outcome.observed) in supplied and observed:
        columns.add(observed)
    return model.sort_columns(model.find_precedents(columns))


def score_inputs(model: RowModel, inputs: ConvertedInputs) -> ScoredRows:
    """Calculate all columns that `inputs` suffice for. A row that fails gets a reason."""
    columns = list_available_columns(model, inputs.values)
    sheet = inputs.create_sheet(model, columns)
    computed = {column: sheet.read_column(column) for column in columns if column in model.formulas}
    _exclude_incomplete_groups(model, inputs)
    has_invalid_input = np.zeros(inputs.row_count, bool)
    for column in model.required_inputs:
        has_invalid_input |= inputs.invalid_masks[column]
    own_row_columns = model.find_precedents(model.outcome.results, include_lags=False)
    for column, values in computed.items():
        if values.kinds is None or column not in own_row_columns:
            continue
        is_error = values.kinds >= Kind.ERROR
        if model.is_series:
            follows_gap = np.logical_or.accumulate(has_invalid_input)
            inputs.exclude_rows(is_error & follows_gap, "An earlier row lacks a valid input")
        header = model.get_header(column)
        inputs.exclusions.exclude(is_error, header, values, "so it cannot be calculated")
    prediction = model.outcome.prediction
    inputs.exclude_rows(
        ~are_filled(computed[prediction]), "The prediction's formula gives no value"
    )

    is_excluded = ~inputs.exclusions.is_usable
    values_by_column = {
        column: mask_values(result, is_excluded | (result.dense_kinds >= Kind.ERROR), Kind.BLANK)
        if (result := computed.get(column))
        else inputs.values[column]
        for column in columns
    }
    return ScoredRows(sheet, inputs, values_by_column, prediction)


def _exclude_incomplete_groups(model: RowModel, inputs: ConvertedInputs) -> None:
    """Exclude each row whose group has an excluded row, as its totals would be incomplete."""
    keys = [inputs.values[column] for column in model.group_keys if column in inputs.values]
    if keys and not inputs.exclusions.is_usable.all():
        codes = np.column_stack([Categorical.from_values(key).codes for key in keys])
        groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        is_incomplete = np.isin(groups, groups[~inputs.exclusions.is_usable])
        inputs.exclude_rows(is_incomplete, "Another row of its group lacks a valid input")


def mask_values(values: Values, mask: Mask, kind: int) -> Values:
    """Replace the values in `mask` by a blank or an error, as `kind` says."""
    if not mask.any():
        return values
    numbers = np.where(mask, 0.0 if kind == Kind.BLANK else np.nan, values.numbers)
    return Values(numbers, np.where(mask, np.uint8(kind), values.dense_kinds), values.texts)


def disambiguate_header(name: str, computed_headers: Container[str]) -> str:
    """Add a suffix to the `name` of a data column if a computed column has it too."""
    return f"{name} (data)" if name in computed_headers else name
