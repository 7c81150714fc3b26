"""The options that a Fit sheet records, and those that `verify` and `report` repeat."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sheetml
from sheetml.audit.provenance.record_reader import RecordedFit
from sheetml.workflows.refit import read_statistics_keywords, repeat_fit
from tests.workbook_files import list_rows, load_cached_values, write_line_fit


@pytest.fixture
def path(tmp_path):
    return write_line_fit(tmp_path / "a.xlsx")


def read_record(path):
    return RecordedFit.from_workbook(sheetml.load(path).workbook)


def set_fact(path, label, value):
    book = sheetml.load(path)
    frame = book.to_frame("Fit")
    book[f"Fit!B{frame.index[frame['A'] == label][0]}"] = value
    book.save(in_place=True)


def test_options_are_recorded_as_json_and_as_a_command_line(path):
    result = sheetml.fit(path, subject_to="B2 <= 9", robust=True, restarts=np.int64(0), seed=7)
    output_path = result.save()
    rows = list_rows(load_cached_values(output_path)["Fit"])
    facts = dict(row for row in rows if len(row) == 2)
    expected = {"subject_to": ["B2 <= 9"], "robust": True, "restarts": 0, "seed": 7}
    assert "format 2" in rows[1][0]
    assert json.loads(facts["Options as JSON"]) == read_record(output_path).options == expected
    assert facts["Options"] == '--subject-to "B2 <= 9" --robust --restarts 0 --seed 7'


def test_refit_takes_the_solver_options_from_the_json(path):
    # The seed has more digits than a float holds.
    options = {"method": "newton", "restarts": 1, "seed": 2**60 + 1}
    output_path = sheetml.fit(path, **options).save()
    set_fact(output_path, "Options", "--seed 5")
    refit = repeat_fit(sheetml.load(output_path), read_record(output_path))
    assert refit.record.provenance.options == {"sheet": "S", **options}


def test_format_1_is_read_from_its_command_line(path):
    output_path = sheetml.fit(path, cv=2, seed=7).save()
    set_fact(output_path, "Options as JSON", None)
    book = sheetml.load(output_path)
    book["Fit!A2"] = book["Fit!A2"].replace("format 2", "format 1")
    assert RecordedFit.from_workbook(book.workbook).options == {"cv": 2, "seed": 7}


def test_options_that_exceed_a_cell_keep_the_seed(path):
    constraints = [f"B2{' ' * 400}<={limit}" for limit in range(10, 100)]
    assert read_record(sheetml.fit(path, subject_to=constraints, seed=7).save()).seed == 7


@pytest.mark.parametrize("text", [None, "{broken", "[1]"])
def test_corrupt_json_gives_the_default_options(path, text):
    output_path = sheetml.fit(path, seed=7).save()
    set_fact(output_path, "Options as JSON", text)
    assert read_record(output_path).options == {}


def test_recorded_option_of_the_wrong_type_fails_verification(path):
    output_path = sheetml.fit(path).save()
    set_fact(output_path, "Options as JSON", '{"gap": "wide"}')
    check = sheetml.verify(output_path).tests[-1]
    assert (check.passed, "wrong type" in check.detail) == (False, True)


def test_range_options_are_not_repeated_after_data_replacement(path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 5, 6, 9]})
    options = {"level": 0.9, "interval": "C6", "influence": True}
    recorded = read_record(sheetml.fit(path, data=frame, **options).save())
    assert read_statistics_keywords(recorded) == {"level": 0.9}
    remaining = {name: value for name, value in recorded.options.items() if name != "data"}
    expected = {"level": 0.9, "interval": ["C6"]}
    assert read_statistics_keywords(replace(recorded, options=remaining)) == expected
