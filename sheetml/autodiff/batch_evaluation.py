"""Evaluate a graph at many points in one pass.

Each value has the shape (elements of its node, points); a constant has one column. Unlike
`transforms.batching`, this builds no batched graph and gives no derivatives. Sums add their terms
in order, so that a point's result does not depend on the size of its batch.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.graph import Node, Op, topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise, exp
from sheetml.autodiff.rules.indexing import (
    Concatenate,
    CumulativeSum,
    DynamicGather,
    Gather,
    ReduceSum,
    SegmentSum,
)
from sheetml.autodiff.rules.linalg import MatMul
from sheetml.autodiff.rules.root_finding import RootSearch
from sheetml.autodiff.rules.sorting import ArgSort
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.autodiff.scan.triangular_solve import TriangularSolve
from sheetml.autodiff.transforms.fusion import SparseProduct, fuse_operations

type BatchRule = Callable[..., Array]
# Is called with each operation, its inputs and its result, also within a recurrence.
type Observer = Callable[[Op, list[Array], Array], None]

# With fewer points than this, a recurrence's scalar loop is faster than numpy calls for each cell.
MIN_RECURRENCE_BATCH_SIZE = 16
# In elements: the limit on the live values of a pass, and an array size that stays in the cache.
MAX_LIVE_ELEMENTS = 8_000_000
CACHED_ARRAY_SIZE = 32_000
# At this mean array size, the overhead of a numpy call is small beside its work.
EFFICIENT_ARRAY_SIZE = 8_000


class BatchEvaluator:
    """Computes `outputs`. The `unbatched_nodes` have no rule, and are computed point by point.

    With `is_literal`, operations are not fused, as that changes their rounding.
    """

    def __init__(self, variables: Node, outputs: Sequence[Node], is_literal: bool = False) -> None:
        outputs = outputs if is_literal else fuse_operations(outputs)
        self._variables, self._outputs = variables, outputs
        self.nodes = [node for node in topological_sort(outputs) if node.op is not None]
        rules = {node: _find_batch_rule(node) for node in self.nodes}
        self.unbatched_nodes = [node for node in self.nodes if rules[node] is None]
        self._rules = [rules[node] or partial(_evaluate_columns, node.op) for node in self.nodes]
        last_consumers = {source: node for node in self.nodes for source in node.inputs}
        self._constants = {
            node: node.constant[:, None]
            for node in (*last_consumers, *outputs)
            if node.constant is not None
        }
        # Releasing each value after its last use keeps the working set within the CPU cache.
        self._released_inputs = [
            {source for source in node.inputs if last_consumers[source] is node} - {*outputs}
            for node in self.nodes
        ]

    def choose_chunk_size(self) -> int:
        """Choose the points per pass: enough to amortize the calls, within `MAX_LIVE_ELEMENTS`."""
        live_size = peak_size = max_size = element_count = self._variables.size
        call_count = 1
        for node, released in zip(self.nodes, self._released_inputs, strict=True):
            work_size = node.size + sum(source.size for source in node.inputs)
            peak_size, max_size = max(peak_size, live_size + work_size), max(max_size, node.size)
            live_size += node.size - sum(old.size for old in released if old.constant is None)
            step_count = node.op.count_steps() if isinstance(node.op, Recurrence) else 0
            call_count += 1 + step_count
            element_count += node.size + step_count
        peak_size += sum(node.size for node in self._outputs)
        efficient_size = EFFICIENT_ARRAY_SIZE * call_count // element_count
        preferred_size = max(
            CACHED_ARRAY_SIZE // max_size, efficient_size, MIN_RECURRENCE_BATCH_SIZE
        )
        return max(1, min(preferred_size, MAX_LIVE_ELEMENTS // peak_size))

    def evaluate(
        self, points: Array, is_out_of_range: Mask | None = None, observer: Observer | None = None
    ) -> list[Array]:
        """Compute each output with a row for each row of `points`.

        `is_out_of_range` is set for the points at which arithmetic overflows or underflows.
        """
        values = self._constants | {self._variables: np.ascontiguousarray(points.T)}
        range_errors: list[str] = []
        has_scalar_loops = len(points) < MIN_RECURRENCE_BATCH_SIZE
        steps = zip(self.nodes, self._rules, self._released_inputs, strict=True)
        with np.errstate(
            all="ignore", over="call", under="call", call=lambda name, _: range_errors.append(name)
        ):
            for node, rule, released in steps:
                inputs = [values[source] for source in node.inputs]
                if observer and isinstance(node.op, Recurrence):
                    rule = partial(_run_recurrence, node.op, observer=observer)
                result = values[node] = rule(*inputs)
                if observer and node.op:
                    observer(node.op, inputs, result)
                # A scalar loop does not report its range errors.
                is_unchecked = has_scalar_loops and isinstance(node.op, Recurrence)
                if is_out_of_range is not None and (range_errors or is_unchecked):
                    is_out_of_range |= _find_range_errors(node, result)
                    range_errors.clear()
                for source in released:
                    del values[source]
        return [_broadcast_columns(values[node], len(points)).T for node in self._outputs]


def _find_range_errors(node: Node, result: Array) -> Mask | bool:
    """Find the points with a subnormal result, or with an infinite one that stays unchecked."""
    op = node.op
    if isinstance(op, Elementwise) and op.category in ("smooth", "step") and op is not exp:
        return False
    magnitudes = np.abs(result)
    is_subnormal = (magnitudes < sys.float_info.min) & (magnitudes > 0)
    has_range_error: Mask = (is_subnormal | ((magnitudes == np.inf) & (op is not exp))).any(axis=0)
    return has_range_error


def _find_batch_rule(node: Node) -> BatchRule | None:
    match op := node.op:
        case Elementwise() | Gather() | SparseProduct():
            return op.evaluate
        case ReduceSum():
            return partial(_sum_runs, 1)
        case SegmentSum():
            run_length = len(op.index) // op.size
            if run_length and np.array_equal(op.index, np.arange(op.size).repeat(run_length)):
                return partial(_sum_runs, op.size)
            count = len(op.index)
            return SparseProduct(
                np.ones(count), op.index, np.arange(count), (op.size, count)
            ).evaluate
        case CumulativeSum():
            shape = node.size // op.width, op.width, -1
            return lambda values: values.reshape(shape).cumsum(axis=1).reshape(values.shape)
        case ArgSort():
            return partial(_sort_indices, op)
        case Concatenate():
            return _concatenate
        case DynamicGather():
            return _gather_dynamically
        case MatMul():
            return partial(_multiply_matrices, op)
        case TriangularSolve() if node.inputs[0].constant is not None:
            return lambda entries, right_sides: op.pattern.solve(entries[:, 0], right_sides)
        case RootSearch():
            return op.evaluate_columns
        case Recurrence():
            return partial(_run_recurrence, op)
    return None


def _broadcast_columns(values: Array, point_count: int) -> Array:
    return values if values.shape[1] == point_count else np.repeat(values, point_count, axis=1)


def _align_columns(inputs: Sequence[Array]) -> list[Array]:
    point_count = max(values.shape[1] for values in inputs)
    return [_broadcast_columns(values, point_count) for values in inputs]


def _evaluate_columns(op: Op | None, *inputs: Array) -> Array:
    assert op is not None
    columns = zip(*(values.T.copy() for values in _align_columns(inputs)), strict=True)
    return np.column_stack([op.evaluate(*arguments) for arguments in columns])


def _sum_runs(run_count: int, values: Array) -> Array:
    """Sum each of `run_count` consecutive runs of rows, in order."""
    runs = values.reshape(run_count, -1, values.shape[1])
    # Along a contiguous axis, `sum` would use pairwise summation.
    sums: Array = (
        runs.cumsum(axis=1)[:, -1] if runs.shape[2] == 1 and runs.size else runs.sum(axis=1)
    )
    return sums


def _concatenate(*inputs: Array) -> Array:
    return np.concatenate(_align_columns(inputs))


def _gather_dynamically(table: Array, positions: Array) -> Array:
    if (point_count := table.shape[1]) > 1:
        positions = np.floor(positions) * point_count + np.arange(point_count)
    return DynamicGather().evaluate(table.ravel(), positions)


def _sort_indices(op: ArgSort, values: Array) -> Array:
    size, point_count = values.shape
    flat_indices = op.evaluate(values.T.ravel()).reshape(point_count, size).T
    indices: Array = flat_indices - size * np.arange(point_count)
    return indices


def _multiply_matrices(op: MatMul, left: Array, right: Array) -> Array:
    left_shape, right_shape = (op.row_count, op.inner_count), (op.inner_count, op.column_count)
    product: Array
    if left.shape[1] == 1:
        product = left.reshape(left_shape) @ right.reshape(op.inner_count, -1)
    elif right.shape[1] == 1:
        product = right.reshape(right_shape).T @ left.reshape(*left_shape, -1)
    else:
        factors = left.reshape(*left_shape, -1), right.reshape(*right_shape, -1)
        product = np.einsum("ikp,kjp->ijp", *factors)
    return product.reshape(op.row_count * op.column_count, -1)


def _run_recurrence(op: Recurrence, inputs: Array, observer: Observer | None = None) -> Array:
    """Interpret the scalar programs of `op` cell by cell, vectorized over the points."""
    if inputs.shape[1] < MIN_RECURRENCE_BATCH_SIZE and observer is None:
        return _evaluate_columns(op, inputs)
    memory = np.concatenate([np.zeros((op.cell_count, inputs.shape[1])), inputs])
    cell_programs = {
        cell: (program, addresses)
        for program in op.programs
        for cell, *addresses in np.column_stack([program.cells, *program.loads]).tolist()
    }
    for cell in op.order.tolist():
        program, addresses = cell_programs[cell]
        registers: list[Array] = []
        for operation, operands in program.instructions:
            if operation is None:
                registers.append(memory[addresses[operands[0]]])
            else:
                arguments = [registers[index] for index in operands]
                registers.append(operation.kernel(*arguments))
                if observer:
                    observer(operation, arguments, registers[-1])
        memory[cell] = registers[-1]
    return memory[: op.cell_count]
