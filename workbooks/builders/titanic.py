"""The founding example: a logistic regression with nothing but formulas and Solver."""

from pathlib import Path

import numpy as np

from workbooks.builders.model_sheet import SHEET, ModelSheet, SolverModel

HEADERS = ["PassengerId", "Survived", "Pclass", "Age", "SibSp", "Parch", "Fare"]


def build_titanic(sheet: ModelSheet, rows: int = 0) -> SolverModel:
    """The 714 real passengers or, given `rows`, that many synthetic ones resampled from them."""
    data = np.loadtxt(Path(__file__).with_suffix(".csv"), delimiter=",", skiprows=1)
    if rows:
        data = _simulate_passengers(data, rows, sheet.random)
    last_row = len(data) + 5
    sheet.write("B1:G1", ["Intercept", *HEADERS[2:]], "header")
    sheet.write("A2", "Coefficient", "label")
    sheet.write("B2:G2", 0, "variable")
    sheet.write("L1", "Sum of LL", "header")
    sheet.write("L2", f"=SUM(L6:L{last_row})", "objective")
    sheet.write("N1", "Accuracy", "header")
    sheet.write("N2", f"=AVERAGE(N6:N{last_row})")
    sheet.write_table("A5", len(data), dict(zip(HEADERS, data.T, strict=True)))
    steps = {
        "f(X)": "=$B$2+$C$2*C6+$D$2*D6+$E$2*E6+$F$2*F6+$G$2*G6",
        "P(1)": "=EXP(I6)/(1+EXP(I6))",
        "P(1 or 0)": "=J6^B6*(1-J6)^(1-B6)",
        "LL": "=LOG(K6)",
        "predict": "=IF(J6>=0.5,1,0)",
        "accurate": "=IF(M6=B6,1,0)",
    }
    sheet.write_table("I5", len(data), steps)
    sheet.worksheet.set_column("H:H", 3)
    sheet.worksheet.freeze_panes(5, 0)
    _add_chart(sheet, min(last_row, 1005))
    return SolverModel("maximize", "L2", "B2:G2")


def _simulate_passengers(real: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    data = real[random.integers(len(real), size=rows)]
    data[:, 0] = np.arange(1, rows + 1)
    data[:, 3] = np.round(data[:, 3] * random.uniform(0.9, 1.1, rows), 1)
    data[:, 6] = np.round(data[:, 6] * random.uniform(0.9, 1.1, rows), 4)
    odds = np.exp(3.4 + data[:, 2:] @ [-1.15, -0.045, -0.29, 0.25, 0.003])
    data[:, 1] = random.random(rows) < odds / (1 + odds)
    return data


def _add_chart(sheet: ModelSheet, last_row: int) -> None:
    chart = sheet.workbook.add_chart({"type": "scatter"})
    for column, colour in (("B", "#7F7F7F"), ("J", "#2F75B5")):
        marker_format = {"fill": {"color": colour}, "border": {"none": True}}
        chart.add_series(
            {
                "name": f"={SHEET}!${column}$5",
                "categories": f"={SHEET}!$I$6:$I${last_row}",
                "values": f"={SHEET}!${column}$6:${column}${last_row}",
                "marker": {"type": "circle", "size": 4, **marker_format},
            }
        )
    chart.set_title({"name": "Survived and P(1) against f(X)"})
    chart.set_x_axis({"name": "f(X)"})
    chart.set_y_axis({"min": 0, "max": 1, "label_position": "low"})
    chart.set_legend({"position": "bottom"})
    sheet.worksheet.insert_chart("P6", chart, {"x_scale": 1.2, "y_scale": 1.2})
