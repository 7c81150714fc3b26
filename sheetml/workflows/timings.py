"""Measure the wall-clock time of the stages of a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

_DECIMAL_DIGITS = 4


@contextmanager
def measure_time(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Add the duration of the block to `timings[stage]`, in seconds."""
    start_time = perf_counter()
    yield
    timings[stage] = round(timings.get(stage, 0) + perf_counter() - start_time, _DECIMAL_DIGITS)
