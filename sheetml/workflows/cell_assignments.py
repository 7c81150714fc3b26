"""Parse and check cell assignments, given as `CELL=VALUE` texts or as Python objects."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from numbers import Real

import numpy as np

from sheetml.errors import SheetmlError
from sheetml.functions.calendar.serial_dates import uses_1904
from sheetml.functions.coercion import parse_number
from sheetml.functions.results import MAX_TEXT_LENGTH
from sheetml.grid import ERROR_KINDS, Area, ErrorValue, Scalar, Values
from sheetml.grid.dates import datetime_to_serial

Assignments = Mapping[str, object] | Iterable[str] | str

# Far more than any model needs, but it keeps a typo such as A:XFD from exhausting the memory.
MAX_RANGE_CELLS = 20_000_000
# A sheet name or a table column may contain an equals sign.
_ASSIGNMENT = re.compile(r"((?:'[^']*'|\[[^\]]*\]|[^='\[])+)=(.*)", re.DOTALL)
_COMMA_IN_NUMBER = re.compile(r"[-+]?[\d.]*,[\d,.]+(?:e[-+]?\d+)?%?", re.IGNORECASE)


def to_string_list(texts: Iterable[str] | str) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def parse_assignments(assignments: Assignments, date1904: bool = False) -> list[tuple[str, object]]:
    """Return (reference, value) pairs, in the order of `assignments`."""
    if isinstance(assignments, Mapping):
        return list(assignments.items())
    pairs: list[tuple[str, object]] = []
    for text in to_string_list(assignments):
        if (assignment := split_assignment(text)) is None:
            raise SheetmlError(f"{text!r} does not give a value. Write CELL=VALUE, as in B2=0.5.")
        reference, value_text = assignment
        pairs.append((reference, parse_cell_input(reference, value_text, date1904)))
    return pairs


def split_assignment(text: str) -> tuple[str, str] | None:
    """Split `CELL=TEXT` at the first equals sign that is not part of the reference."""
    match = _ASSIGNMENT.fullmatch(text)
    return (match[1].strip(), match[2]) if match else None


def parse_cell_input(reference: str, text: str, date1904: bool) -> Scalar:
    """Convert `text` as Excel converts keyboard input. Formulas and commas are rejected."""
    normalized = text.strip().upper()
    if not normalized:
        return None
    if text.startswith("'"):
        return text[1:]
    if text.startswith("="):
        raise SheetmlError(
            f"{reference} can be given a value, but not the formula {text}. Type the formula in "
            "Excel, or put ' before it to enter it as text."
        )
    if _COMMA_IN_NUMBER.fullmatch(normalized):
        raise SheetmlError(
            f"The comma in {reference}={text} could be a decimal comma, a thousands separator or a "
            "list. Write one number, with a point for decimals and no separators."
        )
    if normalized in ("TRUE", "FALSE"):
        return normalized == "TRUE"
    if normalized in ERROR_KINDS:
        return ErrorValue(normalized)
    uses_1904.set(date1904)
    number = parse_number(normalized, is_lenient=True)
    return text if math.isnan(number) else number


def convert_to_values(area: Area, source: object, date1904: bool) -> Values:
    """Convert a scalar, a list of rows or a flat row-major sequence to the values of `area`."""
    if area.size > MAX_RANGE_CELLS:
        raise SheetmlError(f"{area} has {area.size:,} cells. Give only the cells to change.")
    if isinstance(source, np.ndarray | np.generic) and source.dtype.kind in "Mm":
        # As objects, times with a finer unit would become integer counts of nanoseconds.
        source = np.asarray(source, f"{source.dtype.kind}8[us]")
    items = np.asarray(source, object)
    values = Values.from_scalars(convert_to_scalar(area, item, date1904) for item in items.flat)
    if items.ndim == 0:
        return values.reshape(1, 1).broadcast_to(area.shape)
    if items.size != area.size or (items.squeeze().ndim > 1 and items.shape != area.shape):
        expected, actual = (" × ".join(map(str, shape)) for shape in (area.shape, items.shape))
        raise SheetmlError(f"{area} has {expected} cells, but {actual} values were given.")
    return values.reshape(*area.shape)


def convert_to_scalar(area: Area, item: object, date1904: bool) -> Scalar:
    if item is None or isinstance(item, bool | ErrorValue):
        return item
    if isinstance(item, str) and len(item) <= MAX_TEXT_LENGTH:
        return item
    if isinstance(item, np.bool_):
        return bool(item)
    if isinstance(item, np.datetime64) and not np.isnat(item):
        item = item.astype("M8[us]").item()
    if isinstance(item, date):
        if not isinstance(item, datetime):
            item = datetime(item.year, item.month, item.day)
        item = datetime_to_serial(item, date1904)
    if isinstance(item, Real | Decimal) and abs(item) <= sys.float_info.max:  # type: ignore[operator]
        return float(item)
    raise SheetmlError(
        f"{area} cannot hold {item!r:.60}. Give a finite number, a date, True or False, text of "
        f"up to {MAX_TEXT_LENGTH:,} characters, or None for a blank."
    )


def check_assignments(assignments: Sequence[tuple[Area, Values]]) -> None:
    """Reject an assignment that a later one replaces entirely with other values.

    Replacing a part is useful, as in `--set B2:G2=0 --set C2=1`.
    """
    # Single cells are indexed, as a call may assign thousands of them.
    later_cells: dict[Area, Values] = {}
    later_ranges: list[tuple[Area, Values]] = []
    for area, values in reversed(assignments):
        replacements = [
            later_values[area.get_slices_in(later_area)]
            for later_area, later_values in later_ranges
            if later_area.intersect(area) == area
        ]
        if area in later_cells:
            replacements.append(later_cells[area])
        if any(replacement.to_scalars() != values.to_scalars() for replacement in replacements):
            raise SheetmlError(
                f"The options give {area} two different values, and the later one would replace "
                "the other. Give it one value, with either --set or --fix."
            )
        if area.size == 1:
            later_cells[area] = values
        else:
            later_ranges.append((area, values))
