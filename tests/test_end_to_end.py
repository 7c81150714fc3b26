"""From a shipped workbook to a file that other programs accept and agree with."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
import xlsxwriter
from pytest import approx

import sheetml
from tests.external_validators import list_validation_errors, recalculate_with_libreoffice
from tests.workbook_files import WORKBOOKS, list_rows, load_cached_values

TITANIC = WORKBOOKS / "titanic.xlsx"
OTHER_EXAMPLES = [
    "retention",
    "weibull",
    "bass",
    "ratings",
    "holt-winters",
    "marketing-mix",
    "transport",
]


@pytest.fixture(scope="module")
def titanic(tmp_path_factory):
    """The command's output file and its JSON."""
    output = tmp_path_factory.mktemp("fitted") / "titanic.xlsx"
    command = [sys.executable, "-m", "sheetml", "fit", TITANIC, "-o", output, "--json"]
    return output, json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.fixture(scope="module")
def recalculated(titanic, tmp_path_factory):
    """For each example, what sheetml wrote and what LibreOffice made of that."""
    directory = titanic[0].parent
    written = [
        sheetml.fit(WORKBOOKS / f"{n}.xlsx").save(directory / f"{n}.xlsx") for n in OTHER_EXAMPLES
    ]
    with xlsxwriter.Workbook(directory / "stale.xlsx") as stale:
        stale.add_worksheet().write_formula("A1", "=1+1", value=3)
    written += [titanic[0], directory / "stale.xlsx"]
    resaved_paths = recalculate_with_libreoffice(written, tmp_path_factory.mktemp("resaved"))
    return {
        original.stem: (original, resaved_path)
        for original, resaved_path in zip(written, resaved_paths, strict=True)
    }


def test_titanic_agrees_with_statsmodels_to_8_digits(titanic):
    output, result_json = titanic
    data = pd.read_excel(output, "Model", header=4, engine="openpyxl")
    features = ["Pclass", "Age", "SibSp", "Parch", "Fare"]
    reference = sm.Logit(data["Survived"], sm.add_constant(data[features])).fit(disp=0, tol=1e-14)
    assert result_json["status"] == "optimal"
    assert [parameter["name"] for parameter in result_json["parameters"]] == [
        "Intercept",
        *features,
    ]
    values = [parameter["value"] for parameter in result_json["parameters"]]
    assert values == approx(reference.params.tolist(), rel=1e-9)
    assert values[0] == approx(3.40102612350, rel=1e-9)
    assert [cell.value for cell in load_cached_values(output)["Model"]["B2:G2"][0]] == values
    assert result_json["objective"]["start"] == approx(714 * np.log10(0.5))
    assert result_json["objective"]["value"] == approx(reference.llf / np.log(10), rel=1e-12)
    assert data["P(1)"].tolist() == approx(reference.predict().tolist())
    assert (data["accurate"].sum(), len(data)) == (501, 714)


def test_the_audit_sheet_adds_up_and_leads_back_to_each_passenger(titanic):
    audit = pd.read_excel(titanic[0], "Audit", header=7, engine="openpyxl")
    data = pd.read_excel(titanic[0], "Model", header=4, engine="openpyxl")
    assert audit["PassengerId"].tolist() == data["PassengerId"].tolist()
    assert audit["Source row"].tolist() == list(range(6, 720))
    assert audit["Term"].tolist() == approx(data["LL"].tolist())
    assert audit["Share"].sum() == approx(1)


def test_formulas_and_chart_are_preserved(titanic):
    before, after = (openpyxl.load_workbook(path)["Model"] for path in (TITANIC, titanic[0]))
    assert [*before.values][2:] == [*after.values][2:]
    with zipfile.ZipFile(TITANIC) as old, zipfile.ZipFile(titanic[0]) as new:
        assert old.read("xl/charts/chart1.xml") == new.read("xl/charts/chart1.xml")


def test_openxml_audit_finds_nothing(titanic, tmp_path):
    first = sheetml.fit(WORKBOOKS / "transport.xlsx", output=tmp_path / "a.xlsx").output
    refitted = sheetml.fit(first, in_place=True, fix="B11=1").output
    assert list_validation_errors(titanic[0]) == list_validation_errors(refitted) == []


def test_libreoffice_does_calculate(recalculated):
    assert [load_cached_values(path).active["A1"].value for path in recalculated["stale"]] == [3, 2]


@pytest.mark.parametrize("name", ["titanic", *OTHER_EXAMPLES])
def test_libreoffice_agrees_with_every_value_written(recalculated, name):
    written_book, recalculated_book = map(load_cached_values, recalculated[name])
    assert written_book.sheetnames == recalculated_book.sheetnames == ["Model", "Fit", "Audit"]
    for sheet in written_book:
        for actual, written in zip(
            list_rows(recalculated_book[sheet.title]), list_rows(sheet), strict=True
        ):
            assert actual == [v if isinstance(v, str) else approx(v, 1e-9, 1e-9) for v in written]


@pytest.mark.parametrize("name", ["titanic", "transport"])
def test_a_workbook_that_libreoffice_saved_is_fitted_again(recalculated, name):
    result = sheetml.fit(recalculated[name][1], output=True)
    book = load_cached_values(result.output)
    assert (result.status, result.warnings) == ("optimal", ())
    assert book.sheetnames == ["Model", "Fit", "Audit"]
    assert sum(row[2:3] == ["Optimal"] for row in list_rows(book["Fit"])) == 2
