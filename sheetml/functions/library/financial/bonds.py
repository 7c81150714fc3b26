"""Coupon bonds: dates, prices, yields and durations. Prices are per 100 of face value."""

from typing import NamedTuple

import numpy as np

from sheetml.autodiff import Numbers, require_domain
from sheetml.autodiff.rules.root_finding import find_rate_root
from sheetml.autodiff.rules.special import exprel
from sheetml.functions.calendar.day_counts import (
    CouponPeriod,
    DayCountBasis,
    count_days,
    count_period_days_360,
)
from sheetml.functions.calendar.serial_dates import Integers
from sheetml.functions.library.financial.annuities import compute_annuity_factor
from sheetml.functions.library.financial.presets import STRICT_NON_NEGATIVE, STRICT_POSITIVE
from sheetml.functions.parameters import Logical
from sheetml.functions.parameters.integers import make_dates
from sheetml.functions.parameters.presets import COUPON_FREQUENCY, DAY_COUNT_BASIS, STRICT_DATE
from sheetml.functions.registry import function
from sheetml.grid import Values

_DATES = STRICT_DATE, STRICT_DATE
_CONVENTIONS = COUPON_FREQUENCY, DAY_COUNT_BASIS


@function("COUPPCD", *_DATES, *_CONVENTIONS)
def couppcd(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Values:
    """Return the last coupon date on or before settlement."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return make_dates(period.start, period.is_valid)


@function("COUPNCD", *_DATES, *_CONVENTIONS)
def coupncd(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Values:
    """Return the next coupon date after settlement."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return make_dates(period.end, period.is_valid)


@function("COUPNUM", *_DATES, *_CONVENTIONS)
def coupnum(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Numbers:
    """Return the number of coupons payable between settlement and maturity."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return require_domain(period.is_valid, period.remaining_coupon_count)


@function("COUPDAYS", *_DATES, *_CONVENTIONS)
def coupdays(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Numbers:
    """Return the number of days in the coupon period that contains settlement."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return require_domain(period.is_valid, period.length)


@function("COUPDAYBS", *_DATES, *_CONVENTIONS)
def coupdaybs(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Numbers:
    """Return the number of days from the previous coupon date to settlement."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return require_domain(period.is_valid, period.accrued_days)


@function("COUPDAYSNC", *_DATES, *_CONVENTIONS)
def coupdaysnc(
    settlement: Integers, maturity: Integers, frequency: Integers, basis: Integers
) -> Numbers:
    """Return the number of days from settlement to the next coupon date."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    return require_domain(period.is_valid, period.remaining_days)


class BondCashFlows(NamedTuple):
    """The payments that a buyer receives, and the accrued interest owed to the seller.

    Times are in coupon periods, and yields are per coupon period.
    """

    time_to_first_coupon: Numbers
    first_coupon: Numbers
    later_coupon_count: Numbers
    later_coupon: Numbers
    redemption: Numbers
    accrued_interest: Numbers

    def compute_price(self, periodic_yield: Numbers) -> Numbers:
        """Compute the clean price, with compound discounting."""
        # Both are valued at the date of the first coupon.
        redemption_value = self.redemption * (1 + periodic_yield) ** -self.later_coupon_count
        annuity_factor = compute_annuity_factor(periodic_yield, -self.later_coupon_count)
        later_value = redemption_value - self.later_coupon * annuity_factor
        discount_factor = (1 + periodic_yield) ** -self.time_to_first_coupon
        return (self.first_coupon + later_value) * discount_factor - self.accrued_interest

    def solve_yield(self, price: Numbers) -> Numbers:
        """Invert `compute_price` by Newton's method, starting from the coupon rate."""
        guess = self.later_coupon / 100
        arguments = (argument[..., None] for argument in (guess, price, *self))
        return find_rate_root(_compute_price_residual, *arguments)[..., 0]

    def compute_simple_price(self, periodic_yield: Numbers) -> Numbers:
        """Compute the clean price with simple interest, the convention for the last period."""
        final_payment = self.first_coupon + self.redemption
        dirty_price = final_payment / (1 + periodic_yield * self.time_to_first_coupon)
        return dirty_price - self.accrued_interest

    def compute_simple_yield(self, price: Numbers) -> Numbers:
        final_payment = self.first_coupon + self.redemption
        return (final_payment / (price + self.accrued_interest) - 1) / self.time_to_first_coupon


def _compute_price_residual(periodic_yield: Numbers, price: Numbers, *fields: Numbers) -> Numbers:
    return BondCashFlows(*fields).compute_price(periodic_yield) - price


def _build_cash_flows(period: CouponPeriod, rate: Numbers, redemption: Numbers) -> BondCashFlows:
    accrued_fraction = require_domain(period.is_valid, period.accrued_days / period.length)
    coupon = rate * 100 / period.frequency
    return BondCashFlows(
        time_to_first_coupon=1 - accrued_fraction,
        first_coupon=coupon,
        later_coupon_count=period.remaining_coupon_count - 1.0,
        later_coupon=coupon,
        redemption=redemption,
        accrued_interest=coupon * accrued_fraction,
    )


@function(
    "PRICE", *_DATES, STRICT_NON_NEGATIVE, STRICT_NON_NEGATIVE, STRICT_POSITIVE, *_CONVENTIONS
)
def price_(
    settlement: Integers,
    maturity: Integers,
    rate: Numbers,
    annual_yield: Numbers,
    redemption: Numbers,
    frequency: Integers,
    basis: Integers,
) -> Numbers:
    """Return the price of a coupon bond."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    cash_flows = _build_cash_flows(period, rate, redemption)
    periodic_yield = annual_yield / frequency
    return np.where(
        cash_flows.later_coupon_count > 0,
        cash_flows.compute_price(periodic_yield),
        cash_flows.compute_simple_price(periodic_yield),
    )


@function("YIELD", *_DATES, STRICT_NON_NEGATIVE, STRICT_POSITIVE, STRICT_POSITIVE, *_CONVENTIONS)
def yield_(
    settlement: Integers,
    maturity: Integers,
    rate: Numbers,
    price: Numbers,
    redemption: Numbers,
    frequency: Integers,
    basis: Integers,
) -> Numbers:
    """Return the yield to maturity of a coupon bond."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    cash_flows = _build_cash_flows(period, rate, redemption)
    return frequency * np.where(
        cash_flows.later_coupon_count > 0,
        cash_flows.solve_yield(price),
        cash_flows.compute_simple_yield(price),
    )


@function("DURATION", *_DATES, STRICT_NON_NEGATIVE, STRICT_NON_NEGATIVE, *_CONVENTIONS)
def duration(
    settlement: Integers,
    maturity: Integers,
    coupon: Numbers,
    annual_yield: Numbers,
    frequency: Integers,
    basis: Integers,
) -> Numbers:
    """Return the Macaulay duration: the mean time to payment, weighted by present value."""
    period = CouponPeriod(settlement, maturity, frequency, basis)
    cash_flows = _build_cash_flows(period, coupon, 100.0)
    log_discount = -np.log1p(annual_yield / frequency)
    # Values and times are taken at the date of the first coupon.
    redemption_time = cash_flows.later_coupon_count
    coupon_count = redemption_time + 1
    total_log_discount = coupon_count * log_discount
    coupons_value = (
        cash_flows.later_coupon * coupon_count * exprel(total_log_discount) / exprel(log_discount)
    )
    # The coupons' mean time is the derivative of log(coupons_value) by `log_discount`.
    coupons_time = coupon_count * exprel(total_log_discount, 1) / exprel(total_log_discount)
    coupons_time = coupons_time - exprel(log_discount, 1) / exprel(log_discount)
    redemption_value = cash_flows.redemption * np.exp(redemption_time * log_discount)
    weighted_time = coupons_value * coupons_time + redemption_value * redemption_time
    mean_time = weighted_time / (coupons_value + redemption_value)
    return (cash_flows.time_to_first_coupon + mean_time) / frequency


@function("MDURATION", *_DATES, STRICT_NON_NEGATIVE, STRICT_NON_NEGATIVE, *_CONVENTIONS)
def mduration(
    settlement: Integers,
    maturity: Integers,
    coupon: Numbers,
    annual_yield: Numbers,
    frequency: Integers,
    basis: Integers,
) -> Numbers:
    """Return the modified duration: the relative fall in price per unit rise in yield."""
    macaulay_duration = duration(settlement, maturity, coupon, annual_yield, frequency, basis)
    return macaulay_duration / (1 + annual_yield / frequency)


@function(
    "ACCRINT",
    *[STRICT_DATE] * 3,
    STRICT_POSITIVE,
    STRICT_POSITIVE,
    *_CONVENTIONS,
    Logical(default=True),
)
def accrint(
    issue: Integers,
    first_interest: Integers,
    settlement: Integers,
    rate: Numbers,
    par: Numbers,
    frequency: Integers,
    basis: Integers,
    is_from_issue: Numbers,
) -> Numbers:
    """Return the accrued interest of a coupon bond."""
    # Excel counts days from the start of one reference period, even if the count is negative,
    # and adds the periods before it.
    reference_date = np.where(is_from_issue, np.maximum(settlement, first_interest), first_interest)
    reference = CouponPeriod(np.asarray(reference_date) - 1, first_interest, frequency, basis)
    earliest = CouponPeriod(issue - 1, first_interest, frequency, basis)
    regular = CouponPeriod(first_interest - 1, first_interest, frequency, basis)
    reference_days = count_days(np.maximum(issue, reference.start), settlement, basis)
    earliest_length = np.where(
        basis == DayCountBasis.US_30_360,
        count_period_days_360(earliest.start, earliest.end),
        earliest.length,
    )
    full_periods = earliest.remaining_coupon_count - reference.remaining_coupon_count - 1
    earliest_fraction = count_days(issue, earliest.end, basis) / earliest_length
    earlier_periods = full_periods * is_from_issue + earliest_fraction
    accrued_periods = reference_days / regular.length + np.where(
        issue < reference.start, earlier_periods, 0.0
    )
    return require_domain(issue < settlement, par * rate / frequency * accrued_periods)
