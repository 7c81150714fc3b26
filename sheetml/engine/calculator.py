"""Incremental, demand-driven recalculation of a workbook."""

import weakref
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import partial

import numpy as np

from sheetml import parallel
from sheetml.engine.blocks import (
    Block,
    SpillResizedError,
    add_dynamic_precedents,
    find_undeclared_areas,
)
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.engine.options import DEFAULT_ENGINE_OPTIONS, EngineOptions, Strategy
from sheetml.engine.scheduler import Scheduler
from sheetml.engine.single_cell.batch_evaluation import MIN_FORMULA_COUNT, evaluate_in_batch
from sheetml.engine.single_cell.compiled_chains import CompiledChains
from sheetml.engine.stores import WorkbookStore
from sheetml.engine.unsupported import UnsupportedCells, UnsupportedRegistry
from sheetml.engine.what_if import ScenarioEvaluator
from sheetml.engine.workbook_features.data_tables import ScenarioError
from sheetml.engine.workbook_features.displayed_precision import round_as_displayed
from sheetml.engine.workbook_features.spills import get_spill_area, write_spill
from sheetml.errors import SheetmlError
from sheetml.functions import UnsupportedError
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.grid import MAX_ROWS, Area, Cell, ExternalLink, Formula, Kind, Values, Workbook

# A dynamic array that is resized more often in one calculation depends on its own cells.
MAX_RESIZE_COUNT = 100
# Progress is reported for blocks with more cells than this.
PROGRESS_CELL_THRESHOLD = 10_000


