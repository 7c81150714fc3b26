"""The options of `fit` for batches and workers, and running a batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import sheetml as api
from sheetml.cli.common_options import PATH_TYPE, combine_options
from sheetml.cli.output import EXIT_FAILURE, get_exit_code, print_result
from sheetml.cli.progress import show_progress

add_worker_options = combine_options(
    click.option(
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="The number of worker processes.  [default: one for each core, if the work is long]",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Use the workers of this Dask scheduler."),
)
add_batch_options = combine_options(
    click.option(
        "--by", multiple=True, metavar="COLUMN", help="Fit each group of rows in --data separately."
    ),
    click.option("--all-models", is_flag=True, help="Fit the Solver model of every sheet."),
    click.option(
        "--workbooks",
        type=PATH_TYPE,
        metavar="DIRECTORY",
        help="In a batch, also write each fit's own workbook there.",
    ),
    add_worker_options,
)
BATCH_ONLY_OPTIONS = ("by", "all_models", "workbooks")


def pop_batch_options(books: Sequence[str], options: dict[str, Any]) -> dict[str, Any] | None:
    """Remove `BATCH_ONLY_OPTIONS` from `options`. Return them, or None for a single fit."""
    from sheetml.files.output_paths import is_glob_pattern

    batch_options = {name: options.pop(name) for name in BATCH_ONLY_OPTIONS}
    is_batch = len(books) > 1 or is_glob_pattern(books[0]) or any(batch_options.values())
    return batch_options if is_batch else None


def run_batch(books: Sequence[str], as_json: bool, **options: Any) -> tuple[int, Path | None]:
    """Fit and print a batch. Return the exit code, and the path of the table that was written."""
    try:
        with show_progress():
            result = api.fit_many(books, **options)
    except KeyboardInterrupt:
        click.echo("\nThe same command will resume from here.", err=True)
        raise
    print_result(result, as_json)
    if result.status == "failed":
        click.echo("Error: No fit has a result. Nothing was written.", err=True)
        return EXIT_FAILURE, result.output
    return get_exit_code(has_warnings=result.status != "optimal"), result.output
