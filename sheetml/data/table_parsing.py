"""Parse a grid of cells into a table: find its headers and rows, and infer each column's type."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.data.non_data_rows import find_observations
from sheetml.data.table import DataTable, is_same_header, normalize_header
from sheetml.data.table_detection import (
    RawColumn,
    clean_cell,
    count_nonblank,
    find_header_row,
    find_nonblank,
    find_sections,
    find_side_columns,
    format_header,
    get_cells,
    get_row,
    has_content,
    has_number,
    select_section,
    take_rows,
)
from sheetml.data.type_inference import (
    AmbiguousValueError,
    SeparatorGetter,
    TypedColumn,
    clean_text,
    detect_decimal_separator,
    infer_column_type,
    looks_numeric,
)
from sheetml.data.units.definitions import parse_header_unit
from sheetml.errors import SheetmlError
from sheetml.grid import Kind, Values, format_column

SEPARATOR_SAMPLE_ROWS = 200
_MIN_TABLE_ROWS = 3
# Fewer summary rows than this ratio allows cannot change the majority type of a column.
_MAX_ROWS_PER_REMOVED_ROW = 100


class ReadOptions(NamedTuple):
    """The parameters of `read_data` that every file format takes."""

    labels: Collection[str] = ()
    verbatim: bool = False


class ParsedTable(NamedTuple):
    """A table, and the index of each of its columns in the source grid."""

    table: DataTable
    column_indices: dict[str, int]
    header_line_number: int = 0


def parse_grid(
    name: str,
    columns: Sequence[RawColumn],
    line_numbers: Index,
    options: ReadOptions,
    get_default_separator: Callable[[Sequence[RawColumn]], str | None] = lambda _: None,
) -> ParsedTable:
    """Parse the main table in `columns`, without titles, other tables and summary rows.

    `get_default_separator` takes the columns below the header, and returns the decimal separator
    to assume if no number determines it.
    """
    other_table_notes = []
    if side_indices := find_side_columns(columns, len(line_numbers)):
        blank_column = Values.full(line_numbers.shape, None)
        columns = [
            blank_column if index in side_indices else column
            for index, column in enumerate(columns)
        ]
        other_table_notes.append(f"{name} has a second table beside the data, which was left out.")
    header_index = _require_header_row(name, columns, len(line_numbers))
    headers, header_line_number = get_row(columns, header_index), int(line_numbers[header_index])
    if _has_table_above(columns, header_index):
        other_table_notes.append(
            f"{name} has a table above the header in row {header_line_number}, which was left out."
        )
    notes = list(other_table_notes)
    body = [column[header_index + 1 :] for column in columns]
    line_numbers = line_numbers[header_index + 1 :]

    def parse_body() -> ParsedTable:
        if not len(line_numbers):
            raise SheetmlError(f"{name} has headers, but no rows of data under them.")
        named_columns = list(zip(map(format_header, headers), body, strict=True))
        separator = get_default_separator(body)
        return parse_columns(name, named_columns, line_numbers, separator, options)

    def retain_rows(row_indices: Index) -> None:
        nonlocal body, line_numbers
        body = [take_rows(column, row_indices) for column in body]
        line_numbers = line_numbers[row_indices]

    table, column_indices, _ = parse_body()
    nonempty_indices = _find_nonempty_rows(table, body)
    if len(nonempty_indices) < table.row_count:
        retain_rows(nonempty_indices)
        table = table.take_rows(nonempty_indices) if len(nonempty_indices) else parse_body().table

    parsed_body = [Values.full(line_numbers.shape, None)] * len(body)
    for column_name, index in column_indices.items():
        parsed_body[index] = table.columns[column_name]
    # Non-data rows must not decide a column's type or unit, so the remainder is parsed again.
    if sections := list(find_sections(headers, body, parsed_body, line_numbers)):
        selection = select_section(name, headers, sections, line_numbers)
        if selection.header_index is not None:
            headers = get_row(body, selection.header_index)
            header_line_number = int(line_numbers[selection.header_index])
        if selection.has_repeated_header:
            notes.append(f"The header repeats in {name}; the rows under each repeat were read.")
        if selection.other_table_note:
            notes.append(selection.other_table_note)
            other_table_notes.append(selection.other_table_note)
        retain_rows(selection.row_indices)
        table, column_indices, _ = parse_body()

    observations = find_observations(table)
    if removed_count := table.row_count - len(observations.indices):
        table = table.take_rows(observations.indices)
        has_empty_column = not all(map(has_content, table.columns.values()))
        may_change_types = _MAX_ROWS_PER_REMOVED_ROW * removed_count > table.row_count
        if table.column_errors or has_empty_column or may_change_types:
            retain_rows(observations.indices)
            table, column_indices, _ = parse_body()
    units = {header: unit for header, unit in observations.units.items() if header in table.columns}
    table = replace(
        table,
        notes=(*notes, *observations.notes),
        other_table_notes=tuple(other_table_notes),
        units=units | table.units,
    )
    return ParsedTable(table, column_indices, header_line_number)


def _require_header_row(name: str, columns: Sequence[RawColumn], row_count: int) -> int:
    header_index = find_header_row(columns, row_count)
    if header_index is not None:
        return header_index
    if any(find_nonblank(column).any() for column in columns):
        raise SheetmlError(f"{name} has no headers. Add a first row that names each column.")
    raise SheetmlError(f"{name} is empty. Save or export the data again.")


def _has_table_above(columns: Sequence[RawColumn], header_index: int) -> bool:
    rows = (get_row(columns, index) for index in range(header_index))
    return sum(count_nonblank(row) > 1 and has_number(row) for row in rows) >= _MIN_TABLE_ROWS


def _find_nonempty_rows(table: DataTable, body: Sequence[RawColumn]) -> Index:
    """Find the rows with any content in `body`. Markers of missing values, such as NA, count."""
    is_all_missing = np.ones(table.row_count, bool)
    for column in table.columns.values():
        is_all_missing &= column.dense_kinds == Kind.BLANK
    candidates = np.flatnonzero(is_all_missing).tolist()
    empty_indices = [index for index in candidates if not count_nonblank(get_row(body, index))]
    return np.delete(np.arange(table.row_count), empty_indices)


def parse_columns(
    table_name: str,
    named_columns: Sequence[tuple[str, RawColumn]],
    line_numbers: Index,
    default_separator: str | None,
    options: ReadOptions,
) -> ParsedTable:
    """Infer the type of each (header, column) pair, and give each column a unique name.

    An ambiguous column or a repeated header is recorded in `DataTable.column_errors`.
    """

    @cache
    def get_file_separator() -> str | None:
        return _detect_file_separator([column for _, column in named_columns], default_separator)

    columns: dict[str, Values] = {}
    names_by_key: dict[str, list[str]] = {}
    column_indices: dict[str, int] = {}
    date_columns = set()
    column_errors, label_columns, units, verbatim_columns = {}, {}, {}, {}
    for index, (header, raw_column) in enumerate(named_columns):
        name = header or f"Column {format_column(index + 1)}"
        similar_names = names_by_key.setdefault(normalize_header(name), [])
        similar_names.append(name)
        first_name = next(similar for similar in similar_names if is_same_header(similar, name))
        if first_name in columns:
            column_errors[first_name] = (
                f"{table_name} has two columns named {first_name!r}. Rename or delete one of them."
            )
            name = f"{name} (column {format_column(index + 1)})"
        try:
            values, is_date, unit = _parse_column(raw_column, get_file_separator)
        except AmbiguousValueError as error:
            line_number = line_numbers[_find_text(raw_column, error.text)]
            column_errors[name] = (
                f"{table_name}, row {line_number}: {error.text} in the column {name} "
                f"{error.reason}."
            )
            values, is_date, unit = _to_values(raw_column), False, ""
        if normalize_header(name) in map(normalize_header, options.labels):
            labels = values
            if not (values.dense_kinds == Kind.TEXT).all():
                labels = Values.from_scalars(map(clean_cell, get_cells(raw_column)))
            label_columns[name] = labels
            if not is_date and _has_merged_labels(labels, values):
                values, unit = labels, ""
        if not header and (values.dense_kinds == Kind.BLANK).all():
            continue
        columns[name] = values
        column_indices[name] = index
        if is_date:
            date_columns.add(name)
        if unit := unit or parse_header_unit(header):
            units[name] = unit
        if options.verbatim:
            verbatim_columns[name] = _to_values(raw_column)
    table = DataTable(
        table_name,
        columns,
        line_numbers,
        frozenset(date_columns),
        column_errors=column_errors,
        label_columns=label_columns,
        units=units,
        verbatim_columns=verbatim_columns,
    )
    return ParsedTable(table, column_indices)


def _detect_file_separator(columns: Sequence[RawColumn], default: str | None) -> str | None:
    """Detect the decimal separator of the mostly numeric `columns`, or None if they disagree."""
    separators = set()
    for column in columns:
        cells = get_cells(column[:SEPARATOR_SAMPLE_ROWS])
        texts = [cell for cell in cells if isinstance(cell, str)]
        if 2 * sum(map(looks_numeric, texts)) >= sum(map(bool, texts)):
            separators.add(detect_decimal_separator(texts))
    separators.discard(None)
    return None if len(separators) > 1 else next(iter(separators), default)


def _find_text(column: RawColumn, text: str) -> int:
    """Find the index of the first cell that equals `text` after cleaning."""
    return next(
        index
        for index, cell in enumerate(get_cells(column))
        if isinstance(cell, str) and clean_text(cell) == text
    )


def _to_values(column: RawColumn) -> Values:
    """Convert `column` without parsing it. An empty field becomes blank."""
    if not isinstance(column, list):
        return column
    texts = np.array(column, object)
    kinds = np.where(texts == "", Kind.BLANK, Kind.TEXT).astype(np.uint8)
    return Values(np.zeros(len(column)), kinds, texts)


def _has_merged_labels(labels: Values, parsed: Values) -> bool:
    """Return whether distinct `labels` were parsed as one number, as 1.1 and 1.10 are."""
    is_converted = (labels.dense_kinds == Kind.TEXT) & (parsed.dense_kinds == Kind.NUMBER)
    label_count = len(set(labels[is_converted].to_scalars()))
    return label_count > len(np.unique(parsed.numbers[is_converted]))


def _parse_column(column: RawColumn, get_file_separator: SeparatorGetter) -> TypedColumn:
    """Infer the type of `column`. Of a workbook's cells only text is parsed; errors are missing."""
    if isinstance(column, list):
        return infer_column_type(column, get_file_separator)
    kinds = np.where(column.dense_kinds >= Kind.ERROR, np.uint8(Kind.BLANK), column.dense_kinds)
    numbers = np.where(kinds == Kind.BLANK, 0.0, column.numbers)
    values = Values(numbers, kinds if kinds.any() else None)
    text_indices = np.flatnonzero(kinds == Kind.TEXT)
    if column.texts is None or not len(text_indices):
        return TypedColumn(values)
    # Placeholders stand for the numeric cells, so that a single "-" among them is parsed as
    # missing and a single "12" as a number.
    placeholders = ["0"] * min(len(text_indices), int(np.count_nonzero(kinds == Kind.NUMBER)))
    texts = [*column.texts[text_indices].tolist(), *placeholders]
    parsed = infer_column_type(texts, get_file_separator)
    indices = np.arange(column.size)
    indices[text_indices] = column.size + np.arange(len(text_indices))
    return parsed._replace(values=Values.concatenate([values, parsed.values], 0)[indices])
