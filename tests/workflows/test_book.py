import datetime
import math
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import sheetml
from sheetml.workflows.cell_assignments import parse_assignments
from tests.workbook_files import WORKBOOKS, load_cached_values, write_line_fit, write_workbook


@pytest.fixture
def book(tmp_path):
    return sheetml.load(write_line_fit(tmp_path / "line.xlsx"))


def test_cells_are_read_and_set(book):
    assert book["B3"] == pytest.approx(2.1**2 + 4**2 + 5.9**2 + 8.1**2 + 10**2)
    book["S!B1:B2"] = np.array([0.05, 1.99])
    assert book["s!$B$3"] == pytest.approx(0.027)
    assert book["A1:B2"] == [["Intercept", 0.05], ["Slope", 1.99]]
    assert len(book["B:B"]) == 10
    book["B1"] = "text"
    assert book["B3"] == sheetml.ErrorValue("#VALUE!")


def test_dates_become_serial_numbers(book):
    book["E1:E3"] = [
        datetime.date(2024, 1, 1),
        datetime.datetime(2024, 1, 1, 6),
        datetime.date(1900, 1, 1),
    ]
    assert book["E1:E3"] == [[45292], [45292.25], [1]]


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, 10**400, [1, 2, 3], {"a": 1}, "x" * 40_000, [[1], [2, 3]]]
)
def test_invalid_cell_value_is_rejected(book, value):
    with pytest.raises(sheetml.SheetmlError, match="S!B1:B2"):
        book["B1:B2"] = value
    assert book["B1:B2"] == [[0], [0]]


def test_a_frame_has_excels_rows_and_columns(book):
    frame = book.to_frame("S")
    assert (frame.shape, frame.loc[7, "B"], frame.loc[7, "C"]) == ((10, 3), 4, 16)
    data = book.to_frame("A5:C10", header=True)
    assert list(data) == ["x", "y", "Squared error"]
    assert data["y"].dtype == float
    assert data["y"].sum() == pytest.approx(30.1)


def test_save_writes_recalculated_values_and_text_stays_text(book, tmp_path):
    book["B2"], book["E1"] = 2, "=1+1"
    sheet = load_cached_values(book.save(tmp_path / "out.xlsx"))["S"]
    assert (sheet["B3"].value, sheet["E1"].value) == (pytest.approx(0.03), "=1+1")
    with pytest.raises(sheetml.SheetmlError, match="--in-place"):
        book.save(book.path)


def test_circular_reference_affects_only_its_dependents(tmp_path):
    book = sheetml.load(
        write_workbook(tmp_path / "a.xlsx", {"S": {"A1": "=A2", "A2": "=A1", "B1": "=1+1"}})
    )
    assert book["B1"] == 2
    with pytest.raises(sheetml.SheetmlError, match="circular reference"):
        book["A1"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B2=5%", ("B2", 0.05)),
        (" B2 = -1e-3 ", ("B2", -0.001)),
        ("B2=true", ("B2", True)),
        ("B2=", ("B2", None)),
        ("B2=nan", ("B2", "nan")),
        ("B2='007", ("B2", "007")),
        ("B2=#N/A", ("B2", sheetml.ErrorValue("#N/A"))),
        ("'a=b''s'!B2=x=y", ("'a=b''s'!B2", "x=y")),
    ],
)
def test_assignment_is_parsed_as_excel_parses_input(text, expected):
    assert parse_assignments(text) == [expected]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_round_trips_through_an_assignment(number):
    assert parse_assignments(f"B2={number!r}") == [("B2", number)]


@pytest.mark.parametrize(
    ("text", "message"), [("B2", "CELL=VALUE"), ("B2=1,5", "comma"), ("B2==A1", "formula")]
)
def test_ambiguous_assignment_is_rejected(text, message):
    with pytest.raises(sheetml.SheetmlError, match=message):
        parse_assignments(text)


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("import sheetml.cli; sheetml.cli.run(['fit', '--help'])", {"numpy"}),
        (
            "import sheetml; repr(sheetml.fit(sys.argv[1], output=sys.argv[2]))",
            {"pandas", "openpyxl", "click"},
        ),
        ("import sheetml; repr(sheetml.calc(sys.argv[1], output=sys.argv[2]))", {"scipy"}),
    ],
)
def test_heavy_libraries_are_not_imported_until_needed(code, forbidden_modules, tmp_path):
    script = f"import sys; {code}; print(*sys.modules)"
    command = [sys.executable, "-c", script, WORKBOOKS / "titanic.xlsx", tmp_path / "out.xlsx"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not forbidden_modules & set(imported)


def test_a_linear_program_does_not_import_scipy(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["B1"] = 0, "=2*A1"
    book.save(path := tmp_path / "linear.xlsx")
    script = (
        "import sys, sheetml; "
        "sheetml.fit(sys.argv[1], maximize='B1', vary='A1', subject_to='B1<=3').to_dict(); "
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_assigned_date_uses_the_workbook_date_system(tmp_path):
    workbook_1904 = openpyxl.Workbook()
    workbook_1904.epoch = CALENDAR_MAC_1904
    workbook_1904.save(tmp_path / "mac.xlsx")
    books = tmp_path / "mac.xlsx", write_line_fit(tmp_path / "a.xlsx")
    days = [sheetml.calc(book, set="E1=1904-01-03", get="E1").values["E1"] for book in books]
    assert days == [2, 1464]


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_numpy_datetimes_become_serial_numbers(tmp_path, unit):
    book = sheetml.load(write_line_fit(tmp_path / "a.xlsx"))
    book["E1:E2"] = np.array(["2024-01-01", "2024-01-02"], f"M8[{unit}]")
    book["E3"] = np.datetime64("2024-01-03", unit)
    assert book["E1:E3"] == [[45292], [45293], [45294]]
    with pytest.raises(sheetml.SheetmlError, match="cannot hold"):
        book["E1"] = np.timedelta64(10**15, "ns")


def test_reference_may_be_a_formula(book):
    assert book["OFFSET(A1,1,0,2,1)"] == book["A2:A3"]


def test_result_counts_the_evaluation_strategies(tmp_path):
    cells = {"A1": 1} | {f"A{row}": f"=A{row - 1}*1.01" for row in range(2, 2000)}
    path = write_workbook(tmp_path / "a.xlsx", {"S": cells})
    assert "compiled_loop" in sheetml.calc(path).strategy_counts
