"""Progress messages, which any layer may report and a caller may display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type ProgressListener = Callable[[str], None]

_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


def report_progress(activity: str) -> None:
    """Send the one-line message `activity` to the listener. Cheap enough to call in a loop."""
    if listener := _listener.get():
        listener(activity)


@contextmanager
def use_progress_listener(listener: ProgressListener | None) -> Iterator[None]:
    """Send the progress messages of the enclosed block to `listener`; None discards them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
