import openpyxl
import pandas as pd
import pytest

import sheetml
from sheetml.errors import SheetmlError

OPTIONS = {"minimize": "F2", "vary": "F1"}


def write_model(path, cells):
    """The slope of y on x through the origin, doubled where Term is "1 year"."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["x", "y", "Term", "Squared error", None, 1])
    for row in range(2, 10):
        formula = f'=(B{row}-$F$1*A{row}*IF(C{row}="1 year",2,1))^2'
        sheet.append([row, 3 * row * (1 + row % 2), ["None", "1 year"][row % 2], formula])
    for address, value in ({"F2": "=SUM(D2:D9)"} | cells).items():
        sheet[address] = value
    workbook.save(path)
    return path


def fit_slope(path, x, y, **options):
    data = pd.DataFrame({"x": x, "y": y, "Term": "1 year"})
    return sheetml.fit(path, data=data, **OPTIONS, **options).parameters["value"].item()


def test_label_that_looks_like_an_amount_stays_text(tmp_path):
    path = write_model(tmp_path / "m.xlsx", {})
    assert fit_slope(path, [1, 2, 5], [10, 20, 50]) == pytest.approx(5)


def test_wholly_empty_row_of_the_sheet_does_not_admit_missing_values(tmp_path):
    path = write_model(tmp_path / "m.xlsx", dict.fromkeys(["A5", "B5", "C5"]))
    assert fit_slope(path, [1, 2, 5], [10, None, 50]) == pytest.approx(5)


def test_typed_override_is_not_applied_to_a_new_row(tmp_path):
    path = write_model(tmp_path / "m.xlsx", {"D5": 0})
    x = [1, 2, 5, 7, 3, 9, 4, 8, 6]
    with pytest.raises(SheetmlError, match="D5 on Sheet would apply an old row's own value"):
        fit_slope(path, x, [6 * value for value in x])
    assert fit_slope(path, x, [6 * value for value in x], append=True) == pytest.approx(3)
