"""Wall time and peak memory of whole processes, on Linux and macOS."""

import compileall
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from time import perf_counter
from typing import Any

ROOT = Path(__file__).parent.parent
# A process is run again, and its median taken, within these limits.
MAX_RUNS, MAX_TOTAL_SECONDS = 7, 10


@dataclass(frozen=True)
class Timing:
    """`output` is the JSON object that the process printed."""

    seconds: float
    megabytes: float
    output: dict[str, Any]


def compile_package() -> None:
    """Compile the bytecode, as installing does, so that no timed run includes compilation."""
    compileall.compile_dir(ROOT / "sheetml", quiet=1)


def time_sheetml(*arguments: object, max_runs: int = MAX_RUNS) -> Timing:
    return time_command([Path(sys.executable).with_name("sheetml"), *arguments, "--json"], max_runs)


def time_script(function: str, max_runs: int = MAX_RUNS, **arguments: object) -> Timing:
    """Run one function of `benchmarks.scripts` in a process of its own."""
    arguments_json = json.dumps(arguments, default=str)
    return time_command(
        [sys.executable, "-m", "benchmarks.scripts", function, arguments_json], max_runs
    )


def time_command(command: list[object], max_runs: int) -> Timing:
    runs = [_time_once(command)]
    while len(runs) < max_runs and (len(runs) + 1) * runs[0].seconds < MAX_TOTAL_SECONDS:
        runs.append(_time_once(command))
    return select_median(runs)


def select_median(runs: Sequence[Timing]) -> Timing:
    return sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]


def _time_once(command: list[object]) -> Timing:
    # A child's peak memory starts at its parent's, so a small process does the measuring.
    wrapper_command = [sys.executable, "-m", "benchmarks.timing", *map(str, command)]
    process = subprocess.run(wrapper_command, stdout=subprocess.PIPE, cwd=ROOT, check=True)
    *output_lines, measurements = process.stdout.splitlines()
    seconds, megabytes = map(float, measurements.split())
    return Timing(seconds, megabytes, json.loads(b"".join(output_lines)))


def _measure_process(command: list[str]) -> None:
    start_time = perf_counter()
    exit_code = subprocess.run(command, check=False).returncode
    seconds, peak = perf_counter() - start_time, getrusage(RUSAGE_CHILDREN).ru_maxrss
    print(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))
    sys.exit(0 if exit_code in (0, 3) else exit_code)


if __name__ == "__main__":
    _measure_process(sys.argv[1:])
