"""Hand-built sheets for the tests of `predict`, typed cell by cell as a user would."""

import numpy as np
import pandas as pd
from openpyxl.formula.translate import Translator
from openpyxl.utils import get_column_letter

import sheetml
from tests.workbook_files import write_workbook

_generator = np.random.default_rng(3)
_x = _generator.uniform(1, 9, 40).round(9)
_z = _generator.normal(size=40).round(9)
TRAINING = pd.DataFrame(
    {
        "x": _x,
        "z": _z,
        "y": (2 + 0.5 * _x - _z + _generator.normal(0, 0.4, 40)).round(9),
    }
)
NEW = pd.DataFrame({"z": [0.3, -1.0, 4.0], "x": [2.0, 5.5, 12.0]})


def build_cells(frame, formulas, objective, starts=(0, 0, 0), cells=None):
    """The data start in A2 under their headers, and `formulas` follow them, by header.

    The coefficients are in P1, P2 and so on, and the objective in Q1. `{last}` is the last row.
    """
    last_row = len(frame) + 1
    sheet = {"Q1": objective.format(last=last_row), **(cells or {})}
    for row, start in enumerate(starts, 1):
        sheet |= {f"O{row}": f"b{row - 1}", f"P{row}": start}
    for index, header in enumerate([*frame, *formulas], 1):
        letter = get_column_letter(index)
        sheet[f"{letter}1"] = header
        for row in range(2, last_row + 1):
            address = f"{letter}{row}"
            if header in formulas:
                formula = Translator(formulas[header].format(last=last_row), f"{letter}2")
                sheet[address] = formula.translate_formula(address)
            else:
                sheet[address] = frame[header].iloc[row - 2 : row - 1].item()
    return sheet | (cells or {})


def write_model(path, cells, coefficient_count=3, maximizes=False):
    model = {
        "opt": "{}!$Q$1",
        "adj": f"{{}}!$P$1:$P${coefficient_count}",
        "typ": "1" if maximizes else "2",
        "neg": "2",
    }
    return write_workbook(path, {"S": cells}, {"S": model})


def fit_sheet(directory, frame, formulas, objective, starts=(0, 0, 0), cells=None, maximizes=False):
    """Fit the sheet of `build_cells`, and return the result, whose `output` is the fitted file."""
    sheet = build_cells(frame, formulas, objective, starts, cells)
    path = write_model(directory / "model.xlsx", sheet, len(starts), maximizes)
    return sheetml.fit(path, output=directory / "fitted.xlsx", restarts=0)


def fit_regression(directory):
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*B2", "Squared": "=(C2-D2)^2"}
    return fit_sheet(directory, TRAINING, formulas, "=SUM(E2:E{last})")


def get_coefficients(result):
    return result.parameters["value"].to_numpy(float)
