"""Update shapes, notes and form controls after cells were inserted or deleted."""

import re

from sheetml.formula.reference_updates import update_references
from sheetml.grid import Cell, Splice
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.writer.package_editor import VML_SHAPE, remove_element
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import Element, escape_text, unescape_text

# The attributes by which a shape or control refers to cells.
LINK_ATTRIBUTES = (
    "textlink",
    "fmlaLink",
    "fmlaRange",
    "fmlaTxbx",
    "fmlaGroup",
    "linkedCell",
    "listFillRange",
    "cellRange",
)
# The groups are the start tag, the local name and the text of an element of a VML shape.
_VML_FIELD = re.compile(rb"(<\w+:(Anchor|Row|Column|Fmla\w+)>)([^<]*)")
# A VML anchor lists the four sides, each as a zero-based column or row and a pixel offset.
_ANCHOR_LENGTH = 8
_LEFT, _TOP, _RIGHT, _BOTTOM = range(0, _ANCHOR_LENGTH, 2)


def _compute_shape_shift(corner: Cell, splice: Splice) -> int:
    """Return the number of rows or columns by which a shape with its top left `corner` moves.

    A shape keeps its size, and one beside the resized data stays where it is.
    """
    index, _ = corner.area.get_span(splice.is_horizontal)
    _, zone_end = splice.zone.get_span(splice.is_horizontal)
    return splice.length_change if index > zone_end and splice.is_in_band(corner.area) else 0


def update_shapes(root: Element, sheet: str, splice: Splice) -> None:
    """Update the anchors and linked cells in a drawing, a control, or a worksheet's controls."""
    for element in root.iter():
        for attribute in LINK_ATTRIBUTES:
            if text := element.get(attribute):
                element.set(attribute, update_references(text, splice, sheet=sheet))
    # A shape within a chart is anchored by fractions of the chart, and has no `row` child.
    for top_left in root.iterfind(".//{*}from[{*}row]"):
        row, column = (int(top_left.findtext(tag) or 0) + 1 for tag in ("{*}row", "{*}col"))
        if shift := _compute_shape_shift(Cell(sheet, row, column), splice):
            for corner in (top_left, *top_left.itersiblings("{*}to")):
                for coordinate in corner.iterfind("{*}col" if splice.is_horizontal else "{*}row"):
                    new_index = min(int(coordinate.text or 0) + shift, splice.max_index - 1)
                    coordinate.text = str(new_index)


def update_notes(root: Element, sheet: str, changes: DataChanges) -> bool:
    """Relocate or remove each note and threaded comment, and return whether any remains."""
    notes = list(root.iter("{*}comment", "{*}threadedComment"))
    for note in notes:
        note.set("ref", changes.relocate_annotation(sheet, note.get("ref", "")))
        if not note.get("ref"):
            remove_element(note)
    return any(note.get("ref") for note in notes)


def update_vml(vml: bytes, sheet: str, changes: DataChanges) -> bytes:
    """Update a legacy VML drawing, which holds the boxes of notes and the form controls."""
    return VML_SHAPE.sub(lambda match: _update_vml_shape(match[0], sheet, changes), vml)


def _update_vml_shape(shape: bytes, sheet: str, changes: DataChanges) -> bytes:
    """Return `shape` with a new anchor and formulas, or nothing if its note was removed."""
    fields = {name: text for _, name, text in _VML_FIELD.findall(shape)}
    anchor = [int(number) for number in re.findall(rb"-?\d+", fields.get(b"Anchor", b""))]
    has_anchor = len(anchor) == _ANCHOR_LENGTH
    is_note = all(fields.get(name, b"").strip().isdigit() for name in (b"Row", b"Column"))
    row_shift = column_shift = 0
    if is_note:
        old_cell = Cell(sheet, int(fields[b"Row"]) + 1, int(fields[b"Column"]) + 1)
        new_address = changes.relocate_annotation(sheet, old_cell.address)
        if not new_address:
            return b""
        new_cell = parse_ref(sheet, new_address).first_cell
        fields |= {b"Row": b"%d" % (new_cell.row - 1), b"Column": b"%d" % (new_cell.column - 1)}
        row_shift, column_shift = new_cell.row - old_cell.row, new_cell.column - old_cell.column
    elif has_anchor:
        for splice in changes.splices:
            corner = Cell(sheet, anchor[_TOP] + row_shift + 1, anchor[_LEFT] + column_shift + 1)
            if splice.is_horizontal:
                column_shift += _compute_shape_shift(corner, splice)
            else:
                row_shift += _compute_shape_shift(corner, splice)
    if has_anchor and (row_shift or column_shift):
        shifts = {_LEFT: column_shift, _TOP: row_shift, _RIGHT: column_shift, _BOTTOM: row_shift}
        for side, shift in shifts.items():
            anchor[side] = max(0, anchor[side] + shift)
        fields[b"Anchor"] = b", ".join(b"%d" % number for number in anchor)
    for name in [name for name in fields if name.startswith(b"Fmla")]:
        for splice in changes.splices:
            formula = unescape_text(fields[name].decode(errors="replace"))
            fields[name] = escape_text(update_references(formula, splice, sheet=sheet)).encode()
    return _VML_FIELD.sub(lambda match: match[1] + fields[match[2]], shape)
