"""Test cases written as tables of `formula → expected`, and the assertions that check them."""

import ast
import datetime
import re
from decimal import Decimal

import numpy as np
import pytest

from sheetml.engine import Calculator
from sheetml.engine.evaluator import evaluate_array
from sheetml.formula import parse_formula
from sheetml.grid import Area, ErrorValue
from tests.in_memory_workbooks import assert_values_equal, build_workbook, calculate_cells

_FORMULA_CELL = Area("S", 50, 26, 50, 26)
_EPOCH = datetime.date(1899, 12, 30)


def parametrize_formulas(table):
    """Parametrize a test over `formula` and `expected`. A newline or " | " separates cases."""
    cases = [case for line in table.splitlines() if line.strip() for case in line.split(" | ")]
    pairs = [[side.strip() for side in case.split("→")] for case in cases]
    formulas = [formula for formula, _ in pairs]
    return pytest.mark.parametrize(("formula", "expected"), pairs, ids=formulas)


def assert_evaluates_to(formula, expected, cells=None, rtol=1e-12):
    """Compare `formula` in Z50 with `expected`, a constant in formula syntax.

    If `expected` is an array constant, `formula` is evaluated as an array formula.
    """
    is_array = expected.startswith("{")
    expected_rows = parse_formula(expected if is_array else f"{{{expected}}}").rows
    expected_values = _format_errors(value for row in expected_rows for value in row)
    if not is_array:
        assert_values_equal(
            calculate_cells((cells or {}) | {"Z50": f"={formula}"}, "Z50"), expected_values, rtol
        )
        return
    calculator = Calculator(build_workbook(cells or {}))
    calculator.calculate()
    with np.errstate(all="ignore"):
        actual = evaluate_array(
            calculator.store, parse_formula(formula, 50, 26), _FORMULA_CELL, False
        )
    assert actual.shape == (len(expected_rows), len(expected_rows[0]))
    assert_values_equal(_format_errors(actual.to_scalars()), expected_values, rtol)


def assert_matches_example(formula, expected, cells=None):
    """Compare `formula` in Z1 with `expected`, a Python literal, an error value or a date.

    Published examples are rounded, so a float is compared to its last digit. `d2020-1-31`
    denotes a date, in both `formula` and `expected`.
    """
    formula = re.sub(r"\bd(\d{4})-(\d+)-(\d+)", r"DATE(\1,\2,\3)", formula)
    actual = calculate_cells({**(cells or {}), "Z1": f"={formula}"}, "Z1")
    if expected.startswith("d"):
        expected_date = datetime.date(*map(int, expected[1:].split("-")))
        assert_values_equal(actual, (expected_date - _EPOCH).days)
    elif expected.startswith("#"):
        assert_values_equal(actual, expected)
    else:
        expected_value = ast.literal_eval(expected)
        is_float = type(expected_value) is float
        last_digit = 10.0 ** Decimal(expected).as_tuple().exponent if is_float else 0
        assert_values_equal(actual, expected_value, atol=0.51 * last_digit + 1e-13)


def _format_errors(values):
    return [str(value) if isinstance(value, ErrorValue) else value for value in values]
