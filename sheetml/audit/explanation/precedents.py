"""Build the tree of a cell's precedents, down to data and coefficients."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    get_anchor_cell,
    get_cell_at,
    get_referenced_area,
    iter_references,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.formula_text import format_with_labels
from sheetml.engine import Block, Calculator
from sheetml.engine.cycles.wavefronts import can_select_cells
from sheetml.engine.stores import WorkbookStore
from sheetml.engine.used_cells import find_used_cells
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Cell, Kind, Scalar

# A range with more used cells than this is summarized, and only its largest cells are listed.
_MAX_LISTED_CELLS = 8
_LARGEST_CELL_COUNT = 3
# A recurrence has precedents in every earlier row, so the requested depth is not limit enough.
_MAX_NODE_COUNT = 2000
_MAX_DEPTH = 100


class PrecedentRole(StrEnum):
    FORMULA = "formula"
    RANGE = "range"
    # Constants: a variable cell, a cell of a table, any other value, and an empty cell.
    COEFFICIENT = "coefficient"
    DATA = "data"
    INPUT = "input"
    BLANK = "blank"
    # A formula or range that is expanded earlier in the tree.
    REPEAT = "repeat"


@dataclass(frozen=True)
class PrecedentNode:
    """A cell or range in a tree of precedents, whose label is `name`. The field names are public.

    `detail` is a formula with labels for its references, or the summary of a range. `cut` is true
    if the node has precedents that the tree omits.
    """

    area: Area
    name: str
    role: PrecedentRole
    value: Scalar = None
    detail: str = ""
    precedents: list[PrecedentNode] = field(default_factory=list)
    cut: bool = False

    def to_dict(self) -> dict[str, object]:
        return {
            "area": str(self.area),
            "name": self.name,
            "role": self.role.value,
            "value": self.value,
            "detail": self.detail,
            "precedents": [precedent.to_dict() for precedent in self.precedents],
            "cut": self.cut,
        }


def find_read_areas(calculator: Calculator, block: Block, cell: Cell) -> list[Area]:
    """Evaluate `cell` and return the areas that it reads, such as the cell that a lookup finds.

    They are in the order of the formula's references. If the formula cannot be evaluated, return
    the referenced areas instead.
    """
    workbook = calculator.workbook
    anchor = get_anchor_cell(block, cell).area
    referenced_areas = [
        get_referenced_area(reference, anchor) for reference in iter_references(workbook, block)
    ]
    store = WorkbookStore(workbook)
    try:
        with np.errstate(all="ignore"):
            values = block.evaluate(store, cell.area)
    except UnsupportedError:
        return [clip_to_used_range(workbook, area) for area in dict.fromkeys(referenced_areas)]
    read_areas = store.read_areas
    if (values.dense_kinds >= Kind.ERROR).any():
        # The cause may be the blanks below the data, which the store does not read.
        for full_range in store.clipped_areas:
            if sub_areas := {area for area in read_areas if full_range.intersect(area) == area}:
                read_areas = (read_areas - sub_areas) | {full_range}

    def find_reference_index(area: Area) -> int:
        for index, referenced_area in enumerate(referenced_areas):
            if referenced_area.intersect(area):
                return index
        return len(referenced_areas)

    return sorted(read_areas, key=lambda area: (find_reference_index(area), area))


def build_precedent_tree(labeler: FormulaLabeler, area: Area, depth: int) -> PrecedentNode:
    """Build the tree of the precedents of `area` by depth-first search, `depth` formulas deep.

    Of a long range, only the cell of largest magnitude is expanded.
    """
    root_area = clip_to_used_range(labeler.workbook, area)
    return _TreeBuilder(labeler).build_area_node(root_area, min(depth, _MAX_DEPTH))


class _TreeBuilder:
    def __init__(self, labeler: FormulaLabeler) -> None:
        self.labeler, self.calculator = labeler, labeler.calculator
        # A range of which only some cells are used is identified together with their packed mask.
        self.visited: set[Area | tuple[Area, bytes]] = set()

    def build_cell_node(self, cell: Cell, depth: int) -> PrecedentNode:
        labeler, workbook = self.labeler, self.calculator.workbook
        label, value = labeler.get_label(cell), workbook.read(cell.area).item()
        blocks = self.calculator.graph.find_blocks_in(cell.area)
        if not blocks:
            return PrecedentNode(cell.area, label, classify_constant(labeler, cell), value)
        if cell.area in self.visited:
            return PrecedentNode(cell.area, label, PrecedentRole.REPEAT, value)
        block = blocks[0]
        formula = format_with_labels(labeler, block, cell)
        node = PrecedentNode(cell.area, label, PrecedentRole.FORMULA, value, formula)
        if depth <= 0 or len(self.visited) > _MAX_NODE_COUNT:
            return replace(node, cut=bool(block.precedents))
        self.visited.add(cell.area)
        used_masks = find_used_cells(workbook, block, cell) if can_select_cells(block) else {}
        for area in find_read_areas(self.calculator, block, cell):
            node.precedents.append(self.build_area_node(area, depth - 1, used_masks.get(area)))
        return node

    def build_area_node(self, area: Area, depth: int, is_used: Mask | None = None) -> PrecedentNode:
        """Build the node of `area`. `is_used` marks the cells that count, by default all."""
        if area.size == 1:
            return self.build_cell_node(area.first_cell, depth)
        label = self.labeler.get_range_label(area)
        if is_used is None:
            is_used = np.ones(area.shape, bool)
        used_count = np.count_nonzero(is_used)
        is_partial = used_count < area.size
        key = (area, np.packbits(is_used).tobytes()) if is_partial else area
        if key in self.visited:
            return PrecedentNode(area, label, PrecedentRole.REPEAT)
        self.visited.add(key)
        detail = f"{used_count:,} of {area.size:,} cells selected" if is_partial else ""
        if used_count <= _MAX_LISTED_CELLS:
            cells = [get_cell_at(area, index) for index in np.flatnonzero(is_used).tolist()]
            children = [self.build_cell_node(cell, depth) for cell in cells]
        else:
            summary, largest_cells = _summarize_range(self.calculator, area, is_used)
            detail = f"{detail}: {summary}" if is_partial else summary
            children = [
                self.build_cell_node(cell, depth if rank == 0 else 0)
                for rank, cell in enumerate(largest_cells)
            ]
        return PrecedentNode(area, label, PrecedentRole.RANGE, None, detail, children)


def classify_constant(labeler: FormulaLabeler, cell: Cell) -> PrecedentRole:
    """Return the role in the model of a `cell` that has no formula."""
    if labeler.is_variable(cell):
        return PrecedentRole.COEFFICIENT
    if labeler.workbook.read(cell.area).dense_kinds.item() == Kind.BLANK:
        return PrecedentRole.BLANK
    return PrecedentRole.DATA if labeler.find_vector(cell) else PrecedentRole.INPUT


def _summarize_range(calculator: Calculator, area: Area, is_used: Mask) -> tuple[str, list[Cell]]:
    """Summarize the used cells of `area` in one line of text.

    Also return the cells to list under it: its first errors, and then its largest magnitudes.
    """
    values = calculator.workbook.read(area)
    kinds = np.where(is_used, values.dense_kinds, Kind.BLANK)
    is_number, is_error = kinds == Kind.NUMBER, kinds >= Kind.ERROR
    numbers = values.numbers[is_number]
    counts = {
        "number": numbers.size,
        "text": np.count_nonzero(kinds == Kind.TEXT),
        "logical value": np.count_nonzero(kinds == Kind.BOOLEAN),
        "error": np.count_nonzero(is_error),
        "blank": np.count_nonzero(is_used & (kinds == Kind.BLANK)),
    }
    summary = ", ".join(
        f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
        for noun, count in counts.items()
        if count
    )
    if numbers.size:
        summary += f"; from {numbers.min():.7g} to {numbers.max():.7g}, sum {numbers.sum():.7g}"
    magnitudes = np.where(is_error, np.inf, np.abs(values.numbers) * is_number).ravel()
    threshold = np.partition(magnitudes, -_LARGEST_CELL_COUNT)[-_LARGEST_CELL_COUNT]
    candidates = np.flatnonzero(magnitudes >= threshold)
    order = np.argsort(-magnitudes[candidates], kind="stable")
    largest_indices = candidates[order][:_LARGEST_CELL_COUNT].tolist()
    cells = [get_cell_at(area, index) for index in largest_indices if magnitudes[index]]
    if cells and not is_error.any():
        summary += "; the largest:"
    return summary, cells
