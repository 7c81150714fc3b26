"""Annuities (loans and savings with constant payments), and conversions between interest rates.

The parameters have Excel's names: `nper` is the number of periods, `pmt` the payment per period,
`pv` the present value and `fv` the future value. `type_` is 0 for payments at the end of each
period, and nonzero for payments at the beginning.
"""

import numpy as np

from sheetml.autodiff import Numbers, Tracer, concretize_if_literal, require_domain
from sheetml.autodiff.rules.root_finding import find_rate_root
from sheetml.autodiff.rules.special import exprel
from sheetml.functions.library.financial.presets import STRICT_NON_NEGATIVE, STRICT_POSITIVE
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Number
from sheetml.functions.registry import function
from sheetml.functions.results import set_error_where
from sheetml.grid import Kind, Values

_NUMBER = Number()
_OPTIONAL_NUMBER = Number(default=0.0)
_RATE = Number(above=-1)
# Below this absolute rate, the direct formula for the annuity factor loses digits to cancellation.
_SMALL_RATE = 1e-3


def compute_annuity_factor(rate: Numbers, nper: Numbers) -> Numbers:
    """Compute ((1 + rate)^nper - 1) / rate, the future value of 1 paid at each period's end."""
    rate, nper = concretize_if_literal(rate), concretize_if_literal(nper)
    is_untraced = not isinstance(rate, Tracer) and not isinstance(nper, Tracer)
    direct = ((1 + rate) ** nper - 1) / rate if is_untraced else None
    if is_untraced and not (np.abs(rate) < _SMALL_RATE).any():
        return direct
    # This form and its derivative are accurate near a rate of 0. The direct form is preferred
    # elsewhere because it is exact where the result is a round number.
    log_growth = np.log1p(rate)
    stable = nper * exprel(nper * log_growth) / exprel(log_growth)
    return np.where(np.abs(rate) < _SMALL_RATE, stable, direct) if is_untraced else stable


def _compute_timing_factor(rate: Numbers, type_: Numbers) -> Numbers:
    """Compute the value of a payment of 1 at the end of its period."""
    return 1 + rate * (type_ != 0)


def _compute_balance(
    rate: Numbers, nper: Numbers, pmt: Numbers, pv: Numbers, type_: Numbers
) -> Numbers:
    payments_value = pmt * _compute_timing_factor(rate, type_) * compute_annuity_factor(rate, nper)
    return pv * (1 + rate) ** nper + payments_value


@function("FV", _NUMBER, _NUMBER, _NUMBER, _OPTIONAL_NUMBER, _OPTIONAL_NUMBER)
def fv_(rate: Numbers, nper: Numbers, pmt: Numbers, pv: Numbers, type_: Numbers) -> Values:
    """Return the future value of a present value and constant payments."""
    # Subtracting from 0, unlike negating, never gives -0.
    fv = 0.0 - _compute_balance(rate, nper, pmt, pv, type_)
    return set_error_where((rate == -1) & (nper < 0), Kind.DIV0, fv)


@function("PV", _NUMBER, _NUMBER, _NUMBER, _OPTIONAL_NUMBER, _OPTIONAL_NUMBER)
def pv_(rate: Numbers, nper: Numbers, pmt: Numbers, fv: Numbers, type_: Numbers) -> Values:
    """Return the present value of constant payments and a future value."""
    pv = 0.0 - _compute_balance(rate, -nper, -pmt, fv, type_)
    return set_error_where(rate == -1, Kind.DIV0, pv)


@function("PMT", _RATE, _NUMBER, _NUMBER, _OPTIONAL_NUMBER, _OPTIONAL_NUMBER)
def pmt_(rate: Numbers, nper: Numbers, pv: Numbers, fv: Numbers, type_: Numbers) -> Numbers:
    """Return the payment per period of an annuity."""
    payment_in_arrears = pv * rate + (pv + fv) / compute_annuity_factor(rate, nper)
    return 0.0 - payment_in_arrears / _compute_timing_factor(rate, type_)


@function("NPER", _RATE, _NUMBER, _NUMBER, _OPTIONAL_NUMBER, _OPTIONAL_NUMBER)
def nper_(rate: Numbers, pmt: Numbers, pv: Numbers, fv: Numbers, type_: Numbers) -> Numbers:
    """Return the number of periods of an annuity."""
    annuity_factor = -(pv + fv) / (pmt * _compute_timing_factor(rate, type_) + pv * rate)
    # This is log1p(rate * annuity_factor) / log1p(rate), in a form that is defined at a rate of 0.
    return annuity_factor * exprel(np.log1p(rate)) / exprel(np.log1p(rate * annuity_factor))


def _compute_rate_residual(
    rate: Numbers, fv: Numbers, nper: Numbers, pmt: Numbers, pv: Numbers, type_: Numbers
) -> Numbers:
    return _compute_balance(rate, nper, pmt, pv, type_) + fv


@function(
    "RATE",
    Number(above=0),
    _NUMBER,
    _NUMBER,
    _OPTIONAL_NUMBER,
    _OPTIONAL_NUMBER,
    Number(above=-1, default=0.1),
)
def rate_(
    nper: Numbers, pmt: Numbers, pv: Numbers, fv: Numbers, type_: Numbers, guess: Numbers
) -> Numbers:
    """Return the interest rate per period of an annuity."""
    arguments = (argument[..., None] for argument in (guess, fv, nper, pmt, pv, type_))
    # Excel also gives #NUM! where Newton's method diverges from `guess`, although a root exists.
    return find_rate_root(_compute_rate_residual, *arguments, use_bisection=False)[..., 0]


