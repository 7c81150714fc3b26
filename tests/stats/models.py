"""One small data set, and regressions on it as in-memory sheets.

The coefficients are in A1:C1 and the objective in H1. From row 3, A is observed, B and C are
features, D is a weight or a number of trials, and E is the linear predictor.
"""

import numpy as np

from sheetml import stats
from sheetml.engine import parse_areas
from sheetml.optimize import SolveOptions, solve
from tests.optimize.fitting import build_problem

ROW_COUNT = 80
_rng = np.random.default_rng(7)
FEATURES = _rng.normal(size=(ROW_COUNT, 2))
X = np.column_stack([np.ones(ROW_COUNT), FEATURES])
_linear_predictor = X @ [0.4, 0.9, -0.6]
WEIGHTS = _rng.integers(1, 6, ROW_COUNT) * 1.0
CONTINUOUS = _linear_predictor + _rng.normal(size=ROW_COUNT) * (1 + np.abs(FEATURES[:, 0]) / 2)
BINARY = (_rng.random(ROW_COUNT) < 1 / (1 + np.exp(-_linear_predictor))) * 1.0
COUNTS = _rng.poisson(np.exp(_linear_predictor)) * 1.0
TRIALS = WEIGHTS * 4
SUCCESSES = _rng.binomial(TRIALS.astype(int), 1 / (1 + np.exp(-_linear_predictor))) * 1.0


def build_regression_cells(observed, objective, *steps, weights=WEIGHTS, features=FEATURES):
    """`steps` are the formulas of F3, G3 and so on. In the objective, `@F` is all of column F."""
    last_row = len(observed) + 2
    for letter in "ABCDEFGHI":
        objective = objective.replace(f"@{letter}", f"{letter}3:{letter}{last_row}")
    return {
        "A1:C1": 0,
        "H1": objective,
        f"A3:A{last_row}": list(observed),
        f"B3:C{last_row}": features,
        f"D3:D{last_row}": weights,
        f"E3:E{last_row}": "=$A$1+$B$1*B3+$C$1*C3",
        **{
            f"{column}3:{column}{last_row}": step
            for column, step in zip("FGHI", steps, strict=False)
        },
    }


def fit_with_statistics(
    cells, sense="minimize", *constraints, vary="A1:C1", solve_options=None, split=None, **keywords
):
    """Fit H1 and compute its statistics. `keywords` are those of `StatisticsOptions`."""
    calculator, problem = build_problem(cells, f"{sense} H1", vary, *constraints)
    solution = solve(calculator, problem, solve_options or SolveOptions())
    calculator.calculate()
    options = stats.StatisticsOptions(**keywords)

    def resolve(reference):
        return parse_areas(calculator.workbook, reference, "S")

    request = stats.StatisticsRequest(
        options,
        cluster_area=resolve(options.cluster_by)[0] if options.cluster_by else None,
        interval_areas=[area for text in options.interval for area in resolve(text)],
        split=split,
    )
    return stats.compute_statistics(calculator, solution, request)


def get_standard_errors(statistics):
    return [estimate.std_error for estimate in statistics.estimates]
