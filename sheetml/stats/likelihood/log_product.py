"""Rewrite a likelihood that is the PRODUCT of its rows as the sum of their logarithms."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from sheetml.autodiff import Node, Numbers
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules.indexing import Concatenate, Gather
from sheetml.autodiff.tracer import TRACING_RULES, apply_op, as_numbers
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.optimize import decompose_linearly
from sheetml.stats.row_terms import RowTape

# Each logarithm is the natural logarithm times its factor.
LOGARITHM_FACTORS = {
    ops.log: 1.0,
    ops.log10: 1 / math.log(10),
    TRACING_RULES["log2"]: 1 / math.log(2),
}


class LogProductTape(RowTape):
    """A `RowTape` that tries the log domain if the objective is not a sum over records."""

    def find_terms(self) -> Node | None:
        if (terms := super().find_terms()) is not None:
            return terms
        rewritten = _rewrite_in_log_domain(self.objective)
        if rewritten is self.objective:
            return None
        # A negative factor has no logarithm.
        if not np.isfinite(self.evaluation.evaluate(rewritten)).all():
            return None
        self.total = rewritten
        if (terms := super().find_terms()) is not None:
            self.objective = rewritten
        return terms


def _rewrite_in_log_domain(objective: Node) -> Node:
    """Rewrite the logarithm of a product as Σ ln, and a product by itself as exp(Σ ln)."""
    addends = [node for node, _ in decompose_linearly(objective)]

    def find_replacement(node: Node, _: Sequence[Numbers]) -> Numbers | None:
        if node.size == 1 and node.op in LOGARITHM_FACTORS and node.inputs[0].op is ops.multiply:
            return LOGARITHM_FACTORS[node.op] * _build_log_of_product(node.inputs[0])
        if node.size == 1 and node.op is ops.multiply and addends == [node]:
            return np.exp(_build_log_of_product(node))
        return None

    return rewrite_graph([objective], find_replacement)[0]


def _build_log_of_product(product: Node) -> Numbers:
    """Build the same pairwise reduction as in `product`, but adding the factors' logarithms."""

    @cache
    def build_log(node: Node) -> Numbers:
        if node.op is ops.multiply:
            return build_log(node.inputs[0]) + build_log(node.inputs[1])
        if isinstance(node.op, Gather | Concatenate):
            return apply_op(node.op, node.size, *map(build_log, node.inputs))
        return np.log(as_numbers(node))

    return build_log(product)
