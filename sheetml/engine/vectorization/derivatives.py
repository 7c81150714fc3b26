"""The derivatives of a workbook model's outputs by its inputs, for a batch of scenarios."""

from typing import NamedTuple

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation, Node, Trace, as_node, build_gradient, create_inputs
from sheetml.autodiff.batch_evaluation import BatchEvaluator
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.autodiff.tracer import as_numbers
from sheetml.engine.vectorization.model import WorkbookModel
from sheetml.functions import UnsupportedError
from sheetml.grid import Kind, Values

# The cube root of the machine epsilon, which balances truncation and rounding error.
CENTRAL_DIFFERENCE_STEP = 6e-6
# Up to this many outputs get a batched reverse pass each. More use forward mode, point by point.
MAX_REVERSE_PASSES = 8


class Jacobian(NamedTuple):
    """The (..., m, n) `derivatives`, which are NaN for an output or input that is not a number.

    Where the (..., n) mask `is_exact` is false, the input reaches a function without a derivative
    rule, and its column is a central difference.
    """

    derivatives: Array
    is_exact: Mask


class _DerivativeGraph:
    """The trace of `model` at `inputs`, which is valid wherever its guards hold."""

    def __init__(self, model: WorkbookModel, inputs: Values) -> None:
        self._inputs = inputs
        with Trace() as trace:
            variables = create_inputs(np.array(inputs.numbers))
            numbers = np.where(inputs.dense_kinds <= Kind.BLANK, variables, inputs.numbers)
            outputs = model.trace(inputs.with_numbers(numbers), rounds_as_excel=False)
            self._output = as_node(outputs.numbers)
        self._guards = list(trace.guards.values())
        self._variables = variables.node
        self._evaluation = Evaluation(variables.node, inputs.numbers)
        self._gradients: list[Node] = []
        if outputs.size <= MAX_REVERSE_PASSES:
            self._gradients = [
                build_gradient(as_node(outputs.numbers[index]), variables.node)
                for index in range(outputs.size)
            ]
        nodes = [self._build_guard_gradient(), *(guard.node for guard in self._guards)]
        self._evaluator = BatchEvaluator(variables.node, nodes + self._gradients, is_literal=True)
        self.chunk_size = self._evaluator.choose_chunk_size()

    def _build_guard_gradient(self) -> Node:
        """Build a gradient that is not 0 for the inputs whose effect a guard cuts off."""
        guarded = [as_numbers(guard.node) for guard in self._guards if not guard.is_error_guard]
        node = as_node(concatenate_flat([np.zeros(1), *guarded]))
        # Irrational weights do not cancel.
        return build_gradient(node, self._variables, np.log(2 + np.arange(node.size)))

    def differentiate(self, inputs: Values) -> tuple[Mask, Jacobian]:
        """Find the rows of the (k, n) `inputs` at which the graph is valid, and their Jacobians."""
        traced_inputs = self._inputs.broadcast_to(inputs.shape)
        is_number = (inputs.dense_kinds == Kind.NUMBER) & (traced_inputs.dense_kinds == Kind.NUMBER)
        is_valid: Mask = (is_number | ~inputs.find_differences(traced_inputs)).all(axis=1)
        guard_gradients, *values = self._evaluator.evaluate(inputs.numbers)
        for guard, guarded_values in zip(self._guards, values, strict=False):
            is_valid &= ~guard.find_violations(guarded_values)
        if self._gradients:
            derivatives = np.stack(values[len(self._guards) :], axis=1)[is_valid]
        else:
            points = map(self._evaluation.with_inputs, inputs.numbers[is_valid])
            jacobians = [to_dense(point.compute_jacobian(self._output)) for point in points]
            derivatives = np.reshape(jacobians, (-1, self._output.size, self._variables.size))
        return is_valid, Jacobian(derivatives, guard_gradients[is_valid] == 0)


class Differentiator:
    """Differentiates `model` with its own random seed, and reuses a trace while it is valid."""

    def __init__(self, model: WorkbookModel) -> None:
        self._model = model
        self._graph: _DerivativeGraph | None = None

    @np.errstate(all="ignore")
    def compute_jacobians(self, inputs: Values, outputs: Values) -> Jacobian:
        """Differentiate at the rows of the (k, n) `inputs`, which give the (k, m) `outputs`."""
        derivatives = np.full((*outputs.shape, inputs.shape[1]), np.nan)
        is_exact = np.zeros(inputs.shape, bool)
        has_number = (outputs.dense_kinds <= Kind.BLANK).any(axis=1)
        is_exact[~has_number] = True
        pending = np.flatnonzero(has_number)
        while len(pending):
            is_new_graph = self._graph is None
            graph = self._graph = self._graph or self._try_trace(inputs[pending[0]])
            if graph is None:
                break
            rows = pending[: graph.chunk_size]
            is_done, jacobians = graph.differentiate(inputs[rows])
            derivatives[rows[is_done]], is_exact[rows[is_done]] = jacobians
            if not is_done.any():
                self._graph = None
            # A trace is not repeated at its own scenario.
            is_done[0] |= is_new_graph
            remainder = pending[len(rows) :]
            pending = remainder if is_done.all() else np.append(rows[~is_done], remainder)
        inexact_indices = np.argwhere(~is_exact & (inputs.dense_kinds == Kind.NUMBER)).tolist()
        for count, (row, column) in enumerate(inexact_indices):
            parallel.report_progress(f"Central differences: {count:,} of {len(inexact_indices):,}")
            derivatives[row, :, column] = self._compute_central_difference(inputs[row], column)
        is_undefined = (outputs.dense_kinds[:, :, None] > Kind.BLANK) | (
            inputs.dense_kinds[:, None] > Kind.BLANK
        )
        return Jacobian(np.where(is_undefined, np.nan, derivatives), is_exact)

    def _try_trace(self, inputs: Values) -> _DerivativeGraph | None:
        """Trace at `inputs`. None leaves the derivatives to central differences."""
        self._model.evaluate(inputs, self._model.seed)
        try:
            return _DerivativeGraph(self._model, inputs)
        except UnsupportedError:
            return None

    def _compute_central_difference(self, inputs: Values, index: int) -> Array:
        step = np.zeros(inputs.size)
        step[index] = CENTRAL_DIFFERENCE_STEP * (abs(inputs.numbers[index]) or 1.0)
        upper, lower = (
            self._model.evaluate(inputs.with_numbers(numbers), self._model.seed).numbers
            for numbers in (inputs.numbers + step, inputs.numbers - step)
        )
        difference: Array = (upper - lower) / (2 * step[index])
        return difference
