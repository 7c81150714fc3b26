"""Evaluate a model for many scenarios: by traced programs where they apply, else one by one.

A scenario that violates the guards of every program is traced anew, if enough others take the same
path. The ordinary evaluator checks each program at the scenario that it was traced at, and one
scenario of each error signature, which also gives the error values of the others.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array, Index
from sheetml.autodiff.hashing import Hashes
from sheetml.engine.vectorization.program import Program, ScenarioModel, Seeds, build_points
from sheetml.functions import UnsupportedError
from sheetml.grid import Kind, Scalar, Values
from sheetml.internal_errors import log_internal_error

# Tracing and checking a path costs about as much as evaluating this many scenarios one by one.
MIN_PATH_SCENARIOS = 6
# These bound the memory of the caches. The first also bounds the passes over one scenario.
MAX_PROGRAM_COUNT = 64
MAX_CACHE_SIZE = 10_000
# A trace may fail only at its own scenario, so a few later calls try again.
MAX_FAILURE_COUNT = 3
# A program must match the evaluator within this fraction of each value.
RELATIVE_TOLERANCE = 1e-9
PROGRESS_INTERVAL = 100

OUT_OF_RANGE_REASON = "a calculation overflows or underflows"
MISMATCH_REASON = "the vectorized formulas differ from the ordinary calculation"
INTERNAL_ERROR_REASON = "tracing the formulas failed with an internal error"
RARE_INPUT_REASON = "too few scenarios have the same text, logical and blank inputs"


@dataclass(frozen=True)
class BatchValues:
    """The (scenarios, output cells) `values`, and the count of unbatched scenarios by reason."""

    values: Values
    fallback_reasons: Counter[str]

    @property
    def fallback_count(self) -> int:
        """The number of scenarios that the ordinary evaluator had to calculate one by one."""
        return self.fallback_reasons.total()


@dataclass
class _Specialization:
    """The programs for one combination of non-numeric inputs, and the failures to add one."""

    programs: list[Program] = field(default_factory=list)
    failure_reason: str = ""
    failure_count: int = 0
    # The scenarios that were too few to trace, by the hash of their path, over all calls.
    miss_counts: Counter[int] = field(default_factory=Counter)

    def record_failure(self, reason: str) -> None:
        self.failure_reason = reason
        self.failure_count += 1


class _Batch:
    """The (k, n) `inputs` and (k,) `seeds` of one call, and its outputs as they are filled in."""

    def __init__(self, inputs: Values, seeds: Seeds, output_count: int) -> None:
        self.inputs, self.seeds = inputs, seeds
        self.outputs = Values(np.empty((len(seeds), output_count)))
        self.fallback_reasons: Counter[str] = Counter()

    def get_points(self, rows: Index) -> Array:
        return build_points(self.inputs.numbers[rows], self.seeds[rows])

    def write(self, rows: Index, numbers: Array, template: Values) -> None:
        """Write `numbers` to `rows`, each with the (m,) kinds and texts of `template`."""
        outputs = self.outputs
        outputs.numbers[rows] = numbers
        if template.kinds is not None and template.kinds.any():
            outputs.kinds = outputs.dense_kinds
            outputs.kinds[rows] = template.kinds
            outputs.numbers[np.ix_(rows, template.kinds >= Kind.ERROR)] = np.nan
            if template.texts is not None:
                if outputs.texts is None:
                    outputs.texts = np.empty(outputs.shape, object)
                outputs.texts[rows] = template.texts


class Vectorizer:
    """Evaluates `model`, which has `output_count` outputs, and keeps its programs between calls.

    With `traces_eagerly`, even a single scenario is traced, for the sake of later calls.
    """

    def __init__(self, model: ScenarioModel, output_count: int, *, traces_eagerly: bool) -> None:
        self._model, self._output_count = model, output_count
        self._traces_eagerly = traces_eagerly
        self._specializations: dict[tuple[tuple[int, Scalar], ...], _Specialization] = {}
        self._program_count = 0
        # The outputs of a scenario with each error signature; None if the program gets them wrong.
        self._error_templates: dict[tuple[Program, int], Values | None] = {}

    def evaluate(self, inputs: Values, seeds: Seeds, chunk_size: int | None = None) -> BatchValues:
        """Evaluate each row of the (k, n) `inputs` with its random seed in `seeds`.

        One pass takes at most `chunk_size` rows, and fewer where its memory limit requires that.
        """
        batch = _Batch(inputs, seeds, self._output_count)
        for key, rows in _group_by_non_numbers(inputs).items():
            if len(self._specializations) >= MAX_CACHE_SIZE:
                self._specializations.clear()
                self._program_count = 0
            specialization = self._specializations.setdefault(key, _Specialization())
            self._evaluate_rows(specialization, batch, rows, chunk_size or len(rows))
        return BatchValues(batch.outputs, batch.fallback_reasons)

    def _evaluate_rows(
        self, specialization: _Specialization, batch: _Batch, rows: Index, chunk_size: int
    ) -> None:
        programs, reason = specialization.programs, RARE_INPUT_REASON
        path_hashes = np.zeros(len(rows), np.uint64)
        program_index = 0
        while len(rows):
            if program_index == len(programs) and not self._try_add_program(
                specialization, batch, rows, path_hashes
            ):
                if programs:
                    reason = _describe_violation(programs[-1], batch.get_points(rows[:1]))
                self._fall_back(batch, rows, specialization.failure_reason or reason)
                return
            program = programs[program_index]
            remainders = [
                self._run_chunk(program, batch, chunk)
                for chunk in _split_evenly(rows, min(chunk_size, program.chunk_size))
            ]
            rows, path_hashes = map(np.concatenate, zip(*remainders, strict=True))
            program_index += 1

    def _try_add_program(
        self, specialization: _Specialization, batch: _Batch, rows: Index, path_hashes: Hashes
    ) -> bool:
        """Trace the most frequent path among `rows`, if that is worthwhile and possible."""
        if specialization.failure_count >= MAX_FAILURE_COUNT:
            return False
        specialization.failure_reason = ""
        if self._program_count >= MAX_PROGRAM_COUNT:
            return False
        _, first_indices, counts = np.unique(path_hashes, return_index=True, return_counts=True)
        index = first_indices[counts.argmax()]
        miss_counts, path_hash = specialization.miss_counts, int(path_hashes[index])
        if len(miss_counts) >= MAX_CACHE_SIZE:
            miss_counts.clear()
        miss_counts[path_hash] += int(counts.max())
        is_first = self._traces_eagerly and not self._program_count
        if miss_counts[path_hash] < MIN_PATH_SCENARIOS and not is_first:
            return False
        row = rows[index]
        inputs, seed = batch.inputs[row], int(batch.seeds[row])
        expected = self._model.evaluate(inputs, seed)
        self._program_count += 1
        try:
            program = Program(self._model.trace, inputs, seed)
            result = program.run(program.point)
        except UnsupportedError as cause:
            specialization.record_failure(str(cause))
            return False
        except Exception as error:
            log_internal_error(error, "tracing scenarios, which are now calculated one by one")
            specialization.record_failure(INTERNAL_ERROR_REASON)
            return False
        is_verified_later = result.has_error[0] or result.is_out_of_range[0]
        if result.violates_guard[0] or not (
            is_verified_later or _matches(result.numbers[0], program.template, expected)
        ):
            specialization.record_failure(MISMATCH_REASON)
            return False
        specialization.programs.append(program)
        return True

    def _run_chunk(self, program: Program, batch: _Batch, rows: Index) -> tuple[Index, Hashes]:
        """Evaluate `rows`. Return those that violate a guard, with the hashes of their paths."""
        try:
            result = program.run(batch.get_points(rows))
        except UnsupportedError as cause:
            # An opaque call also runs for the scenarios that do not take its branch.
            self._fall_back(batch, rows, str(cause))
            return rows[:0], np.zeros(0, np.uint64)
        is_special = result.violates_guard | result.has_error | result.is_out_of_range
        if not is_special.any():
            batch.write(rows, result.numbers, program.template)
            return rows[:0], result.path_hashes[:0]
        batch.write(rows[~is_special], result.numbers[~is_special], program.template)
        self._fall_back(batch, rows[result.is_out_of_range], OUT_OF_RANGE_REASON)
        violates_guard = result.violates_guard & ~result.is_out_of_range
        has_error = result.has_error & ~result.violates_guard & ~result.is_out_of_range
        if has_error.any():
            self._resolve_errors(program, batch, rows[has_error], result.numbers[has_error])
        return rows[violates_guard], result.path_hashes[violates_guard]

    def _resolve_errors(self, program: Program, batch: _Batch, rows: Index, numbers: Array) -> None:
        """Write `numbers` with the error values of one scenario for each error signature."""
        signatures = program.compute_error_signatures(batch.get_points(rows))
        order = np.argsort(signatures, kind="stable")
        distinct_signatures, starts = np.unique(signatures[order], return_index=True)
        groups = np.split(order, starts[1:])
        for signature, members in zip(distinct_signatures.tolist(), groups, strict=True):
            if (program, signature) not in self._error_templates:
                if len(self._error_templates) >= MAX_CACHE_SIZE:
                    self._error_templates.clear()
                expected = self._evaluate_row(batch, rows[members[0]])
                is_match = _matches(numbers[members[0]], program.template, expected)
                self._error_templates[program, signature] = expected if is_match else None
            template = self._error_templates[program, signature]
            if template is None:
                self._fall_back(batch, rows[members], MISMATCH_REASON)
            else:
                batch.write(rows[members], numbers[members], template)

    def _evaluate_row(self, batch: _Batch, row: int) -> Values:
        return self._model.evaluate(batch.inputs[row], int(batch.seeds[row]))

    def _fall_back(self, batch: _Batch, rows: Index, reason: str) -> None:
        for index, row in enumerate(rows.tolist(), 1):
            if index % PROGRESS_INTERVAL == 0:
                parallel.report_progress(f"Calculating scenario {index:,} of {len(rows):,} singly")
            outputs = self._evaluate_row(batch, row)
            batch.write(np.array([row]), outputs.numbers, outputs)
            batch.fallback_reasons[reason] += 1


def _group_by_non_numbers(inputs: Values) -> dict[tuple[tuple[int, Scalar], ...], Index]:
    """Group the rows of `inputs` by the columns and the values of their non-numeric elements."""
    if inputs.kinds is None:
        return {(): np.arange(inputs.shape[0])}
    columns = np.flatnonzero(inputs.kinds.any(axis=0)).tolist()
    scalar_columns = [inputs[:, column].to_scalars() for column in columns]
    groups: dict[tuple[tuple[int, Scalar], ...], list[int]] = {}
    for row in range(inputs.shape[0]):
        cells = zip(columns, (scalars[row] for scalars in scalar_columns), strict=True)
        key = tuple(cell for cell in cells if not isinstance(cell[1], float))
        groups.setdefault(key, []).append(row)
    return {key: np.array(rows) for key, rows in groups.items()}


def _split_evenly(rows: Index, max_size: int) -> Iterator[Index]:
    chunk_count = -(-len(rows) // max_size)
    for index in range(chunk_count):
        yield rows[len(rows) * index // chunk_count : len(rows) * (index + 1) // chunk_count]


def _matches(numbers: Array, template: Values, expected: Values) -> bool:
    """Test one scenario's outputs. A number that is not finite matches any error value."""
    is_error = ~np.isfinite(numbers)
    is_different = template.with_numbers(numbers).find_differences(expected, RELATIVE_TOLERANCE)
    return not np.where(is_error, expected.dense_kinds < Kind.ERROR, is_different).any()


def _describe_violation(program: Program, point: Array) -> str:
    guard = program.find_violated_guard(point)
    function_name = guard.function_name or "a reference"
    return f"{function_name} in {guard.origin} cannot be vectorized for these values"
