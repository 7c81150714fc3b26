"""Net present value and internal rate of return of irregular cash flows.

Cash flows lie along a fifth axis, since a rate may itself be an array. If all cells of a block
share one rate, long expanding or sliding ranges are evaluated as `FlattenedRanges` instead.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sheetml.autodiff import (
    Numbers,
    Tracer,
    concretize_if_literal,
    get_primal_value,
    require_domain,
)
from sheetml.autodiff.rules.root_finding import find_rate_root
from sheetml.functions.calendar.serial_dates import get_epoch
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.aggregate_inputs import Sample
from sheetml.functions.kernels.flattened_ranges import (
    FlattenedRanges,
    flatten_if_overlapping,
    flatten_ranges,
)
from sheetml.functions.library.financial.presets import STRICT_POSITIVE
from sheetml.functions.parameters import (
    ArrayArgument,
    ArrayEvaluatedRange,
    Date,
    EvaluationMode,
    Flattened,
    Number,
    RawArgument,
    Variadic,
)
from sheetml.functions.ranges import FormulaValue, Range
from sheetml.functions.registry import function
from sheetml.functions.results import (
    ErrorKinds,
    apply_errors,
    check_size,
    find_first_array_error,
    make_error,
    merge_errors,
    set_error_where,
    to_values,
)
from sheetml.grid import Kind, Values

_DAYS_PER_YEAR = 365


class _PeriodicCashFlows(Flattened):
    """Cash flows one period apart. A cell without a number is skipped and takes no period."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY


@dataclass(frozen=True, kw_only=True)
class _NumericSeries(ArrayArgument):
    """An array's numbers along a fifth axis.

    Text and booleans give the error `type_error`, and so do blanks unless `accepts_blanks`.
    """

    accepts_blanks: bool = True
    type_error: int = Kind.VALUE
    is_dates: bool = False

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        values, _ = super().prepare(argument)
        values = values.reshape(*values.shape[:2], 1, -1)
        max_kind = Kind.BLANK if self.accepts_blanks else Kind.NUMBER
        numbers = values.numbers
        element_errors = (values.dense_kinds > max_kind) * np.uint8(self.type_error)
        if self.is_dates:
            numbers, date_errors = Date().prepare(values)
            element_errors = merge_errors([element_errors, date_errors])
        errors = map(find_first_array_error, (values, Values(numbers, element_errors)))
        return numbers[:, :, :, None], merge_errors(errors)


def _get_flows_and_periods(sample: Sample, *rates: Numbers) -> tuple[Numbers, Numbers]:
    """Return the cash flows and their zero-based periods, along a fifth axis."""
    flows, is_counted = sample.flatten()
    _check_broadcast_size(flows, *rates)
    periods = np.maximum(is_counted.cumsum(axis=3) - 1.0, 0)
    return flows[:, :, :, None], periods[:, :, :, None]


def _get_flattened_flows_and_periods(
    sample: Sample, ranges: FlattenedRanges
) -> tuple[Numbers, Numbers]:
    """Return 1-D cash flows and periods. A cell without a number has the next flow's period."""
    flows, is_counted = sample.get_flattened_numbers(ranges)
    return flows, (is_counted.cumsum() - is_counted) * 1.0


def _check_broadcast_size(flows: Numbers, *arguments: Numbers) -> None:
    shapes = (argument.shape for argument in arguments)
    check_size((*np.broadcast_shapes((*flows.shape[:2], 1, 1), *shapes), flows.shape[-1]))


def _compute_present_value(rate: Numbers, flows: Numbers, times: Numbers) -> Numbers:
    return np.sum(flows * (1 + rate) ** -times, axis=-1, keepdims=True)


def _solve_rate_of_return(guess: Numbers, flows: Numbers, times: Numbers) -> Numbers:
    has_sign_change = np.any(flows > 0, axis=-1) & np.any(flows < 0, axis=-1)
    rate = find_rate_root(_compute_present_value, guess[..., None], flows, times)[..., 0]
    return require_domain(has_sign_change, rate)


def _is_uniform_rate(rate: Numbers) -> bool:
    return bool(rate.size == 1 and get_primal_value(concretize_if_literal(rate > -1)) == 1)


def _compute_window_present_values(
    ranges: FlattenedRanges, rate: Numbers, flows: Numbers, times: Numbers
) -> Numbers:
    """Discount each cell's window of `flows` to the window's first time, at a uniform `rate`."""

    def merge_windows(earlier: Numbers, later: Numbers) -> Numbers:
        # Both have shape (n, 2): a present value, and the time at which it is valued.
        discount_factor = (1 + rate.reshape(1)) ** (earlier[:, 1] - later[:, 1])
        return np.stack([earlier[:, 0] + later[:, 0] * discount_factor, earlier[:, 1]], axis=1)

    return ranges.fold_records(merge_windows, flows, times)


@function("NPV", Number(), Variadic())
def npv(rate: Numbers, values: Sample) -> Values:
    """Return the net present value of cash flows at the ends of successive periods."""
    if _is_uniform_rate(rate) and (ranges := values.flattened_ranges):
        flows, periods = _get_flattened_flows_and_periods(values, ranges)
        present_value = _compute_window_present_values(ranges, rate, flows, periods) / (1 + rate)
    else:
        flows, periods = _get_flows_and_periods(values, rate)
        present_value = _compute_present_value(rate[..., None], flows, periods + 1)[..., 0]
    return set_error_where(rate == -1, Kind.DIV0, present_value)


