"""Criteria and subtotals, against derived values and brute force."""

import numpy as np

from sheetml.engine import Calculator
from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import (
    assert_values_equal,
    build_workbook,
    calculate_cells,
    read_cells,
)

CELLS = {
    "A1:A10": [1, "1", 5, "apple", "Apricot", None, "", True, "#N/A", "a*"],
    "B1:B10": [2.0**row for row in range(10)],
    "C1:C3": [1, "#DIV/0!", 3],
    "D1:D2": [10, 20],
    "D3": "=SUBTOTAL(9,D1:D2)",
    "D4": 5,
}


@parametrize_formulas("""
    COUNTIF(A1:A10,1) → 2 | COUNTIF(A1:A10,"<>1") → 9 | COUNTIF(A1:A10,">=1") → 2
    COUNTIF(A1:A10,"APPLE") → 1 | COUNTIF(A1:A10,"ap*") → 2 | COUNTIF(A1:A10,"<>ap*") → 8
    COUNTIF(A1:A10,"a~*") → 1 | COUNTIF(A1:A10,"?") → 1 | COUNTIF(A1:A10,"*p*o?") → 1
    COUNTIF(A1:A10,"") → 2 | COUNTIF(A1:A10,"=") → 1 | COUNTIF(A1:A10,"<>") → 9
    COUNTIF(A1:A10,"true") → 1 | COUNTIF(A1:A10,NA()) → 1 | COUNTIF(A1:A10,">apple") → 1
    COUNTIF(A1:A10,A6) → 0 | COUNTIF(A:A,"<>apple") → 1048575 | COUNTBLANK(A:B) → 2097134
    COUNTIF(A1:A10,{5,"a*"}) → {1,3} | COUNTIFS(B1:B10,">2",B1:B10,"<=16") → 3
    COUNTIFS(A1:A2,1,B1:B3,1) → #VALUE! | COUNTIF(A1:B3,1) → 3 | SUMIF(B:B,"<8") → 7
    SUMIF(A1:A10,"ap*",B1) → 24 | SUMIF(B1:B3,"<>2",C1:C3) → 4 | SUMIF(B1:B3,2,C1:C3) → #DIV/0!
    SUMIFS(B:B,A:A,"<>",B:B,"<100") → 95 | AVERAGEIF(B1:B3,">0",A1:A3) → 3
    AVERAGEIF(B1:B3,9) → #DIV/0! | AVERAGEIFS(B1:B10,A1:A10,1) → 1.5
    MAXIFS(B1:B10,A1:A10,"ap*") → 16 | MINIFS(B1:B10,A1:A10,"ap*") → 8 | MAXIFS(B1:B2,B1:B2,9) → 0
    SUMIF(B:B,"<3",B2) → 6 | AVERAGEIF(B:B,"<3",B2:B9) → 3 | SUMIFS(B2:B9,B:B,1) → #VALUE!
    SUBTOTAL(9,D1:D4) → 35 | SUBTOTAL(102,D:D) → 3 | SUBTOTAL(12,D1:D4) → #VALUE!
    AGGREGATE(9,6,C1:C3) → 4 | AGGREGATE(9,4,C1:C3) → #DIV/0! | AGGREGATE(9,4,D1:D4) → 65
    AGGREGATE(12,0,D1:D4) → 10 | AGGREGATE(15,6,B1:B4/(B1:B4>2),1) → 4
""")
def test_conditional_aggregates_and_subtotals(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


def test_range_criteria_on_several_columns_match_brute_force():
    a, b, c, d = np.random.default_rng(0).integers(0, 12, (4, 300))
    cells = {
        "A1:D300": np.column_stack([a, b, c, d]).tolist(),
        "E1:E300": '=SUMIFS(D$1:D1,A$1:A1,">"&A1,B$1:B1,"<="&B1,C$1:C1,"<>"&C1)',
    }
    is_in_window = np.tri(300, dtype=bool)
    is_selected = is_in_window & (a > a[:, None]) & (b <= b[:, None]) & (c != c[:, None])
    assert_values_equal(calculate_cells(cells, "E1:E300"), (is_selected @ d).tolist())


def test_fixed_criteria_range_applies_to_a_relative_sum_range():
    cells = {"A1:C3": ["x", "y", "x", 1, 2, 4, 8, 16, 32], "D2:D3": '=SUMIF(A$1:C$1,"x",A2:C2)'}
    assert calculate_cells(cells, "D2:D3") == [5, 40]


def test_many_wildcards_do_not_cause_exponential_backtracking():
    assert calculate_cells({"A1": "a" * 250, "B1": f'=COUNTIF(A1,"{"*a" * 40}*b")'}, "B1") == 0


def test_subtotal_skips_hidden_and_filtered_rows():
    workbook = build_workbook(
        {"A1:A3": [1, 2, 4], "B1": "=SUBTOTAL(109,A1:A3)", "B3": "=SUBTOTAL(9,A1:A3)"}
    )
    workbook.sheets["S"].hidden_rows = frozenset({2})
    assert read_cells(Calculator(workbook), "B1:B3") == [5, None, 7]
    workbook.sheets["S"].is_filtered = True
    assert read_cells(Calculator(workbook), "B1:B3") == [5, None, 5]
