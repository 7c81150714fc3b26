"""Run the benchmarks and print a Markdown table. The exit code is 1 if a target is missed."""

import argparse
import sys
from fnmatch import fnmatch

from benchmarks.jobs import JOBS, Job
from benchmarks.timing import Timing, compile_package, select_median


def _format_timing(timing: Timing) -> str:
    duration = (
        f"{timing.seconds * 1000:.1f} ms" if timing.seconds < 0.1 else f"{timing.seconds:,.2f} s"
    )
    objective = timing.output.get("objective")
    memory = f", {timing.megabytes:,.0f} MB" if timing.megabytes else ""
    return f"{duration}{memory}" + (f", objective {objective:.10g}" if objective else "")


def _format_speedup(speedup: float) -> str:
    return f"{speedup:,.1f}× as fast" if speedup >= 1 else f"{1 / speedup:.1f}× the time"


def _run_job(job: Job, with_peer: bool) -> tuple[list[str], bool]:
    path = job.build_input()
    runners = [job.time_sheetml, job.time_peer] if with_peer else [job.time_sheetml]
    rounds = [[runner(path) for runner in runners] for _ in range(job.round_count)]
    sheetml_timing, *peer_timings = map(select_median, zip(*rounds, strict=True))
    if not peer_timings:
        return [job.title, _format_timing(sheetml_timing), "", "", "", ""], True
    (peer_timing,) = peer_timings
    speedup = peer_timing.seconds / sheetml_timing.seconds
    is_target_met = speedup >= job.speedup and sheetml_timing.megabytes < job.get_memory_limit(
        peer_timing.megabytes
    )
    if job.objective_tolerance is not None:
        is_target_met &= (
            sheetml_timing.output["objective"]
            <= (1 + job.objective_tolerance) * peer_timing.output["objective"]
        )
    target = f"{_format_speedup(job.speedup)}: {'met' if is_target_met else 'MISSED'}"
    return [
        job.title,
        _format_timing(sheetml_timing),
        job.peer_name,
        _format_timing(peer_timing),
        _format_speedup(speedup),
        target,
    ], is_target_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"names or wildcards, of: {', '.join(JOBS)}")
    parser.add_argument("--no-peers", action="store_true", help="time sheetml alone")
    arguments = parser.parse_args()
    job_names = [
        name for pattern in arguments.jobs or "*" for name in JOBS if fnmatch(name, pattern)
    ]
    if not job_names:
        parser.error(f"no such job; there are {', '.join(JOBS)}")
    compile_package()
    print("| Job | sheetml | Compared with | Which takes | Result | Target |\n" + "|---" * 6 + "|")
    are_targets_met = True
    for name in job_names:
        cells, is_target_met = _run_job(JOBS[name], not arguments.no_peers)
        print(f"| {' | '.join(cells)} |", flush=True)
        are_targets_met &= is_target_met
    return 0 if are_targets_met else 1


if __name__ == "__main__":
    sys.exit(main())
