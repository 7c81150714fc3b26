"""A model's data range, and the replacement of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import update_references
from sheetml.grid import Area, Cell, Splice, Values, Workbook
from sheetml.grid.row_replacement import relocate_area
from sheetml.layout.data_columns import DataColumn
from sheetml.layout.resize import resize_range
from sheetml.layout.row_count_constants import RowCountConstants
from sheetml.layout.row_replacement import track_row_replacement
from sheetml.layout.text_addresses import check_dynamic_reads, find_dynamic_reads


@dataclass(frozen=True)
class DataRange:
    """The data of a model. If `is_horizontal`, each data row is a column of the sheet."""

    is_horizontal: bool
    # The columns of constants, and those of them that the model reads.
    input_columns: tuple[DataColumn, ...]
    used_columns: tuple[DataColumn, ...]
    # They cover the input columns and all formulas that have a cell for each row.
    aligned_areas: tuple[Area, ...]
    # Whether rows depend on earlier rows.
    has_recurrence: bool = False
    # The numbers of rows of constants that continue directly after and before the range.
    following_row_count: int = 0
    preceding_row_count: int = 0
    # The cells that interrupt a column's filled formula.
    irregular_cells: tuple[Cell, ...] = ()
    # The cells that a fit changes.
    variables: tuple[Area, ...] = ()

    @property
    def row_count(self) -> int:
        return self.input_columns[0].area.size

    @property
    def area(self) -> Area:
        """The bounding box of the input columns in the same rows as the first used column."""
        first_area = (self.used_columns or self.input_columns)[0].area
        row_span = first_area.get_span(self.is_horizontal)
        column_indices = [
            area.get_span(not self.is_horizontal)[0]
            for area, _ in self.input_columns
            if area.sheet == first_area.sheet and area.get_span(self.is_horizontal) == row_span
        ]
        return first_area.with_span(
            not self.is_horizontal, min(column_indices), max(column_indices)
        )

    def read_inputs(self, workbook: Workbook) -> list[Values]:
        """Return a one-dimensional copy of the values of each input column."""
        return [
            workbook.read(area).map_arrays(lambda array: array.flatten())
            for area, _ in self.input_columns
        ]


@dataclass(frozen=True)
class AddressMapping:
    """Maps addresses through `splices`. `data_range` is the resized range, at its new addresses.

    `adjustments` has a sentence for each row count constant and text address that was updated.
    """

    splices: tuple[Splice, ...]
    data_range: DataRange
    adjustments: tuple[str, ...] = ()

    def map_area(self, old_area: Area) -> Area | None:
        return relocate_area(old_area, self.splices)

    def map_cell(self, old_cell: Cell) -> Cell | None:
        cell: Cell | None = old_cell
        for splice in self.splices:
            cell = cell and splice.map_cell(cell)
        return cell

    def map_formula(self, text: str) -> str:
        """Update the references in `text`, which are qualified by sheet as in a defined name."""
        for splice in self.splices:
            text = update_references(text, splice)
        return text


def replace_data(
    workbook: Workbook, data_range: DataRange, columns: Sequence[Values]
) -> AddressMapping:
    """Resize `data_range` to the length of `columns`, and write one to each input column.

    If `columns` start with all the old rows, those keep their notes, links and visibility.
    """
    old_row_count, row_count = data_range.row_count, columns[0].size
    is_horizontal, aligned_areas = data_range.is_horizontal, data_range.aligned_areas
    is_append = row_count >= old_row_count and not any(
        old_values.find_differences(new_values.reshape(-1)[: old_values.size]).any()
        for old_values, new_values in zip(data_range.read_inputs(workbook), columns, strict=True)
    )
    dynamic_reads, count_edits = [], []
    if row_count != old_row_count:
        dynamic_reads = find_dynamic_reads(workbook)
        constants = RowCountConstants(
            workbook, aligned_areas, is_horizontal, old_row_count, data_range.variables
        )
        count_edits = constants.update_counts(row_count)
    splices: list[Splice] = []
    with track_row_replacement(
        workbook, aligned_areas, is_horizontal, is_append, count_edits
    ) as adjustments:
        for old_area in aligned_areas:
            if current_area := relocate_area(old_area, splices):
                splices.append(resize_range(workbook, current_area, row_count, is_horizontal))

    new_range = _relocate_data_range(AddressMapping(tuple(splices), data_range))
    for (area, _), values in zip(new_range.input_columns, columns, strict=True):
        if area.size != row_count:
            raise SheetmlError(
                f"{data_range.area} cannot be resized, as the ranges that go with it overlap at "
                f"{area.address}.",
                "Name the cells that hold the data with --data-range.",
            )
        workbook.sheets[area.sheet].set_values(area, values.reshape(*area.shape))
    check_dynamic_reads(workbook, dynamic_reads, splices)
    return AddressMapping(tuple(splices), new_range, tuple(adjustments))


def _relocate_data_range(mapping: AddressMapping) -> DataRange:
    """Return `mapping.data_range`, which still has its old addresses, at the new ones."""

    def relocate_columns(columns: tuple[DataColumn, ...]) -> tuple[DataColumn, ...]:
        return tuple(DataColumn(mapping.map_area(area) or area, header) for area, header in columns)

    old_range = mapping.data_range
    return replace(
        old_range,
        input_columns=relocate_columns(old_range.input_columns),
        used_columns=relocate_columns(old_range.used_columns),
        aligned_areas=tuple(filter(None, map(mapping.map_area, old_range.aligned_areas))),
        irregular_cells=tuple(filter(None, map(mapping.map_cell, old_range.irregular_cells))),
        variables=tuple(filter(None, map(mapping.map_area, old_range.variables))),
    )
