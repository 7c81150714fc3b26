"""Evaluation on the used rows of a long range equals evaluation on all its rows."""

import random
import re

import pytest

import sheetml
from sheetml.functions import load_all_functions, padded_values, ranges
from sheetml.functions.parameters import Uniform
from tests import workbook_files
from tests.functions.random_cells import calculate_formula_cells, generate_values
from tests.in_memory_workbooks import assert_values_equal, calculate_cells

HEIGHT = 40
A, B, C = (f"${column}$1:${column}${HEIGHT}" for column in "ABC")
IDIOMS = [
    "SUMPRODUCT((A=K1)*B)",
    "SUMPRODUCT(--(A<>K1),B,C)",
    'SUMPRODUCT((A="")*1)',
    "SUMPRODUCT(IFERROR(A*2,0),IFERROR(1/B,3))",
    "SUMPRODUCT(ISNUMBER(MATCH(A,$K$1:$K$3,0))*COUNTIF($K$1:$K$6,B))",
    "SUMPRODUCT(ISNUMBER(A)*1,1/ISNUMBER(B))",
    "SUM(IFERROR(A+1,2)*{1,2})",
    "PRODUCT(IFERROR(A+2,1))",
    "MAX(IF(A=K1,B))",
    "MAX(ISNUMBER(A)*ROW(A))",
    "MAX(ROW(A)*NOT(ISNUMBER(A)))",
    "MIN(IF(ISBLANK(A),ROW(A)))",
    "SUM(IF(ISBLANK(A),0,ROW(A)))",
    "SUM(IFS(ISTEXT(A),1,ISBLANK(B),2,TRUE,ROW(C)))",
    'SUM(SWITCH(A&"","1",5,"",7,9))',
    "MEDIAN(IF(ISNUMBER(A),A))",
    "MEDIAN(IFERROR(A+0,0))",
    "SMALL(IF(ISNUMBER(A),ROW(A)),ROW())",
    "AGGREGATE(15,6,ROW(A)/(A=K1),1)",
    "COUNTA(IF(ISNUMBER(A),A))",
    "AVERAGEA(IF(ISNUMBER(A),A))",
    "AND(ISNUMBER(A)+ISBLANK(A))+XOR(ISBLANK(B))",
    "CORREL(IF(ISNUMBER(A),A),IFERROR(B+0,0))",
    "SUMXMY2(IFERROR(A+0,0),IFERROR(B+1,0))",
    "INDEX(C,MATCH(1,(A=K1)*(B>0),0))",
    "MATCH(TRUE,INDEX(ISBLANK(A),0),0)",
    "MATCH(K1&K2,A&B,0)",
    "MATCH(K1,IF(ISNUMBER(A),A))",
    "MATCH(K1,IFERROR(A+0,0))",
    "LOOKUP(2,1/(A=K1),B)",
    "XMATCH(K1,IFERROR(A+0,0),0,-1)",
    "XMATCH(K1,IFERROR(A+0,0),-1)",
    "XMATCH(K1,IFERROR(A+0,0),1,2)",
    "XLOOKUP(TRUE,ISBLANK(A),ROW(B),,0,-1)",
    "SUM(XLOOKUP(A,$K$1:$K$6,ROW($K$1:$K$6),{1;1}))",
    "INDEX(ISBLANK(A),ROW()*7)",
    "VLOOKUP(K1,IF({1,0},A,B),2,0)",
    "COUNTA(FILTER(B,ISNUMBER(A)))",
    "ROWS(FILTER(B,ISBLANK(A)))",
    'TEXTJOIN(",",TRUE,IF(ISNUMBER(A),A,""))',
    'TEXTJOIN(",",TRUE,ISNUMBER(A))',
    "COUNT(A+$B$1:$B$30)",
    "SUM(SEQUENCE(2,1,ISBLANK(A)+1))",
]


def assert_padded_equals_dense(cells):
    with pytest.MonkeyPatch.context() as patch:
        expected = calculate_formula_cells(cells)
        patch.setattr(ranges, "_MIN_PADDED_HEIGHT", 10)
        assert_values_equal(calculate_formula_cells(cells), expected, 1e-9, 1e-9)


