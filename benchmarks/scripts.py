"""What each peer's user would write. Each runs as a process, and imports only what it needs."""

import json
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

# A range of the sheet Model: top, left, bottom, right.
RangeBounds = list[int]
Objective = Callable[[list[float]], Any]


def _create_formualizer_objective(
    path: str, variables: list[RangeBounds], objective: RangeBounds
) -> Objective:
    from formualizer import Workbook, WorkbookMode

    book = Workbook.from_path(path, mode=WorkbookMode.Ephemeral)

    def evaluate(x: list[float]) -> Any:
        remaining_values = iter(x)
        for top, left, bottom, right in variables:
            rows = [
                [next(remaining_values) for _ in range(left, right + 1)]
                for _ in range(top, bottom + 1)
            ]
            book.set_values("Model", top, left, rows)
        book.evaluate_all()
        return book.get_value("Model", *objective[:2])

    return evaluate


def _create_sheetml_objective(
    path: str, variables: list[RangeBounds], objective: RangeBounds
) -> Objective:
    import sheetml
    from sheetml.grid import Area

    book = sheetml.load(path)
    areas, objective_address = (
        [Area("Model", *edges) for edges in variables],
        str(Area("Model", *objective)),
    )

    def evaluate(x: list[float]) -> Any:
        for area in areas:
            book[str(area)], x = x[: area.size], x[area.size :]
        return book[objective_address]

    return evaluate


ENGINES = {"formualizer": _create_formualizer_objective, "sheetml": _create_sheetml_objective}


def fit_with_scipy(
    engine: str,
    start: list[float],
    sign: int,
    bounded: bool,
    max_evaluations: int = 10**9,
    **model: Any,
) -> dict[str, Any]:
    """Run scipy's BFGS, or L-BFGS-B for non-negative variables, with finite differences.

    It stops after the iteration in which it passes `max_evaluations` evaluations.
    """
    import numpy as np
    from scipy.optimize import minimize

    evaluate, scale = ENGINES[engine](**model), np.where(start, np.abs(start), 1)

    objective_values = []

    def compute_loss(x: Any) -> float:
        objective_values.append(evaluate((x * scale).tolist()))
        return sign * objective_values[-1] if isinstance(objective_values[-1], float) else 1e12

    def stop_at_limit(_: Any) -> None:
        if len(objective_values) > max_evaluations:
            raise StopIteration

    bounds = [(1e-6, None)] * len(start) if bounded else None
    method = "L-BFGS-B" if bounded else "BFGS"
    optimum = minimize(
        compute_loss, start / scale, method=method, bounds=bounds, callback=stop_at_limit
    )
    return {"objective": sign * optimum.fun, "evaluations": len(objective_values)}


def calculate_with_formualizer(path: str, row: int) -> dict[str, Any]:
    """Calculate a workbook with formualizer, and read one cell of column B."""
    return {"value": _create_formualizer_objective(path, [], [row, 2])([])}


