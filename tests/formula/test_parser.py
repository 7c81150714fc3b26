import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.formula.translate import Translator

from sheetml.formula import FormulaSyntaxError, compute_r1c1_key, parse_formula, translate_formula
from sheetml.formula.syntax_tree import (
    ArrayConstant,
    Call,
    Constant,
    ExternalReference,
    Name,
    OperatorChain,
    Reference,
    ReferenceEdge,
    TableReference,
    UnaryOperation,
)
from sheetml.grid import Cell, ErrorValue


def format_with_parentheses(tree):
    match tree:
        case Constant(value):
            return f"{value:g}"
        case UnaryOperation("%", operand):
            return f"({format_with_parentheses(operand)}%)"
        case UnaryOperation(operator, operand):
            return f"({operator}{format_with_parentheses(operand)})"
    text = format_with_parentheses(tree.operands[0])
    for operator, operand in zip(tree.operators, tree.operands[1:], strict=True):
        text = f"({text}{operator}{format_with_parentheses(operand)})"
    return text


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-2^2", "((-2)^2)"),
        ("2^3^4", "((2^3)^4)"),
        ("2^-3*4", "((2^(-3))*4)"),
        ("1-2^2", "(1-(2^2))"),
        ("1+2&3=4", "(((1+2)&3)=4)"),
        ("2^3%", "(2^(3%))"),
        ("-3%*2", "(((-3)%)*2)"),
        (" 1 +\n2 * 3 ", "(1+(2*3))"),
    ],
)
def test_operator_precedence_matches_excel(formula, expected):
    assert format_with_parentheses(parse_formula(formula)) == expected


@pytest.mark.parametrize(
    ("formula", "tree"),
    [
        ("$B3", Reference(None, *[ReferenceEdge(2, True), ReferenceEdge(2, False)] * 2)),
        ("'it''s'!$A$1", Reference("it's", *[ReferenceEdge(1, False)] * 4)),
        (
            "$2:3",
            Reference(
                None,
                ReferenceEdge(2, False),
                ReferenceEdge(1, False),
                ReferenceEdge(2, True),
                ReferenceEdge(16384, False),
            ),
        ),
        ("LOG10(1e2)", Call("LOG10", (Constant(100.0),))),
        ("_xlfn._xlws.sort(,)", Call("SORT", (Constant(None), Constant(None)))),
        ("XFE1", Name(None, "XFE1")),
        ("อัตรา", Name(None, "อัตรา")),
        ("Data!#REF!", Constant(ErrorValue("#REF!"))),
        ("#REF!A1", Constant(ErrorValue("#REF!"))),
        ('"a""b"', Constant('a"b')),
        ('{1,-2;"x",TRUE}', ArrayConstant(((1.0, -2.0), ("x", True)))),
        ("[1]Data!A1", ExternalReference("[1]Data!A1", "1", parse_formula("Data!A1"))),
        ("Jan:Dec!$A$1", Reference("Jan:Dec", *[ReferenceEdge(1, False)] * 4)),
        ("T[[#This Row],[a '#1]]", TableReference("T", ("#this row",), ("a #1",))),
        ("T[[a]:[b]]", TableReference("T", (), ("a", "b"))),
        ("T[@a]", TableReference("T", ("#this row",), ("a",))),
        ("T[]", TableReference("T", (), ())),
        ("a_ b_", OperatorChain((" ",), (Name(None, "a_"), Name(None, "b_")))),
    ],
)
def test_operand_syntax_tree(formula, tree):
    assert repr(parse_formula(formula)) == repr(tree)


@pytest.mark.parametrize("formula", ["", "1+", "SUM(1", "1)", '"a', "{1,2;3}", "(" * 999 + "1"])
def test_invalid_formula_is_rejected(formula):
    with pytest.raises(FormulaSyntaxError):
        parse_formula(formula)


@given(st.text("AB12$:!'\"[]#(){},;+-% .E", max_size=14))
def test_translation_preserves_the_syntax_tree_of_arbitrary_text(text):
    assert translate_formula(text, 0, 0) == text
    try:
        tree = parse_formula(text)
    except FormulaSyntaxError:
        return
    assert parse_formula(
        translate_formula(text, 3, 2), 4, 3
    ) == tree or "ExternalReference" in repr(tree)


@given(st.integers(1, 2000), st.integers(1, 800))
def test_translation_agrees_with_openpyxl(row, column):
    text = "SUM($A1:B$2,'Q1 A1'!C3,D:$E,4:5)&\"A1\"&LOG10(Z9)"
    translated = translate_formula(text, row - 1, column - 1)
    target = Cell("", row, column).address
    assert "=" + translated == Translator("=" + text, "A1").translate_formula(target)
    assert compute_r1c1_key(translated, row, column) == compute_r1c1_key(text, 1, 1)
    assert compute_r1c1_key(translated, row + 1, column) != compute_r1c1_key(text, 1, 1)
