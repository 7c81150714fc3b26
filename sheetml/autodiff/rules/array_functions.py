"""Tracing rules that decompose numpy's rearrangements, reductions and scans into primitives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sheetml.array_types import Index
from sheetml.autodiff.graph import Numbers

# Imported for the rules that they register.
from sheetml.autodiff.rules import linalg, simplification  # noqa: F401
from sheetml.autodiff.rules.indexing import CumulativeSum, concatenate_flat, segment_sum
from sheetml.autodiff.rules.sorting import sort_array
from sheetml.autodiff.tracer import TRACING_RULES, Tracer, apply_op

type Axes = int | tuple[int, ...] | None
type TracingRule = Callable[..., Numbers]

_REARRANGEMENTS = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.flip, np.diagonal),
    *(np.take, np.take_along_axis, np.repeat, np.tile, np.roll, np.delete),
    np.lib.stride_tricks.sliding_window_view,
)
_CONCATENATIONS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
_REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}


def _create_rearrangement_rule(function: Callable[..., Any]) -> TracingRule:
    """Create a rule that applies `function` to a tracer's positions, and so adds no node."""

    def rearrange(array: Numbers, *arguments: Any, **options: Any) -> Numbers:
        arguments = tuple(
            np.asarray(argument) if isinstance(argument, Tracer) else argument
            for argument in arguments
        )
        if not isinstance(array, Tracer):
            return function(array, *arguments, **options)
        return array.with_positions(function(array.positions, *arguments, **options))

    return rearrange


def _broadcast_to(array: Tracer, shape: Any) -> Numbers:
    if array.shape == shape:
        return array
    return array.with_positions(np.broadcast_to(array.positions, shape))


def _create_concatenation_rule(function: Callable[..., Any]) -> TracingRule:
    """Create a rule that concatenates the flattened arrays and applies `function` to indices."""

    def concatenate(arrays: Sequence[Numbers], *arguments: Any, **options: Any) -> Numbers:
        flat = concatenate_flat(arrays)
        offsets = np.cumsum([np.size(array) for array in arrays])[:-1]
        index_arrays = [
            indices.reshape(np.shape(array))
            for indices, array in zip(np.split(np.arange(flat.size), offsets), arrays, strict=True)
        ]
        return flat[function(index_arrays, *arguments, **options)]

    return concatenate


def _create_reduction_rule(reduce_rows: Callable[[Numbers], Numbers]) -> TracingRule:
    """Create a reduction over any axes from `reduce_rows`, which reduces each row of a matrix."""

    def reduce(array: Tracer, axis: Axes = None, keepdims: bool = False) -> Numbers:
        reduced_axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
        retained_axes = [index for index in range(array.ndim) if index not in reduced_axes]
        shape = [
            length if index in retained_axes else 1
            for index, length in enumerate(array.shape)
            if keepdims or index in retained_axes
        ]
        rows = np.transpose(array, (*retained_axes, *reduced_axes)).reshape(int(np.prod(shape)), -1)
        return (rows if rows.shape[1] == 1 else reduce_rows(rows)).reshape(tuple(shape))

    return reduce


def _sum_rows(rows: Numbers) -> Numbers:
    row_count, width = rows.shape
    return segment_sum(rows, np.repeat(np.arange(row_count), width), row_count)


def _reduce_rows_pairwise(combine: np.ufunc, rows: Numbers) -> Numbers:
    """Reduce each row by a tree reduction, in log2(width) elementwise operations."""
    while (width := rows.shape[1]) > 1:
        paired = combine(rows[:, : width - 1 : 2], rows[:, 1::2])
        rows = np.concatenate([paired, rows[:, -1:]], axis=1) if width % 2 else paired
    return rows


def _create_scan_rule(scan_last_axis: Callable[[Numbers], Numbers]) -> TracingRule:
    def scan(array: Numbers, axis: int | None = None) -> Numbers:
        if axis is None:
            return scan_last_axis(array.ravel())
        return np.moveaxis(scan_last_axis(np.moveaxis(array, axis, -1)), -1, axis)

    return scan


def _compute_cumulative_sum(array: Numbers) -> Numbers:
    return apply_op(CumulativeSum(array.shape[-1]), array.size, array).reshape(array.shape)


def _compute_prefix_scan(combine: np.ufunc, array: Numbers) -> Numbers:
    """Accumulate along the last axis by the Hillis-Steele scan, in log2(length) operations."""
    stride = 1
    while stride < array.shape[-1]:
        combined = combine(array[..., stride:], array[..., :-stride])
        array = np.concatenate([array[..., :stride], combined], axis=-1)
        stride *= 2
    return array


def _compute_mean(array: Tracer, axis: Axes = None, keepdims: bool = False) -> Numbers:
    total = TRACING_RULES["sum"](array, axis, keepdims)
    return total / (array.size / total.size)


def _compute_bincount(index: Index, weights: Numbers = None, minlength: int = 0) -> Numbers:
    index = np.asarray(index)
    if not isinstance(weights, Tracer):
        return np.bincount(index, weights, minlength)
    return segment_sum(weights, index, max(minlength, int(index.max(initial=-1)) + 1))


def _register_reduction(name: str, ufunc: np.ufunc) -> None:
    """Register the reduction `name`, its cumulative form, and the equivalent methods of `ufunc`."""
    is_sum = ufunc is np.add
    reduce = _create_reduction_rule(_sum_rows if is_sum else partial(_reduce_rows_pairwise, ufunc))
    scan = _create_scan_rule(
        _compute_cumulative_sum if is_sum else partial(_compute_prefix_scan, ufunc)
    )
    TRACING_RULES[name] = reduce
    TRACING_RULES[f"cum{name}"] = scan
    TRACING_RULES[f"{ufunc.__name__}.reduce"] = partial(reduce, axis=0)
    TRACING_RULES[f"{ufunc.__name__}.accumulate"] = partial(scan, axis=0)


for _rearrangement in _REARRANGEMENTS:
    TRACING_RULES[_rearrangement.__name__] = _create_rearrangement_rule(_rearrangement)
for _concatenation in _CONCATENATIONS:
    TRACING_RULES[_concatenation.__name__] = _create_concatenation_rule(_concatenation)
for _name, _ufunc in _REDUCTIONS.items():
    _register_reduction(_name, _ufunc)

TRACING_RULES.update(
    shape=lambda array: array.shape,
    size=lambda array: array.size,
    ndim=lambda array: array.ndim,
    reshape=Tracer.reshape,
    ravel=Tracer.ravel,
    broadcast_to=_broadcast_to,
    broadcast_arrays=lambda *arrays: tuple(
        np.broadcast_to(array, np.broadcast_shapes(*map(np.shape, arrays))) for array in arrays
    ),
    zeros_like=lambda array, dtype=float: np.zeros(array.shape, dtype),
    ones_like=lambda array, dtype=float: np.ones(array.shape, dtype),
    mean=_compute_mean,
    sort=sort_array,
    bincount=_compute_bincount,
)
