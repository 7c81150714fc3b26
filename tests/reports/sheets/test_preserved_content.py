"""A refit preserves the user's edits of the Fit and Audit sheets."""

import datetime
import random
import re
import shutil

import numpy as np
import openpyxl
import pytest
from pytest import approx

import sheetml
from sheetml.audit.provenance.sheet_signature import compute_signature
from sheetml.grid import Area, CellStorage, Values
from tests.reports.sheets.test_generated_sheets import edit_workbook, list_rows_below, refit
from tests.workbook_files import WORKBOOKS, list_rows, load_cached_values, write_line_fit

FORMAT_1_STATISTICS_PATH = WORKBOOKS.parent / "tests/reports/sheets/format-1-statistics.xlsx"


@pytest.fixture
def fitted_path(tmp_path):
    return sheetml.fit(write_line_fit(tmp_path / "line.xlsx"), output=True).output


def find_row(sheet, label):
    return next(cell.row for cell in sheet["A"] if cell.value == label)


def list_generated_numbers(sheet):
    last_row = find_row(sheet, "History") if sheet.title == "Fit" else sheet.max_row
    cells = (cell for row in sheet.iter_rows(max_row=last_row) for cell in row)
    return [cell.coordinate for cell in cells if isinstance(cell.value, int | float)]


def edit_cell_and_refit(path, name, address, value):
    copy = shutil.copy(path, path.with_name("typed.xlsx"))
    edit_workbook(copy, lambda book: book[name].__setitem__(address, value))
    return openpyxl.load_workbook(sheetml.fit(copy, in_place=True).output)


@pytest.mark.parametrize("name", ["Fit", "Audit"])
@pytest.mark.parametrize("value", [123.456, True, datetime.datetime(2025, 3, 1), "=1+2"])
def test_value_entered_over_a_number_is_preserved(fitted_path, name, value):
    addresses = list_generated_numbers(openpyxl.load_workbook(fitted_path)[name])
    address = random.Random(str(value)).choice(addresses)
    book = edit_cell_and_refit(fitted_path, name, address, value)
    assert (book[name][address].value, book.sheetnames[-1]) == (value, f"{name} 2")


@pytest.mark.parametrize("value", [7, "=S!B3*2"])
def test_value_entered_over_the_live_check_is_preserved(fitted_path, value):
    assert edit_cell_and_refit(fitted_path, "Fit", "A3", value)["Fit"]["A3"].value == value


def test_text_added_to_the_signature_line_is_preserved(fitted_path):
    text = openpyxl.load_workbook(fitted_path)["Fit"]["A2"].value + " Do not send."
    assert edit_cell_and_refit(fitted_path, "Fit", "A2", text)["Fit"]["A2"].value == text


@pytest.mark.parametrize("seed", range(5))
def test_signature_ignores_rounding_and_sorting_but_no_edit(seed):
    def compute_array_signature(numbers):
        cells = CellStorage()
        cells.write(Area("", 1, 1, *numbers.shape), Values(numbers))
        return compute_signature(cells, len(numbers), 0)

    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(2000, 4)) * 10.0 ** generator.integers(-30, 30, (2000, 4))
    signature = compute_array_signature(numbers)
    rounded = np.char.mod("%.15g", numbers).astype(float)
    assert signature.matches(compute_array_signature(generator.permutation(rounded)))
    for factor in (-1, 0, 1.0001):
        changed = rounded.copy()
        changed[tuple(generator.integers(numbers.shape))] *= factor
        assert not signature.matches(compute_array_signature(changed))
    rounded[[0, 1], 2] = rounded[[1, 0], 2]
    assert not signature.matches(compute_array_signature(rounded))


@pytest.mark.parametrize(
    ("label", "column"), [("Sum of the terms", "B"), *((3, column) for column in "BCDEG")]
)
def test_number_entered_on_an_audit_sheet_without_number_checksum_is_preserved(
    fitted_path, label, column
):
    def remove_number_checksum(book):
        book["Audit"]["A2"] = re.sub(r", numbers \d+", "", book["Audit"]["A2"].value)

    edit_workbook(fitted_path, remove_number_checksum)
    address = f"{column}{find_row(openpyxl.load_workbook(fitted_path)['Audit'], label)}"
    book = edit_cell_and_refit(fitted_path, "Audit", address, 123.456)
    assert book["Audit"][address].value == 123.456
    assert book.sheetnames == ["S", "Fit", "Audit", "Audit 2"]


