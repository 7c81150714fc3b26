"""The input and output cells of an analysis: their names, and how they depend on each other."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sheetml.audit.cell_references import clip_to_used_range, compute_formula_mask
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Area, Cell, Kind
from sheetml.layout import find_labels
from sheetml.layout.hidden_cells import erase_hidden_text
from sheetml.workflows.batch.book_function import Port
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import split_assignment
from sheetml.xlsx.reader.format_codes import is_date_format, read_format_codes

# The number formats of each row take a scan of its part of the file.
_MAX_FORMAT_ROWS = 100


class NamedCell(NamedTuple):
    """`key` is the reference as the user typed it, or the address of one cell of a range."""

    key: str
    cell: Cell
    label: str

    @property
    def title(self) -> str:
        """The header in a table, which is unique because it includes `key`."""
        if not self.label or self.label.casefold() == self.key.casefold():
            return self.key
        return f"{self.label} ({self.key})"


def resolve_ports(book: Book, references: Iterable[str]) -> list[Port]:
    return [Port(text, book.resolve_area(text)) for text in dict.fromkeys(references)]


def name_cells(book: Book, ports: Sequence[Port]) -> list[NamedCell]:
    """Name every cell of `ports`, in row-major order. Hidden text is not used as a label."""
    labels = iter(find_labels(erase_hidden_text(book.workbook), [port.area for port in ports]))
    return [
        NamedCell(port.reference if port.area.size == 1 else str(cell), cell, next(labels))
        for port in ports
        for cell in port.area.iter_cells()
    ]


def find_date_cells(book: Book, cells: Sequence[NamedCell]) -> set[NamedCell]:
    """Find the `cells` whose number format shows a date or a time."""
    rows = {(named.cell.sheet, named.cell.row) for named in cells}
    if len(rows) > _MAX_FORMAT_ROWS:
        return set()
    codes = {row: read_format_codes(book.document, *row) for row in rows}
    return {
        named
        for named in cells
        if is_date_format(codes[named.cell.sheet, named.cell.row].get(named.cell.column, ""))
    }


def split_option(option: str, text: str, example: str) -> tuple[str, str]:
    """Split `CELL=SPECIFICATION` as given to `option`. An error shows `example`."""
    reference, specification = split_assignment(text) or ("", "")
    if not specification.strip():
        raise SheetmlError(f"{option} is {text!r}, which gives no values.", f"Write {example}.")
    return reference, specification.strip()


def find_constant_precedents(
    calculator: Calculator, outputs: Sequence[Area], kinds: Sequence[int] = (Kind.NUMBER,)
) -> list[Cell]:
    """Find the constants of `kinds` that `outputs` depend on, by a depth-first search.

    Only the needed part of a block is followed, unless it is cyclic or has dynamic references.
    """
    calculator.calculate(outputs)
    workbook, graph = calculator.workbook, calculator.graph
    visited, stack = set(outputs), list(outputs)
    while stack:
        area = stack.pop()
        for block in graph.find_blocks_in(area):
            is_indivisible = block.has_dynamic_references or block in graph.cyclic_blocks
            needed_area = block.area.intersect(area)
            if block.is_fill and not is_indivisible and needed_area and needed_area != block.area:
                block = block.create_sub_block(workbook, needed_area)
            stack += block.precedents - visited
            visited |= block.precedents
    cells: set[Cell] = set()
    for area in {clip_to_used_range(workbook, area) for area in visited}:
        has_kind = np.isin(workbook.read(area).dense_kinds, kinds)
        offsets = np.argwhere(has_kind & ~compute_formula_mask(calculator, area)).tolist()
        cells.update(Cell(area.sheet, area.top + row, area.left + left) for row, left in offsets)
    return sorted(cells)


def list_input_warnings(book: Book, inputs: Sequence[Port], outputs: Sequence[Area]) -> list[str]:
    """Warn of the `inputs` that replace formulas, and of those that no output depends on."""
    book.calculator.calculate(outputs)
    graph, warnings = book.calculator.graph, []
    if names := [port.reference for port in inputs if graph.find_blocks_in(port.area)]:
        warnings.append(f"Values replaced the formulas in {format_list(names)}.")
    precedents = graph.find_precedents(outputs)
    if any(block.has_dynamic_references for block in precedents):
        return warnings
    unused_names = [
        port.reference
        for port in inputs
        if not any(map(port.area.intersect, outputs))
        and precedents.isdisjoint(graph.find_dependents([port.area]))
    ]
    if unused_names:
        warnings.append(f"No output depends on {format_list(unused_names)}.")
    return warnings
