"""Replaced rows leave every part of the package, and nothing of theirs passes to the new rows."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from lxml import etree

import sheetml
from sheetml.xlsx.writer.stale_data.images import _BLANK_PNG
from tests import external_validators
from tests.xlsx import raw_packages
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    RELATIONSHIPS_NAMESPACE,
    SHEET_PART,
    add_part,
    edit_parts,
    read_parts,
)

OLD_MARKER = re.compile(rb"OLDNAME|98765")
OLD_ROWS = [[f"OLDNAME{index}", index, 987650 + 3 * index + index % 2] for index in range(8)]
MICROSOFT = "http://schemas.microsoft.com/office"
PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"
SHEET_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
OPTIONS = {"minimize": "Model!B13", "vary": "Model!B11:B12", "allow_negative": True}


def make_rows(row_count):
    x = np.arange(row_count)
    return pd.DataFrame({"Name": [f"new{index}" for index in x], "x": x, "y": 5 * x + x % 3 * 7})


def write_model(path, customize=lambda book, sheet: None):
    """Data in Model!A2:C9, the coefficients in B11:B12, and the objective in B13."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Model")
        book.add_worksheet("Summary")
        sheet.write_row("A1", ["Name", "x", "y", "square"])
        for row, values in enumerate(OLD_ROWS, 2):
            sheet.write_row(f"A{row}", [*values, f"=(C{row}-$B$11-$B$12*B{row})^2"])
        sheet.write_column("B11", [1, 1, "=SUBTOTAL(109,D2:D9)"])
        sheet.write_comment("B12", "slope")
        customize(book, sheet)
    return path


def add_row_state(_book, sheet):
    sheet.write_url("A3", "mailto:OLDNAME1@example.com", string="OLDNAME1")
    sheet.write_comment("C9", "OLDNAME7 paid 987672")
    sheet.autofilter("A1:D9")
    sheet.filter_column_list("A", [row[0] for row in OLD_ROWS[:-1]])
    sheet.set_row(8, None, None, {"hidden": True})


def add_charts(book, sheet):
    book.define_name("amounts", "=Model!$C$2:$C$9")
    chart = book.add_chart({"type": "line"})
    labels = {"value": True, "custom": [{"value": "=Model!$A$2"}]}
    series = {"categories": "=Model!$A$2:$A$9", "values": "=Model!$C$2:$C$9"}
    chart.add_series({**series, "data_labels": labels})
    chart.add_series({"categories": "=Model!$A$2:$B$9", "values": "=Model!$C$2:$C$9"})
    chart.add_series({"values": "=Model!amounts", "values_data": [987650]})
    book.add_chartsheet("Chart").set_chart(chart)
    sheet.insert_textbox("G2", "OLDNAME0", {"textlink": "=$A$2"})


def add_pivot_table(path):
    """The sum of y by Name in Summary!A3:B12, with x as a report filter."""
    names = "".join(f'<s v="{name}"/>' for name, _, _ in OLD_ROWS)
    numbers = "".join(f'<n v="{x}"/>' for _, x, _ in OLD_ROWS)
    numeric = 'containsSemiMixedTypes="0" containsString="0" containsNumber="1"'
    cache = f"""<pivotCacheDefinition xmlns="{MAIN_NAMESPACE}"
    xmlns:r="{RELATIONSHIPS_NAMESPACE}" r:id="pivotCacheRecords">
        <cacheSource type="worksheet"><worksheetSource ref="A1:C9" sheet="Model"/></cacheSource>
        <cacheFields count="3">
        <cacheField name="Name"><sharedItems count="8">{names}</sharedItems></cacheField>
        <cacheField name="x"><sharedItems {numeric} count="8">{numbers}</sharedItems></cacheField>
        <cacheField name="y"><sharedItems {numeric} minValue="987650" maxValue="987672"/>
        </cacheField></cacheFields></pivotCacheDefinition>"""
    records = "".join(f'<r><x v="{x}"/><x v="{x}"/><n v="{y}"/></r>' for _, x, y in OLD_ROWS)
    items = "".join(f'<item x="{index}"/>' for index in range(8)) + '<item t="default"/>'
    captioned = items.replace('x="0"', 'n="Dr OLDNAME0" x="0"')
    table = f"""<pivotTableDefinition xmlns="{MAIN_NAMESPACE}" name="Totals" cacheId="1"
    dataCaption="Values">
        <location ref="A3:B12" firstHeaderRow="1" firstDataRow="1" firstDataCol="1"/>
        <pivotFields count="3"><pivotField axis="axisRow"><items>{captioned}</items></pivotField>
        <pivotField axis="axisPage"><items>{items}</items></pivotField>
        <pivotField dataField="1"/></pivotFields><rowFields><field x="0"/></rowFields>
        <pageFields><pageField fld="1"/></pageFields>
        <dataFields><dataField name="Sum of y" fld="2"/></dataFields></pivotTableDefinition>"""
    cache_part = "xl/pivotCache/pivotCacheDefinition1.xml"
    table_part = "xl/pivotTables/pivotTable1.xml"
    for source, kind, part, xml in (
        ("xl/workbook.xml", "pivotCacheDefinition", cache_part, cache),
        ("xl/worksheets/sheet2.xml", "pivotTable", table_part, table),
        (table_part, "pivotCacheDefinition", cache_part, None),
        (
            *(cache_part, "pivotCacheRecords", "xl/pivotCache/pivotCacheRecords1.xml"),
            f'<pivotCacheRecords xmlns="{MAIN_NAMESPACE}" count="8">{records}</pivotCacheRecords>',
        ),
    ):
        add_part(
            path, source, f"{RELATIONSHIPS_NAMESPACE}/{kind}", part, xml, f"{SHEET_TYPE}.{kind}+xml"
        )
    caches = '<pivotCaches><pivotCache cacheId="1" r:id="pivotCacheDefinition"/></pivotCaches>'
    edit_parts(path, [("xl/workbook.xml", ("</workbook>", caches))])
    return path


