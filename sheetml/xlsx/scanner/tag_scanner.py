"""Find the tags and attributes in a chunk of rows, by array operations on its bytes.

One pass finds the offset of every delimiter, `<` or `"`. A `<` always opens a tag, and the quotes
after it delimit that tag's attribute values. XML that breaks either rule, or has unusual white
space, raises `IrregularXmlError`. The nesting is validated by a table of the tag kinds that may be
adjacent.
"""

import re
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, pack_word
from sheetml.xlsx.xml_parsing import CorruptFileError


class IrregularXmlError(CorruptFileError):
    """XML that the scanner rejects, but may accept after `normalize_worksheet`."""


class TagKind:
    """The kinds of tag, each of which fits in four bits.

    OTHER is any tag that may occur within an inline string. UNSUPPORTED is a comment, CDATA section
    or processing instruction.
    """

    OTHER: Final = 0
    ROW, ROW_END, CELL, CELL_END, FORMULA, FORMULA_END = range(1, 7)
    VALUE, VALUE_END, INLINE_STRING, INLINE_STRING_END, SENTINEL, UNSUPPORTED = range(7, 13)


_KIND_COUNT = 16
_SENTINEL_TAG = b"</sheetData>"
_TAG_NAMES = {
    TagKind.ROW: b"row",
    TagKind.CELL: b"c",
    TagKind.FORMULA: b"f",
    TagKind.VALUE: b"v",
    TagKind.INLINE_STRING: b"is",
}
# The two bytes after the `<`.
_TAG_PREFIXES = {
    TagKind.ROW: [b"ro"],
    TagKind.ROW_END: [b"/r"],
    TagKind.CELL: [b"c "],
    TagKind.CELL_END: [b"/c"],
    TagKind.FORMULA: [b"f ", b"f>", b"f/"],
    TagKind.FORMULA_END: [b"/f"],
    TagKind.VALUE: [b"v ", b"v>", b"v/"],
    TagKind.VALUE_END: [b"/v"],
    TagKind.INLINE_STRING: [b"is"],
    TagKind.INLINE_STRING_END: [b"/i"],
    TagKind.UNSUPPORTED: [b"!-", b"![", *(bytes([ord("?"), byte]) for byte in range(256))],
}
_FORMULA_SUCCESSORS = [TagKind.VALUE, TagKind.INLINE_STRING, TagKind.CELL_END]
_VALID_SUCCESSORS = {
    TagKind.ROW: [TagKind.CELL, TagKind.ROW_END, TagKind.ROW, TagKind.SENTINEL],
    TagKind.ROW_END: [TagKind.ROW, TagKind.SENTINEL],
    TagKind.CELL: [TagKind.FORMULA, *_FORMULA_SUCCESSORS, TagKind.CELL, TagKind.ROW_END],
    TagKind.CELL_END: [TagKind.CELL, TagKind.ROW_END],
    TagKind.FORMULA: [TagKind.FORMULA_END, *_FORMULA_SUCCESSORS],
    TagKind.FORMULA_END: _FORMULA_SUCCESSORS,
    TagKind.VALUE: [TagKind.VALUE_END, TagKind.INLINE_STRING, TagKind.CELL_END],
    TagKind.VALUE_END: [TagKind.INLINE_STRING, TagKind.CELL_END],
    TagKind.INLINE_STRING: [TagKind.OTHER, TagKind.INLINE_STRING_END, TagKind.CELL_END],
    TagKind.OTHER: [TagKind.OTHER, TagKind.INLINE_STRING_END],
    TagKind.INLINE_STRING_END: [TagKind.CELL_END],
}
# A start tag followed by one of these, its child or its end tag, cannot be self-closing.
_CONTENT_SUCCESSORS = {
    TagKind.ROW: [TagKind.CELL, TagKind.ROW_END],
    TagKind.CELL: [TagKind.FORMULA, *_FORMULA_SUCCESSORS],
    TagKind.FORMULA: [TagKind.FORMULA_END],
    TagKind.VALUE: [TagKind.VALUE_END],
    TagKind.INLINE_STRING: [TagKind.OTHER, TagKind.INLINE_STRING_END],
}


