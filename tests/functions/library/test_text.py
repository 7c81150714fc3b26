"""Text functions and number formats against Microsoft's documented behaviour."""

import pytest

from sheetml.errors import SheetmlError
from tests.functions.formula_tables import assert_matches_example, parametrize_formulas
from tests.in_memory_workbooks import calculate_cells, evaluate_formula


@parametrize_formulas(r"""
    CONCAT(A:A,"!") → "a1.5TRUE!"
    CONCAT(A1,A2,A3,"!") → "a1.5!"
    CONCATENATE("a",1,TRUE) → "a1TRUE"
    TEXTJOIN("-",TRUE,A1:A5) → "a-1.5-TRUE"
    TEXTJOIN({"-","+"},FALSE,A1:A5) → "a-+1.5-TRUE+"
    TEXTJOIN("",TRUE,1/0) → #DIV/0!
    LEN("é😀") → 3
    LEFT("Sale Price",4)&RIGHT("Stock Number")&RIGHT("a",0) → "Saler"
    LEFT("a",-1) → #VALUE!
    MID("Fluid Flow",7,20) → "Flow"
    MID("a😀b",2,2) → "😀"
    MID("a",0,1) → #VALUE!
    REPLACE("abcdefghijk",6,5,"*") → "abcde*k"
    SUBSTITUTE("Quarter 1, 2011","1","2",3) → "Quarter 1, 2012"
    SUBSTITUTE("aaa","a","bb")&SUBSTITUTE("a","","b") → "bbbbbba"
    SUBSTITUTE(REPT("a",30000),"a",REPT("b",30000)) → #VALUE!
    REPT("*-",3) → "*-*-*-"
    REPT("ab",1e15) → #VALUE!
    REPT("",1e300) → ""
    FIND("M","Miriam McGovern",3) → 8
    FIND("x","X") → #VALUE!
    FIND("","ab",2) → 2
    SEARCH("MARGIN","Profit Margin") → 8
    SEARCH("r?f*g","Profit Margin") → 2
    SEARCH("~?","Why?") → 4
    SEARCH(REPT("*a",60)&"b",REPT("a",3000)) → #VALUE!
    EXACT("Word","word") → False
    UPPER("straße é")&LOWER("ÀB") → "STRAßE Éàb"
    PROPER("2-way 76BudGet it's")&PROPER(" éLAN") → "2-Way 76Budget It'S Élan"
    TRIM("  a   b ") → "a b"
    CLEAN(CHAR(9)&"a"&CHAR(10)) → "a"
    CHAR(128)&CODE("€")&CODE("の") → "€12863"
    CHAR(0) → #VALUE!
    UNICHAR(128512)&UNICODE("😀") → "😀128512"
    UNICHAR(55296) → #N/A
    TEXTBEFORE("a-b-c","-",2) → "a-b"
    TEXTAFTER("a-b+c",{"-","+"},-1) → "c"
    TEXTAFTER("aXb","x",,1) → "b"
    TEXTBEFORE("abc","-",,,1) → "abc"
    TEXTBEFORE("abc","-") → #N/A
    TEXTBEFORE("abc","-",,,,0) → 0
    TEXTAFTER("abc","b",0) → #VALUE!
    ARRAYTOTEXT(TEXTSPLIT("1,2;3",",",";"),1) → '{"1","2";"3",#N/A}'
    ARRAYTOTEXT(TEXTSPLIT("a..b",,".",TRUE),1) → '{"a";"b"}'
    TEXTSPLIT("a","") → #VALUE!
    ARRAYTOTEXT(A1:A4) → "a, , 1.5, TRUE"
    VALUETOTEXT("a",1)&VALUETOTEXT(1/0) → '"a"#DIV/0!'
    T(1)&T("a") → "a"
    VALUE("$1,000") → 1000
    VALUE("2255225522552259")-2255225522552000 → 250
    VALUE("1e99999999999999999999") → #VALUE!
    VALUE("16:48:00")-VALUE("12:00:00") → 0.200000000000
    VALUE(TRUE) → #VALUE!
    NUMBERVALUE("2.500,27",",",".") → 2500.27
    NUMBERVALUE("9 %%") → 0.00090000000
    NUMBERVALUE("1.2,3") → #VALUE!
    FIXED(1234.567,1)&" "&FIXED(-1234.567,-1,TRUE)&" "&FIXED(2.675) → "1,234.6 -1230 2.68"
    DOLLAR(1234.567)&DOLLAR(-1234.567,-2) → "$1,234.57($1,200)"
    REGEXTEST("Abc","^a",1) → True
    REGEXTEST(REPT("a",5000)&"!","^(a+)+$") → False
    REGEXTEST("a","(") → #VALUE!
    REGEXEXTRACT("a12b3","\d+") → "12"
    CONCAT(REGEXEXTRACT("a12b3","\d+",1),REGEXEXTRACT("k=v","(.)=(.)",2)) → "123kv"
    REGEXEXTRACT("a","b") → #N/A
    REGEXREPLACE("Ann Lee","(\w+) (\w+)","$2, ${1}$$") → "Lee, Ann$"
    REGEXREPLACE("a1b2é3","[0-9]","_",-1) → "a1b2é_"
    REGEXREPLACE("a","a","$1") → #VALUE!
    REGEXREPLACE(REPT("a",9000),"a",REPT("b",9000)) → #VALUE!
""")
def test_examples(formula, expected):
    assert_matches_example(formula, expected, {"A1:A4": ["a", None, 1.5, True]})


