"""Parts that few workbooks have follow new data, and lose the old rows, like the common ones."""

import io

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from lxml import etree

import sheetml
from sheetml.xlsx.writer.stale_data.images import _BLANK_PNG
from tests import external_validators
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    RELATIONSHIPS_NAMESPACE,
    SHEET_PART,
    add_part,
    edit_parts,
    read_parts,
)
from tests.xlsx.writer.test_stale_data import (
    OLD_ROWS,
    OPTIONS,
    SHEET_TYPE,
    add_pivot_table,
    find_marked_parts,
    make_rows,
    write_model,
)

DRAWING = "xl/drawings/drawing1.xml"
CACHE = "xl/pivotCache/pivotCacheDefinition1.xml"


def replace_data(source):
    """The data grow from 8 rows to 18, so the cells under them move down by 10."""
    output = source.with_name("out.xlsx")
    return sheetml.fit(source, data=make_rows(18), output=output, **OPTIONS).output


def read_xml(path, part):
    return etree.fromstring(read_parts(path)[part])


def test_linked_picture_of_replaced_rows_is_blanked(tmp_path):
    def customize(_book, sheet):
        for cell, marker in (("G2", b"OLDNAME"), ("G9", b"logo")):
            sheet.insert_image(cell, "a.png", {"image_data": io.BytesIO(_BLANK_PNG + marker)})

    source = write_model(tmp_path / "in.xlsx", customize)
    camera = """<a:extLst><a:ext uri="{84589F7E-364E-4C9E-8A38-B11213B215E9}">
        <cameraTool xmlns="http://schemas.microsoft.com/office/drawing/2010/main"
        cellRange="$A$1:$C$9"/></a:ext></a:extLst>"""
    # Excel stores the picture a second time, for the legacy drawing.
    shape = """<v:shape id="camera"><v:imagedata o:relid="image"/><x:ClientData ObjectType="Pict">
        <x:FmlaPict>$A$1:$C$9</x:FmlaPict><x:Camera/></x:ClientData></v:shape>"""
    legacy = "xl/drawings/vmlDrawing1.vml"
    edit_parts(source, [(DRAWING, ("</xdr:cNvPicPr>", camera)), (legacy, ("</xml>", shape))])
    add_part(
        source,
        legacy,
        f"{RELATIONSHIPS_NAMESPACE}/image",
        "xl/media/image9.emf",
        "OLDNAME",
        "image/x-emf",
    )
    output = replace_data(source)
    parts = read_parts(output)
    assert find_marked_parts(output) == []
    assert parts["xl/media/image2.png"].endswith(b"logo")
    assert b"$A$1:$C$19" in parts[DRAWING] and b"$A$1:$C$19" in parts[legacy]
    assert set(external_validators.list_validation_errors(output)) <= set(
        external_validators.list_validation_errors(source)
    )


def test_grouped_pivot_fields_lose_the_replaced_values(tmp_path):
    source = add_pivot_table(write_model(tmp_path / "in.xlsx"))
    ranges = """<fieldGroup base="2"><rangePr startNum="987650" endNum="987672" groupInterval="20"/>
        <groupItems count="4"><s v="&lt;987650"/><s v="987650-987669"/><s v="987670-987689"/>
        <s v="&gt;987690"/></groupItems></fieldGroup>"""
    members = '<x v="0"/>' * 7 + '<x v="1"/>'
    manual = f"""<cacheField name="Name2" databaseField="0"><fieldGroup base="0">
        <discretePr count="8">{members}</discretePr>
        <groupItems count="2"><s v="Group1"/><s v="OLDNAME7"/></groupItems>
        </fieldGroup></cacheField>"""
    edits = [("</cacheField></cacheFields>", ranges), ("</cacheFields>", manual)]
    edit_parts(source, [(CACHE, edit) for edit in edits])
    output = replace_data(source)
    assert find_marked_parts(output) == []
    cache, y = read_xml(output, CACHE), make_rows(18).y
    bounds = [float(cache.find(".//{*}rangePr").get(name)) for name in ("startNum", "endNum")]
    assert bounds == [y.min(), y.max()]
    names, groups = cache.find(".//{*}sharedItems"), cache.findall(".//{*}groupItems")[1]
    assert [item.get("v") for item in groups] == ["Group1", names[7].get("v")]
    assert set(external_validators.list_validation_errors(output)) <= set(
        external_validators.list_validation_errors(source)
    )


