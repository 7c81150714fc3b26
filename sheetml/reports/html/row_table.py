"""The report's table of data rows, each with the calculation that a click on it shows."""

import json
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.audit.cell_references import format_address, get_last_cell, get_record_area
from sheetml.audit.explanation.evaluation_steps import ValueSubstituter
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.formula_text import format_with_labels
from sheetml.audit.explanation.outline import find_record_cells
from sheetml.audit.provenance.sheet_labels import INFLUENCE_HEADER, SHARE_HEADER, TERM_HEADER
from sheetml.engine import Block
from sheetml.formatting import format_scalar
from sheetml.grid import Cell
from sheetml.render.document import ReportTable
from sheetml.render.number_styles import NumberStyle
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.html.hidden_content import compute_hidden_record_mask

MAX_ROW_COUNT = 1000
# The calculations are most of the file, so their size is limited too.
_MAX_CALCULATION_BYTES = 2_000_000
_MAX_CELLS_PER_ROW = 200
_MAX_TEXT_LENGTH = 500
# In a sample of the rows, one in this many is chosen by rank and not at random.
_RANKED_ROW_RATIO = 4


class CalculationStep(NamedTuple):
    """One cell of a row's calculation. report.js receives it as an array, in this order."""

    address: str
    label: str
    value: str = ""
    formula_with_labels: str = ""
    formula_with_values: str = ""


@dataclass(frozen=True)
class RowTable:
    """The audit columns of the visible rows, or of a sample. Each has an item in `calculations`."""

    table: ReportTable
    note: str
    calculations: list[list[CalculationStep]]

    @classmethod
    def from_record(cls, labeler: FormulaLabeler, record: FitRecord) -> RowTable | None:
        """Return None if the fit has no row audit, or if all its rows are hidden."""
        audit = record.row_audit
        if audit is None:
            return None
        area, is_horizontal = audit.row_terms.cells, audit.row_terms.is_horizontal
        is_visible = ~compute_hidden_record_mask(labeler.workbook, audit)
        if not is_visible.any():
            return None
        record_indices = audit.record_indices[is_visible]
        positions = record_indices + area.get_span(is_horizontal)[0]
        columns = audit.build_columns(record.statistics, record.get_label)
        columns = {header: values[is_visible] for header, values in columns.items()}
        first_term = get_record_area(area, is_horizontal, int(positions[0]))
        if any(map(labeler.is_excluded, first_term.iter_cells())):
            columns.pop(TERM_HEADER, None)
            columns.pop(SHARE_HEADER, None)
        formatter = _CalculationFormatter(labeler, area.sheet, is_horizontal)
        middle_position = int(positions[len(positions) // 2])
        bytes_per_row = len(json.dumps(formatter.format_record(middle_position)))
        max_count = min(MAX_ROW_COUNT, _MAX_CALCULATION_BYTES // bytes_per_row)
        if INFLUENCE_HEADER in columns:
            priorities, criterion = columns[INFLUENCE_HEADER].numbers, "most influential"
        else:
            priorities = np.abs(audit.row_terms.terms[record_indices])
            criterion = "with the largest terms"
        sample = _sample_rows(priorities, max_count)
        rows = zip(*(values[sample].to_scalars() for values in columns.values()), strict=True)
        id_styles = {audit.id_header: NumberStyle.EXACT}
        return cls(
            ReportTable(list(columns), list(rows)).with_number_styles(
                NumberStyle.ALIGNED, id_styles
            ),
            _describe_sample(len(sample), is_visible, criterion),
            list(map(formatter.format_record, positions[sample].tolist())),
        )


def _sample_rows(priorities: Array, max_count: int) -> Index:
    """Choose the rows with the highest `priorities` and a seeded random sample of the others."""
    if len(priorities) <= max_count:
        return np.arange(len(priorities))
    # Cook's distance is NaN for a row that alone determines a coefficient, which ranks first.
    order = np.argsort(-np.nan_to_num(priorities, nan=np.inf), kind="stable")
    ranked_count = max_count // _RANKED_ROW_RATIO
    rng = np.random.default_rng(0)
    random_indices = rng.choice(order[ranked_count:], max_count - ranked_count, replace=False)
    return np.sort(np.concatenate([order[:ranked_count], random_indices]))


def _describe_sample(sample_size: int, is_visible: Mask, criterion: str) -> str:
    visible_count = int(np.count_nonzero(is_visible))
    hidden_count = is_visible.size - visible_count
    noun = "visible rows" if hidden_count else "rows"
    note = f"All {visible_count:,} {noun}."
    if sample_size < visible_count:
        note = (
            f"{sample_size:,} of the {visible_count:,} {noun}: "
            f"the {sample_size // _RANKED_ROW_RATIO:,} {criterion}, and a random sample of the "
            "others. The Audit sheet of a fitted workbook has them all."
        )
    if hidden_count:
        note += f" Hidden rows, not shown: {hidden_count:,}."
    return note


class _CalculationFormatter:
    """Formats the calculations of many records, and caches what their blocks have in common."""

    def __init__(self, labeler: FormulaLabeler, sheet: str, is_horizontal: bool) -> None:
        self.labeler, self.sheet, self.is_horizontal = labeler, sheet, is_horizontal
        # None for a block whose labeled formula differs between its cells.
        self._labeled_formulas: dict[Block, str | None] = {}
        self._get_substituter = cache(partial(ValueSubstituter, labeler))

    def format_record(self, position: int) -> list[CalculationStep]:
        """Format the cells of row, or column, `position`. Of too many, the middle is omitted."""
        inputs, formulas = find_record_cells(self.labeler, self.sheet, position, self.is_horizontal)
        cells = [cell for cell in (*inputs, *formulas) if not self.labeler.is_excluded(cell)]
        if len(cells) <= _MAX_CELLS_PER_ROW:
            return list(map(self._format_cell, cells))
        end_count = _MAX_CELLS_PER_ROW // 2
        return [
            *map(self._format_cell, cells[:end_count]),
            CalculationStep("…", f"{len(cells) - 2 * end_count:,} more cells"),
            *map(self._format_cell, cells[-end_count:]),
        ]

    def _format_cell(self, cell: Cell) -> CalculationStep:
        labeler = self.labeler
        value = format_scalar(labeler.workbook.read(cell.area).item())
        texts = [format_address(cell.area, self.sheet), labeler.get_label(cell), value]
        if blocks := labeler.calculator.graph.find_blocks_in(cell.area):
            texts.append(self._format_with_labels(blocks[0], cell))
            texts.append(self._get_substituter(blocks[0]).format_with_values(cell))
        return CalculationStep(*map(_truncate_text, texts))

    def _format_with_labels(self, block: Block, cell: Cell) -> str:
        if block not in self._labeled_formulas:
            first_text = format_with_labels(self.labeler, block, block.area.first_cell)
            last_text = format_with_labels(self.labeler, block, get_last_cell(block.area))
            self._labeled_formulas[block] = first_text if first_text == last_text else None
        return self._labeled_formulas[block] or format_with_labels(self.labeler, block, cell)


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…"
