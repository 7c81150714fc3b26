"""A model's data columns: their headers, the row ids, and what each coefficient multiplies.

In horizontal data, a "column" is a row of the sheet.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.engine import Block
from sheetml.engine.references import compute_reference_bounds
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Cell, Kind, Values, Workbook, format_column
from sheetml.layout.labels import find_captions
from sheetml.layout.static_references import resolve_static_reference

_ID_HEADER = re.compile(r"(?:^|[\W_])(?i:id|key|code|name|no|number)\.?$|[a-z](?:Id|ID)$")


class DataColumn(NamedTuple):
    area: Area
    header: str

    def __str__(self) -> str:
        area = self.area
        location = f"row {area.top}" if area.shape[0] == 1 else f"column {format_column(area.left)}"
        return f"{self.header} ({location})" if self.header else location


class _ReferencedAreas(NamedTuple):
    """What a reference in a filled formula reads from its first cell, and from all its cells."""

    first_area: Area
    full_area: Area

    @property
    def is_fixed(self) -> bool:
        return self.first_area == self.full_area


def find_header(workbook: Workbook, area: Area, is_horizontal: bool = False) -> str:
    """Return the header of the data column `area`, or "" if it has none."""
    captions = find_captions(workbook, area.first_cell.area, "left" if is_horizontal else "above")
    return captions[0].text


def is_range_hidden(workbook: Workbook, area: Area) -> bool:
    """Return whether the sheet of `area`, any of its columns, or its only row is hidden.

    Other hidden rows do not count: a filter hides rows to show a selection.
    """
    sheet = workbook.sheets[area.sheet]
    return (
        sheet.is_hidden
        or not sheet.hidden_columns.isdisjoint(range(area.left, area.right + 1))
        or (area.top == area.bottom and area.top in sheet.hidden_rows)
    )


def find_id_column(
    workbook: Workbook, area: Area, record_indices: Index, is_horizontal: bool = False
) -> tuple[DataColumn, Values] | None:
    """Find the column that identifies the rows of `area` at the zero-based `record_indices`.

    Returns it with its values in those rows. It is one with a header such as "id", or else the
    first complete column. It must be visible, and have no blank or duplicate value.
    """
    cells = workbook.sheets[area.sheet].cells
    if is_horizontal:
        records = area._replace(left=area.left + int(record_indices[0]))
        candidates = (records._replace(top=row, bottom=row) for row in range(1, area.top))
    else:
        records = area._replace(top=area.top + int(record_indices[0]))
        candidates = (records._replace(left=index, right=index) for index in sorted(cells.columns))
    record_offsets = record_indices - record_indices[0]
    fallback = None
    is_first_complete_column = True
    for candidate in candidates:
        if candidate.intersect(area):
            continue
        starts_blank = cells.read(candidate.first_cell.area).dense_kinds.item() == Kind.BLANK
        if starts_blank or is_range_hidden(workbook, candidate):
            continue
        header = find_header(workbook, candidate, is_horizontal)
        has_id_header = bool(_ID_HEADER.search(header))
        if not is_first_complete_column and not has_id_header:
            continue
        values = cells.read(candidate).reshape(-1)[record_offsets]
        if (values.dense_kinds == Kind.BLANK).any():
            continue
        is_first_complete_column = False
        if _are_valid_ids(values):
            if has_id_header:
                return DataColumn(candidate, header), values
            fallback = DataColumn(candidate, header), values
    return fallback


def _are_valid_ids(values: Values) -> bool:
    """Return whether `values` are distinct and, if all are numbers, integers."""
    if values.kinds is not None and values.kinds.any():
        return len(set(values.to_scalars())) == values.size
    sorted_numbers = np.sort(values.numbers)
    return bool((sorted_numbers % 1 == 0).all() and np.diff(sorted_numbers).all())


def find_multiplied_columns(workbook: Workbook, blocks: Iterable[Block]) -> dict[Cell, DataColumn]:
    """Map each fixed cell that `blocks` multiply by exactly one data column to that column."""
    # For each coefficient, the first area of each distinct sheet row or column.
    areas_by_coefficient: dict[Cell, dict[tuple[str, int, int], Area]] = {}
    for block in blocks:
        is_vector = min(block.area.shape) == 1 < block.area.size
        if block.tree is None or not block.is_fill or not is_vector:
            continue
        for coefficient, area in _find_products(workbook, block.tree, block.area):
            key = (area.sheet, area.top, 0) if area.shape[0] == 1 else (area.sheet, 0, area.left)
            areas_by_coefficient.setdefault(coefficient, {}).setdefault(key, area)
    columns = {}
    for coefficient, areas in areas_by_coefficient.items():
        if len(areas) == 1:
            (area,) = areas.values()
            header = find_header(workbook, area, is_horizontal=area.shape[0] == 1)
            columns[coefficient] = DataColumn(area, header)
    return columns


def _find_products(
    workbook: Workbook, formula: Expression, formula_area: Area
) -> Iterator[tuple[Cell, Area]]:
    """Yield each coefficient and column that `formula` multiplies with `*` or SUMPRODUCT."""
    is_horizontal = formula_area.shape[0] == 1
    for node in syntax_tree.walk(formula):
        match node:
            case syntax_tree.OperatorChain(("*",), (left, right)) | syntax_tree.Call(
                "SUMPRODUCT", (left, right)
            ):
                left_areas = _resolve_factor(workbook, left, formula_area)
                right_areas = _resolve_factor(workbook, right, formula_area)
                if left_areas is None or right_areas is None:
                    continue
                for coefficients, data in ((left_areas, right_areas), (right_areas, left_areas)):
                    if coefficients.is_fixed and not data.is_fixed:
                        yield from _pair_with_columns(coefficients.first_area, data, is_horizontal)


def _pair_with_columns(
    coefficients: Area, data: _ReferencedAreas, is_horizontal: bool
) -> Iterator[tuple[Cell, Area]]:
    """Pair each cell of `coefficients` with a column of `data`, if they match one data row."""
    first_row, full_area = data
    if coefficients.shape != first_row.shape or first_row.shape[is_horizontal] != 1:
        return
    for coefficient, cell in zip(coefficients.iter_cells(), first_row.iter_cells(), strict=True):
        if is_horizontal:
            yield coefficient, cell.area._replace(right=full_area.right)
        else:
            yield coefficient, cell.area._replace(bottom=full_area.bottom)


def _resolve_factor(
    workbook: Workbook, node: Expression | None, formula_area: Area
) -> _ReferencedAreas | None:
    """Resolve `node` if it is a plain reference, apart from signs and parentheses."""
    while isinstance(node, syntax_tree.UnaryOperation) and node.operator in "(-+":
        node = node.operand
    resolved = resolve_static_reference(workbook, node, formula_area)
    if resolved is None:
        return None
    reference, sheet = resolved
    return _ReferencedAreas(
        compute_reference_bounds(reference, sheet, formula_area.first_cell.area),
        compute_reference_bounds(reference, sheet, formula_area),
    )
