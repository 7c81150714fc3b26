"""A classifier's decision function, evaluated with the sheet's own formulas for one row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.audit.cell_references import get_referenced_area, iter_references
from sheetml.audit.explanation.outline import sort_topologically
from sheetml.engine import Block, Calculator, Overlay
from sheetml.grid import MAX_COLUMNS, Area, Cell, Values
from sheetml.stats import BinaryPredictions, MulticlassPredictions

ClassPredictions = BinaryPredictions | MulticlassPredictions

_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-12


class _RowPrecedents(NamedTuple):
    """The constants and the formulas that a cell depends on through row-relative references."""

    inputs: list[Cell]
    formula_areas: dict[Block, Area]


@dataclass(frozen=True)
class DecisionFunction:
    """The function from a row's `inputs` to its `output`, the predicted probability or class.

    All cells are in the row of the first prediction, and `row_offsets` lead from there to the row
    of each. `score`, if the sheet has one, is the last intermediate number whose sign is the class.
    """

    calculator: Calculator
    row_offsets: Index
    output: Cell
    score: Cell | None
    inputs: list[Cell]
    formula_areas: dict[Block, Area]

    @classmethod
    def from_predictions(
        cls, calculator: Calculator, first_record_cell: Cell, predictions: ClassPredictions
    ) -> DecisionFunction | None:
        """Find the column that holds `predictions`, or return None if there is none.

        `first_record_cell` is any cell in the row whose record index is 0.
        """
        first_index = int(predictions.record_indices.min())
        row, row_offsets = (
            first_record_cell.row + first_index,
            predictions.record_indices - first_index,
        )
        row_area = Area(first_record_cell.sheet, row, 1, row, MAX_COLUMNS)
        columns = {
            cell: _read_column(calculator, cell, row_offsets)
            for block in sort_topologically(calculator, calculator.graph.find_blocks_in(row_area))
            for cell in block.area._replace(top=row, bottom=row).iter_cells()
        }
        score_cells = []
        if isinstance(predictions, BinaryPredictions):
            predicted = Values(predictions.predicted)
        else:
            predicted = Values.from_scalars(predictions.labels)[predictions.predicted]
            if len(predictions.labels) <= 2:
                score_cells = [
                    cell
                    for cell, values in columns.items()
                    if _is_score_column(values.numbers, predictions.predicted)
                ]
        output_cells = [cell for cell, values in columns.items() if _are_equal(values, predicted)]
        if not (output_cells or score_cells):
            return None
        # If every prediction is correct, a mere copy of the outcome matches too. So take the
        # candidate with the most inputs, and of those the one with the fewest formulas.
        output, (inputs, formula_areas) = max(
            (
                (cell, _find_row_precedents(calculator, cell))
                for cell in output_cells or score_cells
            ),
            key=lambda item: (len(item[1].inputs), -len(item[1].formula_areas)),
        )
        used_score_cells = [
            cell
            for cell in score_cells
            if any(area.contains(cell) for area in formula_areas.values())
        ]
        score = used_score_cells[-1] if used_score_cells else None
        return cls(calculator, row_offsets, output, score, inputs, formula_areas)

    def read_column(self, cell: Cell) -> Values:
        """Read the column of `cell`, with one value for each prediction."""
        return _read_column(self.calculator, cell, self.row_offsets)

    def evaluate(self, input_columns: list[Array]) -> tuple[Values, Array | None]:
        """Return the outputs and the scores at `input_columns`, one array for each of `inputs`.

        The formulas are filled below the used range in an overlay, so the training data and all
        that is estimated from them stay as they are.
        """
        sheets, point_count = self.calculator.workbook.sheets.values(), len(input_columns[0])
        row_shift = max(sheet.cells.last_row for sheet in sheets) + 1

        def get_scratch_area(area: Area) -> Area:
            top = area.top + row_shift
            return area._replace(top=top, bottom=top + point_count - 1)

        overlay = Overlay(self.calculator.store)
        for cell, numbers in zip(self.inputs, input_columns, strict=True):
            overlay.write(get_scratch_area(cell.area), Values(numbers[:, None]))
        with np.errstate(all="ignore"):
            for block in sort_topologically(self.calculator, self.formula_areas):
                area = get_scratch_area(self.formula_areas[block])
                overlay.write(area, block.evaluate(overlay, area))
        outputs = overlay.read(get_scratch_area(self.output.area)).reshape(-1)
        if self.score is None:
            return outputs, None
        return outputs, overlay.read(get_scratch_area(self.score.area)).numbers.ravel()


def _read_column(calculator: Calculator, cell: Cell, row_offsets: Index) -> Values:
    area = cell.area._replace(bottom=cell.row + int(row_offsets.max()))
    return calculator.workbook.read(area).reshape(-1)[row_offsets]


def _is_score_column(numbers: Array, predicted_classes: Array | Index) -> bool:
    """Return whether `numbers` vary in magnitude, and are negative for class 0 and not for 1."""
    class_signs = 2 * predicted_classes - 1
    return bool(
        np.ptp(np.abs(numbers)) > 0
        and (np.sign(numbers) * class_signs >= 0).all()
        and numbers.min() < 0
    )


def _are_equal(actual: Values, expected: Values) -> bool:
    if actual.texts is not None or expected.texts is not None:
        return not actual.find_differences(expected).any()
    return bool(
        np.allclose(actual.numbers, expected.numbers, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)
    )


def _find_row_precedents(calculator: Calculator, output: Cell) -> _RowPrecedents:
    inputs: set[Cell] = set()
    formula_areas: dict[Block, Area] = {}
    stack = [output.area]
    while stack:
        area = stack.pop()
        blocks = calculator.graph.find_blocks_in(area)
        for cell in area.iter_cells():
            if not any(block.area.contains(cell) for block in blocks):
                inputs.add(cell)
        for block in blocks:
            if block in formula_areas:
                continue
            formula_areas[block] = block.area._replace(top=area.top, bottom=area.top)
            for reference in iter_references(calculator.workbook, block):
                if reference.top.is_relative and reference.top == reference.bottom:
                    stack.append(get_referenced_area(reference, formula_areas[block]))
    return _RowPrecedents(sorted(inputs), formula_areas)
