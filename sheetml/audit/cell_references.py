"""Resolve the references in a block's formula to areas, and query the cells in and around them."""

from collections.abc import Iterable, Iterator

import numpy as np

from sheetml.array_types import Mask
from sheetml.engine import Block, Calculator
from sheetml.engine.references import (
    compute_reference_bounds,
    resolve_name,
    resolve_sheet_names,
    resolve_table_reference,
)
from sheetml.formula import FormulaSyntaxError, syntax_tree, translate_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import find_function
from sheetml.functions.parameters import EvaluationMode
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell, Workbook

# Excel's range, intersection and union operators.
REFERENCE_OPERATORS = (":", " ", ",")
# In these modes a function uses the position or shape of a reference, and reads no cell.
POSITIONAL_MODES = (EvaluationMode.POSITION, EvaluationMode.SHAPE)
# Stands for a reference in printed formula text. XML forbids it, so no formula contains it.
REFERENCE_PLACEHOLDER = "\uffff"


def resolve_reference(
    workbook: Workbook, node: Expression | None, anchor: Area
) -> syntax_tree.Reference | None:
    """Resolve a reference, defined name or structured reference in the formula of `anchor`.

    The result has its sheet set. Return None for any other `node`, and for a 3-D reference.
    """
    if isinstance(node, syntax_tree.Name):
        try:
            node = resolve_name(workbook, node, anchor.sheet)
        except FormulaSyntaxError:
            return None
    if isinstance(node, syntax_tree.TableReference):
        node = resolve_table_reference(workbook, node, anchor)
    if isinstance(node, syntax_tree.Reference):
        sheets = resolve_sheet_names(workbook, node.sheet, anchor.sheet)
        return node._replace(sheet=sheets[0]) if len(sheets) == 1 else None
    return None


def get_referenced_area(reference: syntax_tree.Reference, anchor: Area) -> Area:
    """Return the bounding box of the cells that a resolved `reference` reads from `anchor`."""
    return compute_reference_bounds(reference, reference.sheet or anchor.sheet, anchor)


def get_anchor_cell(block: Block, cell: Cell) -> Cell:
    """Return the cell to which the references of `block` are relative when `cell` is evaluated."""
    return cell if block.is_fill else block.area.first_cell


def get_anchor_area(block: Block) -> Area:
    """Return the anchor cells of all the cells of `block`."""
    return block.area if block.is_fill else block.area.first_cell.area


def iter_nodes(block: Block) -> Iterable[Expression]:
    """Iterate over the syntax tree of `block`, which is empty if its formula did not parse."""
    return syntax_tree.walk(block.tree) if block.tree else ()


def list_function_names(block: Block) -> list[str]:
    return [node.name for node in iter_nodes(block) if isinstance(node, syntax_tree.Call)]


def iter_references(workbook: Workbook, block: Block) -> Iterator[syntax_tree.Reference]:
    for node in iter_nodes(block):
        if reference := resolve_reference(workbook, node, block.area):
            yield reference


def is_relative_range(reference: syntax_tree.Reference, is_horizontal: bool) -> bool:
    """Return whether both rows of `reference`, or both columns if `is_horizontal`, are relative."""
    if is_horizontal:
        return reference.left.is_relative and reference.right.is_relative
    return reference.top.is_relative and reference.bottom.is_relative


def has_relative_start(reference: syntax_tree.Reference, is_horizontal: bool) -> bool:
    """Return whether its first row, or its first column if `is_horizontal`, is relative."""
    return (reference.left if is_horizontal else reference.top).is_relative


def list_argument_modes(call: syntax_tree.Call) -> list[tuple[Expression, EvaluationMode]]:
    """Pair each argument with its evaluation mode. The list is empty for an unknown function."""
    function = find_function(call.name)
    parameters = function.match_parameters(len(call.arguments)) if function else None
    modes = (parameter.evaluation_mode for parameter in parameters or ())
    return list(zip(call.arguments, modes, strict=False))


