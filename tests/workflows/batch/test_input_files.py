"""Batches of workbooks and of sheets, through the command line."""

import json
from pathlib import Path

import pytest
from pytest import approx

import sheetml
from sheetml import parallel
from sheetml.cli import run
from sheetml.optimize import driver
from tests.external_validators import list_validation_errors
from tests.workbook_files import (
    LINE,
    LINE_MODEL,
    list_rows,
    load_cached_values,
    write_line_fit,
    write_workbook,
)


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2, 10):
        write_line_fit(f"plate [{number}].xlsx", B10=10 + number)


@pytest.fixture
def run_fit_command(capsys):
    def run_command(*arguments):
        exit_code = run(["fit", *arguments, "--json"])
        return exit_code, json.loads(capsys.readouterr().out)

    return run_command


def get_x_coefficients(fields):
    return [fit["parameters"][1]["value"] for fit in fields["fits"] if fit["parameters"]]


# The last of five rows has a weight of 1/5 in the slope.
EXPECTED_X_COEFFICIENTS = approx([1.99 + number / 5 for number in (1, 2, 10)])


def test_wildcards_skip_locks_and_earlier_outputs(run_fit_command):
    Path("~$plate [1].xlsx").write_bytes(b"lock")
    run_fit_command("plate [1].xlsx")
    assert run_fit_command("plate [*.xlsx", "-o", "table.xlsx")[0] == 0
    assert run_fit_command("*.xlsx")[1]["output"] == "all.fits.xlsx"
    expanded = sorted(map(str, Path().glob("*.xlsx")), key=lambda name: (len(name), name))
    for books in (["*"], expanded):
        exit_code, fields = run_fit_command(*books, "-o", "table.xlsx")
        assert (exit_code, fields["counts"]) == (0, {"optimal": 3}) and get_x_coefficients(
            fields
        ) == EXPECTED_X_COEFFICIENTS
    assert list_rows(load_cached_values("table.xlsx")["Fits"])[0] == [
        *("Workbook", "Status", "Objective", "Intercept", "Intercept SE", "Slope", "Slope SE"),
        "Message",
    ]
    # The validator would also like a theme and shared strings, both of which are optional.
    assert [
        text for text in list_validation_errors("table.xlsx") if not text.startswith("[semantic]")
    ] == []


def test_failures_do_not_stop_the_others(run_fit_command):
    Path("broken.xlsx").write_bytes(b"PK no more")
    write_line_fit("plain.xlsx", model=None)
    exit_code, fields = run_fit_command(
        "*.xlsx", "missing.xlsx", "-o", "fits.json", "--workbooks", "out"
    )
    assert (exit_code, fields["counts"]) == (3, {"failed": 3, "optimal": 3}) and get_x_coefficients(
        fields
    ) == EXPECTED_X_COEFFICIENTS
    assert "no Solver model" in fields["fits"][1]["reason"]
    assert json.loads(Path("fits.json").read_text())["fits"] == fields["fits"]
    assert load_cached_values("out/plate [2].fit.xlsx")["S"]["B2"].value == approx(2.39)
    assert run_fit_command("broken.xlsx", "plain.xlsx", "-o", "none.csv")[0] == 1
    assert not list(Path().glob("none*"))


def test_several_models_require_all_models(run_fit_command):
    sheets = {"A": LINE, "Notes": {}, "B": {**LINE, "B10": 15}}
    write_workbook("two.xlsx", sheets, {"A": LINE_MODEL, "B": LINE_MODEL})
    exit_code, fields = run_fit_command("two.xlsx")
    assert exit_code == 1 and "A, B" in fields["error"]
    exit_code, fields = run_fit_command("two.xlsx", "--all-models")
    assert [fit["sheet"] for fit in fields["fits"]] == ["A", "B"]
    assert (exit_code, fields["output"], get_x_coefficients(fields)) == (
        0,
        "two.fits.xlsx",
        approx([1.99, 2.99]),
    )


