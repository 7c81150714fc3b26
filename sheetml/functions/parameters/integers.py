"""Parameters for discrete arguments, which have no derivative: codes, positions and dates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sheetml.autodiff import Numbers, Tracer, require_domain
from sheetml.functions.calendar.serial_dates import (
    MAX_SERIAL_DAY,
    SECONDS_PER_DAY,
    Integers,
    get_epoch,
)
from sheetml.functions.coercion import to_numbers
from sheetml.functions.parameters.scalars import Number
from sheetml.functions.results import ErrorKinds, mask_to_errors, merge_errors, to_values
from sheetml.grid import Kind, Values

_MAX_SAFE_INTEGER = 2.0**53
# Some of Excel's functions treat a number this close to an integer as that integer.
INTEGER_TOLERANCE = 2.0**-22
_HALF_SECOND_IN_DAYS = 0.5 / SECONDS_PER_DAY


def add_integer_tolerance(x: Numbers) -> Numbers:
    """Move `x` away from zero, so that truncation rounds a near-integer to that integer."""
    return x + INTEGER_TOLERANCE * np.sign(x)


@dataclass(frozen=True, kw_only=True)
class Integer(Number):
    """Passes an int64 array of truncated numbers. One outside any `choices` is `domain_error`.

    With `has_tolerance`, a number within `INTEGER_TOLERANCE` of an integer is rounded to it.
    """

    is_integer: bool = True
    choices: tuple[int, ...] = ()
    has_tolerance: bool = False

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        if self.has_tolerance:
            argument = argument.with_numbers(add_integer_tolerance(argument.numbers))
        if isinstance(argument.numbers, Tracer):
            # Concretizing after truncation keeps the tape valid while the integer part is the same.
            argument = argument.with_numbers(np.asarray(np.trunc(argument.numbers)))
        numbers, errors = super().prepare(argument)
        if self.choices and not (is_valid := np.isin(numbers, self.choices)).all():
            errors = merge_errors([errors, mask_to_errors(~is_valid, self.domain_error)])
            numbers = np.where(is_valid, numbers, self.choices[0])
        return numbers.clip(-_MAX_SAFE_INTEGER, _MAX_SAFE_INTEGER).astype(np.int64), errors


@dataclass(frozen=True, kw_only=True)
class Date(Integer):
    """Passes an array of serial days in the 1900 system, whichever system the workbook uses.

    With `rounds_to_second`, a day's last half second belongs to the next, as in a number format.
    """

    rounds_to_second: bool = False

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        timestamps, coercion_errors = to_numbers(argument)
        floored = np.floor(timestamps + (_HALF_SECOND_IN_DAYS if self.rounds_to_second else 0.0))
        # Text has been parsed, but `is_strict` still has to see the booleans.
        kinds = None if argument.kinds is None else argument.kinds * (argument.kinds != Kind.TEXT)
        serials, integer_errors = super().prepare(Values(floored, kinds))
        errors = merge_errors([coercion_errors, integer_errors])
        days = serials + get_epoch()
        is_out_of_range = (serials < 0) | (days > MAX_SERIAL_DAY)
        if is_out_of_range.any():
            errors = merge_errors([errors, mask_to_errors(is_out_of_range, Kind.NUM)])
            days = np.where(is_out_of_range, get_epoch(), days)
        return days, errors


def make_dates(days: Integers, is_valid: Numbers = True) -> Values:
    """Convert `days` to the workbook's date system; #NUM! outside its range or `is_valid`."""
    epoch = get_epoch()
    return to_values(
        require_domain(is_valid & (days >= epoch) & (days <= MAX_SERIAL_DAY), days - epoch)
    )
