"""Central moments and other sums over the deviations of each cell's numbers from their mean."""

from math import comb

import numpy as np

from sheetml.array_types import Mask
from sheetml.autodiff import Numbers, concretize_if_literal, get_primal_value
from sheetml.functions.kernels.flattened_ranges import FlattenedRanges
from sheetml.functions.kernels.windows import reduce_in_order


def sum_arrays(numbers: Numbers) -> Numbers:
    """Sum each cell's array."""
    return reduce_in_order(np.add, numbers)


class Deviations:
    """Computes statistics of numbers that are 0 where `is_counted` is false.

    Each cell's numbers lie along the last axis, unless they are in the layout of
    `flattened_ranges`, which must be expanding.
    """

    def __init__(self, is_counted: Mask, flattened_ranges: FlattenedRanges | None = None) -> None:
        self.is_counted = is_counted
        self.flattened_ranges = flattened_ranges
        self.sum = flattened_ranges.sum if flattened_ranges else sum_arrays
        self.count = self.sum(is_counted * 1.0)
        self._origins = flattened_ranges.find_origins(is_counted) if flattened_ranges else None

    def mean(self, numbers: Numbers) -> Numbers:
        return self.sum(numbers) / np.maximum(self.count, 1)

    def center(self, numbers: Numbers) -> Numbers:
        """Subtract the mean or, for flattened ranges, a number that overlapping ranges share.

        The latter is the shifted-data algorithm, which avoids cancellation in running sums.
        """
        if self.flattened_ranges:
            origin = np.nan_to_num(get_primal_value(concretize_if_literal(numbers[self._origins])))
        else:
            origin = self.mean(numbers)
        return np.where(self.is_counted, numbers - origin, 0.0)

    def sum_powers(self, numbers: Numbers, power: int = 2) -> Numbers:
        """Sum the deviations raised to `power`."""
        x = self.center(numbers)
        total = self.sum(x**power)
        if self.flattened_ranges is None:
            return total
        # The binomial expansion of (x + shift)**power, with its last two terms combined.
        shift = -self.mean(x)
        for k in range(2, power):
            total = total + comb(power, k) * self.sum(x**k) * shift ** (power - k)
        return total - (power - 1) * self.count * shift**power

    def sum_products(self, first: Numbers, second: Numbers) -> Numbers:
        """Sum the products of the deviations of `first` and `second`."""
        x, y = self.center(first), self.center(second)
        total = self.sum(x * y)
        return total - self.sum(x) * self.mean(y) if self.flattened_ranges else total

    def sum_absolute(self, numbers: Numbers) -> Numbers:
        """Sum the absolute deviations. For flattened ranges, `numbers` must not be traced."""
        x = self.center(numbers)
        if self.flattened_ranges is None:
            return self.sum(np.abs(x))
        # Deviations sum to zero, so the negative ones make up half of the absolute total.
        mean = self.mean(x)
        below_mean = self.flattened_ranges.select_between(x, self.is_counted, -np.inf, mean)
        count_below = below_mean.count().reshape(mean.shape)
        sum_below = below_mean.fold(np.add, x, 0.0).reshape(mean.shape)
        return 2 * (count_below * mean - sum_below)
