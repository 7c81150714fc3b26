"""Every part of a saved model and of the options is applied, or the fit is rejected."""

import openpyxl
import pytest
from pytest import approx

import sheetml
from sheetml.grid import Area, DefinedName
from sheetml.optimize import Problem, SavedModel, save_problem, solve
from sheetml.workflows.cell_assignments import check_assignments
from tests.in_memory_workbooks import build_workbook
from tests.optimize.fitting import build_problem
from tests.workbook_files import write_workbook

# The maximum of 2a + 5b with a + b <= 10.5 and a, b >= 0 is at (0, 10.5).
CELLS = {"A1": 0, "B1": 0, "C1": "=2*A1+5*B1", "D1": "=A1+B1", "E1": 10.5, "F1": "=(A1-2.6)^2"}
MODEL = {"adj": "S!$A$1:$B$1", "opt": "S!$C$1", "typ": "1", "neg": "1", "num": "1"}
MODEL |= {"lhs1": "S!$D$1", "rel1": "1", "rhs1": "S!$E$1"}


@pytest.fixture
def fit_model(tmp_path):
    def fit(names=None, cells=None, **options):
        model = {part: text for part, text in (MODEL | (names or {})).items() if text is not None}
        path = write_workbook(tmp_path / "in.xlsx", {"S": CELLS | (cells or {})}, {"S": model})
        return sheetml.fit(path, output=tmp_path / "out.xlsx", **options)

    return fit


def get_values(result):
    return [parameter["value"] for parameter in result.to_dict()["parameters"]]


def read_solver_names(result):
    names = openpyxl.load_workbook(result.output)["S"].defined_names
    return {name.removeprefix("solver_"): names[name].attr_text for name in names}


def test_further_variable_blocks_are_varied_and_replaced(fit_model):
    names = {"adj": "S!$A$1", "adj10": "S!$G$1", "adj2": "S!$B$1"}
    assert get_values(fit_model(names)) == approx([0, 10.5, 0])
    result = fit_model(names, fix="B1=4")
    assert get_values(result) == get_values(sheetml.fit(result.output)) == approx([6.5, 0])
    assert not {"adj2", "adj10"} & read_solver_names(result).keys()


def test_union_longer_than_a_formula_reads_back():
    workbook = build_workbook({})
    variables = tuple(Area("S", row, 1, row, 1) for row in range(1, 2000, 2))
    save_problem(workbook, Problem("S", variables))
    assert SavedModel(workbook, "S").read_variables() == variables
    assert max(len(name.text) for name in workbook.names.values()) < 8192


def test_libreoffice_integer_option(fit_model):
    assert get_values(fit_model({"int": "1"})) == [0, 10]
    assert get_values(fit_model({"int": "1"}, relax_integers=True)) == approx([0, 10.5])
    result = fit_model({"int": "1"}, subject_to="D1<=7.5")
    assert get_values(result) == get_values(sheetml.fit(result.output)) == [0, 7]
    assert [read_solver_names(result)[part] for part in ("int", "rel2")] == ["0", "4"]


def test_integer_constraint_option_overrides_saved_relaxation(fit_model):
    result = fit_model({"rlx": "1"}, subject_to=["D1<=E1", "B1=integer"])
    assert get_values(result) == approx([0.5, 10])
    assert read_solver_names(result)["rlx"] == "2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "incomplete.*S!C1.*S!D1.*--maximize.*--subject-to"),
        ({"maximize": "C1"}, "incomplete.*give each constraint with --subject-to"),
        ({"subject_to": "D1<=E1"}, r"incomplete.*give --maximize, --minimize or --reach\.$"),
    ],
)
def test_incomplete_model_names_the_options_that_complete_it(fit_model, options, message):
    names = dict.fromkeys(["typ", "num", "neg", "rel1"])
    with pytest.raises(sheetml.SheetmlError, match=message):
        fit_model(names, **options)
    assert get_values(fit_model(names, maximize="C1", subject_to="D1<=E1")) == approx([0, 10.5])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"obj2": "S!$F$1"}, "solver_obj2"),
        ({"chc1": "2"}, "solver_chc1"),
        ({"cir1": "0"}, "solver_cir1"),
        ({"glb": "0"}, "solver_glb"),
        ({"neg": "S!$A$1"}, "non-negative option"),
        ({"num": "1.5"}, "number of constraints"),
        ({"num": "1E999"}, "number of constraints"),
        ({"opt": "S!$C$1:$D$1"}, "objective cell"),
        ({"adj1": "S!#REF!"}, "variable cells"),
        ({"lhs1": "S!$A$1,S!$B$1", "rel1": "6"}, "one range"),
    ],
)
def test_unsupported_saved_part_is_rejected(fit_model, names, message):
    with pytest.raises(sheetml.SheetmlError, match=message):
        fit_model(names)
    assert get_values(fit_model(names, minimize="F1", vary="A1")) == approx([2.6])


