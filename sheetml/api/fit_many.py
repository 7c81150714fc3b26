"""`fit_many`: many fits, and their results as one table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import orjson

from sheetml.api.result import to_json_compatible
from sheetml.data import write_csv
from sheetml.data.grouping import FieldValue, format_group_key
from sheetml.data.readers import get_source_path
from sheetml.data.table import format_column_label
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes, write_atomically
from sheetml.files.output_paths import FilePath
from sheetml.files.permissions import Permissions, read_permissions
from sheetml.formatting import format_truncated_list
from sheetml.grid import DefinedName, Scalar, Values
from sheetml.grid.dates import DAY_ZERO
from sheetml.parallel import use_workers
from sheetml.render import ReportSection, ReportTable, render_text
from sheetml.render.notebook_html import render_html
from sheetml.reports.sheets.table_sheet import build_table_sheet
from sheetml.workflows.batch import input_files
from sheetml.workflows.batch.checkpoint import Checkpoint
from sheetml.workflows.batch.input_files import TABLE_MARKER_NAME, resolve_table_path
from sheetml.workflows.batch.planner import GroupedData, plan_tasks
from sheetml.workflows.batch.result_table import BatchEntry, build_columns, build_entry_labels
from sheetml.workflows.batch.runner import BatchRunner
from sheetml.workflows.batch.task import TaskFitter
from sheetml.workflows.cell_assignments import to_string_list
from sheetml.workflows.data_replacement import DataOptions
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.timings import measure_time
from sheetml.xlsx.writer import save_new_workbook

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.data import DataSource

_PREVIEW_ROW_COUNT = 10
_PREVIEW_COLUMN_COUNT = 8
_MAX_LISTED_FITS = 3


@dataclass(frozen=True, repr=False)
class BatchResult:
    """`warnings` apply to all fits. `resumed` counts those that an earlier run had finished."""

    entries: Sequence[BatchEntry]
    warnings: tuple[str, ...]
    resumed: int
    input_paths: Sequence[Path]
    output: Path | None
    timings: dict[str, float]
    permissions: Permissions
    encoding: str | None

    @property
    def counts(self) -> dict[str, int]:
        """The number of fits with each status."""
        return dict(Counter(entry.summary["status"] for entry in self.entries))

    @property
    def status(self) -> str:
        """`optimal` if all fits are, `failed` if none has a result, and otherwise `mixed`."""
        if self.counts.keys() == {"optimal"}:
            return "optimal"
        return "mixed" if self.counts.keys() & {"optimal", "best_found"} else "failed"

    @cached_property
    def _columns(self) -> dict[str, list[FieldValue]]:
        return build_columns(self.entries)

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._columns)

    def save(self, path: FilePath) -> Path:
        """Write the table as .xlsx, .csv or .json."""
        with restrict_writes(self.permissions):
            return self._write_table(resolve_table_path(path, self.input_paths))

    def _write_table(self, path: Path) -> Path:
        suffix = path.suffix.lower()
        if suffix == ".json":
            content = orjson.dumps(self.to_dict() | {"output": str(path)})
            write_atomically(path, lambda file: file.write(content))
            return path
        date_headers = {
            header for header, column in self._columns.items() if datetime in map(type, column)
        }
        columns = {
            header: Values.from_scalars(map(_to_cell_value, column))
            for header, column in self._columns.items()
        }
        if suffix == ".csv":
            write_csv(path, columns, date_headers)
        else:
            marker = DefinedName(TABLE_MARKER_NAME, "TRUE", is_hidden=True)
            save_new_workbook(path, build_table_sheet("Fits", columns, date_headers), [marker])
        return path

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        fits = [
            {"book": entry.book, "sheet": entry.sheet, "group": entry.group, **entry.summary}
            for entry in self.entries
        ]
        return {
            "status": self.status,
            "counts": self.counts,
            "resumed": self.resumed,
            "encoding": self.encoding,
            "fits": to_json_compatible(fits),
            "warnings": list(self.warnings),
            "output": self.output and str(self.output),
            "timings": self.timings,
        }

    def build_sections(self) -> list[ReportSection]:
        """Build a preview of the table, the reasons of non-optimal fits, and the fits' warnings."""
        fits_by_reason: dict[str, list[str]] = {}
        fits_by_warning: dict[str, list[str]] = {}
        for entry, labels in zip(self.entries, build_entry_labels(self.entries), strict=True):
            if reason := entry.summary["reason"]:
                fits_by_reason.setdefault(reason, []).append(format_group_key(labels.values()))
            for warning in filter(None, entry.summary["warnings"]):
                fits_by_warning.setdefault(warning, []).append(format_group_key(labels.values()))
        sections = [self._build_preview_section()]
        if fits_by_reason:
            sections.append(_build_message_section("Not optimal", fits_by_reason))
        if fits_by_warning:
            sections.append(_build_message_section("Warnings", fits_by_warning))
        if self.output:
            sections.append(ReportSection("", notes=[f"Wrote {self.output}"]))
        return sections

    def _build_preview_section(self) -> ReportSection:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        if self.resumed:
            counts += f" ({self.resumed:,} from an earlier run)"
        headers = [
            header
            for header in self._columns
            if header not in ("Message", "Output") and not header.endswith(" SE")
        ]
        columns = {
            header: [
                format_group_key([value]) if isinstance(value, datetime) else value
                for value in self._columns[header][:_PREVIEW_ROW_COUNT]
            ]
            for header in headers[:_PREVIEW_COLUMN_COUNT]
        }
        notes = _list_omission_notes(len(self._columns["Status"]), "rows")
        if self.encoding:
            notes.append(f"The data file's encoding is {self.encoding}.")
        table = ReportTable.from_columns(dict(columns), {}, {})
        return ReportSection(f"Fits: {counts}", table=table, notes=notes)

    def __repr__(self) -> str:
        return render_text(self.build_sections())

    def _repr_html_(self) -> str:
        return render_html(self.build_sections())


