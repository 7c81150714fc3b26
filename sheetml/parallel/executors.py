"""Worker pools: local processes, or the workers of a Dask scheduler."""

import logging
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from typing import Any, Protocol

from sheetml.errors import SheetmlError
from sheetml.parallel.progress import report_progress

SCHEDULER_STOPPED_MESSAGE = "The Dask scheduler has stopped. Start it and try again."
# Lets the workers of a killed client exit by themselves.
IDLE_TIMEOUT_SECONDS = 20
# Windows cannot wait on more processes.
MAX_PROCESSES = 60
DASK_CONNECT_TIMEOUT_SECONDS = 10
DASK_WORKER_TIMEOUT_SECONDS = 60


class WorkerPool(Protocol):
    # The exception that a future raises when its worker has died.
    worker_failure_type: type[Exception]

    @property
    def size(self) -> int:
        """The number of calls that can run concurrently."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def close(self) -> None: ...


class ProcessPool:
    """A loky pool. Its workers are spawned, as on Windows, and never import the main module.

    It is therefore safe in a notebook, and in a script without a main guard.
    """

    worker_failure_type: type[Exception] = BrokenExecutor

    def __init__(self, process_count: int | None) -> None:
        import loky

        self.size = min(process_count or loky.cpu_count(), MAX_PROCESSES)
        self._executor = self._create_executor()

    def _create_executor(self) -> Any:
        import loky

        # The workers receive Ctrl-C too, but ignore it: the client terminates them.
        return loky.ProcessPoolExecutor(
            self.size,
            timeout=IDLE_TIMEOUT_SECONDS,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env={"OPENBLAS_NUM_THREADS": "1"},
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Submit a call. An executor that a dead worker has broken is replaced."""
        try:
            future: Future[Any] = self._executor.submit(function, *arguments)
        except BrokenExecutor:
            self._executor = self._create_executor()
            future = self._executor.submit(function, *arguments)
        return future

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


class DaskPool:
    """The workers of a Dask scheduler, which itself reassigns the tasks of a dead worker."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise SheetmlError(
                "--cluster needs Dask.", "Install it with: pip install distributed"
            ) from None
        self.worker_failure_type: type[Exception] = distributed.KilledWorker
        report_progress(f"Waiting for the workers of {address}")
        with ExitStack() as stack:
            # Dask logs a traceback for each failed connection, which is reported below instead.
            stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
            client: Any = None
            try:
                client = distributed.Client(  # type: ignore[no-untyped-call]
                    address, timeout=DASK_CONNECT_TIMEOUT_SECONDS, set_as_default=False
                )
                stack.callback(client.close)
                client.wait_for_workers(1, timeout=DASK_WORKER_TIMEOUT_SECONDS)
            except (OSError, ValueError) as error:
                cause = "has no workers" if client else f"cannot be reached ({error})"
                raise SheetmlError(
                    f"The Dask scheduler at {address} {cause}.",
                    "Start one with dask scheduler, and workers with dask worker and the address "
                    "that it prints.",
                ) from None
            self.size = max(1, sum(client.nthreads().values()))
            self._executor = client.get_executor(pure=False)
            self._client = client
            self._exit_stack = stack.pop_all()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._client.status != "running":
            raise SheetmlError(SCHEDULER_STOPPED_MESSAGE)
        future: Future[Any] = self._executor.submit(function, *arguments)
        return future

    def close(self) -> None:
        self._exit_stack.close()
