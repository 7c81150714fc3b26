"""Time every command, through the command line and Python, on ever larger workbooks.

The exit code is 1 if any time or peak memory grows faster than the workbook.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks import files
from benchmarks.tables import write_passenger_data
from benchmarks.timing import Timing, compile_package, time_script, time_sheetml

# An allowance for noise, and for the logarithm in sorting.
MAX_GROWTH = 1.5
FITTED_PATH, NEW_PATH, SCRATCH_PATH = (
    files.GENERATED_DIRECTORY / f"scale-{name}.xlsx" for name in ("fit", "new", "spare")
)


@dataclass(frozen=True)
class Call:
    """A command with Python's arguments. It may read what an earlier one wrote."""

    command: str
    arguments: list[object]
    options: dict[str, Any] = field(default_factory=dict)

    def time_cli(self, max_runs: int) -> Timing:
        flags = [
            f"--{key}" if value is True else f"--{key}={value}"
            for key, value in self.options.items()
        ]
        return time_sheetml(self.command, *self.arguments, *flags, max_runs=max_runs)

    def time_python(self, max_runs: int) -> Timing:
        return time_script(
            "call_api",
            max_runs,
            command=self.command,
            arguments=self.arguments,
            options=self.options,
        )


def _generate_workbook_calls(path: Path) -> Iterator[tuple[str, Call]]:
    yield "calc", Call("calc", [path], {"set": "B2=0.5", "output": SCRATCH_PATH})
    yield "fit", Call("fit", [path], {"output": FITTED_PATH})
    yield "explain", Call("explain", [FITTED_PATH])
    yield "check", Call("check", [FITTED_PATH])
    yield "verify", Call("verify", [FITTED_PATH])
    yield "diff", Call("diff", [path, FITTED_PATH])
    yield "report", Call("report", [FITTED_PATH], {"output": SCRATCH_PATH.with_suffix(".html")})


def _generate_data_calls(data: Path) -> Iterator[tuple[str, Call]]:
    options = {"target": "Survived", "fit": True, "output": NEW_PATH}
    yield "new --fit", Call("new", ["logistic", data], options)
    yield "predict", Call("predict", [NEW_PATH, data], {"output": SCRATCH_PATH})
    yield "compare", Call("compare", [NEW_PATH, NEW_PATH])


def _generate_calls_by_rows(rows: int) -> Iterator[tuple[str, Call]]:
    yield from _generate_workbook_calls(files.build_example("titanic", shared=True, rows=rows))
    options = {"data": files.write_titanic_data(rows), "output": SCRATCH_PATH}
    yield "fit --data", Call("fit", [files.build_example("titanic")], options)
    yield from _generate_data_calls(write_passenger_data(rows))


def _generate_calls_by_columns(columns: int) -> Iterator[tuple[str, Call]]:
    yield from _generate_workbook_calls(files.build_example("wide", columns=columns))


def _generate_calls_by_sheets(sheets: int) -> Iterator[tuple[str, Call]]:
    yield from _generate_workbook_calls(files.build_example("many-sheets", sheets=sheets))


CallGenerator = Callable[[int], Iterator[tuple[str, Call]]]
DIMENSIONS: dict[str, tuple[CallGenerator, list[int]]] = {
    "rows": (_generate_calls_by_rows, [1000, 100_000, 1_000_000]),
    "columns": (_generate_calls_by_columns, [50, 500]),
    "sheets": (_generate_calls_by_sheets, [50, 500]),
}


def _is_superlinear(timings: list[Timing], sizes: list[int]) -> bool:
    return any(
        max(large.seconds / small.seconds, large.megabytes / small.megabytes)
        > MAX_GROWTH * large_size / small_size
        for (small, small_size), (large, large_size) in pairwise(zip(timings, sizes, strict=True))
    )


def _run_dimension(
    unit: str, generate_calls: CallGenerator, sizes: list[int], max_runs: int
) -> bool:
    """Print the table for one dimension, and return whether every command scales linearly."""
    timings_by_title: dict[str, list[Timing]] = {}
    for size in sizes:
        for title, call in generate_calls(size):
            timings_by_title.setdefault(f"`{title}`", []).append(call.time_cli(max_runs))
            timings_by_title.setdefault(f"`{title}` in Python", []).append(
                call.time_python(max_runs)
            )
    headers = ["Command", *(f"{size:,} {unit}" for size in sizes), "Growth"]
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for title, timings in timings_by_title.items():
        cells = [f"{timing.seconds:,.2f} s, {timing.megabytes:,.0f} MB" for timing in timings]
        growth = "SUPERLINEAR" if _is_superlinear(timings, sizes) else "linear or less"
        print(f"| {' | '.join([title, *cells, growth])} |")
    print(flush=True)
    return not any(_is_superlinear(timings, sizes) for timings in timings_by_title.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    for unit, (_, sizes) in DIMENSIONS.items():
        default_text = " ".join(map(str, sizes))
        parser.add_argument(
            f"--{unit}",
            nargs="*",
            type=int,
            default=sizes,
            metavar="N",
            help=f"default: {default_text}",
        )
    parser.add_argument("--runs", type=int, default=3, help="maximum runs of each; default: 3")
    options = vars(parser.parse_args())
    compile_package()
    are_linear = [
        _run_dimension(unit, generate_calls, sorted(options[unit]), options["runs"])
        for unit, (generate_calls, _) in DIMENSIONS.items()
        if options[unit]
    ]
    return 0 if all(are_linear) else 1


if __name__ == "__main__":
    sys.exit(main())
