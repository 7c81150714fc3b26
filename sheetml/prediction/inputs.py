"""Match the columns of new data to a model's inputs, and convert them as the formulas expect."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from sheetml.data.categorical import MISSING_CODE, Categorical, coerce_to_numbers
from sheetml.data.column_matching import match_column_names
from sheetml.data.table import DataTable, is_same_header
from sheetml.errors import SheetmlError
from sheetml.functions.results import select_values
from sheetml.grid import Area, Kind, Values
from sheetml.layout import DataColumn, DataRange
from sheetml.modeling.row_exclusions import RowExclusions
from sheetml.prediction.row_model import RowModel, describe_input
from sheetml.stats.evaluation.predictions import are_filled, are_numbers

# A column numbers the periods if its largest step is at most this multiple of its smallest.
_MAX_PERIOD_RATIO = 1.2


def create_data_range(model: RowModel, columns: Iterable[Area], are_used: bool = True) -> DataRange:
    """Describe the input `columns` in the form that `fit --data` matches a table to."""
    inputs = tuple(DataColumn(model.inputs[area].source, model.headers[area]) for area in columns)
    return DataRange(model.is_horizontal, inputs, inputs if are_used else (), ())


def match_inputs(model: RowModel, table: DataTable) -> tuple[RowModel, dict[Area, str]]:
    """Find the name in `table` of each input that it has.

    A formula that only prepares the data, such as a logarithm or a counter, becomes an input of
    the returned model if `table` has its result and not all that it reads.
    """
    prepared_columns = model.find_precedents(filter(None, [model.outcome.observed]))
    model_columns = model.required_columns | prepared_columns
    # Another table beside the model, such as a chart's grid, may repeat the model's headers.
    columns = [
        column
        for column in model.sort_columns(model.inputs)
        if column in model_columns or not _has_duplicate_header(model, column, model_columns)
    ]
    try:
        data_range = create_data_range(model, columns, are_used=False)
        matches = (
            match_column_names(model.calculator.workbook, data_range, table) if columns else []
        )
    except SheetmlError:
        # No column matches. `check_inputs` says which are needed.
        matches = [None] * len(columns)
    names = {}
    for column, match in zip(columns, matches, strict=True):
        is_unique = not _has_duplicate_header(model, column, columns)
        header = model.headers[column]
        if name := (is_unique and header and table.find_column_name(header)) or match:
            names[column] = name
    for column in model.sort_columns(model_columns - set(columns)):
        name = table.find_column_name(model.headers[column])
        formula = model.formulas.get(column)
        if not (name and formula) or name in names.values() or not can_become_input(model, column):
            continue
        is_counter = column in formula.iter_precedents()
        if is_counter or (model.find_precedents([column]) & model.inputs.keys()) - names.keys():
            model, names[column] = convert_to_input(model, column), name
    return model, names


def _has_duplicate_header(model: RowModel, column: Area, others: Iterable[Area]) -> bool:
    """Test whether another input among `others` has the header of `column`."""
    header = model.headers[column]
    return bool(header) and any(
        other != column and other in model.inputs and is_same_header(header, model.headers[other])
        for other in others
    )


def can_become_input(model: RowModel, column: Area) -> bool:
    is_single = len(model.formulas[column].columns) == 1
    return model.accepts_prepared_inputs and is_single and not model.depends_on_variables(column)


def convert_to_input(model: RowModel, column: Area) -> RowModel:
    """Return a model in which the data supply `column`, in place of its formula."""
    description = describe_input(model.calculator, column, np.flatnonzero(model.is_training))
    formulas = {area: formula for area, formula in model.formulas.items() if area != column}
    return replace(model, formulas=formulas, inputs={**model.inputs, column: description})


def check_inputs(
    model: RowModel, table: DataTable, supplied: Iterable[Area], outputs: Iterable[Area] = ()
) -> None:
    """Reject a `table` whose `supplied` inputs do not suffice for the results and `outputs`."""
    columns = model.required_columns | model.find_precedents(outputs)
    missing = (columns & model.inputs.keys()).difference(supplied)
    headers = [
        f"{model.format_position(column)} (one of several headed {model.headers[column]})"
        if _has_duplicate_header(model, column, columns)
        else model.get_header(column)
        for column in model.sort_columns(missing)
        if not model.inputs[column].is_optional
    ]
    if headers:
        raise SheetmlError(
            f"The model needs {', '.join(headers)}, which {table.name} does not have. "
            f"Its columns are {table.column_list}.{table.other_tables_note}"
        )


def check_continuation(model: RowModel, table: DataTable, names: Mapping[Area, str]) -> None:
    """Reject rows whose periods do not follow the last one of the series that they continue."""
    for column, name in names.items():
        old_values, new_values = model.read_column(column), table.columns[name]
        steps = np.diff(old_values.numbers)
        if old_values.dense_kinds.any() or new_values.dense_kinds.any() or len(steps) < 2:
            continue
        if (
            column == model.outcome.observed
            or not 0 < steps.max() <= _MAX_PERIOD_RATIO * steps.min()
        ):
            continue
        new_steps = np.diff(new_values.numbers, prepend=old_values.numbers[-1])
        is_irregular = (new_steps * _MAX_PERIOD_RATIO < steps.min()) | (
            new_steps > steps.max() * _MAX_PERIOD_RATIO
        )
        if is_irregular.any():
            source = model.inputs[column].source
            last_row = source.get_span(model.is_horizontal)[1]
            raise SheetmlError(
                "Each row of this model depends on earlier rows, so new rows must continue the "
                f"series after {source.with_span(model.is_horizontal, last_row, last_row)}. {name} "
                f"in row {table.line_numbers[is_irregular.argmax()]} of {table.name} is not the "
                "next period. Give the periods that follow, in order and without gaps."
            )


def convert_input(
    model: RowModel, column: Area, values: Values, exclusions: RowExclusions
) -> Values:
    """Convert `values` as the training data were, and exclude rows that the model cannot take."""
    description, name = model.inputs[column], model.get_header(column)
    numbers = coerce_to_numbers(values)
    if description.levels is None:
        is_valid = are_filled(values) if description.accepts_text else are_numbers(values)
        is_valid |= ~are_filled(values) & description.accepts_missing
        exclusions.exclude(~is_valid, name, values, "which is not a number")
        if Kind.BOOLEAN not in model.read_column(column).dense_kinds:
            return numbers
        # Formulas tell TRUE from 1.
        is_boolean = are_numbers(values) & np.isin(values.numbers, (0, 1))
        kinds = np.where(is_boolean, np.uint8(Kind.BOOLEAN), numbers.dense_kinds)
        return Values(numbers.numbers, kinds, numbers.texts)
    levels = list(description.levels)
    categorical = Categorical.from_values(values).recode(levels)
    if description.other_level is not None:
        is_other = (categorical.codes == MISSING_CODE) & are_filled(values)
        categorical.codes[is_other] = levels.index(description.other_level)
    if not description.accepts_missing:
        exclusions.require_values(name, values)
    exclusions.require_known_levels(name, values, categorical)
    return select_values(categorical.codes != MISSING_CODE, categorical.to_values(), numbers)
