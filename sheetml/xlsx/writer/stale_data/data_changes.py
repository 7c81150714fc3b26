"""Which of a file's data were replaced, and so which of the copies in its parts are stale."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.formula.reference_updates import find_references
from sheetml.formula.tokenizer import FormulaSyntaxError, tokenize, unquote_sheet
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Kind, Scalar, Splice
from sheetml.grid.row_replacement import RowReplacement, relocate_annotation, relocate_area
from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.scanner.cell_keys import parse_ref, parse_valid_refs

# Excel's results and sheetml's may differ in their last bits.
_RELATIVE_TOLERANCE = 1e-12


class _EnteredArea(NamedTuple):
    """An area in which the user set values. Both masks have its shape."""

    area: Area
    # Whether the cell's saved value was not blank, and differs from its current value.
    is_overwritten: Mask
    is_overwritten_text: Mask


class DataChanges:
    """The splices, row replacements and entered values since `document` was read.

    All areas have their current addresses, unless a method says otherwise.

    `is_data_changed` is false if the user changed no more than one number. That is an edit of an
    input, after which every other part keeps its bytes, as it does after a fit.
    """

    def __init__(self, document: Document, entered_areas: Iterable[Area] = ()) -> None:
        self.workbook = workbook = document.workbook
        self.deleted_sheets = document.sheet_sources.keys() - workbook.sheets.keys()
        # Splices on different sheets do not affect each other, so their order does not matter.
        self._history = [splice for sheet in workbook.sheets.values() for splice in sheet.splices]
        self.splices = [item for item in self._history if not isinstance(item, RowReplacement)]
        # All data ranges that received new rows, and those that retained none of their old rows.
        self._resized_areas: list[Area] = []
        self.replaced_areas: list[Area] = []
        # In horizontal data, the columns that hold new observations.
        self.new_columns: list[Area] = []
        for index, splice in enumerate(self._history):
            if isinstance(splice, RowReplacement):
                self._record_replacement(splice, self._history[index:])

        self._entered_areas = [
            self._compare_with_saved(area)
            for area in entered_areas
            if area.sheet in workbook.sheets
        ]
        has_overwritten_text = any(entry.is_overwritten_text.any() for entry in self._entered_areas)
        overwritten_count = sum(int(entry.is_overwritten.sum()) for entry in self._entered_areas)
        self.has_removed_rows = bool(
            self.replaced_areas or self.deleted_sheets or has_overwritten_text
        )
        self.is_data_changed = self.has_removed_rows or bool(self._history) or overwritten_count > 1
        # What was removed with its row, for the warnings. The areas are addressed as in the file.
        self.dropped_annotations: list[Area] = []
        self.dropped_label_count = 0

    def _record_replacement(
        self, replacement: RowReplacement, later_splices: Sequence[Splice]
    ) -> None:
        area = relocate_area(replacement.zone, later_splices)
        if area is None:
            return
        self._resized_areas.append(area)
        if not replacement.retains_rows:
            self.replaced_areas.append(area)
        first_new_column = area.left + replacement.position - replacement.zone.left
        if replacement.is_horizontal and first_new_column <= area.right:
            self.new_columns.append(area._replace(left=first_new_column))

    def _compare_with_saved(self, area: Area) -> _EnteredArea:
        sheet = self.workbook.sheets[area.sheet]
        saved = sheet.saved_cells.read(area)
        is_changed = saved.find_differences(sheet.cells.read(area))
        is_overwritten = (saved.dense_kinds != Kind.BLANK) & is_changed
        return _EnteredArea(area, is_overwritten, is_overwritten & (saved.dense_kinds == Kind.TEXT))

    def relocate_ref(self, sheet: str, ref: str) -> Area | None:
        """Return the current area of the range that is `ref` in the file; None if deleted."""
        return relocate_area(parse_ref(sheet, ref), self.splices)

    def relocate_annotation(self, sheet: str, ref: str) -> str:
        """Return the current address of a note or hyperlink that is at `ref` in the file.

        If its row was replaced, this returns "" and adds it to `dropped_annotations`. An entered
        area of several cells counts as replacing each row in which it overwrote a text.
        """
        old_areas = parse_valid_refs(sheet, [ref])
        if not old_areas:
            return ref
        (old_area,) = old_areas
        new_area = relocate_annotation(old_area, self._history)
        if new_area is None or self._is_in_overwritten_row(new_area):
            self.dropped_annotations.append(old_area)
            return ""
        return ref if new_area == old_area else new_area.address

    def _is_in_overwritten_row(self, area: Area) -> bool:
        for entry in self._entered_areas:
            if entry.area.size > 1 and entry.area.intersect(area) == area:
                rows, _ = area.get_slices_in(entry.area)
                if entry.is_overwritten_text[rows].any():
                    return True
        return False

    def get_overwritten_values(self, area: Area) -> set[Scalar]:
        """Return the values that the user overwrote in `area`, and that it no longer holds."""
        old_values: set[Scalar] = set()
        for entry in self._entered_areas:
            if intersection := entry.area.intersect(area):
                saved = self.workbook.sheets[area.sheet].saved_cells.read(intersection)
                is_overwritten = entry.is_overwritten[intersection.get_slices_in(entry.area)]
                old_values.update(saved[is_overwritten].to_scalars())
        return old_values - self.get_values([area]) if old_values else old_values

    def get_values(self, areas: Iterable[Area]) -> set[Scalar]:
        """Return the distinct current values in `areas`."""
        columns = (column for area in areas for column in self.split_columns(area))
        return {value for column in columns for value in self.workbook.read(column).to_scalars()}

    def split_columns(self, area: Area) -> Iterator[Area]:
        """Yield each column of `area`, clipped to the cells that are used now or in the file."""
        sheet = self.workbook.sheets[area.sheet]
        last_row = max(sheet.cells.last_row, sheet.saved_cells.last_row)
        for index in sorted(sheet.cells.columns.keys() | sheet.saved_cells.columns.keys()):
            if column := area.intersect(Area(area.sheet, 1, index, last_row, index)):
                yield column

    def has_changed(self, areas: Sequence[Area]) -> bool:
        """Return whether a copy that the file holds of the values in `areas` is stale."""
        if not self.is_data_changed:
            return False
        if any(area.intersect(resized) for area in areas for resized in self._resized_areas):
            return True
        for column in (column for area in areas for column in self.split_columns(area)):
            sheet = self.workbook.sheets[column.sheet]
            saved = sheet.saved_cells.read(column)
            if np.any(sheet.cells.read(column).find_differences(saved, _RELATIVE_TOLERANCE)):
                return True
        return False

    def is_source_stale(self, formula: str, sheet: str | None = None) -> bool:
        """Return whether the cells that `formula` on `sheet` reads have changed or were deleted."""
        areas = self.find_areas(formula, sheet)
        if areas is None or "#REF!" in formula:
            return bool(self.deleted_sheets or self.splices)
        return self.has_changed(areas)

    def find_areas(
        self, formula: str, sheet: str | None, visited_names: frozenset[str] = frozenset()
    ) -> list[Area] | None:
        """Return the areas that `formula` may read, or None if it uses an undefined name.

        References, names and tables are resolved. A function such as OFFSET may read any cell of
        the sheets that it is given, and INDIRECT those of any sheet.
        """
        workbook = self.workbook
        may_read_whole_sheets = False
        areas = [
            reference.area
            for sheet_name in workbook.sheets
            for reference in find_references(sheet_name, formula, sheet)
        ]
        # Other parts may hold formulas in a syntax that cells do not allow. They are analyzed up
        # to the first invalid token.
        with suppress(FormulaSyntaxError):
            for token in tokenize(formula):
                may_read_whole_sheets |= token.lastgroup == "function"
                if (token["function"] or "").upper() == "INDIRECT":
                    areas += [Area(sheet_name, 1, 1, 1, 1) for sheet_name in workbook.sheets]
                key = (token["name"] or token["table"] or "").partition("[")[0].lower()
                scope = unquote_sheet(token["sheet"] or "") or sheet
                is_external = "[" in (scope or "")
                if key in workbook.tables:
                    areas.append(workbook.tables[key].area)
                    may_read_whole_sheets |= token.lastgroup == "table"
                elif key and key not in visited_names | {"true", "false"} and not is_external:
                    name = workbook.find_name(key, scope)
                    if name is None or "#REF!" in name.text:
                        return None
                    name_areas = self.find_areas(name.text, name.sheet, visited_names | {key})
                    if name_areas is None:
                        return None
                    areas += name_areas
        if may_read_whole_sheets:
            sheet_names = {area.sheet for area in areas}
            return [Area(sheet_name, 1, 1, MAX_ROWS, MAX_COLUMNS) for sheet_name in sheet_names]
        return areas
