"""Track the data rows that a model cannot use, with the reason for each."""

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.data.categorical import MISSING_CODE, Categorical, format_level
from sheetml.grid import Scalar, Values
from sheetml.stats.evaluation.predictions import are_filled, are_numbers

_MAX_QUOTED_LENGTH = 80


class RowExclusions:
    """For each row, whether it is usable, and otherwise the first reason why it is not."""

    def __init__(self, row_count: int) -> None:
        self.reasons: NDArray[np.object_] = np.full(row_count, None, object)
        self.is_usable: Mask = np.ones(row_count, bool)

    def exclude(self, is_invalid: Mask, name: str, column: Values, explanation: str) -> None:
        """Exclude the rows that are invalid in the column `name`, quoting each value."""
        indices = np.flatnonzero(is_invalid & self.is_usable)
        self.is_usable[indices] = False
        self.reasons[indices] = [
            f"{name} is missing"
            if value in (None, "")
            else f"{name} is {format_quoted(value)}, {explanation}"
            for value in column[indices].to_scalars()
        ]

    def require_numbers(self, name: str, column: Values) -> None:
        self.exclude(~are_numbers(column), name, column, "which is not a number")

    def require_values(self, name: str, column: Values) -> None:
        self.exclude(~are_filled(column), name, column, "which is an error")

    def require_known_levels(self, name: str, column: Values, recoded: Categorical) -> None:
        """Exclude the values that `recoded`, `column` by its training levels, has no code for."""
        is_unseen = (recoded.codes == MISSING_CODE) & are_filled(column)
        self.exclude(is_unseen, name, column, "which no training row has")


def format_quoted(value: Scalar) -> str:
    """Format `value` for a message, with a text truncated and in double quotes."""
    return f'"{value[:_MAX_QUOTED_LENGTH]}"' if isinstance(value, str) else format_level(value)
