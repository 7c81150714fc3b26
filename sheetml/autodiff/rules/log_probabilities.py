"""Logarithms of probabilities that stay exact where the probability rounds to 0 or 1.

A sheet computes a probability and then takes its LN. Tracing fuses the pair into one operation:
`-logaddexp(z, 0)` for the logistic function, `log_ndtr(z)` for the normal distribution, and `z`
for `EXP(z)`. The first two are concave in `z`, which is the linear predictor times a sign per row.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.graph import Node, Numbers
from sheetml.autodiff.rules.elementwise import (
    Elementwise,
    add,
    compare_numbers,
    divide,
    exp,
    flush_cancellation_to_zero,
    log,
    logaddexp,
    multiply,
    power,
    select,
    subtract,
)
from sheetml.autodiff.rules.indexing import Concatenate, Gather, SegmentSum, concatenate_flat
from sheetml.autodiff.rules.special import log_ndtr, ndtr
from sheetml.autodiff.trace import Trace, active_trace
from sheetml.autodiff.tracer import TRACING_RULES, Tracer, as_node, as_numbers

# Patterns are matched at most this many operations back, so tracing stays linear in time.
MAX_DEPTH = 12
# A cut-off at which a probability changes by less than this only guards against rounding.
SATURATION_TOLERANCE = 1e-10
_EQUAL: object = TRACING_RULES["equal"]
_NOT_EQUAL: object = TRACING_RULES["not_equal"]
# Saturation is tested at these predictors, at their negatives, and just beside each constant.
_INFINITE_PROBE = 1e300
_SATURATION_PROBES = np.concatenate([np.arange(0, 40, 0.125), [100, _INFINITE_PROBE]])
_CUT_OFF_FACTORS = [1 - 1e-9, 1, 1 + 1e-9]
_UNBOUNDED = (-math.inf, math.inf)
# Monotonic in each argument, so that their extremes lie at the corners of the arguments' bounds.
_MONOTONIC = (
    *(add, subtract, multiply, divide),
    *(exp, ndtr, TRACING_RULES["tanh"], TRACING_RULES["arctan"]),
)


class BinaryProbability(NamedTuple):
    """`cdf(signs * predictor)` for the logistic or the normal cdf, and 1 where a sign is 0."""

    is_normal: bool
    predictor: Node
    signs: Array


def compute_stable_log(x: Tracer) -> Numbers | None:
    """Trace the logarithm of `x`; None unless `x` is a probability or an exponential."""
    result = _find_stable_log(x.node, MAX_DEPTH)
    return None if result is None else result.reshape(x.shape)


def get_log_argument(trace: Trace, node: Node) -> tuple[Node, float] | None:
    """Get p, and k such that `node` = k·ln(p), if `node` is a fused logarithm of p."""
    argument = trace.node_cache.get(("argument of", node))
    return None if argument is None else (argument, 1.0 if node.op is log_ndtr else -1.0)


def remove_rounding_guard(selection: Tracer) -> Tracer:
    """Remove the branch of an IF that only guards against floating-point underflow or overflow.

    That is `IF(p=0, limit, LN(p))` for a `p` that is 0 only by rounding, and a probability that is
    replaced by its limit in the tails, as in `IF(f>30, 1, 1/(1+EXP(-f)))`.
    """
    node = selection.node
    if node.inputs[0].constant is None:
        for branch in node.inputs[1:]:
            if branch.size == node.size and _is_saturated_form(node, branch):
                return Tracer(branch, selection.shape)
        if node.inputs[2].size == node.size and _is_underflow_test(node.inputs[0], node.inputs[2]):
            return Tracer(node.inputs[2], selection.shape)
    return selection


def _equals_constant(node: Node, value: float) -> bool:
    return node.constant is not None and bool((node.constant == value).all())


def _get_value_inputs(node: Node) -> tuple[Node, ...]:
    """Get the inputs of `node`, without the condition if it is a select."""
    return node.inputs[1:] if node.op is select else node.inputs


def _skip_identities(node: Node) -> Node:
    while node.op is flush_cancellation_to_zero or (
        node.op in (divide, multiply)
        and _equals_constant(node.inputs[1], 1)
        and node.inputs[0].size == node.size
    ):
        node = node.inputs[0]
    return node


def _find_stable_log(node: Node, depth: int) -> Numbers | None:
    """Memoize `_build_stable_log`, as many formulas may each take the LN of the same node."""
    cache = trace.node_cache if (trace := active_trace.get()) else {}
    if ("log of", node) not in cache:
        if (logarithm := _build_stable_log(_skip_identities(node), depth)) is None:
            return None
        cache["log of", node] = as_node(logarithm)
    return as_numbers(cache["log of", node])


def _build_stable_log(node: Node, depth: int) -> Numbers | None:
    if node.constant is not None:
        return np.log(node.constant) if (node.constant > 0).all() else None
    if node.is_affine or not depth:
        return None
    if node.op is exp:
        return as_numbers(node.inputs[0])
    if probability := _match_probability(node, depth):
        return _trace_log_probability(probability, node)
    find_log = partial(_find_stable_log, depth=depth - 1)
    if selection := _match_selection(node):
        logarithm = find_log(selection[0])
        return None if logarithm is None else logarithm[selection[1]]
    if node.op is power and node.inputs[1].constant is not None:
        logarithm = find_log(node.inputs[0])
        return None if logarithm is None else node.inputs[1].constant * logarithm
    if node.op not in (select, multiply) and not isinstance(node.op, Concatenate):
        return None
    if node.op is multiply and any(source.constant is not None for source in node.inputs):
        # A density keeps its LN, by which a likelihood is distinguished from a sum of squares.
        return None
    logarithms = []
    for source in _get_value_inputs(node):
        if (logarithm := find_log(source)) is None:
            return None
        logarithms.append(logarithm)
    if node.op is select:
        return select(as_numbers(node.inputs[0]), *logarithms)
    return logarithms[0] + logarithms[1] if node.op is multiply else concatenate_flat(logarithms)


def _trace_log_probability(probability: BinaryProbability, node: Node) -> Numbers:
    is_normal, predictor, signs = probability
    factors = signs if is_normal else -signs
    if (factors == factors[0]).all() and predictor.size == node.size:
        factors = factors[:1]
    z = Tracer(predictor) if factors.size == 1 and factors[0] == 1 else factors * Tracer(predictor)
    term = log_ndtr(z) if is_normal else logaddexp(z, 0.0)
    if trace := active_trace.get():
        trace.node_cache["argument of", term.node] = node
    logarithm = term if is_normal else -term
    return logarithm if signs.all() else select(signs != 0, logarithm, 0.0)


def _match_selection(node: Node) -> tuple[Node, Numbers] | None:
    """Match the source and indices of a gather or a one-hot sum: SUMPRODUCT((class=y)*p)."""
    if isinstance(node.op, Gather):
        return node.inputs[0], node.op.index
    if isinstance(node.op, SegmentSum) and (product := node.inputs[0]).op is multiply:
        for mask, source in (product.inputs, product.inputs[::-1]):
            if mask.constant is not None and mask.size == source.size:
                indices = np.flatnonzero(mask.constant)
                is_one_hot = np.array_equal(node.op.index[indices], np.arange(node.size))
                if is_one_hot and (mask.constant[indices] == 1).all():
                    return source, indices
    return None


def _match_cdf(node: Node) -> BinaryProbability | None:
    """Match NORM.S.DIST(f), 1/(1+EXP(-f)) or EXP(f)/(1+EXP(f))."""
    if node.op is ndtr:
        predictor, sign = node.inputs[0], 1.0
    elif node.op is divide and (denominator := _skip_identities(node.inputs[1])).op is add:
        constant, exponential = sorted(
            denominator.inputs, key=lambda source: source.constant is None
        )
        is_odds = node.inputs[0] is exponential
        is_numerator_valid = is_odds or _equals_constant(node.inputs[0], 1)
        if not (exponential.op is exp and _equals_constant(constant, 1) and is_numerator_valid):
            return None
        predictor, sign = exponential.inputs[0], 1.0 if is_odds else -1.0
    else:
        return None
    if predictor.op is subtract and _equals_constant(predictor.inputs[0], 0):
        predictor, sign = predictor.inputs[1], -sign
    if predictor.size != node.size:
        return None
    return BinaryProbability(node.op is ndtr, predictor, np.full(1, sign))


def _match_probability(node: Node, depth: int) -> BinaryProbability | None:
    """Match a cdf, its complement, or a selection of either by constants such as class labels."""
    node = _skip_identities(node)
    if node.is_affine or not depth:
        return None
    if (
        node.op is subtract
        and _equals_constant(node.inputs[0], 1)
        and node.inputs[1].size == node.size
    ):
        complement = _match_probability(node.inputs[1], depth - 1)
        return (
            complement._replace(signs=-complement.signs)
            if complement and complement.signs.all()
            else None
        )
    is_constant_select = node.op is select and node.inputs[0].constant is not None
    if not is_constant_select and node.op is not multiply:
        return _match_cdf(node)
    match: BinaryProbability | None = None
    signs = []
    for source in node.inputs[-2:]:
        if _equals_constant(source, 1):
            signs.append(np.zeros(node.size))
            continue
        branch_match = _match_probability(source, depth - 1)
        if branch_match is None or (match and match[:2] != branch_match[:2]):
            return None
        match = branch_match
        signs.append(np.broadcast_to(branch_match.signs, node.size))
    if match is None or (not is_constant_select and (signs[0] * signs[1]).any()):
        return None
    if is_constant_select:
        return match._replace(signs=np.where(as_numbers(node.inputs[0]), signs[0], signs[1]))
    return match._replace(signs=signs[0] + signs[1])


def _is_saturated_form(selection: Node, branch: Node) -> bool:
    """Test whether `selection` is the cdf `branch`, with its tails cut off at exactly 0 and 1."""
    if (cdf := _match_cdf(branch)) is None:
        return False
    constants = _collect_constants(selection, cdf.predictor, MAX_DEPTH)
    if constants is None:
        return False
    # A cut-off is one of the constants, so the probes lie on both sides of each.
    cut_off_probes = np.outer(constants, _CUT_OFF_FACTORS).ravel()
    probes = np.concatenate([cut_off_probes, _SATURATION_PROBES])
    probes = np.concatenate([probes, -probes])
    values = _evaluate_function(selection, cdf.predictor, probes)
    expected = _evaluate_function(branch, cdf.predictor, probes)
    is_finite_probe = np.abs(probes) < _INFINITE_PROBE
    limits = (cdf.signs * probes > 0)[~is_finite_probe]
    is_close = np.abs(values - expected)[is_finite_probe] < SATURATION_TOLERANCE
    return bool(is_close.all() and (values[~is_finite_probe] == limits).all())


def _collect_constants(node: Node, argument: Node, depth: int) -> list[float] | None:
    """List the constants in `node`; None unless it is an elementwise function of `argument`."""
    if node is argument:
        return []
    if node.constant is not None:
        return [node.constant[0]] if _equals_constant(node, node.constant[0]) else None
    if not depth or not isinstance(node.op, Elementwise):
        return None
    constants = []
    for source in node.inputs:
        if (source_constants := _collect_constants(source, argument, depth - 1)) is None:
            return None
        constants += source_constants
    return constants


def _evaluate_function(node: Node, argument: Node, probes: Array) -> Array:
    if node is argument or node.constant is not None:
        return probes if node.constant is None else np.full(probes.size, node.constant[0])
    assert node.op is not None
    with np.errstate(all="ignore"):
        return node.op.evaluate(
            *(_evaluate_function(source, argument, probes) for source in node.inputs)
        )


def _is_underflow_test(condition: Node, logarithm: Node) -> bool:
    """Test whether `condition` is p=0 and `logarithm` is LN(p), for a p that must be positive."""
    while condition.op is _NOT_EQUAL and _equals_constant(condition.inputs[1], 0):
        condition = condition.inputs[0]
    if condition.op is not _EQUAL or (comparison := condition.inputs[0]).op is not compare_numbers:
        return False
    argument, trace = comparison.inputs[0], active_trace.get()
    if not (
        trace
        and _equals_constant(condition.inputs[1], 0)
        and _equals_constant(comparison.inputs[1], 0)
    ):
        return False
    if trace.node_cache.get(("log of", argument)) is logarithm:
        return True
    is_plain_log = logarithm.op is log and logarithm.inputs[0] is argument
    return is_plain_log and _compute_bounds(argument, MAX_DEPTH)[0] >= 0


def _compute_bounds(node: Node, depth: int) -> tuple[float, float]:
    """Bound the exact values of `node` by interval arithmetic; exclusively, unless constant."""
    node = _skip_identities(node)
    if node.constant is not None:
        return float(node.constant.min()), float(node.constant.max())
    if node.is_affine or not depth or node.op is None:
        return _UNBOUNDED
    if selection := _match_selection(node):
        return _compute_bounds(selection[0], depth - 1)
    sources = _get_value_inputs(node)
    has_constant = any(source.constant is not None for source in sources)
    if node.op not in _MONOTONIC and (node.op is not select or has_constant):
        return _UNBOUNDED
    bounds = [_compute_bounds(source, depth - 1) for source in sources]
    has_zero = any(source.constant is not None and not source.constant.all() for source in sources)
    has_pole = node.op is divide and bounds[1][0] < 0 <= bounds[1][1]
    # With a factor of 0 the result reaches its limit.
    if has_pole or (has_zero and node.op in (multiply, divide)):
        return _UNBOUNDED
    with np.errstate(all="ignore"):
        corners = np.array(bounds) if node.op is select else node.op.evaluate(*np.ix_(*bounds))
    # A special point such as 0 × infinity lies between its neighbors.
    corners = corners[~np.isnan(corners)]
    return (float(corners.min()), float(corners.max())) if corners.size else _UNBOUNDED
