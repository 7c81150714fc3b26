"""Series templates: the order of the rows, and missing or repeated periods."""

import re

import numpy as np
import pandas as pd
import pytest

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import read_role_values

MONTHS = pd.date_range("2019-11-01", periods=30, freq="MS")
QUARTERS = pd.period_range("2018Q3", periods=14, freq="Q")
WEEKS = pd.date_range("2019-06-03", periods=110, freq="7D")
BUSINESS_DAYS = pd.bdate_range("2024-01-03", periods=60)
HOURS = pd.date_range("2024-03-04", periods=200, freq="h")
OFFICE_HOURS = HOURS[(HOURS.hour >= 9) & (HOURS.hour < 17) & (HOURS.day_of_week < 5)]
GERMAN_NAMES = np.array(
    ["Jan", "Feb", "Mär", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
)
FRENCH_NAMES = np.array(
    [
        "janv.",
        "févr.",
        "mars",
        "avr.",
        "mai",
        "juin",
        "juil.",
        "août",
        "sept.",
        "oct.",
        "nov.",
        "déc.",
    ]
)
# The columns that date a series, and the length of its cycle.
CALENDARS = {
    "month starts": ({"Month": MONTHS}, 12),
    "business month ends": ({"d": pd.date_range("2020-01", periods=30, freq="BME")}, 12),
    "day first": ({"d": MONTHS.strftime("%d/%m/%Y")}, 12),
    "month first": ({"d": MONTHS.strftime("%m/%d/%Y")}, 12),
    "year-month": ({"d": MONTHS.strftime("%Y-%m")}, 12),
    "mmm-yy": ({"d": MONTHS.strftime("%b-%y")}, 12),
    "yyyymm": ({"Period": MONTHS.year * 100 + MONTHS.month}, 12),
    "year and month": ({"Year": MONTHS.year, "Month": MONTHS.month}, 12),
    "year and month name": ({"Month": MONTHS.month_name(), "Year": MONTHS.year}, 12),
    "German month names": ({"Jahr": MONTHS.year, "Monat": GERMAN_NAMES[MONTHS.month - 1]}, 12),
    "French mmm-yy": ({"d": FRENCH_NAMES[MONTHS.month - 1] + MONTHS.strftime("-%y")}, 12),
    "quarters": ({"d": QUARTERS.astype(str)}, 4),
    "year and quarter": ({"Year": QUARTERS.year, "Quarter": QUARTERS.strftime("Q%q")}, 4),
    "years": ({"Year": np.arange(1995, 2020)}, 1),
    "weeks": ({"d": WEEKS}, 52),
    "ISO weeks": (WEEKS.isocalendar()[["year", "week"]].astype(int).to_dict("list"), 52),
    "days": ({"d": pd.date_range("2024-02-20", periods=30)}, 7),
    "business days": ({"d": BUSINESS_DAYS}, 5),
    "hours": ({"d": HOURS[:60]}, 24),
    "date and hour": ({"d": HOURS[:60].normalize(), "Hour": HOURS[:60].hour}, 24),
    "office hours": ({"d": OFFICE_HOURS}, 8),
    "13 periods": ({"Year": 2020 + np.arange(30) // 13, "Period": 1 + np.arange(30) % 13}, 13),
    "serial numbers": ({"Date": 45_000 + np.arange(30)}, 7),
    "numbered labels": ({"Week": [f"Week {number}" for number in range(30)]}, 12),
    "counter": ({"t": np.arange(30)}, 12),
}


def make_series(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=100.0 + np.arange(len(frame)))


def create_model(frame, template="holt-winters", **options):
    return sheetml.new(template, frame, target="y", **options)


def get_season_length(result):
    return Roles(result.book.workbook).get_entries("each season")[0].repeat_count


@pytest.mark.parametrize("calendar", CALENDARS)
def test_shuffled_rows_are_sorted_and_a_missing_period_is_rejected(calendar):
    columns, season_length = CALENDARS[calendar]
    frame = make_series(**columns)
    result = create_model(frame.sample(frac=1, random_state=0))
    assert read_role_values(result, "target").tolist() == frame.y.tolist()
    assert get_season_length(result) == season_length
    with pytest.raises(SheetmlError, match="has a missing period"):
        create_model(frame.drop(index=9))


@pytest.mark.parametrize("calendar", ["month starts", "day first", "year and month", "quarters"])
def test_appended_rows_continue_the_series(calendar):
    frame = make_series(**CALENDARS[calendar][0])
    model = create_model(frame[:-3], test_size=0.1).book
    result = sheetml.fit(model.copy(), data=frame[-3:][::-1], append=True)
    assert read_role_values(result, "target").tolist() == frame.y.tolist()
    test_count = round(0.1 * len(frame))
    assert (
        read_role_values(result, "train").tolist()
        == [1] * (len(frame) - test_count) + [0] * test_count
    )
    with pytest.raises(SheetmlError, match="has a missing period"):
        sheetml.fit(model, data=frame[-2:], append=True)
    with pytest.raises(SheetmlError, match="in two rows"):
        sheetml.fit(model, data=frame[-4:], append=True)


def test_error_names_the_missing_month_and_none_keeps_the_order():
    frame = make_series(Month=MONTHS).drop(index=[5, 6])
    with pytest.raises(SheetmlError, match="2 missing periods; the first is 2020-04, between"):
        create_model(frame)
    model = create_model(frame, date="none").book
    refitted = sheetml.fit(model, data=frame[::-1])
    assert read_role_values(refitted, "target").tolist() == frame.y[::-1].tolist()


def test_holidays_are_not_missing_periods_without_seasons():
    frame = make_series(Day=BUSINESS_DAYS)
    assert create_model(frame.drop(index=[8, 30, 31]), "garch").warnings == ()
    (warning,) = create_model(frame.drop(index=range(10, 30)), "garch").warnings
    assert "20 missing periods; the first is between 2024-01-16 and 2024-02-14" in warning


def test_date_columns_in_different_orders_need_a_choice_that_is_kept():
    frame = make_series(Ordered=MONTHS, Shipped=MONTHS[::-1])
    with pytest.raises(SheetmlError, match="Ordered, Shipped"):
        create_model(frame)
    refitted = sheetml.fit(create_model(frame, date="Shipped").book, data=frame)
    assert read_role_values(refitted, "target").tolist() == frame.y[::-1].tolist()


def test_fiscal_years_and_unnamed_periods_keep_their_order():
    fiscal = make_series(Year=MONTHS.year - (MONTHS.month < 4), Month=MONTHS.month)
    assert read_role_values(create_model(fiscal[::-1]), "target").tolist() == fiscal.y.tolist()
    years = make_series(Year=MONTHS.year)
    assert read_role_values(create_model(years), "target").tolist() == years.y.tolist()


def test_unnamed_datetime_index_dates_the_rows():
    frame = make_series(Month=MONTHS).set_index("Month").rename_axis(None)
    assert read_role_values(create_model(frame[::-1]), "id")[0] == "2019-11-01"


def test_fit_rejects_rows_that_were_reordered_in_the_workbook(tmp_path):
    book = sheetml.load(create_model(make_series(Month=MONTHS)).save(tmp_path / "a.xlsx"))
    ids = Roles(book.workbook)["id"]
    book[str(ids)] = MONTHS[::-1].strftime("%Y-%m-%d").tolist()
    with pytest.raises(SheetmlError, match="not in the order of Month"):
        sheetml.fit(book)


def test_condition_on_dates_marks_appended_rows():
    frame = make_series(Month=MONTHS)
    model = create_model(frame[:28], test_where="Month>=2022-01-01").book
    result = sheetml.fit(model, data=frame[28:], append=True)
    assert read_role_values(result, "train").tolist() == (MONTHS.year < 2022).tolist()


@pytest.mark.parametrize(
    ("template", "date", "message"),
    [
        ("linear", "Month", "takes no --date"),
        ("garch", "Moth", "Its columns are Month, y"),
        ("garch", None, "In row 4 of the DataFrame, Month is missing"),
    ],
)
def test_invalid_dates_are_rejected(template, date, message):
    frame = make_series(Month=MONTHS.where(np.arange(30) != 3))
    with pytest.raises(SheetmlError, match=re.escape(message)):
        create_model(frame, template, date=date)


def test_workbook_without_a_date_role_is_fitted_as_it_was_saved():
    """Release 0.2.0 stored no date column, and took the rows in any order."""
    frame = make_series(Month=MONTHS)[::-1]
    book = create_model(frame, date="none", id="Month").book
    book.assign_values({str(Roles(book.workbook).get_entries("date")[0].cell): None})
    result = sheetml.fit(book)
    assert read_role_values(result, "target").tolist() == frame.y.tolist()
    assert any("not in the order of Month" in warning for warning in result.warnings)
