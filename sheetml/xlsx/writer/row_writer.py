"""Regenerate all rows of a sheet that was resized or whose formulas changed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.formula import translate_formula
from sheetml.grid import Area, CellStorage, Formula, FormulaKind, Kind, Sheet, Values, format_column
from sheetml.parallel.threads import map_chunks
from sheetml.xlsx.archive import ZipMember, deflate_segment
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, format_numbers, interleave_spans
from sheetml.xlsx.scanner.chunks import iterate_column_styles
from sheetml.xlsx.writer.cell_encoder import ROW_TAG_ENDS, TYPE_ATTRIBUTES, encode_cells
from sheetml.xlsx.writer.original_attributes import OriginalAttributes
from sheetml.xlsx.xml_parsing import Element, escape_text

_CELLS_PER_SEGMENT = 32_768
_MIN_ROWS_PER_SEGMENT = 256
# Index 1 is for the last cell of a row.
_CELL_END_TAGS = ByteSpans.from_strings([b"</c>", b"</c></row>"])


class _FormulaElements(NamedTuple):
    """The k `<f>` elements of a sheet. Element 0 is empty, for cells without a formula."""

    # Holds each cell's index into `xml`.
    indices: CellStorage
    xml: ByteSpans  # (k,)
    is_array: Mask  # (k,)


def needs_rewriting(sheet: Sheet, source: SheetSource) -> bool:
    """Return whether `sheet` has changes that `patch_values` cannot write.

    That function handles new values, also over formulas, and resized dynamic arrays.
    """
    if sheet.splices or sheet.source_sheet_name:
        return True
    if sheet.formulas == list(source.formulas):
        return False
    # Overwriting cells only splits a block into fragments that keep its text, origin and kind.
    saved_areas: dict[object, list[Area]] = {}
    for formula in source.formulas:
        saved_areas.setdefault(_get_definition(formula), []).append(_get_fixed_area(formula))
    for formula in sheet.formulas:
        area, candidates = _get_fixed_area(formula), saved_areas.get(_get_definition(formula), ())
        if not any(saved_area.intersect(area) == area for saved_area in candidates):
            return True
    saved_count = sum(_get_fixed_area(formula).size for formula in source.formulas)
    current_count = sum(_get_fixed_area(formula).size for formula in sheet.formulas)
    overwritten_count = sum(area.size for area in sheet.overwritten_areas)
    return current_count + overwritten_count < saved_count


def _get_definition(formula: Formula) -> object:
    return formula.text, formula.origin, formula.kind


def _get_fixed_area(formula: Formula) -> Area:
    """Return the area of `formula`, or only the anchor cell of a dynamic array."""
    return formula.area.first_cell.area if formula.is_dynamic_array else formula.area


class RowWriter:
    """Writes a sheet's rows as XML. Each cell has the style of the one it was moved or filled from.

    `envelope_root` is the worksheet without its rows, with the splices already applied.
    """

    def __init__(self, sheet: Sheet, source: SheetSource, envelope_root: Element) -> None:
        self._sheet = sheet
        self._originals = originals = OriginalAttributes(sheet.name, source, sheet.splices)
        formula_indices, self._formula_xml, self._is_array_formula = _build_formula_elements(sheet)
        grids = sheet.cells, originals.cell_indices, formula_indices
        used_columns = sorted({column for grid in grids for column in grid.columns}) or [1]
        self._values, self._attribute_indices, self._formula_indices = (
            _compact_columns(grid, used_columns) for grid in grids
        )
        self._cell_tag_starts = ByteSpans.from_strings(
            [b'<c r="' + format_column(column).encode() for column in used_columns]
        )
        self._column_styles = _read_column_styles(envelope_root, np.array(used_columns))
        self._hidden_rows = np.array(sorted(sheet.hidden_rows), np.int64)
        last_row = max(1, originals.row_indices.last_row, *(grid.last_row for grid in grids))
        self.used_area = Area(sheet.name, 1, 1, last_row, used_columns[-1])

    def write_segments(self) -> list[ZipMember]:
        """Return all rows as compressed segments, for `ZipMember.from_segments`."""
        column_count, last_row = len(self._cell_tag_starts), self.used_area.bottom
        rows_per_segment = max(_CELLS_PER_SEGMENT // column_count, _MIN_ROWS_PER_SEGMENT)
        areas = [
            Area("", top, 1, min(top + rows_per_segment - 1, last_row), column_count)
            for top in range(1, last_row + 1, rows_per_segment)
        ]
        return map_chunks(self._write_segment, areas, len(areas) > 2, f"Writing {self._sheet.name}")

    def _write_segment(self, area: Area) -> ZipMember:
        """Write the rows of `area`, which is addressed in the compacted columns."""
        attributes, values = self._originals.attributes, self._values.read(area)
        attribute_indices = _read_indices(self._attribute_indices, area)
        formula_indices = _read_indices(self._formula_indices, area)
        original_rows = _read_indices(self._originals.row_indices, area._replace(right=1))[:, 0]
        row_numbers = np.arange(area.top, area.bottom + 1)
        is_hidden = np.isin(row_numbers, self._hidden_rows)
        is_present = (
            (values.dense_kinds != Kind.BLANK) | (attribute_indices > 0) | (formula_indices > 0)
        )
        # A row that has only attributes, such as a height, is written with one empty cell.
        has_row_attributes = is_hidden | (attributes.row_attributes.lengths[original_rows] > 0)
        is_present[:, 0] |= ~is_present.any(axis=1) & has_row_attributes
        rows, columns = np.nonzero(is_present)
        if not len(rows):
            return deflate_segment(b"")

        # From here on, these have one item for each cell that is written.
        attribute_indices = attribute_indices[is_present]
        formula_indices = formula_indices[is_present]
        # As in Excel, a new cell has the style of its row, or else of its column.
        styles = attributes.style_indices[attribute_indices]
        row_styles = attributes.row_style_indices[original_rows]
        for fallback_styles in (row_styles[rows], self._column_styles[columns]):
            styles = np.where(styles < 0, fallback_styles, styles)
        row_digits = format_numbers(row_numbers)
        row_tags = ByteSpans.join_elementwise(
            b'<row r="',
            row_digits,
            b'"',
            attributes.row_attributes[original_rows],
            ROW_TAG_ENDS[is_hidden.astype(np.intp)],
        )
        is_first_in_row = np.diff(rows, prepend=-1) > 0
        is_last_in_row = np.append(is_first_in_row[1:], True)
        cell_metadata_indices = np.where(
            self._is_array_formula[formula_indices],
            attributes.cell_metadata_indices[attribute_indices],
            -1,
        )
        xml = interleave_spans(
            _mask_spans(row_tags[rows], is_first_in_row),
            self._cell_tag_starts[columns],
            row_digits[rows],
            b'"',
            _format_index_attribute(b"s", np.where(styles > 0, styles, -1)),
            _format_index_attribute(b"cm", cell_metadata_indices),
            *self._encode_contents(values[is_present], attribute_indices, formula_indices),
            _CELL_END_TAGS[is_last_in_row.astype(np.intp)],
        )
        return deflate_segment(xml.data)

    def _encode_contents(
        self, values: Values, attribute_indices: Int64Array, formula_indices: Int64Array
    ) -> list[ByteSpans | bytes]:
        """Return the fields of each cell from its `t` attribute up to its end tag.

        A text or rich value that is unchanged keeps its original XML.
        """
        attributes = self._originals.attributes
        preserved_cells = self._originals.find_unchanged_contents(
            np.where(formula_indices > 0, 0, attribute_indices), values
        )
        has_preserved = len(preserved_cells) > 0
        content_indices = np.zeros_like(attribute_indices)
        if has_preserved:
            content_indices[preserved_cells] = attribute_indices[preserved_cells]
            kinds = np.where(content_indices > 0, np.uint8(Kind.BLANK), values.dense_kinds)
            values = Values(values.numbers, kinds, values.texts)
        types, content = encode_cells(values, formula_indices > 0)
        types[preserved_cells] = attributes.types[attribute_indices[preserved_cells]]
        value_metadata: ByteSpans | bytes = b""
        preserved_content: ByteSpans | bytes = b""
        if has_preserved:
            metadata_indices = attributes.value_metadata_indices[content_indices]
            value_metadata = _format_index_attribute(b"vm", metadata_indices)
            preserved_content = attributes.contents[content_indices]
        return [
            TYPE_ATTRIBUTES[types] if types.any() else b"",
            value_metadata,
            b">",
            self._formula_xml[formula_indices],
            *content,
            preserved_content,
        ]


def _compact_columns(grid: CellStorage, used_columns: list[int]) -> CellStorage:
    """Renumber `used_columns` consecutively from 1, so that a distant cell costs nothing."""
    return CellStorage(
        {
            compact_column: grid.columns[column]
            for compact_column, column in enumerate(used_columns, 1)
            if column in grid.columns
        }
    )


def _read_indices(grid: CellStorage, area: Area) -> Int64Array:
    indices: Int64Array = grid.read(area).numbers.astype(np.int64, order="C")
    return indices


def _mask_spans(spans: ByteSpans, mask: Mask) -> ByteSpans:
    """Return `spans` with an empty string wherever `mask` is false."""
    return ByteSpans(spans.buffer, spans.starts, spans.lengths * mask)


def _format_index_attribute(name: bytes, indices: Int64Array) -> ByteSpans | bytes:
    """Format the attribute `name` for each of `indices`, by table lookup. -1 omits it."""
    max_index = int(indices.max())
    if max_index < 0:
        return b""
    digits = format_numbers(np.arange(-1, max_index + 1))
    lookup_table = ByteSpans.join_elementwise(b' %b="' % name, digits, b'"')
    return _mask_spans(lookup_table[indices + 1], indices >= 0)


def _read_column_styles(envelope_root: Element, columns: Int64Array) -> Int64Array:
    style_indices = np.zeros_like(columns)
    for left, right, style_index in iterate_column_styles(envelope_root):
        style_indices[(left <= columns) & (columns <= right)] = style_index
    return style_indices


def _build_formula_elements(sheet: Sheet) -> _FormulaElements:
    # Reserving each column's full extent avoids a reallocation for each block.
    column_extents: dict[int, Area] = {}
    for area in (formula.area for formula in sheet.formulas):
        for column in range(area.left, area.right + 1):
            extent = column_extents.get(column, area)
            top, bottom = min(extent.top, area.top), max(extent.bottom, area.bottom)
            column_extents[column] = Area(area.sheet, top, column, bottom, column)
    indices = CellStorage()
    for extent in column_extents.values():
        indices.reserve(extent)
    elements = [""]
    for shared_index, formula in enumerate(sheet.formulas):
        for area, element in _format_formula_elements(formula, shared_index):
            indices.write(area, Values(np.broadcast_to(float(len(elements)), area.shape)))
            elements.append(element)
    is_array = np.array([element.startswith('<f t="array"') for element in elements])
    xml = ByteSpans.from_strings([element.encode() for element in elements])
    return _FormulaElements(indices, xml, is_array)


def _format_formula_elements(formula: Formula, shared_index: int) -> Iterator[tuple[Area, str]]:
    """Yield areas of `formula` with the `<f>` element of their cells. A later area overrides."""
    area, origin = formula.area, formula.origin
    text = translate_formula(formula.text, area.top - origin.row, area.left - origin.column)
    anchor = area.first_cell.area
    if formula.kind == FormulaKind.ARRAY:
        yield area, ""
        yield anchor, f'<f t="array" ref="{area.address}">{escape_text(text)}</f>'
    elif formula.kind == FormulaKind.DATA_TABLE:
        yield area, ""
        yield anchor, _format_data_table_element(area, text)
    elif area.size == 1 or translate_formula(text, 1, 1) == text:
        yield area, f"<f>{escape_text(text)}</f>"
    elif "[" in text:
        # Excel itself never shares a formula that has a structured reference.
        for cell in area.iter_cells():
            cell_text = translate_formula(text, cell.row - area.top, cell.column - area.left)
            yield cell.area, f"<f>{escape_text(cell_text)}</f>"
    else:
        yield area, f'<f t="shared" si="{shared_index}"/>'
        master_tag = f'<f t="shared" ref="{area.address}" si="{shared_index}">'
        yield anchor, f"{master_tag}{escape_text(text)}</f>"


def _format_data_table_element(area: Area, text: str) -> str:
    """Convert `text`, which is TABLE(row input, column input), to an `<f>` element."""
    arguments = text.removeprefix("TABLE(").removesuffix(")").replace("$", "")
    row_input, _, column_input = arguments.partition(",")
    input_attributes = "".join(
        f' del{number}="1" r{number}="A1"' if address == "#REF!" else f' r{number}="{address}"'
        for number, address in enumerate(filter(None, (row_input, column_input)), 1)
    )
    shape_attributes = f'dt2D="{bool(row_input and column_input):d}" dtr="{bool(row_input):d}"'
    return f'<f t="dataTable" ref="{area.address}" {shape_attributes}{input_attributes}/>'
