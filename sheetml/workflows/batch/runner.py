"""Run the unfinished tasks of a batch, and checkpoint each result."""

import re
from collections.abc import Sequence
from pathlib import Path

from sheetml.data.grouping import format_group_key
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes, write_atomically
from sheetml.files.permissions import read_permissions
from sheetml.parallel import report_progress, run_unordered
from sheetml.workflows.batch.checkpoint import Checkpoint
from sheetml.workflows.batch.planner import PlannedTask
from sheetml.workflows.batch.result_table import BatchEntry
from sheetml.workflows.batch.task import FitSummary, TaskFitter, create_failure_summary
from sheetml.workflows.batch.vectorized_fit import VectorizedFitter, partition_tasks

_WORKER_FAILURE_MESSAGE = (
    "The process ended during this fit, perhaps for lack of memory. Try it on its own."
)
# The fitters use the seed of the batch's options, and ignore the one that the executor derives.
_EXECUTOR_SEED = 0
_MAX_STEM_BYTES = 100
_RESERVED_FILE_NAME_CHARACTER = re.compile(r'[\x00-\x1f<>:"/\\|?*]')


class BatchRunner:
    """Runs each planned task that `checkpoint` has no summary of.

    A workbook that is written is at least as private as its input and as `data_path`.
    """

    def __init__(
        self,
        planned_tasks: Sequence[PlannedTask],
        fitter: TaskFitter,
        checkpoint: Checkpoint,
        data_path: Path | None,
    ) -> None:
        self._planned_tasks = planned_tasks
        self._fitter = fitter
        self._checkpoint = checkpoint
        self._data_path = data_path
        finished_tasks = [planned for planned in planned_tasks if self._is_finished(planned.key)]
        self._finished_count = len(finished_tasks)
        self.resumed_count = sum(not planned.error_message for planned in finished_tasks)

    def run_tasks(self) -> None:
        self._record_summaries(
            {
                planned.key: create_failure_summary(planned.error_message)
                for planned in self._planned_tasks
                if planned.error_message
            }
        )
        # A vectorized fit produces no workbook.
        if not self._fitter.output_directory:
            self._run_vectorized_fits()
        self._run_individual_fits()

    def collect_entries(self) -> tuple[list[BatchEntry], list[str]]:
        """Return an entry for each task, and separately the warnings that all solved fits share."""
        summaries = [
            self._checkpoint.summaries[planned.key]
            or create_failure_summary(_WORKER_FAILURE_MESSAGE)
            for planned in self._planned_tasks
        ]
        warning_lists = [summary["warnings"] for summary in summaries if summary["parameters"]]
        shared_warnings = [
            warning
            for warning in (warning_lists[0] if warning_lists else ())
            if all(warning in warnings for warnings in warning_lists)
        ]
        entries = []
        for planned, summary in zip(self._planned_tasks, summaries, strict=True):
            summary["warnings"] = [
                warning for warning in summary["warnings"] if warning not in shared_warnings
            ]
            task = planned.task
            entries.append(BatchEntry(task.source.path, task.sheet, planned.group, summary))
        return entries, shared_warnings

    def _is_finished(self, key: str) -> bool:
        return bool(self._checkpoint.summaries.get(key))

    def _record_summaries(self, summaries: dict[str, FitSummary | None]) -> None:
        self._finished_count += sum(
            bool(summary) and not self._is_finished(key) for key, summary in summaries.items()
        )
        self._checkpoint.add_summaries(summaries)
        report_progress(f"Fitted {self._finished_count:,} of {len(self._planned_tasks):,}")

    def _run_vectorized_fits(self) -> None:
        tasks = [planned.task for planned in self._planned_tasks]
        keys = [planned.key for planned in self._planned_tasks]
        # A partition is checkpointed as a whole, so its first task represents it.
        partitions = [
            indices
            for indices in partition_tasks(tasks, self._fitter.options)
            if keys[indices[0]] not in self._checkpoint.summaries
        ]

        def record_partition(partition_index: int, summaries: list[FitSummary | None]) -> None:
            partition_keys = [keys[index] for index in partitions[partition_index]]
            self._record_summaries(dict(zip(partition_keys, summaries, strict=True)))

        def defer_partition(partition: Sequence[object]) -> list[FitSummary | None]:
            return [None] * len(partition)

        run_unordered(
            VectorizedFitter(self._fitter),
            [[tasks[index] for index in indices] for indices in partitions],
            _EXECUTOR_SEED,
            on_result=record_partition,
            on_worker_failure=defer_partition,
        )

    def _run_individual_fits(self) -> None:
        pending = [planned for planned in self._planned_tasks if not self._is_finished(planned.key)]

        def record_fit(index: int, summary: FitSummary) -> None:
            directory = self._fitter.output_directory
            if directory and (content := summary.pop("content", None)):
                path = self._write_workbook(Path(directory), pending[index], content)
                summary["output"] = str(path)
            self._record_summaries({pending[index].key: summary})

        run_unordered(
            self._fitter,
            [planned.task for planned in pending],
            _EXECUTOR_SEED,
            on_result=record_fit,
            on_worker_failure=lambda _: create_failure_summary(_WORKER_FAILURE_MESSAGE),
        )

    def _write_workbook(self, directory: Path, planned: PlannedTask, content: bytes) -> Path:
        permissions = read_permissions(Path(planned.task.source.path), self._data_path)
        default_path = _get_default_workbook_path(directory, planned)
        with restrict_writes(permissions), output_paths.reserve_output(None, default_path) as path:
            write_atomically(path, lambda file: file.write(content))
        return path


def _get_default_workbook_path(directory: Path, planned: PlannedTask) -> Path:
    """Name a workbook after its input, sheet and group, none of which may leave `directory`."""
    source_path = Path(planned.task.source.path)
    name = format_group_key([source_path.stem, planned.task.sheet, *planned.group.values()])
    stem_bytes = _RESERVED_FILE_NAME_CHARACTER.sub("_", name).encode()[:_MAX_STEM_BYTES]
    file_name = stem_bytes.decode(errors="ignore") + source_path.suffix
    return output_paths.get_default_fit_path(directory / file_name)