def _encode_transitions(successors_by_kind: dict[int, list[int]]) -> bytes:
    """Encode each transition, which is a pair of adjacent tag kinds, as one byte."""
    return bytes(
        kind * _KIND_COUNT + successor
        for kind, successors in successors_by_kind.items()
        for successor in successors
    )


_KIND_BY_PREFIX = np.zeros(1 << 16, np.uint8)
for _kind, _prefixes in _TAG_PREFIXES.items():
    _KIND_BY_PREFIX[list(map(pack_word, _prefixes))] = _kind
_HAS_CONTENT_BY_TRANSITION = np.zeros(256, bool)
_HAS_CONTENT_BY_TRANSITION[list(_encode_transitions(_CONTENT_SUCCESSORS))] = True
_VALID_TRANSITIONS = _encode_transitions(_VALID_SUCCESSORS)
_SINGLE_QUOTED_ATTRIBUTE = re.compile(rb"<[^<>]*='")


class StartTags(NamedTuple):
    """The start tags of one kind. Every array has one item for each of them."""

    # Their indices among all tags.
    tag_indices: Int64Array
    # The byte offsets after the last attribute, and after the `>`.
    attribute_ends: Int64Array
    content_starts: Int64Array
    # False for a self-closing tag.
    has_content: Mask
    # The attribute values by name. An absent attribute is an empty span that starts at 0.
    attributes: dict[bytes, ByteSpans]


