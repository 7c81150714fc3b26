"""Each backend alone, by `--method`, against derivations, statsmodels and published optima."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

from sheetml.errors import SheetmlError
from sheetml.optimize.backends.scipy_adapter import compress_least_squares
from sheetml.optimize.model import derivatives
from tests.optimize.fitting import build_regression, get_values, solve_cells

BACKEND_NAMES = {
    "least-squares": "scipy.optimize.least_squares",
    "trust-exact": "scipy.optimize.minimize (trust-exact)",
    "slsqp": "scipy.optimize.minimize (slsqp)",
    "trust-constr": "scipy.optimize.minimize (trust-constr)",
    "l-bfgs-b": "scipy.optimize.minimize (l-bfgs-b)",
    "newton": "sheetml batched newton",
}
REFINEMENT = "sheetml newton refinement"
ROSENBROCK = {"A1:B1": [-1.2, 1], "C1": "=100*(B1-A1^2)^2+(1-A1)^2"}, "minimize C1", "A1:B1"
HOCK_SCHITTKOWSKI_71 = (
    {
        "A1:D1": [1, 5, 5, 1],
        "E1": "=A1*D1*(A1+B1+C1)+C1",
        "F1": "=PRODUCT(A1:D1)",
        "G1": "=SUMSQ(A1:D1)",
    },
    *("minimize E1", "A1:D1", "F1>=25", "G1=40", "A1:D1>=1", "A1:D1<=5"),
)


def list_backends(solution):
    return {attempt.backend for attempt in solution.attempts} - {REFINEMENT}


def build_logit():
    cells, x, y = build_regression()
    cells |= {"G3:G62": "=IF(A3>1,F3,0)-LN(1+EXP(F3))", "G1": "=SUM(G3:G62)"}
    return cells, sm.Logit(y > 1, sm.add_constant(x)).fit(disp=0).params


@pytest.mark.parametrize("method", BACKEND_NAMES)
def test_named_method_alone_solves_rosenbrock(method):
    solution = solve_cells(*ROSENBROCK, method=method, restarts=1)
    assert_allclose(get_values(solution), 1, rtol=1e-9)
    assert (solution.verdict.status, solution.method) == ("optimal", BACKEND_NAMES[method])
    assert list_backends(solution) == {BACKEND_NAMES[method]}


@pytest.mark.parametrize("method", [*BACKEND_NAMES][1:])
def test_named_method_solves_a_likelihood(method):
    cells, expected = build_logit()
    solution = solve_cells(cells, "maximize G1", "A1:D1", method=method)
    assert_allclose(get_values(solution), expected, rtol=1e-8)
    assert solution.verdict.is_global_optimum


@pytest.mark.parametrize("method", ["least-squares", "slsqp", "trust-constr", "l-bfgs-b", "newton"])
def test_named_method_ends_exactly_on_a_bound(method):
    solution = solve_cells(*ROSENBROCK, "A1<=0.5", method=method, restarts=0)
    assert (solution.verdict.status, get_values(solution)[0]) == ("optimal", 0.5)
    assert solution.objective == pytest.approx(0.25, rel=1e-12)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("method", ["slsqp", "trust-constr", "l-bfgs-b", "newton"])
def test_named_method_solves_nonlinear_constraints(method, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(derivatives, "MAX_DENSE_CONSTRAINED_VARIABLES", 2)
    solution = solve_cells(*HOCK_SCHITTKOWSKI_71, method=method, restarts=0)
    assert solution.verdict.status == "optimal"
    assert_allclose(get_values(solution), [1, 4.7429996, 3.8211500, 1.3794083], rtol=1e-7)
    multipliers = [row.multiplier for row in solution.constraints]
    assert_allclose(multipliers, [0.5522937, -0.1614686], rtol=1e-6)


@pytest.mark.parametrize("method", ["least-squares", "trust-exact", "slsqp"])
def test_named_method_solves_a_separable_problem(method):
    times, rates = np.arange(1.0, 7), np.linspace(0.1, 0.9, 20)
    cells = {"C1:H1": times, "A2:B21": 1, "C2:H21": 3 * np.exp(-rates[:, None] * times)}
    cells |= {"J2:O21": "=(C2-$A2*EXP(-$B2*C$1))^2", "A1": "=SUM(J2:O21)"}
    solution = solve_cells(cells, "minimize A1", "A2:B21", method=method, restarts=0)
    assert_allclose(get_values(solution)[1::2], rates, rtol=1e-8)


@pytest.mark.parametrize(
    ("method", "constraints", "feature"),
    [
        ("trust-exact", ["A1>=0"], "bounds on the variables"),
        ("least-squares", ["C1>=1"], "constraints other than bounds"),
        ("slsqp", ["A1=int"], "integer variables"),
        ("highs", [], "not linear"),
        ("clarabel", [], "not a linear or convex quadratic"),
    ],
)
def test_unsuitable_method_names_the_feature(method, constraints, feature):
    with pytest.raises(SheetmlError, match=f"--method {method} .*{feature}.*Give one of auto"):
        solve_cells(*ROSENBROCK, *constraints, method=method)


def test_default_backend_follows_the_structure():
    logit = build_logit()[0], "maximize G1", "A1:D1"
    linear = build_regression()[0] | {"G1": "=SUMXMY2(A3:A62,F3:F62)"}, "minimize G1", "A1:D1"
    problems = [ROSENBROCK, linear, logit, (*logit, "B1<=1"), HOCK_SCHITTKOWSKI_71]
    expected = ["least-squares", "least-squares", "trust-exact", "slsqp", "slsqp"]
    actual = [solve_cells(*problem, restarts=0).attempts[0].backend for problem in problems]
    assert actual == [BACKEND_NAMES[method] for method in expected]


def test_compressed_jacobian_keeps_the_gradient_and_gram_matrix():
    generator = np.random.default_rng(0)
    jacobian, residuals = generator.normal(size=(50, 3)) * [1e-6, 1, 1e6], generator.normal(size=50)
    compressed = compress_least_squares(residuals, jacobian)
    assert_allclose(compressed.T @ compressed, jacobian.T @ jacobian, rtol=1e-10)
    assert_allclose(np.linalg.norm(residuals) * compressed[0], residuals @ jacobian)


def test_curve_with_many_rows_matches_curve_fit():
    x = np.linspace(0, 5, 120_000)
    y = 4 * np.exp(-0.7 * x) + 1 + np.random.default_rng(0).normal(0, 0.1, x.size)
    cells = {"A1:C1": 1, "A3:B120002": np.column_stack([x, y]), "D1": "=SUM(C3:C120002)"}
    cells["C3:C120002"] = "=(B3-$A$1*EXP(-$B$1*A3)-$C$1)^2"
    expected = curve_fit(lambda x, a, b, c: a * np.exp(-b * x) + c, x, y, xtol=1e-13)[0]
    assert_allclose(
        get_values(solve_cells(cells, "minimize D1", "A1:C1", restarts=0)), expected, rtol=1e-6
    )


def build_chain(link_count):
    """Links of total length 1.5 hang between (0, 0) and (1, 0)."""
    x, last_row = np.linspace(0, 1, link_count + 1), link_count + 1
    cells = {f"A1:B{last_row}": np.column_stack([x, np.round(-0.5 * np.sin(np.pi * x), 12)])}
    cells[f"C2:C{last_row}"] = f"=SQRT((A2-A1)^2+(B2-B1)^2)*{link_count}"
    cells["E1"] = f"=SUM(B2:B{link_count})/{link_count}"
    return cells, "minimize E1", f"A2:B{link_count}", f"C2:C{last_row}=1.5"


def test_long_chain_hangs_as_a_catenary():
    # The catenary's parameter a solves 2a·sinh(1/(2a)) = 1.5.
    parameter = 0.308233
    solution = solve_cells(*build_chain(400), restarts=0)
    x, y = get_values(solution).reshape(-1, 2).T
    assert solution.verdict.status == "optimal"
    assert_allclose(
        y, parameter * (np.cosh((x - 0.5) / parameter) - np.cosh(0.5 / parameter)), atol=1e-4
    )


def test_time_limit_before_a_feasible_point_is_no_infeasibility():
    verdict = solve_cells(*build_chain(400), time_limit=1e-3).verdict
    assert (verdict.status, verdict.reason[:14]) == ("failed", "The time limit")


def test_optimal_control_follows_the_euler_equation():
    """With log utility, consumption grows by the discounted marginal product of capital."""
    cells = {"A2:A401": 0.9, "B1:B401": 1, "C2:C401": "=B2-B1-0.1*(B1^0.3-0.05*B1-A2)"}
    cells |= {"D2:D401": "=0.996^ROW()*LN(A2)", "E1": "=SUM(D2:D401)"}
    solution = solve_cells(
        cells, "maximize E1", "A2:B401", "C2:C401=0", "A2:A401>=0.01", "B2:B401>=1", restarts=0
    )
    consumption, capital = get_values(solution).reshape(-1, 2).T
    growth = 0.996 * (1 + 0.1 * (0.3 * capital[:-1] ** -0.7 - 0.05))
    assert (solution.verdict.status, capital[-1]) == ("optimal", 1)
    assert solution.method == BACKEND_NAMES["trust-constr"]
    assert_allclose(consumption[1:] / consumption[:-1], growth, rtol=1e-8)


@pytest.mark.parametrize("max_entries", [1, 1e7])
def test_many_variables_with_bounds(max_entries, monkeypatch):
    """With a dense Hessian that is too large, only the projected gradient is checked."""
    monkeypatch.setattr(derivatives, "MAX_DENSE_VARIABLES", 2)
    monkeypatch.setattr(derivatives, "MAX_HESSIAN_ENTRIES", max_entries)
    cells = {"A1:A6": 1, "B1:B6": "=EXP(A1)-ROW()*A1", "C1": "=SUM(B1:B6)"}
    solution = solve_cells(cells, "minimize C1", "A1:A6", "A1:A6<=1.5")
    assert (solution.verdict.status, solution.method) == ("optimal", BACKEND_NAMES["l-bfgs-b"])
    assert_allclose(get_values(solution), np.minimum(np.log(np.arange(1, 7)), 1.5), atol=1e-6)


def test_dense_constraint_jacobian_starts_without_sparse_factorizations():
    weights = 0.999 ** np.arange(400)
    cells = {
        "A2:A401": 0.05,
        "B1": 100,
        "B2:B401": "=B1-A2",
        "D2:D401": weights,
        "C2:C401": "=D2*LN(A2)",
        "E1": "=SUM(C2:C401)",
    }
    solution = solve_cells(cells, "maximize E1", "A2:A401", "B2:B401>=0", "A2:A401>=0.00001")
    # The stock is consumed in proportion to the weights.
    assert get_values(solution) == pytest.approx(100 * weights / weights.sum())
    assert "l-bfgs-b" in solution.attempts[0].backend
