"""Dates and times against Microsoft's documented examples and Python's calendar."""

import datetime
import random

import pytest

from sheetml.engine import Calculator
from tests.functions.formula_tables import assert_matches_example, parametrize_formulas
from tests.in_memory_workbooks import (
    assert_values_equal,
    build_workbook,
    calculate_cells,
    read_cells,
)


@parametrize_formulas("""
    DATE(2008,14,2) → d2009-2-2
    DATE(108,1,-15) → d2007-12-16
    DATE(1900,2,29) → 60
    DATE(1900,1,1) → 1
    DATE(10000,1,1) → #NUM!
    DATE(9999,12,32) → #NUM!
    DATE(2000,1e30,1) → #NUM!
    YEAR(0)&"-"&MONTH(0)&"-"&DAY(0) → "1900-1-0"
    MONTH(60)&"-"&DAY(60) → "2-29"
    DAY(d2020-1-1-1e-7) → 1
    YEAR(-0.5) → #NUM!
    YEAR("no date") → #VALUE!
    MONTH("15-Apr-2011") → 4
    EDATE(d2020-1-31,1) → d2020-2-29
    EDATE(d2011-1-15,-1.9) → d2010-12-15
    EDATE(40,-2) → #NUM!
    EDATE(TRUE,1) → #VALUE!
    EOMONTH(d2011-1-1,-3) → d2010-10-31
    EOMONTH(d9999-12-1,1) → #NUM!
    DAYS("3/15/2011","2/1/2011") → 42
    DAYS360(d2011-1-1,d2011-12-31) → 360
    DAYS360(d2011-1-1,d2011-12-31,TRUE) → 359
    DAYS360(d2011-1-30,d2011-2-1) → 1
    DAYS360(d2011-2-28,d2011-3-31) → 30
    YEARFRAC(d2012-1-1,d2012-7-30) → 0.58055556
    YEARFRAC(d2012-7-30,d2012-1-1,1) → 0.57650273
    YEARFRAC(d2012-1-1,d2012-7-30,3) → 0.57808219
    YEARFRAC(d2011-3-1,d2012-3-1,1) → 1
    YEARFRAC(d2011-2-28,d2012-2-29) → 1
    YEARFRAC(1,2,5) → #NUM!
    DATEDIF(d2001-1-1,d2003-1-1,"Y") → 2
    DATEDIF(d2001-6-1,d2002-8-15,"d") → 440
    DATEDIF(d2001-6-1,d2002-8-15,"YD") → 75
    DATEDIF(d2001-6-16,d2002-8-15,"M") → 13
    DATEDIF(d2001-6-16,d2002-8-15,"YM") → 1
    DATEDIF(d2001-6-16,d2002-8-15,"MD") → 30
    DATEDIF(2,1,"D") → #NUM!
    DATEDIF(1,2,"YDS") → #NUM!
    WEEKDAY(d2008-2-14) → 5
    WEEKDAY(d2008-2-14,3) → 3
    WEEKDAY(d2008-2-14,14) → 1
    WEEKDAY(1,4) → #NUM!
    WEEKNUM(d2012-3-9) → 10
    WEEKNUM(d2012-3-9,2) → 11
    WEEKNUM(d2021-1-1,21) → 53
    TIME(16,48,10) → 0.7001157
    TIME(27,0,0) → 0.125
    TIME(0,-1,0) → #NUM!
    HOUR("7/18/2011 7:45")&MINUTE("12:45:00 PM")&SECOND("4:48:18 PM") → "74518"
    HOUR(1-1e-7) → 0
    SECOND(-1) → #NUM!
    NETWORKDAYS(d2012-10-1,d2013-3-1) → 110
    NETWORKDAYS(d2013-3-1,d2012-10-1,A:A) → -107
    NETWORKDAYS(1,9,"soon") → #VALUE!
    NETWORKDAYS.INTL(d2006-1-1,d2006-2-1,7,{"2006/1/2","2006/1/16"}) → 22
    NETWORKDAYS.INTL(d2006-1-1,d2006-2-1,"0010001",{"2006/1/2","2006/1/16"}) → 20
    NETWORKDAYS.INTL(1,9,"1111111") → 0
    NETWORKDAYS.INTL(1,9,"012") → #VALUE!
    WORKDAY(d2008-10-1,151) → d2009-4-30
    WORKDAY(d2012-11-21,1,A1:A3) → d2012-11-23
    WORKDAY(d2024-6-1,-1) → d2024-5-31
    WORKDAY(d2024-6-1,0) → d2024-6-1
    WORKDAY.INTL(d2012-1-1,90,11) → d2012-4-14
    WORKDAY.INTL(d2012-1-1,30,17) → d2012-2-5
    WORKDAY.INTL(d2012-1-1,30,0) → #NUM!
    WORKDAY.INTL(d2012-1-1,30,"1111111") → #VALUE!

    DATEVALUE("8/22/2011") → d2011-8-22
    DATEVALUE("22-MAY-2011 6:30 pm") → d2011-5-22
    DATEVALUE("2011/02/23") → d2011-2-23
    DATEVALUE("Sept 5, 29") → d2029-9-5
    DATEVALUE("5jan30") → d1930-1-5
    DATEVALUE("March 2020") → d2020-3-1
    DATEVALUE("2020-03") → d2020-3-1
    DATEVALUE("2/29/2011") → #VALUE!
    DATEVALUE("22/8/2011") → #VALUE!
    DATEVALUE("1/1/1899") → #VALUE!
    DATEVALUE(40000) → #VALUE!
    TIMEVALUE("2:24 AM") → 0.100000000000
    TIMEVALUE("22-Aug-2011 6 PM") → 0.75
    TIMEVALUE("1:30PM") → #VALUE!
    TIMEVALUE("12:00 am") → 0
    TIMEVALUE("13:00 PM") → #VALUE!
    "36:00"*2 → 3
    "1:30.5"*86400 → 90.500000000
    "2020-01-31 12:00"+0.5 → d2020-2-1
    "-1 1/4"+0 → -1.25
    "1 2"+0 → #VALUE!
    "A1"+0 → #VALUE!
""")
def test_examples(formula, expected):
    assert_matches_example(formula, expected, {"A1:A3": [41235, 41247, 41295]})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("DATE(1904,1,2)", 1),
        ("DATE(1903,12,31)", "#NUM!"),
        ("YEAR(0)", 1904),
        ("WEEKDAY(0)", 6),
        ("EDATE(0,1)", 31),
        ("WORKDAY(0,1,3)", 4),
        ('"7/5/2011"+0', 39267),
        ('DAY("7/5/2011")', 5),
        ('TEXT(39267.5,"yyyy-mm-dd h")', "2011-07-05 12"),
        ('TEXT(-0.25,"h:mm")', "-6:00"),
    ],
)
def test_1904_date_system(formula, expected):
    workbook = build_workbook({"A1": f"={formula}"})
    workbook.date1904 = True
    assert_values_equal(read_cells(Calculator(workbook), "A1"), expected)
    assert calculate_cells({"A1": "=DATE(1904,1,2)"}, "A1") == 1463


def test_date_components_match_datetime():
    serials = random.Random(0).sample(range(61, 2_958_466), 300)
    formulas = ["YEAR(A1)", "MONTH(A1)", "DAY(A1)", "WEEKDAY(A1,2)", "ISOWEEKNUM(A1)"]
    formulas += ["DATE(B1,C1,D1)", 'DATEVALUE(TEXT(A1,"mmmm d, yyyy"))']
    cells = {
        f"{column}1:{column}300": f"={formula}"
        for column, formula in zip("BCDEFGH", formulas, strict=True)
    }
    expected = []
    for serial in serials:
        day = datetime.date(1899, 12, 30) + datetime.timedelta(serial)
        expected += [*day.timetuple()[:3], day.isoweekday(), day.isocalendar().week, serial, serial]
    assert_values_equal(calculate_cells({"A1:A300": serials, **cells}, "B1:H300"), expected)
