"""The input and output paths of a batch. Wildcards are expanded here, as Windows shells do not."""

import glob
import io
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import check_writable
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.formatting import format_truncated_list
from sheetml.internal_errors import log_internal_error

# A defined name that marks a workbook as the result table of a batch, whatever its file name.
TABLE_MARKER_NAME = "sheetml_fits"
_MARKER_SEARCH_BYTES = 100_000
_DEFAULT_OUTPUT_NAME = re.compile(r"\.fits?(-\d+)?\.\w+$", re.IGNORECASE)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TABLE_SUFFIXES = (".xlsx", ".csv", ".json")
_LOCK_FILE_PREFIX = "~$"
_MAX_LISTED_PATHS = 3
_SORT_KEY_DIGITS = 20
# What `zipfile` raises for a corrupt or encrypted archive, or for a missing member.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def expand_workbook_paths(patterns: FilePath | Iterable[FilePath]) -> tuple[list[Path], list[Path]]:
    """Return the distinct workbooks to fit, and the earlier outputs that are skipped.

    Earlier outputs are fitted only if there is nothing else. Excel's lock files are ignored.
    """
    if isinstance(patterns, str | os.PathLike):
        patterns = [patterns]
    paths_by_identity: dict[str, Path] = {}
    for pattern in map(expand_path, patterns):
        matches = _expand_glob(pattern) if output_paths.is_glob_pattern(pattern) else [pattern]
        for path in matches:
            paths_by_identity.setdefault(os.path.normcase(os.path.realpath(path)), path)
    # The shell may have expanded the wildcards already, so explicit names are filtered too.
    paths = [
        path for path in paths_by_identity.values() if not path.name.startswith(_LOCK_FILE_PREFIX)
    ]
    if not paths:
        raise SheetmlError("No workbook was given. Files that begin with ~$ are Excel's locks.")
    inputs = [path for path in paths if not _DEFAULT_OUTPUT_NAME.search(path.name)]
    if not inputs:
        return paths, []
    return inputs, [path for path in paths if _DEFAULT_OUTPUT_NAME.search(path.name)]


def list_skip_warnings(paths: Sequence[Path], skipped_paths: Sequence[Path]) -> list[str]:
    """Warn of each skipped output whose input is not in `paths`: it may be a model's only copy."""
    stems = tuple({path.stem for path in paths})
    orphans = [
        str(path)
        for path in skipped_paths
        if not path.name.startswith(stems) and not _is_result_table_file(path)
    ]
    if not orphans:
        return []
    return [
        f"Skipped as earlier results: {format_truncated_list(orphans, _MAX_LISTED_PATHS)}. "
        "To fit such a file, rename it or give it without the others."
    ]


def _expand_glob(pattern: Path) -> list[Path]:
    # Brackets are common in file names, and are not wildcards on Windows.
    names = glob.glob(str(pattern).replace("[", "[[]"), recursive=True)  # noqa: PTH207
    paths = map(Path, sorted(names, key=_get_natural_sort_key))
    workbooks = [
        path for path in paths if path.suffix.lower() in _WORKBOOK_SUFFIXES and path.is_file()
    ]
    if not workbooks:
        raise SheetmlError(
            f"No .xlsx or .xlsm file matches {pattern}. Check the name and the directory."
        )
    return workbooks


def _get_natural_sort_key(name: str) -> list[str]:
    """Pad numbers with zeros, so that "plate 2" sorts before "plate 10"."""
    tokens = re.split(r"(\d+)", name.lower())
    return [token.zfill(_SORT_KEY_DIGITS) if token.isdigit() else token for token in tokens]


def is_result_table(content: bytes) -> bool:
    """Test a workbook for the marker of a result table. Its fit will report a corrupt file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)).open("xl/workbook.xml") as member:
            return f'name="{TABLE_MARKER_NAME}"'.encode() in member.read(_MARKER_SEARCH_BYTES)
    except Exception as error:
        if not isinstance(error, _ARCHIVE_ERRORS):
            log_internal_error(error, "the search for a result table's marker")
        return False


def _is_result_table_file(path: Path) -> bool:
    try:
        return is_result_table(path.read_bytes())
    except OSError:
        return False


def resolve_table_path(output: FilePath, input_paths: Iterable[Path]) -> Path:
    """Check the table's path. It may be one of `input_paths` only if that is an earlier table."""
    path = expand_path(output)
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        raise SheetmlError(
            f"The table of a batch cannot be written as {path.name}. End its name with .xlsx, "
            ".csv or .json. A directory for each fit's own workbook is given with --workbooks."
        )
    if not _is_result_table_file(path):
        for input_path in input_paths:
            output_paths.check_not_input(path, input_path)
    check_writable(path)
    return path


def get_default_table_path(book_paths: Sequence[Path]) -> Path:
    """Return `BOOK.fits.xlsx`, or `all.fits.xlsx` beside the first of several. It may exist."""
    stem = book_paths[0].stem if len(book_paths) == 1 else "all"
    return book_paths[0].parent / f"{stem}.fits.xlsx"


def create_output_directory(directory: FilePath) -> Path:
    path = expand_path(directory)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SheetmlError(f"The directory {path} cannot be created: {error.strerror}.") from None
    return path
