"""The `sheetml` command group. Commands import their API calls late, so that --help is fast."""

import click

from sheetml.cli import audit_commands, template_commands, what_if_commands
from sheetml.cli.calc_command import calc
from sheetml.cli.fit_command import fit
from sheetml.cli.repeated_options import StrictGroup
from sheetml.version import VERSION


@click.group(
    "sheetml",
    cls=StrictGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, message="sheetml %(version)s")
def command_group() -> None:
    """Calculate and fit the models in Excel workbooks, from their own formulas.

    \b
    Examples:
      sheetml fit model.xlsx
      sheetml calc model.xlsx --set B2=0.5 --get L2
    """


for command in (
    calc,
    fit,
    *template_commands.COMMANDS,
    *audit_commands.COMMANDS,
    *what_if_commands.COMMANDS,
):
    command_group.add_command(command)
