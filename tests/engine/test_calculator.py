"""Incremental recalculation, dynamic precedents and unsupported cells."""

import pytest

from sheetml.engine import Block, Calculator, parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Values
from tests.in_memory_workbooks import build_workbook, read_cells, set_cells


def test_only_stale_requested_blocks_are_evaluated(monkeypatch):
    calculator = Calculator(
        build_workbook(
            {"A1:A2": [1, 2], "B1": "=A1*2", "B2": "=A2*3", "C1": "=B1+B2", "D1": "=-A1"}
        )
    )
    calculator.calculate()
    evaluated_addresses, evaluate = [], Block.evaluate
    monkeypatch.setattr(
        Block,
        "evaluate",
        lambda block, *arguments: (
            evaluated_addresses.append(block.area.address) or evaluate(block, *arguments)
        ),
    )
    set_cells(calculator, "A1", 5)
    assert (read_cells(calculator, "C1"), evaluated_addresses) == (16, ["B1", "C1"])


def test_constant_replaces_one_cell_of_a_fill():
    calculator = Calculator(build_workbook({"A1": 1, "A2:A5": "=A1*2"}))
    set_cells(calculator, "A3", 10)
    assert read_cells(calculator, "A1:A5") == [1, 2, 10, 20, 40]


def test_dynamic_reference_becomes_a_precedent():
    calculator = Calculator(
        build_workbook({"A1": "=SUM(OFFSET(A1,0,1,3))", "B1:B3": "=$C$1*2", "C1": 1})
    )
    assert read_cells(calculator, "A1") == 6
    set_cells(calculator, "C1", 2)
    assert read_cells(calculator, "A1") == 12


@pytest.mark.parametrize(
    "formula",
    [
        "=SUM(OFFSET(B1,0,0,100))",
        "=SUM(OFFSET(B1,0,0,100))+0*SUM(B1:B2)",
        '=SUMIF(INDIRECT("B:B"),">0")',
        '=SUBTOTAL(9,INDIRECT("B:C"))',
        "=SUMPRODUCT(OFFSET(B1,0,0,50000)*1)",
    ],
)
def test_dynamic_reference_depends_on_cells_below_the_used_range(formula):
    calculator = Calculator(build_workbook({"A1": formula, "A2": "=A1*2", "B1:B2": [1, 2]}))
    assert read_cells(calculator, "A2") == 6
    set_cells(calculator, "B90", 10)
    assert read_cells(calculator, "A2") == 26


def create_macro_calculator(has_cached_values):
    workbook = build_workbook({"A1:A2": [1, 2], "B1:B2": "=Macro(A1)", "C1:C2": "=IFERROR(B1+1,0)"})
    if has_cached_values:
        (area,) = parse_areas(workbook, "B1:B2", "S")
        for cells in (workbook.sheets["S"].cells, workbook.sheets["S"].saved_cells):
            cells.write(area, Values.full((2, 1), 7.0))
    return Calculator(workbook)


def test_cached_value_is_valid_only_while_its_precedents_are_unchanged():
    calculator = create_macro_calculator(has_cached_values=True)
    assert read_cells(calculator, "C1:C2") == [8, 8]
    assert {entry.has_cached_values for entry in calculator.unsupported_cells} == {True}
    set_cells(calculator, "A2", 3)
    assert read_cells(calculator, "C1") == 8
    with pytest.raises(
        SheetmlError, match=r"S!C2 .* depends on S!B2, which uses the function MACRO"
    ):
        read_cells(calculator, "C2")


def test_iferror_does_not_catch_an_unsupported_precedent():
    calculator = create_macro_calculator(has_cached_values=False)
    calculator.calculate()
    assert [
        (entry.area.address, entry.has_cached_values) for entry in calculator.unsupported_cells
    ] == [
        ("B1:B2", False),
        ("C1:C2", False),
    ]


def test_circular_reference_has_a_separate_hint():
    calculator = Calculator(build_workbook({"A1": "=A1+1", "B1": "=A1"}))
    calculator.calculate()
    cause, hint = "There is a circular reference: S!A1 → S!A1", "Change one of those formulas"
    entries = [(entry.cause, entry.hint, str(entry)) for entry in calculator.unsupported_cells]
    assert entries == [(cause, hint, f"{cause}. {hint}")] * 2


def test_text_that_is_not_a_reference_is_rejected():
    with pytest.raises(SheetmlError, match="'1\\+2' is not a cell"):
        parse_areas(build_workbook({}), "1+2", "S")
