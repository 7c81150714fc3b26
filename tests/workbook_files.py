"""Workbook files for the tests of the calls and commands, made and read by openpyxl."""

from pathlib import Path

import openpyxl
from openpyxl.workbook.defined_name import DefinedName

WORKBOOKS = Path(__file__).parent.parent / "workbooks"

# Least squares gives an intercept of 0.05 and a slope of 1.99, with a sum of squares of 0.027.
LINE = {
    "A1": "Intercept",
    "B1": 0,
    "A2": "Slope",
    "B2": 0,
    "A3": "SSE",
    "B3": "=SUM(C6:C10)",
    "A5": "x",
    "B5": "y",
    "C5": "Squared error",
    **{f"A{row}": row - 5 for row in range(6, 11)},
    **{f"B{row}": y for row, y in enumerate([2.1, 4, 5.9, 8.1, 10], 6)},
    **{f"C{row}": f"=(B{row}-($B$1+$B$2*A{row}))^2" for row in range(6, 11)},
}
LINE_MODEL = {"opt": "{}!$B$3", "adj": "{}!$B$1:$B$2", "typ": "2", "neg": "2"}


def write_workbook(path, sheets, models=None):
    """`sheets` is {name: {address: content}}, and `models` {sheet: {Solver's name: text}}."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for address, content in cells.items():
            sheet[address] = content
        for solver_name, text in (models or {}).get(name, {}).items():
            quoted = "'" + name.replace("'", "''") + "'"
            sheet.defined_names.add(
                DefinedName(f"solver_{solver_name}", attr_text=text.format(quoted))
            )
    book.save(path)
    return path


def write_line_fit(path, model=LINE_MODEL, **cells):
    return write_workbook(path, {"S": {**LINE, **cells}}, {"S": model or {}})


def load_cached_values(path):
    """The workbook with the values that its formula cells hold."""
    return openpyxl.load_workbook(path, data_only=True)


def list_rows(sheet):
    """The rows that hold anything, without their empty cells."""
    compact_rows = ([value for value in row if value not in (None, "")] for row in sheet.values)
    return [row for row in compact_rows if row]
