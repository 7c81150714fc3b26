"""Match the columns of a data table to the input columns of a hand-built model, by header."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.data.spreadsheets import get_format_unit
from sheetml.data.table import (
    DataTable,
    format_row_numbers,
    is_numeric,
    is_same_header,
    normalize_header,
)
from sheetml.data.units.definitions import has_unit_conflict, is_known_unit, parse_header_unit
from sheetml.errors import SheetmlError
from sheetml.formatting import format_truncated_list
from sheetml.functions.results import select_values
from sheetml.grid import Area, Kind, Values, Workbook, format_column
from sheetml.layout import DataColumn, DataRange
from sheetml.layout.labels import normalize_label
from sheetml.xlsx import Document
from sheetml.xlsx.reader.format_codes import read_format_codes

_MAX_LISTED_LEVELS = 5
# A column with more distinct texts is free text, in which new values are expected.
_MAX_CATEGORICAL_LEVELS = 12
_HEADER_SEARCH_ROWS = 3


@dataclass(frozen=True)
class MatchedColumns:
    """One column of values for each input column, from the table's rows at `row_indices`."""

    columns: list[Values]
    row_indices: Index
    warnings: list[str]


class _ColumnPair(NamedTuple):
    """An input column of the sheet, and the column `name` of the table that replaces it."""

    column: DataColumn
    name: str
    old_values: Values
    new_values: Values


def match_columns(
    workbook: Workbook, data_range: DataRange, table: DataTable, append: bool = False
) -> MatchedColumns:
    """Build the new contents of the input columns of `data_range` from `table`.

    Rows that lack a value which the model reads are excluded with a warning. With `append`, the
    columns start with the sheet's existing rows.
    """
    names = match_column_names(workbook, data_range, table)
    old_columns = data_range.read_inputs(workbook)
    new_columns = [
        _match_boolean_kind(old_values, restore_labels(table, name, old_values)) if name else None
        for name, old_values in zip(names, old_columns, strict=True)
    ]
    used_pairs = [
        _ColumnPair(column, name, old_values, new_values)
        for column, name, old_values, new_values in zip(
            data_range.input_columns, names, old_columns, new_columns, strict=True
        )
        if name and new_values and column in data_range.used_columns
    ]
    warnings = list(table.notes)
    row_indices = _find_usable_rows(workbook, data_range, table, used_pairs, warnings)

    columns, empty_columns = [], []
    for column, old_values, new_values in zip(
        data_range.input_columns, old_columns, new_columns, strict=True
    ):
        if new_values:
            columns.append(new_values[row_indices])
        elif generated_values := _generate_implied_values(old_values, len(row_indices), append):
            columns.append(generated_values)
        else:
            columns.append(Values.full(row_indices.shape, None))
            empty_columns.append(str(column))
    if empty_columns:
        warnings.append(
            f"{table.name} has nothing for {', '.join(empty_columns)}, which the model does not "
            "read. The new rows are empty there."
        )
    if append:
        columns = [Values.concatenate(pair, 0) for pair in zip(old_columns, columns, strict=True)]
    return MatchedColumns(columns, row_indices, warnings)


