"""Choose and check output paths, so that no input or earlier result is overwritten by mistake."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path

from sheetml.errors import SheetmlError
from sheetml.files.atomic import check_writable, reserve_path
from sheetml.files.paths import expand_path

FilePath = str | os.PathLike[str]


def is_glob_pattern(path: FilePath) -> bool:
    """Test whether `path` has wildcards, and is not the literal name of a file."""
    has_wildcard = any(wildcard in str(path) for wildcard in "*?")
    return has_wildcard and not os.path.lexists(expand_path(path))


def get_default_fit_path(input_path: Path) -> Path:
    """Return `BOOK.fit.xlsx` beside the input, whether or not it exists."""
    stem = re.sub(r"\.fit(-\d+)?$", "", input_path.stem)
    return input_path.with_name(f"{stem}.fit{input_path.suffix}")


def reserve_output(named_path: Path | None, default_path: Path) -> AbstractContextManager[Path]:
    """Provide the path to write in the block: `named_path`, or else an unused `default_path`.

    Concurrent processes get distinct numbered paths, which `find_unused_path` does not guarantee.
    """
    if named_path:
        return nullcontext(named_path)
    return reserve_path(generate_numbered_paths(default_path))


def find_unused_fit_path(input_path: Path) -> Path:
    return find_unused_path(get_default_fit_path(input_path))


def find_unused_path(base_path: Path) -> Path:
    return next(path for path in generate_numbered_paths(base_path) if not os.path.lexists(path))


def generate_numbered_paths(base_path: Path) -> Iterator[Path]:
    """Yield `base_path`, and then the same path with -2, -3 and so on after its stem."""
    yield base_path
    for number in count(2):
        yield base_path.with_stem(f"{base_path.stem}-{number}")


def check_not_input(output_path: Path | None, input_path: Path | None) -> None:
    """Reject an output that would overwrite a further input, such as a data file."""
    if not (output_path and input_path and output_path.exists() and input_path.exists()):
        return
    if output_path.samefile(input_path):
        raise SheetmlError(f"{output_path} is the input. Name another output.")


def resolve_output_path(input_path: Path, output: FilePath | None, in_place: bool) -> Path | None:
    """Return the path to write, if any. Commands also call this before the work, to fail early."""
    if output is None and not in_place:
        return None
    path = input_path if output is None else expand_path(output)
    try:
        is_input = path.exists() and input_path.exists() and path.samefile(input_path)
        is_directory = path.is_dir()
        has_parent_directory = path.parent.is_dir()
    except OSError as error:
        raise SheetmlError(f"{path} cannot be written: {error.strerror}.") from None
    if is_input and not in_place:
        raise SheetmlError(
            f"{path} is the input. Name another output, or give --in-place to change the input."
        )
    if in_place and not input_path.exists():
        raise SheetmlError(
            f"{input_path} does not exist, so --in-place cannot write to it. Use -o."
        )
    if in_place and not is_input:
        raise SheetmlError(
            f"--in-place writes to {input_path}, not to {path}. Give only one of them."
        )
    if is_directory:
        example = find_unused_fit_path(path / input_path.name)
        raise SheetmlError(f"{path} is a directory. Name a file, such as {example}.")
    if not has_parent_directory:
        raise SheetmlError(f"{path} cannot be written: there is no directory {path.parent}.")
    check_writable(path)
    return path
