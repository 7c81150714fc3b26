"""Copy a graph with some of its operations replaced."""

from collections.abc import Callable, Sequence

from sheetml.autodiff.graph import Node, Numbers, topological_sort
from sheetml.autodiff.tracer import as_node, as_numbers

# Given a node and its rewritten inputs, returns its replacement, or None to keep its operation.
RewriteRule = Callable[[Node, Sequence[Numbers]], Numbers | None]


def rewrite_graph(
    outputs: Sequence[Node], rule: RewriteRule, cache: dict[Node, Node] | None = None
) -> list[Node]:
    """Apply `rule` to each non-constant node in topological order, and return the new `outputs`.

    Unchanged subgraphs are shared, not copied. Calls with the same `rule` can share a `cache`.
    """
    rewritten = {} if cache is None else cache
    for node in topological_sort(outputs, rewritten):
        inputs = tuple(rewritten.get(source, source) for source in node.inputs)
        replacement = rule(node, [as_numbers(source) for source in inputs])
        if replacement is not None:
            rewritten[node] = as_node(replacement)
        elif inputs != node.inputs:
            rewritten[node] = Node(node.size, node.op, inputs)
            rewritten[node].origin = node.origin
        else:
            rewritten[node] = node
    return [rewritten.get(node, node) for node in outputs]
