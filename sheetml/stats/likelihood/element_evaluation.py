"""Evaluate one element of the tape for many candidate values of one row's data."""

from collections.abc import Callable, Mapping

import numpy as np

from sheetml.autodiff import Evaluation, Node, Numbers
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import Concatenate, Gather, SegmentSum
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.autodiff.scan.triangular_solve import TriangularSolve

MAX_ADDENDS = 40
# A filter updates a few cells in each row. More belong to a total over many rows.
MAX_RECURRENT_CELLS = 40


class ElementEvaluator:
    """Evaluates like `evaluation`, but `inputs` replaces some elements, keyed by node and index.

    Totals over many rows keep their values, and so do the cells of a recurrence that the inputs
    do not affect: a row's likelihood is conditional on those, as a day's return is on its variance.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        inputs: Mapping[tuple[Node, int], Numbers],
        is_affected: Callable[[Node, int], bool],
    ) -> None:
        self._evaluation = evaluation
        self._values = dict(inputs)
        self._is_affected = is_affected
        self._recurrent_cell_count = 0

    def evaluate(self, node: Node, index: int) -> Numbers:
        if (node, index) not in self._values:
            self._values[node, index] = self._compute(node, index)
        return self._values[node, index]

    def _compute(self, node: Node, index: int) -> Numbers:
        op, inputs = node.op, node.inputs
        if isinstance(op, Elementwise):
            operands = [self.evaluate(source, index if source.size > 1 else 0) for source in inputs]
            return op.evaluate(*np.broadcast_arrays(*operands))
        if isinstance(op, Gather):
            return self.evaluate(inputs[0], int(op.index[index]))
        if isinstance(op, Concatenate):
            input_index = int(np.searchsorted(op.offsets, index, side="right")) - 1
            return self.evaluate(inputs[input_index], index - op.offsets[input_index])
        if isinstance(op, SegmentSum):
            addends = np.flatnonzero(op.index == index).tolist()
            if len(addends) <= MAX_ADDENDS:
                return sum((self.evaluate(inputs[0], addend) for addend in addends), np.zeros(1))
        elif isinstance(op, Recurrence | TriangularSolve) and self._is_affected(node, index):
            self._recurrent_cell_count += 1
            if self._recurrent_cell_count <= MAX_RECURRENT_CELLS:
                if isinstance(op, Recurrence):
                    return self._compute_recurrent_cell(node, op, index)
                return self._compute_solved_cell(node, op, index)
        return self._evaluation.evaluate(node)[index : index + 1]

    def _compute_recurrent_cell(self, node: Node, op: Recurrence, index: int) -> Numbers:
        """Run the scalar program of one cell. Addresses from `op.cell_count` up are inputs."""
        program = next(program for program in op.programs if index in program.cells)
        position = int(np.argmax(program.cells == index))
        addresses = [int(load[position]) for load in program.loads]
        operands = [
            self.evaluate(node, address)
            if address < op.cell_count
            else self.evaluate(node.inputs[0], address - op.cell_count)
            for address in addresses
        ]
        return program.evaluate_arrays(np.broadcast_arrays(*operands))

    def _compute_solved_cell(self, node: Node, op: TriangularSolve, index: int) -> Numbers:
        """Perform one step of the forward substitution."""
        entries, right_hand_side = node.inputs
        products = (
            self.evaluate(entries, entry) * self.evaluate(node, int(op.pattern.columns[entry]))
            for entry in np.flatnonzero(op.pattern.rows == index).tolist()
        )
        return sum(products, self.evaluate(right_hand_side, index))
