"""Arrays of short byte strings, so that no step of reading or writing loops over cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.formatting import MAX_EXACT_INTEGER

type ByteArray = NDArray[np.uint8]
# Cell keys and word arithmetic need 64 bits on every platform, which `Index` does not guarantee.
type Int64Array = NDArray[np.int64]

# A word is a string of up to this many bytes, packed into a little-endian integer.
WORD_BYTES = 8


def view_sliding_words(buffer: ByteArray, dtype: str) -> NDArray[Any]:
    """Return an unaligned view whose item i is the bytes from offset i, read as one `dtype`."""
    return np.ndarray(len(buffer) - np.dtype(dtype).itemsize + 1, dtype, buffer, strides=(1,))


def pack_word(string: bytes) -> int:
    """Pack up to `WORD_BYTES` bytes into the integer that `view_sliding_words` reads for them."""
    return int.from_bytes(string, "little")


@dataclass(eq=False, repr=False, slots=True)
class ByteSpans:
    """An array of n byte strings, each a span of one shared buffer."""

    buffer: ByteArray
    starts: Int64Array  # (n,)
    lengths: Int64Array  # (n,)

    @classmethod
    def from_lengths(cls, buffer: ByteArray | bytes, lengths: Int64Array) -> ByteSpans:
        """Split `buffer` into contiguous strings of the given `lengths`."""
        return cls(np.frombuffer(buffer, np.uint8), lengths.cumsum() - lengths, lengths)

    @classmethod
    def from_strings(cls, strings: Sequence[bytes]) -> ByteSpans:
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.from_lengths(b"".join(strings), lengths)

    @classmethod
    def from_terminated(cls, content: bytes, terminator: bytes) -> ByteSpans:
        """Split `content` into strings that each end in the one-byte `terminator`, excluding it."""
        buffer = np.frombuffer(content, np.uint8)
        ends = np.flatnonzero(buffer == ord(terminator))
        starts = np.append(0, ends + 1)[:-1]
        return cls(buffer, starts, ends - starts)

    @classmethod
    def join_elementwise(cls, *fields: ByteSpans | bytes) -> ByteSpans:
        """Return the array whose string i is the concatenation of string i of each of `fields`."""
        lengths = sum(map(_get_lengths, fields))
        return cls.from_lengths(interleave_spans(*fields), np.asarray(lengths))

    @classmethod
    def concatenate(cls, arrays: Sequence[ByteSpans]) -> ByteSpans:
        """Return all strings of the first array, then those of the second, and so on."""
        offsets = np.cumsum([0, *(len(spans.buffer) for spans in arrays[:-1])])
        return cls(
            np.concatenate([spans.buffer for spans in arrays]),
            np.concatenate(
                [spans.starts + offset for spans, offset in zip(arrays, offsets, strict=True)]
            ),
            np.concatenate([spans.lengths for spans in arrays]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: NDArray[np.integer] | Mask | slice) -> ByteSpans:
        return ByteSpans(self.buffer, self.starts[index], self.lengths[index])

    @property
    def ends(self) -> Int64Array:
        return self.starts + self.lengths

    def get_string(self, index: int) -> bytes:
        start = self.starts.item(index)
        return self.buffer[start : start + self.lengths.item(index)].tobytes()

    def to_list(self) -> list[bytes]:
        return [self.get_string(index) for index in range(len(self))]

    def compact_buffer(self) -> ByteSpans:
        """Copy the strings to a buffer that holds nothing else, so the old one can be freed."""
        return ByteSpans.from_lengths(interleave_spans(self), self.lengths)

    def get_first_words(self) -> NDArray[np.uint64]:
        """Return `pack_word` of the first `WORD_BYTES` bytes of each string.

        The buffer must extend at least `WORD_BYTES` beyond every start.
        """
        if not self.lengths.any():
            return np.zeros(len(self), np.uint64)
        bit_counts = np.minimum(self.lengths, WORD_BYTES).view(np.uint64) << 3
        words: NDArray[np.uint64] = view_sliding_words(self.buffer, "<u8")[self.starts]
        words &= ~(np.uint64(2**64 - 1) << bit_counts)
        return words

    def parse_integers(self) -> Int64Array:
        """Parse each string of one to eight decimal digits. Any other string gives -1.

        The eight digits of a word are converted together by SWAR (SIMD within a register).
        """
        if not self.lengths.any():
            return np.full(len(self), -1)
        # The shift discards the bytes after the string and pads it with leading zeros.
        padding_bits = (WORD_BYTES - self.lengths).view(np.uint64) << 3
        ascii_zeros = pack_word(b"0" * WORD_BYTES)
        digits = (view_sliding_words(self.buffer, "<u8")[self.starts] ^ ascii_zeros) << padding_bits
        # A byte is at most 9 if neither it nor it plus 0x76 has its high bit set.
        carry_addend, high_bits = pack_word(b"\x76" * WORD_BYTES), pack_word(b"\x80" * WORD_BYTES)
        is_valid = ((digits + carry_addend) | digits) & high_bits == 0
        # The padding of an empty string is 64 bits, and that of a long one has wrapped around.
        is_valid &= padding_bits < 64
        # Each product combines adjacent lanes: digits into pairs, then into fours, then into eight.
        pairs = (digits * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF
        fours = (pairs * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF
        integers: Int64Array = np.where(
            is_valid, ((fours * (10_000 << 32 | 1)) >> 32).view(np.int64), -1
        )
        return integers

    def copy_to(self, target: ByteArray, offsets: Int64Array) -> None:
        """Copy string i to `target` at `offsets[i]`.

        Each pass doubles a fixed `width` and copies the strings of `width` to `2 * width - 1`
        bytes, as their first `width` bytes and their last `width` bytes, which may overlap.
        """

        def copy_blocks(width: int, source_offsets: Int64Array, target_offsets: Int64Array) -> None:
            source_blocks = view_sliding_words(self.buffer, f"V{width}")
            view_sliding_words(target, f"V{width}")[target_offsets] = source_blocks[source_offsets]

        max_length = int(self.lengths.max(initial=0))
        width = max(int(self.lengths.min(initial=max_length)), 1)
        while width <= max_length:
            sources, targets, excess = self.starts, offsets, self.lengths - width
            # The unsigned comparison also excludes the shorter strings, whose excess is negative.
            is_selected = excess.view(np.uint64) < width
            if not is_selected.all():
                indices = np.flatnonzero(is_selected)
                sources, targets, excess = sources[indices], targets[indices], excess[indices]
            copy_blocks(width, sources, targets)
            if width < max_length:
                copy_blocks(width, sources + excess, targets + excess)
            width *= 2


def format_numbers(numbers: NDArray[np.float64] | Int64Array) -> ByteSpans:
    """Format finite `numbers` in the shortest form that round-trips, by orjson's serializer."""
    if numbers.dtype == float and (np.abs(numbers) < MAX_EXACT_INTEGER).all():
        integers = numbers.astype(np.int64)
        numbers = integers if (integers == numbers).all() else numbers
    # Adding zero turns -0, which Excel does not have, into 0.
    json_array = orjson.dumps(numbers + 0, option=orjson.OPT_SERIALIZE_NUMPY)
    last_terminator = b"," if len(numbers) else b""
    spans = ByteSpans.from_terminated(json_array[1:-1] + last_terminator, b",")
    if numbers.dtype == float and len(numbers):
        # Other programs read a number as an integer only if it has no ".0".
        suffixes = view_sliding_words(spans.buffer, "<u2")[spans.ends - 2]
        spans.lengths[suffixes == pack_word(b".0")] -= 2
    return spans


