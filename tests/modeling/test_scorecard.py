"""The scorecard template: its table, its bins, its rank statistics and its warning."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.build.binning import merge_to_monotonic
from sheetml.modeling.roles import Roles, get_column_area
from tests.modeling.datasets import (
    FORMAT_1_DIRECTORY,
    fit_template,
    generate_passengers,
    get_coefficients,
    load_dataset,
    read_role_values,
)

VARIABLES = ["Age", "Sex", "Port", "Fare"]
FRAME = generate_passengers(500)[[*VARIABLES, "target"]]
IS_EVENT = FRAME.target == "yes"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    output = tmp_path_factory.mktemp("scorecard") / "model.xlsx"
    return fit_template("scorecard", FRAME, test_size=0.2, positive="yes", output=output)


def read_edges(result, variable):
    column = read_role_values(result, "bins")[:, VARIABLES.index(variable)]
    return [edge for edge in column if edge is not None]


def assign_bins(result, variable):
    """Number each row's bin from 1, or 0 for a missing value."""
    indices = np.searchsorted(read_edges(result, variable), FRAME[variable].to_numpy(), "right")
    return pd.Series(np.maximum(indices, 1)).where(FRAME[variable].notna(), 0)


def test_the_table_agrees_with_pandas_and_statsmodels(result):
    is_train = read_role_values(result, "train") == 1
    tables, woe_columns = [], []
    for variable in VARIABLES:
        bins = assign_bins(result, variable)
        table = IS_EVENT[is_train].groupby(bins).agg(Count="size", Events="sum")
        good, bad = (counts / counts.sum() for counts in (table.Count - table.Events, table.Events))
        woe = np.log(good / bad)
        tables.append(table.assign(rate=table.Events / table.Count, woe=woe, iv=(good - bad) * woe))
        woe_columns.append(bins.map(woe))
    design = sm.add_constant(np.column_stack(woe_columns))
    logit = sm.Logit(IS_EVENT[is_train], design[is_train]).fit(disp=0)
    assert_allclose(get_coefficients(result), logit.params, rtol=1e-6)

    intercept, *slopes = logit.params
    base_points = (600 - 20 * np.log2(50) - 20 * intercept / np.log(2)) / len(VARIABLES)
    for table, slope in zip(tables, slopes, strict=True):
        table["points"] = np.round(base_points - 20 / np.log(2) * slope * table.woe)
    actual = result.tables["scorecard"].query("Count > 0")
    assert actual.Variable.unique().tolist() == VARIABLES
    assert_allclose(actual.iloc[:, 2:].astype(float), pd.concat(tables))

    points = np.column_stack(
        [assign_bins(result, v).map(t.points) for v, t in zip(VARIABLES, tables, strict=True)]
    )
    scored = sheetml.predict(result.book, FRAME).predictions
    assert scored["Score"].tolist() == points.sum(axis=1).tolist()
    lost = points.max(axis=0) - points
    reasons = np.where(lost.max(axis=1) > 0, np.array(VARIABLES)[lost.argmax(axis=1)], "")
    assert scored["Reason 1"].fillna("").tolist() == reasons.tolist()


def test_gini_and_ks_are_those_of_the_score(result):
    scores, train_flags = read_role_values(result, "output"), read_role_values(result, "train")
    metrics = {label: values for label, *values in result.book["Results!A4:C20"]}
    for index, is_member in enumerate([train_flags == 1, train_flags == 0]):
        gini = 2 * roc_auc_score(IS_EVENT[is_member], -scores[is_member]) - 1
        ks = ks_2samp(scores[is_member & IS_EVENT], scores[is_member & ~IS_EVENT]).statistic
        assert metrics["Gini of the score"][index] == pytest.approx(gini)
        assert metrics["KS of the score"][index] == pytest.approx(ks)


def test_every_report_has_the_table(result, tmp_path):
    path = result.output
    label = f"≥ {read_edges(result, 'Age')[-1]:g}"
    page = sheetml.report(path, output=tmp_path / "report.html").output.read_text("utf-8")
    for text in (str(result), str(sheetml.load(path)["Fit!A1:H300"]), page):
        assert "Weight of evidence" in text and label in text


