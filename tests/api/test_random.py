"""Random functions in the calls."""

import pytest

import sheetml
from tests.workbook_files import load_cached_values, write_workbook

CELLS = {"A1": 0, "B1": "=RAND()", "C1": "=(A1-B1)^2+1"}


def test_calc_is_deterministic_for_a_seed(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", {"S": CELLS})
    samples = [sheetml.calc(path, get="B1", seed=seed).values["B1"] for seed in (1, 2, 1)]
    assert samples[0] == samples[2] != samples[1]


def test_random_functions_are_fixed_during_a_fit_with_a_warning(tmp_path):
    path, output_path = write_workbook(tmp_path / "book.xlsx", {"S": CELLS}), tmp_path / "out.xlsx"
    result = sheetml.fit(path, minimize="C1", vary="A1", seed=3, output=output_path)
    sheet = load_cached_values(output_path)["S"]
    assert sheet["A1"].value == pytest.approx(sheet["B1"].value)
    assert any("were fixed" in warning and "S!B1" in warning for warning in result.warnings)
    assert all(test.passed for test in sheetml.verify(output_path).tests)
