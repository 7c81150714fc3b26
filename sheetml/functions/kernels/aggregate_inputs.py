"""The numbers in the arguments of an aggregate function, as SUM and AVERAGE count them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from sheetml.array_types import Mask
from sheetml.autodiff import Numbers, flush_cancellation_to_zero, is_tracing_literally
from sheetml.functions.coercion import to_numbers
from sheetml.functions.kernels.deviations import Deviations
from sheetml.functions.kernels.flattened_ranges import FlattenedRanges, flatten_if_overlapping
from sheetml.functions.kernels.windows import is_separable, reduce_in_order, reduce_windows
from sheetml.functions.padded_values import PaddedValues, align_padded
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.functions.ranges import (
    FormulaValue,
    Range,
    RangeUnion,
    clip_to_common_shape,
    dereference,
    require_uniform,
)
from sheetml.functions.results import (
    SCALAR_SHAPE,
    ErrorKinds,
    apply_errors,
    check_size,
    find_first_array_error,
    materialize_errors,
    merge_errors,
    reduce_to_first_error,
)
from sheetml.grid import Kind, Values

type _Coercion = Callable[[Values], Values]


def _coerce_to_number(values: Values) -> Values:
    numbers, errors = to_numbers(values)
    return apply_errors(Values(numbers), errors)


class _Segment:
    """The values of one range or array, and their reduction for each cell of the block.

    If `window` is set, `values` is two-dimensional and covers its bounding box, which all cells
    share. Otherwise `values` has four axes, with an array for each cell.
    """

    def __init__(self, argument: Values | Range, coerce_scalar: _Coercion) -> None:
        self.window: Range | None = None
        if isinstance(argument, Values):
            # Text and booleans count if they are direct arguments, but not in cells or arrays.
            needs_coercion = argument.shape[2:] == (1, 1) and argument.kinds is not None
            self.values = coerce_scalar(argument) if needs_coercion else argument
            return
        if argument.is_single_cell:
            self.values = argument.read_values()
            return
        reference = argument.clip_to_used()
        if not is_separable(reference) or reference.errors is not None:
            self.values = reference.read_with_blank_padding()
            return
        check_size((1, 1, *reference.bounds.shape))
        self.window = reference
        try:
            self.values = reference.source.read(reference.bounds)
        except UnknownPrecedentError as error:
            error.block_results(self.reduce(np.maximum, error.is_missing * 1.0) > 0)
            self.values = error.fill_missing()

    def reduce(self, combine: np.ufunc, data: Numbers) -> Numbers:
        """Reduce `data`, which has the shape of `values`, to one number for each cell."""
        if self.window is None:
            return reduce_in_order(combine, data)
        return reduce_windows(combine, data, self.window)

    def find_first_error(self) -> ErrorKinds:
        return reduce_to_first_error(partial(self.reduce, np.minimum), self.values)

    def flatten(self) -> Values:
        """Return each cell's values along the last axis."""
        values = self.window.read_with_blank_padding() if self.window else self.values
        return values.reshape(*values.shape[:2], 1, -1)


class _FillSegment(_Segment):
    """The identical fill rows of a padded array, stored as one row and a count."""

    def __init__(self, array: PaddedValues) -> None:
        self.window = None
        self.values = array.fill_row
        self.row_count = array.height - array.used_row_count

    def reduce(self, combine: np.ufunc, data: Numbers) -> Numbers:
        row_result = super().reduce(combine, data)
        if combine is np.multiply:
            return row_result**self.row_count
        return row_result * self.row_count if combine is np.add else row_result

    def flatten(self) -> Values:
        block_shape = self.values.shape[:2]
        shape = (*block_shape, self.row_count, self.values.shape[3])
        check_size(shape)
        return self.values.broadcast_to(shape).reshape(*block_shape, 1, -1)


def _split_segments(argument: FormulaValue, coerce_scalar: _Coercion) -> list[_Segment]:
    if isinstance(argument, RangeUnion):
        return [_Segment(reference, coerce_scalar) for reference in argument]
    if isinstance(argument, PaddedValues):
        return [_Segment(argument.used_rows, coerce_scalar), _FillSegment(argument)]
    return [_Segment(argument, coerce_scalar)]


