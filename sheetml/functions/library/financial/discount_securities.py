"""Securities with a single payment at maturity: discount paper and Treasury bills."""

from typing import NamedTuple

import numpy as np

from sheetml.autodiff import Numbers, require_domain
from sheetml.functions.calendar.day_counts import (
    compute_year_fraction,
    compute_year_length,
    count_days,
)
from sheetml.functions.calendar.serial_dates import Integers, add_months
from sheetml.functions.library.financial.presets import STRICT_NON_NEGATIVE, STRICT_POSITIVE
from sheetml.functions.parameters.presets import DAY_COUNT_BASIS, STRICT_DATE
from sheetml.functions.registry import function

_DISCOUNT_PARAMETERS = STRICT_DATE, STRICT_DATE, STRICT_POSITIVE, STRICT_POSITIVE, DAY_COUNT_BASIS
_HALF_YEAR_DAYS = 182


def _compute_term_years(start: Integers, end: Integers, basis: Integers) -> Numbers:
    return require_domain(start < end, compute_year_fraction(start, end, basis))


@function("ACCRINTM", *_DISCOUNT_PARAMETERS)
def accrintm(
    issue: Integers, settlement: Integers, rate: Numbers, par: Numbers, basis: Integers
) -> Numbers:
    """Return the accrued interest of a security that pays interest at maturity."""
    return par * rate * _compute_term_years(issue, settlement, basis)


@function("DISC", *_DISCOUNT_PARAMETERS)
def disc(
    settlement: Integers, maturity: Integers, price: Numbers, redemption: Numbers, basis: Integers
) -> Numbers:
    """Return the discount rate of a security."""
    return (1 - price / redemption) / _compute_term_years(settlement, maturity, basis)


@function("INTRATE YIELDDISC", *_DISCOUNT_PARAMETERS)
def intrate(
    settlement: Integers, maturity: Integers, price: Numbers, redemption: Numbers, basis: Integers
) -> Numbers:
    """Return the simple annual yield of a discounted security."""
    return (redemption / price - 1) / _compute_term_years(settlement, maturity, basis)


@function("PRICEDISC", *_DISCOUNT_PARAMETERS)
def pricedisc(
    settlement: Integers,
    maturity: Integers,
    discount: Numbers,
    redemption: Numbers,
    basis: Integers,
) -> Numbers:
    """Return the price of a discounted security."""
    return redemption * (1 - discount * _compute_term_years(settlement, maturity, basis))


@function("RECEIVED", *_DISCOUNT_PARAMETERS)
def received(
    settlement: Integers,
    maturity: Integers,
    investment: Numbers,
    discount: Numbers,
    basis: Integers,
) -> Numbers:
    """Return the amount received at maturity for an investment in a discounted security."""
    discount_factor = pricedisc(settlement, maturity, discount, 1.0, basis)
    return require_domain(discount_factor > 0, investment / discount_factor)


class _MaturityPayment(NamedTuple):
    """Amounts are per 100 of face value."""

    amount: Numbers
    accrued_interest: Numbers
    remaining_years: Numbers


def _compute_maturity_payment(
    settlement: Integers, maturity: Integers, issue: Integers, rate: Numbers, basis: Integers
) -> _MaturityPayment:
    is_valid = (issue < settlement) & (settlement < maturity)
    year_length = require_domain(is_valid, compute_year_length(issue, settlement, basis))
    total_years = count_days(issue, maturity, basis) / year_length
    accrued_years = count_days(issue, settlement, basis) / year_length
    return _MaturityPayment(
        amount=100 * (1 + rate * total_years),
        accrued_interest=100 * rate * accrued_years,
        remaining_years=total_years - accrued_years,
    )


@function("PRICEMAT", *[STRICT_DATE] * 3, STRICT_NON_NEGATIVE, STRICT_NON_NEGATIVE, DAY_COUNT_BASIS)
def pricemat(
    settlement: Integers,
    maturity: Integers,
    issue: Integers,
    rate: Numbers,
    annual_yield: Numbers,
    basis: Integers,
) -> Numbers:
    """Return the price of a security that pays interest at maturity."""
    payment = _compute_maturity_payment(settlement, maturity, issue, rate, basis)
    return payment.amount / (1 + annual_yield * payment.remaining_years) - payment.accrued_interest


@function("YIELDMAT", *[STRICT_DATE] * 3, STRICT_NON_NEGATIVE, STRICT_POSITIVE, DAY_COUNT_BASIS)
def yieldmat(
    settlement: Integers,
    maturity: Integers,
    issue: Integers,
    rate: Numbers,
    price: Numbers,
    basis: Integers,
) -> Numbers:
    """Return the annual yield of a security that pays interest at maturity."""
    payment = _compute_maturity_payment(settlement, maturity, issue, rate, basis)
    return (payment.amount / (price + payment.accrued_interest) - 1) / payment.remaining_years


def _count_bill_days(settlement: Integers, maturity: Integers) -> Numbers:
    is_valid = (settlement < maturity) & (maturity <= add_months(settlement, 12))
    return require_domain(is_valid, maturity - settlement)


@function("TBILLPRICE", STRICT_DATE, STRICT_DATE, STRICT_POSITIVE)
def tbillprice(settlement: Integers, maturity: Integers, discount: Numbers) -> Numbers:
    """Return the price of a Treasury bill."""
    price = 100 * (1 - discount * _count_bill_days(settlement, maturity) / 360)
    return require_domain(price > 0, price)


@function("TBILLYIELD", STRICT_DATE, STRICT_DATE, STRICT_POSITIVE)
def tbillyield(settlement: Integers, maturity: Integers, price: Numbers) -> Numbers:
    """Return the yield of a Treasury bill."""
    return (100 / price - 1) * 360 / _count_bill_days(settlement, maturity)


@function("TBILLEQ", STRICT_DATE, STRICT_DATE, STRICT_POSITIVE)
def tbilleq(settlement: Integers, maturity: Integers, discount: Numbers) -> Numbers:
    """Return the bond-equivalent yield of a Treasury bill."""
    days = maturity - settlement
    total_return = 100 / tbillprice(settlement, maturity, discount) - 1
    years = days / np.maximum(days, 365)
    # Beyond half a year the bond would have paid a coupon. Its reinvestment makes the equation
    # for the yield quadratic.
    discriminant = years**2 + (2 * years - 1) * total_return
    compound_yield = 2 * total_return / (years + np.sqrt(discriminant))
    return np.where(days > _HALF_YEAR_DAYS, compound_yield, total_return / years)
