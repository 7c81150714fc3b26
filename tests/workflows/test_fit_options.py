"""`FitOptions` against the public signature of `fit`."""

from dataclasses import fields, is_dataclass
from inspect import signature

import pandas as pd
import pytest

import sheetml
from sheetml.workflows.fit_options import FitOptions, get_explicit_keywords
from tests.workbook_files import write_line_fit

DEFAULTS = {
    name: parameter.default
    for name, parameter in signature(sheetml.fit).parameters.items()
    if name != "book"
}


def list_option_names(options):
    names = []
    for option in fields(options):
        value = getattr(options, option.name)
        names += list_option_names(value) if is_dataclass(value) else [option.name]
    return names


def test_each_keyword_of_fit_is_a_field_with_the_same_default():
    assert sorted(set(list_option_names(FitOptions()))) == sorted(DEFAULTS)
    assert FitOptions.from_keywords(**DEFAULTS) == FitOptions()


def test_explicit_keywords_are_normalized_and_omit_defaults():
    frame = pd.DataFrame({"x": [1, 2]})
    options = FitOptions.from_keywords(
        data=frame, vary="B1", fix=iter(["B2=0"]), choose={"E1": [1, 2]}, restarts=0, seed=0
    )
    keywords = get_explicit_keywords(options)
    assert keywords.pop("data") is frame
    assert keywords == {"vary": ("B1",), "fix": ("B2=0",), "choose": "E1=1,2", "restarts": 0}


def test_batch_rejects_invalid_options_before_any_fit(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx")
    with pytest.raises(TypeError, match="maximise"):
        sheetml.fit_many(path, maximise="B3")
    with pytest.raises(sheetml.SheetmlError, match="--level"):
        sheetml.fit_many(path, level=95)
