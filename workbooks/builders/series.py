"""Models in which each row depends on the previous one (a recurrence)."""

import numpy as np

from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_holt_winters(sheet: ModelSheet, months: int = 96) -> SolverModel:
    """Exponential smoothing with a trend and multiplicative seasons."""
    random, last_row, time = sheet.random, months + 7, np.arange(months)
    level = 200 + 1.5 * time + random.normal(0, 4, months).cumsum()
    sales = level * (1 + 0.25 * np.sin(time * np.pi / 6)) * random.lognormal(0, 0.02, months)
    sheet.write("A1", "Holt-Winters forecast", "title")
    sheet.write_labeled_values("A3", {"alpha": 0.5, "beta": 0.5, "gamma": 0.5}, "variable")
    sheet.write_labeled_values(
        "D3", {"RMSE": f"=SQRT(SUMSQ(G20:G{last_row})/COUNT(G20:G{last_row}))"}, "objective"
    )
    steps = dict.fromkeys(["Level", "Trend", "Season", "Forecast", "Error"])
    sheet.write_table("A7", months, {"Month": time + 1, "Sales": sales.round(), **steps})
    sheet.write("C19", "=AVERAGE(B8:B19)")
    sheet.write("D19", "=(AVERAGE(B20:B31)-C19)/12")
    sheet.write("E8:E19", "=B8/$C$19")
    sheet.write(f"C20:C{last_row}", "=$B$3*B20/E8+(1-$B$3)*(C19+D19)")
    sheet.write(f"D20:D{last_row}", "=$B$4*(C20-C19)+(1-$B$4)*D19")
    sheet.write(f"E20:E{last_row}", "=$B$5*B20/C20+(1-$B$5)*E8")
    sheet.write(f"F20:F{last_row}", "=(C19+D19)*E8")
    sheet.write(f"G20:G{last_row}", "=B20-F20")
    return SolverModel("minimize", "E3", "B3:B5", ["B3:B5<=1"], non_negative=True)


def build_marketing_mix(sheet: ModelSheet, weeks: int = 156) -> SolverModel:
    """Solver finds how long advertising carries over, and LINEST finds the rest."""
    random, last_row, channels = sheet.random, weeks + 6, ["TV", "Search", "Radio"]
    spend = np.round(random.gamma(2, 20, (weeks, 3)) * (random.random((weeks, 3)) < 0.6))
    adstock = spend.copy()
    for week in range(1, weeks):
        adstock[week] += adstock[week - 1] * [0.7, 0.2, 0.45]
    sheet.write("A1", "Marketing mix", "title")
    sheet.write("F2:H2", channels, "header")
    sheet.write("E3", "Carry-over", "label")
    sheet.write("F3:H3", 0.5, "variable")
    regression = f"LINEST($B$7:$B${last_row},$F$7:$H${last_row},TRUE,TRUE)"
    sheet.write_labeled_values("A3", {"Sum of squares": f"=INDEX({regression},5,2)"}, "objective")
    sheet.write_labeled_values("A4", {"R²": f"=INDEX({regression},3,1)"})
    sheet.write("E4", "Effect", "label")
    sheet.write("F4:H4", [f"=INDEX({regression},1,{column})" for column in (3, 2, 1)])
    sheet.write_table(
        "A6",
        weeks,
        {
            "Week": range(1, weeks + 1),
            "Sales": np.round(900 + adstock @ [1.5, 3, 1] + random.normal(0, 30, weeks)),
            **dict(zip(channels, spend.T, strict=True)),
            **dict.fromkeys(f"{channel} stock" for channel in channels),
        },
    )
    sheet.write("F7:H7", "=C7")
    sheet.write(f"F8:H{last_row}", "=C8+F$3*F7")
    return SolverModel("minimize", "B3", "F3:H3", ["F3:H3<=0.95"], non_negative=True)


def build_garch(sheet: ModelSheet, rows: int = 2500) -> SolverModel:
    """GARCH(1,1), typed as textbooks do: twice the log-likelihood, without its constant."""
    returns, variance, last_row = np.zeros(rows), 1e-4, rows + 7
    for day, shock in enumerate(sheet.random.normal(size=rows)):
        returns[day] = shock * variance**0.5
        variance = 2e-6 + 0.08 * returns[day] ** 2 + 0.9 * variance
    sheet.write("A1", "GARCH(1,1) volatility", "title")
    sheet.write_labeled_values("A3", {"omega": 1e-5, "alpha": 0.1, "beta": 0.8}, "variable")
    sheet.write_labeled_values("D3", {"Likelihood": f"=SUM(D8:D{last_row})"}, "objective")
    sheet.write_labeled_values(
        "D4", {"alpha + beta": "=B4+B5", "Long-run vol.": "=SQRT(252*B3/(1-E4))"}
    )
    sheet.write_table(
        "A7",
        rows,
        {
            "Day": range(1, rows + 1),
            "Return": returns.round(6),
            "Variance": None,
            "Term": "=-LN(C8)-B8^2/C8",
        },
    )
    sheet.write("C8", f"=VAR(B8:B{last_row})")
    sheet.write(f"C9:C{last_row}", "=$B$3+$B$4*B8^2+$B$5*C8")
    return SolverModel("maximize", "E3", "B3:B5", ["E4<=0.9999"], non_negative=True)
