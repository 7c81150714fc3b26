"""Evaluate, in wavefronts, blocks whose ranges form a cycle although their selected cells do not.

Subtotals that SUMIF takes from their own column are an example. A block is evaluated as a whole,
and the cells that read no pending cell keep their results. So the number of evaluations follows the
depth of the dependencies, and not the number of cells.
"""

from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np

from sheetml.array_types import Mask
from sheetml.autodiff.trace import active_trace
from sheetml.engine.blocks import Block
from sheetml.engine.cycles.pending_cells import PendingCells
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.formula import syntax_tree
from sheetml.functions import UnsupportedError, find_function
from sheetml.functions.parameters import RangeOrArray, RawArgument, ReferenceArgument
from sheetml.functions.partial_reads import collect_blocked, read_available
from sheetml.functions.results import select_values
from sheetml.grid import Area

# Costs are counted in evaluations of one cell. A block costs 1, and 1 more for this many cells.
_CELLS_PER_COST_UNIT = 1000
# The initial budget pays for this many passes over the blocks. Each evaluated cell adds to it.
_INITIAL_PASS_COUNT = 4
_BUDGET_PER_CELL = 0.5
_MIN_MEAN_BLOCK_SIZE = 4


def can_use_wavefronts(component: Sequence[Block]) -> bool:
    """Test whether the blocks are large enough, and one of them selects cells from a range."""
    if sum(block.area.size for block in component) < _MIN_MEAN_BLOCK_SIZE * len(component):
        return False
    return any(map(can_select_cells, component))


def can_select_cells(block: Block) -> bool:
    """Test whether `block` calls a function that may depend on only some cells of a range."""
    return block.tree is not None and any(
        isinstance(node, syntax_tree.Call) and _selects_cells(node.name)
        for node in syntax_tree.walk(block.tree)
    )


@cache
def _selects_cells(function_name: str) -> bool:
    function = find_function(function_name)
    parameters = function.parameters if function else ()
    return any(
        isinstance(parameter, ReferenceArgument | RangeOrArray | RawArgument)
        for parameter in parameters
    )


def run_wavefronts(pending: PendingCells, graph: DependencyGraph) -> None:
    """Evaluate pending cells until none is ready, or cell order would be cheaper."""
    dependents: dict[Block, list[Block]] = {block: [] for block in graph.blocks}
    for block in graph.blocks:
        for precedent in graph.get_direct_precedents(block):
            dependents[precedent].append(block)
    queue = dict.fromkeys(sorted(graph.blocks, key=lambda block: block.area))
    budget = _INITIAL_PASS_COUNT * sum(_estimate_cost(block.area) for block in queue)
    while queue and budget > 0:
        del queue[block := next(iter(queue))]
        if not (is_pending := pending.get_mask(block.area)).any():
            continue
        area = _find_bounding_box(block.area, is_pending)
        evaluated_count = _evaluate_ready_cells(pending, block, area)
        budget += _BUDGET_PER_CELL * evaluated_count - _estimate_cost(area)
        if evaluated_count:
            queue |= dict.fromkeys(dependents[block])


def _estimate_cost(area: Area) -> float:
    return 1 + area.size / _CELLS_PER_COST_UNIT


def _find_bounding_box(area: Area, mask: Mask) -> Area:
    top, bottom = (area.top + np.flatnonzero(mask.any(axis=1))[[0, -1]]).tolist()
    left, right = (area.left + np.flatnonzero(mask.any(axis=0))[[0, -1]]).tolist()
    return Area(area.sheet, top, left, bottom, right)


def _evaluate_ready_cells(pending: PendingCells, block: Block, area: Area) -> int:
    """Store the pending cells of `area` that read no missing cell, and return their count."""
    trace = active_trace.get()
    guards = trace.guards if trace else {}
    guard_count = len(guards)
    blocked_masks: list[Mask] = []
    is_ready = pending.get_mask(area)
    try:
        with collect_blocked(blocked_masks):
            values = block.evaluate(pending, area)
    except UnsupportedError:
        is_ready[:] = False
    for mask in blocked_masks:
        # A mask of another shape comes from a part of a block that was split.
        is_broadcastable = all(
            length in (1, area_length)
            for length, area_length in zip(mask.shape, area.shape, strict=True)
        )
        is_ready &= ~mask if is_broadcastable else False
    new_guards = islice(reversed(guards.values()), len(guards) - guard_count)
    # A fit must not avoid an error that only a placeholder causes.
    has_placeholder_guard = blocked_masks and any(
        guard.is_error_guard and not guard.node.is_affine for guard in new_guards
    )
    if has_placeholder_guard or not is_ready.any():
        while len(guards) > guard_count:
            guards.popitem()
        return 0
    if not is_ready.all():
        values = select_values(is_ready, values, read_available(pending.store, area)[0])
    pending.store.write(area, values)
    pending.mark_evaluated(area, is_ready)
    return int(is_ready.sum())
