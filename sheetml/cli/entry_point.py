"""Run a command as a process: exit codes, error messages, and fast startup and shutdown."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from sheetml.cli.group import command_group
from sheetml.cli.output import EXIT_FAILURE, EXIT_SUCCESS, EXIT_USAGE_ERROR, print_failure
from sheetml.errors import MissingModelError, SheetmlError

# Imports and parsing create many long-lived objects and few reference cycles.
GC_THRESHOLDS = (200_000, 20, 100)
MMAP_THRESHOLD_BYTES = 16_000_000


def main() -> NoReturn:
    # Starting the BLAS threads takes longer than a small fit, and the matrices have few columns.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*GC_THRESHOLDS)
    # Freeing a block raises glibc's dynamic mmap threshold to its size. The memory of smaller
    # arrays is then reused, instead of being returned to the system and page-faulted in again.
    bytes(MMAP_THRESHOLD_BYTES)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    exit_code = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        # The reader of a pipe may have exited already.
        with suppress(OSError):
            stream.flush()
    if exit_code and "loky" in sys.modules:
        # A pool that Ctrl-C stopped may still hold semaphores, which an exit handler releases.
        sys.exit(exit_code)
    # All files are closed, and the interpreter's shutdown would only free each object in turn.
    os._exit(exit_code)


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code. An exception is printed as a message."""
    try:
        return command_group.main(list(arguments), "sheetml", standalone_mode=False) or EXIT_SUCCESS
    except click.UsageError as error:
        error.show()
        exit_code, message = EXIT_USAGE_ERROR, error.format_message()
    except MissingModelError as error:
        return _handle_missing_model(error, arguments)
    except Exception as error:
        if os.environ.get("SHEETML_DEBUG"):
            raise
        exit_code, message = EXIT_FAILURE, _format_error(error)
        click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        print_failure(message)
    return exit_code


def _handle_missing_model(error: MissingModelError, arguments: Sequence[str]) -> int:
    """Print the suggested commands, and run the first if the user confirms it."""
    from sheetml.cli import suggestions

    can_complete = bool(error.suggestions) and arguments[0] == "fit"
    message = suggestions.format_suggestions(error, arguments) if can_complete else str(error)
    click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        print_failure(message, suggestions=error.suggestions)
    elif can_complete and suggestions.confirm_first_suggestion():
        return run(suggestions.complete_arguments(arguments, error.suggestions[0]))
    return EXIT_FAILURE


def _format_error(error: Exception) -> str:
    if isinstance(error, SheetmlError):
        return str(error)
    if isinstance(error, click.Abort):
        return "Stopped before the work was done."
    if isinstance(error, MemoryError):
        return "There is not enough memory for this workbook."
    return (
        f"sheetml had an internal error ({type(error).__name__}: {error}). Please report it; "
        "with the environment variable SHEETML_DEBUG=1, the command prints the traceback."
    )
