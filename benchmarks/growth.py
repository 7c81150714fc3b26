"""Fill every function down a column, and list those whose cost grows faster than their rows.

Run it as `python -m benchmarks.growth [NAME...]`. The exit code is 1 if any is listed.
"""

import sys
from collections.abc import Iterator
from time import process_time

import numpy as np

from sheetml.engine import Calculator
from sheetml.functions import ExcelFunction, load_all_functions
from sheetml.functions.parameters import EvaluationMode, Uniform
from sheetml.grid import Area, Sheet, Values, Workbook

ROW_COUNT, SIZE_FACTOR = 250, 4
# Quadratic cost grows 16 times, and n log n under 5 times. Shorter times than this are noise.
MAX_GROWTH, MIN_SECONDS = 8, 0.015
SCALAR_MODES = (EvaluationMode.VALUE, EvaluationMode.LAZY)
RANGE_TEMPLATES = {
    "fixed": "{0}$1:{0}${1}",
    "sliding": "{0}1:{0}12",
    "growing": "{0}$1:{0}1",
    "shrinking": "{0}1:{0}${1}",
}
# No part of the work on one range serves another, or the result is as long as the range. These
# are timed on fixed and sliding ranges only.
PER_RANGE_FUNCTIONS = {
    *("ARRAYTOTEXT", "CONCAT", "TEXTJOIN", "TEXTAFTER", "TEXTBEFORE", "TEXTSPLIT"),
    *("IRR", "XIRR", "MULTINOMIAL", "SERIESSUM", "PROB", "MODE.MULT", "FREQUENCY"),
}
# Each rate or x takes a pass through the whole range, so all the cells are given the same one.
PER_VALUE_FUNCTIONS = {
    *("NPV", "MIRR", "XNPV", "SERIESSUM", "PROB", "TRIMMEAN"),
    *("TEXTAFTER", "TEXTBEFORE", "TEXTSPLIT"),
}


def _generate_formulas(name: str, function: ExcelFunction, rows: int) -> Iterator[tuple[str, str]]:
    """Yield a call with the required arguments, once for each kind of range that it takes."""
    if function.body.__module__.endswith(".database"):
        # Each table of criteria takes a pass through the list, so only the field varies.
        yield "fixed", f"{name}(A$1:J${rows},1+MOD(ROW(),3),A$1:A$2)"
        return
    required = [parameter for parameter in function.parameters if not parameter.is_optional]
    has_ranges = any(parameter.evaluation_mode not in SCALAR_MODES for parameter in required)
    scalar_template = "0.1" if name in PER_VALUE_FUNCTIONS else "{0}1"
    for range_kind, range_template in RANGE_TEMPLATES.items() if has_ranges else [("cells", "")]:
        if name in PER_RANGE_FUNCTIONS and range_kind in ("growing", "shrinking"):
            continue
        arguments = [
            "1"
            if isinstance(parameter, Uniform)
            else (
                scalar_template if parameter.evaluation_mode in SCALAR_MODES else range_template
            ).format(column, rows)
            for parameter, column in zip(required, "ABCDEFGHIJ", strict=False)
        ]
        yield range_kind, f"{name}({','.join(arguments)})"


def _measure_seconds(formula: str, rows: int) -> float:
    sheet = Sheet("S")
    numbers = np.random.default_rng(0).uniform(0.1, 40, (rows + 12, 10))
    sheet.cells.write(Area("S", 1, 1, *numbers.shape), Values(numbers))
    sheet.set_formula(Area("S", 1, 12, rows, 12), formula)
    start_time = process_time()
    Calculator(Workbook({"S": sheet})).calculate()
    return process_time() - start_time


def main(names: list[str]) -> int:
    superlinear_count = 0
    for name, function in load_all_functions().items():
        if name not in (names or function.names[:1]):
            continue
        formulas_by_size = (
            _generate_formulas(name, function, rows)
            for rows in (ROW_COUNT, ROW_COUNT * SIZE_FACTOR)
        )
        for (range_kind, small_formula), (_, large_formula) in zip(*formulas_by_size, strict=True):
            small_seconds, large_seconds = (
                _measure_seconds(small_formula, ROW_COUNT),
                _measure_seconds(large_formula, ROW_COUNT * SIZE_FACTOR),
            )
            limit = max(MIN_SECONDS, small_seconds * MAX_GROWTH)
            # The first run may have paid for an import.
            if large_seconds > limit:
                large_seconds = _measure_seconds(large_formula, ROW_COUNT * SIZE_FACTOR)
            if large_seconds > limit:
                times = f"{small_seconds:.3f} s, then {large_seconds:.3f} s"
                print(f"{large_formula} ({range_kind}): {times}", flush=True)
                superlinear_count += 1
    return int(superlinear_count > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
