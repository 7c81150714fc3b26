"""The statistics that `fit` returns for the example workbooks."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from pytest import approx

import sheetml
from sheetml import stats
from tests.workbook_files import WORKBOOKS, list_rows, load_cached_values, write_line_fit

TITANIC = WORKBOOKS / "titanic.xlsx"
# From statsmodels' Logit.
TITANIC_STANDARD_ERRORS = [
    0.505176175,
    0.145943283,
    0.00720982659,
    0.106078907,
    0.109074986,
    0.00253657242,
]


def test_default_statistics_of_titanic_match_statsmodels(tmp_path):
    result = sheetml.fit(TITANIC, output=tmp_path / "out.xlsx")
    fields = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [parameter["std_error"] for parameter in fields["parameters"]] == approx(
        TITANIC_STANDARD_ERRORS, 1e-7
    )
    assert fields["statistics"]["log_likelihood"] == approx(-407.589475020)
    assert fields["metrics"]["train"]["auc"] == approx(0.758551561483)
    classes = fields["statistics"]["classification"]["train"]
    assert (classes["positive"], classes["confusion"]) == (1, [[351, 73], [140, 150]])
    assert "base-10 log-likelihood" in str(result)
    assert "Cut-offs" not in str(result)
    assert result.audit["Right"].sum() == 501
    most_influential_id = result.audit.nlargest(1, "Influence")["PassengerId"].item()
    assert fields["statistics"]["influential"][0]["id"] == most_influential_id
    sheet = list_rows(load_cached_values(result.output)["Fit"])
    assert ["Observed 1", 140, 150] in sheet
    assert ["Cut-offs"] in sheet
    with zipfile.ZipFile(result.output) as package:
        charts = [package.read(name) for name in package.namelist() if "charts/chart" in name]
    generated_charts = [chart for chart in charts if b"numLit" in chart]
    assert len(generated_charts) == 4
    for chart in generated_charts:
        # LibreOffice draws series of literals correctly only if they have the same length.
        (point_count,) = set(re.findall(rb'ptCount val="(\d+)"', chart))
        assert int(point_count) <= 300


def test_a_default_fit_imports_neither_scipy_stats_nor_pandas():
    assertion = "assert not {'scipy.stats', 'pandas'} & set(sys.modules)"
    code = f"import sys, sheetml; [str(sheetml.fit(path)) for path in sys.argv[1:]]; {assertion}"
    subprocess.run([sys.executable, "-c", code, TITANIC, WORKBOOKS / "bass.xlsx"], check=True)


@pytest.mark.parametrize(
    ("name", "observations"), [("retention", 1000), ("conjoint", 300), ("weibull", 195)]
)
def test_example_objectives_are_identified_as_likelihoods(name, observations):
    statistics = sheetml.fit(WORKBOOKS / f"{name}.xlsx").statistics
    assert statistics["observations"] == approx(observations, abs=5 * (name == "weibull"))
    assert "is a log-likelihood" in statistics["notes"][0]


def test_no_standard_errors_if_linest_uses_degrees_of_freedom():
    result = sheetml.fit(WORKBOOKS / "marketing-mix.xlsx")
    assert result.parameters["std_error"].isna().all()
    assert "LINEST" in result.statistics["notes"][0]


def test_a_linear_program_has_no_statistics():
    fields = sheetml.fit(WORKBOOKS / "transport.xlsx").to_dict()
    assert (fields["metrics"], fields["statistics"]) == ({}, None)


def test_named_rows_outside_the_objective_are_the_test_set(tmp_path):
    fitted = {f"D{row}": f"=$B$1+$B$2*A{row}" for row in range(6, 12)}
    path = write_line_fit(tmp_path / "a.xlsx", A11=6, B11=12.49, D5="Fitted", **fitted)
    metrics = sheetml.fit(path, observed="B5:B11", predicted="D5:D11").metrics
    assert metrics.loc["mse"].to_dict() == approx({"train": 0.0054, "test": 0.25})


def test_threshold_changes_the_confusion_matrix():
    result = sheetml.fit(TITANIC, threshold=0.3)
    survived, probabilities = (np.ravel(result.book[f"{column}6:{column}719"]) for column in "BJ")
    assert result.metrics.loc["recall", "train"] == approx(
        np.mean(probabilities[survived == 1] >= 0.3)
    )


def test_choose_assigns_and_fits_the_best_candidate(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", B3="=SUM(C6:C10)+E1*B2^2", E1=7)
    result = sheetml.fit(path, choose={"E1": [50, 0, 10]})
    assert result.book["E1"] == result.statistics["validation"]["choice"]["value"] == 0
    assert result.parameters["value"].tolist() == approx([0.05, 1.99])
    assert "chosen" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": "B6:B10"}, "together"),
        ({"observed": "B6:B10", "predicted": "C6:C9"}, "same size"),
        ({"observed": "F6:F10", "predicted": "C6:C10"}, "no observed values"),
        ({"cv": 6}, "only 5 rows"),
        ({"cv": 2, "holdout": 0.5}, "only one"),
        ({"level": 95}, "between 0 and 1"),
        ({"interval": "A6"}, "does not depend"),
        ({"interval": "A5"}, "no number"),
        ({"cluster_by": "A6:A8"}, "one cell for each row"),
        ({"cluster_by": "F6:F10"}, "S!F6 names no cluster"),
        ({"choose": "F1=1,2"}, "does not depend"),
        ({"choose": "B1=1,2"}, "is a variable"),
        ({"choose": "A6=1"}, "no choice"),
        ({"objective_is": "poisson"}, "must be one of"),
    ],
)
def test_invalid_statistics_options_are_rejected(tmp_path, options, message):
    with pytest.raises(sheetml.SheetmlError, match=message):
        sheetml.fit(write_line_fit(tmp_path / "a.xlsx"), **options)


def test_internal_error_in_statistics_does_not_lose_the_fit(tmp_path, monkeypatch):
    monkeypatch.delenv("SHEETML_DEBUG", raising=False)
    monkeypatch.setattr(stats, "compute_statistics", lambda *_: 1 / 0)
    result = sheetml.fit(write_line_fit(tmp_path / "a.xlsx"), output=True)
    assert load_cached_values(result.output)["S"]["B2"].value == approx(1.99)
    assert "statistics failed" in result.warnings[0]
