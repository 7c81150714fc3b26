"""Rewrite a loss in a form that is equivalent near the solution and exposes its terms."""

from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation, Node, Numbers, Tracer, as_node
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules.indexing import Concatenate, concatenate_flat
from sheetml.autodiff.tracer import as_numbers
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.optimize import ObjectiveTerms, decompose_linearly


def remove_inactive_branches(
    outputs: Sequence[Node], evaluation: Evaluation, stop_nodes: Container[Node] = ()
) -> list[Node]:
    """Replace each IF, floor or cap that `outputs[0]` sums by the branch that all its rows take."""
    while branches := {
        node: branch
        for node, weights in decompose_linearly(outputs[0], stop_nodes)
        if (branch := _find_active_branch(node, weights, evaluation)) is not None
    }:
        outputs = _substitute(outputs, branches)
    return list(outputs)


def _substitute(outputs: Sequence[Node], replacements: dict[Node, Numbers]) -> list[Node]:
    return rewrite_graph(outputs, lambda node, _: replacements.get(node))


def _find_active_branch(node: Node, weights: Array, evaluation: Evaluation) -> Numbers | None:
    """Find the branch of an IF, MAX or MIN that all elements with nonzero `weights` take.

    An element may take a constant fallback only where the branch is an error, as in IF(E>0,x/E,0).
    """
    if node.op is ops.select and node.inputs[0].constant is None:
        takes_first = evaluation.evaluate(node.inputs[0]) != 0
    elif node.op in (ops.maximum, ops.minimum) and any(
        source.constant is not None for source in node.inputs
    ):
        takes_first = evaluation.evaluate(node) == evaluation.evaluate(node.inputs[0])
    else:
        return None
    first_branch, second_branch = node.inputs[-2:]
    for branch, fallback, is_taken in (
        (first_branch, second_branch, takes_first),
        (second_branch, first_branch, ~takes_first),
    ):
        if branch.constant is not None or branch.size != node.size:
            continue
        is_skipped = ~is_taken & (weights != 0)
        if not is_skipped.any():
            return Tracer(branch)
        if (
            fallback.constant is not None
            and not np.isfinite(evaluation.evaluate(branch)[is_skipped]).any()
        ):
            return ops.select(is_taken, Tracer(branch), fallback.constant)
    return None


def square_sections(outputs: Sequence[Node]) -> list[Node]:
    """Square each section of a column separately, so that SUMSQ(D:D) leaves out its header."""
    squares = {}
    for node, _ in decompose_linearly(outputs[0]):
        column = node.inputs[0] if node.op is ops.square else node
        while column.op is ops.identity:
            column = column.inputs[0]
        is_square_of_sections = node.op is ops.square and isinstance(column.op, Concatenate)
        if is_square_of_sections and sum(source.constant is None for source in column.inputs) == 1:
            squares[node] = concatenate_flat([np.square(as_numbers(x)) for x in column.inputs])
    return _substitute(outputs, squares) if squares else list(outputs)


def rewrite_as_squares(outputs: Sequence[Node], evaluation: Evaluation) -> list[Node]:
    """Rewrite each r²·w as (r·√w)², if `outputs[0]` then is a sum of squares.

    A constant w needs no rewriting. This is for a w that depends on the fit, as in (y-f)²/f.
    """
    squares = {}
    for node, weights in decompose_linearly(outputs[0]):
        if node.op is not ops.square:
            if (square := _complete_square(node, weights, evaluation)) is None:
                return list(outputs)
            squares[node] = square
    if not squares:
        return list(outputs)
    rewritten = _substitute(outputs, squares)
    return rewritten if ObjectiveTerms.from_loss(rewritten[0]).are_squares else list(outputs)


def _complete_square(node: Node, weights: Array, evaluation: Evaluation) -> Numbers | None:
    """Rewrite the product `node` as coefficient·(residual/√variance)², or return None."""
    coefficient = np.ones(node.size)
    variance = np.ones(1)
    residual = None
    for factor, exponent in _factorize(node).items():
        if factor.constant is not None:
            coefficient = coefficient * factor.constant**exponent
        elif residual is None and exponent == 2 and _has_both_signs(evaluation.evaluate(factor)):
            residual = factor
        elif exponent:
            variance = variance * as_numbers(factor) ** -float(exponent)
    if residual is None or residual.size != node.size:
        return None
    if _depends_on_residual(as_node(variance), residual, evaluation):
        return None
    variances = evaluation.evaluate(as_node(variance))
    # An infinite variance is a weight of 0, as IF gives a row that it excludes.
    coefficient = np.where((weights != 0) & (variances != np.inf), coefficient, 0.0)
    if not ((variances > 0) | (coefficient == 0)).all():
        return None
    return coefficient * ops.square(Tracer(residual) / ops.sqrt(variance))


def _depends_on_residual(weight: Node, residual: Node, evaluation: Evaluation) -> bool:
    """Test whether `weight` depends on the size or sign of `residual`, and so is no precision."""
    nodes = topological_sort([weight])
    comparisons = (
        node for node in nodes if isinstance(node.op, ops.Elementwise) and node.op.is_boolean
    )
    return residual in nodes or any(
        _has_both_signs(evaluation.evaluate(comparison) - 0.5) for comparison in comparisons
    )


def _has_both_signs(values: Array) -> bool:
    return bool((values < 0).any() and (values > 0).any())


def _factorize(product: Node) -> dict[Node, int]:
    """Find the factors of `product`, each with its exponent."""
    exponents: dict[Node, int] = defaultdict(int)
    stack = [(product, 1)]
    while stack:
        node, exponent = stack.pop()
        if node.op in (ops.multiply, ops.divide):
            right_exponent = exponent if node.op is ops.multiply else -exponent
            stack += [(node.inputs[0], exponent), (node.inputs[1], right_exponent)]
        elif node.op is ops.square:
            stack.append((node.inputs[0], 2 * exponent))
        elif node.op in (ops.identity, ops.domain_check):
            stack.append((node.inputs[-1], exponent))
        elif node.op is ops.negative or (
            node.op is ops.subtract and ops.equals_constant(as_numbers(node.inputs[0]), 0)
        ):
            stack += [(node.inputs[-1], exponent), (as_node(-1.0), exponent)]
        else:
            exponents[node] += exponent
    return exponents
