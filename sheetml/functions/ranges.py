"""Vectorized references: one rectangle for each cell of a block, all on one sheet."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from sheetml.array_types import Mask
from sheetml.functions.cell_source import CellSource
from sheetml.functions.errors import SplitBlockError
from sheetml.functions.padded_values import FILL_ROW_COUNT, PaddedValues
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.functions.results import (
    SCALAR_SHAPE,
    ErrorKinds,
    apply_errors,
    check_size,
    make_error,
    make_scalar,
    mask_to_errors,
    merge_errors,
    select_values,
)
from sheetml.grid import Area, Kind, Values

# A row or column number: an int, or a four-axis array if it differs between a block's cells.
type Position = Any
# A range of up to this many cells is read in full, even beyond the used part of the sheet.
_MAX_UNCLIPPED_SIZE = 10_000
# A range with more rows than this is read as `PaddedValues` if most of them are unused.
_MIN_PADDED_HEIGHT = 5_000


def _get_min(position: Position) -> int:
    return position if isinstance(position, int) else int(position.min())


def _get_max(position: Position) -> int:
    return position if isinstance(position, int) else int(position.max())


def simplify_position(position: Position) -> Position:
    """Collapse the block axes along which `position` is constant; to an int if both are."""
    if isinstance(position, int) or np.ndim(position) == 0:
        return int(position)
    for axis in (0, 1):
        first_slice = position.take([0], axis)
        if position.shape[axis] > 1 and (position == first_slice).all():
            position = first_slice
    return int(position.item()) if position.size == 1 else position


def make_positions(first: int, last: int, axis: int) -> Position:
    """Arrange the numbers from `first` to `last` along the block's rows (0) or columns (1)."""
    if first == last:
        return first
    return np.arange(first, last + 1).reshape((1, -1, 1, 1) if axis else (-1, 1, 1, 1))


def require_uniform(*shapes: tuple[int, ...]) -> None:
    """Raise `SplitBlockError` if an array of one of `shapes` varies between the block's cells."""
    for axis in (1, 0):
        if any(shape and shape[axis] > 1 for shape in shapes):
            raise SplitBlockError(axis)


