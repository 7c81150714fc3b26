"""Resize a range as Excel's Insert Cells and Delete Cells do, and fill the new cells.

Rows are inserted or deleted away from the edges of blocks and of referenced ranges. So the first
rows stay first, the last stay last, and every range that covered the old rows covers the new. A
"row" is a column of the sheet if `is_horizontal`.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import find_references, update_defined_name
from sheetml.grid import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    Cell,
    ExcelTable,
    FormulaKind,
    Kind,
    Sheet,
    Splice,
    Values,
    Workbook,
)
from sheetml.layout.formula_relocation import (
    get_formula_text,
    partition_filled_arrays,
    relocate_formulas,
)


class _UsedRange(NamedTuple):
    """A range that a splice must not split. `consumer` describes what uses it, for messages."""

    area: Area
    consumer: str


def resize_range(
    workbook: Workbook,
    area: Area,
    length: int,
    is_horizontal: bool = False,
    splice_offset: int | None = None,
) -> Splice:
    """Give `area` `length` rows, or that many columns if `is_horizontal`.

    New rows are copies of a typical row. The zero-based `splice_offset` instead selects the row to
    copy, or the first to delete. A `Calculator` that was created earlier does not see the change.
    """
    if length < 1:
        raise SheetmlError(f"{area} cannot be left with no {'column' if is_horizontal else 'row'}.")
    first_row, _ = area.get_span(is_horizontal)
    length_change = length - area.shape[is_horizontal]
    if not length_change:
        # It is still recorded, since the charts and saved results of the old contents are stale.
        splice = Splice(area, is_horizontal, first_row, 0)
        workbook.sheets[area.sheet].splices += (splice,)
        _invalidate_saved_results(workbook, splice)
        return splice
    referenced_ranges = list(_find_referenced_ranges(workbook, area.sheet))
    tracks_zone_end = splice_offset is None
    if splice_offset is None:
        edge_counts = _count_range_edges(workbook, area, is_horizontal, referenced_ranges)
        if length_change < 0:
            splice_offset = _choose_deletion_offset(edge_counts, -length_change)
        else:
            splice_offset = _choose_copy_offset(edge_counts)
    splice = Splice(area, is_horizontal, first_row + splice_offset, length_change, tracks_zone_end)
    splice = _widen_splice(workbook, splice, referenced_ranges)
    _check_sheet_capacity(workbook.sheets[area.sheet], splice)
    _apply_splice(workbook, splice)
    return splice


def _find_referenced_ranges(workbook: Workbook, target_sheet: str) -> Iterator[_UsedRange]:
    """Yield the ranges on `target_sheet` that names, and the corner cells of blocks, refer to."""
    for name in workbook.names.values():
        if not name.name.startswith("_xlnm."):
            for reference in find_references(target_sheet, name.text, name.sheet):
                yield _UsedRange(reference.area, f"the name {name.name}")
    for sheet in workbook.sheets.values():
        for formula in sheet.formulas:
            area = formula.area
            corners = {area.first_cell}
            if formula.kind == FormulaKind.FILL:
                corners.add(Cell(area.sheet, area.bottom, area.right))
            is_row_array = formula.kind == FormulaKind.ARRAY and area.top == area.bottom
            for cell in corners:
                text = get_formula_text(formula, cell)
                for reference in find_references(target_sheet, text, sheet.name):
                    # A filled array formula reads its own row, which does not make the row special.
                    if not (is_row_array and reference.area.top == area.top):
                        yield _UsedRange(reference.area, f"the formula in {cell}")


def _count_range_edges(
    workbook: Workbook, area: Area, is_horizontal: bool, referenced_ranges: list[_UsedRange]
) -> Index:
    """Count, for each row of `area`, the blocks and ranges that start or end in it."""
    first_row, last_row = area.get_span(is_horizontal)
    formulas = workbook.sheets[area.sheet].formulas
    filled_arrays, other_formulas = partition_filled_arrays(formulas, is_horizontal)
    areas = [area, *(formula.area for formula in filled_arrays + other_formulas)]
    areas += [used_range.area for used_range in referenced_ranges]
    edges = [row for item in filter(area.intersect, areas) for row in item.get_span(is_horizontal)]
    edge_offsets = np.array([row - first_row for row in edges if first_row <= row <= last_row])
    return np.bincount(edge_offsets, minlength=last_row - first_row + 1)


def _choose_deletion_offset(edge_counts: Index, deleted_count: int) -> int:
    """Return the offset of the last window of `deleted_count` rows with the fewest edges.

    The first row is never deleted, and the last only if there is no alternative.
    """
    costs = edge_counts.astype(float)
    costs[-1] = costs.sum()
    prefix_sums = np.append(0, costs.cumsum())
    window_costs = (prefix_sums[deleted_count:] - prefix_sums[:-deleted_count])[1:]
    return len(window_costs) - int(window_costs[::-1].argmin())


def _choose_copy_offset(edge_counts: Index) -> int:
    """Return the offset of the row to copy: the end of the longest interior run with fewest edges.

    Inserting at the end of the run leaves the cells beside its start where they are.
    """
    row_count = len(edge_counts)
    if row_count <= 2:
        return row_count - 1
    interior_counts = edge_counts[1:-1]
    is_typical = interior_counts == interior_counts.min()
    offsets = np.arange(1, row_count - 1)
    run_lengths = offsets - np.maximum.accumulate(np.where(is_typical, 0, offsets))
    return row_count - 2 - int(run_lengths[::-1].argmax())


def _widen_splice(
    workbook: Workbook, splice: Splice, referenced_ranges: list[_UsedRange]
) -> Splice:
    """Widen `splice` to entire rows if nothing is beside it, or else until it splits no range."""
    sheet, cross_axis = workbook.sheets[splice.zone.sheet], not splice.is_horizontal
    max_column = MAX_ROWS if splice.is_horizontal else MAX_COLUMNS
    full_width = splice._replace(zone=splice.zone.with_span(cross_axis, 1, max_column))
    if _is_margin_empty(workbook, splice, full_width) and not _find_overflow(sheet, full_width):
        return full_width
    indivisible_ranges = [
        _UsedRange(formula.area, "an array formula")
        for formula in sheet.formulas
        if formula.kind != FormulaKind.FILL
    ]
    indivisible_ranges += [
        _UsedRange(table.area, f"the table {table.name}") for table in workbook.tables.values()
    ]
    indivisible_ranges += referenced_ranges
    while split_range := _find_split_range(splice, indivisible_ranges):
        columns = *splice.zone.get_span(cross_axis), *split_range.area.get_span(cross_axis)
        wider = splice._replace(zone=splice.zone.with_span(cross_axis, min(columns), max(columns)))
        if not _is_margin_empty(workbook, splice, wider):
            raise SheetmlError(
                f"{splice.zone} cannot be resized: only a part of {split_range.area.address}, "
                f"which {split_range.consumer} uses, would move with it.",
                "Move those cells out of its way, or make the range wide enough to hold them.",
            )
        splice = wider
    return splice


def _find_split_range(splice: Splice, used_ranges: list[_UsedRange]) -> _UsedRange | None:
    return next((item for item in used_ranges if splice.splits_area(item.area)), None)


def _is_margin_empty(workbook: Workbook, splice: Splice, wider: Splice) -> bool:
    """Return whether the cells that `wider` adds are empty, from its position to the zone's end."""
    sheet = workbook.sheets[splice.zone.sheet]
    occupied_areas = [formula.area for formula in sheet.formulas]
    occupied_areas += [table.area for table in workbook.tables.values()]
    _, last_row = splice.zone.get_span(splice.is_horizontal)
    moved_rows = wider.zone.with_span(splice.is_horizontal, splice.position, last_row)
    return not any(
        any(map(margin.intersect, occupied_areas)) or _has_values(sheet, margin)
        for margin in moved_rows.subtract(splice.zone)
    )


