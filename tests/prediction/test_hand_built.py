"""`predict` on workbooks without a Roles sheet."""

import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.formula import ArrayFormula
from sklearn.metrics import r2_score, roc_auc_score

import sheetml
from sheetml import SheetmlError
from sheetml.cli.group import command_group
from tests.external_validators import list_validation_errors
from tests.prediction.sheets import (
    NEW,
    TRAINING,
    build_cells,
    fit_regression,
    fit_sheet,
    get_coefficients,
    write_model,
)
from tests.workbook_files import WORKBOOKS, write_workbook

DESIGN = np.c_[np.ones(len(TRAINING)), TRAINING[["x", "z"]]]
COEFFICIENTS = np.linalg.lstsq(DESIGN, TRAINING.y)[0]
EXPECTED = COEFFICIENTS[0] + NEW[["x", "z"]].to_numpy() @ COEFFICIENTS[1:]
SQUARES = "=SUMXMY2(C2:C{last},D2:D{last})"


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    return fit_regression(tmp_path_factory.mktemp("regression")).output


def recalculate_sheet(path):
    """Calculate a scored workbook from its formulas."""
    return sheetml.load(path).to_frame("Predictions", header=True)


def find_training_values(path, frame):
    with zipfile.ZipFile(path) as package:
        content = b"".join(map(package.read, package.namelist())).decode()
    return [value for value in frame.to_numpy().flat if str(value)[:10] in content]


@pytest.mark.parametrize(
    ("name", "data", "fitted", "alone"),
    [
        ("titanic", "A5:G719", "J6:J719", slice(7, 8)),
        ("scorecard", "A5:F1205", "L6:L1205", slice(7, 8)),
        ("ratings", "E6:G386", "H7:H386", slice(7, 8)),
        ("conjoint", "A1:H901", "L2:L901", slice(3, 6)),
    ],
)
def test_an_example_reproduces_its_fitted_values(name, data, fitted, alone):
    book = sheetml.fit(WORKBOOKS / f"{name}.xlsx", restarts=0).book
    frame, expected = book.to_frame(data, header=True), np.ravel(book[fitted])
    assert_allclose(sheetml.predict(book, frame).predictions["prediction"], expected, rtol=1e-12)
    assert_allclose(sheetml.predict(book, frame[alone]).predictions["prediction"], expected[alone])


def test_row_formulas_are_returned_if_the_data_suffice(regression):
    scored = sheetml.predict(regression, NEW).predictions
    assert list(scored) == ["z", "x", "prediction", "Fit", "reason"]
    assert_allclose(scored["prediction"], EXPECTED)
    scored = sheetml.predict(regression, NEW.assign(y=[1, None, 3])).predictions
    assert_allclose(scored["Squared"], ([1, np.nan, 3] - EXPECTED) ** 2)
    assert scored["prediction"].notna().all()


def test_an_input_that_is_empty_only_in_a_skipped_row_is_required(tmp_path):
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*B2", "Squared": '=IF(A2="",0,(C2-D2)^2)'}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUM(E2:E{last})", cells={"A5": None})
    scored = sheetml.predict(fitted.output, NEW.assign(x=[None, 1, 2])).predictions
    assert scored["prediction"].isna().tolist() == [True, False, False]
    assert scored["reason"][0] == "x is missing"


def test_another_table_may_repeat_a_header(tmp_path):
    grid = {"S1": "x", "T1": "Curve"}
    for row in range(2, len(TRAINING) + 2):
        grid |= {f"S{row}": row, f"T{row}": f"=$P$1+$P$2*S{row}"}
    fitted = fit_sheet(tmp_path, TRAINING, {"Fit": "=$P$1+$P$2*A2+$P$3*B2"}, SQUARES, cells=grid)
    assert_allclose(sheetml.predict(fitted.output, NEW).predictions["prediction"], EXPECTED)