class Range:
    """A rectangle for each cell of a block. `edges` is its top, left, bottom and right.

    A cell with an error in `errors` has no reference, and its edges are only placeholders.
    """

    errors: ErrorKinds = None

    def __init__(
        self,
        source: CellSource,
        sheet: str,
        edges: tuple[Position, Position, Position, Position],
        errors: ErrorKinds = None,
    ) -> None:
        self.source = source
        self.sheet = sheet
        self.edges = tuple(map(simplify_position, edges))
        self.errors = errors

    @classmethod
    def from_area(cls, source: CellSource, area: Area) -> Range:
        return cls(source, area.sheet, (area.top, area.left, area.bottom, area.right))

    def with_edges(
        self,
        top: Position,
        left: Position,
        bottom: Position,
        right: Position,
        errors: ErrorKinds = None,
    ) -> Range:
        """Return another range on the same sheet. Existing errors take priority over `errors`."""
        errors = merge_errors([self.errors, errors])
        return Range(self.source, self.sheet, (top, left, bottom, right), errors)

    def with_source(self, source: CellSource) -> Range:
        top, left, bottom, right = self.edges
        return Range(source, self.sheet, (top, left, bottom, right), self.errors)

    def with_errors(self, errors: ErrorKinds) -> Range:
        """Return the same range with `errors`, which take priority over existing ones."""
        top, left, bottom, right = self.edges
        errors = merge_errors([errors, self.errors])
        return Range(self.source, self.sheet, (top, left, bottom, right), errors)

    @cached_property
    def height(self) -> Position:
        top, _, bottom, _ = self.edges
        return simplify_position(bottom - top + 1)

    @cached_property
    def width(self) -> Position:
        _, left, _, right = self.edges
        return simplify_position(right - left + 1)

    @cached_property
    def bounds(self) -> Area:
        """The bounding box of all cells' rectangles."""
        top, left, bottom, right = self.edges
        return Area(self.sheet, _get_min(top), _get_min(left), _get_max(bottom), _get_max(right))

    @property
    def is_uniform(self) -> bool:
        """Whether the rectangle is the same for all the block's cells."""
        return all(isinstance(edge, int) for edge in self.edges)

    @property
    def is_single_cell(self) -> bool:
        return _get_max(self.height) == _get_max(self.width) == 1

    def compute_used_shape(self) -> tuple[int, int]:
        """Compute a height and width beyond which all cells are blank, as most of `A:A` is.

        If that is less than `bounds`, it records `bounds` in `source.clipped_areas`.
        """
        bounds = self.bounds
        cells = self.source.workbook.sheets[self.sheet].cells
        right = min(bounds.right, cells.last_column)
        columns = map(cells.columns.get, range(bounds.left, right + 1))
        bottom = min(bounds.bottom, max((column.bottom for column in columns if column), default=0))
        if bottom < bounds.bottom or right < bounds.right:
            self.source.clipped_areas.add(bounds)
        return max(1, bottom - bounds.top + 1), max(1, right - bounds.left + 1)

    def truncate(self, height: int, width: int) -> Range:
        """Keep at most the first `height` rows and `width` columns."""
        if _get_max(self.height) <= height and _get_max(self.width) <= width:
            return self
        top, left, bottom, right = self.edges
        return self.with_edges(
            top, left, np.minimum(bottom, top + height - 1), np.minimum(right, left + width - 1)
        )

    def clip_to_used(self) -> Range:
        return self.truncate(*self.compute_used_shape())

    def read_values(self) -> Values:
        """Read each cell's rectangle. The block is split unless all have the same shape."""
        require_uniform(np.shape(self.height), np.shape(self.width))
        top, left, _, _ = self.edges
        if self.height > _MIN_PADDED_HEIGHT and isinstance(top, int) and self.errors is None:
            used_row_count = max(self.compute_used_shape()[0], FILL_ROW_COUNT + 1)
            if 2 * used_row_count < self.height:
                blanks = Values.full((1, 1, FILL_ROW_COUNT, self.width), None)
                used_rows = self.truncate(used_row_count, self.width).read_values()
                return PaddedValues(used_rows, blanks, self.height)
        block_shape = np.broadcast_shapes(np.shape(top), np.shape(left), SCALAR_SHAPE)[:2]
        check_size((*block_shape, self.height, self.width))
        bounds = self.bounds
        check_size((1, 1, *bounds.shape))
        is_row_per_cell = block_shape[1] == 1 and self.height == 1 and isinstance(left, int)
        if block_shape == (1, 1):
            values = _read_reshaped(self.source, bounds, (1, 1, *bounds.shape), self.errors)
        elif is_row_per_cell and _is_consecutive(top):
            shape = block_shape[0], 1, 1, self.width
            values = _read_reshaped(self.source, bounds, shape, self.errors)
        else:
            rows = top + np.arange(self.height).reshape(1, 1, -1, 1)
            values = self.read_cells(rows, left + np.arange(self.width).reshape(1, 1, 1, -1))
        return apply_errors(values, self.errors)

    def read_with_blank_padding(self) -> Values:
        """Read each cell's rectangle, padded with blanks to the largest height and width."""
        top, left, _, _ = self.edges
        height, width = _get_max(self.height), _get_max(self.width)
        if isinstance(self.height, int) and isinstance(self.width, int):
            return self.read_values()
        block_shape = np.broadcast_shapes(*map(np.shape, self.edges))[:2]
        check_size((*block_shape, height, width))
        row_offsets, column_offsets = np.arange(height).reshape(1, 1, -1, 1), np.arange(width)
        is_inside = (row_offsets < self.height) & (column_offsets < self.width)
        values = self.read_cells(top + row_offsets * is_inside, left + column_offsets * is_inside)
        return apply_errors(select_values(is_inside, values, make_scalar(None)), self.errors)

    def read_cells(self, rows: Position, columns: Position, is_used: Mask | bool = True) -> Values:
        """Gather the sheet's cells at `rows` and `columns`, which broadcast together.

        Where `is_used` is false or the range has an error, the cell need not have a value.
        """
        top, bottom = _get_min(rows), _get_max(rows)
        area = Area(self.sheet, top, _get_min(columns), bottom, _get_max(columns))
        check_size((1, 1, *area.shape))
        index = rows - area.top, columns - area.left
        try:
            return self.source.read(area)[index]
        except UnknownPrecedentError as error:
            is_blocked = np.array(error.is_missing[index] & is_used, ndmin=4)
            if self.errors is not None:
                is_blocked = is_blocked & (self.errors == 0)
            row_offsets, column_offsets, _ = np.broadcast_arrays(*index, is_blocked)
            is_required = np.zeros(area.shape, bool)
            np.logical_or.at(is_required, (row_offsets, column_offsets), is_blocked)
            error.restrict(is_required).block_results(is_blocked)
            return error.fill_missing()[index]

    def intersect_implicitly(self, area: Area) -> Range:
        """Select, for each cell of `area`, the range's cell in the same row or column."""
        if self.is_single_cell:
            return self
        top, left, bottom, right = self.edges
        row = np.where(top == bottom, top, make_positions(area.top, area.bottom, 0))
        column = np.where(left == right, left, make_positions(area.left, area.right, 1))
        is_outside = (row < top) | (row > bottom) | (column < left) | (column > right)
        errors = mask_to_errors(np.array(is_outside, ndmin=4), Kind.VALUE)
        row, column = np.clip(row, top, bottom), np.clip(column, left, right)
        return self.with_edges(row, column, row, column, errors)


