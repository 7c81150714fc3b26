"""Small workbooks in memory, written as {address: content}."""

import numpy as np

from sheetml.engine import Calculator, parse_areas
from sheetml.engine.options import DEFAULT_ENGINE_OPTIONS
from sheetml.formula import translate_formula
from sheetml.grid import DefinedName, ErrorValue, Formula, FormulaKind, Sheet, Values, Workbook


def build_workbook(cells, names=None, cell_by_cell=False):
    """Build a workbook whose first sheet is S.

    "=..." is filled over its range and "{=...}" is an array formula. A list gives a range's
    values row by row, and any other value fills it. Text that starts with # is an error value.
    With `cell_by_cell`, a fill becomes a separate formula in each cell.
    """
    workbook = Workbook({"S": Sheet("S")}, active_sheet="S")
    for address, content in cells.items():
        sheet_name = address.rpartition("!")[0].strip("'") or "S"
        sheet = workbook.sheets.setdefault(sheet_name, Sheet(sheet_name))
        (area,) = parse_areas(workbook, address, "S")
        if isinstance(content, str) and content.startswith("{="):
            sheet.formulas.append(Formula(area, content[2:-1], area.first_cell, FormulaKind.ARRAY))
        elif isinstance(content, str) and content.startswith("="):
            for target in [cell.area for cell in area.iter_cells()] if cell_by_cell else [area]:
                offsets = target.top - area.top, target.left - area.left
                text = translate_formula(content[1:], *offsets)
                sheet.formulas.append(Formula(target, text, target.first_cell))
        else:
            scalars = np.array(content, object).ravel().tolist()
            values = Values.from_scalars(map(to_cell_value, scalars * (area.size // len(scalars))))
            sheet.cells.write(area, values.reshape(*area.shape))
    for sheet in workbook.sheets.values():
        sheet.saved_cells = sheet.cells.copy()
    for name, text in (names or {}).items():
        workbook.define_name(DefinedName(name, text, "S" if name.startswith("solver_") else None))
    return workbook


def to_cell_value(scalar):
    return ErrorValue(scalar) if isinstance(scalar, str) and scalar.startswith("#") else scalar


def create_calculator(cells, options=DEFAULT_ENGINE_OPTIONS, **workbook_options):
    return Calculator(build_workbook(cells, **workbook_options), options)


def set_cells(calculator, address, value):
    (area,) = parse_areas(calculator.workbook, address, "S")
    calculator.set_values([(area, Values.full(area.shape, value))])


def read_cells(calculator, address):
    """Read one value or, for a range, a list of them row by row. Error values become text."""
    (area,) = parse_areas(calculator.workbook, address, "S")
    scalars = [
        str(scalar) if isinstance(scalar, ErrorValue) else scalar
        for scalar in calculator.read(area).to_scalars()
    ]
    return scalars if ":" in address else scalars[0]


def calculate_cells(cells, address, options=DEFAULT_ENGINE_OPTIONS, **workbook_options):
    return read_cells(create_calculator(cells, options, **workbook_options), address)


def evaluate_formula(formula, **cells):
    """Evaluate `formula` in ZZ1, with the other `cells` given as A1=... or A1_A3=[...]."""
    contents = {address.replace("_", ":"): content for address, content in cells.items()}
    return calculate_cells({**contents, "ZZ1": formula}, "ZZ1")


def assert_values_equal(actual, expected, rtol=1e-12, atol=1e-13):
    """Assert that two scalars or lists have the same kinds, and numbers within the tolerances."""
    actual, expected = (side if isinstance(side, list) else [side] for side in (actual, expected))
    assert len(actual) == len(expected)
    for index, (actual_value, expected_value) in enumerate(zip(actual, expected, strict=True)):
        message = f"item {index}: {actual_value!r} is not {expected_value!r}"
        is_number = isinstance(expected_value, int | float | np.number)
        if is_number and not isinstance(expected_value, bool):
            assert type(actual_value) is float, message
            assert abs(actual_value - expected_value) <= rtol * abs(expected_value) + atol, message
        else:
            assert repr(actual_value) == repr(expected_value), message