def add_pivot_cells(book, _sheet):
    summary = book.get_worksheet_by_name("Summary")
    for row, (name, _, y) in enumerate(OLD_ROWS, 4):
        summary.write_row(f"A{row}", [name, y])
    summary.write_formula("E1", "=A4&B4", None, "OLDNAME0987650")


def write_full_model(path):
    def customize(book, sheet):
        for add in (add_row_state, add_charts, add_pivot_cells):
            add(book, sheet)

    add_pivot_table(write_model(path, customize))
    thumbnail = "docProps/thumbnail.jpeg"
    add_part(path, "", f"{PACKAGE}/metadata/thumbnail", thumbnail, "OLDNAME", "image/jpeg")
    return path


def find_marked_parts(path):
    return [name for name, content in read_parts(path).items() if OLD_MARKER.search(content)]


@pytest.mark.parametrize("row_count", [5, 8, 20])
def test_replaced_rows_leave_every_part(tmp_path, row_count):
    source, output = write_full_model(tmp_path / "in.xlsx"), tmp_path / "out.xlsx"
    rows = make_rows(row_count)
    result = sheetml.fit(source, data=rows, output=output, **OPTIONS)
    assert find_marked_parts(output) == []
    assert set(external_validators.list_validation_errors(output)) <= set(
        external_validators.list_validation_errors(source)
    )
    sheet = openpyxl.load_workbook(output)["Model"]
    coefficient_cell = sheet[f"B{row_count + 4}"]
    assert coefficient_cell.value == pytest.approx(np.polyfit(rows.x, rows.y, 1)[0])
    assert [cell for row in sheet.rows for cell in row if cell.comment or cell.hyperlink] == [
        coefficient_cell
    ]
    assert not any(dimension.hidden for dimension in sheet.row_dimensions.values())
    assert (sheet.auto_filter.ref, sheet.auto_filter.filterColumn) == (f"A1:D{row_count + 1}", [])
    assert any("Model!A3, Model!C9" in warning for warning in result.warnings)
    assert b"<c:v>new4</c:v>" in read_parts(output)["xl/charts/chart1.xml"]


def test_libreoffice_refreshes_the_pivot_table_from_the_new_rows(tmp_path):
    source, rows = write_full_model(tmp_path / "in.xlsx"), make_rows(9)
    sheetml.fit(source, data=rows, output=tmp_path / "out.xlsx", **OPTIONS)
    (resaved,) = external_validators.recalculate_with_libreoffice(
        [tmp_path / "out.xlsx"], tmp_path / "office"
    )
    summary = openpyxl.load_workbook(resaved, data_only=True)["Summary"]
    totals = dict(summary.iter_rows(max_col=2, values_only=True))
    assert [totals[name] for name in rows.Name] == list(rows.y)
    assert not any("removed" in str(name) for name in totals)


def test_rows_typed_over_from_python_leave_every_part(tmp_path):
    book = sheetml.load(write_full_model(tmp_path / "in.xlsx"))
    book["Model!A2:C9"] = make_rows(8).to_numpy().tolist()
    book["Model!B11:B12"] = [[0], [0]]
    output = book.save(tmp_path / "out.xlsx")
    assert find_marked_parts(output) == []
    assert openpyxl.load_workbook(output)["Model"]["B12"].comment.text == "slope"


