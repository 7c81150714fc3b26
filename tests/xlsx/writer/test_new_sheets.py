from dataclasses import replace

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from sheetml import xlsx
from sheetml.errors import SheetmlError
from sheetml.grid import Area, ErrorValue, Values
from sheetml.xlsx.writer import (
    CellStyle,
    Chart,
    ChartSeries,
    DataBlock,
    NewCell,
    NewSheet,
    save_document,
)
from tests.external_validators import list_validation_errors, recalculate_with_libreoffice
from tests.xlsx.raw_packages import MAIN_NAMESPACE, build_package, get_values_by_address, read_parts

TITLE = CellStyle(
    bold=True, size=14, color="112233", fill="EEEEEE", border="445566", align="center"
)


@pytest.fixture
def report():
    labels, numbers = (
        Values.from_scalars(["=1+1", "<b>", None]),
        Values(np.array([0.25, np.nan, 3])),
    )
    label_cells, number_cells = Area("Fit", 4, 1, 6, 1), Area("Fit", 4, 2, 6, 2)
    points = ChartSeries("y", number_cells, number_cells, numbers, numbers, "joined points")
    bars = ChartSeries("y", label_cells, number_cells, labels, numbers)
    return NewSheet(
        "Fit",
        cells={
            (1, 1): NewCell("Title", TITLE),
            (2, 1): NewCell("ab", formula='"a"&"b"'),
            (3, 1): NewCell("Label"),
            (3, 2): NewCell("Share"),
            (8, 2): NewCell(ErrorValue("#N/A"), formula="NA()"),
        },
        data_block=DataBlock(4, [labels, numbers], [CellStyle(), CellStyle(number_format="0.0%")]),
        column_widths={1: 30},
        row_heights={1: 24},
        merged_areas=[Area("Fit", 1, 1, 1, 2)],
        charts=[
            Chart("Points", "x", "y", [points], 1, 4, x_limits=(0, 5)),
            Chart("Bars", "x", "y", [bars], 18, 4, kind="column"),
        ],
        frozen_row_count=3,
        autofilter=Area("Fit", 3, 1, 6, 2),
        header_row=3,
    )


@pytest.fixture
def book(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        sheet, chart = workbook.add_worksheet("S"), workbook.add_chart({"type": "line"})
        sheet.write_column("A1", [1, 2], workbook.add_format({"num_format": "0.000"}))
        sheet.write("B1", "Sales")
        chart.add_series({"values": "=S!$A$1:$A$2"})
        sheet.insert_chart("C1", chart)
    return path


def save_with_sheets(path, *new_sheets):
    save_document(
        xlsx.read_document(path), out := path.with_name(f"{path.stem}+.xlsx"), new_sheets=new_sheets
    )
    return out


def test_openpyxl_sees_the_sheet_as_described(book, report):
    loaded = openpyxl.load_workbook(save_with_sheets(book, report))
    sheet, title = loaded["Fit"], loaded["Fit"]["A1"]
    assert loaded.sheetnames == ["S", "Fit"]
    assert loaded["S"]["A1"].number_format == "0.000"
    assert (title.font.b, title.font.sz, title.font.color.rgb) == (True, 14, "FF112233")
    assert (title.fill.fgColor.rgb, title.alignment.horizontal) == ("FFEEEEEE", "center")
    assert list(sheet.iter_rows(4, 6, values_only=True)) == [
        *[("=1+1", 0.25), ("<b>", None), (None, 3)]
    ]
    assert (sheet["A2"].data_type, sheet["A4"].data_type) == ("f", "s")
    assert sheet["B4"].number_format == "0.0%"
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A4", "A3:B6")
    assert (sheet.print_title_rows, str(sheet.merged_cells)) == ("$3:$3", "A1:B1")
    assert (sheet.column_dimensions["A"].width, sheet.row_dimensions[1].height) == (30, 24)
    scatter, bars = sheet._charts
    assert [point.idx for point in scatter.series[0].yVal.numRef.numCache.pt] == [0, 2]
    assert [point.v for point in bars.series[0].cat.strRef.strCache.pt] == ["=1+1", "<b>"]


def test_the_file_is_valid(book, report):
    assert list_validation_errors(save_with_sheets(save_with_sheets(book, report), report)) == []


def test_a_workbook_without_styles_gains_them(tmp_path, report):
    strings = f'<sst xmlns="{MAIN_NAMESPACE}"><si><t>a</t></si></sst>'
    path = build_package(tmp_path, sharedStrings=strings)
    assert set(list_validation_errors(out := save_with_sheets(path, report))) <= set(
        list_validation_errors(path)
    )
    assert openpyxl.load_workbook(out)["Fit"]["A1"].font.b


def test_libreoffice_keeps_the_values_and_charts(book, report):
    out = save_with_sheets(book, report)
    (resaved_path,) = recalculate_with_libreoffice([out], book.parent / "office")
    written, recalculated = (
        get_values_by_address(xlsx.read_document(path).workbook.sheets["Fit"])
        for path in (out, resaved_path)
    )
    assert recalculated == written
    assert len(openpyxl.load_workbook(resaved_path)["Fit"]._charts) == 2


def test_regenerated_sheet_adds_no_parts_or_styles(book, report):
    once = save_with_sheets(book, report, NewSheet("Last"))
    before, after = read_parts(once), read_parts(save_with_sheets(once, report))
    assert after.keys() == before.keys()
    for part in ("xl/styles.xml", "xl/workbook.xml"):
        assert after[part] == before[part]
    bare = read_parts(save_with_sheets(once, replace(report, charts=[], autofilter=None)))
    drawing_parts = {name for name in bare if "drawing" in name or "chart" in name}
    assert drawing_parts == {
        name for name in read_parts(book) if "drawing" in name or "chart" in name
    }
    assert b"chart2" not in bare["[Content_Types].xml"]
    assert b"_FilterDatabase" not in bare["xl/workbook.xml"]


def test_long_table_round_trips(tmp_path):
    numbers = np.random.default_rng(0).normal(size=70_000)
    data = DataBlock(
        2, [Values(numbers), Values.from_scalars(map(str, range(70_000)))], [CellStyle()] * 2
    )
    out = save_with_sheets(build_package(tmp_path), NewSheet("Audit", data_block=data))
    actual = xlsx.read_document(out).workbook.read(Area("Audit", 2, 1, 70_001, 2))
    assert not actual.find_differences(
        Values.concatenate([c.reshape(-1, 1) for c in data.columns], 1)
    ).any()


def test_a_strict_file_stays_strict(tmp_path, report):
    out = save_with_sheets(build_package(tmp_path, is_strict=True), report)
    assert get_values_by_address(xlsx.read_document(out).workbook.sheets["Fit"])["A2"] == "ab"
    for xml in read_parts(out).values():
        assert b"openxmlformats.org" not in xml.replace(b"openxmlformats.org/package", b"")


def test_name_that_differs_only_in_case_is_rejected(book):
    with pytest.raises(SheetmlError, match="already has a tab"):
        save_with_sheets(book, NewSheet("s"))
