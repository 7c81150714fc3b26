"""Whether an objective is meaningful at a point, or only the rounding error of huge terms."""

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.model.probe_points import generate_probe_values
from sheetml.optimize.model.traced_problem import TracedProblem

# Excel keeps 15 significant digits.
LAST_DIGIT_PERTURBATION = 2e-15
MAX_RELATIVE_CHANGE, MAX_CHANGE_RELATIVE_TO_START = 1e-6, 1e-12
PROBE_COUNT = 3
# Cancellation needs variables far above those at the start, so smaller points are not tested.
MIN_TESTED_GROWTH = 1e4


def is_numerically_stable(traced: TracedProblem, x: Array) -> bool:
    """Test whether the loss at `x` survives perturbations in the last digit of the variables.

    A point on a threshold changes in one direction only, and is stable. Noise changes in both.
    """
    growth = np.abs(x) / np.maximum(np.abs(traced.start), 1.0)
    if growth.max() < MIN_TESTED_GROWTH:
        return True
    loss, start_loss = (traced.compute_score(point)[0].loss for point in (x, traced.start))
    start_scale = abs(start_loss) if np.isfinite(start_loss) else 0.0
    tolerance = MAX_RELATIVE_CHANGE * abs(loss) + MAX_CHANGE_RELATIVE_TO_START * start_scale
    for probe_index in range(PROBE_COUNT):
        offsets = LAST_DIGIT_PERTURBATION * x * np.sign(generate_probe_values(x.size, probe_index))
        offsets[traced.is_integer] = 0.0
        losses = (traced.compute_score(x + sign * offsets)[0].loss for sign in (1, -1))
        if all(abs(perturbed - loss) > tolerance for perturbed in losses):
            return False
    return True
