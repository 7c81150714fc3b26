"""Dynamic arrays, data tables, iteration, and random and clock functions."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from scipy import stats

from sheetml.engine import Calculator, parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Formula, FormulaKind
from tests.in_memory_workbooks import assert_values_equal, build_workbook, read_cells, set_cells


def create_spill_calculator(cells):
    """Create a calculator in which the array formulas of `cells` are dynamic arrays."""
    workbook = build_workbook(cells)
    sheet = workbook.sheets["S"]
    sheet.formulas = [
        replace(formula, is_dynamic_array=formula.kind == FormulaKind.ARRAY)
        for formula in sheet.formulas
    ]
    return Calculator(workbook)


def test_resized_spill_updates_its_dependents():
    calculator = create_spill_calculator(
        {"D1": "=SUM(B1#)", "D2": "=B4", "C1": "{=B1#*10}", "B1": "{=SEQUENCE(A1)}", "A1": 4}
    )
    assert read_cells(calculator, "D2") == 4
    assert read_cells(calculator, "C1:D4") == [10, 10, 20, 4, 30, None, 40, None]
    set_cells(calculator, "A1", 2)
    assert read_cells(calculator, "B1:D3") == [1, 10, 3, 2, 20, 0, None, None, None]


def test_spill_grows_into_a_dynamic_reference():
    calculator = create_spill_calculator(
        {"A1": '=SUM(INDIRECT("B3:B99"))', "B1": "{=SEQUENCE(D1)}", "D1": 2}
    )
    assert read_cells(calculator, "A1") == 0
    set_cells(calculator, "D1", 3)
    assert read_cells(calculator, "A1") == 3
    set_cells(calculator, "D1", 5)
    assert read_cells(calculator, "A1") == 12


def test_spill_is_blocked_until_its_cells_are_blank():
    calculator = create_spill_calculator({"A1": "{=SEQUENCE(3)}", "A3": "x", "B1": "=SUM(A1#)"})
    assert read_cells(calculator, "A1:B2") == ["#SPILL!", "#SPILL!", None, None]
    set_cells(calculator, "A3", None)
    assert read_cells(calculator, "B1") == 6
    set_cells(calculator, "A2", 9)
    assert read_cells(calculator, "A1:A3") == ["#SPILL!", 9, None]
    set_cells(calculator, "A2", None)
    set_cells(calculator, "A1", 7)
    assert read_cells(calculator, "A1:B2") == [7, "#REF!", None, None]


@pytest.mark.parametrize(
    "blocking_cells", [{"B2": '=""'}, {"B1": "{=SEQUENCE(1)}"}, {"A1": "{=SEQUENCE(1,20000)}"}]
)
def test_formula_or_sheet_edge_blocks_a_spill(blocking_cells):
    assert (
        read_cells(create_spill_calculator({"A1": "{=SEQUENCE(2,2)}"} | blocking_cells), "A1")
        == "#SPILL!"
    )


def test_one_of_two_intersecting_spills_is_blocked():
    calculator = create_spill_calculator(
        {"B1": "{=SEQUENCE(D1)}", "A2": "{=SEQUENCE(1,3)}", "D1": 3}
    )
    assert read_cells(calculator, "A2:B2") == ["#SPILL!", 2]
    set_cells(calculator, "D1", 1)
    assert read_cells(calculator, "A2:C2") == [1, 2, 3]


def create_data_table_calculator(cells, address, text):
    workbook = build_workbook(cells)
    (area,) = parse_areas(workbook, address, "S")
    workbook.sheets["S"].formulas.append(
        Formula(area, text, area.first_cell, FormulaKind.DATA_TABLE)
    )
    return Calculator(workbook)


MODEL = {"A1": 2, "A2": 3, "A3": "=A1^A2", "J1": "=SUM(D2:E3)"}


@pytest.mark.parametrize(
    ("headers", "text", "expected"),
    [
        ({"C1": "=A3", "D1:E1": [3, 4], "C2:C3": [1, 2]}, "TABLE(A1,A2)", [3, 4, 9, 16]),
        ({"D1": "=A3", "E1": "=A2&A1", "C2:C3": [1, 2]}, "TABLE(,A2)", [2, "12", 4, "22"]),
        ({"C2": "=A3", "C3": "=1/A1", "D1:E1": [0, 4]}, "TABLE(A1,)", [0, 64, "#DIV/0!", 0.25]),
        ({"D1:E1": "=OFFSET($A$1,2,0)", "C2:C3": [1, 2]}, "TABLE(,A2)", [2, 2, 4, 4]),
    ],
)
def test_data_tables(headers, text, expected):
    calculator = create_data_table_calculator(MODEL | headers, "D2:E3", text)
    assert_values_equal(read_cells(calculator, "D2:E3"), expected)
    assert read_cells(calculator, "A1:A3") == [2, 3, 8]


def test_large_data_table_is_one_batch():
    headers = {"C1": "=A1/A2", "D1:M1": list(range(10)), "C2:C21": list(range(20))}
    calculator = create_data_table_calculator({"A1:A2": 1} | headers, "D2:M21", "TABLE(A1,A2)")
    expected = [a / b if b else "#DIV/0!" for b in range(20) for a in range(10)]
    assert_values_equal(read_cells(calculator, "D2:M21"), expected)
    assert calculator.strategy_counts.total() < 10


def test_batched_data_table_draws_the_random_numbers_of_single_trials():
    cells = {"D1": "=RAND()+RANDBETWEEN(1,6)"}
    small, large = (
        read_cells(create_data_table_calculator(cells, address, "TABLE(,A1)"), address)
        for address in ("D2:D4", "D2:D101")
    )
    assert large[:3] == small
    assert len(set(large)) == 100


def test_data_table_is_recalculated_after_an_edit():
    calculator = create_data_table_calculator(
        MODEL | {"D1:E1": "=$A$3", "C2:C3": [1, 2]}, "D2:E3", "TABLE(,A2)"
    )
    assert read_cells(calculator, "J1") == 12
    set_cells(calculator, "A1", 3)
    assert read_cells(calculator, "J1") == 24


def test_data_table_of_an_unsupported_cell_is_unsupported():
    calculator = create_data_table_calculator({"B1": "=MACRO(D1)", "A2": 1}, "B2", "TABLE(,D1)")
    with pytest.raises(SheetmlError, match="MACRO"):
        read_cells(calculator, "B2")


def test_each_data_table_trial_has_new_random_numbers():
    calculator = create_data_table_calculator(
        {"B1": "=E1", "E1": "=RAND()"}, "B2:B41", "TABLE(,D1)"
    )
    assert len(set(read_cells(calculator, "B1:B41"))) == 41


def test_iteration_converges_or_stops_at_max_iterations():
    workbook = build_workbook({"A1": 1000, "A2": "=0.1*(A1+A3)/2", "A3": "=A1+A2", "C1": "=C1+1"})
    workbook.is_iterative, workbook.max_iterations = True, 30
    assert_values_equal(read_cells(Calculator(workbook), "A2:C2")[:1], [100 / 0.95])
    workbook.sheets["S"].cells.clear(parse_areas(workbook, "C1", "S")[0])
    assert read_cells(Calculator(workbook), "C1") == 30


RANDOM = {"A1:B2000": "=RAND()", "C1:C2000": "=RANDBETWEEN(-1,2)", "D1:D9": "=RAND()-RAND()"}


def test_random_numbers_are_uniform_and_independent():
    calculator = Calculator(
        build_workbook(RANDOM | {"E1:E9": "{=MAP(SEQUENCE(9),LAMBDA(k,RAND()))}"})
    )
    a, b = np.reshape(read_cells(calculator, "A1:B2000"), (-1, 2)).T
    assert stats.kstest(a, "uniform").pvalue > 0.001
    assert max(abs(np.corrcoef(a, b)[0, 1]), abs(np.corrcoef(a[1:], a[:-1])[0, 1])) < 0.08
    assert set(read_cells(calculator, "C1:C2000")) == {-1, 0, 1, 2}
    assert len(set(read_cells(calculator, "D1:E9"))) == 18


def test_random_numbers_depend_only_on_the_seed_and_cell():
    cells = {"A1:A5": "=IF(B1,RAND(),0)+RAND()", "B1:B5": [0, 1, 0, 1, 1]}
    calculator = Calculator(build_workbook(cells))
    initial_values = read_cells(calculator, "A1:A5")
    assert (
        read_cells(Calculator(build_workbook(cells, cell_by_cell=True)), "A1:A5") == initial_values
    )
    calculator.set_seed(1)
    assert not set(read_cells(calculator, "A1:A5")) & set(initial_values)
    calculator.set_seed(0)
    assert read_cells(calculator, "A1:A5") == initial_values


def test_now_and_today_use_the_opening_time():
    workbook = build_workbook({"A1": "=NOW()", "A2": "=TODAY()", "A3": "=DATE(2020,2,29)"})
    workbook.opened_at = datetime(2020, 2, 29, 18)
    assert read_cells(Calculator(workbook), "A1:A3") == [43890.75, 43890, 43890]
