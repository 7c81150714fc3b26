"""Decode the text of scanned cells into values, and assemble those into columns."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from sheetml.array_types import Array
from sheetml.grid import ERROR_KINDS, MAX_ROWS, CellStorage, ColumnStorage, Kind, Values
from sheetml.grid.dates import datetime_to_serial, get_day_zero
from sheetml.xlsx.reader.shared_strings import parse_string_items
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, interleave_spans, pack_word
from sheetml.xlsx.scanner.cell_keys import format_cell_key, get_key_column, get_key_row
from sheetml.xlsx.scanner.cell_scanner import CellType, ChunkScan
from sheetml.xlsx.xml_parsing import MAX_QUOTED_LENGTH, CorruptFileError, unescape_texts

# Counted from each column's first value to its last; this many take 3.6 GB with their saved copy.
MAX_CELLS = 200_000_000


class KeyedValues(NamedTuple):
    """The keys and values of n cells."""

    keys: Int64Array  # (n,)
    values: Values  # (n,)


def decode_cells(
    scan: ChunkScan, shared_strings: NDArray[np.object_], date1904: bool
) -> list[KeyedValues]:
    """Decode the values in a chunk, in one group for each cell type."""
    value_spans = scan.tags.get_text_spans(scan.values)
    cell_indices = scan.find_parent_cells(scan.values)
    types, all_keys = scan.types.take(cell_indices), scan.keys.take(cell_indices)
    groups = []
    for cell_type in np.flatnonzero(np.bincount(types)):
        is_text = cell_type in (CellType.FORMULA_STRING, CellType.INLINE_STRING)
        # An empty <v> is the empty string in a text cell, and no value in any other.
        is_selected = (types == cell_type) & (is_text or value_spans.lengths > 0)
        selection = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
        spans, keys = value_spans[selection], all_keys[selection]
        if is_text:
            values = _create_text_values(unescape_texts(decode_utf8(spans)))
        elif cell_type == CellType.SHARED_STRING:
            values = _decode_shared_strings(spans, keys, shared_strings)
        elif cell_type == CellType.BOOLEAN:
            values = _decode_booleans(spans)
        elif cell_type == CellType.ERROR:
            values = _decode_errors(spans)
        elif cell_type == CellType.DATE:
            values = _decode_dates(spans, keys, date1904)
        else:
            values = _decode_numbers(spans, keys)
        groups.append(KeyedValues(keys, values))
    if len(scan.inline_strings.tag_indices):
        groups.append(_decode_inline_strings(scan))
    return groups


def decode_utf8(spans: ByteSpans) -> list[str]:
    """Decode all `spans` in one call, separated by `<`, which XML text cannot contain."""
    try:
        return interleave_spans(spans, b"<").tobytes().decode().split("<")[:-1]
    except UnicodeDecodeError:
        raise CorruptFileError("its text is not valid UTF-8") from None


def _decode_numbers(spans: ByteSpans, keys: Int64Array) -> Values:
    """Parse short integers by SWAR, and the remainder as one JSON array or else one at a time."""
    integers = spans.parse_integers()
    numbers, unparsed = integers.astype(float), np.flatnonzero(integers < 0)
    if not len(unparsed):
        return Values(numbers)
    json_numbers = _parse_json_numbers(spans[unparsed])
    if json_numbers is not None:
        numbers[unparsed] = json_numbers
        return Values(numbers)
    kinds = np.zeros(len(keys), np.uint8)
    for index, text in zip(unparsed.tolist(), decode_utf8(spans[unparsed]), strict=True):
        try:
            numbers[index] = float(text.strip() or 0)
        except ValueError:
            raise _build_invalid_value_error(keys.item(index), text, "a number") from None
        kinds[index] = Kind.NUMBER if text.strip() else Kind.BLANK
    kinds[~np.isfinite(numbers)] = Kind.NUM
    return Values(np.where(kinds == Kind.NUM, np.nan, numbers), kinds)


def _parse_json_numbers(spans: ByteSpans) -> Array | None:
    """Return None unless each span is a finite JSON number. XML also allows ".5", "+1", "INF"."""
    json_items = interleave_spans(spans, b",")[:-1].tobytes()
    try:
        numbers = np.fromiter(orjson.loads(b"[%b]" % json_items), np.float64)
    except ValueError, TypeError:
        return None
    return numbers if len(numbers) == len(spans) and np.isfinite(numbers).all() else None


def _decode_shared_strings(
    spans: ByteSpans, keys: Int64Array, shared_strings: NDArray[np.object_]
) -> Values:
    indices = _decode_numbers(spans, keys).numbers
    out_of_range = np.flatnonzero(~((indices >= 0) & (indices < len(shared_strings))))
    if len(out_of_range):
        address = format_cell_key(keys.item(out_of_range[0]))
        raise CorruptFileError(f"the shared string index of {address} is out of range")
    return _create_text_values(shared_strings[np.asarray(indices, np.int64)])


def _create_text_values(texts: Sequence[str] | NDArray[np.object_]) -> Values:
    count = len(texts)
    return Values(np.zeros(count), np.full(count, Kind.TEXT, np.uint8), np.asarray(texts, object))


def _decode_booleans(spans: ByteSpans) -> Values:
    words = spans.get_first_words()
    booleans = words == pack_word(b"1")
    unparsed = np.flatnonzero(~booleans & (words != pack_word(b"0")))
    texts = decode_utf8(spans[unparsed])
    booleans[unparsed] = [text.strip().lower() in ("1", "true") for text in texts]
    return Values(booleans.astype(float), np.full(len(spans), Kind.BOOLEAN, np.uint8))


def _decode_errors(spans: ByteSpans) -> Values:
    kinds = [ERROR_KINDS.get(text.strip(), Kind.VALUE) for text in decode_utf8(spans)]
    return Values(np.full(len(spans), np.nan), np.array(kinds, np.uint8))


def _decode_dates(spans: ByteSpans, keys: Int64Array, date1904: bool) -> Values:
    serials = np.empty(len(spans))
    for index, text in enumerate(decode_utf8(spans)):
        try:
            serials[index] = _parse_iso_date(text.strip(), date1904)
        except ValueError:
            raise _build_invalid_value_error(keys.item(index), text, "a date") from None
    return Values(serials)


def _parse_iso_date(text: str, date1904: bool) -> float:
    """Convert an ISO 8601 date, time, or date and time to a serial number."""
    is_time_only = ":" in text[:4]
    if is_time_only:
        text = f"{get_day_zero(date1904).date()}T{text.removeprefix('T')}"
    return datetime_to_serial(datetime.fromisoformat(text), date1904)


def _decode_inline_strings(scan: ChunkScan) -> KeyedValues:
    tags, elements = scan.tags, scan.inline_strings
    starts = tags.starts[elements.tag_indices]
    ends = tags.starts[scan.find_cell_end_tags(elements)]
    items_xml = interleave_spans(ByteSpans(tags.buffer, starts, ends - starts)).tobytes()
    texts = parse_string_items(b"<items>%b</items>" % items_xml, "an inline string")
    return KeyedValues(scan.keys[scan.find_parent_cells(elements)], _create_text_values(texts))


def _build_invalid_value_error(key: int, text: str, expected: str) -> CorruptFileError:
    return CorruptFileError(
        f"{format_cell_key(key)} holds {text[:MAX_QUOTED_LENGTH]!r} where {expected} must be"
    )


def assemble_columns(groups: Sequence[KeyedValues]) -> CellStorage:
    """Scatter `groups` into columns, which are contiguous slices of shared arrays.

    The first pass finds the extent of each column, and the second fills in the values. A column's
    texts are stored only down to its last text. Raises `MemoryError` above `MAX_CELLS` cells.
    """
    last_column = max((get_key_column(keys).max(initial=0) for keys, _ in groups), default=0)
    # These, and the heights and offsets, are indexed by column number.
    tops = np.full(last_column + 1, MAX_ROWS)
    bottoms = np.zeros(last_column + 1, np.int64)
    last_text_rows = np.zeros(last_column + 1, np.int64)
    for keys, values in groups:
        rows, columns = get_key_row(keys), get_key_column(keys)
        np.minimum.at(tops, columns, rows)
        np.maximum.at(bottoms, columns, rows)
        if values.texts is not None:
            np.maximum.at(last_text_rows, columns, rows)
    heights = np.maximum(bottoms - tops + 1, 0)
    if heights.sum() > MAX_CELLS:
        raise MemoryError
    text_heights = np.maximum(last_text_rows - tops + 1, 0)
    offsets, text_offsets = heights.cumsum() - heights, text_heights.cumsum() - text_heights

    numbers, kinds = np.zeros(heights.sum()), np.full(heights.sum(), Kind.BLANK, np.uint8)
    texts = np.empty(text_heights.sum(), object)
    for keys, values in groups:
        rows, columns = get_key_row(keys), get_key_column(keys)
        indices = (offsets - tops).take(columns) + rows
        numbers[indices] = values.numbers
        kinds[indices] = Kind.NUMBER if values.kinds is None else values.kinds
        if values.texts is not None:
            texts[(text_offsets - tops).take(columns) + rows] = values.texts

    def slice_column(column: int) -> ColumnStorage:
        cells = slice(offsets[column], offsets[column] + heights[column])
        text_cells = slice(text_offsets[column], text_offsets[column] + text_heights[column])
        column_texts = texts[text_cells] if last_text_rows[column] else None
        return ColumnStorage(tops.item(column), numbers[cells], kinds[cells], column_texts)

    used_columns = np.flatnonzero(heights).tolist()
    return CellStorage({column: slice_column(column) for column in used_columns})
