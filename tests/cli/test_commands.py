import json
import os
import subprocess
import sys
import time

import pytest
import xlsxwriter
from pytest import approx

from sheetml import parallel
from sheetml.cli import run
from sheetml.cli.progress import show_progress
from sheetml.version import VERSION
from tests.workbook_files import (
    LINE,
    LINE_MODEL,
    load_cached_values,
    write_line_fit,
    write_workbook,
)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_line_fit("line.xlsx")
    return tmp_path


@pytest.fixture
def run_json(capsys):
    """Run a command with --json. Return its exit code, JSON object and standard error."""

    def run_command(*arguments):
        code = run([*arguments, "--json"])
        stdout, stderr = capsys.readouterr()
        return code, json.loads(stdout), stderr

    return run_command


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_fit_prints_the_documented_fields(run_json):
    code, result, stderr = run_json("fit", "line.xlsx", "--set", "B2=2")
    assert (code, stderr, result["status"], result["output"]) == (0, "", "optimal", "line.fit.xlsx")
    assert [result["objective"][key] for key in ("cell", "start", "value")] == [
        "S!B3",
        approx(0.03),
        approx(0.027),
    ]
    coefficient = result["parameters"][1]
    assert [coefficient[key] for key in ("cell", "name", "start", "value", "upper")] == [
        "S!B2",
        "Slope",
        2,
        approx(1.99),
        None,
    ]
    assert list(result["timings"]) == ["read", "calculate", "solve", "statistics", "write"]
    assert run_json("fit", "line.xlsx")[1]["output"] == "line.fit-2.xlsx"


def test_the_input_changes_only_in_place(run_json, directory):
    assert run_json("fit", "line.xlsx", "--in-place")[0] == 0
    assert load_cached_values("line.xlsx")["S"]["B2"].value == approx(1.99)
    assert len(read_all_files(directory)) == 1


def test_calc_prints_values_and_writes_only_when_asked(run_json, directory, capsys):
    code, result, _ = run_json(
        "calc", "line.xlsx", "--set", "B1:B2=x", "--get", "B3", "--get", "A6:B7"
    )
    assert (code, result["values"]) == (0, {"B3": "#VALUE!", "A6:B7": [[1, 2.1], [2, 4]]})
    assert len(read_all_files(directory)) == 1
    assert run(["calc", "line.xlsx", "--set", "B2=2", "--get", "B3", "-o", "out.xlsx"]) == 0
    assert "S!B3  0.03" in capsys.readouterr().out
    assert load_cached_values("out.xlsx")["S"]["B3"].value == approx(0.03)


def test_replacing_a_formula_gives_a_warning(run_json):
    assert "S!C6" in run_json("calc", "line.xlsx", "--set", "C6=0")[2]


@pytest.fixture
def bad_files(directory):
    ole = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".ljust(512, b"\0")
    (directory / "old.xls").write_bytes(ole + "Workbook".encode("utf-16-le"))
    (directory / "locked.xlsx").write_bytes(ole + "EncryptedPackage".encode("utf-16-le"))
    (directory / "cut.xlsx").write_bytes((directory / "line.xlsx").read_bytes()[:2000])
    (directory / "earlier.xlsx").write_bytes(b"an earlier result")
    (directory / "directory.xlsx").mkdir()
    write_line_fit("bare.xlsx", None)
    write_line_fit("error.xlsx", C7="=LN(B2)")
    write_line_fit("macro.xlsx", C7="=MyMacro(B2)")
    write_line_fit("cycle.xlsx", C7="=B3*B2")


FAILURES = [
    ("fit old.xls", ".xls"),
    ("fit locked.xlsx", "password"),
    ("fit cut.xlsx -o earlier.xlsx", "cut.xlsx"),
    ("calc absent.xlsx", "absent.xlsx"),
    ("calc directory.xlsx", "directory.xlsx"),
    ("fit bare.xlsx -o earlier.xlsx", "no Solver model"),
    ("fit bare.xlsx --minimize B3", "--vary"),
    ("fit error.xlsx -o earlier.xlsx", "C7"),
    ("fit macro.xlsx", "MYMACRO"),
    ("fit cycle.xlsx", "circular reference"),
    ("calc cycle.xlsx -o earlier.xlsx", "circular reference"),
    ("fit line.xlsx -o absent/out.xlsx", "no directory"),
    ("fit line.xlsx -o directory.xlsx", "is a directory"),
    ("fit line.xlsx -o out.csv", ".xlsx"),
    ("fit line.xlsx -o ./line.xlsx", "--in-place"),
    ("fit line.xlsx -o earlier.xlsx --in-place", "only one"),
    ("fit line.xlsx --sheet Other", "no sheet 'Other'"),
    ("fit line.xlsx --minimize B1:B3", "one cell"),
    ("fit line.xlsx --reach B3=low", "must be a number"),
    ("fit line.xlsx --vary A:XFD --subject-to B1", "not a constraint"),
    ("calc line.xlsx --set A1:WWW99999=0", "cells"),
    ("calc line.xlsx --get nothing -o earlier.xlsx", "not a cell"),
]


