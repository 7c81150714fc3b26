"""Find the columns that are aligned with a range: those with one cell for each of its data rows.

Rows and columns are those of the data. In horizontal data, a "row" is a column of the sheet, and a
"column" is a row of the sheet.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from sheetml.engine import Block, Calculator
from sheetml.grid import Area
from sheetml.layout.formula_relocation import partition_filled_arrays


class AlignedColumn(NamedTuple):
    """A column of `sheet`, whose data rows are `offset` rows after those of the start range."""

    sheet: str
    offset: int
    column_index: int


class ReferenceStride(NamedTuple):
    """The area that a reference reads from a block's first row.

    `strides` are how far its first and its last row move for each row of the block.
    """

    area: Area
    strides: tuple[int, int]


class AlignedColumns:
    """A set of aligned columns, which grows from `start_area` along precedents and dependents."""

    def __init__(self, calculator: Calculator, start_area: Area, is_horizontal: bool) -> None:
        self.calculator, self.is_horizontal = calculator, is_horizontal
        self.first_row, self.last_row = start_area.get_span(is_horizontal)
        # An ordered set.
        self.columns: dict[AlignedColumn, None] = {}
        # The areas of blocks that read other rows than their own, as a lag or a running total does.
        self.lagged_areas: set[Area] = set()
        self._strides_by_block: dict[Block, list[ReferenceStride]] = {}
        self.add_area(start_area, 0)

    @property
    def row_count(self) -> int:
        return self.last_row - self.first_row + 1

    def get_area(self, column: AlignedColumn) -> Area:
        sheet, offset, index = column
        first_row = max(1, self.first_row + offset)
        last_row = max(first_row, self.last_row + offset)
        # `with_span` overwrites the coordinates along the column, whichever those are.
        diagonal_cell = Area(sheet, index, index, index, index)
        return diagonal_cell.with_span(self.is_horizontal, first_row, last_row)

    def intersects(self, area: Area) -> bool:
        return any(self.get_area(column).intersect(area) for column in self.columns)

    def add_area(self, area: Area, offset: int) -> int:
        """Add the used columns of `area`, and return the offset that they were given.

        That is `offset`, unless their rows would overlap those of a known column on the sheet.
        """
        for column in self.columns:
            if column.sheet == area.sheet and abs(column.offset - offset) < self.row_count:
                offset = column.offset
                break
        cells = self.calculator.workbook.sheets[area.sheet].cells
        last_used_index = cells.last_row if self.is_horizontal else cells.last_column
        first_index, last_index = area.get_span(not self.is_horizontal)
        for index in range(first_index, min(last_index, last_used_index) + 1):
            self.columns[AlignedColumn(area.sheet, offset, index)] = None
        return offset

    def extend_through_blocks(self, blocks: Iterable[Block]) -> None:
        """Add the columns that `blocks` align with known ones, until a fixed point is reached."""
        blocks_by_formula = {block.formula: block for block in blocks}
        filled_arrays, other_formulas = partition_filled_arrays(
            blocks_by_formula, self.is_horizontal
        )
        workbook = self.calculator.workbook
        candidates = [Block.from_formula(workbook, formula) for formula in filled_arrays]
        candidates += [blocks_by_formula[formula] for formula in other_formulas]
        candidates.sort(key=attrgetter("area"))
        previous_count = 0
        while previous_count < len(self.columns):
            previous_count = len(self.columns)
            for block in candidates:
                self._visit_block(block)

    def _get_strides(self, block: Block) -> list[ReferenceStride]:
        """Return the references of `block`, in descending order of their last rows."""
        if block not in self._strides_by_block:
            self._strides_by_block[block] = sorted(
                compute_reference_strides(self.calculator, block, self.is_horizontal),
                key=lambda reference: -reference.area.get_span(self.is_horizontal)[1],
            )
        return self._strides_by_block[block]

    def _visit_block(self, block: Block) -> None:
        references = self._get_strides(block)
        block_offset = self._find_offset(block.area, min_overlap=min(2, self.row_count))
        covers_most_rows = 2 * block.area.shape[self.is_horizontal] > self.row_count
        if block_offset is None and covers_most_rows:
            block_offset = self._add_dependent_block(block, references)
        if block_offset is not None:
            self._add_relative_precedents(block, block_offset, references)
        self._add_paired_ranges(block, block_offset, references)

    def _add_dependent_block(self, block: Block, references: list[ReferenceStride]) -> int | None:
        """Add `block` if it reads a known column row by row, or as an array. Returns its offset."""
        block_first, block_last = block.area.get_span(self.is_horizontal)
        for area, (_, last_row_stride) in references:
            first_row, last_row = area.get_span(self.is_horizontal)
            if last_row_stride:
                anchor_row = last_row
                final_row = last_row + block_last - block_first
                swept_area = area.with_span(self.is_horizontal, last_row, final_row)
            elif not block.is_fill and last_row - first_row == block_last - block_first:
                anchor_row, swept_area = first_row, area
            else:
                continue
            offset = self._find_offset(swept_area, min_overlap=self.row_count // 2 + 1)
            if offset is not None:
                return self.add_area(block.area, offset + block_first - anchor_row)
        return None

    def _add_relative_precedents(
        self, block: Block, block_offset: int, references: list[ReferenceStride]
    ) -> None:
        """Add the columns that the aligned `block` reads through relative references."""
        block_first, _ = block.area.get_span(self.is_horizontal)
        for area, strides in references:
            if not any(strides):
                continue
            first_row, last_row = area.get_span(self.is_horizontal)
            anchor_row = last_row if strides[1] else first_row
            offset = block_offset + anchor_row - block_first
            assigned_offset = self.add_area(area, offset)
            if assigned_offset != offset or first_row < last_row or not all(strides):
                self.lagged_areas.add(block.area)

    def _add_paired_ranges(
        self, block: Block, block_offset: int | None, references: list[ReferenceStride]
    ) -> None:
        """Add each fixed range of `block` that is as long as an aligned one, or as `block`.

        Functions such as SUMXMY2 pair the cells of such ranges.
        """
        fixed_areas = [area for area, strides in references if not any(strides)]
        offsets = [(area, self._find_offset(area)) for area in fixed_areas]
        for aligned_area, offset in [*offsets, (block.area, block_offset)]:
            aligned_first, aligned_last = aligned_area.get_span(self.is_horizontal)
            if offset is None or 2 * (aligned_last - aligned_first) < self.row_count:
                continue
            # A filled formula is paired only with a fixed range in its own rows.
            requires_same_rows = aligned_area == block.area and block.is_fill
            for area in fixed_areas:
                first_row, last_row = area.get_span(self.is_horizontal)
                has_equal_length = last_row - first_row == aligned_last - aligned_first
                if has_equal_length and (first_row == aligned_first or not requires_same_rows):
                    self.add_area(area, offset + first_row - aligned_first)

    def _find_offset(self, area: Area, min_overlap: int = 1) -> int | None:
        """Return the offset of a known column that has at least `min_overlap` cells in `area`."""
        for column in self.columns:
            intersection = self.get_area(column).intersect(area)
            if intersection and intersection.size >= min_overlap:
                return column.offset
        return None


def compute_reference_strides(
    calculator: Calculator, block: Block, is_horizontal: bool
) -> Iterator[ReferenceStride]:
    """Compare the areas that the first and the second row of `block` read."""
    first_row, last_row = block.area.get_span(is_horizontal)
    second_row = first_row + 1 if block.is_fill and first_row < last_row else first_row
    first_areas, second_areas = (
        block.find_referenced_areas(
            calculator.workbook, block.area.with_span(is_horizontal, row, row)
        )
        for row in (first_row, second_row)
    )
    for area, next_area in zip(first_areas, second_areas, strict=False):
        start, end = area.get_span(is_horizontal)
        next_start, next_end = next_area.get_span(is_horizontal)
        yield ReferenceStride(area, (next_start - start, next_end - end))
