import click
import pytest

from sheetml.cli import run
from sheetml.cli.group import command_group

SINGLE_VALUED_OPTIONS = [
    (name, option.opts[0], option.opts[-1])
    for name, command in command_group.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.multiple and not option.is_flag
]


def test_every_repeated_single_valued_option_is_a_usage_error(capsys):
    assert len(SINGLE_VALUED_OPTIONS) > 40
    for command, first_flag, last_flag in SINGLE_VALUED_OPTIONS:
        assert run([command, first_flag, "2", "book.xlsx", f"{last_flag}=3"]) == 2
        assert f"{last_flag} takes one value, but was given 2 times" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new linear a.csv --standardize --no-standardize", "only one of --standardize and"),
        ("new linear a.csv --column time=A --column Time=B", "gives Time two values, A and B"),
        ("calc a.xlsx --set B2=1 --set b2=2", "--set gives b2 two values"),
        ("fit a.xlsx --reach A1=1 --minimize A2", "only one of --maximize"),
        ("fit a.xlsx --unknown", "No such option"),
    ],
)
def test_conflicting_options_are_a_usage_error(capsys, arguments, message):
    assert run(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_repeated_flag_and_repeatable_options_reach_the_command(capsys):
    arguments = "calc absent.xlsx --json --json --get A1 --get A1 --set A1=1 --set A2=2"
    assert run(arguments.split()) == 1
    assert "absent.xlsx" in capsys.readouterr().err
