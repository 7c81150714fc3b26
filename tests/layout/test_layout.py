import numpy as np
import pytest

from sheetml.engine import Calculator, parse_areas
from sheetml.grid import Cell
from sheetml.layout import (
    find_header,
    find_id_column,
    find_label,
    find_labels,
    find_multiplied_columns,
)
from tests.in_memory_workbooks import build_workbook

REGRESSION = {
    "B1:D1": ["Intercept", "Age", "Fare"],
    "A2:D2": ["Coefficient", 0, 0, 0],
    "H1:H2": ["Total", 0],
    "A4:D4": ["Seat", "PassengerId", "Age", "Fare"],
    "A5:D7": [[1, 11, 22, 7.25], [1, 12, 38, 71.3], [2, 13, 26, 7.9]],
    "F4": "f(X)",
    "F5:F7": "=$B$2+$C$2*C5+D5*$D$2",
}


def parse_area(book, text):
    return parse_areas(book, text, "S")[0]


def get_labels(cells, text, names=None):
    book = build_workbook(cells, names)
    return find_labels(book, parse_areas(book, text, "S"))


@pytest.mark.parametrize(
    ("address", "label"),
    [("B2", "Intercept"), ("D2", "Fare"), ("H2", "Total"), ("F7", "f(X)"), ("Z9", "")],
)
def test_a_cell_takes_the_text_of_its_own_table(address, label):
    book = build_workbook(REGRESSION)
    Calculator(book).calculate()
    assert find_label(book, parse_area(book, address).first_cell) == label


def test_a_defined_name_comes_first_but_not_solvers():
    names = {"slope": "S!$C$2", "solver_opt": "S!$B$2", "gone": "#REF!", "rate": "0.05"}
    assert get_labels(REGRESSION, "B2:D2", names) == ["Intercept", "slope", "Fare"]


def test_a_list_is_named_from_its_left():
    cells = {"B1": "Value", "A2:B3": [["alpha:", 1], ["beta =", 2]]}
    assert get_labels(cells, "B2:B3") == get_labels(cells, "B2,B3") == ["alpha", "beta"]


def test_a_blank_table_is_named_from_both_sides():
    cells = {"B1:C1": ["Rome", "Oslo"], "A2:A3": ["North", "South"]}
    assert get_labels(cells, "B2:C3") == [
        "North, Rome",
        "North, Oslo",
        "South, Rome",
        "South, Oslo",
    ]


def test_cells_without_texts_of_their_own_are_numbered():
    assert get_labels({"A1": "Weight"}, "B1:C1") == ["Weight 1", "Weight 2"]
    assert get_labels({}, "A1:A2", {"w": "S!$A$1:$A$2"}) == ["w 1", "w 2"]


def test_names_are_preferred_to_a_nearer_column_of_categories():
    cells = {"A1:C2": [["Oak", "wood", 1], ["Elm", "wood", 2]]}
    assert get_labels(cells, "C1:C2") == ["Oak", "Elm"]


def test_the_sign_beside_a_constraint_is_no_label():
    assert get_labels({"A1:D1": ["Labour", 5, "<=", 8]}, "D1") == ["Labour"]


def test_the_edges_of_the_sheet():
    assert get_labels({}, "XFD1048575:XFD1048576,A1") == ["", "", ""]


@pytest.mark.parametrize(
    "formula", ["=$B$2+$C$2*C5+D5*$D$2", "=$B$2+SUMPRODUCT($C$2:$D$2,C5:D5)", "=age*C5-(D5)*$D$2"]
)
def test_the_column_that_a_coefficient_multiplies(formula):
    book = build_workbook({**REGRESSION, "F5:F7": formula}, {"age": "S!$C$2"})
    columns = find_multiplied_columns(book, Calculator(book).graph.blocks)
    assert {cell.address: str(column) for cell, column in columns.items()} == {
        "C2": "Age (column C)",
        "D2": "Fare (column D)",
    }


def test_a_coefficient_of_two_columns_has_none():
    book = build_workbook({**REGRESSION, "G5:G7": "=$C$2*D5"})
    assert list(find_multiplied_columns(book, Calculator(book).graph.blocks)) == [Cell("S", 2, 4)]


def test_ids_are_unique_integers():
    book = build_workbook(REGRESSION)
    column, values = find_id_column(book, parse_area(book, "F1:F7"), np.arange(4, 7))
    assert (column.header, values.to_scalars()) == ("PassengerId", [11, 12, 13])
    book = build_workbook({**REGRESSION, "B7": 12})
    assert find_id_column(book, parse_area(book, "F5:F7"), np.arange(3)) is None


def test_horizontal_data():
    book = build_workbook({"A1:C1": ["Month", "Jan", "Feb"], "A2:C2": ["Error", 0.5, 0.25]})
    errors = parse_area(book, "B2:C2")
    assert find_header(book, errors, is_horizontal=True) == "Error"
    assert find_id_column(book, errors, np.arange(2), is_horizontal=True)[1].to_scalars() == [
        "Jan",
        "Feb",
    ]
