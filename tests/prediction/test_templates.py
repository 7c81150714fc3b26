"""`predict` and `compare`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, roc_auc_score

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import fit_template, generate_passengers, read_role_values

PASSENGERS = generate_passengers()
COMPLETE = PASSENGERS.dropna()
NEW = generate_passengers(12, seed=1).drop(columns="target")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.xlsx"
    return fit_template("logistic", PASSENGERS, standardize=True, test_size=0.2, output=path)


def test_the_training_rows_reproduce_their_fitted_values(model):
    scored = sheetml.predict(model.output, COMPLETE.iloc[:, ::-1]).predictions
    assert_allclose(scored["P(yes)"], read_role_values(model, "probability"), rtol=1e-12)
    assert scored["prediction"].tolist() == read_role_values(model, "prediction").tolist()


def test_a_case_scores_the_same_alone_as_in_a_batch(model):
    batch = sheetml.predict(model.output, NEW).predictions
    for row in (1, 5, 11):
        alone = sheetml.predict(model.output, NEW[row : row + 1]).predictions
        assert alone["P(yes)"][row] == pytest.approx(batch["P(yes)"][row], rel=1e-14)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_each_row_stays_in_order_with_its_steps_or_a_reason(model, tmp_path, ending):
    frame = NEW.assign(Port=["Hull", "Oban", " hull", *NEW.Port[3:]])
    result = sheetml.predict(model.output, frame, output=tmp_path / f"scored.{ending}")
    if ending == "csv":
        scored = pd.read_csv(result.output)
    else:
        scored = pd.read_excel(result.output, "Predictions")
    assert scored["Name"].tolist() == frame["Name"].tolist()
    assert scored["reason"][:2].tolist() == [
        "Age is missing",
        'Port is "Oban", which no training row has',
    ]
    assert scored["prediction"].isna().tolist() == [True, True] + [False] * 10
    assert scored["Port = Hull"][2] == 1
    assert_allclose(scored["P(yes)"][2:], 1 / (1 + np.exp(-scored["f(X)"][2:])))
    assert result.status == "incomplete"


def test_the_scored_sheet_is_live(model, tmp_path):
    result = sheetml.predict(model.output, NEW[1:], output=tmp_path / "scored.xlsx")
    book = sheetml.load(result.output)
    book[model.to_dict()["parameters"][0]["cell"]] = 50
    assert set(book.to_frame("Predictions", header=True)["prediction"]) == {"yes"}


def test_a_frame_comes_back_with_its_index_and_dtypes(model):
    extra_columns = {
        "Seen": pd.date_range("2024-01-01 08:00", periods=12, tz="Asia/Tokyo"),
        "Code": [f"0{n}.10" for n in range(12)],
        "Account": 2**60 + np.arange(12),
    }
    frame = NEW.assign(**extra_columns).sample(frac=1, random_state=0)
    scored = sheetml.predict(model.output, frame).predictions
    pd.testing.assert_frame_equal(scored[frame.columns], frame)
    in_order = sheetml.predict(model.output, NEW).predictions
    pd.testing.assert_series_equal(scored["P(yes)"].sort_index(), in_order["P(yes)"])


def test_a_file_comes_back_verbatim_from_its_encoding(model, tmp_path):
    columns = {"Lot": ["1.10", "1.1"], "Well": ["1E5", "007"], "Café": ["né", "NA"]}
    frame = NEW[1:3].assign(**columns, Day=["2024-02-29", "2024-03-01"])
    frame.to_csv(tmp_path / "new.csv", index=False, encoding="cp1252")
    result = sheetml.predict(model.output, tmp_path / "new.csv", encoding="cp1252")
    as_text = {"dtype": str, "keep_default_na": False}
    for scored in (
        result.predictions,
        pd.read_csv(result.save(tmp_path / "out.csv"), **as_text),
        pd.read_excel(
            result.save(tmp_path / "out.xlsx"), "Predictions", engine="openpyxl", **as_text
        ),
    ):
        assert scored[list(columns)].to_dict("list") == columns
        assert pd.to_datetime(scored["Day"]).tolist() == pd.to_datetime(frame["Day"]).tolist()
    assert result.to_dict()["encoding"] == "cp1252"


def test_an_input_in_another_unit_is_converted_or_rejected(tmp_path):
    (path := tmp_path / "data.csv").write_text("Mass,y\n1 kg,2\n2 kg,4\n3 kg,6\n")
    book = sheetml.new("linear", path, target="y", fit=True).book
    path.write_text("Mass,Lot\n1500 g,a\n2500 g,b\n")
    assert_allclose(sheetml.predict(book, path).predictions["prediction"], [3, 5])
    path.write_text("Mass,Lot\n15 cm,a\n25 cm,b\n")
    with pytest.raises(SheetmlError, match="Mass"):
        sheetml.predict(book, path)


def test_missing_values_are_imputed_from_the_training_rows():
    result = fit_template("logistic", PASSENGERS, fill_gaps=True)
    missing_case, mean = (NEW[:1].assign(Age=age) for age in (np.nan, PASSENGERS.Age.mean()))
    probabilities = [
        sheetml.predict(result.book, case).predictions["P(yes)"][0] for case in (missing_case, mean)
    ]
    assert probabilities[0] == pytest.approx(probabilities[1], rel=1e-12)


def test_a_formula_that_fails_in_one_row_leaves_the_others():
    result = fit_template("logistic", COMPLETE, features="LN([Fare])")
    scored = sheetml.predict(result.book, pd.DataFrame({"Fare": [10, 0]})).predictions
    assert scored["prediction"].isna().tolist() == [False, True]
    assert scored["reason"][1] == "LN(Fare) is #NUM!, so it cannot be calculated"


def test_unfitted_workbook_is_rejected():
    book = sheetml.new("logistic", COMPLETE, target="target").book
    with pytest.raises(SheetmlError, match="has not been fitted"):
        sheetml.predict(book, NEW)
    assert set(sheetml.predict(book, NEW[1:], as_is=True).predictions["P(yes)"]) == {0.5}


@pytest.mark.parametrize("change", ["coefficient", "setting", "input", "target", "train"])
def test_changed_workbook_is_rejected(model, change):
    book = sheetml.load(model.output)
    roles, intercept = Roles(book.workbook), model.to_dict()["parameters"][0]
    flip = {"yes": "no", "no": "yes", 1: 0, 0: 1, "male": "female", "female": "male"}
    if change == "coefficient":
        book[intercept["cell"]] = intercept["value"] + 1e-6
    elif change == "setting":
        book["penalty"] = 1
    else:
        cell = str(roles["inputs" if change == "input" else change].first_cell)
        book[cell] = flip[book[cell]]
    with pytest.raises(SheetmlError, match="has changed since it was fitted"):
        sheetml.predict(book, NEW)


def test_notes_and_the_calculator_are_no_change(model):
    book = sheetml.load(model.output)
    roles = Roles(book.workbook)
    book["Model!J1"] = 2027
    book[str(roles["calculator inputs"].first_cell)] = "mael"
    assert sheetml.predict(book, NEW[1:]).status == "scored"


def test_invalid_input_is_rejected(model, tmp_path):
    with pytest.raises(SheetmlError, match="needs Age, Fare"):
        sheetml.predict(model.output, NEW[["Sex", "Port"]])
    with pytest.raises(SheetmlError, match="is the input"):
        sheetml.predict(model.output, NEW, output=model.output)
    with pytest.raises(SheetmlError, match="forecasts are in Forecast!"):
        sheetml.predict(sheetml.new("holt-winters").book, NEW, as_is=True)


def test_models_are_compared_on_the_test_rows_that_they_share(model):
    other = fit_template("naive-bayes", PASSENGERS, features="Sex,Fare", test_size=0.2)
    result = sheetml.compare(model.output, other.book)
    test_ids = [
        set(read_role_values(fitted, "id")[read_role_values(fitted, "train") == 0])
        for fitted in (model, other)
    ]
    rows = PASSENGERS[PASSENGERS.PassengerId.isin(test_ids[0] & test_ids[1])]
    assert result.rows == len(rows) >= 35
    for fitted, (_, metrics) in zip((model, other), result.metrics.iterrows(), strict=True):
        scored = sheetml.predict(fitted.book, rows).predictions
        assert metrics["accuracy"] == pytest.approx(accuracy_score(rows.target, scored.prediction))
        assert metrics["auc"] == pytest.approx(roc_auc_score(rows.target, scored["P(yes)"]))


def test_models_of_different_things_are_not_compared(model):
    with pytest.raises(SheetmlError, match="No test row is common"):
        sheetml.compare(model.output, fit_template("naive-bayes", PASSENGERS).book)
    with pytest.raises(SheetmlError, match="different targets"):
        sheetml.compare(
            model.output,
            fit_template("naive-bayes", generate_passengers(seed=3), test_size=0.5).book,
        )


@pytest.mark.parametrize("level", ["None", "-", "NA", "1 year", "true", "May 2024"])
def test_a_level_is_known_alone_though_it_looks_like_something_else(tmp_path, level):
    rows = [f"{name},{y + noise}" for y, name in enumerate(["EU", "US", "UK"]) for noise in (0, 1)]
    (data := tmp_path / "d.csv").write_text("\n".join(["g,y", *rows, f"{level},7", f"{level},8"]))
    model = sheetml.new("linear", data, target="y", features="g", fit=True).save(
        tmp_path / "m.xlsx"
    )
    data.write_text(f"g,y\n{level},9\n")
    assert sheetml.predict(model, data).predictions["prediction"].tolist() == [pytest.approx(7.5)]
    assert sheetml.fit(model, data=data, append=True).to_dict()["rows"]["trained"] == 9
