"""Decompose the objective into one term for each data row.

While the objective is traced, each range that it sums is wrapped in a marker node that knows its
rows. The decomposition therefore works for any way of summing: SUM, AVERAGE, SUMSQ, SUMXMY2,
SUMPRODUCT or SUMIF. A "record" is a data row, or a data column in a horizontal layout. Record
indices count from 0 at the start of the summed range.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, Node, Numbers, Trace, Tracer, as_node, create_inputs
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise, divide, identity, multiply
from sheetml.autodiff.rules.indexing import Concatenate, Gather, segment_sum
from sheetml.engine import Calculator, Overlay, trace_outputs
from sheetml.functions import Range
from sheetml.grid import Area, Kind, Values
from sheetml.optimize import Problem, decompose_linearly
from sheetml.stats.likelihood.simplification import remove_inactive_branches

MAX_TOTALS_ROW_CELLS = 100
# A non-row term below this fraction of the absolute row terms is reported as 0.
NEGLIGIBLE_TERM_FRACTION = 1e-10


@dataclass(frozen=True)
class RowTerms:
    """The values of the objective's terms, one for each record of the summed range `cells`.

    A term is NaN for a record that does not contribute, such as a header. The objective is the sum
    of `terms` and `non_row_term` or, if `is_transformed`, a function of that sum, such as its root.
    """

    cells: Area
    is_horizontal: bool
    terms: Array
    non_row_term: float
    is_transformed: bool


@dataclass(frozen=True)
class RecordAxis:
    """The axis along which the records of `cells` run, which is its longer one."""

    cells: Area

    @property
    def is_horizontal(self) -> bool:
        return self.cells.shape[0] < self.cells.shape[1]

    @property
    def count(self) -> int:
        return max(self.cells.shape)

    def get_span(self, area: Area) -> tuple[int, int]:
        """Get the first and last sheet coordinate of `area` along this axis."""
        return area.get_span(self.is_horizontal)

    def is_single_record(self, area: Area) -> bool:
        first, last = self.get_span(area)
        return first == last

    def get_record_indices(self, area: Area) -> Index:
        """Get the record index of each cell of `area`, in row-major order."""
        first, last = self.get_span(area)
        records = np.arange(first, last + 1) - self.get_span(self.cells)[0]
        if self.is_horizontal:
            return np.tile(records, area.shape[0])
        return np.repeat(records, area.shape[1])


def create_marker_node(numbers: Numbers) -> Node:
    """Create an identity node for `numbers` at which `decompose_linearly` can stop."""
    node = Node(np.size(numbers), identity, (as_node(numbers),))
    node.is_affine = False
    return node


class _MarkingOverlay(Overlay):
    """Wraps each read that sums one of `summed_areas` in a marker node.

    `markers` maps each marker to the record index of each of its elements.
    """

    def __init__(self, calculator: Calculator, summed_areas: Sequence[Area], trace: Trace) -> None:
        super().__init__(calculator.store, rounds_as_excel=False)
        self._summed_areas = summed_areas
        self._trace = trace
        self.markers: dict[Node, Index] = {}

    def read(self, area: Area) -> Values:
        values = super().read(area)
        reader = self._trace.origin
        if not (reader and self._summed_areas and isinstance(values.numbers, Tracer)):
            return values
        axis = RecordAxis(self._summed_areas[0])
        if not self._is_summation(axis, reader, area):
            return values
        marker = create_marker_node(values.numbers)
        self.markers[marker] = np.clip(axis.get_record_indices(area), 0, axis.count - 1)
        return values.with_numbers(Tracer(marker, area.shape))

    def _is_summation(self, axis: RecordAxis, reader: Area, area: Area) -> bool:
        """Test whether the formulas in `reader`, by reading `area`, sum over the records."""
        # The reader is a single cell, or a totals row that reads several columns at once.
        if area.size == 1 or not axis.is_single_record(reader):
            return False
        if reader.size > 1 and axis.is_single_record(area):
            return False
        for summed_area in self._summed_areas:
            overlap = summed_area.intersect(area)
            # SUMIF reads a whole column down to one blank row below its longest range.
            clipped = area.with_span(axis.is_horizontal, *axis.get_span(summed_area))
            covers_sum = overlap == summed_area and (clipped == summed_area or reader.size > 1)
            if overlap == area or covers_sum:
                return True
        return False


class RowTape:
    """The traced `objective`, and a node `terms` with one element for each record.

    `total` is the sum of `terms` and of what belongs to no record, such as a penalty. The objective
    is `total` or a function of it. `terms` is None if there is no such sum.
    """

    def __init__(
        self,
        calculator: Calculator,
        problem: Problem,
        overrides: Mapping[Area, Values] | None = None,
        frozen_areas: Sequence[Area] = (),
        traced_areas: Sequence[Area] = (),
    ) -> None:
        """Trace the objective of `problem` at the values in `calculator`.

        `overrides` replaces the values of cells, and formulas in `frozen_areas` keep their values.
        Data in `traced_areas` become nodes, instead of being folded into constants.
        """
        summed_areas = _find_summed_areas(calculator, problem)
        # The cells of a totals row are not records, unless the objective is nonlinear in them.
        addend_areas = _find_addend_areas(calculator, problem, summed_areas)
        for areas in [addend_areas, summed_areas] if addend_areas else [summed_areas]:
            self.summed_areas = areas
            self.axis = RecordAxis(areas[0]) if areas else None
            self._trace_objective(calculator, problem, overrides or {}, frozen_areas, traced_areas)
            self.terms = self._decompose_objective()
            if self.terms is not None and not self.is_transformed:
                break

    def _trace_objective(
        self,
        calculator: Calculator,
        problem: Problem,
        overrides: Mapping[Area, Values],
        frozen_areas: Sequence[Area],
        traced_areas: Sequence[Area],
    ) -> None:
        assert problem.objective is not None
        x = np.concatenate([calculator.read(area).numbers.ravel() for area in problem.areas])
        with Trace() as self.trace, np.errstate(all="ignore"):
            self.overlay = _MarkingOverlay(calculator, self.summed_areas, self.trace)
            inputs = create_inputs(x)
            assignments = {**dict(problem.build_assignments(inputs)), **overrides}
            for area in traced_areas:
                values = calculator.read(area)
                tracer = Tracer(create_marker_node(values.numbers), area.shape)
                assignments[area] = values.with_numbers(tracer)
            (objective,) = trace_outputs(
                calculator,
                assignments.items(),
                [problem.objective.area],
                frozen_areas=frozen_areas,
                overlay=self.overlay,
            ).outputs
            self.objective = as_node(objective.numbers)
        self.evaluation = Evaluation(inputs.node, x)
        self.evaluation.values.update(self.trace.values)

    def _decompose_objective(self) -> Node | None:
        """Set `total`, and return its terms if it has any."""
        markers = self.overlay.markers
        pieces = decompose_linearly(self.objective, markers) if markers else ()
        if pieces and all(node.size == 1 or node in markers for node, _ in pieces):
            # Remove an IF around the sum, such as one that rejects a negative variance.
            (self.objective,) = remove_inactive_branches([self.objective], self.evaluation, markers)
        self.total = self.objective
        terms = self.find_terms() if self.axis else None
        if terms is None:
            self.total = self.objective
        return terms

    @property
    def is_transformed(self) -> bool:
        """Whether the objective is a function of `total`, rather than `total` itself."""
        return self.total is not self.objective

    def get_node(self, area: Area) -> Node:
        """Get the traced values of `area`, without creating a marker."""
        with self.trace:
            return as_node(Overlay.read(self.overlay, area).numbers)

    def find_terms(self) -> Node | None:
        """Find the terms of `total`, after unwrapping any scalar functions around it."""
        guards = self.trace.guards.values()
        if any(not guard.is_error_guard and self._reads_records(guard.node) for guard in guards):
            return None
        pieces = decompose_linearly(self.total)
        while len(pieces) == 1 and (argument := _find_scalar_argument(pieces[0][0])):
            self.total = argument
            pieces = decompose_linearly(argument)
        terms = self._split_by_record(self.total)
        return as_node(terms) if isinstance(terms, Tracer) else None

    def _reads_records(self, node: Node) -> bool:
        markers = self.overlay.markers
        return node in markers or any(
            source in markers
            for precedent in topological_sort([node], markers)
            for source in precedent.inputs
        )

    def _split_by_record(self, total: Node) -> Numbers | None:
        """Split the scalar `total` into one term for each record, or return None."""
        assert self.axis
        markers, record_count = self.overlay.markers, self.axis.count
        addends = []
        for node, weights in decompose_linearly(total, markers):
            if not markers and node.size == record_count:
                # A single array formula, such as SUMPRODUCT((y-a-b*x)^2).
                addends.append(_sum_by_record(node, weights, np.arange(record_count), record_count))
            elif not self._reads_records(node):
                continue
            elif (records := _propagate_record_indices(node, markers)) is not None:
                addends.append(_sum_by_record(node, weights, records, record_count))
            elif (terms := self._split_scaled_sum(node)) is not None:
                addends.append(terms * weights)
            else:
                return None
        return sum(addends[1:], addends[0]) if addends else None

    def _split_scaled_sum(self, node: Node) -> Numbers | None:
        """Split a sum that is scaled by a factor without records, as in SUMSQ(errors)/variance."""
        if node.size != 1 or node.op not in (multiply, divide):
            return None
        is_product = node.op is multiply
        operand_orders = [node.inputs, node.inputs[::-1]] if is_product else [node.inputs]
        for total, factor in operand_orders:
            if (
                not self._reads_records(factor)
                and (terms := self._split_by_record(total)) is not None
            ):
                return terms * Tracer(factor) if is_product else terms / Tracer(factor)
        return None

    def compute_filled_mask(self) -> Mask:
        """Compute which records hold a number, as opposed to a header or a missing value."""
        assert self.axis
        is_filled = np.zeros(self.axis.count, bool)
        for area in self.summed_areas:
            kinds = self.overlay.base.read(area).dense_kinds
            is_filled |= (kinds == Kind.NUMBER).any(axis=int(not self.axis.is_horizontal))
        return is_filled

    def evaluate_terms(self) -> RowTerms | None:
        if self.terms is None or self.axis is None:
            return None
        terms = self.evaluation.evaluate(self.terms)
        non_row_term = float(self.evaluation.evaluate(self.total)[0] - terms.sum())
        is_significant = abs(non_row_term) > NEGLIGIBLE_TERM_FRACTION * np.abs(terms).sum()
        return RowTerms(
            self.axis.cells,
            self.axis.is_horizontal,
            np.where(self.compute_filled_mask(), terms, np.nan),
            non_row_term if is_significant else 0.0,
            self.is_transformed,
        )


def compute_row_terms(calculator: Calculator, problem: Problem) -> RowTerms | None:
    """Compute the terms, if the objective is a sum over rows of formulas or a function of one."""
    summed_areas = _find_summed_areas(calculator, problem) if problem.objective else []
    if not any(map(calculator.graph.find_blocks_in, summed_areas)):
        return None
    return RowTape(calculator, problem).evaluate_terms()


def clip_to_used_cells(calculator: Calculator, area: Area) -> Area:
    return Range.from_area(calculator.store, area).clip_to_used().bounds


def _find_summed_areas(calculator: Calculator, problem: Problem) -> list[Area]:
    """Find the longest ranges, all on the same records, that the objective's cells read.

    The search follows the single cells that depend on the variables. Ranges of data are
    considered only if it reaches no range that depends on the variables.
    """
    assert problem.objective is not None
    calculator.calculate([problem.objective.area])
    graph = calculator.graph
    dependent_blocks = graph.find_dependents(problem.areas)
    dependent_areas: set[Area] = set()
    data_areas: set[Area] = set()
    stack, visited = [problem.objective.area], {problem.objective.area}
    while stack:
        cell = stack.pop()
        for block in graph.find_blocks_in(cell):
            for area in block.create_sub_block(calculator.workbook, cell).precedents - visited:
                visited.add(area)
                is_dependent = not dependent_blocks.isdisjoint(graph.find_blocks_in(area))
                if area.size == 1:
                    if is_dependent:
                        stack.append(area)
                elif is_dependent:
                    dependent_areas.add(clip_to_used_cells(calculator, area))
                elif not any(map(area.intersect, problem.areas)):
                    data_areas.add(clip_to_used_cells(calculator, area))

    candidates = _merge_column_sections(dependent_areas, problem) or data_areas
    longest_first = sorted(candidates, key=lambda area: (-max(area.shape), area))
    summed_areas: list[Area] = []
    for area in longest_first:
        is_aligned = _get_alignment_key(area) == _get_alignment_key(longest_first[0])
        if is_aligned and not any(map(area.intersect, summed_areas)):
            summed_areas.append(area)
    return summed_areas


def _get_alignment_key(area: Area) -> tuple[object, ...]:
    """Get a key that is equal for areas that cover the same records."""
    axis = RecordAxis(area)
    return area.sheet, axis.is_horizontal, axis.get_span(area)


def _merge_column_sections(areas: set[Area], problem: Problem) -> set[Area]:
    """Merge the `areas` that are sections of one column, as the ranges of subtotals are."""
    variable_count = sum(area.size for area in problem.areas)
    short_areas = {area for area in areas if RecordAxis(area).count <= variable_count}
    sections: dict[tuple[object, ...], list[Area]] = defaultdict(list)
    for area in areas - short_areas:
        is_horizontal = RecordAxis(area).is_horizontal
        sections[area.sheet, is_horizontal, area.get_span(not is_horizontal)].append(area)
    return short_areas | set(map(Area.bounding_box, sections.values()))


def _find_addend_areas(
    calculator: Calculator, problem: Problem, summed_areas: list[Area]
) -> list[Area]:
    """Find the columns above a totals row, if `summed_areas` is one and they are longer."""
    if len(summed_areas) != 1:
        return []
    (totals_row,) = summed_areas
    if min(totals_row.shape) > 1 or totals_row.size > MAX_TOTALS_ROW_CELLS:
        return []
    graph = calculator.graph
    dependent_blocks = graph.find_dependents(problem.areas)
    addends = {
        clip_to_used_cells(calculator, area)
        for cell in totals_row.iter_cells()
        for block in graph.find_blocks_in(cell.area)
        for area in block.create_sub_block(calculator.workbook, cell.area).precedents
        if area.size > totals_row.size
        and not dependent_blocks.isdisjoint(graph.find_blocks_in(area))
    }
    if len(addends) != totals_row.size:
        return []
    columns = sorted(_merge_column_sections(addends, problem))
    are_aligned = len(set(map(_get_alignment_key, columns))) == 1
    return columns if are_aligned and RecordAxis(columns[0]).count > totals_row.size else []


def _find_scalar_argument(node: Node) -> Node | None:
    """Find the only traced argument, if `node` is a scalar nonlinear function such as SQRT."""
    if node.size != 1 or not isinstance(node.op, Elementwise):
        return None
    if node.is_affine or node.op.category == "kink":
        return None
    traced_inputs = [source for source in node.inputs if source.constant is None]
    return traced_inputs[0] if len(traced_inputs) == 1 else None


def _sum_by_record(node: Node, weights: Array, records: Index, record_count: int) -> Numbers:
    """Sum `weights * node` by `records`, adding no operation that would have no effect."""
    elements = Tracer(node)
    # An element with a weight of 0 may be an error value, in a row that IF excludes.
    nonzero = np.flatnonzero(weights)
    if len(nonzero) < node.size:
        elements, weights, records = elements[nonzero], weights[nonzero], records[nonzero]
    if (weights != weights[0]).any():
        elements = elements * weights
    elif weights[0] != 1:
        elements = elements * weights[0]
    is_one_to_one = len(records) == record_count and bool((np.diff(records) == 1).all())
    return elements if is_one_to_one else segment_sum(elements, records, record_count)


def _propagate_record_indices(output: Node, markers: dict[Node, Index]) -> Index | None:
    """Find the record that each element of `output` reads; None if any reads several records."""
    records_by_node: dict[Node, Any] = dict(markers)
    for node in topological_sort([output], records_by_node):
        if not any(source in records_by_node for source in node.inputs):
            continue
        inputs = [records_by_node.get(source, np.full(source.size, -1)) for source in node.inputs]
        if isinstance(node.op, Gather | Concatenate):
            records_by_node[node] = node.op.evaluate(*inputs)
        elif isinstance(node.op, Elementwise):
            merged = records_by_node[node] = reduce(np.maximum, inputs)
            if any(((records >= 0) & (records != merged)).any() for records in inputs):
                return None
        else:
            return None
    output_records: Index = np.maximum(records_by_node[output], 0)
    return output_records
