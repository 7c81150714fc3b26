"""Compare two workbooks: their structure, data, formulas by block, coefficients and results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    compute_coverage_mask,
    compute_formula_mask,
    format_cell_formula,
    get_cell_at,
    subtract_areas,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.provenance.checksums import normalize_formula
from sheetml.audit.provenance.generated_sheets import find_report_sheet_names
from sheetml.engine import Block, Calculator
from sheetml.formatting import format_scalar
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell, Kind, Scalar, Workbook
from sheetml.optimize import Problem, read_saved_problems
from sheetml.render.document import ReportRow, ReportSection, ReportTable

# More changed constants than this in one column are reported as a range.
_MAX_LISTED_CHANGES = 5
# The names that Solver, sheetml and Excel define for their own use.
_INTERNAL_NAME_PREFIXES = ("solver_", "sheetml_", "_xl")


class _Tolerance(NamedTuple):
    relative: float
    absolute: float


# Programs save 15 to 17 digits of a number, and round the results of formulas differently.
_CONSTANT_TOLERANCE = _Tolerance(relative=1e-14, absolute=0.0)
_RESULT_TOLERANCE = _Tolerance(relative=1e-9, absolute=1e-12)


class DifferenceCategory(StrEnum):
    """The values of `Difference.part`, in the order in which they are reported."""

    STRUCTURE = "structure"
    DATA = "data"
    FORMULAS = "formulas"
    COEFFICIENTS = "coefficients"
    RESULTS = "results"


@dataclass(frozen=True)
class Difference:
    """A difference at `place`: a range, or an item of the structure. `name` is its label.

    `cells` counts the cells that differ, and `before` and `after` describe the first of them.
    The field names are public.
    """

    part: DifferenceCategory
    place: str
    name: str
    before: Scalar
    after: Scalar
    cells: int = 1

    def to_dict(self) -> dict[str, object]:
        return {
            "part": self.part.value,
            "place": self.place,
            "name": self.name,
            "before": self.before,
            "after": self.after,
            "cells": self.cells,
        }


class _FormulaChange(NamedTuple):
    """The blocks that contain `area` in the two workbooks, or None where it has constants."""

    area: Area
    old_block: Block | None
    new_block: Block | None


def find_differences(old: Calculator, new: Calculator) -> list[Difference]:
    """Compare two workbooks by cell address. Both must have been calculated."""
    old_structure = _describe_structure(old.workbook)
    new_structure = _describe_structure(new.workbook)
    differences = []
    for item in old_structure | new_structure:
        before, after = old_structure.get(item), new_structure.get(item)
        if before != after:
            differences.append(Difference(DifferenceCategory.STRUCTURE, item, "", before, after))
    problems = read_saved_problems(new.workbook) or read_saved_problems(old.workbook)
    labeler = FormulaLabeler(new, [area for problem in problems for area in problem.areas])
    for sheet in new.workbook.sheets:
        item = _format_sheet_item(sheet)
        if item in old_structure and item in new_structure:
            differences += _SheetComparison(old, labeler, sheet).find_differences()
    return differences


def _format_sheet_item(sheet: str) -> str:
    return f"Sheet {sheet}"


def _describe_structure(workbook: Workbook) -> dict[str, str]:
    """Map each sheet, defined name and part of a Solver model to a description of its value."""
    report_sheets = find_report_sheet_names(workbook)
    structure = {
        _format_sheet_item(sheet): "present"
        for sheet in workbook.sheets
        if sheet not in report_sheets
    }
    for name in workbook.names.values():
        if not name.is_hidden and not name.name.lower().startswith(_INTERNAL_NAME_PREFIXES):
            scope = f"{name.sheet}!" if name.sheet else ""
            structure[f"Name {scope}{name.name}"] = name.text
    for problem in read_saved_problems(workbook):
        settings = {
            "Goal": _format_goal(problem),
            "Variables": ", ".join(map(str, problem.variables)),
            "Non-negative option": "on" if problem.non_negative else "off",
            "Integer constraints": "ignored" if problem.relax_integers else "enforced",
        }
        structure |= {f"{label} of {problem.sheet}": text for label, text in settings.items()}
        structure |= {f"Constraint {constraint}": "present" for constraint in problem.constraints}
    return structure


def _format_goal(problem: Problem) -> str:
    if not problem.objective:
        return ""
    goal = f"{problem.sense} {problem.objective}"
    return f"{goal} {format_scalar(problem.target)}" if problem.sense == "reach" else goal


class _SheetComparison:
    """Compares the two versions of one sheet. `labeler` belongs to the new workbook."""

    def __init__(self, old: Calculator, labeler: FormulaLabeler, sheet: str) -> None:
        self.old, self.new, self.labeler = old, labeler.calculator, labeler
        entire_sheet = Area(sheet, 1, 1, MAX_ROWS, MAX_COLUMNS)
        self.area = Area.bounding_box(
            [clip_to_used_range(version.workbook, entire_sheet) for version in (old, self.new)]
        )

    def find_differences(self) -> Iterator[Difference]:
        yield from self._compare_formulas()
        sheets = (version.workbook.sheets[self.area.sheet] for version in (self.old, self.new))
        for column in sorted({column for sheet in sheets for column in sheet.cells.columns}):
            yield from self._compare_constants(self.area._replace(left=column, right=column))
        for block in sorted(self.new.graph.find_blocks_in(self.area), key=lambda block: block.area):
            is_changed = self._compare_values(block.area, _RESULT_TOLERANCE)
            is_changed &= compute_formula_mask(self.old, block.area)
            if is_changed.any():
                yield self._summarize_changes(DifferenceCategory.RESULTS, block.area, is_changed)

    def _compare_formulas(self) -> Iterator[Difference]:
        changes: list[_FormulaChange] = []
        for new_block in self.new.graph.find_blocks_in(self.area):
            for old_block in self.old.graph.find_blocks_in(new_block.area):
                intersection = new_block.area.intersect(old_block.area)
                if intersection and not _has_same_formula(old_block, new_block):
                    changes.append(_FormulaChange(intersection, old_block, new_block))
            for area in _find_areas_without_formulas(self.old, new_block.area):
                changes.append(_FormulaChange(area, None, new_block))
        for old_block in self.old.graph.find_blocks_in(self.area):
            for area in _find_areas_without_formulas(self.new, old_block.area):
                changes.append(_FormulaChange(area, old_block, None))
        for area, removed_block, added_block in sorted(changes, key=lambda change: change.area):
            yield Difference(
                DifferenceCategory.FORMULAS,
                str(area),
                self.labeler.get_label(area.first_cell),
                _read_content(self.old, removed_block, area),
                _read_content(self.new, added_block, area),
                area.size,
            )

    def _compare_constants(self, column: Area) -> Iterator[Difference]:
        is_changed = self._compare_values(column, _CONSTANT_TOLERANCE)
        is_changed &= ~compute_formula_mask(self.old, column)
        is_changed &= ~compute_formula_mask(self.new, column)
        is_variable = compute_coverage_mask(column, self.labeler.variables)
        yield from self._list_changes(
            DifferenceCategory.COEFFICIENTS, column, is_changed & is_variable
        )
        is_changed_data = is_changed & ~is_variable
        if np.count_nonzero(is_changed_data) <= _MAX_LISTED_CHANGES:
            yield from self._list_changes(DifferenceCategory.DATA, column, is_changed_data)
        else:
            yield self._summarize_changes(DifferenceCategory.DATA, column, is_changed_data)

    def _compare_values(self, area: Area, tolerance: _Tolerance) -> Mask:
        """Return a mask of the cells of `area` whose values differ by more than `tolerance`."""
        before, after = self.old.workbook.read(area), self.new.workbook.read(area)
        is_numeric = (before.dense_kinds == Kind.NUMBER) & (after.dense_kinds == Kind.NUMBER)
        is_close = np.isclose(
            before.numbers, after.numbers, rtol=tolerance.relative, atol=tolerance.absolute
        )
        is_changed: Mask = before.find_differences(after) & ~(is_numeric & is_close)
        return is_changed

    def _list_changes(
        self, category: DifferenceCategory, column: Area, is_changed: Mask
    ) -> Iterator[Difference]:
        """Yield one difference for each changed cell of `column`."""
        for row_index in np.flatnonzero(is_changed).tolist():
            cell = get_cell_at(column, row_index)
            yield self._summarize_changes(category, cell.area, np.ones((1, 1), bool))

    def _summarize_changes(
        self, category: DifferenceCategory, area: Area, is_changed: Mask
    ) -> Difference:
        """Return one difference for the bounding box of the changed cells of `area`."""
        coordinates = np.argwhere(is_changed) + np.array([area.top, area.left])  # (count, 2)
        first_cell = Cell(area.sheet, *coordinates[0].tolist())
        top_left, bottom_right = coordinates.min(axis=0), coordinates.max(axis=0)
        bounding_box = Area(area.sheet, *top_left.tolist(), *bottom_right.tolist())
        return Difference(
            category,
            str(bounding_box),
            self.labeler.get_label(first_cell),
            self.old.workbook.read(first_cell.area).item(),
            self.new.workbook.read(first_cell.area).item(),
            len(coordinates),
        )


def _has_same_formula(old_block: Block, new_block: Block) -> bool:
    return (
        normalize_formula(old_block) == normalize_formula(new_block)
        and old_block.is_fill == new_block.is_fill
    )


def _find_areas_without_formulas(calculator: Calculator, area: Area) -> list[Area]:
    return subtract_areas([area], (block.area for block in calculator.graph.find_blocks_in(area)))


def _read_content(calculator: Calculator, block: Block | None, area: Area) -> Scalar:
    """Return the formula of the first cell of `area`, or its constant if `block` is None."""
    if block:
        return format_cell_formula(block, area.first_cell)
    return calculator.workbook.read(area).item()


def build_difference_sections(differences: Sequence[Difference]) -> list[ReportSection]:
    sections = []
    for category in DifferenceCategory:
        members = [difference for difference in differences if difference.part == category]
        if members:
            sections.append(_build_category_section(category, members))
    return sections or [ReportSection("", notes=["The two workbooks are the same."])]


def _build_category_section(
    category: DifferenceCategory, differences: Sequence[Difference]
) -> ReportSection:
    columns: dict[str, ReportRow] = {
        "Where": [difference.place for difference in differences],
        "Name": [difference.name for difference in differences],
    }
    notes = []
    if any(difference.cells > 1 for difference in differences):
        columns["Cells"] = [difference.cells for difference in differences]
        notes.append("For a range, Before and After are of its first changed cell.")
    columns["Before"] = [difference.before for difference in differences]
    columns["After"] = [difference.after for difference in differences]
    rows = list(zip(*columns.values(), strict=True))
    table = ReportTable(list(columns), rows, show_all_rows=True)
    return ReportSection(category.value.title(), table=table, notes=notes)
