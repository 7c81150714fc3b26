"""Sums, counts, means and extrema."""

from functools import reduce

import numpy as np

from sheetml.autodiff import Numbers, Tracer, is_tracing_literally
from sheetml.functions.kernels.aggregate_inputs import PairedSample, Sample
from sheetml.functions.kernels.flattened_ranges import flatten_if_overlapping
from sheetml.functions.kernels.windows import reduce_in_order
from sheetml.functions.operators import divide
from sheetml.functions.padded_values import align_padded
from sheetml.functions.parameters import Flattened, PairedArray, RawArgument, Variadic
from sheetml.functions.ranges import FormulaValue, clip_to_common_shape, dereference
from sheetml.functions.registry import function
from sheetml.functions.results import (
    apply_errors,
    check_size,
    find_first_array_error,
    make_error,
    merge_errors,
    set_error_where,
    to_values,
)
from sheetml.grid import Kind, Values

# A matrix product has a dense Jacobian, which is wasteful beyond this many coefficient vectors.
_MAX_MATMUL_VECTORS = 30


@function("SUM", Variadic())
def sum_(sample: Sample) -> Numbers:
    """Return the sum of the numbers."""
    return sample.sum()


@function("COUNT", Variadic(accepts_errors=True))
def count(sample: Sample) -> Numbers:
    """Return the number of numeric values."""
    return sample.count_without_errors()


@function("COUNTA", Variadic(accepts_errors=True))
def counta(sample: Sample) -> Numbers:
    """Return the number of non-blank values."""
    return sample.count_where(lambda values: values.dense_kinds != Kind.BLANK)


@function("AVERAGE", Variadic())
@function("AVERAGEA", Variadic(counts_text_and_booleans=True))
def average(sample: Sample) -> Values:
    """Return the arithmetic mean."""
    return divide(sample.sum(), sample.count())


@function("MAX", Variadic())
@function("MAXA", Variadic(counts_text_and_booleans=True))
def max_(sample: Sample) -> Numbers:
    """Return the maximum, or 0 if there are no numbers."""
    return np.where(sample.count() > 0, sample.fold(np.maximum, -np.inf), 0.0)


@function("MIN", Variadic())
@function("MINA", Variadic(counts_text_and_booleans=True))
def min_(sample: Sample) -> Numbers:
    """Return the minimum, or 0 if there are no numbers."""
    return np.where(sample.count() > 0, sample.fold(np.minimum, np.inf), 0.0)


@function("PRODUCT", Variadic())
def product(sample: Sample) -> Numbers:
    """Return the product of the numbers, or 0 if there are none."""
    return np.where(sample.count() > 0, sample.fold(np.multiply, 1.0), 0.0)


@function("PERCENTOF", Flattened(), Flattened())
def percentof(data_subset: Sample, data_all: Sample) -> Values:
    """Return the sum of a subset as a fraction of the sum of all the data."""
    return divide(data_subset.sum_terms(), data_all.sum_terms())


@function("SUMSQ", Variadic())
def sumsq(sample: Sample) -> Numbers:
    """Return the sum of the squares of the numbers."""
    return sample.sum_terms(np.square)


@function("SUMXMY2", PairedArray(), PairedArray())
def sumxmy2(pairs: PairedSample) -> Values:
    """Return the sum of the squared differences of two arrays."""
    return _sum_pair_terms(pairs, (pairs.first - pairs.second) ** 2)


@function("SUMX2MY2", PairedArray(), PairedArray())
def sumx2my2(pairs: PairedSample) -> Values:
    """Return the sum of the differences of the squares of two arrays."""
    return _sum_pair_terms(pairs, pairs.first**2 - pairs.second**2)


@function("SUMX2PY2", PairedArray(), PairedArray())
def sumx2py2(pairs: PairedSample) -> Values:
    """Return the sum of the sums of the squares of two arrays."""
    return _sum_pair_terms(pairs, pairs.first**2 + pairs.second**2)


def _sum_pair_terms(pairs: PairedSample, terms: Numbers) -> Values:
    return set_error_where(pairs.count == 0, Kind.DIV0, pairs.sum(terms))


@function("SUMPRODUCT", RawArgument(), repeated_parameter_count=1)
def sumproduct(*arguments: FormulaValue) -> Values:
    """Return the sum of the products of corresponding numbers. Text and logicals count as 0."""
    if ranges := flatten_if_overlapping(arguments):
        terms = reduce(np.multiply, map(_to_factor, ranges.cells))
        errors = merge_errors(map(ranges.find_first_error, ranges.cells))
        return apply_errors(to_values(ranges.sum(terms)), errors)
    arrays = [dereference(argument) for argument in clip_to_common_shape(*arguments)]
    padded_arrays = align_padded(arrays)
    if padded_arrays and not all(_to_factor(array.fill_rows).any() for array in padded_arrays):
        # The fill rows add 0 to the sum. One of them is retained for its errors.
        arrays = [array.materialize_rows(array.used_row_count + 1) for array in padded_arrays]
    errors = merge_errors(map(find_first_array_error, arrays))
    if len({array.shape[2:] for array in arrays}) > 1:
        return apply_errors(make_error(Kind.VALUE), errors)
    check_size(np.broadcast_shapes(*(array.shape for array in arrays)))
    return apply_errors(to_values(_sum_products(list(map(_to_factor, arrays)))), errors)


def _to_factor(array: Values) -> Numbers:
    if array.kinds is None:
        return array.numbers
    return np.where(array.kinds == Kind.BOOLEAN, 0.0, array.numbers)


def _sum_products(factors: list[Numbers]) -> Numbers:
    traced_count = sum(isinstance(factor, Tracer) for factor in factors)
    # A matrix product does not add its terms in Excel's order.
    if len(factors) == 2 and traced_count == 1 and not is_tracing_literally():
        data, coefficients = factors[::-1] if isinstance(factors[0], Tracer) else factors
        # Each column of the block may have its own vector of coefficients.
        vector_count = coefficients.shape[1]
        is_matmul = vector_count == 1 or (
            data.shape[1] == 1 and vector_count <= _MAX_MATMUL_VECTORS
        )
        if is_matmul and coefficients.shape[0] == 1 and data.shape[:2] != (1, 1):
            # One matrix product for all the rows of `data` keeps the tape small.
            coefficients = coefficients.reshape(vector_count, -1)
            products = data.reshape(-1, coefficients.shape[1]) @ coefficients.T
            return products.reshape(len(data), -1, 1, 1)
    return reduce_in_order(np.add, reduce(np.multiply, factors))
