"""Mathematical functions, against their definitions and Python's math and decimal modules."""

import math
from decimal import ROUND_DOWN, ROUND_HALF_UP, ROUND_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import assert_values_equal, calculate_cells, evaluate_formula

CELLS = {"A1:A6": [1, 2, "3", True, None, 4], "B1:B3": [5, "#DIV/0!", 7]}


@parametrize_formulas("""
    ROUND(2.5,0) → 3 | ROUND(-2.5,0) → -3 | ROUND(1.005,2) → 1.01 | ROUND(1250,-2) → 1300
    ROUND(1E300,20) → 1E300 | ROUND(5,-400) → 0 | ROUND("x",0) → #VALUE! | ROUND(1.55,1.9) → 1.6
    ROUNDUP(0.1+0.2,1) → 0.3 | ROUNDUP(-3.141,2) → -3.15 | ROUNDDOWN(4.35*100,0) → 435
    TRUNC(-8.9) → -8 | INT(-8.9) → -9 | INT(-1E-20) → -1 | EVEN(-0.5) → -2 | EVEN(2) → 2
    ODD(0) → 1 | ODD(-2) → -3 | ODD(3) → 3 | MROUND(10,3) → 9 | MROUND(5,-2) → #NUM!
    MROUND(5,0) → 0 | MROUND(TRUE,1) → #VALUE! | MROUND(,5) → #N/A | CEILING(-2.5,2) → -2
    CEILING(-2.5,-2) → -4 | CEILING(2.5,-2) → #NUM! | CEILING(1.1,0.1) → 1.1 | CEILING(3,0) → 0
    FLOOR(0.3,0.1) → 0.3 | FLOOR(-2.5,-2) → -2 | FLOOR(3,0) → #DIV/0! | FLOOR(0,0) → 0
    CEILING.MATH(-5.5,2) → -4 | CEILING.MATH(-5.5,2,1) → -6 | FLOOR.MATH(-5.5,2,1) → -4
    CEILING.PRECISE(4.3,-2) → 6 | FLOOR.PRECISE(-3.2) → -4 | MOD(-3,2) → 1 | MOD(3,-2) → -1
    MOD(1,0) → #DIV/0! | QUOTIENT(-10,3) → -3 | QUOTIENT(1,0) → #DIV/0! | LN(0) → #NUM!
    LOG(8,2) → 3 | LOG(8,1) → #DIV/0! | SQRT(-1) → #NUM! | POWER(-8,1/3) → -2 | EXP(710) → #NUM!
    SIGN(-2) → -1 | SQRTPI(PI())/PI() → 1 | ACOS(2) → #NUM! | COT(0) → #DIV/0! | SIN(2^27) → #NUM!
    ATANH(1) → #NUM! | ACOTH(0.5) → #NUM! | ATAN2(0,0) → #DIV/0! | ATAN2(-1,0)/PI() → 1
    ACOT(-1)/PI() → 0.75 | CSCH(800) → 0 | COTH(0) → #DIV/0! | FACT(5.9) → 120 | FACT(-1) → #NUM!
    FACT(171) → #NUM! | FACTDOUBLE(7) → 105 | COMBIN(52,5) → 2598960 | COMBIN(2,3) → #NUM!
    COMBIN(1E9,5E8) → #NUM! | COMBINA(4,3) → 20 | PERMUT(5,2) → 20 | PERMUT(2,3) → #NUM!
    PERMUTATIONA(3,2) → 9 | MULTINOMIAL(2,3,4) → 1260 | GCD(24,{36,18}) → 6 | GCD(-1,2) → #NUM!
    GCD(A5) → #VALUE! | LCM(4,6.9,A5) → 12 | LCM(A5:A6) → 0 | SERIESSUM(2,1,2,{1,2,3}) → 114
    SERIESSUM(0,0,1,{1}) → #NUM! | BASE(255,16,4) → "00FF" | BASE(1,37) → #NUM!
    DECIMAL("zz",36) → 1295 | DECIMAL(2,2) → #NUM! | ROMAN(1994) → "MCMXCIV"
    ROMAN(499,{0,1,2,3,4}) → {"CDXCIX","LDVLIV","XDIX","VDIV","ID"} | ROMAN(4000) → #VALUE!
    ARABIC("-mcmxciv") → -1994 | ARABIC("a") → #VALUE! | SUM(A1:A6) → 7 | SUM("3",TRUE) → 4
    SUM(B1:B3) → #DIV/0! | SUMSQ(A1:A6) → 21 | PRODUCT(A1:A6) → 8 | PRODUCT(A5) → 0
    SUMPRODUCT(A1:A6,A1:A6) → 21 | COUNT(A1:B6) → 5 | SUMPRODUCT(A1:A2,A1:A3) → #VALUE!
    COUNTA(A:A) → 5 | AVERAGEA(A1:A6) → 1.6 | MINA(A1:A6) → 0 | AVERAGE(A5) → #DIV/0!
    MAX(A3:A5) → 0 | SUMXMY2({1,2,"x"},{3,5,9}) → 13 | SUMX2MY2({1,2},{3,5}) → -29
    SUMX2PY2({1,2},{3,5}) → 39 | SUMXMY2({1,2},{1}) → #N/A | MMULT({1,2;3,4},{1;1}) → {3;7}
    MMULT({1,2},{1,2}) → #VALUE! | MMULT(A5,1) → #VALUE! | MINVERSE({2,1;1,1}) → {1,-1;-1,2}
    MINVERSE({1,2;2,4}) → #NUM! | MINVERSE({1,2}) → #VALUE! | MDETERM({1,2;3,4}) → -2
    MUNIT(2) → {1,0;0,1} | MUNIT(0) → #VALUE! | TRANSPOSE({1,"a"}) → {1;"a"} | GAMMA(5) → 24
    GAMMA(0) → #NUM! | GAMMA(-1) → #NUM! | GAMMALN(0) → #NUM! | ERF(1,1) → 0 | BESSELK(0,1) → #NUM!
    BESSELJ(1,-1) → #NUM! | BESSELI(0,0.9) → 1
    PERCENTOF(A1:A2,A1:A6)*7 → 3 | PERCENTOF(1,0) → #DIV/0!
    ROUND(SIN(PI())*1E16,5) → 1.22515 | " €100 "+"1€" → 101 | " 2024-01-10 "+0 → #VALUE!
""")
def test_results_and_domain_errors(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        **{name.upper(): getattr(math, name)(0.7) for name in ("sin", "cos", "tan", "erf", "erfc")},
        **{f"{name.upper()}H": getattr(math, f"{name}h")(0.7) for name in ("sin", "cos", "tan")},
        **{name.upper(): getattr(math, name)(0.7) for name in ("asin", "acos", "atan", "asinh")},
        "CSC": 1 / math.sin(0.7),
        "SEC": 1 / math.cos(0.7),
        "SECH": 1 / math.cosh(0.7),
        "DEGREES": math.degrees(0.7),
        "RADIANS": math.radians(0.7),
        "GAMMALN": math.lgamma(0.7),
    }.items(),
)
def test_elementary_functions(name, expected):
    assert_values_equal(evaluate_formula(f"={name}(0.7)"), expected)


def test_bessel_functions_match_abramowitz_and_stegun():
    actual = [evaluate_formula(f"=BESSEL{kind}(1,0)") for kind in "IJKY"]
    assert_values_equal(actual, [1.266065878, 0.7651976866, 0.4210244382, 0.0882569642], 1e-9)


@given(st.integers(-(10**12), 10**12), st.integers(0, 8), st.integers(-3, 7))
def test_rounding_is_decimal(mantissa, shift, num_digits):
    number = Decimal(mantissa).scaleb(-shift)
    for name, mode in {"ROUND": ROUND_HALF_UP, "ROUNDUP": ROUND_UP, "TRUNC": ROUND_DOWN}.items():
        expected = float(number.quantize(Decimal(1).scaleb(-num_digits), mode))
        assert evaluate_formula(f"={name}(A1,{num_digits})", A1=float(number)) == expected


def test_rounding_inside_a_recurrence():
    balance, expected = Decimal(1000), []
    for _ in range(40):
        balance = (balance * Decimal("1.015")).quantize(Decimal("0.01"), ROUND_HALF_UP)
        expected.append(float(balance))
    assert calculate_cells({"A1": 1000, "A2:A41": "=ROUND(A1*1.015,2)"}, "A2:A41") == expected
