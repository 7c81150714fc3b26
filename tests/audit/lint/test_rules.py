"""Each rule on a small sheet with one error, and on similar sheets without any."""

import pytest

import sheetml
from sheetml.audit.lint.registry import check_workbook
from sheetml.engine import Calculator
from tests.edited_workbooks import build_edited_workbook
from tests.workbook_files import list_rows, load_cached_values, write_line_fit

TABLE = {
    "A1": "Rate",
    "B1": 0.5,
    "D1": "=SUM(C4:C23)",
    "A3": "x",
    "B3": "y",
    "C3": "Error",
    "A4:A23": list(range(1, 21)),
    "B4:B23": [n * n for n in range(20)],
    "C4:C23": "=B4-$B$1*A4",
}
SOLVER_NAMES = {"solver_opt": "S!$D$1", "solver_adj": "S!$B$1", "solver_typ": "2"}


def get_findings(changes, names=SOLVER_NAMES, cells=TABLE):
    """Return the address and rule of each finding, after `changes` are entered over `cells`."""
    book = build_edited_workbook(cells, names, changes)
    sheet = book.sheets["S"]
    sheet.saved_cells = sheet.cells.copy()
    calculator = Calculator(book)
    calculator.calculate()
    sheet.saved_cells = sheet.cells.copy()
    return [(finding.cell.address, finding.rule) for finding in check_workbook(calculator)]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"C9": 3}, [("C9", "typed-number")]),
        ({"C23": 3}, [("C23", "typed-number")]),
        ({"C9": "=B9+$B$1*A9"}, [("C9", "odd-formula")]),
        ({"C9": None}, [("C9", "missing-formula")]),
        ({"C9": "=B9-B1*A9"}, [("C9", "slipped-anchor")]),
        ({"C4:C23": "=B4-$B$1*$A$4"}, [("C4", "slipped-anchor")]),
        ({"D1": "=SUM(C4:C22)"}, [("D1", "short-range")]),
        ({"D1": "=SUM(C5:C23)"}, [("D1", "short-range")]),
        ({"A24": 21, "B24": 400}, [("C24", "short-fill")]),
        ({"B7": "9"}, [("B7", "number-as-text")]),
        ({"A7": None}, [("A7", "blank-as-zero")]),
        ({"B7": "#N/A"}, [("B7", "error-value")]),
        ({"F1": "=EXP(-B1^2)"}, [("F1", "negated-power")]),
        ({"F1": "=F2", "F2": "=F1"}, [("F1", "circular-reference")]),
        ({"E4:E23": 1e-20, "F1": "=PRODUCT(E4:E23)"}, [("F1", "underflow")]),
        ({"E4:E23": 1e-20, "F3": 1, "F4:F23": "=F3*E4"}, [("F4", "underflow")]),
    ],
)
def test_single_error_is_the_only_finding(changes, expected):
    assert get_findings(changes) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"C24": "=SUM(C4:C23)"},
        {"E4": 0, "E5:E23": "=E4+C5"},
        {"E4": "=C4", "E5:E22": "=E4+C5", "E23": "=E22"},
        {"E4": "=A4", "E5:E23": "=A5-A4", "F1": "=SUM(E4:E23)"},
        {"D1": "=SUM(C4:C21)", "E1": "=SUM(C22:C23)"},
        {"F1": "=CORREL(B4:B22,B5:B23)"},
        {"E6:E23": "=AVERAGE(B4:B6)"},
        {"E4:E23": "=A4/$A$4"},
        {"A7": None, "C4:C23": '=IF(A4="",0,B4-$B$1*A4)'},
        {"E4:E23": "=IF(A4>5,A4,NA())"},
        {"E1": "=1/0", "F1": "=IFERROR(E1,0)"},
        {"F1": "=-B1^3+(-B1)^2-(B1^2)+0-B1^2"},
        {"E4:E23": 0.5, "F1": "=PRODUCT(E4:E23)"},
    ],
)
def test_deliberate_pattern_is_not_reported(changes):
    assert get_findings(changes) == []


def test_many_constants_in_one_column_are_one_finding():
    cells = {**TABLE, "A4:A63": 1, "B4:B63": 2, "D1": "=SUM(C4:C63)"}
    del cells["C4:C23"]
    cells["C4:C63"] = "=B4-$B$1*A4"
    assert get_findings({f"C{row}": 1 for row in range(8, 60, 5)}, cells=cells) == [
        ("C8", "typed-number")
    ]


def test_invalid_solver_model_is_reported():
    assert get_findings({}, {**SOLVER_NAMES, "solver_opt": "S!#REF!"}) == [("A1", "broken-model")]


@pytest.mark.parametrize(
    ("changes", "names"),
    [({}, {**SOLVER_NAMES, "solver_opt": "S!#REF!"}), ({"F1": "=F2", "F2": "=F1"}, SOLVER_NAMES)],
    ids=["solver model", "circular reference"],
)
def test_finding_from_an_error_has_its_hint_as_the_fix(changes, names):
    calculator = Calculator(build_edited_workbook(TABLE, names, changes))
    calculator.calculate()
    (finding,) = check_workbook(calculator)
    for sentence in (finding.message, finding.fix):
        assert sentence[:1].isupper() and sentence.endswith(".")
    assert finding.fix not in finding.message


def test_finding_json_has_cell_rule_message_fix_and_ranges(tmp_path):
    (finding,) = sheetml.check(write_line_fit(tmp_path / "a.xlsx", C8=0.25)).to_dict()["findings"]
    assert finding == {
        "cell": "S!C8",
        "rule": "typed-number",
        "message": "The number 0.25 is hard-coded in the filled column Squared error, "
        "so it is never recalculated.",
        "fix": "Fill the formula over it again: =(B8-($B$1+$B$2*A8))^2",
        "ranges": ["S!C8"],
    }


def test_optimality_is_checked_only_for_values_with_many_digits(tmp_path):
    assert sheetml.check(write_line_fit(tmp_path / "a.xlsx", B2=1.5)).findings == ()
    book = sheetml.load(write_line_fit(tmp_path / "b.xlsx", B2=1.912345678))
    (finding,) = sheetml.check(book).findings
    assert (finding.rule, finding.message[-9:]) == ("not-optimal", "to 0.027.")
    assert book["B1:B2"] == [[0], [1.912345678]]


def test_pasted_copy_of_a_start_value_is_reported(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", B2=1.912345678, F1=1.912345678, F2="=10*1.912345678")
    findings = sheetml.check(sheetml.fit(path, output=True).output).findings
    assert [(finding.cell.address, finding.rule) for finding in findings] == [
        ("F1", "pasted-copy"),
        ("F2", "pasted-copy"),
    ]


def test_fit_reports_only_findings_in_its_objectives_precedents(tmp_path):
    result = sheetml.fit(write_line_fit(tmp_path / "a.xlsx", C8=0.25, F1="=-B2^2"), output=True)
    assert result.status == "optimal"
    assert [finding["cell"] for finding in result.to_dict()["findings"]] == ["S!C8"]
    assert "[typed-number]" in repr(result)
    assert ["Findings"] in list_rows(load_cached_values(result.output)["Fit"])
