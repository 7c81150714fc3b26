"""The cells that a model reads, the constants among them, and the data range that those form.

Rows and columns are those of the data, as in `aligned_columns`.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.engine import Block, Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, Kind
from sheetml.layout.aligned_columns import AlignedColumn, AlignedColumns
from sheetml.layout.data_columns import DataColumn, find_header
from sheetml.layout.data_range import DataRange
from sheetml.layout.formula_relocation import partition_filled_arrays

# In a block of up to this many cells, only the precedents of the cells that are read are traced.
_MAX_SLICED_BLOCK_SIZE = 64
# A column of more cells than this must consist mostly of filled formulas.
_MAX_UNFILLED_COLUMN_SIZE = 3


class ModelInputs:
    """The dependencies of the model that computes `outputs` from `variables`.

    `precedent_blocks` are the blocks that `outputs` depend on, and `precedent_areas` the areas that
    those read. `dependent_blocks` depend on `variables`; without any, they are `precedent_blocks`.
    """

    def __init__(
        self, calculator: Calculator, outputs: Sequence[Area], variables: Sequence[Area]
    ) -> None:
        self.calculator = calculator
        self.workbook, self.graph = calculator.workbook, calculator.graph
        self.outputs, self.variables = outputs, variables
        self.precedents_by_slice = _trace_precedents(calculator, outputs)
        self.precedent_blocks = {block for block, _ in self.precedents_by_slice}
        self.dependent_blocks = (
            self.graph.find_dependents(variables) if variables else self.precedent_blocks
        )
        self.precedent_areas = {
            area for precedents in self.precedents_by_slice.values() for area in precedents
        }

    def get_constant_kinds(self, area: Area) -> NDArray[np.uint8]:
        """Return the `Kind` of each cell of a column, with formulas and variables as blanks."""
        kinds = self.workbook.read(area).dense_kinds.copy()
        formula_areas = [block.area for block in self.graph.find_blocks_in(area)]
        for excluded_area in [*self.variables, *formula_areas]:
            if intersection := excluded_area.intersect(area):
                kinds[intersection.get_slices_in(area)] = Kind.BLANK
        return kinds.ravel()

    def _has_constants(self, area: Area) -> bool:
        return bool((self.get_constant_kinds(area) != Kind.BLANK).any())

    def is_input(self, area: Area) -> bool:
        """Return whether `area` has no variable, and formulas in fewer than half of its cells."""
        intersections = (block.area.intersect(area) for block in self.graph.find_blocks_in(area))
        formula_count = sum(intersection.size for intersection in intersections if intersection)
        return 2 * formula_count < area.size and not any(map(area.intersect, self.variables))

    def find_input_columns(self, table: AlignedColumns) -> list[AlignedColumn]:
        """Return the columns of `table` that are inputs and hold at least one constant."""
        areas = {column: table.get_area(column) for column in sorted(table.columns)}
        return [
            column
            for column, area in areas.items()
            if self.is_input(area) and self._has_constants(area)
        ]

    def build_data_range(self, table: AlignedColumns) -> DataRange:
        is_horizontal = table.is_horizontal
        input_columns, formula_areas = [], []
        for area in map(table.get_area, sorted(table.columns)):
            if not self.is_input(area):
                formula_areas.append(area)
                continue
            header = find_header(self.workbook, area, is_horizontal)
            if header or self._has_constants(area):
                input_columns.append(DataColumn(area, header))
        used_columns = [
            column
            for column in input_columns
            if any(map(column.area.intersect, self.precedent_areas))
        ]
        return DataRange(
            is_horizontal,
            tuple(input_columns),
            tuple(used_columns),
            tuple(self._merge_adjacent_columns(table)),
            has_recurrence=any(
                not self.precedent_blocks.isdisjoint(self.graph.find_blocks_in(area))
                for area in table.lagged_areas
            ),
            following_row_count=min(
                (self._count_following_rows(area, is_horizontal) for area, _ in used_columns),
                default=0,
            ),
            preceding_row_count=min(
                self._count_preceding_rows(area, is_horizontal)
                for area, _ in used_columns or input_columns
            ),
            irregular_cells=tuple(
                cell
                for area in formula_areas
                for cell in self.find_irregular_cells(area, is_horizontal)
            ),
            variables=tuple(self.variables),
        )

    def _merge_adjacent_columns(self, table: AlignedColumns) -> Iterator[Area]:
        """Yield one area for each run of columns that have only empty columns between them."""
        cross_axis = not table.is_horizontal
        for _, columns in groupby(sorted(table.columns), key=attrgetter("sheet", "offset")):
            merged_area, *remaining_areas = map(table.get_area, columns)
            for area in remaining_areas:
                first_index, last_index = merged_area.get_span(cross_axis)
                index, _ = area.get_span(cross_axis)
                gap = merged_area.with_span(cross_axis, last_index + 1, index - 1)
                if gap.size and self._is_occupied(gap):
                    yield merged_area
                    first_index = index
                merged_area = area.with_span(cross_axis, first_index, index)
            yield merged_area

    def _is_occupied(self, area: Area) -> bool:
        if self.graph.find_blocks_in(area):
            return True
        return bool((self.workbook.read(area).dense_kinds != Kind.BLANK).any())

    def _count_following_rows(self, area: Area, is_horizontal: bool) -> int:
        """Count the constants directly after a column that have the kind of its last cell."""
        cells = self.workbook.sheets[area.sheet].cells
        _, last_row = area.get_span(is_horizontal)
        last_used_row = max(last_row, cells.last_column if is_horizontal else cells.last_row)
        kinds = self.get_constant_kinds(area.with_span(is_horizontal, last_row, last_used_row))
        return count_leading_true((kinds[1:] == kinds[0]) & (kinds[1:] != Kind.BLANK))

    def _count_preceding_rows(self, area: Area, is_horizontal: bool) -> int:
        """Count the numeric constants directly before a column."""
        first_row, _ = area.get_span(is_horizontal)
        kinds = self.get_constant_kinds(area.with_span(is_horizontal, 1, first_row))
        return count_leading_true(kinds[-2::-1] == Kind.NUMBER) if len(kinds) > 1 else 0

    def find_irregular_cells(self, area: Area, is_horizontal: bool) -> list[Cell]:
        """Return the cells of a formula column that lie between its fills but belong to none.

        Raises `SheetmlError` if the model uses the column and most of it is not filled.
        """
        if any(map(area.intersect, self.variables)):
            return []
        blocks: list[Block] = self.graph.find_blocks_in(area)
        formulas = [block.formula for block in blocks]
        filled_arrays, other_formulas = partition_filled_arrays(formulas, is_horizontal)
        is_filled = np.zeros(area.shape, bool)
        for formula in filled_arrays + other_formulas:
            intersection = formula.area.intersect(area)
            if intersection and intersection.size > 1:
                is_filled[intersection.get_slices_in(area)] = True
        filled_offsets = np.flatnonzero(is_filled)
        is_unfilled = area.size > _MAX_UNFILLED_COLUMN_SIZE and 2 * len(filled_offsets) < area.size
        if is_unfilled and not self.precedent_blocks.isdisjoint(blocks):
            raise SheetmlError(
                f"The formulas in {area} are not one formula, filled, so there is none to give "
                "to new data.",
                "Put $ signs on the cells that all of them read, and fill the first.",
            )
        if not len(filled_offsets):
            return []
        gap_offsets = np.setdiff1d(np.arange(filled_offsets[0], filled_offsets[-1]), filled_offsets)
        gap_rows = (gap_offsets + area.get_span(is_horizontal)[0]).tolist()
        return [area.with_span(is_horizontal, row, row).first_cell for row in gap_rows]


def _trace_precedents(
    calculator: Calculator, outputs: Sequence[Area]
) -> dict[tuple[Block, Area], set[Area]]:
    """Map each block that `outputs` depend on, with the slice that they use, to its precedents.

    The search is depth-first. Slicing matters for a row of totals, of which only some are used.
    """
    precedents_by_slice: dict[tuple[Block, Area], set[Area]] = {}
    stack = list(outputs)
    while stack:
        area = stack.pop()
        for block in calculator.graph.find_blocks_in(area):
            block_slice = block.area
            if block.area.size <= _MAX_SLICED_BLOCK_SIZE and not block.has_dynamic_references:
                block_slice = block.area.intersect(area) or block.area
            if (block, block_slice) in precedents_by_slice:
                continue
            sub_block = block
            if block_slice != block.area:
                sub_block = block.create_sub_block(calculator.workbook, block_slice)
            precedents_by_slice[block, block_slice] = sub_block.precedents
            stack += sub_block.precedents
    return precedents_by_slice


def count_leading_true(mask: Mask) -> int:
    return len(mask) if mask.all() else int(mask.argmin())
