from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.formula.translate import Translator

from sheetml.formula import translate_formula
from sheetml.grid import Area
from tests.xlsx.raw_packages import build_package, build_rows_xml, read_test_sheet

# Each has digits that must stay, or text that only looks like a reference.
FORMULAS = ["A1*2", "LOG10(A1)+$B$1", 'IF(A1>=1,"A1",Sheet1!B2)', "SUM($A$1:A1)", "SUM(1:2)", "7"]


def fill_formula(text, row, column):
    """The formula of A1 as openpyxl fills it to a cell."""
    return Translator(f"={text}", "A1").translate_formula(row_delta=row - 1, col_delta=column - 1)[
        1:
    ]


def read_blocks(tmp_path, cells):
    return read_test_sheet(build_package(tmp_path, build_rows_xml(cells))).formulas


def expand_blocks(blocks):
    return {
        cell[1:]: translate_formula(
            block.text, cell.row - block.origin.row, cell.column - block.origin.column
        )
        for block in blocks
        for cell in block.area.iter_cells()
    }


@settings(max_examples=30)
@given(
    fills=st.lists(
        st.tuples(
            st.sampled_from(FORMULAS),
            st.integers(1, 110),
            st.integers(1, 3),
            st.integers(0, 40),
            st.integers(0, 2),
        ),
        max_size=6,
    )
)
def test_blocks_give_each_cell_its_own_formula_once(tmp_path, chunking, fills):
    expected = {
        cell[1:]: fill_formula(text, *cell[1:])
        for text, top, left, row_span, column_span in fills
        for cell in Area("S", top, left, top + row_span, left + column_span).iter_cells()
    }
    blocks = read_blocks(
        tmp_path, {position: f"<f>{escape(text)}</f>" for position, text in expected.items()}
    )
    assert expand_blocks(blocks) == expected
    assert sum(block.area.size for block in blocks) == len(expected)


@pytest.mark.parametrize("text", FORMULAS)
@pytest.mark.parametrize("group_size", [1, 7], ids=["written out", "shared"])
def test_a_long_fill_is_one_block(tmp_path, text, group_size):
    cells = {}
    for _, row, column in Area("S", 1, 3, 1200, 4).iter_cells():
        shared = (
            f' t="shared" si="{(row - 1) // group_size * 2 + column}"' if group_size > 1 else ""
        )
        master_text = "" if (row - 1) % group_size else escape(fill_formula(text, row, column))
        cells[row, column] = f"<f{shared}>{master_text}</f>"
    assert [block.area.address for block in read_blocks(tmp_path, cells)] == ["C1:D1200"]


@pytest.mark.parametrize("different_formula", ["A501*2", "A500*3", "A500*20", "A500", "A$500*2"])
def test_one_different_cell_splits_a_fill(tmp_path, different_formula):
    cells = {(row, 2): f"<f>A{row}*2</f>" for row in range(1, 2001)} | {
        (500, 2): f"<f>{different_formula}</f>"
    }
    blocks = read_blocks(tmp_path, cells)
    assert [block.area.address for block in blocks] == ["B1:B499", "B500", "B501:B2000"]


def test_a_constant_that_counts_with_the_row_is_not_a_fill(tmp_path):
    cells = {(row, 2): f"<f>A{row}*{row}</f>" for row in range(1, 61)}
    assert len(read_blocks(tmp_path, cells)) == 60


def test_a_shared_formula_covers_only_the_cells_that_use_it(tmp_path):
    follower = '<f t="shared" si="0"/>'
    cells = {(1, 2): '<f t="shared" ref="B1:B4" si="0">A1</f>', (2, 2): "<v>1</v>"}
    cells |= {(3, 2): follower, (4, 2): follower}
    cells |= {(5, 2): '<f t="shared" ref="B5:B6" si="0">-A5</f>', (6, 2): follower}
    expected = {(1, 2): "A1", (3, 2): "A3", (4, 2): "A4", (5, 2): "-A5", (6, 2): "-A6"}
    assert expand_blocks(read_blocks(tmp_path, cells)) == expected


def test_arrays_and_data_tables(tmp_path):
    cells = {
        (1, 1): '<f t="array" ref="A1:A3">B1:B3</f>',
        (2, 1): '<f ca="1"/>',
        (3, 1): "<f>B1:B3</f>",
        (1, 3): '<f t="dataTable" ref="C1:D2" dt2D="0" r1="B1"/>',
    }
    assert [(f.area.address, f.text, f.kind) for f in read_blocks(tmp_path, cells)] == [
        ("A1:A3", "B1:B3", "array"),
        ("C1:D2", "TABLE(,B1)", "table"),
    ]
