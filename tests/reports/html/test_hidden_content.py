"""Hidden columns, rows and sheets stay out of the HTML report, and auditing changes no Book."""

import numpy as np
import openpyxl
import pytest

import sheetml
from sheetml.reports.html import classifier_figures, page
from tests.workbook_files import LINE_MODEL, write_line_fit, write_workbook

ROWS = range(6, 36)
MARKER = "SECRET"
MARKED_NUMBER = 7.654321


def write_model(path, hidden_parts, term="=(C{0}-E{0})^2", outcomes=None):
    """Write markers in row 9, columns A, D and F, and the sheet Rates. Hide `hidden_parts`."""
    generator = np.random.default_rng(0)
    cells = {"A1": "Intercept", "B1": 0, "A2": "Slope", "B2": 0, "A3": "Loss", "B3": "=SUM(G6:G35)"}
    headers = ["Name", "x", "y", f"{MARKER}_OFFSET", "Prediction", "Note", "Term"]
    cells |= dict(zip((f"{letter}5" for letter in "ABCDEFG"), headers, strict=True))
    for row in ROWS:
        cells |= {
            f"A{row}": f"{MARKER}_ROW" if row == 9 else f"Person {row}",
            f"B{row}": round(generator.normal(), 2),
            f"C{row}": row % 2 if outcomes else round(generator.normal(), 2),
            f"D{row}": 0.0123456,
            f"E{row}": (outcomes or "={}").format(f"$B$1+$B$2*B{row}+D{row}*Rates!$B$1+Rates!$B$2"),
            f"F{row}": f'=IF(B{row}>0,"{MARKER}_NOTE","")',
            f"G{row}": term.format(row),
        }
    cells["B9"] = MARKED_NUMBER
    cells["D12"] = "0.0246801"
    rates = {"A1": f"{MARKER}_RATE", "B1": 0.0987654, "B2": "=B1*0.0135791"}
    write_workbook(path, {"S": cells, "Rates": rates}, {"S": LINE_MODEL})
    workbook = openpyxl.load_workbook(path)
    if "row" in hidden_parts:
        workbook["S"].row_dimensions[9].hidden = True
    if "column" in hidden_parts:
        workbook["S"].column_dimensions["D"].hidden = True
    if "sheet" in hidden_parts:
        workbook["Rates"].sheet_state = "hidden"
    workbook.save(path)
    return path


MARKERS = {
    "row": [f"{MARKER}_ROW", str(MARKED_NUMBER)],
    "column": [f"{MARKER}_OFFSET", "0.0123456", "0.0246801"],
    "sheet": [f"{MARKER}_RATE", "0.0987654", "0.0135791"],
}


@pytest.mark.parametrize("hidden_part", MARKERS)
def test_hidden_content_is_not_in_the_report(tmp_path, hidden_part):
    text = sheetml.report(write_model(tmp_path / "a.xlsx", hidden_part)).output.read_text("utf-8")
    for part, markers in MARKERS.items():
        assert [marker in text for marker in markers] == [part != hidden_part] * len(markers), part


def test_plots_show_only_visible_rows_and_features(tmp_path, monkeypatch):
    plots, features = [], {}
    draw_plot, draw_feature = page.draw_plot, classifier_figures._draw_feature_histogram

    def record_feature(name, values, *arguments):
        features[name] = values.numbers
        return draw_feature(name, values, *arguments)

    monkeypatch.setattr(page, "draw_plot", lambda plot: plots.append(plot) or draw_plot(plot))
    monkeypatch.setattr(classifier_figures, "_draw_feature_histogram", record_feature)
    term = "=-C{0}*LN(E{0})-(1-C{0})*LN(1-E{0})"
    sheetml.report(write_model(tmp_path / "a.xlsx", "row column", term, "=1/(1+EXP(-({})))"))
    assert len(plots[0].series[0].x) == len(ROWS) - 1
    assert "ROC" in [plot.title for plot in plots]
    assert list(features) == ["x"]
    assert MARKED_NUMBER not in features["x"]


def test_hidden_header_row_does_not_name_the_outcome(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", B5=MARKER)
    assert MARKER in repr(sheetml.fit(path))
    workbook = openpyxl.load_workbook(path)
    workbook["S"].row_dimensions[5].hidden = True
    workbook.save(path)
    assert MARKER not in repr(sheetml.fit(path))


def test_findings_of_a_fit_quote_no_hidden_cell(tmp_path):
    path = write_model(tmp_path / "a.xlsx", "column")
    (finding,) = sheetml.fit(path).record.findings
    assert (finding.cell.address, finding.rule) == ("D12", "number-as-text")
    assert "0.0246801" not in finding.text
    assert "0.0246801" in sheetml.check(path).findings[0].text


@pytest.mark.parametrize(
    "call",
    [
        lambda book: sheetml.explain(book, "B3", set={"B2": 77, "C6": 1}, sheet="S"),
        lambda book: sheetml.explain(book, row=7, set="B1=5"),
        sheetml.check,
        lambda book: sheetml.diff(book, book),
    ],
)
def test_auditing_leaves_a_book_unchanged(tmp_path, call):
    book = sheetml.load(write_line_fit(tmp_path / "a.xlsx", B2=1.912345678))
    expected = book["A1:C10"], None, {}
    call(book)
    assert (book["A1:C10"], book.selected_sheet, book.assignments) == expected
    book["B2"] = 0
    assert book["C6"] == pytest.approx(2.1**2)