class Calculator:
    """Keeps the formula cells of `workbook` up to date, evaluating only stale, requested blocks.

    `strategy_counts` has the number of block evaluations by each strategy, in scenarios too.
    """

    def __init__(self, workbook: Workbook, options: EngineOptions = DEFAULT_ENGINE_OPTIONS) -> None:
        self._initialize(workbook, options)
        self._rebuild_graph()

    def _initialize(self, workbook: Workbook, options: EngineOptions) -> None:
        self.workbook = workbook
        self.options = options
        self.strategy_counts: Counter[Strategy] = Counter()
        self.store = WorkbookStore(workbook)
        # Without reference cycles, a discarded workbook is freed at once and not by the collector.
        proxy = weakref.proxy(self)
        fallback = partial(Calculator._handle_unsupported, proxy)
        self._scheduler = Scheduler(self.store, fallback, options.strategies, self.strategy_counts)
        self.scenario_evaluator = ScenarioEvaluator(proxy)
        self.unsupported_registry = UnsupportedRegistry(
            self.store, lambda area: proxy.graph.find_blocks_in(area)
        )
        self._blocks: dict[Formula, Block] = {}
        self._stale_blocks: set[Block] = set()
        # The results of dynamic arrays whose spill ranges are still to be resized.
        self._pending_spills: dict[Block, Values] = {}
        # The ranges that the dynamic arrays with a #SPILL! error need.
        self._blocked_spills: dict[Formula, Area] = {}
        # Dynamic references that were read only down to the last used row, so that a value entered
        # below it affects their blocks. They are keyed by their full columns, which are few.
        self._clipped_references: dict[Area, dict[Block, set[Area]]] = {}

    def copy(self, workbook: Workbook) -> Calculator:
        """Copy the calculation state for `workbook`, which must be a copy of `self.workbook`."""
        clone = object.__new__(Calculator)
        clone._initialize(workbook, self.options)
        copies = {block: block.copy() for block in self._blocks.values()}
        clone.unsupported_registry.copy_state(self.unsupported_registry, copies)
        clone._blocks = {formula: copies[block] for formula, block in self._blocks.items()}
        clone._stale_blocks = {
            copies[block] for block in (*self._stale_blocks, *self._pending_spills)
        }
        clone._blocked_spills = dict(self._blocked_spills)
        clone._clipped_references = {
            columns: {copies[block]: areas for block, areas in areas_by_block.items()}
            for columns, areas_by_block in self._clipped_references.items()
        }
        clone.graph = DependencyGraph(list(clone._blocks.values()))
        return clone

    def __getstate__(self) -> tuple[Workbook, EngineOptions, set[Formula]]:
        affected_formulas = {block.formula for block in self.unsupported_registry.affected_blocks}
        return self.workbook, self.options, affected_formulas

    def __setstate__(self, state: tuple[Workbook, EngineOptions, set[Formula]]) -> None:
        workbook, options, affected_formulas = state
        self._initialize(workbook, options)
        self._rebuild_graph()
        self.unsupported_registry.affected_blocks = {
            block for formula, block in self._blocks.items() if formula in affected_formulas
        }

    def _rebuild_graph(self) -> None:
        """Match the blocks and the graph to the workbook's formulas. New blocks are stale."""
        old_blocks = self._blocks
        formulas = [
            formula for sheet in self.workbook.sheets.values() for formula in sheet.formulas
        ]
        new_formulas = [formula for formula in formulas if formula not in old_blocks]
        new_blocks = Block.from_formulas(self.workbook, new_formulas, self.options.uses_skeletons)
        if old_blocks:
            self._blocks = {
                formula: old_blocks.get(formula) or new_blocks[formula] for formula in formulas
            }
        else:
            self._blocks = new_blocks
        for removed_formula in old_blocks.keys() - self._blocks.keys():
            self.unsupported_registry.entries.pop(removed_formula, None)
            self._blocked_spills.pop(removed_formula, None)
            for areas_by_block in self._clipped_references.values():
                areas_by_block.pop(old_blocks[removed_formula], None)
        self.graph = DependencyGraph(list(self._blocks.values()))
        for area in self.graph.get_column_extents():
            self.store.reserve(area)
        self._stale_blocks.intersection_update(self.graph.blocks)
        if old_blocks:
            self._stale_blocks.update(self.graph.find_block_dependents(new_blocks.values()))
        else:
            self._stale_blocks.update(new_blocks.values())

    @property
    def unsupported_cells(self) -> list[UnsupportedCells]:
        return self.unsupported_registry.list_entries()

    def list_used_links(self) -> dict[ExternalLink, list[Area]]:
        """List the links whose cached values formulas read, with the cells of those formulas."""
        if not self.workbook.links:
            return {}
        areas_by_link: dict[ExternalLink, list[Area]] = {}
        for block in self.graph.blocks:
            if block.linked_workbooks and block.formula not in self.unsupported_registry.entries:
                for name in sorted(block.linked_workbooks):
                    if link := self.workbook.find_link(name):
                        areas_by_link.setdefault(link, []).append(block.area)
        return {link: sorted(set(areas)) for link, areas in areas_by_link.items()}

    def set_values(self, changes: Iterable[tuple[Area, Values]]) -> None:
        """Write constants to cells, replacing any formulas there, and invalidate the dependents."""
        changed_areas, removed_spills = [], []
        for area, unrounded_values in changes:
            sheet = self.workbook.sheets[area.sheet]
            values = round_as_displayed(self.workbook, area, unrounded_values)
            if blocks := self.graph.find_blocks_in(area):
                removed_spills += [block.area for block in blocks if block.formula.is_dynamic_array]
                sheet.set_values(area, values)
                self._rebuild_graph()
            elif sheet.cells.read(area).find_differences(values).any():
                sheet.cells.write(area, values)
            else:
                continue
            changed_areas.append(area)
        if changed_areas:
            self._invalidate_edited(changed_areas + removed_spills)

    def set_formula(self, area: Area, text: str) -> None:
        """Fill `area` as `Sheet.set_formula` does, and invalidate the dependents."""
        blocks = self.graph.find_blocks_in(area)
        removed_spills = [block.area for block in blocks if block.formula.is_dynamic_array]
        sheet = self.workbook.sheets[area.sheet]
        sheet.set_formula(area, text)
        # An unsupported formula must not keep the values that the cells had.
        sheet.cells.clear(area)
        self._rebuild_graph()
        self._invalidate_edited([area, *removed_spills])

    def _invalidate_edited(self, edited_areas: Sequence[Area]) -> None:
        # A formula that cannot be parsed may depend on any cell.
        unparsed_blocks = [
            block
            for block in self.graph.blocks
            if block.unsupported_reason and not block.precedents
        ]
        self.unsupported_registry.affected_blocks |= self._invalidate(edited_areas, unparsed_blocks)

    def set_seed(self, seed: int) -> None:
        """Set the seed of RAND, RANDBETWEEN and RANDARRAY."""
        if seed != self.workbook.seed:
            self.workbook.seed = seed
            self._invalidate([], self.graph.volatile_blocks)

    def _invalidate(
        self, changed_areas: Sequence[Area], blocks: Sequence[Block] = ()
    ) -> set[Block]:
        """Mark as stale, and return, `blocks` and the dependents of them and `changed_areas`."""
        unblocked_spills = [
            self._blocks[formula]
            for formula, spill_area in self._blocked_spills.items()
            if any(map(spill_area.intersect, changed_areas))
        ]
        affected_blocks = self.find_affected_blocks(changed_areas)
        affected_blocks |= self.graph.find_block_dependents([*blocks, *unblocked_spills])
        self._stale_blocks |= affected_blocks
        self.scenario_evaluator.clear_plan()
        return affected_blocks

    def find_affected_blocks(self, changed_areas: Sequence[Area]) -> set[Block]:
        """Find the transitive dependents of `changed_areas`, also through clipped references."""
        clipped_readers = [
            block
            for columns, areas_by_block in self._clipped_references.items()
            if any(map(columns.intersect, changed_areas))
            for block, areas in areas_by_block.items()
            if any(area.intersect(changed) for area in areas for changed in changed_areas)
        ]
        dependents = self.graph.find_dependents(changed_areas)
        return dependents | self.graph.find_block_dependents(clipped_readers)

    def calculate(self, areas: Sequence[Area] | None = None) -> None:
        """Evaluate the stale blocks that `areas` depend on, or by default all stale blocks.

        Evaluation can reveal dynamic precedents and resize spill ranges, which makes blocks stale
        again. So passes are repeated until none is left.
        """
        resize_counts: Counter[Cell] = Counter()
        use_chains = Strategy.COMPILED_CHAIN in self.options.strategies
        while stale_blocks := self._find_stale_precedents(areas):
            chains = CompiledChains(self.store) if use_chains else None
            with np.errstate(all="ignore"):
                invalid_blocks = self._evaluate_levels(stale_blocks, chains)
            if invalid_blocks:
                self.graph = DependencyGraph(self.graph.blocks)
            if chains and chains.results:
                self.strategy_counts[Strategy.COMPILED_CHAIN] += len(chains.results)
                if mismatches := chains.find_mismatches():
                    invalid_blocks += mismatches
                    use_chains = False
            self._stale_blocks |= self.graph.find_block_dependents(invalid_blocks)
            if self._pending_spills:
                self._resize_spills(resize_counts)

    def _find_stale_precedents(self, areas: Sequence[Area] | None) -> set[Block]:
        if areas is None or not self._stale_blocks:
            return self._stale_blocks
        # Any dynamic array may come to spill into `areas`.
        spill_areas = [block.area for block in self._stale_blocks if block.formula.is_dynamic_array]
        return self._stale_blocks & self.graph.find_precedents([*areas, *spill_areas])

    def _evaluate_levels(
        self, stale_blocks: set[Block], chains: CompiledChains | None
    ) -> list[Block]:
        """Evaluate `stale_blocks` in topological order, and return those with new precedents."""
        invalid_blocks: list[Block] = []
        cyclic_blocks = self.graph.cyclic_blocks
        use_batches = Strategy.SINGLE_CELL_BATCH in self.options.strategies
        for level in self.graph.levels:
            batched_blocks: Container[Block] = ()
            if use_batches and len(level) >= MIN_FORMULA_COUNT:
                batched_blocks = self._evaluate_batch(level, stale_blocks, cyclic_blocks)
            for component in level:
                block = component[0]
                if block not in stale_blocks:
                    continue
                if block in batched_blocks or (
                    chains and block not in cyclic_blocks and chains.evaluate(block)
                ):
                    self._stale_blocks.discard(block)
                    self.unsupported_registry.entries.pop(block.formula, None)
                elif self._evaluate_component(component):
                    invalid_blocks += component
        return invalid_blocks

    def _evaluate_batch(
        self, level: list[list[Block]], stale_blocks: set[Block], cyclic_blocks: set[Block]
    ) -> set[Block]:
        """Evaluate the single-cell formulas of `level` in a batch, and return those evaluated."""
        candidates = [
            component[0]
            for component in level
            if component[0] in stale_blocks and component[0] not in cyclic_blocks
        ]
        blocks = evaluate_in_batch(
            self.store, candidates, min_batch_size=self.options.min_instruction_batch_size
        )
        if blocks:
            self.strategy_counts[Strategy.SINGLE_CELL_BATCH] += len(blocks)
        return blocks

    def _evaluate_component(self, component: Sequence[Block]) -> bool:
        """Evaluate `component`, and return whether that revealed new dependencies."""
        first_block = component[0]
        if first_block.area.size > PROGRESS_CELL_THRESHOLD:
            parallel.report_progress(f"Calculating {first_block.area}")
        for block in component:
            self.unsupported_registry.entries.pop(block.formula, None)
        self.store.read_areas.clear()
        self.store.clipped_areas.clear()
        graph = self.graph
        self._scheduler.run(graph, component)
        if self.store.clipped_areas:
            clipped_areas = find_undeclared_areas(component, self.store.clipped_areas)
            for area in clipped_areas:
                columns = area._replace(top=1, bottom=MAX_ROWS)
                # One block represents the component, as the others are its dependents.
                self._clipped_references.setdefault(columns, {})[first_block] = clipped_areas
        self._stale_blocks.difference_update(component)
        # A data table replaces the graph if one of its trials reveals a precedent.
        return add_dynamic_precedents(component, self.store.read_areas) or graph is not self.graph

    def _handle_unsupported(self, block: Block, area: Area, cause: UnsupportedError) -> Values:
        """Get values for the cells `area` of `block`, for which the evaluator raised `cause`."""
        if isinstance(cause, SpillResizedError):
            self._pending_spills[block] = cause.result
            return self.workbook.read(area)
        try:
            store = WorkbookStore(self.workbook)
            return self.scenario_evaluator.handle_unsupported(store, block, area, cause)
        except ScenarioError as error:
            return self.unsupported_registry.register(block, area, error.cause)

    def _resize_spills(self, resize_counts: Counter[Cell]) -> None:
        """Resize all pending spill ranges together, as that requires a new graph."""
        pending_spills, self._pending_spills = self._pending_spills, {}
        resized_formulas, changed_areas, blocked_spills = {}, [], {}
        for block, result in pending_spills.items():
            anchor = block.area.first_cell
            was_blocked = Kind.SPILL in self.workbook.read(anchor.area).dense_kinds
            resize_counts[anchor] += 1
            is_stable = resize_counts[anchor] <= MAX_RESIZE_COUNT
            formula = write_spill(self.workbook, self.graph, block, result if is_stable else None)
            if formula is not block.formula:
                resized_formulas[block.formula] = formula
            if formula is not block.formula or not was_blocked:
                changed_areas += [block.area, formula.area]
            if formula.area.shape != result.shape:
                blocked_spills[formula] = get_spill_area(formula, result)
        if resized_formulas:
            for sheet in self.workbook.sheets.values():
                sheet.formulas = [
                    resized_formulas.get(formula, formula) for formula in sheet.formulas
                ]
            self._rebuild_graph()
        self._invalidate(changed_areas)
        self._blocked_spills |= blocked_spills

    def read(self, area: Area) -> Values:
        """Calculate and read `area`. Raise SheetmlError if one of its cells has no value."""
        self.calculate([area])
        try:
            return self.store.read(area)
        except UnknownPrecedentError as error:
            raise SheetmlError(f"{self.unsupported_registry.find_entry(error.cell)}.") from None
