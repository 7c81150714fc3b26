"""Depreciation of an asset from its cost to its salvage value."""

import numpy as np

from sheetml.autodiff import (
    Numbers,
    Tracer,
    concretize_if_literal,
    get_primal_value,
    require_domain,
)
from sheetml.functions.calendar.day_counts import (
    DayCountBasis,
    compute_year_length,
    count_days,
    is_february_end,
)
from sheetml.functions.calendar.serial_dates import Integers, split_month_and_day
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.rounding import round_to_digits
from sheetml.functions.library.financial.presets import STRICT_NON_NEGATIVE, STRICT_POSITIVE
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Integer, Logical, Number
from sheetml.functions.parameters.presets import NON_NEGATIVE, POSITIVE, STRICT_DATE
from sheetml.functions.registry import function
from sheetml.grid import Values

# Limits the loops over periods to a century of days.
_MAX_PERIODS = 36_525


@function("SLN", Number(), Number(), Number())
def sln(cost: Numbers, salvage: Numbers, life: Numbers) -> Values:
    """Return the straight-line depreciation for one period."""
    return divide(cost - salvage, life)


@function("SYD", Number(), NON_NEGATIVE, POSITIVE, POSITIVE)
def syd(cost: Numbers, salvage: Numbers, life: Numbers, period: Numbers) -> Numbers:
    """Return the sum-of-years'-digits depreciation for one period."""
    depreciation = (cost - salvage) * (life - period + 1) * 2 / (life * (life + 1))
    return require_domain(period <= life, depreciation)


@function(
    "DB",
    NON_NEGATIVE,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE,
    Number(is_integer=True, at_least=1, at_most=12, default=12.0),
)
def db(cost: Numbers, salvage: Numbers, life: Numbers, period: Numbers, months: Numbers) -> Numbers:
    """Return the fixed-declining-balance depreciation for one year.

    `months` is the length of the first year.
    """
    # Excel rounds the rate to three decimals.
    rate = np.floor((1 - (salvage / cost) ** (1 / life)) * 1000 + 0.5) / 1000
    first_depreciation = cost * rate * months / 12
    year = np.floor(period)
    year_fraction = np.where(year > life, (12 - months) / 12, 1.0)
    book_value = (cost - first_depreciation) * (1 - rate) ** (year - 2)
    depreciation = np.where(year > 1, book_value * rate * year_fraction, first_depreciation)
    return require_domain(period <= life + 1, np.where(cost == 0, 0.0, depreciation))


def _compute_declining_balance(book_value: Numbers, salvage: Numbers, rate: Numbers) -> Numbers:
    depreciation = np.minimum(book_value * rate, book_value - salvage)
    return np.maximum(depreciation, 0.0)


@function("DDB", NON_NEGATIVE, NON_NEGATIVE, POSITIVE, POSITIVE, Number(above=0, default=2.0))
def ddb(
    cost: Numbers, salvage: Numbers, life: Numbers, period: Numbers, factor: Numbers
) -> Numbers:
    """Return the declining-balance depreciation for one period, by default at double rate."""
    rate = np.minimum(factor / life, 1.0)
    book_value = cost * (1 - rate) ** np.maximum(period - 1, 0.0)
    return require_domain(period <= life, _compute_declining_balance(book_value, salvage, rate))


@function(
    "VDB",
    NON_NEGATIVE,
    Number(),
    POSITIVE,
    NON_NEGATIVE,
    NON_NEGATIVE,
    Number(at_least=0, default=2.0),
    Logical(default=False),
)
def vdb(
    cost: Numbers,
    salvage: Numbers,
    life: Numbers,
    start_period: Numbers,
    end_period: Numbers,
    factor: Numbers,
    no_switch: Numbers,
) -> Numbers:
    """Return declining-balance depreciation over an interval, or straight-line once larger."""
    is_valid = (start_period <= end_period) & (end_period <= life)
    valid_end = end_period if isinstance(is_valid, Tracer) else end_period * is_valid
    period_count = int(np.nanmax(np.ceil(valid_end), initial=0))
    if period_count > _MAX_PERIODS:
        raise UnsupportedError(f"VDB over more than {_MAX_PERIODS:,} periods")
    if np.any(get_primal_value(concretize_if_literal(is_valid & (salvage > cost)))):
        raise UnsupportedError("VDB with a salvage value above the cost")
    book_value = cost
    total = 0.0
    # Periods are aligned with `start_period`, after an initial stub. A stub of half a year
    # reproduces the MACRS tables.
    stub = start_period - np.floor(start_period)
    for index in range(period_count + 1):
        start = np.maximum(stub + index - 1, 0.0)
        end = stub + index
        declining_balance = _compute_declining_balance(book_value, salvage, factor / life)
        straight_line = (book_value - salvage) / np.where(start < life, life - start, 1.0)
        per_period = np.where(
            no_switch, declining_balance, np.maximum(declining_balance, straight_line)
        )
        overlap = np.maximum(np.minimum(end, end_period) - np.maximum(start, start_period), 0.0)
        total = total + per_period * overlap
        book_value = book_value - per_period * (end - start)
    return require_domain(is_valid & (salvage <= cost), total)


