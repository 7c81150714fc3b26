"""The database functions, on a table of five records."""

from tests.functions.formula_tables import assert_matches_example, parametrize_formulas
from tests.in_memory_workbooks import calculate_cells

CELLS = {
    "A1:C6": [
        ["Crop", "Area", "Tonnes"],
        ["Oat", 4, 2],
        ["Oatgrass", 9, 4],
        ["Rye", 7, 9],
        ["oat", 1, "lost"],
        ["Pea", 3, None],
    ],
    "E1:H3": [["crop", "Area", "Crop", "Colour"], ["OAT", ">3", None, "red"], ["Rye", *[None] * 3]],
    "G2": '="=oat"',
}


@parametrize_formulas("""
    DSUM(A1:C6,"tonnes",E1:E2) → 6
    DSUM(A:C,3,E1:E3) → 15
    DSUM(A1:C6,2,G1:G2) → 5
    DSUM(A1:C6,2,E1:F3) → 20
    DSUM(A1:C6,2,E1:E9) → 24
    DSUM(A1:C6,2,H1:H2) → 0
    DSUM(A1:C6,4,E1:E2) → #VALUE!
    DSUM(A1:C6,"Weight",E1:E2) → #VALUE!
    DSUM(A1:C1,2,E1:E2) → #VALUE!
    DCOUNT(A1:C6,3,E1:E2)&DCOUNTA(A1:C6,3,E1:E2)&DCOUNT(A1:C6,,F1:F2) → "233"
    DAVERAGE(A1:C6,3,E1:E3) → 5
    DAVERAGE(A1:C6,3,H1:H2) → #DIV/0!
    DMIN(A1:C6,3,E1:E3)&DMAX(A1:C6,3,E1:E3)&DPRODUCT(A1:C6,3,E1:E3) → "2972"
    DVAR(A1:C6,3,E1:E3) → 13
    DVARP(A1:C6,3,E1:E2) → 1
    DSTDEV(A1:C6,3,E1:E2) → 1.41421356237
    DSTDEVP(A1:C6,3,E1:E2) → 1
    DGET(A1:C6,1,F1:G2) → "Oat"
    DGET(A1:C6,1,E1:E2) → #NUM!
    DGET(A1:C6,1,H1:H2) → #VALUE!
""")
def test_examples(formula, expected):
    assert_matches_example(formula, expected, CELLS)


def test_computed_criterion_is_evaluated_for_each_record():
    cells = {"J2": "=B2>AVERAGE($B$2:$B$6)", "K1": "=DSUM(A1:C6,3,J1:J2)"}
    assert calculate_cells(CELLS | cells, "K1") == 4 + 9
