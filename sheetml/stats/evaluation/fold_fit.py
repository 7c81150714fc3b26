"""Fit a workbook without its held-out rows, and then predict those rows.

The rows are deleted from a copy, so that nothing leaks from them into a mean, a bin edge or a
coefficient. That copy's estimates are then entered as constants into a copy that has all rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.engine import Block, Calculator, Overlay
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values, Workbook
from sheetml.layout import AddressMapping, DataRange, replace_data
from sheetml.optimize import Solution, SolveOptions, relocate_problem, solve

# The training rows must have the same results in both copies, to this relative tolerance.
INDEPENDENCE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class _TrainingCopy:
    """A workbook with only the `rows` of `data`. `mapping` leads there from the full workbook."""

    calculator: Calculator
    data: DataRange
    rows: Index
    mapping: AddressMapping


class _TrainingOverlay(Overlay):
    """Reads a whole data column, as AVERAGE does, as the training rows followed by blanks."""

    def __init__(self, full: Calculator, training: _TrainingCopy) -> None:
        super().__init__(full.store)
        self._training = training

    def read(self, area: Area) -> Values:
        training = self._training
        training_area = _covers_all_rows(training.data, area) and training.mapping.map_area(area)
        if not training_area:
            return super().read(area)
        axis = int(training.data.is_horizontal)
        blank_count = area.shape[axis] - training_area.shape[axis]
        blank_shape = (area.shape[0], blank_count) if axis else (blank_count, area.shape[1])
        values = training.calculator.read(training_area)
        return Values.concatenate([values, Values.full(blank_shape, None)], axis)


@dataclass(frozen=True)
class FoldFitter:
    """`workbook` has all rows. Of their `solution`, a fit uses only the problem and the start.

    If `is_time_ordered`, the excluded rows follow all others. If `has_group_totals`, whole groups
    are excluded, and each calculates its totals from its own rows.
    """

    workbook: Workbook
    solution: Solution
    data: DataRange
    is_time_ordered: bool = False
    has_group_totals: bool = False

    def with_value(self, cell: Area, value: Values) -> FoldFitter:
        workbook = self.workbook.copy()
        workbook.sheets[cell.sheet].set_values(cell, value)
        return replace(self, workbook=workbook)

    def fit_excluding(self, held_out_rows: Index, options: SolveOptions) -> tuple[Calculator, bool]:
        """Fit without `held_out_rows`.

        Return a calculator with that fit's results for all rows, and whether the fit is optimal.
        """
        training = self._create_training_copy(held_out_rows)
        problem = relocate_problem(self.solution.problem, training.mapping)
        x0 = np.array([variable.start for variable in self.solution.variables])
        training.calculator.set_values(problem.build_assignments(x0))
        solution = solve(training.calculator, problem, options)
        if not solution.verdict.has_solution:
            raise SheetmlError(
                f"The fit fails when some rows are held out. {solution.verdict.reason}"
            )
        x = np.array([variable.value for variable in solution.variables])
        return self._apply_to_all_rows(training, x), solution.verdict.status == "optimal"

    def can_exclude(self, held_out_rows: Index) -> bool:
        """Test, at the coefficients of all rows, whether the other rows can be calculated alone."""
        x = np.array([variable.value for variable in self.solution.variables])
        try:
            training = self._create_training_copy(held_out_rows)
            problem = relocate_problem(self.solution.problem, training.mapping)
            training.calculator.set_values(problem.build_assignments(x))
            self._apply_to_all_rows(training, x)
        except SheetmlError:
            # The caller tries more training rows, and `fit_excluding` reports the last failure.
            return False
        assert problem.objective
        return bool(np.isfinite(training.calculator.read(problem.objective.area).numbers).all())

    def _create_training_copy(self, held_out_rows: Index) -> _TrainingCopy:
        rows = np.setdiff1d(np.arange(self.data.row_count), held_out_rows)
        workbook = self.workbook.copy()
        columns = [column[rows] for column in self.data.read_inputs(workbook)]
        mapping = replace_data(workbook, self.data, columns)
        return _TrainingCopy(Calculator(workbook), self.data, rows, mapping)

    def _apply_to_all_rows(self, training: _TrainingCopy, x: Array) -> Calculator:
        """Enter the coefficients `x` and the aggregates of `training` into a copy with all rows."""
        problem, row_areas = self.solution.problem, self.data.aligned_areas
        assert problem.objective
        full = Calculator(self.workbook.copy())
        graph = full.graph
        objective_precedents = graph.find_precedents([problem.objective.area])
        variable_dependents = graph.find_dependents(problem.areas)
        row_blocks = {block for area in row_areas for block in graph.find_blocks_in(area)}
        # Cells that are calculated from the rows and read by them, such as a mean.
        aggregates = graph.find_precedents(row_areas) & graph.find_dependents(row_areas)
        aggregates -= row_blocks
        # In a series, an aggregate of results is an estimate too, as LINEST's or a start variance
        # is. Elsewhere it may be the total of a group, which the held-out groups need to calculate.
        if not self.is_time_ordered or self.has_group_totals:
            aggregates -= variable_dependents
        aggregate_values = [
            (block.area, training.calculator.read(training_area))
            for block in aggregates
            if (training_area := training.mapping.map_area(block.area))
        ]
        full.set_values([*aggregate_values, *problem.build_assignments(x)])

        feature_blocks = row_blocks - variable_dependents
        for component in graph.components:
            for block in component:
                if block not in feature_blocks:
                    continue
                if not (self.has_group_totals and _is_independent(block, full, training)):
                    _freeze_inline_aggregates(block, full, training)
        for block in sorted(row_blocks & objective_precedents, key=lambda block: block.area):
            if not _is_independent(block, full, training):
                raise SheetmlError(
                    f"Rows cannot be held out, as the results in {block.area} depend on other rows "
                    "than their own.",
                    "If that is only through a mean or a total of the data, give it a cell of its "
                    "own. If it is within groups of rows, name their column with --cv-groups.",
                )
        return full


def _covers_all_rows(data: DataRange, area: Area) -> bool:
    overlaps = filter(None, map(area.intersect, data.aligned_areas))
    return any(overlap.shape[data.is_horizontal] == data.row_count for overlap in overlaps)


def _freeze_inline_aggregates(block: Block, full: Calculator, training: _TrainingCopy) -> None:
    """Replace `block` by its values, with any aggregates in it taken over the training rows.

    This is for a formula such as (B6-AVERAGE(B$6:B$99))/STDEV(B$6:B$99).
    """
    area, is_horizontal = block.area, training.data.is_horizontal
    references = block.find_referenced_areas(full.workbook, area.first_cell.area)
    if not (block.is_fill and any(_covers_all_rows(training.data, ref) for ref in references)):
        return
    full.calculate(sorted(block.precedents))
    overlay = _TrainingOverlay(full, training)
    first, last = area.get_span(is_horizontal)
    # Two sections, so that a reference to the cells' own rows never covers a whole column.
    sections = [
        area.with_span(is_horizontal, *span) for span in ((first, first), (first + 1, last))
    ]
    full.set_values(
        [(section, block.evaluate(overlay, section)) for section in sections if section.size]
    )


def _is_independent(block: Block, full: Calculator, training: _TrainingCopy) -> bool:
    """Test whether the results of `block` in the training rows are the same in both copies."""
    is_horizontal = training.data.is_horizontal
    for row_area in filter(block.area.intersect, training.data.aligned_areas):
        span = row_area.get_span(is_horizontal)
        columns = block.area.with_span(is_horizontal, *span).intersect(row_area)
        if columns is None or not (training_columns := training.mapping.map_area(columns)):
            continue
        actual = np.take(full.read(columns).numbers, training.rows, int(is_horizontal))
        expected = training.calculator.read(training_columns).numbers
        atol = INDEPENDENCE_TOLERANCE * np.nanmax(np.abs(expected), initial=0)
        if not np.allclose(actual, expected, INDEPENDENCE_TOLERANCE, atol, equal_nan=True):
            return False
    return True
