"""`explain`: evaluation steps, precedents, dependents and data rows."""

import math

import pytest
from pytest import approx

import sheetml
from sheetml import SheetmlError
from tests.workbook_files import WORKBOOKS, write_line_fit, write_workbook

TITANIC = WORKBOOKS / "titanic.xlsx"


def explain_as_dict(path, cell=None, **options):
    return sheetml.explain(path, cell, **options).to_dict()


def list_leaves(node):
    return [leaf for child in node["precedents"] for leaf in list_leaves(child)] or [node]


def test_cell_has_labeled_formula_substituted_values_and_steps():
    explanation = explain_as_dict(TITANIC, "J6", set="B2=-0.5")
    assert explanation["calculation"] == {
        "cell": "Model!J6",
        "name": "P(1)",
        "value": approx(1 / (1 + math.exp(0.5))),
        "formula": "=EXP(I6)/(1+EXP(I6))",
        "in_words": "EXP(f(X))/(1+EXP(f(X)))",
        "with_values": "EXP((-0.5))/(1+EXP((-0.5)))",
    }
    assert [(step["expression"], step["value"]) for step in explanation["steps"][:2]] == [
        ("EXP(f(X))", approx(math.exp(-0.5))),
        ("1+EXP(f(X))", approx(1 + math.exp(-0.5))),
    ]


def test_precedent_tree_expands_the_largest_term_down_to_constants(tmp_path):
    tree = explain_as_dict(write_line_fit(tmp_path / "a.xlsx"), "C9")["precedents"]
    assert [(leaf["name"], leaf["role"], leaf["value"]) for leaf in list_leaves(tree)] == [
        ("y", "data", 8.1),
        ("Intercept", "coefficient", 0),
        ("Slope", "coefficient", 0),
        ("x", "data", 4),
    ]
    book = sheetml.load(TITANIC)
    book["G2"] = 0.01
    terms = [row[0] for row in book["L6:L719"]]
    (column,) = explain_as_dict(book, "L2", depth=1)["precedents"]["precedents"]
    assert [node["value"] for node in column["precedents"]] == sorted(terms)[:3]
    assert all(node["cut"] for node in column["precedents"])


def test_precedent_of_a_lookup_is_the_matched_cell():
    book = sheetml.load(WORKBOOKS / "ratings.xlsx")
    leaf_nodes = list_leaves(explain_as_dict(book, "H9")["precedents"])
    names = {leaf["name"] for leaf in leaf_nodes if leaf["role"] == "coefficient"}
    assert names == {"Home edge", book["E9"], book["F9"]}


def test_error_has_its_origin_and_failing_step(tmp_path):
    explanation = explain_as_dict(write_line_fit(tmp_path / "a.xlsx", A8="=1+SQRT(B1-4)"), "B3")
    assert (explanation["origin"]["cell"], explanation["origin"]["with_values"]) == (
        "S!A8",
        "1+SQRT(0-4)",
    )
    assert explanation["failing_step"] == {"expression": "SQRT(Intercept-4)", "value": "#NUM!"}


