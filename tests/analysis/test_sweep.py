"""`sweep`, against closed forms and a direct quadratic program."""

import json
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from openpyxl.worksheet.scenario import InputCells, Scenario, ScenarioList
from scipy.optimize import minimize

import sheetml
from sheetml import SheetmlError, parallel
from sheetml.cli import run
from tests.external_validators import list_schema_errors
from tests.workbook_files import WORKBOOKS, write_line_fit, write_workbook

LOAN = {"A1": "Rate", "B1": 0.05, "A2": "Years", "B2": 30, "A3": "Payment", "C1": "=1/(B2-15)"}
LOAN["B3"] = "=-PMT(B1,B2,1000)"


@pytest.fixture
def loan(tmp_path):
    return write_workbook(tmp_path / "loan.xlsx", {"S": LOAN})


def compute_payment(rate, years):
    return 1000 * rate / (1 - (1 + rate) ** -years)


def test_grid_is_the_product_of_decimal_ranges_and_lists(loan, capsys):
    arguments = ["--over", "B1=10%:0.3:0.1", "--over", "B2=15,30", "--get", "B3", "--get", "C1"]
    assert run(["sweep", str(loan), *arguments, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    points = [(rate, years) for rate in (0.1, 0.2, 0.3) for years in (15, 30)]
    assert [row["inputs"] for row in rows] == [{"B1": rate, "B2": years} for rate, years in points]
    assert_allclose([row["values"]["B3"] for row in rows], compute_payment(*np.transpose(points)))
    assert [row["values"]["C1"] for row in rows[:2]] == ["#DIV/0!", pytest.approx(1 / 15)]


def test_table_of_scenarios_is_matched_by_label_and_keeps_empty_fields(loan):
    frame = pd.DataFrame({"Case": ["=low", "high"], "Rate": [0.01, 0.2], "B2": [10, None]})
    result = sheetml.sweep(loan, scenarios=frame, get="B3", output=loan.with_name("out.xlsx"))
    assert_allclose(result.table["B3"], [compute_payment(0.01, 10), compute_payment(0.2, 30)])
    cell = openpyxl.load_workbook(result.output)["Sweep"]["A2"]
    assert (cell.value, cell.data_type) == ("=low", "s")


def test_saved_scenarios_and_their_result_cells(loan):
    book = openpyxl.load_workbook(loan)
    changes = {"Cheap": {"B1": "0.01"}, "Short": {"B1": "0.1", "B2": "5"}}
    saved = [
        Scenario([InputCells(r=cell, val=text) for cell, text in cells.items()], name=name)
        for name, cells in changes.items()
    ]
    book["S"].scenarios = ScenarioList(saved, sqref="B3")
    book.save(loan)
    table = sheetml.sweep(loan).table
    assert table["scenario"].tolist() == list(changes)
    assert_allclose(table["B3"], [compute_payment(0.01, 30), compute_payment(0.1, 5)])


def test_efficient_frontier_matches_a_direct_quadratic_program(tmp_path):
    book = sheetml.load(WORKBOOKS / "portfolio.xlsx")
    means, covariance = np.ravel(book["C8:C12"]), np.array(book["D8:H12"])
    result = sheetml.sweep(
        book, over="Target=0.03:0.11:0.008", fit=True, output=tmp_path / "a.xlsx"
    )
    rows = result.to_dict()["rows"]
    assert [row["status"] for row in rows] == ["optimal"] * 9 + ["infeasible"] * 2
    for row in rows[:9]:
        target = row["inputs"]["Target"]
        constraints = [
            {"type": "eq", "fun": lambda w: w.sum() - 1},
            {"type": "ineq", "fun": lambda w, target=target: means @ w - target},
        ]
        expected = minimize(
            lambda w: w @ covariance @ w,
            [0.2] * 5,
            bounds=[(0, 1)] * 5,
            constraints=constraints,
            tol=1e-15,
        )
        assert row["objective"] == pytest.approx(expected.fun, rel=1e-8)
        assert_allclose([item["value"] for item in row["parameters"]], expected.x, atol=1e-5)
    assert book["B8:B12"] == [[0.2]] * 5
    assert len(openpyxl.load_workbook(result.output)["Charts"]._charts) == 2
    assert list_schema_errors(result.output) == []


def test_swept_variable_is_fixed_which_profiles_the_objective(tmp_path):
    table = sheetml.sweep(write_line_fit(tmp_path / "a.xlsx"), over={"B1": [0, 1]}, fit=True).table
    x, y = np.arange(1, 6), np.array([2.1, 4, 5.9, 8.1, 10])
    assert_allclose(table["S!B2"], [x @ (y - intercept) / (x @ x) for intercept in (0, 1)])


def test_two_inputs_give_a_heat_map(loan):
    over = {"B1": [0.01, 0.02, 0.03], "B2": [10, 20]}
    path = sheetml.sweep(loan, over=over, get="B3").save(loan.with_name("out.xlsx"))
    sheet = openpyxl.load_workbook(path)["Heat map"]
    assert sheet["C6"].value == pytest.approx(compute_payment(0.03, 20))
    assert [str(item.sqref) for item in sheet.conditional_formatting] == ["B4:C6"]
    assert list_schema_errors(path) == []


@pytest.mark.parametrize(
    ("options", "activity"),
    [
        ({"over": "A6=1:1000:1"}, "Scenarios"),
        ({"over": "A6=1:20:1", "fit": True}, "Fitting scenarios"),
    ],
)
def test_interrupt_keeps_the_finished_scenarios(tmp_path, options, activity):
    def interrupt(message):
        if message.startswith(activity):
            raise KeyboardInterrupt

    with parallel.use_progress_listener(interrupt):
        result = sheetml.sweep(write_line_fit(tmp_path / "a.xlsx"), **options)
    assert result.status == "interrupted"
    assert result.table["A6"].tolist() == list(range(1, 9 if "fit" in options else 41))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "B1=0:1:1e-12"}, "limit is 1,000,000"),
        ({"over": ["B1=1:2000:1", "B2=1:2000:1"]}, "4,000,000 scenarios"),
        ({"over": "B1=1:0:1"}, "do not lead"),
        ({"over": "B1=1:5"}, "cannot read"),
        ({"over": "B1=1,000,2,000"}, "thousands"),
        ({"over": ["B1=1", "B1:B2=2"]}, "both contain"),
        ({"over": "B1=1", "minimize": "B3"}, "without --fit"),
        ({"over": "B1=1", "output": "out.txt"}, ".xlsx or .csv"),
        ({"scenarios": pd.DataFrame({"Rate of it": [1]})}, "names no input"),
        ({"scenarios": pd.DataFrame({"B1": [1, "1O"]})}, "has the text '1O'"),
        ({}, "no saved scenarios"),
    ],
)
def test_invalid_sweep_is_rejected(loan, options, message):
    with pytest.raises(SheetmlError, match=message):
        sheetml.sweep(loan, get="B3", **options)


