"""A workbook without a saved model gets its problem suggested, however the sheet was typed."""

import pickle

import pytest

import sheetml
from tests.workbook_files import write_workbook

ROWS = range(5, 25)
LINE = "($B$1+$B$2*A{row})"
PROBABILITY = f"1/(1+EXP(-{LINE}))"
BERNOULLI = "=B{row}*LN(C{row})+(1-B{row})*LN(1-C{row})"


def build_cells(prediction=f"={LINE}", term="=(B{row}-C{row})^2", **cells):
    """The data are in columns A and B, the row formulas in C and D, and the total in F1."""
    model = {"B1": 0.1, "B2": 0.1, "F1": "=SUM(D5:D24)"}
    for row in ROWS:
        model |= {f"A{row}": row / 10, f"B{row}": row % 3 % 2}
        for column, formula in (("C", prediction), ("D", term)):
            model[f"{column}{row}"] = formula and formula.format(row=row, previous=row - 1)
    return model | cells


def get_suggestions(tmp_path, sheets, **options):
    with pytest.raises(sheetml.MissingModelError) as caught:
        sheetml.fit(write_workbook(tmp_path / "in.xlsx", sheets), output=True, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.xlsx"]
    return pickle.loads(pickle.dumps(caught.value)).suggestions


@pytest.mark.parametrize(
    ("cells", "sense"),
    [
        (build_cells(), "minimize"),
        (build_cells(B1=None, B2=None), "minimize"),
        (build_cells(E1="Likelihood", F1="=SUM(D:D)"), "minimize"),
        (build_cells(F1="=SUMXMY2(B5:B24,C5:C24)", term=None), "minimize"),
        (build_cells(None, None, F1="=SUMPRODUCT((B5:B24-B1-B2*A5:A24)^2)"), "minimize"),
        (build_cells(term="=B{row}-C{row}", F1="=SQRT(SUMSQ(D5:D24)/B3)", B3=20), "minimize"),
        (build_cells(term="=B{row}-C{row}", F1="=SUMPRODUCT(D5:D24,D5:D24)"), "minimize"),
        (build_cells(term="=ABS(B{row}-C{row})/A{row}", F1="=AVERAGE(D5:D24)"), "minimize"),
        (build_cells("=B1+B2*A{row}"), "minimize"),
        (build_cells("=$C$1+$C$2*A{row}", C1="=EXP(B1)", C2="=EXP(B2)"), "minimize"),
        (build_cells(f"={LINE}*(A{{row}}>$B$3)", B3=0.5), "minimize"),
        (build_cells(term="=(B{row}-C{row})^2/$B$3", A3="n", B3=20), "minimize"),
        (build_cells("=$B$1+$B$2*(A{row}-AVERAGE($A$5:$A$24))"), "minimize"),
        (build_cells("=$B$1*B{previous}+$B$2*C{previous}", B4=1, C4=1), "minimize"),
        (build_cells(F2="=SQRT(F1/20)", F3="=1-F1/DEVSQ(B5:B24)"), "minimize"),
        (build_cells(F2="=SUM(D5:D24)", F1="=F2+B3*SUMSQ(B1:B2)", B3=2), "minimize"),
        (build_cells(f"={PROBABILITY}", BERNOULLI), "maximize"),
        (build_cells(f"={PROBABILITY}", BERNOULLI, B1=900), "maximize"),
        (build_cells(f"={PROBABILITY}", BERNOULLI, F1="=-2*SUM(D5:D24)"), "minimize"),
        (build_cells(f"={PROBABILITY}", "=-LN(IF(B{row}=1,C{row},1-C{row}))"), "minimize"),
        (
            build_cells(f"={PROBABILITY}", "=IF(B{row},C{row},1-C{row})", F1="=PRODUCT(D5:D24)"),
            "maximize",
        ),
        (build_cells(term="=B{row}*C{row}-LN(1+EXP(C{row}))"), "maximize"),
        (build_cells(f"=EXP{LINE}", "=B{row}*LN(C{row})-C{row}-LN(FACT(B{row}))"), "maximize"),
        (build_cells(term="=LN(NORMDIST(B{row},C{row},1,FALSE))"), "maximize"),
        (build_cells(term="=-0.5*(LN(C{row})+B{row}^2/C{row})"), "maximize"),
        (build_cells(term="=LN(C{row})+B{row}^2/C{row}"), "minimize"),
        (
            build_cells(term=None, F1="=INDEX(LINEST(B5:B24,C5:C24,TRUE,TRUE),3,1)"),
            "maximize",
        ),
        (build_cells(term="=COSH(B{row}-C{row})", E1="Total loss"), "minimize"),
    ],
)
def test_first_suggestion_is_the_problem(tmp_path, cells, sense):
    expected = {"objective": "S!F1", "sense": sense, "vary": ["S!B1:B2"]}
    assert get_suggestions(tmp_path, {"S": cells})[0] == expected


def test_lookup_table_supplies_only_its_result_column(tmp_path):
    table = {"H1": 0, "H2": 1, "I1": 0.5, "I2": 0.5}
    cells = build_cells("=VLOOKUP(B{row},$H$1:$I$2,2,FALSE)", **table)
    assert get_suggestions(tmp_path, {"S": cells})[0]["vary"] == ["S!I1:I2"]


def test_constant_of_the_total_is_an_alternative(tmp_path):
    cells = build_cells(F1="=-20*LN(B3)-SUM(D5:D24)/(2*B3^2)", B3=1)
    expected = {"objective": "S!F1", "sense": "maximize", "vary": ["S!B1:B3"]}
    assert expected in get_suggestions(tmp_path, {"S": cells})


def test_data_of_unfilled_rows_are_never_variables(tmp_path):
    suggestions = get_suggestions(tmp_path, {"S": build_cells("=B1+B2*A{row}")})
    assert [suggestion["vary"] for suggestion in suggestions] == [["S!B1:B2"]]


def test_total_is_found_among_many_single_cell_aggregates(tmp_path):
    cells = build_cells() | {f"K{row}": "=SUM(A1:A900)" for row in range(1, 300)}
    assert get_suggestions(tmp_path, {"S": cells})[0]["objective"] == "S!F1"


def test_given_parts_are_kept(tmp_path):
    sheets = {"S": build_cells()}
    assert get_suggestions(tmp_path, sheets, vary="B2") == [
        {"objective": "S!F1", "sense": "minimize", "vary": ["S!B2"]}
    ]
    assert get_suggestions(tmp_path, sheets, maximize="F1") == [
        {"objective": "S!F1", "sense": "maximize", "vary": ["S!B1:B2"]}
    ]


def test_at_most_three_sheets_are_suggested_unless_one_is_selected(tmp_path):
    sheets = {name: build_cells() for name in "STUV"}
    objectives = [suggestion["objective"] for suggestion in get_suggestions(tmp_path, sheets)]
    assert objectives == ["S!F1", "T!F1", "U!F1"]
    (suggestion,) = get_suggestions(tmp_path, sheets, sheet="V")
    assert suggestion["objective"] == "V!F1"


@pytest.mark.parametrize(
    "cells", [{}, {"A1": "=A1+SUM(A1:A9)"}, build_cells(term="=B{row}*C{row}", E1="Revenue")]
)
def test_workbook_without_a_fit_gets_no_suggestion(tmp_path, cells):
    assert get_suggestions(tmp_path, {"S": cells}) == []


@pytest.mark.parametrize(
    ("total", "sense", "hints"),
    [
        ("=SUM(D5:D24)", "minimize", ["--maximize."]),
        ("=-SUM(D5:D24)", "maximize", ["--minimize."]),
        ("=SUM(D5:D24)", "maximize", []),
    ],
)
def test_reversed_log_likelihood_gets_a_hint(tmp_path, total, sense, hints):
    cells = build_cells(f"={PROBABILITY}", BERNOULLI, F1=total)
    path = write_workbook(tmp_path / "in.xlsx", {"S": cells})
    warnings = sheetml.fit(path, vary="B1:B2", restarts=0, **{sense: "F1"}).warnings
    assert [warning.split()[-1] for warning in warnings if "worst fit" in warning] == hints


def test_one_row_of_a_short_table_is_not_an_objective(tmp_path):
    cells = {"F1": "=SUM(D1:D6)", "G1": 0, "G2": 1}
    for row in range(1, 7):
        cells |= {f"A{row}": row, f"B{row}": row % 4, f"C{row}": f"=$G$1+$G$2*A{row}"}
        cells[f"D{row}"] = f"=(B{row}-C{row})^2/A{row}"
    suggestions = get_suggestions(tmp_path, {"S": cells})
    assert [suggestion["objective"] for suggestion in suggestions] == ["S!F1"]
