"""Numbers are rounded for reading, with the same digits as text and in a cell."""

import numpy as np
import pytest

import sheetml
from sheetml.render.number_styles import NumberFormatter, NumberStyle, format_rounded
from tests.workbook_files import write_workbook


def format_column(style, values):
    return list(map(NumberFormatter.from_column(style, values).format_text, values))


@pytest.mark.parametrize(
    ("style", "values", "expected"),
    [
        (NumberStyle.ALIGNED, [3.4010261, -0.0445659], ["3.40103", "-0.04457"]),
        (NumberStyle.ALIGNED, [14.0, 0.0, 7.090000000000002], ["14.00", "0.00", "7.09"]),
        (NumberStyle.ALIGNED, [1326850.123, 0.01205], ["1326850.12", "0.01205"]),
        (NumberStyle.ALIGNED, [2.43e-6, 0.5, 3e12], ["2.430e-06", "0.5", "3.000e+12"]),
        (NumberStyle.ALIGNED, [None, "x", np.inf, np.nan, True], ["", "x", "no limit", "", "TRUE"]),
        (NumberStyle.SIGNIFICANT, [0.758552, 827.17895, 714.0], ["0.7586", "827.18", "714"]),
        (NumberStyle.PROPORTION, [1.0, -1e-9, 0.123456], ["1.0000", "0.0000", "0.1235"]),
        (NumberStyle.TEST_STATISTIC, [-7.9004, 0.0], ["-7.90", "0.00"]),
        (NumberStyle.P_VALUE, [0.0, 1.67e-11, 0.00586], ["<0.0001", "<0.0001", "0.0059"]),
    ],
)
def test_column_is_rounded(style, values, expected):
    assert format_column(style, values) == expected


def test_running_text_keeps_all_integer_digits():
    values = [1326850.4, 0.0445659, 2.4312e-6, 0.0]
    assert list(map(format_rounded, values)) == ["1326850", "0.04457", "2.431e-06", "0"]


@pytest.mark.parametrize(
    "style", [NumberStyle.ALIGNED, NumberStyle.SIGNIFICANT, NumberStyle.P_VALUE]
)
def test_excel_format_shows_the_digits_of_the_text(tmp_path, style):
    generator = np.random.default_rng(0)
    values = (generator.random(40) * 10.0 ** generator.integers(-8, 14, 40)).tolist()
    values = [value % 1 for value in values] if style is NumberStyle.P_VALUE else values
    formatter, cells = NumberFormatter.from_column(style, values), {}
    for row, value in enumerate(values, 1):
        cells[f"A{row}"], cells[f"B{row}"] = value, formatter.get_excel_format(value)
        cells[f"C{row}"] = f"=LOWER(TEXT(A{row},B{row}))"
    book = sheetml.load(write_workbook(tmp_path / "a.xlsx", {"S": cells}))
    assert [book[f"C{row}"] for row in range(1, 41)] == format_column(style, values)