def test_input_without_effect_is_reported(loan):
    assert sheetml.sweep(loan, over="D9=1,2", get="B3").warnings == ("No output depends on D9.",)


def test_first_column_with_the_label_of_a_text_input_is_an_input(tmp_path):
    cells = {"A1": "Plan", "B1": "Gold", "A2": "Cost", "B2": '=IF(B1="Gold",100,60)*C2', "C2": 1}
    path = write_workbook(tmp_path / "plans.xlsx", {"S": cells})
    frame = pd.DataFrame({"Plan": ["Gold", "Silver"], "C2": [1, 2]})
    assert sheetml.sweep(path, scenarios=frame, get="B2").table["B2"].tolist() == [100, 120]


def test_scenario_file_for_an_in_memory_workbook(loan):
    scenario_path = loan.with_name("scenarios.csv")
    scenario_path.write_text("B1\n0.1\n0.2\n")
    result = sheetml.sweep(sheetml.load(loan.read_bytes()), scenarios=scenario_path, get="B3")
    assert_allclose(result.table["B3"], compute_payment(np.array([0.1, 0.2]), 30))


def test_cells_with_a_date_format_are_written_as_dates(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append([datetime(2024, 1, 1), "=EDATE(A1,C1)", 1])
    workbook.active["B1"].number_format = "d mmm yyyy"
    over = {"A1": np.array(["2024-01-31"], "M8[D]"), "C1": [1, 2]}
    result = sheetml.sweep(sheetml.load(workbook), over=over, get="B1")
    assert "2024-01-31,1,2024-02-29" in result.save(tmp_path / "dates.csv").read_text("utf-8-sig")
    saved = openpyxl.load_workbook(result.save(tmp_path / "dates.xlsx"))
    expected = [datetime(2024, 1, 31), datetime(2024, 2, 29), datetime(2024, 3, 31)]
    assert [cell.value for cell in saved["Heat map"][4]] == expected
    assert saved["Sweep"]["C3"].value == expected[2]


def test_swept_standardization_equals_separate_fits(tmp_path):
    x = np.random.default_rng(0).normal(size=(12, 3)) * [1, 5, 2]
    frame = pd.DataFrame(x, columns=["a", "b", "y"])
    path = sheetml.new("ridge", data=frame, target="y", output=tmp_path / "ridge.xlsx").output
    result = sheetml.sweep(path, over="standardize=FALSE,TRUE", fit=True, get="intercept")
    for row in result.to_dict()["rows"]:
        book = sheetml.load(path)
        expected = sheetml.fit(book, set=row["inputs"]).to_dict()["parameters"]
        actual = [parameter["value"] for parameter in row["parameters"]]
        assert_allclose(actual, [parameter["value"] for parameter in expected], rtol=1e-6)