@function("IRR", _PeriodicCashFlows(), Number(above=-1, domain_error=Kind.VALUE, default=0.1))
def irr(values: Sample, guess: Numbers) -> Numbers:
    """Return the internal rate of return of periodic cash flows."""
    return _solve_rate_of_return(guess, *_get_flows_and_periods(values, guess))


@function("MIRR", _PeriodicCashFlows(), Number(), Number())
def mirr(values: Sample, finance_rate: Numbers, reinvest_rate: Numbers) -> Values:
    """Return the modified internal rate of return, given finance and reinvestment rates."""
    last_period = np.maximum(values.count() - 1, 0)
    has_uniform_rates = _is_uniform_rate(finance_rate) and _is_uniform_rate(reinvest_rate)
    # Outflows are valued at period 0, and inflows at `last_period`.
    if has_uniform_rates and (ranges := values.flattened_ranges):
        flows, periods = _get_flattened_flows_and_periods(values, ranges)
        outflows = _compute_window_present_values(
            ranges, finance_rate, np.minimum(flows, 0), periods
        )
        inflows = _compute_window_present_values(
            ranges, reinvest_rate, np.maximum(flows, 0), periods
        )
        inflows = inflows * (1 + reinvest_rate) ** last_period
    else:
        flows, periods = _get_flows_and_periods(values, finance_rate, reinvest_rate)
        outflows = _compute_present_value(
            finance_rate[..., None], np.minimum(flows, 0), np.where(flows < 0, periods, 0.0)
        )[..., 0]
        inflows = _compute_present_value(
            reinvest_rate[..., None], np.maximum(flows, 0), periods - last_period[..., None]
        )[..., 0]
    is_undefined = (outflows == 0) | (last_period == 0)
    return set_error_where(is_undefined, Kind.DIV0, (inflows / -outflows) ** (1 / last_period) - 1)


def _compute_elapsed_years(days: Numbers) -> Numbers:
    """Compute the years since the first of `days`; NaN for an earlier date."""
    return require_domain(days >= days[..., :1], (days - days[..., :1]) / _DAYS_PER_YEAR)


_XNPV_VALUES = _NumericSeries(accepts_blanks=False, type_error=Kind.NUM)
_XNPV_DATES = _NumericSeries(accepts_blanks=False, type_error=Kind.NUM, is_dates=True)


@function("XNPV", STRICT_POSITIVE, RawArgument(), RawArgument())
def xnpv(rate: Numbers, values: FormulaValue, dates: FormulaValue) -> Values:
    """Return the net present value of dated cash flows, on the first date."""
    ranges = flatten_if_overlapping((values, dates)) if _is_uniform_rate(rate) else None
    if ranges and not any(cells.dense_kinds.any() for cells in ranges.cells):
        flow_cells, date_cells = ranges.cells
        days, errors = Date().prepare(date_cells)
        if errors is None:
            present_value = _compute_window_present_values(
                ranges, rate, flow_cells.numbers, days / _DAYS_PER_YEAR
            )
            has_earlier_date = ranges.fold(np.minimum, days) < days[ranges.start]
            return set_error_where(has_earlier_date, Kind.NUM, present_value)
    flows, flow_errors = _XNPV_VALUES.prepare(values)
    days, date_errors = _XNPV_DATES.prepare(dates)
    result = make_error(Kind.NUM)
    if flows.shape[-1] == days.shape[-1]:
        _check_broadcast_size(flows, rate, days[..., 0])
        years = _compute_elapsed_years(days)
        result = to_values(_compute_present_value(rate[..., None], flows, years)[..., 0])
    return apply_errors(result, merge_errors([flow_errors, date_errors]))


@function(
    "XIRR",
    _NumericSeries(),
    _NumericSeries(is_dates=True),
    Number(above=-1, is_strict=True, default=0.1),
)
def xirr(values: Numbers, dates: Numbers, guess: Numbers) -> Numbers:
    """Return the annual internal rate of return of dated cash flows."""
    if values.shape[-1] != dates.shape[-1]:
        return make_error(Kind.NUM)
    has_no_root = concretize_if_literal((values[..., 0] == 0) & (values < 0).any(axis=-1))
    if not isinstance(has_no_root, Tracer) and has_no_root.any():
        raise UnsupportedError("XIRR with a first cash flow of 0, for which Excel finds no root")
    _check_broadcast_size(values, guess, dates[..., 0])
    # Blank rows at the end of both ranges are ignored.
    dates = np.where(dates == get_epoch(), dates[..., :1], dates)
    return _solve_rate_of_return(guess, values, _compute_elapsed_years(dates))


@function("FVSCHEDULE", Number(is_strict=True), ArrayEvaluatedRange())
def fvschedule(principal: Numbers, schedule: Range | Values) -> Values:
    """Return the future value of a principal after a series of compound interest rates."""
    ranges = flatten_ranges([schedule])
    (rates,) = ranges.cells
    future_value = to_values(principal * ranges.fold(np.multiply, 1 + rates.numbers))
    has_non_number = ranges.sum((rates.dense_kinds > Kind.BLANK) * 1.0) > 0
    result = set_error_where(has_non_number, Kind.VALUE, future_value)
    return apply_errors(result, ranges.find_first_error(rates))