def generate_ragged_columns(generator, non_number_fraction):
    """Generate columns that end in different rows."""
    lengths = {column: generator.randint(1, 12) for column in "ABC"} | {"K": 7}
    return {
        f"{column}1:{column}{row_count}": generate_values(generator, row_count, non_number_fraction)
        for column, row_count in lengths.items()
    }


@pytest.mark.parametrize("idiom", IDIOMS)
def test_whole_column_idioms(idiom):
    formula = re.sub(r"(?<![\w$])([ABC])\b", rf"$\1$1:$\1${HEIGHT}", idiom)
    generator = random.Random(idiom)
    for non_number_fraction in (0, 0, 0.15, 0.4):
        arrays = {f"N{row}": "{=" + formula.replace("K1", f"K{row}") + "}" for row in (1, 2)}
        assert_padded_equals_dense(
            {
                **generate_ragged_columns(generator, non_number_fraction),
                "M1:M6": f"={formula}",
                **arrays,
            }
        )


@pytest.mark.parametrize(
    "name", sorted({function.names[0] for function in load_all_functions().values()})
)
def test_every_function_with_padded_arguments(name):
    generator, function = random.Random(name), load_all_functions()[name]
    for non_number_fraction in (0, 0.25):
        arguments = [
            "1" if isinstance(parameter, Uniform) else generator.choice([A, A, f"{B}+1", C, "K1"])
            for parameter in function.parameters
            if not parameter.is_optional
        ]
        formula = f"{{={name}({','.join(arguments)})}}"
        assert_padded_equals_dense(
            {
                **generate_ragged_columns(generator, non_number_fraction),
                f"M1:M{HEIGHT + 1}": formula,
            }
        )


def test_fill_rows_are_never_materialized(monkeypatch):
    monkeypatch.setattr(padded_values.PaddedValues, "__getattr__", None)
    cells = {
        "A1:A4": ["x", "y", "x", "z"],
        "B1:B4": [1, 2, 4, 8],
        "D1": '=SUMPRODUCT((A:A="x")*B:B)',
        "D2": '{=MAX(IF(A:A="x",B:B))}',
        "D3": '{=INDEX(B:B,MATCH("y2",A:A&B:B,0))}',
        "D4": '=LOOKUP(2,1/(A:A<>""),B:B)',
        "D5": '{=SUM(FILTER(B:B,A:A>"x"))}',
        "D6": '=AGGREGATE(15,6,ROW(A:A)/(A:A="x"),2)',
        "D7": "{=SUM(--(LEN(A:A)=0))}",
    }
    assert calculate_cells(cells, "D1:D7") == [5, 4, 2, 8, 10, 3, 1_048_572]


@pytest.mark.parametrize(
    "objective",
    [
        "SUMPRODUCT((B6:B20000<>0)*C6:C20000)",
        "SUMPRODUCT(--ISNUMBER(A6:A20000),C6:C20000)",
        "SUMPRODUCT(ISNUMBER(A6:A20000)*(B6:B20000-B1-B2*A6:A20000)^2)",
        "SUMPRODUCT((B6:B20000-B1*(A6:A20000>0)-B2*A6:A20000)^2)",
    ],
)
def test_a_fit_counts_only_the_used_rows(tmp_path, objective):
    expected = sheetml.fit(workbook_files.write_line_fit(tmp_path / "plain.xlsx")).to_dict()[
        "parameters"
    ]
    actual = sheetml.fit(
        workbook_files.write_line_fit(tmp_path / "padded_values.xlsx", B3=f"={objective}")
    ).to_dict()
    for actual_parameter, expected_parameter in zip(actual["parameters"], expected, strict=True):
        for key in ("value", "std_error"):
            assert actual_parameter[key] == pytest.approx(expected_parameter[key])


def test_dynamic_range_includes_a_blank_variable_below_the_data(tmp_path):
    cells = {"A1": 1, "B1": "=(SUM(OFFSET(A1,0,0,9))-5)^2"}
    result = sheetml.fit(
        workbook_files.write_workbook(tmp_path / "a.xlsx", {"S": cells}), minimize="B1", vary="A9"
    )
    assert result.to_dict()["parameters"][0]["value"] == pytest.approx(4)
