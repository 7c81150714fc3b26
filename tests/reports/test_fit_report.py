"""The summary of a fit: its equation, its one coefficient table, and its curve with bands."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx

import sheetml
from tests.reports.sheets.test_generated_sheets import edit_workbook, list_rows_below
from tests.workbook_files import WORKBOOKS, list_rows, load_cached_values, write_workbook

X = np.arange(1.0, 13)
Y = 20 - 1.5 * X + np.random.default_rng(0).normal(size=X.size)
OLS = sm.OLS(Y, sm.add_constant(X)).fit()
INTERCEPT, SLOPE = (f"{abs(value):.4g}" for value in OLS.params)
LINE_OPTIONS = {"minimize": "H3", "vary": "H1:H2", "allow_negative": True}


def write_line(path, prediction="=$H$1+$H$2*A{row}", x=X, **extra_cells):
    cells = {"A1": "Dose", "B1": "Signal", "C1": "Fitted", "D1": "Square", "G1": "a", "G2": "b"}
    cells |= {"H1": 1, "H2": 1, "H3": "=SUM(D2:D13)"}
    for row, (dose, signal) in enumerate(zip(x.tolist(), Y.tolist(), strict=True), 2):
        cells |= {f"A{row}": dose, f"B{row}": signal, f"C{row}": prediction.format(row=row)}
        cells[f"D{row}"] = f"=(B{row}-C{row})^2"
    return write_workbook(path, {"S": cells | extra_cells})


def fit_line(tmp_path, *arguments, **keywords):
    return sheetml.fit(write_line(tmp_path / "a.xlsx", *arguments, **keywords), **LINE_OPTIONS)


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("=$H$1+$H$2*A{row}", "{a} - {b} × Dose"),
        ("=$H$1-A{row}*$H$2", "{a} - Dose × {b}"),
        ("=-$H$1-(-$H$2)*A{row}", "{a} - ({b}) × Dose"),
        ("=INDEX($H$1:$H$2,1)+SUMPRODUCT(A{row},$H$2)", "{a} - {b} × Dose"),
        ("=IF(A{row}>99,0,$H$1+$H$2*A{row})", "IF(Dose > 99, 0, {a} - {b} × Dose)"),
    ],
)
def test_equation_has_the_headers_and_fitted_values(tmp_path, prediction, expected):
    equations = fit_line(tmp_path, prediction).record.equations
    assert equations == ["Fitted = " + expected.format(a=INTERCEPT, b=SLOPE)]


@pytest.mark.parametrize(
    "term",
    [
        "$J$1^2*A{row}",
        "-$J$1^2",
        "A{row}/$J$1/$J$2",
        "2^$J$1-$J$2%",
        "(1-$J$1)*-A{row}",
        "ROW($J$2)",
    ],
)
def test_equation_evaluates_to_the_prediction(tmp_path, term):
    result = fit_line(tmp_path, "=$H$1+$H$2*A{row}-" + term, J1=-1.5, J2=-4)
    formula = result.record.equations[0].removeprefix("Fitted ").replace("×", "*")
    cells = {"A1": formula.replace("Dose", "3")}
    book = sheetml.load(write_workbook(tmp_path / "b.xlsx", {"S": cells}))
    assert book["A1"] == approx(result.book["C4"], rel=2e-3)


def test_equation_of_a_series_shows_its_lags():
    result = sheetml.fit(WORKBOOKS / "holt-winters.xlsx", restarts=0)
    assert result.record.equations[0] == "Forecast = (Level[t-1] + Trend[t-1]) × Season[t-12]"
    assert result.record.curve_plot.series[0].y[:3].tolist() == [240, 272, 307]


def test_template_equation_omits_its_overflow_guard():
    data = pd.DataFrame({"x": X, "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]})
    text = str(sheetml.new("logistic", data, target="y", features="x", fit=True))
    intercept, slope = sm.Logit(data["y"], sm.add_constant(X)).fit(disp=False).params
    assert f"= 1 / (1 + EXP(-f(X)))\n  f(X) = {intercept:.4g} + {slope:.4g} × x\n" in text


def test_equation_quotes_no_hidden_cell(tmp_path):
    path = write_line(tmp_path / "a.xlsx", "=$H$1+$H$2*A{row}+$J$1", J1=0.1234)

    def hide_columns(book):
        for letter in "AJ":
            book["S"].column_dimensions[letter].hidden = True

    edit_workbook(path, hide_columns)
    record = sheetml.fit(path, **LINE_OPTIONS).record
    assert record.equations[0].endswith("× [Column A] + J1")
    assert record.curve_plot is None


def test_curve_bands_match_statsmodels(tmp_path):
    plot = fit_line(tmp_path).record.curve_plot
    _, curve, confidence, prediction = plot.series
    expected = OLS.get_prediction(sm.add_constant(curve.x)).summary_frame()
    assert (plot.x_title, plot.y_title, plot.has_log_x) == ("Dose", "Signal", False)
    assert curve.y == approx(expected["mean"])
    for band, prefix in ((confidence, "mean"), (prediction, "obs")):
        assert band.y == approx(expected[f"{prefix}_ci_lower"])
        assert band.upper_y == approx(expected[f"{prefix}_ci_upper"])


def test_dilution_series_has_a_log_axis_and_omits_hidden_rows(tmp_path):
    path = write_line(tmp_path / "a.xlsx", "=$H$1+$H$2*LN(A{row})", 3**X)
    edit_workbook(path, lambda book: setattr(book["S"].row_dimensions[13], "hidden", True))
    result = sheetml.fit(path, **LINE_OPTIONS)
    points, curve, *_ = result.record.curve_plot.series
    assert points.x.max() == curve.x.max() == 3.0**11
    chart = openpyxl.load_workbook(result.save())["Fit"]._charts[0]
    assert (chart.x_axis.scaling.logBase, len(chart.series)) == (10, 6)


def test_fit_sheet_leads_with_the_summary_in_full_precision(tmp_path):
    result = fit_line(tmp_path)
    assert len(re.findall(r"S!H2 +b ", str(result))) == 1
    sheet = load_cached_values(result.save())["Fit"]
    rows = {row[0].value: row for row in reversed(list(sheet.iter_rows()))}
    row_numbers = [rows[label][0].row for label in ("Verdict", "Equation", "Main metrics", "S!H2")]
    assert row_numbers == sorted(row_numbers) and row_numbers[-1] <= 22
    estimate, std_error, _, p_value = rows["S!H2"][2:6]
    expected = [OLS.params[1], OLS.bse[1], OLS.pvalues[1]]
    assert [estimate.value, std_error.value, p_value.value] == approx(expected, rel=1e-9, abs=0)
    assert estimate.number_format == "0.0000"
    assert sheet["A2"].number_format == rows["Options as JSON"][1].number_format == ";;;"
    headers, values = list_rows_below(sheet, "Main metrics")[:2]
    metrics = dict(zip(headers, values, strict=True))
    assert (metrics["Adjusted R²"], metrics["AIC"]) == approx((OLS.rsquared_adj, OLS.aic))


def test_long_label_is_wrapped_and_not_cut(tmp_path):
    label = "Change in the signal for each further micromole per litre of the dose"
    result = fit_line(tmp_path, G2=label)
    assert max(map(len, str(result).splitlines())) <= 110
    sheet = load_cached_values(result.save())["Fit"]
    cell = next(cell for cell in sheet["B"] if cell.value == label)
    assert cell.alignment.wrap_text and sheet.row_dimensions[cell.row].height >= 30


def test_calculated_model_has_no_goal_and_verifies(tmp_path):
    data = pd.DataFrame({"x": X + Y, "y": ["a", "b"] * 6})
    path = tmp_path / "a.xlsx"
    result = sheetml.new("naive-bayes", data, target="y", fit=True, output=path)
    text = f"{result} {list_rows(load_cached_values(path)['Fit'])}"
    assert "Calculated" in text
    assert not re.search("goal|constraint|by changing|optimal", text, re.IGNORECASE)
    assert all(check.passed for check in sheetml.verify(path).tests)
