"""A labeled formula, with its labels resolved, equals the cell's formula."""

import re

import numpy as np
import pytest

import sheetml
from sheetml.audit.cell_references import get_referenced_area, resolve_reference
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.formula_text import create_reference_formatter, format_with_labels
from sheetml.engine import Calculator, parse_areas
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_literal
from sheetml.grid import Cell, format_column
from sheetml.layout.labels import normalize_label
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.optimize import read_saved_problems
from tests.in_memory_workbooks import build_workbook
from tests.workbook_files import WORKBOOKS

LABEL_PATTERN = re.compile(r"(?P<name>.+?)(?:\[(?:(?P<lag>[-+]\d+)|(?P<address>[^\[\]]+))\])?")
LEVELS = ["Good", "Bad", "Late", 'Say "no"']
HEADERS = ["Age", "Status", "Income", "Q1", "2024", "a+b", "TRUE", "LN(x)", "it's", "Rate"]


def format_labeled_formula(cells, address, names=None):
    calculator = Calculator(build_workbook(cells, names))
    calculator.calculate()
    (area,) = parse_areas(calculator.workbook, address, "S")
    (block,) = calculator.graph.find_blocks_in(area)
    return format_with_labels(FormulaLabeler(calculator), block, area.first_cell)


def unquote_label(name):
    return name[1:-1].replace("''", "'") if name.startswith("'") else name


def collect_candidate_labels(workbook, cell):
    """Collect the texts in the row and column of `cell`, any of which could be its label."""
    cells = workbook.sheets[cell.sheet].cells
    row = cell.area._replace(left=1, right=cells.last_column)
    column = cell.area._replace(top=1, bottom=cell.row + 1)
    values = [*workbook.read(row).to_scalars(), *workbook.read(column).to_scalars()]
    return {normalize_label(value) for value in values if isinstance(value, str)} - {""}


def assert_labels_resolve(book):
    """Assert that no token denotes two ranges, and each value, address and lag is correct."""
    book.calculator.calculate()
    workbook = book.workbook
    variables = [area for problem in read_saved_problems(workbook) for area in problem.areas]
    labeler = FormulaLabeler(book.calculator, variables)
    defined_names = {name.name for name in workbook.names.values()}
    for block in (block for block in book.calculator.graph.blocks if block.tree):
        last_cell = Cell(block.area.sheet, block.area.bottom, block.area.right)
        for anchor in {
            block.area.first_cell,
            last_cell if block.is_fill else block.area.first_cell,
        }:
            format_reference = create_reference_formatter(labeler, block, anchor)
            areas_by_token = {labeler.get_label(anchor): anchor.area}
            for node in syntax_tree.walk(block.tree):
                if (
                    not isinstance(node, syntax_tree.Reference)
                    or (token := format_reference(node)) is None
                ):
                    continue
                area = get_referenced_area(
                    resolve_reference(workbook, node, anchor.area), anchor.area
                )
                context = f"{book.path.name} {anchor}: {token} for {area}"
                value = format_literal(workbook.read(area.first_cell.area).item())
                if (
                    area.size == 1
                    and token in (value, f"({value})")
                    and value[0] in '"-0123456789TF'
                ):
                    assert not book.calculator.graph.find_blocks_in(area), context
                    assert not labeler.is_variable(area.first_cell), context
                    continue
                assert areas_by_token.setdefault(token, area) == area, context
                match = LABEL_PATTERN.fullmatch(token)
                if match["address"] and not token.endswith("'"):
                    assert parse_areas(workbook, match["address"], anchor.sheet) == [area], context
                elif match["lag"]:
                    offsets = area.top - anchor.row, area.left - anchor.column
                    assert int(match["lag"]) in offsets, context
                elif area.size == 1 and "…" not in token:
                    labels = collect_candidate_labels(workbook, area.first_cell) | defined_names
                    assert any(label in unquote_label(token) for label in labels), context


@pytest.mark.parametrize(
    "path",
    [*list_builtin_templates().values(), *sorted(WORKBOOKS.glob("*.xlsx"))],
    ids=lambda path: path.stem,
)
def test_labels_resolve_in_templates_and_examples(path):
    assert_labels_resolve(sheetml.load(path))


