"""Workbooks with "Set precision as displayed"."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import sheetml
from tests import external_validators, workbook_files


def write_rounded(path, cells):
    """`cells` is {address: (content, number format)}; a range of columns takes only a format."""
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("S")
        for address, (content, code) in cells.items():
            style = workbook.add_format({"num_format": code})
            if ":" in address:
                sheet.set_column(address, None, style)
            else:
                sheet.write(address, content, style)
    with zipfile.ZipFile(path) as package:
        parts = {name: package.read(name) for name in package.namelist()}
    with zipfile.ZipFile(path, "w") as package:
        for name, content in parts.items():
            package.writestr(name, content.replace(b"<calcPr ", b'<calcPr fullPrecision="0" '))
    return path


def test_formats_round_as_in_libreoffice(tmp_path):
    codes = ["General", "0", "0.00", "#,##0.0", "0.0%", "#,##0,", "0.00E+00", "##0.0E+0", "# ?/8"]
    codes += ["0.000;(0.0)", '"$"#,##0.00_);[Red]("$"#,##0.00)', "yyyy-mm-dd", "h:mm", 3, 10, 44]
    codes += ['[>=1000]0.0,"k";0.00']
    numbers = [2.675, -1234.5678, 0.012345, 98765.4321]
    cells = {}
    for row, (code, number) in enumerate([(c, n) for c in codes for n in numbers], 1):
        cells |= {f"A{row}": (number, code), f"B{row}": (f"={number}*1", code)}
        cells |= {f"C{row}": (f"=A{row}*1", "0.0000000"), f"D{row}": (f"=B{row}*1", "0.0000000")}
    path = write_rounded(tmp_path / "in.xlsx", cells)
    (expected_path,) = external_validators.recalculate_with_libreoffice([path], tmp_path / "office")
    sheetml.calc(path, output=tmp_path / "out.xlsx")
    actual, expected = (
        workbook_files.load_cached_values(file)["S"]
        for file in (tmp_path / "out.xlsx", expected_path)
    )
    for address in (address for address in cells if address[0] in "CD"):
        source = cells[f"A{address[1:]}"]
        assert actual[address].value == pytest.approx(expected[address].value, 1e-12), source


def test_recurrence_rounds_every_row(tmp_path):
    cells = {"A1": (1000, "0.00")} | {f"A{r}": (f"=A{r - 1}*1.0137", "0.00") for r in range(2, 61)}
    cents = 100_000
    for _ in range(59):
        cents = (cents * 10_137 + 5000) // 10_000
    assert sheetml.load(write_rounded(tmp_path / "in.xlsx", cells))["A60"] == cents / 100


def test_entered_value_is_rounded(tmp_path):
    cells = {"A:A": (None, "0.0"), "B1": ("=A1*10", "General")}
    result = sheetml.calc(write_rounded(tmp_path / "in.xlsx", cells), set=["A1=1.26"], get="A1:B1")
    assert result.values["A1:B1"] == [[1.3, 13]]


def make_regression(coefficient_format):
    cells = {"A1": ("x", "@"), "B1": ("y", "@"), "C1": ("Fitted", "@"), "D1": ("Squared", "@")}
    for row, y in enumerate([2.1, 3.9, 6.2, 7.8, 10.3], 2):
        cells |= {f"A{row}": (row - 1, "0"), f"B{row}": (y, "0.0")}
        cells |= {
            f"C{row}": (f"=$F$1*A{row}", "0.0"),
            f"D{row}": (f"=(B{row}-C{row})^2", "General"),
        }
    return cells | {"F1": (1, coefficient_format), "F2": ("=SUM(D2:D6)", "General")}


@pytest.mark.parametrize("coefficient_format", ["General", "0.00"])
def test_fit_minimizes_the_rounded_objective(tmp_path, coefficient_format):
    path = write_rounded(tmp_path / "in.xlsx", make_regression(coefficient_format))
    result = sheetml.fit(path, minimize="F2", vary="F1", output=tmp_path / "out.xlsx")
    fitted = np.floor(np.arange(1900, 2100)[:, None] * np.arange(1, 6) / 100 + 0.5) / 10
    best = ((fitted - [2.1, 3.9, 6.2, 7.8, 10.3]) ** 2).sum(axis=1).min()
    sheet = workbook_files.load_cached_values(tmp_path / "out.xlsx")["S"]
    assert sheet["F2"].value == pytest.approx(best)
    assert result.to_dict()["parameters"][0]["value"] == sheet["F1"].value


def test_inserted_rows_take_the_format(tmp_path):
    path = write_rounded(tmp_path / "in.xlsx", make_regression("General"))
    data = pd.DataFrame({"x": np.arange(1, 10), "y": np.arange(1, 10) / 3})
    book = sheetml.fit(path, minimize="F2", vary="F1", data=data).book
    assert book["C2:C10"] == [[0.3], [0.7], [1], [1.3], [1.7], [2], [2.3], [2.7], [3]]
