"""Locate tables in a grid of unparsed cells: the header row, and other tables beside or below."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.data.table import normalize_header
from sheetml.data.type_inference import clean_text, is_missing_marker, looks_numeric
from sheetml.errors import SheetmlError
from sheetml.functions.coercion import number_to_text
from sheetml.grid import Kind, Scalar, Values

# The fields of a text file's column, or the cells of a workbook's.
type RawColumn = list[str] | Values
type CellRow = list[Scalar]

_HEADER_SEARCH_ROWS = 60
_MAX_HEADER_CANDIDATES = 4
# Column types are sampled from the first rows with numbers, among the first rows of all.
_TYPE_SEARCH_ROWS = 8
_TYPE_SAMPLE_ROWS = 3
_MAX_TITLE_ROWS = 2


def get_cells(column: RawColumn) -> Sequence[Scalar]:
    return column if isinstance(column, list) else column.to_scalars()


def clean_cell(cell: Scalar) -> Scalar:
    """Apply `clean_text` to a text cell, and return None if nothing remains."""
    return (clean_text(cell) or None) if isinstance(cell, str) else cell


def get_row(columns: Sequence[RawColumn], index: int) -> CellRow:
    return [clean_cell(get_cells(column[index : index + 1])[0]) for column in columns]


def take_rows(column: RawColumn, indices: Index) -> RawColumn:
    if isinstance(column, list):
        return list(map(column.__getitem__, indices.tolist()))
    return column[indices]


def has_content(column: RawColumn) -> bool:
    if isinstance(column, list):
        return any(column)
    return bool((column.dense_kinds != Kind.BLANK).any())


def find_nonblank(column: RawColumn) -> Mask:
    if isinstance(column, list):
        return np.fromiter(map(bool, column), bool, len(column))
    return np.not_equal(column.dense_kinds, Kind.BLANK)


def format_header(cell: Scalar) -> str:
    if isinstance(cell, float):
        return number_to_text(cell)
    return "" if cell is None else " ".join(str(cell).split())


def count_nonblank(row: CellRow) -> int:
    return sum(cell is not None for cell in row)


def _is_number(cell: Scalar) -> bool:
    return looks_numeric(cell) if isinstance(cell, str) else cell is not None


def has_number(row: CellRow) -> bool:
    return any(map(_is_number, row))


def _compute_header_keys(row: CellRow) -> list[str]:
    return [normalize_header(format_header(cell)) for cell in row]


def find_separated_rows(line_numbers: Index) -> Mask:
    """Mark the rows that follow an empty line or, in a double-spaced file, a second one."""
    increments = np.diff(line_numbers, prepend=line_numbers[:1] - 1)
    return np.greater(increments, increments[1:].min(initial=2))


def find_header_row(columns: Sequence[RawColumn], row_count: int) -> int | None:
    """Find the index of the text row with most distinct values above the first numeric rows."""
    rows = {index: get_row(columns, index) for index in range(min(row_count, _HEADER_SEARCH_ROWS))}
    width = max(map(count_nonblank, rows.values()), default=0)
    if not width:
        return None
    wide_indices = [index for index, row in rows.items() if 2 * count_nonblank(row) > width]
    # The data start at two consecutive numeric rows, as a single one may be a date or a count
    # above the table. The sentinel lets the last row start them by itself.
    is_numeric_row = [has_number(rows[index]) for index in wide_indices] + [True]
    candidates: list[int] = []
    for position, index in enumerate(wide_indices):
        if not is_numeric_row[position]:
            candidates.append(index)
        elif is_numeric_row[position + 1]:
            if not candidates:
                break
            # The first wins a tie: text rows directly under a full header are incomplete data.
            return max(
                candidates[:_MAX_HEADER_CANDIDATES],
                key=lambda candidate: min(len(set(rows[candidate]) - {None}), width),
            )
    first_row = rows[wide_indices[0]]
    has_text = any(isinstance(cell, str) and not looks_numeric(cell) for cell in first_row)
    return wide_indices[0] if has_text else None


class _ColumnBlock(NamedTuple):
    """Adjacent nonempty columns. `last_index` is the last row with a number, else the header's."""

    column_indices: list[int]
    header_index: int
    last_index: int
    header_keys: set[str]

    @property
    def row_count(self) -> int:
        return self.last_index - self.header_index


