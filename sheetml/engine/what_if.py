"""What-if evaluation: recalculate cells on an overlay, without changing the workbook.

`trace_outputs` is the entry point. With tracers as the assigned values, it builds the computation
graph of the outputs. With plain numbers, it evaluates one scenario.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from sheetml.engine.blocks import Block, SpillResizedError, add_dynamic_precedents
from sheetml.engine.dependency_graph import DependencyGraph
from sheetml.engine.options import EngineOptions, Strategy
from sheetml.engine.overlay import Overlay
from sheetml.engine.scheduler import Scheduler
from sheetml.engine.stores import Store, WorkbookStore
from sheetml.engine.unsupported import UnsupportedRegistry
from sheetml.engine.workbook_features.data_tables import ScenarioError, evaluate_data_table
from sheetml.errors import SheetmlError
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, FormulaKind, Kind, Values

type ReadAreas = dict[Block, set[Area]]


class BaseCalculator(Protocol):
    """What scenarios use of `Calculator`, which imports this module for its data tables."""

    graph: DependencyGraph
    store: WorkbookStore
    options: EngineOptions
    strategy_counts: Counter[Strategy]
    scenario_evaluator: ScenarioEvaluator
    unsupported_registry: UnsupportedRegistry

    def calculate(self, areas: Sequence[Area] | None = None) -> None: ...

    def find_affected_blocks(self, changed_areas: Sequence[Area]) -> set[Block]: ...


class Scenario(NamedTuple):
    """The values of each output area, the overlay, and the areas that each evaluated block read."""

    outputs: list[Values]
    overlay: Overlay
    read_areas: ReadAreas


def trace_outputs(
    calculator: BaseCalculator,
    assignments: Iterable[tuple[Area, Values]],
    output_areas: Sequence[Area],
    *,
    required_areas: Sequence[Area] = (),
    frozen_areas: Sequence[Area] = (),
    overlay: Overlay | None = None,
    use_loops: bool = True,
    include_volatile: bool = False,
) -> Scenario:
    """Write `assignments` on an overlay, recalculate their dependents, and read `output_areas`.

    `required_areas` are recalculated too, but not read. Formulas in `frozen_areas` keep their
    values. The default `overlay` is empty and does not round as Excel does, which suits tracers.
    Without `use_loops`, recurrences are unrolled cell by cell. With `include_volatile`, random
    numbers and their dependents are recalculated too.
    """
    if overlay is None:
        overlay = Overlay(calculator.store, rounds_as_excel=False)
    input_areas = []
    for area, values in assignments:
        overlay.write(area, values)
        input_areas.append(area)
    read_areas = calculator.scenario_evaluator.recalculate(
        overlay,
        [*input_areas, *frozen_areas],
        [*output_areas, *required_areas],
        use_loops,
        include_volatile,
    )
    return Scenario([overlay.read(area) for area in output_areas], overlay, read_areas)


class ScenarioEvaluator:
    """Evaluates the blocks between input and output cells on overlays, for one calculator."""

    def __init__(self, calculator: BaseCalculator) -> None:
        self._calculator = calculator
        # The components that the last scenario evaluated, as a search repeats it many times.
        self._plan_key: Hashable = None
        self._plan: list[list[Block]] = []

    def clear_plan(self) -> None:
        """Discard the cached plan, whose precedents may no longer be up to date."""
        self._plan_key, self._plan = None, []

    def _get_plan_key(
        self, input_areas: Sequence[Area], output_areas: Sequence[Area], include_volatile: bool
    ) -> Hashable:
        return (self._calculator.graph, *input_areas, include_volatile, *output_areas)

    def recalculate(
        self,
        overlay: Overlay,
        input_areas: Sequence[Area],
        output_areas: Sequence[Area],
        use_loops: bool = True,
        include_volatile: bool = False,
    ) -> ReadAreas:
        """Evaluate on `overlay` the dependents of `input_areas` that `output_areas` depend on."""
        while True:
            if self._plan_key != self._get_plan_key(input_areas, output_areas, include_volatile):
                self._calculator.calculate(output_areas)
            try:
                read_areas = self._try_recalculate(
                    overlay, input_areas, output_areas, use_loops, include_volatile
                )
            except ScenarioError as error:
                cells = self._calculator.unsupported_registry.describe(error.area, error.cause)
                raise SheetmlError(
                    f"{cells}.",
                    "The fit needs that cell, so write it with other functions or replace it by "
                    "its value.",
                ) from None
            if read_areas is not None:
                return read_areas

    def _get_plan(
        self, input_areas: Sequence[Area], output_areas: Sequence[Area], include_volatile: bool
    ) -> list[list[Block]]:
        """Get the components to evaluate, in topological order."""
        key = self._get_plan_key(input_areas, output_areas, include_volatile)
        if self._plan_key != key:
            graph = self._calculator.graph
            blocks = self._calculator.find_affected_blocks(input_areas)
            if include_volatile:
                blocks |= graph.find_block_dependents(graph.volatile_blocks)
            blocks &= graph.find_precedents(output_areas)
            blocks -= {block for area in input_areas for block in graph.find_blocks_in(area)}
            self._plan_key = key
            self._plan = [component for component in graph.components if component[0] in blocks]
        return self._plan

    def _try_recalculate(
        self,
        overlay: Overlay,
        input_areas: Sequence[Area],
        output_areas: Sequence[Area],
        use_loops: bool = True,
        include_volatile: bool = False,
    ) -> ReadAreas | None:
        """Make one pass. Return None if it revealed new precedents, and so has to be repeated."""
        calculator = self._calculator
        strategies = calculator.options.strategies
        if not use_loops:
            strategies -= {Strategy.COMPILED_LOOP}
        fallback = partial(self.handle_unsupported, overlay)
        scheduler = Scheduler(overlay, fallback, strategies, calculator.strategy_counts)
        read_areas: ReadAreas = {}
        has_new_dependencies = False
        for component in self._get_plan(input_areas, output_areas, include_volatile):
            overlay.read_areas = set()
            scheduler.run(calculator.graph, component)
            read_areas |= dict.fromkeys(component, overlay.read_areas)
            if component[0].formula.kind != FormulaKind.DATA_TABLE:
                has_new_dependencies |= add_dynamic_precedents(component, overlay.read_areas)
        overlay.read_areas = set()
        if has_new_dependencies:
            calculator.graph = DependencyGraph(calculator.graph.blocks)
            return None
        return read_areas

    def handle_unsupported(
        self, store: Store, block: Block, area: Area, cause: UnsupportedError
    ) -> Values:
        """Evaluate a data table or a dynamic array of errors. Otherwise raise ScenarioError."""
        if isinstance(cause, SpillResizedError) and (cause.result.dense_kinds >= Kind.ERROR).all():
            return cause.result[:1, :1].broadcast_to(area.shape)
        if block.formula.kind != FormulaKind.DATA_TABLE:
            raise ScenarioError(area, cause)
        precedents = self._calculator.graph.find_precedents(block.precedents)
        if block in precedents:
            raise ScenarioError(area, cause)
        try_recalculate = partial(self._try_recalculate, include_volatile=True)
        is_volatile = any(precedent.is_volatile for precedent in precedents)
        try:
            return evaluate_data_table(store, block, try_recalculate, is_volatile)
        except UnsupportedError as error:
            raise ScenarioError(area, error) from None
