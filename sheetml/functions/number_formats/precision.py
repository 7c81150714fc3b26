"""Round numbers to the digits that a number format displays ("Set precision as displayed")."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import copysign, isfinite

import numpy as np

from sheetml.array_types import Array
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.rounding import round_to_digits
from sheetml.functions.number_formats.date_time import is_date_time_section
from sheetml.functions.number_formats.numeric import (
    FixedNotation,
    FractionNotation,
    ScientificNotation,
    parse_notation,
)
from sheetml.functions.number_formats.tokenizer import (
    FormatSection,
    NumberFormatError,
    get_section_conditions,
    parse_sections,
)
from sheetml.functions.operators import COMPARISONS

type Rounder = Callable[[Array], Array]


@lru_cache(maxsize=1024)
def get_rounder(code: str) -> Rounder | None:
    """Build the rounder for `code`; None if it keeps all digits, as General and dates do."""
    try:
        sections = [section for section in parse_sections(code)[:3] if not section.has_code("@")]
    except NumberFormatError, UnsupportedError:
        # Codes of other languages and calendars belong to dates.
        return None
    rounders = list(map(_build_section_rounder, sections))
    if not any(rounders):
        return None
    last_condition = next(iter(sections[-1].conditions), None)
    conditions = [*get_section_conditions(sections), last_condition]

    def round_numbers(numbers: Array) -> Array:
        result = numbers
        # The first section that applies wins, so it is applied last.
        for condition, rounder in zip(conditions[::-1], rounders[::-1], strict=True):
            applies = COMPARISONS[condition[0]](numbers, condition[1]) if condition else True
            result = np.where(applies, rounder(numbers) if rounder else numbers, result)
        return result

    return round_numbers


def _build_section_rounder(section: FormatSection) -> Rounder | None:
    if is_date_time_section(section):
        return None
    notation = parse_notation(section.tokens)
    match notation:
        case FixedNotation(has_digits=True):
            digits = len(notation.decimal_indices) + notation.scale_exponent
            return partial(round_to_digits, digits=float(digits))
        case ScientificNotation():
            return partial(_round_scientific, notation)
        case FractionNotation():
            return np.vectorize(partial(_round_fraction, notation), [float])
    return None


def _round_scientific(notation: ScientificNotation, numbers: Array) -> Array:
    leading_exponent = np.floor(np.log10(np.where(numbers == 0, 1.0, np.abs(numbers))))
    if notation.integer_digit_count:
        exponent = leading_exponent - leading_exponent % notation.integer_digit_count
    else:
        exponent = leading_exponent + 1
    rounded: Array = round_to_digits(numbers, len(notation.mantissa.decimal_indices) - exponent)
    return rounded


def _round_fraction(notation: FractionNotation, number: float) -> float:
    if not isfinite(number):
        return number
    numerator, denominator = notation.approximate(number)
    return copysign(numerator / denominator, number) + 0.0
