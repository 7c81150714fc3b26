"""Observed behaviour of Excel that Microsoft's reference does not specify.

The values are Excel's, as the tests of formulon, ExcelFinancialFunctions and ClosedXML have them.
"""

from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import assert_values_equal, calculate_cells


@parametrize_formulas("""
SUM(0.5,-0.4,-0.1)=0 → TRUE | AVERAGE({0.5,-0.4,-0.1})=0 → TRUE | SUM(A1:A4,B1:B3) → 0
SUBTOTAL(9,A1:A3) → 0 | SUM(A1:A3,0) → 2 | SUMPRODUCT(A1:A3) → 2 | SUM(2^53,16,-(2^53)) → 16
""")
def test_sum_flushes_cancellation_in_its_last_addition(formula, expected):
    assert_evaluates_to(formula, expected, {"A1:A4": [1.3, 1e16, -1e16, "x"]})


def test_running_sum_flushes_cancellation_in_its_last_addition():
    cells = {"A1:A5": [0.5, -0.4, -0.1, None, 0], "B1:B5": "=SUM(A$1:A1)=0"}
    assert_values_equal(calculate_cells(cells, "B1:B5"), [False, False, True, True, False])


@parametrize_formulas("""
DATE(2025,1,14.9999997616) → 45672 | DATE(2025,1,14.999999761) → 45671
DATE(2025,3,-1.0000001) → 45715 | DATE(2025.9999999,6,15) → 46188 | DATE(2025,5.9999999,15) → 45823
DATE(2025,1,1000000) → 78424 | DATE(2025,1,-32768) → 12889 | DATE(2025,1,-32769) → 78424
DATE(2025,32766,1) → 1042920 | DATE(2025,32767,1) → #NUM! | DATE(5000,-32768,1) → #NUM!
TIME(0,0,0.99999995)*86400 → 1 | TIME(0,0,0.9999995) → 0 | TIME(1,-0.9999999,0)*1440 → 59
WEEKNUM(10,) → 2 | WORKDAY.INTL(45658,10,TRUE) → 45672 | WORKDAY.INTL(45658,10,FALSE) → #NUM!
YEARFRAC(1,62,1)*365 → 61 | YEARFRAC(60,426,1)*365 → 366 | YEARFRAC(1,731,1) → 2
YEARFRAC(59,36584,1) → 100.000677690431 | DAYS360(60,61) → 1 | EDATE(45672,0.9999999) → 45672
FACT(3.9999999) → 24 | COMBIN(5.9999999,2) → 10 | COMBIN(1E15,2) → #NUM! | PERMUT(1E16,1) → #NUM!
RIGHTB("abcdef",2.9999999) → "def" | MID("abc",1.9999999,1) → "a"
DOLLAR(1.23456,1.9999999) → "$1.23"
""")
def test_integer_truncation_and_dates(formula, expected):
    assert_evaluates_to(formula, expected)


@parametrize_formulas("""
NUMBERVALUE("1.234.567,5",",") → 1234567.5 | NUMBERVALUE("1.5",":") → 1.5 | NUMBERVALUE("%") → 0
NUMBERVALUE("1,500",".",";") → 1500 | NUMBERVALUE("1,5",".",";") → #VALUE!
NUMBERVALUE("15",".",".") → #VALUE! | NUMBERVALUE("1.5,000") → #VALUE! | NUMBERVALUE(1.5,",") → 15
NUMBERVALUE("(5)%%") → -0.0005 | NUMBERVALUE(REPT("0",255)&"1") → #VALUE!
TEXT(PI(),"# ??/??") → "3  1/7 " | TEXT(123.456,"# ?/?") → "123 1/2"
TEXT(EXP(1),"# ???/???") → "2 385/536" | TEXT(0.98765,"# ??/??") → " 80/81"
TEXT(0.999,"# ?/?") → "1    " | TEXT(0,"#.##E+00") → "0.E+00" | TEXT(0,"##0.0E+0") → "000.0E+0"
TEXT("abc","text is @") → #VALUE! | LOWER("ΟΔΥΣΣΕΥΣ") → "οδυσσευς" | LOWER("İ") → "i"
LEN(CLEAN(UNICHAR(127)&UNICHAR(128)&UNICHAR(159)&UNICHAR(160))) → 2
""")
def test_text(formula, expected):
    assert_evaluates_to(formula, expected)


@parametrize_formulas("""
AMORDEGRC(10000,43831,44196,1000,{0,1,2,3,4},0.2,4) → {3989,2404,1443,1082,1082}
AMORDEGRC(10000,43831,44196,1000,{0,1,2,3,4},0.05,1) → {1247,1094,957,838,733}
AMORDEGRC(10000,43831,43831,1000,3,0.25,0) → 0 | AMORDEGRC(10000,43831,43831,1000,4,0.2,4) → 0
AMORDEGRC(100,35854,36585,10,{0,0.3,1,1.7,2,10},0.07,1) → {35,0,11,11,9,2}
AMORDEGRC(100,35854,36585,50,{0,1,2},0.3,3) → {50,23,0}
AMORLINC(100,35854,36585,10,{0,0.3,1.7,11.3,13},0.07,3) → {14,7,7,6,0}
AMORLINC(100,35854,36585,10,0,0.1,{0,1,4}) → {20,20,20.02777777777778}
""")
def test_french_depreciation(formula, expected):
    assert_evaluates_to(formula, expected)


@parametrize_formulas("""
TOROW(PIVOTBY(A1:A3,B1:B3,C1:C3,_xleta.SUM,3,0,,0)) → {"","c","","","p","q","r","v","v","x",1,3}
INDEX(PIVOTBY(A2:A3,B2:B3,C2:C3,_xleta.SUM,2),0,2) → {"Column Field 1";"p";"Value 1";1;1}
INDEX(PIVOTBY(A2:A3,B2:B3,C2:D3,_xleta.SUM),1,0) → {"","p","p","q","q","Total","Total"}
INDEX(PIVOTBY(A2:A3,B2:B3,C2:D3,_xleta.SUM),2,0) → {"x",1,10,3,30,"",""}
GROUPBY(A2:A3,C2:C3,_xleta.SUM,2,0) → {"Row Field 1","Value 1";"x",4}
GROUPBY(A2:A3,C2:C3,nothing) → #NAME? | PIVOTBY(A2:A3,B2:B3,C2:C3,nothing) → #NAME?
""")
def test_groupby_and_pivotby_layouts(formula, expected):
    assert_evaluates_to(formula, expected, {"A1:D3": [*"rcvw", "x", "p", 1, 10, "x", "q", 3, 30]})
