"""The suggested commands can be pasted, and run only on confirmation."""

import io
import json
import shlex
import sys

import pytest

from sheetml.cli import suggestions
from sheetml.cli.entry_point import run
from sheetml.cli.suggestions import Shell, quote_argument
from tests.workbook_files import write_workbook
from tests.workflows.suggestion.test_ranking import build_cells


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(suggestions, "detect_shell", lambda: Shell.POSIX)
    write_workbook(tmp_path / "-my book.xlsx", {"Q1's $(cost); 5%": build_cells()})
    return ["fit", "-o", "out.xlsx", "--", "-my book.xlsx"]


def test_printed_command_fits_the_workbook(arguments, tmp_path, capsys):
    assert run(["fit", "--json", *arguments[1:]]) == 1
    output, errors = capsys.readouterr()
    sheet = "'Q1''s $(cost); 5%'"
    assert json.loads(output)["suggestions"] == [
        {"objective": f"{sheet}!F1", "sense": "minimize", "vary": [f"{sheet}!B1:B2"]}
    ]
    assert not (tmp_path / "out.xlsx").exists()
    (command,) = [line for line in errors.splitlines() if line.startswith("  sheetml ")]
    assert run(shlex.split(command)[1:]) == 0
    assert (tmp_path / "out.xlsx").exists()


@pytest.mark.parametrize(
    ("is_terminal", "answer", "exit_code"),
    [(True, "y\n", 0), (True, "\n", 1), (True, "", 1), (False, "y\n", 1)],
)
def test_first_command_runs_only_on_confirmation(
    arguments, tmp_path, monkeypatch, is_terminal, answer, exit_code
):
    for name, content in (("stdin", answer), ("stderr", "")):
        stream = io.StringIO(content)
        stream.isatty = lambda: is_terminal
        monkeypatch.setattr(sys, name, stream)
    assert run(arguments) == exit_code
    assert (tmp_path / "out.xlsx").exists() == (exit_code == 0)


@pytest.mark.parametrize(
    ("argument", "shell", "expected"),
    [
        (r"C:\data\in.xlsx", Shell.CMD, r"C:\data\in.xlsx"),
        ("'R&D'!B2", Shell.CMD, "\"'R&D'!B2\""),
        ('5% "a"', Shell.CMD, '"5"^%" ""a"""'),
        ("my data\\", Shell.CMD, '"my data\\\\"'),
        ("'$cost'!B2", Shell.POWERSHELL, "'''$cost''!B2'"),
    ],
)
def test_windows_quoting(argument, shell, expected):
    assert quote_argument(argument, shell) == expected
