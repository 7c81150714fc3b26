"""Redact the copies of replaced data from the Fit and Audit sheets that a file keeps.

The user's notes, the history, and all that `verify` reads are preserved.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sheetml.audit.cell_references import extend_to_sheet_edges, subtract_areas
from sheetml.audit.provenance.generated_sheets import (
    GeneratedSheet,
    format_signature_line,
    is_generated_chart,
)
from sheetml.audit.provenance.record_format import (
    ASSIGNMENTS_LABEL,
    CALCULATED_LABEL,
    CELL_HEADER,
    CHECKSUM_HEADER,
    COEFFICIENTS_TITLE,
    EQUATION_TITLE,
    ESTIMATE_HEADER,
    FINAL_HEADER,
    FINAL_OBJECTIVE_LABEL,
    FIT_TITLE_PREFIX,
    INFLUENCE_TITLE,
    NAME_HEADER,
    OPTIONS_JSON_LABEL,
    OPTIONS_LABEL,
    RANGE_HEADER,
    RECORD_TITLE,
    RESULT_TITLE,
    START_HEADER,
    START_OBJECTIVE_LABEL,
    STATUS_LABEL,
    STATUS_LABELS,
    VARIABLES_TITLE,
)
from sheetml.audit.provenance.sheet_index import SheetIndex
from sheetml.audit.provenance.sheet_labels import (
    AUDIT_HEADERS,
    CHARTS_TITLE,
    DFBETA_HEADER_PREFIX,
    FINDINGS_TITLE,
    FIT_TIME_LABEL,
    OBSERVED_HEADER,
    PREDICTED_HEADER,
    SHARE_HEADER,
    SNAPSHOT_NOTICE,
    SOURCE_COLUMN_HEADER,
    SOURCE_HEADERS,
    TERM_HEADER,
    WARNINGS_TITLE,
    SheetRole,
)
from sheetml.audit.provenance.sheet_signature import list_texts
from sheetml.audit.provenance.user_edits import is_edited
from sheetml.engine import Calculator
from sheetml.functions.results import select_values
from sheetml.grid import Area, Cell, Kind, Scalar, Values
from sheetml.optimize import read_saved_problems
from sheetml.reports.quoted_text import collect_texts, find_exclusive_texts, replace_quotations
from sheetml.xlsx import Document
from sheetml.xlsx.package import Package, get_relationship_id
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.writer.package_editor import edit_part, remove_relationships

_NOTICE = "Removed, as data were replaced after this fit."
_PLACEHOLDER = "(removed)"
# The sections of the Fit sheet that describe single rows, and how many columns to clear in each.
_ROW_SECTION_WIDTHS = {
    EQUATION_TITLE: 1,
    INFLUENCE_TITLE: 3,
    FINDINGS_TITLE: 2,
    WARNINGS_TITLE: 1,
    CHARTS_TITLE: 0,
}
# The audit columns in which sheetml may write text.
_TEXT_HEADERS = (OBSERVED_HEADER, PREDICTED_HEADER, SOURCE_COLUMN_HEADER)
_DFBETA_HEADER = re.compile(re.escape(DFBETA_HEADER_PREFIX) + r"[A-Z]+\d+( .*)?")
_ASSIGNED_ADDRESS = re.compile(r"!([A-Z]+\d+(?::[A-Z]+\d+)?) = ")
_QUALIFIED_ADDRESS = re.compile(r"(\S+|'.*')![A-Z]+\d+(:[A-Z]+\d+)?")
# The sheets are read back by these labels, so they stay even if the user's data had the same text.
_RESERVED_LABELS = frozenset(
    [
        *(RESULT_TITLE, EQUATION_TITLE, COEFFICIENTS_TITLE, VARIABLES_TITLE, RECORD_TITLE),
        *(CALCULATED_LABEL, ESTIMATE_HEADER),
        *(STATUS_LABEL, STATUS_LABELS["optimal"], STATUS_LABELS["best_found"]),
        *(START_OBJECTIVE_LABEL, FINAL_OBJECTIVE_LABEL, OPTIONS_LABEL, OPTIONS_JSON_LABEL),
        *(CELL_HEADER, NAME_HEADER, START_HEADER, FINAL_HEADER, RANGE_HEADER, CHECKSUM_HEADER),
        *(TERM_HEADER, SHARE_HEADER, *SOURCE_HEADERS),
    ]
)
# The number of data rows to assume if no Audit sheet gives it.
_DEFAULT_ROW_COUNT = 4

_Change = tuple[Area, Values]


@dataclass
class ReplacedContent:
    """The content of a workbook's file that has been replaced since the file was read.

    `assigned_areas` are the areas that the user set. `has_new_rows` is true if a whole table was
    replaced. In `replaced_constant_areas`, formulas have replaced constants.
    """

    document: Document
    calculator: Calculator
    generated_sheets: list[GeneratedSheet]
    assigned_areas: Collection[Area]
    has_new_rows: bool
    replaced_constant_areas: Collection[Area]

    @cached_property
    def areas(self) -> list[Area]:
        """The assigned areas in which a value of the file is overwritten, except variable cells."""
        edited_areas = (*self.assigned_areas, *self.replaced_constant_areas)
        areas = [area for area in edited_areas if area.sheet in self._data_sheet_names]
        if not areas:
            return []
        for problem in read_saved_problems(self.document.workbook):
            areas = subtract_areas(areas, problem.areas)
        return list(filter(self._has_overwritten_value, areas))

    def _has_overwritten_value(self, area: Area) -> bool:
        if any(map(area.intersect, self.replaced_constant_areas)):
            return True
        workbook = self.document.workbook
        saved_values = workbook.sheets[area.sheet].saved_cells.read(area)
        is_changed = saved_values.find_differences(workbook.read(area))
        return bool((is_changed & (saved_values.dense_kinds != Kind.BLANK)).any())

    @property
    def is_empty(self) -> bool:
        return not (self.has_new_rows or self.areas)

    @cached_property
    def _data_sheet_names(self) -> set[str]:
        generated_names = {generated.sheet.name for generated in self.generated_sheets}
        return self.document.workbook.sheets.keys() - generated_names

    @cached_property
    def texts(self) -> set[str]:
        """The texts of the file that no cell holds any more, and the labels derived from them."""
        names, document = self._data_sheet_names, self.document
        current_texts = collect_texts(document.workbook.sheets[name].cells for name in names)
        saved_texts = collect_texts(
            source.saved_cells for name, source in document.sheet_sources.items() if name in names
        )
        return find_exclusive_texts(saved_texts, current_texts)

    @cached_property
    def affects_rows(self) -> bool:
        """Whether data rows were replaced, and not only settings or labels."""
        if self.has_new_rows:
            return True
        # The row count and `is_horizontal` of each audited table.
        layouts: set[tuple[int, bool]] = set()
        for index in map(SheetIndex, self.generated_sheets):
            if index.generated.role == SheetRole.AUDIT and (table := index.find_audit_table()):
                first_column = index.read(next(iter(table.columns.values())))
                if not self.texts.isdisjoint(list_texts(first_column)):
                    return True
                if row_count := int(np.count_nonzero(first_column.dense_kinds != Kind.BLANK)):
                    layouts.add((row_count, SOURCE_COLUMN_HEADER in table.columns))
        layouts = layouts or {(_DEFAULT_ROW_COUNT, False), (_DEFAULT_ROW_COUNT, True)}
        return any(self._overlaps_table(*layout) for layout in layouts)

    def _overlaps_table(self, row_count: int, is_horizontal: bool) -> bool:
        """Return whether `areas` intersect a data table of about `row_count` records.

        A table has the rows of a range that a formula reads and that is at least half that long.
        It includes the other columns with as many values in those rows, such as ids.
        """
        min_length, axis = max(2, row_count // 2), int(is_horizontal)
        long_ranges = {
            area
            for block in self.calculator.graph.blocks
            for area in block.precedents
            if area.shape[axis] >= min_length
        }
        if any(area.intersect(long_range) for long_range in long_ranges for area in self.areas):
            return True
        cross_axis = not is_horizontal
        for band in {extend_to_sheet_edges(area, cross_axis) for area in long_ranges}:
            saved_cells = self.document.workbook.sheets[band.sheet].saved_cells
            used_range = Area(band.sheet, 1, 1, saved_cells.last_row, saved_cells.last_column)
            for replaced in filter(None, map(band.intersect, self.areas)):
                # A formula also clears the saved values, which are counted below.
                is_formula = any(map(replaced.intersect, self.replaced_constant_areas))
                if is_formula and replaced.shape[axis] >= min_length:
                    return True
                columns = band.with_span(cross_axis, *replaced.get_span(cross_axis))
                if used_columns := columns.intersect(used_range):
                    is_filled = saved_cells.read(used_columns).dense_kinds != Kind.BLANK
                    if is_filled.sum(axis).max() >= min_length:
                        return True
        return False


def redact_sheets(replaced: ReplacedContent, skipped_names: Collection[str]) -> Document:
    """Redact the generated sheets in place, except those in `skipped_names`.

    Return a copy of the document without their charts. A sheet that the user had not edited gets
    a new signature, so that a refit still replaces it.
    """
    document, calculator = replaced.document, replaced.calculator
    package, affects_rows = document.package.copy(), replaced.affects_rows
    for generated in replaced.generated_sheets:
        if generated.sheet.name in skipped_names:
            continue
        index = SheetIndex(generated)
        was_edited = is_edited(index, document.workbook)
        changes: list[_Change] = []
        if affects_rows and generated.role == SheetRole.AUDIT:
            # The row numbers identify the rows that the user's remarks were about.
            changes += _clear_audit_rows(index, keep_row_numbers=was_edited)
        elif affects_rows:
            changes += _clear_row_sections(index)
            _remove_charts(package, document.workbook_part_name, generated.sheet.name)
        changes += _clear_assignments(index, replaced)
        _apply_changes(calculator, changes)
        _apply_changes(calculator, list(_redact_quotations(index, replaced.texts)))
        signature = generated.compute_signature(index.last_generated_row)
        if not was_edited and not generated.signature.matches(signature):
            text = format_signature_line(generated.role, generated.format_version, signature)
            calculator.set_values([_fill_area(generated.signature_cell.area, text)])
    calculator.calculate()
    return replace(document, package=package)


def _fill_area(area: Area, value: Scalar) -> _Change:
    return area, Values.full(area.shape, value)


def _apply_changes(calculator: Calculator, changes: list[_Change]) -> None:
    """Apply `changes` to the cells without formulas. A formula is the user's."""
    for area, values in changes:
        formula_areas = (block.area for block in calculator.graph.find_blocks_in(area))
        pieces = subtract_areas([area], formula_areas)
        calculator.set_values((piece, values[piece.get_slices_in(area)]) for piece in pieces)


