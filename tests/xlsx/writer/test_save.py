import errno
import os

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from sheetml import xlsx
from sheetml.errors import SheetmlError
from sheetml.grid import Area, DefinedName, ErrorValue, Kind, Values, format_column
from sheetml.xlsx.writer import save_document
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    SHEET_PART,
    build_package,
    build_rows_xml,
    build_worksheet_xml,
    get_values_by_address,
    read_parts,
    read_test_sheet,
    set_cell_value,
)

POSITIONS = st.tuples(st.integers(1, 9), st.integers(1, 4))
VALUES = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from([True, False, None, ErrorValue("#DIV/0!"), "=1+1"]),
    st.text('a <&"\né😀', min_size=1, max_size=5),
)
OLD_CELLS = st.sampled_from(
    [
        "/>",
        ' s="0" />',
        ' t="n"><v>1</v></c>',
        ' t="str" s="0"><f>"a"</f><v>a</v></c>',
        "><f>1+1</f></c>",
        ' t="inlineStr"><is><t>b</t></is></c>',
        ' t="e" vm="1"><v>#VALUE!</v></c>',
    ]
)


def save_copy(document, **options):
    save_document(document, out := document.path.with_name("out.xlsx"), **options)
    return out


def open_document(path):
    document = xlsx.read_document(path)
    return document, document.workbook.sheets["S"]


@settings(max_examples=60)
@given(
    old=st.dictionaries(POSITIONS, OLD_CELLS, max_size=20),
    empty_rows=st.sets(st.integers(1, 9)),
    new=st.dictionaries(POSITIONS, st.tuples(VALUES, st.booleans())),
)
def test_openpyxl_sees_every_change(tmp_path, chunking, old, empty_rows, new):
    rows = dict.fromkeys(empty_rows, "")
    for (row, column), cell_xml in sorted(old.items()):
        rows[row] = rows.get(row, "") + f'<c r="{format_column(column)}{row}"{cell_xml}'
    xml = "".join(
        f'<row r="{row}" spans="1:2"' + (f">{inner}</row>" if inner else "/>")
        for row, inner in sorted(rows.items())
    )
    document, sheet = open_document(
        build_package(tmp_path, sheet_xml=build_worksheet_xml(xml, '<dimension ref="A1:D9"/>'))
    )
    formulas = {position for position, cell_xml in old.items() if "<f>" in cell_xml}
    for (row, column), (value, overwrite_formula) in new.items():
        set_cell_value(sheet, f"{format_column(column)}{row}", value, overwrite_formula)
        formulas -= {(row, column)} if overwrite_formula else set()
    out = save_copy(document)
    # In read-only mode, openpyxl relies on rows and cells being in order.
    book = openpyxl.load_workbook(out, read_only=True, data_only=True)
    actual = {c.coordinate: c.value for row in book["S"] for c in row if c.value is not None}
    book.close()
    expected = get_values_by_address(sheet)
    assert actual == {
        address: str(v) if isinstance(v, ErrorValue) else v for address, v in expected.items()
    }
    assert get_values_by_address(reloaded := read_test_sheet(out)) == expected
    assert {cell[1:] for block in reloaded.formulas for cell in block.area.iter_cells()} == formulas


def test_only_the_changed_value_differs(tmp_path):
    rows = '<row r="1"><c r="A1" s="0"><v>1.50</v></c><c r="B1"><f>A1</f><v>9</v></c></row>'
    document, sheet = open_document(path := build_package(tmp_path, rows))
    assert read_parts(save_copy(document)) == read_parts(path)
    set_cell_value(sheet, "B1", 1.5)
    first = save_copy(document).read_bytes()
    expected = read_parts(path) | {
        SHEET_PART: build_worksheet_xml(rows.replace("9", "1.5")).encode()
    }
    assert read_parts(out := save_copy(document)) == expected
    assert out.read_bytes() == first


