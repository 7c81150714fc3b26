"""Merged findings, cross-axis consistency, dropped rows and hard-coded row counts."""

import numpy as np
import pandas as pd
import pytest

import sheetml
from sheetml.audit.lint.finding_ranges import find_runs
from sheetml.audit.lint.registry import check_workbook
from sheetml.engine import Calculator
from sheetml.grid import Area, format_column
from tests.edited_workbooks import build_edited_workbook
from tests.in_memory_workbooks import build_workbook
from tests.modeling.test_catalog import TEMPLATE_OPTIONS
from tests.workbook_files import write_line_fit

LEAST_SQUARES = {
    "A1:D1": ["x", "y", "Prediction", "Squared error"],
    "A2:A41": list(range(1, 41)),
    "B2:B41": [2 * index + index % 3 + 1 for index in range(40)],
    "C2:C41": "=$G$1*A2",
    "D2:D41": "=(B2-C2)^2",
    "F1:F2": ["Slope", "Loss"],
    "G1": 2,
    "G2": "=SUM(D2:D41)",
}
SOLVER_NAMES = {"solver_opt": "S!$G$2", "solver_adj": "S!$G$1", "solver_typ": "2"}


def get_findings(changes, cells=LEAST_SQUARES, names=SOLVER_NAMES):
    """Return the ranges and rule of each finding, after `changes` are entered over `cells`."""
    workbook = build_edited_workbook(cells, names, changes)
    sheet = workbook.sheets["S"]
    calculator = Calculator(workbook)
    calculator.calculate()
    sheet.saved_cells = sheet.cells.copy()
    return [
        (",".join(area.address for area in finding.ranges), finding.rule)
        for finding in check_workbook(calculator)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_runs_cover_exactly_the_mask(seed):
    area = Area("S", 3, 2, 14, 6)
    mask = np.random.default_rng(seed).random(area.shape) < seed / 9
    counts = np.zeros(area.shape, int)
    for run in find_runs(area, mask):
        counts[run.get_slices_in(area)] += 1
    assert (counts == mask).all()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"D10:D12": 1}, [("D10:D12", "typed-number")]),
        ({"D10:D17": 1}, [("D10:D17", "typed-number")]),
        ({"D2:D4": 1}, [("D2:D4", "typed-number")]),
        ({"D32:D41": 1}, [("D32:D41", "typed-number")]),
        ({"C10:D11": 1}, [("C10:D11", "typed-number")]),
        ({"D10:D17": "=(B10+C10)^2"}, [("D10:D17", "odd-formula")]),
        ({"D10": "=B10+C10", "D11": "=B11*C11"}, [("D10:D11", "odd-formula")]),
        ({"D10:D12": None}, [("D10:D12", "missing-formula")]),
        ({"A5:B7": "3", "B20": "4"}, [("A5:B7,B20", "number-as-text")]),
        ({"I1": "=-G1^2", "I2": "=1-EXP(-G1^2)"}, [("I1:I2", "negated-power")]),
    ],
)
def test_run_of_findings_is_one_range(changes, expected):
    assert get_findings(changes) == expected


def test_adjacent_findings_with_different_fixes_stay_separate():
    changes = {"I1": "#N/A", "I2": "=1/0", "I3": "=SQRT(-1)", "K1": "=I1"}
    assert get_findings(changes) == [("I1", "error-value"), ("I2:I3", "error-value")]


def transpose_address(row, column, is_transposed):
    row, column = (column, row) if is_transposed else (row, column)
    return f"{format_column(column)}{row}"


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("second_column_content", ["=IF({}>5,1,0)", 4])
def test_cell_consistent_with_its_column_is_not_reported_for_its_row(
    is_transposed, second_column_content
):
    def get_range(column):
        return ":".join(transpose_address(row, column, is_transposed) for row in (1, 30))

    cells = {}
    for column in range(1, 7):
        source = transpose_address(1, column, is_transposed)
        cells[get_range(column)] = list(range(30))
        content = second_column_content if column == 2 else "={}*2"
        cells[get_range(column + 7)] = content if content == 4 else content.format(source)
    assert get_findings({}, cells, {}) == []
    address = transpose_address(9, 11, is_transposed)
    formula = f"={transpose_address(9, 4, is_transposed)}*3"
    assert get_findings({address: formula}, cells, {}) == [(address, "odd-formula")]


