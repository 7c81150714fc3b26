"""Problems that measure the optimizer rather than the reading and writing of a workbook."""

import numpy as np

from sheetml.grid import format_column
from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_control_model(sheet: ModelSheet, periods: int) -> SolverModel:
    """Ramsey's growth model, with consumption and capital as variables in every period."""
    last_row = periods + 5
    sheet.write_labeled_values("A2", {"Utility": f"=SUM(D6:D{last_row})"}, "objective")
    sheet.write("B5", 1)
    sheet.write(f"A6:A{last_row}", 0.95, "variable")
    sheet.write(f"B6:B{last_row}", 1, "variable")
    sheet.write(f"C6:C{last_row}", "=B6-B5-0.04*(B5^0.33-0.06*B5-A6)")
    sheet.write(f"D6:D{last_row}", "=0.04*0.9985^(ROW()-6)*LN(A6)")
    constraints = [f"C6:C{last_row}=0", f"A6:A{last_row}>=0.01", f"B6:B{last_row}>=1"]
    return SolverModel("maximize", "B2", f"A6:B{last_row}", constraints)


def build_tour_model(sheet: ModelSheet, cities: int) -> SolverModel:
    """A closed tour of random cities, whose distances are in E5 and the cells after it."""
    points = sheet.random.uniform(0, 1000, (cities, 2))
    distances = np.hypot(*(points[:, None] - points).T).round()
    last_row, last_column = cities + 4, format_column(cities + 4)
    sheet.write_labeled_values("A2", {"Distance": f"=SUM(B5:B{last_row})"}, "objective")
    sheet.write(f"A5:A{last_row}", np.arange(1, cities + 1), "variable")
    sheet.write(f"A{last_row + 1}", "=A5")
    sheet.write(f"B5:B{last_row}", f"=INDEX($E$5:${last_column}${last_row},A5,A6)")
    sheet.write(f"E5:{last_column}{last_row}", distances)
    return SolverModel("minimize", "B2", f"A5:A{last_row}", [f"A5:A{last_row}=different"])


def build_saturation_model(sheet: ModelSheet, rows: int) -> SolverModel:
    """An exponential approach to a plateau, on which restarts agree."""
    times = np.linspace(1, 40, rows)
    observed = sheet.random.normal(240 * (1 - np.exp(-0.06 * times)), 2).round(1)
    sheet.write_labeled_values("A1", {"Plateau": 500, "Rate": 0.01}, "variable")
    sheet.write_labeled_values("A3", {"Sum of squares": f"=SUM(C6:C{rows + 5})"}, "objective")
    errors = "=(B6-$B$1*(1-EXP(-$B$2*A6)))^2"
    sheet.write_table("A5", rows, {"Time": times, "Observed": observed, "Squared error": errors})
    return SolverModel("minimize", "B3", "B1:B2")


PROBLEMS = {
    "control": build_control_model,
    "tour": build_tour_model,
    "saturation": build_saturation_model,
}
