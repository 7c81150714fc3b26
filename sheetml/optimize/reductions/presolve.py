"""Variables on which nothing depends. They keep their start values."""

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation, Node, as_node, build_gradient
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import Concatenate, Gather, concatenate_flat
from sheetml.autodiff.tracer import as_numbers
from sheetml.autodiff.transforms.smoothing import smooth_kinks
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.probe_points import generate_probe_values, perturb_point

MAX_TESTED_VARIABLES = 40
# What cancels does so at any size of the variables. What only underflows, as EXP(-1000), does not.
TEST_SCALES = (1.0, 1e-3, 1e3, 1e-6, 1e6)
# A relative derivative below `NEGLIGIBLE_DERIVATIVE` is noise unless it is reproducible.
NEGLIGIBLE_DERIVATIVE, REPRODUCIBILITY_TOLERANCE, UNCHANGED_TOLERANCE = 1e-9, 1e-6, 1e-11


def find_used_variables(graph: ProblemGraph) -> Mask:
    """Find the variables from which some chain of formulas leads to the loss or a constraint."""
    outputs = [graph.loss, graph.constraint_residuals, *(guard.node for guard in graph.guards)]
    masks = {node: np.ones(node.size, bool) for node in outputs}
    for node in reversed(topological_sort(outputs)):
        is_used = masks.pop(node) if node.op else masks[node]
        for index, source in enumerate(node.inputs):
            source_mask = masks.setdefault(source, np.zeros(source.size, bool))
            if isinstance(node.op, Gather):
                source_mask[node.op.index[is_used]] = True
            elif isinstance(node.op, Concatenate):
                source_mask |= is_used[node.op.offsets[index] : node.op.offsets[index + 1]]
            elif isinstance(node.op, Elementwise) and source.size == node.size:
                source_mask |= is_used
            else:
                source_mask |= is_used.any()
    return masks.get(graph.variables, np.zeros(graph.variables.size, bool))


def find_cancelling_variables(graph: ProblemGraph, x: Array, bounds: Bounds) -> list[int]:
    """Find variables that the formulas use only to cancel again, as centring does an intercept.

    Their derivatives are rounding error, and following those leads to where the loss is too.
    """
    outputs = as_node(
        concatenate_flat([as_numbers(graph.loss), as_numbers(graph.constraint_residuals)])
    )
    point = Evaluation(graph.variables, bounds.clip(perturb_point(x)))
    # Smoothing exposes the inactive argument of a MAX.
    (outputs,) = smooth_kinks([outputs], point, 1.0)
    values, sizes = point.evaluate(outputs), np.maximum(np.abs(point.x), 1.0)
    weights = (2 + generate_probe_values(len(values))) / np.where(values != 0, np.abs(values), 1.0)
    derivatives, repeated = (
        np.abs(point.evaluate(build_gradient(outputs, graph.variables, weights * factor)))
        * sizes
        / factor
        for factor in (1.0, np.pi)
    )
    # Where nothing has a derivative, the start is more likely far from a peak.
    if not derivatives.any():
        return []
    is_reproducible = np.abs(derivatives - repeated) < REPRODUCIBILITY_TOLERANCE * derivatives
    is_suspect = (derivatives < NEGLIGIBLE_DERIVATIVE) & ~is_reproducible & bounds.is_free
    return [
        index
        for index in np.flatnonzero(is_suspect)[:MAX_TESTED_VARIABLES].tolist()
        if all(_has_no_effect(outputs, point, bounds, index, scale) for scale in TEST_SCALES)
    ]


def _has_no_effect(
    outputs: Node, point: Evaluation, bounds: Bounds, index: int, scale: float
) -> bool:
    """Test three distant values of the variable `index`, with all variables times `scale`."""
    base = point.with_inputs(bounds.clip(point.x * scale))
    expected, size = base.evaluate(outputs), max(abs(point.x[index]), 1.0)
    for value in scale * np.array([1e-3 * point.x[index], -size, 30 * size]):
        x = base.x.copy()
        x[index] = value
        actual = base.with_inputs(x).evaluate(outputs)
        is_same = np.isclose(actual, expected, rtol=UNCHANGED_TOLERANCE * max(1.0, scale), atol=0)
        # Far from the start, an overflow is no evidence.
        if not (is_same | (~np.isfinite(actual + expected) & (scale != 1))).all():
            return False
    return True