def find_side_columns(columns: Sequence[RawColumn], row_count: int) -> list[int]:
    """Find the indices of the columns that belong to a table other than the main one.

    An empty column may also separate two blocks of one table, but those span the same rows.
    """
    runs = groupby(range(len(columns)), lambda index: has_content(columns[index]))
    index_groups = [list(indices) for is_nonempty, indices in runs if is_nonempty]
    if len(index_groups) < 2:
        return []
    blocks = [_measure_block(columns, indices, row_count) for indices in index_groups]
    max_row_count = max(block.row_count for block in blocks)
    main_block = next(block for block in blocks if 2 * block.row_count >= max_row_count)

    def is_separate_table(block: _ColumnBlock) -> bool:
        if block.last_index == main_block.last_index:
            return False
        if block.header_index != main_block.header_index:
            return True
        if not block.row_count:
            block_columns = [columns[index] for index in block.column_indices]
            return has_number(get_row(block_columns, block.header_index))
        # A single column may end in missing values. Repeated headers are rejected when needed.
        shares_header = bool(block.header_keys & main_block.header_keys)
        is_ambiguous = len(block.column_indices) == 1 or shares_header
        return 2 * block.row_count < main_block.row_count or not is_ambiguous

    return [index for block in filter(is_separate_table, blocks) for index in block.column_indices]


def _measure_block(
    columns: Sequence[RawColumn], column_indices: list[int], row_count: int
) -> _ColumnBlock:
    block_columns = [columns[index] for index in column_indices]
    is_nonblank = np.logical_or.reduce([find_nonblank(column) for column in block_columns])
    nonblank_indices = np.flatnonzero(is_nonblank).tolist()
    header_index = find_header_row(block_columns, row_count)
    if header_index is None:
        header_index = nonblank_indices[0]
    numeric_indices = (
        index
        for index in reversed(nonblank_indices[-_HEADER_SEARCH_ROWS:])
        if index > header_index and has_number(get_row(block_columns, index))
    )
    last_index = next(numeric_indices, header_index)
    header_keys = set(_compute_header_keys(get_row(block_columns, header_index))) - {""}
    return _ColumnBlock(column_indices, header_index, last_index, header_keys)


class TableSection(NamedTuple):
    """A header row within a table's rows. `start` is its index, or that of the title above it."""

    start: int
    header_index: int
    header_keys: list[str]


def find_sections(
    headers: CellRow, body: Sequence[RawColumn], parsed_body: Sequence[Values], line_numbers: Index
) -> Iterator[TableSection]:
    """Yield each further header row in `body`, the nonempty rows below `headers`."""
    row_count = len(line_numbers)
    numeric_indices = _find_numeric_columns(body, row_count)
    first_keys = _compute_header_keys(headers)
    first_column = next(index for index, key in enumerate(first_keys) if key)
    is_separated = find_separated_rows(line_numbers)

    # Title rows may stand between an empty line and a header.
    is_candidate = np.convolve(is_separated, np.ones(1 + _MAX_TITLE_ROWS))[:row_count] > 0
    if len(numeric_indices) > 1:
        is_candidate |= np.logical_and.reduce(
            [parsed_body[index].dense_kinds == Kind.TEXT for index in numeric_indices]
        )
    first_texts = parsed_body[first_column].texts
    if first_texts is not None:
        is_candidate |= first_texts == headers[first_column]

    for index in (1 + np.flatnonzero(is_candidate[1:])).tolist():
        row, start = get_row(body, index), index
        if has_number(row) and row[first_column] != headers[first_column]:
            continue
        while start > max(1, index - _MAX_TITLE_ROWS) and _is_title(get_row(body, start - 1)):
            start -= 1
        keys = _compute_header_keys(row)
        follows_empty_line = bool(is_separated[start : index + 1].any())
        shares_header = bool((set(keys) & set(first_keys)) - {""})
        if keys == first_keys or (
            index + 1 < row_count
            and _is_header(row, keys, shares_header, numeric_indices, follows_empty_line)
            and (shares_header or not _repeats_text(row, parsed_body, index))
        ):
            yield TableSection(start, index, keys)


