"""Evaluate a strongly connected component of blocks by the fastest strategy that applies."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sheetml.autodiff.trace import active_trace
from sheetml.engine.blocks import Block
from sheetml.engine.cycles.cell_order import Fallback, evaluate_in_cell_order, probe_for_cycle
from sheetml.engine.cycles.fixed_point import evaluate_by_fixed_point
from sheetml.engine.cycles.iterative import iterate_circular_reference
from sheetml.engine.cycles.pending_cells import PendingCells
from sheetml.engine.cycles.strips import split_into_acyclic_strips
from sheetml.engine.cycles.wavefronts import can_use_wavefronts, run_wavefronts
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.engine.options import Strategy
from sheetml.engine.stores import Store
from sheetml.functions import UnsupportedError
from sheetml.grid import Area

# Setting up a strategy for recurrences costs about as much as evaluating this many single cells.
RECURRENCE_SETUP_COST = 8
# A fill up to this size is retried cell by cell, so that an unsupported cell affects no others.
MAX_RETRIED_CELLS = 2000
# Each regrouping costs a few passes over the remaining blocks.
MAX_REGROUPING_DEPTH = 2


class Scheduler:
    """Evaluates components on `store` by `strategies`, and adds the blocks to `strategy_counts`."""

    def __init__(
        self,
        store: Store,
        fallback: Fallback,
        strategies: frozenset[Strategy],
        strategy_counts: Counter[Strategy],
    ) -> None:
        self._store = store
        self._fallback = fallback
        self._strategies = strategies
        self._strategy_counts = strategy_counts

    def run(self, graph: DependencyGraph, component: Sequence[Block], depth: int = 0) -> None:
        """Evaluate `component`. `depth` counts the components of which it is a remainder."""
        with np.errstate(all="ignore"):
            if not graph.is_cyclic(component):
                self._evaluate_block(component[0], component[0].area)
                self._strategy_counts[Strategy.BLOCK] += 1
            elif strategy := self._try_strips(component) or self._try_recurrence(component):
                self._strategy_counts[strategy] += len(component)
            else:
                self._evaluate_by_cell_dependencies(component, depth)

    def _evaluate_block(self, block: Block, area: Area) -> None:
        try:
            values = block.evaluate(self._store, area)
        except UnsupportedError as cause:
            is_divisible = block.is_fill and not block.unsupported_reason
            if is_divisible and 1 < area.size <= MAX_RETRIED_CELLS:
                for cell in area.iter_cells():
                    self._evaluate_block(block, cell.area)
                return
            values = self._fallback(block, area, cause)
        self._store.write(area, values)

    def _try_strips(self, component: Sequence[Block]) -> Strategy | None:
        """Evaluate `component` by columns or rows if possible, and return the strategy."""
        if Strategy.STRIPS not in self._strategies:
            return None
        strips = split_into_acyclic_strips(self._store.workbook, component)
        for strip in strips:
            self._evaluate_block(strip, strip.area)
        return Strategy.STRIPS if strips else None

    def _try_recurrence(self, component: Sequence[Block]) -> Strategy | None:
        """Evaluate `component` as a recurrence if possible, and return the strategy."""
        # Both strategies evaluate each block at least twice.
        cell_count = sum(block.area.size for block in component)
        if cell_count <= max(RECURRENCE_SETUP_COST, 2 * len(component)):
            return None
        from sheetml.engine.cycles.compiled_loop import evaluate_as_loop

        if (
            Strategy.COMPILED_LOOP in self._strategies
            and not probe_for_cycle(self._store, component)
            and evaluate_as_loop(self._store, component)
        ):
            return Strategy.COMPILED_LOOP
        # A trace would hold every pass of the fixed-point iteration.
        if (
            Strategy.FIXED_POINT in self._strategies
            and active_trace.get() is None
            and evaluate_by_fixed_point(self._store, component)
        ):
            return Strategy.FIXED_POINT
        return None

    def _evaluate_by_cell_dependencies(self, component: Sequence[Block], depth: int) -> None:
        """Follow the cells that formulas select. As in Excel, only those can form a cycle."""
        pending, graph = PendingCells(self._store, component), DependencyGraph(component)
        remainder = component
        if Strategy.WAVEFRONTS in self._strategies and can_use_wavefronts(component):
            run_wavefronts(pending, graph)
            remainder = [block for block in component if pending.get_mask(block.area).any()]
            if finished_count := len(component) - len(remainder):
                self._strategy_counts[Strategy.WAVEFRONTS] += finished_count
            if not remainder:
                return
            if finished_count and depth < MAX_REGROUPING_DEPTH:
                # Without the finished blocks, the others may be acyclic or a plain recurrence.
                graph = DependencyGraph(remainder)
                for subcomponent in graph.components:
                    self.run(graph, subcomponent, depth + 1)
                return
        if evaluate_in_cell_order(pending, graph, self._fallback):
            self._strategy_counts[Strategy.CELL_ORDER] += len(remainder)
        else:
            iterate_circular_reference(self._store, component, self._evaluate_block)
            self._strategy_counts[Strategy.ITERATIVE] += len(component)