DATETIME_SERIAL = 40982 + (13 * 3600 + 5 * 60 + 9.26) / 86400


@pytest.mark.parametrize(
    ("cell_value", "format_text", "expected"),
    [
        (1234.567, "$#,##0.00", "$1,234.57"),
        (-1234.5, "$#,##0", "-$1,235"),
        (1.005, "0.00", "1.01"),
        (-0.001, "0.00", "0.00"),
        (0.631, "#.#", ".6"),
        (12, "#.0#", "12.0"),
        (5.25, "???.???", "  5.25 "),
        (12.5, ".00", "12.50"),
        (5, "0,000", "0,005"),
        (0.285, "0.0%", "28.5%"),
        (12200000, "0.0,,", "12.2"),
        (12000, '#,"k"', "12k"),
        (1234, "0000000", "0001234"),
        (1234567898, "[<=9999999]###-####;(###) ###-####", "(123) 456-7898"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
        (12200000, "0.00E+00", "1.22E+07"),
        (12200000, "##0.0E+0", "12.2E+6"),
        (0.009999, "0.0E+00", "1.0E-02"),
        (0, "0.0E+00", "0.0E+00"),
        (4.34, "# ?/?", "4 1/3"),
        (5.25, "# ???/???", "5   1/4  "),
        (2.5, "?/8", "20/8"),
        (3, "# ?/?", "3    "),
        (-5, "0;[Red](0)", "(5)"),
        (0, '0;-0;"nil"', "nil"),
        (-5, "0;;", ""),
        (5, "", ""),
        (5, "[$€-407] 0_)", "€ 5 "),
        (1 / 3, "General", "0.333333333"),
        (123456789012, "General", "1.23457E+11"),
        (-5, 'General" m"', "-5 m"),
        (5, "@", "5"),
        ("a", '0;0;0;"<"@">"', "<a>"),
        ("a", "0.0", "a"),
        ("5", "0.0", "5.0"),
        (True, "0", "TRUE"),
        (None, "0.0", "0.0"),
        (DATETIME_SERIAL, "MM/DD/YY", "03/14/12"),
        (DATETIME_SERIAL, "ddd dddd mmm mmmm mmmmm yyyy", "Wed Wednesday Mar March M 2012"),
        (DATETIME_SERIAL, "m/d h:mm AM/PM", "3/14 1:05 PM"),
        (DATETIME_SERIAL, "hh:mm:ss.0", "13:05:09.3"),
        (DATETIME_SERIAL, "mm:ss", "05:09"),
        (DATETIME_SERIAL, "dd.mm.yyyy", "14.03.2012"),
        (1.5, "[h]:mm", "36:00"),
        (0.05, "[mm]:ss", "72:00"),
        (-1, "yyyy", "#VALUE!"),
        (1, "yy0", "#VALUE!"),
        (1, "0;0;0;0;0", "#VALUE!"),
    ],
)
def test_number_formats(cell_value, format_text, expected):
    assert (
        evaluate_formula(
            "=TEXT(A1,B1)", A1=cell_value, B1='="' + format_text.replace('"', '""') + '"'
        )
        == expected
    )


@pytest.mark.parametrize(
    "formula",
    [
        'TEXT(1,"[$-407]mmmm")',
        'TEXT(1,"[DBNum1]0")',
        'MID("😀",1,1)',
        'REGEXTEST("ab","a(?=b)")',
        'REGEXTEST("a","((a{999}){999}){999}")',
        r'REGEXTEST("é","\w")',
        "REPT(SEQUENCE(20000,1,1000000),4000)",
    ],
)
def test_unsupported_or_oversized_results_are_rejected(formula):
    with pytest.raises(SheetmlError, match="cannot be calculated"):
        evaluate_formula("{=" + formula + "}")


def test_splits_of_different_sizes_in_one_block():
    cells = {"A1:A3": ["a b", "c", "d e f"], "B1:B3": '=COUNTA(TEXTSPLIT(A1," "))'}
    assert calculate_cells(cells, "B1:B3") == [2, 1, 3]


def test_memoization_distinguishes_true_from_one():
    cells = {"A1:A1200": [1, True], "B1:B1200": '=TEXT(A1,"0.0")'}
    assert calculate_cells(cells, "B1:B1200") == ["1.0", "TRUE"] * 600
