"""The checkpoint file `TABLE.resume`, from which an interrupted batch resumes."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson

from sheetml.errors import SheetmlError
from sheetml.files.permissions import Permissions, create_file
from sheetml.workflows.batch.task import FitSummary

_DIGEST_LENGTH = 32


def compute_digest(*values: object) -> str:
    """Hash arrays and bytes by their content, and any other value by its `repr`."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            value = value.tolist() if value.dtype == object else value.tobytes()
        digest.update(value if isinstance(value, bytes) else ascii(value).encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


class Checkpoint:
    """The summaries of finished tasks, by task key. None marks one that needs an individual fit.

    The file is append-only JSON Lines. An incomplete line is ignored, so the process may end at any
    time. Without a `table_path` there is no file.
    """

    def __init__(self, table_path: Path | None, permissions: Permissions) -> None:
        self._permissions = permissions
        self._path = table_path and table_path.with_name(table_path.name + ".resume")
        self.summaries = _read_summaries(self._path) if self._path else {}

    def add_summaries(self, summaries: Mapping[str, FitSummary | None]) -> None:
        self.summaries.update(summaries)
        if not (self._path and summaries):
            return
        try:
            with suppress(FileExistsError):
                create_file(self._path, self._permissions)
            with self._path.open("ab") as file:
                file.write(b"\n" + orjson.dumps(summaries, option=orjson.OPT_SERIALIZE_NUMPY))
        except OSError as error:
            raise SheetmlError(
                f"{self._path} cannot be written: {error.strerror}. Name an output in another "
                "directory. No file was changed."
            ) from None

    def delete_file(self) -> None:
        # A file that remains only makes the same batch resume.
        if self._path:
            with suppress(OSError):
                self._path.unlink()


def _read_summaries(path: Path) -> dict[str, FitSummary | None]:
    """Read a checkpoint file, if there is one. A task whose workbook was deleted is run again."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return {}
    summaries: dict[str, FitSummary | None] = {}
    for line in lines:
        with suppress(ValueError, TypeError):
            summaries.update(orjson.loads(line))
    for key, summary in summaries.items():
        if summary and summary["output"] and not os.path.lexists(summary["output"]):
            summaries[key] = None
    return summaries
