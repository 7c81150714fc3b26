"""Find the constants that the rows of a total share, which are the candidates for its variables."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from sheetml.engine import Block, Calculator
from sheetml.engine.references import compute_reference_bounds
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Call, Constant, Expression, OperatorChain
from sheetml.grid import Area, Cell, Kind, Workbook
from sheetml.layout.labels import find_label
from sheetml.layout.static_references import resolve_static_reference

MIN_ROW_COUNT = 3
MAX_VARIABLE_COUNT = 1_000
# Rows that were typed singly are one block each. A sample of them shows what they share.
_MAX_BLOCKS_PER_RANGE = 60
_MAX_TRACED_BLOCK_COUNT = 1_000
# A shared constant has at least this fraction of the readers of the most widely read one.
_MIN_READER_FRACTION = 0.1
# More constants than this that few formulas read are the data of rows that were typed singly.
_MAX_OPTIONAL_COUNT = 4
_COMPARISON_OPERATORS = frozenset(("=", "<>", "<", "<=", ">", ">="))
# The arguments whose values reach the result. The others are conditions, keys, indices or digits.
_VALUE_ARGUMENTS = {
    name: positions
    for names, positions in (
        ("IF CHOOSE SWITCH", slice(1, None)),
        ("IFS", slice(1, None, 2)),
        ("INDEX OFFSET FILTER ROUND LARGE SMALL SUMIFS AVERAGEIFS", slice(1)),
        ("VLOOKUP HLOOKUP", slice(1, 2)),
        ("XLOOKUP", slice(2, 3)),
        ("LOOKUP", slice(-1, None)),
        ("SUMIF AVERAGEIF", slice(2, 3)),
        ("MATCH XMATCH COUNT COUNTA COUNTIF COUNTIFS ROW ROWS COLUMN COLUMNS RANK", slice(0)),
    )
    for name in names.split()
}
_SETTING_LABEL = re.compile(
    r"^n$|\b(?:count|number of|sample size|observations|threshold|cut-?off|penalty|tolerance"
    r"|fixed|known)\b",
    re.IGNORECASE,
)


class SharedConstants(NamedTuple):
    """`optional` has the labeled settings, and the constants that only a few formulas read."""

    coefficients: frozenset[Cell]
    optional: frozenset[Cell]


class _Read(NamedTuple):
    """The cells that one reference covers. It `is_shared` if they are the same in every row."""

    area: Area
    is_shared: bool


def resolve_area(workbook: Workbook, node: Expression, formula_area: Area) -> Area | None:
    """Resolve `node` from the cells `formula_area`. None if it is not a static reference."""
    resolved = resolve_static_reference(workbook, node, formula_area)
    return compute_reference_bounds(*resolved, formula_area) if resolved else None


def list_value_operands(node: Expression) -> tuple[Expression, ...]:
    """List the children of `node` that it calculates with, as opposed to selecting by."""
    if isinstance(node, OperatorChain) and node.operators[0] in _COMPARISON_OPERATORS:
        return ()
    if isinstance(node, Call) and node.name in _VALUE_ARGUMENTS:
        if node.name in ("SUMIF", "AVERAGEIF") and len(node.arguments) == 2:
            return node.arguments[:1]
        return node.arguments[_VALUE_ARGUMENTS[node.name]]
    return syntax_tree.get_children(node)


class ConstantFinder:
    """Searches the precedents of totals, and caches the references of each block."""

    def __init__(self, calculator: Calculator) -> None:
        self._workbook, self._graph = calculator.workbook, calculator.graph
        self._reads_by_block: dict[Block, list[_Read]] = {}

    def find_shared_constants(self, total: Block) -> SharedConstants:
        """Search breadth-first from the single cell `total`, counting each area's readers."""
        reader_counts: Counter[Area] = Counter()
        data_areas: set[Area] = set()
        # A cell that transforms a coefficient passes its own readers on to that coefficient.
        inherited_counts = {total: 1}
        queue = deque([total])
        while queue and len(inherited_counts) < _MAX_TRACED_BLOCK_COUNT:
            block = queue.popleft()
            reads = self._get_reads(block)
            row_count = max(block.area.shape)
            longest_length = max((max(area.shape) for area, _ in reads), default=1)
            is_aggregate = (row_count == 1 or not block.is_fill) and self._is_aggregate(block)
            is_transform = (
                inherited_counts[block] > block.area.size
                and not isinstance(block.tree, syntax_tree.Reference)
                and not any(map(block.area.intersect, data_areas))
            )
            for area, is_shared in reads:
                is_data = is_aggregate and max(area.shape) == longest_length >= MIN_ROW_COUNT
                count = 1
                if is_data or not (is_shared or is_transform):
                    data_areas.add(area)
                else:
                    reader_counts[area] += max(
                        inherited_counts[block], longest_length if is_aggregate else row_count
                    )
                    count = reader_counts[area]
                for precedent in self._sample_blocks(area):
                    if precedent not in inherited_counts:
                        queue.append(precedent)
                    inherited_counts[precedent] = max(inherited_counts.get(precedent, 1), count)
        return self._select_constants(reader_counts, data_areas)

    def _is_aggregate(self, block: Block) -> bool:
        """Test whether `block` runs over all rows, unlike one row's SUMPRODUCT or a penalty."""
        areas = [area for area, _ in self._get_reads(block) if max(area.shape) >= MIN_ROW_COUNT]
        return len(areas) > 1 and any(area.shape[0] > area.shape[1] for area in areas)

    def _sample_blocks(self, area: Area) -> list[Block]:
        blocks = self._graph.find_blocks_in(area)
        return nlargest(_MAX_BLOCKS_PER_RANGE, blocks, key=lambda block: block.area.size)

    def _get_reads(self, block: Block) -> list[_Read]:
        if block not in self._reads_by_block:
            self._reads_by_block[block] = list(dict.fromkeys(self._scan_reads(block)))
        return self._reads_by_block[block]

    def _scan_reads(self, block: Block) -> Iterator[_Read]:
        cells = block.area if block.is_fill else block.area.first_cell.area
        is_horizontal = cells.shape[1] > cells.shape[0]
        first_index, _ = cells.get_span(is_horizontal)
        first_row = cells.with_span(is_horizontal, first_index, first_index)
        stack: list[tuple[Expression, Expression | None]] = []
        if block.tree is not None:
            stack.append((block.tree, None))
        while stack:
            node, parent = stack.pop()
            if area := resolve_area(self._workbook, node, cells):
                is_shared = area == resolve_area(self._workbook, node, first_row)
                yield _Read(_select_result_cells(area, parent), is_shared)
            else:
                stack += [(operand, node) for operand in list_value_operands(node)]

    def _select_constants(
        self, reader_counts: Counter[Area], data_areas: set[Area]
    ) -> SharedConstants:
        cell_counts: Counter[Cell] = Counter()
        for area, count in reader_counts.items():
            if not _is_part_of_data(area, data_areas):
                cell_counts.update(dict.fromkeys(self._list_constants(area), count))
        max_count = max(cell_counts.values(), default=0)
        min_count = max(MIN_ROW_COUNT, _MIN_READER_FRACTION * max_count)
        coefficients = frozenset(
            cell
            for cell, count in cell_counts.items()
            if count >= min_count
            and not (
                cell.area in reader_counts
                and _SETTING_LABEL.search(find_label(self._workbook, cell))
            )
        )
        optional = frozenset(cell for cell in cell_counts if cell.area in reader_counts)
        optional -= coefficients
        return SharedConstants(
            coefficients, optional if len(optional) <= _MAX_OPTIONAL_COUNT else frozenset()
        )

    def _list_constants(self, area: Area) -> list[Cell]:
        """List the typed numbers of `area` or, if nothing is typed there yet, its blank cells."""
        if area.size > MAX_VARIABLE_COUNT:
            last_row = self._workbook.sheets[area.sheet].cells.last_row
            area = area._replace(bottom=max(area.top, min(area.bottom, last_row)))
        if area.size > MAX_VARIABLE_COUNT:
            return []
        kinds = self._workbook.read(area).dense_kinds
        is_constant = np.ones(area.shape, bool)
        for block in self._graph.find_blocks_in(area):
            if overlap := block.area.intersect(area):
                is_constant[overlap.get_slices_in(area)] = False
        is_blank = kinds == Kind.BLANK
        is_constant &= is_blank if is_blank.all() else kinds == Kind.NUMBER
        return [
            Cell(area.sheet, area.top + row, area.left + column)
            for row, column in np.argwhere(is_constant).tolist()
        ]