def _clear_audit_rows(index: SheetIndex, keep_row_numbers: bool) -> Iterator[_Change]:
    table = index.find_audit_table()
    if table is None:
        return
    generated_areas = [
        area
        for header, area in table.columns.items()
        if header in AUDIT_HEADERS or _DFBETA_HEADER.fullmatch(header)
    ]
    is_data_row = np.any(
        [index.read(area).dense_kinds == Kind.NUMBER for area in generated_areas], axis=0
    )
    source_areas = (table.columns[header] for header in SOURCE_HEADERS if header in table.columns)
    first_generated_column = next(source_areas, generated_areas[0]).left
    for header, area in table.columns.items():
        # Only the ids are left of the columns with known headers. Any other column is the user's.
        is_id = area.left < first_generated_column
        is_generated = is_id or area in generated_areas
        if not is_generated or (keep_row_numbers and header in SOURCE_HEADERS):
            continue
        values, is_cleared = index.read(area), is_data_row
        if not is_id and header not in _TEXT_HEADERS:
            # Text in a column of numbers is the user's.
            is_cleared = is_data_row & (values.dense_kinds != Kind.TEXT)
        yield area, select_values(is_cleared, Values.full(area.shape, None), values)
    if cell := index.find_fact(FIT_TIME_LABEL):
        text = str(index.read(cell.area).item())
        yield _fill_area(cell.area, text.replace(SNAPSHOT_NOTICE, _NOTICE))