def test_one_text_typed_over_takes_its_link_and_one_number_changes_no_other_part(tmp_path):
    source = write_full_model(tmp_path / "in.xlsx")
    sheetml.calc(source, set={"Model!A3": "new"}, output=tmp_path / "text.xlsx")
    assert not any(b"OLDNAME1" in xml for xml in read_parts(tmp_path / "text.xlsx").values())
    sheetml.calc(source, set={"Model!C2": 1}, output=tmp_path / "number.xlsx")
    before, after = read_parts(source), read_parts(tmp_path / "number.xlsx")
    assert [name for name in before if before[name] != after[name]] == [SHEET_PART]


def test_appended_rows_leave_the_old_ones_their_state(tmp_path):
    source, output = write_model(tmp_path / "in.xlsx", add_row_state), tmp_path / "out.xlsx"
    sheetml.fit(source, data=make_rows(4), append=True, output=output, **OPTIONS)
    sheet = openpyxl.load_workbook(output)["Model"]
    assert sheet["A3"].hyperlink.target == "mailto:OLDNAME1@example.com"
    assert (sheet["A9"].value, sheet["C9"].comment.text) == ("OLDNAME7", "OLDNAME7 paid 987672")
    assert [row for row, dimension in sheet.row_dimensions.items() if dimension.hidden] == [9]
    assert len(sheet.auto_filter.filterColumn) == 1


def test_data_that_grow_into_hidden_rows_are_visible(tmp_path):
    def customize(_book, sheet):
        sheet.write_column("G1", ["a note beside the data"] * 9)
        sheet.set_row(14, None, None, {"hidden": True})

    source, rows = write_model(tmp_path / "in.xlsx", customize), make_rows(20)
    edit_parts(source, [(SHEET_PART, (' hidden="1"', ' ht="0"'))])
    result = sheetml.fit(source, data=rows, output=tmp_path / "out.xlsx", **OPTIONS)
    assert result.book["Model!B24"] == pytest.approx(np.polyfit(rows.x, rows.y, 1)[0])
    assert not re.search(b'hidden|ht="0"', read_parts(tmp_path / "out.xlsx")[SHEET_PART])


