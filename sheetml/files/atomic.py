"""Atomic writes: a temporary file is written, synchronized and renamed over its target."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sheetml.errors import SheetmlError
from sheetml.files.permissions import Permissions, create_file

_TEMPORARY_SUFFIX = ".sheetml-tmp"


class _WritePolicy(NamedTuple):
    permissions: Permissions
    replace_file: Callable[[Path, Path], object]


_policy: ContextVar[_WritePolicy] = ContextVar("write_policy")
_DEFAULT_POLICY = _WritePolicy(Permissions(), Path.replace)


@contextmanager
def restrict_writes(
    permissions: Permissions, replace_file: Callable[[Path, Path], object] | None = None
) -> Iterator[None]:
    """Make `write_atomically` create files with at most `permissions`, within the block.

    `replace_file(temporary_path, target)` performs the final rename, and may reject it by raising.
    """
    outer_policy = _policy.get(_DEFAULT_POLICY)
    policy = _WritePolicy(
        outer_policy.permissions.intersect(permissions), replace_file or outer_policy.replace_file
    )
    with _policy.set(policy):
        yield


@contextmanager
def reserve_path(candidates: Iterable[Path]) -> Iterator[Path]:
    """Yield the first of `candidates` that does not exist, locked against other processes."""
    for path in candidates:
        if os.path.lexists(path):
            continue
        # A lock file, unlike an empty placeholder, cannot be mistaken for a result after a crash.
        name_hash = zlib.crc32(os.fsencode(path.name.casefold()))
        lock_path = path.with_name(f".{name_hash:08x}{_TEMPORARY_SUFFIX}")
        try:
            lock_path.touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            cause = _describe_os_error(error, has_temporary_file=False)
            raise _build_write_error(path, cause) from None
        try:
            if not os.path.lexists(path):
                yield path
                return
        finally:
            _clean_up_file(lock_path)


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Call `write` with a temporary file, which replaces `path` only once it is complete."""
    with _create_temporary_file(path) as (temporary_path, target):
        with temporary_path.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        _policy.get(_DEFAULT_POLICY).replace_file(temporary_path, target)


def check_writable(path: Path) -> None:
    """Raise now the `SheetmlError` that `write_atomically` would raise for `path` later."""
    with _create_temporary_file(path):
        pass


def is_open_in_spreadsheet(path: Path) -> bool:
    """Return whether a spreadsheet program has the file open."""
    if not path.is_file():
        return False
    if os.name != "nt":
        return _find_lock_file(path) is not None
    try:
        path.open("r+b").close()
    except PermissionError:
        return True
    return False


def _find_lock_file(path: Path) -> Path | None:
    """Find Excel's or LibreOffice's lock file. Only on Windows do they lock the workbook itself."""
    lock_paths = (path.with_name(name) for name in (f"~${path.name}", f".~lock.{path.name}#"))
    return next(filter(os.path.exists, lock_paths), None)


@contextmanager
def _create_temporary_file(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a new empty file, and its target in the same directory: `path` with links resolved.

    An `OSError` in the block is converted to a `SheetmlError`.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.parent / f".{os.urandom(6).hex()}{_TEMPORARY_SUFFIX}"
    try:
        _check_replaceable(path, target)
        create_file(temporary_path, _policy.get(_DEFAULT_POLICY).permissions, replaced_path=target)
        yield temporary_path, target
    except OSError as error:
        cause = _describe_os_error(error, has_temporary_file=os.path.lexists(temporary_path))
        raise _build_write_error(path, cause) from None
    finally:
        _clean_up_file(temporary_path)


def _clean_up_file(path: Path) -> None:
    # The file may be absent, and a failure here must not replace the result or the original error.
    with suppress(OSError):
        path.unlink()


def _check_replaceable(path: Path, target: Path) -> None:
    """Reject an existing `target` that must not be replaced. The message names it as `path`."""
    if not target.exists():
        return
    if not target.is_file():
        file_type = "directory" if target.is_dir() else "device"
        raise _build_write_error(path, f"it is a {file_type}. Name a file")
    if not os.access(target, os.W_OK):
        raise _build_write_error(path, "it is read-only. Name another output")
    if is_open_in_spreadsheet(target):
        lock_path = _find_lock_file(target)
        lock_hint = f" (or delete {lock_path.name} if it is closed)" if lock_path else ""
        cause = "it is open in Excel or another program"
        raise _build_write_error(path, f"{cause}. Close it{lock_hint}, or name another output")


def _describe_os_error(error: OSError, has_temporary_file: bool) -> str:
    """Return the cause and the fix. With a temporary file, a `PermissionError` is the rename's."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "its directory does not exist. Name another output"
    if not isinstance(error, PermissionError):
        return f"{(error.strerror or str(error)).lower()}. Name another output"
    if has_temporary_file:
        return "it may not be replaced. If it is open in Excel, close it; or name another output"
    return "you may not write in its directory. Name an output in another directory with -o"


def _build_write_error(path: Path, cause: str) -> SheetmlError:
    return SheetmlError(f"{path} cannot be written: {cause}. No file was changed.")
