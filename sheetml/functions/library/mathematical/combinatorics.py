"""Combinatorics, common divisors and multiples, and power series."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sheetml.autodiff import Numbers, concretize_if_literal, get_primal_value, require_domain
from sheetml.functions.kernels.flattened_ranges import flatten_ranges
from sheetml.functions.kernels.windows import Combiner
from sheetml.functions.parameters import ArrayArgument, ArrayEvaluatedRange, Number
from sheetml.functions.parameters.integers import add_integer_tolerance
from sheetml.functions.ranges import Range
from sheetml.functions.registry import function
from sheetml.functions.results import (
    SCALAR_SHAPE,
    ErrorKinds,
    apply_errors,
    apply_step_function,
    check_size,
    find_first_array_error,
    merge_errors,
    set_error_where,
    to_values,
)
from sheetml.functions.scalar_map import vectorize_scalar
from sheetml.grid import Kind, Values

_COUNT = Number(at_least=0, below=2**31 - 1)
# 171! overflows a float.
_FACTORIAL_ARGUMENT = Number(at_least=0, below=171)
_MAX_EXACT_INTEGER = 2.0**53
# If both k and n - k are at least this, the binomial coefficient overflows a float.
_BINOMIAL_OVERFLOW_THRESHOLD = 520


def _apply_to_integers(compute: Callable[..., float], *arguments: Numbers) -> Numbers:
    """Apply `compute` elementwise, in Python's exact integer arithmetic. A failure gives NaN."""

    @vectorize_scalar
    def compute_element(*scalars: float) -> float:
        try:
            return float(compute(*map(int, scalars)))
        except OverflowError, ValueError:
            return math.nan

    return apply_step_function(lambda *arrays: compute_element(*arrays).numbers, *arguments)


@function("FACT", _FACTORIAL_ARGUMENT)
def fact(number: Numbers) -> Numbers:
    """Return the factorial."""
    return _apply_to_integers(math.factorial, add_integer_tolerance(number))


@function("FACTDOUBLE", Number(is_strict=True, is_integer=True, at_least=-1, at_most=300))
def factdouble(number: Numbers) -> Numbers:
    """Return the double factorial."""
    return _apply_to_integers(lambda n: math.prod(range(n, 0, -2)), number)


def _compute_binomial(n: int, k: int) -> float:
    # The test avoids a slow computation of a result that would overflow.
    return math.comb(n, k) if 0 <= min(k, n - k) < _BINOMIAL_OVERFLOW_THRESHOLD else math.nan


@function("COMBIN", _COUNT, _COUNT)
def combin(number: Numbers, number_chosen: Numbers) -> Numbers:
    """Return the number of combinations of k of n items."""
    return _apply_to_integers(_compute_binomial, number, number_chosen)


@function("COMBINA", _COUNT, _COUNT)
def combina(number: Numbers, number_chosen: Numbers) -> Numbers:
    """Return the number of combinations of k of n items, with repetition."""
    return _apply_to_integers(
        lambda n, k: _compute_binomial(n + k - 1, k) if k else 1, number, number_chosen
    )


@function("PERMUT", _COUNT, _FACTORIAL_ARGUMENT)
def permut(number: Numbers, number_chosen: Numbers) -> Numbers:
    """Return the number of permutations of k of n items."""
    return _apply_to_integers(lambda n, k: math.perm(n, k) or math.nan, number, number_chosen)


@function("PERMUTATIONA", _COUNT, _COUNT)
def permutationa(number: Numbers, number_chosen: Numbers) -> Numbers:
    """Return the number of permutations of k of n items, with repetition."""
    return np.trunc(number) ** np.trunc(number_chosen)


