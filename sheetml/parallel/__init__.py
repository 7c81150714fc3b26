"""Parallel execution of independent tasks, progress messages, and the handling of Ctrl-C."""

from sheetml.parallel.interrupts import propagate_interrupts, reraise_interrupt_if_required
from sheetml.parallel.progress import report_progress, use_progress_listener
from sheetml.parallel.scheduler import run_ordered, run_unordered
from sheetml.parallel.workers import use_workers

__all__ = [
    "propagate_interrupts",
    "report_progress",
    "reraise_interrupt_if_required",
    "run_ordered",
    "run_unordered",
    "use_progress_listener",
    "use_workers",
]
