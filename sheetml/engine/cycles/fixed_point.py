"""Evaluate a recurrence over any kind of value by vectorized fixed-point iteration on windows.

Each pass evaluates a window of rows from the values that the cells hold, so it makes at least one
more row final. Where the influence of earlier rows dies out, as when labels are filled down, a few
passes finish the whole window.

A time is a row number or, for a horizontal recurrence, a column number. It is negated if the
recurrence runs up or to the left, so that each cell depends only on earlier times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sheetml import parallel
from sheetml.engine.blocks import Block
from sheetml.engine.dependency_graph import find_strongly_connected_components
from sheetml.engine.evaluator import split_area
from sheetml.engine.stores import Store
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Kind, Values, Workbook

MIN_WINDOW_LENGTH = 32
MAX_WINDOW_LENGTH = 32_768
# As many passes as the shortest window can need.
MAX_PASSES_PER_WINDOW = MIN_WINDOW_LENGTH
WINDOW_GROWTH_FACTOR = 4
WINDOW_SHRINK_FACTOR = 8
MAX_SERIES_COUNT = 200


class _Direction(NamedTuple):
    is_horizontal: bool
    # 1 for down or right, and -1 for up or left.
    step: int

    def get_time_span(self, area: Area) -> tuple[int, int]:
        """Get the first and the last time of `area`."""
        start, end = area.get_span(self.is_horizontal)
        return (start, end) if self.step > 0 else (-end, -start)

    def with_time_span(self, area: Area, first_time: int, last_time: int) -> Area:
        start, end = (first_time, last_time) if self.step > 0 else (-last_time, -first_time)
        return area.with_span(self.is_horizontal, start, end)


_DIRECTIONS = [
    _Direction(is_horizontal, step) for step in (1, -1) for is_horizontal in (False, True)
]


def evaluate_by_fixed_point(store: Store, blocks: Sequence[Block]) -> bool:
    """Evaluate `blocks` and return True, or return False if they need another strategy."""
    if not all(block.is_fill and not block.has_dynamic_references for block in blocks):
        return False
    for direction in _DIRECTIONS:
        if strips := _split_into_series(store.workbook, blocks, direction):
            try:
                _iterate_to_fixed_point([_Series(store, strip, direction) for strip in strips])
            except UnsupportedError:
                return False
            return True
    return False


def _split_into_series(
    workbook: Workbook, blocks: Sequence[Block], direction: _Direction
) -> list[Block]:
    """Split `blocks` into strips along `direction`, sorted by their same-time dependencies.

    Return none if a cell may depend on a later time, or on itself.
    """
    split_axis = 0 if direction.is_horizontal else 1
    if sum(block.area.shape[split_axis] for block in blocks) > MAX_SERIES_COUNT:
        return []
    strips = [
        block.create_sub_block(workbook, area)
        for block in blocks
        for area in split_area(block.area, split_axis)
    ]
    precedents: dict[Block, list[Block]] = {strip: [] for strip in strips}
    for strip in strips:
        # No reference advances faster than its own cell, so the first cell's lead is the greatest.
        first_time, _ = direction.get_time_span(strip.area)
        first_cell = direction.with_time_span(strip.area, first_time, first_time)
        first_references = strip.find_referenced_areas(workbook, first_cell)
        strip_references = strip.find_referenced_areas(workbook, strip.area)
        for first_reference, reference in zip(first_references, strip_references, strict=True):
            lead = direction.get_time_span(first_reference)[1] - first_time
            if lead < 0:
                continue
            referenced = [candidate for candidate in strips if reference.intersect(candidate.area)]
            if strip in referenced or (referenced and lead > 0):
                return []
            precedents[strip] += referenced
    components = find_strongly_connected_components(strips, precedents.__getitem__)
    return [strip for (strip,) in components] if len(components) == len(strips) else []


def _iterate_to_fixed_point(all_series: Sequence[_Series]) -> None:
    def run_pass(start: int, stop: int) -> int:
        return min([series.evaluate_window(start, stop) for series in all_series])

    # All times before `frontier` are final.
    frontier = min(series.times.start for series in all_series)
    end = max(series.times.stop for series in all_series)
    # The file's cached values, or those of a rejected compiled loop, are often mostly correct.
    for series in all_series:
        series.load_initial_values()
    frontier = run_pass(frontier, end)
    window_length = MIN_WINDOW_LENGTH
    first_series = all_series[0]
    axis_name = "column" if first_series.direction.is_horizontal else "row"
    while frontier < end:
        stop = min(frontier + window_length, end)
        parallel.report_progress(
            f"Calculating {first_series.block.area}: {axis_name} {abs(frontier):,}"
        )
        for series in all_series:
            series.extrapolate(frontier, stop)
        pass_count = 0
        while frontier < stop and pass_count < MAX_PASSES_PER_WINDOW:
            frontier = run_pass(frontier, stop)
            pass_count += 1
        # A long window saves time only if it converges in few passes.
        if frontier == stop and pass_count < MAX_PASSES_PER_WINDOW:
            window_length = min(window_length * WINDOW_GROWTH_FACTOR, MAX_WINDOW_LENGTH)
        else:
            window_length = max(window_length // WINDOW_SHRINK_FACTOR, MIN_WINDOW_LENGTH)


class _Series:
    """One column of a block or, for a horizontal recurrence, one row."""

    def __init__(self, store: Store, block: Block, direction: _Direction) -> None:
        self.store, self.block, self.direction = store, block, direction
        first_time, last_time = direction.get_time_span(block.area)
        self.times = range(first_time, last_time + 1)
        # The values last written, flat and in time order, and the time of the first of them.
        self._written = Values(np.zeros(len(self.times)))
        self._written_start = first_time

    def _clip_window(self, start: int, stop: int) -> tuple[int, Area] | None:
        """Get the first time and the cells of the series in a window, if it has any."""
        first_time, last_time = max(start, self.times.start), min(stop, self.times.stop) - 1
        if first_time > last_time:
            return None
        return first_time, self.direction.with_time_span(self.block.area, first_time, last_time)

    def _write(self, first_time: int, area: Area, values: Values) -> None:
        self._written, self._written_start = values, first_time
        self.store.write(area, values[:: self.direction.step].reshape(*area.shape))

    def _to_time_order(self, values: Values) -> Values:
        """Flatten `values` into a copy, as they may be a view of cells that will be overwritten."""
        return values.map_arrays(lambda array: array.flatten()[:: self.direction.step])

    def load_initial_values(self) -> None:
        """Start from the cells' current values, or from zeros if one of them is unknown."""
        area = self.block.area
        current = self._to_time_order(self.store.workbook.read(area))
        initial = self._written if Kind.UNKNOWN in current.dense_kinds else current
        self._write(self._written_start, area, initial)

    def extrapolate(self, start: int, stop: int) -> None:
        """Guess that the last final value repeats, as it does after an error or the data's end."""
        if window := self._clip_window(start, stop):
            first_time, area = window
            index = max(first_time - 1 - self._written_start, 0)
            guess = self._written[index : index + 1].broadcast_to((area.size,))
            self._write(first_time, area, guess)

    def evaluate_window(self, start: int, stop: int) -> int:
        """Evaluate one pass. Return the first time that is not final: after the first change."""
        if not (window := self._clip_window(start, stop)):
            return stop
        first_time, area = window
        values = self._to_time_order(self.block.evaluate(self.store, area))
        previous = self._written[first_time - self._written_start :]
        is_changed = values.find_differences(previous)
        first_change = int(is_changed.argmax())
        if not is_changed[first_change]:
            return stop
        # A cell that copied its predecessor's old value will probably copy the new one. A forward
        # fill of those cells propagates a change through a whole run in one pass.
        source_indices = np.arange(area.size)
        differs_from_predecessor = values[first_change + 1 :].find_differences(
            previous[first_change:-1]
        )
        source_indices[first_change + 1 :] *= differs_from_predecessor
        self._write(first_time, area, values[np.maximum.accumulate(source_indices)])
        return first_time + first_change + 1
