"""Parameters that the distribution functions, or the securities functions, have in common."""

from sheetml.functions.parameters.integers import Date, Integer
from sheetml.functions.parameters.scalars import Number

POSITIVE = Number(above=0)
NON_NEGATIVE = Number(at_least=0)
PROBABILITY = Number(at_least=0, at_most=1)
OPEN_PROBABILITY = Number(above=0, below=1)
DEGREES_OF_FREEDOM = Number(is_integer=True, at_least=1, at_most=1e10)

# These functions began in the Analysis ToolPak, which takes no booleans for numbers.
STRICT_DATE = Date(is_strict=True)
DAY_COUNT_BASIS = Integer(is_strict=True, choices=(0, 1, 2, 3, 4), default=0.0)
COUPON_FREQUENCY = Integer(is_strict=True, choices=(1, 2, 4))