def _has_values(sheet: Sheet, area: Area) -> bool:
    used_areas = (
        Area(sheet.name, column.top, index, column.bottom, index)
        for index, column in sheet.cells.columns.items()
    )
    return any(
        (sheet.cells.read(intersection).dense_kinds != Kind.BLANK).any()
        for intersection in filter(None, map(area.intersect, used_areas))
    )


def _find_overflow(sheet: Sheet, splice: Splice) -> Area | None:
    """Return the area that `splice` would push off the sheet, if any of its cells is in use."""
    if splice.length_change <= 0:
        return None
    first_row = max(splice.position, splice.max_index - splice.length_change + 1)
    overflow = splice.zone.with_span(splice.is_horizontal, first_row, splice.max_index)
    is_used = (
        splice.zone.get_span(splice.is_horizontal)[1] >= first_row
        or _has_values(sheet, overflow)
        or any(formula.area.intersect(overflow) for formula in sheet.formulas)
    )
    return overflow if is_used else None


def _check_sheet_capacity(sheet: Sheet, splice: Splice) -> None:
    if overflow := _find_overflow(sheet, splice):
        unit = "columns" if splice.is_horizontal else "rows"
        raise SheetmlError(
            f"{sheet.name} has no room for {splice.length_change:,} more {unit}: a sheet holds "
            f"{splice.max_index:,}.",
            f"Use fewer, or clear any isolated cell in {overflow.address}.",
        )


