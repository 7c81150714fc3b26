"""Classify the points of a batch by where and why the graph's values stop being finite.

The graph has one NaN for all of Excel's errors. Points with equal signatures have errors at the
same elements of the same operations, for the same causes, and so have the same error values.
"""

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.batch_evaluation import BatchEvaluator
from sheetml.autodiff.graph import Op
from sheetml.autodiff.hashing import Hashes, hash_rows
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import DynamicGather


def compute_error_signatures(evaluator: BatchEvaluator, points: Array) -> Hashes:
    """Compute the signature of each row of `points`."""
    signatures = np.zeros(len(points), np.uint64)
    step_index = 0

    def record_errors(op: Op, inputs: list[Array], result: Array) -> None:
        nonlocal step_index
        step_index += 1
        is_error = np.atleast_2d(~np.isfinite(result))
        if not is_error.any():
            return
        # A zero operand distinguishes #DIV/0! from an overflow, and one branch from the other.
        causes = np.ones(is_error.shape)
        if isinstance(op, Elementwise):
            for operand in inputs:
                causes = 2 * causes + (operand == 0)
        elif isinstance(op, DynamicGather):
            causes = causes + inputs[1]
        has_error = is_error.any(axis=0)
        for evidence in (causes, result):
            signatures[:] += hash_rows(np.where(is_error, evidence, 0.0).T, step_index) * has_error

    evaluator.evaluate(points, observer=record_errors)
    return signatures
