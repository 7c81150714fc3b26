"""`sensitivity`, against derivations."""

import openpyxl
import pytest
from pytest import approx

import sheetml
from sheetml import SheetmlError
from sheetml.analysis import sensitivity
from tests.external_validators import list_schema_errors
from tests.workbook_files import WORKBOOKS, write_workbook

CELLS = {"A1": "Price", "B1": 4, "A2": "Units", "B2": -3, "A3": "Limit", "B3": 4.2, "A4": "Unused"}
CELLS |= {"B4": 9, "D1": "=B1^2*B2+IF(B1>B3,100,0)", "F1": 1, "F2": 2, "G1": "=2*F1", "G2": "=2*F2"}


@pytest.fixture
def path(tmp_path):
    return write_workbook(tmp_path / "model.xlsx", {"S": CELLS})


def test_derivatives_elasticities_and_swings(path):
    result = sheetml.sensitivity(path, "D1", output=path.with_name("out.xlsx"))
    table = result.inputs.set_index("name")[["derivative", "elasticity", "low", "high"]]
    assert table.index.tolist() == ["Limit", "Price", "Units"]
    assert table.loc["Limit"].tolist() == approx([0, 0, 52, -48])
    assert table.loc["Price"].tolist() == approx([-24, 2, -3 * 3.6**2, 100 - 3 * 4.4**2])
    assert table.loc["Units"].tolist() == approx([16, 1, -3.3 * 16, -2.7 * 16])
    assert openpyxl.load_workbook(result.output)["Charts"]._charts[0].barDir == "bar"
    assert list_schema_errors(result.output) == []


def test_only_the_precedents_of_the_cell_within_a_fill_are_inputs(path):
    assert sheetml.sensitivity(path, "G2").inputs["cell"].tolist() == ["S!F2"]


def test_net_present_value_of_the_example_project():
    result = sheetml.sensitivity(WORKBOOKS / "project.xlsx", "NPV", inputs="Price", change="20%")
    expected = sum(0.75 * 12_000 * 1.08 ** (year - 1) / 1.09**year for year in range(1, 9))
    assert result.inputs["derivative"].tolist() == approx([expected], rel=1e-12)


def test_of_many_inputs_the_most_elastic_get_a_swing(path, monkeypatch):
    monkeypatch.setattr(sensitivity, "MAX_SWING_INPUTS", 1)
    table = sheetml.sensitivity(path, "D1").inputs
    assert (table["name"][0], table["swing"].count(), table["derivative"].count()) == (
        "Price",
        1,
        3,
    )


def test_hidden_inputs_are_left_out_unless_named(path):
    book = openpyxl.load_workbook(path)
    book["S"].row_dimensions[2].hidden = True
    book.save(path)
    assert "S!B2" not in sheetml.sensitivity(path, "D1").inputs["cell"].tolist()
    assert sheetml.sensitivity(path, "D1", inputs="B2").inputs["derivative"].tolist() == [16]


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("A1", {"inputs": "B1"}, "not a number"),
        ("D1", {"change": 10}, "up to 100%"),
        ("D1", {"inputs": "A1"}, "no cell holds"),
        ("D1:D2", {}, "Name one cell"),
    ],
)
def test_invalid_analysis_is_rejected(path, cell, options, message):
    with pytest.raises(SheetmlError, match=message):
        sheetml.sensitivity(path, cell, **options)


def test_each_cell_of_a_long_table_gets_its_own_derivative(tmp_path):
    cells = {
        f"{column}{row}": row + offset
        for row in range(1, 6)
        for column, offset in (("A", 0), ("B", 10))
    }
    cells["C1"] = "=SUMPRODUCT(A1:A5,B1:B5)"
    table = sheetml.sensitivity(write_workbook(tmp_path / "table.xlsx", {"S": cells}), "C1").inputs
    expected = {
        f"S!{column}{row}": row + offset
        for row in range(1, 6)
        for column, offset in (("A", 10), ("B", 0))
    }
    assert dict(zip(table["cell"], table["derivative"], strict=True)) == expected
