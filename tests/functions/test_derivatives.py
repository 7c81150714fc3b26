"""Traced functions have exact derivatives, preserve linearity, and need no guards for steps."""

import numpy as np
import pytest

from sheetml.autodiff import Evaluation, Trace, as_node, create_inputs
from sheetml.engine import Calculator, parse_areas, trace_outputs
from sheetml.functions.kernels import flattened_ranges, windows
from sheetml.grid import Values
from tests.in_memory_workbooks import build_workbook

START = np.array([0.31, 0.62, 1.7, 2.9, 0.45])
DATA = {
    "A1:A5": START.tolist(),
    "B1:B5": [2, 1, 5, 3, 9],
    "C1:C5": ["a", "b", "a", "c", "b"],
    "D1:D5": [1, 2, 3, 4, 5],
    "E1:E5": [0.5, 4, 1, 8, 3],
}


class TracedFormula:
    """A formula filled down G1:G3, traced with A1:A5 as its variables."""

    def __init__(self, formula):
        self.calculator = Calculator(build_workbook(DATA | {"G1:G3": f"={formula}"}))
        self.inputs, self.outputs = parse_areas(self.calculator.workbook, "A1:A5,G1:G3", "S")
        with Trace() as trace:
            variables = create_inputs(START)
            assignments = [(self.inputs, Values(variables.reshape(5, 1)))]
            (output,) = trace_outputs(self.calculator, assignments, [self.outputs]).outputs
            self.node = as_node(output.numbers)
        self.evaluation = Evaluation(variables.node, START)
        self.guards = [guard for guard in trace.guards.values() if not guard.is_error_guard]

    def calculate(self, x):
        self.calculator.set_values([(self.inputs, Values(x.reshape(5, 1)))])
        return self.calculator.read(self.outputs).numbers.ravel().copy()

    def assert_jacobian_matches_finite_differences(self):
        assert np.isfinite(self.calculate(START)).all()
        np.testing.assert_allclose(
            self.evaluation.evaluate(self.node), self.calculate(START), 1e-11
        )
        steps = np.eye(5) * 1e-6
        differences = [
            self.calculate(START + step) - self.calculate(START - step) for step in steps
        ]
        expected = np.transpose(differences) / 2e-6
        assert expected.any()
        np.testing.assert_allclose(
            self.evaluation.compute_jacobian(self.node), expected, 2e-6, 1e-7
        )


def expand_formulas(text):
    """Split `text` into formulas. p, q, r and s become variables, x all five, and y constants."""
    names = {"p": "A$1", "q": "A$2", "r": "A$3", "s": "A$4", "x": "A$1:A$5", "y": "B$1:B$5"}
    return [formula.translate(str.maketrans(names)) for formula in text.split()]


