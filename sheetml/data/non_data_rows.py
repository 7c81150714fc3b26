"""Find the rows of a table that are not observations: units, summaries and trailing notes."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.data.summary_rows import describe_summaries, find_summary_rows
from sheetml.data.table import DataTable, is_numeric
from sheetml.data.table_detection import find_separated_rows
from sheetml.data.units.definitions import PERCENT
from sheetml.errors import SheetmlError
from sheetml.grid import Kind, Values

# A row of units or a note is removed only if this many rows remain.
_MIN_RETAINED_ROWS = 2
# Two blocks of rows count as separate tables only if they have these sizes.
_MIN_UPPER_BLOCK_ROWS = 5
_MIN_LOWER_BLOCK_ROWS = 2
_MIN_MAGNITUDE_RATIO = 5


class ObservationRows(NamedTuple):
    """The `indices` of the observations, `notes` on the other rows, and a unit row's `units`."""

    indices: Index
    notes: list[str]
    units: dict[str, str]


def find_observations(table: DataTable) -> ObservationRows:
    start, end, notes, units = 0, table.row_count, [], {}
    if _has_unit_row(table):
        start = 1
        notes.append(
            f"Row {table.line_numbers[0]} of {table.name} has no numbers, and was taken for units."
        )
        units = _read_unit_row(table)
    while end - start > _MIN_RETAINED_ROWS and _is_note(table, end - 1):
        end -= 1
        notes.append(
            f"Row {table.line_numbers[end]} of {table.name} holds a note, and was left out."
        )
    indices = np.arange(start, end)
    summary_indices = find_summary_rows(table.take_rows(indices) if notes else table)
    if summary_indices:
        notes.append(describe_summaries(table, indices[summary_indices].tolist()))
    indices = np.delete(indices, summary_indices)
    _check_last_block(table, indices)
    return ObservationRows(indices, notes, units)


def _has_unit_row(table: DataTable) -> bool:
    return (
        table.row_count > _MIN_RETAINED_ROWS
        and len(table.columns) > 1
        and _has_text_in_place_of_numbers(table, 0)
        and not _has_repeated_label(table, 0)
    )


def _read_unit_row(table: DataTable) -> dict[str, str]:
    units = {}
    for name, column in table.columns.items():
        first_cell = column.item()
        if isinstance(first_cell, str) and is_numeric(column) and name not in table.date_columns:
            unit = first_cell.strip("()[] ")
            # A percent sign does not fix the scale: 12 and 0.12 are both common under it.
            if unit not in ("", PERCENT):
                units[name] = unit
    return units


def _check_last_block(table: DataTable, indices: Index) -> None:
    """Reject a probable second table without a header, after the only empty line in `indices`.

    It has a title where the first block has none, or all its numbers are of another magnitude.
    """
    block_starts = np.flatnonzero(find_separated_rows(table.line_numbers)[indices[1:]]) + 1
    if len(block_starts) != 1:
        return
    upper, lower = np.split(indices, block_starts)
    numeric_columns = [
        column
        for name, column in table.columns.items()
        if name not in table.date_columns and is_numeric(column)
    ]
    is_too_short = len(upper) < _MIN_UPPER_BLOCK_ROWS or len(lower) < _MIN_LOWER_BLOCK_ROWS
    if not numeric_columns or is_too_short:
        return
    has_title = _is_note(table, lower[0]) and not _is_single_text(table, upper[0])
    if has_title or all(
        _differ_in_magnitude(column[upper], column[lower]) for column in numeric_columns
    ):
        raise SheetmlError(
            f"{table.name} may have a second table, with no header, from row "
            f"{table.line_numbers[lower[0]]}. Move it to another file or sheet or, if those rows "
            "continue the data, delete the empty row above them."
        )


def _differ_in_magnitude(upper: Values, lower: Values) -> bool:
    magnitudes = [abs(block.numbers[block.dense_kinds == Kind.NUMBER]) for block in (upper, lower)]
    return all(map(len, magnitudes)) and any(
        larger.min() > _MIN_MAGNITUDE_RATIO * smaller.max() > 0
        for smaller, larger in (magnitudes, magnitudes[::-1])
    )


def _has_text_in_place_of_numbers(table: DataTable, index: int) -> bool:
    """Return whether the row at `index` has text, and no number, in the numeric columns."""
    kinds = {column.dense_kinds[index] for column in table.columns.values() if is_numeric(column)}
    return Kind.TEXT in kinds and kinds <= {Kind.TEXT, Kind.BLANK}


def _has_repeated_label(table: DataTable, index: int) -> bool:
    """Return whether the row at `index` shares a value of a text column with another row."""
    return any(
        column.dense_kinds[index] == Kind.TEXT
        and np.count_nonzero(column.texts == column.texts[index]) > 1
        for column in table.columns.values()
        if column.texts is not None and not is_numeric(column)
    )


def _is_single_text(table: DataTable, index: int) -> bool:
    """Return whether the row at `index` has one text, and is blank in one or more other columns."""
    kinds = [column.dense_kinds[index] for column in table.columns.values()]
    return len(kinds) > 1 and [kind for kind in kinds if kind != Kind.BLANK] == [Kind.TEXT]


def _is_note(table: DataTable, index: int) -> bool:
    follows_empty_line = table.line_numbers[index] > table.line_numbers[index - 1] + 1
    return _is_single_text(table, index) and (
        _has_text_in_place_of_numbers(table, index) or follows_empty_line
    )
