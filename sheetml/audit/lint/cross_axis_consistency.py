"""Exempt a formula that is inconsistent in its row but consistent in its column, or vice versa."""

from itertools import product

from sheetml.audit.cell_references import (
    REFERENCE_PLACEHOLDER,
    extend_to_sheet_edges,
    get_edge_position,
    get_record_area,
)
from sheetml.audit.lint.context import LintContext
from sheetml.engine import Block
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Cell

_MAX_NEIGHBOUR_DISTANCE = 3


def is_consistent_on_cross_axis(
    context: LintContext, fill: Block, block: Block, is_horizontal: bool, fill_length: int
) -> bool:
    """Return whether `block`, which interrupts `fill`, is consistent in the other direction.

    If `is_horizontal`, the fill is a row, and `block` is compared with its column. `fill_length`
    counts the cells of the fill on both sides of `block`.
    """
    cross_axis = not is_horizontal
    fill_first, fill_last = fill.area.get_span(is_horizontal)
    is_fill_before = fill_first < block.area.get_span(is_horizontal)[0]
    nearest_fill_position = fill_last if is_fill_before else fill_first
    cross_blocks = context.graph.find_blocks_in(extend_to_sheet_edges(block.area, cross_axis))

    def list_cross_lengths(formula: Expression | None) -> list[int]:
        return [match.area.shape[cross_axis] for match in cross_blocks if match.tree == formula]

    block_lengths = list_cross_lengths(block.tree)
    is_fill_dominant = sum(list_cross_lengths(fill.tree)) >= sum(block_lengths)
    is_consistent = block.area.shape[cross_axis] > 1
    for direction, distance in product((-1, 1), range(1, _MAX_NEIGHBOUR_DISTANCE + 1)):
        position = get_edge_position(block.area, cross_axis, direction) + direction * distance
        if position < 1:
            continue
        area = get_record_area(block.area, cross_axis, position)
        neighbor = _find_parsed_block(context, area.first_cell)
        if neighbor is None:
            continue
        if neighbor.tree == fill.tree and distance == 1 and is_fill_dominant:
            # The fill's formula is the majority on both axes, so `block` is inconsistent on both.
            return False
        fill_cell = get_record_area(area, is_horizontal, nearest_fill_position).first_cell
        neighbor_fill = _find_parsed_block(context, fill_cell)
        if neighbor_fill and neighbor_fill.tree != neighbor.tree:
            deviation = _compute_deviation(neighbor, neighbor_fill)
            is_consistent |= deviation == _compute_deviation(block, fill)
    # A row apart from its table, such as one for a prediction, repeats the columns' formulas.
    return is_consistent or any(length > fill_length for length in block_lengths)


def _find_parsed_block(context: LintContext, cell: Cell) -> Block | None:
    blocks = context.graph.find_blocks_in(cell.area)
    return blocks[0] if blocks and blocks[0].tree is not None else None


def _compute_deviation(block: Block, fill: Block) -> tuple[str, list[int]]:
    """Describe how the formula of `block` differs from that of `fill`, as a comparable key.

    The key has the skeleton of `block` if that differs, and otherwise its references' offsets.
    """
    skeleton, edges = _split_formula(block)
    fill_skeleton, fill_edges = _split_formula(fill)
    if skeleton != fill_skeleton:
        return skeleton, []
    return "", [edge - fill_edge for edge, fill_edge in zip(edges, fill_edges, strict=True)]


def _split_formula(block: Block) -> tuple[str, list[int]]:
    """Split a formula into its skeleton (the text without references) and their coordinates."""
    edges: list[int] = []

    def erase_reference(node: Expression) -> str | None:
        if not isinstance(node, syntax_tree.Reference):
            return None
        edges.extend(edge.coordinate for edge in (node.top, node.left, node.bottom, node.right))
        return REFERENCE_PLACEHOLDER

    assert block.tree is not None
    return format_formula(block.tree, format_node=erase_reference), edges