def _select_result_cells(area: Area, parent: Expression | None) -> Area:
    """Narrow the table `area` of a VLOOKUP or HLOOKUP to the cells that it can return."""
    match parent:
        case Call("VLOOKUP" | "HLOOKUP" as name, (_, _, index, *_)):
            is_vertical = name == "VLOOKUP"
            first, last = area.get_span(is_vertical)
            if isinstance(index, Constant) and isinstance(index.value, float):
                result_index = min(last, first + max(0, int(index.value) - 1))
                return area.with_span(is_vertical, result_index, result_index)
            return area.with_span(is_vertical, min(first + 1, last), last)
    return area


def _is_part_of_data(area: Area, data_areas: Iterable[Area]) -> bool:
    """Test whether `area` overlaps a column of data, or is the observation before its first."""
    for data_area in data_areas:
        is_horizontal = data_area.shape[1] > data_area.shape[0]
        first, last = data_area.get_span(is_horizontal)
        if data_area.with_span(is_horizontal, first - (area.size == 1), last).intersect(area):
            return True
    return False


def merge_cells(cells: Iterable[Cell]) -> list[Area]:
    """Cover `cells` with rectangles: runs along each row, and then equal runs down the rows."""
    areas = [cell.area for cell in cells]
    for is_horizontal in (True, False):
        merged: list[Area] = []
        for area in sorted(areas, key=lambda area: (area.with_span(is_horizontal, 0, 0), area)):
            if merged and merged[-1].sheet == area.sheet:
                union = Area.bounding_box([merged[-1], area])
                if union.size == merged[-1].size + area.size:
                    merged[-1] = union
                    continue
            merged.append(area)
        areas = merged
    return sorted(areas)
