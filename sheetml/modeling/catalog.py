"""Locate the built-in templates."""

from difflib import get_close_matches
from pathlib import Path

from sheetml.errors import SheetmlError
from sheetml.files.paths import expand_path

# A wheel has the templates inside the package, and a checkout beside it.
_WHEEL_DIRECTORY = Path(__file__).with_name("template_files")
_CHECKOUT_DIRECTORY = Path(__file__).parents[2] / "templates"


def list_builtin_templates() -> dict[str, Path]:
    """List the path of each built-in template, sorted by name."""
    directory = _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.is_dir() else _CHECKOUT_DIRECTORY
    return dict(sorted((path.stem, path) for path in directory.glob("[a-z]*.xlsx")))


def resolve_template_path(template: str | Path) -> Path:
    """Resolve `template`, which is a built-in template's name or any workbook's path."""
    templates = list_builtin_templates()
    if isinstance(template, str) and template.lower() in templates:
        return templates[template.lower()]
    path = expand_path(template)
    if path.suffix or path.is_file():
        return path
    if matches := get_close_matches(path.name.lower(), templates):
        hint = f"Did you mean {' or '.join(matches)}?"
    else:
        hint = f"There are {', '.join(templates)}."
    raise SheetmlError(f"There is no template {path.name!r}.", hint)
