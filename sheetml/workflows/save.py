"""Write a calculated workbook, without the stale copies of replaced data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Values
from sheetml.xlsx.reader.document import Document, build_corrupt_file_error
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.writer import NewSheet, save_document
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.writer.stale_data.pivot_tables import PivotTable, find_stale_caches
from sheetml.xlsx.xml_parsing import CorruptFileError


def write_workbook(
    document: Document, path: Path, new_sheets: Sequence[NewSheet], assigned_areas: Iterable[Area]
) -> tuple[str, ...]:
    """Save `document` with its stale pivot tables cleared. Return warnings of removed content."""
    assigned_areas = list(assigned_areas)
    cleared_tables: dict[str, PivotTable] = {}
    # Iterate to a fixed point: a pivot table may summarize another, or formulas that read one.
    while True:
        stale_tables = _find_stale_tables(document, assigned_areas)
        tables = [table for table in stale_tables if table.part_name not in cleared_tables]
        if not tables:
            break
        document = _clear_pivot_tables(document, tables)
        cleared_tables |= {table.part_name: table for table in tables}
    warnings = save_document(document, path, new_sheets=new_sheets, entered_areas=assigned_areas)
    if cleared_tables:
        locations = ", ".join(
            str(table.result_areas[0]) for table in cleared_tables.values() if table.result_areas
        )
        warnings.append(
            f"The data changed under the pivot table at {locations}. Its cells, and any formulas "
            "that read them, are empty until Excel refreshes them on opening the file."
        )
    return tuple(warnings)


def check_pivot_tables(document: Document, calculator: Calculator, outputs: Sequence[Area]) -> None:
    """Reject a model whose `outputs` depend on a pivot table of replaced or extended rows."""
    if not _has_pivot_caches(document):
        return
    calculator.calculate()
    model_blocks = calculator.graph.find_precedents(outputs)
    for table in _find_stale_tables(replace(document, workbook=calculator.workbook), []):
        if dependents := model_blocks & calculator.graph.find_dependents(table.result_areas):
            raise SheetmlError(
                f"{min(block.area for block in dependents)} depends on the pivot table "
                f"{table.name} at {table.result_areas[0]}, which only Excel can refresh from the "
                "new data. Summarize the rows with formulas such as SUMIFS instead, or paste them "
                "in Excel and refresh."
            )


def _has_pivot_caches(document: Document) -> bool:
    package = document.package
    return bool(package.find_related_parts(document.workbook_part_name, "pivotCacheDefinition"))


def _find_stale_tables(document: Document, assigned_areas: Sequence[Area]) -> list[PivotTable]:
    try:
        if not _has_pivot_caches(document):
            return []
        workbook_part = WorkbookPart(document.package, document.workbook_part_name)
        caches = find_stale_caches(workbook_part, DataChanges(document, assigned_areas))
    except CorruptFileError as error:
        raise build_corrupt_file_error(document.path, error) from None
    return [table for cache in caches for table in cache.tables]


def _clear_pivot_tables(document: Document, tables: list[PivotTable]) -> Document:
    """Return a copy in which the cells of `tables` are blank, and their dependents unknown."""
    workbook = document.workbook.copy()
    areas = [area for table in tables for area in table.result_areas]
    calculator = Calculator(document.workbook.copy())
    # Only calculating finds the cells that INDIRECT and OFFSET read.
    calculator.calculate()
    for area in areas:
        workbook.sheets[area.sheet].cells.clear(area)
    for block in calculator.graph.find_dependents(areas):
        kinds = np.full(block.area.shape, Kind.UNKNOWN, np.uint8)
        unknown = Values(np.full(block.area.shape, np.nan), kinds)
        workbook.sheets[block.area.sheet].cells.write(block.area, unknown)
    return replace(document, workbook=workbook)
