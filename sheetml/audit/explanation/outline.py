"""List the distinct formulas of a model, the dependents of a cell, or a data row's cells."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sheetml.audit.cell_references import (
    find_cyclic_blocks,
    format_cell_formula,
    get_record_area,
    get_referenced_area,
    has_relative_start,
    iter_references,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.formula_text import format_with_labels
from sheetml.audit.provenance.generated_sheets import find_report_sheet_names
from sheetml.engine import Block, Calculator
from sheetml.engine.dependency_graph import find_strongly_connected_components
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell


@dataclass(frozen=True)
class LabeledFormula:
    """The formula of the first cell of `area`, whose label is `name`. The field names are public.

    `in_words` is the formula with labels for its references.
    """

    area: Area
    name: str
    formula: str
    in_words: str

    @classmethod
    def from_block(
        cls, labeler: FormulaLabeler, block: Block, area: Area | None = None
    ) -> LabeledFormula:
        """Describe the cells `area` of `block`, by default all of them."""
        area = area or block.area
        cell = area.first_cell
        return cls(
            area,
            labeler.get_label(cell),
            format_cell_formula(block, cell),
            format_with_labels(labeler, block, cell),
        )

    def to_dict(self) -> dict[str, object]:
        return {
            "area": str(self.area),
            "name": self.name,
            "formula": self.formula,
            "in_words": self.in_words,
        }


def sort_topologically(calculator: Calculator, blocks: Collection[Block]) -> list[Block]:
    """Sort `blocks` so that each follows its precedents, and otherwise from left to right."""
    components = find_strongly_connected_components(
        _sort_by_position(blocks),
        lambda block: _sort_by_position(calculator.graph.get_direct_precedents(block)),
    )
    requested_blocks = set(blocks)
    return [
        block
        for component in components
        for block in _sort_by_position(component)
        if block in requested_blocks
    ]


def _sort_by_position(blocks: Iterable[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: (block.area.sheet, block.area.left, block.area.top))


def list_formulas(labeler: FormulaLabeler, blocks: Collection[Block]) -> list[LabeledFormula]:
    """List the formulas of `blocks` in calculation order."""
    return [
        LabeledFormula.from_block(labeler, block)
        for block in sort_topologically(labeler.calculator, blocks)
    ]


def list_dependent_formulas(labeler: FormulaLabeler, areas: Sequence[Area]) -> list[LabeledFormula]:
    """List the formulas that depend on `areas`, each with the bounding box of its dependents."""
    calculator = labeler.calculator
    cyclic_blocks = find_cyclic_blocks(calculator)
    report_sheets = find_report_sheet_names(labeler.workbook)
    dependents = [
        block
        for block in calculator.graph.find_dependents(areas)
        if block.area.sheet not in report_sheets
    ]
    changed_areas, formulas = list(areas), []
    for block in sort_topologically(calculator, dependents):
        dependent_area: Area | None = block.area
        if block.is_fill and block not in cyclic_blocks and not block.has_dynamic_references:
            dependent_area = _find_dependent_area(calculator, block, changed_areas)
        if dependent_area:
            changed_areas.append(dependent_area)
            formulas.append(LabeledFormula.from_block(labeler, block, dependent_area))
    return formulas


def _find_dependent_area(
    calculator: Calculator, block: Block, changed_areas: Sequence[Area]
) -> Area | None:
    """Find the bounding box of the cells of `block` that read `changed_areas`, by bisection."""

    def reads_changes(area: Area) -> bool:
        precedents = block.create_sub_block(calculator.workbook, area).precedents
        return any(
            precedent.intersect(changed) for precedent in precedents for changed in changed_areas
        )

    def find_edge(area: Area, is_horizontal: bool, start: int, end: int) -> int:
        """Find the first row or column, from `start` towards `end`, that reads a change."""
        direction = 1 if start < end else -1
        while start != end:
            middle = start + abs(end - start) // 2 * direction
            if reads_changes(area.with_span(is_horizontal, *sorted((start, middle)))):
                end = middle
            else:
                start = middle + direction
        return start

    area = block.area
    if not reads_changes(area):
        return None
    for is_horizontal in (False, True):
        first, last = area.get_span(is_horizontal)
        first = find_edge(area, is_horizontal, first, last)
        last = find_edge(area, is_horizontal, last, first)
        area = area.with_span(is_horizontal, first, last)
    return area


def find_record_cells(
    labeler: FormulaLabeler, sheet: str, position: int, is_horizontal: bool = False
) -> tuple[list[Cell], list[Cell]]:
    """Find the cells of data row `position`, or of that column if `is_horizontal`.

    Return the constants that its filled formulas read by relative references, and the cells of
    those formulas in calculation order.
    """
    calculator, graph = labeler.calculator, labeler.calculator.graph
    entire_sheet = Area(sheet, 1, 1, MAX_ROWS, MAX_COLUMNS)
    record_area = get_record_area(entire_sheet, is_horizontal, position)
    referenced_cells: set[Cell] = set()
    formula_cells: list[Cell] = []
    for block in sort_topologically(calculator, graph.find_blocks_in(record_area)):
        intersection = block.area.intersect(record_area)
        assert intersection
        if block.area.size == 1 and not labeler.find_vector(intersection.first_cell):
            continue
        formula_cells += intersection.iter_cells()
        for reference in iter_references(labeler.workbook, block):
            area = get_referenced_area(reference, intersection)
            if has_relative_start(reference, is_horizontal) and area.shape[is_horizontal] == 1:
                referenced_cells.update(area.iter_cells())
    input_cells = sorted(cell for cell in referenced_cells if not graph.find_blocks_in(cell.area))
    return input_cells, formula_cells
