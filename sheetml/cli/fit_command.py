"""The `fit` command: a single fit, a batch or watch mode."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

import sheetml as api
from sheetml.cli.batch_options import add_batch_options, pop_batch_options, run_batch
from sheetml.cli.common_options import (
    PATH_TYPE,
    encoding_option,
    in_place_option,
    json_option,
    seed_option,
    set_option,
    sheet_option,
)
from sheetml.cli.output import EXIT_SUCCESS, print_failure, print_fit_result
from sheetml.cli.progress import show_progress
from sheetml.cli.solver_options import add_problem_options, add_solver_options
from sheetml.cli.statistics_options import add_forecast_options, add_statistics_options


@click.command()
@click.argument("books", metavar="BOOK...", nargs=-1, required=True, type=PATH_TYPE)
@click.option(
    "-o",
    "--output",
    type=PATH_TYPE,
    help="The workbook to write, or a batch's table.  [default: BOOK.fit.xlsx, or an unused name]",
)
@in_place_option
@sheet_option
@set_option
@add_problem_options
@click.option("--fix", multiple=True, metavar="CELL=VALUE", help="Fix a variable at a value.")
@click.option(
    "--data",
    type=PATH_TYPE,
    metavar="FILE",
    help="New rows (CSV, .xlsx or Parquet) in place of the model's, matched by header.",
)
@click.option("--append", is_flag=True, help="Add the new rows after those in the workbook.")
@click.option(
    "--data-range", metavar="RANGE", help="The range of the data, if it cannot be detected."
)
@encoding_option
@add_solver_options
@click.option(
    "--write-model",
    type=PATH_TYPE,
    metavar="FILE",
    help="Also write a linear model as an .lp or .mps file.",
)
@add_statistics_options
@add_forecast_options
@add_batch_options
@seed_option
@click.option("--watch", "should_watch", is_flag=True, help="Fit again whenever BOOK is saved.")
@click.option("--open", "should_open", is_flag=True, help="Open the workbook that was written.")
@json_option
def fit(
    books: tuple[str, ...], should_watch: bool, should_open: bool, as_json: bool, **options: Any
) -> int:
    """Solve the workbook's Solver model, and write the result.

    Options replace parts of the saved model. With an objective and --vary, none is needed.
    Several workbooks, --all-models and --by make a batch, with one table of all its fits.

    \b
    Examples:
      sheetml fit model.xlsx
      sheetml fit model.xlsx --fix D2=0 -o without-age.xlsx
      sheetml fit model.xlsx --data march.csv
      sheetml fit curve.xlsx --data plates.csv --by Plate -o curves.csv
      sheetml fit "*.xlsx" --workbooks fitted
      sheetml fit curve.xlsx --minimize E2 --vary B1:B3 --subject-to "B1>=0"
    """
    if sum(options[name] not in (None, ()) for name in ("maximize", "minimize", "reach")) > 1:
        raise click.UsageError("Give only one of --maximize, --minimize and --reach.")
    if options["jobs"] and options["cluster"]:
        raise click.UsageError("Give only one of --jobs and --cluster.")
    batch_options = pop_batch_options(books, options)
    if should_watch:
        if batch_options:
            raise click.UsageError("--watch takes a single fit, not a batch.")
        return _run_watch_mode(books[0], should_open, as_json, **options)
    if options["output"] is None:
        # Unlike the Python call, the command always writes a file. True selects the default name.
        options["output"] = True
    if batch_options:
        exit_code, output_path = run_batch(books, as_json, **batch_options, **options)
    else:
        with show_progress():
            result = api.fit(books[0], **options)
        exit_code, output_path = print_fit_result(result, as_json), result.output
    if should_open and output_path and click.launch(str(output_path.resolve())):
        click.echo(f"Warning: No program was found to open {output_path}.", err=True)
    return exit_code


def _run_watch_mode(book: str, should_open: bool, as_json: bool, **options: Any) -> int:
    """Fit after each save of `book`, until Ctrl-C. With `as_json`, each fit prints one line."""
    opened_paths: set[Path] = set()
    with suppress(KeyboardInterrupt):
        for result in api.watch(book, **options):
            if isinstance(result, Exception):
                click.echo(f"Error: {result}", err=True)
                if as_json:
                    print_failure(str(result))
            else:
                print_fit_result(result, as_json)
                if should_open and result.output and result.output not in opened_paths:
                    opened_paths.add(result.output)
                    click.launch(str(result.output.resolve()))
            timestamp = f"{datetime.now():%H:%M:%S}"
            click.echo(f"{timestamp} Waiting for {book} to be saved. Ctrl-C stops.\n", err=True)
    return EXIT_SUCCESS