LINEAR = expand_formulas("""
    SUMIF(C$1:C$5,C1,x) SUMIF(C$1:C1,C1,A$1:A1) SUMIFS(x,y,">"&B1,D$1:D$5,"<"&D3)
    AVERAGEIF(y,">1",x) AVERAGE(x) AVERAGE(A1:A3) SUM(A$1:A1) SUBTOTAL(9,x) SUMPRODUCT(x,y)
    INDEX(x,B1) INDEX(A$1:B$5,MATCH(C1,C$1:C$5,0),1) XLOOKUP(B1,y,x) LOOKUP(B1,D$1:D$5,x)
    HLOOKUP(1,VSTACK(1,x),D2,FALSE) SUM(OFFSET(p,D1,0,2)) INDIRECT("A"&B1) CHOOSE(D1,p,q,r)
    SUM(MMULT(TRANSPOSE(y),x)) INDEX(LINEST(x,D$1:E$5),D1) SUM(TREND(x,y,D1)) SLOPE(x,y)
    INTERCEPT(x,y) FORECAST(D1,x,y) COVARIANCE.S(x,y) SUM(FILTER(x,y>2)) SUM(TAKE(x,-2))
    INDEX(SORTBY(x,y),D1) STANDARDIZE(p,q,B1) RADIANS(p) N(A1) SUM(SEQUENCE(3,1,p,q))
""")
SMOOTH = [
    *(f"{name}(A$1*D1)" for name in expand_formulas("""
        SIN COS TAN CSC SEC COT ASIN ACOS ATAN ACOT SINH COSH TANH CSCH SECH COTH ASINH ATANH EXP
        LN LOG10 SQRT SQRTPI ABS GAMMA GAMMALN ERF ERFC PHI GAUSS NORMSDIST NORMSINV FISHER
        FISHERINV""")),
    *(f"{name}(A1:A5)" for name in expand_formulas("""
        SUMSQ PRODUCT VAR VARP STDEV STDEVP DEVSQ AVEDEV GEOMEAN HARMEAN MAX MIN""")),
    *(f"{name}(B$1:B$5,A$1:A$5)" for name in expand_formulas("""
        SUMXMY2 SUMX2MY2 SUMX2PY2 CORREL RSQ SLOPE INTERCEPT STEYX F.TEST CHISQ.TEST""")),
    *expand_formulas("""
        ACOSH(r) ACOTH(r) ATAN2(p,q) LOG(r,s) POWER(r,s) MOD(s,q) SERIESSUM(p,0,2,x) SKEW(x)
        SKEW.P(x) KURT(x) STDEV(A$1:A2) MAXIFS(x,C$1:C$5,C1) SUM(MINVERSE(A$1:B$2))
        MDETERM(A$1:B$2) INDEX(LINEST(y,x,TRUE,TRUE),D2,1) INDEX(LINEST(x,D$1:E$5,TRUE,TRUE),2,D1)
        INDEX(LOGEST(x,y),1) SUM(GROWTH(x,y,D1)) BESSELI(r,D1) BESSELJ(r,D1) BESSELK(r,D1)
        BESSELY(r,D1) ERF(p,q) NORM.INV(p,q,r) LOGNORM.INV(p,q,r) GAMMA.INV(p,r,s)
        BETA.INV(p,r,s,q,4) T.DIST.RT(r,B1) T.DIST.2T(r,B1) T.INV(p,B1) TINV(p,B1) CHIDIST(r,B1)
        CHISQ.INV(p,B1) CHIINV(p,B1) FDIST(r,B1,4) F.INV(p,B1,4) FINV(p,B1,4) CONFIDENCE(p,r,9)
        CONFIDENCE.T(p,r,9) BINOM.DIST.RANGE(9,p,D1,6) T.TEST(x,y,2,1) T.TEST(x,y,1,2)
        T.TEST(x,y,2,3) Z.TEST(x,p) Z.TEST(x,p,r)
    """),
    *(f"{start},{cumulative})" for cumulative in ("TRUE", "FALSE") for start in expand_formulas("""
        NORM.DIST(p,q,r NORM.S.DIST(A1 LOGNORM.DIST(p,q,r EXPON.DIST(p,r WEIBULL.DIST(p,r,s
        GAMMA.DIST(p,r,s BETA.DIST(p,r,s T.DIST(r,B1 CHISQ.DIST(r,B1 F.DIST(r,B1,4
        POISSON.DIST(D1-1,r BINOM.DIST(D1-1,4,p NEGBINOM.DIST(D1-1,3,p
    """)),
]  # fmt: skip
# These have exact derivatives as long as the order of their numbers does not change.
ORDER_STATISTICS = expand_formulas("""
    MEDIAN(x) SMALL(x,D1) LARGE(x,D1) PERCENTILE(x,D1/7) PERCENTILE(y,p) QUARTILE.EXC(x,D1)
    TRIMMEAN(x,0.5) INDEX(SORT(x),D1) VLOOKUP(MAX(x),A$1:B$5,1,FALSE)
""")
RUNNING = expand_formulas("""
    NPV(p,A1:A$5) VAR(A$1:A2) SUMXMY2(A$1:A1,B$1:B1) SLOPE(A$1:A2,B$1:B2) AVEDEV(A$1:A2)
    XNPV(p,A1:A$5,D1:D$5) FVSCHEDULE(p,A$1:A1)
""")
STEP_FUNCTIONS = expand_formulas("""
    ROUND(A1*7,1) ROUNDUP(A1,1) INT(A1*3) CEILING(A1,0.25) MROUND(A1,0.5) ODD(A1*4) FACT(A1*2)
    COMBIN(9,A1*2) GCD(12,A1*9) ISEVEN(A1*5)*1 BINOM.INV(20,p,q) COUNTIF(x,">1") RANK(A1,x)
    SUMIF(x,">=0.6",y) COUNTIFS(x,"<1",C$1:C$5,C1) COUNTIF(D$1:D$5,INT(A1*2)) MATCH(MAX(x),x,0)
    MATCH(A1+1,D$1:D$5) VLOOKUP(A1+1,D$1:E$5,2) XLOOKUP(A1,E$1:E$5,y,,1) INDEX(y,A1+1)
    INDEX(D$1:E$5,s,p+1) AND(p>0.4,A1<1)*1 RANK(A1,VSTACK(x,NA()))
""")


@pytest.mark.parametrize("formula", LINEAR + SMOOTH)
def test_jacobian_matches_finite_differences(formula):
    traced_formula = TracedFormula(formula)
    assert not traced_formula.guards
    assert traced_formula.node.is_affine or formula not in LINEAR
    traced_formula.assert_jacobian_matches_finite_differences()


@pytest.mark.parametrize("formula", RUNNING)
def test_jacobian_through_flattened_ranges(formula, monkeypatch):
    monkeypatch.setattr(flattened_ranges, "_MIN_OVERLAP_FACTOR", 0)
    monkeypatch.setattr(windows, "_MAX_SEQUENTIAL_LENGTH", 0)
    TracedFormula(formula).assert_jacobian_matches_finite_differences()


@pytest.mark.parametrize("formula", ORDER_STATISTICS)
def test_jacobian_of_order_statistics(formula):
    TracedFormula(formula).assert_jacobian_matches_finite_differences()


@pytest.mark.parametrize("formula", STEP_FUNCTIONS)
def test_step_functions_need_no_retracing(formula):
    traced_formula = TracedFormula(formula)
    assert not traced_formula.guards
    for x in np.random.default_rng(0).uniform([0, 0.1, 0, 1, 0], [1, 0.9, 3, 4, 5], (4, 5)):
        np.testing.assert_allclose(
            traced_formula.evaluation.with_inputs(x).evaluate(traced_formula.node),
            traced_formula.calculate(x),
        )


@pytest.mark.parametrize(
    "formula",
    expand_formulas("""
        IFERROR(EXP(-1/(p*(D1-1))),7*q) IFERROR(1/(1+EXP(-LN((D1-1)/p))),7*q)
        IFERROR(1/(1+(p*(D1-2))^-1),7*q) IFERROR(IF(LN(p*(D1-1))<0,q),7*r)
        INDEX(x,MATCH(1,INDEX((x>0)/(y>2),0),0)) LOOKUP(2,1/(x>1),x) p*COUNT(INDEX(1/LN(x*(y-1)),0))
    """),
)
def test_tape_reproduces_caught_and_skipped_errors(formula):
    TracedFormula(formula).assert_jacobian_matches_finite_differences()
