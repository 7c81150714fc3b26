"""The pipeline of `predict`: read new data for a fitted workbook, and score or invert its rows."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sheetml.data import DataSource, DataTable, read_data, reconcile_units
from sheetml.data.column_matching import get_sheet_units, list_text_headers, restore_labels
from sheetml.data.table import is_same_header
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Area, Values, format_column
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.template_state import add_formula_column, read_model_data
from sheetml.prediction import inputs as model_inputs
from sheetml.prediction.intervals import Uncertainty, compute_bands
from sheetml.prediction.row_model import RowModel
from sheetml.prediction.scored_rows import (
    CONFIDENCE_HEADERS,
    PREDICTION_INTERVAL_HEADERS,
    ConvertedInputs,
    ScoredRows,
    score_inputs,
)
from sheetml.prediction.scoring import find_unreproduced_rows
from sheetml.workflows.prediction.fitted_workbook import FittedWorkbook

_MAX_LISTED_COLUMNS = 30
_MAX_LISTED_CELLS = 3
_UNEQUAL_VARIANCE_NOTE = (
    "The variance of a new observation is known only for least squares, and in a weighted fit "
    "only if the data suffice for the formula of a row's weighted square."
)


def read_new_data(
    fitted: FittedWorkbook, source: DataSource, sheet: str | None, encoding: str | None
) -> DataTable:
    """Read rows to score, in the model's units, with their verbatim columns."""
    if fitted.roles:
        table = read_model_data(fitted.roles, source, sheet, encoding)
        # A target that is a formula is optional, and so are the columns that it reads.
        with suppress(SheetmlError):
            target = fitted.roles[RoleName.TARGET]
            table = add_formula_column(table, fitted.roles.read_headers(target)[0])
        return table
    book, model = fitted.book, fitted.model
    labels = list_text_headers(book.workbook, model_inputs.create_data_range(model, model.inputs))
    table = read_data(source, sheet, book.workbook.date1904, labels, encoding, verbatim=True)
    model, names = model_inputs.match_inputs(model, table)
    used_columns = [c for c in names if c in model.required_columns or c == model.outcome.observed]
    if not used_columns:
        return table
    data_range = model_inputs.create_data_range(model, used_columns)
    table = reconcile_units(
        table, *get_sheet_units(book.document, book.workbook, data_range, table)
    )
    columns = dict(table.columns)
    for column, name in names.items():
        columns[name] = restore_labels(table, name, model.read_column(column))
    return replace(table, columns=columns)


def drop_hidden_columns(model: RowModel, table: DataTable) -> DataTable:
    """Drop the columns that the sheet of `table` hides, except those that the results need."""
    if not table.hidden_columns:
        return table
    model, names = model_inputs.match_inputs(model, table)
    hidden_names = table.hidden_columns - set(map(names.get, model.required_inputs))
    dropped = [name for name in table.columns if name in hidden_names]
    if not dropped:
        return table

    def drop_columns(columns: Mapping[str, Values]) -> dict[str, Values]:
        return {name: values for name, values in columns.items() if name not in dropped}

    return replace(
        table,
        columns=drop_columns(table.columns),
        verbatim_columns=drop_columns(table.verbatim_columns),
        date_columns=table.date_columns - set(dropped),
        notes=(*table.notes, f"Left out as hidden in {table.name}: {', '.join(dropped)}."),
    )


def check_reproduction(model: RowModel) -> list[str]:
    """Raise unless the filled formulas reproduce the model's own rows. Warn of exceptions."""
    cells, fraction = find_unreproduced_rows(model)
    if fraction > 1 / 2:
        raise SheetmlError(
            f"{cells[0]} gives another result when its row is copied to another sheet. Let the "
            "formulas behind it use only their own row, earlier rows and fixed cells."
        )
    if not cells:
        return []
    return [
        f"The formulas behind {format_list(list(map(str, cells)), _MAX_LISTED_CELLS)} differ from "
        "those of most rows. The new rows have the formulas of most rows."
    ]


