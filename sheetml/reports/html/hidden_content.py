"""Filter the report's content, so that it shows no more than the workbook's visible cells."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.outline import LabeledFormula, sort_topologically
from sheetml.audit.lint.finding_ranges import find_runs
from sheetml.engine import Block
from sheetml.grid import Area, Kind, Values, Workbook
from sheetml.layout.hidden_cells import find_hidden_records, get_hidden_mask
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.row_audit import RowAudit


def list_visible_formulas(labeler: FormulaLabeler, blocks: set[Block]) -> list[LabeledFormula]:
    """List the formulas of `blocks` that have a visible cell, each as in the first such cell."""
    formulas = []
    for block in sort_topologically(labeler.calculator, blocks):
        area = block.area
        if labeler.is_excluded(area.first_cell):
            runs = find_runs(area, ~get_hidden_mask(labeler.workbook, area))
            if not runs:
                continue
            area = Area.bounding_box(runs)
        formulas.append(LabeledFormula.from_block(labeler, block, area))
    return formulas


def compute_hidden_record_mask(workbook: Workbook, audit: RowAudit) -> Mask:
    """Mark the hidden records of `audit`. Unlike `is_hidden`, this includes a hidden sheet's."""
    row_terms = audit.row_terms
    is_hidden = find_hidden_records(workbook, row_terms.cells, row_terms.is_horizontal)
    return is_hidden[audit.record_indices]


def erase_hidden_ids(workbook: Workbook, record: FitRecord) -> FitRecord:
    """Return `record` with a blank for the id of each hidden row."""
    if (audit := record.row_audit) is None or (ids := audit.ids) is None:
        return record
    is_hidden = compute_hidden_record_mask(workbook, audit)
    if not is_hidden.any():
        return record
    kinds = np.where(is_hidden, np.uint8(Kind.BLANK), ids.dense_kinds)
    return replace(record, row_audit=replace(audit, ids=Values(ids.numbers, kinds, ids.texts)))
