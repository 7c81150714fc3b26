"""Many dose-response curves: one small workbook, and a CSV file with a group for each compound."""

from pathlib import Path

import numpy as np

from benchmarks.files import GENERATED_DIRECTORY
from workbooks.builders import build_workbook
from workbooks.builders.model_sheet import ModelSheet, SolverModel

_DOSES = (10.0 ** np.linspace(-2, 2.5, 10)).round(4)


def _build_curve_model(sheet: ModelSheet) -> SolverModel:
    sheet.write_labeled_values("A1", {"Bottom": 0, "Top": 100, "LogEC50": 0, "Hill": 1}, "variable")
    sheet.write_labeled_values("D1", {"Sum of squares": "=SUM(D7:D16)"}, "objective")
    columns = {
        "Dose": _DOSES,
        "Response": (100 * _DOSES / (1 + _DOSES)).round(),
        "Fitted": "=$B$1+($B$2-$B$1)/(1+10^(($B$3-LOG10(A7))*$B$4))",
        "Squared error": "=(B7-C7)^2",
    }
    sheet.write_table("A6", len(_DOSES), columns)
    return SolverModel("minimize", "E1", "B1:B4")


def build_curve_workbook() -> Path:
    if not (path := GENERATED_DIRECTORY / "curve.xlsx").exists():
        GENERATED_DIRECTORY.mkdir(exist_ok=True)
        build_workbook(_build_curve_model, path)
    return path


def write_compound_data(compound_count: int) -> Path:
    random, path = np.random.default_rng(0), GENERATED_DIRECTORY / f"compounds-{compound_count}.csv"
    low, high = [0, 85, -0.5, 0.8], [15, 110, 1, 1.6]
    bottom, top, log_ec50, hill = random.uniform(low, high, (compound_count, 4)).T[:, :, None]
    responses = random.normal(bottom + (top - bottom) / (1 + (10**log_ec50 / _DOSES) ** hill), 2)
    lines = (
        f"C{compound_index + 1},{_DOSES[dose_index]},{value:.1f}"
        for (compound_index, dose_index), value in np.ndenumerate(responses)
    )
    GENERATED_DIRECTORY.mkdir(exist_ok=True)
    path.write_text("\n".join(["Compound,Dose,Response", *lines]))
    return path
