"""What a model keeps, and what it drops, when it is given other rows."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from openpyxl.comments import Comment

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import fit_template, get_coefficients, read_role_values


def make_rows(prefix, row_count=40, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(1, 9, row_count).round(2)
    return pd.DataFrame(
        {
            "Id": [f"{prefix}{index}" for index in range(row_count)],
            "Year": generator.choice([2022, 2023, 2024], row_count),
            "x": x,
            "target": 2 * x + generator.normal(size=row_count),
        }
    )


OLD, NEW = make_rows("old"), make_rows("new", seed=1)


@pytest.mark.parametrize("append", [False, True])
def test_condition_marks_new_rows(tmp_path, append):
    path = fit_template("linear", OLD, test_where="Year>=2024", output=tmp_path / "a.xlsx").output
    path = sheetml.new(path, features="x,[x]^2", output=tmp_path / "b.xlsx").output
    rows = pd.concat([OLD, NEW]) if append else NEW
    result = sheetml.fit(path, data=NEW, append=append)
    assert read_role_values(result, "train").tolist() == (rows.Year < 2024).tolist()
    with pytest.raises(SheetmlError, match="where Year>=2024, which cannot be evaluated"):
        sheetml.fit(path, data=NEW.drop(columns="Year"), append=append)


def test_new_split_replaces_the_stored_one(tmp_path):
    path = fit_template("linear", OLD, test_where="Year>=2024", output=tmp_path / "a.xlsx").output
    model = sheetml.new(path, test_size=0.25, seed=7).book
    expected = fit_template("linear", NEW, test_size=0.25, seed=7)
    assert (
        read_role_values(sheetml.fit(model, data=NEW), "train")
        == read_role_values(expected, "train")
    ).all()


def test_rows_that_remain_keep_their_side_of_the_split():
    first = fit_template("linear", OLD, test_size=0.25)
    expected = read_role_values(first, "train")[10:]
    result = sheetml.fit(first.book, data=pd.concat([OLD[10:], NEW[:20]]))
    assert (read_role_values(result, "train")[:30] == expected).all()
    assert (read_role_values(result, "train")[30:] == 0).sum() in (4, 5)


def test_weight_and_category_that_were_constant_apply_to_new_rows():
    old = OLD.assign(w=1, Site="east")
    new = NEW.assign(w=NEW.Year - 2021, Site=np.resize(["east", "west"], 40))
    options = {"features": "x,Site", "weight": "w"}
    result = sheetml.fit(fit_template("linear", old, **options).book, data=new)
    assert_allclose(
        get_coefficients(result), get_coefficients(fit_template("linear", new, **options))
    )


def format_column(frame, unit, factor=1):
    return frame.assign(x=[f"{value * factor:.10g}{unit}" for value in frame.x])


def test_units_are_converted_or_rejected(tmp_path):
    path = fit_template(
        "linear", format_column(OLD, " kg"), features="x", output=tmp_path / "a.xlsx"
    ).output
    grams, both = format_column(NEW, " g", 1000), pd.concat([OLD, NEW])
    expected = np.polyval(np.polyfit(OLD.x, OLD.target, 1), NEW.x)
    assert_allclose(sheetml.predict(path, grams).predictions["prediction"], expected)
    for append, rows in ((True, both), (False, NEW)):
        result = sheetml.fit(path, data=grams, append=append)
        assert_allclose(get_coefficients(result), np.polyfit(rows.x, rows.target, 1)[::-1])
        assert result.to_dict()["units"] == {"x": "kg"}
    with pytest.raises(SheetmlError, match="is in cm, but the model's is in kg"):
        sheetml.predict(path, format_column(NEW, " cm"))


@pytest.mark.parametrize("is_model_in_percent", [True, False])
def test_percent_signs_must_agree(is_model_in_percent):
    frames = [OLD, format_column(OLD, "%")]
    model = fit_template("linear", frames[is_model_in_percent], features="x").book
    with pytest.raises(SheetmlError, match="%"):
        sheetml.predict(model, frames[not is_model_in_percent])


def test_encoding_is_used_and_reported(tmp_path):
    OLD.rename(columns={"x": "ขนาด"}).to_csv(tmp_path / "a.csv", index=False, encoding="cp874")
    result = fit_template("linear", tmp_path / "a.csv", features="ขนาด", encoding="cp874")
    assert result.to_dict()["encoding"] == "cp874"


@pytest.mark.parametrize(("template", "fit"), [("linear", True), ("scorecard", False)])
def test_no_part_keeps_a_replaced_row(tmp_path, template, fit):
    def make_labelled_rows(prefix):
        frame = make_rows(prefix)
        return frame.assign(
            Site=np.resize([f"{prefix} east", f"{prefix} west"], 40),
            target=(1.0 * (frame.target > 10)).mask(frame.index == 3),
        )

    path = fit_template(template, make_labelled_rows("MARKER"), features="Site").save(
        tmp_path / "a.xlsx"
    )
    workbook = openpyxl.load_workbook(path)
    workbook["Left out"]["E4"] = "Asked the branch"
    row = Roles(sheetml.load(path).workbook)["id"].top + 5
    workbook["Model"].cell(row, 1).comment = Comment("About MARKER6", "Analyst")
    workbook.save(path)
    output = sheetml.new(
        path, make_labelled_rows("new"), fit=fit, output=tmp_path / "b.xlsx"
    ).output
    with zipfile.ZipFile(output) as package:
        assert [name for name in package.namelist() if b"MARKER" in package.read(name)] == []
    assert openpyxl.load_workbook(output)["Left out"]["E4"].value == "Asked the branch"


def test_appending_to_an_unsaved_model_keeps_its_left_out_rows(tmp_path):
    old, new = (frame.assign(x=frame.x.mask(frame.index == 3)) for frame in (OLD, NEW))
    result = sheetml.fit(fit_template("linear", old).book, data=new, append=True)
    sheet = openpyxl.load_workbook(result.save(tmp_path / "a.xlsx"))["Left out"]
    assert [sheet["B4"].value, sheet["B5"].value] == ["old3", "new3"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_compare_uses_weights_only_if_all_models_share_them(is_shared):
    frame = OLD.assign(w=OLD.x)
    options = {"features": "x", "test_where": "Year>=2024"}
    models = [
        fit_template("linear", frame, weight=w, **options)
        for w in ("w", "w" if is_shared else None)
    ]
    train, test = frame[frame.Year < 2024], frame[frame.Year >= 2024]
    errors = np.polyval(np.polyfit(train.x, train.target, 1, w=train.w**0.5), test.x) - test.target
    result = sheetml.compare(*(model.book for model in models))
    assert result.is_weighted == is_shared
    expected = np.average(errors**2, weights=test.w if is_shared else None)
    assert result.metrics.mse.iloc[0] == pytest.approx(expected)
