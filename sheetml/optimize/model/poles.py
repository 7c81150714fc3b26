"""Poles: divisions by zero at which the loss is unbounded.

`5000*n + 6000/n` has its minimum at n > 0, and lower values beyond the pole at n = 0 that belong
to no model. A sign change of a denominator alone is no pole: `EXP(-(x/w)^2)` has none at w = 0,
and that of `LN(1+k*z)/k` at k = 0 is removable.
"""

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation, Node
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise
from sheetml.optimize.model.separability import SeparableComponents

# At a pole, the terms grow by at least `MIN_GROWTH` between these multiples of the quotient.
QUOTIENT_FACTORS, MIN_GROWTH = (1e40, 1e80), 1e3
BRACKET_FACTOR, BISECTION_STEPS = 1e-3, 60
# Towards a pole, some step between these relative distances raises the terms `MIN_APPROACH_GROWTH`
# times as much as the step before, and by more than `RELATIVE_NOISE` divided by the distance.
APPROACH_DISTANCES, MIN_APPROACH_GROWTH, RELATIVE_NOISE = np.logspace(-2, -14, 7), 3.0, 1e-13


class PoleDetector:
    """Compares points with a reference point by the signs of the denominators in `terms`.

    With `allow_uniform_signs`, a column of denominators counts as crossing only if it had one
    sign and now has both, which puts a pole among the data. That suits a sum of squares, whose
    value cannot improve by a pole alone. It applies no test to a separable problem.
    """

    def __init__(
        self,
        terms: Node,
        components: SeparableComponents,
        reference: Evaluation,
        allow_uniform_signs: bool = False,
    ) -> None:
        self._terms = terms
        self._components = components
        self._allow_uniform_signs = allow_uniform_signs
        self._references = {
            (node, denominator): reference
            for node in topological_sort([terms])
            if (denominator := _get_denominator(node))
            and not (allow_uniform_signs and components.count > 1)
        }
        self._confirmed_quotients: set[Node] = set()

    @property
    def has_denominators(self) -> bool:
        return bool(self._references)

    def find_crossings(self, point: Evaluation) -> Mask:
        """Find the components in which a pole separates `point` from the reference point.

        Each quotient is tested once for being a pole, and the result is cached.
        """
        is_crossing = np.zeros(self._components.count, bool)
        for (quotient, denominator), reference in self._references.items():
            signs, reference_signs = (np.sign(p.evaluate(denominator)) for p in (point, reference))
            is_flipped = signs * reference_signs < 0
            if not is_flipped.any():
                continue
            if self._allow_uniform_signs and (_is_mixed(reference_signs) or not _is_mixed(signs)):
                continue
            if quotient.op is elementwise.power:
                is_flipped = is_flipped & (point.evaluate(quotient.inputs[1]) < 0)
            # Far beyond the pole, the quotient is too small to matter even when amplified.
            is_unbounded = self._find_unbounded_components(point, quotient, is_flipped)
            is_unbounded |= self._find_unbounded_components(reference, quotient, is_flipped)
            if not is_unbounded.any():
                continue
            if quotient not in self._confirmed_quotients:
                # A zero numerator, as for an observed count of 0, would cancel the pole.
                numerators = np.abs(reference.evaluate(quotient) * reference.evaluate(denominator))
                index = int(np.where(is_flipped, numerators, -1.0).argmax()) % denominator.size
                if self._is_removable(reference, point, denominator, index):
                    self._references[quotient, denominator] = point
                    continue
                self._confirmed_quotients.add(quotient)
            is_crossing |= is_unbounded
        return is_crossing

    def has_shrunk(self, point: Evaluation, factor: float) -> bool:
        """Test whether a denominator is below `factor` times its size at the reference point."""
        return any(
            (
                np.abs(point.evaluate(denominator))
                < factor * np.abs(reference.evaluate(denominator))
            ).any()
            for (_, denominator), reference in self._references.items()
        )

    def _find_unbounded_components(
        self, point: Evaluation, quotient: Node, is_flipped: Mask
    ) -> Mask:
        """Find the components whose terms grow without limit if `quotient` alone does."""
        scales = []
        for factor in QUOTIENT_FACTORS:
            amplified = _move_point(point, point.x)
            amplified.values[quotient] = point.evaluate(quotient) * np.where(
                is_flipped, factor, 1.0
            )
            scales.append(self._compute_scales(amplified))
        is_unbounded: Mask = (scales[1] > MIN_GROWTH * scales[0]) | np.isinf(scales[1])
        return is_unbounded

    def _is_removable(
        self, start: Evaluation, end: Evaluation, denominator: Node, index: int
    ) -> bool:
        """Test whether the terms have a limit at the zero of element `index` of `denominator`."""

        def get_point(fraction: float) -> Evaluation:
            return _move_point(start, start.x + fraction * (end.x - start.x))

        def is_beyond(fraction: float) -> bool:
            return bool(np.sign(get_point(fraction).evaluate(denominator)[index]) != sign)

        sign, lower, upper = np.sign(start.evaluate(denominator)[index]), 0.0, 1.0
        while upper and is_beyond(upper * BRACKET_FACTOR):
            upper *= BRACKET_FACTOR
        for _ in range(BISECTION_STEPS):
            middle = (lower + upper) / 2
            lower, upper = (lower, middle) if is_beyond(middle) else (middle, upper)
        for side in (-1, 1):
            points = (get_point(upper * (1 + side * distance)) for distance in APPROACH_DISTANCES)
            scales = np.array(list(map(self._compute_scales, points)))
            rises = np.diff(scales, axis=0)
            noise = RELATIVE_NOISE / APPROACH_DISTANCES[2:, None] * scales[1:-1]
            is_growing = rises[1:] > np.maximum(MIN_APPROACH_GROWTH * np.abs(rises[:-1]), noise)
            if is_growing.any() or not np.isfinite(scales[:3]).any():
                return False
        return True

    def _compute_scales(self, point: Evaluation) -> Array:
        sizes = np.abs(point.evaluate(self._terms))
        return self._components.sum_by_component(sizes, self._components.term_components)


def _move_point(point: Evaluation, x: Array) -> Evaluation:
    trial_point = point.with_inputs(x)
    # Settings, such as a smoothing width, are the nodes that have a value and no operation.
    settings = {node: value for node, value in point.values.items() if not node.op}
    trial_point.values |= settings | trial_point.values
    return trial_point


def _get_denominator(node: Node) -> Node | None:
    if node.op is not elementwise.divide and node.op is not elementwise.power:
        return None
    denominator = node.inputs[1 if node.op is elementwise.divide else 0]
    return denominator if denominator.constant is None else None


def _is_mixed(signs: Array) -> bool:
    return bool((signs > 0).any() and (signs < 0).any())