@pytest.mark.parametrize("seed", range(40))
def test_generated_formula_round_trips(seed):
    """The labels are resolved with the generator's own headers, not with the labeler."""
    generator = np.random.default_rng(seed)
    headers = generator.choice(HEADERS, 5).tolist()
    cells = {"A1": "Rate", "B1": 0.25, "A2": "Limit", "B2": 7.5, "H1": 123.0, "F7": "Result"}
    cells["B4:E4"] = generator.permutation(LEVELS).tolist()
    cells["A7:E7"] = headers
    for letter in "ABCDE":
        choices = LEVELS if generator.random() < 0.4 else np.arange(20.0)
        cells[f"{letter}8:{letter}19"] = generator.choice(choices, 12).tolist()
    candidates = ["$B$1", "$B$2", "$H$1", "$B$4", "$C$4", "$E$4"]
    for letter in "ABCDE":
        candidates += [f"{letter}10", f"{letter}9", f"${letter}$12"]
        candidates += [f"${letter}$8:${letter}$19", f"${letter}$11:${letter}$19"]
    operands = generator.choice(candidates, 6).tolist()
    cells["F10:F19"] = f"=COUNTA({','.join(operands)})"
    workbook = build_workbook(cells)

    text = format_labeled_formula(cells, "F10").removeprefix("COUNTA(").removesuffix(")")
    tokens = re.split(",(?! )", text)
    for operand, token in zip(operands, tokens, strict=True):
        (expected,) = parse_areas(workbook, operand, "S")
        if re.fullmatch(r'".*"|[\d.]+', token):
            assert operand.startswith("$")
            assert token == format_literal(workbook.read(expected).item())
            continue
        if token == operand:
            continue
        match = LABEL_PATTERN.fullmatch(token)
        name = unquote_label(match["name"])
        letters = [format_column(index) for index, text in enumerate(headers, 1) if text == name]
        parameter = {"Rate": "B1", "Limit": "B2"}.get(name)
        if row_labels := [level for level in LEVELS if name.startswith(level)]:
            # A number may be labeled by the text in its row, if no other row has that text.
            label_index = (
                workbook.read(expected._replace(left=1)).to_scalars()[::-1].index(row_labels[0])
            )
            letter = format_column(expected.left - label_index)
            assert cells[f"{letter}8:{letter}19"].count(row_labels[0]) == 1
            assert isinstance(workbook.read(expected).item(), float)
            continue
        if match["address"]:
            assert match["address"] == parameter or match["address"][0] in letters
            denoted_addresses = [match["address"]]
        elif operand in ("$B$1", "$B$2"):
            denoted_addresses = [parameter]
        elif ":" in operand:
            denoted_addresses = [f"{letter}8:{letter}19" for letter in letters]
        else:
            denoted_addresses = [f"{letter}{10 + int(match['lag'] or 0)}" for letter in letters]
        assert denoted_addresses == [expected.address], (token, operand)
    assert len(set(tokens)) >= len({operand for operand in operands if "$" not in operand})


STATUS_TABLE = {"A5": "Status", "A6:A9": ["Good", "Bad"], "B5": "y"}


@pytest.mark.parametrize(
    ("cells", "formula", "expected"),
    [
        ({"B1": "Good", "C1": "Bad"}, "=IF(A6=$C$1,1,0)", 'IF(Status="Bad",1,0)'),
        ({"C1": "Good", "C2": "Bad"}, "=IF(A6=$C$2,1,0)", 'IF(Status="Bad",1,0)'),
        ({"B1": "Event:", "C1": "Bad"}, "=IF(A6=$C$1,1,0)", "IF(Status=Event,1,0)"),
        ({"B1:C2": ["Event", "Bad", "Cost", 5]}, "=(A6=$C$1)*$C$2", "(Status=Event)*Cost"),
        (
            {"A1:C2": ["Class", "Good", "Bad", "Rows", 4, 5]},
            "=IF(A6=$C$1,1,0)",
            'IF(Status="Bad",1,0)',
        ),
        (
            {"A1:C2": ["Level", None, "Bad", "Mean", 4, 5]},
            "=IF(A6=$C$1,1,0)",
            'IF(Status="Bad",1,0)',
        ),
        ({"H1": -2.5}, "=LEN(A6)^$H$1", "LEN(Status)^(-2.5)"),
        ({"H1": "Title"}, "=ROW()-ROW($H$1)", "ROW()-ROW($H$1)"),
        ({"A1:C1": ["Sales", 10, 20]}, "=LEN(A6)*$C$1", "LEN(Status)*Sales[C1]"),
        ({"D5": "y", "D6:D9": 1}, "=D6", "y[D6]"),
    ],
)
def test_constant_is_its_value_unless_it_has_a_label(cells, formula, expected):
    assert format_labeled_formula({**STATUS_TABLE, **cells, "B6:B9": formula}, "B6") == expected


def test_range_of_another_record_has_its_address():
    cells = {"A1:C1": ["a", "b", "Change"], "A2:B9": 1, "C3:C9": "=SUM(A3:B3)-SUM(A2:B2)"}
    assert format_labeled_formula(cells, "C3") == "SUM(a…b)-SUM(a…b[A2:B2])"
    assert format_labeled_formula({**cells, "C3:C9": "=SUM(A2:B2)"}, "C3") == "SUM(a…b[A2:B2])"


def test_partial_column_has_its_address():
    cells = {"A1": "Sales", "A2:A9": 1, "A10": "=SUM(A2:A9)", "C1": "=SUM(A2:A5)"}
    assert format_labeled_formula(cells, "C1") == "SUM(Sales[A2:A5])"
    assert format_labeled_formula({**cells, "C1": "=SUM(A2:A9)"}, "C1") == "SUM(Sales)"


def test_label_differs_from_a_defined_name_for_other_cells():
    cells = {"A1": "rate", "A2:A9": 1, "B2:B9": "=A2*rate", "D1": 3}
    assert format_labeled_formula(cells, "B2", {"rate": "S!$D$1"}) == "rate[A2]*rate"


def test_header_of_another_table_is_not_a_label():
    cells = {"A1:B1": ["x", "Error"], "A2:B9": 1, "D1": 4, "E1": "Setosa", "G5": "=D1*2"}
    assert format_labeled_formula(cells, "G5") == "Setosa*2"
