"""Columnar storage for the values of one sheet, since models are columns of formulas."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import isnan, nan

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array, Index
from sheetml.grid.address import Area
from sheetml.grid.values import Kind, Values

# A column with more rows than this, but fewer non-blank cells, is copied cell by cell.
_SPARSE_COPY_THRESHOLD = 200_000
# A row of numbers up to this width is read cell by cell, which is faster than slicing each column.
_MAX_SCALAR_READ_WIDTH = 256


@dataclass(eq=False, repr=False, slots=True)
class ColumnStorage:
    """The cells of a column from row `top` to its last used row, encoded as in `Values`.

    `texts` may end after the last text, which in most columns is the header.
    """

    top: int
    numbers: Array
    kinds: NDArray[np.uint8]
    texts: NDArray[np.object_] | None = None

    @classmethod
    def create_blank(cls, top: int, bottom: int) -> ColumnStorage:
        height = bottom - top + 1
        return cls(top, np.zeros(height), np.full(height, Kind.BLANK, np.uint8))

    @property
    def bottom(self) -> int:
        return self.top + len(self.kinds) - 1

    def get_texts(self, offsets: slice | Index) -> NDArray[np.object_] | None:
        """Return the texts at `offsets` from `top`, or None if none of those cells is text."""
        if self.texts is None:
            return None
        if isinstance(offsets, slice):
            if not offsets.start < len(self.texts) < offsets.stop:
                return self.texts[offsets] if offsets.start < len(self.texts) else None
            offsets = np.arange(offsets.start, offsets.stop)
        texts: NDArray[np.object_] = self.texts[np.minimum(offsets, len(self.texts) - 1)]
        return texts

    def copy_extended(self, top: int, bottom: int) -> ColumnStorage:
        """Return a copy that also covers the rows from `top` to `bottom`."""
        extended = ColumnStorage.create_blank(min(top, self.top), max(bottom, self.bottom))
        if len(self.kinds) > _SPARSE_COPY_THRESHOLD > np.count_nonzero(self.kinds != Kind.BLANK):
            # Zeros take no memory until they are written, so a cell far below costs little.
            offsets = np.flatnonzero(self.kinds != Kind.BLANK)
            extended.write(self.top + offsets, self.numbers[offsets], self.kinds[offsets], None)
        else:
            extended.write(self.top, self.numbers, self.kinds, None)
        if self.texts is not None:
            extended.texts = np.concatenate([np.empty(self.top - extended.top, object), self.texts])
        return extended

    def write(
        self,
        rows: int | Index,
        numbers: Array,
        kinds: NDArray[np.uint8] | None,
        texts: NDArray[np.object_] | None,
    ) -> None:
        """Store values in `rows`, which is the first of consecutive rows or an array of rows."""
        offset = rows - self.top
        target = offset if isinstance(offset, np.ndarray) else slice(offset, offset + len(numbers))
        self.numbers[target] = numbers
        self.kinds[target] = Kind.NUMBER if kinds is None else kinds
        if texts is not None and kinds is not None and Kind.TEXT in kinds:
            if self.texts is None or len(self.texts) < len(self.kinds):
                old_texts = self.texts
                self.texts = np.empty(len(self.kinds), object)
                if old_texts is not None:
                    self.texts[: len(old_texts)] = old_texts
            self.texts[target] = texts


class CellStorage:
    """Reads and writes rectangles of values. Cells that were never written are blank."""

    def __init__(self, columns: dict[int, ColumnStorage] | None = None) -> None:
        self.columns = columns or {}
        self.last_row = max((column.bottom for column in self.columns.values()), default=0)
        self.last_column = max(self.columns, default=0)

    def copy(self) -> CellStorage:
        return CellStorage(
            {
                column_number: column.copy_extended(column.top, column.bottom)
                for column_number, column in self.columns.items()
            }
        )

    def with_area_cleared(self, area: Area) -> CellStorage:
        """Return a copy that is blank in `area`. Columns outside `area` are shared, not copied."""
        columns = dict(self.columns)
        for column_number, column in self.columns.items():
            stored = Area(area.sheet, column.top, column_number, column.bottom, column_number)
            if cleared := area.intersect(stored):
                columns[column_number] = column.copy_extended(column.top, column.bottom)
                blanks = ColumnStorage.create_blank(cleared.top, cleared.bottom)
                columns[column_number].write(blanks.top, blanks.numbers, blanks.kinds, None)
        return CellStorage(columns)

    def read(self, area: Area) -> Values:
        """Return values of `area.shape`. They may be a view, which a later `write` changes."""
        _, top, left, bottom, right = area
        column = self.columns.get(left)
        if left == right and column and column.top <= top and bottom <= column.bottom:
            offsets = slice(top - column.top, bottom - column.top + 1)
            numbers, kinds = column.numbers[offsets, None], column.kinds[offsets, None]
            if not np.count_nonzero(kinds):
                return Values(numbers)
            texts = column.get_texts(offsets)
            return Values(numbers, kinds, None if texts is None else texts[:, None])
        if top == bottom and right - left < _MAX_SCALAR_READ_WIDTH:
            row = [self.read_number(top, number) for number in range(left, right + 1)]
            if not any(map(isnan, row)):
                return Values(np.array([row]))
        return self._read_copy(area)

    def _read_copy(self, area: Area) -> Values:
        numbers = np.zeros(area.shape, order="F")
        kinds = np.full(area.shape, Kind.BLANK, np.uint8, order="F")
        texts = None
        for column_number in range(area.left, min(area.right, self.last_column) + 1):
            column = self.columns.get(column_number)
            if column is None:
                continue
            start_row, stop_row = max(area.top, column.top), min(area.bottom, column.bottom) + 1
            if start_row >= stop_row:
                continue
            source = slice(start_row - column.top, stop_row - column.top)
            target = slice(start_row - area.top, stop_row - area.top), column_number - area.left
            numbers[target] = column.numbers[source]
            kinds[target] = column.kinds[source]
            may_have_text = column.texts is not None and source.start < len(column.texts)
            if may_have_text and (column.kinds[source] == Kind.TEXT).any():
                if texts is None:
                    texts = np.empty(area.shape, object, order="F")
                texts[target] = column.get_texts(source)
        return Values(numbers, kinds if np.count_nonzero(kinds) else None, texts)

    def write(self, area: Area, values: Values) -> None:
        """Store `values`, which must have `area.shape`."""
        self.reserve(area)
        for offset in range(area.right - area.left + 1):
            self.columns[area.left + offset].write(
                area.top,
                values.numbers[:, offset],
                None if values.kinds is None else values.kinds[:, offset],
                None if values.texts is None else values.texts[:, offset],
            )

    def read_number(self, row: int, column: int) -> float:
        """Return a cell's value if it is a number, and NaN otherwise."""
        storage = self.columns.get(column)
        if storage is None:
            return nan
        offset = row - storage.top
        if 0 <= offset < len(storage.kinds) and storage.kinds.item(offset) == Kind.NUMBER:
            return storage.numbers.item(offset)
        return nan

    def write_number(self, row: int, column: int, number: float) -> None:
        """Store `number` in a cell that `reserve` has allocated."""
        storage = self.columns[column]
        offset = row - storage.top
        storage.numbers[offset] = number
        storage.kinds[offset] = Kind.NUMBER

    def gather(self, rows: Index, columns: Index) -> Values:
        """Read the cells at `rows` and `columns`, both of shape (n,), into values of shape (n,)."""
        gathered = ColumnStorage.create_blank(0, len(rows) - 1)
        for column_number, indices in group_indices(columns):
            if column := self.columns.get(column_number):
                indices = indices[(rows[indices] >= column.top) & (rows[indices] <= column.bottom)]
                offsets = rows[indices] - column.top
                texts = column.get_texts(offsets)
                gathered.write(indices, column.numbers[offsets], column.kinds[offsets], texts)
        return Values(gathered.numbers, gathered.kinds, gathered.texts)

    def scatter(self, rows: Index, columns: Index, values: Values) -> None:
        """Store `values` of shape (n,) at `rows` and `columns`, which `reserve` has allocated."""
        for column_number, indices in group_indices(columns):
            column_values = values[indices]
            self.columns[column_number].write(
                rows[indices], column_values.numbers, column_values.kinds, column_values.texts
            )

    def clear(self, area: Area) -> None:
        self.write(area, Values.full(area.shape, None))

    def reserve(self, area: Area) -> None:
        """Allocate `area`, so that writing it in pieces needs no reallocation."""
        for column_number in range(area.left, area.right + 1):
            column = self.columns.get(column_number)
            if column is None:
                self.columns[column_number] = ColumnStorage.create_blank(area.top, area.bottom)
            elif area.top < column.top or area.bottom > column.bottom:
                self.columns[column_number] = column.copy_extended(area.top, area.bottom)
        self.last_row = max(self.last_row, area.bottom)
        self.last_column = max(self.last_column, area.right)


def group_indices(keys: Index) -> Iterator[tuple[int, Index]]:
    """Yield each distinct value of the non-negative `keys`, ascending, with its indices."""
    # numpy sorts short integers in linear time, by radix sort.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
    boundaries = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), len(order)]
    return (
        (keys.item(order[start]), order[start:stop])
        for start, stop in pairwise(boundaries)
        if start < stop
    )
