"""Bases, bits, complex numbers and units against Microsoft's examples and their definitions."""

import cmath

import pytest

from tests.functions.formula_tables import assert_matches_example, parametrize_formulas
from tests.in_memory_workbooks import assert_values_equal, calculate_cells, evaluate_formula


@parametrize_formulas("""
    BIN2DEC(1111111111) → -1
    BIN2HEX(11111011,4) → "00FB"
    BIN2OCT(1001,3) → "011"
    BIN2DEC(102) → #NUM!
    BIN2DEC(TRUE) → #VALUE!
    DEC2BIN(-100) → "1110011100"
    DEC2BIN(512) → #NUM!
    DEC2HEX(64,1) → #NUM!
    DEC2HEX(-54) → "FFFFFFFFCA"
    DEC2OCT(58,3) → "072"
    HEX2BIN("F",8) → "00001111"
    HEX2DEC("ffffffff5b") → -165
    HEX2DEC("1_0") → #NUM!
    HEX2OCT("FFFFFFFF00") → "7777777400"
    OCT2BIN(7777777000) → "1000000000"
    OCT2DEC(54) → 44
    OCT2HEX(7777777533) → "FFFFFFFF5B"
    BASE(15,2,10) → "0000001111"
    BASE(1,37) → #NUM!
    DECIMAL("zap",36) → 45745
    DECIMAL("2",2) → #NUM!
    BITAND(13,25)&BITOR(23,10)&BITXOR(5,3) → "9316"
    BITAND(1.5,1) → #NUM!
    BITLSHIFT(4,2)&BITRSHIFT(13,2) → "163"
    BITLSHIFT(1,48) → #NUM!
    DELTA(5,4)&DELTA(0)&GESTEP(5,5)&GESTEP(-1) → "0110"
    ROMAN(499)&" "&ROMAN(499,1)&" "&ROMAN(499,2) → "CDXCIX LDVLIV XDIX"
    ROMAN(499,3)&" "&ROMAN(499,FALSE)&ROMAN(0) → "VDIV ID"
    ROMAN(4000) → #VALUE!
    ARABIC(" -mcmxii") → -1912
    ARABIC("IIA") → #VALUE!
    COMPLEX(3,4,"j")&" "&COMPLEX(0,-1)&" "&COMPLEX(1,0) → "3+4j -i 1"
    COMPLEX(1,1,"I") → #VALUE!
    IMABS("5+12i") → 13
    IMREAL("6-9i")&IMAGINARY("-j") → "6-1"
    IMREAL("1+2") → #NUM!
    IMARGUMENT("3+4i") → 0.92729522
    IMARGUMENT(0) → #DIV/0!
    IMCONJUGATE("3+4i") → "3-4i"
    IMSUM("3+4i",{"5-3i",1}) → "9+i"
    IMSUM("i","j") → #VALUE!
    IMSUB("13+4i","5+3i") → "8+i"
    IMPRODUCT("3+4i","5-3i") → "27+11i"
    IMDIV("-238+240i","10+24i") → "5+12i"
    IMDIV("i",0) → #NUM!
    IMREAL(IMPOWER("2+3i",3)) → -46
    IMLN(0) → #NUM!
    CONVERT(1,"lbm","kg") → 0.45359237
    CONVERT(68,"F","C") → 20
    CONVERT(0,"C","mK") → 273150
    CONVERT(100,"ft^2","m2") → 9.290304
    CONVERT(1,"km3","l") → 1000000000000
    CONVERT(1,"gal","in3") → 231
    CONVERT(1,"kibyte","bit") → 8192
    CONVERT(1,"hr","min") → 60
    CONVERT(2.5,"ft","sec") → #N/A
    CONVERT(1,"kft","m") → #N/A
""")
def test_examples(formula, expected):
    assert_matches_example(formula, expected)


Z = 0.4 - 1.3j
COMPLEX_RESULTS = {
    **{name: getattr(cmath, name)(Z) for name in ("sqrt", "exp", "log10", "tan")},
    **{name: getattr(cmath, name)(Z) for name in ("sin", "cos", "sinh", "cosh")},
    "ln": cmath.log(Z),
    "log2": cmath.log(Z, 2),
    "sec": 1 / cmath.cos(Z),
    "csc": 1 / cmath.sin(Z),
    "cot": 1 / cmath.tan(Z),
    "sech": 1 / cmath.cosh(Z),
    "csch": 1 / cmath.sinh(Z),
}


@pytest.mark.parametrize("name", COMPLEX_RESULTS)
def test_complex_functions_match_cmath(name):
    assert complex(evaluate_formula(f'=IM{name.upper()}("0.4-1.3j")')) == pytest.approx(
        COMPLEX_RESULTS[name], 1e-14
    )


@pytest.mark.parametrize("form", range(5))
def test_roman_numerals_round_trip(form):
    cells = {"A1:A3999": f"=ARABIC(ROMAN(ROW(),{form}))"}
    assert_values_equal(calculate_cells(cells, "A1:A3999"), list(range(1, 4000)))