@pytest.mark.parametrize(
    ("label", "column"), [("S!B1", "D"), ("Final objective", "B"), ("Slope", "C"), (None, None)]
)
def test_format_1_fit_sheet_is_kept_only_if_a_number_was_entered(tmp_path, label, column):
    path = shutil.copy(FORMAT_1_STATISTICS_PATH, tmp_path / "a.xlsx")
    address = f"{column}{find_row(openpyxl.load_workbook(path)['Fit'], label)}" if label else "Z99"
    book = edit_cell_and_refit(path, "Fit", address, 123.456 if label else None)
    assert book["Fit"][address].value == (123.456 if label else None)
    assert ("Fit 2" in book) == bool(label)


def test_number_set_from_python_on_a_format_1_sheet_is_preserved(tmp_path):
    path = WORKBOOKS.parent / "tests/reports/sheets" / "format-1.xlsx"
    address = f"B{find_row(openpyxl.load_workbook(path)['Fit'], 'Iterations')}"
    result = sheetml.fit(path, sheet="S", set={f"Fit!{address}": 77}, output=tmp_path / "a.xlsx")
    assert openpyxl.load_workbook(result.output)["Fit"][address].value == 77


def test_notes_and_history_keep_their_types_and_formats(fitted_path):
    values = [datetime.datetime(2025, 3, 1), True, 0.125, "007", "=S!B2*2", "#N/A"]

    def add_content(book):
        sheet = book["Fit"]
        history_row, notes_row = find_row(sheet, "History"), find_row(sheet, "Notes")
        sheet.cell(history_row + 1, 8, "Approved")
        for offset, value in enumerate(values):
            sheet.cell(history_row + 2, 8 + offset, value)
            sheet.cell(notes_row + 1, 1 + offset, value)
        sheet.cell(notes_row + 1, 3).number_format = "0.0%"

    edit_workbook(fitted_path, add_content)
    refit(fitted_path)
    assert list_rows_below(refit(fitted_path, fix="B2=3")["Fit"], "Notes")[0][4] == approx(6)
    book = openpyxl.load_workbook(fitted_path)
    history, notes = list_rows_below(book["Fit"], "History"), list_rows_below(book["Fit"], "Notes")
    assert book.sheetnames == ["S", "Fit", "Audit"]
    assert (history[0][7:], history[3][7:], notes) == (["Approved"], values, [values])
    assert list(map(type, notes[0])) == list(map(type, values))
    assert book["Fit"].cell(find_row(book["Fit"], "Notes") + 1, 3).number_format == "0.0%"


def test_note_that_reads_the_fit_sheet_or_has_a_link_keeps_the_sheet(fitted_path):
    sheet = openpyxl.load_workbook(fitted_path)["Fit"]
    address = f"A{find_row(sheet, 'Notes') + 1}"
    formula = f"=C{find_row(sheet, 'S!B2')}*2"
    book = edit_cell_and_refit(fitted_path, "Fit", address, formula)
    assert book["Fit"][address].value == formula
    assert list_rows_below(book["Fit 2"], "Notes") == [[approx(3.98)]]
    edit_workbook(
        fitted_path, lambda book: setattr(book["Fit"][address], "hyperlink", "mailto:a@example.com")
    )
    assert refit(fitted_path)["Fit"][address].hyperlink.target == "mailto:a@example.com"


def test_cells_beside_the_last_two_headings_are_preserved(tmp_path):
    def add_remarks(book):
        for cell in book["Fit"]["A"]:
            if cell.value in ("History", "Notes"):
                cell.offset(0, 3).value = 5

    edit_workbook(path := sheetml.fit(write_line_fit(tmp_path / "line.xlsx")).save(), add_remarks)
    *_, heading, _, first_fit, second_fit, notes = list_rows(
        load_cached_values(sheetml.fit(path).save())["Fit"]
    )
    assert (heading, notes) == (["History", 5], ["Notes", 5])
    assert first_fit[2] == second_fit[2] == "Optimal"
