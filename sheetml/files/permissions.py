"""File permissions: an output grants no access that one of its inputs denies."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ACL_ATTRIBUTE = "system.posix_acl_access"
_OWNER_READ_WRITE = 0o600
_ALL_READ_WRITE = 0o666
# As an argument of `os.chown`, it leaves the user or the group as it is.
_UNCHANGED_ID = -1


class Permissions(NamedTuple):
    """An upper bound on a file's mode.

    Its group bits apply only to a file with the same `group_id` and the same `acl`. With an access
    control list, those bits are the mask of its entries.
    """

    mode: int = 0o777
    group_id: int | None = None
    acl: bytes = b""

    def intersect(self, other: Permissions) -> Permissions:
        _, group_id, acl = other if self.group_id is None else self
        mode = self.get_mode(group_id, acl) & other.get_mode(group_id, acl)
        return Permissions(mode, group_id, acl)

    def get_mode(self, group_id: int | None, acl: bytes = b"") -> int:
        """Return the bound for a file that has `group_id` and `acl`."""
        has_same_group = self.group_id is None or (self.group_id, self.acl) == (group_id, acl)
        return self.mode if has_same_group else _drop_group_access(self.mode)


def read_permissions(*paths: Path | None) -> Permissions:
    """Intersect the permissions of `paths`. A missing file or a pipe sets no bound."""
    permissions = Permissions()
    for path in filter(None, paths):
        try:
            status = path.stat()
        except OSError:
            # The code that reads the file reports the error.
            continue
        if stat.S_ISREG(status.st_mode):
            # The copy of a read-only file is writable by its owner.
            mode = stat.S_IMODE(status.st_mode) | _OWNER_READ_WRITE | stat.S_IXUSR
            permissions = permissions.intersect(Permissions(mode, status.st_gid, _read_acl(path)))
    return permissions


def create_file(path: Path, permissions: Permissions, replaced_path: Path | None = None) -> None:
    """Create an empty file within `permissions` and the umask. Raises `FileExistsError`.

    If `replaced_path` exists, its owner, group and mode are used instead of the defaults.
    """
    if replaced_path and replaced_path.exists():
        path.touch(_OWNER_READ_WRITE, exist_ok=False)
        status = replaced_path.stat()
        _try_chown(path, status.st_uid, status.st_gid)
        group_id = path.stat().st_gid
        mode = Permissions(stat.S_IMODE(status.st_mode), status.st_gid).get_mode(group_id)
        if sys.platform == "linux" and (acl := _read_acl(replaced_path)):
            os.setxattr(path, _ACL_ATTRIBUTE, acl)
    else:
        path.touch(permissions.mode & _ALL_READ_WRITE, exist_ok=False)
        depends_on_group = permissions.mode != _drop_group_access(permissions.mode)
        if permissions.group_id is not None and depends_on_group:
            _try_chown(path, _UNCHANGED_ID, permissions.group_id)
        status = path.stat()
        mode, group_id = stat.S_IMODE(status.st_mode), status.st_gid
    mode &= permissions.get_mode(group_id, _read_acl(path))
    if mode != stat.S_IMODE(path.stat().st_mode):
        # FAT and some network file systems have no modes, and reject chmod.
        with suppress(PermissionError):
            path.chmod(mode)


def _drop_group_access(mode: int) -> int:
    """Limit both the group and all others to the access that both have."""
    common_bits = mode >> 3 & mode & stat.S_IRWXO
    return mode & stat.S_IRWXU | common_bits << 3 | common_bits


def _try_chown(path: Path, user_id: int, group_id: int) -> None:
    """Set the group and the owner where permitted. The caller reads back which group was set.

    Only root can change the owner, and only a member can choose the group.
    """
    if sys.platform != "win32":
        for identifiers in ((_UNCHANGED_ID, group_id), (user_id, _UNCHANGED_ID)):
            with suppress(OSError):
                os.chown(path, *identifiers)


def _read_acl(path: Path) -> bytes:
    """Return the access control list, or nothing if the file or its file system has none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, _ACL_ATTRIBUTE)
    return b""
