"""The docs and the examples in --help stay true."""

import csv
import inspect
import re
import shlex
import shutil
from pathlib import Path

import click
import openpyxl
import pytest
from openpyxl.formula.translate import Translator

import sheetml
from sheetml.cli import run
from sheetml.cli.group import command_group as group
from tests.workbook_files import WORKBOOKS

ROOT = WORKBOOKS.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), WORKBOOKS / "README.md"]
}
# A synopsis has a placeholder in capitals after the command.
COMMAND = re.compile(r"^ {2,}(?:uv run )?sheetml ([a-z]+\b(?! \[?[A-Z]{4}).*)", re.MULTILINE)


def extract_commands(text):
    return [shlex.split(line) for line in COMMAND.findall(text)]


def can_run(arguments):
    """Parses a command. It cannot run if it needs the reader's own files, a cluster or a save."""
    parameters = group.commands[arguments[0]].make_context(arguments[0], arguments[1:]).params
    path_arguments = [
        parameters.get(key) for key in ("book", "other", "fitted", "data", "template", "books")
    ]
    files = [
        path
        for value in path_arguments
        if value
        for path in ([value] if isinstance(value, str) else value)
    ]
    absent = [name for name in files if "." in name and not any(Path().glob(name))]
    assert not any(name.startswith("workbooks/") for name in absent)
    return not (
        absent
        or parameters.get("cluster")
        or parameters.get("should_watch")
        or parameters.get("should_open")
    )


def build_tutorial_workbook(text):
    book = openpyxl.Workbook()
    with (WORKBOOKS / "builders" / "titanic.csv").open(encoding="utf-8") as file:
        for row in [[], [], [], [], *csv.reader(file)]:
            book.active.append([float(x) if x[0].isdigit() else x for x in row])
    for first, last, content in re.findall(r"^\| ([A-Z]\d+):?(\w*) \| `(.*?)`", text, re.MULTILINE):
        cells = [cell for row in book.active[f"{first}:{last or first}"] for cell in row]
        for cell, text_entered in zip(cells, content.split(", ") * len(cells), strict=False):
            filled = Translator(text_entered, first).translate_formula(cell.coordinate)
            cell.value = 0 if text_entered == "0" else filled
    book.save("titanic.xlsx")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(WORKBOOKS, tmp_path / "workbooks", ignore=shutil.ignore_patterns("*.fit*"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if extract_commands(text)])
def test_the_commands_run(page, working_directory, capsys, monkeypatch):
    # The report wraps its lines at the terminal's width.
    monkeypatch.delenv("COLUMNS", raising=False)
    is_tutorial = page == "docs/tutorial.md"
    if is_tutorial:
        build_tutorial_workbook(PAGES[page])
    runnable = (
        arguments
        for arguments in extract_commands(PAGES[page])
        if can_run(arguments) or is_tutorial
    )
    codes = {shlex.join(arguments): run(arguments) for arguments in runnable}
    assert codes
    assert {line: code for line, code in codes.items() if code not in (0, 3)} == {}
    if is_tutorial:
        (expected_output,) = re.findall(r"```text\n(.*?)```", PAGES[page], re.DOTALL)
        assert set(expected_output.splitlines()) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_python_runs(page, working_directory, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]


@pytest.mark.parametrize("name", group.commands)
def test_each_command_has_examples_and_its_options_are_described(name):
    command = group.commands[name]
    examples = extract_commands(command.help)
    assert examples
    for arguments in examples:
        command.make_context(name, arguments[1:])
    assert f"`{name}`" in PAGES["docs/commands.md"]
    described = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", "".join(PAGES.values())))
    options = [
        parameter.opts for parameter in command.params if isinstance(parameter, click.Option)
    ]
    assert [flags for flags in options if not described & set(flags)] == []


def test_each_call_is_described():
    calls = [name for name in sheetml.__all__ if inspect.isfunction(getattr(sheetml, name))]
    assert [name for name in calls if f"`{name}(" not in PAGES["docs/python.md"]] == []


@pytest.mark.parametrize("name", sheetml.__all__)
def test_notebooks_can_show_each_signature(name):
    public = getattr(sheetml, name)
    members = [
        public,
        *(
            getattr(public, member_name, None)
            for member_name in dir(public)
            if member_name[0] != "_"
        ),
    ]
    members += [public.__init__] if inspect.isclass(public) else []
    for call in filter(inspect.isfunction, members):
        assert inspect.signature(call).return_annotation is not inspect.Signature.empty


@pytest.mark.parametrize(
    ("text_entered", "expected"), [("ver", "verify"), ("fit --va", "--vary"), ("new rid", "ridge")]
)
def test_shell_completion(text_entered, expected, monkeypatch, capsys):
    monkeypatch.setenv("_SHEETML_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"sheetml {text_entered}")
    monkeypatch.setenv("COMP_CWORD", str(len(text_entered.split())))
    with pytest.raises(SystemExit):
        run([])
    assert capsys.readouterr().out.split() == [f"plain,{expected}"]
