"""Row counts typed as numbers, and addresses in text, when the data change length."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import sheetml
from sheetml import xlsx
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, Values
from sheetml.layout import find_data_range, replace_data
from sheetml.modeling.roles import Roles

FORMULA_CELL = Cell("S", 1, 10)


def resize_model(directory, formula, cells=None, old_count=20, new_count=30, names=None):
    """x and y in A:B from row 2, squared residuals in C, the slope in F1 and their sum in F2."""
    with xlsxwriter.Workbook(directory / "in.xlsx") as book:
        sheet = book.add_worksheet("S")
        sheet.write_row("A1", ["x", "y", "square"])
        for row in range(2, old_count + 2):
            sheet.write_row(f"A{row}", [row + 0.5, row * 2.25, f"=(B{row}-$F$1*A{row})^2"])
        sheet.write_column("F1", [2, f"=SUM(C2:C{old_count + 1})"])
        for address, value in {"J1": f"={formula}", **(cells or {})}.items():
            sheet.write(address, value)
        for name, text in (names or {}).items():
            book.define_name(name, text)
    workbook = xlsx.read_document(directory / "in.xlsx").workbook
    data = find_data_range(Calculator(workbook), [Area("S", 2, 6, 2, 6)], [Area("S", 1, 6, 1, 6)])
    x = np.arange(new_count, dtype=float)
    return workbook, replace_data(workbook, data, [Values(x), Values(3 * x)])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("SUM(C2:C21)/20", "SUM(C2:C31)/30"),
        ("SQRT(F2/(20-2))", "SQRT(F2/(30-2))"),
        ("1/(2*20)*SUMSQ(B:B)", "1/(2*30)*SUMSQ(B:B)"),
        ("SUM(C3:C21)/19", "SUM(C3:C31)/29"),
        ("STDEV(B2:B21)/SQRT(20)", "STDEV(B2:B31)/SQRT(30)"),
        ("20*LN(F2/20)+2*LN(20)", "30*LN(F2/30)+2*LN(30)"),
        ("-20/2*LN(2*PI())", "-30/2*LN(2*PI())"),
        ("1-F2/DEVSQ(B2:B21)*(20-1)/(20-2)", "1-F2/DEVSQ(B2:B31)*(30-1)/(30-2)"),
        ("SUM(OFFSET(B2,0,0,20))", "SUM(OFFSET(B2,0,0,30))"),
        ("SUM({20,1})+INDEX(B2:B21,20)", "SUM({20,1})+INDEX(B2:B31,30)"),
        ('COUNTIF(B2:B21,">20")/20+20', 'COUNTIF(B2:B31,">20")/30+20'),
        ('SUM(INDIRECT("B2:B21"))', 'SUM(INDIRECT("B2:B31"))'),
        ('INDIRECT("S!$B$21")&"B21"', 'INDIRECT("S!$B$31")&"B21"'),
        ('HYPERLINK("#A25","Notes")', 'HYPERLINK("#A35","Notes")'),
        ('SUMPRODUCT(ROW(INDIRECT("1:20")),B2:B21)', 'SUMPRODUCT(ROW(INDIRECT("1:30")),B2:B31)'),
    ],
)
def test_an_unambiguous_size_follows_and_is_reported(tmp_path, formula, expected):
    workbook, mapping = resize_model(tmp_path, formula)
    assert workbook.sheets["S"].find_formula(FORMULA_CELL).text == expected
    assert all("S!J1" in adjustment for adjustment in mapping.adjustments)
    assert mapping.adjustments


@pytest.mark.parametrize(
    "formula",
    [
        "F1*20+20",
        "IF(F2>20,20,0)",
        "F2/5+F1^20",
        "MAX(B:B)/20",
        "20*LOG10(F1)",
        'SUM(INDIRECT("B2:B"&COUNT(B:B)+1))',
        'SUM(INDIRECT("B2:B"&500))',
        "SUM(OFFSET(B1,COUNT(B:B)-4,0,5))",
    ],
)
def test_other_numbers_and_addresses_stay(tmp_path, formula):
    workbook, mapping = resize_model(tmp_path, formula)
    assert workbook.sheets["S"].find_formula(FORMULA_CELL).text == formula
    assert mapping.adjustments == ()


@pytest.mark.parametrize(
    ("formula", "cells", "old_count"),
    [
        ("F2/18", {}, 20),
        ("F2/40", {}, 20),
        ("F2/100", {}, 100),
        ("AVERAGE(B2:B21)*20", {}, 20),
        ("TINV(0.05,18)", {}, 20),
        ("F2/H3", {"G3": "Budget", "H3": 20}, 20),
        ('SUM(INDIRECT("B2:B"&21))', {}, 20),
        ("SUM(INDIRECT(H3))", {"H3": "B2:B21"}, 20),
        ('INDIRECT("R25C1",FALSE)', {"A25": 1}, 20),
    ],
)
def test_an_ambiguous_size_is_rejected(tmp_path, formula, cells, old_count):
    with pytest.raises(SheetmlError, match=r"S!J1.*ROWS"):
        resize_model(tmp_path, formula, cells, old_count)


@pytest.mark.parametrize("new_count", [7, 30])
@pytest.mark.parametrize(
    ("formula", "cells", "names"),
    [
        ("F2/H3", {"H3": 20}, {}),
        ("F2/H4", {"G3": "Observations", "H3": 20, "H4": "=H3"}, {}),
        ("F2/n_obs", {}, {"n_obs": "=20"}),
    ],
)
def test_a_count_in_a_cell_or_name_follows(tmp_path, formula, cells, names, new_count):
    workbook, _ = resize_model(tmp_path, formula, cells, new_count=new_count, names=names)
    mean_square = Calculator(workbook).read(FORMULA_CELL.area).item()
    assert mean_square == pytest.approx(np.mean(np.arange(new_count) ** 2))


def test_the_form_that_the_error_suggests_marks_a_constant(tmp_path):
    _, mapping = resize_model(tmp_path, "F2/H3", {"G3": "Budget", "H3": "=20"})
    assert mapping.adjustments == ()


@pytest.mark.parametrize("append", [False, True])
def test_count_typed_in_a_template_follows_but_an_equal_setting_does_not(tmp_path, append):
    x = np.arange(20)
    rows = pd.DataFrame({"x": x * 1.5, "y": x % 3 == 0})
    result = sheetml.new("svm", rows, target="y", set={"cost": 20}, output=tmp_path / "in.xlsx")
    inputs = Roles(result.book.workbook)["inputs"].absolute_reference
    book = openpyxl.load_workbook(result.output)
    book.create_sheet("Mine")["A1"] = f"=SUM({inputs})/20"
    book.save(result.output)
    result = sheetml.fit(result.output, data=rows[:12], append=append)
    expected = pd.concat([rows[:12], *[rows] * append]).x.mean()
    assert (result.book["Mine!A1"], result.book["cost"]) == (pytest.approx(expected), 20)
    assert "Changed the row count 20" in str(result)