_FRENCH_PARAMETERS = (
    STRICT_POSITIVE,
    STRICT_DATE,
    STRICT_DATE,
    STRICT_NON_NEGATIVE,
    STRICT_NON_NEGATIVE,
    STRICT_POSITIVE,
    # Every `DayCountBasis` but actual/360.
    Integer(is_strict=True, choices=(0, 1, 3, 4), default=0.0),
)


def _compute_stub_years(
    date_purchased: Integers, first_period: Integers, basis: Integers
) -> Numbers:
    """Compute period 0's length in years. Actual day counts take 29 February as the 28th."""
    is_actual = (basis == DayCountBasis.ACTUAL_ACTUAL) | (basis == DayCountBasis.ACTUAL_365)
    start, end = (
        day - is_actual * is_february_end(day) * (split_month_and_day(day)[1] == 29)
        for day in (date_purchased, first_period)
    )
    return count_days(start, end, basis) / compute_year_length(
        date_purchased, date_purchased, basis
    )


@function("AMORLINC", *_FRENCH_PARAMETERS)
def amorlinc(
    cost: Numbers,
    date_purchased: Integers,
    first_period: Integers,
    salvage: Numbers,
    period: Numbers,
    rate: Numbers,
    basis: Integers,
) -> Numbers:
    """Return French straight-line depreciation, with period 0 prorated from the purchase."""
    stub_years = _compute_stub_years(date_purchased, first_period, basis)
    first_depreciation = cost * rate * np.where(stub_years == 0, 1.0, stub_years)
    accumulated = first_depreciation + np.maximum(np.floor(period) - 1, 0) * cost * rate
    remaining = cost - salvage - np.where(period > 0, accumulated, 0.0)
    scheduled = np.where(period > 0, cost * rate, first_depreciation)
    is_valid = (date_purchased <= first_period) & (salvage <= cost)
    return require_domain(is_valid, np.clip(remaining, 0.0, scheduled))


@function("AMORDEGRC", *_FRENCH_PARAMETERS)
def amordegrc(
    cost: Numbers,
    date_purchased: Integers,
    first_period: Integers,
    salvage: Numbers,
    period: Numbers,
    rate: Numbers,
    basis: Integers,
) -> Numbers:
    """Return French declining-balance depreciation, rounded to an integer.

    The last two periods each depreciate half of the balance that remains before them.
    """
    life = np.ceil(1 / rate)
    is_valid = (date_purchased <= first_period) & (salvage <= cost) & (life > 2)
    # The depreciation coefficient depends on the asset's life.
    declining_rate = rate * np.where(life <= 4, 1.5, np.where(life <= 6, 2.0, 2.5))
    depreciation = round_to_digits(
        amorlinc(cost, date_purchased, first_period, salvage, 0, declining_rate, basis), 0.0
    )
    # Without a stub, period 0 is the first year of the life.
    penultimate_period = life - 2 - (_compute_stub_years(date_purchased, first_period, basis) == 0)
    last_period = int(np.nanmax(np.minimum(period, life), initial=0))
    if last_period > _MAX_PERIODS:
        raise UnsupportedError(f"AMORDEGRC over more than {_MAX_PERIODS:,} periods")
    result = np.where(period == 0, depreciation, 0.0)
    book_value = cost - depreciation
    for index in range(1, last_period + 1):
        closing_rate = np.where(index == penultimate_period, 0.5, 1.0)
        period_rate = np.where(index < penultimate_period, declining_rate, closing_rate)
        depreciation = np.where(book_value < salvage, 0.0, book_value * period_rate)
        result = np.where(np.floor(period) == index, round_to_digits(depreciation, 0.0), result)
        book_value = book_value - depreciation
    return require_domain(is_valid, result)
