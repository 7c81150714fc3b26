"""Every jvp and vjp rule, and the Hessians built from them, against finite differences."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from sheetml.autodiff import (
    Evaluation,
    Trace,
    as_node,
    build_gradient,
    create_inputs,
    require_domain,
)
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.graph import Op, topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import gather_dynamic
from sheetml.autodiff.rules.root_finding import find_rate_root
from sheetml.autodiff.scan import triangular_solve
from sheetml.autodiff.scan.recurrence import Recurrence, close_recurrence
from sheetml.autodiff.tracer import TRACING_RULES

seeds = st.integers(0, 2**32 - 1)


def compute_central_differences(function, x, step=1e-5):
    offsets = np.eye(len(x)) * step
    return np.stack(
        [(function(x + offset) - function(x - offset)) / (2 * step) for offset in offsets], axis=-1
    )


def check_derivatives(function, x, reference=None):
    with Trace() as trace:
        inputs = create_inputs(x)
        output = as_node(function(inputs))
    assert not trace.guards
    weights = np.cos(np.arange(output.size) + 1.0)
    gradient = build_gradient(output, inputs.node, weights)
    other_evaluation = Evaluation(inputs.node, x * 1.01)
    other_evaluation.compute_jacobian(gradient)
    evaluation = other_evaluation.with_inputs(x)
    tolerances = {"rtol": 2e-5, "atol": 2e-6}
    np.testing.assert_allclose(
        evaluation.evaluate(output), np.ravel((reference or function)(x)), rtol=1e-12
    )
    expected = compute_central_differences(lambda x: evaluation.with_inputs(x).evaluate(output), x)
    np.testing.assert_allclose(
        to_dense(evaluation.compute_jacobian(output)), expected, **tolerances
    )
    np.testing.assert_allclose(evaluation.evaluate(gradient), weights @ expected, **tolerances)
    expected_hessian = compute_central_differences(
        lambda x: evaluation.with_inputs(x).evaluate(gradient), x
    )
    np.testing.assert_allclose(
        to_dense(evaluation.compute_jacobian(gradient)), expected_hessian, **tolerances
    )
    return {type(node.op) for node in topological_sort([output, gradient])}


def test_checker_detects_an_incorrect_derivative():
    incorrect_op = Elementwise("wrong", np.sin, (lambda y, x: np.cos(x) * 1.001,))
    with pytest.raises(AssertionError):
        check_derivatives(incorrect_op, np.array([0.3]))


UFUNCS = {
    name: ufunc
    for name in TRACING_RULES
    if isinstance(ufunc := getattr(np, name, getattr(scipy.special, name, None)), np.ufunc)
    and name not in ("matmul", "bitwise_and", "bitwise_or", "invert")
}


@pytest.mark.parametrize("name", UFUNCS)
@settings(max_examples=4)
@given(seeds)
def test_elementwise_rule_matches_finite_differences(name, seed):
    ufunc = UFUNCS[name]
    x = np.random.default_rng(seed).uniform(0.3, 0.8, 2 * ufunc.nin) + (name == "arccosh")
    if name in ("iv", "jv", "kv", "yv"):
        check_derivatives(lambda x: ufunc(2.0, x), x)
    else:
        check_derivatives(
            lambda x: ufunc(*(x[2 * k : 2 * k + 2] for k in range(ufunc.nin))) * 1.0, x
        )


DATA = np.sin(np.arange(18.0)).reshape(3, 6)


def trace_smoothing(x):
    """Trace a mutual recurrence of level and trend, with a kink and a product of states."""
    state = create_inputs(np.zeros(12))
    level = np.concatenate([x[:1], state[:5]])
    trend = np.concatenate([np.ones(1), state[6:11]])
    results = [
        x[1] * DATA[0] + (1 - x[1]) * (level + trend),
        np.maximum(x[2] * (state[:6] - level), -5.0) + np.tanh(trend * level) * x[3],
    ]
    return close_recurrence(state, results, lambda *_: np.arange(12).reshape(2, 6).T.ravel())


def compute_smoothing(x):
    levels, trends = [x[0]], [1.0]
    for y in DATA[0]:
        levels.append(x[1] * y + (1 - x[1]) * (levels[-1] + trends[-1]))
        trends.append(
            max(x[2] * (levels[-1] - levels[-2]), -5) + np.tanh(trends[-1] * levels[-2]) * x[3]
        )
    return levels[1:] + trends[1:]


def trace_balance(x):
    state = create_inputs(np.zeros(6))
    result = np.concatenate([x[:1], state[:5]]) * np.exp(x[1] * DATA[1]) + x[2] ** 2
    return close_recurrence(state, [result], lambda *_: np.arange(6))


def compute_balance(x):
    balances = [x[0]]
    for rate in DATA[1]:
        balances.append(balances[-1] * np.exp(x[1] * rate) + x[2] ** 2)
    return balances[1:]


STRUCTURES = {
    "gather": lambda x: x[[0, 0, 5, 2]] * x[1:5],
    "dynamic gather": lambda x: (
        np.where(x < 0.81, gather_dynamic(x**2, np.floor(x * 0 + [1, 1, 5, 0, 2, 2])), 0) ** 2
    ),
    "broadcast": lambda x: np.exp(x[:2, None] * x[None, 2:]) / x[0],
    "sums": lambda x: (x.reshape(2, 3) ** 3).sum(axis=0) * x.sum() + x.mean(),
    "segments": lambda x: np.bincount([2, 0, 2, 2, 0, 3], x**2, 5) ** 2,
    "scans": lambda x: np.cumsum(x.reshape(2, 3) ** 2, axis=1).ravel() * np.cumprod(x),
    "tree reductions": lambda x: (
        x[:5].prod() * x.reshape(2, 3).max(axis=1) + np.minimum.accumulate(x)[4]
    ),
    "sort": lambda x: np.sort(x**2) * DATA[0],
    "concatenation": lambda x: np.stack([x, DATA[0], x**2], axis=1) ** 3,
    "products": lambda x: (x.reshape(2, 3) @ x.reshape(3, 2)) @ (DATA[:2] @ x) + x @ x,
    "stacked products": lambda x: x.reshape(2, 1, 3) @ x.reshape(2, 3, 1),
    "inverse": lambda x: np.linalg.solve(x[:4].reshape(2, 2) + 2 * np.eye(2), x[4:]),
    "determinant": lambda x: np.linalg.det(x[:4].reshape(2, 2) + 2 * np.eye(2)) ** 2,
    "root": lambda x: find_rate_root(lambda r, a: r**3 + r - a, x[:1], x[:, None]),
    "domain": lambda x: require_domain(x > 0, x**3),
    "binary exponent": lambda x: x ** np.array([0.0, 1, 1, 0, 1, 0]) * x,
    "power of zero": lambda x: np.array([0.0, 1, 2, 0, 3, 4]) ** x,
    "branch not taken": lambda x: np.where(DATA[0] > 0, np.sqrt(x * DATA[0]), x**2).sum() ** 2,
    "changing branch": lambda x: np.where(x > 2, np.log(x - 2), x**3),
}


@pytest.mark.parametrize("is_sparse", [False, True])
@settings(max_examples=3)
@given(seeds)
def test_structural_rules_match_finite_differences(is_sparse, seed):
    x = np.random.default_rng(seed).uniform(0.3, 0.8, 6)
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        if is_sparse:
            patch.setattr("sheetml.autodiff.evaluation.MAX_DENSE_COLUMNS", 0)
            patch.setattr("sheetml.autodiff.evaluation.MAX_DENSE_ENTRIES", 0)
            patch.setattr(triangular_solve, "MAX_BAND_ENTRIES", 0)
        checked_ops = set().union(
            *(check_derivatives(function, x) for function in STRUCTURES.values())
        )
        checked_ops |= check_derivatives(trace_smoothing, x, compute_smoothing)
        assert Recurrence not in check_derivatives(trace_balance, x, compute_balance)
        pattern = triangular_solve.TriangularPattern(
            np.array([1, 2, 2]), np.array([0, 0, 1]), np.arange(3)
        )
        check_derivatives(lambda x: triangular_solve.solve_triangular(pattern, x[:3], x[3:]), x)
        first_order_pattern = triangular_solve.TriangularPattern(
            np.arange(1, 6), np.arange(5), np.arange(6)
        )
        check_derivatives(
            lambda x: triangular_solve.solve_triangular(first_order_pattern, x[1:], x**2),
            x,
            lambda x: np.linalg.solve(np.eye(6) - np.diag(x[1:], -1), x**2),
        )
    op_classes = {
        op_class for base in Op.__subclasses__() for op_class in base.__subclasses__() or [base]
    }
    assert {op_class for op_class in op_classes if op_class.vjp is not Op.vjp} <= checked_ops


def test_call_without_tracing_rule_adds_a_guard():
    with Trace() as trace:
        inputs = create_inputs(np.array([3.0, 1.0, 2.0]))
        smallest = inputs[np.argmin(inputs)]
    (guard,) = trace.guards.values()
    evaluation = Evaluation(inputs.node, np.array([0.0, 1.0, 2.0]))
    assert evaluation.evaluate(as_node(smallest)) == 1
    assert not guard.is_satisfied_by(evaluation.evaluate(guard.node))


@pytest.mark.parametrize(
    "op", {op for op in TRACING_RULES.values() if getattr(op, "scalar_source", None)}
)
def test_scalar_source_matches_the_kernel(op):
    samples = [-2.0, 0.0, 0.5, 1.0, np.nan]
    namespace = {"nan": np.nan, "sqrt": np.sqrt, "exp": np.exp, "log": np.log}
    for a in samples:
        for b in samples:
            with np.errstate(all="ignore"):
                expected = op.kernel(*map(np.atleast_1d, (a, b)[: len(op.partial_rules)]))[0]
            actual = eval(op.scalar_source.format("a", "b"), namespace | {"a": a, "b": b})
            assert actual == expected or not (np.isfinite(actual) or np.isfinite(expected))