def test_inputs_with_one_header_are_named_by_position(tmp_path):
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*B2"}
    fitted = fit_sheet(tmp_path, TRAINING, formulas, SQUARES, cells={"B1": "x"})
    with pytest.raises(SheetmlError, match=r"Column B \(one of several headed x\)"):
        sheetml.predict(fitted.output, NEW)
    renamed = NEW.rename(columns={"x": "Column A", "z": "Column B"})
    assert_allclose(sheetml.predict(fitted.output, renamed).predictions["prediction"], EXPECTED)


def test_a_hidden_cell_is_not_copied(tmp_path):
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*B2", "Price": "=D2*$R$1"}
    book = fit_sheet(tmp_path, TRAINING, formulas, SQUARES, cells={"R1": 7.654321}).book
    book.workbook.sheets["S"].hidden_columns |= {16, 18}
    result = sheetml.predict(book, NEW, output=tmp_path / "scored.xlsx")
    assert "values in place of the formulas of Price," in result.warnings[0]
    assert not find_training_values(result.output, pd.DataFrame([7.654321]))


def test_get_selects_row_formulas(regression):
    assert "Squared" not in sheetml.predict(regression, TRAINING, get="fit").predictions
    assert "Squared" in sheetml.predict(regression, TRAINING, get=["E"]).to_dict()
    with pytest.raises(SheetmlError, match="--get Squared needs y"):
        sheetml.predict(regression, NEW, get="Squared")
    with pytest.raises(SheetmlError, match="Give one of Fit and Squared"):
        sheetml.predict(regression, NEW, get="Fot")


def test_summaries_of_the_training_rows_are_frozen(tmp_path):
    formula = "=$P$1+$P$2*(A2-AVERAGE(A:A))/STDEV($A$2:$A${last})+$P$3*(B2-$R$1)"
    fitted = fit_sheet(tmp_path, TRAINING, {"Fit": formula}, SQUARES, cells={"R1": "=AVERAGE(B:B)"})
    result = sheetml.predict(fitted.output, NEW, output=tmp_path / "scored.xlsx")
    assert_allclose(result.predictions["prediction"], EXPECTED)
    assert result.warnings == ()
    assert find_training_values(result.output, TRAINING) == []
    assert all(error.startswith("[semantic]") for error in list_validation_errors(result.output))
    book = sheetml.load(result.output)
    assert book["Model!A5:B5"] == [["For Fit", "AVERAGE(A:A)"]]
    intercept_row = [label for (label,) in book["Model!A1:A12"]].index("b0") + 1
    book[f"Model!C{intercept_row}"] += 10
    assert_allclose(book.to_frame("Predictions", header=True)["prediction"], EXPECTED + 10)


def test_a_mean_of_the_target_by_group_is_frozen(tmp_path):
    frame = TRAINING.assign(z=np.resize(["north", "south"], len(TRAINING)))
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*E2", "Mean": "=AVERAGEIF(B:B,B2,C:C)"}
    fitted = fit_sheet(tmp_path, frame, formulas, SQUARES)
    rows = pd.DataFrame({"x": [1, 2, 3], "z": ["South", "north", "west"], "y": 99})
    result = sheetml.predict(fitted.output, rows, output=tmp_path / "scored.xlsx")
    means = frame.groupby("z").y.mean()
    assert_allclose(result.predictions["Mean"], [means["south"], means["north"], np.nan])
    assert result.predictions["reason"][2] == 'z is "west", which no training row has'
    assert "in place of the formulas of Mean" in result.warnings[-1]
    assert find_training_values(result.output, frame[["x", "y"]]) == []


@pytest.mark.parametrize(
    "total", ["SUMIF(A:A,A2,D:D)", "SUMPRODUCT(($A$2:$A${last}=A2)*$D$2:$D${last})"]
)
def test_new_rows_form_their_own_choice_sets(tmp_path, total):
    choices = np.eye(2)[np.random.default_rng(0).integers(0, 2, 20)].ravel()
    frame = pd.DataFrame({"Set": np.repeat(np.arange(20), 2), "x": TRAINING.x, "Chosen": choices})
    formulas = {"Weight": "=EXP($P$1*B2)", "Share": f"=D2/{total}", "LL": "=C2*LN(E2)"}
    fitted = fit_sheet(tmp_path, frame, formulas, "=SUM(F:F)", (0,), maximizes=True)
    rows = pd.DataFrame({"Set": [1, 1, 1, 99, 99], "x": [1, 2, 3, 4, None]})
    result = sheetml.predict(fitted.output, rows, output=tmp_path / "scored.xlsx")
    weights = np.exp(get_coefficients(fitted) * [1, 2, 3])
    for scored in (result.predictions, recalculate_sheet(result.output)):
        assert_allclose(scored["prediction"][:3].astype(float), weights / weights.sum())
    assert result.predictions["reason"][3] == "Another row of its group lacks a valid input"


