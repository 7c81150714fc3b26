"""Evaluate a cycle of blocks cell by cell, and detect a cycle of cells (a circular reference).

The unit of evaluation is one cell of a fill, or an entire array formula.
"""

from collections.abc import Callable, Iterator, Sequence

from sheetml import parallel
from sheetml.autodiff.trace import active_trace
from sheetml.engine.blocks import Block
from sheetml.engine.cycles.pending_cells import PendingCells
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.engine.stores import Store
from sheetml.functions import UnsupportedError
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.grid import Area, Cell, Values

MAX_PROBE_LENGTH = 8
PROGRESS_INTERVAL = 1000

# Returns values for the cells of a block for which the evaluator raised the error, or raises.
Fallback = Callable[[Block, Area, UnsupportedError], Values]


class CycleError(UnsupportedError):
    """A circular reference: each of `cells` depends on the next, and the last on the first."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells = cells


def evaluate_in_cell_order(
    pending: PendingCells, graph: DependencyGraph, fallback: Fallback
) -> bool:
    """Evaluate the `pending` cells by depth-first search over the cells that they actually read.

    A unit that reads pending cells is retried after them. A back edge is a cycle: `fallback` gets a
    CycleError or, if the workbook enables iterative calculation, this stops and returns False.
    """
    stack = sorted((unit for block in graph.blocks for unit in iter_units(block)), reverse=True)
    # An ordered set of the units in progress, each of which depends on the next.
    path: dict[Area, None] = {}
    while stack:
        unit = stack[-1]
        if not pending.get_mask(unit).any():
            path.pop(stack.pop(), None)
            continue
        if len(stack) % PROGRESS_INTERVAL == 0:
            parallel.report_progress(f"Calculating {unit} cell by cell")
        path[unit] = None
        (block,) = graph.find_blocks_in(unit)
        result = _try_evaluate(pending, block, unit)
        if isinstance(result, UnknownPrecedentError):
            precedents = [_find_unit(graph, cell) for cell in pending.list_pending(result)]
            if cycle_start := next((area for area in precedents if area in path), None):
                if pending.workbook.is_iterative:
                    return False
                units = list(path)
                result = CycleError([area.first_cell for area in units[units.index(cycle_start) :]])
            elif precedents:
                stack += reversed(precedents)
                continue
        if isinstance(result, UnsupportedError):
            result = fallback(block, unit, result)
        pending.store.write(unit, result)
        pending.mark_evaluated(unit)
    return True


def probe_for_cycle(store: Store, component: Sequence[Block]) -> bool:
    """Test whether a short walk along the precedents of a block's first cell finds a cycle.

    A compiled loop sees only numbers, so it would accept `COUNTIF(B:B,"x")` filled down column B.
    """
    workbook = store.workbook
    if workbook.is_iterative or active_trace.get():
        return False
    graph = DependencyGraph(component)
    start_units = []
    for block in component:
        unit = next(iter_units(block))
        references = block.find_referenced_areas(workbook, unit)
        if any(area.size > 1 and graph.find_blocks_in(area) for area in references):
            start_units.append(unit)
    if not start_units:
        return False
    pending = PendingCells(store, component)
    return any(_walk_finds_cycle(pending, graph, unit) for unit in start_units)


def _walk_finds_cycle(pending: PendingCells, graph: DependencyGraph, start_unit: Area) -> bool:
    path = [start_unit]
    while len(path) <= MAX_PROBE_LENGTH:
        result = _try_evaluate(pending, graph.find_blocks_in(path[-1])[0], path[-1])
        if not isinstance(result, UnknownPrecedentError):
            return False
        if any(result.is_cell_missing(unit.first_cell) for unit in path):
            return True
        if not graph.find_blocks_in(result.cell.area):
            return False
        path.append(_find_unit(graph, result.cell))
    return False


def _try_evaluate(pending: PendingCells, block: Block, unit: Area) -> Values | UnsupportedError:
    try:
        return block.evaluate(pending, unit)
    except UnsupportedError as cause:
        return cause


def iter_units(block: Block) -> Iterator[Area]:
    return (cell.area for cell in block.area.iter_cells()) if block.is_fill else iter([block.area])


def _find_unit(graph: DependencyGraph, cell: Cell) -> Area:
    (block,) = graph.find_blocks_in(cell.area)
    return cell.area if block.is_fill else block.area
