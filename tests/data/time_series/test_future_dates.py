"""The dates that continue a series, against pandas' calendars."""

import numpy as np
import pandas as pd
import pytest

from sheetml.data.table import DataTable
from sheetml.data.time_series.ordering import extend_labels
from sheetml.grid import Values


def extend(labels, count):
    table = DataTable("data", {"When": Values.from_scalars(labels)}, np.arange(len(labels)))
    future_labels = extend_labels(table, "When", False, count)
    return None if future_labels is None else future_labels.to_scalars()


@pytest.mark.parametrize("start", ["2019-01-15", "2023-11-29"])
@pytest.mark.parametrize(
    "frequency",
    [
        "YS",
        "YE",
        "QS",
        "QE",
        "2MS",
        "MS",
        "ME",
        "BMS",
        "BME",
        "SMS",
        "SME",
        "4W",
        "2W",
        "W",
        "3D",
        "D",
        "B",
        "h",
        "15min",
        "bh",
    ],
)
def test_dates_continue_the_calendar(frequency, start):
    dates = pd.date_range(start, periods=130, freq=frequency)
    labels = dates.strftime("%Y-%m-%d %H:%M:%S").tolist()
    assert pd.to_datetime(extend(labels[:101], 29)).tolist() == dates[101:].tolist()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["2023-11-30", "2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["2024-Q2", "2024-Q3", "2024-Q4"], ["2025-Q1", "2025-Q2"]),
        (["2020-W50", "2020-W51", "2020-W52"], ["2020-12-28", "2021-01-04"]),
        ([2021.0, 2022.0, 2023.0], ["2024", "2025"]),
        ([10.0, 20.0, 30.0], [40, 50]),
        (["2024-P01", "2024-P02", "2024-P03"], None),
    ],
)
def test_other_labels(labels, expected):
    assert extend(labels, 2) == expected
