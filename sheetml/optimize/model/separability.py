"""Separable subproblems, such as one curve for each date, laid out along a batch axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff import Evaluation, Node
from sheetml.autodiff.forward_mode import Matrix, to_dense


@dataclass(frozen=True)
class SeparableComponents:
    """A partition of the variables in which no term or constraint reads two components.

    `component_variables` is (k, n): the variables of each of k components, padded with the number
    of variables. One Jacobian column serves the same position in every component.
    """

    component_variables: Index
    variable_components: Index
    term_components: Index
    constraint_components: Index

    @classmethod
    def create_single(
        cls, variable_count: int, term_count: int, constraint_count: int
    ) -> SeparableComponents:
        zeros = [np.zeros(size, np.intp) for size in (variable_count, term_count, constraint_count)]
        return cls(np.arange(variable_count)[None], *zeros)

    @classmethod
    def from_sparsity(
        cls, point: Evaluation, terms: Node, constraints: Node
    ) -> SeparableComponents:
        """Find the components from the Jacobians at `point`, which is in general position."""
        variable_count = point.x.size
        patterns = [
            point.compute_jacobian(node).nonzero() for node in (terms, constraints) if node.size
        ]
        labels = find_connected_components(variable_count, patterns)
        _, variable_components, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        order = np.argsort(variable_components, kind="stable")
        positions = np.arange(variable_count) - np.repeat(sizes.cumsum() - sizes, sizes)
        component_variables = np.full((len(sizes), sizes.max()), variable_count)
        component_variables[variable_components[order], positions] = order
        row_components = [np.zeros(terms.size, np.intp), np.zeros(constraints.size, np.intp)]
        for components, (rows, columns) in zip(row_components, patterns, strict=False):
            components[rows] = variable_components[columns]
        return cls(component_variables, variable_components, *row_components)

    @property
    def count(self) -> int:
        return len(self.component_variables)

    @property
    def width(self) -> int:
        """The number of variables in the largest component."""
        return int(self.component_variables.shape[1])

    @cached_property
    def seed_matrix(self) -> Matrix | None:
        """The forward-mode directions: one column for each position, or None for the identity."""
        if self.count == 1:
            return None
        columns = np.zeros((len(self.variable_components) + 1, self.width), order="F")
        columns[self.component_variables, np.arange(self.width)] = 1.0
        return columns[:-1]

    def to_components(self, values: Array) -> Array:
        """Rearrange (variables, ...) as (k, n, ...), with zeros as padding."""
        padding = np.zeros((1, *values.shape[1:]))
        return np.concatenate([values, padding])[self.component_variables]

    def from_components(self, values: Array) -> Array:
        """Invert `to_components` for a (k, n) array."""
        padded = np.empty(len(self.variable_components) + 1)
        padded[self.component_variables] = values
        return padded[:-1]

    def sum_by_component(self, values: Array, components: Index) -> Array:
        if self.count == 1:
            return np.array([values.sum()])
        return np.bincount(components, values, self.count).astype(float)

    def compute_vjps(self, jacobian: Matrix, weights: Array, components: Index) -> Array:
        """Compute Jᵀw for each component, as (k, n)."""
        if self.count == 1:
            return np.asarray(weights @ jacobian)[None]
        columns = to_dense(jacobian).T
        return np.stack([self.sum_by_component(c * weights, components) for c in columns], 1)

    def compute_grams(self, jacobian: Matrix, components: Index) -> Array:
        """Compute JᵀJ for each component, as (k, n, n)."""
        if self.count == 1:
            return to_dense(jacobian.T @ jacobian)[None]
        columns = to_dense(jacobian).T
        grams = np.empty((self.count, len(columns), len(columns)))
        for i, j in zip(*np.triu_indices(len(columns)), strict=True):
            products = columns[i] * columns[j]
            grams[:, i, j] = grams[:, j, i] = self.sum_by_component(products, components)
        return grams

    @cached_property
    def component_terms(self) -> Sequence[Index | slice]:
        return self.group_indices(self.term_components)

    @cached_property
    def component_constraints(self) -> Sequence[Index | slice]:
        return self.group_indices(self.constraint_components)

    def group_indices(self, components: Index) -> Sequence[Index | slice]:
        """List, for each component, the indices at which `components` names it."""
        if self.count == 1:
            return [slice(None)]
        order = np.argsort(components, kind="stable")
        return np.split(order, np.searchsorted(components[order], np.arange(1, self.count)))


def find_connected_components(column_count: int, patterns: Sequence[tuple[Index, Index]]) -> Index:
    """Label the columns that the rows of the sparsity `patterns` connect, in order from 0."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # The graph is bipartite: the columns are its first vertices, and the rows follow.
    sources, targets, vertex_count = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)], column_count
    for rows, columns in patterns:
        sources.append(columns)
        targets.append(rows + vertex_count)
        vertex_count += int(rows.max(initial=-1)) + 1
    edges = np.concatenate(sources), np.concatenate(targets)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (vertex_count, vertex_count))
    labels: Index = connected_components(graph, directed=False)[1][:column_count].astype(np.intp)
    return labels