def clip_to_used_range(workbook: Workbook, area: Area) -> Area:
    """Clip a range such as `A:A` to the sheet's last used row and column."""
    cells = workbook.sheets[area.sheet].cells
    return area._replace(
        bottom=max(area.top, min(area.bottom, cells.last_row)),
        right=max(area.left, min(area.right, cells.last_column)),
    )


def get_record_area(area: Area, is_horizontal: bool, position: int) -> Area:
    """Return the columns of `area` in row `position`, or its rows in that column if horizontal."""
    return area.with_span(is_horizontal, position, position)


def get_edge_position(area: Area, is_horizontal: bool, direction: int) -> int:
    """Return the number of the last row (or column) if `direction` is 1, or the first if -1."""
    first, last = area.get_span(is_horizontal)
    return last if direction > 0 else first


def extend_to_sheet_edges(area: Area, is_horizontal: bool) -> Area:
    """Return the entire columns of `area`, or its entire rows if `is_horizontal`."""
    return area.with_span(is_horizontal, 1, MAX_COLUMNS if is_horizontal else MAX_ROWS)


def get_adjacent_area(
    area: Area, is_horizontal: bool, direction: int, count: int = 1
) -> Area | None:
    """Return up to `count` rows, or columns if `is_horizontal`, adjacent to `area`.

    They follow `area` if `direction` is 1, and precede it if -1. Return None at the sheet's edge.
    """
    first, last = area.get_span(is_horizontal)
    first, last = (last + 1, last + count) if direction > 0 else (first - count, first - 1)
    first, last = max(first, 1), min(last, MAX_COLUMNS if is_horizontal else MAX_ROWS)
    return area.with_span(is_horizontal, first, last) if first <= last else None


def subtract_areas(areas: Iterable[Area], excluded_areas: Iterable[Area]) -> list[Area]:
    """Return the cells of `areas` that are in none of `excluded_areas`, as rectangles."""
    remainder = list(areas)
    for excluded in excluded_areas:
        remainder = [piece for area in remainder for piece in area.subtract(excluded)]
    return remainder


def compute_coverage_mask(area: Area, covering_areas: Iterable[Area]) -> Mask:
    """Return a mask of `area.shape` that is true for the cells in any of `covering_areas`."""
    mask = np.zeros(area.shape, bool)
    for intersection in filter(None, map(area.intersect, covering_areas)):
        mask[intersection.get_slices_in(area)] = True
    return mask


def compute_formula_mask(calculator: Calculator, area: Area) -> Mask:
    """Return a mask of `area.shape` that is true for the cells that have a formula."""
    blocks = calculator.graph.find_blocks_in(area)
    return compute_coverage_mask(area, (block.area for block in blocks))


def get_cell_at(area: Area, flat_index: int) -> Cell:
    """Return the cell of `area` at the zero-based, row-major `flat_index`."""
    row_offset, column_offset = divmod(flat_index, area.shape[1])
    return Cell(area.sheet, area.top + row_offset, area.left + column_offset)


def get_last_cell(area: Area) -> Cell:
    return Cell(area.sheet, area.bottom, area.right)


def find_cyclic_blocks(calculator: Calculator) -> set[Block]:
    """Return the blocks that depend on themselves, directly or not, such as recurrences."""
    graph = calculator.graph
    return {
        block for component in graph.components if graph.is_cyclic(component) for block in component
    }


def format_cell_formula(block: Block, cell: Cell) -> str:
    """Format the formula of `block` as Excel's formula bar shows it for `cell`."""
    formula, origin = block.formula, block.formula.origin
    if not formula.text:
        return block.unsupported_reason
    offsets = (cell.row - origin.row, cell.column - origin.column) if block.is_fill else (0, 0)
    return "=" + translate_formula(formula.text, *offsets)


def format_address(area: Area, current_sheet: str) -> str:
    """Format the address of `area`, with its sheet unless that is `current_sheet`."""
    return area.address if area.sheet == current_sheet else str(area)
