"""`watch`: fit a workbook again each time that it is saved."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import Any

from sheetml.api.fit_result import FitResult
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import is_open_in_spreadsheet
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.parallel import propagate_interrupts
from sheetml.workflows.fit import fit_workbook
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.source_file import FileStamp, read_file_stamp


def watch(
    book: FilePath, *, output: FilePath | None = None, poll: float = 0.25, **options: Any
) -> Iterator[FitResult | SheetmlError]:
    """Fit now and after every save, indefinitely. The options are those of `fit`.

    A `SheetmlError` is yielded, not raised, as the next save may fix it. Each result replaces the
    previous one, unless that is open or was edited; then it gets a numbered name. `poll` is the
    polling interval in seconds.
    """
    input_path = expand_path(book)
    if options.get("in_place"):
        raise SheetmlError("--watch cannot write into the workbook that it watches. Use -o.")
    base_path = expand_path(output) if output else output_paths.find_unused_fit_path(input_path)
    if not is_open_in_spreadsheet(base_path):
        output_paths.resolve_output_path(input_path, base_path, in_place=False)
    # An output may be replaced while it has the stamp that is recorded here.
    output_stamps = {base_path.absolute(): read_file_stamp(base_path) if output else None}
    input_stamp = read_file_stamp(input_path)
    if input_stamp is None:
        raise SheetmlError(f"There is no file {input_path} to watch. Check its name and directory.")
    initial_directory = Path.cwd()
    while True:
        result: FitResult | SheetmlError
        try:
            with propagate_interrupts(), _reserve_output(base_path, output_stamps) as output_path:
                fit_options = FitOptions.from_keywords(output=output_path, **options)
                result = FitResult.from_completed_fit(fit_workbook(input_path, fit_options))
                output_stamps[output_path.absolute()] = read_file_stamp(output_path)
        except SheetmlError as error:
            result = error
        yield result
        if Path.cwd() != initial_directory:
            # The caller has changed the working directory between two results.
            input_path = initial_directory / input_path
            base_path = initial_directory / base_path
            if isinstance(data := options.get("data"), str | os.PathLike):
                options["data"] = initial_directory / expand_path(data)
        input_stamp = _wait_for_save(input_path, input_stamp, poll)


def _wait_for_save(path: Path, fitted_stamp: FileStamp, poll_interval: float) -> FileStamp:
    """Poll `path` until it has a new stamp twice in a row, and return that.

    Excel saves in several steps, between which the file does not exist.
    """
    previous_stamp: FileStamp | None = fitted_stamp
    while True:
        time.sleep(poll_interval)
        stamp = read_file_stamp(path)
        if stamp is not None and stamp == previous_stamp and stamp != fitted_stamp:
            return stamp
        previous_stamp = stamp


def _reserve_output(
    base_path: Path, output_stamps: dict[Path, FileStamp | None]
) -> AbstractContextManager[Path]:
    """Select the first numbered path that is unused, or is an unchanged and closed output."""
    for path in takewhile(Path.exists, output_paths.generate_numbered_paths(base_path)):
        is_unchanged = read_file_stamp(path) == output_stamps.get(path.absolute())
        if is_unchanged and not is_open_in_spreadsheet(path):
            return nullcontext(path)
    return output_paths.reserve_output(None, base_path)
