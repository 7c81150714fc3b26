"""Distinguish the sheets that sheetml generated from the user's, even after another program's save.

A hidden defined name, the pointer, refers to each sheet. It follows a sheet that is renamed, but
not one that is copied. The signature line on the sheet gives its format version and the checksums
of the cells that were written.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from sheetml.audit.provenance.record_format import FORMAT_VERSIONS
from sheetml.audit.provenance.sheet_labels import SheetRole
from sheetml.audit.provenance.sheet_signature import SheetSignature, compute_signature
from sheetml.engine import parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, DefinedName, Sheet, Workbook
from sheetml.xlsx.package import Package
from sheetml.xlsx.reader.document import Document, build_corrupt_file_error
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.xml_parsing import CorruptFileError

SIGNATURE_ROW = 2
_SIGNATURE_PREFIX = "Written by sheetml ("
_SIGNATURE_PATTERN = re.compile(
    re.escape(_SIGNATURE_PREFIX) + r"(?P<role>\w+) sheet, format (?P<version>\d+)"
    r"(?:, (?P<cells>\d+) cells)?(?:, text (?P<text>\d+))?(?:, numbers (?P<numbers>\d+))?"
    r"(?P<suffix>.*)",
    re.DOTALL,
)
_SIGNATURE_SUFFIXES = {
    SheetRole.FIT: "). A refit renews it, and keeps the history and your notes at the end.",
    SheetRole.AUDIT: "). A refit renews it.",
}
# The signature line is searched for, as the user may have inserted a few rows or columns.
_MAX_SIGNATURE_ROW = 20
_MAX_SIGNATURE_COLUMN = 5
# Worksheet elements that hold a user's content, and that sheetml does not write.
_USER_ELEMENTS = ("{*}hyperlink", "{*}dataValidation", "{*}conditionalFormatting")


def format_signature_line(role: SheetRole, format_version: int, signature: SheetSignature) -> str:
    return (
        f"{_SIGNATURE_PREFIX}{role} sheet, format {format_version}, "
        f"{signature.cell_count} cells, text {signature.text_checksum}, "
        f"numbers {signature.number_checksum}{_SIGNATURE_SUFFIXES[role]}"
    )


def _format_pointer_name(role: SheetRole) -> str:
    return f"sheetml_{role.lower()}"


def create_pointer_name(role: SheetRole, sheet_name: str) -> DefinedName:
    """Create the hidden defined name that marks `sheet_name` as the latest sheet of `role`."""
    reference = Cell(sheet_name, 1, 1).area.absolute_reference
    return DefinedName(_format_pointer_name(role), reference, is_hidden=True)


@dataclass(frozen=True)
class GeneratedSheet:
    """A Fit or Audit sheet, and what its signature line records."""

    sheet: Sheet
    role: SheetRole
    format_version: int
    signature_cell: Cell
    signature: SheetSignature
    is_signature_edited: bool

    @classmethod
    def from_sheet(cls, sheet: Sheet) -> GeneratedSheet | None:
        """Parse the signature line. Return None if there is none of a supported format version."""
        search_area = Area(sheet.name, 1, 1, _MAX_SIGNATURE_ROW, _MAX_SIGNATURE_COLUMN)
        values = sheet.cells.read(search_area).to_scalars()
        for cell, value in zip(search_area.iter_cells(), values, strict=True):
            match = _SIGNATURE_PATTERN.match(value) if isinstance(value, str) else None
            if not match or match["role"] not in SheetRole:
                continue
            role, format_version = SheetRole(match["role"]), int(match["version"])
            if format_version > FORMAT_VERSIONS[role]:
                continue
            signature = SheetSignature(
                cell_count=int(match["cells"] or 0),
                text_checksum=int(match["text"]) if match["text"] else None,
                number_checksum=int(match["numbers"]) if match["numbers"] else None,
            )
            is_edited = match["suffix"] != _SIGNATURE_SUFFIXES[role]
            return cls(sheet, role, format_version, cell, signature, is_edited)
        return None

    def compute_signature(self, last_row: int) -> SheetSignature:
        """Compute the signature of the current cells, down to `last_row`."""
        excluded_areas = [self.signature_cell.area]
        excluded_areas += [
            formula.area for formula in self.sheet.formulas if formula.area.top <= last_row
        ]
        cells = self.sheet.cells
        for area in excluded_areas:
            cells = cells.with_area_cleared(area)
        return compute_signature(cells, last_row, excluded_count=len(excluded_areas))


def has_attachments(document: Document, sheet_name: str) -> bool:
    """Return whether a sheet has a comment, link, picture or other object that a user added."""
    package = document.package
    try:
        sheet_part = WorkbookPart(package, document.workbook_part_name).worksheet_parts[sheet_name]
        root = document.sheet_sources[sheet_name].envelope.parse_root()
        if next(root.iter(*_USER_ELEMENTS), None) is not None:
            return True
        return not all(
            relationship.kind == "drawing" and _is_generated_drawing(package, relationship.part)
            for relationship in package.list_relationships(sheet_part)
            if relationship.kind != "printerSettings"
        )
    except CorruptFileError as error:
        raise build_corrupt_file_error(document.path, error) from None


def _is_generated_drawing(package: Package, drawing_part: str) -> bool:
    chart_parts = package.find_related_parts(drawing_part, "chart")
    has_only_charts = len(package.read_xml(drawing_part)) == len(chart_parts)
    return has_only_charts and all(is_generated_chart(package, chart) for chart in chart_parts)


def is_generated_chart(package: Package, chart_part: str) -> bool:
    """Return whether a chart has only literal values and no cell reference, as sheetml's do."""
    formulas = package.read_xml(chart_part).iter("{*}f")
    return not any("!" in (formula.text or "") for formula in formulas)


def find_generated_sheets(workbook: Workbook) -> list[GeneratedSheet]:
    """Find every Fit and Audit sheet, including those of earlier fits and the user's copies."""
    return list(filter(None, map(GeneratedSheet.from_sheet, workbook.sheets.values())))


def find_latest_sheet(workbook: Workbook, role: SheetRole) -> GeneratedSheet | None:
    """Find the sheet of `role` that the latest fit wrote: by its pointer, or else by its name."""
    # Some programs drop hidden names, and then only a sheet that was not renamed can be found.
    sheet_names = [name for name in workbook.sheets if re.fullmatch(rf"{role}( \d+)?", name)]
    if pointer := workbook.find_name(_format_pointer_name(role), None):
        # The pointer is #REF! if the user has deleted its sheet.
        with suppress(SheetmlError):
            sheet_names.append(parse_areas(workbook, pointer.text, workbook.active_sheet)[0].sheet)
    for name in reversed(sheet_names):
        generated = GeneratedSheet.from_sheet(workbook.sheets[name])
        if generated and generated.role == role:
            return generated
    return None


def choose_unused_sheet_name(base_name: str, existing_names: list[str]) -> str:
    """Return `base_name`, with the lowest suffix from " 2" on if it is among `existing_names`."""
    lowercase_names = {name.lower() for name in existing_names}
    candidates = (str(base_name) if number == 1 else f"{base_name} {number}" for number in count(1))
    return next(name for name in candidates if name.lower() not in lowercase_names)


def find_report_sheet_names(workbook: Workbook) -> set[str]:
    """Find the latest Fit and Audit sheets, which are not part of the user's model."""
    latest_sheets = (find_latest_sheet(workbook, role) for role in SheetRole)
    return {generated.sheet.name for generated in latest_sheets if generated}
