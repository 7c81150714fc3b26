"""Send items to a worker pool in chunks of adaptive size, and retry those of a failed worker."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from time import monotonic
from typing import NamedTuple

from sheetml.errors import SheetmlError
from sheetml.parallel.executors import SCHEDULER_STOPPED_MESSAGE, WorkerPool
from sheetml.parallel.workers import SeededTask, run_task
from sheetml.version import VERSION

# Long enough to amortize the transfer, and short enough to show progress and to lose little work.
TARGET_CHUNK_SECONDS = 0.5
MAX_CHUNK_GROWTH = 4
CHUNKS_IN_FLIGHT_PER_WORKER = 2
# Added to a measured duration, which may be 0.
CLOCK_RESOLUTION_SECONDS = 1e-6

# The unpickled task is reused between chunks, as it may have traced a graph. The cache is
# thread-local because Dask's workers are threads.
_task_cache = threading.local()

# The results of a chunk, and its duration in seconds.
type ChunkResult[Result] = tuple[list[Result], float]


class TaskKey(NamedTuple):
    item_index: int
    seed: int


def dispatch_items[Item, Result](
    pool: WorkerPool,
    task: SeededTask[Item, Result],
    items: Sequence[Item],
    keys: Iterable[TaskKey],
    on_result: Callable[[int, Result], object],
    on_worker_failure: Callable[[Item], Result] | None,
) -> None:
    """Run `task` in `pool` on the `items` that `keys` select. See `run_unordered`."""
    pickled_task = pickle.dumps(task)

    def submit_chunk(chunk: list[TaskKey]) -> Future[ChunkResult[Result]]:
        pickled_items = pickle.dumps([(items[index], seed) for index, seed in chunk])
        return pool.submit(_run_chunk, VERSION, pickled_task, pickled_items)

    queue = deque(keys)
    in_flight: dict[Future[ChunkResult[Result]], list[TaskKey]] = {}
    failed_keys: list[TaskKey] = []
    max_in_flight = CHUNKS_IN_FLIGHT_PER_WORKER * pool.size
    chunk_size = 1
    while queue or in_flight:
        while queue and len(in_flight) < max_in_flight:
            item_count = max(1, min(chunk_size, len(queue) // max_in_flight))
            chunk = [queue.popleft() for _ in range(item_count)]
            in_flight[submit_chunk(chunk)] = chunk
        for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
            chunk = in_flight.pop(future)
            if (chunk_result := _wait_for_chunk(pool, future)) is None:
                failed_keys += chunk
                continue
            results, seconds = chunk_result
            target_size = TARGET_CHUNK_SECONDS * len(chunk) / (seconds + CLOCK_RESOLUTION_SECONDS)
            chunk_size = int(min(MAX_CHUNK_GROWTH * chunk_size, 1 + target_size))
            for key, result in zip(chunk, results, strict=True):
                on_result(key.item_index, result)

    # A process that dies also fails the other processes' chunks, so each item is retried alone.
    for key in failed_keys:
        if chunk_result := _wait_for_chunk(pool, submit_chunk([key])):
            (result,), _ = chunk_result
        elif on_worker_failure:
            result = on_worker_failure(items[key.item_index])
        else:
            raise SheetmlError(
                "A worker process terminated unexpectedly, perhaps for lack of memory.",
                "Try with --jobs 1.",
            )
        on_result(key.item_index, result)


def _wait_for_chunk[Result](
    pool: WorkerPool, future: Future[ChunkResult[Result]]
) -> ChunkResult[Result] | None:
    """Wait for the result of `future`. Return None if its worker died."""
    try:
        return future.result()
    except pool.worker_failure_type:
        return None
    except CancelledError:
        raise SheetmlError(SCHEDULER_STOPPED_MESSAGE) from None


def _run_chunk(
    client_version: str, pickled_task: bytes, pickled_items: bytes
) -> ChunkResult[object]:
    """Run a chunk on a worker. Nothing is unpickled until `client_version` has been checked."""
    if client_version != VERSION:
        raise SheetmlError(
            f"A worker has sheetml {VERSION}.", f"Install {client_version} on every worker."
        )
    if getattr(_task_cache, "pickled_task", None) != pickled_task:
        _task_cache.task = pickle.loads(pickled_task)
        _task_cache.pickled_task = pickled_task
    start_time = monotonic()
    results = [run_task(_task_cache.task, item, seed) for item, seed in pickle.loads(pickled_items)]
    return results, monotonic() - start_time
