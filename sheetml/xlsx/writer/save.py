"""Save a workbook by patching a copy of the package that it was read from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sheetml.errors import SheetmlError
from sheetml.files.atomic import write_atomically
from sheetml.grid import Area, DefinedName, quote_sheet_name
from sheetml.xlsx.archive import write_archive
from sheetml.xlsx.package import PACKAGE_ROOT, Package
from sheetml.xlsx.reader.document import Document, build_corrupt_file_error
from sheetml.xlsx.reader.workbook_part import NameKey, WorkbookPart
from sheetml.xlsx.writer.cell_changes import CellChanges
from sheetml.xlsx.writer.new_sheets.serializer import serialize_new_sheet
from sheetml.xlsx.writer.new_sheets.specification import NewSheet
from sheetml.xlsx.writer.new_sheets.styles import StyleSheet
from sheetml.xlsx.writer.shared_strings import erase_unused_shared_strings, overwrites_shared_string
from sheetml.xlsx.writer.sheet_removal import remove_tabs
from sheetml.xlsx.writer.sheet_rewrite import rewrite_sheets
from sheetml.xlsx.writer.splices.related_parts import update_related_parts
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.writer.stale_data.pivot_tables import find_stale_caches, purge_cache
from sheetml.xlsx.writer.stale_data.purge import check_data_model, purge_package
from sheetml.xlsx.writer.value_patch import patch_values
from sheetml.xlsx.xml_parsing import CorruptFileError


def save_document(
    document: Document,
    path: Path,
    *,
    new_sheets: Sequence[NewSheet] = (),
    entered_areas: Sequence[Area] = (),
) -> list[str]:
    """Write `document` to `path` atomically, and return warnings about content that was removed.

    Each of `new_sheets` replaces the sheet with its name, or else is appended. A sheet of the file
    that the workbook no longer has is removed. `entered_areas` are those in which the user set
    values.
    """
    package = document.package.copy()
    try:
        check_suffix(document, path)
        warnings = _update_package(package, document, new_sheets, entered_areas)
        warnings += _remove_signatures(package, document)
    except CorruptFileError as error:
        raise build_corrupt_file_error(document.path, error) from None
    write_atomically(path, lambda file: write_archive(file, package.members))
    return warnings


def _update_package(
    package: Package,
    document: Document,
    new_sheets: Sequence[NewSheet],
    entered_areas: Sequence[Area],
) -> list[str]:
    """Apply all changes of `document.workbook` to `package`, and return the warnings."""
    workbook_part = WorkbookPart(package, document.workbook_part_name)
    defined_names = dict(document.workbook.names)
    new_sheet_names = {sheet.name for sheet in new_sheets}
    changes = DataChanges(document, entered_areas)

    deleted_sheets = changes.deleted_sheets - new_sheet_names
    if deleted_sheets:
        for slicer_name in remove_tabs(workbook_part, deleted_sheets):
            defined_names.pop((None, slicer_name), None)
        workbook_part = WorkbookPart(package, document.workbook_part_name)
    if changes.is_data_changed:
        check_data_model(workbook_part, changes)
        for cache in find_stale_caches(workbook_part, changes):
            purge_cache(workbook_part, cache, changes)
        update_related_parts(workbook_part, changes, new_sheet_names)

    rewritten_sheets = rewrite_sheets(document, workbook_part, new_sheet_names, changes)
    has_overwritten_strings = _patch_sheets(
        document, workbook_part, new_sheet_names | rewritten_sheets
    )
    replaced_sheets = new_sheet_names & document.sheet_sources.keys()
    if has_overwritten_strings or rewritten_sheets or deleted_sheets or replaced_sheets:
        erase_unused_shared_strings(document, workbook_part, new_sheet_names)
    if new_sheets:
        _add_sheets(workbook_part, new_sheets, defined_names)

    warnings = purge_package(document, workbook_part, changes) if changes.is_data_changed else []
    workbook_part.set_defined_names(defined_names)
    workbook_part.write_changes()
    return warnings


def _remove_signatures(package: Package, document: Document) -> list[str]:
    """Remove the digital signatures of a changed package, which Excel would report as invalid.

    A VBA project's signature covers only that project, which is copied unchanged.
    """
    origins = package.find_related_parts(PACKAGE_ROOT, "origin")
    is_signed = any(package.find_related_parts(origin, "signature") for origin in origins)
    if not is_signed or package.members == document.package.members:
        return []
    package.remove_related_parts(PACKAGE_ROOT, "origin")
    return [
        f"The digital signature of {document.path.name} does not hold for the changed workbook, "
        "and was removed from it. Sign it again in Excel."
    ]


def check_suffix(document: Document, path: Path) -> None:
    """Reject a `path` whose suffix does not match the content type, as Excel would."""
    content_type = document.package.get_content_type(document.workbook_part_name)
    suffix = ".xlt" if "template" in content_type else ".xls"
    suffix += "m" if "macroEnabled" in content_type else "x"
    if path.suffix.lower() != suffix:
        raise SheetmlError(
            f"Excel would not open this workbook as {path.name}.", f"Name it {path.stem}{suffix}."
        )


def _patch_sheets(
    document: Document, workbook_part: WorkbookPart, regenerated_sheets: set[str]
) -> bool:
    """Patch the values of all but `regenerated_sheets`.

    Returns whether any shared string was overwritten.
    """
    package, sheets = workbook_part.package, dict(document.workbook.sheets)
    for name in sheets.keys() & document.sheet_sources.keys():
        sheet = sheets[name]
        resized_spills = document.sheet_sources[name].find_resized_spills(sheet)
        # The cells that a dynamic array no longer fills are written as if they had been cleared.
        vacated_areas = [
            area
            for old_area, new_area in resized_spills.items()
            for area in old_area.subtract(new_area)
        ]
        sheets[name] = replace(sheet, overwritten_areas=sheet.overwritten_areas + vacated_areas)

    has_overwritten_strings = False
    for name, part in workbook_part.worksheet_parts.items():
        if name in regenerated_sheets:
            continue
        changes = CellChanges.from_sheet(sheets[name])
        if not len(changes.keys):
            continue
        sheet, source = sheets[name], document.sheet_sources[name]
        changes.check_table_headers(sheet, document.workbook.tables.values())
        package[part] = patch_values(sheet, source, changes)
        has_overwritten_strings |= overwrites_shared_string(changes, source)
        if changes.has_unknown:
            workbook_part.request_full_calculation()

    # Excel rebuilds a missing calculation chain, but reports corruption if the chain lists a cell
    # that has no formula.
    has_overwritten_formulas = any(sheet.overwritten_areas for sheet in sheets.values())
    if has_overwritten_formulas or regenerated_sheets & workbook_part.worksheet_parts.keys():
        package.remove_related_parts(workbook_part.part_name, "calcChain")
    return has_overwritten_strings


def _add_sheets(
    workbook_part: WorkbookPart,
    new_sheets: Sequence[NewSheet],
    defined_names: dict[NameKey, DefinedName],
) -> None:
    package = workbook_part.package
    style_sheet = StyleSheet(package, workbook_part.part_name)
    for sheet in new_sheets:
        part = workbook_part.worksheet_parts.get(sheet.name) or workbook_part.add_tab(sheet.name)
        package.remove_related_parts(part)
        package[part] = serialize_new_sheet(sheet, package, part, style_sheet)
        _set_built_in_names(sheet, defined_names)
    package.write_xml(style_sheet.part_name, style_sheet.root)


def _set_built_in_names(sheet: NewSheet, defined_names: dict[NameKey, DefinedName]) -> None:
    """Define or delete the names in which Excel keeps a sheet's filter range and print titles."""
    filter_range = sheet.autofilter.absolute_reference if sheet.autofilter else ""
    print_titles = ""
    if sheet.header_row:
        print_titles = f"{quote_sheet_name(sheet.name)}!${sheet.header_row}:${sheet.header_row}"
    for name in (
        DefinedName("_xlnm._FilterDatabase", filter_range, sheet.name, is_hidden=True),
        DefinedName("_xlnm.Print_Titles", print_titles, sheet.name),
    ):
        key = sheet.name, name.name.lower()
        defined_names.pop(key, None)
        if name.text:
            defined_names[key] = name
