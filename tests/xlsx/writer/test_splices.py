"""Resized workbooks as openpyxl, openxml-audit and LibreOffice see them."""

import re

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from sheetml import xlsx
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.layout import find_data_range, replace_data, resize_range
from sheetml.xlsx.writer import save_document
from tests import external_validators
from tests.xlsx import raw_packages


def write_decorated_model(path):
    """Data in Model!A3:C8, with a total, a coefficient and one of everything under and around."""
    with xlsxwriter.Workbook(path) as book:
        sheet, other = book.add_worksheet("Model"), book.add_worksheet("Other")
        book.add_worksheet("Untouched").write("A1", "kept")
        money, bold = book.add_format({"num_format": "0.00"}), book.add_format({"bold": True})
        sheet.write_rich_string("A1", "x", bold, "rich")
        for row in range(3, 9):
            style = book.add_format({"bottom": 1}) if row == 8 else money
            sheet.write_row(f"A{row}", [f"secret{row}", row, row**2], style)
            sheet.set_row(row - 1, 21)
        columns = [{"header": name} for name in ("name", "x", "y")]
        columns.append(
            {"header": "square", "formula": "=(Rows[@[y]]-$B$12*Rows[@[x]])^2", "format": money}
        )
        sheet.add_table("A2:D8", {"name": "Rows", "columns": columns})
        sheet.write("D9", "=SUM(D3:D8)", bold)
        sheet.write("B12", 2)
        sheet.set_row(12, 42)
        sheet.set_row(13, None, None, {"hidden": True})
        sheet.merge_range("A11:C11", "Coefficients")
        sheet.write_comment("B12", "slope")
        sheet.write_comment("B3", "first")
        sheet.write_url("C12", "internal:Model!D9")
        rule = {"type": "formula", "criteria": "=B3>$B$12", "format": bold}
        sheet.conditional_format("B3:C8", rule)
        sheet.conditional_format("D3:D8", {"type": "data_bar", "data_bar_2010": True})
        sheet.data_validation("B12", {"validate": "list", "source": "=$B$3:$B$8"})
        sheet.add_sparkline("D12", {"range": "Model!C3:C8"})
        sheet.print_area("A1:D12")
        chart = book.add_chart({"type": "scatter"})
        chart.add_series({"categories": "=Model!$B$3:$B$8", "values": "=Model!$C$3:$C$8"})
        sheet.insert_chart("A16", chart)
        other.write("A1", "=Model!D9/COUNT(Model!C3:C8)")
        other.data_validation("A2", {"validate": "list", "source": "=Model!$A$3:$A$8"})
    return path


def write_resized_model(directory, row_count):
    document = xlsx.read_document(write_decorated_model(directory / "old.xlsx"))
    book = document.workbook
    data = find_data_range(
        Calculator(book), [Area("Model", 9, 4, 9, 4)], [Area("Model", 12, 2, 12, 2)]
    )
    x = np.arange(row_count) + 0.5
    replace_data(
        book,
        data,
        [Values.from_scalars(f"<n{n}>" for n in range(row_count)), Values(x), Values(3 * x)],
    )
    Calculator(book).calculate()
    save_document(document, directory / "new.xlsx")
    return directory / "new.xlsx"


