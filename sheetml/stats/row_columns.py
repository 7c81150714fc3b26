"""The columns that are aligned with the objective's terms: data, and results of the variables.

In a horizontal layout a "column" is a sheet row. See `row_terms` for the term "record".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.layout import DataColumn, find_header
from sheetml.optimize import Problem
from sheetml.stats.evaluation.predictions import are_filled
from sheetml.stats.row_terms import RecordAxis, clip_to_used_cells

MAX_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class RecordColumn:
    """`area` has one cell for each record, starting at the index `first_record`."""

    calculator: Calculator
    area: Area
    first_record: int

    @cached_property
    def values(self) -> Values:
        return self.calculator.read(self.area).reshape(-1)

    def get_values(self, record_indices: Index) -> Values:
        return self.values[record_indices - self.first_record]

    def get_numbers(self, record_indices: Index) -> Array:
        numbers: Array = self.values.numbers[record_indices - self.first_record]
        return numbers

    def __str__(self) -> str:
        header = find_header(self.calculator.workbook, self.area, self.area.shape[0] == 1)
        return str(DataColumn(self.area, header))


class RecordColumns:
    """The objective's precedent columns, in breadth-first order from the objective.

    `dependent_columns` depend on the variables, and `data_columns` do not.
    """

    def __init__(
        self, calculator: Calculator, problem: Problem, axis: RecordAxis, filled_records: Index
    ) -> None:
        assert problem.objective
        self.calculator = calculator
        self.axis = axis
        self.variable_areas = problem.areas
        self.first_record = int(filled_records[0])
        self.record_count = int(filled_records[-1] - filled_records[0]) + 1
        self.dependent_blocks = calculator.graph.find_dependents(problem.areas)
        # The sheet coordinate of `first_record`.
        self._start = axis.get_span(axis.cells)[0] + self.first_record
        self.dependent_columns: list[RecordColumn] = []
        self.data_columns: list[RecordColumn] = []
        for area in self._find_precedent_columns(problem.objective.area):
            is_data = self.dependent_blocks.isdisjoint(calculator.graph.find_blocks_in(area))
            columns = self.data_columns if is_data else self.dependent_columns
            columns.append(RecordColumn(calculator, area, self.first_record))

    @cached_property
    def result_columns(self) -> list[RecordColumn]:
        """`dependent_columns`, followed by the dependent columns that the objective ignores."""
        span = self._start, self._start + self.record_count - 1
        areas = {
            area
            for block in self.dependent_blocks
            if block.area.sheet == self.axis.cells.sheet and self.axis.get_span(block.area) == span
            for area in self._split_into_columns(block.area, self._start)
        }
        areas -= {column.area for column in self.dependent_columns}
        unread = [RecordColumn(self.calculator, area, self.first_record) for area in sorted(areas)]
        return self.dependent_columns + unread

    def find_input_columns(self, area: Area) -> list[Area]:
        """Find the columns that the formulas in the column `area` read within the same record."""
        columns = []
        for block in self.calculator.graph.find_blocks_in(area):
            first, last = self.axis.get_span(block.area)
            if first == last:
                continue
            for precedent in sorted(block.precedents):
                start, end = self.axis.get_span(precedent)
                # On the same sheet, a shifted range refers to an earlier or later record.
                is_same_record = precedent.sheet != area.sheet or start == first
                if end - start == last - first and is_same_record:
                    column_start = self.axis.get_span(area)[0] + start - first
                    columns += self._split_into_columns(precedent, column_start)
        return list(dict.fromkeys(columns))

    def find_aggregate_areas(self, areas: Sequence[Area]) -> list[Area]:
        """Find the formulas, such as means, that aggregate the data in `areas`.

        These are the dependents of `areas` that are neither data columns nor depend on variables.
        """
        graph = self.calculator.graph
        column_blocks = {
            block for column in self.data_columns for block in graph.find_blocks_in(column.area)
        }
        aggregates = graph.find_dependents(areas) - column_blocks - self.dependent_blocks
        return [block.area for block in aggregates]

    def _find_precedent_columns(self, objective: Area) -> list[Area]:
        queue = list(dict.fromkeys(self._iter_summed_columns(objective)))
        visited = set(queue)
        for area in queue:
            if len(queue) >= MAX_COLUMNS:
                break
            inputs = [column for column in self.find_input_columns(area) if column not in visited]
            queue += inputs
            visited.update(inputs)
        return queue

    def _iter_summed_columns(self, objective: Area) -> Iterator[Area]:
        """Yield the columns that `objective` reads directly or through summary cells."""
        queue = [objective]
        for area in queue:
            for precedent in self._find_direct_precedents(area):
                is_cell = precedent.size == 1
                bounds = precedent if is_cell else clip_to_used_cells(self.calculator, precedent)
                start, end = self.axis.get_span(bounds)
                if end - start + 1 == self.axis.count:
                    yield from self._split_into_columns(bounds, start + self.first_record)
                elif bounds.size > 1 and self.axis.cells.intersect(bounds) == bounds:
                    yield from self._split_into_columns(self.axis.cells, self._start)
                elif precedent not in queue and self._is_summary(bounds):
                    queue.append(precedent)

    def _find_direct_precedents(self, area: Area) -> list[Area]:
        """Find what the cells of `area` read, ignoring the other cells of a filled totals row."""
        precedents: set[Area] = set()
        for block in self.calculator.graph.find_blocks_in(area):
            cells = block.area.intersect(area) or area
            precedents.update(block.create_sub_block(self.calculator.workbook, cells).precedents)
        return sorted(precedents)

    def _is_summary(self, area: Area) -> bool:
        """Test whether `area` has fewer cells than a column, and none in a column of formulas."""
        return area.size < self.record_count and all(
            block.area.size < self.record_count or self.axis.is_single_record(block.area)
            for block in self.calculator.graph.find_blocks_in(area)
        )

    def _split_into_columns(self, area: Area, start: int) -> list[Area]:
        """Split `area` into columns that begin at `start`, omitting those that hold variables."""
        if start < 1:
            return []
        end = start + self.record_count - 1
        if self.axis.is_horizontal:
            rows = range(area.top, area.bottom + 1)[:MAX_COLUMNS]
            strips = [Area(area.sheet, row, start, row, end) for row in rows]
        else:
            columns = range(area.left, area.right + 1)[:MAX_COLUMNS]
            strips = [Area(area.sheet, start, column, end, column) for column in columns]
        return [strip for strip in strips if not any(map(strip.intersect, self.variable_areas))]


def encode_groups(calculator: Calculator, area: Area, offsets: Index) -> Index:
    """Encode the cells of `area` at `offsets`. As in Excel, text is compared without case."""
    values = calculator.read(area).reshape(-1)[offsets]
    is_filled = are_filled(values)
    if not is_filled.all():
        cell = list(area.iter_cells())[offsets[is_filled.argmin()]]
        raise SheetmlError(f"{cell} names no cluster or group.", "Fill it in.")
    codes: dict[str, int] = {}
    keys = (str(value).casefold() for value in values.to_scalars())
    return np.array([codes.setdefault(key, len(codes)) for key in keys], np.intp)


def find_scale_factor(values: Array, reference: Array, tolerance: float = 1e-9) -> float | None:
    """Find the nonzero c for which `values` equals `c * reference`, to a relative `tolerance`."""
    squared_norm = float(reference @ reference)
    factor = float(values @ reference) / squared_norm if squared_norm else 0.0
    max_residual = np.abs(values - factor * reference).max(initial=0)
    return factor if factor and max_residual <= tolerance * np.abs(values).max() else None


def sample_evenly(indices: Index, max_count: int) -> Index:
    """Select at most `max_count` of `indices`, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(indices) - 1, min(max_count, len(indices)))
    return indices.take(positions.astype(np.intp))
