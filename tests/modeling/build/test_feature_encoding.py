"""Interactions, levels, ids and bins: how columns become features."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sheetml
from sheetml.data.categorical import Categorical
from sheetml.grid import Values
from sheetml.modeling.build.binning import compute_bin_edges
from sheetml.modeling.build.misspelled_levels import describe_suspect_levels
from tests.modeling.datasets import fit_template, get_coefficients, read_role_values

GENERATOR = np.random.default_rng(0)
STAFF = pd.DataFrame(
    {
        "Job": GENERATOR.choice(["clerk", "driver", 'the "boss"'], 90),
        "Site": GENERATOR.choice(["east", "west"], 90),
        "Age": GENERATOR.uniform(20, 60, 90),
        "target": GENERATOR.normal(size=90),
    }
)


@pytest.mark.parametrize(
    ("features", "terms"),
    [
        ("Age,Job,[Job]*[Age]", "Age * Job"),
        ("[Age] * [Job]", "Age:Job"),
        ("[Job]*[Site],Job,Site", "Job * Site"),
        ("Job,[Job]*[Site]", "Job + Job:Site"),
        ("[Job]*[Site]", "Job:Site"),
        ("LN([Age]),[Job]*LN([Age]),[Site]*[Job]/[Age]", "Job:np.log(Age) + Site:Job:I(1/Age)"),
    ],
)
def test_interactions_match_statsmodels_in_fit_predict_and_calculator(features, terms):
    expected = smf.ols(f"target ~ {terms}", STAFF).fit()
    model = fit_template("linear", STAFF[:50], features=features).book
    result = sheetml.fit(model, data=STAFF)
    assert len(get_coefficients(result)) == len(expected.params)
    assert_allclose(read_role_values(result, "prediction"), expected.fittedvalues, atol=1e-7)
    predictions = sheetml.predict(model, STAFF[:9]).predictions["prediction"]
    assert_allclose(predictions, expected.fittedvalues[:9], atol=1e-7)
    assert result.book["Calculator!F5"] == pytest.approx(expected.fittedvalues[0])


@pytest.mark.parametrize(
    ("spellings", "level_count"),
    [
        (["North", "north ", "NORTH", "South"], 2),
        (["mW", "MW", "kW", "KW"], 3),
        (["5 mW", "5 MW"], 2),
        (["AA", "Aa", "aa"], 3),
        (["AABb", "AaBb", "aabb", "unknown"], 4),
        (["NO", "No", "no", "yes"], 2),
        (["mg", "Mg", "kg"], 3),
        (["ms", "mS", "V"], 3),
        (["M", "m", "F", "f"], 2),
    ],
)
def test_case_separates_only_units_and_codes(spellings, level_count):
    assert len(Categorical.from_values(Values.from_scalars(spellings)).labels) == level_count


def test_levels_that_differ_in_case_get_their_own_coefficients():
    frame = STAFF.assign(Unit=np.resize(["mW", "MW", "kW"], 90))
    model = fit_template("linear", frame, features="Unit").book
    rows = pd.DataFrame({"Unit": ["mW", "MW", "KW", "mw"]})
    means = frame.groupby("Unit").target.mean()[["mW", "MW", "kW"]]
    assert_allclose(sheetml.predict(model, rows).predictions["prediction"], [*means, np.nan])


@pytest.mark.parametrize(
    ("rare", "is_reported"),
    [("Sotuh", True), ("Soth", True), ("Souths", True), ("North", False), ("Zone 2", False)],
)
def test_rare_level_one_edit_from_a_frequent_one_is_reported(rare, is_reported):
    levels = Categorical.from_values(Values.from_scalars([*["South", "Zone 1"] * 10, rare]))
    assert (rare in "".join(describe_suspect_levels("Region", levels))) == is_reported


@pytest.mark.parametrize(
    ("header", "is_feature"),
    [("Dose", True), ("Year", True), ("Uric acid", True), ("Subject", False), ("Row no", False)],
)
def test_consecutive_numbers_are_an_id_only_by_their_header(header, is_feature):
    frame = pd.concat([pd.DataFrame({header: np.arange(1, 91)}), STAFF], axis=1)
    result = sheetml.new("linear", frame, target="target")
    assert (header in result.to_dict()["features"]) == is_feature


def test_integer_column_labels_name_every_role():
    frame = pd.DataFrame(np.random.default_rng(1).uniform(1, 2, (20, 4)))
    result = sheetml.new("linear", frame, target=0, features=[1, 2], weight=3, fit=True)
    expected = smf.wls("y ~ a + b", frame.set_axis(list("yabw"), axis=1), weights=frame[3]).fit()
    assert_allclose(get_coefficients(result), expected.params)
    predictions = sheetml.predict(result.book, frame).predictions["prediction"]
    assert_allclose(predictions, expected.fittedvalues)


@pytest.mark.parametrize("seed", range(20))
def test_a_dominant_value_gets_a_bin_of_its_own(seed):
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=500)
    tied = generator.choice([numbers.min(), 0.0, numbers.max()])
    numbers[generator.random(500) < generator.uniform(0.5, 0.97)] = tied
    edges = compute_bin_edges(np.sort(numbers), 5)
    bins = np.searchsorted(edges, numbers, "right")
    assert 2 <= len(edges) <= 5
    assert set(numbers[bins == np.searchsorted(edges, tied, "right")]) == {tied}


def test_untied_numbers_are_cut_at_their_quantiles():
    assert compute_bin_edges(np.arange(100.0), 4) == [0, 25, 50, 75]


@pytest.mark.parametrize(("event", "other"), [("Bad", "Good"), (0, 1)])
def test_scorecard_event_is_the_rarer_class_and_scores_lower(event, other):
    is_event = STAFF.Age + 10 * STAFF.target < 30
    frame = STAFF.assign(target=np.where(is_event, event, other))
    result = fit_template("scorecard", frame, features="Age")
    assert result.to_dict()["classes"] == [other, event]
    scores = sheetml.predict(result.book, frame).predictions["Score"]
    assert scores[is_event].mean() < scores[~is_event].mean()


def test_setting_the_bin_count_replaces_the_edges(tmp_path):
    frame = STAFF.assign(target=STAFF.target > 0.5)
    path = sheetml.new("scorecard", frame, target="target", features="Age").save(
        tmp_path / "a.xlsx"
    )
    edges = read_role_values(sheetml.new(path, set=["bins=3", "monotonic=FALSE"]), "bins")[1:]
    assert np.bincount(np.digitize(STAFF.Age, edges.astype(float))).tolist() == [0, 30, 30, 30]
    assert edges.tolist() == [round(edge, 1) for edge in edges]


def test_hidden_columns_of_a_data_file_stay_out_of_the_outputs(tmp_path):
    frame = STAFF[["Age", "target"]].assign(
        Name=[f"MARKER{index}" for index in range(90)], Clinic=np.resize(["MARKER", "b"], 90)
    )
    with pd.ExcelWriter(data := tmp_path / "data.xlsx", engine="xlsxwriter") as writer:
        frame.to_excel(writer, index=False)
        writer.sheets["Sheet1"].set_column("C:D", None, None, {"hidden": True})
    model = fit_template("linear", data, output=tmp_path / "model.xlsx").output
    scored = sheetml.predict(model, data, output=tmp_path / "scored.xlsx")
    assert list(scored.predictions.columns[:3]) == ["Age", "target", "prediction"]
    for path in (model, scored.output):
        with zipfile.ZipFile(path) as package:
            assert not any(b"MARKER" in package.read(name) for name in package.namelist())
    named = fit_template("linear", data, features="Clinic").book
    assert sheetml.predict(named, data).unscored == 0


def test_category_in_parentheses_forms_an_interaction():
    frame = STAFF.assign(Team=np.resize(["a", "b"], 90))
    result = sheetml.new("linear", frame, target="target", features="Age,([Team])*[Age]")
    assert result.to_dict()["features"] == ["Age", "(Team = b) × Age"]


def test_dates_that_lost_their_format_are_no_default_feature():
    serials = 45_000 + 3 * np.arange(90)
    frame = STAFF[["target"]].assign(OrderDate=serials, Candidates=serials[::-1])
    assert sheetml.new("linear", frame, target="target").to_dict()["features"] == ["Candidates"]