class TagScan:
    """The byte offset (`starts`) and kind (`kinds`) of each tag, and of a final sentinel tag."""

    def __init__(self, xml: bytes) -> None:
        # The substring tests are much faster than the regular expression.
        if b"'" in xml and b"='" in xml and _SINGLE_QUOTED_ATTRIBUTE.search(xml):
            raise IrregularXmlError("an attribute is in single quotes")
        self.buffer = buffer = np.frombuffer(xml + _SENTINEL_TAG, np.uint8)
        self._delimiter_offsets = np.flatnonzero((buffer == ord("<")) | (buffer == ord('"')))
        self._delimiter_by_tag = np.flatnonzero(buffer.take(self._delimiter_offsets) == ord("<"))
        self.starts: Int64Array = self._delimiter_offsets.take(self._delimiter_by_tag)
        self.kinds = self._classify_tags()
        self._transitions = self.kinds[:-1] * _KIND_COUNT + self.kinds[1:]
        invalid_transitions = self._transitions.tobytes().translate(None, _VALID_TRANSITIONS)
        if invalid_transitions or self.kinds[0] not in (TagKind.ROW, TagKind.SENTINEL):
            raise IrregularXmlError("its rows hold something other than cells")

    def _classify_tags(self) -> NDArray[np.uint8]:
        low_bytes, high_bytes = (self.buffer[offset:].take(self.starts) for offset in (1, 2))
        kinds: NDArray[np.uint8] = _KIND_BY_PREFIX.take(
            high_bytes.astype(np.uint16) << 8 | low_bytes
        )
        kinds[-1] = TagKind.SENTINEL
        # Two bytes do not distinguish these from the </r> and </i> of rich text.
        for kind, third_byte in (TagKind.ROW_END, "o"), (TagKind.INLINE_STRING_END, "s"):
            candidates = np.flatnonzero(kinds == kind)
            is_mismatch = self.buffer[self.starts[candidates] + 3] != ord(third_byte)
            kinds[candidates[is_mismatch]] = TagKind.OTHER
        return kinds

    def scan_start_tags(self, kind: int, *attribute_names: bytes) -> StartTags:
        """Scan all start tags of `kind` for `attribute_names`, each of at most eight bytes."""
        tag_indices = np.flatnonzero(self.kinds == kind)
        attribute_ends = self.starts.take(tag_indices) + (1 + len(_TAG_NAMES[kind]))
        attributes = self._scan_attributes(tag_indices, attribute_ends, attribute_names)
        # An optional space and an optional slash precede the `>`.
        cursors = attribute_ends + (self.buffer.take(attribute_ends) == ord(" "))
        is_self_closing = self.buffer.take(cursors) == ord("/")
        cursors += is_self_closing
        has_content = _HAS_CONTENT_BY_TRANSITION.take(self._transitions.take(tag_indices))
        if (self.buffer.take(cursors) != ord(">")).any() or (is_self_closing == has_content).any():
            raise IrregularXmlError("its tags are not properly closed")
        return StartTags(tag_indices, attribute_ends, cursors + 1, has_content, attributes)

    def get_text_spans(self, elements: StartTags) -> ByteSpans:
        """Return the text content of each of `elements`, up to the next tag."""
        lengths = self.starts[1:].take(elements.tag_indices) - elements.content_starts
        return ByteSpans(self.buffer, elements.content_starts, lengths * elements.has_content)

    def _scan_attributes(
        self, tag_indices: Int64Array, attribute_ends: Int64Array, names: tuple[bytes, ...]
    ) -> dict[bytes, ByteSpans]:
        """Return the values of the attributes `names` in the tags at `tag_indices`.

        Pass k reads the kth attribute of every tag that has one. `attribute_ends` starts at the
        ends of the tag names, and is advanced in place.
        """
        buffer, tag_count = self.buffer, len(tag_indices)
        zeros = np.zeros(tag_count, np.int64)
        absent = ByteSpans(buffer, zeros, zeros)
        values_by_name = dict.fromkeys(names, absent)
        # The tags that may have another attribute, and the byte offset and next delimiter of each.
        active_tags = np.arange(tag_count)
        cursors = attribute_ends
        delimiters = self._delimiter_by_tag.take(tag_indices) + 1
        while (has_attribute := buffer.take(cursors) == ord(" ")).any():
            has_attribute &= buffer[1:].take(cursors) >= ord("A")
            if not has_attribute.any():
                break
            if not has_attribute.all():
                indices = np.flatnonzero(has_attribute)
                active_tags = active_tags.take(indices)
                cursors, delimiters = cursors.take(indices), delimiters.take(indices)

            open_quotes = self._delimiter_offsets.take(delimiters, mode="clip")
            close_quotes = self._delimiter_offsets.take(delimiters + 1, mode="clip")
            last_name_bytes = buffer.take(open_quotes - 2)
            is_valid = buffer.take(open_quotes) == ord('"')
            is_valid &= buffer.take(close_quotes) == ord('"')
            is_valid &= buffer.take(open_quotes - 1) == ord("=")
            is_valid &= last_name_bytes > ord(" ")
            if not is_valid.all():
                raise IrregularXmlError("an attribute is not properly quoted")

            name_lengths = open_quotes - cursors - 2
            for name, values in values_by_name.items():
                is_match = last_name_bytes == name[-1]
                if not is_match.any():
                    continue
                is_match &= name_lengths == len(name)
                if len(name) == 1 and len(active_tags) == tag_count and is_match.all():
                    # Every tag has this attribute here, as with a cell's `r`: no scatter is needed.
                    value_lengths = close_quotes - open_quotes - 1
                    values_by_name[name] = ByteSpans(buffer, open_quotes + 1, value_lengths)
                    break
                indices = np.flatnonzero(is_match)
                if len(name) > 1:
                    name_spans = ByteSpans(buffer, cursors[indices] + 1, name_lengths[indices])
                    indices = indices[name_spans.get_first_words() == pack_word(name)]
                if values is absent:
                    values = values_by_name[name] = ByteSpans(buffer, zeros.copy(), zeros.copy())
                matching_tags = active_tags.take(indices)
                value_starts = open_quotes.take(indices) + 1
                values.starts[matching_tags] = value_starts
                values.lengths[matching_tags] = close_quotes.take(indices) - value_starts

            cursors, delimiters = close_quotes + 1, delimiters + 2
            attribute_ends[active_tags if len(active_tags) < tag_count else ...] = cursors
        return values_by_name
