"""Workbooks from the templates of release 0.2.0, whose LL did not read the step before it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sheetml
from sheetml.modeling.roles import Roles
from sheetml.prediction.live_sheet import lay_out_sheet
from sheetml.reports.sheets.predictions_sheet import build_predictions_sheet
from tests.modeling.datasets import FORMAT_1_DIRECTORY, get_coefficients

LOGIT = "{0}*{1}-MAX({1},0)-LN(1+EXP(-ABS({1})))"
# For each template: the formulas of release 0.2.0 in the cells of format 1, and an edit of a step.
CASES = {
    "logistic": (
        {"M36:M49": "EXP(MIN(L36,0))/(1+EXP(-ABS(L36)))", "O36:O49": LOGIT.format("K36", "L36")},
        {"M36:M49": "NORMSDIST(L36)"},
    ),
    "probit": (
        {
            "M35:M48": "_xlfn.NORM.S.DIST(L35,TRUE)",
            "O35:O48": "LN(_xlfn.NORM.S.DIST((2*K35-1)*L35,TRUE)+1E-300)",
        },
        {"M35:M48": "1/(1+EXP(-L35))"},
    ),
    "one-vs-rest": (
        {
            "Q42:S56": "EXP(MAX(MIN(N42,0),-700))/(1+EXP(-ABS(N42)))",
            "W42:Y56": LOGIT.format("K42", "N42"),
        },
        {"Q42:S56": "NORMSDIST(N42)"},
    ),
    "softmax": (
        {"S43:S57": "SUMPRODUCT(($C$22:$E$22=D43)*$K43:$M43)-N43"},
        {"O43:Q57": "0.01+0.97*EXP(K43-$N43)"},
    ),
    "poisson": ({"N33:N44": "D33*K33-L33-GAMMALN(D33+1)"}, {"L34:L44": "2*EXP(K34)"}),
    "weibull": (
        {"I18:I29": "E18*(LN($B$8/$C$8)+($B$8-1)*LN(D18/$C$8))-F18"},
        {"G18:G29": "EXP(-2*F18)"},
    ),
}


def load_edited(path, *edits):
    book = sheetml.load(path)
    for edit in edits:
        for address, text in edit.items():
            book.workbook.sheets["Model"].set_formula(book.resolve_area(f"Model!{address}"), text)
    book.rebuild_calculator()
    return book


@pytest.mark.parametrize("name", CASES)
def test_an_edited_step_is_fitted_as_in_a_template_that_reads_it(name):
    old_formulas, edit = CASES[name]
    unedited = sheetml.fit(load_edited(FORMAT_1_DIRECTORY / f"{name}.xlsx", old_formulas))
    actual = sheetml.fit(load_edited(FORMAT_1_DIRECTORY / f"{name}.xlsx", old_formulas, edit))
    expected = sheetml.fit(load_edited(FORMAT_1_DIRECTORY / f"{name}.xlsx", edit))
    assert not any("did not read" in warning for warning in unedited.warnings)
    assert any("did not read" in warning for warning in actual.warnings)
    assert_allclose(get_coefficients(actual), get_coefficients(expected), rtol=1e-5)
    assert not np.allclose(get_coefficients(actual), get_coefficients(unedited), rtol=1e-3)


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=[*"abcy"])


@pytest.fixture(scope="module")
def scored_path(tmp_path_factory):
    """A whole model with a live Predictions sheet, as release 0.2.0 wrote it."""
    book = sheetml.new(
        FORMAT_1_DIRECTORY / "linear.xlsx", FRAME, target="y", features="a,b", fit=True
    ).book
    result = sheetml.predict(book, FRAME[:4].drop(columns="y"))
    path = tmp_path_factory.mktemp("scored") / "scored.xlsx"
    result.book.calculate()
    live_sheet = lay_out_sheet(result.scores, "Predictions", {}, {})
    result.book.write(path, [build_predictions_sheet(live_sheet, ())])
    return path


def assert_predictions(result, columns, frame=FRAME):
    design = np.c_[np.ones(len(frame)), frame[columns]]
    expected = (design @ np.linalg.lstsq(design, frame.y)[0])[:4]
    assert_allclose(result.book.to_frame("Predictions", header=True)["prediction"], expected)


def test_predictions_keep_the_earlier_values_when_features_change(scored_path):
    result = sheetml.new(scored_path, FRAME, features="a,c", fit=True)
    assert_predictions(result, ["a", "b"])
    assert any("earlier model" in warning for warning in result.warnings)


def test_predictions_keep_the_earlier_values_when_a_step_changes(scored_path):
    area = Roles(sheetml.load(scored_path).workbook)["features"]
    edit = {area.address: f"{area.first_cell._replace(column=area.left - 2).address}^2"}
    assert_predictions(sheetml.fit(load_edited(scored_path, edit)), ["a", "b"])


def test_predictions_follow_a_refit_of_the_same_formulas(scored_path):
    target = Roles(sheetml.load(scored_path).workbook)["target"].first_cell
    result = sheetml.fit(scored_path, set={str(target): 9})
    assert_predictions(result, ["a", "b"], FRAME.assign(y=[9, *FRAME.y[1:]]))
