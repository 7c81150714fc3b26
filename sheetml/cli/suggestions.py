"""Format the problems that `fit` suggests as commands, and offer to run the first."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from enum import Enum, auto

import click

from sheetml.errors import MissingModelError, Suggestion

_PLAIN_WINDOWS_ARGUMENT = re.compile(r"[\w:\\/.=-]+")
# PowerShell also ends a string at a typographic single quote.
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")


class Shell(Enum):
    POSIX = auto()
    CMD = auto()
    POWERSHELL = auto()


def detect_shell() -> Shell:
    """Detect the calling shell. On Windows, Git Bash exports MSYSTEM, and cmd.exe PROMPT."""
    if os.name != "nt" or "MSYSTEM" in os.environ:
        return Shell.POSIX
    return Shell.CMD if "PROMPT" in os.environ else Shell.POWERSHELL


def quote_argument(argument: str, shell: Shell) -> str:
    """Quote `argument` so that `shell` expands nothing in it."""
    if shell is Shell.POSIX:
        return shlex.quote(argument)
    if _PLAIN_WINDOWS_ARGUMENT.fullmatch(argument):
        return argument
    if shell is Shell.POWERSHELL:
        return "'" + _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", argument) + "'"
    # cmd.exe expands % even between quotes, and backslashes before a quote must be doubled.
    parts = (re.sub(r'(\\+)(?="|$)', r"\1\1", part) for part in argument.split("%"))
    return "^%".join('"' + part.replace('"', '""') + '"' for part in parts)


def complete_arguments(arguments: Sequence[str], suggestion: Suggestion) -> list[str]:
    """Add the options of `suggestion` that `arguments` lack, before any `--` separator."""
    end_index = arguments.index("--") if "--" in arguments else len(arguments)
    flags = {argument.partition("=")[0] for argument in arguments[:end_index]}
    options = []
    if flags.isdisjoint(("--maximize", "--minimize")):
        options += [f"--{suggestion['sense']}", suggestion["objective"]]
    if "--vary" not in flags:
        options += [token for area in suggestion["vary"] for token in ("--vary", area)]
    return [*arguments[:end_index], *options, *arguments[end_index:]]


def format_suggestions(error: MissingModelError, arguments: Sequence[str]) -> str:
    """Format the message of `error`, with one command for each suggestion."""
    shell = detect_shell()
    lines = [f"{error.message} Its formulas suggest:", ""]
    for suggestion in error.suggestions:
        tokens = complete_arguments(arguments, suggestion)
        lines.append("  sheetml " + " ".join(quote_argument(token, shell) for token in tokens))
    return "\n".join([*lines, "", "Check the cells, and add any constraints with --subject-to."])


def confirm_first_suggestion() -> bool:
    """Ask whether to run the first command. Without a terminal or an answer, return False."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return click.confirm("Run the first command?", default=False, err=True)
    except click.Abort:
        click.echo(err=True)
        return False
