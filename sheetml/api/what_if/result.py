"""What the what-if calls share: opening the book, and writing a result as .xlsx or .csv."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sheetml.api.result import Result
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.formatting import round_significant
from sheetml.grid import Values
from sheetml.render import ReportSection, ReportTable
from sheetml.workflows.book import Book
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.xlsx.writer import NewSheet

_SUFFIXES = (".xlsx", ".csv")
MAX_SCREEN_ROWS, MAX_SCREEN_COLUMNS = 40, 10
_SCREEN_DIGITS = 7


@dataclass(frozen=True, repr=False)
class WhatIfResult(Result):
    """`input_paths` are the files that the output must not replace, besides the workbook."""

    is_interrupted: bool
    input_paths: tuple[Path, ...]

    @property
    def status(self) -> str:
        return "interrupted" if self.is_interrupted else "calculated"

    @abstractmethod
    def _get_csv_columns(self) -> Mapping[str, Values]: ...

    @abstractmethod
    def _build_sheets(self) -> "list[NewSheet]": ...

    def save(self, path: FilePath) -> Path:
        """Write the tables and charts as .xlsx, or the main table as .csv."""
        output_path = resolve_result_path(self.book, path, self.input_paths)
        with restrict_writes(self.book.permissions):
            if output_path.suffix.lower() == ".csv":
                from sheetml.data import write_csv

                write_csv(output_path, self._get_csv_columns())
            else:
                from sheetml.xlsx.writer import save_new_workbook

                first_sheet, *other_sheets = self._build_sheets()
                date1904 = self.book.workbook.date1904
                save_new_workbook(output_path, first_sheet, (), other_sheets, date1904)
        return output_path

    def _save_if_named(self, output: FilePath | None) -> Self:
        if output is None:
            return self
        with measure_time(self.timings, "write"):
            return replace(self, output=self.save(output))

    def _describe_output(self) -> list[ReportSection]:
        return [ReportSection("", notes=[f"Wrote {self.output}."])] if self.output else []


def resolve_result_path(book: Book, output: FilePath, input_paths: Sequence[Path] = ()) -> Path:
    """Check the path of a result. The calls also do this before the work, to fail early."""
    if Path(output).suffix.lower() not in _SUFFIXES:
        raise SheetmlError(f"The output is {output}.", "End its name with .xlsx or .csv.")
    path = expand_path(output)
    for input_path in (book.path, *input_paths):
        output_paths.check_not_input(path, input_path)
    return output_paths.resolve_output_path(book.path, path, in_place=False) or path


def build_screen_section(title: str, columns: Mapping[str, Values]) -> ReportSection:
    """Build a table of the first rows and columns of `columns`, rounded for reading."""
    headers = list(columns)[:MAX_SCREEN_COLUMNS]
    scalar_columns = [columns[header][:MAX_SCREEN_ROWS].to_scalars() for header in headers]
    rows = [
        [round_significant(x, _SCREEN_DIGITS) if isinstance(x, float) else x for x in row]
        for row in zip(*scalar_columns, strict=True)
    ]
    omitted_counts = {
        "rows": columns[headers[0]].size - len(rows),
        "columns": len(columns) - len(headers),
    }
    omissions = [f"{count:,} more {noun}" for noun, count in omitted_counts.items() if count]
    notes = [f"... and {' and '.join(omissions)}, which -o and --json give."] if omissions else []
    return ReportSection(title, table=ReportTable(headers, rows, show_all_rows=True), notes=notes)


def build_frame(columns: Mapping[str, Values]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        {
            header: values.to_scalars() if values.dense_kinds.any() else values.numbers
            for header, values in columns.items()
        }
    )
