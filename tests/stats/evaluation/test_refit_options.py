"""The refits of a validation are solved with the options of the fit itself."""

from dataclasses import replace

from sheetml import optimize
from sheetml.grid import Cell
from sheetml.optimize import Method, SolveOptions
from sheetml.stats.evaluation import cross_validation, fold_fit
from tests.optimize.fitting import build_problem
from tests.stats.models import CONTINUOUS, build_regression_cells


def test_every_refit_of_a_grid_search_uses_the_solve_options(monkeypatch):
    options = SolveOptions(Method.L_BFGS_B, restarts=0, gap=0.1, time_limit=500, verbose=True)
    received = []

    def record_options(calculator, problem, refit_options):
        received.append(replace(refit_options, seed=0))
        return optimize.solve(calculator, problem, refit_options)

    for module in (fold_fit, cross_validation):
        monkeypatch.setattr(module, "solve", record_options)
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+K1*SUMSQ(B1:C1)") | {"K1": 1}
    split = cross_validation.ValidationSplit(fold_count=2, solve_options=options)
    calculator, problem = build_problem(cells, "minimize H1", "A1:C1")
    cross_validation.run_grid_search(
        calculator, problem, Cell("S", 1, 11), [1.0, 2.0], split, None, None
    )
    assert received == [replace(options, verbose=False)] * 5
