"""Break a cycle of blocks by splitting them into single columns or rows.

A table that is filled in both directions often depends only on its own earlier columns, or rows.
"""

from collections.abc import Sequence

from sheetml.engine.blocks import Block
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.engine.evaluator import split_area
from sheetml.grid import Workbook

# Shorter strips are slower than a compiled loop.
MIN_MEAN_STRIP_LENGTH = 200


def split_into_acyclic_strips(workbook: Workbook, component: Sequence[Block]) -> list[Block]:
    """Return the strips in topological order, or none if they would be too short or cyclic."""
    if any(block.has_dynamic_references for block in component):
        return []
    cell_count = sum(block.area.size for block in component)
    for axis in (1, 0):
        strip_count = sum(block.area.shape[axis] for block in component)
        if strip_count * MIN_MEAN_STRIP_LENGTH > cell_count:
            continue
        graph = DependencyGraph(
            [
                block.create_sub_block(workbook, area)
                for block in component
                for area in (split_area(block.area, axis) if block.is_fill else [block.area])
            ]
        )
        if not any(map(graph.is_cyclic, graph.components)):
            return [strip for (strip,) in graph.components]
    return []