class Sample:
    """The numbers in `arguments`. Each reduction returns one result for each cell of the block.

    With `counts_text_and_booleans`, text in cells counts as 0 and booleans as 1 or 0, as in
    AVERAGEA. `coerce_scalar` converts an argument that is a single value and not a reference.
    """

    def __init__(
        self,
        arguments: Sequence[FormulaValue],
        counts_text_and_booleans: bool = False,
        coerce_scalar: _Coercion = _coerce_to_number,
    ) -> None:
        self._segments = [
            segment
            for argument in arguments
            for segment in _split_segments(argument, coerce_scalar)
        ]
        self.counts_text_and_booleans = counts_text_and_booleans

    def _find_counted(self, values: Values) -> Mask:
        kinds = values.dense_kinds
        is_counted: Mask = kinds == Kind.NUMBER
        if self.counts_text_and_booleans:
            is_counted = is_counted | (kinds == Kind.BOOLEAN) | (kinds == Kind.TEXT)
        return is_counted

    @cached_property
    def errors(self) -> ErrorKinds:
        return merge_errors(segment.find_first_error() for segment in self._segments)

    def fold(self, combine: np.ufunc, identity: float) -> Numbers:
        """Reduce the numbers with `combine`, using `identity` for values that do not count."""

        def reduce_segment(segment: _Segment) -> Numbers:
            values = segment.values
            # Blanks and text are stored as 0, so a sum needs no mask unless there are booleans.
            if values.kinds is None or (identity == 0 and Kind.BOOLEAN not in values.kinds):
                return segment.reduce(combine, values.numbers)
            numbers = np.where(self._find_counted(values), values.numbers, identity)
            return segment.reduce(combine, numbers)

        return reduce(combine, map(reduce_segment, self._segments))

    def count_where(self, predicate: Callable[[Values], Mask]) -> Numbers:
        return sum(
            segment.reduce(np.add, predicate(segment.values) * 1.0) for segment in self._segments
        )

    def count(self) -> Numbers:
        return self.count_where(self._find_counted)

    def count_without_errors(self) -> Numbers:
        """Count the numbers, for a function that skips errors instead of propagating them."""
        return self.count_where(lambda values: self._find_counted(materialize_errors(values)))

    def sum_terms(self, term: Callable[[Numbers], Numbers] | None = None) -> Numbers:
        """Sum the numbers, or the function `term` of each."""
        if term is None:
            return self.fold(np.add, 0.0)

        def sum_segment(segment: _Segment) -> Numbers:
            terms = np.where(self._find_counted(segment.values), term(segment.values.numbers), 0.0)
            return segment.reduce(np.add, terms)

        return reduce(np.add, map(sum_segment, self._segments))

    def sum(self) -> Numbers:
        """Sum as SUM does, which gives 0 if the last number cancels all but the lowest bits."""
        total = self.sum_terms()
        if self.is_untraced:
            max_magnitude = max(
                np.fmax.reduce(np.abs(segment.values.numbers), None) for segment in self._segments
            )
            # Finding each cell's last number is slow, so first test against a bound on it.
            if (flush_cancellation_to_zero(total, 2 * max_magnitude) == total).all():
                return total
        elif not is_tracing_literally():
            return total
        last_numbers = np.zeros(SCALAR_SHAPE)
        for segment in self._segments:
            values = segment.values
            indices = np.arange(values.size).reshape(values.shape)
            last_index = segment.reduce(
                np.maximum, np.where(self._find_counted(values), indices, -1)
            )
            last_numbers = np.where(
                last_index < 0, last_numbers, values.numbers.ravel()[last_index]
            )
        return flush_cancellation_to_zero(total, total - last_numbers)

    def flatten(self) -> tuple[Numbers, Mask]:
        """Return each cell's numbers along the last axis, 0 where not counted, and that mask."""
        arrays = [
            segment.flatten()
            for segment in self._segments
            if not isinstance(segment, _FillSegment) or self._find_counted(segment.values).any()
        ]
        block_shape = np.broadcast_shapes(*(array.shape[:2] for array in arrays))
        check_size((*block_shape, 1, sum(array.shape[3] for array in arrays)))
        arrays = [array.broadcast_to((*block_shape, *array.shape[2:])) for array in arrays]
        return self._mask_numbers(Values.concatenate(arrays, 3))

    def _mask_numbers(self, values: Values) -> tuple[Numbers, Mask]:
        is_counted = self._find_counted(values)
        return np.where(is_counted, values.numbers, 0.0), is_counted

    @cached_property
    def flattened_ranges(self) -> FlattenedRanges | None:
        """One array for all cells, if the sample is a single long expanding or sliding range."""
        window = self._segments[0].window
        return flatten_if_overlapping([window]) if window and len(self._segments) == 1 else None

    @property
    def is_untraced(self) -> bool:
        return all(isinstance(segment.values.numbers, np.ndarray) for segment in self._segments)

    def get_flattened_numbers(self, flattened: FlattenedRanges) -> tuple[Numbers, Mask]:
        """Return the numbers and mask as `flatten` does, but in the layout of `flattened`."""
        return self._mask_numbers(flattened.cells[0])

    def build_deviations(self, allows_sharing: bool = True) -> tuple[Deviations, Numbers]:
        """Return a `Deviations`, and the numbers in its layout.

        That layout is `flattened_ranges` only for an expanding range, and with `allows_sharing`.
        """
        if allows_sharing and (flattened := self.flattened_ranges) and flattened.is_expanding():
            numbers, is_counted = self.get_flattened_numbers(flattened)
            return Deviations(is_counted, flattened), numbers
        numbers, is_counted = self.flatten()
        return Deviations(is_counted), numbers

    def sum_squared_deviations(self) -> Numbers:
        deviations, numbers = self.build_deviations()
        return deviations.sum_powers(numbers)

    def build_order_selector(self) -> Callable[[Numbers], Numbers]:
        """Build a function that returns each cell's order statistics for zero-based ranks."""
        if self.is_untraced and self.flattened_ranges:
            numbers, is_counted = self.get_flattened_numbers(self.flattened_ranges)
            select = self.flattened_ranges.build_order_selector(
                np.where(is_counted, numbers, np.inf)
            )
            return lambda ranks: select(_clip_ranks(ranks, numbers.size))
        numbers, is_counted = self.flatten()
        sorted_numbers = np.sort(np.where(is_counted, numbers, np.inf), axis=3)
        length = sorted_numbers.shape[3]
        starts = np.arange(0, sorted_numbers.size, length).reshape(*sorted_numbers.shape[:2], 1, 1)
        return lambda ranks: sorted_numbers.ravel()[starts + _clip_ranks(ranks, length)]


