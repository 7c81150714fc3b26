"""The file that a book was opened from, and the conflict check for saving in place."""

import os
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from sheetml.errors import SheetmlError
from sheetml.xlsx.reader.document import check_file_signature

# What messages and default output names call a workbook that was not opened by its path.
IN_MEMORY_STEM = "in-memory"
_MACRO_PART_NAME = b"xl/vbaProject.bin"


class OpenpyxlWorkbook(Protocol):
    """What sheetml uses of `openpyxl.Workbook`, which is not a dependency."""

    def save(self, filename: IO[bytes], /) -> None: ...


type InMemoryWorkbook = bytes | bytearray | memoryview | IO[bytes] | OpenpyxlWorkbook


def read_in_memory_workbook(source: InMemoryWorkbook) -> tuple[Path, bytes]:
    """Return a file name for `source`, and its content. A seekable file is read from its start."""
    try:
        if isinstance(source, bytes | bytearray | memoryview):
            content = bytes(source)
        elif hasattr(source, "read"):
            content = _read_stream(source)
        elif hasattr(source, "save") and hasattr(source, "worksheets"):
            source.save(buffer := BytesIO())
            content = buffer.getvalue()
        else:
            raise SheetmlError(
                f"The workbook is of type {type(source).__name__}. Give a path, bytes, a binary "
                "file object or an openpyxl Workbook."
            )
    except (OSError, TypeError, ValueError) as error:
        raise SheetmlError(f"The {type(source).__name__} cannot be read: {error}") from None
    path = Path(IN_MEMORY_STEM + (".xlsm" if _MACRO_PART_NAME in content else ".xlsx"))
    check_file_signature(path, content)
    return path, content


def _read_stream(stream: Any) -> bytes:
    if isinstance(stream, TextIOBase):
        raise SheetmlError("The workbook's file object is in text mode. Open it with mode 'rb'.")
    if hasattr(stream, "seekable") and stream.seekable():
        stream.seek(0)
    return bytes(stream.read())


class FileStamp(NamedTuple):
    modification_time_ns: int
    size: int


class SourceFile:
    """Shared by a book and all its copies, so that each detects the saves of the others.

    Each state of those books has a revision number, and the revisions form a tree. Only the saved
    revision or one of its descendants may replace the file: any other lacks part of its content.
    """

    def __init__(self, path: Path, content: bytes | None, is_in_memory: bool = False) -> None:
        # If so, `path` is only a name, and any file that has it is unrelated.
        self.is_in_memory = is_in_memory
        self._candidate_paths = path, path.absolute()
        self._resolved_path = os.path.realpath(path)
        # What the file held when it was last read or saved.
        self.content = content
        self.saved_revision = 0
        # The parent of `saved_revision`, if the two differ only by sheets that the save added.
        self.extended_revision: int | None = None
        self._parent_revisions = [0]

    @property
    def path(self) -> Path:
        """The path as given, unless a chdir or a changed link has made that another file."""
        if self.is_in_memory:
            return self._candidate_paths[0]
        return next(filter(self.is_same_file, self._candidate_paths), Path(self._resolved_path))

    def is_same_file(self, path: Path) -> bool:
        if self.is_in_memory:
            return False
        return os.path.normcase(os.path.realpath(path)) == os.path.normcase(self._resolved_path)

    def allocate_revision(self, parent: int) -> int:
        self._parent_revisions.append(parent)
        return len(self._parent_revisions) - 1

    def _includes_last_save(self, revision: int) -> bool:
        while revision > self.saved_revision:
            revision = self._parent_revisions[revision]
        return revision == self.saved_revision

    def check_unchanged(self, revision: int) -> None:
        """Raise if writing the state `revision` would overwrite a newer save."""
        path = Path(self._resolved_path)
        try:
            stamp = read_file_stamp(path)
            is_unchanged = stamp is None or path.read_bytes() == self.content
        except OSError as error:
            raise SheetmlError(f"{self.path} cannot be read: {error.strerror}.") from None
        # The stamp shows a save that was made while the content was being compared.
        if (
            not is_unchanged
            or stamp != read_file_stamp(path)
            or not self._includes_last_save(revision)
        ):
            raise SheetmlError(
                f"{self.path} has been saved since it was read, and writing in place would lose "
                "that save. Name another output, or start again from the file. No file was changed."
            )

    def replace_file(
        self, revision: int, has_added_sheets: bool, temporary_path: Path, target: Path
    ) -> None:
        """Rename `temporary_path`, which holds the state `revision`, over this file."""
        content = temporary_path.read_bytes()
        self.check_unchanged(revision)
        temporary_path.replace(target)
        self.content = content
        if has_added_sheets:
            self.extended_revision, self.saved_revision = revision, self.allocate_revision(revision)
        elif revision != self.saved_revision:
            self.extended_revision, self.saved_revision = None, revision


def read_file_stamp(path: Path) -> FileStamp | None:
    """Return None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return FileStamp(status.st_mtime_ns, status.st_size)
