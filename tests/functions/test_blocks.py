"""Vectorized evaluation of a filled formula equals cell-by-cell evaluation, for any values."""

import random

import pytest

from sheetml.engine import EngineOptions, Strategy
from sheetml.functions import load_all_functions
from sheetml.functions.kernels import flattened_ranges, windows
from sheetml.functions.parameters import EvaluationMode, Uniform
from tests.functions.random_cells import NON_NUMBERS, calculate_formula_cells, generate_values
from tests.in_memory_workbooks import assert_values_equal

CRITERIA = [">1", "<=2", "<>1", "<>a", "a*", "<>?", "=", "<>", ">a", "<b", "=2", "TRUE", ">=0.5"]
HEIGHT = 8


def assert_block_equals_cells(cells):
    options = EngineOptions.excluding(Strategy.SINGLE_CELL_BATCH)
    expected = calculate_formula_cells(cells, options=options, cell_by_cell=True)
    assert_values_equal(calculate_formula_cells(cells), expected, 1e-9, 1e-9)


def generate_arguments(function, generator):
    count = len(function.parameters) + function.repeated_parameter_count * generator.randrange(2)
    template = generator.choice(
        ["{0}$1:{0}$8", "{0}$1:{0}1", "{0}1:{0}4", "{0}1:{1}1", "{0}1:{1}3"]
    )
    for index, parameter in enumerate(function.match_parameters(count) or function.parameters):
        if parameter.is_optional and generator.random() < 0.3:
            return
        first_column, last_column = "ABCDEFGH"[index % 8], "DEFGHIJK"[index % 8]
        if isinstance(parameter, Uniform):
            yield generator.choice(["0", "1", "1", "2"])
        elif parameter.evaluation_mode in (EvaluationMode.VALUE, EvaluationMode.LAZY):
            yield f"{first_column}1"
        else:
            yield template.format(first_column, last_column)


@pytest.mark.parametrize(
    "name", sorted({function.names[0] for function in load_all_functions().values()})
)
def test_every_function_with_random_arguments(name):
    generator = random.Random(name)
    for non_number_fraction in (0, 0.25):
        formula = f"={name}({','.join(generate_arguments(load_all_functions()[name], generator))})"
        values = generate_values(generator, 132, non_number_fraction)
        assert_block_equals_cells({"A1:K12": values, f"M1:M{HEIGHT}": formula})


RANGE_TEMPLATES = {
    "fixed": "${0}$1:${0}$24",
    "whole columns": "${0}:${0}",
    "growing": "${0}$1:${0}1",
    "shrinking": "${0}1:${0}$24",
    "sliding": "${0}1:${0}7",
    "rows": "${0}1:${1}1",
    "moving both ways": "{0}1:{0}5",
}
RANGE_FORMULAS = [
    "COUNTIF({a},$K1)",
    "COUNTIF({a},K1)",
    "SUMIF({a},$K1,{b})",
    'COUNTIFS({a},">"&$A1,{b},"<="&$B1)',
    'SUMIFS({c},{a},">="&$A1,{a},"<"&$B1,{b},$K1)',
    'AVERAGEIFS({c},{a},"<>"&$A1,{b},">0")',
    "MAXIFS({c},{a},$K1)",
    "COUNTBLANK({a})",
    "MATCH($K1,{a},0)",
    "MATCH($B1,{a})",
    "MATCH($B1,{a},-1)",
    "XMATCH($B1,{a},1,-1)",
    "XMATCH($B1,{a},-1)",
    'XLOOKUP($K1,{a},{b},"none",2,-1)',
    "LOOKUP($B1,{a},{c})",
    "INDEX({b},MATCH(MAX({a}),{a},0))",
    "RANK.AVG($A1,{a})",
    "PERCENTRANK({a},$B1)",
    "STDEV({a})",
    "MEDIAN({a},{b})",
    "CORREL({a},{b})",
    "SUMXMY2({a},$G$1:$G$5)",
    "SUBTOTAL(9,{a})",
    "MEDIAN({a})",
    "LARGE({a},$B1)",
    "PERCENTILE({a},0.3)",
    "FORECAST($B1,{a},{b})",
    "SUMPRODUCT({a},{b})",
    *(f"{name}({{a}})" for name in ("AVEDEV", "SKEW", "KURT", "MODE", "IMSUM")),
    *(f"{name}({{a}},{{b}})" for name in ("SUMXMY2", "STEYX", "COVAR")),
    "T.TEST({a},{b},2,1)",
    "TRIMMEAN({a},0.5)",
    "TYPE({a})",
    "IMPRODUCT({a})",
    "NPV(0.1,{a})",
    "MIRR({a},0.1,0.2)",
    'SUM(INDIRECT("b"&ROW()&":A3"))',
]


