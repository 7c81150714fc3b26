import threading

import pytest
from pytest import approx

import sheetml
from sheetml import SheetmlError
from sheetml.optimize import driver
from tests.workbook_files import load_cached_values, write_line_fit


@pytest.fixture
def book(tmp_path):
    return write_line_fit(tmp_path / "line.xlsx")


def test_each_save_is_fitted_to_the_same_output_and_errors_are_yielded(book):
    results = sheetml.watch(book, poll=0.01)
    first_result = next(results)
    book.write_bytes(b"PK half a file")
    assert isinstance(next(results), SheetmlError)
    # Excel removes the file before the new one takes its name.
    book.unlink()
    temporary_path = write_line_fit(book.with_name("saving.xlsx"), B10=15)
    threading.Timer(0.1, temporary_path.rename, [book]).start()
    assert next(results).output == first_result.output == book.with_name("line.fit.xlsx")
    # The last point has a leverage on the slope of 2/10.
    assert load_cached_values(first_result.output)["S"]["B2"].value == approx(1.99 + 5 * 0.2)


def test_output_that_is_open_in_excel_is_not_replaced(book):
    results = sheetml.watch(book, output=book.with_name("out.xlsx"), poll=0.01)
    first_output = next(results).output
    expected_content, lock_file = first_output.read_bytes(), first_output.with_name("~$out.xlsx")
    lock_file.touch()
    write_line_fit(book, B10=15)
    assert next(results).output.name == "out-2.xlsx"
    assert first_output.read_bytes() == expected_content
    lock_file.unlink()
    write_line_fit(book, B10=16.5)
    assert next(results).output == first_output


def test_a_result_that_was_edited_is_never_replaced(book):
    results = sheetml.watch(book, poll=0.01)
    first_output = next(results).output
    first_output.write_bytes(b"with my notes")
    write_line_fit(book, B10=15)
    assert next(results).output.name == "line.fit-2.xlsx"
    assert first_output.read_bytes() == b"with my notes"


def test_in_place_and_missing_input_are_rejected(book):
    with pytest.raises(SheetmlError, match="Use -o"):
        next(sheetml.watch(book, in_place=True))
    with pytest.raises(SheetmlError, match="no file"):
        next(sheetml.watch(book.with_name("other.xlsx")))


@pytest.mark.parametrize("call", [lambda path: next(sheetml.watch(path)), sheetml.verify])
def test_interrupt_propagates_from_watch_and_verify(tmp_path, monkeypatch, call):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    path = sheetml.fit(write_line_fit(tmp_path / "a.xlsx")).save()
    monkeypatch.setattr(driver, "solve_by_structure", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        call(path)
    assert len(list(tmp_path.iterdir())) == 2
