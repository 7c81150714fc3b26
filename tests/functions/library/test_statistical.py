"""Statistics and distributions, against scipy.stats, statsmodels and their definitions."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from sheetml.errors import SheetmlError
from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import assert_values_equal, calculate_cells, evaluate_formula

X, Y, Z = np.random.default_rng(3).gamma(3, size=(3, 12))
CELLS = {"A1:C12": np.column_stack([X, Y, Z]).tolist(), "A13": "text", "B13": True}
REGRESSION = stats.linregress(X, Y)


def build_distribution_cases(name, distribution, parameters, x=0.6, has_inverse=True):
    density = distribution.pdf(x) if hasattr(distribution, "pdf") else distribution.pmf(x)
    cases = {
        f"{name}.DIST({x}{parameters},TRUE)": distribution.cdf(x),
        f"{name}.DIST({x}{parameters},FALSE)": density,
    }
    quantiles = {f"{name}.INV({p}{parameters})": distribution.ppf(p) for p in (1e-9, 0.3, 0.999)}
    return cases | quantiles if has_inverse else cases


EXPECTED_BY_FORMULA = {
    "VAR(x)": X.var(ddof=1),
    "VARP(x)": X.var(),
    "VARA(x)": np.append(X, 0).var(ddof=1),
    "STDEV(x,y)": np.append(X, Y).std(ddof=1),
    "STDEVPA(y)": np.append(Y, 1).std(),
    "DEVSQ(x)": 12 * X.var(),
    "AVEDEV(x)": np.abs(X - X.mean()).mean(),
    "GEOMEAN(x)": stats.gmean(X),
    "HARMEAN(x)": stats.hmean(X),
    "SKEW(x)": stats.skew(X, bias=False),
    "SKEW.P(x)": stats.skew(X),
    "KURT(x)": stats.kurtosis(X, bias=False),
    "MEDIAN(x)": np.median(X),
    "TRIMMEAN(x,0.4)": stats.trim_mean(X, 0.2),
    "PERCENTILE(x,0.3)": np.quantile(X, 0.3),
    "PERCENTILE.EXC(x,0.3)": np.quantile(X, 0.3, method="weibull"),
    "QUARTILE(x,3)": np.quantile(X, 0.75),
    "QUARTILE.EXC(x,1)": np.quantile(X, 0.25, method="weibull"),
    "COVAR(x,y)": np.cov(X, Y, ddof=0)[0, 1],
    "COVARIANCE.S(x,y)": np.cov(X, Y)[0, 1],
    "CORREL(A:A,B:B)": REGRESSION.rvalue,
    "RSQ(y,x)": REGRESSION.rvalue**2,
    "SLOPE(y,x)": REGRESSION.slope,
    "INTERCEPT(y,x)": REGRESSION.intercept,
    "FORECAST(2,y,x)": REGRESSION.intercept + 2 * REGRESSION.slope,
    "TREND(B1:B12,A1:A12,2)": REGRESSION.intercept + 2 * REGRESSION.slope,
    "STEYX(y,x)": REGRESSION.stderr * np.sqrt(12 * X.var()),
    "T.TEST(x,y,2,1)": stats.ttest_rel(X, Y).pvalue,
    "T.TEST(x,y,1,2)": stats.ttest_ind(X, Y).pvalue / 2,
    "T.TEST(x,y,2,3)": stats.ttest_ind(X, Y, equal_var=False).pvalue,
    "F.TEST(x,y)": 2 * stats.f(11, 11).sf(max(X.var() / Y.var(), Y.var() / X.var())),
    "Z.TEST(x,2)": stats.norm.sf((X.mean() - 2) / stats.sem(X)),
    "CHISQ.TEST({8,12,10},{10,10,10})": stats.chisquare([8, 12, 10]).pvalue,
    **build_distribution_cases("NORM", stats.norm(1, 2), ",1,2"),
    **build_distribution_cases("NORM.S", stats.norm(), ""),
    **build_distribution_cases("LOGNORM", stats.lognorm(2, scale=np.e), ",1,2"),
    **build_distribution_cases("GAMMA", stats.gamma(2.5, scale=3), ",2.5,3"),
    **build_distribution_cases("BETA", stats.beta(2.5, 3), ",2.5,3"),
    **build_distribution_cases("T", stats.t(4), ",4.9"),
    **build_distribution_cases("CHISQ", stats.chi2(4), ",4"),
    **build_distribution_cases("F", stats.f(4, 7), ",4,7"),
    **build_distribution_cases("EXPON", stats.expon(scale=0.5), ",2", has_inverse=False),
    **build_distribution_cases(
        "WEIBULL", stats.weibull_min(2.5, scale=3), ",2.5,3", has_inverse=False
    ),
    **build_distribution_cases("POISSON", stats.poisson(2.5), ",2.5", 3, has_inverse=False),
    **build_distribution_cases("BINOM", stats.binom(10, 0.2), ",10,0.2", 3, has_inverse=False),
    **build_distribution_cases("NEGBINOM", stats.nbinom(5, 0.2), ",5,0.2", 3, has_inverse=False),
    **build_distribution_cases(
        "HYPGEOM", stats.hypergeom(30, 12, 8), ",8,12,30", 3, has_inverse=False
    ),
    "HYPGEOM.DIST(1000,4000,5000,20000,TRUE)": stats.hypergeom(20000, 5000, 4000).cdf(1000),
    "BETADIST(2,2.5,3,1,5)": stats.beta(2.5, 3, 1, 4).cdf(2),
    "NORMSDIST(-30)": stats.norm.cdf(-30),
    "LOGNORMDIST(2,0,1)": stats.lognorm(1).cdf(2),
    "GAUSS(1)": stats.norm.cdf(1) - 0.5,
    "PHI(1)": stats.norm.pdf(1),
    "TDIST(2,5,1)": stats.t(5).sf(2),
    "T.DIST.RT(-2,5)": stats.t(5).sf(-2),
    "T.DIST.2T(2,5)": 2 * stats.t(5).sf(2),
    "TINV(0.05,5)": stats.t(5).isf(0.025),
    "CHIDIST(90,4)": stats.chi2(4).sf(90),
    "CHIINV(0.05,4)": stats.chi2(4).isf(0.05),
    "FDIST(900,4,7)": stats.f(4, 7).sf(900),
    "FINV(0.05,4,7)": stats.f(4, 7).isf(0.05),
    "CONFIDENCE(0.05,2,16)": stats.norm.isf(0.025) / 2,
    "CONFIDENCE.T(0.05,2,16)": stats.t(15).isf(0.025) / 2,
    "BINOM.INV(1000,0.3,0.9)": stats.binom(1000, 0.3).ppf(0.9),
    "BINOM.DIST.RANGE(60,0.1,45,50)": stats.binom(60, 0.1).pmf(range(45, 51)).sum(),
    "NEGBINOMDIST(3,5,0.2)": stats.nbinom(5, 0.2).pmf(3),
    "HYPGEOMDIST(3,8,12,30)": stats.hypergeom(30, 12, 8).pmf(3),
}


@pytest.mark.parametrize("formula", EXPECTED_BY_FORMULA)
def test_matches_scipy(formula):
    expanded = formula.replace("x", "A1:A13").replace("y", "B1:B13")
    assert_values_equal(
        calculate_cells(CELLS | {"E1": f"={expanded}"}, "E1"), EXPECTED_BY_FORMULA[formula], 1e-9, 0
    )


@parametrize_formulas("""
    VAR(1) → #DIV/0! | STDEVP(1) → 0 | GEOMEAN(1,0) → #NUM! | SKEW(1,2) → #DIV/0!
    KURT(1,1,1,1) → #DIV/0! | MEDIAN(D1) → #NUM! | SMALL({3,1,2},2) → 2
    LARGE({3,1},{1,3}) → {3,#NUM!} | PERCENTILE({1,2},1.1) → #NUM!
    PERCENTILE.EXC({1,2},0.1) → #NUM! | QUARTILE({1,5},4.9) → 5 | RANK(2,A1:A5) → 2
    RANK(2,A1:A5,1) → 2 | RANK.AVG(2,A:A) → 2.5 | RANK(3,A1:A5) → #N/A
    PERCENTRANK(A1:A5,2) → 0.333 | PERCENTRANK(A1:A5,3,1) → 0.8 | PERCENTRANK.EXC(A1:A5,1) → 0.2
    PERCENTRANK(A1:A5,9) → #N/A | MODE(3,1,1,3) → 3 | MODE(1,2) → #N/A
    MODE.MULT(3,1,1,3,2) → {3;1} | FREQUENCY(A1:A5,{2;1}) → {2;1;1}
    PROB({1,2,3},{0.2,0.3,0.5},2,3) → 0.8 | PROB({1},{0.5},1) → #NUM!
    CORREL({1,1},{1,2}) → #DIV/0! | SLOPE({1,2},{1,2,3}) → #N/A | STEYX({1,2},{1,2}) → #DIV/0!
    LINEST({3,5,7}) → {2,1} | LINEST({2;4},{1;2},FALSE) → {2,0} | LINEST({1;2},{1;2;3}) → #REF!
    LINEST({3;5;7},{1,9;2,9;3,9}) → {0,2,1} | LINEST(A1:A5) → #VALUE! | LOGEST({6,12,24}) → {2,3}
    GROWTH({6,12,24},,{4,5}) → {48,96} | LOGEST({1,0}) → #NUM! | TREND({1;3;2}) → {1.5;2;2.5}
    STANDARDIZE(5,1,2) → 2 | STANDARDIZE(5,1,0) → #NUM! | NORM.DIST(1,0,-1,NA()) → #N/A
    NORM.S.INV(1) → #NUM! | FISHERINV(FISHER(0.3)) → 0.3 | FISHER(1) → #NUM!
    T.DIST(1,0.5,1) → #NUM! | TDIST(-1,5,1) → #NUM! | WEIBULL(0,1,1,FALSE) → 0
    BETA.DIST(2,1,1,TRUE) → #NUM! | POISSON(0,0,FALSE) → 1 | POISSON(-1,1,TRUE) → #NUM!
    BINOM.DIST(3,2,0.5,TRUE) → #NUM! | BINOM.DIST(2,2,1,FALSE) → 1
    CONFIDENCE.T(0.05,1,1) → #DIV/0! | T.TEST({1,2},{1,2,3},2,1) → #N/A
    T.TEST({1,2},{1,3},3,1) → #NUM! | F.TEST({1,1},{1,2}) → #DIV/0!
    CHISQ.TEST({1,2},{0,3}) → #DIV/0!
""")
def test_edge_cases_and_errors(formula, expected):
    assert_evaluates_to(formula, expected, {"A1:A5": [1, 2, 2, "x", 4]})


@pytest.mark.parametrize("has_constant", [True, False])
def test_linest_matches_statsmodels(has_constant):
    design = np.column_stack([Z, Y, np.ones(12)][: 2 + has_constant])
    fit = sm.OLS(X, design).fit()
    expected = [
        *[*fit.params, 0][:3],
        *[*fit.bse, "#N/A"][:3],
        *(fit.rsquared, np.sqrt(fit.scale), "#N/A", fit.fvalue, fit.df_resid, "#N/A"),
        *(fit.ess, fit.ssr, "#N/A"),
    ]
    formula = f"{{=LINEST(A1:A12,B1:C12,{has_constant},TRUE)}}"
    assert_values_equal(calculate_cells(CELLS | {"E1:G5": formula}, "E1:G5"), expected, 1e-10)


def test_linest_is_accurate_on_an_ill_conditioned_polynomial():
    """NIST's Wampler1, whose coefficients are all 1."""
    cells = {"A1:A21": list(range(21)), "B1:B21": "=1+A1+A1^2+A1^3+A1^4+A1^5"}
    actual = calculate_cells(cells | {"D1:I1": "{=LINEST(B1:B21,A1:A21^{1,2,3,4,5})}"}, "D1:I1")
    assert_values_equal(actual, [1] * 6, 1e-8)


@parametrize_formulas("""
    LINEST({9;12},{34,8,15,2534;65,7,2431,6769}) → {0.000708383,0,0,0,7.204958678}
    LINEST({10;20;30;40;50},{1,11;4,20;8,32;7,29;9,35}) → {1.479751,0,-7.58567}
    INDEX(LINEST({10;20;30;40;50},{1,11;4,20;8,32;7,29;9,35},,TRUE),2,0) → {0.368054,0,9.891007}
    LOGEST(EXP({1;2;3;4;5}),{1,2;3,4;4,5;6,7;7,8}) → {1,1.9307233720034,1.26724101129183}
    GROWTH(EXP({1;2;3;4;5}),{1,2;3,4;4,5;6,7;7,8},{9,11;12,14}) → {472.4324325632;3400.1640089538}
    TREND({1;3;5;8;9},{1,0;1,0;0,1;0,1;0,1},{1,0;0,1}) → {2;7.333333333}
""")
def test_collinear_column_with_the_largest_norm_is_retained(formula, expected):
    """Excel's values, from EPPlus's tests and Microsoft's article on GROWTH; and group means."""
    assert_evaluates_to(formula, expected, rtol=2e-6)


@pytest.mark.parametrize("formula", ["=LINEST({y},{x})", "=TREND({y},{x},{{1,1,0}})"])
def test_pivot_tie_between_collinear_columns_is_rejected(formula):
    with pytest.raises(SheetmlError, match="collinear"):
        evaluate_formula(formula.format(y="{1;2;4;3;7}", x="{1,0,0;1,0,0;0,1,0;0,1,0;0,0,1}"))


def test_running_variance_is_accurate_with_a_large_mean():
    actual = calculate_cells({"A1:A12": (1e8 + X).tolist(), "B2:B12": "=VAR(A$1:A2)"}, "B2:B12")
    assert_values_equal(actual, [(1e8 + X[:n] - 1e8).var(ddof=1) for n in range(2, 13)], 1e-10)
