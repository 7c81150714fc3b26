"""Infer labels from the sheet: a table cell's from its header, any other's from its caption."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    extend_to_sheet_edges,
    get_adjacent_area,
    get_cell_at,
    get_last_cell,
    get_referenced_area,
    is_relative_range,
    iter_references,
)
from sheetml.engine import Calculator
from sheetml.grid import Area, Cell, Kind, Workbook
from sheetml.layout import find_labels
from sheetml.layout.hidden_cells import erase_hidden_text
from sheetml.layout.labels import CaptionSide, find_captions, find_defined_names, normalize_label

# Joins the labels of the first and last cell or column of a range.
RANGE_LABEL_SEPARATOR = "…"

# A shorter block is a list of separate values, each with its own label, and not part of a table.
_MIN_VECTOR_LENGTH = 3
# How many columns on each side are compared to distinguish a header row from a record.
_MAX_TABLE_RADIUS = 20
# A column with more texts holds data, and not labels.
_MAX_COLUMN_LABELS = 2000
# More texts than this, left of a horizontal vector, may be the header row of another table.
_MAX_ROW_LABELS = 2
# An isolated text is a column's header only if at most this many blank cells follow it.
_MAX_BLANKS_BELOW_HEADER = 1
_NON_VALUE_KINDS = (Kind.BLANK, Kind.TEXT)


class TableVector(NamedTuple):
    """Cells that the block at `block_area` calculates or reads record by record.

    They are columns of a table, or its rows if the records are columns (`is_horizontal`).
    """

    area: Area
    block_area: Area
    is_horizontal: bool


class _Heading(NamedTuple):
    """The cell that holds the header of a column, or of a row if `is_horizontal`."""

    cell: Cell
    is_horizontal: bool


class FormulaLabeler:
    """Infers and caches the labels of cells and ranges. `variables` are the variable cells.

    With `exclude_hidden`, no label or value comes from a hidden row, column or sheet.
    """

    def __init__(
        self, calculator: Calculator, variables: Sequence[Area] = (), exclude_hidden: bool = False
    ) -> None:
        self.calculator = calculator
        self.workbook = calculator.workbook
        self.variables = variables
        self.exclude_hidden = exclude_hidden
        self._labels: dict[Cell, str] = {}
        self._headings: dict[tuple[TableVector, int], _Heading | None] = {}
        self._sibling_headings: dict[Area, dict[str, list[_Heading]]] = {}
        self._label_indices: dict[str, dict[str, list[Cell]]] = {}

    @cached_property
    def _label_source(self) -> Workbook:
        return erase_hidden_text(self.workbook) if self.exclude_hidden else self.workbook

    @cached_property
    def _defined_names(self) -> dict[Area, str]:
        return find_defined_names(self.workbook)

    def _read_kinds(self, area: Area) -> NDArray[np.uint8]:
        return self.workbook.read(area).dense_kinds

    def _is_text(self, cell: Cell) -> bool:
        return self._read_kinds(cell.area).item() == Kind.TEXT

    def _is_value(self, cell: Cell) -> bool:
        return self._read_kinds(cell.area).item() not in _NON_VALUE_KINDS

    def is_excluded(self, cell: Cell) -> bool:
        """Return whether the value and formula of `cell` must not be shown."""
        return self.exclude_hidden and (
            self.workbook.is_hidden(cell)
            or cell.row in self.workbook.sheets[cell.sheet].hidden_rows
        )

    def is_variable(self, cell: Cell) -> bool:
        return any(area.contains(cell) for area in self.variables)

    def _iter_vectors(self) -> Iterator[TableVector]:
        """Yield the area of each long block, and the areas that it reads by relative references."""
        for block in self.calculator.graph.blocks:
            if max(block.area.shape) < _MIN_VECTOR_LENGTH:
                continue
            is_horizontal = block.area.shape[0] < _MIN_VECTOR_LENGTH
            yield TableVector(block.area, block.area, is_horizontal)
            if not block.is_fill:
                continue
            for reference in iter_references(self.workbook, block):
                if is_relative_range(reference, is_horizontal):
                    area = get_referenced_area(reference, block.area)
                    area = clip_to_used_range(self.workbook, area)
                    yield TableVector(area, block.area, is_horizontal)

    @cached_property
    def _vector_index(self) -> dict[tuple[str, bool, int], list[TableVector]]:
        """The vectors by sheet, `is_horizontal` and column (or row), longest first."""
        index: dict[tuple[str, bool, int], list[TableVector]] = {}
        for vector in sorted(self._iter_vectors(), key=_get_record_count, reverse=True):
            first, last = vector.area.get_span(not vector.is_horizontal)
            for position in range(first, last + 1):
                key = vector.area.sheet, vector.is_horizontal, position
                index.setdefault(key, []).append(vector)
        return index

    def find_vector(self, cell: Cell) -> TableVector | None:
        """Find the table column that contains `cell`, or its row in a horizontal table."""
        return self.find_intersecting_vector(cell.area)

    def find_intersecting_vector(self, area: Area) -> TableVector | None:
        """Find the longest vector that intersects `area` in its first column or first row.

        The longest is chosen so that a table takes precedence over a short list beside it.
        """
        candidates = []
        for key in (area.sheet, False, area.left), (area.sheet, True, area.top):
            for vector in self._vector_index.get(key, ()):
                if vector.area.intersect(area):
                    candidates.append(vector)
                    break
        return max(candidates, key=_get_record_count, default=None)

    def get_label(self, cell: Cell) -> str:
        """Return the label of `cell`, or "". A cell of a table has its header, unless variable."""
        if cell in self._labels:
            return self._labels[cell]
        variable_area = next((area for area in self.variables if area.contains(cell)), None)
        if variable_area:
            labels = find_labels(self._label_source, [variable_area], self._defined_names)
            self._labels |= dict(zip(variable_area.iter_cells(), labels, strict=True))
        else:
            vector, label = self.find_vector(cell), self.get_header(cell)
            is_standalone = not label and not (vector and vector.is_horizontal)
            if is_standalone and not self.is_excluded(cell):
                (label,) = find_labels(self._label_source, [cell.area], self._defined_names)
            self._labels[cell] = label
        return self._labels[cell]

    def format_labeled_area(self, area: Area) -> str:
        """Format `area` for a message, as in `Model!B2 (Slope)`."""
        label = self.get_range_label(area) if area.size > 1 else self.get_label(area.first_cell)
        return f"{area} ({label})" if label else str(area)

    def get_header(self, cell: Cell) -> str:
        """Return the header of the vector that contains `cell`, or "" if there is none."""
        heading = self._get_heading(cell)
        return self._read_label(heading.cell) if heading else ""

    def _read_label(self, cell: Cell) -> str:
        return normalize_label(str(self._label_source.read(cell.area).item()))

    def _get_heading(self, cell: Cell) -> _Heading | None:
        vector = self.find_vector(cell)
        if vector is None:
            return None
        key = vector, cell.row if vector.is_horizontal else cell.column
        if key not in self._headings:
            self._headings[key] = self._find_heading(vector, cell)
        return self._headings[key]

    def _find_heading(self, vector: TableVector, cell: Cell) -> _Heading | None:
        if vector.is_horizontal:
            header_cell = self._find_row_header(vector, cell)
        else:
            header_cell = self._find_column_header(vector, cell)
        return _Heading(header_cell, vector.is_horizontal) if header_cell else None

    def _find_row_header(self, vector: TableVector, cell: Cell) -> Cell | None:
        start = cell._replace(column=vector.area.left)
        (caption,) = find_captions(self.workbook, start.area, "left")
        if not caption.text:
            return None
        header_cell = start._replace(column=start.column - caption.distance - 1)
        kinds = self._read_kinds(header_cell.area._replace(left=1))
        text_count = np.count_nonzero(kinds == Kind.TEXT)
        if self._is_text(start):
            # In a row of texts, only the first can be the label of the others.
            return header_cell if text_count == 1 else None
        # Beyond blank cells, the last text of a header row belongs to another table.
        return None if caption.distance and text_count > _MAX_ROW_LABELS else header_cell

    def _find_column_header(self, vector: TableVector, cell: Cell) -> Cell | None:
        block_area = vector.block_area
        start_cells = [cell._replace(row=vector.area.top)]
        shares_rows = block_area.sheet == cell.sheet and block_area.intersect(
            vector.area._replace(left=block_area.left, right=block_area.right)
        )
        if shares_rows:
            # The block's header row comes first, as the text above a data cell may be data too.
            start_cells.insert(0, block_area.first_cell)
        for start in start_cells:
            row = self._find_header_row(start)
            if row is not None and self._is_text(cell._replace(row=row)):
                return cell._replace(row=row)
        return None

    def _find_header_row(self, start: Cell) -> int | None:
        """Find the row of the nearest text above `start` that is neither data nor a filled formula.

        A text that several blank cells separate from `start` must have another text beside it.
        """
        if start.row == 1:
            return None
        above = Area(start.sheet, 1, start.column, start.row - 1, start.column)
        kinds = self._read_kinds(above).ravel().copy()
        for block in self.calculator.graph.find_blocks_in(above):
            if block.area.shape[0] > 1:
                kinds[block.area.top - 1 : block.area.bottom] = Kind.NUMBER
        text_indices = np.flatnonzero(kinds == Kind.TEXT)
        if not text_indices.size:
            return None
        # The nearest text is usually the header, so it is tested before the others are read.
        text_rows = text_indices + 1
        for candidates in (text_rows[-1:], text_rows):
            top, bottom = int(candidates[0]), int(candidates[-1])
            is_record = self._compute_record_mask(start, top, bottom)
            header_rows = candidates[~is_record[candidates - top]]
            if header_rows.size:
                row = int(header_rows[-1])
                break
        else:
            # In a table that has only texts, the header is the first row after a blank one.
            blank_index = np.flatnonzero(kinds[: text_indices[-1]] == Kind.BLANK).max(initial=-1)
            row = int(text_rows[text_indices > blank_index][0])
        neighborhood = Area(start.sheet, row, max(1, start.column - 1), row, start.column + 1)
        has_adjacent_text = np.count_nonzero(self._read_kinds(neighborhood) == Kind.TEXT) > 1
        blank_count = np.count_nonzero(kinds[row:] == Kind.BLANK)
        return row if has_adjacent_text or blank_count <= _MAX_BLANKS_BELOW_HEADER else None

    def _compute_record_mask(self, start: Cell, top: int, bottom: int) -> Mask:
        """Mark the rows from `top` to `bottom` that have the value kinds of the row of `start`."""
        left = max(1, start.column - _MAX_TABLE_RADIUS)
        window = Area(start.sheet, top, left, bottom, start.column + _MAX_TABLE_RADIUS)
        kinds = self._read_kinds(window)  # (rows, columns)
        record_kinds = self._read_kinds(window._replace(top=start.row, bottom=start.row)).ravel()
        # A blank column ends the table.
        table_indices = np.cumsum(record_kinds == Kind.BLANK)
        is_numeric = table_indices == table_indices[start.column - left]
        is_numeric &= (record_kinds != Kind.BLANK) & (record_kinds != Kind.TEXT)
        header_counts = (kinds[:, is_numeric] == Kind.TEXT).sum(axis=1)
        value_counts = (kinds[:, is_numeric] == record_kinds[is_numeric]).sum(axis=1)
        is_record: Mask = value_counts >= header_counts
        return is_record

    def get_range_label(self, area: Area) -> str:
        """Return a column's header, or the first and last label of several columns or cells."""
        labels = self._list_end_labels(clip_to_used_range(self.workbook, area))
        return RANGE_LABEL_SEPARATOR.join(dict.fromkeys(labels)) if all(labels) else ""

    def _list_end_labels(self, area: Area) -> list[str]:
        is_horizontal = area.shape[0] == 1
        if not is_horizontal and area.shape[1] > 1:
            return [
                self.get_range_label(area._replace(left=column, right=column))
                for column in (area.left, area.right)
            ]
        vector = self.find_intersecting_vector(area)
        if vector and vector.is_horizontal == is_horizontal:
            intersection = vector.area.intersect(area)
            assert intersection
            return [self.get_header(intersection.first_cell)]
        heading = self._get_range_heading(area)
        if heading and heading.is_horizontal == is_horizontal:
            return [self._read_label(heading.cell)]
        return [self.get_label(area.first_cell), self.get_label(get_last_cell(area))]

    def _get_range_heading(self, area: Area) -> _Heading | None:
        """Return the heading of the first cell of `area`, even if `area` is in no vector."""
        heading = self._get_heading(area.first_cell)
        if heading or area.size == 1:
            return heading
        is_horizontal = area.shape[0] == 1
        if is_horizontal and not self._is_text(area.first_cell):
            return None
        return self._find_heading(TableVector(area, area, is_horizontal), area.first_cell)

    def has_shared_label(self, cell: Cell) -> bool:
        """Return whether the label of `cell` could also belong to the value above or left of it."""
        label = self.get_label(cell)
        if not label:
            return False
        sides: tuple[CaptionSide, CaptionSide] = ("above", "left")
        for side in sides:
            adjacent_area = get_adjacent_area(cell.area, side == "left", -1)
            if not adjacent_area or not self._is_value(adjacent_area.first_cell):
                continue
            neighbor = adjacent_area.first_cell
            if self.is_variable(cell):
                if self.is_variable(neighbor) and self.get_label(neighbor) == label:
                    return True
            elif find_captions(self._label_source, cell.area, side)[0].text == label:
                return True
        return False

    def has_duplicate_label(self, cell: Cell, anchor: Cell) -> bool:
        """Return whether another value outside a table has the label of `cell`.

        The sheets of `cell` and of `anchor`, the cell whose formula refers to it, are searched.
        """
        label = self.get_label(cell)
        if not label or self.is_variable(cell):
            return False
        adjacent_areas = (
            get_adjacent_area(label_cell.area, is_horizontal, 1)
            for sheet in {cell.sheet, anchor.sheet}
            for label_cell in self._get_label_index(sheet).get(label, ())
            for is_horizontal in (True, False)
        )
        candidates = (area.first_cell for area in adjacent_areas if area)
        return any(
            candidate not in (cell, anchor)
            and self._is_value(candidate)
            and not self.get_header(candidate)
            and self.get_label(candidate) == label
            for candidate in candidates
        )

    def _get_label_index(self, sheet: str) -> dict[str, list[Cell]]:
        """Return the text cells of `sheet` by their text, without its columns of text data."""
        if sheet not in self._label_indices:
            index = self._label_indices[sheet] = {}
            cells = self._label_source.sheets[sheet].cells
            for column in cells.columns:
                values = cells.read(Area(sheet, 1, column, cells.last_row, column))
                is_text = values.dense_kinds == Kind.TEXT
                if values.texts is None or np.count_nonzero(is_text) > _MAX_COLUMN_LABELS:
                    continue
                for row_index in np.flatnonzero(is_text).tolist():
                    label = normalize_label(str(values.texts[row_index, 0]))
                    index.setdefault(label, []).append(Cell(sheet, row_index + 1, column))
        return self._label_indices[sheet]

    def has_duplicate_header(self, area: Area, anchor: Cell) -> bool:
        """Return whether another column beside `area` or `anchor` has the header of `area`."""
        heading = self._get_range_heading(area)
        if heading is None:
            return False
        header = self._read_label(heading.cell)
        return any(
            sibling != heading
            for table_heading in filter(None, (heading, self._get_heading(anchor)))
            for sibling in self._get_sibling_headings(table_heading).get(header, ())
        )

    def _get_sibling_headings(self, heading: _Heading) -> dict[str, list[_Heading]]:
        """Return the headings in the row of `heading`, or its column if horizontal, by text."""
        cell, is_horizontal = heading
        header_area = extend_to_sheet_edges(cell.area, not is_horizontal)
        if header_area not in self._sibling_headings:
            siblings = self._sibling_headings[header_area] = {}
            values = self._label_source.read(clip_to_used_range(self.workbook, header_area))
            for index in np.flatnonzero(values.dense_kinds == Kind.TEXT).tolist():
                sibling = _Heading(get_cell_at(header_area, index), is_horizontal)
                siblings.setdefault(self._read_label(sibling.cell), []).append(sibling)
        return self._sibling_headings[header_area]

    def is_complete_range(self, area: Area, is_horizontal: bool) -> bool:
        """Return whether no more data adjoin either end of `area`. A total of it is not data."""
        for direction in (-1, 1):
            adjacent_area = get_adjacent_area(area, is_horizontal, direction)
            if adjacent_area is None:
                continue
            is_total = any(
                precedent.intersect(area) and precedent.shape[is_horizontal] > 1
                for block in self.calculator.graph.find_blocks_in(adjacent_area)
                if block.area.shape[is_horizontal] == 1
                for precedent in block.precedents
            )
            if is_total:
                continue
            kinds = self._read_kinds(adjacent_area)
            heading = self._get_range_heading(area)
            is_header = heading is None or adjacent_area.contains(heading.cell)
            if (direction < 0 and is_header) or Kind.TEXT not in self._read_kinds(area):
                kinds = kinds[kinds != Kind.TEXT]
            if (kinds != Kind.BLANK).any():
                return False
        return True


def _get_record_count(vector: TableVector) -> int:
    return vector.block_area.shape[vector.is_horizontal]
