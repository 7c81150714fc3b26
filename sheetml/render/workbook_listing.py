"""Render a workbook as text: each formula once for its block, and the constants row by row."""

from collections.abc import Iterator

import numpy as np

from sheetml.formula.printer import format_literal
from sheetml.grid import Area, FormulaKind, Kind, Sheet, Workbook
from sheetml.layout.formula_relocation import get_formula_text

_MAX_LISTED_ROWS = 150


def render_workbook_listing(workbook: Workbook) -> str:
    lines = []
    for sheet in workbook.sheets.values():
        lines.append(f"Sheet {sheet.name}")
        for area, text in sorted([*_format_formulas(sheet), *_format_constants(sheet)]):
            lines.append(f"  {area.address:<10} {text}")
        lines.append("")
    if workbook.names:
        lines.append("Names")
        for name in sorted(workbook.names.values(), key=lambda name: (name.is_hidden, name.name)):
            lines.append(f"  {name.name:<12} {name.text}")
    return "\n".join(lines)


def _format_formulas(sheet: Sheet) -> Iterator[tuple[Area, str]]:
    """Yield each formula's area and text, which has braces unless it is a fill."""
    for formula in sheet.formulas:
        text = "=" + get_formula_text(formula, formula.area.first_cell)
        yield formula.area, text if formula.kind == FormulaKind.FILL else f"{{{text}}}"


def _format_constants(sheet: Sheet) -> Iterator[tuple[Area, str]]:
    """Yield the area and the values of each horizontal run of constants."""
    cells = sheet.cells
    area = Area(sheet.name, 1, 1, min(cells.last_row, _MAX_LISTED_ROWS), cells.last_column)
    if not area.size:
        return
    values = cells.read(area)
    is_constant = values.dense_kinds != Kind.BLANK
    for formula in sheet.formulas:
        if intersection := area.intersect(formula.area):
            is_constant[intersection.get_slices_in(area)] = False
    for row_index, row_mask in enumerate(is_constant):
        edges = np.flatnonzero(np.diff(row_mask, prepend=False, append=False)).tolist()
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            literals = map(format_literal, values[row_index, start:stop].to_scalars())
            run = Area(sheet.name, row_index + 1, start + 1, row_index + 1, stop)
            yield run, ", ".join(literals)