def score_table(
    fitted: FittedWorkbook, table: DataTable, intervals: bool, inverse: str | None
) -> tuple[ScoredRows, list[str]]:
    """Score the rows of `table`, or solve them for the input `inverse`. Also returns warnings."""
    model, names = model_inputs.match_inputs(fitted.model, table)
    if inverse is not None:
        return _invert_table(fitted, model, table, names, inverse, intervals)
    model_inputs.check_inputs(model, table, names)
    if model.is_series:
        model_inputs.check_continuation(model, table, names)
    uncertainty = _estimate_uncertainty(fitted, model) if intervals else None
    scores = score_inputs(model, ConvertedInputs.from_table(model, table, names))
    if uncertainty is None:
        return scores, []
    bands = compute_bands(scores.sheet, uncertainty)
    limits = dict(zip(CONFIDENCE_HEADERS, bands.confidence, strict=True))
    warnings = []
    if bands.prediction:
        limits |= zip(PREDICTION_INTERVAL_HEADERS, bands.prediction, strict=True)
    elif not uncertainty.is_likelihood:
        warnings.append(f"There are no prediction intervals. {_UNEQUAL_VARIANCE_NOTE}")
    return replace(scores, interval_limits=limits), warnings


def _estimate_uncertainty(fitted: FittedWorkbook, model: RowModel) -> Uncertainty:
    outcome = model.outcome
    if outcome.classes and outcome.score not in outcome.probabilities:
        raise SheetmlError(
            "Intervals need one number for each row, and this model predicts a class without a "
            "probability, or one of several classes."
        )
    if model.is_series and outcome.observed in model.required_columns:
        raise SheetmlError(
            "Each forecast of this series reads earlier observations, whose errors accumulate, so "
            "it has no intervals here. The template holt-winters has them."
        )
    statistics = fitted.statistics
    return Uncertainty.from_statistics(fitted.refit.solution.problem, statistics)


def _invert_table(
    fitted: FittedWorkbook,
    model: RowModel,
    table: DataTable,
    names: dict[Area, str],
    input_name: str,
    requires_intervals: bool,
) -> tuple[ScoredRows, list[str]]:
    from sheetml.prediction.inverse import score_inverse

    observed = model.outcome.observed
    if model.outcome.classes or model.is_series or model.group_keys:
        raise SheetmlError(
            "--inverse needs a curve: a model that predicts an observed number from its own row."
        )
    if observed is None:
        hint = "" if fitted.roles else " Name both with --observed and --predicted."
        raise SheetmlError(
            f"--inverse needs the column that {model.outcome.prediction} predicts, and none was "
            f"found.{hint}"
        )
    candidates = [
        column
        for column in model.required_columns
        if column in model.inputs or model_inputs.can_become_input(model, column)
    ]
    column = find_model_column(model, candidates, input_name, "--inverse")
    if column not in model.inputs:
        model = model_inputs.convert_to_input(model, column)
    supplied = {area: name for area, name in names.items() if area != column}
    model_inputs.check_inputs(model, table, [*supplied, column], [observed])
    if column in names:
        model = replace(model, headers={**model.headers, column: f"{names[column]} (estimated)"})
    uncertainty, reason = None, _UNEQUAL_VARIANCE_NOTE
    try:
        uncertainty = _estimate_uncertainty(fitted, model)
    except SheetmlError as error:
        reason = str(error)
    inputs = ConvertedInputs.from_table(model, table, supplied)
    scores = score_inverse(model, inputs, column, uncertainty)
    if scores.interval_limits:
        return scores, []
    if requires_intervals:
        raise SheetmlError(reason)
    return scores, [f"The estimates have no intervals. {reason}"]


def find_model_column(model: RowModel, columns: Iterable[Area], name: str, option: str) -> Area:
    """Find among `columns` the one with the header or the column letter `name`, inputs first."""
    ordered = sorted(model.sort_columns(columns), key=lambda column: column not in model.inputs)
    matches = [column for column in ordered if is_same_header(model.get_header(column), name)]
    if not model.is_horizontal:
        matches += [column for column in ordered if format_column(column.left) == name.upper()]
    if not matches:
        headers = list(dict.fromkeys(map(model.get_header, ordered)))
        raise SheetmlError(
            f"{option} is {name!r}. Give one of {format_list(headers, _MAX_LISTED_COLUMNS)}."
        )
    return matches[0]


def select_step_columns(scores: ScoredRows, names: Sequence[str]) -> dict[str, Values]:
    """Return the formula columns in `names`, or by default all that the data suffice for."""
    if not names:
        return scores.get_step_columns()
    model, selected = scores.model, {}
    for name in names:
        column = find_model_column(model, model.formulas, name, "--get")
        if column not in scores.values:
            inputs = model.find_precedents([column]) & model.inputs.keys()
            missing = map(
                model.get_header, model.sort_columns(inputs - scores.inputs.values.keys())
            )
            raise SheetmlError(f"--get {name} needs {', '.join(missing)}, which the data lack.")
        selected[scores.headers[column]] = scores.values[column]
    return selected
