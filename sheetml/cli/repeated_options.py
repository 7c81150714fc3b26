"""Reject a repeated option, of which click would silently keep only the last value."""

from collections import Counter

import click


class StrictGroup(click.Group):
    """Checks the arguments of every subcommand, however that was declared."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            # Resilient parsing leaves other usage errors for the command itself to report.
            context = click.Context(command, ctx, name, resilient_parsing=True)
            _check_repetition(context, arguments)
        return name, command, arguments


def _check_repetition(context: click.Context, arguments: list[str]) -> None:
    """Raise UsageError if `arguments` gives an option conflicting values."""
    values, _, occurrences = context.command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(occurrences).items():
        if count == 1 or not isinstance(option, click.Option):
            continue
        flags = [*option.opts, *option.secondary_opts]
        if option.multiple:
            if "=" in (option.metavar or ""):
                _check_keys(context, flags[-1], values[option.name])
        elif option.secondary_opts:
            if all(flag in arguments for flag in flags):
                raise click.UsageError(f"Give only one of {' and '.join(flags)}.", context)
        elif not option.is_flag:
            message = f"{flags[-1]} takes one value, but was given {count} times. Give it once."
            raise click.UsageError(message, context)


def _check_keys(context: click.Context, flag: str, entries: list[str]) -> None:
    """Raise UsageError if the `KEY=VALUE` `entries` of `flag` give one key two values."""
    first_values: dict[str, str] = {}
    for entry in entries:
        key, _, value = entry.partition("=")
        # A quoted sheet name or a table column may contain "=". The API call compares such cells.
        if key.startswith("'") or "[" in key:
            continue
        first_value = first_values.setdefault(key.strip().casefold(), value)
        if first_value != value:
            raise click.UsageError(
                f"{flag} gives {key} two values, {first_value} and {value}. Give it one.", context
            )
