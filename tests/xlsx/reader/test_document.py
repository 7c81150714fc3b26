import hashlib
import re

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from sheetml import xlsx
from sheetml.grid import Area, DefinedName, ErrorValue, ExcelTable, format_column
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    build_package,
    build_worksheet_xml,
    get_values_by_address,
    read_test_sheet,
)

STRINGS = f'<sst xmlns="{MAIN_NAMESPACE}"><si><t>zero</t></si><si><t>a &amp; b</t></si></sst>'
TEXTS = st.text("ab <>&\"'=/\né😀", max_size=8)


@st.composite
def draw_cell(draw):
    """A value, its cell's type, and its element."""
    text, number = draw(TEXTS), draw(st.floats(allow_nan=False, allow_infinity=False))
    integer, value = draw(st.integers(-5, 10**9)), etree.Element(f"{{{MAIN_NAMESPACE}}}v")
    expected, kind, value.text = draw(
        st.sampled_from(
            [
                (number, None, repr(number)),
                (float(integer), "n", str(integer)),
                (text, "str", text),
                (text, "inlineStr", None),
                ("a & b", "s", "1"),
                (True, "b", "1"),
                (ErrorValue("#N/A"), "e", "#N/A"),
                (None, None, None),
            ]
        )
    )
    if kind == "inlineStr":
        value = etree.Element(f"{{{MAIN_NAMESPACE}}}is")
        etree.SubElement(value, f"{{{MAIN_NAMESPACE}}}t").text = text
    return expected, kind, value


SERIALIZATIONS = {
    "plain": lambda xml: xml,
    "spaced": lambda xml: re.sub(r"(<(?:\w+:)?(?:row|c)\b)", r"\n  \1", xml).replace("/>", " />"),
    "single quotes": lambda xml: re.sub(r' (t|r)="(\w+)"', r" \1='\2'", xml),
    "spaces around equals": lambda xml: re.sub(r' t="(\w+)"', r' t = "\1"', xml),
    "comments": lambda xml: re.sub(r"(<(?:\w+:)?row )", r'<!-- <row r="1"><c> -->\1', xml),
    "UTF-16": lambda xml: ('<?xml version="1.0" encoding="UTF-16"?>' + xml).encode("utf-16"),
}


@settings(max_examples=60)
@given(
    grid=st.dictionaries(
        st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 3, 27, 16_384])),
        draw_cell(),
        max_size=15,
    ),
    prefix=st.sampled_from([None, "x"]),
    serialization=st.sampled_from(list(SERIALIZATIONS)),
    order=st.permutations("rst"),
)
def test_any_serialization_gives_the_values_that_lxml_wrote(
    tmp_path, chunking, grid, prefix, serialization, order
):
    root = etree.Element(f"{{{MAIN_NAMESPACE}}}worksheet", nsmap={prefix: MAIN_NAMESPACE})
    data, rows, expected = etree.SubElement(root, f"{{{MAIN_NAMESPACE}}}sheetData"), {}, {}
    for (row, column), (value, kind, element) in sorted(grid.items()):
        if row not in rows:
            rows[row] = etree.SubElement(data, f"{{{MAIN_NAMESPACE}}}row", r=str(row))
        attributes = {"r": f"{format_column(column)}{row}", "s": "0", "t": kind}
        ordered_attributes = {name: attributes[name] for name in order if attributes[name]}
        etree.SubElement(rows[row], f"{{{MAIN_NAMESPACE}}}c", ordered_attributes).append(element)
        if value is not None:
            expected[attributes["r"]] = value
    xml = SERIALIZATIONS[serialization](etree.tostring(root, encoding="unicode"))
    actual = get_values_by_address(
        read_test_sheet(build_package(tmp_path, sheet_xml=xml, sharedStrings=STRINGS))
    )
    assert {address: (v, type(v)) for address, v in actual.items()} == {
        address: (v, type(v)) for address, v in expected.items()
    }


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("><v>.5</v>", 0.5),
        ("><v> +1E2 </v>", 100),
        ("><v>007</v>", 7),
        ("><v>INF</v>", ErrorValue("#NUM!")),
        ("><f>1</f><v/>", None),
        (' t="str"><f>""</f><v></v>', ""),
        (' t="str"><v><![CDATA[a<b]]></v>', "a<b"),
        (' t="str"><v>a_x000D_&#10;_x005F_x0041_ &amp;lt; &#150;</v>', "a\r\n_x0041_ &lt; \x96"),
        (' t="str"><v>_xD83D__xDE00_</v>', "😀"),
        (' t="b"><v>true</v>', True),
        (' t="d"><v>2024-03-01T12:00:00Z</v>', 45352.5),
        (' t="d"><v>1900-01-01</v>', 1),
        (' t="d"><v>06:00:00</v>', 0.25),
        (
            ' t="inlineStr"><is><r><rPr><i></i></rPr><t>東</t></r><r><t>京</t></r>'
            '<rPh sb="0" eb="2"><t>とうきょう</t></rPh></is>',
            "東京",
        ),
    ],
)
def test_value_encodings(tmp_path, cell, value):
    path = build_package(tmp_path, f'<row r="1"><c r="A1"{cell}</c></row>')
    assert get_values_by_address(read_test_sheet(path)).get("A1") == value