def match_column_names(
    workbook: Workbook, data_range: DataRange, table: DataTable
) -> list[str | None]:
    """Find the name in `table` of each input column, or None for an optional one that it lacks.

    The candidates are, in order: the column's header, other labels before its first cell, and
    its positional name. If no input column has a header, the columns are matched by position.
    """
    input_columns, is_horizontal = data_range.input_columns, data_range.is_horizontal
    names_by_key: dict[str, list[str]] = {}
    for table_name in table.columns:
        key = normalize_header(normalize_label(table_name))
        names_by_key.setdefault(key, []).append(table_name)
    header_keys = [normalize_header(column.header) for column in input_columns]
    if not any(header_keys) and len(header_keys) == len(table.columns):
        return list(table.columns)

    names, missing_headers = [], []
    for column, header_key in zip(input_columns, header_keys, strict=True):
        header_count = sum(is_same_header(column.header, peer.header) for peer in input_columns)
        has_unique_header = bool(header_key) and header_count == 1
        positional_name = _format_positional_name(column, is_horizontal)
        candidates = [column.header] if has_unique_header else []
        candidates += [
            label
            for label in _read_preceding_labels(workbook, column.area, is_horizontal)
            if normalize_header(label) not in header_keys
        ]
        candidates.append(positional_name)
        matches = (
            table_name
            for candidate in candidates
            for table_name in names_by_key.get(normalize_header(candidate), ())
            if not has_unit_conflict(candidate, table_name)
        )
        name = next(matches, None)
        names.append(name)
        old_values = workbook.read(column.area).reshape(-1)
        # A constant or a counter with a header may be a measurement, unless it is the intercept's.
        is_implied = _generate_implied_values(old_values, 1, is_append=False) and (
            not header_key or (old_values.numbers == 1).all()
        )
        if name is None and column in data_range.used_columns and not is_implied:
            missing_headers.append(repr(column.header if has_unique_header else positional_name))
    if missing_headers or not any(names):
        expected_headers = missing_headers or [repr(column.header) for column in input_columns]
        raise SheetmlError(
            f"{table.name} has no column {' or '.join(expected_headers)}, which the model reads "
            f"from {data_range.area}. Its columns are {table.column_list}. Give them the sheet's "
            f"headers, or name other cells with --data-range.{table.other_tables_note}"
        )
    return names


def list_text_headers(workbook: Workbook, data_range: DataRange) -> list[str]:
    """List the headers of the text inputs, which `read_data` must be given as `labels`."""
    pairs = zip(data_range.input_columns, data_range.read_inputs(workbook), strict=True)
    return [column.header for column, values in pairs if column.header and _is_text(values)]


def get_sheet_units(
    document: Document, workbook: Workbook, data_range: DataRange, table: DataTable
) -> tuple[dict[str, str], dict[str, Values]]:
    """Return the unit and the values of each numeric column that the model reads.

    Both are keyed by the names in `table`, as `reconcile_units` takes them. A column's unit comes
    from its number format, its header, or a row of units.
    """
    units, values_by_name = {}, {}
    format_codes_by_row: dict[tuple[str, int], dict[int, str]] = {}
    names = match_column_names(workbook, data_range, table)
    old_columns = data_range.read_inputs(workbook)
    for column, name, values in zip(data_range.input_columns, names, old_columns, strict=True):
        if not (name and column in data_range.used_columns and is_numeric(values)):
            continue
        area = column.area
        first_row = (area.sheet, area.top)
        if first_row not in format_codes_by_row:
            format_codes_by_row[first_row] = read_format_codes(document, *first_row)
        labels = _read_preceding_labels(workbook, area, data_range.is_horizontal)
        candidates = [
            get_format_unit(format_codes_by_row[first_row].get(area.left, "")),
            *map(parse_header_unit, [column.header, *labels[:1]]),
        ]
        # A single label is the header, which may be a variable such as m or V.
        if len(labels) > 1 and is_known_unit(labels[0]) and not is_same_header(labels[0], name):
            candidates.append(labels[0])
        units[name] = next(filter(None, candidates), "")
        values_by_name[name] = values
    return units, values_by_name


def _format_positional_name(column: DataColumn, is_horizontal: bool) -> str:
    """Format the header under which a file supplies a column that has no header in the sheet."""
    if is_horizontal:
        return f"Row {column.area.top}"
    return f"Column {format_column(column.area.left)}"


def _read_preceding_labels(workbook: Workbook, area: Area, is_horizontal: bool) -> list[str]:
    """Read the texts before the first cell of `area`, nearest first.

    A header may be above a row of units, or any distance to the left of a horizontal series.
    """
    data_start = area.get_span(is_horizontal)[0]
    search_start = 1 if is_horizontal else max(1, data_start - _HEADER_SEARCH_ROWS)
    search_area = area.with_span(is_horizontal, search_start, data_start - 1)
    cells = workbook.read(search_area).to_scalars() if search_area.size else []
    return [normalize_label(cell) for cell in reversed(cells) if isinstance(cell, str)]


