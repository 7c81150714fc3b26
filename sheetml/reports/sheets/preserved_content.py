"""Read the history and the notes of a Fit sheet, which a refit copies with their formats."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sheetml.audit.provenance.sheet_index import SheetIndex
from sheetml.audit.provenance.sheet_labels import (
    FORMAT_1_HISTORY_HEADERS,
    HISTORY_HEADERS,
    HISTORY_TITLE,
    NOTES_TITLE,
)
from sheetml.engine import Block, Calculator
from sheetml.formula.printer import format_formula
from sheetml.grid import Area, Cell, Kind, Sheet
from sheetml.xlsx import Document
from sheetml.xlsx.writer import NewCell
from sheetml.xlsx.writer.original_attributes import OriginalAttributes

# The non-blank cells of one row, by column number.
PreservedRow = dict[int, NewCell]


@dataclass(frozen=True)
class PreservedContent:
    """The content of a Fit sheet that a refit keeps."""

    # The headers that the user added after `HISTORY_HEADERS`.
    history_headers: PreservedRow = field(default_factory=dict)
    history: list[PreservedRow] = field(default_factory=list)
    notes: list[PreservedRow] = field(default_factory=list)
    # What the user entered beside each heading, by its title.
    headings: dict[str, PreservedRow] = field(default_factory=dict)


def read_preserved_content(
    index: SheetIndex, calculator: Calculator, document: Document
) -> PreservedContent:
    history_row = index.find_heading(HISTORY_TITLE)
    if history_row is None:
        return PreservedContent()
    rows = _read_visible_rows(index, calculator, document, history_row)
    last_row = max(rows, default=history_row)
    notes_row = index.find_heading(NOTES_TITLE, history_row) or last_row + 1
    history = [cells for row, cells in sorted(rows.items()) if history_row < row < notes_row]
    user_headers: PreservedRow = {}
    if history and _is_history_header(history[0]):
        header_cells = list(history.pop(0).items())
        user_headers = dict(header_cells[len(HISTORY_HEADERS) :])
    notes = [rows.get(row, {}) for row in range(notes_row + 1, last_row + 1)]
    headings = {
        title: {column: cell for column, cell in rows.get(row, {}).items() if cell.value != title}
        for title, row in ((HISTORY_TITLE, history_row), (NOTES_TITLE, notes_row))
    }
    return PreservedContent(user_headers, history, notes, headings)


def _is_history_header(cells: PreservedRow) -> bool:
    headers = tuple(cell.value for cell in cells.values())[: len(HISTORY_HEADERS)]
    return headers in (HISTORY_HEADERS, FORMAT_1_HISTORY_HEADERS)


def is_portable(block: Block, calculator: Calculator) -> bool:
    """Return whether a formula keeps its meaning on a rewritten sheet, whose rows have moved."""
    return (
        block.is_fill
        and block.tree is not None
        and all(area.sheet != block.area.sheet for area in block.precedents)
        and Kind.UNKNOWN not in calculator.workbook.read(block.area).dense_kinds
    )


def has_hidden_content(index: SheetIndex) -> bool:
    """Return whether a cell of the history or the notes is hidden, and so would not be copied."""
    return any(
        value is not None and _is_hidden(cell, index.sheet)
        for area in _iter_column_areas(index.sheet, index.last_generated_row + 1)
        for cell, value in zip(area.iter_cells(), index.read(area).to_scalars(), strict=True)
    )


def _iter_column_areas(sheet: Sheet, first_row: int) -> Iterator[Area]:
    """Yield the used part of each column from `first_row` down, from left to right."""
    for number, column in sorted(sheet.cells.columns.items()):
        if column.bottom >= first_row:
            yield Area(sheet.name, first_row, number, column.bottom, number)


def _is_hidden(cell: Cell, sheet: Sheet) -> bool:
    return cell.row in sheet.hidden_rows or cell.column in sheet.hidden_columns


def _read_visible_rows(
    index: SheetIndex, calculator: Calculator, document: Document, first_row: int
) -> dict[int, PreservedRow]:
    """Read the values, formulas and styles of the visible cells from `first_row` down, by row."""
    sheet = index.sheet
    originals = OriginalAttributes(sheet.name, document.sheet_sources[sheet.name], sheet.splices)
    # Blank columns that were inserted on the left are not copied.
    column_shift = min(sheet.cells.columns) - 1
    rows: dict[int, PreservedRow] = {}
    for area in _iter_column_areas(sheet, first_row):
        attribute_indices = originals.cell_indices.read(area).numbers.astype(int).ravel()
        style_indices = originals.attributes.style_indices[attribute_indices].tolist()
        values = index.read(area).to_scalars()
        for cell, value, style_index in zip(area.iter_cells(), values, style_indices, strict=True):
            if value is not None and not _is_hidden(cell, sheet):
                rows.setdefault(cell.row, {})[cell.column - column_shift] = NewCell(
                    value,
                    formula=_get_portable_formula(cell, calculator),
                    style_index=style_index if style_index >= 0 else None,
                )
    return rows


def _get_portable_formula(cell: Cell, calculator: Calculator) -> str:
    for block in calculator.graph.find_blocks_in(cell.area):
        if block.tree is not None and is_portable(block, calculator):
            if block.formula.origin == cell:
                return block.formula.text
            return format_formula(block.tree, cell.row, cell.column)
    return ""
