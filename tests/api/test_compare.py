"""How `compare` matches rows, and how many workbooks it keeps in memory."""

import gc

import numpy as np
import pandas as pd
from pytest import approx

import sheetml
from sheetml.api import compare
from sheetml.grid import Workbook


def fit_and_save(path, frame):
    path.parent.mkdir(exist_ok=True)
    return sheetml.new("linear", frame, target="y", features="x", id="k", fit=True).save(path)


def test_rows_are_matched_by_id_and_occurrence_in_any_order(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"k": [f"r{n // 2}" for n in range(30)], "x": rng.normal(size=30)})
    frame["y"] = frame.x + rng.normal(size=30)
    subset = frame[6:].sort_values("k", ascending=False, kind="stable")
    paths = [
        fit_and_save(tmp_path / n / "model.xlsx", rows) for n, rows in (("a", frame), ("b", subset))
    ]
    result = sheetml.compare(*paths)
    assert result.rows == 24 and list(result.metrics.index) == list(map(str, paths))
    errors = [
        np.polyval(np.polyfit(rows.x, rows.y, 1), subset.x) - subset.y for rows in (frame, subset)
    ]
    assert list(result.metrics.mse) == approx([np.mean(residuals**2) for residuals in errors])


def test_one_workbook_is_open_at_a_time(tmp_path, monkeypatch):
    path = fit_and_save(
        tmp_path / "a.xlsx", pd.DataFrame({"k": range(5), "x": range(5), "y": [1, 3, 2, 5, 4]})
    )
    open_book, counts = compare.open_book, []

    def count_and_open(*arguments):
        counts.append(sum(type(instance) is Workbook for instance in gc.get_objects()))
        return open_book(*arguments)

    monkeypatch.setattr(compare, "open_book", count_and_open)
    gc.collect()
    sheetml.compare(path, path, path)
    assert counts == [counts[0]] * 3
