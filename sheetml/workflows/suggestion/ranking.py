"""Rank the totals of a workbook as objectives, each with the constants that its rows share."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from heapq import nlargest, nsmallest
from operator import itemgetter
from typing import NamedTuple

from sheetml.engine import Block, Calculator
from sheetml.errors import Suggestion
from sheetml.grid import Area, Cell, Kind
from sheetml.layout.labels import find_label
from sheetml.optimize import Sense
from sheetml.workflows.book import Book
from sheetml.workflows.suggestion.objective_forms import FormAnalyzer, FormKind
from sheetml.workflows.suggestion.shared_constants import (
    MAX_VARIABLE_COUNT,
    MIN_ROW_COUNT,
    ConstantFinder,
    SharedConstants,
    merge_cells,
)

MAX_SUGGESTION_COUNT = 3
_MAX_TOTAL_COUNT = 200
_MAX_TOTALS_PER_COLUMN = 30
# A larger block is a row formula, and not a row of totals.
_MAX_TOTALS_PER_BLOCK = 12
_MAX_RANGE_COUNT = 20
_MIN_BOX_DENSITY = 0.85
_SENSE_LABELS: dict[Sense, re.Pattern[str]] = {
    "minimize": re.compile(
        r"\b(?:minimi[sz]e|errors?|squares|loss|deviance|sse|ssr|rss|r?mse|mape|nll)\b|^(?:neg|-)",
        re.IGNORECASE,
    ),
    "maximize": re.compile(r"\b(?:maximi[sz]e|likelihood|ll)\b", re.IGNORECASE),
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Penalty(IntEnum):
    """The reasons to rank a suggestion lower. Its penalties are added."""

    HAS_READERS = 1
    TRANSFORMS_TOTAL = 2
    OTHER_SHEET = 3
    OTHER_VARIABLES = 4
    PART_OF_TOTAL = 5
    REPEATED_SHEET = 6
    SENSE_FROM_LABEL = 20


class _Candidate(NamedTuple):
    """`inputs` are the areas that the objective reads and that depend on the variables."""

    objective: Cell
    sense: Sense
    constants: SharedConstants
    inputs: frozenset[Area]
    penalty: int


def suggest_problems(
    book: Book, objective: Cell | None, sense: Sense | None, variables: Sequence[Area]
) -> list[Suggestion]:
    """Return the likeliest problems, best first. Each keeps the parts that are already given."""
    calculator = book.calculator
    calculator.calculate()
    finder = ConstantFinder(calculator)
    candidates = []
    for total in _list_totals(book, objective):
        if variables:
            cells = frozenset(area.first_cell for area in variables)
            constants = SharedConstants(cells, frozenset())
        else:
            constants = finder.find_shared_constants(total)
        if candidate := _assess_total(calculator, total, constants, sense, variables):
            candidates.append(candidate)

    ranked: list[tuple[int, str, Suggestion]] = []
    for candidate in candidates:
        if any(_is_row_term(candidate, other) for other in candidates):
            continue
        penalty = candidate.penalty + _Penalty.OTHER_SHEET * (
            candidate.objective.sheet != book.sheet
        )
        if any(
            len(other.inputs) > 1 and candidate.objective.area in other.inputs
            for other in candidates
            if other.penalty < _Penalty.SENSE_FROM_LABEL
        ):
            penalty += _Penalty.PART_OF_TOTAL
        for index, cells in enumerate(_list_variable_sets(calculator, candidate.constants)):
            vary = [str(area) for area in variables or merge_cells(cells)]
            is_printable = not _CONTROL_CHARACTER.search(
                "".join([candidate.objective.sheet, *vary])
            )
            if is_printable and len(vary) <= _MAX_RANGE_COUNT:
                suggestion = Suggestion(
                    objective=str(candidate.objective), sense=candidate.sense, vary=vary
                )
                total_penalty = penalty + _Penalty.OTHER_VARIABLES * bool(index)
                ranked.append((total_penalty, candidate.objective.sheet, suggestion))
    return _select_best(ranked)


def _is_row_term(candidate: _Candidate, total: _Candidate) -> bool:
    """Test whether `candidate` is one row of a short column that `total` aggregates."""
    return candidate.constants.coefficients == total.constants.coefficients and any(
        area.size >= MIN_ROW_COUNT and area.intersect(candidate.objective.area)
        for area in total.inputs
    )


def _select_best(entries: list[tuple[int, str, Suggestion]]) -> list[Suggestion]:
    """Select from (penalty, sheet, suggestion) entries, preferring one from each sheet."""
    sheets: set[str] = set()
    ranked = []
    for penalty, sheet, suggestion in sorted(entries, key=itemgetter(0)):
        ranked.append((penalty + _Penalty.REPEATED_SHEET * (sheet in sheets), suggestion))
        sheets.add(sheet)
    return [suggestion for _, suggestion in nsmallest(MAX_SUGGESTION_COUNT, ranked, itemgetter(0))]


def _list_totals(book: Book, objective: Cell | None) -> Iterator[Block]:
    """Yield a block of one cell for `objective`, or else for each total that is not text."""
    for cell in [objective] if objective else _find_total_cells(book):
        if book.workbook.read(cell.area).dense_kinds.item() != Kind.TEXT:
            for block in book.calculator.graph.find_blocks_in(cell.area):
                yield block.create_sub_block(book.workbook, cell.area)


def _find_total_cells(book: Book) -> list[Cell]:
    """Find the aggregates of ranges and their dependents, starting with those of `book.sheet`."""
    graph = book.calculator.graph
    blocks_by_column: defaultdict[tuple[str, int], list[Block]] = defaultdict(list)
    for block in graph.blocks:
        if block.area.size <= _MAX_TOTALS_PER_BLOCK:
            blocks_by_column[block.area.sheet, block.area.left].append(block)
    # The limit keeps a column of row formulas that were typed singly from displacing the totals.
    blocks = [
        block
        for column_blocks in blocks_by_column.values()
        for block in nlargest(_MAX_TOTALS_PER_COLUMN, column_blocks, key=_count_input_cells)
    ]
    dependents = graph.find_block_dependents(
        block for block in blocks if _count_input_cells(block) >= MIN_ROW_COUNT
    )
    totals = [
        block
        for block in blocks
        if block in dependents
        and book.selected_sheet in (None, block.area.sheet)
        and not book.workbook.sheets[block.area.sheet].is_hidden
    ]
    # Among equals, the end of the calculation comes first.
    levels = {block: index for index, level in enumerate(graph.levels) for block, *_ in level}
    default_sheet = book.sheet
    totals.sort(
        key=lambda block: (
            block.area.sheet != default_sheet,
            block.area.size,
            -levels.get(block, 0),
        )
    )
    return [cell for block in totals for cell in block.area.iter_cells()][:_MAX_TOTAL_COUNT]


def _count_input_cells(block: Block) -> int:
    return sum(area.size for area in block.precedents) // block.area.size


def _assess_total(
    calculator: Calculator,
    total: Block,
    constants: SharedConstants,
    sense: Sense | None,
    variables: Sequence[Area],
) -> _Candidate | None:
    """Return None if `total` has no variables, or neither its form nor its label gives a sense."""
    if not 0 < len(constants.coefficients) <= MAX_VARIABLE_COUNT:
        return None
    analyzer = FormAnalyzer(calculator, variables or merge_cells(constants.coefficients))
    inputs = frozenset(filter(analyzer.is_variable, total.precedents))
    objective, penalty = total.area.first_cell, 0
    if sense is None:
        form = analyzer.find_form(total.area)
        if form and (form.is_fit_criterion or form.kind is FormKind.RATIO):
            sense = form.sense
        else:
            label = find_label(calculator.workbook, objective)
            senses = (sense for sense, pattern in _SENSE_LABELS.items() if pattern.search(label))
            sense = next(senses, None)
            penalty += _Penalty.SENSE_FROM_LABEL
    if sense is None or not inputs:
        return None
    readers = calculator.graph.find_dependents([total.area])
    if any(block.area.size > _MAX_TOTALS_PER_BLOCK for block in readers):
        penalty += _Penalty.PART_OF_TOTAL
    penalty += _Penalty.HAS_READERS * bool(readers)
    penalty += _Penalty.TRANSFORMS_TOTAL * (sum(area.size for area in inputs) == 1)
    return _Candidate(objective, sense, constants, inputs, penalty)


def _list_variable_sets(
    calculator: Calculator, constants: SharedConstants
) -> list[frozenset[Cell]]:
    """List the coefficients, and then the alternatives to them.

    These are their bounding box if it only adds a few unused cells, their union with the optional
    constants, and their largest range.
    """
    coefficients, optional = constants
    areas = merge_cells(coefficients)
    variable_sets = [coefficients]
    box = Area.bounding_box(areas)
    if areas[0].sheet == areas[-1].sheet and len(coefficients) >= _MIN_BOX_DENSITY * box.size:
        box_cells = frozenset(box.iter_cells())
        added_areas = merge_cells(box_cells - coefficients)
        if not (
            calculator.graph.find_blocks_in(box)
            or calculator.graph.find_dependents(added_areas)
            or Kind.TEXT in calculator.workbook.read(box).dense_kinds
        ):
            variable_sets.append(box_cells)
    variable_sets.append(coefficients | optional)
    largest_area = max(areas, key=lambda area: area.size)
    if largest_area.size > 1:
        variable_sets.append(frozenset(largest_area.iter_cells()))
    return list(dict.fromkeys(variable_sets))
