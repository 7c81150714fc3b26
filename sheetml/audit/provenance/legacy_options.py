"""Read the options of a format 1 Fit sheet, which recorded them only as a command line.

Format 1 is frozen, so a new option needs no change here.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from sheetml.grid import Scalar

_OPTION = re.compile(r'--([\w-]+)(?: (?!--)("[^"]*"|\S+))?')
_FLAGS = {"append", "allow_negative", "relax_integers", "robust", "profile", "influence"}
_REPEATABLE_OPTIONS = {"reach", "vary", "subject_to", "interval"}
_NUMBER_TYPES: dict[str, Callable[[str], float]] = {
    **dict.fromkeys(["seed", "restarts", "bootstrap", "cv"], int),
    **dict.fromkeys(["gap", "time_limit", "level", "threshold", "holdout"], float),
}
# Version 0.2.0 had no --method, and reported this for the smooth problems that `newton` solves.
_NEWTON_DESCRIPTION = "trust-region Newton with exact derivatives"


def parse_legacy_options(command_line: str, method_description: Scalar) -> dict[str, object]:
    """Convert the Options and Method facts of a format 1 sheet to keywords of `sheetml.fit`."""
    texts_by_name: dict[str, list[str]] = {}
    for flag, text in _OPTION.findall(command_line):
        texts_by_name.setdefault(flag.replace("-", "_"), []).append(text.strip('"'))
    options: dict[str, object] = {}
    if method_description == _NEWTON_DESCRIPTION:
        options["method"] = "newton"
    for name, texts in texts_by_name.items():
        if name in _FLAGS:
            options[name] = True
        elif name in _REPEATABLE_OPTIONS:
            options[name] = texts
        elif name in _NUMBER_TYPES:
            # A number that the user has edited into other text is ignored.
            with suppress(ValueError):
                options[name] = _NUMBER_TYPES[name](texts[-1])
        else:
            options[name] = texts[-1]
    return options
