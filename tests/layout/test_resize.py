"""A resized model must equal the same model built at that size from the start."""

from itertools import pairwise

import numpy as np
import pytest

from sheetml.engine import Calculator, parse_areas
from sheetml.errors import SheetmlError
from sheetml.formula import translate_formula
from sheetml.grid import Area, ExcelTable, Values
from sheetml.grid import format_column as letter
from sheetml.layout import find_data_range, replace_data, resize_range
from tests.in_memory_workbooks import build_workbook, read_cells


def build_totals_below(x, y):
    end = len(x) + 1
    coefficient_address, total = f"B{end + 4}", f"D{end + 1}"
    cells = {
        "A1:D1": ["x", "y", "fit", "square"],
        f"A2:A{end}": x,
        f"B2:B{end}": y,
        f"C2:C{end}": f"=$B${end + 3}+$B${end + 4}*A2",
        f"D2:D{end}": "=(B2-C2)^2",
        f"A{end + 1}:D{end + 1}": f"=SUM(A2:A{end})",
        f"A{end + 3}:B{end + 4}": ["a", 1, "b", 2],
    }
    return cells, total, f"B{end + 3}:{coefficient_address}"


def build_coefficients_beside(x, y):
    end = len(x) + 1
    cells = {
        "A1:C1": ["x", "y", "square"],
        f"A2:A{end}": x,
        f"B2:B{end}": y,
        f"C2:C{end}": "=(B2-$E$3-$E$4*A2)^2",
        "D3:E4": ["a", 1, "b", 2],
        "E6": "=SUM(C:C)",
        "E2": f"=AVERAGE(B2:B{end})+B{end}",
    }
    return cells, "E6", "E3:E4"


def build_horizontal(x, y):
    last, after = letter(len(x) + 1), letter(len(x) + 2)
    cells = {
        "A1:A4": ["x", "y", "square", "running"],
        f"B1:{last}1": x,
        f"B2:{last}2": y,
        f"B3:{last}3": "=(B2-$B$6-$C$6*B1)^2",
        f"B4:{last}4": "=SUM($B3:B3)",
        f"{after}3": f"=SUM(B3:{last}3)",
        "B6:C6": [1, 2],
    }
    return cells, f"{after}3", "B6:C6"


def build_data_sheet(x, y):
    n = len(x)
    cells = {
        "A1:B1": [1, 2],
        f"A5:A{n + 4}": "=$A$1+$B$1*'My data'!A2",
        "C1": f"=SUMXMY2(A5:A{n + 4},'My data'!B2:B{n + 1})",
        "'My data'!A1:B1": ["x", "y"],
        f"'My data'!A2:A{n + 1}": x,
        f"'My data'!B2:B{n + 1}": y,
    }
    return cells, "C1", "A1:B1"


def build_recurrence(x, y):
    """Its first and last rows differ, and a forecast goes on from the last."""
    end = len(x) + 2
    cells = {
        "A1": 0.3,
        "A2:D2": ["x", "y", "level", "square"],
        f"A3:A{end}": x,
        f"B3:B{end}": y,
        "C3": "=B3",
        f"C4:C{end}": "=$A$1*B3+(1-$A$1)*C3+A4",
        f"D4:D{end - 1}": "=(B4-C4)^2",
        f"D{end}": f"=2*(B{end}-C{end})^2+D{end - 1}",
        f"C{end + 1}:C{end + 3}": f"=C{end}+C{end - 1}",
        "D1": f"=SUM(D4:D{end})",
    }
    return cells, "D1", "A1"


def build_array_formulas(x, y):
    end = len(x) + 2
    cells = {
        "A1:B1": [1, 2],
        "A2:B2": ["x", "y"],
        f"A3:A{end}": x,
        f"B3:B{end}": y,
        f"C3:C{end}": f"{{=A1+B1*A3:A{end}}}",
        **{f"D{row}": f"{{=SUM((B{row}-C{row})^{{2,4}})}}" for row in range(3, end + 1)},
        "D1": f"=SUM(D3:D{end})",
    }
    return cells, "D1", "A1:B1"


LAYOUTS = [
    build_totals_below,
    build_coefficients_beside,
    build_horizontal,
    build_data_sheet,
    build_recurrence,
    build_array_formulas,
]


