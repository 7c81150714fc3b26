"""Analyze the formulas in a template's data rows, and copy them to its one-row calculator."""

from dataclasses import dataclass
from typing import NamedTuple

from sheetml.errors import SheetmlError
from sheetml.formula import compute_r1c1_key, encode_formula, translate_formula
from sheetml.formula.reference_updates import find_references
from sheetml.grid import Area, Cell, quote_sheet_name
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles

_RESULT_ROLES = (RoleName.PREDICTION, RoleName.PROBABILITY, RoleName.OUTPUT)


@dataclass(frozen=True)
class RowFormula:
    """A formula that fills `area` in the first data row. `text` is that of its leftmost cell."""

    area: Area
    text: str

    @property
    def columns(self) -> range:
        return range(self.area.left, self.area.right + 1)


class ResultPrecedents(NamedTuple):
    """The formulas that a row's results depend on, and the constant columns that those read."""

    formulas: list[RowFormula]
    input_columns: list[int]

    @property
    def columns(self) -> list[int]:
        """The sorted numbers of all columns, with constants or formulas."""
        formula_columns = (column for formula in self.formulas for column in formula.columns)
        return sorted({*self.input_columns, *formula_columns})


def list_row_formulas(roles: Roles) -> list[RowFormula]:
    """List the formulas of the first data row, from left to right."""
    rows = roles[RoleName.DATA_ROWS]
    first_row = rows._replace(bottom=rows.top)
    row_formulas = (
        RowFormula(area, get_formula_text(formula, area.first_cell))
        for formula in roles.workbook.sheets[rows.sheet].formulas
        if (area := formula.area.intersect(first_row))
    )
    return sorted(row_formulas, key=lambda formula: formula.area)


def check_uniform_columns(roles: Roles) -> None:
    """Check that each column of the data rows is all constants, or one formula filled down."""
    rows = roles[RoleName.DATA_ROWS]
    first_row_keys = {
        column: compute_r1c1_key(row_formula.text, rows.top, row_formula.area.left)
        for row_formula in list_row_formulas(roles)
        for column in row_formula.columns
    }
    # For each column with any formula, the number of leading rows that agree with the first.
    uniform_row_counts = dict.fromkeys(first_row_keys, 0)
    formulas = roles.workbook.sheets[rows.sheet].formulas
    for formula in sorted(formulas, key=lambda formula: formula.area):
        area = formula.area.intersect(rows)
        if not area:
            continue
        key = compute_r1c1_key(formula.text, formula.origin.row, formula.origin.column)
        row_offset = area.top - rows.top
        for column in range(area.left, area.right + 1):
            if first_row_keys.get(column) == key and row_offset == uniform_row_counts[column]:
                uniform_row_counts[column] += area.shape[0]
            uniform_row_counts.setdefault(column, row_offset)
    for column, row_count in uniform_row_counts.items():
        if row_count < rows.shape[0]:
            first_cell = Cell(rows.sheet, rows.top, column)
            raise SheetmlError(
                f"{first_cell._replace(row=rows.top + row_count)} differs from "
                f"{first_cell.address} at the top of its column, and every data row must have the "
                "same formula. Fill the right one down the whole column."
            )


def get_result_areas(roles: Roles) -> list[Area]:
    return [area for name in _RESULT_ROLES for area in roles.get_areas(name)]


def list_result_columns(roles: Roles) -> list[int]:
    areas = get_result_areas(roles)
    return [column for area in areas for column in range(area.left, area.right + 1)]


def find_result_precedents(roles: Roles) -> ResultPrecedents:
    """Trace the result columns to their precedents in the same row, by depth-first search."""
    formula_by_column = {
        column: formula for formula in list_row_formulas(roles) for column in formula.columns
    }
    stack = list_result_columns(roles)
    visited: set[RowFormula] = set()
    input_columns = set()
    while stack:
        column = stack.pop()
        formula = formula_by_column.get(column)
        if formula is None:
            input_columns.add(column)
        elif formula not in visited:
            visited.add(formula)
            stack += _list_precedent_columns(formula)
    formulas = sorted(visited, key=lambda formula: formula.area)
    return ResultPrecedents(formulas, sorted(input_columns))


def _list_precedent_columns(formula: RowFormula) -> list[int]:
    """List the columns that `formula` reads by relative row references, which must be its row."""
    columns: list[int] = []
    for reference in find_references(formula.area.sheet, formula.text, formula.area.sheet):
        if not any(reference.get_relative_flags(is_horizontal=False)):
            continue
        if not reference.area.top == reference.area.bottom == formula.area.top:
            raise SheetmlError(
                f"{formula.area.first_cell} reads other data rows, so a row cannot be scored alone."
            )
        last_column = reference.area.right
        if any(reference.get_relative_flags(is_horizontal=True)):
            last_column += formula.area.shape[1] - 1
        columns += range(reference.area.left, last_column + 1)
    return columns


def relocate_row_formula(formula: RowFormula, column_map: dict[int, int], row: int) -> str:
    """Rewrite `formula` for `row` of another sheet, whose columns are given by `column_map`."""
    text, model_sheet = formula.text, formula.area.sheet
    sheet_prefix = f"{quote_sheet_name(model_sheet)}!"
    fragments, position = [], 0
    for reference in find_references(model_sheet, text, model_sheet):
        fragments.append(text[position : reference.start].removesuffix(sheet_prefix))
        area = reference.area
        if any(reference.get_relative_flags(is_horizontal=False)):
            left, right = column_map[area.left], column_map[area.right]
            area = Area("", row, left, row, right)
        else:
            fragments.append(sheet_prefix)
        fragments.append(reference.format_area(area))
        position = reference.end
    return "".join([*fragments, text[position:]])


def update_calculator_row(roles: Roles) -> list[Area]:
    """Copy the data rows' formulas to the one-row calculator. Returns the areas that changed."""
    if RoleName.CALCULATOR_ROW not in roles:
        return []
    row, changed_areas = roles[RoleName.CALCULATOR_ROW].top, []
    sheet = roles.workbook.sheets[roles[RoleName.DATA_ROWS].sheet]
    for formula in find_result_precedents(roles).formulas:
        area = formula.area._replace(top=row, bottom=row)
        text = translate_formula(formula.text, row - formula.area.top, 0)
        old_formula = sheet.find_formula(area.first_cell)
        if old_formula is None or get_formula_text(old_formula, area.first_cell) != text:
            sheet.set_formula(area, encode_formula(text, f"The formula in {area.first_cell}"))
            changed_areas.append(area)
    return changed_areas
