"""Render report sections as an HTML fragment, for notebooks."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from sheetml.formatting import format_scalar
from sheetml.grid import Scalar
from sheetml.render.document import ReportRow, ReportSection, ReportTable


def render_html(sections: Sequence[ReportSection]) -> str:
    body = "".join(
        element
        for section in sections
        if not section.is_sheet_only
        for element in _render_section(section)
    )
    # These classes stop notebooks from reading the $ of a reference as the start of an equation.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _render_section(section: ReportSection) -> Iterator[str]:
    if section.title:
        yield f"<h4>{escape(section.title)}</h4>"
    if section.facts:
        yield _join_rows(
            _render_cell("th", label) + _render_cell("td", value) for label, value in section.facts
        )
    notes = list(section.notes)
    if section.table:
        table, truncation_note = section.table.truncate_for_screen()
        notes.insert(0, truncation_note)
        yield _render_table(table)
    yield from (f"<p>{escape(note)}</p>" for note in notes if note)


def _render_table(table: ReportTable) -> str:
    alignments = [
        "right" if table.is_numeric_column(index) else "left" for index in range(len(table.headers))
    ]

    def render_row(tag: str, row: ReportRow) -> str:
        cells = zip(row, alignments, strict=True)
        return "".join(_render_cell(tag, value, alignment) for value, alignment in cells)

    body_rows = (render_row("td", row) for row in table.format_rows())
    return _join_rows([render_row("th", table.headers), *body_rows])


def _join_rows(rows: Iterable[str]) -> str:
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _render_cell(tag: str, value: Scalar, alignment: str = "left") -> str:
    text = escape(format_scalar(value))
    return f'<{tag} style="text-align:{alignment};white-space:pre-wrap">{text}</{tag}>'