def test_settings_of_other_programs_are_accepted(fit_model):
    names = {"lo_eng": '"com.sun.star.comp.Calc.CoinMPSolver"', "bbd": "1", "int": "0"}
    names |= {"cir1": "1", "chc1": "0", "con1": '" "', "chc2": "1", "tmp": "S!$A$1", "new": "0"}
    assert get_values(fit_model(names)) == approx([0, 10.5])


def test_visible_name_beside_hidden_model_is_not_part_of_it():
    workbook = build_workbook({})
    save_problem(workbook, Problem("S", (Area("S", 1, 1, 1, 1),)))
    workbook.define_name(DefinedName("Solver_results", "S!$H$1:$H$9", "S"))
    assert SavedModel(workbook, "S").read_constraints() == ()


def test_value_to_reach_may_be_a_cell_and_objective_a_merged_cell(fit_model):
    names = {"adj": "S!$A$1", "typ": "3", "val": "S!$G$1", "opt": "S!$C$1:$C$2"}
    assert get_values(fit_model(names, {"G1": "=2*4"})) == approx([4])


@pytest.mark.parametrize(
    ("engine", "problem", "expected"),
    [
        ("2", ("maximize C1", "A1:B1", "D1<=5", "A1:B1>=0"), "2"),
        ("2", ("maximize C1", "A1:B1", "D1<=5", "A1:B1 binary"), "2"),
        ("2", ("minimize F1", "A1"), "1"),
        ("2", ("minimize G1", "A1"), "1"),
        ("2", ("maximize C1", "A1", "F1<=4"), "1"),
        ("3", ("minimize F1", "A1", "A1>=0", "A1<=5"), "3"),
        ("3", ("minimize F1", "A1", "A1>=0"), "1"),
    ],
)
def test_saved_engine_suits_saved_problem(engine, problem, expected):
    calculator, problem = build_problem(CELLS | {"G1": "=ABS(A1-1)"}, *problem)
    calculator.workbook.define_name(DefinedName("solver_eng", engine, "S"))
    save_problem(calculator.workbook, problem, solve(calculator, problem))
    assert SavedModel(calculator.workbook, "S").get_setting("eng") == expected


def test_several_values_to_reach_are_solved_simultaneously(fit_model):
    result = fit_model(reach=["C1=29", "D1=10"], vary="A1:B1")
    assert get_values(result) == approx([7, 3])
    assert sheetml.verify(result.output).passed


def test_standalone_problem_warns_of_the_omitted_non_negative_option(fit_model):
    warnings = fit_model({"num": "0"}, minimize="F1", vary="A1").warnings
    assert any("saved non-negative option" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reach": ["C1=1", "$C$1=2"]}, "two different values"),
        ({"reach": {"C1": float("nan")}}, "must be a number"),
        ({"reach": "C1=1", "maximize": "C1"}, "one objective"),
        ({"maximize": ""}, "is not a cell"),
        ({"subject_to": "A1>=0<=5"}, "further '<='"),
        ({"subject_to": "A1<=1,5"}, "further ','"),
        ({"subject_to": "A1<=ABS(1,2)"}, "ABS does not take 2 arguments"),
        ({"subject_to": ["D1<=9", "A1=integer"], "fix": "A1=0.5"}, "fixed at 0.5"),
        ({"subject_to": ["D1<=9", "A1:B1=binary"], "fix": "B1=2"}, "fixed at 2"),
    ],
)
def test_conflicting_options_are_rejected(fit_model, options, message):
    with pytest.raises(sheetml.SheetmlError, match=message):
        fit_model(**options)


def test_only_an_assignment_without_effect_is_rejected(tmp_path):
    book = sheetml.load(write_workbook(tmp_path / "in.xlsx", {"S": CELLS}))

    def check_texts(*assignments):
        check_assignments(
            [
                resolved
                for assignment in assignments
                for resolved in book.resolve_assignments(assignment)
            ]
        )

    check_texts("A1:B1=0", "B1=1", "$B$1=1")
    for assignments in (["B1=1", "S!B1=2"], ["B1=1", "A1:B1=0"], ["A1:B1=1", "A1:B1=0"]):
        with pytest.raises(sheetml.SheetmlError, match="two different values"):
            check_texts(*assignments)
