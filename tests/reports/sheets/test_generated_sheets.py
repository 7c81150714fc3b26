"""The content of the Fit and Audit sheets, and when a refit replaces them."""

import datetime
import hashlib

import openpyxl
import pandas as pd
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.drawing.image import Image
from pytest import approx

import sheetml
from sheetml.audit.provenance.record_reader import RecordedFit
from tests import external_validators
from tests.workbook_files import (
    LINE,
    LINE_MODEL,
    WORKBOOKS,
    list_rows,
    load_cached_values,
    write_line_fit,
    write_workbook,
)

PICTURE = WORKBOOKS.parent / "docs" / "titanic.png"
NOTE = ["Checked against the ledger", "=not a formula", 12.5]


@pytest.fixture
def fitted_path(tmp_path):
    return sheetml.fit(write_line_fit(tmp_path / "line.xlsx"), output=True).output


def edit_workbook(path, change):
    book = openpyxl.load_workbook(path)
    change(book)
    book.save(path)


def add_note(book):
    heading_row = next(cell.row for cell in book["Fit"]["A"] if cell.value == "Notes")
    for column, value in enumerate(NOTE, 1):
        cell = book["Fit"].cell(heading_row + 2, column, value)
        cell.data_type = "s" if isinstance(value, str) else "n"


def refit(path, **options):
    return load_cached_values(sheetml.fit(path, in_place=True, **options).output)


def list_rows_below(sheet, heading):
    rows = list_rows(sheet)
    return rows[rows.index([heading]) + 1 :]


def test_fit_sheet_records_problem_result_and_provenance(tmp_path):
    source = write_line_fit(tmp_path / "line.xlsx")
    rows = list_rows(load_cached_values(sheetml.fit(source, set="B2=2", seed=7).save())["Fit"])
    for row in [
        ["Goal", "Minimize S!B3 (SSE)"],
        ["Verdict", "Optimal"],
        ["Start objective", approx(0.03)],
        ["Final objective", approx(0.027)],
        ["Input", "line.xlsx"],
        ["Input's SHA-256", hashlib.sha256(source.read_bytes()).hexdigest()],
        ["Cells set first", "S!B2 = 2"],
        ["Options", "--seed 7"],
    ]:
        assert row in rows
    slope = next(row for row in rows if row[:1] == ["S!B2"])
    assert slope[1:3] + slope[-2:] == ["Slope", approx(1.99), 2, "x (column A)"]


def test_live_check_detects_a_changed_objective(fitted_path):
    book = sheetml.load(fitted_path)
    assert book["Fit!A3"] == load_cached_values(fitted_path)["Fit"]["A3"].value
    assert "still equals" in book["Fit!A3"]
    for value in (2.2, "n/a"):
        book["S!B6"] = value
        assert book["Fit!A3"].startswith("CHANGED")


def test_live_check_detects_a_change_between_fit_and_save(tmp_path):
    result = sheetml.fit(write_line_fit(tmp_path / "line.xlsx"))
    result.book["B2"] = 3
    assert load_cached_values(result.save())["Fit"]["A3"].value.startswith("CHANGED")


def test_the_audit_sheet_has_each_rows_term_and_share(fitted_path):
    rows = list_rows(load_cached_values(fitted_path)["Audit"])
    squares = [residual**2 for residual in (0.06, -0.03, -0.12, 0.09, 0)]
    assert rows[-6][:4] == ["x", "Source row", "Term", "Share"]
    assert [row[:4] for row in rows[-5:]] == [
        approx([n, n + 5, s, s / 0.027], abs=1e-9) for n, s in enumerate(squares, 1)
    ]


def test_ids_that_are_dates_show_as_dates(tmp_path):
    days = {f"A{row}": datetime.datetime(2024, 1, row) for row in range(2, 5)}
    errors = {f"B{row}": f"=($D$1-{row})^2" for row in range(2, 5)}
    path = write_workbook(
        tmp_path / "a.xlsx", {"S": {"A1": "Date", **days, **errors, "E1": "=SUM(B:B)"}}
    )
    assert list_rows(refit(path, minimize="E1", vary="D1")["Audit"])[-1][0] == days["A4"]


