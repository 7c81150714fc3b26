"""Replaced data are redacted from the Fit and Audit sheets."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import sheetml
from tests.reports.sheets.test_generated_sheets import (
    NOTE,
    add_note,
    edit_workbook,
    list_rows_below,
)
from tests.workbook_files import list_rows, load_cached_values, write_workbook

ROW_COUNT = 12
# The names, and digits that only the observed values have.
MARKER = rb"Person\d|\d\.4321"


def make_rows(name="Person", offset=0.4321):
    x = np.arange(ROW_COUNT)
    return pd.DataFrame({"Name": [f"{name}{n}" for n in x], "x": x, "y": 3 * x + x % 3 + offset})


def write_model(path):
    cells = {"A1": "Name", "B1": "x", "C1": "y", "D1": "Prediction", "E1": "Square"}
    cells |= {"G2": "a", "G3": "b", "G4": "SSE", "G5": "Scale", "H2": 0, "H3": 0, "H5": 1}
    cells["H4"] = f"=SUM(E2:E{ROW_COUNT + 1})*H5"
    for row, values in enumerate(make_rows().itertuples(index=False), 2):
        formulas = f"=$H$2+$H$3*B{row}", f"=(C{row}-D{row})^2"
        cells |= {f"{c}{row}": value for c, value in zip("ABCDE", values + formulas, strict=True)}
    model = {"opt": "{}!$H$4", "adj": "{}!$H$2:$H$3", "typ": "2", "neg": "2"}
    return write_workbook(path, {"S": cells}, {"S": model})


@pytest.fixture
def fitted_path(tmp_path):
    return sheetml.fit(write_model(tmp_path / "in.xlsx"), set={"A2": "Person99"}).save()


def find_parts(path, pattern=MARKER):
    with zipfile.ZipFile(path) as package:
        return [name for name in package.namelist() if re.search(pattern, package.read(name))]


def test_set_redacts_the_rows_and_the_next_fit_replaces_the_sheets(fitted_path):
    assert find_parts(fitted_path, rb"numLit") and find_parts(fitted_path)
    sheetml.calc(fitted_path, set={"A2:A13": "anonymous", "C2:C13": list(range(12))}, in_place=True)
    assert find_parts(fitted_path) == find_parts(fitted_path, rb"numLit") == []
    assert "C2" in sheetml.verify(fitted_path).tests[0].detail
    assert load_cached_values(sheetml.fit(fitted_path, in_place=True).output).sheetnames == [
        "S",
        "Fit",
        "Audit",
    ]


@pytest.mark.parametrize(("address", "pattern"), [("A5", rb"Person3"), ("C5", rb">9\.4321<")])
def test_one_replaced_cell_is_redacted(fitted_path, address, pattern):
    book = sheetml.load(fitted_path)
    book[address] = 0
    expected = book["Audit!A1:H30"]
    assert find_parts(book.save(in_place=True), pattern) == []
    assert book["Audit!A1:H30"] == expected


@pytest.mark.parametrize("assignments", [{"H2:H3": 1}, {"H5": 2}, {"J7": "remark"}, {"C2": 0.4321}])
def test_change_that_replaces_no_data_keeps_the_rows(fitted_path, assignments):
    expected = list_rows(load_cached_values(fitted_path)["Audit"])
    assert (
        list_rows(
            load_cached_values(sheetml.calc(fitted_path, set=assignments, in_place=True).output)[
                "Audit"
            ]
        )
        == expected
    )


def add_user_content(book):
    add_note(book)
    book["Fit"]["P8"] = 5
    book["Audit"]["K12"], book["Audit"]["C13"] = "An outlier", "Measured twice"
    book.copy_worksheet(book["Audit"]).title = "Snapshot"
    book["S"]["J1"] = "=Audit!A12"


def test_edited_sheets_and_copies_are_redacted_except_user_content(fitted_path):
    edit_workbook(fitted_path, add_user_content)
    book = load_cached_values(
        sheetml.fit(fitted_path, data=make_rows("Other", 0), in_place=True).output
    )
    assert book.sheetnames == ["S", "Fit", "Audit", "Snapshot", "Fit 2", "Audit 2"]
    assert find_parts(fitted_path) == []
    user_cells = book["Fit"]["P8"], book["Audit"]["K12"], book["Snapshot"]["C13"]
    assert [cell.value for cell in user_cells] == [5, "An outlier", "Measured twice"]
    assert (
        list_rows_below(book["Fit"], "Notes") == list_rows_below(book["Fit 2"], "Notes") == [NOTE]
    )
    assert len(list_rows_below(book["Fit"], "History")) == 4


def test_appended_rows_replace_nothing(fitted_path):
    edit_workbook(fitted_path, add_user_content)
    expected = list_rows(load_cached_values(fitted_path)["Audit"])
    result = sheetml.fit(fitted_path, data=make_rows("Other", 0), append=True, in_place=True)
    assert list_rows(load_cached_values(result.output)["Audit"]) == expected


def test_new_removes_rows_and_categories_of_the_earlier_data(tmp_path):
    old_rows = make_rows().assign(Team=["Person1 team", "Person2 team"] * 6)
    path = sheetml.new("linear", old_rows, target="y", fit=True).save(tmp_path / "a.xlsx")
    sheetml.new(path, make_rows("Other", 0).assign(Team=["P", "Q"] * 6), in_place=True)
    assert find_parts(path) == []


def test_rows_replaced_between_fit_and_save_are_not_written(tmp_path):
    result = sheetml.fit(write_model(tmp_path / "in.xlsx"), set={"A2": "Person99"})
    result.book["J7"], result.book["H2"] = "remark", 1
    assert len(list_rows(load_cached_values(result.save())["Audit"])) > ROW_COUNT
    result.book["A2:A13"], result.book["C2:C13"] = "anonymous", 0
    path = result.save()
    assert find_parts(path) == find_parts(path, rb"Observed against") == []


@pytest.mark.parametrize(("address", "pattern"), [("A2:A13", rb"Person3"), ("C5", rb">9\.4321<")])
def test_data_that_a_formula_replaces_are_redacted(fitted_path, address, pattern):
    book = sheetml.load(fitted_path)
    book.set_formula(address, "=ROW()")
    assert find_parts(book.save(in_place=True), pattern) == []


def test_formula_that_replaces_a_formula_keeps_the_rows(fitted_path):
    expected = list_rows(load_cached_values(fitted_path)["Audit"])
    book = sheetml.load(fitted_path)
    book.set_formula("E2:F13", "=ABS(C2-D2)")
    assert list_rows(load_cached_values(book.save(in_place=True))["Audit"]) == expected


def test_data_that_a_formula_replaces_after_the_fit_are_not_reported(tmp_path):
    result = sheetml.fit(write_model(tmp_path / "in.xlsx"))
    result.book.set_formula("A2:C13", "=ROW()")
    assert find_parts(result.save()) == []
