"""What a file says about calculation beyond its formulas' text."""

import openpyxl
import pytest

import sheetml
from sheetml import xlsx
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    SHEET_PART,
    build_package,
    get_values_by_address,
    read_parts,
    read_test_sheet,
)

SPILL = (
    '<row r="1"><c r="A1"><v>2</v></c>'
    '<c r="B1" cm="1" t="str"><f t="array" ref="B1:B2">"n"&amp;_xlfn.SEQUENCE(A1)</f><v>n1</v></c>'
    '<c r="C1"><f>ROWS(_xlfn.ANCHORARRAY(B1))</f><v>2</v></c></row>'
    '<row r="2"><c r="B2" t="str"><f ca="1"/><v>n2</v></c></row>'
)


@pytest.mark.parametrize(
    ("entries", "ref", "expected"),
    [
        ({"A1": 3}, "B1:B3", {"A1": 3, "B1": "n1", "B2": "n2", "B3": "n3", "C1": 3}),
        ({"A1": 1}, "B1", {"A1": 1, "B1": "n1", "C1": 1}),
        ({"B2": 5}, "B1", {"A1": 2, "B1": "#VALUE!", "B2": 5, "C1": 1}),
    ],
)
def test_a_dynamic_array_is_saved_at_its_new_size(tmp_path, entries, ref, expected):
    out = sheetml.calc(
        build_package(tmp_path, SPILL), set=entries, output=tmp_path / "out.xlsx"
    ).output
    cells = openpyxl.load_workbook(out, data_only=True)["S"]
    assert {c.coordinate: c.value for row in cells for c in row if c.value is not None} == expected
    assert openpyxl.load_workbook(out)["S"]["B1"].value.ref == ref
    assert b'cm="1"' in read_parts(out)[SHEET_PART]
    assert (b'<f ca="1"/>' in read_parts(out)[SHEET_PART]) == (ref != "B1")


def test_merged_cells_block_a_spill(tmp_path):
    merged = '<mergeCells><mergeCell ref="B3:C3"/></mergeCells>'
    sheet = (
        f'<worksheet xmlns="{MAIN_NAMESPACE}"><sheetData>{SPILL}</sheetData>{merged}</worksheet>'
    )
    book = sheetml.load(build_package(tmp_path, sheet_xml=sheet))
    book["A1"] = 3
    assert str(book["B1"]) == "#SPILL!"


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ('dt2D="1" dtr="1" r1="E7" r2="B7"', "TABLE(E7,B7)"),
        ('dt2D="0" dtr="1" r1="E7"', "TABLE(E7,)"),
        ('r1="E7"', "TABLE(,E7)"),
        ('del1="1" r1="E7"', "TABLE(,#REF!)"),
    ],
)
def test_the_input_cells_of_a_data_table(tmp_path, attributes, text):
    rows = f'<row r="2"><c r="B2"><f t="dataTable" ref="B2:C3" {attributes}/></c></row>'
    assert read_test_sheet(build_package(tmp_path, rows)).formulas[0].text == text


@pytest.mark.parametrize(("choice", "total"), [("", 3), ('<filters blank="1"/>', 1)])
def test_hidden_rows_count_unless_a_filter_hid_them(tmp_path, choice, total):
    sheet = (
        f'<worksheet xmlns="{MAIN_NAMESPACE}"><sheetData><row r="1"><c r="A1"><v>1</v></c>'
        '<c r="B1"><f>SUBTOTAL(9,A1:A2)</f></c></row>'
        '<row r="2" hidden="1"><c r="A2"><v>2</v></c></row></sheetData>'
        f'<autoFilter ref="A1:A2"><filterColumn colId="0">{choice}</filterColumn></autoFilter>'
        "</worksheet>"
    )
    assert sheetml.load(build_package(tmp_path, sheet_xml=sheet))["B1"] == total


def test_the_count_of_iterations(tmp_path):
    rows = '<row r="1"><c r="A1"><f>A1+1</f><v>10</v></c></row>'
    assert (
        sheetml.load(
            build_package(tmp_path, rows, after_sheets='<calcPr iterate="1" iterateCount="7"/>')
        )["A1"]
        == 17
    )


def test_newer_errors(tmp_path):
    path = build_package(
        tmp_path,
        '<row r="1"><c r="A1" t="e" vm="1"><v>#VALUE!</v></c></row>',
        sheetMetadata='<metadata><futureMetadata name="XLRICHVALUE"><bk><rvb i="0"/></bk>'
        '</futureMetadata><valueMetadata><bk><rc t="1" v="0"/></bk></valueMetadata></metadata>',
        rdRichValue='<rvData><rv s="0"><v>0</v><v>13</v></rv></rvData>',
        rdRichValueStructure='<all><s t="_error"><k n="subType"/><k n="errorType"/></s></all>',
    )
    assert (
        str(get_values_by_address(xlsx.read_document(path).workbook.sheets["S"])["A1"]) == "#CALC!"
    )
