import pytest
from hypothesis import given
from hypothesis import strategies as st

from sheetml.formula import parse_formula, syntax_tree, translate_formula
from sheetml.formula.printer import format_formula

FORMULAS = [
    "$B$2+C$2*$C6-D6",
    "-A1^2%",
    'IF(A1>=0.5,"say ""yes""",FALSE)',
    "SUM(A:A,$3:5,'My sheet'!B2:C9,(A1,B2),A1:C3 B2:D4)",
    'INDEX({1,-2.5;"a",#N/A},1,)',
    "Sales[Price]*Sales[[#This Row],[Units]]+SUM(Sales[[#Headers],[a]:[b]])+Other!rate",
    "LAMBDA(x,x+1)(2)&[1]Book!A1",
    "1E-07+1E+300",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_parsing_and_formatting_round_trip(text):
    assert format_formula(parse_formula(text, 6, 9), 6, 9) == text


@given(st.sampled_from(FORMULAS[:4]), st.integers(0, 5000), st.integers(0, 700))
def test_formatting_in_another_cell_equals_translation(text, row_offset, column_offset):
    assert format_formula(
        parse_formula(text), 1 + row_offset, 1 + column_offset
    ) == translate_formula(text, row_offset, column_offset)


def test_format_node_overrides_the_text_of_a_node():
    def format_node(node):
        return "x" if isinstance(node, syntax_tree.Reference) else None

    assert (
        format_formula(parse_formula("EXP(A1)/(1+B2)"), format_node=format_node) == "EXP(x)/(1+x)"
    )