def _find_numeric_columns(body: Sequence[RawColumn], row_count: int) -> list[int]:
    """Find the columns that are numeric in the first rows, which a second table cannot outvote."""
    first_rows = [get_row(body, index) for index in range(min(row_count, _TYPE_SEARCH_ROWS))]
    sample = [row for row in first_rows if has_number(row)][:_TYPE_SAMPLE_ROWS]
    return [
        index
        for index in range(len(body))
        if 2 * sum(_is_number(row[index]) for row in sample) > len(sample)
    ]


def _is_title(row: CellRow) -> bool:
    return count_nonblank(row) == 1 and (row[0] is not None or not has_number(row))


def _is_header(
    row: CellRow,
    keys: list[str],
    shares_header: bool,
    numeric_indices: list[int],
    follows_empty_line: bool,
) -> bool:
    """Return whether `row` is a header, and not an observation with text in place of numbers."""
    nonempty_keys = [key for key in keys if key]
    if len(nonempty_keys) < 2 or len(set(nonempty_keys)) < len(nonempty_keys):
        return False
    if has_number(row):
        # Years may head the columns, after the first table's own first header.
        return follows_empty_line
    cells = (row[index] for index in numeric_indices)
    text_count = sum(isinstance(cell, str) and not is_missing_marker(cell) for cell in cells)
    if follows_empty_line:
        return text_count > 0 or shares_header
    return text_count == len(numeric_indices) > 1


def _repeats_text(row: CellRow, parsed_body: Sequence[Values], index: int) -> bool:
    """Return whether `row`, at `index`, has a text that its column also has in a row above."""
    return any(
        isinstance(cell, str) and column.texts is not None and cell in column.texts[1:index]
        for cell, column in zip(row, parsed_body, strict=True)
    )


class SectionSelection(NamedTuple):
    """The table to read. `header_index` is None if it is the first table."""

    header_index: int | None
    row_indices: Index
    has_repeated_header: bool
    other_table_note: str = ""


def select_section(
    name: str, headers: CellRow, sections: Sequence[TableSection], line_numbers: Index
) -> SectionSelection:
    """Select the first table, or a later one that is at least twice as long.

    A header that only repeats, as on each page of a report, continues its table.
    """
    first_keys = _compute_header_keys(headers)
    ends = [section.start for section in sections[1:]] + [len(line_numbers)]
    pages = [np.arange(sections[0].start)]
    other_tables: list[tuple[TableSection, Index]] = []
    for section, end in zip(sections, ends, strict=True):
        row_indices = np.arange(section.header_index + 1, end)
        is_repeat = section.header_keys == first_keys and section.start == section.header_index
        if is_repeat and not other_tables:
            pages.append(row_indices)
        else:
            other_tables.append((section, row_indices))
    first_table = SectionSelection(None, np.concatenate(pages), len(pages) > 1)
    if not other_tables:
        return first_table

    first_key_set, first_row_count = set(first_keys) - {""}, len(first_table.row_indices)
    for section, row_indices in other_tables:
        keys = set(section.header_keys) - {""}
        if keys >= first_key_set or (keys & first_key_set and len(row_indices) >= first_row_count):
            raise SheetmlError(
                f"{name} has a second table with the same columns in row "
                f"{line_numbers[section.header_index]}. Join the tables under one header, or move "
                "one to another file or sheet."
            )
    longest, row_indices = max(other_tables, key=lambda table: len(table[1]))
    # Export details often form a short table above the data.
    if len(row_indices) >= 2 * first_row_count:
        line_number = line_numbers[longest.header_index]
        note = f"{name} has several tables. The longest, from row {line_number}, was read."
        return SectionSelection(longest.header_index, row_indices, False, note)
    second_section, _ = other_tables[0]
    line_number = line_numbers[second_section.start]
    note = f"{name} has a second table from row {line_number}, which was left out."
    return first_table._replace(other_table_note=note)
