"""Least-squares models that are large in columns or in sheets, and not in rows."""

from sheetml.grid import format_column
from workbooks.builders.model_sheet import ModelBuilder, ModelSheet, SolverModel


def build_wide_model(sheet: ModelSheet, columns: int, rows: int = 1000) -> SolverModel:
    """A coefficient above each column of data."""
    last_column = format_column(columns + 1)
    observed, fitted, error = (format_column(columns + step) for step in (2, 3, 4))
    data = sheet.random.normal(size=(columns, rows)).round(3)
    sheet.write(f"B2:{last_column}2", 0, "variable")
    sheet.write("A2", f"=SUM({error}5:{error}{rows + 4})", "objective")
    table = {
        **{f"x{index + 1}": values for index, values in enumerate(data)},
        "y": sheet.random.normal(data.sum(axis=0)).round(3),
        "Fitted": f"=SUMPRODUCT($B$2:${last_column}$2,B5:{last_column}5)",
        "Squared error": f"=({observed}5-{fitted}5)^2",
    }
    sheet.write_table("B4", rows, table)
    return SolverModel("minimize", "A2", f"B2:{last_column}2")


def build_multi_sheet_model(sheet: ModelSheet, sheets: int, rows: int = 200) -> SolverModel:
    """One line through the data of every sheet."""
    sheet.write_labeled_values("A1", {"Intercept": 0, "Slope": 0}, "variable")
    sheet.write_labeled_values("A3", {"Sum of squares": f"=SUM(B6:B{sheets + 5})"}, "objective")
    names = [f"Store{index + 1}" for index in range(sheets)]
    sheet.write_labeled_values("A6", {name: f"=SUM({name}!C2:C{rows + 1})" for name in names})
    for name in names:
        data_sheet, x = sheet.workbook.add_worksheet(name), sheet.random.random(rows).round(3)
        errors = [f"=(B{row}-Model!$B$1-Model!$B$2*A{row})^2" for row in range(2, rows + 2)]
        data_sheet.write_column("A1", ["x", *x])
        data_sheet.write_column("B1", ["y", *sheet.random.normal(1 + 2 * x).round(3)])
        data_sheet.write_column("C1", ["Squared error", *errors])
    return SolverModel("minimize", "B3", "B1:B2")


LAYOUTS: dict[str, ModelBuilder] = {
    "wide": build_wide_model,
    "many-sheets": build_multi_sheet_model,
}
