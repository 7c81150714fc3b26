"""Hidden columns and sheets stay out of the Fit and Audit sheets and the printed report."""

import re
import zipfile

import openpyxl
import pandas as pd
import pytest

import sheetml
from tests.reports.sheets.test_generated_sheets import edit_workbook
from tests.reports.sheets.test_redaction import find_parts, write_model
from tests.workbook_files import list_rows, load_cached_values, write_workbook


def hide_and_fit(path, columns="", sheet="S", **options):
    """Hide `columns`, or all of `sheet`, and fit. Return all output text and the audit headers."""

    def hide_cells(book):
        for letter in columns:
            book[sheet].column_dimensions[letter].hidden = True
        if not columns:
            book.create_sheet("Cover")
            book[sheet].sheet_state = "veryHidden"

    edit_workbook(path, hide_cells)
    result = sheetml.fit(path, output=True, **options)
    book = load_cached_values(result.output)
    with zipfile.ZipFile(result.output) as package:
        charts = [package.read(name) for name in package.namelist() if "charts/" in name]
    # A template's own charts cache the cells that they refer to. Those of a report have literals.
    charts = [chart for chart in charts if b"numLit" in chart]
    text = (
        f"{result} {result.to_dict()} {list_rows(book['Fit'])} {list_rows(book['Audit'])} {charts}"
    )
    return text, set(result.audit.columns)


@pytest.mark.parametrize(
    ("columns", "pattern", "omitted_headers"),
    [
        ("A", r"Person", {"Name"}),
        ("C", r"\d\.4321\b|Observed against|y \(column", {"Observed", "Residual"}),
        ("CE", r"\d\.4321\b|Square", {"Observed", "Residual", "Term", "Share"}),
        ("D", r"Prediction|Observed against", {"Predicted", "Residual"}),
        ("G", r"SSE", set()),
        (
            "",
            r"Person|\d\.4321\b|SSE|Prediction|Observed against",
            {"Name", "Observed", "Predicted", "Residual", "Term", "Share"},
        ),
    ],
)
def test_hidden_cells_are_not_copied(tmp_path, columns, pattern, omitted_headers):
    visible_text, visible_headers = hide_and_fit(write_model(tmp_path / "a.xlsx"), "Z")
    text, headers = hide_and_fit(write_model(tmp_path / "b.xlsx"), columns, sheet="S")
    assert re.search(pattern, visible_text) and not re.search(pattern, text)
    assert visible_headers - headers == omitted_headers


def test_hidden_labels_stay_out_of_warnings(tmp_path):
    cells = {"A1": "Secret rate", "B1": 1, "A2": "Secret unused", "B2": 1, "B3": "=(B1-3)^2"}
    path = write_workbook(tmp_path / "a.xlsx", {"S": cells})
    assert "Secret unused" in " ".join(sheetml.fit(path, minimize="B3", vary="B1:B2").warnings)
    assert "Secret" not in hide_and_fit(path, "A", minimize="B3", vary="B1:B2")[0]


def test_hidden_classes_of_a_template_are_not_named(tmp_path):
    data = pd.DataFrame({"x": range(12), "Status": ["Healthy", "Healthy", "Relapse"] * 4})
    path = sheetml.new("logistic", data, target="Status", features="x").save(tmp_path / "a.xlsx")

    def hide_classes(book):
        for sheet in book:
            for cell in (cell for row in sheet.iter_rows() for cell in row):
                if re.search("Healthy|Relapse", str(values[sheet.title][cell.coordinate].value)):
                    sheet.column_dimensions[cell.column_letter].hidden = True

    values = openpyxl.load_workbook(path, data_only=True)
    edit_workbook(path, hide_classes)
    assert not re.search("Healthy|Relapse", hide_and_fit(path, "Z", values.sheetnames[0], cv=2)[0])


def test_terms_that_no_cell_shows_do_not_reveal_hidden_data(tmp_path):
    data = {f"A{row}": 3 * row + row % 3 for row in range(2, 12)}
    model = {f"C{row}": f"=$A$1+$A$2*{row}" for row in range(2, 12)}
    path = write_workbook(
        tmp_path / "a.xlsx", {"M": {**model, "E1": "=SUMXMY2(D!A2:A11,C2:C11)"}, "D": data}
    )
    _, headers = hide_and_fit(path, "", "D", minimize="E1", vary="A1:A2")
    assert "Source row" in headers and not headers & {"Term", "Share", "Observed", "Residual"}


def test_hidden_data_row_is_as_hidden_in_the_report(tmp_path):
    def hide_outlier(book):
        book["S"]["C5"] = 77.125
        book["S"].row_dimensions[5].hidden = True

    edit_workbook(path := write_model(tmp_path / "a.xlsx"), hide_outlier)
    result = sheetml.fit(path, output=True)
    book = load_cached_values(result.output)
    hidden_rows = [
        row for row, dimension in book["Audit"].row_dimensions.items() if dimension.hidden
    ]
    assert [book["Audit"].cell(row, 1).value for row in hidden_rows] == ["Person3"]
    assert "Person3" not in f"{result} {result.to_dict()} {list_rows(book['Fit'])}"
    assert not [part for part in find_parts(result.output, rb"77\.12") if "chart" in part]
    assert (len(result.audit), sheetml.fit(result.output).warnings) == (12, ())


def test_hidden_note_is_kept_and_not_shown_by_a_refit(tmp_path):
    def add_notes(book):
        sheet = book["Fit"]
        row = next(cell.row for cell in sheet["A"] if cell.value == "Notes")
        sheet[f"A{row + 1}"], sheet[f"A{row + 2}"] = "private", "public"
        sheet.row_dimensions[row + 1].hidden = True

    edit_workbook(path := sheetml.fit(write_model(tmp_path / "a.xlsx")).save(), add_notes)
    book = load_cached_values(sheetml.fit(path).save())
    assert list_rows(book["Fit"])[-2:] == [["private"], ["public"]]
    assert list_rows(book["Fit 2"])[-2:] == [["Notes"], ["public"]]
