"""The structure that a graph shows: discontinuities, kinks, convexity and polynomial degree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.autodiff import Evaluation, Node, build_gradient
from sheetml.autodiff.forward_mode import Matrix
from sheetml.autodiff.graph import Op, topological_sort
from sheetml.autodiff.rules import elementwise, special
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.linalg import MatMul
from sheetml.autodiff.rules.sorting import ArgSort
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.autodiff.scan.triangular_solve import TriangularSolve
from sheetml.grid import Area
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.model.probe_points import generate_probe_values, perturb_point

# 1 for a convex function, and -1 for a concave one.
_CURVATURE_SIGNS: dict[Op | None, int] = {
    **dict.fromkeys([elementwise.square, elementwise.exp, elementwise.logaddexp], 1),
    **dict.fromkeys([elementwise.absolute, elementwise.maximum], 1),
    **dict.fromkeys([elementwise.log, elementwise.log10, elementwise.sqrt], -1),
    **dict.fromkeys([elementwise.minimum, special.log_ndtr], -1),
}
_RATIONAL_FORMS = ("sum", "product", "quotient", "select")
CANCELLATION_TOLERANCE, CONSTANT_JACOBIAN_TOLERANCE = 1e-13, 1e-11
DISTANT_PROBE_FACTOR = 300


class Discontinuity(NamedTuple):
    """Cells at which the model can jump, with the function that causes it if that is known."""

    area: Area | None
    function: str


@dataclass(frozen=True)
class ProblemStructure:
    discontinuities: tuple[Discontinuity, ...]
    has_kinks: bool
    has_nonsmooth_recurrence: bool
    is_least_squares: bool
    has_guards: bool

    @classmethod
    def from_graph(cls, graph: ProblemGraph) -> ProblemStructure:
        terms = ObjectiveTerms.from_loss(graph.loss)
        nodes = _find_value_nodes([terms.weighted_terms, graph.constraint_residuals])
        jumps = [Discontinuity(node.origin, "") for node in nodes if _has_form(node, "step")]
        jumps += [
            Discontinuity(g.origin, g.function_name) for g in graph.guards if not g.is_error_guard
        ]
        kinks = [node for node in nodes if _has_form(node, "kink")]
        recurrences = [node for node in nodes if isinstance(node.op, Recurrence)]
        has_recurrent_kink = any(_has_form(node, "kink") for node in recurrences)
        return cls(
            tuple(dict.fromkeys(jumps)),
            has_recurrent_kink or (bool(kinks) and not _do_kinks_cancel(kinks, graph, terms)),
            has_recurrent_kink or any(_has_form(node, "step") for node in recurrences),
            terms.are_squares,
            bool(graph.guards),
        )

    @property
    def is_smooth(self) -> bool:
        return not self.discontinuities and not self.has_kinks


def find_indicator_nodes(graph: ProblemGraph) -> list[Node]:
    """Find the piecewise constant nodes, other than those inside recurrences."""
    nodes = _find_value_nodes([graph.loss, graph.constraint_residuals])
    steps = [n for n in nodes if _has_form(n, "step") and not isinstance(n.op, Recurrence)]
    return steps + [guard.node for guard in graph.guards if not guard.is_error_guard]


def _do_kinks_cancel(kinks: list[Node], graph: ProblemGraph, terms: ObjectiveTerms) -> bool:
    """Test whether the loss is independent of `kinks`, as of the maximum that softmax subtracts."""
    if not set(kinks).isdisjoint(topological_sort([graph.constraint_residuals])):
        return False
    point = Evaluation(graph.variables, perturb_point(graph.trace_point))
    shifted = point.with_inputs(point.x)
    for node in kinks:
        shifted.values[node] = point.evaluate(node) + 1.0
    before, after = point.evaluate(terms.weighted_terms), shifted.evaluate(terms.weighted_terms)
    scale = np.abs(before).sum() + 1e-2 * np.abs(after - before).sum()
    return bool(abs((after - before).sum()) <= CANCELLATION_TOLERANCE * scale)


def _list_operations(node: Node) -> Iterator[Op | None]:
    if isinstance(node.op, Recurrence):
        yield from (op for body in node.op.programs for op in body.list_value_operations())
    else:
        yield node.op


def _has_form(node: Node, form: str) -> bool:
    return any(
        isinstance(op, Elementwise | ArgSort) and op.category == form
        for op in _list_operations(node)
    )


def _find_value_nodes(outputs: Sequence[Node]) -> list[Node]:
    """Find the ancestors of `outputs`, except those that only test a function's domain."""
    nodes, stack = dict.fromkeys(outputs), list(outputs)
    while stack:
        node = stack.pop()
        for source in node.inputs[1:] if node.op is elementwise.domain_check else node.inputs:
            if source not in nodes:
                nodes[source] = None
                stack.append(source)
    return list(nodes)


def is_convex(graph: ProblemGraph) -> bool:
    """Test whether the constraints are linear and each term is convex in an affine function.

    That holds for logit, probit and Poisson likelihoods.
    """
    return (
        not graph.guards
        and graph.constraint_residuals.is_affine
        and all(
            node.is_affine
            or (
                all(source.is_affine for source in node.inputs)
                and node.op in _CURVATURE_SIGNS
                and bool((weights * _CURVATURE_SIGNS[node.op] >= 0).all())
            )
            for node, weights in ObjectiveTerms.from_loss(graph.loss).pieces
        )
    )


def is_rational(output: Node, allow_kinks: bool = False) -> bool:
    """Test whether `output` uses only the four basic operations, and kinks if they are allowed."""

    def is_allowed(node: Node, op: Op | None) -> bool:
        if isinstance(op, Elementwise):
            is_kink = allow_kinks and op.category == "kink" and op is node.op
            return op.category in _RATIONAL_FORMS or op is elementwise.square or is_kink
        return op is None or isinstance(op, MatMul | TriangularSolve) or op.is_linear(node)

    return all(is_allowed(n, op) for n in topological_sort([output]) for op in _list_operations(n))


def find_constant_jacobian(
    output: Node, variables: Node, of_gradient: bool = False
) -> Matrix | None:
    """Find the Jacobian, or the Hessian if `of_gradient`, if it is the same everywhere.

    A rational function whose derivative agrees at two unrelated points has only that one.
    """
    if not output.is_affine and not is_rational(output):
        return None
    output = build_gradient(output, variables) if of_gradient else output
    point = Evaluation(variables, 1.5 + generate_probe_values(variables.size))
    jacobian = point.compute_jacobian(output)
    if not output.is_affine:
        distant = DISTANT_PROBE_FACTOR * (1.5 + generate_probe_values(variables.size, 1))
        difference = abs(jacobian - point.with_inputs(distant).compute_jacobian(output))
        if not (difference - CONSTANT_JACOBIAN_TOLERANCE * abs(jacobian)).max() <= 0:
            return None
    return jacobian if np.isfinite(abs(jacobian).sum()) else None
