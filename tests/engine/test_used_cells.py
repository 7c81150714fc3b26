"""Conditional aggregates and lookups depend only on the cells that they select."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import sheetml
from sheetml.engine import Calculator, blocks, parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Values
from tests import workbook_files
from tests.in_memory_workbooks import (
    assert_values_equal,
    build_workbook,
    calculate_cells,
    read_cells,
    set_cells,
)
from tests.optimize.fitting import get_values, solve_cells

LEDGER = {"A1:A5": ["Kind", "in", "out", "in", "total"], "B1:B4": ["Amount", 6, 3, 15]}
CRITERIA = {"E1:E2": ["Kind", "in"]}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ('=SUMIF(A1:A9,"in",B1:B9)', 21),
        ('=SUMIF(A:A,"in",B:B)', 21),
        ('=SUMIF(A:A,"in",B1)', 21),
        ('=SUMIF(A:A,"<>total",B:B)', 24),
        ('=SUM(SUMIF(A:A,{"in","out"},B:B))', 24),
        ('=SUMIFS(B:B,A:A,"in",B:B,">10")', 15),
        ('=COUNTIFS(A:A,"in",B:B,">1")', 2),
        ('=AVERAGEIF(A:A,"in",B:B)', 10.5),
        ('=AVERAGEIFS(B:B,A:A,"in")', 10.5),
        ('=MAXIFS(B:B,A:A,"in")', 15),
        ('=MINIFS(B:B,A:A,"i*")', 6),
        ('=DSUM(A1:B9,"Amount",E1:E2)', 21),
        ("=DMAX(A:B,2,E1:E2)", 15),
        ("=SUM(INDEX(B1:B9,2),INDEX(B:B,4))", 21),
        ('=VLOOKUP("out",A:B,2,FALSE)', 3),
        ('=SUM(XLOOKUP({"in","out"},A:A,B:B))', 9),
    ],
)
def test_range_may_contain_own_cell(formula, expected):
    assert_values_equal(calculate_cells({**LEDGER, **CRITERIA, "B5": formula}, "B5"), expected)


@pytest.mark.parametrize(
    "cells",
    [
        {"B5": '=SUMIF(A:A,"total",B:B)'},
        {"B5": '=SUMIF(B:B,">0")'},
        {"B5": '=SUMIF(B:B,">0",C:C)'},
        {"B5": '=SUMIF(A:A,"in",B:B)', "B4": "=B5/2"},
        {"B5": '=DSUM(A1:B9,"Amount",E1:E2)', "E2": "total"},
        {"B5:B30": '=SUMIF($A$1:$A$30,"total",$B$1:$B$30)/2+1'},
        {"B5:B30": '=COUNTIF($B$1:$B$30,">100")'},
        {"B5:B30": '=COUNTIF(C:C,"x")', "C5:C30": "=B5+1"},
        {"B5:B30": "=B4+COUNT($B$1:$B$30)"},
    ],
)
def test_selected_own_cell_is_circular(cells):
    with pytest.raises(SheetmlError, match=r"circular reference: .*S!B5"):
        calculate_cells({**LEDGER, **CRITERIA, **cells}, "B5")


@pytest.mark.parametrize("lookup", ['VLOOKUP("z",A1:B2,2,FALSE)', 'XLOOKUP("z",A1:A2,B1:B2)'])
def test_failed_lookup_depends_on_no_result_cell(lookup):
    assert calculate_cells({"A1:A2": ["x", "y"], "B1": f"=IFERROR({lookup},7)"}, "B1") == 7


def test_dependencies_follow_changed_criteria():
    calculator = Calculator(build_workbook({**LEDGER, "D1": "in", "B5": "=SUMIF(A:A,D1,B:B)"}))
    assert read_cells(calculator, "B5") == 21
    set_cells(calculator, "A3", "in")
    assert read_cells(calculator, "B5") == 24
    set_cells(calculator, "D1", "total")
    with pytest.raises(SheetmlError, match="circular"):
        read_cells(calculator, "B5")
    set_cells(calculator, "D1", "in")
    assert read_cells(calculator, "B5") == 24


def test_unsupported_cell_matters_only_if_selected():
    cells = {**LEDGER, "B5": "=MYMACRO()", "D1": '=SUMIF(A:A,"in",B:B)'}
    assert calculate_cells(cells, "D1") == 21
    with pytest.raises(SheetmlError, match="S!B5, which uses the function MYMACRO"):
        calculate_cells({**cells, "A5": "in"}, "D1")


def test_totals_by_period_across_columns_and_sheets():
    cells = {
        "E1:P1": [2020] * 4 + [2021] * 4 + [2022] * 4,
        "E2:P2": list(range(1, 13)),
        "E3:P3": "=E2*Years!$A$2/10",
        "Years!A1:C1": [2020, 2021, 2022],
        "Years!A2:C2": "=SUMIF(S!$1:$1,A1,S!2:2)",
        "A2:C3": "=SUMIF($1:$1,Years!A$1,2:2)",
    }
    assert_values_equal(calculate_cells(cells, "A2:C3"), [10, 26, 42] * 2)


def make_hierarchy(row_count, seed):
    """Each row's total is its own amount plus half the totals of its children."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(row_count)
    parents = np.full(row_count, -1)
    parents[order[1:]] = order[generator.integers(np.arange(1, row_count))]
    amounts = generator.integers(1, 9, row_count).astype(float)
    totals = amounts.copy()
    for row in order[:0:-1]:
        totals[parents[row]] += totals[row] / 2
    cells = {
        f"A1:A{row_count}": [f"n{row}" for row in range(row_count)],
        f"B1:B{row_count}": [f"n{parent}" for parent in parents],
        f"C1:C{row_count}": amounts,
        f"D1:D{row_count}": "=C1+SUMIF(B:B,A1,E:E)",
        f"E1:E{row_count}": "=SUM(D1:D1)/2",
    }
    return cells, totals


