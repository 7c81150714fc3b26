"""Bonds whose first or last coupon period is longer or shorter than the others.

An odd period is measured in quasi-coupon periods: the regular periods that would cover it.
"""

from collections.abc import Callable

import numpy as np

from sheetml.autodiff import Numbers, require_domain
from sheetml.functions.calendar.day_counts import (
    CouponPeriod,
    DayCountBasis,
    count_days,
    count_period_days_360,
)
from sheetml.functions.calendar.serial_dates import Integers, add_months
from sheetml.functions.library.financial.bonds import BondCashFlows
from sheetml.functions.library.financial.presets import STRICT_NON_NEGATIVE, STRICT_POSITIVE
from sheetml.functions.parameters.presets import COUPON_FREQUENCY, DAY_COUNT_BASIS, STRICT_DATE
from sheetml.functions.registry import function


def _count_days_or_zero(start: Integers, end: Integers, basis: Integers) -> Integers:
    return np.where(start < end, count_days(start, end, basis), 0)


def _build_odd_first_cash_flows(
    dates: tuple[Integers, ...],
    rate: Numbers,
    redemption: Numbers,
    frequency: Integers,
    basis: Integers,
) -> BondCashFlows:
    settlement, maturity, issue, first_coupon = dates
    current = CouponPeriod(settlement, first_coupon, frequency, basis)
    regular = CouponPeriod(first_coupon, maturity, frequency, basis)
    is_on_schedule = regular.start == first_coupon
    is_valid = (issue < settlement) & current.is_valid & regular.is_valid & is_on_schedule
    issue_period = CouponPeriod(issue, first_coupon, frequency, basis)
    quasi_period_count = issue_period.remaining_coupon_count * is_valid

    # Step back from the first coupon to the issue. Both sums are in quasi-coupon periods.
    odd_length = accrued_length = 0.0
    end = first_coupon
    for index in range(quasi_period_count.max()):
        start = add_months(end, -12 // frequency)
        is_active = index < quasi_period_count
        period_days = np.where(basis == DayCountBasis.ACTUAL_ACTUAL, end - start, current.length)
        days_since_issue = _count_days_or_zero(issue, end, basis)
        covered_days = np.where(index < quasi_period_count - 1, period_days, days_since_issue)
        odd_length = odd_length + is_active * covered_days / period_days
        accrued_days = _count_days_or_zero(
            np.maximum(issue, start), np.minimum(settlement, end), basis
        )
        accrued_length = accrued_length + is_active * accrued_days / period_days
        end = start

    is_30_360 = (basis == DayCountBasis.US_30_360) | (basis == DayCountBasis.EUROPEAN_30_360)
    is_long_period = count_days(issue, first_coupon, basis) >= current.length
    remaining_days = np.where(
        is_30_360 & is_long_period,
        current.length - current.accrued_days,
        count_days(settlement, current.end, basis),
    )
    remaining_length = current.remaining_coupon_count - 1 + remaining_days / current.length
    coupon = 100 * rate / frequency
    return BondCashFlows(
        time_to_first_coupon=require_domain(is_valid, remaining_length),
        first_coupon=coupon * odd_length,
        later_coupon_count=regular.remaining_coupon_count * 1.0,
        later_coupon=coupon,
        redemption=redemption,
        accrued_interest=coupon * accrued_length,
    )


def _build_odd_last_cash_flows(
    dates: tuple[Integers, ...],
    rate: Numbers,
    redemption: Numbers,
    frequency: Integers,
    basis: Integers,
) -> BondCashFlows:
    settlement, maturity, last_interest = dates
    is_valid = (last_interest < settlement) & (settlement < maturity)
    last_period = CouponPeriod(last_interest, maturity, frequency, basis)
    quasi_period_count = last_period.remaining_coupon_count * is_valid

    def count_period_days(start: Integers, end: Integers) -> Integers:
        return np.where(
            basis == DayCountBasis.US_30_360,
            count_period_days_360(start, end),
            count_days(start, end, basis),
        )

    # Step forward from the last coupon to maturity. The sums are in quasi-coupon periods.
    odd_length = accrued_length = remaining_length = 0.0
    start = last_interest
    for index in range(quasi_period_count.max()):
        end = add_months(start, 12 // frequency)
        day_weight = (index < quasi_period_count) / count_period_days(start, end)
        covered_end = np.where(index < quasi_period_count - 1, end, maturity)
        covered_days = count_period_days(start, covered_end)
        odd_length = odd_length + day_weight * covered_days
        accrued_days = np.where(
            end < settlement, covered_days, _count_days_or_zero(start, settlement, basis)
        )
        accrued_length = accrued_length + day_weight * accrued_days
        remaining_days = _count_days_or_zero(
            np.maximum(settlement, start), np.minimum(maturity, end), basis
        )
        remaining_length = remaining_length + day_weight * remaining_days
        start = end

    coupon = 100 * rate / frequency
    return BondCashFlows(
        time_to_first_coupon=require_domain(is_valid, remaining_length),
        first_coupon=coupon * odd_length,
        later_coupon_count=0,
        later_coupon=coupon,
        redemption=redemption,
        accrued_interest=coupon * accrued_length,
    )


def _declare_price_and_yield(
    prefix: str,
    period_name: str,
    date_count: int,
    build_cash_flows: Callable[..., BondCashFlows],
    uses_simple_interest: bool,
) -> None:
    """Declare `prefix` + PRICE and `prefix` + YIELD, which begin with `date_count` dates."""

    def price_(*arguments: Numbers) -> Numbers:
        rate, annual_yield, redemption, frequency, basis = arguments[date_count:]
        cash_flows = build_cash_flows(arguments[:date_count], rate, redemption, frequency, basis)
        if uses_simple_interest:
            return cash_flows.compute_simple_price(annual_yield / frequency)
        return cash_flows.compute_price(annual_yield / frequency)

    def yield_(*arguments: Numbers) -> Numbers:
        rate, price, redemption, frequency, basis = arguments[date_count:]
        cash_flows = build_cash_flows(arguments[:date_count], rate, redemption, frequency, basis)
        if uses_simple_interest:
            return cash_flows.compute_simple_yield(price) * frequency
        return cash_flows.solve_yield(price) * frequency

    for quantity, body, yield_or_price in (
        ("price", price_, STRICT_NON_NEGATIVE),
        ("yield", yield_, STRICT_POSITIVE),
    ):
        body.__doc__ = f"Return the {quantity} of a bond with an odd {period_name} period."
        function(
            prefix + quantity.upper(),
            *[STRICT_DATE] * date_count,
            STRICT_NON_NEGATIVE,
            yield_or_price,
            STRICT_POSITIVE,
            COUPON_FREQUENCY,
            DAY_COUNT_BASIS,
        )(body)


_declare_price_and_yield(
    "ODDF", "first", 4, _build_odd_first_cash_flows, uses_simple_interest=False
)
_declare_price_and_yield("ODDL", "last", 3, _build_odd_last_cash_flows, uses_simple_interest=True)
