"""Write the calculator of a format 2 template: one new case, scored by the data rows' formulas."""

from collections.abc import Iterable

import numpy as np

from sheetml.formula import encode_formula
from sheetml.grid import Area, Cell, Kind, Values
from sheetml.layout import resize_range
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.build.feature_encoding import format_absolute
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles, get_column_area, get_item_area, write_role_values
from sheetml.modeling.row_formulas import (
    find_result_precedents,
    list_result_columns,
    relocate_row_formula,
    update_calculator_row,
)
from sheetml.modeling.template_state import allows_missing_values, list_categorical_inputs
from sheetml.stats.evaluation.predictions import are_filled

# The zero-based columns of the tables of inputs and outputs.
_NAME, _VALUE, _CHECK = range(3)
_MAX_EXAMPLE_CANDIDATES = 1000


def initialize_calculator(roles: Roles) -> None:
    """Write the calculator, in either template format, with a data row's inputs as its example."""
    update_calculator_row(roles)
    if RoleName.CALCULATOR_STEPS in roles:
        _write_calculator_sheet(roles)
    elif RoleName.CALCULATOR_ROW in roles:
        rows, calculator_row = roles[RoleName.DATA_ROWS], roles[RoleName.CALCULATOR_ROW].top
        for column in find_result_precedents(roles).input_columns:
            value = roles.workbook.read(Cell(rows.sheet, rows.top, column).area)
            write_role_values(roles, Cell(rows.sheet, calculator_row, column).area, value)


def update_calculator(roles: Roles) -> list[Area]:
    """Copy the data rows' formulas to the calculator. Returns the areas that changed."""
    if RoleName.CALCULATOR_STEPS not in roles:
        return update_calculator_row(roles)
    precedents = find_result_precedents(roles)
    sizes = max(1, len(precedents.input_columns)), len(precedents.columns)
    inputs_area, steps_area = roles[RoleName.CALCULATOR_INPUTS], roles[RoleName.CALCULATOR_STEPS]
    if sizes != (inputs_area.shape[0], steps_area.shape[1]):
        return [_write_calculator_sheet(roles)]
    return _write_formulas(roles, _build_step_formulas(roles))


def _write_calculator_sheet(roles: Roles) -> Area:
    """Resize and fill the three tables. Returns the area of the steps."""
    precedents = find_result_precedents(roles)
    lengths = {
        RoleName.CALCULATOR_INPUTS: max(1, len(precedents.input_columns)),
        RoleName.CALCULATOR_OUTPUTS: len(_list_output_columns(roles)),
        RoleName.CALCULATOR_STEPS: len(precedents.columns),
    }
    # Beside empty cells, a table would be resized by whole rows, and its neighbor with it.
    for role_name in lengths:
        write_role_values(roles, roles[role_name], Values.full(roles[role_name].shape, 0.0))
    for role_name, length in lengths.items():
        area, is_horizontal = roles[role_name], role_name is RoleName.CALCULATOR_STEPS
        if area.shape[is_horizontal] != length:
            index = min(length, area.shape[is_horizontal] - 1)
            resize_range(roles.workbook, area, length, is_horizontal, index)
            roles = Roles(roles.workbook)
    for role_name in lengths:
        roles.workbook.sheets[roles[role_name].sheet].clear(roles[role_name])

    formulas, inputs_area = _build_step_formulas(roles), roles[RoleName.CALCULATOR_INPUTS]
    categorical_names = list_categorical_inputs(roles)
    example_row = _find_example_row(roles, precedents.input_columns)
    for index, column in enumerate(precedents.input_columns):
        name_area, value_area, check_area = (
            get_item_area(get_column_area(inputs_area, offset), index)
            for offset in (_NAME, _VALUE, _CHECK)
        )
        data = roles[RoleName.DATA_ROWS]._replace(left=column, right=column)
        value = roles.workbook.read(Cell(data.sheet, example_row, column).area)
        write_role_values(roles, value_area, value)
        is_categorical = roles.read_headers(data)[0] in categorical_names or (
            RoleName.BINS in roles and value.dense_kinds.item() == Kind.TEXT
        )
        formulas[name_area] = format_absolute(roles.get_header_area(data), name_area.sheet)
        formulas[check_area] = _build_check_formula(roles, data, value_area, is_categorical)
    _write_formulas(roles, formulas)
    return roles[RoleName.CALCULATOR_STEPS]