def read_contents(book):
    """Each cell's formula or typed value."""
    content_by_cell = {}
    for sheet in book.sheets.values():
        used = Area(sheet.name, 1, 1, sheet.cells.last_row, sheet.cells.last_column)
        constants = zip(used.iter_cells(), book.read(used).to_scalars(), strict=True)
        content_by_cell |= {str(cell): value for cell, value in constants if value is not None}
        for formula in sheet.formulas:
            for cell in formula.area.iter_cells():
                anchor = cell if formula.kind == "fill" else formula.area.first_cell
                text = translate_formula(
                    formula.text,
                    anchor.row - formula.origin.row,
                    anchor.column - formula.origin.column,
                )
                content_by_cell[str(cell)] = formula.kind, text
    return content_by_cell


def detect_data_range(book, objective, variables, data_range=None):
    areas = [parse_areas(book, text, "S") for text in (objective, variables)]
    return find_data_range(
        Calculator(book), *areas, data_range and parse_areas(book, data_range, "S")[0]
    )


def generate_data(row_count, seed=0):
    return np.random.default_rng(seed).normal(size=(2, row_count)).round(3).tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_lengths_gives_the_model_built_at_the_last(layout, seed):
    cells, objective, variables = layout(*generate_data(9))
    book = build_workbook(cells)
    rows = detect_data_range(book, objective, variables)
    assert [column.header for column in rows.used_columns] == ["x", "y"]
    assert rows.has_recurrence == (layout is build_recurrence)
    (objective_area,) = parse_areas(book, objective, "S")
    for row_count in np.random.default_rng(seed).integers(5, 16, 4):
        x, y = generate_data(row_count, row_count)
        mapping = replace_data(book, rows, [Values.from_scalars(x), Values.from_scalars(y)])
        rows, objective_area = mapping.data_range, mapping.map_area(objective_area)
        cells, objective, _ = layout(x, y)
        assert read_contents(book) == read_contents(build_workbook(cells))
        assert objective_area.address == objective


def test_a_copy_is_resized_alone():
    cells, objective, variables = build_totals_below(*generate_data(6))
    book = build_workbook(cells, {"fit": "S!$C$2:$C$7"})
    before, rows = read_contents(book), detect_data_range(book, objective, variables)
    replace_data(copy := book.copy(), rows, [column[:3] for column in rows.read_inputs(book)])
    assert copy.names[None, "fit"].text == "S!$C$2:$C$4"
    assert (read_contents(book), book.names[None, "fit"].text) == (before, "S!$C$2:$C$7")


def build_feature_model(count):
    last, first, end = letter(count + 1), letter(count + 3), letter(2 * count + 2)
    cells = {
        f"B1:{last}3": 1,
        f"{first}1:{end}1": "=SUM(B2:B3)",
        f"{first}2:{end}3": "=B2/B$1",
        "A2:A3": f"=SUMPRODUCT($B$1:${last}$1,{first}2:{end}2)",
    }
    return build_workbook(cells, {"solver_adj": f"S!$B$1:${last}$1"})


@pytest.mark.parametrize("counts", [(3, 1, 4), (2, 5, 2), (1, 2, 3)])
@pytest.mark.parametrize("right_first", [False, True])
def test_two_feature_blocks_shrink_to_one_column_and_grow_again(counts, right_first):
    book = build_feature_model(counts[0])
    for old, new in pairwise(counts):
        blocks = [Area("S", 1, 2, 3, old + 1), Area("S", 1, old + 3, 3, 2 * old + 2)]
        first, second = blocks[::-1] if right_first else blocks
        resize_range(
            book,
            resize_range(book, first, new, is_horizontal=True).map_area(second),
            new,
            is_horizontal=True,
        )
        assert read_contents(book) == read_contents(build_feature_model(new))
        assert book.names == build_feature_model(new).names


def test_a_kernel_matrix_grows_both_ways():
    def kernel(n):
        last = letter(n + 1)
        cells = {f"A2:A{n + 1}": 1, f"B1:{last}1": f"{{=TRANSPOSE(A2:A{n + 1})}}"}
        return build_workbook(
            cells | {f"B2:{last}{n + 1}": "=$A2*B$1", "A1": f"=SUM(B2:{last}{n + 1})"}
        )

    book = kernel(3)
    resize_range(book, Area("S", 2, 1, 4, 4), 7)
    resize_range(book, Area("S", 1, 2, 8, 4), 7, is_horizontal=True)
    assert read_contents(book) == read_contents(kernel(7))