def test_a_table_of_group_totals_is_rejected(tmp_path):
    frame = pd.DataFrame({"Set": [1, 1, 2, 2, 3, 3], "x": [1, 2, 1, 3, 2, 1], "Chosen": [0, 1] * 3})
    formulas = {
        "Weight": "=EXP($P$1*B2)",
        "Share": "=D2/VLOOKUP(A2,$R$1:$S$3,2,FALSE)",
        "LL": "=C2*LN(E2)",
    }
    cells = {f"R{row}": row for row in (1, 2, 3)}
    cells |= {f"S{row}": f"=SUMIF(A:A,R{row},D:D)" for row in (1, 2, 3)}
    fitted = fit_sheet(tmp_path, frame, formulas, "=SUM(F:F)", (0,), cells, maximizes=True)
    with pytest.raises(SheetmlError, match="totals of the training rows' groups"):
        sheetml.predict(fitted.output, frame)


def test_exponential_smoothing_continues_its_series(tmp_path):
    frame = pd.DataFrame({"Week": np.arange(1, 41), "Demand": TRAINING.z.cumsum() + TRAINING.x / 3})
    formulas = {"Forecast": "=$P$1*B1+(1-$P$1)*C1"}
    objective = "=SUMXMY2(B3:B{last},C3:C{last})"
    fitted = fit_sheet(tmp_path, frame, formulas, objective, (0.5,), {"C2": "=B2"})
    (alpha,) = get_coefficients(fitted)
    first = alpha * frame.Demand[39] + (1 - alpha) * fitted.book["C41"]
    second = alpha * 7 + (1 - alpha) * first
    rows = pd.DataFrame({"Week": [41, 42, 43], "Demand": [7, None, None]})
    result = sheetml.predict(fitted.output, rows, output=tmp_path / "scored.xlsx")
    assert_allclose(result.predictions["prediction"], [first, second, second])
    live_forecasts = recalculate_sheet(result.output)["prediction"][1:]
    assert_allclose(live_forecasts.astype(float), [first, second, second])
    assert result.warnings == ()
    assert_allclose(sheetml.predict(fitted.output, rows[["Week"]]).predictions["prediction"], first)
    with pytest.raises(SheetmlError, match="must continue the series after S!A41"):
        sheetml.predict(fitted.output, rows.assign(Week=[41, 42, 50]))


def test_a_counter_continues_or_is_taken_from_the_data(tmp_path):
    frame = TRAINING[["y"]]
    formulas = {"t": "=B1+1", "Fit": "=$P$1+$P$2*B2"}
    objective = "=SUMXMY2(A2:A{last},C2:C{last})"
    fitted = fit_sheet(tmp_path, frame, formulas, objective, (0, 0), {"B2": 1})
    line = np.polynomial.Polynomial.fit(np.arange(1, 41), frame.y, 1)
    for rows, periods in (({"Note": ["a", "b"]}, [41, 42]), ({"t": [3, 100]}, [3, 100])):
        scored = sheetml.predict(fitted.output, pd.DataFrame(rows)).predictions
        assert_allclose(scored["prediction"], line(np.array(periods)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("=$P$1+$P$2*A2+$P$3*ROW()", "another result when its row is copied"),
        ("=$P$1+$P$2*A2+$P$3*A3", "reaches later rows"),
        ("=$P$1+$P$2*A2+$P$3*OFFSET(A2,0,1)", "OFFSET from its own row"),
    ],
)
def test_a_formula_that_cannot_be_filled_is_rejected(tmp_path, formula, message):
    fitted = fit_sheet(tmp_path, TRAINING, {"Fit": formula}, SQUARES)
    with pytest.raises(SheetmlError, match=message):
        sheetml.predict(fitted.output, NEW)