@pytest.mark.parametrize(
    "rows",
    [
        '<row><c><v>1</v></c><c><v>2</v></c></row><row/><row><c r="B3"/><c><v>3</v></c></row>',
        '<row r="3"><c r="C3"><v>3</v></c></row>'
        + " " * 400
        + '<row r="1"><c r="B1"><v>2</v></c><c r="A1"><v>1</v></c></row>',
        '<row r="1"><c r="a1"><v>1</v></c><c r="$B$1"><v>2</v></c></row>'
        f'<y:row xmlns:y="{MAIN_NAMESPACE}" r="3"><y:c r="C3"><y:v>3</y:v></y:c></y:row>',
    ],
    ids=["no addresses", "out of order", "mixed"],
)
def test_irregular_addresses(tmp_path, chunking, rows):
    assert get_values_by_address(read_test_sheet(build_package(tmp_path, rows))) == {
        "A1": 1,
        "B1": 2,
        "C3": 3,
    }


@pytest.mark.parametrize("data", ["<sheetData/>", "<sheetData />", "<sheetData>\n</sheetData>"])
def test_an_empty_sheet(tmp_path, data):
    sheet = read_test_sheet(
        build_package(tmp_path, sheet_xml=f'<worksheet xmlns="{MAIN_NAMESPACE}">{data}</worksheet>')
    )
    assert (sheet.cells.columns, sheet.formulas) == ({}, [])


def test_empty_rows_and_a_distant_cell_allocate_no_storage(tmp_path, chunking):
    rows = "".join(f'<row r="{row}" s="1"><c r="A{row}" s="1"/></row>' for row in range(1, 200))
    sheet = read_test_sheet(
        build_package(tmp_path, rows + '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>')
    )
    assert {
        column_number: len(column.kinds) for column_number, column in sheet.cells.columns.items()
    } == {16_384: 1}


def test_a_strict_file(tmp_path):
    sheet = build_worksheet_xml('<row r="1"><c r="A1" t="d"><v>1904-01-03</v></c></row>')
    path = build_package(
        tmp_path, sheet_xml=sheet, is_strict=True, before_sheets='<workbookPr date1904="true"/>'
    )
    assert get_values_by_address(read_test_sheet(path)) == {"A1": 2}


def test_names_tables_and_settings(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"date_1904": True}) as book:
        chart_sheet, data, model = (
            book.add_chartsheet("Plot"),
            *map(book.add_worksheet, ["Data", "M 1"]),
        )
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$B$3:$B$4"})
        chart_sheet.set_chart(chart)
        data.add_table("B2:C5", {"name": "Sales", "total_row": True})
        data.set_row(2, options={"hidden": True})
        model.write_rich_string("A1", "so ", book.add_format({"bold": True}), "bold")
        model.activate()
        book.define_name("Rate", "=0.05")
        book.define_name("'M 1'!solver_adj", "='M 1'!$B$2")
    document = xlsx.read_document(path)
    workbook = document.workbook
    assert document.sheet_names == ["Plot", "Data", "M 1"]
    assert document.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (list(workbook.sheets), workbook.active_sheet) == (["Data", "M 1"], "M 1")
    assert (workbook.date1904, workbook.is_iterative) == (True, False)
    assert set(workbook.names.values()) == {
        DefinedName("Rate", "0.05"),
        DefinedName("solver_adj", "'M 1'!$B$2", "M 1"),
    }
    assert workbook.tables == {
        "sales": ExcelTable("Sales", Area("Data", 2, 2, 5, 3), ("Column1", "Column2"), 1, 1)
    }
    assert workbook.sheets["Data"].hidden_rows == {3}
    assert get_values_by_address(workbook.sheets["M 1"]) == {"A1": "so bold"}


def test_saved_values_are_a_copy(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "S"
    book.active.append([1, "=A1"])
    book.save(tmp_path / "book.xlsx")
    sheet = read_test_sheet(tmp_path / "book.xlsx")
    sheet.cells.columns[1].numbers[0] = 2
    assert sheet.saved_cells.read(Area("S", 1, 1, 1, 2)).to_scalars() == [1, None]