def _is_text(column: Values) -> bool:
    return Kind.TEXT in column.dense_kinds and Kind.NUMBER not in column.dense_kinds


def _collect_texts(column: Values) -> set[str]:
    return set() if column.texts is None else set(column.texts[column.dense_kinds == Kind.TEXT])


def restore_labels(table: DataTable, name: str, old_values: Values) -> Values:
    """Return the column `name`. Fields such as "1 year" stay text if `old_values` are text."""
    new_values = table.get_column(name)
    if name not in table.label_columns or old_values.texts is None or not _is_text(old_values):
        return new_values
    labels, old_texts = table.label_columns[name], _collect_texts(old_values)
    use_label = np.array([label in old_texts for label in labels.to_scalars()])
    if use_label.any():
        use_label |= new_values.dense_kinds != Kind.BLANK
    return select_values(use_label & (labels.dense_kinds == Kind.TEXT), labels, new_values)


def _match_boolean_kind(old_values: Values, new_values: Values) -> Values:
    """Convert between booleans and 0/1 to match `old_values`, as formulas distinguish the two."""
    old_kinds = old_values.dense_kinds
    for source_kind, target_kind in ((Kind.BOOLEAN, Kind.NUMBER), (Kind.NUMBER, Kind.BOOLEAN)):
        has_only_target_kind = target_kind in old_kinds and source_kind not in old_kinds
        if has_only_target_kind and np.isin(new_values.numbers, (0, 1)).all():
            new_kinds = new_values.dense_kinds
            kinds = np.where(new_kinds == source_kind, np.uint8(target_kind), new_kinds)
            return Values(new_values.numbers, kinds, new_values.texts)
    return new_values


def _generate_implied_values(old_values: Values, row_count: int, is_append: bool) -> Values | None:
    """Generate `row_count` values if `old_values` are a constant or a row counter, else None."""
    increments = np.diff(old_values.numbers)
    if old_values.dense_kinds.any() or not len(increments) or (increments != increments[0]).any():
        return None
    start, increment = old_values.numbers[0], increments[0]
    is_counter = increment == 1 and start in (0, 1)
    if increment and not is_counter:
        return None
    offset = old_values.size if is_append else 0
    return Values(start + increment * (np.arange(row_count) + offset))


def _find_usable_rows(
    workbook: Workbook,
    data_range: DataRange,
    table: DataTable,
    pairs: list[_ColumnPair],
    warnings: list[str],
) -> Index:
    """Find the rows of `table` that are valid in all `pairs`, and append to `warnings`."""
    is_old_row_empty = np.logical_and.reduce(
        [pair.old_values.dense_kinds == Kind.BLANK for pair in pairs]
    )
    is_new_row_empty = np.logical_and.reduce(
        [pair.new_values.dense_kinds == Kind.BLANK for pair in pairs]
    )
    is_usable = np.ones(table.row_count, bool)
    for pair in pairs:
        _check_letter_case(workbook, pair, table.name)
        _check_same_type(pair, table)
        # Spare rows that are wholly empty do not show that the formulas expect one empty cell.
        has_old_blanks = ((pair.old_values.dense_kinds == Kind.BLANK) & ~is_old_row_empty).any()
        is_blank_allowed = has_old_blanks | (is_old_row_empty.any() & is_new_row_empty)
        is_invalid = _find_invalid_values(pair, table, is_blank_allowed, warnings)
        if not is_invalid.any():
            continue
        expected_type = "number" if is_numeric(pair.old_values) else "value"
        rows_text = format_row_numbers(table.line_numbers[is_invalid])
        message = f"{pair.name} has no {expected_type} in {rows_text} of {table.name}"
        if data_range.has_recurrence:
            raise SheetmlError(
                f"{message}. The model's rows depend on earlier rows (a recurrence), so none can "
                "be left out. Fill in the missing values."
            )
        warnings.append(f"Left out: {message}.")
        is_usable &= ~is_invalid
    if not is_usable.any():
        raise SheetmlError(f"No row of {table.name} has all that the model reads. {warnings[-1]}")
    return np.flatnonzero(is_usable)


