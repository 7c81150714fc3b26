"""What a call changes in a Book, and what a result keeps."""

import pickle

import pandas as pd
import pytest
from pytest import approx

import sheetml
from sheetml.workflows.completed_fit import CompletedFit
from tests.workbook_files import (
    LINE,
    LINE_MODEL,
    list_rows,
    load_cached_values,
    write_line_fit,
    write_workbook,
)

NEW_ROWS = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7], "y": [4, 7, 10, 13, 16, 19, 23]})


@pytest.fixture
def book(tmp_path):
    return sheetml.load(write_line_fit(tmp_path / "line.xlsx"))


def get_state(book):
    return book["A1:F14"], book.sheet, dict(book.workbook.names), list(book.assignments)


@pytest.mark.parametrize(
    "call",
    [
        lambda book: sheetml.calc(book, set={"B2": 7, "C6": 1}, seed=4),
        lambda book: sheetml.explain(book, "B3", set={"B2": 7}),
        lambda book: sheetml.fit(book, set={"B6": 9}, subject_to=["B1>=1", "B1<=0"]),
    ],
    ids=["calc", "explain", "infeasible fit"],
)
def test_call_leaves_book_unchanged(book, call):
    expected = get_state(book)
    call(book)
    assert get_state(book) == expected


@pytest.mark.parametrize("error", [KeyboardInterrupt, sheetml.SheetmlError])
def test_fit_that_raises_leaves_book_unchanged(book, monkeypatch, tmp_path, error):
    def raise_error(*_, **__):
        raise error("Saving failed.")

    expected = get_state(book)
    monkeypatch.setattr(CompletedFit, "save", raise_error)
    with pytest.raises(error):
        sheetml.fit(book, set={"E1": 3}, fix="B1=1", data=NEW_ROWS, output=tmp_path / "out.xlsx")
    assert get_state(book) == expected


def test_rejected_assignment_changes_no_cell(tmp_path):
    from openpyxl.worksheet.formula import ArrayFormula

    cells = {"A1": 1, "B1": "=A1*2", "C1": ArrayFormula("C1:C2", "=A1*{1;2}")}
    book = sheetml.load(write_workbook(tmp_path / "a.xlsx", {"S": cells}))
    with pytest.raises(sheetml.SheetmlError, match="array formula"):
        book["A1,C2"] = 5
    assert book["A1:C1"] == [[1, 2, 1]]


def test_fit_leaves_its_values_and_data_in_book(book):
    sheetml.fit(book, data=NEW_ROWS, set={"E1": "run 1"})
    # Least squares: the last point is 1 above y = 1 + 3x, and has a leverage of 3/28 on the slope.
    assert (book["B2"], book["B12"], book["E1"]) == (approx(3 + 3 / 28), 23, "run 1")
    assert sheetml.fit(book).parameters["value"][1] == approx(3 + 3 / 28)


@pytest.mark.parametrize(
    "options", [{"fix": "B1=0"}, {"subject_to": "B2<=1"}, {"vary": "B2", "reach": "B3=1"}]
)
def test_problem_options_apply_to_one_call(book, options):
    result = sheetml.fit(book, **options)
    assert sheetml.fit(book).objective == approx(0.027)
    assert sheetml.fit(result.save()).objective == approx(result.objective)


def test_sheet_and_seed_apply_to_one_call(tmp_path):
    sheets = {"S": {**LINE, "E1": "=RAND()"}, "T": LINE}
    book = sheetml.load(
        write_workbook(tmp_path / "a.xlsx", sheets, dict.fromkeys(sheets, LINE_MODEL))
    )
    expected = book["E1"]
    result = sheetml.fit(book, sheet="T", seed=5)
    assert (book.sheet, book["E1"], book["T!B2"]) == ("S", expected, approx(1.99))
    assert result.book["S!E1"] != expected


@pytest.mark.parametrize("get_book", [lambda book, _: book, lambda _, result: result.book])
def test_result_saves_its_own_fit_after_another(book, get_book):
    result = sheetml.fit(book)
    refitted = get_book(book, result)
    for value in (15, 20):
        sheetml.fit(refitted, set={"B10": value})
    refitted["A1"] = "changed"
    sheet = load_cached_values(result.save())["S"]
    assert [sheet[address].value for address in ("A1", "B2", "B10")] == [
        "Intercept",
        approx(1.99),
        10,
    ]
    assert refitted["B2"] == approx(1.99 + 10 * 0.2)


def test_result_saves_cells_set_in_its_own_book(book):
    result = sheetml.fit(book)
    result.book["E1"], result.book["C6"] = "note", 0
    sheet = load_cached_values(result.save())["S"]
    assert (sheet["E1"].value, sheet["C6"].value, book["E1"]) == ("note", 0, None)


def test_record_omits_values_that_were_replaced_before_the_fit(book):
    book["E1"], book["E2:E3"] = "first", ["second", "third"]
    book["E1:E2"] = "last"
    expected = ["Cells set first", "S!E2:E3 = (replaced), third; S!E1:E2 = last"]
    assert expected in list_rows(load_cached_values(sheetml.fit(book).save())["Fit"])