def _reduce_integers(combine: Combiner, identity: float, *arguments: Range | Values) -> Values:
    """Reduce the truncated numbers. A blank is 0 within a range, and skipped as a single cell."""
    result = np.full(SCALAR_SHAPE, identity)
    is_empty = np.ones(SCALAR_SHAPE, bool)
    argument_errors = []
    for argument in arguments:
        ranges = flatten_ranges([argument])
        (cells,), start, end = ranges
        numbers, errors = Number(is_strict=True).prepare(cells)
        integers = require_domain(
            (numbers >= 0) & (numbers <= _MAX_EXACT_INTEGER), np.trunc(numbers)
        )
        is_skipped = (end - start == 1) & (cells.dense_kinds[start] == Kind.BLANK)
        result = combine(
            result, np.where(is_skipped, identity, ranges.fold_records(combine, integers))
        )
        argument_errors.append(ranges.find_first_error(apply_errors(Values(numbers), errors)))
        is_empty = is_empty & is_skipped
    return apply_errors(
        set_error_where(is_empty, Kind.VALUE, result), merge_errors(argument_errors)
    )


def _compute_gcd(a: Numbers, b: Numbers) -> Numbers:
    # The last term propagates NaN, which the conversion to integers loses.
    return np.gcd(*(np.nan_to_num(x).astype(np.int64) for x in (a, b))) + 0 * a * b


def _compute_lcm(a: Numbers, b: Numbers) -> Numbers:
    multiple = a / np.maximum(_compute_gcd(a, b), 1) * b
    return np.where(multiple < _MAX_EXACT_INTEGER, multiple, np.nan)


@function("GCD", ArrayEvaluatedRange(is_strict=True), repeated_parameter_count=1)
def gcd(*arguments: Range | Values) -> Values:
    """Return the greatest common divisor."""
    return _reduce_integers(partial(apply_step_function, _compute_gcd), 0.0, *arguments)


@function("LCM", ArrayEvaluatedRange(is_strict=True), repeated_parameter_count=1)
def lcm(*arguments: Range | Values) -> Values:
    """Return the least common multiple."""
    return _reduce_integers(partial(apply_step_function, _compute_lcm), 1.0, *arguments)


def _concatenate_numbers(*arguments: Range | Values) -> tuple[Numbers, ErrorKinds]:
    """Return each cell's numbers along the last axis, and their first error."""
    arrays = [
        argument.read_with_blank_padding() if isinstance(argument, Range) else argument
        for argument in arguments
    ]
    block_shape = np.broadcast_shapes(*(array.shape[:2] for array in arrays))
    vectors = [
        array.broadcast_to(block_shape + array.shape[2:]).reshape(*block_shape, 1, -1)
        for array in arrays
    ]
    numbers, errors = Number(is_strict=True).prepare(Values.concatenate(vectors, 3))
    return numbers, find_first_array_error(apply_errors(Values(numbers), errors))


@function("MULTINOMIAL", ArrayEvaluatedRange(is_strict=True), repeated_parameter_count=1)
def multinomial(*arguments: Range | Values) -> Values:
    """Return the multinomial coefficient."""
    group_sizes, errors = _concatenate_numbers(*arguments)
    # It is a product of binomial coefficients, which avoids overflow in the factorials.
    binomials = combin(np.cumsum(np.trunc(group_sizes), axis=3), np.floor(group_sizes))
    return apply_errors(to_values(binomials.prod(axis=3, keepdims=True)), errors)


@function("SERIESSUM", *[Number(is_strict=True)] * 3, ArrayArgument(is_strict=True))
def seriessum(x: Numbers, first_exponent: Numbers, step: Numbers, coefficients: Values) -> Values:
    """Return the sum of a power series whose exponents increase by a constant step."""
    factors, errors = _concatenate_numbers(coefficients)
    term_count = factors.shape[3]
    shape = np.broadcast_shapes(
        x.shape, first_exponent.shape, step.shape, (*factors.shape[:2], 1, 1)
    )
    check_size((*shape, term_count))
    # The terms lie along a fifth axis.
    exponents = first_exponent[..., None] + step[..., None] * np.arange(term_count)
    total = (factors[:, :, :, None] * x[..., None] ** exponents).sum(4)
    # 0^0 is an error, as it is for the operator.
    is_defined = get_primal_value(concretize_if_literal((x != 0) | (first_exponent != 0))) != 0
    return apply_errors(to_values(require_domain(is_defined, total)), errors)


@function("SQRTPI", Number(is_strict=True))
def sqrtpi(number: Numbers) -> Numbers:
    """Return the square root of the product of a number and π."""
    return np.sqrt(number * math.pi)
