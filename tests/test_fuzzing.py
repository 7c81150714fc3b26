"""Whatever a workbook holds, the outcome is a value or a clear error.

SHEETML_FUZZ=20 runs twenty times as many examples. tests/xlsx mangles files and sheets.
"""

import math
import os
from contextlib import suppress

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import sheetml
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, parse_formula
from sheetml.functions import load_all_functions
from sheetml.grid import Area, Cell, Values
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.modeling.roles import Roles
from tests.in_memory_workbooks import assert_values_equal, build_workbook, read_cells

EXAMPLE_FACTOR = int(os.environ.get("SHEETML_FUZZ", "1"))
CELLS = {
    "A1:A4": [2, -1.5, 0, 7],
    "B1:B4": ["a", "3", True, None],
    "C1:C4": [1e308, "#N/A", "", 1e-308],
}
NAMES = {"rate": "S!$A$1", "twice": "LAMBDA(x,2*x)", "loop": "loop+1"}
OPERANDS = [
    *("A1", "B1", "C1", "$A$2", "D1", "A1:A2", "$A$1:$A$4", "$A$1:$C$4", "A$1:A1", "B:B"),
    *("0", "1", "2", "-1", "0.5", "40", "1E+308", '""', '"a"', '"1"', '">0"', "TRUE", "#REF!"),
    *("{1,2;3,4}", '{"a",1}', "rate", "twice", "loop", "unknown", "Other!A1"),
]
OPERATORS = ["+", "-", "*", "/", "^", "&", "=", "<", "<>"]
DETERMINISTIC_FUNCTIONS = {
    name: function for name, function in load_all_functions().items() if not function.is_volatile
}


def generate_calls(arguments):
    def generate_call(name):
        counts = [
            n for n in range(9) if DETERMINISTIC_FUNCTIONS[name].match_parameters(n) is not None
        ] or [1]
        argument_lists = st.lists(arguments, min_size=counts[0], max_size=counts[:3][-1])
        return argument_lists.map(lambda texts: f"{name}({','.join(texts)})")

    return st.sampled_from(sorted(DETERMINISTIC_FUNCTIONS)).flatmap(generate_call)


def generate_operations(operands):
    return st.builds("({}{}{})".format, operands, st.sampled_from(OPERATORS), operands)


operands = st.sampled_from(OPERANDS)
formulas = generate_calls(
    operands | operands | generate_calls(operands) | generate_operations(operands)
)
pieces = [*OPERANDS, *OPERATORS, *"(),:%@#! ", "SUM(", "IF(", "LET(x,", "LAMBDA(x,", "x", "T[a]"]


def evaluate_filled_column(formula, **options):
    """The three values of a formula that is filled down, or none if it is unsupported."""
    try:
        book = build_workbook({**CELLS, "F1:F3": f"={formula}"}, NAMES, **options)
        values = read_cells(Calculator(book), "F1:F3")
    except SheetmlError as error:
        assert "S!F" in str(error)
        return []
    assert all(math.isfinite(value) for value in values if isinstance(value, float))
    return values


@settings(max_examples=300 * EXAMPLE_FACTOR)
@given(formulas)
def test_a_filled_formula_agrees_with_its_cells_one_by_one(formula):
    assert_values_equal(
        evaluate_filled_column(formula),
        evaluate_filled_column(formula, cell_by_cell=True),
        rtol=1e-7,
        atol=1e-9,
    )


@settings(max_examples=400 * EXAMPLE_FACTOR)
@given(st.lists(st.sampled_from(pieces), max_size=8).map("".join))
@example('"a"x')
def test_random_tokens_are_calculated_or_rejected(text):
    values = evaluate_filled_column(text)
    try:
        parse_formula(text)
    except FormulaSyntaxError:
        assert not values


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.csv"
    path.write_text("x,kind,y\n" + "".join(f"{n},{'ab'[n % 2]},{n % 3 % 2}\n" for n in range(12)))
    return path


# Shrinking would build hundreds of workbooks, and one mutation is small already.
@settings(max_examples=30 * EXAMPLE_FACTOR, phases=[Phase.generate])
@given(st.sampled_from(["logistic", "linear-descent", "softmax", "scorecard"]), st.data())
def test_template_with_a_mutated_role_is_built_or_rejected(data, name, draws):
    book = sheetml.load(list_builtin_templates()[name])
    roles = Roles(book.workbook)
    sheet, cell = (
        book.workbook.sheets[roles.sheet_name],
        draws.draw(st.sampled_from(roles.entries)).cell,
    )
    new_area = draws.draw(st.sampled_from([role.area for role in roles.entries if role.area]))
    mutation = draws.draw(st.sampled_from(["name", "value", "range", "edge"]))
    if mutation == "name":
        names = [None, 1.0, "each", "column x", *(role.name for role in roles.entries)]
        cell, new_value = Cell(cell.sheet, cell.row, 1), draws.draw(st.sampled_from(names))
    else:
        new_value = draws.draw(st.sampled_from([None, -1.0, 1e9, True, "text"]))
    if mutation == "edge":
        role_area = next(role.area for role in roles.entries if role.cell == cell) or new_area
        ends = (end + draws.draw(st.integers(0, 2)) for end in (role_area.bottom, role_area.right))
        new_area = Area(role_area.sheet, role_area.top, role_area.left, *ends)
    if mutation in ("name", "value"):
        sheet.set_values(cell.area, Values.full((1, 1), new_value))
    else:
        count = draws.draw(st.sampled_from(["ROWS", "COLUMNS"]))
        sheet.set_formula(cell.area, f"{count}({new_area.absolute_reference})")
    book.write(path := data.with_name("template.xlsx"))
    with suppress(SheetmlError):
        built = sheetml.new(path, data, target="y", output=data.with_name("model.xlsx"))
        assert sheetml.load(built.output).sheets[0] == book.sheets[0]