@pytest.mark.parametrize("shape", RANGE_TEMPLATES)
@pytest.mark.parametrize("formula", RANGE_FORMULAS)
def test_expanding_and_sliding_ranges(formula, shape, monkeypatch):
    monkeypatch.setattr(flattened_ranges, "_MIN_OVERLAP_FACTOR", 1)
    generator = random.Random(formula + shape)
    ranges = {
        name.lower(): RANGE_TEMPLATES[shape].format(name, end) for name, end in ("AE", "BF", "CG")
    }
    non_numbers = NON_NUMBERS if "MATCH" in formula or "COUNT" in formula else NON_NUMBERS[:-2]
    cells = {
        "A1:G24": generate_values(generator, 168, 0.3, non_numbers),
        "K1:L24": generate_values(generator, 48, 0.7, NON_NUMBERS + CRITERIA),
        "N1:O12" if "both" in shape else "N1:N24": "=" + formula.format(**ranges),
    }
    assert_block_equals_cells(cells)


@pytest.mark.parametrize("shape", ["growing", "shrinking", "sliding"])
@pytest.mark.parametrize(
    "formula",
    ["GCD({b})", "LCM({b},2)", "XNPV(0.1,{a},{c})", "FVSCHEDULE(2,{a})", "IMPRODUCT({b})"],
)
def test_expanding_and_sliding_ranges_of_numbers(formula, shape, monkeypatch):
    monkeypatch.setattr(flattened_ranges, "_MIN_OVERLAP_FACTOR", 1)
    monkeypatch.setattr(windows, "_MAX_SEQUENTIAL_LENGTH", 0)
    generator = random.Random(formula + shape)
    ranges = {name.lower(): RANGE_TEMPLATES[shape].format(name) for name in "ABC"}
    cells = {
        "A1:A30": generate_values(generator, 30, 0),
        "B1:B30": [generator.choice([2, 4, 6]) for _ in range(30)],
        "C1:C30": [40_000 + 30 * row + generator.randrange(50) for row in range(30)],
        "N1:N24": "=" + formula.format(**ranges),
    }
    assert_block_equals_cells(cells)


@pytest.mark.parametrize("reference", ["A$1:A1", "A1:A$90"])
@pytest.mark.parametrize("name", ["VAR", "KURT", "AVEDEV", "MODE"])
def test_running_statistics_of_columns_with_different_magnitudes(name, reference):
    generator = random.Random(name)
    rows = [[offset + generator.randrange(40) / 8 for offset in (0, 1e4, -1e3)] for _ in range(90)]
    assert_block_equals_cells({"A1:C90": rows, "E1:G90": f"={name}({reference})"})


def test_lookup_changes_orientation_when_its_table_becomes_square():
    cells = {"A1:C3": [1, 2, 3, 4, 5, 6, 7, 8, 9], "E1:E3": "=LOOKUP(2,A$1:C1)"}
    assert_values_equal(calculate_formula_cells(cells), [2, 5, 3])


def test_npv_of_a_long_shrinking_range_does_not_underflow():
    """Discounting to the first row and compounding back would lose the last rows' cash flows."""
    actual = calculate_formula_cells({"A1:A3000": 10, "B1:B3000": "=NPV(0.5,A1:A$3000)"})
    assert_values_equal(
        actual, [20 * (1 - (2 / 3) ** remaining_count) for remaining_count in range(3000, 0, -1)]
    )


def test_running_steyx_is_accurate_for_nearly_collinear_data():
    rows = [[row, 3 * row + 1e-6 * (-1) ** row] for row in range(90)]
    assert_block_equals_cells({"A1:B90": rows, "C3:C90": "=1E6*STEYX(B$1:B3,A$1:A3)"})
