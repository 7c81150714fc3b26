"""`diff`, `verify` and the checksums. Workbooks are edited with openpyxl, as another program."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import sheetml
from sheetml import SheetmlError
from sheetml.audit.provenance.checksums import compute_checksums, find_changed_area
from sheetml.engine import Calculator
from sheetml.grid import Cell, Values
from sheetml.optimize import Problem
from tests import external_validators
from tests.in_memory_workbooks import build_workbook
from tests.workbook_files import LINE_MODEL, WORKBOOKS, write_line_fit


@pytest.fixture
def fitted_path(tmp_path):
    return sheetml.fit(write_line_fit(tmp_path / "line.xlsx"), output=True, seed=4).output


def write_edited_copy(path, sheet="S", **cells):
    book = openpyxl.load_workbook(path)
    for address, content in cells.items():
        book[sheet][address] = content
    book.save(target := path.with_name("edited.xlsx"))
    return target


def list_differences(old, new):
    differences = sheetml.diff(old, new).differences
    return [
        (difference.part, difference.place, difference.before, difference.after)
        for difference in differences
    ]


def get_failed_checks(path):
    return {test.name: test.detail for test in sheetml.verify(path).tests if not test.passed}


def test_workbook_saved_by_openpyxl_has_no_differences_and_verifies(fitted_path):
    assert list_differences(fitted_path, write_edited_copy(fitted_path)) == []
    assert sheetml.verify(write_edited_copy(fitted_path, F1="A note")).passed


def test_a_workbook_that_libreoffice_saved_verifies(tmp_path):
    fitted_path = sheetml.fit(WORKBOOKS / "ratings.xlsx", output=tmp_path / "ratings.xlsx").output
    (resaved_path,) = external_validators.recalculate_with_libreoffice(
        [fitted_path], tmp_path / "office"
    )
    assert get_failed_checks(resaved_path) == {}
    assert list_differences(fitted_path, resaved_path) == []


def test_a_fit_changes_coefficients_and_results(fitted_path):
    assert list_differences(fitted_path.with_name("line.xlsx"), fitted_path) == [
        ("coefficients", "S!B1", 0, approx(0.05)),
        ("coefficients", "S!B2", 0, approx(1.99)),
        ("results", "S!B3", approx(2.1**2 + 4**2 + 5.9**2 + 8.1**2 + 100), approx(0.027)),
        ("results", "S!C6:C10", approx(4.41), approx(0.0036)),
    ]


def test_formulas_differ_by_block_and_data_by_cell(tmp_path):
    old = write_line_fit(tmp_path / "a.xlsx")
    fill = {f"C{row}": f"=ABS(B{row})" for row in range(7, 11)}
    new = write_line_fit(tmp_path / "b.xlsx", {**LINE_MODEL, "neg": "1"}, A7="two", C6=1, **fill)
    assert list_differences(old, new)[:4] == [
        ("structure", "Non-negative option of S", "off", "on"),
        ("formulas", "S!C6", "=(B6-($B$1+$B$2*A6))^2", 1),
        ("formulas", "S!C7:C10", "=(B7-($B$1+$B$2*A7))^2", "=ABS(B7)"),
        ("data", "S!A7", 2, "two"),
    ]


def test_verify_locates_a_changed_value_formula_or_coefficient(fitted_path):
    assert (
        "value in S!B8"
        in get_failed_checks(write_edited_copy(fitted_path, B8=6))["Data and formulas"]
    )
    assert (
        "formula in S!C9"
        in get_failed_checks(write_edited_copy(fitted_path, C9="=B9"))["Data and formulas"]
    )
    details = get_failed_checks(write_edited_copy(fitted_path, B2=2))
    assert set(details) == {"Coefficients", "Objective"}
    assert details["Coefficients"] == "S!B2 is 2, where the record says 1.99."


def test_verify_detects_a_forged_record_by_refitting(fitted_path):
    sheet = openpyxl.load_workbook(fitted_path)["Fit"]
    cells = [cell for row in sheet.rows for cell in row]
    forged = {cell.coordinate: 2 for cell in cells if cell.value == approx(1.99)}
    assert "Refit's coefficients" in get_failed_checks(
        write_edited_copy(write_edited_copy(fitted_path, B2=2), "Fit", **forged)
    )


def test_fit_with_options_is_reproducible(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", None)
    options = {"minimize": "B3", "vary": "B1:B2", "fix": "B1=1", "set": "B8=7", "time_limit": 50}
    assert sheetml.verify(sheetml.fit(path, output=True, **options).output).passed


def test_verify_rejects_a_workbook_without_a_record(tmp_path):
    with pytest.raises(SheetmlError, match="records no fit"):
        sheetml.verify(write_line_fit(tmp_path / "a.xlsx"))


@given(st.integers(1, 200), st.sampled_from([None, "7", True, 7.000001, -7.0, 0.0, 1e300]))
def test_checksums_locate_any_single_change(row, value):
    calculator = Calculator(build_workbook({"A1:A200": 7, "B1": 1, "B2": "=B1*SUM(A:A)"}))
    calculator.calculate()
    checksums = compute_checksums(
        calculator, Problem("S", (Cell("S", 1, 2).area,), Cell("S", 2, 2))
    )
    calculator.set_values([(Cell("S", row, 1).area, Values.from_scalars([value]).reshape(1, 1))])
    changed_areas = [
        find_changed_area(calculator, area, checksum) for area, checksum in checksums.items()
    ]
    assert changed_areas == [Cell("S", row, 1).area, None]