@pytest.mark.parametrize(("append", "expected"), [(False, []), (True, ["A2:D27", "C2:C27"])])
def test_sort_order_stays_only_with_its_rows(tmp_path, append, expected):
    source, output = write_model(tmp_path / "in.xlsx"), tmp_path / "out.xlsx"
    order = '<sortState ref="A2:D9"><sortCondition ref="C2:C9"/></sortState>'
    edit_parts(source, [(SHEET_PART, ("<pageMargins", order))])
    sheetml.fit(source, data=make_rows(18), append=append, output=output, **OPTIONS)
    elements = read_xml(output, SHEET_PART).iter("{*}sortState", "{*}sortCondition")
    assert [element.get("ref") for element in elements] == expected


def test_shape_links_and_connection_parameters_follow_moved_cells(tmp_path):
    def customize(_book, sheet):
        sheet.insert_textbox("G2", "Result", {"url": "internal:Model!B13"})

    source, part = write_model(tmp_path / "in.xlsx", customize), "xl/connections.xml"
    connections = f"""<connections xmlns="{MAIN_NAMESPACE}"><connection id="1" refreshedVersion="8">
        <parameters count="1"><parameter parameterType="cell" cell="Model!$B$12"/></parameters>
        </connection></connections>"""
    kind = f"{SHEET_TYPE}.connections+xml"
    add_part(
        source, "xl/workbook.xml", f"{RELATIONSHIPS_NAMESPACE}/connections", part, connections, kind
    )
    output = replace_data(source)
    assert read_xml(output, part).find(".//{*}parameter").get("cell") == "Model!$B$22"
    links = read_xml(output, "xl/drawings/_rels/drawing1.xml.rels")
    assert [link.get("Target") for link in links] == ["#Model!B23"]


@pytest.mark.parametrize("row_count", [5, 18])
def test_sequence_that_numbers_the_rows_follows_the_data(tmp_path, row_count):
    with xlsxwriter.Workbook(source := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet("Model")
        sheet.write_row("A1", ["t", "y", "square"])
        sheet.write_dynamic_array_formula("A2:A9", "=SEQUENCE(8)")
        for row in range(2, 10):
            sheet.write_row(f"B{row}", [row * row, f"=(B{row}-$F$1-$F$2*A{row})^2"])
        sheet.write_column("F1", [1, 1, "=SUM(C2:C9)"])
    rows = make_rows(row_count)[["y"]]
    result = sheetml.fit(source, data=rows, minimize="F3", vary="F1:F2", allow_negative=True)
    expected = np.polyfit(np.arange(row_count) + 1, rows.y, 1)[::-1]
    assert list(result.parameters["value"]) == pytest.approx(expected)
    assert sheetml.load(result.save())[f"A{row_count + 1}"] == row_count


@pytest.mark.parametrize(("append", "expected"), [(False, []), (True, [4, 8])])
def test_highlight_stays_only_with_its_row(tmp_path, append, expected):
    def customize(book, sheet):
        yellow, ruled = book.add_format({"bg_color": "yellow"}), book.add_format({"bottom": 1})
        for row, style in ((4, yellow), (8, yellow), (9, ruled)):
            sheet.write_row(f"A{row}", OLD_ROWS[row - 2], style)
        sheet.set_row(7, None, yellow)

    source, output = write_model(tmp_path / "in.xlsx", customize), tmp_path / "out.xlsx"
    sheetml.fit(source, data=make_rows(18), append=append, output=output, **OPTIONS)
    sheet = openpyxl.load_workbook(output)["Model"]
    assert [cell.row for cell in sheet["C"] if cell.fill.fill_type] == expected
    assert [
        row for row, dimension in sheet.row_dimensions.items() if dimension.fill.fill_type
    ] == expected[1:]
    assert [cell.row for cell in sheet["C"] if cell.border.bottom.style] == [19 + 8 * append]
