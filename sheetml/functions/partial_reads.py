"""Read ranges in which some cells have no value, because they are pending or unsupported.

A function such as SUMIF or INDEX depends only on the cells that it selects. The other cells of its
range may be evaluated later, and may include the formula's own cell.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from sheetml.array_types import Mask
from sheetml.functions.cell_source import CellSource
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.results import select_values
from sheetml.grid import Area, Cell, Values

_BLANK = Values.full((1, 1), None)
# Results that use it are discarded. Unlike 0, it is in the domain of LN and of division.
_PLACEHOLDER = Values.full((1, 1), 1.0)

_blocked_masks: ContextVar[list[Mask] | None] = ContextVar("blocked_masks", default=None)


class UnknownPrecedentError(UnsupportedError):
    """A read of `area`, in which the cells of `is_missing` have no value.

    `values` holds the other cells, so a caller that needs only those can continue.
    """

    def __init__(self, area: Area, values: Values, is_missing: Mask) -> None:
        self.area = area
        self.values = values
        self.is_missing = is_missing

    @property
    def cell(self) -> Cell:
        """The first missing cell."""
        row, column = divmod(int(self.is_missing.argmax()), self.area.shape[1])
        return Cell(self.area.sheet, self.area.top + row, self.area.left + column)

    def is_cell_missing(self, cell: Cell) -> bool:
        return self.area.contains(cell) and bool(
            self.is_missing[cell.area.get_slices_in(self.area)].any()
        )

    def restrict(self, is_required: Mask) -> UnknownPrecedentError:
        return UnknownPrecedentError(self.area, self.values, self.is_missing & is_required)

    def block_results(self, is_blocked: Mask) -> None:
        """Record the results that depend on a missing cell, or raise if nothing collects them.

        `is_blocked` has the four axes of a block's values.
        """
        if is_blocked.any():
            if (masks := _blocked_masks.get()) is None:
                raise self
            masks.append(is_blocked.any(axis=(2, 3)))

    def fill_missing(self) -> Values:
        """Return `values` with a placeholder in each missing cell."""
        return select_values(self.is_missing, _PLACEHOLDER, self.values)


@contextmanager
def collect_blocked(masks: list[Mask] | None) -> Iterator[None]:
    """Make reads append to `masks` the block's cells that lack a precedent; with None, raise."""
    token = _blocked_masks.set(masks)
    try:
        yield
    finally:
        _blocked_masks.reset(token)


def read_available(source: CellSource, area: Area) -> tuple[Values, Mask | None]:
    """Return the values of `area`, and the mask of its missing cells if there are any."""
    try:
        return source.read(area), None
    except UnknownPrecedentError as error:
        return error.values, error.is_missing


class PartialSource:
    """A source that reads missing cells as blank, and keeps the error of each such read."""

    def __init__(self, base: CellSource) -> None:
        self.base = base
        self.workbook, self.clipped_areas = base.workbook, base.clipped_areas
        self.rounds_as_excel = base.rounds_as_excel
        self.errors: list[UnknownPrecedentError] = []

    def read(self, area: Area) -> Values:
        try:
            return self.base.read(area)
        except UnknownPrecedentError as error:
            self.errors.append(error)
            return select_values(error.is_missing, _BLANK, error.values)


class MissingIndexSource(PartialSource):
    """Reads each missing cell of `error` as its flat index plus 1, and any other cell as 0.

    A caller that rearranges these as it does the values can tell where the missing cells went.
    """

    def __init__(self, base: CellSource, error: UnknownPrecedentError | None) -> None:
        super().__init__(base)
        self.error = error

    def read(self, area: Area) -> Values:
        if self.error is None:
            return Values(np.zeros(area.shape))
        return Values(np.arange(1.0, area.size + 1).reshape(area.shape) * self.error.is_missing)
