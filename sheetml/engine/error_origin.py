"""Find the cell in which an error value originates, as Excel's Trace Error does."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sheetml.engine.blocks import Block
from sheetml.engine.calculator import Calculator
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import translate_formula
from sheetml.functions import Range, UnsupportedError
from sheetml.grid import Area, Cell, Kind, Scalar


class ErrorOrigin(NamedTuple):
    """A `cell` whose error comes from no precedent, and the single cells that its formula reads.

    `formula` is empty if the error is a constant.
    """

    cell: Cell
    formula: str
    inputs: dict[Cell, Scalar]


def find_error_origin(calculator: Calculator, cell: Cell) -> ErrorOrigin:
    """Follow the error in `cell` back through the cells that each formula actually reads."""
    calculator.calculate([cell.area])
    visited = {cell}
    while blocks := calculator.graph.find_blocks_in(cell.area):
        block, store = blocks[0], WorkbookStore(calculator.workbook)
        if block.tree is None:
            break
        # Only the reads matter, and those up to an unsupported call are still precedents.
        with np.errstate(all="ignore"), suppress(UnsupportedError):
            block.evaluate(store, cell.area)
        kind = store.workbook.read(cell.area).dense_kinds[0, 0]
        read_areas = sorted(store.read_areas)
        precedent = next(
            filter(None, (_find_error(store, area, kind) for area in read_areas)), None
        )
        if precedent is None or precedent in visited:
            inputs = {
                area.first_cell: store.workbook.read(area).item()
                for area in read_areas
                if area.size == 1
            }
            return ErrorOrigin(cell, _format_formula(block, cell), inputs)
        cell = precedent
        visited.add(cell)
    return ErrorOrigin(cell, "", {})


def _format_formula(block: Block, cell: Cell) -> str:
    text, origin = block.formula.text, block.formula.origin
    if not block.is_fill:
        return text
    return translate_formula(text, cell.row - origin.row, cell.column - origin.column)


def _find_error(store: WorkbookStore, area: Area, kind: int) -> Cell | None:
    """Find the first cell of `area` that holds the error `kind`."""
    if kind < Kind.ERROR:
        return None
    used_area = Range.from_area(store, area).clip_to_used().bounds
    offsets = np.argwhere(store.workbook.read(used_area).dense_kinds == kind).tolist()
    if not offsets:
        return None
    row_offset, column_offset = offsets[0]
    return Cell(area.sheet, used_area.top + row_offset, used_area.left + column_offset)