def _check_letter_case(workbook: Workbook, pair: _ColumnPair, table_name: str) -> None:
    """Reject a new MW beside an old mW, as Excel's comparisons and lookups ignore case."""
    old_texts = _collect_texts(pair.old_values)
    if not old_texts:
        return
    old_text_by_lowercase = {text.lower(): text for text in sorted(old_texts)}
    for text in sorted(_collect_texts(pair.new_values) - old_texts):
        old_text = old_text_by_lowercase.get(text.lower(), "")
        if has_unit_conflict(text, old_text) and not _uses_exact(workbook):
            raise SheetmlError(
                f"{table_name} has {text!r} where {pair.column} has {old_text!r}, and the formulas "
                "do not tell them apart. Compare them with EXACT, or convert the data to one unit."
            )


def _uses_exact(workbook: Workbook) -> bool:
    formulas = (formula for sheet in workbook.sheets.values() for formula in sheet.formulas)
    return any("EXACT(" in formula.text.upper() for formula in formulas)


def _check_same_type(pair: _ColumnPair, table: DataTable) -> None:
    """Reject a text column in place of a numeric one, or the reverse."""
    column, name, old_values, new_values = pair
    nonblank_indices = np.flatnonzero(new_values.dense_kinds != Kind.BLANK)
    if not len(nonblank_indices) or (old_values.dense_kinds == Kind.BLANK).all():
        return
    is_old_numeric = is_numeric(old_values)
    if is_old_numeric != is_numeric(new_values):
        mismatch_indices = np.flatnonzero((new_values.dense_kinds == Kind.TEXT) == is_old_numeric)
        index = int(np.intersect1d(mismatch_indices, nonblank_indices)[0])
        raise SheetmlError(
            f"{column} holds {'numbers' if is_old_numeric else 'text'} in the sheet, but {name} "
            f"in {table.name} has {new_values[index : index + 1].item()!r} in row "
            f"{table.line_numbers[index]}. Code it as the sheet does."
        )


def _find_invalid_values(
    pair: _ColumnPair, table: DataTable, is_blank_allowed: Mask, warnings: list[str]
) -> Mask:
    """Mark the new values that the formulas cannot take, and append to `warnings`.

    A formula reads a blank cell as 0, so a missing value is valid only where `is_blank_allowed`.
    """
    column, name, old_values, new_values = pair
    is_invalid: Mask = new_values.dense_kinds == Kind.BLANK
    is_retained_blank = is_invalid & is_blank_allowed
    if is_retained_blank.any():
        rows_text = format_row_numbers(table.line_numbers[is_retained_blank])
        warnings.append(
            f"{name} is empty in {rows_text} of {table.name}. They were kept, as {column} has "
            "empty cells too; check that the formulas do not take those for 0."
        )
        is_invalid &= ~is_retained_blank
    if Kind.TEXT not in old_values.dense_kinds and (old_values.dense_kinds != Kind.BLANK).any():
        is_invalid |= new_values.dense_kinds == Kind.TEXT
    elif unseen_levels := _find_unseen_levels(old_values, new_values):
        levels_text = format_truncated_list(list(map(repr, unseen_levels)), _MAX_LISTED_LEVELS)
        warnings.append(
            f"{name} has {levels_text}, which {column} did not. Check that the formulas know it."
        )
    return is_invalid


def _find_unseen_levels(old_values: Values, new_values: Values) -> list[str]:
    """Find the texts that only `new_values` has, if `old_values` is categorical."""
    if old_values.texts is None:
        return []
    old_texts = _collect_texts(old_values)
    levels = {text.lower(): text for text in old_texts}
    if len(levels) > min(_MAX_CATEGORICAL_LEVELS, old_values.size // 2):
        return []
    return sorted(
        text
        for text in _collect_texts(new_values) - old_texts
        if text.lower() not in levels or has_unit_conflict(text, levels[text.lower()])
    )