def test_hidden_columns_do_not_hide_data_that_run_across(tmp_path):
    with xlsxwriter.Workbook(source := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet("Model")
        sheet.write_row("A1", ["x", 1, 2, 3, 4])
        sheet.write_row("A2", ["y", 2, 4, 7, 8])
        sheet.write_row("B3", [f"=({letter}2-$B$5*{letter}1)^2" for letter in "BCDE"])
        sheet.write_column("B5", [1, "=SUM(B3:E3)"])
        sheet.set_column("D:G", None, None, {"hidden": True})
    output = tmp_path / "out.xlsx"
    sheetml.fit(source, data=make_rows(4), minimize="B6", vary="B5", output=output)
    columns = etree.fromstring(read_parts(output)[SHEET_PART]).iterfind(".//{*}col[@hidden]")
    assert [(column.get("min"), column.get("max")) for column in columns] == [("6", "7")]


def test_a_model_that_reads_a_stale_pivot_table_is_rejected(tmp_path):
    def customize(book, sheet):
        add_pivot_cells(book, sheet)
        sheet.write("B13", "=SUM(D2:D9)/Summary!B4")

    source = add_pivot_table(write_model(tmp_path / "in.xlsx", customize))
    with pytest.raises(sheetml.SheetmlError, match="pivot table Totals at Summary!A3:B12"):
        sheetml.fit(source, data=make_rows(9), **OPTIONS)


def test_rarer_parts_lose_the_replaced_rows(tmp_path):
    def customize(book, sheet):
        add_charts(book, sheet)
        image = io.BytesIO(_BLANK_PNG + b"OLDNAME")
        sheet.embed_image("A4", "face.png", {"image_data": image, "description": "OLDNAME2"})
        chart = book.add_chart({"type": "line"})
        labels = {"custom": [{"value": "OLDNAME0 is an outlier"}]}
        chart.add_series({"values": "=Model!$C$2:$C$9", "data_labels": labels})
        sheet.insert_chart("G9", chart)

    source, output = write_model(tmp_path / "in.xlsx", customize), tmp_path / "out.xlsx"
    chart = "<chartSpace><numDim><f>amounts</f><lvl><pt>987650</pt></lvl></numDim></chartSpace>"
    thread = '<list><threadedComment ref="A2"><text>OLDNAME0</text></threadedComment></list>'
    views = '<views><nsvFilter ref="A1:D9"><filter val="OLDNAME0"/></nsvFilter></views>'
    for parent, kind, xml in (
        ("xl/drawings/drawing1.xml", "chartEx", chart),
        (SHEET_PART, "threadedComment", thread),
        (SHEET_PART, "namedSheetView", views),
        ("xl/workbook.xml", "revisionHeaders", "<headers>OLDNAME0</headers>"),
    ):
        add_part(source, parent, f"{MICROSOFT}/{kind}", f"xl/{kind}.xml", xml)
    result = sheetml.fit(source, data=make_rows(9), output=output, **OPTIONS)
    assert find_marked_parts(output) == []
    assert b'ref="A1:D10"' in read_parts(output)["xl/namedSheetView.xml"]
    assert all(word in " ".join(result.warnings) for word in ("history", "labels", "Model!A2"))


def test_every_address_in_a_worksheet_follows_moved_cells(tmp_path):
    source, output = write_model(tmp_path / "in.xlsx"), tmp_path / "out.xlsx"
    before_margins = """<scenarios current="1" sqref="B13">
        <scenario name="Row" count="1"><inputCells r="C2" val="987659"/></scenario>
        <scenario name="Base" count="1"><inputCells r="B12" val="2"/></scenario></scenarios>
        <dataConsolidate><dataRefs count="2"><dataRef ref="A1:C9" sheet="Model"/>
        <dataRef ref="A1:C9" sheet="Summary"/></dataRefs></dataConsolidate>"""
    watches = '<cellWatches><cellWatch r="B13"/></cellWatches>'
    edits = [("<pageMargins", before_margins), ("<legacyDrawing", watches)]
    edit_parts(source, [(SHEET_PART, edit) for edit in edits])
    sheetml.fit(source, data=make_rows(18), output=output, **OPTIONS)
    root = etree.fromstring(read_parts(output)[SHEET_PART])
    assert dict(root.find("{*}scenarios").attrib) == {"sqref": "B23"}
    assert [item.get("r") for item in root.iter("{*}inputCells", "{*}cellWatch")] == ["B22", "B23"]
    assert [item.get("ref") for item in root.iter("{*}dataRef")] == ["A1:C19", "A1:C9"]
    assert external_validators.list_validation_errors(
        output
    ) == external_validators.list_validation_errors(source)


def test_a_template_keeps_notes_on_append_and_drops_them_on_replacement(tmp_path):
    old_rows = make_rows(230).assign(Name=lambda frame: frame.Name.str.replace("new", "OLDNAME"))
    sheetml.new("linear", old_rows, target="y", output=tmp_path / "model.xlsx")
    book = openpyxl.load_workbook(tmp_path / "model.xlsx")
    cells = (cell for sheet in book for row in sheet.rows for cell in row)
    noted = next(cell for cell in cells if cell.value == "OLDNAME220")
    noted.comment = openpyxl.comments.Comment("OLDNAME220 moved", "")
    book.save(tmp_path / "noted.xlsx")
    for name, append in (("appended.xlsx", True), ("replaced.xlsx", False)):
        sheetml.fit(
            tmp_path / "noted.xlsx", data=make_rows(240), append=append, output=tmp_path / name
        )
    cell = openpyxl.load_workbook(tmp_path / "appended.xlsx")[noted.parent.title][noted.coordinate]
    assert (cell.value, cell.comment.text) == ("OLDNAME220", "OLDNAME220 moved")
    assert not any(b"OLDNAME" in xml for xml in read_parts(tmp_path / "replaced.xlsx").values())


@pytest.mark.parametrize("value", [1, 2])
def test_a_signature_is_removed_and_reported_only_if_a_part_changes(tmp_path, value):
    source = raw_packages.build_package(tmp_path, raw_packages.build_rows_xml({(1, 1): "<v>1</v>"}))
    origin, relation = "_xmlsignatures/origin.sigs", f"{PACKAGE}/digital-signature"
    add_part(source, "", f"{relation}/origin", origin, "")
    add_part(source, origin, f"{relation}/signature", "_xmlsignatures/sig1.xml", "<Signature/>")
    add_part(source, "xl/workbook.xml", f"{MICROSOFT}/vbaProject", "xl/vba.bin", "code")
    add_part(source, "xl/vba.bin", f"{MICROSOFT}/vbaProjectSignature", "xl/signed.bin", "signed")
    result = sheetml.calc(source, set={"A1": value}, output=tmp_path / "out.xlsx")
    parts = read_parts(tmp_path / "out.xlsx")
    is_signed = any(b"_xmlsignatures" in xml or "_xmlsig" in name for name, xml in parts.items())
    is_reported = any("signature" in warning for warning in result.warnings)
    assert (is_signed, is_reported) == (value == 1, value == 2)
    assert parts["xl/signed.bin"] == b"signed"
