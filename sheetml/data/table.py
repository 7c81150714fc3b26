"""A table of data: named columns of cell values."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Index
from sheetml.data.units.definitions import has_unit_conflict
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list, format_truncated_list
from sheetml.grid import Kind, Values

if TYPE_CHECKING:
    import pandas as pd

_MAX_LISTED_COLUMNS = 30
_MAX_LISTED_ROWS = 5


def format_column_label(label: object) -> str:
    """Format a DataFrame's column label as a header. The levels of a MultiIndex are joined."""
    levels = label if isinstance(label, tuple) else [label]
    return " ".join(" ".join(map(str, levels)).split())


def normalize_header(name: str) -> str:
    """Compute a key for `name` that ignores case, whitespace, underscores and the Unicode form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_same_header(left: str, right: str) -> bool:
    """Compare by `normalize_header`, except that case matters in a unit such as mW or MW."""
    return normalize_header(left) == normalize_header(right) and not has_unit_conflict(left, right)


@dataclass(frozen=True)
class DataTable:
    """Parsed columns of equal length, with what the source says about them.

    Missing values are blank, dates are Excel's serial numbers, and any text among numbers stays
    text. `name` identifies the source in messages.
    """

    name: str
    columns: dict[str, Values]
    # The number of each row in the source.
    line_numbers: Index
    date_columns: frozenset[str] = frozenset()
    # Warnings about what was excluded or converted in reading.
    notes: tuple[str, ...] = ()
    # Why a column cannot be used. The error is raised only when the column is requested.
    column_errors: Mapping[str, str] = field(default_factory=dict)
    # The columns named in `read_data(labels=...)`, with their texts unparsed.
    label_columns: Mapping[str, Values] = field(default_factory=dict)
    # The columns that have a categorical dtype in the source.
    categorical_columns: frozenset[str] = frozenset()
    # The levels, lowest first, of each of those columns whose dtype is ordered.
    ordered_levels: Mapping[str, list[str]] = field(default_factory=dict)
    # The codec that a text file was decoded with.
    encoding: str | None = None
    # The unit, currency, time zone or "%" of each column that has one.
    units: dict[str, str] = field(default_factory=dict)
    # The unparsed columns and a DataFrame's index, only with `read_data(verbatim=True)`.
    verbatim_columns: Mapping[str, Values] = field(default_factory=dict)
    index: pd.Index[Any] | None = None
    hidden_columns: frozenset[str] = frozenset()
    # The subset of `notes` about other tables in the source.
    other_table_notes: tuple[str, ...] = ()

    @property
    def row_count(self) -> int:
        return len(self.line_numbers)

    @property
    def column_list(self) -> str:
        """The column names, formatted for a message."""
        return format_truncated_list(list(self.columns), _MAX_LISTED_COLUMNS)

    @property
    def other_tables_note(self) -> str:
        """A suffix for the error about a missing column, which may be in an excluded table."""
        return "".join(f" {note}" for note in self.other_table_notes)

    def find_column_name(self, name: str) -> str | None:
        """Find the key in `columns` that matches `name` by `is_same_header`."""
        # A DataFrame's column labels may be numbers or tuples.
        name = name if isinstance(name, str) else format_column_label(name)
        if name in self.columns:
            return name
        return next((header for header in self.columns if is_same_header(header, name)), None)

    def resolve_column_name(self, name: str) -> str:
        """Find the key for `name`, and raise SheetmlError if the column is absent or unusable."""
        header = self.find_column_name(name)
        if header is None:
            raise SheetmlError(
                f"{self.name} has no column {name!r}. Its columns are {self.column_list}."
                f"{self.other_tables_note}"
            )
        if header in self.column_errors:
            raise SheetmlError(self.column_errors[header])
        return header

    def get_column(self, name: str) -> Values:
        return self.columns[self.resolve_column_name(name)]

    def is_numeric(self, name: str) -> bool:
        return is_numeric(self.get_column(name))

    def take_rows(self, rows: NDArray[Any]) -> DataTable:
        """Select `rows`, given as indices or as a mask."""

        def select_rows(columns: Mapping[str, Values]) -> dict[str, Values]:
            return {name: column[rows] for name, column in columns.items()}

        return replace(
            self,
            columns=select_rows(self.columns),
            label_columns=select_rows(self.label_columns),
            verbatim_columns=select_rows(self.verbatim_columns),
            line_numbers=self.line_numbers[rows],
            index=None if self.index is None else self.index[rows],
        )


def shift_dates(table: DataTable, days: int) -> DataTable:
    """Add `days` to the date columns, to convert between Excel's 1900 and 1904 date systems.

    A value below 1 is a time of day, which is the same in both.
    """

    def shift_columns(columns: Mapping[str, Values]) -> dict[str, Values]:
        return {
            name: column.with_numbers(column.numbers + days * (column.numbers >= 1))
            if name in table.date_columns
            else column
            for name, column in columns.items()
        }

    return replace(
        table,
        columns=shift_columns(table.columns),
        verbatim_columns=shift_columns(table.verbatim_columns),
    )


def format_row_numbers(line_numbers: Index) -> str:
    """Format as "row 3", "rows 3, 4" or "9 rows (1, 2, 3, 4, 5 and 4 more)"."""
    row_count = len(line_numbers)
    first_numbers = list(map(str, line_numbers[:_MAX_LISTED_ROWS].tolist()))
    text = format_list(first_numbers, _MAX_LISTED_ROWS, total_count=row_count, last_separator=", ")
    if row_count > _MAX_LISTED_ROWS:
        return f"{row_count:,} rows ({text})"
    return f"rows {text}" if row_count > 1 else f"row {text}"


def is_numeric(column: Values) -> bool:
    """Return whether `column` has numbers or booleans, and no more texts than those."""
    kinds = column.dense_kinds
    number_count = np.count_nonzero((kinds == Kind.NUMBER) | (kinds == Kind.BOOLEAN))
    return bool(number_count and number_count >= np.count_nonzero(kinds == Kind.TEXT))
