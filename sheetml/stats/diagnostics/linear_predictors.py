"""Find the linear predictors of a likelihood: the affine columns that its nonlinear steps read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Node
from sheetml.autodiff.forward_mode import Matrix
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import Concatenate, Gather
from sheetml.stats.diagnostics.design import Design
from sheetml.stats.fitted_model import FittedModel


@dataclass(frozen=True)
class PredictorNode:
    """An affine `node` with one or more columns, such as one for each class.

    `elements` has the index in `node` of each of `records` and each column.
    """

    node: Node
    records: Index  # (rows,)
    elements: Index  # (rows, columns)

    def find_elements(self, records: Index) -> Index:
        """Find the rows of `elements` that belong to the sorted `records`."""
        return self.elements[np.isin(self.records, records, kind="table")]


@dataclass(frozen=True)
class LinearPredictors:
    """The predictor `nodes` of `fitted`. `counts` has each record's number of observations.

    A variable `is_coefficient` if it acts only through the nodes. The others are ancillary, as a
    standard deviation or a shape is, or stay at a bound.
    """

    fitted: FittedModel
    nodes: list[PredictorNode]
    is_coefficient: Mask
    counts: Array | None

    @cached_property
    def is_single_index(self) -> bool:
        """Whether each row's term reads one predictor of that row alone, as in a GLM."""
        if len(self.nodes) > 1 or self.nodes[0].elements.shape[1] > 1:
            return False
        pieces = [node for node, _ in self.fitted.loss_terms.pieces if not node.is_affine]
        return all(
            node.is_affine or isinstance(node.op, Elementwise | Gather | Concatenate)
            for node in topological_sort(pieces, {self.nodes[0].node})
        )

    def find_nonlinear_slopes(self) -> Mask:
        """Find the variables that enter a mean beside its predictor, as b does in exp(a + c·z)·b^x.

        Such a variable reaches the loss only through one inner column that also reads a predictor.
        A spread or shape does not, because it also appears in the density's normalizing factor.
        """
        fitted, row_count = self.fitted, len(self.fitted.used_records)
        is_slope = np.zeros(fitted.x.size, bool)
        if (self.is_coefficient | fitted.is_at_bound).all():
            return is_slope
        pieces = [node for node, _ in fitted.loss_terms.pieces if node.constant is None]
        roots = [_strip_row_operations(piece, row_count) for piece in pieces]
        nodes = topological_sort(roots)
        inner_nodes = {source for node in nodes for source in node.inputs}
        predictor_dependents = {predictor.node for predictor in self.nodes}
        for node in nodes:
            if predictor_dependents.isdisjoint(node.inputs):
                continue
            predictor_dependents.add(node)
            if node.is_affine or node.size < row_count:
                continue
            # The loss may list the summands of `node` as pieces of their own.
            columns = {part for part in topological_sort([node]) if part.size >= row_count}
            other_roots = [root for root in roots if root not in columns]
            if node in inner_nodes or len(roots) - len(other_roots) > 1:
                is_slope |= ~_find_variables_bypassing(fitted, other_roots, node)
        return is_slope & ~self.is_coefficient

    @cached_property
    def matrices(self) -> list[Matrix]:
        """The (rows, variables) design matrix of each column of each node."""
        fitted = self.fitted
        # An alternative that was not chosen has no term, but the other rows read its predictor.
        records = fitted.used_records if self.is_single_index else fitted.filled_records
        matrices = []
        for predictor in self.nodes:
            jacobian = fitted.evaluation.compute_jacobian(predictor.node)
            for elements in predictor.find_elements(records).T:
                is_whole = len(elements) == predictor.node.size
                matrices.append(jacobian if is_whole else jacobian[elements])
        return matrices

    @cached_property
    def design(self) -> Design:
        counts = None
        if self.is_single_index and self.counts is not None:
            counts = self.counts[self.fitted.used_records]
        return Design.from_matrices(self.matrices, self.is_coefficient, counts)


def find_linear_predictors(fitted: FittedModel, counts: Array | None) -> LinearPredictors | None:
    """Find the predictors; None if there are none, or if rows depend on earlier rows."""
    if fitted.terms is None or len(fitted.used_records) < 2 or fitted.is_recurrent:
        return None
    row_count = len(fitted.used_records)
    # The pieces omit a term with a weight of 0, such as a penalty that is turned off.
    sources = {
        _strip_row_operations(source, row_count): None
        for node in topological_sort(piece for piece, _ in fitted.loss_terms.pieces)
        if not node.is_affine
        for source in node.inputs
        if source.is_affine and source.constant is None
    }
    columns = {node: None for node in sources if node.size >= row_count}
    is_ancillary = fitted.is_at_bound.copy()
    for node in sources.keys() - columns.keys():
        is_ancillary |= _find_read_variables(fitted, node)
    nodes, is_coefficient = [], np.zeros(fitted.x.size, bool)
    for node in columns:
        # A column that is calculated from a predictor, as that of the observed class is, is none.
        if any(ancestor in columns for ancestor in topological_sort(node.inputs)):
            continue
        is_read = _find_read_variables(fitted, node) & ~is_ancillary
        if not is_read.any():
            continue
        if (predictor := _align_with_records(fitted, node)) is None:
            return None
        nodes.append(predictor)
        is_coefficient |= is_read
    return LinearPredictors(fitted, nodes, is_coefficient, counts) if nodes else None


def _strip_row_operations(node: Node, row_count: int) -> Node:
    """Find the column of which `node` only scales, shifts or selects the elements."""
    while isinstance(node.op, Elementwise | Gather | Concatenate):
        traced_inputs = {source for source in node.inputs if source.constant is None}
        if len(traced_inputs) > 1 or (source := traced_inputs.pop()).size < row_count:
            break
        node = source
    return node


def _find_read_variables(fitted: FittedModel, node: Node) -> Mask:
    jacobian = fitted.evaluation.compute_jacobian(node)
    is_read: Mask = (abs(jacobian) > 0).sum(axis=0) > 0
    return is_read


def _find_variables_bypassing(fitted: FittedModel, roots: list[Node], excluded: Node) -> Mask:
    """Find the variables that `roots` read on a path that does not pass through `excluded`."""
    is_read = np.zeros(fitted.x.size, bool)
    stack, visited = list(roots), {excluded}
    while stack:
        if (node := stack.pop()) in visited or node.constant is not None:
            continue
        visited.add(node)
        if node.is_affine:
            is_read |= _find_read_variables(fitted, node)
        else:
            stack += node.inputs
    return is_read


def _align_with_records(fitted: FittedModel, node: Node) -> PredictorNode | None:
    """Locate the elements of `node` by its cells or, inside an array formula, by its size."""
    axis, filled, origin = fitted.tape.axis, fitted.filled_records, node.origin
    assert axis
    spans = [np.arange(filled[0], filled[-1] + 1), np.arange(axis.count)]
    if origin and origin.sheet == axis.cells.sheet and not axis.is_single_record(origin):
        first, last = axis.get_span(origin)
        spans.insert(0, np.arange(first, last + 1) - axis.get_span(axis.cells)[0])
    for records in spans:
        is_covering = (
            records[0] <= fitted.used_records[0] and fitted.used_records[-1] <= records[-1]
        )
        if is_covering and node.size % len(records) == 0:
            order: Literal["C", "F"] = "F" if axis.is_horizontal else "C"
            elements = np.arange(node.size).reshape(len(records), -1, order=order)
            return PredictorNode(node, records, elements)
    return None
