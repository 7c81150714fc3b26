"""Hidden columns and sheets are known in memory."""

import xlsxwriter

from sheetml.grid import Cell
from sheetml.xlsx import read_document


def test_hidden_columns_and_sheets_are_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "hidden.xlsx") as file:
        sheet = file.add_worksheet("Visible")
        sheet.set_column("B:C", None, None, {"hidden": True})
        sheet.set_column("D:D", 0.5)
        sheet.set_column("F:F", 0)
        file.add_worksheet("Hidden").hide()
        file.add_worksheet("VeryHidden").very_hidden()
    workbook = read_document(tmp_path / "hidden.xlsx").workbook
    assert workbook.sheets["Visible"].hidden_columns == {2, 3, 6}
    assert [sheet.is_hidden for sheet in workbook.sheets.values()] == [False, True, True]
    cells = [Cell("Visible", 1, 1), Cell("Visible", 9, 2), Cell("Hidden", 1, 1)]
    assert list(map(workbook.is_hidden, cells)) == [False, True, True]
