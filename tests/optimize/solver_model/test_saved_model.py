import pytest

from sheetml.errors import SheetmlError
from sheetml.grid import Area
from sheetml.optimize import (
    Problem,
    SavedModel,
    parse_constraints,
    save_problem,
)
from tests.in_memory_workbooks import build_workbook
from tests.optimize.fitting import build_problem, solve_cells


def build_saved_model(**texts):
    names = {f"solver_{key}": text for key, text in ({"adj": "S!$A$1"} | texts).items()}
    return SavedModel(build_workbook({}, names), "S")


def test_solvers_defaults():
    model = build_saved_model(opt="S!$B$1", num="0")
    assert model.read_objective() == (Area("S", 1, 2, 1, 2), "maximize", 0)
    assert (model.read_constraints(), model.read_non_negative(), model.read_relax_integers()) == (
        (),
        True,
        False,
    )


def test_deleted_constraints_and_placeholders_are_ignored():
    model = build_saved_model(
        num="1", lhs1="S!$A$1", rel1="4", rhs1='"ganzzahlig"', lhs2="S!#REF!", rel2="1"
    )
    assert list(map(str, model.read_constraints())) == ["S!A1 integer"]


def test_overlapping_variable_ranges_count_each_cell_once():
    problem = Problem("S", build_saved_model(adj="S!$A$1:$B$2,S!$B$2:$C$2").read_variables())
    assert [cell.address for cell in problem.cells] == ["A1", "B1", "A2", "B2", "C2"]


def test_invalid_name_is_reported():
    with pytest.raises(SheetmlError, match="its objective cell is S!#REF!"):
        build_saved_model(opt="S!#REF!").read_objective()
    with pytest.raises(SheetmlError, match="variable cells is #REF!"):
        build_saved_model(adj="#REF!").read_variables()


def test_saved_problem_round_trips():
    calculator, problem = build_problem({}, "reach C1 2.5", "A1:B1,D4", "A1:B1<=b2*5%", "D4 binary")
    save_problem(calculator.workbook, problem)
    model = SavedModel(calculator.workbook, "S")
    assert calculator.workbook.list_solver_sheets() == ["S"]
    assert (model.read_variables(), model.read_constraints()) == (
        problem.variables,
        problem.constraints,
    )
    assert model.read_objective() == (problem.objective.area, "reach", 2.5)
    assert (model.read_constraints()[0].right, model.read_non_negative()) == ("S!$B$2*5%", False)


@pytest.mark.parametrize("text", ["A1", "A1<3", "A1<>3", "A1>=", "=integer"])
def test_invalid_constraint_text_is_rejected(text):
    with pytest.raises(SheetmlError, match="is not a constraint"):
        parse_constraints(build_workbook({}), text, "S")


@pytest.mark.parametrize(
    ("constraint", "lowest"),
    [("A1>=-2", -2), ("A1>=C1", -2), ("A1=-1", -1), ("A1<=5", 0), ("C1<=A1", 0), ("B1>=-2", 0)],
)
def test_lower_bound_overrides_the_non_negative_option(constraint, lowest):
    cells = {"B1": "=A1", "C1": -2}
    assert (
        solve_cells(cells, "minimize B1", "A1", constraint, non_negative=True).objective == lowest
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OFFSET(S!$B$1,0,0,COUNT(S!$A:$A),1)", ["S!B1:B3"]),
        ("growing,S!$E$5", ["T!B1:C3", "S!E5"]),
        ("S!$B$1:INDEX(S!$B:$B,S!$A$3)", ["S!B1:B6"]),
    ],
)
def test_dynamic_range_is_resolved(text, expected):
    names = {"solver_adj": text, "growing": "OFFSET(T!$B$1,0,0,COUNT(S!$A:$A),2)"}
    book = build_workbook({"A1:A2": [2, 4], "A3": "=A1+A2", "T!A1": 1}, names)
    assert list(map(str, SavedModel(book, "S").read_variables())) == expected
    assert str(parse_constraints(book, "growing>=0", "S")[0].left) == "T!B1:C3"


@pytest.mark.parametrize("text", ["OFFSET(S!$B$1,0,0,0,1)", "5", '"S"', "{1,2}", "MyRange(1)", "x"])
def test_a_formula_that_gives_no_range_is_broken(text):
    with pytest.raises(SheetmlError, match="is broken"):
        build_saved_model(adj=text).read_variables()
