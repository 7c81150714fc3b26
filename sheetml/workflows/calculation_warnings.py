"""Warnings about formulas that were overwritten, fixed during a fit, or not calculated."""

from collections.abc import Iterable

from sheetml.engine import UnsupportedCells
from sheetml.formatting import format_truncated_list
from sheetml.grid import Area
from sheetml.workflows.book import Book

_MAX_LISTED_AREAS = 8


def list_overwrite_warnings(book: Book) -> list[str]:
    areas = [area for sheet in book.workbook.sheets.values() for area in sheet.overwritten_areas]
    return [f"Values replaced the formulas in {_format_areas(areas)}."] if areas else []


def list_volatile_warnings(book: Book, seed: int) -> list[str]:
    areas = [block.area for block in book.calculator.graph.volatile_blocks]
    if not areas:
        return []
    return [
        f"Random and clock functions were fixed during the fit, at --seed {seed}: "
        f"{_format_areas(areas)}. Excel gives them new values whenever it calculates, and what "
        "depends on them will change."
    ]


def list_unsupported_warnings(book: Book) -> list[str]:
    """List a warning for each external link in use, and for each cause of unsupported cells."""
    warnings = [
        f"Linked to {link.file_name}: {_format_areas(areas)}. The values that Excel last "
        "saved for the link were used; that file was not read."
        for link, areas in book.calculator.list_used_links().items()
    ]
    groups: dict[tuple[str, bool], list[UnsupportedCells]] = {}
    for cells in book.calculator.unsupported_cells:
        groups.setdefault((cells.cause, cells.has_cached_values), []).append(cells)
    for (cause, has_cached_values), group in groups.items():
        reason = str(group[0]) if group[0].is_circular else f"{group[0].origin} uses {cause}"
        if has_cached_values:
            outcome = "Taken from the file, not calculated"
        else:
            outcome = "Not calculated, and left to Excel"
        warnings.append(f"{outcome}: {_format_areas(cells.area for cells in group)}. {reason}.")
    return warnings


def _format_areas(areas: Iterable[Area]) -> str:
    return format_truncated_list(list(map(str, areas)), _MAX_LISTED_AREAS)
