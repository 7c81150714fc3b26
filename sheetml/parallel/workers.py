"""The worker configuration of a block of code, and the context in which one task runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from sheetml.errors import SheetmlError
from sheetml.parallel.interrupts import propagate_interrupts
from sheetml.parallel.progress import use_progress_listener

if TYPE_CHECKING:
    from sheetml.parallel.executors import WorkerPool

# Called with an item and the random seed for that item.
type SeededTask[Item, Result] = Callable[[Item, int], Result]

# The remaining work that justifies starting processes, and using those that are already running.
MIN_SECONDS_TO_START_POOL = 3.0
MIN_SECONDS_TO_DISPATCH = 0.3


class WorkerSession:
    """A pool that starts on first use and serves every later run in one `use_workers` block.

    `elapsed_seconds` is the total time of the tasks that have run in this process instead.
    """

    def __init__(self, jobs: int | None, cluster: str | None) -> None:
        self.jobs = jobs
        self.cluster = cluster
        self.elapsed_seconds = 0.0
        self._pool: WorkerPool | None = None

    def get_pool(self) -> WorkerPool:
        if self._pool is None:
            from sheetml.parallel.executors import DaskPool, ProcessPool

            self._pool = DaskPool(self.cluster) if self.cluster else ProcessPool(self.jobs)
        return self._pool

    def should_dispatch(self, remaining_seconds: float) -> bool:
        """Decide whether to send work with an estimated `remaining_seconds` to the pool."""
        if self.jobs or self.cluster:
            return self.jobs != 1
        if remaining_seconds <= MIN_SECONDS_TO_DISPATCH:
            return False
        if self._pool is not None:
            return True
        # After many short runs, as in a grid search, more are likely to follow.
        expected_seconds = remaining_seconds + self.elapsed_seconds / 2
        return expected_seconds > MIN_SECONDS_TO_START_POOL and (os.process_cpu_count() or 1) > 1

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


_session: ContextVar[WorkerSession | None] = ContextVar("worker_session", default=None)


@contextmanager
def use_workers(jobs: int | None = None, cluster: str | None = None) -> Iterator[WorkerSession]:
    """Run the enclosed tasks in `jobs` processes, or on the Dask scheduler at `cluster`.

    With neither argument, an enclosing block decides, or else the estimated amount of work.
    """
    if jobs is not None and (cluster or jobs < 1):
        raise SheetmlError("Give either --jobs, as 1 or more, or --cluster.")
    outer_session = _session.get()
    if outer_session and not (jobs or cluster):
        yield outer_session
        return
    session = WorkerSession(jobs, cluster)
    token = _session.set(session)
    try:
        yield session
    finally:
        _session.reset(token)
        session.close()


def run_task[Item, Result](task: SeededTask[Item, Result], item: Item, seed: int) -> Result:
    """Run `task` without nested workers, progress messages or a partial result on Ctrl-C."""
    with use_workers(jobs=1), use_progress_listener(None), propagate_interrupts():
        return task(item, seed)
