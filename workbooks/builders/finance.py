"""Models for what-if analysis."""

import numpy as np

from sheetml.grid import format_column
from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_portfolio(sheet: ModelSheet) -> SolverModel:
    """Markowitz's portfolio of least variance for a target return, with synthetic assets."""
    assets = ["Bonds", "Property", "Large caps", "Small caps", "Emerging"]
    volatilities = np.array([0.05, 0.12, 0.16, 0.22, 0.26])
    loadings = np.array([0.1, 0.5, 0.9, 0.8, 0.7])
    correlations = np.outer(loadings, loadings)
    np.fill_diagonal(correlations, 1)
    sheet.write("A1", "Portfolio of least risk", "title")
    sheet.write_labeled_values(
        "A3", {"Target": 0.06, "Return": "=SUMPRODUCT(B8:B12,C8:C12)"}, "percent"
    )
    sheet.write_labeled_values("A5", {"Risk": "=SQRT(E3)"}, "percent")
    sheet.write_labeled_values("D3", {"Variance": "=SUMPRODUCT(B8:B12,I8:I12)"}, "objective")
    sheet.write_labeled_values("D4", {"Invested": "=SUM(B8:B12)"}, "percent")
    sheet.write("D6", "Covariance", "label")
    sheet.write("A7:I7", ["Asset", "Weight", "Mean return", *assets, "With portfolio"], "header")
    sheet.write("A8:A12", assets)
    sheet.write("B8:B12", 0.2, "variable")
    sheet.write("C8:C12", [0.03, 0.055, 0.075, 0.09, 0.10], "percent")
    sheet.write("D8:H12", (correlations * np.outer(volatilities, volatilities)).round(5))
    sheet.write("I8:I12", "=SUMPRODUCT(MMULT(D8:H8,$B$8:$B$12))")
    sheet.define_names({"Target": "B3", "Risk": "B5"})
    return SolverModel("minimize", "E3", "B8:B12", ["E4=1", "B4>=B3"], non_negative=True)


def build_project(sheet: ModelSheet, years: int = 8) -> SolverModel:
    """The net present value of a new product. Solver finds the price at which it breaks even."""
    inputs = {
        "Investment": 900_000,
        "Units": 12_000,
        "Growth": 0.08,
        "Price": 42,
        "Cost": 21,
        "Overhead": 60_000,
        "Tax": 0.25,
        "Discount": 0.09,
    }
    last_column = format_column(years + 1)
    sheet.write("A1", "A new product", "title")
    sheet.write_labeled_values("A3", inputs)
    sheet.write("B6", inputs["Price"], "variable")
    sheet.write_labeled_values("D3", {"NPV": f"=NPV(B10,B16:{last_column}16)-B3"}, "amount")
    sheet.write_labeled_values("D4", {"Loss": "=E3<0"})
    sheet.write(f"A12:{last_column}12", ["Year", *range(1, years + 1)], "header")
    formulas = {
        "Units sold": "=$B$4*(1+$B$5)^(B12-1)",
        "Profit": "=B13*($B$6-$B$7)-$B$8",
        "Tax paid": f"=$B$9*MAX(0,B14-$B$3/COUNT($B$12:${last_column}$12))",
        "Cash flow": "=B14-B15",
    }
    for row, (label, formula) in enumerate(formulas.items(), 13):
        sheet.write(f"A{row}", label, "label")
        sheet.write(f"B{row}:{last_column}{row}", formula, "amount")
    sheet.define_names({name: f"B{row}" for row, name in enumerate(inputs, 3)})
    sheet.define_names({"NPV": "E3", "Loss": "E4"})
    return SolverModel("reach", "E3", "B6")
