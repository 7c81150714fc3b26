"""Evaluate a numerical recurrence by tracing its blocks and compiling them to one scalar loop."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Node, Trace, Tracer, create_inputs, get_primal_value
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.scan.recurrence import close_recurrence
from sheetml.autodiff.trace import active_trace
from sheetml.engine.blocks import Block
from sheetml.engine.dependency_graph import find_strongly_connected_components
from sheetml.engine.overlay import Overlay
from sheetml.engine.stores import Store
from sheetml.functions import UnsupportedError
from sheetml.grid import Kind, Values

MAX_ATTEMPTS = 3
# The loop must match the evaluator within these fractions of each value and of the largest value.
RELATIVE_TOLERANCE = 1e-9
BLOCK_SCALE_TOLERANCE = 1e-14


def evaluate_as_loop(store: Store, blocks: Sequence[Block]) -> bool:
    """Evaluate `blocks` and return True, or return False if they need another strategy.

    In that case, unless a trace is active, their cells hold the loop's last result as a guess.
    """
    outer_trace = active_trace.get()
    try:
        with nullcontext(outer_trace) if outer_trace else Trace() as trace:
            values, is_consistent = _trace_recurrence(store, blocks, trace)
        if not is_consistent:
            # Iterative calculation has to start from the cells' current values.
            if values and not outer_trace and not store.workbook.is_iterative:
                _write_blocks(store, blocks, values)
            return False
        assert values
        block_values = _write_blocks(store, blocks, values)
        # The graph implements fewer of Excel's rules than the evaluator, which verifies the result.
        return outer_trace is not None or all(
            _are_close(loop_values, block.evaluate(store))
            for block, loop_values in zip(blocks, block_values, strict=True)
        )
    except UnsupportedError:
        return False


def _trace_recurrence(
    store: Store, blocks: Sequence[Block], trace: Trace
) -> tuple[Values | None, bool]:
    """Return the cells' flat values, if any attempt gave some, and whether they are consistent.

    Tracing needs a value and a kind for each cell. The first attempt assumes the number 1, and each
    later one the previous result. A result is consistent if it satisfies the guards and has the
    assumed kinds.
    """
    assumed = Values(np.ones(sum(block.area.size for block in blocks)))
    last_result = None
    outer_guards = dict(trace.guards)
    for _ in range(MAX_ATTEMPTS):
        placeholder = create_inputs(assumed.numbers)
        overlay = Overlay(store, store.rounds_as_excel)
        _write_blocks(overlay, blocks, assumed.with_numbers(placeholder))
        results = [block.evaluate(overlay).reshape(-1) for block in blocks]
        solution = close_recurrence(
            placeholder, [result.numbers for result in results], partial(_sort_cells, blocks)
        )
        if solution is None:
            break
        trace.invalidate_from(placeholder.node)
        if not isinstance(solution, Tracer):
            trace.values[placeholder.node] = solution
        kinds = Values.concatenate(
            [result.with_numbers(np.zeros(result.size)) for result in results], 0
        )
        has_assumed_kinds = not kinds.find_differences(assumed.with_numbers(kinds.numbers)).any()
        new_guards = [guard for key, guard in trace.guards.items() if key not in outer_guards]
        if has_assumed_kinds and all(
            guard.is_satisfied_by(trace.evaluate(guard.node)) for guard in new_guards
        ):
            if not isinstance(solution, Tracer):
                # The values are constant only while the guards on the outer trace's inputs hold.
                placeholder.node.constant = solution
                trace.guards = outer_guards | {
                    key: guard
                    for key, guard in trace.guards.items()
                    if key not in outer_guards and _depends_on_inputs(guard.node)
                }
            return kinds.with_numbers(solution), True
        assumed = last_result = kinds.with_numbers(get_primal_value(solution))
        trace.guards = dict(outer_guards)
    trace.guards = outer_guards
    return last_result, False


def _depends_on_inputs(output: Node) -> bool:
    return any(node.op is None for node in topological_sort([output]))


def _write_blocks(store: Store, blocks: Sequence[Block], values: Values) -> list[Values]:
    """Split the flat `values` among `blocks`, write them, and return those of each block."""
    block_values, offset = [], 0
    for block in blocks:
        block_values.append(values[offset : offset + block.area.size].reshape(*block.area.shape))
        store.write(block.area, block_values[-1])
        offset += block.area.size
    return block_values


def _are_close(actual: Values, expected: Values) -> bool:
    if not np.array_equal(actual.dense_kinds, expected.dense_kinds):
        return False
    is_valid = actual.dense_kinds < Kind.ERROR
    magnitudes = np.abs(expected.numbers[is_valid])
    tolerances = RELATIVE_TOLERANCE * magnitudes + BLOCK_SCALE_TOLERANCE * magnitudes.max(initial=0)
    return bool((np.abs(actual.numbers - expected.numbers)[is_valid] <= tolerances).all())


def _sort_cells(
    blocks: Sequence[Block], dependents: Index, precedents: Index, cell_count: int
) -> Index | None:
    """Sort the cells topologically, or return None if they form a cycle.

    Cell `dependents[i]` reads cell `precedents[i]`. `cell_count` includes the cells of cumulative
    sums, which follow those of `blocks`.
    """
    if cell_count == sum(block.area.size for block in blocks):
        order = _sort_along_axis(blocks, dependents, precedents)
        if order is not None:
            return order
    ranks = _compute_topological_ranks(cell_count, dependents, precedents)
    return None if ranks is None else np.argsort(ranks)


def _sort_along_axis(blocks: Sequence[Block], dependents: Index, precedents: Index) -> Index | None:
    """Find a topological order that runs down, right, up or left, with no search over cells."""
    areas = [block.area for block in blocks]
    rows = np.concatenate(
        [np.arange(area.top, area.bottom + 1).repeat(area.shape[1]) for area in areas]
    )
    columns = np.concatenate(
        [np.tile(np.arange(area.left, area.right + 1), area.shape[0]) for area in areas]
    )
    block_indices = np.repeat(np.arange(len(areas)), [area.size for area in areas])
    for times, positions in ((rows, columns), (columns, rows), (-rows, columns), (-columns, rows)):
        if (times[precedents] > times[dependents]).any():
            continue
        is_simultaneous = times[precedents] == times[dependents]
        if not is_simultaneous.any():
            return np.argsort(times, kind="stable")
        # Within a time step, cells follow the order of their series: one column or row of a block.
        series_keys = block_indices * (positions.max() + 1) + positions
        _, series = np.unique(series_keys, return_inverse=True)
        ranks = _compute_topological_ranks(
            int(series.max()) + 1,
            series[dependents[is_simultaneous]],
            series[precedents[is_simultaneous]],
        )
        if ranks is not None:
            return np.lexsort((ranks[series], times))
    return None


def _compute_topological_ranks(
    node_count: int, dependents: Index, precedents: Index
) -> Index | None:
    """Compute each node's position in a topological order, or None if the edges form a cycle."""
    precedent_lists: list[list[int]] = [[] for _ in range(node_count)]
    for edge_key in sorted(set((dependents * node_count + precedents).tolist())):
        precedent_lists[edge_key // node_count].append(edge_key % node_count)
    components = find_strongly_connected_components(range(node_count), precedent_lists.__getitem__)
    if len(components) < node_count or (dependents == precedents).any():
        return None
    return np.argsort([component[0] for component in components])