def _clip_ranks(ranks: Numbers, length: int) -> Numbers:
    """Convert `ranks` to valid indices. NaN becomes 0."""
    return np.fmin(np.fmax(np.asarray(ranks), 0), length - 1).astype(np.intp)


class PairedSample(Deviations):
    """Two arrays of the same size, `first` and `second`. A pair counts if both are numbers.

    With `allows_sharing`, long expanding ranges are stored once, as `FlattenedRanges`.
    """

    def __init__(
        self, first: FormulaValue, second: FormulaValue, allows_sharing: bool = True
    ) -> None:
        flattened = flatten_if_overlapping([first, second]) if allows_sharing else None
        if flattened and flattened.is_expanding():
            x, y = flattened.cells
            self.errors = merge_errors(map(flattened.find_first_error, flattened.cells))
        else:
            flattened = None
            x, y, self.errors = _read_pairs(first, second)
        super().__init__((x.dense_kinds == Kind.NUMBER) & (y.dense_kinds == Kind.NUMBER), flattened)
        self.first = np.where(self.is_counted, x.numbers, 0.0)
        self.second = np.where(self.is_counted, y.numbers, 0.0)


def _read_pairs(first: FormulaValue, second: FormulaValue) -> tuple[Values, Values, ErrorKinds]:
    """Read both arguments along the last axis. Unequal sizes are #N/A."""
    sizes = [
        argument.height * argument.width if isinstance(argument, Range) else 0
        for argument in (first, second)
    ]
    if not np.all(sizes[0] == sizes[1]):
        # Padding would hide which cells have ranges of different sizes.
        require_uniform(*map(np.shape, sizes))
    arrays = [
        argument.read_with_blank_padding() if isinstance(argument, Range) else dereference(argument)
        for argument in clip_to_common_shape(first, second)
    ]
    padded = align_padded(arrays)
    if padded and any(Kind.NUMBER not in array.fill_rows.dense_kinds for array in padded):
        # No pair in the fill rows counts, but an error there does, so one of them is kept.
        arrays = [array.materialize_rows(array.used_row_count + 1) for array in padded]
    x, y = (array.reshape(*array.shape[:2], 1, -1) for array in arrays)
    error_arrays = [find_first_array_error(x), find_first_array_error(y)]
    if x.shape[3] != y.shape[3]:
        error_arrays.append(np.full(SCALAR_SHAPE, Kind.NA, np.uint8))
        x, y = x[..., :1], y[..., :1]
    check_size(np.broadcast_shapes(x.shape, y.shape))
    return x, y, merge_errors(error_arrays)
