"""The document model: a report is a list of sections, for a screen, a sheet or a web page."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sheetml.grid import Scalar
from sheetml.render.number_styles import NumberFormatter, NumberStyle

ReportRow = Sequence[Scalar]

# A screen shows only the first rows of a table that is longer than the limit.
_MAX_SCREEN_ROWS = 40
_TRUNCATED_ROW_COUNT = 20


class ReportTable(NamedTuple):
    """A table. A screen shows only the first rows of a long one, unless `show_all_rows` is true.

    A screen omits the `legend`, and the columns after the first `screen_column_count`.
    `rows` have full precision. `number_styles` says how each column is rounded for display, by
    default as `NumberStyle.EXACT`.
    """

    headers: Sequence[str]
    rows: Sequence[ReportRow]
    show_all_rows: bool = False
    screen_column_count: int | None = None
    legend: Sequence[str] = ()
    number_styles: Sequence[NumberStyle] = ()

    @classmethod
    def from_columns(
        cls, columns: dict[str, ReportRow], sheet_only: dict[str, ReportRow], legend: dict[str, str]
    ) -> ReportTable:
        """Build a table of the non-empty `columns` and `sheet_only` columns, keyed by header.

        `legend` maps a header to its explanation.
        """
        nonempty_columns = {
            header: column
            for header, column in (columns | sheet_only).items()
            if any(value not in (None, "") for value in column)
        }
        return cls(
            list(nonempty_columns),
            list(zip(*nonempty_columns.values(), strict=True)),
            screen_column_count=len(nonempty_columns.keys() & columns),
            legend=[
                f"{header}: {explanation}"
                for header, explanation in legend.items()
                if header in nonempty_columns
            ],
        )

    def with_number_styles(
        self, default_style: NumberStyle, styles_by_header: Mapping[str, NumberStyle] | None = None
    ) -> ReportTable:
        styles = [(styles_by_header or {}).get(header, default_style) for header in self.headers]
        return self._replace(number_styles=styles)

    def create_formatters(self) -> list[NumberFormatter]:
        """Create the formatter of each column."""
        styles = self.number_styles or [NumberStyle.EXACT] * len(self.headers)
        return [
            NumberFormatter.from_column(style, (row[index] for row in self.rows))
            for index, style in enumerate(styles)
        ]

    def format_rows(self) -> list[list[str]]:
        formatters = self.create_formatters()
        return [
            list(map(NumberFormatter.format_text, formatters, row, strict=True))
            for row in self.rows
        ]

    def truncate_for_screen(self) -> tuple[ReportTable, str]:
        """Return the table that a screen shows, and a note on the omitted rows or ""."""
        rows, note = self.rows, ""
        if not self.show_all_rows and len(rows) > _MAX_SCREEN_ROWS:
            note = f"... and {len(rows) - _TRUNCATED_ROW_COUNT:,} more rows, on the Fit sheet"
            rows = rows[:_TRUNCATED_ROW_COUNT]
        columns = slice(self.screen_column_count)
        rows, styles = [row[columns] for row in rows], self.number_styles[columns]
        return ReportTable(self.headers[columns], rows, number_styles=styles), note

    def is_numeric_column(self, column_index: int) -> bool:
        """Return whether any value in the column is a number."""
        return any(is_number(row[column_index]) for row in self.rows)


class ReportSection(NamedTuple):
    """Label-value pairs (`facts`), a table and paragraphs (`notes`), in that order.

    A screen omits a section that `is_sheet_only`. One that `is_main_result` precedes the details.
    """

    title: str
    facts: Sequence[tuple[str, Scalar]] = ()
    table: ReportTable | None = None
    notes: Sequence[str] = ()
    is_sheet_only: bool = False
    is_main_result: bool = False


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def wrap_text(text: str, width: float) -> list[str]:
    """Break `text` into lines of about `width` columns, where a wide character takes two."""
    character_count = int(width * len(text) / max(get_display_width(text), len(text), 1))
    return textwrap.wrap(text, max(character_count, 1))


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0)
