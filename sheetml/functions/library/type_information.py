"""Functions that test or report the type of a value."""

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.kernels.indexing import gather_cells
from sheetml.functions.parameters import AnyValue, Number, RangeOrArray, RawArgument
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion, dereference, get_uniform_shape
from sheetml.functions.registry import function
from sheetml.functions.results import (
    make_error,
    make_scalar,
    materialize_errors,
    select_values,
    set_error_where,
)
from sheetml.grid import Kind, Values

_ERROR_KINDS = range(Kind.ERROR, Kind.UNKNOWN)
# TYPE's results, indexed by `Kind`: number, blank, boolean, text, error.
_TYPE_CODES = np.array([1, 1, 4, 2, 16])
_ARRAY_TYPE_CODE = 64.0


def _declare_type_test(name: str, description: str, *kinds: int) -> None:
    # A lookup table for every value of a `uint8` kind.
    is_accepted_kind = np.isin(np.arange(256), kinds)

    def body(value: Values) -> Numbers:
        return is_accepted_kind[value.dense_kinds]

    body.__doc__ = f"Return whether a value is {description}."
    function(name, AnyValue(accepts_errors=True))(body)


_declare_type_test("ISNUMBER", "a number", Kind.NUMBER)
_declare_type_test("ISBLANK", "an empty cell", Kind.BLANK)
_declare_type_test("ISLOGICAL", "TRUE or FALSE", Kind.BOOLEAN)
_declare_type_test("ISTEXT", "text", Kind.TEXT)
_declare_type_test("ISNONTEXT", "not text", Kind.NUMBER, Kind.BLANK, Kind.BOOLEAN, *_ERROR_KINDS)
_declare_type_test("ISERROR", "an error", *_ERROR_KINDS)
_declare_type_test(
    "ISERR", "an error other than #N/A", *(kind for kind in _ERROR_KINDS if kind != Kind.NA)
)
_declare_type_test("ISNA", "#N/A", Kind.NA)


@function("ISEVEN", Number(is_integer=True, is_strict=True))
def iseven(number: Numbers) -> Numbers:
    """Return whether a number's integer part is even."""
    return number % 2 == 0


@function("ISODD", Number(is_integer=True, is_strict=True))
def isodd(number: Numbers) -> Numbers:
    """Return whether a number's integer part is odd."""
    return number % 2 == 1


@function("ISREF", RawArgument())
def isref(value: FormulaValue) -> Numbers:
    """Return whether a value is a reference."""
    if isinstance(value, Range) and value.errors is not None:
        return value.errors == 0
    return isinstance(value, Range | RangeUnion)


@function("NA")
def na() -> Values:
    """Return the error value #N/A."""
    return make_error(Kind.NA)


@function("N", RangeOrArray())
def n(value: Range | Values) -> Values:
    """Return a number or an error unchanged, TRUE as 1, and anything else as 0."""
    values = gather_cells(value, 0, 0, Kind.REF) if isinstance(value, Range) else value
    return select_values(values.dense_kinds < Kind.ERROR, Values(values.numbers), values)


@function("ERROR.TYPE", AnyValue(accepts_errors=True))
def error_type(value: Values) -> Values:
    """Return the code number of an error value."""
    kinds = value.dense_kinds
    return set_error_where(kinds < Kind.ERROR, Kind.NA, kinds - (Kind.ERROR - 1.0))


@function("TYPE", RawArgument())
def type_(value: FormulaValue) -> Values | Numbers:
    """Return 1 for a number, 2 for text, 4 for a logical, 16 for an error or 64 for an array."""
    if not isinstance(value, RangeUnion) and get_uniform_shape(value) != (1, 1):
        return make_scalar(_ARRAY_TYPE_CODE)
    kinds = materialize_errors(dereference(value)).dense_kinds
    return _TYPE_CODES[np.minimum(kinds, Kind.ERROR)]
