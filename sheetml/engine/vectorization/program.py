"""A model traced at one scenario, which evaluates all scenarios that satisfy its guards."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Guard, Trace, as_node, create_inputs
from sheetml.autodiff.batch_evaluation import BatchEvaluator
from sheetml.autodiff.error_signatures import compute_error_signatures
from sheetml.autodiff.hashing import SEED_WORD_MODULUS, Hashes, hash_rows
from sheetml.grid import Kind, Values

type Seeds = NDArray[np.int64]


class ScenarioModel(Protocol):
    """A function from the (n,) values of input cells to the (m,) values of output cells."""

    def evaluate(self, inputs: Values, seed: int) -> Values:
        """Calculate one scenario with the ordinary evaluator, and the random `seed`."""

    def trace(self, inputs: Values) -> Values:
        """Trace the scenario that was evaluated last, or raise UnsupportedError."""


class ProgramResult(NamedTuple):
    """The output `numbers` of k scenarios, and (k,) masks that qualify them."""

    numbers: Array  # (k, m)
    # The scenario takes another path through the formulas, so its numbers are meaningless.
    violates_guard: Mask
    # An output or a guarded value is an error, whose kind the graph does not know.
    has_error: Mask
    # Arithmetic overflowed or underflowed, where Excel departs from IEEE 754.
    is_out_of_range: Mask
    # Equal for scenarios with the same guarded values; 0 if no scenario violates a guard.
    path_hashes: Hashes


def build_points(numbers: Array, seeds: Seeds) -> Array:
    """Build the graph's (k, n + 2) inputs from the cells' (k, n) `numbers` and (k,) `seeds`."""
    return np.column_stack([numbers, *np.divmod(seeds, SEED_WORD_MODULUS)])


class Program:
    """The literal trace of `function` at `inputs` and `seed`. Non-numeric inputs are constants."""

    def __init__(self, function: Callable[[Values], Values], inputs: Values, seed: int) -> None:
        self.point = build_points(inputs.numbers[None], np.array([seed], np.int64))
        with Trace(is_literal=True) as trace, np.errstate(all="ignore"):
            variables = create_inputs(self.point[0])
            trace.seed_words = variables[inputs.size :]
            numbers = np.where(
                inputs.dense_kinds == Kind.NUMBER, variables[: inputs.size], inputs.numbers
            )
            outputs = function(inputs.with_numbers(numbers))
            output_node = as_node(outputs.numbers)
        # The kinds and texts of the outputs, which are the same wherever the guards hold.
        self.template = outputs.with_numbers(np.zeros(outputs.size))
        self.guards: list[Guard] = list(trace.guards.values())
        nodes = [output_node, *(guard.node for guard in self.guards)]
        self._evaluator = BatchEvaluator(variables.node, nodes, is_literal=True)

    @cached_property
    def chunk_size(self) -> int:
        return self._evaluator.choose_chunk_size()

    def run(self, points: Array) -> ProgramResult:
        """Evaluate the rows of `points`, which come from `build_points`, in one pass."""
        is_out_of_range = np.zeros(len(points), bool)
        numbers, *guarded_values = self._evaluator.evaluate(points, is_out_of_range)
        has_error = ~np.isfinite(numbers).all(axis=1)
        violates_guard = np.zeros(len(points), bool)
        path_hashes = np.zeros(len(points), np.uint64)
        for index, (guard, values) in enumerate(zip(self.guards, guarded_values, strict=True)):
            has_error |= ~np.isfinite(values).all(axis=1)
            is_violated = guard.find_violations(values)
            if is_violated.any():
                violates_guard |= is_violated
                observed = np.isfinite(values) * 1.0 if guard.is_error_guard else values
                path_hashes += hash_rows(observed, index) * is_violated
        return ProgramResult(numbers, violates_guard, has_error, is_out_of_range, path_hashes)

    def find_violated_guard(self, point: Array) -> Guard:
        """Find the first guard that fails at the (1, n + 2) `point`, or else the first guard."""
        pairs = zip(self.guards, self._evaluator.evaluate(point)[1:], strict=True)
        violated = (guard for guard, values in pairs if guard.find_violations(values)[0])
        return next(violated, self.guards[0])

    def compute_error_signatures(self, points: Array) -> Hashes:
        return compute_error_signatures(self._evaluator, points)
