"""Resize the spill range of a dynamic array formula to its result."""

from dataclasses import replace

from sheetml.engine.blocks import Block
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.functions.results import make_error
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Formula, Kind, Values, Workbook


def get_spill_area(formula: Formula, result: Values) -> Area:
    """Get the cells that `result` would fill from the anchor of `formula`."""
    (height, width), area = result.shape, formula.area
    return area._replace(bottom=area.top + height - 1, right=area.left + width - 1)


def write_spill(
    workbook: Workbook, graph: DependencyGraph, block: Block, result: Values | None
) -> Formula:
    """Write `result`, or #SPILL! if it is None or blocked. Return the formula with its new area."""
    if result is None or _is_blocked(workbook, graph, block, get_spill_area(block.formula, result)):
        result = make_error(Kind.SPILL)[0, 0]
    area = get_spill_area(block.formula, result)
    cells = workbook.sheets[area.sheet].cells
    cells.clear(block.area)
    cells.write(area, result)
    return block.formula if area == block.area else replace(block.formula, area=area)


def _is_blocked(workbook: Workbook, graph: DependencyGraph, block: Block, spill_area: Area) -> bool:
    sheet = workbook.sheets[spill_area.sheet]
    if spill_area.bottom > MAX_ROWS or spill_area.right > MAX_COLUMNS:
        return True
    reserved_areas = [*sheet.merged_areas, *(table.area for table in workbook.tables.values())]
    if spill_area.size > 1 and any(map(spill_area.intersect, reserved_areas)):
        return True
    # The first cell of another formula blocks the spill even before it has a value.
    for other_block in graph.find_blocks_in(spill_area):
        if other_block is not block and spill_area.contains(other_block.area.first_cell):
            return True
    return any(
        (sheet.cells.read(added_area).dense_kinds != Kind.BLANK).any()
        for added_area in spill_area.subtract(block.area)
    )