@pytest.mark.parametrize(
    ("fill", "content", "rule"),
    [
        ("H1:H20", 1, "typed-number"),
        ("H1:M40", 1, "typed-number"),
        ("H1:H40", "=A5*3", "odd-formula"),
        ("H1:M40", None, "missing-formula"),
    ],
)
def test_run_that_no_total_spans_is_one_range(fill, content, rule):
    cells = {"A1:F40": 1, fill: "=A1*2"}
    assert get_findings({"H5:H12": content}, cells, {}) == [("H5:H12", rule)]


def test_hardcoded_cell_gets_the_formula_of_the_longer_fill():
    cells = {"A1:F20": 1, "H1:I20": "=A1*2", "K1:M20": "=D1*2"}
    cells |= {"J1:J8": "=LN(C1)", "J9": 4, "J10:J20": "=LN(C10)"}
    calculator = Calculator(build_workbook(cells))
    calculator.calculate()
    (finding,) = (
        finding for finding in check_workbook(calculator) if finding.rule == "typed-number"
    )
    assert finding.fix.endswith("=LN(C9)")


def test_overwritten_cell_is_reported_without_its_column():
    cells = {"A1:F20": 1, "H1:I20": "=A1*2", "J1:J20": "=LN(C1)", "K1:M20": "=D1*2"}
    assert get_findings({"J9": "=C9*2"}, cells, {}) == [("J9", "odd-formula")]


def test_different_block_inside_a_filled_rectangle_is_reported():
    cells = {"A1:F30": 1, "H1:M30": "=A1*2"}
    assert get_findings({"J9:K10": "=C9*3"}, cells, {}) == [("J9:K10", "odd-formula")]


def test_column_with_the_same_deviation_in_each_row_is_not_reported():
    cells = {"T!A1:L20": 1}
    for row, source_row in enumerate([2, 7, 15], 1):
        cells |= {f"A{row}": f"=T!A{source_row}", f"B{row}": f"=-T!B{source_row}"}
        cells[f"C{row}:L{row}"] = f"=T!C{source_row}"
    assert get_findings({}, cells, {}) == []
    cells["B2"] = "=T!B7*2"
    assert get_findings({}, cells, {}) == [("B2", "odd-formula")]


def create_mixed_columns(generator, row_count):
    """Create six features of random types, of which at least one is text."""
    columns = {}
    kinds = generator.permutation(["text", *generator.choice(["text", "real", "real", "flag"], 5)])
    for index, kind in enumerate(kinds):
        levels = ["north", "south", "east"][: generator.integers(2, 4)]
        columns[f"{kind}_{'abcdef'[index]}"] = {
            "text": generator.choice(levels, row_count),
            "real": generator.normal(size=row_count).round(2),
            "flag": generator.integers(0, 2, row_count),
        }[kind]
    return pd.DataFrame(columns)


def check_generated_model(template, seed, directory):
    generator = np.random.default_rng([seed, len(template)])
    options = dict(TEMPLATE_OPTIONS[template])
    if "features" in options or template == "svm-hard":
        target = options["data"][options["target"]].to_numpy()
        features = create_mixed_columns(generator, len(target))
        if template == "naive-bayes-categorical":
            features = features.map(
                lambda value: round(value) if isinstance(value, float) else value
            )
        if options.get("fill_gaps") and template != "naive-bayes-categorical":
            features = features.mask(generator.random(features.shape) < 0.05)
        other_columns = {options["target"]: target}
        if "column" in options:
            other_columns["Count"] = options["data"]["Count"].to_numpy()
        options |= {"data": features.assign(**other_columns)}
        options["features"] = ",".join(features.columns)
    result = sheetml.new(template, **options, output=directory / f"{template}-{seed}.xlsx")
    return sheetml.check(result.output).findings


@pytest.mark.parametrize("template", TEMPLATE_OPTIONS)
def test_new_model_with_mixed_column_types_has_no_findings(template, tmp_path):
    assert check_generated_model(template, 0, tmp_path) == ()


