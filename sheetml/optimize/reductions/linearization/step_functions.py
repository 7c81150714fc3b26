"""The jumps of a monotone step function, such as a sorted lookup or rounding, within a range."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.reductions.linearization.affine_form import round_noise
from sheetml.optimize.reductions.linearization.indicators import Interval, UnsupportedModelError

MAX_JUMPS = 64
# Each round divides every interval that holds a jump into this many.
SUBDIVISIONS, ROUNDS = 256, 12
MAX_ARGUMENT = 1e13
# Excel rounds to 15 digits before it compares, which moves a jump slightly off its threshold.
THRESHOLD_DIGITS, ZERO_THRESHOLD = 12, 1e-14


class Jump(NamedTuple):
    """The function changes by `height` at `threshold`, or just above it if `is_strict`."""

    threshold: float
    height: float
    is_strict: bool


def find_jumps(function: Callable[[Array], Array], domain: Interval) -> tuple[float, list[Jump]]:
    """Find the value at the start of `domain`, and the jumps within it."""
    lows, highs = np.clip(domain, -MAX_ARGUMENT, MAX_ARGUMENT)[:, None]
    initial_value = float(function(lows)[0])
    for _ in range(ROUNDS):
        grid = np.linspace(lows, highs, SUBDIVISIONS + 1, axis=1)
        changes = np.diff(function(grid.ravel()).reshape(grid.shape), axis=1)
        heights = changes[has_jump := changes != 0]
        is_monotone = (heights > 0).all() or (heights < 0).all()
        if not is_monotone or len(heights) > MAX_JUMPS:
            raise UnsupportedModelError
        if not len(heights):
            return initial_value, []
        lows, highs = grid[:, :-1][has_jump], grid[:, 1:][has_jump]
    thresholds = np.array([round_noise(high, THRESHOLD_DIGITS) for high in highs])
    thresholds[np.abs(thresholds) < ZERO_THRESHOLD] = 0.0
    is_strict = function(thresholds) == function(lows)
    columns = thresholds.tolist(), heights.tolist(), is_strict.tolist()
    return initial_value, list(map(Jump, *columns, strict=True))
