"""Run independent tasks: in this process while they are fast, else on local cores or a cluster."""

from collections.abc import Callable, Sequence
from time import monotonic

from sheetml.parallel.progress import report_progress
from sheetml.parallel.workers import SeededTask, run_task, use_workers

# The low bits of an item's seed are its index.
SEED_INDEX_BITS = 32
# The first item also pays for imports, so a shorter duration does not predict the others.
MIN_FIRST_ITEM_SECONDS = 1.0


def run_unordered[Item, Result](
    task: SeededTask[Item, Result],
    items: Sequence[Item],
    seed: int,
    on_result: Callable[[int, Result], object],
    on_worker_failure: Callable[[Item], Result] | None = None,
) -> None:
    """Run `task` on each item, and call `on_result(index, result)` in the order of completion.

    The task, the items and the results must be picklable. An item's seed depends only on `seed`
    and its index, and not on where or when it runs. `on_worker_failure` supplies the result of an
    item that kills every process that runs it; without it, such an item raises SheetmlError.
    """
    with use_workers() as session:
        durations: list[float] = []
        for index, item in enumerate(items):
            remaining_count = len(items) - index
            remaining_seconds = _estimate_item_seconds(durations) * remaining_count
            if remaining_count > 1 and session.should_dispatch(remaining_seconds):
                from sheetml.parallel.dispatch import TaskKey, dispatch_items

                keys = [TaskKey(i, _derive_seed(seed, i)) for i in range(index, len(items))]
                dispatch_items(session.get_pool(), task, items, keys, on_result, on_worker_failure)
                return
            start_time = monotonic()
            result = run_task(task, item, _derive_seed(seed, index))
            durations.append(monotonic() - start_time)
            session.elapsed_seconds += durations[-1]
            on_result(index, result)


def run_ordered[Item, Result](
    task: SeededTask[Item, Result], items: Sequence[Item], seed: int, activity: str
) -> list[Result]:
    """Run as `run_unordered` does, report progress as `activity`, and return results in order."""
    results: dict[int, Result] = {}

    def store_result(index: int, result: Result) -> None:
        results[index] = result
        report_progress(f"{activity}: {len(results):,} of {len(items):,}")

    report_progress(f"{activity}: 0 of {len(items):,}")
    run_unordered(task, items, seed, store_result)
    return [results[index] for index in range(len(items))]


def _derive_seed(seed: int, index: int) -> int:
    return seed << SEED_INDEX_BITS | index


def _estimate_item_seconds(durations: Sequence[float]) -> float:
    """Estimate the duration of one item from the `durations` so far; 0 if it is not yet known."""
    if len(durations) > 1:
        return sum(durations[1:]) / (len(durations) - 1)
    return durations[0] if durations and durations[0] > MIN_FIRST_ITEM_SECONDS else 0.0
