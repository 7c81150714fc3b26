"""Update tables, drawings, charts, notes and pivot tables after the data changed."""

from copy import deepcopy

import numpy as np

from sheetml.formula.reference_updates import update_filled_formula, update_references
from sheetml.grid import Splice, Workbook
from sheetml.xlsx.archive import ZipMember
from sheetml.xlsx.package import Package, get_relationships_part
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.writer.package_editor import edit_part, remove_relationships
from sheetml.xlsx.writer.splices.drawings import update_notes, update_shapes, update_vml
from sheetml.xlsx.writer.splices.sheet_ranges import update_address_attributes, update_filter_ranges
from sheetml.xlsx.writer.stale_data.chart_caches import update_chart, update_linked_text
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.writer.stale_data.filters import clear_filters
from sheetml.xlsx.writer.stale_data.images import blank_linked_pictures
from sheetml.xlsx.xml_parsing import Element, decode_xstring, encode_xstring


def update_related_parts(
    workbook_part: WorkbookPart, changes: DataChanges, skipped_sheets: set[str]
) -> None:
    """Apply `changes` to all parts but the worksheets. An unchanged part keeps its bytes."""
    package = workbook_part.package
    for sheet, tab in workbook_part.tabs.items():
        if tab and sheet not in skipped_sheets:
            _update_sheet_descendants(package, tab.part, sheet, changes)
    for kind in ("pivotCacheDefinition", "connections"):
        for part in package.find_related_parts(workbook_part.part_name, kind):
            with edit_part(package, part) as root:
                for splice in changes.splices:
                    update_address_attributes(root, "", splice)
                    for parameter in root.iterfind(".//{*}parameter[@cell]"):
                        parameter.set("cell", update_references(parameter.get("cell", ""), splice))


def _update_sheet_descendants(
    package: Package, sheet_part: str, sheet: str, changes: DataChanges
) -> None:
    """Update the parts reachable from `sheet_part`, also through drawings, charts and tables."""
    visited, stack = {sheet_part}, [sheet_part]
    while stack:
        parent = stack.pop()
        for relationship_id, kind, part in package.list_relationships(parent):
            if kind in _UPDATED_KINDS and part in package and part not in visited:
                visited.add(part)
                stack.append(part)
                is_still_needed = _update_part(package, part, kind, sheet, changes)
                if not is_still_needed:
                    remove_relationships(package, parent, [relationship_id])
        _update_hyperlink_targets(package, parent, sheet, changes)


def _update_part(package: Package, part: str, kind: str, sheet: str, changes: DataChanges) -> bool:
    """Update `part`, whose relationship has `kind`, and return whether it is still needed."""
    if kind == "vmlDrawing":
        old_vml = package.read_bytes(part)
        new_vml = update_vml(old_vml, sheet, changes)
        if new_vml != old_vml:
            package[part] = ZipMember.from_bytes(new_vml)
    else:
        with edit_part(package, part) as root:
            if kind in _NOTE_KINDS:
                return update_notes(root, sheet, changes)
            if kind in _CHART_KINDS:
                update_chart(root, changes)
                return True
            for splice in changes.splices:
                _SPLICE_HANDLERS[kind](root, sheet, splice)
            if kind == "table":
                _update_table_column_names(root, changes.workbook)
            clear_filters(root, sheet, changes)
            update_linked_text(root, sheet, changes)
    if kind in ("drawing", "vmlDrawing"):
        blank_linked_pictures(package, part, sheet, changes)
    return True


def _update_hyperlink_targets(
    package: Package, source: str, sheet: str, changes: DataChanges
) -> None:
    """Update shapes' hyperlinks to cells, which are relationships with targets like `#Sheet!A1`."""
    part = get_relationships_part(source)
    if part not in package:
        return
    with edit_part(package, part) as root:
        for relationship in root:
            for splice in changes.splices:
                target = relationship.get("Target", "")
                if target.startswith("#"):
                    relationship.set("Target", "#" + update_references(target[1:], splice, sheet))


def _update_sheet_filters(root: Element, sheet: str, splice: Splice) -> None:
    if splice.zone.sheet == sheet:
        update_filter_ranges(root, splice)


def _update_table(root: Element, sheet: str, splice: Splice) -> None:
    """Update a table's range, column formulas and list of columns."""
    old_area = parse_ref(sheet, root.get("ref", ""))
    new_area = splice.map_area(old_area) or old_area
    body_top = old_area.top + int(root.get("headerRowCount") != "0")
    for columns in root.iterfind("{*}tableColumns"):
        for column_index, column in enumerate(columns, old_area.left):
            body = old_area._replace(top=body_top, left=column_index, right=column_index)
            totals_cell = body._replace(top=old_area.bottom)
            for tag, area in (("calculatedColumnFormula", body), ("totalsRowFormula", totals_cell)):
                formulas = column.findall(f"{{*}}{tag}")
                for formula, mapped_area in zip(formulas, splice.map_coverage(area), strict=False):
                    formula.text = update_filled_formula(
                        formula.text or "", splice, area, mapped_area.first_cell
                    )
        if new_area.shape[1] != old_area.shape[1]:
            new_columns = np.arange(new_area.left, new_area.right + 1)
            source_offsets = splice.get_source_indices(new_columns) - old_area.left
            columns[:] = [deepcopy(columns[offset]) for offset in source_offsets.tolist()]
            columns.set("count", str(len(columns)))
            # The copies must not share identifiers.
            for column_id, column in enumerate(columns, 1):
                column.set("id", str(column_id))
                for name in [name for name in map(str, column.attrib) if name.endswith("}uid")]:
                    del column.attrib[name]
    if new_area != old_area:
        root.set("ref", new_area.address)
        update_filter_ranges(root, splice)


def _update_table_column_names(root: Element, workbook: Workbook) -> None:
    table = workbook.tables[decode_xstring(root.get("displayName") or root.get("name", "")).lower()]
    for column, name in zip(root.iterfind("{*}tableColumns/*"), table.columns, strict=False):
        if decode_xstring(column.get("name", "")) != name:
            column.set("name", encode_xstring(name))


def _update_pivot_table_location(root: Element, sheet: str, splice: Splice) -> None:
    for location in root.iterfind("{*}location"):
        old_area = parse_ref(sheet, location.get("ref", ""))
        new_area = splice.map_area(old_area)
        if new_area and new_area != old_area and new_area.shape == old_area.shape:
            location.set("ref", new_area.address)


# By the kind of the part's relationship.
_SPLICE_HANDLERS = {
    "drawing": update_shapes,
    "chartUserShapes": update_shapes,
    "ctrlProp": update_shapes,
    "table": _update_table,
    "tableSingleCells": update_address_attributes,
    "queryTable": _update_sheet_filters,
    "namedSheetView": _update_sheet_filters,
    "pivotTable": _update_pivot_table_location,
}
_NOTE_KINDS = ("comments", "threadedComment")
_CHART_KINDS = ("chart", "chartEx")
_UPDATED_KINDS = {*_SPLICE_HANDLERS, *_NOTE_KINDS, *_CHART_KINDS, "vmlDrawing"}
