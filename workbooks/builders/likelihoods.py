"""Models that are fitted by maximum likelihood."""

import numpy as np

from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_scorecard(sheet: ModelSheet, rows: int = 1200) -> SolverModel:
    random, last_row = sheet.random, rows + 5
    age = random.integers(19, 75, rows)
    income = np.round(random.lognormal(10.4, 0.5, rows), -2)
    utilization = np.round(random.beta(1.5, 2, rows), 2)
    log_odds = -1.4 - 0.03 * (age - 45) - 0.9 * (np.log(income) - 10.4) + 2.5 * (utilization - 0.4)
    sheet.write("B1:E1", ["Intercept", "Age", "Income", "Utilization"], "header")
    sheet.write("A2", "Coefficient", "label")
    sheet.write("B2:E2", 0, "variable")
    sheet.write_labeled_values("G2", {"Log-likelihood": "=SUM(M:M)"}, "objective")
    bins = [("B", [0, 28, 40, 55]), ("C", [0, 22000, 33000, 50000]), ("D", [0, 0.25, 0.45, 0.7])]
    lookups = {}
    for top, name, (column, edges) in zip(
        (5, 12, 19), ("Age", "Income", "Utilization"), bins, strict=True
    ):
        row, data = top + 1, f"${column}$6:${column}${last_row}"
        criteria = f'{data},">="&O{row},{data},"<"&P{row},$F$6:$F${last_row},1,$E$6:$E${last_row}'
        goods, bads = (
            f"SUM({count_column}${row}:{count_column}${top + 4})" for count_column in "QR"
        )
        sheet.write_table(
            f"O{top}",
            4,
            {
                f"{name} from": edges,
                "Below": [*edges[1:], 1e9],
                "Goods": f"=COUNTIFS({criteria},0)",
                "Bads": f"=COUNTIFS({criteria},1)",
                "WoE": f"=LN((Q{row}/{goods})/(R{row}/{bads}))",
            },
        )
        lookups[f"WoE {name}"] = f"=VLOOKUP({column}6,$O${row}:$S${top + 4},5,TRUE)"
    sheet.write_table(
        "A5",
        rows,
        {
            "Account": [f"A{n:05}" for n in range(1, rows + 1)],
            "Age": age,
            "Income": income,
            "Utilization": utilization,
            "Bad": (random.random(rows) < 1 / (1 + np.exp(-log_odds))) * 1,
            "Training": (random.random(rows) < 0.7) * 1,
            "": None,
            **lookups,
            "Log odds": "=$B$2+SUMPRODUCT($C$2:$E$2,H6:J6)",
            "P(bad)": "=1/(1+EXP(-K6))",
            "LL": "=F6*(E6*LN(L6)+(1-E6)*LN(1-L6))",
        },
    )
    return SolverModel("maximize", "H2", "B2:E2")


def build_retention(sheet: ModelSheet, years: int = 7) -> SolverModel:
    """The shifted beta-geometric model: each customer has a constant churn probability."""
    lifetimes = sheet.random.geometric(sheet.random.beta(0.8, 2.5, 1000))
    last_row = years + 2
    sheet.write("A1", "Retention of 1,000 customers", "title")
    sheet.write_table(
        "A2",
        years,
        {
            "Year": range(1, years + 1),
            "Lost": np.bincount(np.minimum(lifetimes, years + 1))[1:-1],
            "P(leave)": None,
            "P(stay)": "=1-SUM($C$3:C3)",
            "LL": "=B3*LN(C3)",
        },
    )
    sheet.write("C3", "=H3/(H3+H4)")
    sheet.write(f"C4:C{last_row}", "=C3*($H$4+A4-2)/($H$3+$H$4+A4-1)")
    sheet.write(f"A{last_row + 1}:B{last_row + 1}", ["Still here", f"=1000-SUM(B3:B{last_row})"])
    sheet.write(f"E{last_row + 1}", f"=B{last_row + 1}*LN(D{last_row})")
    sheet.write_labeled_values("G3", {"alpha": 1, "beta": 1}, "variable")
    sheet.write_labeled_values("G6", {"Log-likelihood": f"=SUM(E3:E{last_row + 1})"}, "objective")
    return SolverModel("maximize", "H6", "H3:H4", ["H3:H4>=0.0001"], non_negative=True)


def build_weibull(sheet: ModelSheet, rows: int = 200) -> SolverModel:
    lifetimes = 5000 * sheet.random.weibull(1.8, rows)
    # Spares that have never run have a density of 0, whose logarithm the IF does not take.
    censoring_times = sheet.random.uniform(1000, 7000, rows) * (sheet.random.random(rows) > 0.03)
    sheet.write("A1", "Pump lifetimes", "title")
    sheet.write_labeled_values("A3", {"Shape": 1, "Scale": 1000}, "variable")
    sheet.write_labeled_values("D3", {"Log-likelihood": f"=SUM(D7:D{rows + 6})"}, "objective")
    sheet.write_table(
        "A6",
        rows,
        {
            "Pump": [f"P-{n:03}" for n in range(1, rows + 1)],
            "Hours": np.ceil(np.minimum(lifetimes, censoring_times)),
            "State": np.where(lifetimes < censoring_times, "failed", "running"),
            "LL": '=IF(C7="failed",LN(WEIBULL(B7,$B$3,$B$4,FALSE)),'
            "LN(1-WEIBULL(B7,$B$3,$B$4,TRUE)))",
        },
    )
    return SolverModel("maximize", "E3", "B3:B4", non_negative=True)


def build_conjoint(sheet: ModelSheet, rows: int = 900) -> SolverModel:
    """Choices among three offers. Every brand has a coefficient, so none is the base level."""
    random, tasks = sheet.random, rows // 3
    brands = np.eye(3, dtype=int)[random.integers(3, size=rows)]
    price, warranty = random.choice([199, 249, 299, 349], rows), random.integers(1, 4, rows)
    utility = brands @ [0.6, 0.2, 0] - 0.012 * price + 0.35 * warranty + random.gumbel(size=rows)
    choices = utility.reshape(tasks, 3).argmax(axis=1)
    features = ["Alder", "Birch", "Cedar", "Price", "Warranty"]
    sheet.write_table(
        "A1",
        rows,
        {
            "Respondent": np.arange(rows) // 30 + 1,
            "Task": np.arange(rows) // 3 % 10 + 1,
            **dict(zip(features, [*brands.T, price, warranty], strict=True)),
            "Chosen": np.eye(3, dtype=int)[choices],
            "Utility": "=$P$2*C2+$P$3*D2+$P$4*E2+$P$5*F2+$P$6*G2",
            "Choice set": '="R"&A2&"T"&B2',
            "exp(Utility)": "=EXP(I2)",
            "Share": "=K2/SUMIF(J:J,J2,K:K)",
            "LL": "=H2*LN(L2)",
        },
    )
    sheet.write("P1", "Part-worth", "header")
    sheet.write_labeled_values("O2", dict.fromkeys(features, 0), "variable")
    sheet.write_labeled_values("O8", {"Log-likelihood": "=SUM(M:M)"}, "objective")
    return SolverModel("maximize", "P8", "P2:P6")
