"""CVaR and cardinality limits, against Rockafellar and Uryasev's program and every subset."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog, minimize

from sheetml.autodiff import Evaluation, build_gradient
from sheetml.optimize import TracedProblem
from tests.optimize.fitting import build_problem, get_values, solve_cells

GENERATOR = np.random.default_rng(3)
RETURNS = GENERATOR.normal(0, 0.02, (60, 1)) + GENERATOR.normal(0.01, 0.05, (60, 7))
MEANS, COVARIANCE = RETURNS.mean(axis=0), np.cov(RETURNS.T)
CELLS = {
    "A1:G1": 1 / 7,
    "A11:G70": RETURNS,
    "A81:G87": COVARIANCE,
    "H11:H70": "=SUMPRODUCT($A$1:$G$1,A11:G11)",
    "I11:I70": "=-H11",
    "H1": "=SUM(A1:G1)",
    "H2": "=SUM(A2:G2)",
    "H3": '=COUNTIF(A1:G1,">0")',
    "H4": "=AVERAGE(H11:H70)",
    "K1:K3": "=SMALL($H$11:$H$99,ROW())",
}
CVAR_FORMULAS = [
    "{=-AVERAGE(SMALL(H11:H70,ROW(1:3)))}",
    "=SUMPRODUCT(LARGE(I11:I70,{1,2,3}))/3",
    "=-AVERAGE(K1:K3)",
    "=-(SMALL(H11:H99,1)+SMALL(H11:H99,2)+LARGE(H11:H99,58))/3",
]
STDEV_FORMULAS = ["=STDEV(H11:H70)", "{=SQRT(SUMPRODUCT(MMULT(A1:G1,A81:G87),A1:G1))}"]
CARDINALITY_MODELS = [
    ("A1:G1", "H3<=3"),
    ("A1:G2", "H2<=3", "A2:G2=bin", "A1:G1<=A2:G2"),
]


def fit_portfolio(formula, goal, vary, *constraints, **options):
    cells = CELLS | {"J1": formula}
    return solve_cells(cells, goal, vary, "H1=1", "A1:G1>=0", *constraints, **options)


def solve_cvar_program(assets=range(7), cvar_limit=None):
    """Minimize the CVaR or, given its limit, maximize the mean."""
    cvar = np.concatenate([np.zeros(7), [1], np.full(60, 1 / 3)])
    rows = np.hstack([-RETURNS, -np.ones((60, 1)), -np.eye(60)])
    bounds = [(0, int(asset in assets)) for asset in range(7)] + [(None, None)] + [(0, None)] * 60
    common = {"A_eq": [np.arange(68) < 7], "b_eq": [1], "bounds": bounds}
    if cvar_limit is None:
        return linprog(cvar, rows, np.zeros(60), **common).fun
    limits = np.append(np.zeros(60), cvar_limit)
    return -linprog(np.pad(-MEANS, (0, 61)), np.vstack([rows, cvar]), limits, **common).fun


@cache
def minimize_over_subsets(mean_weight, stdev_weight, stdev_limit=1.0):
    losses = []
    for assets in map(list, combinations(range(7), 3)):
        block, means = COVARIANCE[np.ix_(assets, assets)], MEANS[assets]

        def compute_stdev(weights, block=block):
            return np.sqrt(weights @ block @ weights)

        result = minimize(
            lambda w, means=means: stdev_weight * compute_stdev(w) - mean_weight * means @ w,
            np.full(3, 1 / 3),
            method="SLSQP",
            bounds=[(0, 1)] * 3,
            constraints=[
                {"type": "eq", "fun": lambda w: w.sum() - 1},
                {"type": "ineq", "fun": lambda w: stdev_limit - compute_stdev(w)},
            ],
            tol=1e-13,
        )
        losses += [result.fun] * int(result.success)
    return min(losses)


@pytest.mark.parametrize("formula", CVAR_FORMULAS)
def test_cvar_is_a_linear_program(formula):
    solution = fit_portfolio(formula, "minimize J1", "A1:G1")
    assert solution.objective == approx(solve_cvar_program(), rel=1e-9)
    assert (solution.verdict.is_global_optimum, solution.method) == (True, "highs")


def test_cvar_as_a_constraint():
    solution = fit_portfolio(CVAR_FORMULAS[2], "maximize H4", "A1:G1", "J1<=0.05")
    assert solution.objective == approx(solve_cvar_program(cvar_limit=0.05), rel=1e-9)
    assert (solution.verdict.is_global_optimum, solution.constraints[-1].is_binding) == (True, True)


def test_cvar_with_a_cardinality_limit():
    solution = fit_portfolio(CVAR_FORMULAS[0], "minimize J1", "A1:G1", "H3<=2")
    expected = min(map(solve_cvar_program, combinations(range(7), 2)))
    assert (solution.objective, solution.verdict.is_global_optimum) == (approx(expected), True)


@pytest.mark.parametrize(
    "formula", ["=SMALL(H11:H70,3)", "=-MEDIAN(H11:H70)", "=SUM(K1:K3)", "=-K1-2*K2"]
)
def test_nonconvex_order_statistic_is_not_proven_optimal(formula):
    solution = fit_portfolio(formula, "minimize J1", "A1:G1", method="slsqp", restarts=0)
    assert not solution.verdict.is_global_optimum


def test_a_sort_has_the_value_and_gradient_of_the_order_at_each_point():
    arguments = CELLS | {"J1": "=SMALL(H11:H99,5)"}, "minimize J1", "A1:G1"
    graph = TracedProblem(*build_problem(*arguments), np.ones(7)).graph
    assert not graph.guards
    for weights in np.random.default_rng(0).normal(size=(3, 7)):
        point, row = Evaluation(graph.variables, weights), RETURNS[np.argsort(RETURNS @ weights)[4]]
        assert point.evaluate(graph.loss) == approx(row @ weights)
        assert point.evaluate(build_gradient(graph.loss, graph.variables)) == approx(row)
        assert point.compute_jacobian(graph.loss)[0] == approx(row)


@pytest.mark.parametrize("formula", STDEV_FORMULAS)
@pytest.mark.parametrize("model", CARDINALITY_MODELS)
def test_minimum_standard_deviation_with_a_cardinality_limit(formula, model):
    solution = fit_portfolio(formula, "minimize J1", *model)
    assert solution.objective == approx(minimize_over_subsets(0, 1), rel=1e-8)
    assert np.count_nonzero(get_values(solution)[:7]) == 3
    assert (solution.verdict.is_global_optimum, solution.method) == (
        True,
        "sheetml branch and bound",
    )


@pytest.mark.parametrize("model", CARDINALITY_MODELS)
@pytest.mark.parametrize(
    ("formula", "limit"), [("=STDEV(H11:H70)", 0.036), ("=VAR(H11:H70)", 0.036**2)]
)
def test_maximum_return_within_a_risk_limit(model, formula, limit):
    solution = fit_portfolio(formula, "maximize H4", *model, f"J1<={limit}")
    assert solution.objective == approx(-minimize_over_subsets(1, 0, 0.036), rel=1e-6)
    assert solution.verdict.is_global_optimum


@pytest.mark.parametrize("model", CARDINALITY_MODELS)
def test_a_return_penalized_by_its_standard_deviation(model):
    solution = fit_portfolio("=H4-2*STDEV(H11:H70)", "maximize J1", *model)
    assert solution.objective == approx(-minimize_over_subsets(1, 2), rel=1e-7)
    assert solution.verdict.is_global_optimum


def test_best_subset_regression_by_countif():
    cells = CELLS | {"A1:G1": 0, "L11:L70": RETURNS @ [3, 0, -2, 0.1, 0, 1, 0] + 0.01}
    cells |= {"J1": "=SUMXMY2(H11:H70,L11:L70)", "H3": '=COUNTIF(A1:G1,"<>0")'}
    solution = solve_cells(cells, "minimize J1", "A1:G1", "H3<=2")
    subsets = map(list, combinations(range(7), 2))
    expected = min(np.linalg.lstsq(RETURNS[:, s], cells["L11:L70"])[1][0] for s in subsets)
    assert solution.objective == approx(expected, rel=1e-9)


@pytest.mark.parametrize("objective", ["=STDEV(U11:U260)", "=VAR(U11:U260)"])
def test_nearly_independent_assets_are_proven_with_the_perspective_relaxation(objective):
    returns = np.random.default_rng(3).normal(0.01, 0.05, (250, 20))
    cells = {"A11:T260": returns, "U11:U260": "=SUMPRODUCT($A$1:$T$1,A11:T11)", "V1": objective}
    cells |= {"A1:T1": 0.05, "U1:U2": "=SUM(A1:T1)"}
    constraints = "U1=1", "U2<=5", "A2:T2=bin", "A1:T1<=A2:T2"
    solution = solve_cells(cells, "minimize V1", "A1:T2", *constraints, non_negative=True)
    subsets = np.array(list(combinations(range(20), 5)))
    # The minimum variance of a subset is the reciprocal of the sum of its precision matrix.
    precisions = np.linalg.inv(np.cov(returns.T)[subsets[:, :, None], subsets[:, None, :]])
    variance = 1 / precisions.sum(axis=(1, 2)).max()
    assert solution.objective == approx(variance if "VAR" in objective else variance**0.5)
    assert solution.verdict.is_global_optimum
