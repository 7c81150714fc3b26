"""The Model sheet of template format 2 has a column only while that does something."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import (
    FORMAT_1_DIRECTORY,
    generate_passengers,
    get_coefficients,
    load_dataset,
    read_role_values,
)

PASSENGERS = generate_passengers(60).dropna().assign(Size=lambda frame: frame.index % 3 + 1)
STEPS = ["f(X)", "Residual", "Squared error"]


def read_headers(book):
    row = Roles(book.workbook)["headers"]
    last_column = book.workbook.sheets["Model"].cells.last_column
    return list(filter(None, book.workbook.read(row._replace(right=last_column)).to_scalars()))


def fit_fare(template="linear", **options):
    return sheetml.new(template, PASSENGERS, target="Fare", fit=True, **options)


def test_five_numeric_features_need_no_other_columns():
    result = sheetml.new("logistic", load_dataset("titanic"), target="target")
    assert read_headers(result.book) == [
        *("Row", "Train", "target", "Pclass", "Age", "SibSp", "Parch", "Fare"),
        *("f(X)", "P(1)", "P(observed)", "LL", "Prediction", "Correct"),
    ]


@pytest.mark.parametrize("name", list_builtin_templates())
def test_header_is_frozen_within_twelve_rows_and_every_sheet_prints_one_page_wide(name):
    path = list_builtin_templates()[name]
    header_row, workbook = Roles(sheetml.load(path).workbook)["headers"].top, openpyxl.open(path)
    assert workbook["Model"].sheet_view.pane.ySplit == header_row <= 12
    assert all(sheet.sheet_properties.pageSetUpPr.fitToPage for sheet in workbook)


@pytest.mark.parametrize(("class_count", "frozen_count"), [(2, 10), (5, 13), (14, None)])
def test_frozen_rows_follow_the_header(tmp_path, class_count, frozen_count):
    frame = PASSENGERS.assign(target=PASSENGERS.index % class_count)
    result = sheetml.new("softmax", frame, target="target", output=tmp_path / "model.xlsx")
    pane = openpyxl.open(result.output)["Model"].sheet_view.pane
    assert (pane and pane.ySplit) == frozen_count


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": "Age,Sex"}, ["Sex", "Age", "Sex = male"]),
        ({"features": "Age,[Age]^2"}, ["Age", "Age^2"]),
        ({"features": "[Age]^2"}, ["Age", "Age^2"]),
        ({"features": "Age", "fill_gaps": True}, ["Age", "Age"]),
        ({"features": "Sex", "standardize": True}, ["Sex", "Sex = male", "Sex = male"]),
    ],
)
def test_columns_between_the_target_and_the_steps(options, expected):
    assert read_headers(fit_fare(**options).book) == [
        *("PassengerId", "Train", "Fare"),
        *expected,
        *STEPS,
    ]


@pytest.mark.parametrize("template", ["linear", FORMAT_1_DIRECTORY / "linear.xlsx"])
def test_any_sequence_of_rebuilds_agrees_with_statsmodels(tmp_path, template):
    terms = {"Age": "Age", "Sex": "Sex", "Port": "Port", "[Age]^2": "I(Age**2)", "Size": "Size"}
    generator, path, weight = np.random.default_rng(0), template, None
    for index in range(7):
        features = generator.choice(list(terms), generator.integers(1, 5), replace=False).tolist()
        weight = "Size" if index >= 4 else None
        standardize, output = bool(generator.integers(2)), tmp_path / f"{index}.xlsx"
        result = fit_fare(
            path, features=features, standardize=standardize, weight=weight, output=output
        )
        formula = f"Fare ~ {' + '.join(map(terms.get, features))}"
        expected = smf.wls(formula, PASSENGERS, weights=PASSENGERS.Size ** bool(weight)).fit()
        assert_allclose(read_role_values(result, "prediction"), expected.fittedvalues, rtol=1e-6)
        assert sheetml.check(output).findings == ()
        path = output


def test_weight_column_is_removed_with_the_weights(tmp_path):
    weighted = fit_fare(features="Age", weight="Size", output=tmp_path / "weighted.xlsx")
    assert read_headers(weighted.book)[:4] == ["PassengerId", "Train", "Size", "Fare"]
    result = sheetml.new(weighted.output, PASSENGERS, target="Age", features="Fare", fit=True)
    assert read_headers(result.book) == ["PassengerId", "Train", "Age", "Fare", *STEPS]
    assert_allclose(get_coefficients(result), smf.ols("Age ~ Fare", PASSENGERS).fit().params)


def test_fit_follows_the_standardize_setting():
    book = fit_fare(features="Age").book
    scaled = (PASSENGERS.Age - PASSENGERS.Age.mean()) / PASSENGERS.Age.std(ddof=0)
    for standardize, x, column_count in ((True, scaled, 2), (False, PASSENGERS.Age, 1)):
        result = sheetml.fit(book, set={"standardize": standardize})
        expected = sm.OLS(PASSENGERS.Fare, sm.add_constant(x)).fit().params
        assert_allclose(get_coefficients(result), expected)
        assert read_headers(book).count("Age") == column_count


def test_an_edited_feature_is_not_lost_to_standardizing(tmp_path):
    book = fit_fare(features="Age,[Age]^2").book
    age, square = Roles(book.workbook).list_unscaled_columns()
    book.workbook.sheets["Model"].set_formula(square, f"{age.first_cell.address}^3")
    book.rebuild_calculator()
    book.save(path := tmp_path / "edited.xlsx")
    with pytest.raises(SheetmlError, match=r"Model!E\d+:E\d+ \(Age\^2\) has been edited"):
        sheetml.new(path, standardize=True)


def save_with_a_formula_of_age(tmp_path):
    book = sheetml.new("linear", PASSENGERS, target="Fare", features="Age").book
    age = Roles(book.workbook)["features"]
    added_column = age._replace(left=age.left + 4, right=age.left + 4)
    book.workbook.sheets["Model"].set_formula(added_column, f"2*{age.first_cell.address}")
    book.rebuild_calculator()
    book[f"Model!H{age.top - 1}"] = "Twice"
    book.save(path := tmp_path / "edited.xlsx")
    return path


@pytest.mark.parametrize(
    ("options", "expected_change"),
    [({"features": "Size"}, "remove that feature"), ({"standardize": True}, "is standardized")],
)
def test_rebuild_is_rejected_if_a_formula_would_read_other_values(
    tmp_path, options, expected_change
):
    path = save_with_a_formula_of_age(tmp_path)
    with pytest.raises(sheetml.SheetmlError, match=f"reads the feature Age, .*{expected_change}"):
        sheetml.new(path, PASSENGERS, **options)


def test_a_formula_follows_its_feature_through_a_rebuild(tmp_path):
    book = sheetml.new(save_with_a_formula_of_age(tmp_path), PASSENGERS, features="Size,Age").book
    first_row = Roles(book.workbook)["features"].top
    cells = {
        book[f"Model!{column}{first_row - 1}"]: book[f"Model!{column}{first_row}"]
        for column in "ABCDEFGHIJKL"
    }
    assert cells["Twice"] == 2 * cells["Age"]


def test_calculator_scores_a_new_case_and_checks_its_inputs():
    book = fit_fare(features="Age,Sex", standardize=True).book
    book["Calculator!B5:B6"] = [[30], ["female"]]
    case = pd.DataFrame({"Age": [30], "Sex": ["female"]})
    expected = smf.ols("Fare ~ Age + Sex", PASSENGERS).fit().predict(case)[0]
    assert book["Calculator!F5"] == pytest.approx(expected)
    assert book["Calculator!C5:C6"] == [[""], [""]]
    book["Calculator!B5:B6"] = [[300], ["other"]]
    assert np.ravel(book["Calculator!C5:C6"]).tolist() == [
        "Outside the range of the data",
        "No training row has this",
    ]


def test_chart_axes_carry_the_target_name(tmp_path):
    chart = openpyxl.open(fit_fare(output=tmp_path / "model.xlsx").output)["Results"]._charts[0]
    titles = [axis.title.tx.strRef.strCache.pt[0].v for axis in (chart.x_axis, chart.y_axis)]
    assert titles == ["Predicted Fare", "Observed Fare"]


def test_base_level_is_chosen_and_kept(tmp_path):
    result = fit_fare(features="Port", base_level="port=hull", output=tmp_path / "model.xlsx")
    expected = smf.ols("Fare ~ C(Port, Treatment('Hull'))", PASSENGERS).fit().params
    assert_allclose(get_coefficients(result), expected)
    refitted = sheetml.fit(result.output, data=PASSENGERS[5:])
    assert refitted.to_dict()["base_levels"] == {"Port": "Hull"}


@pytest.mark.parametrize(
    ("base_level", "message"),
    [
        ("Port=Oslo", "The levels are Cork, Dover, Hull"),
        ({"Sex": "male"}, "Sex, which is not among the features"),
        ("Port", "COLUMN=LEVEL"),
    ],
)
def test_invalid_base_level(base_level, message):
    with pytest.raises(SheetmlError, match=message):
        fit_fare(features="Port", base_level=base_level)


def test_target_formula_excludes_its_column_and_applies_to_new_data(tmp_path):
    frame = PASSENGERS[["Age", "Fare"]].reset_index(drop=True)
    frame.loc[0, "Fare"] = 0
    path = tmp_path / "model.xlsx"
    result = sheetml.new("linear", frame[:30], target="LN([Fare])", fit=True, output=path)
    for actual, rows in (
        (result, frame[1:30]),
        (sheetml.fit(path, data=frame[30:]), frame[30:]),
        (sheetml.fit(path, data=frame[30:], append=True), frame[1:]),
    ):
        assert_allclose(get_coefficients(actual), smf.ols("np.log(Fare) ~ Age", rows).fit().params)


def test_column_of_a_target_formula_is_converted_to_the_model_unit(tmp_path):
    masses, path = np.array([2, 3, 5, 4, 9]), tmp_path / "model.xlsx"
    kilograms = pd.DataFrame({"x": [1, 2, 4, 5, 7], "Mass": [f"{mass} kg" for mass in masses]})
    sheetml.new("linear", kilograms, target="LN([Mass])", output=path)
    result = sheetml.fit(path, data=kilograms.assign(Mass=[f"{mass}000 g" for mass in masses]))
    assert_allclose(read_role_values(result, "target"), np.log(masses))


def test_calculator_example_is_a_row_without_missing_values():
    data = PASSENGERS.assign(Age=PASSENGERS.Age.where(np.arange(len(PASSENGERS)) >= 2))
    book = sheetml.new("linear", data, target="Fare", features="Age", fill_gaps=True).book
    assert book["Calculator!B5"] == data.Age.iloc[2]
