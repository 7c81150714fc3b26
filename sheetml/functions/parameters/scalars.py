"""Parameters that take one value, and are broadcast over an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sheetml.autodiff import Tracer, require_domain
from sheetml.functions.coercion import to_logicals, to_numbers, to_texts
from sheetml.functions.parameters.base import Parameter
from sheetml.functions.ranges import require_uniform
from sheetml.functions.results import (
    ErrorKinds,
    get_errors,
    mask_to_errors,
    materialize_errors,
    merge_errors,
)
from sheetml.grid import Kind, Values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnyValue(Parameter):
    """Passes `Values` of any kind. With `accepts_errors`, errors are passed and not propagated."""

    accepts_errors: bool = False

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        if self.accepts_errors:
            return materialize_errors(argument), None
        return argument, get_errors(argument)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Number(Parameter):
    """Passes an array of numbers. Outside the limits, the result is `domain_error`.

    With `is_integer`, the number is truncated before the limits are checked.
    """

    is_integer: bool = False
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    domain_error: int = Kind.NUM

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        numbers, coercion_errors = self._coerce(argument)
        error_arrays = [coercion_errors]
        if self.is_integer:
            numbers = np.trunc(numbers)
        limits = (self.above, self.at_least, self.below, self.at_most)
        comparisons = (np.greater, np.greater_equal, np.less, np.less_equal)
        for limit, compare in zip(limits, comparisons, strict=True):
            if limit is None:
                continue
            if isinstance(numbers, Tracer):
                numbers = require_domain(compare(numbers, limit), numbers)
            else:
                error_arrays.append(mask_to_errors(~compare(numbers, limit), self.domain_error))
        errors = merge_errors(error_arrays)
        if errors is not None:
            # The body never gets a number outside its declared domain.
            numbers = np.where(errors != 0, self._get_valid_placeholder(), numbers)
        return numbers, errors

    def get_coercion_errors(self, argument: Values, errors: ErrorKinds) -> ErrorKinds:
        return self._coerce(argument)[1]

    def _coerce(self, argument: Values) -> tuple[Any, ErrorKinds]:
        numbers, errors = to_numbers(argument)
        if self.is_strict and argument.kinds is not None:
            boolean_errors = mask_to_errors(argument.kinds == Kind.BOOLEAN, Kind.VALUE)
            errors = merge_errors([errors, boolean_errors])
        return numbers, errors

    def _get_valid_placeholder(self) -> float:
        """Return a number within the limits."""
        lower = self.at_least if self.above is None else self.above
        upper = self.at_most if self.below is None else self.below
        if lower is None:
            return 1.0 if upper is None else min(1.0, upper - 1)
        return lower + 1 if upper is None or lower + 1 < upper else (lower + upper) / 2


class Logical(Parameter):
    """Passes an array of booleans."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        return to_logicals(argument)


class Text(Parameter):
    """Passes an array of `str`."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        return to_texts(argument)


class Uniform(Parameter):
    """Passes one Python scalar for the whole call, such as a mode, coerced by `inner`.

    The block is split if its cells' values differ, and an array makes one call for each element.
    """

    inner: Parameter

    def __init__(self, inner: Parameter) -> None:
        super().__init__(default=inner.default, is_strict=inner.is_strict)
        object.__setattr__(self, "inner", inner)

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        argument = materialize_errors(argument)
        argument = argument.with_numbers(np.asarray(argument.numbers))
        first_value = argument[:1, :1, :1, :1]
        shape = argument.shape
        if argument.size > 1 and argument.find_differences(first_value.broadcast_to(shape)).any():
            require_uniform(shape)
        prepared, errors = self.inner.prepare(first_value)
        return (prepared if isinstance(prepared, Values) else np.asarray(prepared)).item(), errors
