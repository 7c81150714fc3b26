"""The options that control the optimizer, and what the JSON and the Fit sheet say about it."""

import json

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from click.testing import CliRunner

import sheetml
from sheetml.cli.group import command_group as command_group

PROBLEM = {"minimize": "B1", "vary": "A1"}


@pytest.fixture
def double_well(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "well.xlsx") as workbook:
        workbook.add_worksheet("Model").write_row("A1", [1, "=A1^4-3*A1^2+A1"])
    return tmp_path / "well.xlsx"


def test_json_lists_attempts_and_local_optima(double_well):
    arguments = ["fit", str(double_well), "--minimize", "B1", "--vary", "A1", "--json"]
    invocation = CliRunner().invoke(
        command_group, [*arguments, "--method", "slsqp", "--restarts", "9", "--verbose"]
    )
    result = json.loads(invocation.stdout)
    assert result["method"] == result["attempts"][0]["backend"] == "scipy.optimize.minimize (slsqp)"
    assert (result["restarts"], result["gap"]) == (9, None)
    best, second_best = result["local_optima"]
    assert best["values"] == pytest.approx([min(np.roots([4, 0, -6, 1]))])
    assert (best["selected"], second_best["from_start"], best["count"] + second_best["count"]) == (
        True,
        True,
        10,
    )
    assert "iteration 1 " in invocation.stderr


def test_fit_sheet_lists_attempts_and_verify_repeats_the_options(double_well):
    path = sheetml.fit(double_well, **PROBLEM).save()
    labels = [row[0] for row in openpyxl.load_workbook(path)["Fit"].values]
    assert {"Attempts", "Local optima", "Optimum 2"} <= set(labels)
    local = sheetml.fit(double_well, **PROBLEM, method="l-bfgs-b", restarts=0)
    assert local.parameters.value[0] > 0
    assert sheetml.verify(local.save()).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "simplex"}, "--method is 'simplex'. Give one of auto, least-squares"),
        ({"restarts": -1}, "--restarts is -1"),
        ({"restarts": 2.5}, "--restarts is 2.5"),
        ({"gap": 5}, "--gap is 5. Give a fraction"),
        ({"write_model": "model.txt"}, "ends in .lp or .mps"),
    ],
)
def test_invalid_option_is_named(double_well, options, message):
    with pytest.raises(sheetml.SheetmlError, match=message):
        sheetml.fit(double_well, **PROBLEM, **options)


def test_option_without_effect_is_reported(double_well):
    assert "--gap had no effect" in sheetml.fit(double_well, **PROBLEM, gap=0.1).warnings[0]
