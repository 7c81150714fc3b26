"""The dependency graph of blocks: precedents, dependents, cycle detection and topological order."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.engine.area_index import PACKED_FIELD_COUNT, AreaIndex, find_multi_cell_areas
from sheetml.engine.blocks import Block, pack_precedents
from sheetml.grid import Area


def find_strongly_connected_components[T: Hashable](
    nodes: Iterable[T], get_precedents: Callable[[T], Iterable[T]]
) -> list[list[T]]:
    """Find the strongly connected components, each after its precedents (a topological order).

    This is Tarjan's algorithm without recursion. A node's index is its position on the stack, and
    its low-link becomes infinite once its component is complete.
    """
    components: list[list[T]] = []
    low_links: dict[T, float] = {}
    stack: list[T] = []
    for root in nodes:
        if root in low_links:
            continue
        if all(map(low_links.__contains__, get_precedents(root))):
            low_links[root] = inf
            components.append([root])
            continue
        low_links[root] = 0
        stack.append(root)
        path = [(root, 0, iter(get_precedents(root)))]
        while path:
            node, index, remaining_precedents = path[-1]
            for precedent in remaining_precedents:
                if precedent not in low_links:
                    low_links[precedent] = len(stack)
                    path.append((precedent, len(stack), iter(get_precedents(precedent))))
                    stack.append(precedent)
                    break
                low_links[node] = min(low_links[node], low_links[precedent])
            else:
                path.pop()
                if low_links[node] == index:
                    components.append(stack[index:])
                    low_links.update(dict.fromkeys(components[-1], inf))
                    del stack[index:]
                else:
                    parent = path[-1][0]
                    low_links[parent] = min(low_links[parent], low_links[node])
    return components


def find_reachable[T: Hashable](
    roots: Iterable[T], get_neighbors: Callable[[T], Iterable[T]]
) -> set[T]:
    """Find `roots` and all nodes that are reachable from them, by depth-first search."""
    visited = set(roots)
    stack = list(visited)
    while stack:
        for neighbor in get_neighbors(stack.pop()):
            if neighbor not in visited:
                visited.add(neighbor)
                stack.append(neighbor)
    return visited


class _Edges(NamedTuple):
    """Edge i leads from node `sources[i]` to node `targets[i]`."""

    node_count: int
    sources: Index
    targets: Index

    def to_adjacency_lists(self) -> list[list[int]]:
        """List the targets of each node, in ascending order."""
        targets = self.targets[np.lexsort((self.targets, self.sources))].tolist()
        stops = np.bincount(self.sources, minlength=self.node_count).cumsum().tolist()
        return [targets[start:stop] for start, stop in pairwise([0, *stops])]


class DependencyGraph:
    """A graph in which blocks depend on ranges, and ranges on the blocks that intersect them.

    The nodes are the indices of `blocks`, followed by one for each distinct multi-cell range. So m
    formulas that read one range of n others need m + n edges, and not m × n.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self._area_index = AreaIndex([block.area for block in blocks])
        self._blocks_by_area: dict[Area, list[Block]] = {}
        self._last_precedents: tuple[tuple[Area, ...], list[Block]] = (), []

    def find_blocks_in(self, area: Area) -> list[Block]:
        """Find the blocks that intersect `area`."""
        if area not in self._blocks_by_area:
            nodes = dict.fromkeys(self._area_index.find_intersecting(area))
            self._blocks_by_area[area] = self._get_blocks(nodes)
        return self._blocks_by_area[area]

    def get_column_extents(self) -> Iterator[Area]:
        """Get, for each column with formulas, the cells from the first formula to the last."""
        return self._area_index.get_column_extents()

    def _get_blocks(self, nodes: Iterable[int]) -> list[Block]:
        """Get the blocks among `nodes`, skipping the ranges."""
        return [self.blocks[node] for node in nodes if node < len(self.blocks)]

    @cached_property
    def _nodes_by_block(self) -> dict[Block, int]:
        return {block: node for node, block in enumerate(self.blocks)}

    @cached_property
    def _packed_precedents(self) -> tuple[Index, Index]:
        return pack_precedents(self.blocks, self._area_index.sheets)

    @cached_property
    def _edges(self) -> _Edges:
        """The edges from each node to its direct precedents."""
        block_nodes, areas = self._packed_precedents
        block_count = len(self.blocks)
        is_range = find_multi_cell_areas(areas)
        ranges = list(zip(*areas[:, is_range].tolist(), strict=True))
        range_nodes = {area: node for node, area in enumerate(sorted(set(ranges)), block_count)}
        node_count = block_count + len(range_nodes)
        # A reference to one cell needs no range node, and leads straight to the cell's block.
        query_nodes = np.append(block_nodes[~is_range], np.arange(block_count, node_count))
        distinct_ranges = np.array(list(range_nodes), np.intp).reshape(-1, PACKED_FIELD_COUNT).T
        query_indices, precedent_nodes = self._area_index.find_intersections(
            np.hstack([areas[:, ~is_range], distinct_ranges])
        )
        return _Edges(
            node_count,
            np.append(block_nodes[is_range], query_nodes[query_indices]),
            np.append(np.array([range_nodes[area] for area in ranges], np.intp), precedent_nodes),
        )

    @cached_property
    def _precedent_lists(self) -> list[list[int]]:
        return self._edges.to_adjacency_lists()

    @cached_property
    def _dependent_lists(self) -> list[list[int]]:
        node_count, dependents, precedents = self._edges
        return _Edges(node_count, precedents, dependents).to_adjacency_lists()

    def get_direct_precedents(self, block: Block) -> list[Block]:
        nodes = self._precedent_lists[self._nodes_by_block[block]]
        range_members = (self._precedent_lists[node] for node in nodes if node >= len(self.blocks))
        return self._get_blocks(dict.fromkeys(chain(nodes, *range_members)))

    @cached_property
    def _node_components(self) -> list[list[int]]:
        return find_strongly_connected_components(
            range(len(self.blocks)), self._precedent_lists.__getitem__
        )

    @cached_property
    def components(self) -> list[list[Block]]:
        """The strongly connected components of the blocks, in topological order."""
        return list(filter(None, map(self._get_blocks, self._node_components)))

    @cached_property
    def levels(self) -> list[list[list[Block]]]:
        """The `components` in levels, of which each depends only on earlier ones.

        Components without dependents form the last level, so that batches are as large as possible.
        """
        node_count, _, precedent_nodes = self._edges
        precedent_lists, blocks = self._precedent_lists, self.blocks
        dependent_counts = np.bincount(precedent_nodes, minlength=node_count).tolist()
        # For each node, the first level in which its dependents can be.
        next_levels = [0] * node_count
        levels: list[list[list[Block]]] = []
        sinks = []
        for nodes in self._node_components:
            level, component = 0, []
            for node in nodes:
                for precedent in precedent_lists[node]:
                    if next_levels[precedent] > level:
                        level = next_levels[precedent]
                if node < len(blocks):
                    component.append(blocks[node])
            for node in nodes:
                next_levels[node] = level + 1 if component else level
            if not component:
                continue
            if not dependent_counts[nodes[0]]:
                sinks.append(component)
            elif level < len(levels):
                levels[level].append(component)
            else:
                levels.append([component])
        return [*levels, sinks]

    @cached_property
    def volatile_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.is_volatile]

    @cached_property
    def cyclic_blocks(self) -> set[Block]:
        """The blocks on a cycle. Their cells need not be: `cycles.cell_order` detects that."""
        _, dependents, precedents = self._edges
        self_loops = dependents[dependents == precedents].tolist()
        cycles = (nodes for nodes in self._node_components if len(nodes) > 1)
        return set(self._get_blocks(chain(self_loops, *cycles)))

    def is_cyclic(self, component: Sequence[Block]) -> bool:
        return component[0] in self.cyclic_blocks

    def find_precedents(self, areas: Iterable[Area]) -> set[Block]:
        """Find the blocks in `areas` and their transitive precedents."""
        # An iteration asks for the same areas at every step, so the last result is cached.
        key = tuple(areas)
        if key != self._last_precedents[0]:
            roots = chain.from_iterable(map(self._area_index.find_intersecting, key))
            nodes = find_reachable(roots, self._precedent_lists.__getitem__)
            self._last_precedents = key, self._get_blocks(nodes)
        return set(self._last_precedents[1])

    def find_dependents(self, areas: Sequence[Area]) -> set[Block]:
        """Find the blocks that read `areas`, and their transitive dependents."""
        block_nodes, (sheet, top, left, bottom, right) = self._packed_precedents
        is_affected = np.zeros(len(block_nodes), bool)
        for area in areas:
            is_affected |= (
                (top <= area.bottom)
                & (bottom >= area.top)
                & (left <= area.right)
                & (right >= area.left)
                & (sheet == self._area_index.sheets[area.sheet])
            )
        return self._find_node_dependents(block_nodes[is_affected].tolist())

    def find_block_dependents(self, blocks: Iterable[Block]) -> set[Block]:
        """Find `blocks` and their transitive dependents."""
        return self._find_node_dependents([self._nodes_by_block[block] for block in blocks])

    def _find_node_dependents(self, nodes: list[int]) -> set[Block]:
        if not nodes:
            # This avoids building the adjacency lists.
            return set()
        return set(self._get_blocks(find_reachable(nodes, self._dependent_lists.__getitem__)))
