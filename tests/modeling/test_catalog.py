"""What holds for every template: as it is shipped, and with other data in it."""

import json
from math import isclose

import numpy as np
import pytest

import sheetml
from sheetml.cli import run
from sheetml.grid import Area, Kind
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.modeling.roles import Roles
from tests import external_validators
from tests.modeling.datasets import generate_passengers, load_dataset, read_role_values

PASSENGERS = generate_passengers(45).assign(Count=np.arange(45) % 7 + 1)
OVERDISPERSED = PASSENGERS.assign(Count=PASSENGERS.Count**2)
AMOUNT = {"data": PASSENGERS, "target": "Fare", "features": "Sex,Age,Port", "standardize": True}
TWO = {**AMOUNT, "target": "target"}
SEVERAL = {**AMOUNT, "target": "Count", "features": "Fare,Age,Sex", "fill_gaps": True}
SERIES = {"data": PASSENGERS, "target": "Fare"}
TEMPLATE_OPTIONS = {
    **{name: AMOUNT for name in list_builtin_templates() if name.startswith("linear")},
    **dict.fromkeys(["ridge", "lasso", "elastic-net"], AMOUNT),
    **dict.fromkeys(["logistic", "probit", "svm-kernel", "scorecard"], TWO),
    **dict.fromkeys(["softmax", "one-vs-rest", "svm", "naive-bayes", "discriminant"], SEVERAL),
    "linear-descent": {**AMOUNT, "set": "steps=20"},
    "logistic-descent": {**TWO, "set": "steps=20"},
    "perceptron": {**SEVERAL, "set": "epochs=2"},
    "neural-net": {**TWO, "set": ["hidden=2", "penalty=1"]},
    "naive-bayes-categorical": {**TWO, "features": "Sex,Port,Count"},
    "svm-hard": {"data": load_dataset("wine")[::4], "target": "target"},
    "poisson": {**AMOUNT, "target": "Count"},
    "negative-binomial": {**AMOUNT, "target": "Count", "data": OVERDISPERSED},
    "ordered-logit": SEVERAL,
    "cox": {**AMOUNT, "column": "event=[Count]>2", "set": "ties=efron"},
    "curve": {**SERIES, "formula": "a+b*[Age]+c*NORM.S.DIST([Count],TRUE)"},
    "dose-response": {"data": load_dataset("iris")[::3].iloc[:, 2:4], "target": "petal width (cm)"},
    "weibull": {**SERIES, "column": "event=[Count]>2"},
    "holt-winters": {**SERIES, "set": "season=5"},
    "garch": SERIES,
}


def find_differences(actual, expected):
    def is_same(left, right):
        if isinstance(left, float) and isinstance(right, float):
            return isclose(left, right, rel_tol=1e-8, abs_tol=1e-9)
        return (left or None) == (right or None)

    return [pair for pair in zip(actual, expected, strict=True) if not is_same(*pair)]


def test_every_template_has_test_options():
    assert sorted(TEMPLATE_OPTIONS) == sorted(list_builtin_templates())


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("made")


@pytest.fixture(scope="module")
def built_models(output_directory):
    """Each template fitted to other data; where it can, with its training rows scored."""
    models = {}
    for name, options in TEMPLATE_OPTIONS.items():
        path = output_directory / f"made-{name}.xlsx"
        result = sheetml.new(name, **options, test_size=0.15, fit=True, output=path)
        scored = None
        if Roles(result.book.workbook).get_value("order") is None:
            scored = sheetml.predict(
                result.book, options["data"], output=output_directory / f"scored-{name}.xlsx"
            )
        models[name] = result, scored
    return models


@pytest.mark.parametrize("name", TEMPLATE_OPTIONS)
def test_predict_reproduces_the_fitted_values(built_models, name):
    result, scored = built_models[name]
    assert result.status in ("optimal", "best_found")
    if scored:
        repeated = scored.predictions["prediction"].dropna().tolist()
        assert find_differences(repeated, read_role_values(result, "prediction").tolist()) == []


def read_used_range(sheet):
    return sheet.cells.read(Area(sheet.name, 1, 1, sheet.cells.last_row, sheet.cells.last_column))