_PERIOD_PARAMETERS = (
    _RATE,
    Number(at_least=1),
    _NUMBER,
    _NUMBER,
    _OPTIONAL_NUMBER,
    _OPTIONAL_NUMBER,
)


@function("IPMT", *_PERIOD_PARAMETERS)
def ipmt(
    rate: Numbers, period: Numbers, nper: Numbers, pv: Numbers, fv: Numbers, type_: Numbers
) -> Numbers:
    """Return the interest portion of one period's payment."""
    principal_repaid = (
        (pv + fv) * compute_annuity_factor(rate, period - 1) / compute_annuity_factor(rate, nper)
    )
    interest = (principal_repaid - pv) * rate / _compute_timing_factor(rate, type_)
    return require_domain(period < nper + 1, np.where((type_ != 0) & (period == 1), 0.0, interest))


@function("PPMT", *_PERIOD_PARAMETERS)
def ppmt(
    rate: Numbers, period: Numbers, nper: Numbers, pv: Numbers, fv: Numbers, type_: Numbers
) -> Numbers:
    """Return the principal portion of one period's payment."""
    return pmt_(rate, nper, pv, fv, type_) - ipmt(rate, period, nper, pv, fv, type_)


_CUMULATIVE_PARAMETERS = (
    STRICT_POSITIVE,
    STRICT_POSITIVE,
    STRICT_POSITIVE,
    Number(at_least=1, is_strict=True),
    Number(at_least=1, is_strict=True),
    Number(is_strict=True),
)


@function("CUMPRINC", *_CUMULATIVE_PARAMETERS)
def cumprinc(
    rate: Numbers,
    nper: Numbers,
    pv: Numbers,
    start_period: Numbers,
    end_period: Numbers,
    type_: Numbers,
) -> Numbers:
    """Return the cumulative principal paid between two periods."""
    is_valid = (start_period <= end_period) & (end_period <= nper) & ((type_ == 0) | (type_ == 1))
    start_period, end_period = np.ceil(start_period), np.floor(end_period)
    period_count = end_period - start_period + 1
    span_factor = (1 + rate) ** (start_period - 1) * compute_annuity_factor(rate, period_count)
    # A first payment at the beginning of its period includes no interest.
    correction = rate * type_ * (start_period == 1)
    fraction_repaid = span_factor / compute_annuity_factor(rate, nper) + correction
    return require_domain(is_valid, -pv * fraction_repaid / _compute_timing_factor(rate, type_))


@function("CUMIPMT", *_CUMULATIVE_PARAMETERS)
def cumipmt(
    rate: Numbers,
    nper: Numbers,
    pv: Numbers,
    start_period: Numbers,
    end_period: Numbers,
    type_: Numbers,
) -> Numbers:
    """Return the cumulative interest paid between two periods."""
    period_count = np.floor(end_period) - np.ceil(start_period) + 1
    total_paid = pmt_(rate, nper, pv, 0.0, type_) * period_count
    return total_paid - cumprinc(rate, nper, pv, start_period, end_period, type_)


@function("ISPMT", _NUMBER, _NUMBER, _NUMBER, _NUMBER)
def ispmt(rate: Numbers, period: Numbers, nper: Numbers, pv: Numbers) -> Values:
    """Return one period's interest on a loan with equal principal payments."""
    return divide(pv * rate * (period - nper), nper)


_PERIODS_PER_YEAR = Number(is_integer=True, at_least=1, is_strict=True)


@function("EFFECT", STRICT_POSITIVE, _PERIODS_PER_YEAR)
def effect(nominal_rate: Numbers, periods_per_year: Numbers) -> Numbers:
    """Return the effective annual interest rate."""
    return np.expm1(periods_per_year * np.log1p(nominal_rate / periods_per_year))


@function("NOMINAL", STRICT_POSITIVE, _PERIODS_PER_YEAR)
def nominal(effect_rate: Numbers, periods_per_year: Numbers) -> Numbers:
    """Return the nominal annual interest rate."""
    return periods_per_year * np.expm1(np.log1p(effect_rate) / periods_per_year)


@function("RRI", Number(above=0), _NUMBER, _NUMBER)
def rri(nper: Numbers, pv: Numbers, fv: Numbers) -> Numbers:
    """Return the compound rate at which a present value grows to a future value."""
    return require_domain(fv / pv >= 0, (fv / pv) ** (1 / nper) - 1)


@function("PDURATION", *[Number(above=0)] * 3)
def pduration(rate: Numbers, pv: Numbers, fv: Numbers) -> Numbers:
    """Return the number of periods in which a present value grows to a future value."""
    return np.log(fv / pv) / np.log1p(rate)


def _rescale_decimals(price: Numbers, fraction: Numbers, exponent: int) -> Values:
    """Convert `price` from (`exponent` 1) or to (-1) decimals that are a numerator."""
    denominator = np.trunc(fraction)
    dollars = np.trunc(price)
    scale = (10 ** np.ceil(np.log10(denominator)) / denominator) ** exponent
    return set_error_where(denominator == 0, Kind.DIV0, dollars + (price - dollars) * scale)


@function("DOLLARDE", Number(is_strict=True), STRICT_NON_NEGATIVE)
def dollarde(fractional_dollar: Numbers, fraction: Numbers) -> Values:
    """Return a price in fractional notation as a decimal number."""
    return _rescale_decimals(fractional_dollar, fraction, 1)


@function("DOLLARFR", Number(is_strict=True), STRICT_NON_NEGATIVE)
def dollarfr(decimal_dollar: Numbers, fraction: Numbers) -> Values:
    """Return a decimal price in fractional notation, whose decimals are the numerator."""
    return _rescale_decimals(decimal_dollar, fraction, -1)
