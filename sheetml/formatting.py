"""Format values and lists for messages and reports."""

import math
from collections.abc import Sequence

MAX_LISTED_ITEMS = 6
SCALAR_DIGITS = 10
STATISTIC_DIGITS = 6
# Excel keeps 15 significant digits, so larger integers are formatted in scientific notation.
MAX_EXACT_INTEGER = 1e15


def format_scalar(value: object) -> str:
    """Format a cell value: booleans as in Excel, numbers to `SCALAR_DIGITS` significant digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        if math.isinf(value):
            return "no limit"
        if value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
            return str(int(value))
        return f"{value:.{SCALAR_DIGITS}g}"
    return "" if value is None else str(value)


def round_significant(value: float | None, digits: int = STATISTIC_DIGITS) -> float | None:
    """Round a statistic to `digits` significant digits for display. NaN becomes None."""
    if value is None or math.isnan(value):
        return None
    return float(f"{value:.{digits}g}")


def format_list(
    items: Sequence[str],
    max_items: int = MAX_LISTED_ITEMS,
    *,
    total_count: int | None = None,
    separator: str = ", ",
    last_separator: str = " and ",
) -> str:
    """Format at most `max_items` items as "a, b and c", or as "a, b and 5 more" if truncated.

    `total_count` is the length of the full list, if `items` holds only its start.
    """
    texts = list(items[:max_items])
    omitted_count = (len(items) if total_count is None else total_count) - max_items
    if omitted_count > 0:
        return f"{separator.join(texts)} and {omitted_count:,} more"
    if len(texts) < 2:
        return "".join(texts)
    return separator.join(texts[:-1]) + last_separator + texts[-1]


def format_truncated_list(items: Sequence[str], max_items: int, separator: str = ", ") -> str:
    """Format as `format_list` does, with `separator` also before the last item."""
    return format_list(items, max_items, separator=separator, last_separator=separator)
