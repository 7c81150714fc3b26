"""Each strategy is counted, and an optional one can be disabled without changing any value."""

import pickle
from itertools import accumulate

import pytest

from sheetml.engine import EngineOptions, Strategy
from tests.in_memory_workbooks import create_calculator, read_cells

CASES = {
    Strategy.SINGLE_CELL_BATCH: (
        {f"B{row}": f"={row}*2" for row in range(1, 21)},
        [2 * row for row in range(1, 21)],
    ),
    Strategy.COMPILED_CHAIN: (
        {"B1": 1} | {f"B{row}": f"=B{row - 1}+{row}" for row in range(2, 101)},
        list(accumulate(range(1, 101))),
    ),
    Strategy.STRIPS: ({"A1:A200": 1, "B1:C200": "=A1+MAX(A$1:A$200)"}, [2] * 200),
    Strategy.COMPILED_LOOP: ({"B1": 1, "B2:B20": "=B1+1"}, list(range(1, 21))),
    Strategy.FIXED_POINT: ({"B1": "a", "B2:B20": '=B1&"a"'}, ["a" * row for row in range(1, 21)]),
    Strategy.WAVEFRONTS: (
        {"A1:A8": list(range(1, 9)), "B1:B8": "=1+SUMIF($A$1:$A$8,A1*2,$B$1:$B$8)"},
        [4, 3, 2, 2, 1, 1, 1, 1],
    ),
}


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("strategy", CASES)
def test_optional_strategy_runs_only_if_enabled(strategy, is_enabled):
    cells, expected = CASES[strategy]
    options = EngineOptions() if is_enabled else EngineOptions.excluding(strategy)
    calculator = create_calculator(cells, options)
    assert read_cells(calculator, f"B1:B{len(expected)}") == expected
    assert (strategy in calculator.strategy_counts) == is_enabled


def test_required_strategies_are_counted():
    calculator = create_calculator({"A1": 1, "A2:A3": "=A1+1", "B1": "=B1/2+A3", "C1": "=B1"})
    calculator.workbook.is_iterative = True
    assert read_cells(calculator, "C1") == pytest.approx(6)
    expected = {Strategy.BLOCK: 1, Strategy.CELL_ORDER: 1, Strategy.ITERATIVE: 1}
    assert calculator.strategy_counts == expected


def test_required_strategy_cannot_be_excluded():
    with pytest.raises(ValueError, match="must include cell_order"):
        EngineOptions.excluding(Strategy.CELL_ORDER)


def test_copied_and_pickled_calculators_keep_their_options():
    options = EngineOptions.excluding(Strategy.COMPILED_LOOP)
    calculator = create_calculator({"A1": "=1"}, options)
    assert calculator.copy(calculator.workbook.copy()).options == options
    assert pickle.loads(pickle.dumps(calculator)).options == options