def _apply_splice(workbook: Workbook, splice: Splice) -> None:
    for sheet in workbook.sheets.values():
        sheet.formulas = relocate_formulas(sheet.formulas, splice)
    sheet = workbook.sheets[splice.zone.sheet]
    sheet.splices += (splice,)
    sheet.merged_areas = splice.map_merged_areas(sheet.merged_areas)
    sheet.cells = splice.apply(sheet.cells)
    sheet.overwritten_areas = [
        new_area for area in sheet.overwritten_areas for new_area in splice.map_coverage(area)
    ]
    if splice.moves_entire_lines and not splice.is_horizontal:
        sheet.hidden_rows = frozenset(
            row + splice.length_change if row > splice.position else row
            for row in sheet.hidden_rows
            if not splice.is_deleted(row)
        )
    for name in list(workbook.names.values()):
        workbook.define_name(update_defined_name(name, splice))
    for key, table in workbook.tables.items():
        if table.area.sheet == sheet.name:
            workbook.tables[key] = _relocate_table(table, splice, sheet)
    _invalidate_saved_results(workbook, splice)


def _invalidate_saved_results(workbook: Workbook, splice: Splice) -> None:
    """Clear the saved values in the zone and in data tables.

    They must not be used as the result of a formula that reads the zone and cannot be calculated.
    """
    sheet = workbook.sheets[splice.zone.sheet]
    sheet.saved_cells = splice.apply(sheet.saved_cells.with_area_cleared(splice.zone))
    # Saving compares with these to detect an overwritten table header.
    for table in workbook.tables.values():
        if table.area.sheet == sheet.name:
            header_area = table.area._replace(bottom=table.area.top)
            sheet.saved_cells.write(header_area, sheet.cells.read(header_area))
    for sheet in workbook.sheets.values():
        for formula in sheet.formulas:
            if formula.kind == FormulaKind.DATA_TABLE:
                sheet.saved_cells = sheet.saved_cells.with_area_cleared(formula.area)


def _relocate_table(table: ExcelTable, splice: Splice, sheet: Sheet) -> ExcelTable:
    """Return `table` after `splice`. New columns get unique names, also in their header cells."""
    area = splice.map_area(table.area) or table.area
    if area.shape[1] == table.area.shape[1]:
        return table._replace(area=area)
    names: list[str] = []
    used_names = {name.lower() for name in table.columns}
    for source_column in splice.get_source_indices(np.arange(area.left, area.right + 1)).tolist():
        name = table.columns[source_column - table.area.left]
        if name in names:
            numbered_names = (f"{name}{number}" for number in count(2))
            name = next(item for item in numbered_names if item.lower() not in used_names)
            used_names.add(name.lower())
        names.append(name)
    if table.header_row_count:
        sheet.cells.write(area._replace(bottom=area.top), Values.from_scalars(names).reshape(1, -1))
    return table._replace(area=area, columns=tuple(names))
