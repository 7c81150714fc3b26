"""Serialize a `NewSheet` as a worksheet part."""

from collections.abc import Sequence

import numpy as np
from lxml import etree

from sheetml.array_types import Mask
from sheetml.formula import encode_formula
from sheetml.grid import Area, Cell, Kind, Values, format_column
from sheetml.parallel.threads import map_chunks
from sheetml.xlsx.archive import ZipMember, deflate_segment
from sheetml.xlsx.package import Package
from sheetml.xlsx.scanner.byte_spans import ByteSpans, format_numbers, interleave_spans
from sheetml.xlsx.writer.cell_encoder import (
    ROW_TAG_ENDS,
    TYPE_ATTRIBUTES,
    EncodedCells,
    encode_cells,
)
from sheetml.xlsx.writer.new_sheets.charts import add_charts
from sheetml.xlsx.writer.new_sheets.specification import DataBlock, NewSheet
from sheetml.xlsx.writer.new_sheets.styles import StyleSheet
from sheetml.xlsx.xml_parsing import (
    Element,
    append_child,
    escape_text,
    get_element_namespace,
    serialize_xml,
)

_CELLS_PER_SEGMENT = 65_536
_PAGE_MARGINS_INCHES = {
    "left": 0.6,
    "right": 0.6,
    "top": 0.7,
    "bottom": 0.7,
    "header": 0.3,
    "footer": 0.3,
}
_COLOR_SCALE = {"min": "FFFFF9E5", "max": "FF5B9BD5"}
# The file and sheet names on the left, and the page number and count on the right.
_FOOTER = "&L&F, &A&R&P / &N"


def serialize_new_sheet(
    sheet: NewSheet, package: Package, part: str, style_sheet: StyleSheet
) -> ZipMember:
    """Return the content of `part`. Styles are added to `style_sheet`, charts to `package`."""
    root = _build_envelope(sheet, package, part, get_element_namespace(style_sheet.root))
    head, tail = serialize_xml(root).split(b"<!--cells-->")
    rows, block = _serialize_rows(sheet, style_sheet), sheet.data_block
    block_top = block.top if block else 0
    rows_above = b"".join(xml for row, xml in rows.items() if row < block_top)
    rows_below = b"".join(xml for row, xml in rows.items() if row >= block_top)
    block_segments = []
    if block:
        style_indices = list(map(style_sheet.get_style_index, block.styles))
        block_segments = _serialize_data_block(sheet.name, block, style_indices)
    return ZipMember.from_segments(
        [deflate_segment(head + rows_above), *block_segments, deflate_segment(rows_below + tail)]
    )


def _build_envelope(sheet: NewSheet, package: Package, part: str, namespace: str) -> Element:
    """Build the worksheet element, with a comment as the placeholder for its rows."""
    namespaces = {None: namespace, "r": package.relationships_namespace}
    root = etree.Element(f"{{{namespace}}}worksheet", nsmap=namespaces)
    append_child(append_child(root, "sheetPr"), "pageSetUpPr", fitToPage=1)
    coordinates = [(1, 1), *sheet.cells]
    if block := sheet.data_block:
        coordinates.append((block.top + block.row_count - 1, len(block.columns)))
    last_row, last_column = map(max, zip(*coordinates, strict=True))
    append_child(root, "dimension", ref=Area("", 1, 1, last_row, last_column).address)
    views = append_child(root, "sheetViews")
    view = append_child(
        views, "sheetView", showGridLines=int(sheet.has_gridlines), workbookViewId=0
    )
    if sheet.frozen_row_count:
        append_child(
            view,
            "pane",
            ySplit=sheet.frozen_row_count,
            topLeftCell=Cell("", sheet.frozen_row_count + 1, 1).address,
            activePane="bottomLeft",
            state="frozen",
        )
    append_child(root, "sheetFormatPr", defaultRowHeight=15)
    if sheet.column_widths:
        columns = append_child(root, "cols")
        for column, width in sorted(sheet.column_widths.items()):
            append_child(columns, "col", min=column, max=column, width=f"{width:g}", customWidth=1)
    append_child(root, "sheetData").append(etree.Comment("cells"))
    if sheet.autofilter:
        append_child(root, "autoFilter", ref=sheet.autofilter.address)
    if sheet.merged_areas:
        merge_cells = append_child(root, "mergeCells", count=len(sheet.merged_areas))
        for area in sheet.merged_areas:
            append_child(merge_cells, "mergeCell", ref=area.address)
    if sheet.color_scale:
        _append_color_scale(root, sheet.color_scale)
    append_child(root, "pageMargins", **_PAGE_MARGINS_INCHES)
    orientation = "landscape" if sheet.is_landscape else "portrait"
    append_child(root, "pageSetup", fitToHeight=0, orientation=orientation)
    append_child(append_child(root, "headerFooter"), "oddFooter").text = _FOOTER
    if sheet.charts:
        drawing_id = add_charts(package, part, sheet.charts)
        append_child(root, "drawing").set(f"{{{package.relationships_namespace}}}id", drawing_id)
    return root


