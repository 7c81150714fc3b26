"""`templates`: list the templates, or print or copy one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sheetml import xlsx
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes, write_atomically
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.files.permissions import read_permissions
from sheetml.grid import Area
from sheetml.modeling.catalog import list_builtin_templates, resolve_template_path
from sheetml.render import ReportSection, ReportTable, render_text
from sheetml.render.workbook_listing import render_workbook_listing


@dataclass(frozen=True, repr=False)
class TemplatesResult:
    """`summaries` has each template's description, and `text` the listing of a single template."""

    summaries: dict[str, str]
    text: str | None = None
    output: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        entries = [{"name": name, "summary": summary} for name, summary in self.summaries.items()]
        return {"templates": entries, "text": self.text, "output": self.output and str(self.output)}

    def __repr__(self) -> str:
        if self.output:
            return f"Wrote {self.output}"
        if self.text is not None:
            return self.text
        table = ReportTable(["Template", "Model"], list(self.summaries.items()), show_all_rows=True)
        return render_text([ReportSection("", table=table)])


def templates(name: FilePath | None = None, *, copy: FilePath | None = None) -> TemplatesResult:
    """List the built-in templates, or render the template or workbook `name` as text.

    With `copy`, also copy it to that file or directory.
    """
    if name is None:
        if copy:
            raise SheetmlError(
                "Name the template to copy, as in: templates logistic --copy my.xlsx"
            )
        summaries = {
            template_name: _read_summary(xlsx.read_document(path))
            for template_name, path in list_builtin_templates().items()
        }
        return TemplatesResult(summaries)
    path = resolve_template_path(name if isinstance(name, str) else Path(name))
    document = xlsx.read_document(path)
    output_path = _copy_template(path, expand_path(copy)) if copy else None
    listing = render_workbook_listing(document.workbook)
    return TemplatesResult({path.stem: _read_summary(document)}, listing, output_path)


def _copy_template(source: Path, destination: Path) -> Path:
    """Copy `source` to the file or directory `destination`, without replacing any file."""
    output_path = destination / source.name if destination.is_dir() else destination
    if os.path.lexists(output_path):
        raise SheetmlError(
            f"{output_path} exists already, and may hold your edits.", "Name another."
        )
    output_paths.resolve_output_path(source, output_path, in_place=False)
    with restrict_writes(read_permissions(source)):
        write_atomically(output_path, lambda file: file.write(source.read_bytes()))
    return output_path


def _read_summary(document: xlsx.Document) -> str:
    """Read the description under the title, in A2 of the first sheet."""
    first_sheet = next(iter(document.workbook.sheets))
    return str(document.workbook.read(Area(first_sheet, 2, 1, 2, 1)).item() or "")
