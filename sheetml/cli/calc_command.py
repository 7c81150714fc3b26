"""The `calc` command."""

from typing import Any

import click

import sheetml as api
from sheetml.cli.common_options import (
    PATH_TYPE,
    book_argument,
    in_place_option,
    json_option,
    seed_option,
    set_option,
    sheet_option,
)
from sheetml.cli.output import get_exit_code, print_result
from sheetml.cli.progress import show_progress


@click.command()
@book_argument
@click.option("-o", "--output", type=PATH_TYPE, help="The workbook to write.")
@in_place_option
@sheet_option
@set_option
@click.option("--get", multiple=True, metavar="RANGE", help="Print the values of these cells.")
@seed_option
@json_option
def calc(book: str, as_json: bool, **options: Any) -> int:
    """Calculate every formula, and print or write the results.

    \b
    Examples:
      sheetml calc model.xlsx --set B2=0.5 --get L2 --get B2:G2
      sheetml calc model.xlsx --set "'My sheet'!C4=12%" -o changed.xlsx
    """
    with show_progress():
        result = api.calc(book, **options)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.not_calculated))