@pytest.mark.parametrize("text", ["\0\x1b\r\n", "_x0041_", "_x0041\1", " a ", "", "\uffff"])
@pytest.mark.parametrize("overwrite_formula", [True, False])
def test_control_characters_round_trip(tmp_path, text, overwrite_formula):
    document, sheet = open_document(build_package(tmp_path, build_rows_xml({(1, 1): "<f>B1</f>"})))
    set_cell_value(sheet, "A1", text, overwrite_formula)
    etree.fromstring(read_parts(out := save_copy(document))[SHEET_PART])
    assert get_values_by_address(read_test_sheet(out)) == {"A1": text}


def test_values_that_a_file_cannot_hold(tmp_path):
    document, sheet = open_document(build_package(tmp_path))
    sheet.cells.write(Area("S", 1, 1, 1, 2), Values(np.array([[np.nan, -np.inf]])))
    set_cell_value(sheet, "C1", ErrorValue("#SPILL!"))
    assert list(map(str, get_values_by_address(read_test_sheet(save_copy(document))).values())) == [
        *("#NUM!", "#NUM!", "#VALUE!")
    ]
    set_cell_value(sheet, "A1", "x" * 40_000)
    with pytest.raises(SheetmlError, match="32,767"):
        save_copy(document)


def test_an_unknown_result_is_left_to_excel(tmp_path):
    rows = '<row r="1"><c r="A1" t="e" vm="1"><f>MACRO()</f><v>#VALUE!</v></c></row>'
    document, sheet = open_document(build_package(tmp_path, rows, after_sheets="<extLst/>"))
    unknown = Values(np.full((1, 1), np.nan), np.full((1, 1), Kind.UNKNOWN, np.uint8))
    sheet.cells.write(Area("S", 1, 1, 1, 1), unknown)
    parts = read_parts(save_copy(document))
    assert b'<c r="A1"><f>MACRO()</f></c>' in parts[SHEET_PART]
    assert b'</sheets><calcPr fullCalcOnLoad="1"/><extLst/>' in parts["xl/workbook.xml"]


def test_new_cells_take_the_style_of_their_row_or_column(tmp_path):
    before = '<dimension ref="C1"/><cols><col min="2" max="2" style="4"/>'
    before += '<col min="3" max="16384" style="5"/></cols>'
    rows = '<row r="1"><c r="C1"><v>1</v></c></row><row r="2" s="7" customFormat="1"/>'
    document, sheet = open_document(
        build_package(tmp_path, sheet_xml=build_worksheet_xml(rows, before))
    )
    for address in ("A1", "B1", "B2", "C3", "Z3"):
        set_cell_value(sheet, address, 2.0)
    root = etree.fromstring(read_parts(save_copy(document))[SHEET_PART])
    styles = {cell.get("r"): cell.get("s") for cell in root.iter("{*}c")}
    assert styles == {"A1": None, "B1": "4", "C1": None, "B2": "7", "C3": "5", "Z3": None}
    assert root[0].get("ref") == "A1:Z3"


def test_shared_formula_survives_deletion_of_its_master(tmp_path, chunking):
    cells = {(row, 2): '<f t="shared" si="0"/><v>1</v>' for row in range(2, 30)}
    cells[1, 2] = '<f t="shared" ref="B1:B29" si="0">A1&lt;$A$1</f><v>1</v>'
    chain = f'<calcChain xmlns="{MAIN_NAMESPACE}"><c r="B1" i="1"/></calcChain>'
    document, sheet = open_document(build_package(tmp_path, build_rows_xml(cells), calcChain=chain))
    set_cell_value(sheet, "B1", 1.0, overwrite_formula=True)
    column = openpyxl.load_workbook(out := save_copy(document))["S"]["B"]
    assert [cell.value for cell in column] == [1, *(f"=A{row}<$A$1" for row in range(2, 30))]
    assert not any(b"calcChain" in name.encode() + xml for name, xml in read_parts(out).items())


