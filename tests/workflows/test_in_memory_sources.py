"""Workbooks that are given as bytes, file objects or openpyxl objects, and `Book.set_formula`."""

import io

import numpy as np
import openpyxl
import pytest

import sheetml
from sheetml import SheetmlError
from tests.workbook_files import load_cached_values, write_line_fit

CONVERTERS = {
    "bytes": lambda path: path.read_bytes(),
    "file": lambda path: io.BytesIO(path.read_bytes()),
    "openpyxl": openpyxl.load_workbook,
}


@pytest.mark.parametrize("kind", CONVERTERS)
def test_load_calc_and_fit_accept_a_workbook_in_memory(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    source = CONVERTERS[kind](write_line_fit(tmp_path / "line.xlsx"))
    assert sheetml.load(source)["A7"] == 2
    assert sheetml.calc(source, set={"B2": 2}, get="C6").values["C6"] == pytest.approx(0.01)
    result = sheetml.fit(source)
    assert load_cached_values(result.save())["S"]["B2"].value == pytest.approx(1.99)


def test_file_with_the_placeholder_name_is_unrelated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = write_line_fit(tmp_path / "in-memory.xlsx").read_bytes()
    for target in (sheetml.load(content), sheetml.fit(content)):
        with pytest.raises(SheetmlError, match="no file to write"):
            target.save(in_place=True)
    assert (tmp_path / "in-memory.xlsx").read_bytes() == content


@pytest.mark.parametrize(
    ("source", "message"),
    [(b"", "is empty"), (b"a,b", "not a workbook"), (io.StringIO("a"), "'rb'"), (5, "type int")],
)
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(SheetmlError, match=message):
        sheetml.load(source)


def test_model_is_declared_fitted_and_saved(tmp_path):
    x = np.arange(1.0, 7)
    y = np.array([2.1, 4, 5.9, 8.1, 10, 12.3])
    book = sheetml.load(openpyxl.Workbook())
    book["A2:C7"] = np.column_stack([x, y, x])
    book["F1:F2"] = 0
    book.set_formula("C2:C7", "=(B2-$F$1-$F$2*A2)^2")
    book.set_formula("F3", "=LET(total,SUM(C2:C7),total)")
    assert book["F3"] == pytest.approx(y @ y)
    result = sheetml.fit(book, minimize="F3", vary="F1:F2", allow_negative=True)
    path = result.save(tmp_path / "fitted.xlsx")
    sheet = openpyxl.load_workbook(path)["Sheet"]
    assert sheet["C7"].data_type == "f"
    assert sheet["F3"].value.startswith("=_xlfn.LET(_xlpm.total")
    saved = sheetml.load(path)
    np.testing.assert_allclose(np.ravel(saved["F1:F2"]), np.polyfit(x, y, 1)[::-1], atol=1e-8)
    assert sheetml.verify(path).passed


def test_set_formula_updates_dependents_and_rejects_bad_syntax(tmp_path):
    book = sheetml.load(write_line_fit(tmp_path / "line.xlsx"))
    assert book["B3"] == pytest.approx(2.1**2 + 16 + 5.9**2 + 8.1**2 + 100)
    book.set_formula("C7:C9", "A7")
    assert book["B3"] == pytest.approx(2.1**2 + 9 + 100)
    with pytest.raises(SheetmlError, match="S!C6"):
        book.set_formula("C6", "=SUM(")
    assert load_cached_values(book.save(tmp_path / "new.xlsx"))["S"]["C9"].value == 4
