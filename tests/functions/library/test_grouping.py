"""Grouping, arrays of options and of references, and other forms from Microsoft's reference."""

from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas

CELLS = {
    "A1:C1": ["Town", "Kind", "Sold"],
    "A2:A6": ["b", "a", "B", "a", "c"],
    "B2:B6": ["x", "y", "y", "y", "x"],
    "C2:C6": [1, 2, 4, 8, 5],
    "E1": "=SEQUENCE(2)",
}


@parametrize_formulas("""
GROUPBY(A2:A6,C2:C6,_xleta.SUM) → {"a",10;"b",5;"c",5;"Total",20}
GROUPBY(B1:B6,C1:C6,_xleta.MAX,,0) → {"x",5;"y",8}
GROUPBY(B1:B6,C1:C6,_xleta.SUM,3,-1,-2) → {"Kind","Sold";"Total",20;"y",14;"x",6}
GROUPBY(B2:B6,C2:C6,_xleta.PERCENTOF,0,0,-1) → {"y",0.7;"x",0.3}
GROUPBY(B2:B6,C2:C6,LAMBDA(v,ROWS(v)),,0,,C2:C6>1) → {"x",1;"y",3}
GROUPBY(A2:B4,C2:C4,_xleta.SUM,,0) → {"a","y",2;"b","x",1;"B","y",4}
GROUPBY(A2:B3,C2:C3,_xleta.SUM,,2) → {"a","y",2;"a","",2;"b","x",1;"b","",1;"Grand Total","",3}
GROUPBY(A2:A5,C2:C6,_xleta.SUM) → #VALUE! | GROUPBY(A2:A6,C2:C6,_xleta.SUM,,2) → #VALUE!
PIVOTBY(A2:A5,B2:B5,C2:C5,_xleta.SUM,,0) → {"","x","y","Total";"a","",10,10;"b",1,4,5}
PIVOTBY(A2:A4,B2:B4,C2:C4,_xleta.PERCENTOF,,0,,0,,,1) → {"","x","y";"a","",1;"b",0.2,0.8}
SUBTOTAL({1,4,9},C2:C6) → {4,8,20} | MATCH(3,{1,2,4},{0,1}) → {#N/A,2}
SUBTOTAL(9,OFFSET(C2,0,0,{1;2;3})) → {1;3;7} | N(OFFSET(C2,{4,0},0)) → {5,1}
SUMPRODUCT(SUMIF(INDIRECT({"C2:C3","C5:C6"}),">1")) → 15 | T(INDIRECT({"A2","C2"})) → {"b",""}
OFFSET(C2,{0,1},0) → {#VALUE!,#VALUE!}
XMATCH("^[xy]$",A1:B1,3) → #N/A | XLOOKUP("[A-Z]$",A1:A6,C1:C6,,3) → 4 | XMATCH("a",A1:A6,3,-1) → 5
CELL("address",B2:C3) → "$B$2" | CELL("size",A1) → #VALUE! | DEC2BIN("E",11) → #NUM!
LENB("abc") → 3 | MIDB("Fluid",2,3) → "lui" | ASC("EXCEL") → "EXCEL" | 1E-300*1E-10=0 → TRUE
ENCODEURL("a b/é") → "a%20b%2F%C3%A9"
AMORDEGRC(2400,DATE(2008,8,19),DATE(2008,12,31),300,1,0.15,1) → 776
AMORDEGRC(2400,DATE(2008,8,19),DATE(2008,12,31),300,0,0.15,1) → 330
AMORDEGRC(2400,DATE(2008,8,19),DATE(2008,12,31),300,1,0.6,1) → #NUM!
""")
def test_grouping_and_array_arguments(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)
