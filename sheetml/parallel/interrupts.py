"""Ctrl-C policy: a single fit returns its best point, but a fit within a larger job aborts it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_should_propagate = ContextVar("should_propagate_interrupts", default=False)


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Make Ctrl-C abort the enclosed block, for work whose partial result would mislead."""
    token = _should_propagate.set(True)
    try:
        yield
    finally:
        _should_propagate.reset(token)


def reraise_interrupt_if_required() -> None:
    """Raise KeyboardInterrupt within `propagate_interrupts`.

    Call this after catching Ctrl-C, before continuing with a partial result.
    """
    if _should_propagate.get():
        raise KeyboardInterrupt
