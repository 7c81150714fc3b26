"""`new`: how data become a workbook, and what a workbook keeps when it is given to `new` again."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sheetml
from sheetml import SheetmlError
from sheetml.data.expressions import ColumnExpression
from sheetml.modeling.roles import Roles
from tests import workbook_files
from tests.modeling.datasets import (
    FORMAT_1_DIRECTORY,
    fit_template,
    generate_passengers,
    get_coefficients,
    load_dataset,
    read_role_values,
)

PASSENGERS = generate_passengers()
COMPLETE = PASSENGERS.dropna().assign(y=lambda frame: 1 * (frame.target == "yes"))


def fit_reference_logit(terms, frame=COMPLETE):
    return smf.logit(f"y ~ {terms}", frame).fit(disp=0).params


def get_coefficients_by_name(result):
    return dict(zip(result.parameters["name"], get_coefficients(result), strict=True))


def test_text_becomes_indicators_and_ids_are_no_features():
    result = fit_template("logistic", PASSENGERS)
    fields, expected = result.to_dict(), fit_reference_logit("Sex + Age + Port + Fare")
    assert fields["features"] == ["Sex = male", "Age", "Port = Dover", "Port = Hull", "Fare"]
    assert fields["base_levels"] == {"Sex": "female", "Port": "Cork"}
    assert fields["classes"] == ["no", "yes"]
    assert_allclose(get_coefficients(result), expected.iloc[[0, 1, 4, 2, 3, 5]], rtol=1e-7)
    assert read_role_values(result, "id").tolist() == COMPLETE.PassengerId.tolist()
    assert {"PassengerId", "Name"} == {w.split()[0] for w in result.warnings if "an id" in w}


def test_rows_with_missing_values_are_listed_and_reconciled(tmp_path):
    frame = PASSENGERS.astype({"Fare": object})
    frame.loc[1, "Fare"] = "on request"
    result = fit_template("logistic", frame, test_size=0.25, output=tmp_path / "model.xlsx")
    assert result.to_dict()["rows"] == {"read": 200, "left_out": 13, "trained": 140, "tested": 47}
    saved = workbook_files.load_cached_values(result.output)
    excluded_rows = [row[1:] for row in workbook_files.list_rows(saved["Left out"])[2:]]
    assert excluded_rows[:2] == [
        [101, "Age is missing"],
        [102, 'Fare is "on request", which is not a number'],
    ]
    assert len(excluded_rows) == 13
    assert ["Rows left out", 13] in workbook_files.list_rows(saved["Fit"])


def test_nothing_is_estimated_from_the_test_rows():
    options = {"test_where": "PassengerId>250", "standardize": True, "fill_gaps": True}
    frame = PASSENGERS.assign(Port=PASSENGERS.Port.mask(PASSENGERS.index % 23 == 0))
    result = fit_template("logistic", frame, set="penalty=1", **options)
    alone = fit_template("logistic", frame[:150], set="penalty=1", standardize=True, fill_gaps=True)
    assert result.to_dict()["rows"] == {"read": 200, "left_out": 0, "trained": 150, "tested": 50}
    assert_allclose(get_coefficients(result), get_coefficients(alone), rtol=1e-8)
    imputed_age = float(read_role_values(result, "imputed values")[1])
    assert imputed_age == pytest.approx(frame.Age[:150].mean())


def test_test_row_with_an_unseen_level_is_excluded():
    frame = COMPLETE.drop(columns="y").assign(
        Port=lambda f: f.Port.mask(f.PassengerId == 300, "Oban")
    )
    result = fit_template("logistic", frame, test_where="[PassengerId]>=290")
    assert any('Port is "Oban", which no training row has' in w for w in result.warnings)


def test_split_is_seeded_and_stratified():
    iris = load_dataset("iris")
    first, same, other = (
        read_role_values(
            sheetml.new("softmax", iris, target="target", test_size=0.2, seed=seed), "train"
        )
        for seed in (1, 1, 2)
    )
    assert (first == same).all() and (first != other).any()
    assert iris.target[first == 0].value_counts().tolist() == [10, 10, 10]


def test_formulas_and_categories_as_features():
    frame = COMPLETE.assign(Deck=np.arange(len(COMPLETE)) % 3)
    features = 'Deck, Age, [age]^2, MAX([Fare], 20), [Sex]="male"'
    result = fit_template("logistic", frame, features=features, categories="Deck")
    terms = "C(Deck) + Age + I(Age**2) + I(np.maximum(Fare, 20)) + I(1 * (Sex == 'male'))"
    assert_allclose(get_coefficients(result), fit_reference_logit(terms, frame), rtol=1e-7)


def test_spelling_does_not_split_a_level_and_text_stays_text():
    sex = np.where(COMPLETE.Sex == "male", np.resize(["=1+1", " =1+1 "], len(COMPLETE)), "*")
    port = np.where(np.arange(len(COMPLETE)) % 2, COMPLETE.Port.str.upper(), COMPLETE.Port)
    frame = COMPLETE.assign(
        Sex=sex, Port=port, target=COMPLETE.target.map({"yes": ">5", "no": "<=5"})
    )
    result = fit_template("logistic", frame, features="Sex,Port")
    assert_allclose(get_coefficients(result), fit_reference_logit("Sex + Port"), rtol=1e-7)


def test_the_positive_class_can_be_chosen():
    result = fit_template("logistic", COMPLETE, features="Age", positive="NO")
    assert result.to_dict()["classes"] == ["yes", "no"]
    assert_allclose(get_coefficients(result), -fit_reference_logit("Age"), rtol=1e-7)


def test_the_format_1_calculator_scores_a_typed_case_and_marks_an_unknown_level():
    result = fit_template(FORMAT_1_DIRECTORY / "logistic.xlsx", COMPLETE, features="Sex,Age")
    roles, book = Roles(result.book.workbook), result.book

    def in_case(role):
        return str(roles[role]._replace(top=roles["case"].top, bottom=roles["case"].top))

    book[in_case("inputs")] = ["male", 30]
    assert book[in_case("probability")] == pytest.approx(
        1 / (1 + np.exp(-fit_reference_logit("Sex + Age") @ [1, 1, 30]))
    )
    assert book[f"B{roles['case'].top - 2}"] == ""
    book[in_case("inputs")] = ["mael", 30]
    assert "no training row" in book[f"B{roles['case'].top - 2}"]


@pytest.mark.parametrize(
    ("template", "options", "expected_text"),
    [
        ("logistik", {}, "Did you mean logistic"),
        ("logistic", {"target": None}, "--target"),
        ("logistic", {"target": "Port"}, "3 classes (Cork, Dover, Hull)"),
        ("logistic", {"target": "Fare"}, "too many to be classes"),
        ("logistic", {"features": "Age,target"}, "is the target"),
        ("logistic", {"features": "Name"}, "different in every training row"),
        ("logistic", {"features": "[Age]^"}, "is not a formula"),
        ("logistic", {"features": "[Age]*Fare"}, "square brackets"),
        ("logistic", {"positive": "maybe"}, "Its classes are no, yes"),
        ("logistic", {"set": "penality=1"}, "Its settings are"),
        ("logistic", {"set": "penalty=-1"}, "penalty"),
        ("logistic", {"set": "penalty=high"}, "penalty"),
        ("logistic", {"test_size": 20}, "such as 0.2"),
        ("logistic", {"test_where": "Age>500"}, "No row"),
        ("logistic", {"test_where": "target=yes"}, 'with the class "yes"'),
        ("linear", {}, "needs numbers"),
        ("naive-bayes", {"weight": "Fare"}, "takes no --weight"),
        ("curve", {"target": "Fare"}, "--formula"),
        ("weibull", {"target": "Fare"}, "--column event="),
        ("holt-winters", {"target": "Age"}, "cannot skip a row"),
        ("svm-kernel", {"set": "kernel=cubic"}, "linear, poly, rbf or sigmoid"),
    ],
)
def test_errors_name_the_fix(template, options, expected_text):
    with pytest.raises(SheetmlError, match=re.escape(expected_text)):
        sheetml.new(template, PASSENGERS, **{"target": "target", **options})


def test_size_beyond_a_sheet_is_rejected():
    frame = pd.DataFrame({"x": np.sin(np.arange(17_000)), "target": np.arange(17_000) % 2})
    with pytest.raises(SheetmlError, match="16,384"):
        sheetml.new("svm-kernel", frame, target="target")


def edit_workbook(source, path, edit):
    """As an analyst would, with the places of the roles in hand."""
    roles, book = Roles(sheetml.load(source).workbook), openpyxl.load_workbook(source)
    edit(book, roles)
    book.save(path)
    return path


@pytest.fixture
def copy(tmp_path):
    return sheetml.templates("logistic", copy=tmp_path / "copy.xlsx").output


def test_another_link_takes_no_python(copy, tmp_path):
    def complementary_log_log(book, roles):
        area = roles["probability"]
        for f, p in book["Model"].iter_rows(area.top, area.bottom, area.left - 1, area.left):
            p.value = f"=1-EXP(-EXP({f.coordinate}))"

    titanic = load_dataset("titanic")
    result = fit_template(
        edit_workbook(copy, tmp_path / "cloglog.xlsx", complementary_log_log), titanic
    )
    family = sm.families.Binomial(sm.families.links.CLogLog())
    expected = sm.GLM(titanic.target, sm.add_constant(titanic.iloc[:, 1:]), family).fit(tol=1e-14)
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-6)
    scored = sheetml.predict(result.book, titanic).predictions
    assert_allclose(scored["P(1)"], expected.fittedvalues, rtol=1e-6)
    assert result.book["Calculator!F6"] == pytest.approx(expected.fittedvalues[0])


def test_edits_survive_adding_and_removing_features(tmp_path):
    def annotate(book, roles):
        sheet, rows, fares = book["Model"], roles["prediction"], roles.list_input_columns()[-1]
        sheet["B2"], fare = f"=AVERAGE({fares.address})", fares.left
        sheet.cell(rows.top - 1, rows.left + 2, "Twice the fare")
        for row in range(rows.top, rows.bottom + 1):
            cell = sheet.cell(row, rows.left + 2, f"=2*{sheet.cell(row, fare).coordinate}")
            cell.number_format = "0.000"

    first = tmp_path / "first.xlsx"
    fit_template(
        "logistic", COMPLETE[:60], features="Sex,Age,Fare", set="threshold=0.4", output=first
    )
    source = edit_workbook(first, tmp_path / "edited.xlsx", annotate)
    result = sheetml.new(
        source, COMPLETE, features="Fare,Port", fit=True, output=tmp_path / "b.xlsx"
    )
    assert list(get_coefficients_by_name(result)) == [
        "Intercept",
        "Fare",
        "Port = Dover",
        "Port = Hull",
    ]
    assert_allclose(
        get_coefficients(result), fit_reference_logit("Fare + Port").iloc[[0, 3, 1, 2]], rtol=1e-7
    )
    assert result.book["threshold"] == 0.4
    assert result.book["B2"] == pytest.approx(COMPLETE.Fare.mean())
    rows = Roles(result.book.workbook)["prediction"]
    last = workbook_files.load_cached_values(result.output)["Model"].cell(
        rows.bottom, rows.left + 2
    )
    assert (last.value, last.number_format) == (2 * COMPLETE.Fare.iloc[-1], "0.000")


@pytest.mark.parametrize("seed", [0, 2, 3, 5, 6])
def test_rebuilt_workbook_equals_a_new_build(tmp_path, seed):
    random, terms = np.random.default_rng(seed), ["Sex", "Age", "Port", "[Fare]^0.5"]
    old, new = (random.choice(terms, random.integers(1, 5), replace=False).tolist() for _ in "ab")
    name, three = ["discriminant", "naive-bayes", "softmax", "linear-normal"][seed % 4], seed // 4
    earlier = COMPLETE[:30].assign(target=np.arange(30) % (3 - three))
    frame = COMPLETE[:50].assign(target=np.arange(50) % (2 + three))
    sheetml.new(name, earlier, target="target", features=old, output=tmp_path / "model.xlsx")
    rebuilt, new_build = (
        fit_template(source, frame, features=new) for source in (tmp_path / "model.xlsx", name)
    )
    assert get_coefficients_by_name(rebuilt) == pytest.approx(
        get_coefficients_by_name(new_build), abs=1e-6
    )


@pytest.mark.parametrize(
    ("template", "feature"),
    [("logistic", "[Fare]^2"), (FORMAT_1_DIRECTORY / "logistic.xlsx", "Fare")],
)
def test_an_edited_feature_keeps_its_formula(tmp_path, template, feature):
    def cap_the_fare(book, roles):
        features, fare = roles["features"], roles.list_input_columns()[-1].left
        for row in range(features.top, features.bottom + 1):
            text = f"=MIN({book['Model'].cell(row, fare).coordinate},40)"
            book["Model"].cell(row, features.right, text)

    first = fit_template(
        template, COMPLETE[:40], features=f"Port,Age,{feature}", output=tmp_path / "a.xlsx"
    )
    source = edit_workbook(first.output, tmp_path / "b.xlsx", cap_the_fare)
    result = fit_template(source, COMPLETE, features=f"Age,{feature}")
    assert_allclose(
        get_coefficients(result), fit_reference_logit("Age + np.minimum(Fare, 40)"), rtol=1e-7
    )


def test_fit_appends_rows_and_keeps_the_split(tmp_path):
    first = fit_template(
        "logistic", PASSENGERS[:120], test_size=0.25, output=tmp_path / "first.xlsx"
    )
    result = sheetml.fit(first.output, data=PASSENGERS[120:], append=True)
    assert result.to_dict()["rows"] == {"read": 200, "left_out": 12, "trained": 141, "tested": 47}
    train = read_role_values(result, "train") == 1
    assert (train[:112] == read_role_values(first, "train")).all()
    expected = fit_reference_logit("Sex + Age + Port + Fare", COMPLETE[train]).iloc[
        [0, 1, 4, 2, 3, 5]
    ]
    assert_allclose(get_coefficients(result), expected, rtol=1e-7)


def test_dates_name_the_rows_of_a_series():
    frame = pd.DataFrame({"Day": pd.date_range("2024-02-28", periods=9), "target": range(9)})
    ids = read_role_values(sheetml.new("garch", frame, target="target"), "id")
    assert ids[:3].tolist() == ["2024-02-28", "2024-02-29", "2024-03-01"]


def test_without_data_a_workbook_keeps_its_own_rows_and_split(tmp_path):
    first = fit_template("logistic", PASSENGERS, test_size=0.3, output=tmp_path / "first.xlsx")
    result = sheetml.new(first.output, features="Age,Sex", fit=True)
    assert result.to_dict()["rows"] == first.to_dict()["rows"]
    expected = fit_reference_logit("Sex + Age", COMPLETE[read_role_values(first, "train") == 1])
    assert_allclose(get_coefficients(result), expected, rtol=1e-7)


def find_role_cell(book, name, column=1):
    return next(row for row in book["Roles"].iter_rows() if row[0].value == name)[column]


@pytest.mark.parametrize(
    ("role", "column", "content", "expected_text"),
    [
        ("template format", 1, 3, "Upgrade sheetml"),
        ("prediction", 0, "predicton", "Is it 'prediction'?"),
        ("target", 1, "=ROWS(Model!#REF!)", "points at no cells"),
        ("target", 1, "=ROWS(Model!$D$1:$D$3)", "one column of the data rows"),
        ("each feature", 1, "=COLUMNS(Model!$C$10:$H$14)", "counts 6"),
    ],
)
def test_a_mistake_in_the_roles_is_reported_by_its_cell(copy, role, column, content, expected_text):
    book = openpyxl.load_workbook(copy)
    cell = find_role_cell(book, role, column)
    cell.value = content
    book.save(copy)
    with pytest.raises(SheetmlError, match=re.escape(expected_text)) as error:
        sheetml.new(copy)
    assert f"Roles!{cell.coordinate}" in str(error.value)


def test_a_formula_that_was_not_filled_down_is_reported(copy, tmp_path):
    area = Roles(sheetml.load(copy).workbook)["probability"].first_cell
    changed_cell = area._replace(row=area.row + 3)
    path = edit_workbook(
        copy, tmp_path / "odd.xlsx", lambda book, _: book["Model"].cell(*changed_cell[1:], "=0.5")
    )
    with pytest.raises(SheetmlError, match=f"{changed_cell} differs from {area.address}"):
        sheetml.new(path)


def test_a_full_stop_makes_no_level_of_its_own():
    misspelled = COMPLETE.assign(Port=[COMPLETE.Port.iloc[0] + ".", *COMPLETE.Port.iloc[1:]])
    estimates = get_coefficients_by_name(fit_template("logistic", misspelled, features="Port"))
    assert list(estimates) == ["Intercept", "Port = Dover", "Port = Hull"]
    assert_allclose(list(estimates.values()), fit_reference_logit("Port"), 1e-6)


def test_a_categorical_column_of_numbers_has_levels():
    frame = COMPLETE.assign(Band=pd.Categorical(COMPLETE.Age // 25))
    assert_allclose(
        get_coefficients(fit_template("logistic", frame, features="Band")),
        fit_reference_logit("Band", frame),
    )


@pytest.mark.parametrize("append", [False, True])
def test_formula_columns_are_recomputed_for_new_data(append):
    frame = COMPLETE.assign(target=COMPLETE.Fare)
    old, new = frame[:90], frame[90:]
    both = frame if append else new
    model = fit_template("linear", old, features="y", weight="1/[Age]").book
    expected = smf.wls("Fare ~ y", both, weights=1 / both.Age).fit().params
    assert_allclose(get_coefficients(sheetml.fit(model, data=new, append=append)), expected)

    model = fit_template("weibull", old, column="event=1-[y]").book
    assert read_role_values(
        sheetml.fit(model, data=new, append=append), "column event"
    ).tolist() == list(1 - both.y)


def test_other_rows_with_text_classes_get_a_split_of_their_own():
    model = fit_template(
        "logistic", generate_passengers(50)[["Fare", "target"]], test_size=0.2
    ).book
    refitted = sheetml.fit(model, data=generate_passengers(200, seed=1))
    assert refitted.to_dict()["rows"]["tested"] == 40


def test_feature_functions_get_their_file_prefixes():
    expression = ColumnExpression("", ("ABS(NORM.S.DIST(", "x", ",TRUE))"))
    assert expression.to_formula({"x": "B2"}) == "ABS(_xlfn.NORM.S.DIST(B2,TRUE))"
