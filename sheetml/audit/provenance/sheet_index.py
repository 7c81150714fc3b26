"""Locate the sections, facts and tables of a Fit or Audit sheet by their labels."""

from collections.abc import Iterator
from dataclasses import dataclass

from sheetml.audit.provenance.generated_sheets import GeneratedSheet
from sheetml.audit.provenance.sheet_labels import (
    HISTORY_TITLE,
    SHARE_HEADER,
    SOURCE_HEADERS,
    TERM_HEADER,
    SheetRole,
)
from sheetml.grid import Area, Cell, Scalar, Values

# The Audit table follows a few facts, and any rows that the user has inserted.
_MAX_AUDIT_HEADER_ROW = 50
# Any one of these identifies its header row.
_AUDIT_KEY_HEADERS = frozenset([*SOURCE_HEADERS, TERM_HEADER, SHARE_HEADER])


@dataclass(frozen=True)
class SheetTable:
    """A table on a sheet. `columns` maps each header to the cells under it, from left to right."""

    header_row: int
    columns: dict[str, Area]


class SheetIndex:
    """An index of the labels in the first column of a generated sheet."""

    def __init__(self, generated: GeneratedSheet) -> None:
        self.generated, self.sheet = generated, generated.sheet
        self.label_column = column = generated.signature_cell.column
        last_row = self.sheet.cells.last_row
        if generated.role == SheetRole.AUDIT:
            last_row = min(last_row, _MAX_AUDIT_HEADER_ROW)
        # Indexed by row number, with a blank before the first row and after the last.
        self._labels = [None, *self.read(Area("", 1, column, last_row + 1, column)).to_scalars()]

    def read(self, area: Area) -> Values:
        return self.sheet.cells.read(area)

    def read_row(self, row: int) -> list[Scalar]:
        return self.read(Area("", row, 1, row, self.sheet.cells.last_column)).to_scalars()

    @property
    def last_generated_row(self) -> int:
        """The last row that a refit rewrites. The history and the notes follow it."""
        if self.generated.role == SheetRole.FIT and (row := self.find_heading(HISTORY_TITLE)):
            return row - 1
        return self.sheet.cells.last_row

    def _find_rows(self, label: str, after_row: int = 0) -> Iterator[int]:
        return (row for row, text in enumerate(self._labels) if row > after_row and text == label)

    def find_heading(self, title: str, after_row: int = 0) -> int | None:
        """Find a row that begins with `title`, and has no more cells or follows a blank row.

        That excludes a coefficient of the same name, which has values beside it and a row above.
        """
        for row in self._find_rows(title, after_row):
            if self._count_filled_cells(row) == 1 or not self._count_filled_cells(row - 1):
                return row
        return None

    def find_section(self, title: str) -> range:
        """Find the rows from the heading `title`, which follows a blank row, to the next blank."""
        last_row = self.last_generated_row
        for row in self._find_rows(title):
            if row < last_row and self._labels[row - 1] is None:
                # The first header of a table may be blank.
                return range(row + 1, self._labels.index(None, row + 2))
        return range(0)

    def find_fact(self, label: str, section: str | None = None) -> Cell | None:
        """Find the value cell beside `label`, within `section` if that is given."""
        rows = self.find_section(section) if section else range(len(self._labels))
        row = next((row for row in self._find_rows(label) if row in rows), None)
        return Cell(self.sheet.name, row, self.label_column + 1) if row else None

    def read_fact(self, label: str, section: str | None = None) -> Scalar:
        cell = self.find_fact(label, section)
        return self.read(cell.area).item() if cell else None

    def find_table(self, title: str) -> SheetTable | None:
        """Find the table of a section of the Fit sheet, without the merged paragraphs under it."""
        if not (rows := self.find_section(title)):
            return None
        merged_rows = {area.top for area in self.sheet.merged_areas}
        last_row = next((row for row in rows if row in merged_rows), rows.stop) - 1
        return self._build_table(rows.start, last_row)

    def find_audit_table(self) -> SheetTable | None:
        for row in range(1, len(self._labels)):
            if _AUDIT_KEY_HEADERS.intersection(self.read_row(row)):
                return self._build_table(row, self.sheet.cells.last_row)
        return None

    def _build_table(self, header_row: int, last_row: int) -> SheetTable | None:
        columns: dict[str, Area] = {}
        for column, header in enumerate(self.read_row(header_row), 1):
            if header is not None:
                area = Area(self.sheet.name, header_row + 1, column, last_row, column)
                is_duplicate = str(header) in columns
                columns[f"{header} ({column})" if is_duplicate else str(header)] = area
        return SheetTable(header_row, columns) if last_row > header_row else None

    def _count_filled_cells(self, row: int) -> int:
        values = self.read_row(row)
        return len(values) - values.count(None)