GUARDED_TERM = "=IFERROR((B2-C2)^2,0)"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"D2:D41": GUARDED_TERM, "B5": "7O.5"}, "B5"),
        ({"D2:D41": GUARDED_TERM, "B2": "n/a", "B9:B10": "n/a"}, "B2,B9:B10"),
        ({"D2:D41": GUARDED_TERM, "B5": "#N/A"}, "D5"),
        ({"D2:D41": "=IF(ISNUMBER(B2),(B2-C2)^2,0)", "B5": "?"}, "B5"),
        ({"D2:D41": '=IFERROR(LN(B2/C2)^2,"")', "B5:B7": -1}, "D5:D7"),
        ({"D2:D41": "=IF(ISERROR(LN(B2)),0,(LN(B2)-C2)^2)", "B5": 0}, "D5"),
        ({"D2:D41": "=_xlfn.IFNA((B2-C2)^2,0)", "A8": "#N/A"}, "D8"),
        ({"G2": "=SUMXMY2(B2:B41,C2:C41)", "D2:D41": None, "B5": "missing"}, "B5"),
        ({"G2": "=_xlfn.AGGREGATE(9,6,D2:D41)", "D2:D41": "=(1/B2-C2)^2", "B5": 0}, "D5"),
        ({"G2": "{=SUM(IFERROR((1/B2:B41-C2:C41)^2,0))}", "B5": 0}, "G2"),
    ],
)
def test_dropped_rows_are_reported(changes, expected):
    assert [ranges for ranges, rule in get_findings(changes) if rule == "dropped-rows"] == [
        expected
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"D2:D41": GUARDED_TERM},
        {"D2:D41": "=IFERROR(B2*LN(B2/C2),0)-(B2-C2)", "B5": 0},
        {"D2:D41": "=IF(B2=0,0,IFERROR((1/B2-C2)^2,0))", "B5": 0},
        {"D2:D41": "=IFERROR((1/B2-C2)^2,C2^2)", "B5": 0},
        {"D2:D41": '=IF(B2="n/a",0,(B2-C2)^2)', "B5": "n/a"},
        {"D2:D41": "=IFERROR((B2-B1-C2)^2,0)"},
        {"D2:D41": "=IFERROR((LN(B2)-C2)^2,0)", "A35:B41": None},
        {"D2:D41": "=(B2-C2-IFERROR(MATCH(A2,{1,2},0),0))^2"},
        {"C2:C41": "=IFERROR($G$1*A2,0)", "D2:D41": GUARDED_TERM, "A9:B9": ["x", "y"]},
        {"G2": "=SUMXMY2(B1:B41,C1:C41)"},
    ],
)
def test_handled_error_that_drops_no_data_is_no_finding(changes):
    assert "dropped-rows" not in [rule for _, rule in get_findings(changes)]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"G2": "=SUM(D2:D41)/38"}, []),
        ({"G2": "=SUM(D2:D41)/40", "F2": "MSE"}, []),
        ({"G2": "=SUM(D2:D41)/(40-5)", "F2": "MSE"}, []),
        ({"G2": "=SUM(D2:D41)/1000"}, []),
        ({"G2": "=SUM(D2:D41)/12"}, []),
        ({"G2": "=SUM(D2:D41)/G3", "F3": "Scale", "G3": 36}, []),
        ({"G2": "=SUM(C2:C41)/36"}, []),
        ({"G2": "=SUM(D2:D41)/36"}, ["G2"]),
        ({"G2": "=SQRT(1/20*SUM(D2:D41))", "F2": "RMSE"}, ["G2"]),
        ({"G2": "=G3/20", "F2": "Mean error", "G3": "=SUM(D2:D41)"}, ["G2"]),
        ({"G2": "=G3*LN(SUM(D2:D41))", "F3": "n", "G3": 20}, ["G3"]),
    ],
)
def test_hardcoded_row_count_is_reported_only_if_wrong(changes, expected):
    assert get_findings(changes) == [(address, "typed-count") for address in expected]


@pytest.mark.parametrize("formula", ["=SUM(C6:C10)/5", "=5*LN(SUM(C6:C10))", "=SUM(C6:C10)/(5-2)"])
def test_row_count_follows_new_data_or_is_reported(tmp_path, formula):
    data = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12.0) ** 1.5})
    result = sheetml.fit(write_line_fit(tmp_path / "a.xlsx", B3=formula), data=data, output=True)
    (saved_formula,) = (
        cell_formula.text
        for cell_formula in result.book.workbook.sheets["S"].formulas
        if cell_formula.area.top == 3
    )
    rules = [finding.rule for finding in result.record.findings]
    assert rules == ["typed-count"] * ("5" in saved_formula)