def _to_cell_value(value: FieldValue) -> Scalar:
    return (value - DAY_ZERO) / timedelta(days=1) if isinstance(value, datetime) else value


def _build_message_section(title: str, fits_by_message: dict[str, list[str]]) -> ReportSection:
    notes = [
        f"{format_truncated_list(fit_names, _MAX_LISTED_FITS)}: {message}"
        for message, fit_names in fits_by_message.items()
    ]
    omission_notes = _list_omission_notes(len(notes), "in the table")
    return ReportSection(title, notes=notes[:_PREVIEW_ROW_COUNT] + omission_notes)


def _list_omission_notes(total_count: int, description: str) -> list[str]:
    omitted_count = total_count - _PREVIEW_ROW_COUNT
    return [f"... and {omitted_count:,} more {description}."] if omitted_count > 0 else []


def fit_many(
    books: FilePath | Iterable[FilePath],
    *,
    output: FilePath | Literal[True] | None = None,
    workbooks: FilePath | None = None,
    sheet: str | None = None,
    all_models: bool = False,
    data: "DataSource | None" = None,
    encoding: str | None = None,
    by: Iterable[str] | str = (),
    jobs: int | None = None,
    cluster: str | None = None,
    **options: Any,
) -> BatchResult:
    """Fit each of `books`, which may have wildcards. Other options are those of `fit`.

    `all_models` fits every sheet's model, and `by` each group of rows in `data`. A fit that fails
    gets a row that says why. `output` is the table to write (.xlsx, .csv or .json; True chooses an
    unused name), and lets an interrupted batch resume. Each fit's workbook is written to the
    directory `workbooks`, if that is given.
    """
    fit_options = FitOptions.from_keywords(**options)
    DataOptions(data, encoding).check_complete()
    # A DataFrame's column label may be a single number.
    by = to_string_list(by) if isinstance(by, Iterable) else [format_column_label(by)]
    if by and data is None:
        raise SheetmlError("--by needs --data, the file that holds the groups.")
    if sheet and all_models:
        raise SheetmlError("Give only one of --sheet and --all-models.")
    if fit_options.write_model is not None:
        raise SheetmlError("--write-model takes a single fit, not a batch.")
    if fit_options.in_place:
        raise SheetmlError("A batch changes no input. Name a directory with --workbooks.")

    timings = dict.fromkeys(["read", "solve", "write"], 0.0)
    with measure_time(timings, "read"):
        book_paths, skipped_paths = input_files.expand_workbook_paths(books)
        data_path = get_source_path(data)
        input_paths = [*book_paths, *skipped_paths, *([data_path] if data_path else [])]
        permissions = read_permissions(*book_paths, data_path)
        default_path = input_files.get_default_table_path(book_paths)
        table_name = output_paths.find_unused_path(default_path) if output is True else output
        table_path = None if table_name is None else resolve_table_path(table_name, input_paths)
        grouped_data = None if data is None else GroupedData(data, by, encoding)
        output_directory = None
        if workbooks is not None:
            output_directory = str(input_files.create_output_directory(workbooks))
        fitter = TaskFitter(fit_options, output_directory)
        planned_tasks = plan_tasks(book_paths, sheet, all_models, grouped_data, fitter)
    checkpoint = Checkpoint(table_path, permissions)
    runner = BatchRunner(planned_tasks, fitter, checkpoint, data_path)
    with measure_time(timings, "solve"), use_workers(jobs, cluster):
        runner.run_tasks()

    entries, shared_warnings = runner.collect_entries()
    result = BatchResult(
        entries=entries,
        warnings=(
            *input_files.list_skip_warnings(book_paths, skipped_paths),
            *(grouped_data.warnings if grouped_data else ()),
            *shared_warnings,
        ),
        resumed=runner.resumed_count,
        input_paths=input_paths,
        output=None,
        timings=timings,
        permissions=permissions,
        encoding=grouped_data.table.encoding if grouped_data else None,
    )
    if table_path and result.status != "failed":
        named_path = None if output is True else table_path
        with (
            measure_time(timings, "write"),
            output_paths.reserve_output(named_path, default_path) as output_path,
        ):
            result = replace(result, output=result.save(output_path))
    checkpoint.delete_file()
    return result