def test_the_blanks_that_cause_an_error_are_among_the_precedents(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", E2="=SUMPRODUCT(1/B6:B20000)")
    assert "19,990 blanks" in str(sheetml.explain(path, "E2"))


def test_steps_skip_the_branch_not_taken_and_work_on_arrays(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", F1="=IF(B1=0,SUMPRODUCT((A6:A10>2)*B6:B10),1/B1)")
    steps = [step["value"] for step in explain_as_dict(path, "F1")["steps"]]
    assert steps[0] is True
    assert steps[2:] == ["5 × 1 values: 0, 0, 5.9, 8.1, …", approx(24), approx(24)]


def test_record_lists_inputs_formulas_and_objective(tmp_path):
    record = explain_as_dict(write_line_fit(tmp_path / "a.xlsx"), row=7, set="B2=2.5")["record"]
    assert [(calculation["name"], calculation["value"]) for calculation in record[:3]] == [
        ("x", 2),
        ("y", 4),
        ("Squared error", 1),
    ]
    assert record[2]["with_values"] == "(4-(0+2.5*2))^2"
    assert [calculation["cell"] for calculation in record[3:]] == ["S!B3"]


def test_record_of_horizontal_data_is_a_column(tmp_path):
    cells = {"A1": "Sales", "A2": "Double", "A4": "Total", "B4": "=SUM(B2:E2)"}
    for index, letter in enumerate("BCDE"):
        cells |= {f"{letter}1": index, f"{letter}2": f"=2*{letter}1"}
    record = explain_as_dict(write_workbook(tmp_path / "a.xlsx", {"S": cells}), column="d")[
        "record"
    ]
    assert [
        (calculation["name"], calculation["in_words"], calculation["value"])
        for calculation in record
    ] == [
        ("Sales", "", 2),
        ("Double", "2*Sales", 4),
        ("Total", "SUM(Double)", 12),
    ]


@pytest.mark.parametrize(
    ("example", "cell", "expected"),
    [
        ("titanic", "B9", {"K9", "L9", "L2", "N9", "N2"}),
        ("bass", "A12", {"C12", "D12:D13", "E12:E13", "E3"}),
    ],
)
def test_dependents_are_cells_and_not_whole_blocks(example, cell, expected):
    formulas = explain_as_dict(WORKBOOKS / f"{example}.xlsx", cell, dependents=True)["formulas"]
    assert {formula["area"].removeprefix("Model!") for formula in formulas} == expected


def test_workbook_lists_distinct_formulas_in_calculation_order():
    formulas = explain_as_dict(WORKBOOKS / "garch.xlsx")["formulas"]
    equations = [f"{formula['name']} = {formula['in_words']}" for formula in formulas]
    assert equations[:3] == [
        "Variance = VAR(Return)",
        "Variance = omega+alpha*Return[-1]^2+beta*Variance[-1]",
        "Term = -LN(Variance)-Return^2/Variance",
    ]
    assert "Long-run vol. = SQRT(252*omega/(1-'alpha + beta'))" in equations


def test_precedents_of_a_recurrence_stop_at_the_depth():
    text = repr(sheetml.explain(WORKBOOKS / "garch.xlsx", "C2507", depth=100))
    assert "C2407" in text
    assert "C2406" not in text


def test_columns_are_aligned_with_thai_and_cjk_headers(tmp_path):
    from wcwidth import wcswidth

    text = repr(sheetml.explain(write_line_fit(tmp_path / "a.xlsx", A5="อายุผู้ป่วย", B5="年齢"), "C9"))
    column_offsets = {
        wcswidth(line[: line.index("  data")]) for line in text.splitlines() if "  data" in line
    }
    assert len(column_offsets) == 1
    assert "(年齢-(Intercept+Slope*อายุผู้ป่วย))^2" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "nowhere"}, "is not a cell"),
        ({"row": 300}, "has no filled formula"),
        ({"column": "7"}, "as in --column D"),
        ({"cell": "B3", "row": 7}, "one thing at a time"),
        ({"dependents": True}, "needs a cell"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    with pytest.raises(SheetmlError, match=message):
        sheetml.explain(write_line_fit(tmp_path / "a.xlsx"), **options)


@pytest.mark.parametrize(
    ("formula", "expected_rows"),
    [
        ('=SUMIF(A1:A30,"in",B1:B30)', [2, 4]),
        ('=SUMIFS(B1:B30,A1:A30,"in",B1:B30,">3")', [2, 4]),
        ('=SUMIF(A1:A30,"in",B1:B30)-MAXIFS(B1:B30,A1:A30,"tax")', [2, 4, 5]),
        ('=AVERAGEIF(A:A,"tax",B:B)', [5]),
        ('=SUMIF(A1:A30,"none",B1:B30)', []),
    ],
)
def test_conditional_total_has_only_selected_precedents(tmp_path, formula, expected_rows):
    kinds = ["Kind", "in", "out", "in", "tax", *["out"] * 10, "total"]
    cells = {f"A{row}": kind for row, kind in enumerate(kinds, 1)}
    cells |= {f"B{row}": row for row in range(2, 16)} | {"B16": formula, "B17": "=100*B16"}
    tree = sheetml.explain(
        write_workbook(tmp_path / "a.xlsx", {"S": cells}), "B16"
    ).explanation.precedents
    (sum_range,) = (node for node in tree.precedents if node.area.left == 2)
    assert [node.area.top for node in sum_range.precedents] == expected_rows


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("=B1*B2", "Rate[B1]*Amount"), ("=T!B1*2", "Amount[T!B1]*2"), ("=T!B2*2", "Term*2")],
)
def test_label_of_several_cells_has_an_address(tmp_path, formula, expected):
    cells = {"A1": "Rate", "B1": 0.1, "A2": "Amount", "B2": 5, "A5": "Rate", "B5": 0.2}
    other_cells = {"A1": "Amount", "B1": 7, "A2": "Term", "B2": 9}
    path = write_workbook(tmp_path / "a.xlsx", {"S": cells | {"D8": formula}, "T": other_cells})
    assert explain_as_dict(path, "D8")["calculation"]["in_words"] == expected
