"""Evaluate many scenarios in slices, with progress, workers, and a partial result after Ctrl-C."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import numpy as np

from sheetml import parallel
from sheetml.engine.vectorization.vectorizer import BatchValues
from sheetml.grid import Values
from sheetml.workflows.batch.book_function import BookFunction

# Slices grow from the first size until one takes the target time, which is the interval between
# progress messages and the most work that Ctrl-C loses.
FIRST_SLICE_SIZE = 40
SLICE_GROWTH = 10
MAX_SLICE_SIZE = 20_000
TARGET_SLICE_SECONDS = 0.5


@dataclass(frozen=True)
class SliceTask:
    """Evaluates the scenarios with the indices in a range, whose inputs `get_inputs` returns.

    With a `seed`, each scenario has its own random numbers.
    """

    function: BookFunction
    get_inputs: Callable[[range], Values]
    seed: int | None = None

    def __call__(self, indices: range, _worker_seed: int = 0) -> BatchValues:
        inputs = self.get_inputs(indices)
        return self.function.evaluate_scenarios(inputs, seed=self.seed, first_trial=indices.start)


@dataclass(frozen=True)
class EvaluationSummary:
    """The first `finished_count` of `total_count` scenarios were evaluated."""

    finished_count: int
    total_count: int
    fallback_reasons: Counter[str]

    @property
    def is_interrupted(self) -> bool:
        return self.finished_count < self.total_count

    def list_warnings(self, noun: str) -> list[str]:
        warnings = [
            f"{count:,} {noun} were calculated one by one, which is slower: {reason}."
            for reason, count in self.fallback_reasons.items()
        ]
        if self.is_interrupted:
            warnings.append(f"Interrupted after {self.finished_count:,} of {self.total_count:,}.")
        return warnings


def evaluate_slices(
    task: SliceTask, count: int, activity: str, on_values: Callable[[Values], None]
) -> EvaluationSummary:
    """Evaluate `count` scenarios, and pass each slice's outputs to `on_values` in order.

    The values do not depend on the slices or on the workers. Ctrl-C ends the evaluation early, or
    is raised again if nothing has finished.
    """
    finished_count = 0
    pending: dict[int, BatchValues] = {}
    fallback_reasons = Counter[str]()

    def store_result(indices: range, result: BatchValues) -> None:
        nonlocal finished_count
        pending[indices.start] = result
        while next_result := pending.pop(finished_count, None):
            on_values(next_result.values)
            fallback_reasons.update(next_result.fallback_reasons)
            finished_count += next_result.values.shape[0]
        parallel.report_progress(f"{activity}: {finished_count:,} of {count:,}")

    try:
        size = FIRST_SLICE_SIZE
        while finished_count < count and size < MAX_SLICE_SIZE:
            indices, start_time = range(count)[finished_count:][:size], monotonic()
            store_result(indices, task(indices))
            # The first slice also pays for tracing, unless it was calculated one by one.
            is_slow = monotonic() - start_time > TARGET_SLICE_SECONDS / 2
            if is_slow and (indices.start or fallback_reasons.total() > size / 2):
                break
            size = min(size * SLICE_GROWTH, MAX_SLICE_SIZE)
        slices = [range(count)[start:][:size] for start in range(finished_count, count, size)]
        parallel.run_unordered(
            task, slices, 0, lambda index, result: store_result(slices[index], result)
        )
    except KeyboardInterrupt:
        if not finished_count:
            raise
    return EvaluationSummary(finished_count, count, fallback_reasons)


@dataclass(frozen=True)
class StoredInputs:
    """The `get_inputs` of a `SliceTask` whose (scenarios, input cells) `matrix` is in memory."""

    matrix: Values

    def __call__(self, indices: range) -> Values:
        return self.matrix[indices.start : indices.stop]


def evaluate_matrix(
    function: BookFunction, inputs: Values, activity: str
) -> tuple[Values, EvaluationSummary]:
    """Evaluate the rows of `inputs`, and return the (finished scenarios, output cells) values."""
    slices = [Values(np.zeros((0, function.output_count)))]
    task = SliceTask(function, StoredInputs(inputs))
    summary = evaluate_slices(task, inputs.shape[0], activity, slices.append)
    return Values.concatenate(slices, 0)[: summary.finished_count], summary
