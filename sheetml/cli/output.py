"""Print a command's result, and determine its exit code."""

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sheetml.api.fit_many import BatchResult
    from sheetml.api.fit_result import FitResult
    from sheetml.api.result import Result

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
# The command finished, but its result is unconfirmed or incomplete, or an audit has findings.
EXIT_WARNING = 3


def get_exit_code(*, has_warnings: bool) -> int:
    """Get the exit code of a command that finished."""
    return EXIT_WARNING if has_warnings else EXIT_SUCCESS


def print_json(fields: dict[str, Any]) -> None:
    # The output is ASCII, so it does not depend on the console's encoding.
    click.echo(json.dumps(fields, allow_nan=False))


def print_result(result: Result | BatchResult, as_json: bool) -> None:
    from sheetml.render import ReportSection, render_text

    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(render_text(result.build_sections()))
    for warning in result.warnings:
        click.echo(render_text([ReportSection("", facts=[("Warning:", warning)])]), err=True)


def print_fit_result(result: FitResult, as_json: bool) -> int:
    """Print `result`, and return the exit code."""
    print_result(result, as_json)
    if result.output is None:
        click.echo(f"Error: {result.reason} Nothing was written.", err=True)
        return EXIT_FAILURE
    return get_exit_code(has_warnings=result.status != "optimal" or bool(result.not_calculated))


def print_failure(message: str, **details: object) -> None:
    """Print the JSON object of a command that failed."""
    print_json({"status": "failed", "error": message, "warnings": [], "output": None, **details})
