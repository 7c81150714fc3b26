"""The commands `sweep`, `simulate` and `sensitivity`."""

from typing import TYPE_CHECKING, Any

import click

import sheetml as api
from sheetml.cli.batch_options import add_worker_options
from sheetml.cli.common_options import (
    PATH_TYPE,
    book_argument,
    encoding_option,
    json_option,
    seed_option,
    set_option,
    sheet_option,
)
from sheetml.cli.output import EXIT_FAILURE, get_exit_code, print_result
from sheetml.cli.progress import show_progress
from sheetml.cli.solver_options import add_problem_options, add_solver_options

if TYPE_CHECKING:
    from sheetml.api.what_if.result import WhatIfResult

_output_option = click.option(
    "-o",
    "--output",
    type=PATH_TYPE,
    help="Write the table and charts to .xlsx, or the table to .csv.",
)


def _print_what_if_result(result: WhatIfResult, as_json: bool) -> int:
    """Print `result`, and return the exit code."""
    print_result(result, as_json)
    if result.status == "failed":
        click.echo("Error: No scenario has a solution.", err=True)
        return EXIT_FAILURE
    return get_exit_code(has_warnings=result.status not in ("calculated", "optimal"))


@click.command()
@book_argument
@click.option(
    "--over",
    multiple=True,
    metavar="CELL=VALUES",
    help="An input and its values, as START:STOP:STEP or A,B,C. Several give a grid.",
)
@click.option(
    "--scenarios",
    type=PATH_TYPE,
    metavar="FILE",
    help="A table with a column for each input and a row for each scenario.",
)
@click.option("--get", multiple=True, metavar="RANGE", help="The output cells.")
@click.option("--fit", is_flag=True, help="Solve the model again for each scenario.")
@_output_option
@sheet_option
@set_option
@encoding_option
@add_problem_options
@add_solver_options
@add_worker_options
@seed_option
@json_option
def sweep(book: str, as_json: bool, **options: Any) -> int:
    """Calculate, or fit, the workbook for each scenario.

    Without --over or --scenarios, the scenarios are those of Excel's Scenario Manager.

    \b
    Examples:
      sheetml sweep loan.xlsx --over Rate=1%:8%:0.5% --over Years=15,30 --get Payment
      sheetml sweep portfolio.xlsx --over Target=0.04:0.1:0.005 --fit -o frontier.xlsx
    """
    with show_progress():
        result = api.sweep(book, **options)
    return _print_what_if_result(result, as_json)


@click.command()
@book_argument
@click.option("--get", multiple=True, required=True, metavar="RANGE", help="The output cells.")
@click.option(
    "--trials",
    type=int,
    default=10_000,
    metavar="N",
    show_default=True,
    help="The number of trials.",
)
@click.option(
    "--draw",
    multiple=True,
    metavar="CELL=DISTRIBUTION",
    help="One of normal(mean,sd), uniform(low,high), triangular(low,mode,high), "
    "pert(low,mode,high), lognormal(mean,sd), poisson(mean), binomial(n,p) and resample(RANGE).",
)
@click.option(
    "--correlate", multiple=True, metavar="CELL,CELL=R", help="The rank correlation of two draws."
)
@click.option("--from-fit", is_flag=True, help="Draw the coefficients from the fit's covariance.")
@click.option("--keep-trials", is_flag=True, help="Also give the inputs and outputs of each trial.")
@_output_option
@sheet_option
@set_option
@add_worker_options
@seed_option
@json_option
def simulate(book: str, as_json: bool, **options: Any) -> int:
    """Run a Monte Carlo simulation of the drawn cells and the workbook's RAND cells.

    \b
    Examples:
      sheetml simulate project.xlsx --get NPV --draw "Price=normal(40,4)" -o risk.xlsx
      sheetml simulate curve.fit.xlsx --get H2 --from-fit --trials 100000
    """
    with show_progress():
        result = api.simulate(book, **options)
    return _print_what_if_result(result, as_json)


@click.command()
@book_argument
@click.argument("cell")
@click.option(
    "--inputs",
    multiple=True,
    metavar="RANGE",
    help="The input cells.  [default: every typed number that CELL depends on]",
)
@click.option(
    "--change",
    default="10%",
    metavar="FRACTION",
    show_default=True,
    help="How far each input swings.",
)
@_output_option
@sheet_option
@set_option
@seed_option
@json_option
def sensitivity(book: str, cell: str, as_json: bool, **options: Any) -> int:
    """Give the derivatives and elasticities of CELL, and a tornado chart.

    \b
    Examples:
      sheetml sensitivity project.xlsx NPV
      sheetml sensitivity project.xlsx NPV --inputs B3:B8 --change 20% -o tornado.xlsx
    """
    with show_progress():
        result = api.sensitivity(book, cell, **options)
    return _print_what_if_result(result, as_json)


COMMANDS = (sweep, simulate, sensitivity)
