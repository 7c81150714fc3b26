"""`gap`, `write_model`, `method`, `verbose` and Ctrl-C, for linear and quadratic programs."""

import json
import signal

import highspy
import numpy as np
import pytest
from pytest import approx

import sheetml
from sheetml.cli import run
from sheetml.errors import SheetmlError
from sheetml.optimize.backends.programs import highs
from sheetml.optimize.strategies.convex_branching import ConvexSubproblems
from tests.workbook_files import write_workbook

# Hillier and Lieberman's glass works, whose maximum is 36 at (2, 6).
GLASS_CELLS = {"A1": 0, "B1": 0, "C1": "=3*A1+5*B1+100", "D1": "=3*A1+2*B1"}
GLASS_OPTIONS = {
    "maximize": "C1",
    "vary": "A1:B1",
    "subject_to": ["A1:B1>=0", "A1<=4", "B1<=6", "D1<=18"],
}


def write_knapsack(path, kind):
    """Write a model that takes many nodes to prove, and return the options that fit it."""
    weights = np.random.default_rng(0).integers(100, 1000, (3, 25))
    cells = {}
    for row, column in enumerate(weights.T.tolist(), 1):
        cells |= {f"{name}{row}": weight for name, weight in zip("BCD", column, strict=True)}
        cells |= {f"A{row}": 0, f"E{row}": sum(column) + 500, f"F{row}": f"=IF(A{row}>=1,E{row},0)"}
    cells |= {f"{name}26": f"=SUMPRODUCT(A1:A25,{name}1:{name}25)" for name in "BCDE"}
    objectives = {"linear": "=E26", "if": "=SUM(F1:F25)", "quadratic": "=E26-(B26-C26)^2/1000"}
    write_workbook(path, {"S": cells | {"G1": objectives[kind]}})
    domain = ["A1:A25>=0", "A1:A25<=1"] if kind == "if" else ["A1:A25=binary"]
    return {"maximize": "G1", "vary": "A1:A25", "subject_to": ["B26:D26<=7000", *domain]}


def solve_file(path):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    assert solver.readModel(str(path)) == highspy.HighsStatus.kOk
    solver.run()
    return solver.getObjectiveValue()


@pytest.mark.parametrize("kind", ["linear", "if", "quadratic"])
def test_gap_stops_the_search_and_is_reported(tmp_path, kind):
    options = write_knapsack(path := tmp_path / "a.xlsx", kind)
    result = sheetml.fit(path, **options, gap=0.3)
    assert (result.status, result.warnings) == ("best_found", ())
    assert "--gap" in result.reason
    assert 0 < result.to_dict()["gap"] <= 0.3


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize(
    ("objective", "constraints", "expected"),
    [
        ("=3*A1+5*B1+100", [], 136),
        ("=3*A1+5*B1+100", ["A1:B1=integer", "D1<=17"], 133),
        ("=3*A1+5*B1-4*ABS(A1-1)-7", [], 26),
        ("=3*A1+5*B1-IF(A1>0,10,0)+1", [], 31),
        ("=SMALL(A1:B1,1)", [], 3.6),
    ],
)
def test_a_written_model_has_the_same_optimum(tmp_path, suffix, objective, constraints, expected):
    path = write_workbook(tmp_path / "a.xlsx", {"2 o'clock + é": GLASS_CELLS | {"C1": objective}})
    options = GLASS_OPTIONS | {"subject_to": GLASS_OPTIONS["subject_to"] + constraints}
    result = sheetml.fit(path, **options, write_model=tmp_path / f"model.{suffix}")
    assert result.objective == approx(expected)
    assert solve_file(tmp_path / f"model.{suffix}") == approx(expected)


def test_written_fixed_charge_model_gets_implied_bounds(tmp_path):
    cells = GLASS_CELLS | {"C1": "=IF(A1>0,50,0)+A1+IF(B1>0,5,0)+2*B1"}
    options = {"minimize": "C1", "vary": "A1:B1", "subject_to": ["A1:B1>=0", "D1>=300"]}
    sheetml.fit(
        write_workbook(tmp_path / "a.xlsx", {"S": cells}), **options, write_model=tmp_path / "m.lp"
    )
    assert solve_file(tmp_path / "m.lp") == approx(150)


