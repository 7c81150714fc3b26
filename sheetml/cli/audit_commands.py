"""The commands that audit a workbook: explain, check, verify, diff and report."""

from typing import Any

import click

import sheetml as api
from sheetml.cli.common_options import (
    PATH_TYPE,
    book_argument,
    json_option,
    set_option,
    sheet_option,
)
from sheetml.cli.output import get_exit_code, print_result
from sheetml.cli.progress import show_progress
from sheetml.cli.statistics_options import add_statistics_options


@click.command()
@book_argument
@click.argument("cell", required=False)
@click.option(
    "--depth",
    type=click.IntRange(0, 100),
    default=6,
    metavar="N",
    help="The number of levels of precedents to trace.  [default: 6]",
)
@click.option("--dependents", is_flag=True, help="Trace the dependents of CELL instead.")
@click.option("--row", type=int, metavar="N", help="Trace one row from its data to the objective.")
@click.option("--column", metavar="LETTER", help="As --row, for data in a horizontal layout.")
@sheet_option
@set_option
@json_option
def explain(book: str, cell: str | None, as_json: bool, **options: Any) -> int:
    """Show how a cell, a row or the whole model is calculated.

    \b
    Examples:
      sheetml explain model.xlsx
      sheetml explain model.xlsx J6
      sheetml explain model.xlsx --row 17
      sheetml explain model.xlsx D2 --dependents
    """
    with show_progress():
        result = api.explain(book, cell, **options)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.not_calculated))


@click.command()
@book_argument
@click.option("--sheet", metavar="NAME", help="List only the findings on this sheet.")
@json_option
def check(book: str, sheet: str | None, as_json: bool) -> int:
    """Find errors, such as a constant in a column of formulas.

    The exit code is 3 if there are findings.

    \b
    Examples:
      sheetml check model.xlsx
      sheetml check model.xlsx --sheet Prices --json
    """
    with show_progress():
        result = api.check(book, sheet=sheet)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.findings or result.not_calculated))


@click.command()
@click.argument("fitted", type=PATH_TYPE)
@json_option
def verify(fitted: str, as_json: bool) -> int:
    """Repeat the fit that a workbook records, and pass or fail.

    The exit code is 3 if anything differs from the record.

    \b
    Example:
      sheetml verify model.fit.xlsx
    """
    with show_progress():
        result = api.verify(fitted)
    print_result(result, as_json)
    return get_exit_code(has_warnings=not result.passed)


@click.command()
@book_argument
@click.argument("other", type=PATH_TYPE)
@json_option
def diff(book: str, other: str, as_json: bool) -> int:
    """List what changed in data, formulas, coefficients and results.

    The exit code is 3 if there are differences.

    \b
    Example:
      sheetml diff model.xlsx model.fit.xlsx
    """
    with show_progress():
        result = api.diff(book, other)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.differences))


@click.command()
@book_argument
@click.option(
    "-o",
    "--output",
    type=PATH_TYPE,
    help="The page to write.  [default: BOOK.html, or the next unused name]",
)
@sheet_option
@add_statistics_options
@json_option
@click.pass_context
def report(context: click.Context, /, book: str, as_json: bool, **options: Any) -> int:
    """Write the fit as one HTML file that works offline.

    A recorded fit is repeated, and any other workbook is fitted. BOOK does not change.

    \b
    Example:
      sheetml report model.fit.xlsx -o report.html
    """
    # A default must not replace an option of the recorded fit.
    explicit_options = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    }
    with show_progress():
        result = api.report(book, **explicit_options)
    print_result(result, as_json)
    return get_exit_code(has_warnings=result.status != "optimal" or bool(result.not_calculated))


COMMANDS = [explain, check, verify, diff, report]
