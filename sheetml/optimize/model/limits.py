"""The two sides of a comparison as numbers. Text that is not a number is never a limit of 0."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from sheetml.autodiff import Numbers, Tracer
from sheetml.engine import Calculator, resolve_areas
from sheetml.errors import SheetmlError
from sheetml.functions.coercion import is_date_text, parse_number, to_numbers
from sheetml.grid import Area, Cell, Kind, Values
from sheetml.optimize.problem import Constraint


def convert_sides(constraint: Constraint, left: Values, right: Values) -> tuple[Numbers, Numbers]:
    """Empty text is 0, like a blank. Other non-numeric text is NaN on the right.

    On the left it is 0, as in Solver, since a constrained range may include labels. But where
    only the right side depends on the variables, the left side is the limit, and text is an error.
    """
    left_numbers, left_is_text = _convert_side(left, 0.0)
    right_numbers, _ = _convert_side(right, np.nan)
    is_reversed = isinstance(right_numbers, Tracer) and not isinstance(left_numbers, Tracer)
    if is_reversed and left_is_text.any():
        raise _build_text_error(constraint, constraint.left, left, left_is_text)
    return left_numbers, right_numbers


def build_limit_error(calculator: Calculator, constraint: Constraint) -> SheetmlError:
    """The error for a comparison whose right side is not a number."""
    areas: list[Area] = []
    with suppress(SheetmlError):
        areas = resolve_areas(calculator.workbook, constraint.right, constraint.left.sheet)
    for area in areas:
        values = calculator.read(area)
        if (is_text := _convert_side(values, np.nan)[1]).any():
            return _build_text_error(constraint, area, values, is_text)
    return SheetmlError(
        f"The right side of the constraint {constraint} is an error, text, or a name that the "
        "workbook lacks. Correct it in Solver's dialog or in --subject-to."
    )


def _convert_side(values: Values, text_value: float) -> tuple[Numbers, NDArray[np.bool_]]:
    """The numbers, with `text_value` for non-empty, non-numeric text; and a mask of that text."""
    numbers, _ = to_numbers(values)
    if values.texts is None:
        return numbers, np.zeros(values.shape, bool)
    is_unreadable = values.dense_kinds == Kind.TEXT
    # Excel would read "1-2" or "3/4" as a date in the current year.
    is_unreadable[is_unreadable] = [
        math.isnan(parse_number(text)) or is_date_text(text) for text in values.texts[is_unreadable]
    ]
    is_text = is_unreadable.copy()
    is_text[is_unreadable] = [bool(text.strip()) for text in values.texts[is_unreadable]]
    return np.where(is_unreadable, np.where(is_text, text_value, 0.0), numbers), is_text


def _build_text_error(
    constraint: Constraint, area: Area, values: Values, is_text: NDArray[np.bool_]
) -> SheetmlError:
    row, column = np.argwhere(is_text)[0].tolist()
    cell = Cell(area.sheet, area.top + row, area.left + column)
    return SheetmlError(
        f"{cell} is a limit of the constraint {constraint}, but holds the text "
        f"{values[is_text].item()!r}. Put a number there, or correct the constraint in "
        "Solver's dialog or with --subject-to."
    )