def test_fit_sheet_has_the_answer_and_sensitivity_tables(tmp_path):
    # Maximize 3x + 5y with x <= 4, 2y <= 12 and 3x + 2y <= 18. The last two bind, at (2, 6).
    cells = {
        "A1": "x",
        "A2": "y",
        "B3": "=3*B1+5*B2",
        "B5": "=B1*1",
        "B6": "=2*B2",
        "B7": "=3*B1+2*B2",
    }
    constraint_options = ["B1:B2>=0", "B5<=4", "B6<=12", "B7<=18"]
    path = write_workbook(tmp_path / "a.xlsx", {"S": cells})
    sheet = refit(path, maximize="B3", vary="B1:B2", subject_to=constraint_options)["Fit"]
    assert list_rows_below(sheet, "Variables")[1:3] == [
        ["S!B1", "x", 0, 2, 0, 0, 3, 3, 4.5],
        ["S!B2", "y", 0, 6, 0, 0, 5, 3, "no limit"],
    ]
    constraints = list_rows_below(sheet, "Constraints")
    assert constraints[0][-3:] == ["Shadow price", "Allowable decrease", "Allowable increase"]
    assert ["S!B5", 2, "<=", 4, 2, "not binding", 0, approx(2), "no limit"] in constraints
    assert ["S!B6", 12, "<=", 12, 0, "binding", approx(1.5), approx(6), approx(6)] in constraints


def test_refit_replaces_the_sheets_and_keeps_history_and_notes(fitted_path):
    edit_workbook(fitted_path, add_note)
    refit(fitted_path, fix="B1=0")
    book = refit(fitted_path, set="B6=2")
    assert book.sheetnames == ["S", "Fit", "Audit"]
    history = list_rows_below(book["Fit"], "History")[1:-2]
    assert [row[3] for row in history] == approx([0.02 - 0.01 / 55, 0.03 - 0.04 / 55, 0.027])
    assert list_rows_below(book["Fit"], "Notes") == [NOTE]


def test_renamed_sheets_are_replaced_and_copies_are_not(fitted_path):
    def rename_sheets(book):
        add_note(book)
        book.copy_worksheet(book["Fit"]).title = "Snapshot"
        book["Fit"].title = "Jo's report"
        # Excel does this itself when a sheet is renamed.
        book.defined_names["sheetml_fit"].value = "'Jo''s report'!$A$1"
        book["Snapshot"].title = "Fit"

    edit_workbook(fitted_path, rename_sheets)
    book = refit(fitted_path, fix="B1=0")
    assert book.sheetnames == ["S", "Jo's report", "Audit", "Fit"]
    assert [len(list_rows_below(book[name], "History")) for name in ("Jo's report", "Fit")] == [
        5,
        4,
    ]


def test_the_sheets_are_found_without_their_hidden_names(fitted_path):
    edit_workbook(fitted_path, lambda book: book.defined_names.clear())
    assert refit(fitted_path).sheetnames == ["S", "Fit", "Audit"]


def test_user_sheets_with_the_same_names_are_unchanged(tmp_path):
    user_sheets = {"FIT": {"A1": "Mine", "A2": "=S!B2*2"}, "Audit": {"A1": "Mine too"}}
    path = write_workbook(tmp_path / "a.xlsx", {"S": LINE, **user_sheets}, {"S": LINE_MODEL})
    for _ in range(2):
        book = refit(path)
        assert book.sheetnames == ["S", "FIT", "Audit", "Fit 2", "Audit 2"]
        assert (list_rows(book["FIT"]), list_rows(book["Audit"])) == (
            [["Mine"], [approx(3.98)]],
            [["Mine too"]],
        )


@pytest.mark.parametrize(
    ("sheet", "address", "content", "new_sheet_name"),
    [
        ("Fit", "P8", "Why so steep?", "Fit 2"),
        ("Audit", "K9", "An outlier", "Audit 2"),
        ("Fit", "A1", "Growth against dose", "Fit 2"),
        ("Audit", "C10", "Measured twice", "Audit 2"),
        ("S", "F1", "=Fit!A1", "Fit 2"),
        ("Fit", "A2", "Written by sheetml (Fit sheet, format 99).", "Fit 2"),
    ],
)
def test_edited_or_referenced_sheet_is_kept(fitted_path, sheet, address, content, new_sheet_name):
    edit_workbook(fitted_path, lambda book: book[sheet].__setitem__(address, content))
    refit(fitted_path)
    assert refit(fitted_path).sheetnames == ["S", "Fit", "Audit", new_sheet_name]
    assert openpyxl.load_workbook(fitted_path)[sheet][address].value == content