@pytest.mark.parametrize("row_count", [3, 6, 40])
def test_all_references_are_updated(tmp_path, row_count, chunking):
    path, end = write_resized_model(tmp_path, row_count), row_count + 2
    book = openpyxl.load_workbook(path, rich_text=True)
    sheet, coefficient_address = book["Model"], f"B{end + 4}"
    assert sheet[f"D{end + 1}"].value == f"=SUM(D3:D{end})"
    assert sheet[f"D{end + 1}"].font.b
    assert {sheet[f"B{row}"].number_format for row in range(3, end)} == {"0.00"}
    assert [sheet[f"B{row}"].border.bottom.style for row in (end - 1, end)] == [None, "thin"]
    assert {sheet.row_dimensions[row].height for row in range(3, end + 1)} == {21}
    assert sheet.row_dimensions[end + 5].height == 42
    assert sheet.row_dimensions[end + 6].hidden
    assert sheet["A1"].value[1].font.b
    assert str(sheet.merged_cells) == f"A{end + 3}:C{end + 3}"
    assert (sheet[coefficient_address].comment.text, sheet["B3"].comment) == ("slope", None)
    assert sheet[f"C{end + 4}"].hyperlink.location == f"Model!D{end + 1}"
    rules = {
        str(formatting.sqref): formatting.rules[0].formula
        for formatting in sheet.conditional_formatting
    }
    assert rules == {f"B3:C{end}": [f"B3>$B${end + 4}"], f"D3:D{end}": []}
    (check,) = sheet.data_validations.dataValidation
    assert (str(check.sqref), check.formula1) == (coefficient_address, f"$B$3:$B${end}")
    table = sheet.tables["Rows"]
    assert table.ref == table.autoFilter.ref == f"A2:D{end}"
    assert f"$B${end + 4}" in table.tableColumns[3].calculatedColumnFormula.attr_text
    assert sheet.print_area == f"'Model'!$A$1:$D${end + 4}"
    (chart,) = sheet._charts
    assert (chart.anchor._from.row, chart.anchor.to.row) == (end + 7, end + 21)
    plotted = chart.series[0].yVal.numRef
    assert plotted.f == f"Model!$C$3:$C${end}"
    assert [float(point.v) for point in plotted.numCache.pt] == [
        3 * n + 1.5 for n in range(row_count)
    ]
    assert book["Other"]["A1"].value == f"=Model!D{end + 1}/COUNT(Model!C3:C{end})"
    assert book["Other"].data_validations.dataValidation[0].formula1 == f"Model!$A$3:$A${end}"

    old, new = raw_packages.read_parts(tmp_path / "old.xlsx"), raw_packages.read_parts(path)
    assert f"Model!C3:C{end}</xm:f><xm:sqref>D{end + 4}<".encode() in new[raw_packages.SHEET_PART]
    rows = re.findall(rb"<x:Row>(\d+)", new["xl/drawings/vmlDrawing1.vml"])
    assert list(map(int, rows)) == [end + 3]
    for part in ("xl/worksheets/sheet3.xml", "xl/styles.xml", "xl/theme/theme1.xml"):
        assert new[part] == old[part]
    assert not any(b"secret" in content for content in new.values())


def test_resized_file_is_valid_and_recalculates(tmp_path):
    path = write_resized_model(tmp_path, 40)
    assert external_validators.list_validation_errors(
        path
    ) == external_validators.list_validation_errors(tmp_path / "old.xlsx")
    (tmp_path / "office").mkdir()
    for saved in (
        path,
        *external_validators.recalculate_with_libreoffice([path], tmp_path / "office"),
    ):
        mean = openpyxl.load_workbook(saved, data_only=True)["Other"]["A1"].value
        assert mean == pytest.approx(np.mean((np.arange(40) + 0.5) ** 2), rel=1e-12)


def test_columns_bring_their_widths_and_a_table_its_names(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "old.xlsx") as book:
        sheet = book.add_worksheet("S")
        sheet.add_table("A1:C3", {"name": "T", "data": [[1, 2, 3]] * 2})
        sheet.set_column("B:B", 30)
        sheet.set_column("E:E", 5)
        sheet.write("E1", "=SUM(A2:C3)")
    document = xlsx.read_document(tmp_path / "old.xlsx")
    resize_range(document.workbook, Area("S", 1, 1, 3, 3), 5, is_horizontal=True)
    Calculator(document.workbook).calculate()
    save_document(document, path := tmp_path / "new.xlsx")
    sheet = openpyxl.load_workbook(path, data_only=True)["S"]
    widths = [
        (dimension.min, dimension.max, int(dimension.width))
        for dimension in sheet.column_dimensions.values()
    ]
    assert widths == [(2, 4, 30), (7, 7, 5)]
    assert sheet.tables["T"].column_names == [cell.value for cell in sheet[1][:5]]
    assert sheet["G1"].value == 20
    assert not external_validators.list_validation_errors(path)
    document.workbook.sheets["S"].set_values(
        Area("S", 1, 1, 1, 1), Values.from_scalars(["new"]).reshape(1, 1)
    )
    with pytest.raises(SheetmlError, match="header of the table T"):
        save_document(document, path)


