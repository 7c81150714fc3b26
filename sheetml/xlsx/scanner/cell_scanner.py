"""The rows, cells, formulas and values in a chunk of a worksheet, as arrays of byte offsets."""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.grid import MAX_COLUMNS, MAX_ROWS
from sheetml.xlsx.scanner.byte_spans import WORD_BYTES, ByteSpans, Int64Array, pack_word
from sheetml.xlsx.scanner.cell_keys import format_cell_key, pack_cell_key
from sheetml.xlsx.scanner.tag_scanner import IrregularXmlError, StartTags, TagKind, TagScan
from sheetml.xlsx.xml_parsing import CorruptFileError

_ALPHABET_SIZE = 26
_MAX_COLUMN_LETTERS = 3


class CellType:
    """The values of a cell's `t` attribute, as indices into `CELL_TYPE_NAMES`.

    These are plain integers, since numpy would promote a uint8 array to int64 for an `IntEnum`.
    """

    ABSENT, NUMBER, SHARED_STRING, FORMULA_STRING, INLINE_STRING, BOOLEAN, ERROR, DATE = range(8)


CELL_TYPE_NAMES: Final = (b"", b"n", b"s", b"str", b"inlineStr", b"b", b"e", b"d")


class CellOffsets(NamedTuple):
    """The byte offsets in a chunk at which new values are patched in.

    Each array has one item for each cell that has an end tag.
    """

    rows: range
    # Whether any cell has a `vm` attribute.
    has_value_metadata: bool
    keys: Int64Array
    has_formula: Mask
    types: NDArray[np.uint8]
    # The offset of the space before the `t` attribute, or at which that can be inserted.
    type_starts: NDArray[np.uint32]
    # From the end of the formula, or of the start tag, to the end tag.
    value_starts: NDArray[np.uint32]
    value_ends: NDArray[np.uint32]


