"""Excel's arithmetic, comparison and concatenation operators."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Index
from sheetml.autodiff import (
    Numbers,
    Tracer,
    compare_numbers,
    flush_cancellation_to_zero,
    is_tracing_literally,
)
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.functions.coercion import to_numbers, to_texts
from sheetml.functions.kernels.sort_keys import factorize_texts
from sheetml.functions.padded_values import PaddedValues, pad_like, try_map_padded
from sheetml.functions.results import (
    MAX_TEXT_LENGTH,
    align_arrays,
    apply_errors,
    get_errors,
    make_booleans,
    make_numbers,
    make_texts,
    materialize_errors_if_literal,
    merge_errors,
    set_error_where,
)
from sheetml.grid import Kind, Values

_KIND_COUNT = 256
# In comparisons any number is less than any text, and any text less than FALSE.
_TEXT_RANK, _BOOLEAN_RANK = 1, 2
_KIND_RANKS = np.zeros(_KIND_COUNT, np.int8)
_KIND_RANKS[[Kind.TEXT, Kind.BOOLEAN]] = _TEXT_RANK, _BOOLEAN_RANK
# These move a number below, and a boolean above, the codes of all texts.
_KIND_CODE_OFFSETS = np.zeros(_KIND_COUNT, np.int32)
_KIND_CODE_OFFSETS[[Kind.NUMBER, Kind.BOOLEAN]] = -(2**29), 2**29
# An exponent is an odd root if its reciprocal is this close to an odd integer.
_ODD_ROOT_TOLERANCE = 1e-12


def divide(numerator: Numbers, denominator: Numbers) -> Values:
    """Divide, with #DIV/0! where `denominator` is zero."""
    quotient = make_numbers(numerator / denominator)
    is_known_finite = quotient.kinds is None and isinstance(numerator, np.ndarray)
    if isinstance(denominator, Tracer) or is_known_finite:
        return quotient
    return set_error_where(denominator == 0, Kind.DIV0, quotient)


def power(base: Numbers, exponent: Numbers) -> Values:
    """Exponentiate, with Excel's errors for a `base` of zero and its odd roots of negatives."""
    if isinstance(base, Tracer) or isinstance(exponent, Tracer):
        if is_tracing_literally():
            return Values(_literal_power(base, exponent))
        return make_numbers(np.power(base, exponent))
    powers = np.power(base, exponent)
    result = make_numbers(powers)
    if result.kinds is not None:
        root_degree = np.abs(1 / exponent)
        is_odd_root = (base < 0) & (np.abs(root_degree % 2 - 1) < _ODD_ROOT_TOLERANCE)
        result = make_numbers(np.where(is_odd_root, -np.power(-base, exponent), powers))
    if base.all():
        return result
    result = set_error_where((base == 0) & (exponent == 0), Kind.NUM, result)
    return set_error_where((base == 0) & (exponent < 0), Kind.DIV0, result)


def _compute_literal_power(base: Numbers, exponent: Numbers) -> Numbers:
    numbers = _apply_arithmetic("^", np.asarray(base), np.asarray(exponent)).numbers
    # IEEE 754 defines NaN^0 and 1^NaN as 1. The sum is 0, or NaN if an operand is an error.
    error_carrier = 0 * base + 0 * exponent
    return numbers.reshape(np.shape(error_carrier)) + error_carrier


_literal_power = Elementwise("literal_power", _compute_literal_power, (None, None))

