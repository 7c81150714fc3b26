"""Matrix algebra."""

import numpy as np

from sheetml.autodiff import Numbers, Tracer
from sheetml.functions.parameters import ArrayArgument, Number, Uniform, UniformArray
from sheetml.functions.registry import function
from sheetml.functions.results import check_size, make_error
from sheetml.grid import Kind, Values


@function("TRANSPOSE", ArrayArgument())
def transpose(array: Values) -> Values:
    """Return the transpose of an array."""
    return array.map_arrays(lambda component: np.swapaxes(component, 2, 3))


@function("MMULT", ArrayArgument(is_numeric=True), ArrayArgument(is_numeric=True))
def mmult(array1: Numbers, array2: Numbers) -> Numbers | Values:
    """Return the matrix product of two arrays."""
    if array1.shape[3] != array2.shape[2]:
        return make_error(Kind.VALUE)
    block_shape = np.broadcast_shapes(array1.shape[:2], array2.shape[:2])
    check_size((*block_shape, array1.shape[2], array2.shape[3]))
    return array1 @ array2


@function("MINVERSE", UniformArray(is_numeric=True))
def minverse(matrix: Numbers) -> Numbers | Values:
    """Return the inverse of a square matrix."""
    if matrix.shape[0] != matrix.shape[1]:
        return make_error(Kind.VALUE)
    if not isinstance(matrix, Tracer) and np.linalg.slogdet(matrix).sign == 0:
        return make_error(Kind.NUM)
    return np.linalg.inv(matrix)


@function("MDETERM", UniformArray(is_numeric=True))
def mdeterm(matrix: Numbers) -> Numbers | Values:
    """Return the determinant of a square matrix."""
    return np.linalg.det(matrix) if matrix.shape[0] == matrix.shape[1] else make_error(Kind.VALUE)


@function("MUNIT", Uniform(Number(is_integer=True, at_least=1, domain_error=Kind.VALUE)))
def munit(dimension: float) -> Numbers:
    """Return the identity matrix."""
    check_size((1, 1, int(dimension), int(dimension)))
    return np.eye(int(dimension))
