"""A graph as linear and quadratic functions of its variables and of its non-smooth operations.

Each element of such an operation gets a slot, and its arguments are affine in the earlier slots.
None of this depends on the bounds, so it is done once for all the big-M programs of a problem.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation, Guard, Node, Numbers, Tracer, as_node, build_gradient
from sheetml.autodiff.coo_matrix import to_coo
from sheetml.autodiff.forward_mode import create_identity, to_dense
from sheetml.autodiff.graph import evaluate_outputs, topological_sort
from sheetml.autodiff.rules import elementwise
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import DynamicGather
from sheetml.autodiff.rules.linalg import MatMul
from sheetml.autodiff.rules.sorting import ArgSort
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.autodiff.transforms.smoothing import is_kink
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import decompose_linearly
from sheetml.optimize.model.probe_points import generate_probe_values
from sheetml.optimize.model.structure import find_constant_jacobian, is_rational
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.reductions.cones import Quadratic
from sheetml.optimize.reductions.linearization.affine_form import AffineForm, split_rows
from sheetml.optimize.reductions.linearization.indicators import UnsupportedModelError
from sheetml.optimize.reductions.order_statistics import expand_order_statistics
from sheetml.optimize.reductions.quadratic_program import get_linear_loss

MAX_SLOTS, MAX_QUADRATICS, MAX_QUADRATIC_SIZE = 20_000, 30, 1000
# Estimated seconds for the Jacobian of one operation's arguments.
OPERATION_COST = 1e-3
_INCREASING_FUNCTIONS = (elementwise.sqrt, elementwise.log, elementwise.log10, elementwise.exp)
_QUADRATIC_OPERATIONS = (elementwise.multiply, elementwise.square)


class LiftedOperation(NamedTuple):
    """`arguments` has a list for each input of `node`, with a form for each element.

    A square root has its `radicands` instead. A hinge of a sort `is_epigraph`.
    """

    node: Node
    arguments: list[list[AffineForm]]
    radicands: Sequence[Quadratic] = ()
    is_epigraph: bool = False


class LiftedGraph:
    """The slots are the problem's variables, the thresholds of sorts, and then the operations'.

    The loss is `convert_objective` of `objective` plus `objective_quadratic`.
    """

    def __init__(self, traced: TracedProblem, graph: ProblemGraph) -> None:
        objective, self.convert_objective = _remove_increasing_functions(traced, graph)
        self.is_transformed = traced.problem.sense != "reach" and objective is not graph.loss
        outputs = [objective, graph.constraint_residuals]
        if not all(map(_is_vacuous_guard, graph.guards)) or not _has_supported_operations(outputs):
            raise UnsupportedModelError
        if (expansion := expand_order_statistics(graph.variables, outputs)) is None:
            raise UnsupportedModelError
        self.variable_count = self._slot_count = expansion.variables.size
        nonlinear_nodes = filter(_is_nonlinear, topological_sort(expansion.outputs))
        capacity = self.variable_count + sum(node.size for node in nonlinear_nodes)
        if capacity > MAX_SLOTS:
            raise UnsupportedModelError
        self._slots, self._hinges = Tracer(Node(capacity)), expansion.hinges
        self._origin = Evaluation(
            self._slots.node, np.zeros(capacity), create_identity(capacity, sparse=True)
        )
        self._is_discrete = np.zeros(capacity, bool)
        lower, upper = traced.bounds
        self._is_discrete[: len(lower)] = traced.is_integer & (lower >= 0) & (upper <= 1)
        self._quadratic_count = 0
        self.operations: list[LiftedOperation] = []
        objective, residuals = rewrite_graph(expansion.outputs, self._replace_node)
        self.objective, self.constraints = (
            self._read_forms(objective)[0],
            self._read_forms(residuals),
        )
        self.objective_quadratic = self._read_quadratics(objective).get(0)
        self.constraint_quadratics = self._read_quadratics(residuals)
        if traced.is_equality[list(self.constraint_quadratics)].any():
            raise UnsupportedModelError

    @property
    def work(self) -> float:
        return OPERATION_COST * len(self.operations)

    def list_constants(self) -> list[float]:
        """List the constants in the arguments of operations, such as thresholds."""
        arguments = (forms for operation in self.operations for forms in operation.arguments)
        return [form.constant for forms in arguments for form in forms]

    def _replace_node(self, node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        op, sources = node.op, list(map(as_node, inputs))
        if op is None:
            return self._slots[: self.variable_count]
        if all(source.constant is not None for source in sources):
            return op.evaluate(*inputs)
        if op.is_linear(node) or isinstance(op, MatMul):
            return None
        if op is elementwise.compare_numbers:
            # Only the sign of a comparison is ever read.
            return inputs[0] - inputs[1]
        if not all(source.is_affine for source in sources):
            if op is not elementwise.sqrt:
                raise UnsupportedModelError
            radicands = list(self._read_quadratics(sources[0]).values())
            if len(radicands) < node.size:
                raise UnsupportedModelError
            return self._add_operation(LiftedOperation(node, [], radicands), False)
        if isinstance(op, DynamicGather):
            if sources[0].constant is None:
                raise UnsupportedModelError
            sources = sources[1:]
        arguments = [self._read_forms(source) * (node.size // source.size) for source in sources]
        is_discrete = [
            all(self._is_discrete[slot] for form in forms for slot in form.terms)
            for forms in arguments
        ]
        is_original = all(slot < self.variable_count for f in arguments[0] for slot in f.terms)
        is_linearized = any(is_discrete) and not (op is elementwise.square and is_original)
        if op in _QUADRATIC_OPERATIONS and not is_linearized:
            return None
        is_step = isinstance(op, Elementwise) and op.category == "step"
        is_choice = op in (elementwise.select, elementwise.domain_check)
        is_result_discrete = is_step or (all(is_discrete[is_choice:]) and not is_kink(node))
        operation = LiftedOperation(node, arguments, is_epigraph=node in self._hinges)
        return self._add_operation(operation, is_result_discrete)

    def _add_operation(self, operation: LiftedOperation, is_discrete: bool) -> Numbers:
        slots = slice(self._slot_count, self._slot_count + operation.node.size)
        self._slot_count, self._is_discrete[slots] = slots.stop, is_discrete
        self.operations.append(operation)
        return self._slots[slots]

    def _read_forms(self, node: Node) -> list[AffineForm]:
        """Read the value and the gradient at the origin, for each element of `node`."""
        constants = self._origin.evaluate(node)
        matrix = to_coo(
            self._origin.compute_jacobian(node) if node.constant is None else np.zeros((0, 0))
        )
        if np.isnan(constants).any() or not np.isfinite(matrix.values).all():
            raise UnsupportedModelError
        return split_rows(matrix, constants)

    def _read_quadratics(self, node: Node) -> dict[int, Quadratic]:
        """Read the elements of `node` that are not affine, by their index."""
        if node.is_affine:
            return {}
        if not is_rational(node):
            raise UnsupportedModelError
        probe = self._origin.with_inputs(1.5 + generate_probe_values(self._slots.size))
        changed_rows = to_coo(
            probe.compute_jacobian(node) - self._origin.compute_jacobian(node)
        ).rows
        rows = np.unique(changed_rows).tolist()
        self._quadratic_count += len(rows)
        if self._quadratic_count > MAX_QUADRATICS:
            raise UnsupportedModelError
        return {row: self._read_quadratic(as_node(Tracer(node)[row : row + 1])) for row in rows}

    def _read_quadratic(self, node: Node) -> Quadratic:
        hessian = find_constant_jacobian(node, self._slots.node, of_gradient=True)
        if hessian is None:
            raise UnsupportedModelError
        linear_part = self._origin.evaluate(build_gradient(node, self._slots.node))
        slots = np.union1d(to_coo(hessian).rows, np.flatnonzero(linear_part))
        if len(slots) > MAX_QUADRATIC_SIZE:
            raise UnsupportedModelError
        constant = float(self._origin.evaluate(node)[0])
        return Quadratic(slots, to_dense(hessian[slots][:, slots]), linear_part[slots], constant)


def _is_vacuous_guard(guard: Guard) -> bool:
    """Test for an IFERROR around sums, products, comparisons and choices, which cannot fail."""
    return guard.is_error_guard and all(
        (not _is_nonlinear(node) or _is_total_function(node))
        and all(s.constant is None or np.isfinite(s.constant).all() for s in node.inputs)
        for node in topological_sort([guard.node])
    )


def _is_total_function(node: Node) -> bool:
    is_test = isinstance(node.op, Elementwise) and node.op.is_boolean
    total_functions = (*_QUADRATIC_OPERATIONS, elementwise.compare_numbers, elementwise.select)
    return is_test or is_kink(node) or node.op in total_functions


def _is_nonlinear(node: Node) -> bool:
    return node.op is not None and not node.op.is_linear(node)


def _has_supported_operations(outputs: Sequence[Node]) -> bool:
    """Test, from the graph alone, that no curved function has a continuous argument."""
    stepped: set[Node] = set()
    for node in topological_sort(outputs):
        op = node.op
        form = op.category if isinstance(op, Elementwise | ArgSort) else None
        is_stepped = op is not None and all(
            source in stepped or source.constant is not None
            for source in node.inputs[op is elementwise.domain_check :]
        )
        if form == "step" or is_stepped:
            stepped.add(node)
        has_rule = form in ("step", "kink", "select") or isinstance(op, DynamicGather | MatMul)
        has_rule |= op in (*_QUADRATIC_OPERATIONS, elementwise.sqrt, elementwise.domain_check)
        if _is_nonlinear(node) and not has_rule and not (form and is_stepped):
            return False
    return True


def _remove_increasing_functions(
    traced: TracedProblem, graph: ProblemGraph
) -> tuple[Node, Callable[[float], float]]:
    """Find the innermost node of which the loss is an increasing function, and that function."""
    loss = inner = get_linear_loss(traced.problem, graph)
    if traced.problem.sense == "reach":
        return loss, lambda distance: max(distance, 0.0) ** 2
    while len(pieces := decompose_linearly(inner)) == 1:
        node, weights = pieces[0]
        if node.size > 1 or node.op not in _INCREASING_FUNCTIONS or weights[0] < 0:
            break
        inner = node.inputs[0]

    def compute_loss(value: float) -> float:
        values: dict[Node, Array] = {graph.variables: graph.trace_point, inner: np.array([value])}
        evaluate_outputs([loss], values)
        return float(np.nan_to_num(values.get(loss, np.array([value]))[0], nan=-np.inf))

    return inner, compute_loss
