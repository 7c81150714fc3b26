"""Render report sections as plain text in aligned columns."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from sheetml.formatting import format_scalar
from sheetml.grid import Scalar
from sheetml.render.document import ReportSection, ReportTable, get_display_width, wrap_text

# A cell's text must not send escape sequences to the terminal, or break a row.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MIN_LINE_WIDTH = 60
_MAX_LINE_WIDTH = 100
# Text after a long label is wrapped at this width, even if the line is then too long.
_MIN_WRAP_WIDTH = 30
_INDENT = "  "
_COLUMN_SEPARATOR = "  "


def render_text(sections: Sequence[ReportSection]) -> str:
    terminal_width = shutil.get_terminal_size((_MAX_LINE_WIDTH, 0)).columns
    line_width = min(max(terminal_width, _MIN_LINE_WIDTH), _MAX_LINE_WIDTH)
    return "\n\n".join(
        "\n".join(_render_section(section, line_width))
        for section in sections
        if not section.is_sheet_only
    )


def _render_section(section: ReportSection, line_width: int) -> Iterator[str]:
    indent = _INDENT if section.title else ""
    if section.title:
        yield _format_value(section.title)
    facts = [(_format_value(label), _format_value(value)) for label, value in section.facts]
    label_width = max((get_display_width(label) for label, _ in facts), default=0)
    for label, text in facts:
        prefix = indent + _pad_text(label, label_width, align_right=False) + _COLUMN_SEPARATOR
        yield _wrap_text(prefix, text, line_width)
    if section.table:
        yield from (
            indent + line for line in _render_table(section.table, line_width - len(indent))
        )
    for note in section.notes:
        yield _wrap_text(indent, _format_value(note), line_width)


def _wrap_text(prefix: str, text: str, line_width: int) -> str:
    """Wrap `text` after `prefix`, with a hanging indent of the same width."""
    indent_width = get_display_width(prefix)
    wrap_width = max(line_width - indent_width, _MIN_WRAP_WIDTH)
    # A path or an address is not broken, so that it can be copied.
    lines = textwrap.wrap(text, wrap_width, break_long_words=False, break_on_hyphens=False)
    return (prefix + ("\n" + " " * indent_width).join(lines)).rstrip()


def _render_table(table: ReportTable, line_width: int) -> Iterator[str]:
    table, truncation_note = table.truncate_for_screen()
    rows = [list(map(_format_value, row)) for row in (table.headers, *table.format_rows())]
    numeric_flags = list(map(table.is_numeric_column, range(len(table.headers))))
    # Other tables hold formulas and values, which stay on one line so that they can be copied.
    if table.number_styles:
        rows = _wrap_long_labels(rows, line_width)
    widths = _measure_columns(rows)
    for row in rows:
        yield _COLUMN_SEPARATOR.join(
            map(_pad_text, row, widths, numeric_flags, strict=True)
        ).rstrip()
    if truncation_note:
        yield truncation_note


def _measure_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]


def _wrap_long_labels(rows: list[list[str]], line_width: int) -> list[list[str]]:
    """Continue long labels on further lines, so that they do not push numbers off the screen."""
    widths = _measure_columns(rows)
    excess = sum(widths) + len(_COLUMN_SEPARATOR) * (len(widths) - 1) - line_width
    max_width = max(max(widths) - excess, _MIN_WRAP_WIDTH)
    return [
        list(line)
        for row in rows
        for line in zip_longest(
            *(
                wrap_text(text, max_width) if get_display_width(text) > max_width else [text]
                for text in row
            ),
            fillvalue="",
        )
    ]


def _format_value(value: Scalar) -> str:
    return _CONTROL_CHARACTERS.sub(" ", format_scalar(value))


def _pad_text(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - get_display_width(text))
    return padding + text if align_right else text + padding