def _find_example_row(roles: Roles, input_columns: Iterable[int]) -> int:
    """Find the first of the data rows with the fewest missing values in `input_columns`."""
    rows = roles[RoleName.DATA_ROWS]
    rows = rows._replace(bottom=min(rows.bottom, rows.top + _MAX_EXAMPLE_CANDIDATES - 1))
    filled_counts = np.zeros(rows.shape[0], int)
    for column in input_columns:
        values = roles.workbook.read(rows._replace(left=column, right=column))
        filled_counts += are_filled(values.reshape(-1))
    return rows.top + int(filled_counts.argmax())


def _list_output_columns(roles: Roles) -> list[int]:
    return list(dict.fromkeys(list_result_columns(roles)))


def _build_step_formulas(roles: Roles) -> dict[Area, str]:
    """Build the formulas of the steps, with their headers, and of the outputs."""
    precedents, steps_area = find_result_precedents(roles), roles[RoleName.CALCULATOR_STEPS]
    sheet_name, headers_row = steps_area.sheet, roles[RoleName.HEADERS]
    column_map = {old: new for new, old in enumerate(precedents.columns, steps_area.left)}

    def get_step_area(column: int) -> Area:
        return Cell(sheet_name, steps_area.bottom, column_map[column]).area

    def format_header(column: int) -> str:
        return format_absolute(headers_row._replace(left=column, right=column), sheet_name)

    formulas = {
        Cell(sheet_name, steps_area.top, new).area: format_header(old)
        for old, new in column_map.items()
    }
    values_area = get_column_area(roles[RoleName.CALCULATOR_INPUTS], _VALUE)
    for index, column in enumerate(precedents.input_columns):
        value = format_absolute(get_item_area(values_area, index), sheet_name)
        # A reference to an empty cell is 0, which would not count as missing.
        formulas[get_step_area(column)] = f'IF({value}="","",{value})'
    for formula in precedents.formulas:
        area = get_step_area(formula.area.left)._replace(right=column_map[formula.area.right])
        formulas[area] = relocate_row_formula(formula, column_map, steps_area.bottom)
    outputs_area = roles[RoleName.CALCULATOR_OUTPUTS]
    names_area, answers_area = (get_column_area(outputs_area, index) for index in (_NAME, _VALUE))
    for index, column in enumerate(_list_output_columns(roles)[: outputs_area.shape[0]]):
        formulas[get_item_area(names_area, index)] = format_header(column)
        answer = format_absolute(get_step_area(column), outputs_area.sheet)
        formulas[get_item_area(answers_area, index)] = answer
    return formulas


def _build_check_formula(roles: Roles, data: Area, value_area: Area, is_categorical: bool) -> str:
    """Build a formula that says what is wrong with the value of the input in the column `data`."""
    value, column, train = (
        format_absolute(area, value_area.sheet)
        for area in (value_area, data, roles[RoleName.TRAIN])
    )
    if is_categorical:
        check = f'IF(SUMPRODUCT({train}*({column}={value}))>0,"","No training row has this")'
    else:
        is_outside = f"OR({value}<MIN({column}),{value}>MAX({column}))"
        range_check = f'IF({is_outside},"Outside the range of the data","")'
        check = f'IF(ISNUMBER({value}),{range_check},"Not a number")'
    missing = "" if allows_missing_values(roles, data.left) else "Missing"
    return f'IF({value}="","{missing}",{check})'


def _write_formulas(roles: Roles, formulas: dict[Area, str]) -> list[Area]:
    """Write the `formulas` that differ from those in their cells. Returns their areas."""
    changed_areas = []
    for area, text in formulas.items():
        sheet, cell = roles.workbook.sheets[area.sheet], area.first_cell
        old_formula = sheet.find_formula(cell)
        if old_formula is None or get_formula_text(old_formula, cell) != text:
            sheet.set_formula(area, encode_formula(text, f"The formula in {cell}"))
            changed_areas.append(area)
    return changed_areas