def test_every_result_can_be_pickled(book, tmp_path):
    fitted = sheetml.fit(book, output=True, cv=2, influence=True)
    model = sheetml.new("linear", NEW_ROWS, target="y", features="x", fit=True)
    results = [
        fitted,
        model,
        sheetml.calc(book, get="B3"),
        sheetml.new("linear", NEW_ROWS, target="y", features="x"),
        sheetml.predict(model.book, NEW_ROWS),
        sheetml.compare(model.book),
        sheetml.explain(book, "B3"),
        sheetml.check(book),
        sheetml.diff(book, book.path),
        sheetml.verify(fitted.output),
        sheetml.report(fitted.output),
        sheetml.fit_many([book.path], jobs=1),
        sheetml.templates("linear"),
    ]
    for index, result in enumerate(results):
        restored = pickle.loads(pickle.dumps(result))
        assert (repr(restored), restored.to_dict()) == (repr(result), result.to_dict())
        if hasattr(result, "save"):
            paths = (tmp_path / f"{index}{name}.xlsx" for name in "ab")
            assert restored.save(next(paths)).read_bytes() == result.save(next(paths)).read_bytes()


def test_book_can_be_pickled(book):
    book["B2"] = 2
    restored = pickle.loads(pickle.dumps(book))
    assert restored["B3"] == approx(0.03)
    assert load_cached_values(restored.save(in_place=True))["S"]["B2"].value == 2


def test_copies_preserve_the_staleness_of_cached_values(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet("S")
        sheet.write("A1", 1)
        sheet.write_formula("B1", "=A1 ¤ 2", None, 2)
    book = sheetml.load(tmp_path / "a.xlsx")
    assert sheetml.calc(book).taken_from_file == ["S!B1"]
    book["A1"] = 5
    for copy in (book, pickle.loads(pickle.dumps(book))):
        assert sheetml.calc(copy).not_calculated == ["S!B1"]


@pytest.mark.parametrize("is_template", [False, True])
def test_encoding_is_that_of_the_data_file(book, tmp_path, is_template):
    path, frame = tmp_path / "data.csv", NEW_ROWS.rename(columns={"x": "ขนาด"})
    frame.to_csv(path, index=False, encoding="cp874")
    if is_template:
        book = sheetml.new("linear", frame[:5], target="y", features="ขนาด").book
    else:
        book["A5"] = "ขนาด"
    fields = sheetml.fit(book, data=path, encoding="cp874").to_dict()
    assert fields.get("data", fields)["encoding"] == "cp874"
    assert fields["parameters"][1]["value"] == approx(3 + 3 / 28)
    with pytest.raises(sheetml.SheetmlError, match="needs --data"):
        sheetml.fit(book, encoding="cp874")


def count_history_rows(path):
    return sum("Optimal" in row[2:3] for row in list_rows(load_cached_values(path)["Fit"]))


def test_each_in_place_fit_adds_a_history_row(book):
    sheetml.fit(book, in_place=True)
    book["B10"] = 15
    result = sheetml.fit(book, data=NEW_ROWS)
    for _ in range(2):
        result.save(in_place=True)
    assert (book.sheets, count_history_rows(book.path)) == (["S", "Fit", "Audit"], 2)
    assert book["B2"] == approx(3 + 3 / 28)


@pytest.mark.parametrize("get_book", [lambda book, _: book, lambda _, result: result.book])
def test_later_in_place_save_keeps_the_saved_fit(tmp_path, get_book):
    book = sheetml.load(write_line_fit(tmp_path / "line.xlsx", model=None))
    result = sheetml.fit(book, minimize="B3", vary="B1:B2", in_place=True)
    edited = get_book(book, result)
    edited["E1"] = "note"
    edited.save(in_place=True)
    assert (load_cached_values(book.path)["S"]["E1"].value, count_history_rows(book.path)) == (
        "note",
        1,
    )
    assert sheetml.verify(book.path).passed


def test_result_saves_a_later_edit_without_repeating_its_history_row(book):
    result = sheetml.fit(book, in_place=True)
    result.book["B6:B10"] = [7, 7, 7, 7, 8]
    output = load_cached_values(result.save(in_place=True))
    assert (output["S"]["B10"].value, count_history_rows(book.path)) == (8, 1)
    assert "8.1" not in str(list_rows(output["Audit"]))


def test_book_does_not_overwrite_a_save_that_it_lacks(book):
    result = sheetml.fit(book)
    result.book["E1"] = "only in the result"
    result.save(in_place=True)
    book["E2"] = "later"
    with pytest.raises(sheetml.SheetmlError, match="saved since it was read"):
        book.save(in_place=True)


def test_in_place_calculations_accumulate(book):
    for cell in ("E1", "E2"):
        sheetml.calc(book, set={cell: 7}, in_place=True)
    assert sheetml.load(book.path)["E1:E2"] == book["E1:E2"] == [[7], [7]]


@pytest.mark.parametrize("option", ["set", "fix"])
def test_choose_does_not_replace_a_given_value(book, option):
    with pytest.raises(sheetml.SheetmlError, match="--choose would replace the value"):
        sheetml.fit(book, choose={"E1": [1, 2]}, cv=2, **{option: {"E1": 3}})


def test_cell_set_on_the_earlier_fit_sheet_after_the_fit_is_saved(book):
    result = sheetml.fit(sheetml.fit(book).save())
    result.book["Fit!J5"] = "remark"
    output = load_cached_values(result.save())
    assert (output["Fit"]["J5"].value, "Fit 2" in output) == ("remark", True)