def test_many_coefficients_give_the_long_format():
    cells = {f"A{row}": 0 for row in range(1, 102)} | {"C1": "=SUMPRODUCT((A1:A101-2)^2)"}
    write_workbook(
        "wide.xlsx", {"S": cells}, {"S": {"opt": "{}!$C$1", "adj": "{}!$A$1:$A$101", "typ": "2"}}
    )
    table = sheetml.fit_many("wide.xlsx").table
    assert table.Coefficient[100] == "S!A101" and list(table.Value) == approx([2] * 101)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["*.xlsx", "-o", "plate [2].xlsx"], "is the input"),
        (["*.xlsx", "-o", "out"], "--workbooks"),
        (["*.xlsx", "-o", "nowhere/out.csv"], "cannot be written"),
        (["*.xlsx", "--in-place"], "changes no input"),
        (["*.xlsx", "--by", "g"], "--by needs --data"),
        (["*.xlsx", "--watch"], "single fit"),
        (["other*.xlsx"], "matches other*.xlsx"),
    ],
)
def test_invalid_options_change_no_file(run_fit_command, arguments, message):
    expected_contents = {path: path.read_bytes() for path in Path().iterdir()}
    exit_code, fields = run_fit_command(*arguments)
    assert exit_code in (1, 2) and message in fields["error"]
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_contents


def test_a_result_is_not_saved_over_an_input():
    with pytest.raises(sheetml.SheetmlError, match="is the input"):
        sheetml.fit_many("*.xlsx").save("plate [1].xlsx")


def test_resumed_batch_repeats_only_unfinished_or_changed_tasks(run_fit_command, monkeypatch):
    solve_by_structure, solver_calls = driver.solve_by_structure, []

    def interrupt_third_call(*arguments):
        solver_calls.append(arguments)
        if len(solver_calls) == 3:
            raise KeyboardInterrupt
        return solve_by_structure(*arguments)

    monkeypatch.setattr(driver, "solve_by_structure", interrupt_third_call)
    assert run_fit_command("*.xlsx", "--jobs", "1")[0] == 1
    assert not Path("all.fits.xlsx").exists()
    with Path("all.fits.xlsx.resume").open("ab") as checkpoint:
        checkpoint.write(b'\n{"half a li')
    write_line_fit("plate [2].xlsx", B10=12, D1="changed")
    progress_messages = []
    with parallel.use_progress_listener(progress_messages.append):
        result = sheetml.fit_many("*.xlsx", output=True, jobs=1)
    assert (result.resumed, len(solver_calls), progress_messages[-1]) == (1, 5, "Fitted 3 of 3")
    assert get_x_coefficients(result.to_dict()) == EXPECTED_X_COEFFICIENTS
    assert not list(Path().glob("*.resume"))


def test_finding_in_one_workbook_is_reported(run_fit_command):
    write_line_fit("plate [2].xlsx", C8=0.5)
    result = sheetml.fit_many("*.xlsx", jobs=1)
    assert list(result.table.Message.notna()) == [False, True, False]
    assert "plate [2].xlsx: S!C8: The number 0.5 is hard-coded" in repr(result)


def test_skipped_output_without_input_is_reported_and_not_overwritten(run_fit_command):
    for name in ("plate [1].fit.xlsx", "other.fit.xlsx"):
        write_line_fit(name)
    exit_code, fields = run_fit_command("*.xlsx")
    assert exit_code == 0 and get_x_coefficients(fields) == EXPECTED_X_COEFFICIENTS
    assert [text.partition(". ")[0] for text in fields["warnings"]] == [
        "Skipped as earlier results: other.fit.xlsx"
    ]
    assert "is the input" in run_fit_command("*.xlsx", "-o", "other.fit.xlsx")[1]["error"]


def test_workbook_deleted_before_dispatch_fails_only_its_task():
    def delete_second_workbook(activity):
        if activity == "Fitted 0 of 3":
            Path("plate [2].xlsx").unlink(missing_ok=True)

    with parallel.use_progress_listener(delete_second_workbook):
        assert sheetml.fit_many("*.xlsx", jobs=2).counts == {"optimal": 2, "failed": 1}
