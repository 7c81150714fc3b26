"""Restarts, the optima that they list, and the degenerate points that they must reject."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from sheetml.optimize.solution import Defect
from tests.optimize.fitting import get_values, solve_cells

DOUBLE_WELL = {"A1": 1.0, "B1": "=A1^4-3*A1^2+A1"}, "minimize B1", "A1"


def test_local_optima_are_listed_best_first():
    solution = solve_cells(*DOUBLE_WELL)
    best, other = solution.local_optima
    roots = np.sort(np.roots([4, 0, -6, 1]))
    assert_allclose([*best.values, *other.values], roots[[0, 2]], rtol=1e-6)
    assert (best.is_selected, best.is_from_start, other.is_from_start) == (True, False, True)
    assert best.run_count + other.run_count == solution.restarts + 1


@pytest.mark.parametrize("count", [0, 1, 5, 37])
@pytest.mark.parametrize("formula", ["=A1^4-3*A1^2+A1", "=(A1-3)^2", "=SQRT(1+A1^2)+ABS(SIN(A1))"])
def test_restart_count_is_exact(formula, count):
    assert (
        solve_cells({"A1": 1, "B1": formula}, "minimize B1", "A1", restarts=count).restarts == count
    )


@pytest.mark.parametrize("start", [1e-3, 1, 100, 1e6])
@pytest.mark.parametrize("holding_cost", ["5000*A1+6000/A1", "5000*A1+6000*A1^-1"])
def test_order_quantity_stays_on_its_side_of_the_pole(start, holding_cost):
    solution = solve_cells({"A1": start, "B1": f"={holding_cost}"}, "minimize B1", "A1")
    assert (solution.verdict.status, get_values(solution)[0]) == (
        "optimal",
        pytest.approx(1.2**0.5),
    )


def test_each_order_quantity_of_a_separable_problem_stays_positive():
    cells = {"A1:A20": 50, "B1:B20": "=2*A1+ROW()*100/A1", "C1": "=SUM(B1:B20)"}
    assert_allclose(
        get_values(solve_cells(cells, "minimize C1", "A1:A20")), np.sqrt(50 * np.arange(1, 21))
    )


def test_sign_change_without_a_pole_is_allowed():
    x = np.linspace(-5, 5, 21)
    cells = {"A1:B1": [1, 2], "A3:B23": np.column_stack([x, 1 / (1 + np.exp((x - 1) / 0.8))])}
    cells |= {"C3:C23": "=(B3-1/(1+EXP(-(A3-$A$1)/$B$1)))^2", "D1": "=SUM(C3:C23)"}
    assert_allclose(get_values(solve_cells(cells, "minimize D1", "A1:B1")), [1, -0.8], rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_chi_square_is_not_made_negative(seed):
    counts = np.array([30, 55, 15])
    cells = {"A1": 0.5, "A3:A5": counts, "B3": "=A1^2", "B4": "=2*A1*(1-A1)", "B5": "=(1-A1)^2"}
    cells |= {"C3:C5": "=(A3-100*B3)^2/(100*B3)", "D1": "=SUM(C3:C5)"}

    def compute_chi_square(p):
        return stats.chisquare(counts, 100 * np.array([p * p, 2 * p * (1 - p), (1 - p) ** 2]))[0]

    solution = solve_cells(cells, "minimize D1", "A1", seed=seed)
    expected = optimize.minimize_scalar(compute_chi_square, bounds=(0.1, 0.9)).fun
    assert (solution.verdict.status, solution.objective) == ("optimal", pytest.approx(expected))


def test_mixture_does_not_end_on_a_spike():
    sample = np.round(np.random.default_rng(2).normal(np.repeat([0, 4], 15), 1), 0)
    term = "=LN($A$1*NORM.DIST(A3,$B$1,$C$1,FALSE)+(1-$A$1)*NORM.DIST(A3,$D$1,$E$1,FALSE))"
    cells = {"A1:E1": [0.5, 0, 1, 4, 1], "A3:A32": sample, "B3:B32": term, "F1": "=SUM(B3:B32)"}
    bounds = "A1>=0", "A1<=1", "C1>=0.01", "E1>=0.01"
    solution = solve_cells(cells, "maximize F1", "A1:E1", *bounds, restarts=48)
    assert (solution.verdict.status, get_values(solution)[[2, 4]].min() > 0.3) == ("optimal", True)
    assert solution.local_optima[0].defect is Defect.SINGULAR
    assert "singular" in solution.verdict.reason


def test_local_minimum_is_kept_beside_a_divergence():
    solution = solve_cells({"A1": 2, "B1": "=A1^3-3*A1"}, "minimize B1", "A1", restarts=16)
    assert (solution.verdict.status, get_values(solution)[0]) == ("optimal", pytest.approx(1))
    assert solution.local_optima[0].defect is Defect.DIVERGING


def test_rounding_noise_is_no_improvement():
    """The bracket is exactly 0 in real numbers, and of any size in floats once A1 is huge."""
    cells = {"A1": 1, "B1": "=1/(1+A1^2)+((A1*1.1+A1*2.2)-A1*3.3+0)+IF(A1>0,0,1)"}
    solution = solve_cells(cells, "minimize B1", "A1", "A1<=1e20", "A1>=0")
    assert solution.objective >= -1e-6


@pytest.mark.parametrize(
    ("formula", "start", "expected"),
    [
        ("=(A1-1)*(A1-4)*(A1+2)", 2.4, 1),
        ("=(A1-1)*(A1-4)*(A1+2)", 2.6, 4),
        ("=SIN(A1)", 1.55, 0),
        ("=SIN(A1)", 100, 32 * np.pi),
        ("=1/A1-0.2", -0.5, 5),
        ("=LN(A1)+20", 1, np.exp(-20)),
    ],
)
def test_goal_seek_takes_the_nearest_root(formula, start, expected):
    solution = solve_cells({"A1": start, "B1": formula}, "reach B1 0", "A1")
    assert (solution.verdict.status, solution.method) == ("optimal", "scipy.optimize.brentq")
    assert get_values(solution)[0] == pytest.approx(expected, rel=1e-9, abs=1e-12 * (not expected))


def test_feasible_start_is_never_infeasible():
    cells = {"A1:B1": [0, 0], "C1": "=A1^2+B1^2", "D1": "=A1+B1"}
    solution = solve_cells(cells, "minimize D1", "A1:B1", "C1<=0", restarts=0)
    assert solution.verdict.has_solution
    assert_allclose(get_values(solution), 0, atol=1e-3)


@pytest.mark.parametrize(
    "guard", ["IF($B$1>0,{},1E9)", "{}*VLOOKUP($B$1,{{-1E9,2;0,1}},2)", "CHOOSE(1+($B$1<0),{},0)"]
)
def test_comparison_that_is_constant_near_the_optimum_is_no_obstacle(guard):
    times = np.arange(8.0)
    cells = {
        "A1:B1": 1,
        "A3:B10": np.column_stack([times, 5 * np.exp(-0.4 * times) + times % 2 / 9]),
    }
    cells |= {"C3:C10": "=" + guard.format("$A$1*EXP(-$B$1*A3)"), "D1": "=SUMXMY2(B3:B10,C3:C10)"}
    expected = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), *cells["A3:B10"].T)[0]
    solution = solve_cells(cells, "minimize D1", "A1:B1")
    assert (solution.verdict.status, solution.structure) == ("optimal", "piecewise smooth")
    assert_allclose(get_values(solution), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "constraints", "expected"),
    [
        # The break at 500 costs 9500 + 100 + 500, and the smooth optimum 10000 + 2*SQRT(50000).
        ("=1000*IF(A1>=500,9.5,10)+50000/A1+A1", (), 10100),
        ("=ROUND(5000*A1+6000/A1,2)", (), 10954.45),
        ("=5000*A1+6000/A1", ("A1=integer",), 11000),
    ],
)
def test_searches_do_not_cross_a_pole(formula, constraints, expected):
    solution = solve_cells({"A1": 100, "B1": formula}, "minimize B1", "A1", *constraints)
    assert solution.objective == pytest.approx(expected)


# With seed 11 a restart finds a few close observations; with 13 the start leads to a spike.
@pytest.mark.parametrize(
    ("seed", "regular"), [(11, [0.7, 0, 1, 3, 1]), (13, [0.9, 1, 1.4, 4, 0.2])]
)
@pytest.mark.parametrize(("scale", "start", "bound"), [("{}", 1, 1e-4), ("EXP({})", 0, -9)])
def test_mixture_ends_at_a_regular_optimum(seed, regular, scale, start, bound):
    generator = np.random.default_rng(seed)
    y = np.round(np.r_[generator.normal(0, 1, 25), generator.normal(2.8, 1, 15)], 1)
    cells = {
        "B1:B5": [0.5, 0, start, 2, start],
        "C3": "=" + scale.format("B3"),
        "C5": "=" + scale.format("B5"),
        "A10:A49": y,
        "B10:B49": "=LN($B$1*NORM.DIST(A10,$B$2,$C$3,0)+(1-$B$1)*NORM.DIST(A10,$B$4,$C$5,0))",
        "E1": "=SUM(B10:B49)",
    }
    bounds = ("B1>=0", "B1<=1", f"B3>={bound}", f"B5>={bound}")
    solution = solve_cells(cells, "maximize E1", "B1:B5", *bounds)

    def compute_loss(p):
        densities = p[0] * stats.norm.pdf(y, *p[1:3]) + (1 - p[0]) * stats.norm.pdf(y, *p[3:])
        return -np.log(densities).sum()

    expected = -optimize.minimize(compute_loss, regular, method="Nelder-Mead").fun
    assert solution.objective == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "start", "root"),
    [
        ("=(A1-10)*(A1-10.5)*(A1+30)", 0, 10),
        ("=(A1-1)^2*(A1+5)", 0, 1),
        ("=(A1-1E-6)*(A1-2E-6)*(A1+5)*1E12", 0, 1e-6),
        ("=4*A1^3-3.2E-11", 1e-4, 2e-4),
        ("=SIN(A1)", 10000, 3183 * np.pi),
        ("=IF(A1<1,A1-1.001,IF(A1<2,0.001,3.001-A1))", 0, 3.001),
    ],
)
def test_nearest_root_is_found_where_roots_are_close_or_values_are_small(formula, start, root):
    solution = solve_cells({"A1": start, "B1": formula}, "reach B1 0", "A1")
    assert (solution.verdict.status, *get_values(solution)) == ("optimal", pytest.approx(root))


def test_several_variables_reach_the_nearest_root():
    solution = solve_cells({"A1:A3": 0.75, "B1": "=SIN(A1+A2)"}, "reach B1 0", "A1:A3", "B1<=5")
    assert get_values(solution) == pytest.approx([0, 0, 0.75], abs=1e-12)


def test_small_objective_without_a_root_is_not_reached():
    solution = solve_cells({"A1": 1, "B1": "=1E-7*(A1^2+1)"}, "reach B1 0", "A1")
    assert solution.verdict.status == "best_found"


def test_huge_start_value_is_not_a_divergence():
    solution = solve_cells({"A1": 1e30, "B1": "=A1/2E35-LN(A1)"}, "minimize B1", "A1")
    assert (solution.verdict.status, *get_values(solution)) == ("optimal", pytest.approx(2e35))


def test_removable_singularity_is_crossed():
    y = stats.genpareto.rvs(-0.25, scale=2, size=60, random_state=np.random.default_rng(1))
    cells = {
        "B1:B2": [1, 0.1],
        "A10:A69": y,
        "B10:B69": "=-LN($B$1)-(1+1/$B$2)*LN(1+$B$2*A10/$B$1)",
        "E1": "=SUM(B10:B69)",
    }
    shape, _, scale = stats.genpareto.fit(y, floc=0)
    assert get_values(solve_cells(cells, "maximize E1", "B1:B2")) == pytest.approx(
        [scale, shape], rel=1e-3
    )


def test_probability_that_rounds_to_one_is_no_improvement():
    generator = np.random.default_rng(2)
    x = generator.normal(size=80)
    y = (x + generator.logistic(size=80) > 0).astype(float)
    cells = {
        "B1:B2": 0,
        "A10:B89": np.c_[y, x],
        "C10:C89": "=1/(1+EXP(-$B$1-$B$2*B10))",
        "D10:D89": "=A10*IF(C10>0,LN(C10),0)+(1-A10)*IF(C10<1,LN(1-C10),0)",
        "E1": "=SUM(D10:D89)",
    }
    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0).params
    assert get_values(solve_cells(cells, "maximize E1", "B1:B2")) == pytest.approx(expected)


def test_start_from_which_trust_exact_finds_no_step():
    solution = solve_cells({"A1": 1e7, "B1": "=5000*A1+6000/A1"}, "minimize B1", "A1")
    assert get_values(solution) == pytest.approx([1.2**0.5])


def test_time_limit_during_restarts_keeps_the_verdict():
    cells = {"A1": 1, "B1": "=A1^4-3*A1^2+A1"}
    solution = solve_cells(cells, "minimize B1", "A1", restarts=10**7, time_limit=2)
    assert (solution.verdict.status, len(solution.local_optima)) == ("optimal", 2)


def test_start_values_equal_to_the_data_do_not_alias_them():
    demands = np.array([100.0, 20, 30, 150])
    cells = {
        "A10:B13": np.c_[demands, demands],
        "C9": 0,
        "C10:C13": "=C9+B10-A10",
        "D10:D13": "=IF(B10=0,0,300)+2*C10",
        "A1": "=SUM(D10:D13)",
    }
    solution = solve_cells(cells, "minimize A1", "B10:B13", "B10:C13>=0")
    # Orders in periods 1 and 4, with stocks of 50 and 30 between them.
    assert (solution.verdict.status, solution.objective) == ("optimal", pytest.approx(760))
