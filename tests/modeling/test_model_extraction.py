"""A scored workbook has live formulas and the model's estimates, and no training row."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import SVC

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.modeling.roles import Roles


def make_rows(prefix, row_count, seed):
    """Every name starts with `prefix`, and every measurement has digits of its own."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(1, 3, row_count).round(9)
    return pd.DataFrame(
        {
            "Name": [f"{prefix}{index}" for index in range(row_count)],
            "x": x,
            "Group": np.resize(["a", "b", "c"], row_count),
            "amount": (x + generator.uniform(0, 1, row_count)).round(9),
            "label": np.where(x + generator.normal(0, 0.6, row_count) > 2, "yes", "no"),
            "side": np.where(x > 2, "right", "left"),
        }
    )


TRAINING, BATCH = make_rows("TRAINED", 30, 0), make_rows("EARLIER", 4, 1)
LAST_BATCH = make_rows("LATEST", 4, 2)
REGRESSION = {"target": "amount", "features": "x,Group"}
CLASSIFICATION = {"target": "label", "features": "x,Group"}
OPTIONS = {
    **dict.fromkeys(list_builtin_templates(), CLASSIFICATION),
    **{name: REGRESSION for name in list_builtin_templates() if name.startswith("linear")},
    **dict.fromkeys(["ridge", "lasso", "elastic-net", "poisson", "negative-binomial"], REGRESSION),
    "curve": {"target": "amount", "formula": "a+b*[x]"},
    "dose-response": {"target": "amount", "features": "x"},
    "weibull": {"target": "amount", "column": "event=[x]>2"},
    "cox": {**REGRESSION, "column": "event=[x]>2"},
    "ordered-logit": {"target": "Group", "features": "x", "set": "class_order=b<a<c"},
    "naive-bayes-categorical": {"target": "label", "features": "Group"},
    "svm-hard": {"target": "side", "features": "x"},
    "linear-descent": {**REGRESSION, "set": "steps=2"},
    "logistic-descent": {**CLASSIFICATION, "set": "steps=2"},
    "perceptron": {**CLASSIFICATION, "set": "epochs=1"},
    "neural-net": {**CLASSIFICATION, "set": ["hidden=1", "penalty=1"], "time_limit": 0.2},
}
# The lower edges of a scorecard's bins are training values, and so are support vectors.
ESTIMATES_HAVE_INPUTS = ("scorecard", "svm-kernel")


def find_training_values(path, frame, columns=("Name", "x", "amount")):
    with zipfile.ZipFile(path) as package:
        content = b"".join(map(package.read, package.namelist())).decode(errors="ignore")
    return [value for value in frame[list(columns)].to_numpy().flat if str(value)[:10] in content]


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() - {"garch", "holt-winters"}))
def test_no_part_holds_a_training_row(name, tmp_path):
    model = sheetml.new(
        name, TRAINING, **OPTIONS[name], id="Name", fit=True, output=tmp_path / "model.xlsx"
    )
    result = sheetml.predict(model.output, BATCH, output=tmp_path / "scored.xlsx")
    columns = ["Name", "amount", *["x"] * (name not in ESTIMATES_HAVE_INPUTS)]
    assert find_training_values(result.output, TRAINING, columns) == []
    book = sheetml.load(result.output)
    assert book.workbook.sheets["Predictions"].formulas
    actual = book.to_frame("Predictions", header=True)["prediction"].tolist()
    assert actual == pytest.approx(result.predictions["prediction"].tolist())


@pytest.mark.parametrize("name", ["logistic", "svm-kernel"])
def test_a_scored_workbook_scores_again_but_is_not_fitted(name, tmp_path):
    model = sheetml.new(name, TRAINING, **CLASSIFICATION, fit=True)
    scored = sheetml.predict(model.book, BATCH, output=tmp_path / "scored.xlsx").output
    rows = LAST_BATCH.assign(Group=["a", "b", "c", "unseen"])
    rescored = sheetml.predict(scored, rows, output=tmp_path / "again.xlsx")
    expected = sheetml.predict(model.book, rows).predictions
    columns = ["prediction", "f(X)", "reason"]
    pd.testing.assert_frame_equal(rescored.predictions[columns], expected[columns])
    assert find_training_values(rescored.output, BATCH) == []
    assert {*sheetml.load(rescored.output).sheets} - {"Encoding", "Vectors"} == {
        "Model",
        "Roles",
        "Predictions",
    }
    for call in (lambda: sheetml.fit(scored), lambda: sheetml.new(scored, TRAINING, features="x")):
        with pytest.raises(SheetmlError, match="not its training rows"):
            call()


def test_only_support_vectors_remain(tmp_path):
    model = sheetml.new("svm-kernel", TRAINING, target="label", features="x", fit=True)
    scored = sheetml.predict(model.book, BATCH, output=tmp_path / "scored.xlsx").output
    expected = SVC(tol=1e-10).fit(TRAINING[["x"]], TRAINING.label).support_vectors_
    assert_allclose(sorted(find_training_values(scored, TRAINING)), np.sort(expected.ravel()))


def test_user_sheets_and_summaries_are_not_exported(tmp_path):
    frame = TRAINING.assign(Text=TRAINING.Name + TRAINING.Group * 2 + ["", "xx"] * 15)
    model = sheetml.new("linear", frame, target="amount", features="x,LEN([Text])", id="Name")
    roles, edited = (
        Roles(model.book.workbook),
        openpyxl.load_workbook(model.save(tmp_path / "a.xlsx")),
    )
    edited.create_sheet("Raw").append(["TRAINED1", frame.x[1], 2.0])
    edited["Model"]["H1"] = f"=INDEX({roles['id'].address},3)"
    edited["Model"]["I1"] = '=H1&" and "&Raw!A1'
    for (cell,) in edited["Model"][roles["prediction"].address]:
        cell.value += "+Raw!$C$1"
    edited.save(tmp_path / "b.xlsx")
    book = sheetml.fit(tmp_path / "b.xlsx").book
    result = sheetml.predict(book, BATCH.assign(Text="a" * 11), output=tmp_path / "c.xlsx")
    assert find_training_values(result.output, TRAINING) == []
    assert sheetml.load(result.output)["Raw!C1"] == 2


def test_a_prediction_that_reads_the_training_rows_is_rejected(tmp_path):
    book = sheetml.new("linear", TRAINING, target="amount", features="[x]^2").book
    roles = Roles(book.workbook)
    text = f"{roles['inputs'].first_cell.address}/MAX({roles['inputs'].absolute_reference})"
    book.workbook.sheets["Model"].set_formula(roles["features"], text)
    book.rebuild_calculator()
    result = sheetml.predict(sheetml.fit(book).book, BATCH)
    with pytest.raises(SheetmlError, match="read the training rows"):
        result.save(tmp_path / "scored.xlsx")