def test_a_horizontal_model_is_scored(tmp_path):
    cells = {"A1": "x", "A2": "z", "A3": "y", "A4": "Fit", "B6": 0, "B7": 0, "B8": 0}
    for index, row in enumerate(TRAINING.to_numpy().tolist(), 2):
        letter = get_column_letter(index)
        cells |= {f"{letter}{number}": value for number, value in enumerate(row, 1)}
        cells[f"{letter}4"] = f"=$B6+SUMPRODUCT($B7:$B8,{letter}1:{letter}2)"
    path = write_workbook(tmp_path / "a.xlsx", {"S": cells | {"B9": "=SUMXMY2(B3:AO3,B4:AO4)"}})
    fitted = sheetml.fit(path, minimize="B9", vary="B6:B8")
    assert_allclose(sheetml.predict(fitted.book, NEW).predictions["prediction"], EXPECTED)


@pytest.mark.parametrize(
    "formula", ["=P1+P2*A2:A41+P3*(B2:B41-AVERAGE(B2:B41))", "=P1+MMULT(A2:B41,P2:P3)"]
)
def test_an_array_formula_over_the_rows_is_scored(tmp_path, formula):
    cells = build_cells(TRAINING, {}, SQUARES, cells={"D2": ArrayFormula("D2:D41", formula)})
    fitted = sheetml.fit(write_model(tmp_path / "a.xlsx", cells))
    assert_allclose(sheetml.predict(fitted.book, NEW).predictions["prediction"], EXPECTED)


def test_data_on_another_sheet_are_matched_by_their_headers(tmp_path):
    cells = {"P1": 0, "P2": 0, "P3": 0, "Q1": "=SUMXMY2(Data!C2:C41,A5:A44)"}
    for row in range(2, 42):
        cells[f"A{row + 3}"] = f"=$P$1+$P$2*Data!A{row}+$P$3*Data!B{row}"
    sheets = {"S": cells, "Data": build_cells(TRAINING, {}, "", ())}
    fitted = sheetml.fit(write_workbook(tmp_path / "a.xlsx", sheets), minimize="Q1", vary="P1:P3")
    assert_allclose(sheetml.predict(fitted.book, NEW).predictions["prediction"], EXPECTED)


def test_a_table_of_the_training_rows_attributes_is_not_written(tmp_path):
    frame = TRAINING.assign(z=np.arange(len(TRAINING)))
    formulas = {"Income": "=VLOOKUP(B2,R:S,2,FALSE)", "Fit": "=$P$1+$P$2*A2+$P$3*D2"}
    cells = {f"R{row + 1}": row for row in range(len(frame))}
    cells |= {f"S{row}": z for row, z in enumerate(TRAINING.z.tolist(), 1)}
    objective = "=SUMXMY2(C2:C{last},E2:E{last})"
    fitted = fit_sheet(tmp_path, frame, formulas, objective, cells=cells)
    result = sheetml.predict(fitted.output, NEW.assign(z=0), output=tmp_path / "scored.xlsx")
    assert find_training_values(result.output, TRAINING) == [TRAINING.z[0]]


def test_spare_rows_do_not_make_a_missing_input_zero(tmp_path):
    formulas = {"Fit": "=$P$1+$P$2*A2+$P$3*B2", "Squared": '=IF(C2="",0,(C2-D2)^2)'}
    spare_cells = dict.fromkeys(["A40", "B40", "C40", "A41", "B41", "C41"])
    fitted = fit_sheet(tmp_path, TRAINING, formulas, "=SUM(E:E)", cells=spare_cells)
    scored = sheetml.predict(fitted.output, NEW.assign(x=[1, None, 3]), intervals=True).predictions
    assert scored["reason"][1] == "x is missing"
    assert scored["pi_upper"].isna().tolist() == [False, True, False]