def add_chart(sheet):
    chart = BarChart()
    chart.add_data(Reference(sheet, 3, 9, 3, 13))
    sheet.add_chart(chart, "K2")


@pytest.mark.parametrize(
    ("attach", "get_attachment"),
    [
        (
            lambda sheet: setattr(sheet["A10"], "comment", Comment("Why?", "")),
            lambda sheet: sheet["A10"].comment,
        ),
        (lambda sheet: sheet.add_image(Image(PICTURE), "K2"), lambda sheet: sheet._images),
        (add_chart, lambda sheet: sheet._charts),
    ],
    ids=["comment", "picture", "chart"],
)
def test_sheet_with_an_attachment_is_kept(fitted_path, attach, get_attachment):
    edit_workbook(fitted_path, lambda book: attach(book["Audit"]))
    book = refit(fitted_path)
    assert book.sheetnames == ["S", "Fit", "Audit", "Audit 2"] and get_attachment(book["Audit"])


def test_sheets_that_libreoffice_saved_are_replaced(fitted_path, tmp_path):
    (resaved_path,) = external_validators.recalculate_with_libreoffice(
        [fitted_path], tmp_path / "office"
    )
    assert refit(resaved_path).sheetnames == ["S", "Fit", "Audit"]


def test_edited_sheet_of_excluded_rows_is_kept(tmp_path):
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [2, None, 5, 9, 9, 13]})
    path = sheetml.new("linear", data, target="y", features="x", fit=True).save(tmp_path / "a.xlsx")
    assert "Left out 2" not in refit(path, data=data).sheetnames
    edit_workbook(path, lambda book: book["Left out"].__setitem__("D4", "Asked for again"))
    for _ in range(2):
        book = refit(path, data=data)
        assert [name for name in book.sheetnames if "Left" in name] == ["Left out", "Left out 2"]
        assert book["Left out"]["D4"].value == "Asked for again"


def test_labels_and_ids_stay_text(tmp_path):
    book = sheetml.load(write_line_fit(tmp_path / "a.xlsx"))
    book["A2"], book["A5"] = "=1+1", "<b>&ชื่อ"
    written = openpyxl.load_workbook(sheetml.fit(book).save())
    cells = [cell for name in ("Fit", "Audit") for row in written[name] for cell in row]
    assert [cell.coordinate for cell in cells if cell.data_type == "f"] == ["A3"]
    assert {"=1+1", "<b>&ชื่อ"} <= {cell.value for cell in cells}


def test_sheets_in_format_1_are_replaced(tmp_path):
    released = WORKBOOKS.parent / "tests/reports/sheets" / "format-1.xlsx"
    book = load_cached_values(sheetml.fit(released, output=tmp_path / "a.xlsx").output)
    assert book.sheetnames == ["S", "Fit", "Audit"]
    assert len(list_rows_below(book["Fit"], "History")) == 5
    assert list_rows_below(book["Fit"], "Notes") == [NOTE]


@pytest.mark.parametrize("name", ["History", "Notes", "Options", "Record"])
def test_coefficient_label_may_equal_a_section_title(tmp_path, name):
    path = sheetml.fit(write_line_fit(tmp_path / "a.xlsx", A1=name), seed=3).save()
    assert RecordedFit.from_workbook(sheetml.load(path).workbook).seed == 3
    book = refit(path)
    assert book.sheetnames == ["S", "Fit", "Audit"]
    assert [row[1] for row in list_rows_below(book["Fit"], "History")[1:-1]] == [
        "Minimize S!B3 (SSE)"
    ] * 2


@pytest.mark.parametrize("heading", ["History", "Notes"])
def test_text_beside_a_heading_is_preserved(fitted_path, heading):
    def add_remark(book):
        heading_row = next(cell.row for cell in book["Fit"]["A"] if cell.value == heading)
        book["Fit"].cell(heading_row, 2, "Mine")

    edit_workbook(fitted_path, add_remark)
    assert [heading, "Mine"] in list_rows(refit(fitted_path)["Fit"])
