"""A workbook saved without some of its sheets."""

import openpyxl
import xlsxwriter

from sheetml import xlsx
from sheetml.engine import Calculator
from sheetml.layout import remove_sheets
from sheetml.xlsx.writer import NewCell, NewSheet, save_document
from tests import external_validators
from tests.xlsx import raw_packages


def write_workbook(path):
    with xlsxwriter.Workbook(path) as book:
        private, public = book.add_worksheet("MARKER's rows"), book.add_worksheet("Public")
        rows = [[f"MARKER{index}", 987650 + index] for index in range(4)]
        private.add_table("A1:B5", {"name": "MARKERS", "data": rows})
        private.write_comment("A2", "MARKER note")
        private.write_url("D1", "mailto:MARKER@example.com")
        private.print_area("A1:B5")
        source = "='MARKER''s rows'!$B$2:$B$5"
        for sheet in (private, public):
            chart = book.add_chart({"type": "line"})
            chart.add_series({"values": source})
            sheet.insert_chart("F1", chart)
        book.define_name("MARKER_range", source)
        book.define_name("used", source)
        book.define_name("Public!rate", "=Public!$A$1")
        public.write_column("A1", [2, "=rate*3", source, "=SUM(MARKERS[Column2])", "=SUM(used)"])
        public.data_validation("B1", {"validate": "list", "source": source})
    return path


def test_a_removed_sheet_leaves_nothing_in_the_package(tmp_path):
    document = xlsx.read_document(write_workbook(tmp_path / "in.xlsx"))
    broken_areas = remove_sheets(document.workbook, ["MARKER's rows"])
    Calculator(document.workbook).calculate()
    save_document(document, output := tmp_path / "out.xlsx")
    assert [area.address for area in broken_areas] == ["A3", "A4", "A5"]
    parts = raw_packages.read_parts(output)
    assert [name for name, xml in parts.items() if b"MARKER" in xml or b"98765" in xml] == []
    assert external_validators.list_validation_errors(output) == []
    book = openpyxl.load_workbook(output, data_only=True)
    assert book.sheetnames == ["Public"]
    assert [cell.value for cell in book.active["A"]] == [2, 6, "#REF!", "#REF!", "#REF!"]
    assert list(book.active.defined_names) == ["rate"]


def test_all_sheets_can_be_replaced_by_a_new_one(tmp_path):
    document = xlsx.read_document(write_workbook(tmp_path / "in.xlsx"))
    remove_sheets(document.workbook, list(document.workbook.sheets))
    save_document(
        document,
        output := tmp_path / "out.xlsx",
        new_sheets=[NewSheet("New", {(1, 1): NewCell(1.0)})],
    )
    assert external_validators.list_validation_errors(output) == []
    assert openpyxl.load_workbook(output).active.title == "New"
    assert not any(b"MARKER" in xml for xml in raw_packages.read_parts(output).values())
