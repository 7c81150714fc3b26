"""Regenerate the worksheet parts whose changes cannot be patched in as values."""

from dataclasses import replace

from lxml import etree

from sheetml.grid import CellStorage, Kind, Sheet, Workbook
from sheetml.xlsx.archive import ZipMember, deflate_segment
from sheetml.xlsx.package import Package, get_relationship_id
from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.writer.cell_changes import CellChanges
from sheetml.xlsx.writer.package_editor import get_relationship_targets, remove_relationships
from sheetml.xlsx.writer.row_writer import RowWriter, needs_rewriting
from sheetml.xlsx.writer.sheet_removal import invalidate_formulas
from sheetml.xlsx.writer.splices.drawings import update_shapes
from sheetml.xlsx.writer.splices.sheet_ranges import (
    detach_sheet_copy,
    remove_stale_hyperlinks,
    unhide_columns,
    update_annotations,
    update_sheet_ranges,
)
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.writer.stale_data.filters import clear_filters
from sheetml.xlsx.xml_parsing import Element, get_element_namespace, serialize_xml


def rewrite_sheets(
    document: Document, workbook_part: WorkbookPart, skipped_sheets: set[str], changes: DataChanges
) -> set[str]:
    """Rewrite each sheet whose structure, formulas or envelope changed, and return their names."""
    workbook, package = document.workbook, workbook_part.package
    rewritten_sheets = set()
    for name, sheet in workbook.sheets.items():
        source = document.sheet_sources.get(sheet.source_sheet_name or name)
        if source is None or name in skipped_sheets:
            continue
        has_changed_rows = needs_rewriting(sheet, source)
        if not has_changed_rows and not changes.is_data_changed:
            continue
        root = source.envelope.parse_root()
        original_xml = serialize_xml(root)
        is_copy = bool(sheet.source_sheet_name)
        part = workbook_part.add_tab(name) if is_copy else workbook_part.worksheet_parts[name]
        _update_envelope(root, sheet, package, part, changes)
        if has_changed_rows or serialize_xml(root) != original_xml:
            _check_table_headers(sheet, workbook)
            package[part] = _serialize_worksheet(sheet, source, root)
            if any(Kind.UNKNOWN in column.kinds for column in sheet.cells.columns.values()):
                workbook_part.request_full_calculation()
            rewritten_sheets.add(name)
    return rewritten_sheets


def _update_envelope(
    root: Element, sheet: Sheet, package: Package, part: str, changes: DataChanges
) -> None:
    """Apply `changes` to `root`, which is the worksheet without its rows."""
    if sheet.source_sheet_name:
        detach_sheet_copy(root)
    if changes.deleted_sheets:
        invalidate_formulas(root, changes.deleted_sheets)
    for splice in changes.splices:
        update_sheet_ranges(root, sheet.name, splice)
        update_shapes(root, sheet.name, splice)
    old_hyperlink_ids = _collect_hyperlink_ids(root)
    update_annotations(root, sheet.name, changes)
    remove_stale_hyperlinks(root, sheet.name, get_relationship_targets(package, part), changes)
    remove_relationships(package, part, old_hyperlink_ids - _collect_hyperlink_ids(root))
    clear_filters(root, sheet.name, changes)
    for area in changes.new_columns:
        if area.sheet == sheet.name:
            unhide_columns(root, area.left, area.right)


def _collect_hyperlink_ids(root: Element) -> set[str]:
    return set(map(get_relationship_id, root.iter("{*}hyperlink"))) - {""}


def _check_table_headers(sheet: Sheet, workbook: Workbook) -> None:
    """Run `CellChanges.check_table_headers` without comparing the cells outside the headers."""
    header_cells = CellStorage()
    for table in workbook.tables.values():
        if table.area.sheet == sheet.name:
            header_area = table.area._replace(bottom=table.area.top)
            header_cells.write(header_area, sheet.cells.read(header_area))
    header_changes = CellChanges.from_sheet(replace(sheet, cells=header_cells))
    header_changes.check_table_headers(sheet, workbook.tables.values())


def _serialize_worksheet(sheet: Sheet, source: SheetSource, root: Element) -> ZipMember:
    """Return the whole part: the envelope `root` around the regenerated rows."""
    row_writer = RowWriter(sheet, source, root)
    for dimension in root.iterfind("{*}dimension"):
        dimension.set("ref", row_writer.used_area.address)
    for old_sheet_data in root.findall("{*}sheetData"):
        # The rows are written without a prefix, so they need a default namespace.
        namespaces = {None: get_element_namespace(old_sheet_data)}
        sheet_data = etree.Element(old_sheet_data.tag, nsmap=namespaces)
        sheet_data.append(etree.Comment("rows"))
        root.replace(old_sheet_data, sheet_data)
    head, tail = serialize_xml(root).split(b"<!--rows-->")
    start_tag = head[head.rindex(b"<") :]
    # lxml drops that declaration if the root binds a prefix to the same namespace.
    if start_tag != b"<sheetData>" and b" xmlns=" not in start_tag:
        head = head[:-1] + f' xmlns="{get_element_namespace(root)}">'.encode()
    return ZipMember.from_segments(
        [deflate_segment(head), *row_writer.write_segments(), deflate_segment(tail)]
    )
