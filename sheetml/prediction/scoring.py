"""Fill a model's row formulas down new rows, on a sheet of their own.

References to data rows move with the formulas. All others keep pointing at the model's cells, so
the coefficients and everything derived from the training rows are frozen.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Mask
from sheetml.engine import Calculator
from sheetml.formula import encode_formula, syntax_tree
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression, ReferenceEdge
from sheetml.grid import Area, Cell, Kind, Sheet, Values
from sheetml.prediction.row_formula import (
    FixedReference,
    GroupReference,
    RowFormula,
    RowReference,
    replace_nodes,
)
from sheetml.prediction.row_model import RowModel
from sheetml.stats.evaluation.predictions import are_filled

# Excel forbids brackets in a sheet's name, so no workbook has this sheet.
_SCORING_SHEET = "[new rows]"
HEADER_ROW = 1
VERIFIED_ROW_COUNT = 50
RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class SheetLayout:
    """Where new rows lie on a sheet. `positions` has the column number of each model column.

    For a series, `history_count` rows between the header and the new rows hold the earlier values.
    Those end `rewind_count` rows before the last data row.
    """

    sheet_name: str
    positions: Mapping[Area, int]
    row_count: int
    history_count: int = 0
    rewind_count: int = 0

    @property
    def first_row(self) -> int:
        return HEADER_ROW + self.history_count + 1

    def get_area(self, first_column: Area, last_column: Area | None = None) -> Area:
        left, right = self.positions[first_column], self.positions[last_column or first_column]
        return Area(
            self.sheet_name, self.first_row, left, self.first_row + self.row_count - 1, right
        )

    def relocate_formula(
        self,
        model: RowModel,
        formula: RowFormula,
        relocate_area: Callable[[FixedReference], Area] | None = None,
    ) -> str:
        """Format `formula` for the first new row. `relocate_area` may move the frozen cells."""
        origin = self.get_area(formula.columns[0]).first_cell

        def create_reference(
            area: Area, moves_down: tuple[bool, bool], moves_across: tuple[bool, bool]
        ) -> Expression:
            flags = moves_down[0], moves_across[0], moves_down[1], moves_across[1]
            edges = (
                ReferenceEdge(coordinate - offset * is_relative, is_relative)
                for coordinate, offset, is_relative in zip(
                    area[1:], (origin.row, origin.column) * 2, flags, strict=True
                )
            )
            return syntax_tree.Reference(None if area.sheet == origin.sheet else area.sheet, *edges)

        def relocate_reference(node: Expression) -> Expression | None:
            is_absolute = False, False
            match formula.references.get(node):
                case FixedReference() as fixed:
                    if relocate_area is None and _is_global_name(model, node, fixed):
                        return node
                    area = relocate_area(fixed) if relocate_area else fixed.area
                    return create_reference(area, is_absolute, fixed.moves_across)
                case GroupReference((column,)):
                    return create_reference(self.get_area(column), is_absolute, is_absolute)
                case RowReference() as row:
                    max_lag = row.max_lag - self.rewind_count * row.is_cumulative
                    area = self.get_area(row.columns[0], row.columns[row.width - 1])
                    area = area.with_span(False, origin.row - max_lag, origin.row - row.min_lag)
                    new_reference = create_reference(
                        area, (not row.is_cumulative, True), row.moves_across
                    )
                    # The other operands of a horizontal model's row are still vertical.
                    is_transposed = model.is_horizontal and row.width > 1
                    return (
                        syntax_tree.Call("TRANSPOSE", (new_reference,))
                        if is_transposed
                        else new_reference
                    )
            return None

        tree = replace_nodes(formula.tree, relocate_reference)
        return format_formula(tree, origin.row, origin.column)


def _is_global_name(model: RowModel, node: Expression, reference: FixedReference) -> bool:
    """Test for a name that denotes the same cells on any sheet."""
    if not isinstance(node, syntax_tree.Name) or node.sheet or any(reference.moves_across):
        return False
    scopes = {scope for scope, key in model.calculator.workbook.names if key == node.name.lower()}
    return scopes == {None}


class ScoringSheet:
    """The `columns` of `model` over `row_count` new rows, with a calculator for them.

    The model's workbook is not changed. Only the columns that are read are calculated.
    """

    def __init__(
        self, model: RowModel, columns: Iterable[Area], row_count: int, rewind_count: int = 0
    ) -> None:
        self.model = model
        self.columns = model.sort_columns(model.find_precedents(columns))
        formulas = model.list_formulas(self.columns)
        # For each lagged column, how many of its last values the new rows read.
        self.history_counts: dict[Area, int] = {}
        for reference in (item for formula in formulas for item in formula.row_references):
            count = reference.max_lag - rewind_count * reference.is_cumulative
            for column in reference.columns if count > 0 else ():
                self.history_counts[column] = max(count, self.history_counts.get(column, 0))
        positions = {column: position for position, column in enumerate(self.columns, 1)}
        history_count = max(self.history_counts.values(), default=0)
        self.layout = SheetLayout(_SCORING_SHEET, positions, row_count, history_count, rewind_count)

        sheet = Sheet(_SCORING_SHEET)
        for formula in formulas:
            text = self.layout.relocate_formula(model, formula)
            area = self.layout.get_area(formula.columns[0], formula.columns[-1])
            sheet.set_formula(area, encode_formula(text, f"The formula in {formula.columns[0]}"))
        for column in self.history_counts:
            self._write_history(sheet, column)
        workbook = model.calculator.workbook
        self.calculator = Calculator(
            replace(workbook, sheets={**workbook.sheets, _SCORING_SHEET: sheet})
        )

    def get_history_area(self, column: Area) -> Area:
        """Return the cells of the model's `column` that the new rows read as earlier rows."""
        is_horizontal = self.model.is_horizontal
        last_row = column.get_span(is_horizontal)[1] - self.layout.rewind_count
        return column.with_span(is_horizontal, last_row - self.history_counts[column] + 1, last_row)

    def _write_history(self, sheet: Sheet, column: Area) -> None:
        source, first_row = self.get_history_area(column), self.layout.first_row
        area = self.layout.get_area(column).with_span(False, first_row - source.size, first_row - 1)
        if not self.model.depends_on_variables(source):
            sheet.set_values(area, self.model.calculator.read(source).reshape(-1, 1))
            return
        # Links carry the derivatives with respect to the coefficients, which intervals need.
        for cell, source_cell in zip(area.iter_cells(), source.iter_cells(), strict=True):
            sheet.set_formula(cell.area, source_cell.area.absolute_reference)

    def set_inputs(self, inputs: Mapping[Area, Values]) -> None:
        """Write those of the (row_count,) `inputs` that the sheet has a column for."""
        self.calculator.set_values(
            (self.layout.get_area(column), values.reshape(-1, 1))
            for column, values in inputs.items()
            if column in self.layout.positions
        )

    def read_column(self, column: Area) -> Values:
        """Calculate `column`. The result may be a view, which `set_inputs` changes."""
        return self.calculator.read(self.layout.get_area(column)).reshape(-1)


