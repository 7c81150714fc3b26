"""Monte Carlo trials of a 60-month cash-flow model, whose months run across columns.

As a module, it runs one engine's trials and prints their mean net present value.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.timing import MAX_RUNS, Timing, time_command

TRIAL_COUNT = 100_000
# The peer's loop is timed on this many trials, and scaled to the full count.
PEER_TRIAL_COUNT = 2_000
TRIALS_PER_CALL = 50_000
MAX_MEGABYTES = 500
MAX_MEMORY_GROWTH = 1.2
# The label, the mean and the standard deviation of each uncertain input, from B1 down.
_INPUTS = [
    ("Price", 20, 2),
    ("Unit cost", 12, 1),
    ("Growth", 0.02, 0.01),
    ("Fixed costs", 9000, 800),
    ("Interest", 0.01, 0.002),
]
# The label, the opening value and the first month's formula of each row, from row 10 down.
_ROWS = [
    ("Units", 1000, "=B10*(1+$B$3)"),
    ("Revenue", None, "=C10*$B$1*IF(C10>1500,0.95,1)"),
    ("Costs", None, "=C10*$B$2+$B$4"),
    ("Interest", None, "=IF(B17<0,-B17*$B$5,0)"),
    ("Profit", None, "=C11-C12-C13"),
    ("Losses carried", 0, "=MAX(0,B15-C14)"),
    ("Cash flow", None, "=C14-0.25*MAX(0,C14-B15)"),
    ("Balance", -50_000, "=B17+C16"),
]
_FIRST_ROW = 10


def build_cash_flow_model() -> Path:
    from benchmarks.files import GENERATED_DIRECTORY
    from workbooks.builders import ModelSheet

    if not (path := GENERATED_DIRECTORY / "cash-flow.xlsx").exists():
        GENERATED_DIRECTORY.mkdir(exist_ok=True)
        sheet = ModelSheet(path)
        inputs = {label: mean for label, mean, _ in _INPUTS}
        sheet.write_labeled_values("A1", inputs | {"NPV": "=B17+NPV(0.008,C16:BJ16)"})
        for row, (label, opening_value, formula) in enumerate(_ROWS, _FIRST_ROW):
            sheet.write_labeled_values(f"A{row}", {label: opening_value})
            sheet.write(f"C{row}:BJ{row}", formula)
        sheet.workbook.close()
    return path


def time_trials(path: Path, engine: str = "sheetml", trial_count: int = TRIAL_COUNT) -> Timing:
    return time_command([sys.executable, "-m", __name__, engine, path, trial_count], MAX_RUNS)


def time_peer_trials(path: Path) -> Timing:
    timing = time_trials(path, "formualizer", PEER_TRIAL_COUNT)
    remaining_seconds = timing.output["loop"] * (TRIAL_COUNT / PEER_TRIAL_COUNT - 1)
    return replace(timing, seconds=timing.seconds + remaining_seconds)


def _draw_inputs(random: np.random.Generator, trial_count: int) -> np.ndarray:
    _, means, deviations = zip(*_INPUTS, strict=True)
    return random.normal(means, deviations, (trial_count, len(_INPUTS)))


def _run_sheetml(path: str, trial_count: int) -> dict[str, float]:
    import sheetml

    function, random = sheetml.load(path).to_function("B1:B5", "B6"), np.random.default_rng(0)
    total = sum(
        function(_draw_inputs(random, min(TRIALS_PER_CALL, trial_count - start))).sum()
        for start in range(0, trial_count, TRIALS_PER_CALL)
    )
    return {"mean": total / trial_count}


def _run_formualizer(path: str, trial_count: int) -> dict[str, float]:
    from formualizer import Workbook, WorkbookMode

    book, total = Workbook.from_path(path, mode=WorkbookMode.Ephemeral), 0.0
    start_time = perf_counter()
    for inputs in _draw_inputs(np.random.default_rng(0), trial_count).tolist():
        book.set_values("Model", 1, 2, [[value] for value in inputs])
        total += book.evaluate_cell("Model", len(_INPUTS) + 1, 2)
    return {"mean": total / trial_count, "loop": perf_counter() - start_time}


if __name__ == "__main__":
    run_trials = {"sheetml": _run_sheetml, "formualizer": _run_formualizer}[sys.argv[1]]
    print(json.dumps(run_trials(sys.argv[2], int(sys.argv[3]))))
