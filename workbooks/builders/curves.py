"""Models that are fitted by least squares."""

import numpy as np

from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_dose_response(sheet: ModelSheet, plates: int = 200) -> SolverModel:
    """A four-parameter logistic curve for each plate."""
    random, doses = sheet.random, 10.0 ** np.linspace(-2, 2.5, 10)
    names, rows, last_row = [f"Plate {n}" for n in range(1, plates + 1)], plates * 10, plates + 4
    low, high = [0, 85, -0.5, 0.8], [15, 110, 1, 1.6]
    bottom, top, log_ec50, hill = random.uniform(low, high, (plates, 4)).T[:, :, None]
    response = bottom + (top - bottom) / (1 + (10**log_ec50 / doses) ** hill)
    sheet.write("A1", "Dose-response by plate", "title")
    sheet.write_labeled_values("A2", {"Sum of squares": f"=SUM(F5:F{rows + 4})"}, "objective")
    bottom_lookup, top_lookup, log_ec50_lookup, hill_lookup = (
        f"INDEX(${column}$5:${column}${last_row},D5)" for column in "IJKL"
    )
    sheet.write_table(
        "A4",
        rows,
        {
            "Plate": np.repeat(names, 10),
            "Dose": np.tile(doses.round(4), plates),
            "Response": np.round(response + random.normal(0, 2, response.shape), 1),
            "Plate row": f"=MATCH(A5,$H$5:$H${last_row},0)",
            "Fitted": f"={bottom_lookup}+({top_lookup}-{bottom_lookup})"
            f"/(1+10^(({log_ec50_lookup}-LOG10(B5))*{hill_lookup}))",
            "Squared error": "=(C5-E5)^2",
        },
    )
    sheet.write_table(
        "H4", plates, {"Plate": names, **dict.fromkeys(["Bottom", "Top", "LogEC50", "Hill"])}
    )
    sheet.write(f"I5:L{last_row}", [0, 100, 0, 1] * plates, "variable")
    sheet.write_table("M4", plates, {"EC50": "=10^K5"})
    return SolverModel("minimize", "B2", f"I5:L{last_row}")


def build_yield_curve(sheet: ModelSheet, dates: int = 250) -> SolverModel:
    """A Nelson-Siegel curve for each date."""
    random, last_row = sheet.random, dates + 5
    years = np.array([0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30])
    walk = random.normal(0, [0.03, 0.05, 0.12, 0.03], (dates, 4)).cumsum(axis=0)
    level, short_term, curvature, decay = (walk + np.array([4.5, -2, 1, 0.6])).T[:, :, None]
    scaled = years / np.exp(decay)
    loading = (1 - np.exp(-scaled)) / scaled
    yields = level + short_term * loading + curvature * (loading - np.exp(-scaled))
    sheet.write("A1", "Yield curve by date", "title")
    sheet.write_labeled_values("A2", {"Sum of squares": f"=SUM(AB6:AB{last_row})"}, "objective")
    sheet.write("B4", "Yield in %, by years to maturity", "label")
    sheet.write("R4", "Fitted", "label")
    sheet.write("A5:K5", ["Date", *years], "header")
    sheet.write(
        f"A6:A{last_row}", 45293 + np.arange(dates) // 5 * 7 + np.arange(dates) % 5 - 1, "date"
    )
    sheet.write(f"B6:K{last_row}", np.round(yields + random.normal(0, 0.02, yields.shape), 3))
    sheet.write("M5:P5", ["Level", "Slope", "Hump", "Decay"], "header")
    sheet.write(f"M6:P{last_row}", [4, -1, 0, 2] * dates, "variable")
    sheet.write("R5:AA5", "=B5", "header")
    sheet.write(f"R6:AA{last_row}", "=$M6+($N6+$O6)*(1-EXP(-R$5/$P6))/(R$5/$P6)-$O6*EXP(-R$5/$P6)")
    sheet.write_table("AB5", dates, {"Squared error": "=SUMXMY2(B6:K6,R6:AA6)"})
    return SolverModel(
        "minimize", "B2", f"M6:P{last_row}", [f"P6:P{last_row}>=0.2", f"P6:P{last_row}<=10"]
    )


def build_bass(sheet: ModelSheet, quarters: int = 24) -> SolverModel:
    """The spread of a new product, by innovators and imitators."""
    decay = np.exp(-0.272 * np.arange(quarters + 1))
    sales = np.diff(1.3e6 * (1 - decay) / (1 + 0.26 / 0.012 * decay))
    sheet.write("A1", "Bass diffusion", "title")
    sheet.write_labeled_values(
        "A3", {"Market": 1e6, "Innovation": 0.01, "Imitation": 0.1}, "variable"
    )
    sheet.write_labeled_values("D3", {"Sum of squares": f"=SUM(E9:E{quarters + 8})"}, "objective")
    sheet.write_table(
        "A8",
        quarters,
        {
            "Quarter": range(1, quarters + 1),
            "Sales": np.round(sales * sheet.random.lognormal(0, 0.05, quarters)),
            "Share adopted": "=(1-EXP(-($B$4+$B$5)*A9))/(1+$B$5/$B$4*EXP(-($B$4+$B$5)*A9))",
            "Fitted": None,
            "Squared error": "=(B9-D9)^2",
        },
    )
    sheet.write("D9", "=$B$3*C9")
    sheet.write(f"D10:D{quarters + 8}", "=$B$3*(C10-C9)")
    return SolverModel("minimize", "E3", "B3:B5", non_negative=True)


def build_ratings(sheet: ModelSheet, teams: int = 20, games: int = 380) -> SolverModel:
    """A rating for each team, so that their differences predict the winning margins."""
    random, last_row = sheet.random, teams + 6
    table = f"$A$7:$B${last_row}"
    names = np.array([f"Team {n:03}" for n in range(1, teams + 1)])
    strength, home_teams = random.normal(0, 6, teams), random.integers(teams, size=games)
    away_teams = (home_teams + random.integers(1, teams, games)) % teams
    sheet.write("A1", "Team ratings", "title")
    sheet.write_labeled_values("A3", {"Home edge": 0}, "variable")
    sheet.write_labeled_values("A4", {"Mean rating": f"=AVERAGE(B7:B{last_row})"})
    sheet.write_labeled_values("D3", {"Sum of squares": f"=SUM(I7:I{games + 6})"}, "objective")
    sheet.write_table("A6", teams, {"Team": names, "Rating": None})
    sheet.write(f"B7:B{last_row}", 0, "variable")
    sheet.write_table(
        "D6",
        games,
        {
            "Game no": range(1, games + 1),
            "Home": names[home_teams],
            "Away": names[away_teams],
            "Margin": np.round(
                3 + strength[home_teams] - strength[away_teams] + random.normal(0, 10, games)
            ),
            "Forecast": f"=$B$3+VLOOKUP(E7,{table},2,FALSE)-VLOOKUP(F7,{table},2,FALSE)",
            "Squared error": "=(G7-H7)^2",
        },
    )
    return SolverModel("minimize", "E3", f"B3,B7:B{last_row}", ["B4=0"])