@pytest.mark.parametrize(("arguments", "cause"), FAILURES)
def test_failure_names_its_cause_and_changes_no_file(
    run_json, directory, bad_files, arguments, cause
):
    before = read_all_files(directory)
    code, result, stderr = run_json(*arguments.split())
    assert (code, result["status"], result["output"]) == (1, "failed", None)
    assert cause in result["error"]
    assert stderr == f"Error: {result['error']}\n"
    assert "internal error" not in stderr
    assert read_all_files(directory) == before


def test_output_that_is_open_in_excel_is_unchanged(run_json, directory, bad_files, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    before = read_all_files(directory)
    monkeypatch.setattr(os, "replace", raise_permission_error)
    code, result, _ = run_json("fit", "line.xlsx", "-o", "earlier.xlsx")
    assert (code, read_all_files(directory)) == (1, before)
    assert "earlier.xlsx" in result["error"]
    assert "Excel" in result["error"]


def test_a_problem_without_a_solution_writes_nothing(run_json, directory):
    code, result, stderr = run_json(
        "fit", "line.xlsx", "--subject-to", "B1>=2", "--subject-to", "B1<=1"
    )
    assert (code, result["status"], len(read_all_files(directory))) == (1, "infeasible", 1)
    assert "Nothing was written" in stderr


def test_unreachable_target_exits_with_code_3(run_json):
    code, result, _ = run_json("fit", "line.xlsx", "--reach", "B3=0")
    assert (code, result["status"], result["objective"]["value"]) == (
        3,
        "best_found",
        approx(0.027),
    )


@pytest.mark.parametrize("formula", ["=MyMacro(B2)", "=E1+1"])
def test_a_cell_that_the_fit_does_not_need_is_left_to_excel(run_json, formula):
    code, result, stderr = run_json("fit", write_line_fit("a.xlsx", E1=formula), "-o", "b.xlsx")
    assert (code, result["status"], result["not_calculated"]) == (3, "optimal", ["S!E1"])
    assert "S!E1" in stderr
    assert load_cached_values("b.xlsx")["S"]["E1"].value is None


def test_cached_value_is_kept_only_while_its_inputs_are_unchanged(run_json):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet("S")
        sheet.write("A1", 1)
        sheet.write_formula("A2", "=MyMacro(A1)", value=7)
    code, result, _ = run_json("calc", "a.xlsx", "--get", "A2")
    assert (code, result["values"], result["taken_from_file"]) == (0, {"A2": 7}, ["S!A2"])
    code, result, _ = run_json("calc", "a.xlsx", "--set", "A1=2", "--get", "A2")
    assert (code, result["values"], result["not_calculated"]) == (3, {"A2": None}, ["S!A2"])


@pytest.mark.parametrize(
    "arguments",
    [
        "fit",
        "fitt line.xlsx",
        "fit line.xlsx --seed x",
        "fit line.xlsx --maximize B3 --minimize B3",
    ],
)
def test_usage_error_exits_with_code_2(run_json, arguments):
    code, result, stderr = run_json(*arguments.split())
    assert (code, result["status"]) == (2, "failed")
    assert "Usage:" in stderr


@pytest.mark.parametrize(
    ("exception", "message"), [(KeyboardInterrupt, "Stopped"), (KeyError, "internal error")]
)
def test_exception_is_reported_without_traceback(run_json, monkeypatch, exception, message):
    def fail(*_):
        raise exception

    monkeypatch.setattr("sheetml.xlsx.read_document", fail)
    code, result, stderr = run_json("calc", "line.xlsx")
    assert code == 1
    assert message in result["error"]
    assert "Traceback" not in stderr


def test_open_launches_the_result(run_json, directory, monkeypatch):
    launched_paths = []
    monkeypatch.setattr("click.launch", launched_paths.append)
    run_json("fit", "line.xlsx", "--open")
    assert launched_paths == [str(directory / "line.fit.xlsx")]


def test_version_option_prints_the_version(capsys):
    assert (run(["--version"]), capsys.readouterr().out) == (0, f"sheetml {VERSION}\n")


def test_long_work_shows_progress_and_quick_work_none(capsys):
    with show_progress():
        parallel.report_progress("Reading")
    assert capsys.readouterr().err == ""
    with show_progress(delay=0.001):
        parallel.report_progress("Reading")
        deadline, stderr_text = time.monotonic() + 10, ""
        while "Reading" not in stderr_text and time.monotonic() < deadline:
            stderr_text += capsys.readouterr().err
    assert "Reading (" in stderr_text


def test_output_works_on_a_non_utf8_console():
    write_workbook("a.xlsx", {"แบบ": {**LINE, "A2": "ความชัน"}}, {"แบบ": LINE_MODEL})

    def output(*options):
        arguments = [sys.executable, "-m", "sheetml", "fit", "a.xlsx", *options]
        environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
        return subprocess.run(arguments, capture_output=True, env=environment, check=True).stdout

    assert b"1.99" in output()
    assert json.loads(output("--json"))["parameters"][1]["name"] == "ความชัน"
