"""Conditional and logical functions. A branch that no cell of the block takes is not evaluated."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from sheetml.autodiff import Numbers, Tracer, is_tracing_literally
from sheetml.functions.closures import active_call_stack, use_call_stack
from sheetml.functions.coercion import to_logicals, to_numbers
from sheetml.functions.context import LazyArgument
from sheetml.functions.kernels.aggregate_inputs import Sample
from sheetml.functions.operators import apply_binary_operator
from sheetml.functions.padded_values import PaddedValues, map_padded, pad_like, try_map_padded
from sheetml.functions.parameters import Lazy, Logical, VariadicLogical
from sheetml.functions.ranges import FormulaValue, Range, dereference, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import (
    ErrorKinds,
    align_arrays,
    apply_errors,
    apply_step_function,
    make_error,
    make_scalar,
    materialize_errors,
    select_values,
    set_error_where,
)
from sheetml.grid import Kind, Values

type _Branch = Callable[[], FormulaValue]


def _select(condition: Numbers, if_true: FormulaValue, if_false: FormulaValue) -> FormulaValue:
    """Select one of two results for each cell, preserving references where possible."""
    is_scalar_condition = condition.shape[2:] == (1, 1)
    references = [result for result in (if_true, if_false) if not isinstance(result, Values)]
    if is_scalar_condition and not all(map(_is_numeric_cell, references)):
        condition = np.asarray(condition)
        if condition.all():
            return if_true
        if not condition.any():
            return if_false
        if (
            isinstance(if_true, Range)
            and isinstance(if_false, Range)
            and if_true.sheet == if_false.sheet
            and if_true.errors is None
            and if_false.errors is None
        ):
            edge_pairs = zip(if_true.edges, if_false.edges, strict=True)
            return if_true.with_edges(*(np.where(condition, *pair) for pair in edge_pairs))
        require_uniform(condition.shape)
    arrays = [dereference(if_true), dereference(if_false)]
    if is_scalar_condition and arrays[0].shape[2:] != arrays[1].shape[2:]:
        require_uniform(condition.shape)
        return if_true if condition else if_false
    aligned_condition, *arrays = align_arrays([Values(condition), *arrays])
    errors = None
    if aligned_condition.numbers is not condition:
        # Alignment may have padded the condition with #N/A.
        condition, errors = to_logicals(aligned_condition)
    return apply_errors(select_values(condition, *arrays), errors)


def _is_numeric_cell(result: FormulaValue) -> bool:
    return (
        isinstance(result, Range) and result.is_single_cell and result.read_values().kinds is None
    )


def _select_lazily(condition: Numbers, if_true: _Branch, if_false: _Branch) -> FormulaValue:
    """Select as `_select` does, but skip a branch that no active cell takes."""
    call_stack = active_call_stack.get()
    if call_stack and call_stack.is_recursive:
        # Tracing both branches of a recursion would never reach the base case.
        condition = np.asarray(condition)
    if isinstance(condition, Tracer) or condition.shape[2:] != (1, 1):
        return _select(condition, if_true(), if_false())
    is_active = call_stack.is_active if call_stack else True
    takes_true, takes_false = is_active & condition, is_active & ~condition
    if not takes_false.any():
        return if_true()
    if not takes_true.any():
        return if_false()
    results = []
    for is_taken, branch in ((takes_true, if_true), (takes_false, if_false)):
        with (
            use_call_stack(replace(call_stack, is_active=is_taken)) if call_stack else nullcontext()
        ):
            results.append(branch())
    return _select(condition, *results)


def _propagate_errors(errors: ErrorKinds, result: FormulaValue) -> FormulaValue:
    """Apply `errors` to `result`, which may be a reference."""
    if errors is None or not errors.any():
        return result
    error_values = apply_errors(make_scalar(None), errors)
    return _select_lazily(errors != 0, lambda: error_values, lambda: result)


def _evaluate_if(logical_test: Values, if_true: _Branch, if_false: _Branch) -> FormulaValue:
    if isinstance(logical_test, PaddedValues):
        fill_condition, _ = to_logicals(logical_test.fill_rows)
        true_values, false_values = dereference(if_true()), dereference(if_false())
        # A branch that the fill rows do not take may be padded with anything.
        true_padded = true_values if fill_condition.any() else pad_like(true_values, logical_test)
        false_padded = (
            pad_like(false_values, logical_test) if fill_condition.all() else false_values
        )
        result = try_map_padded(_coerce_and_select, logical_test, true_padded, false_padded)
        return result or _coerce_and_select(logical_test, true_values, false_values)
    condition, errors = to_logicals(logical_test)
    return _propagate_errors(errors, _select_lazily(condition, if_true, if_false))


def _coerce_and_select(logical_test: Values, if_true: Values, if_false: Values) -> FormulaValue:
    condition, errors = to_logicals(logical_test)
    return _propagate_errors(errors, _select(condition, if_true, if_false))


@function("IF", Lazy(), Lazy(), Lazy(default=None))
def if_(
    logical_test: LazyArgument, value_if_true: LazyArgument, value_if_false: LazyArgument | None
) -> FormulaValue:
    """Return one value if a condition is true, and another if it is false."""
    return _evaluate_if(
        logical_test.evaluate_as_values(),
        value_if_true.evaluate_as_result,
        value_if_false.evaluate_as_result if value_if_false else lambda: make_scalar(False),
    )


@function("IFS", Lazy(), Lazy(), repeated_parameter_count=2)
def ifs(
    logical_test: LazyArgument, value_if_true: LazyArgument, *later_cases: LazyArgument
) -> FormulaValue:
    """Return the value for the first condition that is true."""
    return _evaluate_if(
        logical_test.evaluate_as_values(),
        value_if_true.evaluate_as_result,
        lambda: ifs(*later_cases) if later_cases else make_error(Kind.NA),
    )


@function("SWITCH", Lazy(), Lazy(), Lazy(), repeated_parameter_count=1)
def switch(expression: LazyArgument, *cases: LazyArgument) -> FormulaValue:
    """Return the result for the first value that equals an expression, or else a default."""
    value = expression.evaluate_as_values()

    def match_cases(remaining: Sequence[LazyArgument]) -> FormulaValue:
        if len(remaining) < 2:
            return remaining[0].evaluate_as_result() if remaining else make_error(Kind.NA)
        is_equal = apply_binary_operator("=", value, remaining[0].evaluate_as_values())
        return _evaluate_if(
            is_equal, remaining[1].evaluate_as_result, lambda: match_cases(remaining[2:])
        )

    return match_cases(cases)


@function("CHOOSE", Lazy(), Lazy(), repeated_parameter_count=1)
def choose(index_num: LazyArgument, *values: LazyArgument) -> FormulaValue:
    """Return the value at a position in a list."""
    position, errors = to_numbers(index_num.evaluate_as_values())

    def bisect_values(first_position: int, candidates: Sequence[LazyArgument]) -> FormulaValue:
        if len(candidates) == 1:
            return candidates[0].evaluate_as_result()
        half = len(candidates) // 2
        return _select_lazily(
            position < first_position + half,
            lambda: bisect_values(first_position, candidates[:half]),
            lambda: bisect_values(first_position + half, candidates[half:]),
        )

    is_in_range = (position >= 1) & (position < len(values) + 1)
    result = _select_lazily(
        is_in_range, lambda: bisect_values(1, values), lambda: make_error(Kind.VALUE)
    )
    return _propagate_errors(errors, result)


def _replace_errors(value: LazyArgument, replacement: LazyArgument, error_kinds: range) -> Values:
    def find_errors(values: Values) -> Any:
        return (values.dense_kinds >= error_kinds.start) & (values.dense_kinds < error_kinds.stop)

    def substitute_errors(*arrays: Values) -> Values:
        values, replacements = align_arrays(arrays)
        return select_values(find_errors(values), replacements, values)

    result = dereference(value.evaluate_as_result())
    is_traced_scalar = result.shape[2:] == (1, 1) and isinstance(result.numbers, Tracer)
    if (
        is_traced_scalar
        and result.kinds is None
        and Kind.NUM in error_kinds
        and is_tracing_literally()
    ):
        # A selection needs no guard, so that the scenarios with and without errors share a batch.
        is_error = apply_step_function(lambda numbers: ~np.isfinite(numbers) * 1.0, result.numbers)
        replacements = dereference(replacement.evaluate_as_result())
        if replacements.shape[2:] == (1, 1):
            return select_values(is_error != 0, replacements, result)
    result = map_padded(materialize_errors, result)
    stored = (result.used_rows, result.fill_rows) if isinstance(result, PaddedValues) else (result,)
    if not any(find_errors(values).any() for values in stored):
        return result
    return map_padded(substitute_errors, result, dereference(replacement.evaluate_as_result()))


@function("IFERROR", Lazy(), Lazy())
def iferror(value: LazyArgument, value_if_error: LazyArgument) -> Values:
    """Return a value, or a replacement if it is an error."""
    return _replace_errors(value, value_if_error, range(Kind.ERROR, Kind.UNKNOWN))


@function("IFNA", Lazy(), Lazy())
def ifna(value: LazyArgument, value_if_na: LazyArgument) -> Values:
    """Return a value, or a replacement if it is #N/A."""
    return _replace_errors(value, value_if_na, range(Kind.NA, Kind.NA + 1))