class SingleCellRange(Range):
    """The most common reference: one cell for each cell of the block, which make up `bounds`."""

    def __init__(self, source: CellSource, bounds: Area) -> None:
        self.source = source
        self.sheet = bounds.sheet
        self.bounds = bounds
        self.height = self.width = 1

    @cached_property
    def edges(self) -> tuple[Position, ...]:  # type: ignore[override]
        _, top, left, bottom, right = self.bounds
        rows, columns = make_positions(top, bottom, 0), make_positions(left, right, 1)
        return rows, columns, rows, columns

    def read_values(self) -> Values:
        return _read_reshaped(self.source, self.bounds, (*self.bounds.shape, 1, 1))


class RangeUnion(tuple[Range, ...]):
    """A union of references, or a 3D reference. Only some functions accept one."""

    __slots__ = ()


type FormulaValue = Values | Range | RangeUnion


def dereference(value: FormulaValue) -> Values:
    """Convert `value` to values: a range gives all its cells, and a union #VALUE!."""
    if isinstance(value, Values):
        return value
    return make_error(Kind.VALUE) if isinstance(value, RangeUnion) else value.read_values()


def get_array_shape(value: Range | Values) -> tuple[Position, Position]:
    """Return the height and width of each cell's range or array."""
    if isinstance(value, Range):
        return value.height, value.width
    return value.shape[2], value.shape[3]


def get_uniform_shape(value: Range | Values) -> tuple[int, int]:
    """Return the height and width of `value`. The block is split unless all cells agree."""
    height, width = get_array_shape(value)
    require_uniform(np.shape(height), np.shape(width))
    return height, width


def clip_to_common_shape(*arguments: FormulaValue) -> list[FormulaValue]:
    """Truncate large ranges of one shape after the first row and column that none of them uses.

    Other `arguments` are returned unchanged.
    """
    ranges = [argument for argument in arguments if isinstance(argument, Range)]
    shapes = {(_get_max(reference.height), _get_max(reference.width)) for reference in ranges}
    if len(ranges) < len(arguments) or len(shapes) != 1 or prod(*shapes) <= _MAX_UNCLIPPED_SIZE:
        return list(arguments)
    heights, widths = zip(*(reference.compute_used_shape() for reference in ranges), strict=True)
    return [reference.truncate(max(heights) + 1, max(widths) + 1) for reference in ranges]


def _read_reshaped(
    source: CellSource, area: Area, shape: tuple[int, ...], errors: ErrorKinds = None
) -> Values:
    try:
        return source.read(area).reshape(*shape)
    except UnknownPrecedentError as error:
        is_blocked = error.is_missing.reshape(shape)
        error.block_results(is_blocked if errors is None else is_blocked & (errors == 0))
        return error.fill_missing().reshape(*shape)


def _is_consecutive(rows: Position) -> bool:
    return bool((np.diff(rows, axis=0) == 1).all())