def test_the_cells_of_an_array_formula(tmp_path):
    rows = '<row r="1"><c r="A1" cm="1"><f t="array" ref="A1:A2">B1:B2</f></c></row>'
    document, sheet = open_document(build_package(tmp_path, rows))
    set_cell_value(sheet, "A1:A2", "a")
    assert b'<c r="A2" t="str"><v>a</v></c>' in read_parts(save_copy(document))[SHEET_PART]
    set_cell_value(sheet, "A1:A2", 3.0, overwrite_formula=True)
    assert b'<c r="A1"><v>3</v></c>' in read_parts(save_copy(document))[SHEET_PART]


def test_a_sheet_with_prefixes_stays_in_its_namespace(tmp_path):
    sheet_data = '<x:sheetData><x:row r="1"/></x:sheetData>'
    xml = f'<x:worksheet xmlns:x="{MAIN_NAMESPACE}">{sheet_data}</x:worksheet>'
    document, sheet = open_document(build_package(tmp_path, sheet_xml=xml))
    set_cell_value(sheet, "A1", 3.0)
    assert openpyxl.load_workbook(save_copy(document))["S"]["A1"].value == 3


def test_names_are_added_replaced_and_removed(tmp_path):
    retained_name = '<definedName name="kept" comment="mine">1</definedName>'
    old = retained_name + '<definedName name="old">2</definedName>'
    old += '<definedName name="gone">3</definedName>'
    document, _ = open_document(
        build_package(tmp_path, after_sheets=f"<definedNames>{old}</definedNames>")
    )
    workbook = document.workbook
    del workbook.names[None, "gone"]
    workbook.define_name(DefinedName("old", "S!$A$1"))
    workbook.define_name(DefinedName("solver_typ", "1", "S", is_hidden=True))
    assert xlsx.read_document(out := save_copy(document)).workbook.names == workbook.names
    assert retained_name.encode() in read_parts(out)["xl/workbook.xml"]


def test_a_table_header_is_not_renamed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("S").add_table("A1:B3")
    document, sheet = open_document(path)
    set_cell_value(sheet, "B1", "Price")
    with pytest.raises(SheetmlError, match="S!B1 is a header"):
        save_copy(document)


@pytest.mark.parametrize(
    ("name", "cause"), [("out.xlsm", "Name it out.xlsx"), ("none/out.xlsx", "does not exist")]
)
def test_outputs_that_cannot_be_written(tmp_path, name, cause):
    with pytest.raises(SheetmlError, match=cause):
        save_document(xlsx.read_document(build_package(tmp_path)), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["book.xlsx"]


@pytest.mark.parametrize(
    ("function_name", "error_number", "cause"),
    [("os.fsync", errno.ENOSPC, "no space"), ("os.replace", errno.EACCES, "open in Excel")],
)
def test_failed_write_changes_no_file(tmp_path, monkeypatch, function_name, error_number, cause):
    def fail(*_):
        raise OSError(error_number, os.strerror(error_number))

    document, sheet = open_document(path := build_package(tmp_path))
    before = path.read_bytes()
    set_cell_value(sheet, "A1", 1.0)
    monkeypatch.setattr(function_name, fail)
    with pytest.raises(SheetmlError, match=cause):
        save_document(document, path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_permissions_are_kept(tmp_path):
    document, _ = open_document(path := build_package(tmp_path))
    assert save_copy(document).stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    save_document(document, path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_overwritten_text_is_erased_from_the_shared_strings(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "names.xlsx") as workbook:
        workbook.add_worksheet("S").write_column(0, 0, ["Secret", "Kept", "Kept", 1])
    document = xlsx.read_document(path)
    document.workbook.sheets["S"].set_values(Area("S", 1, 1, 2, 1), Values.full((2, 1), None))
    save_document(document, output := tmp_path / "out.xlsx")
    assert not any(b"Secret" in part for part in read_parts(output).values())
    assert [cell.value for cell in openpyxl.load_workbook(output)["S"]["A"]] == [
        None,
        None,
        "Kept",
        1,
    ]
