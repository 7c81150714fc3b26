"""The arguments and options that several commands take."""

from collections.abc import Callable
from typing import Any

import click

type CommandDecorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# The API calls check paths themselves, and give more specific errors than click.
PATH_TYPE = click.Path(readable=False)

book_argument = click.argument("book", type=PATH_TYPE)
in_place_option = click.option(
    "--in-place", is_flag=True, help="Write the result into BOOK itself."
)
sheet_option = click.option(
    "--sheet", metavar="NAME", help="The sheet of the Solver model, and of cells that name none."
)
set_option = click.option(
    "--set", multiple=True, metavar="CELL=VALUE", help="Set a cell or range to a value first."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The seed for random functions, restarts and searches.  [default: 0]",
)
time_limit_option = click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Stop the fit after this time, and keep the best point found.",
)
encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    help="The text encoding of the data file, such as cp1252 or cp874.",
)


def combine_options(*options: CommandDecorator) -> CommandDecorator:
    """Combine `options` into one decorator, which lists them in this order in --help."""

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options