class ChunkScan:
    """All elements of a chunk. It is large, so only its `CellOffsets` are retained for writing.

    A cell index counts the chunk's cells, and a tag index counts all its tags.
    """

    def __init__(self, xml: bytes) -> None:
        self.xml = xml
        self.tags = tags = TagScan(xml)
        self.rows = tags.scan_start_tags(TagKind.ROW, b"r", b"hidden")
        self.cells = tags.scan_start_tags(TagKind.CELL, b"r", b"t", b"vm")
        self.formulas = tags.scan_start_tags(TagKind.FORMULA, b"t", b"si")
        self.values = tags.scan_start_tags(TagKind.VALUE)
        self.inline_strings = tags.scan_start_tags(TagKind.INLINE_STRING)
        self.row_numbers = self.rows.attributes[b"r"].parse_integers()
        self.keys = self._parse_cell_keys()
        self.types = self._parse_cell_types()
        # It is initialized only for the start and end tags of cells.
        self._cell_index_by_tag = np.empty(len(tags.kinds), np.int64)
        self._cell_index_by_tag[self.cells.tag_indices] = np.arange(len(self.keys))
        self.cell_end_tag_indices = np.flatnonzero(tags.kinds == TagKind.CELL_END)
        self._cells_with_end_tag = np.flatnonzero(self.cells.has_content)
        self._cell_index_by_tag[self.cell_end_tag_indices] = self._cells_with_end_tag
        # A formula is the first child of its cell.
        self.formula_cell_indices = self._cell_index_by_tag.take(self.formulas.tag_indices - 1)

    def _parse_cell_keys(self) -> Int64Array:
        """Parse the `r` attribute of each cell, whose digits must equal those of its row's."""
        rows, addresses = self.row_numbers, self.cells.attributes[b"r"]
        if (np.diff(rows, prepend=0) <= 0).any() or (rows > MAX_ROWS).any():
            raise IrregularXmlError("its rows are not numbered in order")
        first_cell_indices = np.searchsorted(self.cells.tag_indices, self.rows.tag_indices)
        cells_per_row = np.diff(first_cell_indices, append=len(addresses))
        row_digits = self.rows.attributes[b"r"]
        letter_counts = addresses.lengths - row_digits.lengths.repeat(cells_per_row)
        if ((letter_counts < 1) | (letter_counts > _MAX_COLUMN_LETTERS)).any():
            raise IrregularXmlError("a cell's address does not match its row")

        cell_digits = ByteSpans(
            addresses.buffer, addresses.starts + letter_counts, addresses.lengths - letter_counts
        )
        row_words = row_digits.get_first_words()
        is_valid = cell_digits.get_first_words() == row_words.repeat(cells_per_row)
        columns = np.zeros(len(letter_counts), np.int64)
        for offset in range(letter_counts.max(initial=0)):
            letters = addresses.buffer[offset:].take(addresses.starts) - np.uint8(ord("A"))
            is_valid &= (letters < _ALPHABET_SIZE) | (letter_counts <= offset)
            columns = np.where(
                letter_counts > offset, columns * _ALPHABET_SIZE + letters + 1, columns
            )
        keys = pack_cell_key(rows.repeat(cells_per_row), columns)
        if not is_valid.all() or (columns > MAX_COLUMNS).any() or (keys[1:] <= keys[:-1]).any():
            raise IrregularXmlError("its cells are not addressed in order")
        return keys

    def _parse_cell_types(self) -> NDArray[np.uint8]:
        types = np.zeros(len(self.keys), np.uint8)
        cells_with_type = np.flatnonzero(self.cells.attributes[b"t"].starts)
        if not len(cells_with_type):
            return types
        type_names = self.cells.attributes[b"t"][cells_with_type]
        words = type_names.get_first_words()
        for cell_type, name in enumerate(CELL_TYPE_NAMES):
            is_match = (words == pack_word(name[:WORD_BYTES])) & (type_names.lengths == len(name))
            types[cells_with_type[is_match]] = cell_type
        invalid_cells = cells_with_type[types[cells_with_type] == CellType.ABSENT]
        if len(invalid_cells):
            address = format_cell_key(self.keys.item(invalid_cells[0]))
            raise CorruptFileError(f"{address} has an unknown type")
        return types

    def find_parent_cells(self, elements: StartTags) -> Int64Array:
        """Return the cell index of each of `elements`, which are values or inline strings."""
        # Usually the cell's end tag follows the element directly, and no search is needed.
        end_tag_indices = elements.tag_indices + 1 + elements.has_content
        if (self.tags.kinds.take(end_tag_indices) != TagKind.CELL_END).any():
            end_tag_indices = self.find_cell_end_tags(elements)
        return self._cell_index_by_tag.take(end_tag_indices)

    def find_cell_end_tags(self, elements: StartTags) -> Int64Array:
        """Return the tag index of the first `</c>` after each of `elements`."""
        cell_ends = self.cell_end_tag_indices
        return cell_ends[np.searchsorted(cell_ends, elements.tag_indices)]

    def get_formula_ends(self) -> Int64Array:
        """Return the byte offset of the tag that follows each formula element."""
        return self.tags.starts.take(self.formulas.tag_indices + 1 + self.formulas.has_content)

    def find_hidden_rows(self) -> Int64Array:
        words = self.rows.attributes[b"hidden"].get_first_words()
        is_hidden = (words == pack_word(b"1")) | (words == pack_word(b"true"))
        hidden_rows: Int64Array = self.row_numbers[is_hidden]
        return hidden_rows

    def extract_offsets(self) -> CellOffsets:
        cells, rows = self.cells, self.row_numbers
        has_formula = np.zeros(len(self.keys), bool)
        has_formula[self.formula_cell_indices] = True
        value_starts = cells.content_starts.astype(np.uint32)
        value_starts[self.formula_cell_indices] = self.get_formula_ends()
        attribute_starts = cells.attributes[b"t"].starts - len(b' t="')
        type_starts = np.where(self.types, attribute_starts, cells.attribute_ends).astype(np.uint32)
        selection = slice(None) if cells.has_content.all() else self._cells_with_end_tag
        return CellOffsets(
            rows=range(rows[0], rows[-1] + 1) if len(rows) else range(0),
            has_value_metadata=bool(cells.attributes[b"vm"].starts.any()),
            keys=self.keys[selection],
            has_formula=has_formula[selection],
            types=self.types[selection],
            type_starts=type_starts[selection],
            value_starts=value_starts[selection],
            value_ends=self.tags.starts.take(self.cell_end_tag_indices).astype(np.uint32),
        )
