"""Process the chunks of a large sheet in threads. numpy and isal release the GIL."""

import os
from collections.abc import Callable, Iterable

from sheetml.parallel.progress import report_progress

# More threads would only wait for the GIL, which parsing and formatting numbers holds.
MAX_THREADS = 3


def map_chunks[Chunk, Result](
    process_chunk: Callable[[Chunk], Result], chunks: Iterable[Chunk], is_large: bool, activity: str
) -> list[Result]:
    """Apply `process_chunk` to `chunks`, and return the results in order.

    If `is_large`, threads are used and progress is reported as `activity`. `chunks` is consumed
    lazily, one chunk for each thread, to bound the peak memory.
    """
    if not is_large:
        return list(map(process_chunk, chunks))
    from concurrent.futures import ThreadPoolExecutor

    thread_count = min(os.process_cpu_count() or 1, MAX_THREADS)
    results = []
    with ThreadPoolExecutor(thread_count) as executor:
        for result in executor.map(process_chunk, chunks, buffersize=thread_count):
            results.append(result)
            report_progress(f"{activity}: {len(results):,} blocks of rows")
    return results
