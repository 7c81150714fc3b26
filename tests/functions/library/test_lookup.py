"""Lookup, reference, logical, information and array functions, against their definitions."""

import pytest

from sheetml.errors import SheetmlError
from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import calculate_cells, evaluate_formula

CELLS = {
    "A1:A5": [10, 20, 20, 30, 40],
    "B1:B5": ["a", "b", "c", "Dog", None],
    "C1:C5": [3, 1, 2, 1, "#N/A"],
    "D1:D2": "=A1*2",
    "T!A1": 7,
}


@parametrize_formulas("""
    VLOOKUP(20,A1:B5,2,FALSE) → "b" | VLOOKUP(20,A:B,2) → "c" | VLOOKUP(35,A1:B5,2) → "Dog"
    VLOOKUP(5,A1:B5,2) → #N/A | VLOOKUP("20",A1:B5,2,0) → #N/A | VLOOKUP(10,A1:B5,3) → #REF!
    VLOOKUP(10,A1:B5,0) → #VALUE! | VLOOKUP("d*",B1:C5,2,) → 1 | VLOOKUP(B5,B1:C5,2,0) → #N/A
    VLOOKUP(40,A1:B5,2)&"" → "" | VLOOKUP(10,A1:C5,{2,3},0) → {"a",3} | HLOOKUP("a",B1:C2,2,0) → "b"
    MATCH(25,A1:A5) → 3 | MATCH(25,{40,30,20},-1) → 2 | MATCH("DOG",B:B,0) → 4
    MATCH(10,A1:B5,0) → #N/A | MATCH(9E99,C:C) → 4 | MATCH({40,9},A1:A5,0) → {5,#N/A}
    LOOKUP(31,A1:B5) → "Dog" | LOOKUP(2,1/(C1:C4=1),A1:A4) → 30 | LOOKUP(2,{1,2,3;4,5,6}) → 5
    XMATCH(20,A1:A5,0,-1) → 3 | XMATCH(2.5,C1:C4,1) → 1 | XMATCH(2.5,C1:C4,-1) → 3
    XMATCH("d*",B1:B5) → #N/A | XMATCH("d*",B1:B5,2) → 4 | XMATCH(25,A1:A5,1,2) → 4
    XMATCH(25,{40,30,20},-1,-2) → 3 | XMATCH(1,A1:A5,5) → #VALUE! | XMATCH(B5,B:B) → 5
    XLOOKUP(30,A1:A5,B1:C5) → {"Dog",1} | XLOOKUP(9,A1:A5,B1:B5,"no") → "no"
    XLOOKUP(9,A1:A5,B1:B5) → #N/A | XLOOKUP(10,A1:A5,B1:B4) → #VALUE!
    SUM(XLOOKUP("b",B1:B5,A1:A5):A4) → 70 | INDEX(A1:C5,4,2) → "Dog" | INDEX(A1:C1,3) → 3
    INDEX(A1:A5,6) → #REF! | INDEX(A1:A5,-1) → #VALUE! | SUM(INDEX(A1:C5,0,1)) → 120
    INDEX({1,2;3,4},2,0) → {3,4} | INDEX((A1:A2,C1:C2),1,1,2) → 3 | SUM(A1:INDEX(A:A,3)) → 50
    OFFSET(A1,3,1) → "Dog" | SUM(OFFSET(A1,1,0,2)) → 40 | SUM(OFFSET(A5,0,0,-2)) → 70
    OFFSET(A1,-1,0) → #REF! | OFFSET(A1,0,0,0) → #REF! | INDIRECT("T!A01") → 7
    SUM(INDIRECT("A1:A"&2)) → 30 | INDIRECT("R[-49]C1",FALSE) → 10 | INDIRECT("1+1") → #REF!
    SUM(INDIRECT("C1",FALSE)) → 120 | INDIRECT("A1",FALSE) → #REF! | ROW() → 50 | COLUMN() → 26
    ROW(A2:A3) → {2;3} | COLUMN(B1:C9) → {2,3} | ROWS(Z:Z) → 1048576 | COLUMNS({1,2,3}) → 3
    AREAS((A1,B2:B3)) → 2 | ADDRESS(2,28) → "$AB$2" | ADDRESS(2,3,2,FALSE) → "R2C[3]"
    ADDRESS(1,1,4,,"My sheet") → "'My sheet'!A1" | ADDRESS(0,1) → #VALUE!
    FORMULATEXT(D2) → "=A2*2" | FORMULATEXT(A1) → #N/A | ISFORMULA(D1) → TRUE | SHEET(T!A1) → 2
    SHEET("nowhere") → #N/A | SHEETS() → 2 | CELL("type",B1) → "l"
    HYPERLINK("#A1") → "#A1" | HYPERLINK("#A1",2) → 2
""")
def test_lookups_and_references(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


@parametrize_formulas("""
    IF(B5,1) → FALSE | IF(C5,1,2) → #N/A | IF({1,0},"a",2) → {"a",2} | IFS(0,1,1,2) → 2
    IFS(0,1) → #N/A | SWITCH("B","a",1,"b",2) → 2 | SWITCH(9,1,2) → #N/A | SWITCH(9,1,2,3) → 3
    CHOOSE(2.9,1,2,1/0) → 2 | CHOOSE(4,1) → #VALUE! | IFERROR(C5,1) → 1 | IFNA(1/0,1) → #DIV/0!
    AND(A1:B5) → TRUE | AND(B1:B5) → #VALUE! | OR("true") → TRUE | OR("x",FALSE) → FALSE
    XOR(1,1,1) → TRUE | NOT(0) → TRUE | ISBLANK(B5) → TRUE | ISNUMBER("1") → FALSE
    ISTEXT(B1) → TRUE | ISNONTEXT(C5) → TRUE | ISLOGICAL(1) → FALSE | ISERR(C5) → FALSE
    ISERROR(C5) → TRUE | ISNA(C5) → TRUE | ISEVEN(-2.5) → TRUE | ISODD(TRUE) → #VALUE!
    ISREF(A1) → TRUE | ISREF(1) → FALSE | N(TRUE) → 1 | N("7") → 0 | ERROR.TYPE(C5) → 7
    ERROR.TYPE(1) → #N/A | TYPE(B1) → 2 | TYPE(C5) → 16 | TYPE({1,2}) → 64 | "a"="A" → TRUE
    "é"<"f" → TRUE | "_"<"1" → TRUE | 9<"1" → TRUE | "z"<FALSE → TRUE
""")
def test_logic_and_information(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


@parametrize_formulas("""
    SEQUENCE(2,2,0,5) → {0,5;10,15} | SEQUENCE(0) → #CALC! | SEQUENCE(-1) → #VALUE!
    FILTER(A1:B4,C1:C4=1) → {20,"b";30,"Dog"} | FILTER({1,2,3},{1,0,1}) → {1,3}
    FILTER(A1:A2,{0;0}) → #CALC! | FILTER(A1:A2,{0;0},"no") → "no" | FILTER(A1:A5,C1:C5) → #N/A
    SORT({"b";2;TRUE;"A";1}) → {1;2;"A";"b";TRUE} | SORT({1,3,2},1,-1,TRUE) → {3,2,1}
    SORT({1,1;1,2;0,0},{1,2},{1,-1}) → {0,0;1,2;1,1} | SORT(A1:A5,2) → #VALUE!
    SORTBY(B1:B4,C1:C4,1,A1:A4,-1) → {"Dog";"b";"c";"a"} | SORTBY(B1:B4,C1:C3) → #VALUE!
    SORTBY(B1:B4,C1:C4,1,A1:A4) → {"b";"Dog";"c";"a"} | UNIQUE({"a";"A";1;"1"}) → {"a";1;"1"}
    UNIQUE(C1:C4,,TRUE) → {3;2} | UNIQUE({1,1},TRUE,TRUE) → #CALC! | TAKE(A1:C5,-2,1) → {30;40}
    DROP({1,2;3,4},1,-1) → {3} | DROP(A1:A5,5) → #CALC! | CHOOSEROWS(A1:A5,-1,{1}) → {40;10}
    CHOOSECOLS({1,2},3) → #VALUE! | VSTACK({1,2},3) → {1,2;3,#N/A} | HSTACK(1,"a") → {1,"a"}
    EXPAND(1,2,2,0) → {1,0;0,0} | EXPAND({1,2},1,1) → #VALUE! | TOCOL({1,2;3,4},,TRUE) → {1;3;2;4}
    TOROW(B4:C5,3) → {"Dog",1} | WRAPROWS({1,2,3},2) → {1,2;3,#N/A}
    WRAPCOLS({1,2,3},2,0) → {1,3;2,0} | WRAPROWS({1,2},0) → #NUM! | ROWS(TRIMRANGE(B:B)) → 4
""")
def test_arrays(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


def test_dynamic_references_are_evaluated_after_their_precedents():
    cells = {"A1:A2": '=INDIRECT("C"&ROW())+OFFSET(B1,0,2)', "C1:C2": "=D1*10", "D1:D2": "=ROW()"}
    assert calculate_cells(cells, "A1:A2") == [11, 22]


@pytest.mark.parametrize("formula", ["SUM(OFFSET(A1,{0,1},0))", 'CELL("width",A1)'])
def test_unsupported_cases_are_rejected(formula):
    with pytest.raises(SheetmlError, match="cannot be calculated"):
        evaluate_formula(f"={formula}")


def test_xlookup_rejects_a_fallback_longer_than_its_lookup_values():
    assert calculate_cells({"A1:A2": "{=XLOOKUP({1;9},{1;2},{3;4},{5;6})}"}, "A1:A2") == [3, 6]
    with pytest.raises(SheetmlError, match="if_not_found"):
        calculate_cells({"A1:A3": "{=XLOOKUP({1;9},{1;2},{3;4},{5;6;7})}"}, "A1:A3")
