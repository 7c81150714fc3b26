"""Keep the content of hidden columns and sheets out of the report on a fit."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from sheetml.engine import Calculator
from sheetml.grid import Area, Values, Workbook
from sheetml.layout.data_columns import DataColumn, find_header, is_range_hidden
from sheetml.optimize import Problem
from sheetml.render.document import ReportSection
from sheetml.reports.quoted_text import collect_texts, find_exclusive_texts, replace_quotations
from sheetml.stats import BinaryPredictions, MulticlassPredictions, Predictions, Statistics

# The parenthesized label after an address, as in `Sheet!A1 (label)`.
_CELL_LABEL = re.compile(r"(?<=\d) \((?:[^()]|\([^()]*\))*\)")


class HiddenOutcomes(NamedTuple):
    """Whether the observed and the predicted values are in hidden cells."""

    observed: bool = False
    predicted: bool = False


def has_hidden_cells(workbook: Workbook) -> bool:
    sheets = workbook.sheets.values()
    return any(sheet.is_hidden or sheet.hidden_columns or sheet.hidden_rows for sheet in sheets)


def find_hidden_outcomes(
    calculator: Calculator, problem: Problem, statistics: Statistics | None
) -> HiddenOutcomes:
    """Find the hidden outcomes. One without cells of its own is hidden if any input column is."""
    workbook, graph = calculator.workbook, calculator.graph
    if problem.objective is None or not has_hidden_cells(workbook):
        return HiddenOutcomes()
    has_hidden_input = any(
        area.size > 1 and is_range_hidden(workbook, area) and not graph.find_blocks_in(area)
        for block in graph.find_precedents([problem.objective.area])
        for area in block.precedents
    )

    def is_hidden(area: Area | None) -> bool:
        return is_range_hidden(workbook, area) if area else has_hidden_input

    pairing = statistics.pairing if statistics else None
    observed_area, predicted_area = pairing.areas if pairing else (None, None)
    return HiddenOutcomes(is_hidden(observed_area), is_hidden(predicted_area))


def mask_statistics(
    workbook: Workbook,
    visible_workbook: Workbook,
    statistics: Statistics,
    hidden_outcomes: HiddenOutcomes,
) -> Statistics:
    """Replace hidden headers in `statistics` by addresses, and hidden class names by numbers."""
    pairing, validation = statistics.pairing, statistics.validation
    if pairing is None or not has_hidden_cells(workbook):
        return statistics

    def mask_label(label: str, area: Area | None) -> str:
        if area is None:
            return label
        is_horizontal = area.shape[0] == 1
        header = find_header(workbook, area, is_horizontal)
        is_header_hidden = find_header(visible_workbook, area, is_horizontal) != header
        if is_header_hidden or is_range_hidden(workbook, area):
            return str(DataColumn(area, ""))
        return label

    observed_area, predicted_area = pairing.areas
    pairing = replace(
        pairing,
        observed_label=mask_label(pairing.observed_label, observed_area),
        predicted_label=mask_label(pairing.predicted_label, predicted_area),
    )
    if hidden_outcomes.observed:
        train, test = map(_mask_class_labels, (pairing.train, pairing.test))
        pairing = replace(pairing, train=train, test=test)
        if validation:
            folds = [
                replace(fold, predictions=_mask_class_labels(fold.predictions))
                for fold in validation.folds
            ]
            validation = replace(validation, folds=folds)
    return replace(statistics, pairing=pairing, validation=validation)


def _mask_class_labels(predictions: Predictions | None) -> Predictions | None:
    if not isinstance(predictions, BinaryPredictions | MulticlassPredictions):
        return predictions
    labels = [
        f"class {number}" if isinstance(label, str) else label
        for number, label in enumerate(predictions.labels, 1)
    ]
    return replace(predictions, labels=labels)


def mask_assignments(workbook: Workbook, assignments: dict[Area, Values]) -> dict[Area, Values]:
    """Replace the values that `assignments` puts in hidden cells by a placeholder."""
    return {
        area: Values.full((1, 1), "(hidden)") if is_range_hidden(workbook, area) else values
        for area, values in assignments.items()
    }


class TextMask:
    """Masks the texts that only hidden cells hold. `visible_workbook` has those erased."""

    def __init__(self, workbook: Workbook, visible_workbook: Workbook) -> None:
        self.workbook, self.visible_workbook = workbook, visible_workbook

    @cached_property
    def _hidden_texts(self) -> set[str]:
        if not has_hidden_cells(self.workbook):
            return set()
        all_texts, visible_texts = (
            collect_texts(sheet.cells for sheet in workbook.sheets.values())
            for workbook in (self.workbook, self.visible_workbook)
        )
        return find_exclusive_texts(all_texts, visible_texts)

    def mask_message(self, message: str) -> str:
        """Mask the labels in `message`, which names a cell as `Sheet!A1 (label)`."""
        return _CELL_LABEL.sub(lambda match: self._mask_text(match[0]), message)

    def mask_section(self, section: ReportSection) -> ReportSection:
        """Mask the values of the facts and the table of `section`."""
        facts = [(label, self.mask_field(value)) for label, value in section.facts]
        table = section.table
        if table:
            table = table._replace(rows=[list(map(self.mask_field, row)) for row in table.rows])
        return section._replace(facts=facts, table=table)

    def mask_field(self, value: Any) -> Any:
        """Mask the strings in a JSON `value`, and drop each entry whose key is a hidden text."""
        if isinstance(value, dict):
            return {
                key: self.mask_field(item)
                for key, item in value.items()
                if key not in self._hidden_texts
            }
        if isinstance(value, list):
            return list(map(self.mask_field, value))
        # A string with "!" is an address, which must stay intact.
        return self._mask_text(value) if isinstance(value, str) and "!" not in value else value

    def _mask_text(self, text: str) -> str:
        return replace_quotations(text, self._hidden_texts, "hidden")
