"""Encode values as the XML content of cells.

New text is written as inline strings, not as shared strings: see `shared_strings.py`.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.errors import SheetmlError
from sheetml.grid import ERROR_CODES, Kind, Values
from sheetml.xlsx.scanner.byte_spans import ByteSpans, format_numbers
from sheetml.xlsx.scanner.cell_scanner import CELL_TYPE_NAMES, CellType
from sheetml.xlsx.xml_parsing import escape_text

MAX_TEXT_LENGTH = 32_767
# Index 0 is for a visible row, and 1 for a hidden one.
ROW_TAG_ENDS = ByteSpans.from_strings([b">", b' hidden="1">'])
# Indexed by `CellType`.
TYPE_ATTRIBUTES = ByteSpans.from_strings(
    [b' t="%b"' % name if name else b"" for name in CELL_TYPE_NAMES]
)

# Excel saves its newer errors, such as #SPILL!, as #VALUE!, and restores them on recalculation.
_ERROR_TEXTS = ByteSpans.from_strings(
    [ERROR_CODES[kind].encode() for kind in range(Kind.ERROR, Kind.SPILL)] + [b"#VALUE!"]
)
_CELL_TYPE_BY_KIND = np.full(256, CellType.ERROR, np.uint8)
_CELL_TYPE_BY_KIND[[Kind.NUMBER, Kind.BLANK, Kind.UNKNOWN]] = CellType.ABSENT
_CELL_TYPE_BY_KIND[[Kind.BOOLEAN, Kind.TEXT]] = CellType.BOOLEAN, CellType.INLINE_STRING
_MAY_NEED_ESCAPING = re.compile(r'[^ -~\xa0-\u2fff]|[&<>"]|_x')
# The tags around no value (0), a value (1) and an inline string (3). Adding 1 to the index of a
# text preserves its white space.
_START_TAGS = ByteSpans.from_strings(
    [b"", b"<v>", b'<v xml:space="preserve">', b"<is><t>", b'<is><t xml:space="preserve">']
)
_END_TAGS = ByteSpans.from_strings([b"", b"</v>", b"</v>", b"</t></is>", b"</t></is>"])
_INLINE_STRING_TAG_INDEX = 3


class EncodedCells(NamedTuple):
    """Each cell's `CellType`, and the XML after its formula as fields for `interleave_spans`."""

    types: NDArray[np.uint8]
    content: tuple[ByteSpans | bytes, ...]


def encode_cells(values: Values, has_formula: Mask | bool = False) -> EncodedCells:
    """Encode one-dimensional `values`. A number that is not finite becomes #NUM!.

    Text is an inline string, except where `has_formula` marks it as a formula's result.
    """
    kinds = values.dense_kinds
    is_finite = np.isfinite(values.numbers)
    if is_finite.all() and not kinds.any():
        types = _CELL_TYPE_BY_KIND.take(kinds)
        return EncodedCells(types, (b"<v>", format_numbers(values.numbers), b"</v>"))
    kinds = np.where(~is_finite & (kinds == Kind.NUMBER), np.uint8(Kind.NUM), kinds)
    types = _CELL_TYPE_BY_KIND.take(kinds)
    types[(types == CellType.INLINE_STRING) & has_formula] = CellType.FORMULA_STRING

    numeric_cells = np.flatnonzero((kinds == Kind.NUMBER) | (kinds == Kind.BOOLEAN))
    error_cells = np.flatnonzero(types == CellType.ERROR)
    text_cells = np.flatnonzero(kinds == Kind.TEXT)
    # The values are formatted by kind, after an empty string for blanks, and then permuted back.
    strings = ByteSpans.concatenate(
        [
            ByteSpans.from_strings([b""]),
            format_numbers(values.numbers[numeric_cells]),
            _ERROR_TEXTS[np.minimum(kinds[error_cells], Kind.SPILL).astype(np.int64) - Kind.ERROR],
            _encode_texts([] if values.texts is None else values.texts[text_cells].tolist()),
        ]
    )
    non_blank_cells = np.concatenate([numeric_cells, error_cells, text_cells])
    string_indices = np.zeros(len(kinds), np.int64)
    string_indices[non_blank_cells] = np.arange(1, len(non_blank_cells) + 1)
    strings = strings[string_indices]
    tag_indices = np.where(
        types == CellType.INLINE_STRING, _INLINE_STRING_TAG_INDEX, string_indices > 0
    )
    tag_indices[text_cells] += _has_outer_whitespace(strings[text_cells])
    return EncodedCells(types, (_START_TAGS[tag_indices], strings, _END_TAGS[tag_indices]))


def _encode_texts(texts: list[str]) -> ByteSpans:
    longest = max(texts, key=len, default="")
    if len(longest) > MAX_TEXT_LENGTH:
        raise SheetmlError(
            f"The text {longest[:30]!r}... has {len(longest):,} characters, and a cell holds at "
            f"most {MAX_TEXT_LENGTH:,}.",
            "Shorten it.",
        )
    if _MAY_NEED_ESCAPING.search("".join(texts)):
        texts = [escape_text(text) if _MAY_NEED_ESCAPING.search(text) else text for text in texts]
    return ByteSpans.from_terminated("<".join([*texts, ""]).encode(), b"<")


def _has_outer_whitespace(texts: ByteSpans) -> Mask:
    """Test for leading or trailing white space, which Excel strips unless `xml:space` is set."""
    outer_bytes = np.minimum(texts.buffer.take(texts.starts), texts.buffer.take(texts.ends - 1))
    mask: Mask = (outer_bytes <= ord(" ")) & (texts.lengths > 0)
    return mask
