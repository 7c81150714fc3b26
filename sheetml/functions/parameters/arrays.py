"""Parameters that take a whole array, a reference or an unevaluated argument."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sheetml.functions.coercion import to_logicals
from sheetml.functions.kernels.aggregate_inputs import PairedSample, Sample
from sheetml.functions.kernels.windows import reduce_in_order
from sheetml.functions.parameters.base import EvaluationMode, Parameter
from sheetml.functions.ranges import Range, dereference, get_array_shape, require_uniform
from sheetml.functions.results import (
    ErrorKinds,
    apply_errors,
    find_first_array_error,
    get_errors,
    get_type_mismatch_errors,
    make_booleans,
    make_scalar,
    mask_to_errors,
    merge_errors,
    select_values,
)
from sheetml.grid import Kind, Values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ArrayArgument(Parameter):
    """Passes `Values` with a whole array for each cell.

    With `is_numeric` it passes only the numbers, and any other kind of element is an error.
    """

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY
    is_numeric: bool = False

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        values = dereference(argument)
        if not self.is_numeric:
            return values, None
        has_non_number = reduce_in_order(np.maximum, values.dense_kinds) != Kind.NUMBER
        type_errors = mask_to_errors(has_non_number, Kind.VALUE)
        return values.numbers, merge_errors([find_first_array_error(values), type_errors])


class UniformArray(ArrayArgument):
    """Passes one two-dimensional array for the whole call. The block is split if it varies."""

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        if isinstance(argument, Range):
            require_uniform(*map(np.shape, argument.edges))
        prepared, errors = super().prepare(argument)
        require_uniform(prepared.shape)
        return prepared[0, 0], errors


class RawArgument(Parameter):
    """Passes the `FormulaValue` unchanged, so that the function reads only what it needs."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY


class RangeOrArray(Parameter):
    """Passes an unread `Range`, or `Values`. An argument that is itself an error propagates."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.RANGE

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        if isinstance(argument, Range):
            return argument, argument.errors
        values = dereference(argument)
        return values, get_errors(values) if values.shape[2:] == (1, 1) else None


class ArrayEvaluatedRange(RangeOrArray):
    """As `RangeOrArray`, with operators that work on whole ranges in any formula."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY


class ReferenceArgument(Parameter):
    """Passes a `Range`. Any other argument is #VALUE!, and the function is not called."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.RANGE

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        if isinstance(argument, Range):
            return argument, argument.errors
        return None, get_type_mismatch_errors(dereference(argument))


class ReferencePosition(ReferenceArgument):
    """Passes a `Range` whose cells are not read, and so are not precedents."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.POSITION


class ArrayShape(Parameter):
    """Passes the height and width of an array, or of a reference, which is not read."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.SHAPE

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        range_or_array, errors = RangeOrArray().prepare(argument)
        return get_array_shape(range_or_array), errors


class Lazy(Parameter):
    """Passes a `LazyArgument`."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.LAZY


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Variadic(Parameter):
    """Passes one `Sample` of this and all later arguments.

    With `accepts_errors`, errors in the sample do not propagate.
    """

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.RANGE
    counts_text_and_booleans: bool = False
    accepts_errors: bool = False

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        sample = Sample(argument, self.counts_text_and_booleans)
        return sample, None if self.accepts_errors else sample.errors


class VariadicLogical(Variadic):
    """As `Variadic`, but a text argument counts if it is TRUE or FALSE, or else is ignored."""

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        sample = Sample(argument, coerce_scalar=_coerce_to_logical)
        return sample, sample.errors


def _coerce_to_logical(values: Values) -> Values:
    logicals, errors = to_logicals(values)
    booleans = make_booleans(logicals)
    if errors is None:
        return booleans
    is_ignored = (errors != 0) & (values.dense_kinds == Kind.TEXT)
    return select_values(is_ignored, make_scalar(None), apply_errors(booleans, errors))


class VariadicArrays(Variadic):
    """As `Variadic`, with operators that work on whole ranges in any formula."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY


class Flattened(Parameter):
    """Passes a `Sample` of this one argument."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.RANGE

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        sample = Sample([argument])
        return sample, sample.errors


class PairedArray(Parameter):
    """Passes two arrays as one `PairedSample`. Declare it twice, as the last two parameters."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        sample = PairedSample(*argument)
        return sample, sample.errors
