"""Lay out scored rows as a sheet with live formulas, and the frozen cells that those read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sheetml.engine import Calculator
from sheetml.engine.evaluator import evaluate_array
from sheetml.errors import SheetmlError
from sheetml.formula import encode_formula, syntax_tree, translate_formula
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell, Kind, Sheet, Values, Workbook
from sheetml.layout import find_labels
from sheetml.layout.data_columns import is_range_hidden
from sheetml.layout.labels import find_captions
from sheetml.modeling.build.block_resize import check_sheet_size
from sheetml.prediction.row_formula import FixedReference, RowFormula, replace_nodes
from sheetml.prediction.row_model import PREDICTION_HEADER, RowModel
from sheetml.prediction.scored_rows import REASON_HEADER, ScoredRows, disambiguate_header
from sheetml.prediction.scoring import SheetLayout, find_mismatches, guard_formula

FROZEN_SHEET = "Model"
# The frozen sheet has a title, a note and a header row, and two columns of labels.
FROZEN_FIRST_ROW, FROZEN_FIRST_COLUMN = 5, 3
_MAX_LISTED_CELLS = 200


class FrozenRange(NamedTuple):
    """`values` lie in `area` of the frozen sheet. `labels` has a text for each of its rows."""

    area: Area
    values: Values
    labels: list[str]
    source: str


@dataclass(frozen=True)
class LiveSheet:
    """`columns` by header, and by column number the `formulas` of the first new row.

    `history` has, by column number, the earlier values that lie above the new rows of a series.
    """

    layout: SheetLayout
    columns: Mapping[str, Values]
    formulas: Mapping[int, str]
    history: Mapping[int, Values]
    result_headers: frozenset[str]


type FormulaFormatter = Callable[[SheetLayout, RowFormula], str | None]


def lay_out_sheet(
    scores: ScoredRows,
    name: str,
    data_columns: Mapping[str, Values],
    value_columns: Mapping[str, Values],
    formatter: FormulaFormatter | None = None,
) -> LiveSheet:
    """Lay out `data_columns`, the model's columns, `value_columns` and the reason, in that order.

    By default the formulas read the model's own cells. `formatter` may return None for a
    formula whose values are written instead.
    """
    model, inputs, history_count = scores.model, scores.inputs, scores.sheet.layout.history_count
    computed = {scores.headers[column]: values for column, values in scores.values.items()}
    computed.setdefault(PREDICTION_HEADER, scores.values[scores.prediction_column])
    computed |= {**value_columns, REASON_HEADER: scores.reasons}
    columns = {disambiguate_header(header, computed): v for header, v in data_columns.items()}
    positions = {column: index for index, column in enumerate(scores.values, len(columns) + 1)}
    columns |= computed
    headers = list(columns)
    layout = SheetLayout(name, positions, inputs.row_count, history_count)
    check_sheet_size(name, layout.row_count, layout.first_row + layout.row_count - 1, len(columns))
    reason_cell = Cell(name, layout.first_row, len(columns))

    formulas: dict[int, str] = {}
    for formula in model.list_formulas(scores.values):
        text = formatter(layout, formula) if formatter else layout.relocate_formula(model, formula)
        if text is None:
            continue
        optional_inputs = model.find_precedents(formula.columns) - model.required_columns
        optional_cells = [
            layout.get_area(column).first_cell
            for column in model.sort_columns(optional_inputs & inputs.values.keys())
            if inputs.invalid_masks[column].any()
        ]
        if optional_cells or not scores.is_usable.all():
            text = guard_formula(text, reason_cell, optional_cells)
        text = encode_formula(text, f"The formula in {formula.columns[0].first_cell}, on {name},")
        for offset, column in enumerate(formula.columns):
            formulas[positions[column]] = translate_formula(text, 0, offset)
    if scores.headers[scores.prediction_column] != PREDICTION_HEADER:
        text = layout.get_area(scores.prediction_column).first_cell.address
        formulas[headers.index(PREDICTION_HEADER) + 1] = (
            text if scores.is_usable.all() else guard_formula(text, reason_cell)
        )
    for position in formulas:
        columns[headers[position - 1]] = _fill_blanks(columns[headers[position - 1]])
    history = {
        positions[column]: model.calculator.read(scores.sheet.get_history_area(column)).reshape(-1)
        for column in scores.sheet.history_counts
    }
    return LiveSheet(layout, columns, formulas, history, frozenset(scores.get_result_columns()))


def _fill_blanks(values: Values) -> Values:
    """Replace each blank by the empty text that a guarded formula gives."""
    is_blank = values.dense_kinds == Kind.BLANK
    if not is_blank.any():
        return values
    texts = np.where(
        is_blank, "", np.empty(values.shape, object) if values.texts is None else values.texts
    )
    return Values(
        values.numbers, np.where(is_blank, np.uint8(Kind.TEXT), values.dense_kinds), texts
    )


def lay_out_standalone(
    scores: ScoredRows, name: str, data_columns: Mapping[str, Values]
) -> tuple[LiveSheet, list[FrozenRange], list[str]]:
    """Lay out a workbook that holds only the scored rows and the frozen cells that they read.

    Also returns the headers of the formulas that are written as values, because they search the
    training rows or give other results in the new workbook.
    """
    model = scores.model
    for formula in model.list_formulas(scores.values):
        if any(reference.is_cumulative for reference in formula.row_references):
            raise SheetmlError(
                f"{formula.columns[0]} totals all earlier rows, and a scored workbook holds no "
                "training rows. Write a .csv file, or add each row to the total in the row before."
            )
    frozen = _FrozenCells(model)
    sheet = lay_out_sheet(
        scores, name, data_columns, scores.get_interval_columns(), frozen.format_formula
    )
    formulas = _select_reproduced_formulas(sheet, frozen.ranges, model.calculator.workbook)
    static_headers = [
        scores.headers[column]
        for column, position in sheet.layout.positions.items()
        if column in model.formulas and position not in formulas
    ]
    return replace(sheet, formulas=formulas), frozen.ranges, static_headers


class _FrozenCells:
    """Copies the values of the fixed cells that formulas read to `ranges` of the frozen sheet."""

    def __init__(self, model: RowModel) -> None:
        self._model = model
        self._workbook = model.calculator.workbook
        self._data_columns = [*model.formulas, *(item.source for item in model.inputs.values())]
        self.ranges: list[FrozenRange] = []
        self._copies: dict[Area, Area] = {}
        self._summaries: dict[Expression, Area] = {}
        self._fixed_areas = {
            self._clip_area(reference.area)
            for formula in model.formulas.values()
            for reference in formula.references.values()
            if isinstance(reference, FixedReference) and not self._is_private(reference.area)
        }

    def format_formula(self, layout: SheetLayout, formula: RowFormula) -> str | None:
        """Return None if `formula` needs private cells, beyond a summary of them."""
        references = dict(formula.references)

        def replace_summary(node: Expression) -> Expression | None:
            leaves = [references[leaf] for leaf in syntax_tree.walk(node) if leaf in references]
            fixed_areas = [leaf.area for leaf in leaves if isinstance(leaf, FixedReference)]
            is_summary = len(fixed_areas) == len(leaves) and any(map(self._is_private, fixed_areas))
            area = self._add_summary(node, formula) if is_summary else None
            if area is None:
                return None
            placeholder = syntax_tree.Name(FROZEN_SHEET, area.address)
            # An area on no sheet marks a value that is already on the frozen sheet.
            references[placeholder] = FixedReference(area._replace(sheet=""), area)
            return placeholder

        tree = replace_nodes(formula.tree, replace_summary)
        remaining = (references.get(node) for node in syntax_tree.walk(tree))
        if formula.has_dynamic_references or any(
            isinstance(item, FixedReference) and self._is_private(item.area) for item in remaining
        ):
            return None
        summarized = replace(formula, tree=tree, references=references)
        return layout.relocate_formula(self._model, summarized, self._relocate_area)

    def _is_private(self, area: Area) -> bool:
        """Test whether `area` has training rows, as many rows of other data, or hidden cells.

        A single visible cell, such as a base period's value, is a setting of the model.
        """
        if not area.sheet:
            # It is a summary on the frozen sheet.
            return False
        model, area = self._model, self._clip_area(area)
        row_count = area.shape[model.is_horizontal]
        if row_count > 1 and any(map(area.intersect, self._data_columns)):
            return True
        if any(map(area.intersect, model.variables)):
            return False
        return row_count >= model.row_count or is_range_hidden(self._workbook, area)

    def _clip_area(self, area: Area) -> Area:
        """Clip entire rows and columns to the used range of their sheet."""
        cells = self._workbook.sheets[area.sheet].cells
        return area._replace(
            bottom=max(1, cells.last_row) if area.shape[0] == MAX_ROWS else area.bottom,
            right=max(1, cells.last_column) if area.shape[1] == MAX_COLUMNS else area.right,
        )

    def _add_summary(self, node: Expression, formula: RowFormula) -> Area | None:
        """Freeze the value of `node`, such as a column's mean. None unless it is a single value."""
        if node not in self._summaries and syntax_tree.get_children(node):
            cell = formula.columns[0].first_cell.area
            with np.errstate(all="ignore"):
                values = evaluate_array(self._model.calculator.store, node, cell, fit_to_area=False)
            if values.size == 1:
                source = format_formula(node, cell.top, cell.left)
                label = f"For {self._model.get_header(formula.columns[0])}"
                self._summaries[node] = self._add_range(values.reshape(1, 1), [label], source)
        return self._summaries.get(node)

    def _relocate_area(self, reference: FixedReference) -> Area:
        if not reference.area.sheet:
            return reference.bounds
        area = self._clip_area(reference.area)
        # A cell within a range that is also read whole must have only one copy.
        containers = (other for other in self._fixed_areas if other.intersect(area) == area)
        source = max(containers, key=lambda other: (other.size, other))
        if source not in self._copies:
            labels = [""] * source.shape[0]
            if source.size <= _MAX_LISTED_CELLS:
                cell_labels = find_labels(self._workbook, [source])
                if source.shape[1] == 1:
                    labels = cell_labels
                elif source.shape[0] == 1:
                    labels = [", ".join(filter(None, cell_labels))]
                else:
                    captions = find_captions(self._workbook, source, "above")
                    labels[0] = ", ".join(caption.text for caption in captions if caption.text)
            values = self._model.calculator.read(source)
            self._copies[source] = self._add_range(values, labels, str(source))
        copy = self._copies[source]
        rows, columns = copy.top - source.top, copy.left - source.left
        return Area(
            copy.sheet,
            area.top + rows,
            area.left + columns,
            area.bottom + rows,
            area.right + columns,
        )

    def _add_range(self, values: Values, labels: list[str], source: str) -> Area:
        top = self.ranges[-1].area.bottom + 1 if self.ranges else FROZEN_FIRST_ROW
        height, width = values.shape
        area = Area(
            FROZEN_SHEET,
            top,
            FROZEN_FIRST_COLUMN,
            top + height - 1,
            FROZEN_FIRST_COLUMN + width - 1,
        )
        self.ranges.append(FrozenRange(area, values, labels, source))
        return area


