"""Paths as users give them."""

import os
from pathlib import Path


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` to the home directory. `Path.expanduser` would fail on Excel's `~$` lock files."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