def write_solver_result(path, coefficients):
    cells = build_cells(TRAINING, {"Fit": "=$P$1+$P$2*A2+$P$3*B2"}, SQUARES, coefficients)
    return write_model(path, cells)


def test_a_result_of_excels_solver_is_tested_for_being_an_optimum(tmp_path):
    path = write_solver_result(tmp_path / "a.xlsx", COEFFICIENTS * (1 + 1e-5))
    result = sheetml.predict(path, NEW, intervals=True)
    assert_allclose(result.predictions["prediction"], EXPECTED * (1 + 1e-5))
    assert result.warnings == ()
    write_solver_result(path, COEFFICIENTS * 1.1)
    assert "not at an optimum" in sheetml.predict(path, NEW).warnings[0]
    with pytest.raises(SheetmlError, match="not at an optimum"):
        sheetml.predict(path, NEW, intervals=True)
    write_solver_result(path, [1, 0.5, 0])
    with pytest.raises(SheetmlError, match="has not been fitted"):
        sheetml.predict(path, NEW)
    assert_allclose(sheetml.predict(path, NEW, as_is=True).predictions["prediction"], 1 + NEW.x / 2)


@pytest.mark.parametrize(("cell", "content"), [("C7", 4.2), ("P2", 0.7), ("D9", "=$P$1")])
def test_a_change_since_the_fit_is_rejected(regression, tmp_path, cell, content):
    workbook = openpyxl.load_workbook(regression)
    workbook["S"][cell] = content
    workbook.save(tmp_path / "edited.xlsx")
    with pytest.raises(SheetmlError, match=f"has changed since it was fitted. .*S!{cell}"):
        sheetml.predict(tmp_path / "edited.xlsx", NEW)


def test_named_columns_need_no_solver_model(tmp_path):
    formulas = {"Fit": "=FORECAST(A2,$C$2:$C${last},$A$2:$A${last})"}
    path = write_workbook(tmp_path / "a.xlsx", {"S": build_cells(TRAINING, formulas, "", ())})
    with pytest.raises(SheetmlError, match="has no Solver model"):
        sheetml.predict(path, NEW)
    result = sheetml.predict(path, NEW.assign(y=[3, 4, 9]), predicted="D:D", observed="C:C")
    expected = np.polynomial.Polynomial.fit(TRAINING.x, TRAINING.y, 1)(NEW.x)
    assert_allclose(result.predictions["prediction"], expected)
    assert result.metrics["r2"] == pytest.approx(r2_score([3, 4, 9], expected))


def test_drift_follows_its_definition(regression):
    assert_allclose(sheetml.predict(regression, TRAINING).drift, 0)
    shifted = TRAINING.assign(x=TRAINING.x * 1.1)
    drift = sheetml.predict(regression, shifted).drift
    edges = [-np.inf, *TRAINING.x.quantile(np.arange(1, 10) / 10), np.inf]
    shares = np.histogram(shifted.x, edges)[0] / len(shifted)
    assert drift.psi["x"] == pytest.approx(((shares - 0.1) * np.log(shares / 0.1)).sum())
    assert drift.out_of_range_count["x"] == (shifted.x > TRAINING.x.max()).sum() > 0
    assert drift.index.tolist() == ["x", "z", "prediction"]


def test_the_command_reports_metrics_and_calibration(tmp_path):
    fitted = sheetml.fit(WORKBOOKS / "titanic.xlsx", output=tmp_path / "fitted.xlsx")
    frame = fitted.book.to_frame("A5:G305", header=True)
    frame.to_csv(tmp_path / "new.csv", index=False)
    arguments = ["predict", str(fitted.output), str(tmp_path / "new.csv"), "--json"]
    fields = json.loads(CliRunner().invoke(command_group, arguments).stdout)
    survived = frame.iloc[:, 1]
    assert fields["metrics"]["auc"] == pytest.approx(roc_auc_score(survived, fields["prediction"]))
    calibration = pd.DataFrame(fields["calibration"])
    assert calibration.cases @ calibration.observed == pytest.approx(survived.sum())
    assert calibration.cases @ calibration.predicted == pytest.approx(sum(fields["prediction"]))