_ARITHMETIC: dict[str, Callable[[Numbers, Numbers], Values]] = {
    "+": lambda left, right: make_numbers(left + right),
    "-": lambda left, right: make_numbers(left - right),
    "*": lambda left, right: make_numbers(left * right),
    "/": divide,
    "^": power,
}
COMPARISONS: dict[str, np.ufunc] = {
    "=": np.equal,
    "<>": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def apply_binary_operator(
    operator: str, left: Values, right: Values, is_final: bool = False
) -> Values:
    """Coerce and broadcast the operands, and apply `operator`.

    `is_final` marks a formula's last operation, where Excel flushes cancellation error to zero.
    """
    if isinstance(left, PaddedValues) or isinstance(right, PaddedValues):
        if operator == "*":
            left, right = _pad_if_masked(left, right), _pad_if_masked(right, left)
        elif operator == "/":
            left = _pad_if_masked(left, right)
        apply_operator = partial(apply_binary_operator, operator, is_final=is_final)
        if padded_result := try_map_padded(apply_operator, left, right):
            return padded_result
    left, right = align_arrays((left, right))
    if operator in COMPARISONS:
        if left.kinds is not None or right.kinds is not None:
            # A comparison between kinds ignores the numbers, and with them any traced error.
            left, right = map(materialize_errors_if_literal, (left, right))
        signs = compare_values(left, right, needs_order=operator not in ("=", "<>"))
        result = make_booleans(COMPARISONS[operator](signs, 0))
        return apply_errors(result, merge_errors([get_errors(left), get_errors(right)]))

    coerce: Any = to_texts if operator == "&" else to_numbers
    left_array, left_errors = coerce(left)
    right_array, right_errors = coerce(right)
    if operator == "&":
        result = make_checked_texts(left_array + right_array)
    else:
        result = _apply_arithmetic(operator, left_array, right_array)
    if is_final and operator in "+-":
        result = Values(flush_cancellation_to_zero(result.numbers, left_array), result.kinds)
    if left_errors is None and right_errors is None:
        return result
    return apply_errors(result, merge_errors([left_errors, right_errors]))


def _pad_if_masked(operand: Values, mask: Values) -> Values:
    """Pad the numeric `operand` like `mask`, if the fill rows of `mask` are zero.

    In `ROW(A:A)*(A:A="x")`, any numbers give the same result in the rows below the data.
    """
    is_numeric_array = not isinstance(operand, PaddedValues) and operand.kinds is None
    if not is_numeric_array or not isinstance(mask, PaddedValues):
        return operand
    # A traced number may become an error, which a zero does not mask.
    is_masked = not isinstance(operand.numbers, Tracer) and not to_numbers(mask.fill_rows)[0].any()
    return pad_like(operand, mask) if is_masked else operand


def _apply_arithmetic(operator: str, left: Numbers, right: Numbers) -> Values:
    """Apply `operator`, flushing a subnormal product, quotient or power to zero as Excel does."""
    if operator in "+-":
        return _ARITHMETIC[operator](left, right)
    try:
        with np.errstate(under="raise"):
            return _ARITHMETIC[operator](left, right)
    except FloatingPointError:
        result = _ARITHMETIC[operator](left, right)
        is_subnormal = abs(result.numbers) < sys.float_info.min
        return result.with_numbers(np.where(is_subnormal, 0.0, result.numbers))


def apply_unary_operator(operator: str, operand: Values) -> Values:
    """Apply `operator`, which is "-" or "%"."""
    if isinstance(operand, PaddedValues):
        padded_result = try_map_padded(partial(apply_unary_operator, operator), operand)
        if padded_result:
            return padded_result
    numbers, errors = to_numbers(operand)
    # Subtracting from 0, unlike negating, never gives -0.
    return apply_errors(Values(0.0 - numbers if operator == "-" else numbers / 100), errors)


def make_checked_texts(texts: NDArray[np.object_]) -> Values:
    """Wrap `texts`, with #VALUE! for any that is longer than `MAX_TEXT_LENGTH`."""
    lengths = np.fromiter(map(len, texts.ravel().tolist()), np.intp, texts.size)
    is_too_long = lengths.reshape(texts.shape) > MAX_TEXT_LENGTH
    return set_error_where(is_too_long, Kind.VALUE, make_texts(texts))


def compare_values(left: Values, right: Values, needs_order: bool = True) -> Numbers:
    """Return -1, 0 or 1 where `left` sorts before, with or after `right`, ignoring case.

    Without `needs_order`, the sign for unequal texts is arbitrary.
    """
    if left.kinds is None and right.kinds is None:
        return compare_numbers(left.numbers, right.numbers)
    left_kinds, right_kinds = left.dense_kinds, right.dense_kinds
    if (left_kinds == Kind.TEXT).all() or (right_kinds == Kind.TEXT).all():
        # Against text only the kind of other values matters, so each side is encoded unbroadcast.
        left_codes, right_codes = _factorize_operands(left, right, needs_order)
        left_keys = left_codes.astype(np.int32) + _KIND_CODE_OFFSETS[left_kinds]
        right_keys = right_codes.astype(np.int32) + _KIND_CODE_OFFSETS[right_kinds]
        return np.sign(left_keys - right_keys)

    numeric_signs = compare_numbers(left.numbers, right.numbers)
    if not _KIND_RANKS[left_kinds].any() and not _KIND_RANKS[right_kinds].any():
        return numeric_signs
    # A blank is 0, "" or FALSE, according to the kind of the other operand.
    left_ranks = _KIND_RANKS[np.where(left_kinds == Kind.BLANK, right_kinds, left_kinds)]
    right_ranks = _KIND_RANKS[np.where(right_kinds == Kind.BLANK, left_kinds, right_kinds)]
    signs = np.sign(left_ranks - right_ranks)
    is_left_text = left_ranks == _TEXT_RANK
    is_text_pair = is_left_text & (signs == 0)
    if is_text_pair.any():
        text_signs = np.sign(np.subtract(*_factorize_operands(left, right, needs_order)))
        signs = np.where(is_text_pair, text_signs, signs)
    return np.where((signs != 0) | is_left_text, signs * 1.0, numeric_signs)


def _factorize_operands(left: Values, right: Values, needs_order: bool) -> tuple[Index, Index]:
    """Encode the texts of both operands with common integer codes. Other values get that of ""."""
    is_left_text, is_right_text = left.dense_kinds == Kind.TEXT, right.dense_kinds == Kind.TEXT
    left_texts: list[str] = [] if left.texts is None else left.texts[is_left_text].tolist()
    right_texts: list[str] = [] if right.texts is None else right.texts[is_right_text].tolist()
    _, codes = factorize_texts([*left_texts, *right_texts, ""], needs_order)
    left_codes = np.full(is_left_text.shape, codes[-1])
    right_codes = np.full(is_right_text.shape, codes[-1])
    left_codes[is_left_text] = codes[: len(left_texts)]
    right_codes[is_right_text] = codes[len(left_texts) : -1]
    return left_codes, right_codes