def _count_logicals(sample: Sample) -> tuple[Numbers, Numbers]:
    """Count the numbers and booleans in `sample`: those that are true, and all of them."""

    def is_logical(values: Values) -> Any:
        return (values.dense_kinds == Kind.NUMBER) | (values.dense_kinds == Kind.BOOLEAN)

    true_count = sample.count_where(lambda values: values.numbers != 0)
    return true_count, sample.count_where(is_logical)


@function("AND", VariadicLogical())
def and_(logicals: Sample) -> Values:
    """Return whether all conditions are true."""
    true_count, total_count = _count_logicals(logicals)
    return set_error_where(total_count == 0, Kind.VALUE, true_count == total_count)


@function("OR", VariadicLogical())
def or_(logicals: Sample) -> Values:
    """Return whether any condition is true."""
    true_count, total_count = _count_logicals(logicals)
    return set_error_where(total_count == 0, Kind.VALUE, true_count > 0)


@function("XOR", VariadicLogical())
def xor(logicals: Sample) -> Values:
    """Return whether an odd number of conditions are true."""
    true_count, total_count = _count_logicals(logicals)
    return set_error_where(total_count == 0, Kind.VALUE, true_count % 2 == 1)


@function("NOT", Logical())
def not_(logical: Numbers) -> Numbers:
    """Return the negation of a condition."""
    return ~logical


@function("TRUE")
def true() -> bool:
    """Return the logical value TRUE."""
    return True


@function("FALSE")
def false() -> bool:
    """Return the logical value FALSE."""
    return False
