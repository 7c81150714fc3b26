"""Decimal rounding. Excel rounds a number's 15 significant digits, not its binary value."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.results import apply_step_function

# Rounds an array to integers.
type RoundingMode = Callable[[Numbers], Numbers]

_SIGNIFICANT_DIGITS = 15
# From here on, the significant digits include no decimal.
_MIN_WITHOUT_DECIMALS = 1e15
# Below this, the significant digits cannot move a number across an integer or a half.
_MIN_AFFECTED_MAGNITUDE = 0.1
# Every float from here on is an integer.
_MIN_INTEGRAL_FLOAT = 2.0**52
_MAX_DECIMAL_EXPONENT = 308


def round_to_excel_precision(x: Numbers) -> Numbers:
    """Round untraced `x` to 15 significant digits, where that can cross an integer or a half."""
    magnitude = np.abs(x)
    bounded = np.maximum(magnitude, _MIN_AFFECTED_MAGNITUDE)
    bounded = np.minimum(bounded, _MIN_WITHOUT_DECIMALS / 10)
    exponent = np.floor(np.log10(bounded))
    scale = 10.0 ** (_SIGNIFICANT_DIGITS - 1 - exponent)
    is_affected = (magnitude > _MIN_AFFECTED_MAGNITUDE) & (magnitude < _MIN_WITHOUT_DECIMALS)
    return np.where(is_affected, np.rint(x * scale) / scale, x)


def round_half_away_from_zero(x: Numbers) -> Numbers:
    return np.where(np.abs(x) < _MIN_INTEGRAL_FLOAT, np.trunc(x + np.copysign(0.5, x)), x)


def round_to_digits(
    x: Numbers, digits: Numbers, mode: RoundingMode = round_half_away_from_zero
) -> Numbers:
    """Round `x` to `digits` decimals, which may be negative. The default `mode` is ROUND's."""
    return apply_step_function(partial(_round_untraced, mode), x, digits)


def _round_untraced(mode: RoundingMode, x: Numbers, digits: Numbers) -> Numbers:
    # Powers of ten are exact, and their reciprocals are not.
    multiplier, divisor = (
        10.0 ** np.minimum(np.maximum(exponent, 0), _MAX_DECIMAL_EXPONENT)
        for exponent in (digits, -digits)
    )
    scaled = x * multiplier / divisor
    has_decimals = np.abs(scaled) < _MIN_WITHOUT_DECIMALS
    rounded = mode(round_to_excel_precision(scaled)) * divisor / multiplier
    # Adding 0 turns -0 into 0.
    return np.where(has_decimals, rounded, x) + 0.0