def _select_reproduced_formulas(
    live_sheet: LiveSheet, ranges: list[FrozenRange], source: Workbook
) -> dict[int, str]:
    """Calculate the new workbook, and keep the formulas that give their columns' values there."""
    layout = live_sheet.layout
    sheet, frozen_sheet = Sheet(layout.sheet_name), Sheet(FROZEN_SHEET)
    for frozen in ranges:
        frozen_sheet.set_values(frozen.area, frozen.values)
    rows = Area(sheet.name, layout.first_row, 1, layout.first_row + layout.row_count - 1, 1)
    columns = dict(enumerate(live_sheet.columns.values(), 1))
    areas = {position: rows.with_span(True, position, position) for position in columns}
    for position, values in columns.items():
        if position in live_sheet.formulas:
            sheet.set_formula(areas[position], live_sheet.formulas[position])
        else:
            sheet.set_values(areas[position], values.reshape(-1, 1))
    for position, values in live_sheet.history.items():
        area = areas[position].with_span(False, rows.top - values.size, rows.top - 1)
        sheet.set_values(area, values.reshape(-1, 1))
    sheets = {sheet.name: sheet, FROZEN_SHEET: frozen_sheet}
    Calculator(Workbook(sheets, date1904=source.date1904)).calculate()
    return {
        position: text
        for position, text in live_sheet.formulas.items()
        if not find_mismatches(
            sheet.cells.read(areas[position]).reshape(-1), columns[position]
        ).any()
    }
