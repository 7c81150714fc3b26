"""Joining text with delimiters, and splitting it at them."""

import re
from functools import lru_cache
from itertools import chain, cycle, islice, zip_longest
from math import floor, isfinite, prod
from typing import Any

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.coercion import to_texts
from sheetml.functions.library.text.strings import concatenate
from sheetml.functions.padded_values import PaddedValues
from sheetml.functions.parameters import (
    AnyValue,
    ArrayArgument,
    Integer,
    Logical,
    Number,
    RawArgument,
    Text,
)
from sheetml.functions.ranges import (
    FormulaValue,
    Range,
    RangeUnion,
    clip_to_common_shape,
    dereference,
)
from sheetml.functions.registry import function
from sheetml.functions.results import (
    MAX_TEXT_LENGTH,
    ErrorKinds,
    apply_errors,
    check_size,
    find_first_array_error,
    make_scalar,
    merge_errors,
    select_values,
)
from sheetml.functions.scalar_map import (
    CALC_ERROR,
    NA_ERROR,
    VALUE_ERROR,
    vectorize_scalar,
    vectorize_spilling,
)
from sheetml.grid import Kind, Scalar, Values

_BINARY_FLAG = Integer(choices=(0, 1), domain_error=Kind.VALUE, default=0.0)
_VALUE_OR_NA = AnyValue(accepts_errors=True, default=NA_ERROR)


@vectorize_scalar
def _join_texts(
    delimiters: tuple[str, ...], ignore_empty: bool, *groups: tuple[str, ...]
) -> Scalar:
    """Join the texts of all `groups`, cycling through `delimiters`."""
    texts = [text for group in groups for text in group if text or not ignore_empty]
    separators = list(islice(cycle(delimiters), max(len(texts) - 1, 0)))
    if sum(map(len, texts)) + sum(map(len, separators)) > MAX_TEXT_LENGTH:
        return CALC_ERROR
    return "".join(chain.from_iterable(zip_longest(texts, separators, fillvalue="")))


@function(
    "TEXTJOIN",
    ArrayArgument(default=""),
    Logical(default=True),
    RawArgument(),
    repeated_parameter_count=1,
    skips_empty=True,
)
def textjoin(delimiters: Values, ignore_empty: Numbers, *arguments: FormulaValue) -> Values:
    """Return the texts of ranges joined with a delimiter, optionally skipping empty ones."""
    read = _read_without_empty_rows if ignore_empty.all() else dereference
    arrays = [
        read(area)
        for argument in arguments
        for area in (argument if isinstance(argument, RangeUnion) else [argument])
    ]
    errors = merge_errors(map(find_first_array_error, (delimiters, *arrays)))
    result = _join_texts(_to_text_tuples(delimiters), ignore_empty, *map(_to_text_tuples, arrays))
    return apply_errors(result, errors)


@function("CONCAT", RawArgument(), repeated_parameter_count=1)
def concat(*arguments: FormulaValue) -> Values:
    """Return the concatenation of the texts of ranges, row by row."""
    if all(map(_is_scalar, arguments)):
        texts, errors = zip(*map(to_texts, map(dereference, arguments)), strict=True)
        return apply_errors(concatenate(*texts), merge_errors(errors))
    return textjoin(make_scalar(""), np.array(True), *arguments)


def _read_without_empty_rows(argument: FormulaValue) -> Values:
    """Dereference `argument`, without the trailing empty rows of whole columns."""
    values = dereference(clip_to_common_shape(argument)[0])
    if isinstance(values, PaddedValues):
        fill_texts, errors = to_texts(values.fill_rows)
        if errors is None and (fill_texts == "").all():
            return values.used_rows
    return values


def _is_scalar(argument: FormulaValue) -> bool:
    if isinstance(argument, Values):
        return argument.shape[2:] == (1, 1)
    return isinstance(argument, Range) and argument.is_single_cell


def _to_text_tuples(array: Values) -> Any:
    """Pack each cell's array into one tuple of texts, in an object array of the block's shape."""
    rows = to_texts(array)[0].reshape(prod(array.shape[:2]), -1).tolist()
    return np.fromiter(map(tuple, rows), object, len(rows)).reshape(*array.shape[:2], 1, 1)