def list_workbooks(built_models, name):
    """The template, its fitted workbook and, for one of each layout, the scored workbook."""
    result, scored = built_models[name]
    has_own_layout = name in ("logistic", "discriminant", "perceptron", "scorecard", "svm-kernel")
    return [
        list_builtin_templates()[name],
        result.output,
        *([scored.output] if has_own_layout else []),
    ]


@pytest.fixture(scope="module")
def recalculated(built_models, output_directory):
    paths = [path for name in TEMPLATE_OPTIONS for path in list_workbooks(built_models, name)]
    return dict(
        zip(
            paths,
            external_validators.recalculate_with_libreoffice(paths, output_directory / "office"),
            strict=True,
        )
    )


@pytest.mark.parametrize("name", TEMPLATE_OPTIONS)
def test_libreoffice_calculates_the_same_values(built_models, recalculated, name):
    for path in list_workbooks(built_models, name):
        written, resaved = sheetml.load(path), sheetml.load(recalculated[path])
        for sheet in written.workbook.sheets.values():
            assert read_used_range(sheet).dense_kinds.max() < Kind.ERROR, sheet.name
            for area in (formula.area for formula in sheet.formulas):
                both = (book.workbook.read(area).to_scalars() for book in (written, resaved))
                assert find_differences(*both) == [], f"{path.name} {area}"


def test_a_fitted_workbook_that_another_program_saved_has_not_changed(built_models, recalculated):
    for name in ("logistic", "discriminant", "perceptron"):
        for path in list_workbooks(built_models, name)[1:]:
            repeated = sheetml.predict(
                recalculated[path], TEMPLATE_OPTIONS[name]["data"]
            ).predictions
            assert repeated["prediction"].equals(built_models[name][1].predictions["prediction"])


def test_a_file_is_valid_and_keeps_its_charts(built_models):
    name = "svm-kernel"
    assert [
        external_validators.list_validation_errors(result.output) for result in built_models[name]
    ] == [
        [],
        [],
    ]
    assert any(
        "chart" in part
        for part in sheetml.load(built_models[name][0].output).document.package.members
    )


@pytest.mark.parametrize("name", ["curve", "naive-bayes-categorical", "scorecard", "weibull"])
def test_without_data_the_sample_is_used(name):
    sample, result = sheetml.load(list_builtin_templates()[name]), sheetml.new(name)
    area = str(Roles(sample.workbook)["target"])
    assert read_role_values(result, "target").tolist() == np.ravel(sample[area]).tolist()


def test_the_commands(tmp_path, capsys, monkeypatch):
    def printed(*arguments, code=0):
        assert run(arguments) == code
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    PASSENGERS.to_csv("train.csv", index=False)
    assert all(name in printed("templates") for name in ("logistic", "garch"))
    assert "1/(1+EXP(-F10))" in printed("templates", "logistic")
    new = ["train.csv", "--target", "target", "--features", "Sex,Fare", "--test-size", "0.2"]
    fields = json.loads(printed("new", "logistic", *new, "--fit", "--json"))
    assert (fields["output"], set(fields["metrics"])) == ("train-logistic.xlsx", {"train", "test"})
    assert "Wrote bayes.xlsx" in printed("new", "naive-bayes", *new, "-o", "bayes.xlsx")
    printed("predict", "bayes.xlsx", "train.csv", "-o", "scored.csv", code=1)
    assert "Wrote bayes.fit.xlsx" in printed("fit", "bayes.xlsx")
    assert "45 of 45" in printed("predict", "bayes.fit.xlsx", "train.csv", "-o", "scored.csv")
    assert "same 9 test rows" in printed("compare", "bayes.fit.xlsx", "train-logistic.xlsx")
    printed("predict", "bayes.fit.xlsx", "train.csv", "-o", "train.csv", code=1)


@pytest.mark.parametrize("name", TEMPLATE_OPTIONS)
def test_check_finds_nothing_in_a_template_or_its_output(built_models, name):
    assert sheetml.check(list_builtin_templates()[name]).findings == ()
    assert sheetml.check(built_models[name][0].output).findings == ()
