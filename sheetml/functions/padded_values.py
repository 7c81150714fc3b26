"""A compressed form of whole-column arrays, in which all rows below the data are identical."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sheetml.autodiff import Tracer
from sheetml.functions.results import check_size
from sheetml.grid import Values

# Functions treat a single value differently from an array, so the fill has more than one row.
FILL_ROW_COUNT = 2


class PaddedValues(Values):
    """An array of `height` rows: `used_rows`, and then copies of the identical `fill_rows`.

    Code that is aware of this class works on those two. For other code the array is materialized at
    the first access to `numbers`, `kinds` or `texts`. `fill_rows` is never traced: the rows of an
    objective must stay one array on the tape, where the statistics look for them.
    """

    __slots__ = ("fill_rows", "height", "used_rows")

    def __init__(self, used_rows: Values, fill_rows: Values, height: int) -> None:
        block_shape = np.broadcast_shapes(used_rows.shape[:2], fill_rows.shape[:2])
        self.used_rows = used_rows.broadcast_to((*block_shape, *used_rows.shape[2:]))
        self.fill_rows = fill_rows.broadcast_to((*block_shape, *fill_rows.shape[2:]))
        self.height = height

    def __getattr__(self, name: str) -> Any:
        if name not in Values.__slots__:
            raise AttributeError(name)
        dense = self.materialize_rows(self.height)
        super().__init__(dense.numbers, dense.kinds, dense.texts)
        return getattr(self, name)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.used_rows.shape[:2], self.height, self.used_rows.shape[3])

    @property
    def used_row_count(self) -> int:
        return self.used_rows.shape[2]

    @property
    def fill_row(self) -> Values:
        return self.fill_rows[:, :, :1]

    def materialize_rows(self, row_count: int) -> Values:
        """Return the first `row_count` rows, which must be at least `used_row_count`."""
        if row_count == self.used_row_count:
            return self.used_rows
        block_shape, width = self.used_rows.shape[:2], self.used_rows.shape[3]
        check_size((*block_shape, row_count, width))
        padding = self.fill_row.broadcast_to((*block_shape, row_count - self.used_row_count, width))
        return Values.concatenate([self.used_rows, padding], 2)


def align_padded(arrays: Sequence[object]) -> list[PaddedValues] | None:
    """Give `arrays` a common `used_row_count`; None unless all are padded to the same height."""
    padded_arrays = [array for array in arrays if isinstance(array, PaddedValues)]
    if len(padded_arrays) < len(arrays) or len({array.height for array in padded_arrays}) != 1:
        return None
    used_row_count = max(array.used_row_count for array in padded_arrays)
    return [
        PaddedValues(array.materialize_rows(used_row_count), array.fill_rows, array.height)
        for array in padded_arrays
    ]


def try_map_padded(compute: Callable[..., Any], *arguments: Values) -> PaddedValues | None:
    """Apply the elementwise `compute` to the used rows and to the fill rows of `arguments`.

    Returns None unless some arguments are padded and the others have a single row.
    """
    padded_arrays = align_padded([argument for argument in arguments if argument.shape[2] > 1])
    if padded_arrays is None:
        return None

    def compute_with(replacements: list[Values]) -> Any:
        return compute(
            *(replacements.pop(0) if argument.shape[2] > 1 else argument for argument in arguments)
        )

    fill_rows = compute_with([array.fill_rows for array in padded_arrays])
    if (
        type(fill_rows) is not Values
        or isinstance(fill_rows.numbers, Tracer)
        or fill_rows.shape[2] != FILL_ROW_COUNT
    ):
        return None
    used_rows = compute_with([array.used_rows for array in padded_arrays])
    expected_shape = padded_arrays[0].used_row_count, fill_rows.shape[3]
    if type(used_rows) is not Values or used_rows.shape[2:] != expected_shape:
        return None
    return PaddedValues(used_rows, fill_rows, padded_arrays[0].height)


def map_padded(compute: Callable[..., Values], *arguments: Values) -> Values:
    """Apply the elementwise `compute`, without materializing padded `arguments` if possible."""
    if PaddedValues in map(type, arguments) and (result := try_map_padded(compute, *arguments)):
        return result
    return compute(*arguments)


def pad_like(array: Values, template: PaddedValues) -> Values:
    """Replace the rows of `array`, such as ROW(A:A), by ones where `template` has its fill.

    The caller's result must not depend on those rows.
    """
    if isinstance(array, PaddedValues) or array.shape[2] != template.height:
        return array
    fill_rows = Values(np.ones((1, 1, FILL_ROW_COUNT, array.shape[3])))
    return PaddedValues(array[:, :, : template.used_row_count], fill_rows, template.height)