def _clear_row_sections(index: SheetIndex) -> Iterator[_Change]:
    """Clear the sections of a Fit sheet that name rows, or may quote their values."""
    name, column = index.sheet.name, index.label_column
    for title, width in _ROW_SECTION_WIDTHS.items():
        if rows := index.find_section(title):
            yield _fill_area(Cell(name, rows.start - 1, column).area, f"{title}. {_NOTICE}")
            if width:
                yield _fill_area(Area(name, rows.start, column, rows[-1], column + width - 1), None)


def _clear_assignments(index: SheetIndex, replaced: ReplacedContent) -> Iterator[_Change]:
    """Clear the record of the values that were set before the fit, if any has been replaced."""
    cell = index.find_fact(ASSIGNMENTS_LABEL, RECORD_TITLE)
    if cell is None:
        return
    addresses = _ASSIGNED_ADDRESS.findall(str(index.read(cell.area).item()))
    if replaced.has_new_rows or any(
        area.intersect(parse_ref(area.sheet, address))
        for area in replaced.areas
        for address in addresses
    ):
        yield _fill_area(cell.area, _NOTICE)


def _redact_quotations(index: SheetIndex, texts: set[str]) -> Iterator[_Change]:
    """Replace `texts` where the generated cells quote them: in labels, classes and messages."""
    if not texts:
        return
    sheet, signature_cell = index.sheet, index.generated.signature_cell
    last_row = index.last_generated_row
    if index.generated.role == SheetRole.AUDIT and (table := index.find_audit_table()):
        last_row = table.header_row
    # The signature line is merged across the generated columns.
    merged_areas = (area for area in sheet.merged_areas if area.contains(signature_cell))
    last_column = next((area.right for area in merged_areas), sheet.cells.last_column)
    for column in range(index.label_column, last_column + 1):
        area = Area(sheet.name, signature_cell.row + 1, column, last_row, column)
        values = index.read(area).to_scalars()
        redacted_values = [_redact_value(value, texts) for value in values]
        if redacted_values != values:
            yield area, Values.from_scalars(redacted_values).reshape(*area.shape)


def _redact_value(value: Scalar, texts: set[str]) -> Scalar:
    if not isinstance(value, str) or value in _RESERVED_LABELS or value.endswith(_NOTICE):
        return value
    if value.startswith(FIT_TITLE_PREFIX) or _QUALIFIED_ADDRESS.fullmatch(value):
        return value
    return replace_quotations(value, texts, _PLACEHOLDER)


def _remove_charts(package: Package, workbook_part_name: str, sheet_name: str) -> None:
    """Remove the charts that have literal values. The user's charts of cells are kept."""
    sheet_part = WorkbookPart(package, workbook_part_name).worksheet_parts[sheet_name]
    for drawing_part in package.find_related_parts(sheet_part, "drawing"):
        chart_ids = {
            relationship.id
            for relationship in package.list_relationships(drawing_part)
            if relationship.kind == "chart" and is_generated_chart(package, relationship.part)
        }
        with edit_part(package, drawing_part) as root:
            for anchor in list(root):
                if chart_ids.intersection(map(get_relationship_id, anchor.iter("{*}chart"))):
                    root.remove(anchor)
        remove_relationships(package, drawing_part, chart_ids)
