import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils import get_column_letter

from sheetml.errors import SheetmlError
from sheetml.grid import (
    Area,
    CellStorage,
    ErrorValue,
    Formula,
    FormulaKind,
    Sheet,
    Values,
    format_column,
    parse_column,
    quote_sheet_name,
)

SCALARS = st.sampled_from([None, True, False, 0.0, 1.0, -2.5, "", "a", ErrorValue("#N/A")])
AREAS = st.builds(
    lambda top, left, extra_rows, extra_columns: Area(
        "S", top, left, top + extra_rows, left + extra_columns
    ),
    *[st.integers(1, 6)] * 2,
    *[st.integers(0, 3)] * 2,
)


@given(st.lists(st.tuples(AREAS, SCALARS), max_size=6), AREAS)
def test_storage_agrees_with_a_dictionary(writes, requested_area):
    cells, expected = CellStorage(), {}
    for area, value in writes:
        cells.write(area, Values.full(area.shape, value))
        expected |= dict.fromkeys(area.iter_cells(), value)
    actual = cells.copy().read(requested_area).to_scalars()
    assert repr(actual) == repr([expected.get(cell) for cell in requested_area.iter_cells()])


@given(SCALARS, SCALARS)
def test_values_differ_by_kind_and_content(first, second):
    assert Values.from_scalars([first]).find_differences(Values.from_scalars([second]))[0] == (
        repr(first) != repr(second)
    )


@given(AREAS, AREAS)
def test_subtraction_partitions_the_remaining_cells(area, removed_area):
    remaining_cells = [cell for piece in area.subtract(removed_area) for cell in piece.iter_cells()]
    assert sorted(remaining_cells) == sorted(
        set(area.iter_cells()) - set(removed_area.iter_cells())
    )


@given(st.integers(1, 16384))
def test_column_letters_agree_with_openpyxl_and_round_trip(column):
    assert format_column(column) == get_column_letter(column)
    assert parse_column(format_column(column).lower()) == column


def test_sheet_names_are_quoted_where_a_formula_needs_it():
    names = ["Model", "Q1", "R1C1", "2024", "it's"]
    assert list(map(quote_sheet_name, names)) == ["Model", "'Q1'", "'R1C1'", "'2024'", "'it''s'"]


def test_constant_splits_a_filled_formula_but_not_an_array_formula():
    column, middle = Area("S", 1, 1, 3, 1), Area("S", 2, 1, 2, 1)
    sheet = Sheet("S", formulas=[Formula(column, "B1", column.first_cell)])
    assert sheet.set_values(middle, Values.full((1, 1), 5.0))
    assert [formula.area.address for formula in sheet.formulas] == ["A1", "A3"]
    sheet = Sheet("S", formulas=[Formula(column, "B1:B3", column.first_cell, FormulaKind.ARRAY)])
    with pytest.raises(SheetmlError, match="S!A2 is part of the array formula"):
        sheet.set_values(middle, Values.full((1, 1), 5.0))
