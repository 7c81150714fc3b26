import pytest
from pytest import approx

import sheetml
from tests.workbook_files import (
    LINE,
    LINE_MODEL,
    load_cached_values,
    write_line_fit,
    write_workbook,
)

BOUNDED_MODEL = {**LINE_MODEL, "num": "1", "lhs1": "{}!$B$2", "rel1": "1", "rhs1": "1.5"}


def get_parameter_values(result):
    return result.parameters["value"].tolist()


def test_saved_model_is_solved_and_no_file_is_written_by_default(tmp_path):
    result = sheetml.fit(write_line_fit(tmp_path / "a.xlsx"))
    assert (result.status, result.objective) == ("optimal", approx(0.027))
    assert get_parameter_values(result) == approx([0.05, 1.99])
    assert result.parameters["name"].tolist() == ["Intercept", "Slope"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]
    assert [result.save().name for _ in range(2)] == ["a.fit.xlsx", "a.fit-2.xlsx"]
    assert sheetml.fit(tmp_path / "a.fit.xlsx").save().name == "a.fit-3.xlsx"


def test_problem_from_options_has_no_implicit_bounds_and_is_saved(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", None, B6=-5)
    first_result = sheetml.fit(path, minimize="B3", vary="B1:B2", output=tmp_path / "b.xlsx")
    assert get_parameter_values(first_result) == approx([-5.63, 3.41])
    assert get_parameter_values(sheetml.fit(first_result.output, set={"B1:B2": 1})) == approx(
        [-5.63, 3.41]
    )


def test_non_negative_option_applies_unless_allow_negative(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", {**LINE_MODEL, "neg": "1"}, B6=-5)
    bounded_result = sheetml.fit(path)
    assert get_parameter_values(bounded_result)[0] == 0
    assert any("--allow-negative" in warning for warning in bounded_result.warnings)
    assert get_parameter_values(sheetml.fit(path, allow_negative=True)) == approx([-5.63, 3.41])


def test_an_option_replaces_only_its_own_part(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", BOUNDED_MODEL)
    assert get_parameter_values(sheetml.fit(path)) == approx([1.52, 1.5])
    assert get_parameter_values(sheetml.fit(path, vary="B2")) == approx([1.5])
    replaced = sheetml.fit(path, subject_to="B2<=1")
    assert get_parameter_values(replaced) == approx([3.02, 1])
    assert "S!B2 <= 1.5" in replaced.warnings[0]
    standalone = sheetml.fit(path, minimize="B3", vary="B1:B2")
    assert get_parameter_values(standalone) == approx([0.05, 1.99])
    assert "S!B2 <= 1.5" in standalone.warnings[0]


def test_option_replaces_a_broken_part_of_the_saved_model(tmp_path):
    path = write_line_fit(tmp_path / "a.xlsx", {**LINE_MODEL, "adj": "#REF!"})
    with pytest.raises(sheetml.SheetmlError, match=r"variable cells is #REF!.*--vary"):
        sheetml.fit(path)
    assert get_parameter_values(sheetml.fit(path, vary=["B2", "B1"])) == approx([1.99, 0.05])


def test_a_fixed_variable_keeps_its_value(tmp_path):
    result = sheetml.fit(write_line_fit(tmp_path / "a.xlsx"), fix="B1=0")
    assert get_parameter_values(result) == approx([110.2 / 55])
    assert "S!B1 = 0" in repr(result)
    with pytest.raises(sheetml.SheetmlError, match="A6 is not among the variable cells"):
        sheetml.fit(result.book.path, fix={"A6": 1})
    with pytest.raises(sheetml.SheetmlError, match=r"S!B1 must be fixed at a number"):
        sheetml.fit(result.book.path, fix="B1=none")


def test_integers_can_be_fixed_and_relaxed(tmp_path):
    path = write_line_fit(
        tmp_path / "a.xlsx", {**LINE_MODEL, "num": "1", "lhs1": "{}!$B$1:$B$2", "rel1": "4"}
    )
    assert get_parameter_values(sheetml.fit(path)) == [0, 2]
    assert get_parameter_values(sheetml.fit(path, fix="B1=3")) == [1]
    assert get_parameter_values(sheetml.fit(path, relax_integers=True)) == approx([0.05, 1.99])


def test_goal_seek_and_feasibility_problem(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"S": {"A1": 1, "A2": "=A1^3"}})
    assert get_parameter_values(sheetml.fit(path, reach={"A2": 8}, vary="A1")) == approx([2])
    feasible = sheetml.fit(path, vary="A1", subject_to="A2=27")
    assert (get_parameter_values(feasible), feasible.to_dict()["objective"]) == (approx([3]), None)


def test_several_models_require_the_sheet_option(tmp_path):
    sheets = {"Notes": {}, "One": LINE, "Jo's two": {**LINE, "B6": -5}}
    path = write_workbook(
        tmp_path / "a.xlsx", sheets, dict.fromkeys(["One", "Jo's two"], LINE_MODEL)
    )
    with pytest.raises(sheetml.SheetmlError, match="One, Jo's two"):
        sheetml.fit(path)
    with pytest.raises(sheetml.SheetmlError, match="Notes has no Solver model"):
        sheetml.fit(path, sheet="Notes")
    assert get_parameter_values(sheetml.fit(path, sheet="jo's TWO")) == approx([-5.63, 3.41])


def test_cells_without_a_sheet_are_on_the_models_sheet(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"Notes": {}, "S": LINE}, {"S": LINE_MODEL})
    assert sheetml.fit(path, set="B2=2").to_dict()["objective"]["start"] == approx(0.03)


def test_a_problem_without_a_solution_is_a_result_that_cannot_be_saved(tmp_path):
    result = sheetml.fit(
        write_line_fit(tmp_path / "a.xlsx"), subject_to=["B1>=2", "B1<=1"], output=True
    )
    assert (result.status, result.objective, result.output) == ("infeasible", None, None)
    with pytest.raises(sheetml.SheetmlError, match="no result to save"):
        result.save()


def test_loaded_book_is_fitted_with_its_assignments(tmp_path):
    book = sheetml.load(write_line_fit(tmp_path / "a.xlsx"))
    book["B6"] = -5
    result = sheetml.fit(book)
    assert book["B2"] == approx(3.41)
    assert load_cached_values(result.save())["S"]["B6"].value == -5