def interleave_spans(*fields: ByteSpans | bytes) -> ByteArray:
    """Concatenate string 0 of every field, then string 1 of every field, and so on.

    A field given as `bytes` is a constant, which is repeated for every index.
    """
    fields = _merge_adjacent_constants(fields)
    field_lengths = list(map(_get_lengths, fields))
    total_lengths = np.asarray(sum(field_lengths))
    output = np.empty(total_lengths.sum(), np.uint8)
    offsets = total_lengths.cumsum() - total_lengths
    for field, lengths in zip(fields, field_lengths, strict=True):
        if isinstance(field, ByteSpans):
            field.copy_to(output, offsets)
        elif field and len(output):
            view_sliding_words(output, f"V{len(field)}")[offsets] = np.void(field)
        offsets += lengths
    return output


def _get_lengths(field: ByteSpans | bytes) -> Int64Array | int:
    return field.lengths if isinstance(field, ByteSpans) else len(field)


def _merge_adjacent_constants(fields: Sequence[ByteSpans | bytes]) -> tuple[ByteSpans | bytes, ...]:
    merged: list[ByteSpans | bytes] = []
    for field in fields:
        if merged and isinstance(field, bytes) and isinstance(merged[-1], bytes):
            merged[-1] += field
        else:
            merged.append(field)
    return tuple(merged)


def replace_spans(
    original: bytes, starts: Int64Array, ends: Int64Array, *replacement: ByteSpans | bytes
) -> bytes:
    """Replace each `original[starts[i] : ends[i]]` by string i of every field of `replacement`.

    The spans must be sorted and must not overlap.
    """
    gap_starts = np.append(0, ends)
    gaps = ByteSpans(np.frombuffer(original, np.uint8), gap_starts[:-1], starts - gap_starts[:-1])
    return b"".join([interleave_spans(gaps, *replacement).data, original[gap_starts[-1] :]])