def test_hidden_columns_of_the_table_are_not_reported(result):
    book = sheetml.load(result.output)
    book.workbook.sheets["Scorecard"].hidden_columns = frozenset([3, 4])
    assert not {"Count", "Events"} & set(sheetml.fit(book).tables["scorecard"])


def test_bins_are_monotonic_unless_that_is_turned_off(result):
    def is_monotonic(result):
        table = result.tables["scorecard"].query("Variable == 'Fare' and Bin != 'Missing'")
        return len(set(np.sign(np.diff(table["Event rate"])))) == 1

    unmerged = sheetml.new(result.output, set="monotonic=FALSE", fit=True)
    assert is_monotonic(result) and not is_monotonic(unmerged)
    assert len(read_edges(unmerged, "Fare")) == 5


@pytest.mark.parametrize("seed", range(10))
def test_merged_rates_are_an_isotonic_regression(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(0, 8, 600).astype(float)
    is_event = rng.random(600) < rng.uniform(0.2, 0.8, 8)[numbers.astype(int)]
    edges = merge_to_monotonic(list(range(8)), numbers, is_event)
    rates = pd.Series(is_event).groupby(np.digitize(numbers, edges)).transform("mean")
    fits = [
        IsotonicRegression(increasing=is_rising).fit_transform(numbers, is_event)
        for is_rising in (True, False)
    ]
    expected = max(fits, key=lambda p: np.log(np.where(is_event, p, 1 - p)).sum())
    assert_allclose(rates, expected)


def test_a_small_bin_without_events_does_not_reverse_the_weights_of_evidence():
    # The rates 0/4, 1/100 and 50/100 rise, but the corrected 0.5/5 is above 1/100.
    numbers = np.repeat([0.0, 1.0, 2.0], [4, 100, 100])
    is_event = np.r_[np.zeros(103), 1, np.arange(100) % 2] == 1
    assert merge_to_monotonic([0, 1, 2], numbers, is_event) == [0, 2]


def test_a_typed_edge_gets_a_row_in_the_table(result):
    book = sheetml.new(result.output, set="bins=2").book
    column = get_column_area(Roles(book.workbook)["bins"], VARIABLES.index("Age"))
    edges = str(column._replace(top=column.top + 1))
    book[edges] = [[0], [20], [50]]
    table = sheetml.fit(book).tables["scorecard"]
    assert table.query("Variable == 'Age'").Bin.tolist() == [
        "Missing",
        "< 20",
        "20 to < 50",
        "≥ 50",
    ]
    assert table.groupby("Variable").Count.sum().tolist() == [400] * 4
    for invalid_edges, message in (([0, None, 50], "empty cell"), ([0, 50, 20], "must rise")):
        book[edges] = [[edge] for edge in invalid_edges]
        with pytest.raises(SheetmlError, match=message):
            sheetml.fit(book)


def test_a_coefficient_of_the_wrong_sign_is_named():
    frame = load_dataset("titanic")
    result = fit_template("scorecard", frame, positive="1")
    wrong_names = result.parameters[1:].query("value > 0").name.tolist()
    assert wrong_names == ["SibSp"]
    assert any("SibSp has the wrong sign" in warning for warning in result.warnings)
    assert fit_template("scorecard", frame.drop(columns="SibSp"), positive="1").warnings == ()


def test_format_1_and_its_settings_give_the_same_fit():
    options = {"positive": "yes", "set": ["bands=4", "doubling=40"]}
    old = fit_template(FORMAT_1_DIRECTORY / "scorecard.xlsx", FRAME, **options)
    options["set"].append("monotonic=FALSE")
    new = fit_template("scorecard", FRAME, **options)
    assert_allclose(get_coefficients(new), get_coefficients(old))
    # Each variable's points are rounded by at most a half.
    scores = [read_role_values(result, "output") for result in (old, new)]
    assert_allclose(*scores, atol=len(VARIABLES) / 2)
