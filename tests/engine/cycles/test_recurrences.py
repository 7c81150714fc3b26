"""The strategies for cycles of blocks, against evaluation cell by cell."""

from itertools import accumulate

import numpy as np
import pytest

from sheetml.engine import EngineOptions, Strategy
from sheetml.errors import SheetmlError
from tests.in_memory_workbooks import (
    assert_values_equal,
    calculate_cells,
    create_calculator,
    read_cells,
)

DATA = np.random.default_rng(1).normal(size=40).tolist()

LOOP_CASES = {
    "smoothing": {"B1": 0, "B2:B40": "=0.3*A2+0.7*B1"},
    "two columns": {"B1:C1": 1, "B2:B40": "=0.5*C2+A2", "C2:C40": "=MAX(0,B1-C1)+LN(1+C1^2)"},
    "upwards": {"B40": 1, "B1:B39": "=IF(B2>0,SQRT(B2),-B2)+A1"},
    "horizontal": {"B1": 2, "C1:N1": "=B1*1.1-B2", "B2:N2": "=B1/10"},
    "two-dimensional": {"B1:F1": 1, "B2:F40": "=(A2+B1)/2"},
    "a window": {"B1:B3": 1, "B4:B40": "=AVERAGE(B1:B3)+A4"},
    "a flag": {"B1": 1, "C1:C39": "=B1>0", "B2:B40": "=IF(C1,B1+A2,1)"},
    "caught errors": {"B1": 1, "B2:B40": "=IFERROR(B1+A2,0)"},
    "text at the end": {"A39:A40": "x", "B1": 1, "B2:B40": '=IF(A2="x","",B1+A2)'},
    "other sheet": {"B1": 1, "B2:B40": "=T!A1*0.5+A2", "T!A1:A40": "=S!B1+1"},
    "zigzag": {"B1": 1, "B2:B20": "=B1+1", "C20": "=B20", "C1:C19": "=C2*2", "D1": "=C1"},
    "growing sum": {"B1": 1, "B2:B40": "=1-SUM(B$1:B1)/3"},
    "growing means": {"B1:C1": 1, "B2:B40": "=A2+AVERAGE(B$1:C1)^2/9", "C2:C40": "=1/SUM(B$1:B2)"},
}
FIXED_POINT_CASES = {
    "text": {"B1": "a", "B2:B40": '=IF(A2>0,B1&"b",B1)'},
    "an error": {"A9": "#N/A", "B1": 1, "B2:B40": "=B1+A2"},
    "0^0": {"B1": 3, "B2:B40": "=B1-1+0*(B1^0)"},
    "labels filled down": {"B1": "a", "B2:B40": '=IF(A2>1,"at "&ROW(),B1)'},
    "labels filled up": {"B40": "a", "B1:B39": '=IF(A1>1,"at "&ROW(),B2)'},
    "copies": {"B1:C1": ["a", True], "B2:B40": "=C1", "C2:C40": "=B1"},
    "horizontal text": {"B1:B2": "a", "C1:N1": "=B2&LEN(B1)", "C2:N2": "=RIGHT(C1,3)"},
    "text backwards": {"N1": "a", "B1:M1": "=C1&COLUMN()"},
    "text from the side": {"B1:E1": "a", "B2:B40": "=RIGHT(E1,5)", "C2:E40": "=B2&(A2>0)"},
    "series of two lengths": {"B1": "a", "B2:B40": "=B1&C1", "C5:C30": "=LEN(B5)"},
    "numbered rows": {"B1": 0, "B2:B40": '=IF(A2>0,MAX(B$1:B1)+1,"")'},
}
CELL_ORDER_CASES = {
    "a total in between": {"B1:B20": "=A1*IF(A1>99,C$1,1)", "C1": "=SUM(B1:B20)"},
}


@pytest.mark.parametrize("name", [*LOOP_CASES, *FIXED_POINT_CASES, *CELL_ORDER_CASES])
def test_recurrence_matches_cell_order_evaluation(name):
    cells = {"A1:A40": DATA} | (LOOP_CASES | FIXED_POINT_CASES | CELL_ORDER_CASES)[name]
    options = EngineOptions.excluding(Strategy.COMPILED_LOOP, Strategy.FIXED_POINT)
    expected = calculate_cells(cells, "B1:N40", options, cell_by_cell=True)
    calculator = create_calculator(cells)
    assert_values_equal(read_cells(calculator, "B1:N40"), expected)
    if name in LOOP_CASES:
        assert Strategy.FIXED_POINT not in calculator.strategy_counts
    if name not in CELL_ORDER_CASES:
        assert Strategy.CELL_ORDER not in calculator.strategy_counts


@pytest.mark.parametrize("label_fraction", [0.001, 0.02, 0.5])
def test_labels_are_filled_down_blank_runs_of_any_length(label_fraction):
    label_mask = np.random.default_rng(2).random(5000) < label_fraction
    labels = [
        f"at {index}" if index == 0 or has_label else None
        for index, has_label in enumerate(label_mask)
    ]
    actual = calculate_cells(
        {"A1:A5000": labels, "B1": "=A1", "B2:B5000": '=IF(A2="",B1,A2)'}, "B1:B5000"
    )
    assert actual == list(accumulate(labels, lambda previous, label: label or previous))


def test_cycle_with_a_fixed_point_is_reported():
    with pytest.raises(SheetmlError, match="circular reference"):
        calculate_cells({"B1:B30": '=LEFT(C1&"a")', "C1:C30": "=B1"}, "B30")


def test_compiled_loop_rounds_as_sequential_arithmetic():
    balance, expected = 1000.0, []
    for _ in range(50):
        balance = balance * 1.01 - 25.3
        expected.append(balance)
    assert calculate_cells({"A1": 1000, "A2:A51": "=A1*1.01-25.3"}, "A2:A51") == expected


def test_columns_that_depend_on_the_previous_column_use_strips():
    calculator = create_calculator({"A1:A500": 1, "B1:D500": "=A1+AVERAGE(A$1:A$500)"})
    assert read_cells(calculator, "B500:D500") == [2, 4, 8]
    assert calculator.strategy_counts == {Strategy.STRIPS: 1}


@pytest.mark.parametrize(
    ("cells", "cycle"),
    [
        ({"A1": "=A1+1"}, "S!A1 → S!A1"),
        ({"A1": "=B1", "B1": "=C1", "C1": "=SUM(B1:B9)"}, "S!B1 → S!C1 → S!B1"),
        ({"A1": "=A30", "A2:A30": "=A1+1"}, "S!A1 → S!A30 → S!A29"),
    ],
)
def test_cycle_of_cells_is_reported_with_its_path(cells, cycle):
    with pytest.raises(SheetmlError, match=f"circular reference: {cycle}"):
        calculate_cells(cells, "A1")


def test_long_chain_of_blocks_needs_no_recursion():
    cells = {f"A{row}": f"=A{row + 1}+{row}" for row in range(1, 3001)}
    calculator = create_calculator(cells)
    calculator.calculate()
    assert calculator.workbook.sheets["S"].cells.columns[1].numbers[0] == 3000 * 3001 / 2
