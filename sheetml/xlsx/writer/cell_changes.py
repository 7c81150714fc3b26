"""The cells of a sheet whose values differ from those in its file."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, ExcelTable, FormulaKind, Kind, Sheet, Values
from sheetml.xlsx.scanner.byte_spans import Int64Array
from sheetml.xlsx.scanner.cell_keys import get_key_column, mask_keys_in_areas, pack_cell_key


class CellChanges(NamedTuple):
    """The n changed cells and their new values, in row-major order."""

    keys: Int64Array  # (n,)
    values: Values  # (n,)
    # Whether an array formula or data table fills the cell.
    is_in_array: Mask  # (n,)
    # Whether the cell's formula was replaced by a constant.
    is_overwritten: Mask  # (n,)

    @classmethod
    def from_sheet(cls, sheet: Sheet) -> CellChanges:
        """Compare the current cells of `sheet` with its saved cells."""
        column_keys, column_values = [np.zeros(0, np.int64)], [Values(np.zeros(0))]
        for column_index, column in sheet.cells.columns.items():
            area = Area(sheet.name, column.top, column_index, column.bottom, column_index)
            current_values = sheet.cells.read(area)
            is_changed = current_values.find_differences(sheet.saved_cells.read(area))
            for overwritten_area in filter(None, map(area.intersect, sheet.overwritten_areas)):
                is_changed[overwritten_area.get_slices_in(area)] = True
            row_offsets = np.flatnonzero(is_changed)
            if len(row_offsets):
                column_keys.append(pack_cell_key(row_offsets + column.top, column_index))
                column_values.append(current_values[:, 0][row_offsets])
        keys = np.concatenate(column_keys)
        sort_order = np.argsort(keys, kind="stable")
        keys = keys.take(sort_order)
        array_areas = [
            formula.area
            for formula in sheet.formulas
            if formula.kind != FormulaKind.FILL and formula.area.size > 1
        ]
        return cls(
            keys,
            Values.concatenate(column_values, 0)[sort_order],
            mask_keys_in_areas(keys, array_areas),
            mask_keys_in_areas(keys, sheet.overwritten_areas),
        )

    @property
    def has_unknown(self) -> bool:
        """Whether any value could not be calculated."""
        return self.values.kinds is not None and Kind.UNKNOWN in self.values.kinds

    def select_rows(self, start_row: int, stop_row: int) -> CellChanges:
        """Return the changes in `range(start_row, stop_row)`."""
        key_bounds = [pack_cell_key(start_row, 0), pack_cell_key(stop_row, 0)]
        cells = slice(*self.keys.searchsorted(key_bounds))
        return CellChanges(
            self.keys[cells],
            self.values[cells],
            self.is_in_array[cells],
            self.is_overwritten[cells],
        )

    def check_table_headers(self, sheet: Sheet, tables: Iterable[ExcelTable]) -> None:
        """Reject a changed header: Excel reports a table as corrupt if its definition differs."""
        for table in tables:
            if table.area.sheet != sheet.name or not table.header_row_count:
                continue
            keys = self.select_rows(table.area.top, table.area.top + 1).keys
            for column in get_key_column(keys[mask_keys_in_areas(keys, [table.area])]).tolist():
                cell = Cell(sheet.name, table.area.top, column)
                saved_value = sheet.saved_cells.read(cell.area).item()
                if isinstance(saved_value, str) and not sheet.find_formula(cell):
                    raise SheetmlError(
                        f"{cell} is a header of the table {table.name}, and formulas may refer to "
                        "it by name.",
                        "Rename the column in Excel. Nothing was written.",
                    )
