"""Workbooks that a user has edited."""

from sheetml.engine import parse_areas
from tests.in_memory_workbooks import build_workbook


def build_edited_workbook(cells, names, changes):
    """Build a workbook of `cells`, and enter `changes` over them as in Excel."""
    workbook, changed = build_workbook(cells, names), build_workbook(changes)
    sheet = workbook.sheets["S"]
    for address in changes:
        (area,) = parse_areas(workbook, address, "S")
        sheet.set_values(area, changed.read(area))
    sheet.formulas += changed.sheets["S"].formulas
    return workbook
