"""A progress line on standard error. Work that finishes quickly prints nothing."""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from sheetml import parallel

TERMINAL_REFRESH_SECONDS = 0.25
# A log gets a new line for each update, so its interval is this multiple of the initial delay.
LOG_INTERVAL_FACTOR = 3


class _ProgressLine:
    """Prints the latest activity and the elapsed time, until `finished` is set."""

    def __init__(self) -> None:
        self.finished = threading.Event()
        self._activity = "Starting"
        self._start_time = monotonic()

    def set_activity(self, activity: str) -> None:
        self._activity = activity

    def redraw_in_terminal(self, delay: float) -> None:
        width = 0
        timeout = delay
        while not self.finished.wait(timeout):
            text = self._format_status()[: shutil.get_terminal_size().columns - 1]
            width = max(width, len(text))
            print(f"\r{text.ljust(width)}", end="", file=sys.stderr, flush=True)
            timeout = TERMINAL_REFRESH_SECONDS
        if width:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)

    def append_to_log(self, delay: float) -> None:
        while not self.finished.wait(LOG_INTERVAL_FACTOR * delay):
            print(self._format_status(), file=sys.stderr, flush=True)

    def _format_status(self) -> str:
        return f"{self._activity} ({monotonic() - self._start_time:.0f} s)"


@contextmanager
def show_progress(delay: float = 1.0) -> Iterator[None]:
    """Display the progress of the enclosed block, once it has run for `delay` seconds.

    A thread does the printing, because a step such as reading may report nothing for seconds.
    """
    progress_line = _ProgressLine()
    is_terminal = sys.stderr.isatty()
    display = progress_line.redraw_in_terminal if is_terminal else progress_line.append_to_log
    thread = threading.Thread(target=display, args=(delay,), daemon=True)
    thread.start()
    try:
        with parallel.use_progress_listener(progress_line.set_activity):
            yield
    finally:
        progress_line.finished.set()
        thread.join()