def measure_steps(engine: str, start: list[float], **model: Any) -> dict[str, Any]:
    """Measure the median time to set the variables and read the objective."""
    evaluate, times = ENGINES[engine](**model), list[float]()
    evaluate(start)
    while len(times) < 25 and sum(times) < 2:
        x_trial = [x + 1e-4 * (len(times) + 1) * (abs(x) or 1) for x in start]
        start_time = perf_counter()
        value = evaluate(x_trial)
        times.append(perf_counter() - start_time)
        assert isinstance(value, float), value
    return {"step": sorted(times)[len(times) // 2], "stepping": sum(times)}


def calculate_with_ironcalc(path: str, output: str) -> dict[str, Any]:
    from pathlib import Path

    import ironcalc

    model = ironcalc.load_from_xlsx(path)
    model.evaluate()
    Path(output).unlink(missing_ok=True)
    model.save_to_xlsx(output)
    return {}


def import_scipy_optimize() -> dict[str, Any]:
    import scipy.optimize  # noqa: F401

    return {}


def solve_transport(path: str, plants: int, stores: int) -> dict[str, Any]:
    """Read the transport workbook's numbers, and pass its matrices directly to HiGHS."""
    import highspy
    import numpy as np

    import sheetml
    from sheetml.grid import Area

    workbook = sheetml.load(path).workbook

    def read_numbers(*edges: int) -> Any:
        return workbook.read(Area("Model", *edges)).numbers.ravel()

    size, end = plants * stores, 2 * plants + 6
    capacity = read_numbers(plants + 7, stores + 3, end, stores + 3)
    demand = read_numbers(end + 2, 2, end + 2, stores + 1)
    solver = highspy.Highs()
    solver.silent()
    lower = np.concatenate([np.full(plants, -np.inf), demand])
    upper = np.concatenate([capacity, np.full(stores, np.inf)])
    solver.addRows(plants + stores, lower, upper, 0, [], [], [])
    rows = (np.indices((plants, stores)).reshape(2, -1).T + np.array([0, plants])).ravel()
    bounds = np.zeros(size), np.full(size, np.inf)
    costs = read_numbers(5, 2, plants + 4, stores + 1)
    solver.addCols(size, costs, *bounds, 2 * size, 2 * np.arange(size), rows, np.ones(2 * size))
    solver.run()
    return {"objective": solver.getObjectiveValue()}


def fit_curves(path: str, output: str) -> dict[str, Any]:
    """Fit each group with `curve_fit`, from the same start values, with standard errors."""
    import numpy as np
    import pandas as pd
    from scipy.optimize import curve_fit

    def compute_response(dose: Any, bottom: float, top: float, log_ec50: float, hill: float) -> Any:
        return bottom + (top - bottom) / (1 + 10 ** ((log_ec50 - np.log10(dose)) * hill))

    rows = []
    for name, group in pd.read_csv(path).groupby("Compound", sort=False):
        dose, response = group["Dose"].to_numpy(), group["Response"].to_numpy()
        values, covariance = curve_fit(compute_response, dose, response, [0, 100, 0, 1])
        squares = ((response - compute_response(dose, *values)) ** 2).sum()
        rows.append([name, squares, *values, *np.sqrt(np.diag(covariance))])
    pd.DataFrame(rows).to_csv(output)
    return {"objective": sum(row[1] for row in rows)}


def write_logit_workbook(path: str, output: str) -> dict[str, Any]:
    """Fit with statsmodels, and write 20 columns of data and logistic steps as plain values."""
    import numpy as np
    import pandas as pd
    import statsmodels.api as sm

    data = pd.read_csv(path)
    inputs, y = data.drop(columns=["Id", "Survived"]), data["Survived"]
    features = pd.get_dummies(inputs, drop_first=True, dtype=float)
    fitted = sm.Logit(y, sm.add_constant(features)).fit(disp=0)
    f, p = fitted.fittedvalues, fitted.predict()
    steps = {"y": y, "f(X)": f, "P(1)": p, "LL": y * f - np.logaddexp(0, f)}
    steps |= {"Prediction": 1 * (p >= 0.5), "Right": 1 * ((p >= 0.5) == y)}
    case_columns = data[["Id"]].assign(Train=1, Weight=1, Survived=y)
    columns = pd.concat([case_columns, inputs, features, features, pd.DataFrame(steps)], axis=1)
    columns.to_excel(output, index=False, engine="openpyxl")
    return {"objective": -fitted.llf}


def fit_kernel_svm(path: str) -> dict[str, Any]:
    import pandas as pd
    from sklearn.preprocessing import scale
    from sklearn.svm import SVC

    data = pd.read_csv(path)
    inputs = pd.get_dummies(data.drop(columns=["Id", "Survived"]), drop_first=True, dtype=float)
    fitted = SVC().fit(scale(inputs), data["Survived"])
    signed = fitted.dual_coef_[0]
    sums = fitted.decision_function(fitted.support_vectors_) - fitted.intercept_
    return {"objective": abs(signed).sum() - signed @ sums / 2}


def run_bootstrap(path: str, draws: int) -> dict[str, float]:
    import numpy as np
    import pandas as pd
    import statsmodels.api as sm

    data = pd.read_excel(path, header=4, usecols="B:G", engine="openpyxl").to_numpy(float)
    survived, features = data[:, 0], sm.add_constant(data[:, 1:])
    random, start_time = np.random.default_rng(0), perf_counter()
    for rows in random.integers(len(data), size=(draws, len(data))):
        sm.Logit(survived[rows], features[rows]).fit(disp=0)
    return {"loop": perf_counter() - start_time}


def call_api(command: str, arguments: list[str], options: dict[str, Any]) -> dict[str, Any]:
    import sheetml

    getattr(sheetml, command)(*arguments, **options)
    return {}


def solve_tour(path: str) -> dict[str, Any]:
    """Find the shortest tour by an integer program to which subtour cuts are added."""
    import numpy as np
    from openpyxl import load_workbook
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse.csgraph import connected_components

    rows = load_workbook(path)["Model"].iter_rows(min_row=5, min_col=5, values_only=True)
    distances = np.array([row for row in rows if row[0] is not None], float)
    cities, (first, second) = np.arange(len(distances)), np.triu_indices(len(distances), 1)
    degrees = (first == cities[:, None]) * 1.0 + (second == cities[:, None])
    constraints = [LinearConstraint(degrees, 2, 2)]
    while True:
        costs = distances[first, second]
        result = milp(
            costs, constraints=constraints, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}
        )
        edges = np.zeros(distances.shape)
        edges[first, second] = result.x.round()
        count, labels = connected_components(edges, directed=False)
        if count == 1:
            return {"objective": result.fun}
        for label in range(count):
            is_cut = (labels[first] == label) != (labels[second] == label)
            constraints.append(LinearConstraint(is_cut * 1.0, 2))


def describe_problem(path: str) -> dict[str, Any]:
    """Describe a workbook's saved problem as the arguments of `fit_with_scipy`."""
    import sheetml
    from sheetml.optimize import SavedModel

    workbook = sheetml.load(path).workbook
    saved = SavedModel(workbook, "Model")
    objective, sense, _ = saved.read_objective()
    assert objective
    return {
        "variables": [area[1:] for area in saved.read_variables()],
        "objective": objective[1:],
        "start": [x for area in saved.read_variables() for x in workbook.read(area).to_scalars()],
        "sign": -1 if sense == "maximize" else 1,
        "bounded": saved.read_non_negative(),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