def _append_color_scale(root: Element, area: Area) -> None:
    formatting = append_child(root, "conditionalFormatting", sqref=area.address)
    rule = append_child(formatting, "cfRule", type="colorScale", priority=1)
    scale = append_child(rule, "colorScale")
    for threshold in _COLOR_SCALE:
        append_child(scale, "cfvo", type=threshold)
    for color in _COLOR_SCALE.values():
        append_child(scale, "color", rgb=color)


def _encode_report_cells(values: Values, has_formula: Mask | bool = False) -> EncodedCells:
    """Encode `values` as `encode_cells` does, but leave a number that is not finite blank."""
    is_missing = ~np.isfinite(values.numbers) & (values.dense_kinds == Kind.NUMBER)
    kinds = np.where(is_missing, np.uint8(Kind.BLANK), values.dense_kinds)
    return encode_cells(Values(values.numbers, kinds, values.texts), has_formula)


def _serialize_rows(sheet: NewSheet, style_sheet: StyleSheet) -> dict[int, bytes]:
    """Return the XML of each row outside the data block, in order, by row number."""
    cells = sorted(sheet.cells.items())
    has_formula = np.array([bool(cell.formula) for _, cell in cells], bool)
    values = Values.from_scalars(cell.value for _, cell in cells)
    encoded = _encode_report_cells(values, has_formula)
    type_attributes = TYPE_ATTRIBUTES[encoded.types].to_list()
    value_elements = ByteSpans.join_elementwise(*encoded.content).to_list()
    cells_by_row: dict[int, list[bytes]] = {row: [] for row in sheet.row_heights}
    for ((row, column), cell), type_attribute, value_element in zip(
        cells, type_attributes, value_elements, strict=True
    ):
        formula_element = b""
        if cell.formula:
            text = encode_formula(cell.formula, f"The formula in {Cell(sheet.name, row, column)}")
            formula_element = f"<f>{escape_text(text)}</f>".encode()
        style_index = cell.style_index
        if style_index is None:
            style_index = style_sheet.get_style_index(cell.style)
        letters = format_column(column).encode()
        start_tag = b'<c r="%b%d" s="%d"%b>' % (letters, row, style_index, type_attribute)
        cell_xml = start_tag + formula_element + value_element + b"</c>"
        cells_by_row.setdefault(row, []).append(cell_xml)
    height_attributes = {
        row: b' ht="%g" customHeight="1"' % height for row, height in sheet.row_heights.items()
    }
    return {
        row: b'<row r="%d"%b>%b</row>' % (row, height_attributes.get(row, b""), b"".join(row_cells))
        for row, row_cells in sorted(cells_by_row.items())
    }


def _serialize_data_block(
    sheet_name: str, block: DataBlock, style_indices: Sequence[int]
) -> list[ZipMember]:
    """Return the rows of `block` as compressed segments, for `ZipMember.from_segments`."""
    rows_per_segment = _CELLS_PER_SEGMENT // len(block.columns)

    def serialize_segment(start: int) -> ZipMember:
        stop = min(start + rows_per_segment, block.row_count)
        row_digits = format_numbers(np.arange(start, stop) + block.top)
        row_tag_ends: ByteSpans | bytes = b">"
        if block.is_hidden is not None:
            row_tag_ends = ROW_TAG_ENDS[block.is_hidden[start:stop].astype(np.intp)]
        fields: list[ByteSpans | bytes] = [b'<row r="', row_digits, b'"', row_tag_ends]
        styled_columns = zip(block.columns, style_indices, strict=True)
        for column, (values, style_index) in enumerate(styled_columns, 1):
            types, content = _encode_report_cells(values[start:stop], column in block.formulas)
            fields += [b'<c r="' + format_column(column).encode(), row_digits]
            fields += [b'" s="%d"' % style_index, TYPE_ATTRIBUTES[types] if types.any() else b""]
            fields += [b">", _format_shared_formula(block, column, start, stop), *content, b"</c>"]
        return deflate_segment(interleave_spans(*fields, b"</row>").data)

    starts = range(0, block.row_count, rows_per_segment)
    return map_chunks(serialize_segment, starts, len(starts) > 1, f"Writing {sheet_name}")


def _format_shared_formula(
    block: DataBlock, column: int, start: int, stop: int
) -> ByteSpans | bytes:
    """Return the `<f>` elements of `column` for the row offsets in `range(start, stop)`.

    The first row of `block` is the master of a shared formula.
    """
    if column not in block.formulas:
        return b""
    area = Area("", block.top, column, block.top + block.row_count - 1, column)
    unclosed_tag = f'<f t="shared" si="{column}"'
    text = encode_formula(block.formulas[column], f"The formula in {area.address}")
    master = f'{unclosed_tag} ref="{area.address}">{escape_text(text)}</f>'
    elements = ByteSpans.from_strings([master.encode(), f"{unclosed_tag}/>".encode()])
    return elements[np.arange(start, stop).clip(max=1)]
