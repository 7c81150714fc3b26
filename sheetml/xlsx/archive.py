"""The zip container. Members stay compressed, so unchanged ones are copied byte for byte."""

import io
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from isal import isal_zlib

from sheetml.errors import SheetmlError
from sheetml.xlsx.xml_parsing import CorruptFileError

# Large enough to amortize the overhead of each numpy call, and small enough to stay in cache.
BLOCK_SIZE = 1 << 20
# A full sheet of 1,048,576 rows and 50 columns decompresses to about 2.5 GB.
MAX_PACKAGE_BYTES = 4_000_000_000
# For a part that is read at once. Worksheets are streamed, so the largest such part is the shared
# string table.
MAX_PART_BYTES = 1_000_000_000

_RAW_DEFLATE_WBITS = -15
_COMPRESSION_LEVEL = 1
_EMPTY_FINAL_BLOCK = b"\x03\x00"
_SUPPORTED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_LOCAL_HEADER_SIGNATURE = b"PK\x03\x04"
_CENTRAL_HEADER_SIGNATURE = b"PK\x01\x02"
_END_RECORD_SIGNATURE = b"PK\x05\x06"
# The signature, and the lengths of the name and the extra field that follow the header.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_VERSION = 20
_ENCRYPTED_FLAG = 1
_UTF8_NAME_FLAG = 0x800
_DOS_MIDNIGHT, _DOS_JANUARY_1980 = 0, 0x21


class ZipMember(NamedTuple):
    """A file in the archive. `size` and `checksum` (CRC-32) describe its uncompressed bytes."""

    compressed_data: tuple[bytes | memoryview, ...]
    size: int
    checksum: int
    method: int = zipfile.ZIP_DEFLATED

    def __reduce__(self) -> tuple[object, ...]:
        """Convert the memory views, which cannot be pickled."""
        compressed_data = tuple(map(bytes, self.compressed_data))
        return ZipMember, (compressed_data, self.size, self.checksum, self.method)

    @classmethod
    def from_bytes(cls, content: bytes) -> ZipMember:
        return cls.from_segments([deflate_segment(content)])

    @classmethod
    def from_segments(cls, segments: Iterable[ZipMember]) -> ZipMember:
        """Concatenate the results of `deflate_segment` into one complete DEFLATE stream."""
        compressed_data: list[bytes | memoryview] = []
        size = checksum = 0
        for segment in segments:
            compressed_data += segment.compressed_data
            size += segment.size
            checksum = isal_zlib.crc32_combine(checksum, segment.checksum, segment.size)
        return cls((*compressed_data, _EMPTY_FINAL_BLOCK), size, checksum)

    @property
    def is_large(self) -> bool:
        """Whether it has enough blocks to be processed in threads, with progress reports."""
        return self.size > 2 * BLOCK_SIZE

    def read_bytes(self, description: str) -> bytes:
        """Decompress the whole member. `description` names it in the error if it is too large."""
        if self.size > MAX_PART_BYTES:
            raise SheetmlError(
                f"{description} would unpack to {self.size / 1e9:.1f} GB, and the limit for one "
                f"part of a workbook is {MAX_PART_BYTES / 1e9:.0f} GB.",
                "Save the model's sheets in a new workbook.",
            )
        return b"".join(self.iterate_blocks())

    def iterate_blocks(self) -> Iterator[bytes]:
        """Decompress in blocks of up to `BLOCK_SIZE` bytes, and verify the size and checksum.

        It stops at the declared size, which guards against a zip bomb.
        """
        size = checksum = 0
        for block in self._decompress_blocks():
            size += len(block)
            if size > self.size:
                break
            checksum = isal_zlib.crc32(block, checksum)
            yield block
        if (size, checksum) != (self.size, self.checksum):
            raise CorruptFileError("its compressed data does not match its checksum")

    def _decompress_blocks(self) -> Iterator[bytes]:
        inflater = isal_zlib.decompressobj(_RAW_DEFLATE_WBITS)
        for buffer in self.compressed_data:
            for start in range(0, len(buffer), BLOCK_SIZE):
                pending = bytes(buffer[start : start + BLOCK_SIZE])
                if self.method == zipfile.ZIP_STORED:
                    yield pending
                    continue
                try:
                    while not inflater.eof and (block := inflater.decompress(pending, BLOCK_SIZE)):
                        pending = inflater.unconsumed_tail
                        yield block
                except isal_zlib.error:  # type: ignore[misc]
                    raise CorruptFileError("its compressed data is corrupt") from None


def deflate_segment(content: bytes | memoryview) -> ZipMember:
    """Compress `content` independently, for `ZipMember.from_segments`.

    The full flush ends the segment on a byte boundary and leaves the stream unterminated.
    """
    deflater = isal_zlib.compressobj(_COMPRESSION_LEVEL, wbits=_RAW_DEFLATE_WBITS)
    compressed_data = deflater.compress(content), deflater.flush(isal_zlib.Z_FULL_FLUSH)
    return ZipMember(compressed_data, len(content), isal_zlib.crc32(content))


def read_archive(content: bytes) -> dict[str, ZipMember]:
    """Return the members of the zip file `content` by name, as views of it."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename[-1:] not in "/\\"]
        return {
            entry.filename.replace("\\", "/"): _read_member(content, entry) for entry in entries
        }
    except zipfile.BadZipFile, struct.error, NotImplementedError, ValueError, OverflowError:
        raise CorruptFileError("its zip directory is truncated or corrupt") from None


def _read_member(content: bytes, entry: zipfile.ZipInfo) -> ZipMember:
    if entry.flag_bits & _ENCRYPTED_FLAG or entry.compress_type not in _SUPPORTED_METHODS:
        raise CorruptFileError("it was zipped with a password or a method that Excel does not read")
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(content, entry.header_offset)
    if signature != _LOCAL_HEADER_SIGNATURE:
        raise zipfile.BadZipFile
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    compressed_data = memoryview(content)[start : start + entry.compress_size]
    return ZipMember((compressed_data,), entry.file_size, entry.CRC, entry.compress_type)


def write_archive(file: BinaryIO, members: Mapping[str, ZipMember]) -> None:
    """Write a zip file, since `zipfile` does not accept data that is already compressed.

    All members have one fixed timestamp, so the output is reproducible.
    """
    if sum(member.size for member in members.values()) > MAX_PACKAGE_BYTES:
        raise OSError(0, "it would unpack to more than 4 GB")
    central_directory = bytearray()
    for name, member in members.items():
        encoded_name = name.encode()
        flags = 0 if name.isascii() else _UTF8_NAME_FLAG
        compressed_size, extra_length = sum(map(len, member.compressed_data)), 0
        # The fields that the local header and the central directory header have in common.
        common_fields = struct.pack(
            "<5H3I2H",
            *(_ZIP_VERSION, flags, member.method, _DOS_MIDNIGHT, _DOS_JANUARY_1980),
            *(member.checksum, compressed_size, member.size, len(encoded_name), extra_length),
        )
        central_directory += struct.pack(
            "<4sH26s10xI", _CENTRAL_HEADER_SIGNATURE, _ZIP_VERSION, common_fields, file.tell()
        )
        central_directory += encoded_name
        file.writelines(
            [_LOCAL_HEADER_SIGNATURE, common_fields, encoded_name, *member.compressed_data]
        )
    count = len(members)
    end_record = struct.pack(
        "<4s4x2H2I2x", _END_RECORD_SIGNATURE, count, count, len(central_directory), file.tell()
    )
    file.write(central_directory + end_record)