@pytest.mark.parametrize("objective", ["=A1*B1", "=-(A1^2)", "=SQRT(A1+B1)+0*IF(A1>0,1,0)"])
def test_a_nonlinear_model_is_not_written(tmp_path, objective):
    path = write_workbook(tmp_path / "a.xlsx", {"S": GLASS_CELLS | {"C1": objective}})
    with pytest.raises(SheetmlError, match="--write-model needs a linear"):
        sheetml.fit(path, **GLASS_OPTIONS, write_model=tmp_path / "m.lp")
    assert not (tmp_path / "m.lp").exists()


@pytest.mark.parametrize(("method", "banner"), [("highs", "HiGHS"), ("clarabel", "Clarabel")])
def test_a_named_method_runs_and_logs_to_standard_error(tmp_path, capfd, method, banner):
    path = write_workbook(tmp_path / "a.xlsx", {"S": GLASS_CELLS})
    result = sheetml.fit(path, **GLASS_OPTIONS, method=method, verbose=True)
    assert (result.status, result.to_dict()["method"], result.objective) == (
        "optimal",
        method,
        approx(136),
    )
    assert [attempt["backend"] for attempt in result.to_dict()["attempts"]] == [method]
    output, log = capfd.readouterr()
    assert not output
    assert banner in log


def test_highs_can_be_named_for_a_fixed_charge_but_not_for_a_square(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", {"S": GLASS_CELLS | {"C1": "=3*A1+5*B1-IF(A1>0,10,0)"}}
    )
    result = sheetml.fit(path, **GLASS_OPTIONS, method="highs")
    assert (result.status, result.to_dict()["method"], result.objective) == ("optimal", "highs", 30)
    path = write_workbook(tmp_path / "b.xlsx", {"S": GLASS_CELLS | {"C1": "=B1-(A1-1)^2"}})
    with pytest.raises(SheetmlError, match=r"not linear.*clarabel"):
        sheetml.fit(path, **GLASS_OPTIONS, method="highs")


@pytest.mark.parametrize("kind", ["linear", "if", "quadratic"])
def test_an_interrupt_keeps_the_incumbent(tmp_path, monkeypatch, kind):
    report_progress, complete_point = highs._report_progress, ConvexSubproblems.complete_point

    def interrupt_highs(event, context):
        if 0 < event.data_out.mip_gap < 0.5:
            signal.raise_signal(signal.SIGINT)
        report_progress(event, context)

    def interrupt_branching(subproblems, z):
        complete_point(subproblems, z)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(highs, "_report_progress", interrupt_highs)
    monkeypatch.setattr(ConvexSubproblems, "complete_point", interrupt_branching)
    options = write_knapsack(path := tmp_path / "a.xlsx", kind)
    result = sheetml.fit(path, **options)
    assert (result.status, "interrupted" in result.reason) == ("best_found", True)
    assert result.to_dict()["method"] == (
        "sheetml branch and bound" if kind == "quadratic" else "highs"
    )
    assert result.objective > 10_000


def test_solver_options_work_on_the_command_line(tmp_path, capfd):
    options = write_knapsack(path := tmp_path / "a.xlsx", "linear")
    arguments = ["fit", str(path), "--maximize", "G1", "--vary", "A1:A25", "--json", "--verbose"]
    arguments += [argument for text in options["subject_to"] for argument in ("--subject-to", text)]
    arguments += ["--gap", "0.3", "--method", "highs", "--write-model", str(tmp_path / "m.mps")]
    exit_code = run(arguments)
    output, log = capfd.readouterr()
    result = json.loads(output)
    assert (exit_code, result["method"], "HiGHS" in log) == (3, "highs", True)
    objective = result["objective"]["value"]
    assert objective <= solve_file(tmp_path / "m.mps") <= objective * (1 + result["gap"])