@pytest.mark.parametrize("cell_by_cell", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_chain_of_subtotals(seed, cell_by_cell):
    cells, totals = make_hierarchy(40, seed)
    assert_values_equal(calculate_cells(cells, "D1:D40", cell_by_cell=cell_by_cell), list(totals))


def test_evaluation_count_follows_depth(monkeypatch):
    cells, totals = make_hierarchy(2000, 0)
    calls, evaluate = [], blocks.evaluate_fill
    monkeypatch.setattr(
        blocks, "evaluate_fill", lambda *arguments: calls.append(arguments) or evaluate(*arguments)
    )
    assert_values_equal(calculate_cells(cells, "D1:D2000"), list(totals))
    assert len(calls) < 100


def test_production_model_is_a_linear_program():
    product_count, week_count = 6, 5
    count, generator = product_count * week_count, np.random.default_rng(0)
    demand, cost = generator.integers(1, 9, count) * 1.0, generator.uniform(1, 3, count)
    cells = {
        f"A1:A{count}": [f"p{index // week_count}" for index in range(count)],
        f"B1:B{count}": list(range(week_count)) * product_count,
        f"C1:C{count}": demand,
        f"D1:D{count}": cost,
        f"E1:E{count}": 0,
        f"F1:F{count}": "=SUMIFS(G:G,A:A,A1,B:B,B1-1)",
        f"G1:G{count}": "=F1+E1-C1",
        "I1": "=SUMPRODUCT(D1:D30,E1:E30)+0.2*SUM(G1:G30)",
    }
    solution = solve_cells(cells, "minimize I1", "E1:E30", "G1:G30>=0", "E1:E30>=0", "E1:E30<=12")
    stock = np.kron(np.eye(product_count), np.tri(week_count))
    expected = linprog(cost + 0.2 * stock.sum(axis=0), -stock, -stock @ demand, bounds=(0, 12))
    assert (solution.verdict.status, solution.structure) == ("optimal", "linear")
    assert get_values(solution) == pytest.approx(expected.x, abs=1e-7)


def test_nonlinear_fit_through_subtotals():
    cells, totals = make_hierarchy(30, 1)
    cells |= {"E1:E30": "=D1*EXP($H$1)", "F1:F30": totals, "H1": 0, "H2": "=SUMXMY2(D1:D30,F1:F30)"}
    solution = solve_cells(cells, "minimize H2", "H1")
    assert solution.verdict.status == "optimal"
    assert get_values(solution) == pytest.approx([np.log(0.5)], rel=1e-9)


@pytest.mark.parametrize(
    ("keys", "formula"),
    [
        (["a", "b", "a"], '=SUMIF(A:A,"a",B:B)'),
        ([7, 8, 7], "=SUMIF(A:A,7,B:B)"),
        (["a", "b", "c"], '=VLOOKUP("a",A:B,2,FALSE)+INDEX(B:B,MATCH("c",A:A,0))'),
    ],
)
def test_variable_in_key_column_leaves_the_model_smooth(keys, formula):
    cells = {"A1": 0, "A3:A5": keys, "B3:B5": "=(EXP($A$1)-ROW())^2", "D1": formula}
    solution = solve_cells(cells, "minimize D1", "A1")
    assert solution.verdict.status == "optimal"
    assert get_values(solution) == pytest.approx([np.log(4)])


def test_copied_and_pickled_calculators_are_independent():
    calculator = Calculator(build_workbook({**LEDGER, "B5": '=SUMIF(A:A,"in",B1)'}))
    assert read_cells(calculator, "B5") == 21
    for clone in (
        calculator.copy(calculator.workbook.copy()),
        pickle.loads(pickle.dumps(calculator)),
    ):
        set_cells(clone, "B4", 1.0)
        assert (read_cells(clone, "B5"), read_cells(calculator, "B5")) == (7, 21)


def test_unreadable_formula_loses_its_value_after_any_edit():
    workbook = build_workbook({"A1": 1, "B1": 5})
    sheet = workbook.sheets["S"]
    sheet.formulas = build_workbook({"B1": "=A1 ;; 2"}).sheets["S"].formulas
    assert read_cells(Calculator(workbook), "B1") == 5
    sheet.set_values(*parse_areas(workbook, "A1", "S"), Values.full((1, 1), 2.0))
    with pytest.raises(SheetmlError, match="cannot read"):
        read_cells(Calculator(workbook), "B1")


@pytest.mark.parametrize("reference", ["OFFSET(A1,1,0)", 'INDIRECT("A2")'])
def test_unsupported_formula_follows_computed_references(reference):
    workbook = build_workbook({"A1:A3": [1, 2, 3], "B1": 5})
    workbook.sheets["S"].formulas = (
        build_workbook({"B1": f"=MYMACRO({reference})"}).sheets["S"].formulas
    )
    calculator = Calculator(workbook)
    set_cells(calculator, "A3", 9.0)
    assert read_cells(calculator, "B1") == 5
    set_cells(calculator, "A2", 9.0)
    with pytest.raises(SheetmlError, match="MYMACRO"):
        read_cells(calculator, "B1")


def test_objective_in_its_own_range_equals_a_plain_sum(tmp_path):
    labels = {"D5": "Kind", "D12": "total"} | {f"D{row}": "row" for row in range(6, 11)}
    data = pd.DataFrame({"x": range(8), "y": [1, 3.2, 4.9, 7, 9.3, 10.8, 13, 15.1], "Kind": "row"})
    statistics = []
    for formula in '=SUMIF(D:D,"row",C:C)', "=SUM(C6:C10)":
        path = workbook_files.write_line_fit(
            tmp_path / "in.xlsx", None, **labels, B3=None, C12=formula
        )
        result = sheetml.fit(path, minimize="C12", vary="B1:B2", data=data, bootstrap=10)
        parameters = pd.json_normalize(result.to_dict()["parameters"]).select_dtypes("number")
        assert list(parameters["value"]) == pytest.approx(np.polyfit(data.x, data.y, 1)[::-1])
        statistics.append(parameters)
    pd.testing.assert_frame_equal(*statistics)