class _Delimiters(ArrayArgument):
    """Return a tuple of alternative delimiters for each cell."""

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        values = dereference(argument)
        return _to_text_tuples(values), find_first_array_error(values)


@lru_cache(1024)
def _compile_delimiters(delimiters: tuple[str, ...], ignore_case: int) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, delimiters)), re.IGNORECASE if ignore_case else 0)


@vectorize_scalar
def _slice_at_delimiter(
    is_after: bool,
    text: str,
    delimiters: tuple[str, ...],
    instance_num: float | None,
    ignore_case: int,
    match_end: int,
) -> Scalar:
    """Slice `text` before or after occurrence `instance_num`, counted from the end if negative.

    With `match_end`, the boundary of `text` that the search reaches last counts as a delimiter.
    """
    occurrence = 1 if instance_num is None or not isfinite(instance_num) else floor(instance_num)
    # Excel validates the lengths only if `instance_num` is given.
    if instance_num is not None and (
        occurrence == 0 or max(abs(occurrence), min(map(len, delimiters))) > len(text)
    ):
        return VALUE_ERROR
    spans = [match.span() for match in _compile_delimiters(delimiters, ignore_case).finditer(text)]
    if match_end:
        spans = [*spans, (len(text), len(text))] if occurrence > 0 else [(0, 0), *spans]
    if abs(occurrence) > len(spans):
        return NA_ERROR
    start, end = spans[occurrence - 1 if occurrence > 0 else occurrence]
    return text[end:] if is_after else text[:start]


def _slice_with_fallback(*arguments: Any, is_after: bool) -> Values:
    """Call `_slice_at_delimiter`. The last of `arguments` is the result if nothing is found."""
    *search_arguments, if_not_found = arguments
    result = _slice_at_delimiter(is_after, *search_arguments)
    fallback = select_values(if_not_found.dense_kinds == Kind.BLANK, make_scalar(""), if_not_found)
    return select_values(result.dense_kinds == Kind.NA, fallback, result)


_SLICE_PARAMETERS = (
    Text(),
    _Delimiters(),
    Number(default=None),
    _BINARY_FLAG,
    _BINARY_FLAG,
    _VALUE_OR_NA,
)


@function("TEXTBEFORE", *_SLICE_PARAMETERS, skips_empty=True)
def textbefore(*arguments: Any) -> Values:
    """Return the text before an occurrence of a delimiter."""
    return _slice_with_fallback(*arguments, is_after=False)


@function("TEXTAFTER", *_SLICE_PARAMETERS, skips_empty=True)
def textafter(*arguments: Any) -> Values:
    """Return the text after an occurrence of a delimiter."""
    return _slice_with_fallback(*arguments, is_after=True)


@function(
    "TEXTSPLIT",
    Text(),
    _Delimiters(default=None),
    _Delimiters(default=None),
    Logical(default=False),
    _BINARY_FLAG,
    _VALUE_OR_NA,
    skips_empty=True,
)
@vectorize_spilling
def textsplit(
    text: str,
    column_delimiters: tuple[str, ...] | None,
    row_delimiters: tuple[str, ...] | None,
    ignore_empty: bool,
    ignore_case: int,
    pad_with: Scalar,
) -> list[list[Scalar]]:
    """Return a text split at delimiters into columns and rows."""
    all_delimiters = (column_delimiters or ()) + (row_delimiters or ())
    if not text or not all_delimiters or "" in all_delimiters:
        return [[VALUE_ERROR]]

    def split(string: str, delimiters: tuple[str, ...] | None) -> list[str]:
        fields = (
            _compile_delimiters(delimiters, ignore_case).split(string) if delimiters else [string]
        )
        return [field for field in fields if field or not ignore_empty]

    split_rows = (split(row_text, column_delimiters) for row_text in split(text, row_delimiters))
    rows = [row for row in split_rows if row]
    width = max(map(len, rows), default=0)
    check_size((1, 1, len(rows), width))
    return [[*row, *[pad_with] * (width - len(row))] for row in rows] or [[CALC_ERROR]]