def test_splice_offset_selects_the_row_to_copy_or_delete():
    book = build_workbook({"A1:A3": [1, 2, 3], "B1": "=SUM(A1:A3)", "B2": "=A3", "B3": "=A1"})
    resize_range(book, Area("S", 1, 1, 3, 1), 4, splice_offset=2)
    assert read_cells(Calculator(book), "A1:B4") == [1, 9, 2, 3, 3, 1, 3, None]
    resize_range(book, Area("S", 1, 1, 4, 1), 3, splice_offset=0)
    assert read_cells(Calculator(book), "B1:B3") == [8, 3, "#REF!"]


def test_a_table_follows_and_names_its_new_columns():
    book = build_workbook({"A1:B1": ["x", "y"], "A2:B4": 1, "D1": "=SUM(Sales[y])+SUM(Sales[])"})
    book.tables["sales"] = ExcelTable("Sales", Area("S", 1, 1, 4, 2), ("x", "y"))
    resize_range(book, Area("S", 2, 1, 4, 2), 10)
    resize_range(book, Area("S", 1, 1, 11, 2), 3, is_horizontal=True)
    assert book.tables["sales"] == ExcelTable("Sales", Area("S", 1, 1, 11, 3), ("x", "y", "y2"))
    assert read_cells(Calculator(book), "C1:E1") == ["y2", None, 40]


def test_range_is_never_shifted_in_part():
    cells = {"A1:A5": 1, "C1:C5": 2, "A8:B8": 3, "E1": "=SUM(A8:B8)"}
    resize_range(book := build_workbook(cells), Area("S", 1, 1, 5, 1), 7)
    assert read_contents(book)["S!E1"] == ("fill", "SUM(A10:B10)")
    with pytest.raises(SheetmlError, match=r"only a part of A8:C8, which the formula in S!E1"):
        resize_range(build_workbook(cells | {"E1": "=SUM(A8:C8)"}), Area("S", 1, 1, 5, 1), 7)


def test_nothing_is_pushed_off_the_sheet():
    with pytest.raises(SheetmlError, match="no room for 10 more rows"):
        resize_range(build_workbook({"A1:A5": 1, "A1048570": 2}), Area("S", 1, 1, 5, 1), 15)


def test_a_saved_result_does_not_outlive_its_data():
    book = build_workbook({"A1:A5": 1, "B1": 5, "B1:B1": "=MYSUM(A1:A5)"})
    assert read_cells(Calculator(book), "B1") == 5
    resize_range(book, Area("S", 1, 1, 5, 1), 4)
    with pytest.raises(SheetmlError, match="MYSUM"):
        read_cells(Calculator(book), "B1")


def test_names_beside_the_data_belong_to_it_and_labels_of_coefficients_do_not():
    cells, objective, variables = build_coefficients_beside(*generate_data(9))
    named_rows = {"A1:A10": ["name", *"abcdefghi"], "B2:B10": cells["B2:B10"]}
    book = build_workbook(cells | {"A2:A10": None} | named_rows | {"C2:C10": "=(B2-$E$3-$E$4)^2"})
    rows = detect_data_range(book, objective, variables)
    assert [column.header for column in rows.input_columns] == ["name", "y"]
    assert [area.address for area in rows.aligned_areas] == ["A2:C10"]


def test_two_tables_need_a_choice():
    cells = {"A1": 1, "B1": "=SUM(B3:B8)+SUM(E3:E7)", "A2": "u", "D2": "v", "A3:A8": 2, "D3:D7": 3}
    book = build_workbook(cells | {"B3:B8": "=(A3-$A$1)^2", "E3:E7": "=(D3-$A$1)^2"})
    with pytest.raises(SheetmlError, match=r"both S!A3:A8 and S!D3:D7.*--data-range"):
        detect_data_range(book, "B1", "A1")
    for data_range in ("D2:D7", "D3:D7", "D2:D1000"):
        assert [
            area.address for area in detect_data_range(book, "B1", "A1", data_range).aligned_areas
        ] == ["D3:E7"]
    with pytest.raises(SheetmlError, match="does not read"):
        detect_data_range(build_workbook(cells | {"G1:G5": 1}), "B1", "A1", "G1:G5")


def test_formulas_typed_row_by_row_are_not_filled():
    cells = {"A1": 1, "B1": "=SUM(B3:B8)", "A3:A8": 2}
    book = build_workbook(cells | {f"B{row}": f"=(A{row}-A1)^2" for row in range(3, 9)})
    with pytest.raises(SheetmlError, match=r"S!B3:B8 are not one formula"):
        detect_data_range(book, "B1", "A1")
