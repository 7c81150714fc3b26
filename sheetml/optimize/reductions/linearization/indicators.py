"""Comparisons, products with binaries and maxima, as columns and big-M rows of a program.

Each auxiliary column has rows that bound it from below and rows that bound it from above. Only
the side that the objective or a constraint presses against is kept, so a convex maximum needs no
binary, and a fixed charge needs only `x <= M*indicator`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.linearization.affine_form import (
    AffineForm,
    FormKey,
    add_exactly,
    round_noise,
)

MAX_COLUMNS = 40_000
# A row that needs a larger big-M coefficient is left out, which gives a relaxation.
MAX_BIG_M = 1e12
# A strict inequality holds by this fraction of its big-M; less is within HiGHS's tolerance.
STRICT_MARGIN = 2e-6

type Interval = tuple[float, float]
ZERO, ONE = AffineForm(), AffineForm(constant=1.0)


class UnsupportedModelError(Exception):
    """The model has no big-M reformulation, or that is too large."""


class Side(Flag):
    """The sides from which rows bound a column."""

    NONE = 0
    LOWER = auto()
    UPPER = auto()
    BOTH = LOWER | UPPER


class Threshold(NamedTuple):
    """An indicator is 1 where `direction` is above `value`, or equal to it unless `is_strict`.

    Indicators with the same `chain` test the same direction, so each implies those of lower rank.
    """

    chain: FormKey
    value: float
    is_strict: bool
    direction: AffineForm
    # The ranges of `direction` where the indicator is 0 and where it is 1.
    ranges: tuple[Interval, Interval]

    @property
    def rank(self) -> tuple[float, bool]:
        return self.value, self.is_strict


class DefiningRow(NamedTuple):
    """`form <= 0`, or `form <= -margin` to make it strict. It bounds its column from `side`."""

    form: AffineForm
    side: Side
    margin: float
    has_finite_big_m: bool


class IndicatorBuilder:
    """`linear_constraints` are forms that are at most 0. They only tighten the big-M values."""

    def __init__(
        self, bounds: Bounds, is_integer: Mask, linear_constraints: Iterable[AffineForm]
    ) -> None:
        self.lower: list[float] = bounds.lower.tolist()
        self.upper: list[float] = bounds.upper.tolist()
        self.is_integer: list[bool] = is_integer.tolist()
        self.variable_count = len(self.lower)
        self._is_integer_valued = list(self.is_integer)
        self._rows: dict[int, list[DefiningRow]] = {}
        self._epigraph_columns: set[int] = set()
        self._thresholds: dict[int, Threshold] = {}
        self._indicators: dict[tuple[FormKey, float, bool], int] = {}
        self._products: dict[tuple[FormKey, int], int] = {}
        self._factors: dict[int, tuple[AffineForm, int]] = {}
        self._direction_ranges: dict[FormKey, Interval] = {}
        for form in linear_constraints:
            scale, direction = form.normalize()
            low, high = self._direction_ranges.get(direction.key, (-math.inf, math.inf))
            limit = round_noise(-form.constant / scale)
            self._direction_ranges[direction.key] = (
                (low, min(high, limit)) if scale > 0 else (max(low, limit), high)
            )
        for column in range(self.variable_count):
            self._register_binary(column)

    def compute_range(self, form: AffineForm) -> Interval:
        if not form.terms:
            return form.constant, form.constant
        scale, direction = form.normalize()
        low, high = self._sum_column_ranges(direction)
        known_low, known_high = self._direction_ranges.get(direction.key, (low, high))
        ends = sorted([scale * max(low, known_low), scale * min(high, known_high)])
        return add_exactly(ends[0], form.constant), add_exactly(ends[1], form.constant)

    def is_integer_valued(self, form: AffineForm) -> bool:
        return float(form.constant).is_integer() and all(
            self._is_integer_valued[column] and value.is_integer()
            for column, value in form.terms.items()
        )

    def add_indicator(self, form: AffineForm) -> AffineForm:
        """Get the form that is 1 where `form` is positive, and 0 elsewhere."""
        if not form.terms:
            return ONE if form.constant > 0 else ZERO
        scale, direction = form.normalize()
        value = round_noise(-form.constant / scale)
        if scale > 0:
            return self._add_threshold(direction, value, is_strict=True)
        return 1 - self._add_threshold(direction, value, is_strict=False)

    def add_nonzero_indicator(self, form: AffineForm) -> AffineForm:
        table = self.tabulate(lambda values: (values != 0) * 1.0, [form])
        return table or self.add_indicator(form) + self.add_indicator(-form)

    def add_maximum(self, first: AffineForm, second: AffineForm) -> AffineForm:
        # MAX puts minus infinity in the place of a blank cell.
        if -math.inf in (first.constant, second.constant):
            return max(first, second, key=lambda form: form.constant)
        low, high = self.compute_range(first - second)
        if low >= 0 or high <= 0:
            return first if low >= 0 else second
        is_first = self.add_indicator(first - second)
        lows, highs = zip(self.compute_range(first), self.compute_range(second), strict=True)
        is_integer_valued = self.is_integer_valued(first) and self.is_integer_valued(second)
        column = self._add_column(max(lows), max(highs), is_integer_valued)
        maximum = AffineForm.from_column(column)
        self._add_row(column, Side.LOWER, first - maximum)
        self._add_row(column, Side.LOWER, second - maximum)
        self._add_row(column, Side.UPPER, maximum - first, -low, 1 - is_first)
        self._add_row(column, Side.UPPER, maximum - second, high, is_first)
        return maximum

    def add_epigraph(self, *arguments: AffineForm) -> AffineForm:
        """Add a column that is at least 0 and each of `arguments`, and has no upper side."""
        column = self._add_column(0.0, math.inf)
        self._epigraph_columns.add(column)
        for argument in arguments:
            self._add_row(column, Side.LOWER, argument - AffineForm.from_column(column))
        return AffineForm.from_column(column)

    def add_product(self, first: AffineForm, second: AffineForm) -> AffineForm:
        """Multiply two forms, one of which must have only binary columns."""
        factor, other = min((first, second), (second, first), key=self._count_product_terms)
        if not self._has_only_binaries(factor):
            raise UnsupportedModelError
        parts = [other]
        if self._has_only_binaries(other):
            # Term by term, the product again has only binary columns.
            parts = [ONE * other.constant, *(AffineForm({c: v}) for c, v in other.terms.items())]
        products = (
            (weight, self._multiply_by_binary(part, column))
            for column, weight in factor.terms.items()
            for part in parts
        )
        return AffineForm.from_sum([(factor.constant, other), *products])

    def tabulate(
        self, function: Callable[..., Array], arguments: Sequence[AffineForm]
    ) -> AffineForm | None:
        """Apply any `function` exactly, if `arguments` have only the indicators of one chain."""
        columns = {column for form in arguments for column in form.terms}
        if not columns <= self._thresholds.keys():
            return None
        if len({self._thresholds[column].chain for column in columns}) > 1:
            return None
        chain = sorted(columns, key=lambda column: self._thresholds[column].rank)
        states = [[form.constant] for form in arguments]
        for values, form in zip(states, arguments, strict=True):
            for column in chain:
                values.append(add_exactly(values[-1], form.terms.get(column, 0.0)))
        results = function(*map(np.array, states))
        if np.isnan(results).any() or (chain and np.isinf(results).any()):
            raise UnsupportedModelError
        steps = zip(chain, np.diff(results).tolist(), strict=True)
        return AffineForm({column: step for column, step in steps if step}, float(results[0]))

    def select_rows(self, needed_sides: list[Side]) -> list[DefiningRow]:
        """Select the rows of the `needed_sides` of each column, and add what these need in turn."""
        selected: list[DefiningRow] = []
        for column in reversed(range(self.variable_count, len(self.lower))):
            if column in self._epigraph_columns and Side.UPPER in needed_sides[column]:
                raise UnsupportedModelError
            for row in self._rows.get(column, ()):
                if row.side in needed_sides[column]:
                    selected.append(row)
                    for other, value in row.form.terms.items():
                        if other != column:
                            needed_sides[other] |= Side.LOWER if value > 0 else Side.UPPER
        return selected[::-1]

    def _sum_column_ranges(self, form: AffineForm) -> Interval:
        low = high = 0.0
        for column, value in form.terms.items():
            ends = value * self.lower[column], value * self.upper[column]
            low, high = add_exactly(low, min(ends)), add_exactly(high, max(ends))
        return low, high

    def _has_only_binaries(self, form: AffineForm) -> bool:
        return form.terms.keys() <= self._thresholds.keys()

    def _count_product_terms(self, factors: tuple[AffineForm, AffineForm]) -> float:
        return len(factors[0].terms) if self._has_only_binaries(factors[0]) else math.inf

    def _add_column(self, low: float, high: float, is_integer_valued: bool = False) -> int:
        if (column := len(self.lower)) >= MAX_COLUMNS:
            raise UnsupportedModelError
        self.lower.append(low)
        self.upper.append(high)
        self.is_integer.append(False)
        self._is_integer_valued.append(is_integer_valued)
        return column

    def _register_binary(self, column: int) -> None:
        """A binary column is the indicator of itself."""
        if self._is_integer_valued[column] and (self.lower[column], self.upper[column]) == (0, 1):
            form = AffineForm.from_column(column)
            self._thresholds[column] = Threshold(form.key, 1.0, False, form, ((0, 0), (1, 1)))
            self._indicators[form.key, 1.0, False] = column
            self.is_integer[column] = True

    def _add_row(
        self,
        column: int,
        side: Side,
        form: AffineForm,
        big_m: float = 0.0,
        binary: AffineForm = ZERO,
        margin: float = 0.0,
    ) -> None:
        """Add `form <= big_m * binary` to the definition of `column`."""
        row = form - binary * max(-MAX_BIG_M, min(big_m, MAX_BIG_M))
        self._rows.setdefault(column, []).append(
            DefiningRow(row, side, margin, abs(big_m) < MAX_BIG_M)
        )

    def _add_threshold(self, direction: AffineForm, value: float, is_strict: bool) -> AffineForm:
        low, high = self.compute_range(direction)
        off_high = on_low = value
        if is_integer_valued := self.is_integer_valued(direction) and math.isfinite(value):
            on_low = value = float(math.floor(value) + 1 if is_strict else math.ceil(value))
            off_high, is_strict = value - 1, False
        if low > value or (low == value and not is_strict):
            return ONE
        if high < value or (high == value and is_strict):
            return ZERO
        key = direction.key, value, is_strict
        if key not in self._indicators:
            self._indicators[key] = column = self._add_column(0.0, 1.0, is_integer_valued=True)
            self._register_binary(column)
            ranges = (low, off_high), (on_low, high)
            self._thresholds[column] = Threshold(*key, direction, ranges)
            extent = max(value - low if is_strict else high - value, min(high - low, 1.0))
            margin = 0.0 if is_integer_valued else STRICT_MARGIN * min(extent, MAX_BIG_M)
            off_margin, on_margin = (0.0, margin) if is_strict else (margin, 0.0)
            binary = AffineForm.from_column(column)
            off_big_m, on_big_m = high - off_high + off_margin, on_low - low + on_margin
            self._add_row(column, Side.LOWER, direction - off_high, off_big_m, binary, off_margin)
            self._add_row(column, Side.UPPER, on_low - direction, on_big_m, 1 - binary, on_margin)
        return AffineForm.from_column(self._indicators[key])

    def _multiply_by_binary(self, form: AffineForm, binary: int) -> AffineForm:
        """Use what the binary implies about each term, and add a column for the remainder."""
        threshold, indicator = self._thresholds[binary], AffineForm.from_column(binary)
        direction_range = self._sum_column_ranges(threshold.direction)
        # With the direction at the end of its range, each of its columns is at a bound.
        is_fixed_off = threshold.ranges[0][1] == direction_range[0]
        is_fixed_on = threshold.ranges[1][0] == direction_range[1]
        parts, remainder = [(form.constant, indicator)], {}
        for column, value in form.terms.items():
            term = AffineForm.from_column(column)
            factor, other_binary = self._factors.get(column, (ONE, column))
            other = self._thresholds.get(other_binary)
            if other and other.chain == threshold.chain:
                is_stronger = other.rank >= threshold.rank
                product = term if is_stronger else self._multiply_by_binary(factor, binary)
                parts.append((value, product))
            elif (is_fixed_off or is_fixed_on) and column in threshold.direction.terms:
                is_at_lower = (threshold.direction.terms[column] > 0) == is_fixed_off
                bound = self.lower[column] if is_at_lower else self.upper[column]
                product = term - (1 - indicator) * bound if is_fixed_off else indicator * bound
                parts.append((value, product))
            else:
                remainder[column] = value
        if remainder:
            scale, direction = AffineForm(remainder).normalize()
            parts.append((scale, self._add_product_column(direction, binary)))
        return AffineForm.from_sum(parts)

    def _add_product_column(self, direction: AffineForm, binary: int) -> AffineForm:
        if (key := (direction.key, binary)) not in self._products:
            threshold, indicator = self._thresholds[binary], AffineForm.from_column(binary)
            is_tested = direction.key == threshold.chain
            ranges = threshold.ranges if is_tested else (self.compute_range(direction),) * 2
            (off_low, off_high), (on_low, on_high) = ranges
            is_integer_valued = self.is_integer_valued(direction)
            column = self._add_column(min(on_low, 0), max(on_high, 0), is_integer_valued)
            self._products[key], self._factors[column] = column, (direction, binary)
            self._register_binary(column)
            product = AffineForm.from_column(column)
            self._add_row(column, Side.UPPER, product, on_high, indicator)
            self._add_row(column, Side.LOWER, -product, -on_low, indicator)
            self._add_row(column, Side.LOWER, direction - product, off_high, 1 - indicator)
            self._add_row(column, Side.UPPER, product - direction, -off_low, 1 - indicator)
        return AffineForm.from_column(self._products[key])
