"""Values, Jacobians and Hessians of a graph at one point."""

from collections import Counter
from collections.abc import Container
from copy import copy

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Matrix, Tangent, create_identity
from sheetml.autodiff.graph import Node, evaluate_nodes, evaluate_outputs, topological_sort

# Dense Jacobians are faster until they exceed both of these limits.
MAX_DENSE_COLUMNS = 24
MAX_DENSE_ENTRIES = 1_500_000
# Larger partial derivatives are released after use, as they would dominate the peak memory.
MAX_CACHED_PARTIAL_SIZE = 10_000


class Evaluation:
    """The memoized values of a graph's nodes where its input node `variables` equals `x`.

    Jacobians have a column for each variable or, given `directions` of shape (variables, k), for
    each of those k columns.
    """

    def __init__(self, variables: Node, x: Array, directions: Matrix = None) -> None:
        self.variables = variables
        self.x = x
        self.values: dict[Node, Array] = {variables: x}
        # These two caches do not depend on `x`, so copies share them.
        self._topological_orders: dict[Node, list[Node]] = {}
        self._affine_tangents: dict[Node, Tangent | None] = {}
        self._column_count: int = variables.size if directions is None else directions.shape[1]
        if directions is not None:
            self._affine_tangents[variables] = Tangent.from_matrix(directions)

    def with_inputs(self, x: Array) -> Evaluation:
        """Create an evaluation at `x` that shares the caches that are valid at every point."""
        evaluation = copy(self)
        evaluation.x, evaluation.values = x, {self.variables: x}
        return evaluation

    def with_parameter(self, parameter: Node, value: Array) -> Evaluation:
        """Create a copy with a `value` for `parameter`, a graph input that is not a variable."""
        evaluation = copy(self)
        evaluation.values = self.values | {parameter: value}
        return evaluation

    def evaluate(self, node: Node) -> Array:
        if node.constant is not None:
            return node.constant
        if node not in self.values:
            evaluate_nodes(self._get_topological_order(node), self.values)
        return self.values[node]

    def compute_jacobian(self, output: Node) -> Matrix:
        """Compute the Jacobian of `output`, dense or sparse, with a row for each of its elements.

        This is forward mode. If `output` comes from `build_gradient`, the result is the Hessian.
        """
        if self.variables not in self._affine_tangents:
            self._affine_tangents[self.variables] = self._create_seed_tangent(output)
        tangents = dict(self._affine_tangents)
        order = topological_sort([output], tangents)
        use_counts = Counter(source for node in order for source in node.inputs)
        with np.errstate(all="ignore"):
            for node in order:
                input_tangents = [tangents.get(source) for source in node.inputs]
                if node.op and any(input_tangents):
                    tangents[node] = node.op.jvp(node, input_tangents, self._evaluate_on_demand)
                else:
                    tangents[node] = None
                self._release_partials(node, use_counts)
                for source in node.inputs:
                    use_counts[source] -= 1
                    if source.is_affine and not node.is_affine and source in tangents:
                        self._affine_tangents[source] = tangents[source]
                    if not use_counts[source]:
                        tangents.pop(source, None)
            tangent = tangents.get(output)
            if output.is_affine:
                self._affine_tangents[output] = tangent
            return tangent.matrix if tangent else np.zeros((output.size, self._column_count))

    def _create_seed_tangent(self, output: Node) -> Tangent:
        """Create the variables' tangent, whose format determines that of all other tangents."""
        max_size = max((node.size for node in self._get_topological_order(output)), default=0)
        entry_count = self._column_count * max_size
        is_sparse = self._column_count > MAX_DENSE_COLUMNS and entry_count > MAX_DENSE_ENTRIES
        return Tangent.from_matrix(create_identity(self._column_count, is_sparse))

    def _release_partials(self, node: Node, used_nodes: Container[Node]) -> None:
        """Drop the values of the large partial derivatives of `node` that are not `used_nodes`."""
        for partial in filter(None, node.partials or ()):
            is_large = partial.size > MAX_CACHED_PARTIAL_SIZE
            if is_large and partial not in used_nodes and partial.op and partial is not node:
                self.values.pop(partial, None)

    def _get_topological_order(self, node: Node) -> list[Node]:
        if node not in self._topological_orders:
            self._topological_orders[node] = topological_sort([node])
        return self._topological_orders[node]

    def _evaluate_on_demand(self, node: Node) -> Array:
        """Evaluate `node` without caching its order, which is too costly to do for every node."""
        if node.constant is not None:
            return node.constant
        if node not in self.values:
            evaluate_outputs([node], self.values)
        return self.values[node]
