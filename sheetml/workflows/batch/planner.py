"""Plan the tasks of a batch: one for each combination of workbook, Solver model and group."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sheetml import parallel, xlsx
from sheetml.array_types import Index
from sheetml.data import DataSource, DataTable, read_data
from sheetml.data.grouping import GroupKey, group_rows
from sheetml.data.table import shift_dates
from sheetml.data.units.time_zones import DAYS_TO_1904
from sheetml.errors import SheetmlError
from sheetml.version import VERSION
from sheetml.workflows.batch.checkpoint import compute_digest
from sheetml.workflows.batch.input_files import is_result_table
from sheetml.workflows.batch.result_table import TableRow
from sheetml.workflows.batch.task import FitTask, TaskFitter, WorkbookSource
from sheetml.workflows.fit_options import get_explicit_keywords


@dataclass(frozen=True)
class PlannedTask:
    """`key` is a digest of the task's inputs. `error_message` is set if it cannot be run."""

    task: FitTask
    group: TableRow
    key: str
    error_message: str = ""


class GroupedData:
    """The rows that replace each model's data, grouped by the columns `by`."""

    def __init__(self, source: DataSource, by: Sequence[str], encoding: str | None) -> None:
        self.table = read_data(source, labels=by, encoding=encoding)
        self.warnings: list[str] = []
        self._group_columns = list(dict.fromkeys(map(self.table.resolve_column_name, by)))
        # Without `by` there is one group, and None selects all its rows.
        self._row_indices: dict[GroupKey, Index | None] = {(): None}
        if self._group_columns:
            row_indices, self.warnings = group_rows(self.table, self._group_columns)
            self._row_indices = dict(row_indices)
        if not self._row_indices:
            raise SheetmlError(f"{self.table.name} has no rows.")
        columns = self.table.columns
        arrays = (
            array
            for column in columns.values()
            for array in (column.numbers, column.kinds, column.texts)
        )
        self.digest = compute_digest(list(columns), self._group_columns, self.table.units, *arrays)

    @cached_property
    def _table_1904(self) -> DataTable:
        return shift_dates(self.table, -DAYS_TO_1904)

    def iter_groups(self, date1904: bool) -> Iterator[tuple[TableRow, DataTable]]:
        """Yield each group's key by column name, and its rows in the workbook's date system."""
        table = self._table_1904 if date1904 else self.table
        for key, row_indices in self._row_indices.items():
            group = dict(zip(self._group_columns, key, strict=True))
            yield group, table if row_indices is None else table.take_rows(row_indices)


def plan_tasks(
    paths: Sequence[Path],
    sheet: str | None,
    all_models: bool,
    data: GroupedData | None,
    fitter: TaskFitter,
) -> list[PlannedTask]:
    """Plan the fits of `paths`, apart from the result tables of earlier batches."""
    keywords = sorted(get_explicit_keywords(fitter.options).items())
    batch_digest = compute_digest(VERSION, keywords, fitter.output_directory, data and data.digest)
    planned_tasks: list[PlannedTask] = []
    for number, path in enumerate(paths, 1):
        parallel.report_progress(f"Looking at workbooks: {number:,} of {len(paths):,}")
        source = WorkbookSource(str(path), digest="")
        try:
            content = xlsx.read_workbook_bytes(path)
            if is_result_table(content):
                continue
            source = WorkbookSource(str(path), compute_digest(content))
            needs_workbook = all_models or data
            workbook = fitter.open_book(FitTask(source, sheet)).workbook if needs_workbook else None
        except SheetmlError as error:
            task = FitTask(source, sheet)
            planned_tasks.append(PlannedTask(task, {}, compute_digest(path), str(error)))
            continue
        model_sheets: Sequence[str | None] = [sheet]
        if workbook and all_models:
            model_sheets = workbook.list_solver_sheets() or model_sheets
        for model_sheet in model_sheets:
            model_digest = compute_digest(batch_digest, path, source.digest, model_sheet)
            groups: Iterable[tuple[TableRow, DataTable | None]] = [({}, None)]
            if data and workbook:
                groups = data.iter_groups(workbook.date1904)
            for group_index, (group, table) in enumerate(groups):
                task = FitTask(source, model_sheet, table, is_group=bool(group))
                planned_tasks.append(PlannedTask(task, group, f"{model_digest}-{group_index}"))
    if not planned_tasks:
        raise SheetmlError("No workbook was given but tables of earlier batches.")
    return planned_tasks