def test_a_copied_sheet_has_the_formats_and_its_own_formulas(tmp_path):
    document = xlsx.read_document(write_decorated_model(tmp_path / "old.xlsx"))
    book = document.workbook
    copy = book.copy_sheet("Model", "New cases")
    copy.set_formula(Area(copy.name, 3, 4, 8, 4), "B3*Model!$B$12")
    resize_range(book, Area(copy.name, 3, 1, 8, 4), 8)
    Calculator(book).calculate()
    save_document(document, path := tmp_path / "new.xlsx")
    saved = openpyxl.load_workbook(path, data_only=True)
    sheet = saved["New cases"]
    assert (sheet["D11"].value, sheet["D9"].number_format) == (2 * (33 + 7 + 7), "0.00")
    assert not sheet.tables and not sheet._charts and not sheet.sheet_view.tabSelected
    assert saved["Model"].tables["Rows"].ref == "A2:D8"
    assert external_validators.list_validation_errors(
        path
    ) == external_validators.list_validation_errors(tmp_path / "old.xlsx")


def test_data_tables_and_dynamic_arrays_keep_their_attributes(tmp_path):
    rows = (
        '<row r="1"><c r="A1"><v>1</v></c></row><row r="2"><c r="A2"><v>2</v></c></row>'
        '<row r="4"><c r="A4"><v>3</v></c><c r="B4"><f>SUM(A1:A2)*A6</f></c></row>'
        '<row r="5"><c r="A5"><v>10</v></c>'
        '<c r="B5"><f t="dataTable" ref="B5" dt2D="0" dtr="0" r1="A6"/></c></row>'
        '<row r="6"><c r="A6"><v>1</v></c><c r="B6" cm="1"><f t="array" ref="B6">A6</f></c></row>'
    )
    document = xlsx.read_document(raw_packages.build_package(tmp_path, rows))
    resize_range(document.workbook, Area("S", 1, 1, 2, 1), 3)
    Calculator(document.workbook).calculate()
    save_document(document, tmp_path / "new.xlsx")
    xml = raw_packages.read_parts(tmp_path / "new.xlsx")[raw_packages.SHEET_PART]
    assert b'<f t="dataTable" ref="B6" dt2D="0" dtr="0" r1="A7"/><v>50</v>' in xml
    assert b'<c r="B7" cm="1"><f t="array" ref="B7">A7</f>' in xml


def test_a_sheet_with_prefixes_is_rewritten_in_its_namespace(tmp_path):
    cells = '<x:row r="1"><x:c r="A1"><x:v>4</x:v></x:c></x:row>'
    sheet_data = f"<x:sheetData>{cells}</x:sheetData>"
    xml = f'<x:worksheet xmlns:x="{raw_packages.MAIN_NAMESPACE}">{sheet_data}</x:worksheet>'
    document = xlsx.read_document(raw_packages.build_package(tmp_path, sheet_xml=xml))
    document.workbook.sheets["S"].set_formula(Area("S", 2, 1, 3, 2), "A1+1")
    Calculator(document.workbook).calculate()
    save_document(document, tmp_path / "new.xlsx")
    saved = openpyxl.load_workbook(tmp_path / "new.xlsx", data_only=True)["S"]
    assert list(saved.values) == [(4, None), (5, 1), (6, 2)]
