"""Excel's precedence, coercion, errors and references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sheetml.engine import Calculator
from sheetml.grid import Area, ExcelTable
from tests.in_memory_workbooks import (
    assert_values_equal,
    build_workbook,
    calculate_cells,
    evaluate_formula,
    read_cells,
)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=-3^2", 9),
        ("=2^3^2", 64),
        ("=50%*4", 2),
        ('="3"+"4%"+TRUE', 4.04),
        ('=" 1,200 "+0', 1200),
        ('=""+1', "#VALUE!"),
        ('="a"+1/0', "#VALUE!"),
        ("=1/0+#N/A", "#DIV/0!"),
        ("=0^0", "#NUM!"),
        ("=0^-1", "#DIV/0!"),
        ("=(-8)^(1/3)", -2),
        ("=(-8)^0.5", "#NUM!"),
        ("=1/(1E308*10)", "#NUM!"),
        ("=0.1+0.2=0.3", True),
        ("=1.1-1-0.1=0", False),
        ('=1&""&1/3&TRUE&A1', "10.333333333333333TRUE"),
        ('=1E21&"|"&-1E-5', "1E+21|-0.00001"),
        ('=9<"a"', True),
        ('="z"<FALSE', True),
        ('="a"="A"', True),
        ('="a"<"B"', True),
        ('=AND(A1="",A1=0,A1=FALSE)', True),
        ("=A1", 0),
        ("=IF(TRUE,1,1/0)", 1),
        ("=IF(FALSE,1)", False),
        ("=IF(TRUE,,1)", 0),
        ("=SUM({1,2;3,4}*{10,100})", 640),
        ("=SUM({1,2,3}+{1,2})", "#N/A"),
        ("=nothing", "#NAME?"),
        ("=Nowhere!A1", "#REF!"),
        ("=SUM(A1:A2 B1:B2)", "#NULL!"),
    ],
)
def test_operators(formula, expected):
    assert_values_equal(evaluate_formula(formula), expected)


def test_final_subtraction_flushes_cancellation():
    assert (evaluate_formula("=0.5-0.4-0.1"), evaluate_formula("=(0.5-0.4-0.1)")) == (
        0,
        0.5 - 0.4 - 0.1,
    )


COLUMN = {"A1:A3": [1, 2, 3]}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=$A$1:$A$3*2", [2, 4, 6, "#VALUE!"]),
        ("=SUM($A$1:$A$3*2)", [2, 4, 6, "#VALUE!"]),
        ("=SUMPRODUCT($A$1:$A$3*2)", [12] * 4),
        ("=A:A+1", [2, 3, 4, 1]),
        ("{=A1:A3*2}", [2, 4, 6, "#N/A"]),
        ("{=SUM(IF(A1:A3>1,A1:A3))}", [5] * 4),
        ("=SUM($A$1:A1)", [1, 3, 6, 6]),
        ("=SUM(A1:$A$3)", [6, 5, 3, 3]),
        ("=SUM($A$1:INDEX(A:A,A1+1))", [3, 6, 6, 1]),
        (
            "=IF(A1=1,9,INDEX($A$1:$A$3,A1-1))+SUM(INDEX($A$1:$A$3,A1-(A1>0)))",
            [15, 2, 4, "#VALUE!"],
        ),
        ("=SUM(($A$1,A2:A3))", [6, 4, 1, 1]),
        ("=SUM(IF(A1=2,$A$1:$A$2,$A$1:$A$3))", [6, 3, 6, 6]),
    ],
)
def test_ranges_and_implicit_intersection(formula, expected):
    assert_values_equal(calculate_cells(COLUMN | {"C1:C4": formula}, "C1:C4"), expected)


def test_names_and_other_sheets():
    names = {"x": "S!$A$1:$A$3", "left": "S!XFD1", "twice": "x*2", "rate": "'My data'!$A$1"}
    cells = COLUMN | {"'My data'!A1": 10, "B1:B3": "=X*rate+left+SUM(twice)+SUM('S:My data'!$A$1)"}
    assert calculate_cells(cells, "B1:B3", names=names) == [34, 45, 56]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=T[[#This Row],[b]]*2", [4, 8, "#VALUE!"]),
        ("=SUM(T[a])", [4] * 3),
        ("=SUM(T)", [10] * 3),
        ("=COUNTA(T[[#All],[a]:[b]])", [6] * 3),
        ("=T[[#Headers],[b]]", ["b"] * 3),
        ("=SUM(T[#Totals])", ["#REF!"] * 3),
    ],
)
def test_table_references(formula, expected):
    workbook = build_workbook({"A1:B3": ["a", "b", 1, 2, 3, 4], "D2:D4": formula})
    workbook.tables["t"] = ExcelTable("T", Area("S", 1, 1, 3, 2), ("a", "b"))
    assert_values_equal(read_cells(Calculator(workbook), "D2:D4"), expected)


contents = st.sampled_from([None, 0, 1, -2.5, 3, 1e200, "", "a", "B", "2", True, False, "#N/A"])
leaves = st.sampled_from(["A1", "B2", "$A1", "A$2", "$B$3", "2", "0", '"a"', "$A$1:$A$4"])
ranges = st.sampled_from(["A1:B1", "$A$1:A1", "A1:A3", "A1:$B$6", "$A:$A", "$A$1:$B$2", "B1"])


def extend_formulas(operands):
    def format_strategies(pattern, *strategies):
        return st.tuples(*strategies).map(lambda actual: pattern.format(*actual))

    operators = st.sampled_from(["+", "-", "*", "/", "^", "&", "=", "<", ">="])
    aggregates = st.sampled_from(
        ["SUM", "MAX", "MIN", "COUNT", "COUNTA", "AVERAGE", "AND", "PRODUCT"]
    )
    return st.one_of(
        format_strategies("({}{}{})", operands, operators, operands),
        format_strategies(
            "{}({})", st.sampled_from(["-", "LN", "ABS", "NOT", "ISERROR"]), operands
        ),
        format_strategies("{}({},{})", aggregates, ranges, operands),
        format_strategies("SUMPRODUCT({}*{})", ranges, operands),
        format_strategies(
            "{}({},{},{})", st.sampled_from(["IF", "CHOOSE"]), operands, operands, operands
        ),
        format_strategies("SUM(IF({},{},{}))", operands, ranges, operands),
        format_strategies("IFERROR({},{})", operands, operands),
    )


@settings(max_examples=250)
@given(
    st.lists(contents, min_size=18, max_size=18),
    st.recursive(leaves, extend_formulas, max_leaves=5),
)
def test_block_matches_cell_by_cell_evaluation(data, formula):
    cells = {"A1:C6": data, "E1:F5": "=" + formula.replace("$A:$A*", "$A$1:$A$9*")}
    assert_values_equal(
        calculate_cells(cells, "E1:F5"), calculate_cells(cells, "E1:F5", cell_by_cell=True)
    )


@given(st.integers(1, 70), st.sampled_from(["SUM", "MAX"]))
@settings(max_examples=20)
def test_sliding_windows(length, name):
    data = [(7 * k) % 23 for k in range(100)]
    actual = calculate_cells({"A1:A100": data, "B1:B100": f"={name}(A1:A{length})"}, "B1:B100")
    assert actual == [{"SUM": sum, "MAX": max}[name](data[k : k + length]) for k in range(100)]


@pytest.mark.parametrize("size", [1e-7, 1.0, 1.9, -1e25])
def test_final_subtraction_flushes_up_to_seven_ulps(size):
    ulp = float(np.spacing(size))
    cells = {"A1:A10": [size + ulp_count * ulp for ulp_count in range(10)], "B1": size}
    assert calculate_cells(cells | {"C1:C10": "=A1-B$1"}, "C1:C10") == [0] * 8 + [
        8 * ulp,
        9 * ulp,
    ]
    loop_values = calculate_cells(cells | {"C1": 0, "C2:C10": "=A2+0*C1-B$1"}, "C1:C10")
    assert loop_values == [0] * 8 + [8 * ulp, 9 * ulp]
