"""Round numbers for reading, as text or as an Excel number format that shows the same digits."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from sheetml.formatting import SCALAR_DIGITS, format_scalar
from sheetml.grid import Scalar

SIGNIFICANT_DIGITS = 4
# In an aligned column, the largest number has at least this many significant digits.
_ALIGNED_DIGITS = 6
_MAX_ALIGNED_DECIMALS = 6
_MAX_DISPLAYED_DIGITS = 9
_STATISTIC_DECIMALS = 2
_PROPORTION_DECIMALS = 4
# Magnitudes outside this range are in scientific notation.
_MIN_FIXED_POINT = 1e-4
_MAX_FIXED_POINT = 1e11
_SCIENTIFIC_FORMAT = "0.000E+00"
_SMALL_P_VALUE_TEXT = "<0.0001"
_P_VALUE_FORMAT = f'[<{_MIN_FIXED_POINT}]"{_SMALL_P_VALUE_TEXT}";0.0000'
# A number this close to a shorter decimal, relatively, differs from it by rounding error.
_ROUNDING_TOLERANCE = 1e-12


class NumberStyle(Enum):
    """How the numbers of a table column are rounded for display."""

    # `SCALAR_DIGITS` significant digits, as for the value of a cell.
    EXACT = auto()
    # One number of decimals for the whole column, so that the decimal points align.
    ALIGNED = auto()
    # `SIGNIFICANT_DIGITS` for each number, in a column of unrelated quantities.
    SIGNIFICANT = auto()
    # Up to `_PROPORTION_DECIMALS` for the whole column, as for rates and correlations.
    PROPORTION = auto()
    TEST_STATISTIC = auto()
    P_VALUE = auto()


class NumberFormatter(NamedTuple):
    """Formats the values of one column. `decimals` applies to `ALIGNED` and `PROPORTION`."""

    style: NumberStyle = NumberStyle.EXACT
    decimals: int = 0

    @classmethod
    def from_column(cls, style: NumberStyle, values: Iterable[Scalar]) -> NumberFormatter:
        if style not in (NumberStyle.ALIGNED, NumberStyle.PROPORTION):
            return cls(style)
        numbers = {value for value in values if isinstance(value, float)}
        if style is NumberStyle.PROPORTION:
            return cls(
                style,
                _trim_decimals(map(abs, filter(math.isfinite, numbers)), _PROPORTION_DECIMALS),
            )
        magnitudes = list(map(abs, filter(_is_fixed_point, numbers)))
        if not magnitudes:
            return cls(style)
        max_decimals = max(
            _count_decimals(min(magnitudes), SIGNIFICANT_DIGITS),
            _count_decimals(max(magnitudes), _ALIGNED_DIGITS),
        )
        return cls(style, _trim_decimals(magnitudes, min(max_decimals, _MAX_ALIGNED_DECIMALS)))

    def format_text(self, value: Scalar) -> str:
        if not isinstance(value, float) or self.style is NumberStyle.EXACT or math.isinf(value):
            return format_scalar(value)
        if math.isnan(value):
            return ""
        if self.style is NumberStyle.P_VALUE and value < _MIN_FIXED_POINT:
            return _SMALL_P_VALUE_TEXT
        decimals = self._choose_decimals(value)
        if decimals is None:
            return f"{value:.{SIGNIFICANT_DIGITS - 1}e}"
        return f"{value:z.{decimals}f}"

    def get_excel_format(self, value: Scalar) -> str:
        """Return the number format for a cell that holds `value`, or "" for General."""
        if not isinstance(value, float) or not math.isfinite(value):
            return ""
        if self.style is NumberStyle.P_VALUE:
            return _P_VALUE_FORMAT
        decimals = self._choose_decimals(value)
        if decimals is None:
            return _SCIENTIFIC_FORMAT
        return f"0.{'0' * decimals}" if decimals else "0"

    def _choose_decimals(self, value: float) -> int | None:
        """Return the number of decimals to show, or None for scientific notation."""
        magnitude = abs(value)
        if self.style is NumberStyle.P_VALUE:
            return _PROPORTION_DECIMALS
        if self.style is NumberStyle.TEST_STATISTIC and magnitude < _MAX_FIXED_POINT:
            return _STATISTIC_DECIMALS
        if not magnitude or self.style is NumberStyle.PROPORTION:
            return self.decimals
        if not _is_fixed_point(value):
            return None
        if self.style is NumberStyle.EXACT:
            return _trim_decimals([magnitude], _count_decimals(magnitude, SCALAR_DIGITS))
        if self.style is NumberStyle.ALIGNED:
            decimals = self.decimals
        elif value.is_integer():
            decimals = 0
        else:
            decimals = max(_count_decimals(magnitude, SIGNIFICANT_DIGITS), _STATISTIC_DECIMALS)
        return min(decimals, _count_decimals(magnitude, _MAX_DISPLAYED_DIGITS))


def format_rounded(value: float) -> str:
    """Format `value` for running text: `SIGNIFICANT_DIGITS` or all its integer digits."""
    if not _is_fixed_point(value):
        return f"{value:z.{SIGNIFICANT_DIGITS}g}"
    return format_scalar(round(value, _count_decimals(abs(value), SIGNIFICANT_DIGITS)))


def format_confidence_level(level: float) -> str:
    return f"{100 * level:g}%"


def _is_fixed_point(value: float) -> bool:
    return _MIN_FIXED_POINT <= abs(value) < _MAX_FIXED_POINT


def _count_decimals(magnitude: float, significant_digits: int) -> int:
    return max(0, significant_digits - 1 - math.floor(math.log10(magnitude)))


def _trim_decimals(magnitudes: Iterable[float], max_decimals: int) -> int:
    """Return the fewest decimals, up to `max_decimals`, that show all `magnitudes` exactly."""
    decimals = 0
    for magnitude in magnitudes:
        tolerance = _ROUNDING_TOLERANCE * magnitude
        while decimals < max_decimals and abs(round(magnitude, decimals) - magnitude) > tolerance:
            decimals += 1
    return decimals
