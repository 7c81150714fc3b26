"""Linear models."""

import numpy as np

from sheetml.grid import format_column
from workbooks.builders.model_sheet import ModelSheet, SolverModel


def build_transport(sheet: ModelSheet, plants: int = 4, stores: int = 6) -> SolverModel:
    """The cheapest way to supply each store. Costs are on top, and shipments below them."""
    random = sheet.random
    demand = random.integers(20, 80, stores)
    capacity = np.ceil(1.2 * demand.sum() * random.dirichlet(np.full(plants, 8)))
    last_column, sent_column, capacity_column = (format_column(stores + n) for n in (1, 2, 3))
    top, bottom = plants + 7, 2 * plants + 6
    costs, shipments = f"B5:{last_column}{plants + 4}", f"B{top}:{last_column}{bottom}"
    sheet.write("A1", "Transport plan", "title")
    sheet.write_labeled_values(
        "A2", {"Total cost": f"=SUMPRODUCT({costs},{shipments})"}, "objective"
    )
    for row, corner in ((4, "Unit cost"), (top - 1, "Shipped")):
        sheet.write(
            f"A{row}:{last_column}{row}",
            [corner, *(f"Store {n + 1}" for n in range(stores))],
            "header",
        )
        sheet.write(
            f"A{row + 1}:A{row + plants}", [f"Plant {n + 1}" for n in range(plants)], "label"
        )
    sheet.write(costs, random.uniform(2, 20, (plants, stores)).round(2))
    sheet.write(shipments, 0, "variable")
    sheet.write_table(
        f"{sent_column}{top - 1}",
        plants,
        {"Sent": f"=SUM(B{top}:{last_column}{top})", "Capacity": capacity},
    )
    received_range, demand_range = (f"B{bottom + n}:{last_column}{bottom + n}" for n in (1, 2))
    sheet.write(f"A{bottom + 1}:A{bottom + 2}", ["Received", "Demand"], "label")
    sheet.write(received_range, f"=SUM(B{top}:B{bottom})")
    sheet.write(demand_range, demand)
    constraints = [
        f"{sent_column}{top}:{sent_column}{bottom}<={capacity_column}{top}:{capacity_column}{bottom}",
        f"{received_range}>={demand_range}",
    ]
    return SolverModel("minimize", "B2", shipments, constraints, non_negative=True)