def find_unreproduced_rows(model: RowModel) -> tuple[list[Area], float]:
    """Score a sample of the model's own rows, and compare with the predictions in its cells.

    Returns the cells that differ, and their fraction of the sample. The sample is reordered, to
    expose formulas that depend on a row's position.
    """
    row_count, score = model.row_count, model.outcome.score
    if model.is_series:
        rows = np.arange(row_count - max(1, min(VERIFIED_ROW_COUNT, row_count // 4)), row_count)
    elif model.group_keys:
        rows = np.arange(row_count)[::-1]
    else:
        rows = np.linspace(row_count - 1, 0, min(VERIFIED_ROW_COUNT, row_count)).astype(np.intp)
    sheet = ScoringSheet(model, [score], len(rows), rewind_count=len(rows) * model.is_series)
    sheet.set_inputs({column: model.read_column(column)[rows] for column in model.required_inputs})
    expected = model.read_column(score)[rows]
    is_different = find_mismatches(sheet.read_column(score), expected) & are_filled(expected)
    first_row = score.get_span(model.is_horizontal)[0]
    cells = [
        score.with_span(model.is_horizontal, row, row)
        for row in sorted((rows[is_different] + first_row).tolist())
    ]
    return cells, float(is_different.mean())


def find_mismatches(
    actual: Values, expected: Values, tolerance: float = RELATIVE_TOLERANCE
) -> Mask:
    """Compare two columns. `tolerance` is relative to the largest of the `expected` numbers."""
    are_numbers = (actual.dense_kinds == Kind.NUMBER) & (expected.dense_kinds == Kind.NUMBER)
    scale = np.abs(expected.numbers[are_numbers]).max(initial=0)
    is_close = are_numbers & (np.abs(actual.numbers - expected.numbers) <= tolerance * scale)
    is_different: Mask = actual.find_differences(expected) & ~is_close
    return is_different


def guard_formula(text: str, reason_cell: Cell, optional_cells: Iterable[Cell] = ()) -> str:
    """Make the formula `text` empty in a row with a reason, or an empty optional cell."""
    tests = [f'${reason_cell.address}=""', *(f'${cell.address}<>""' for cell in optional_cells)]
    condition = f"AND({','.join(tests)})" if len(tests) > 1 else tests[0]
    return f'IF({condition},{text},"")'
