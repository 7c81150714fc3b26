"""Bin inputs by quantiles, merge the bins to a monotonic event rate, and write their table."""

from decimal import ROUND_FLOOR, Context

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.data.categorical import Categorical
from sheetml.errors import SheetmlError
from sheetml.grid import Scalar
from sheetml.modeling.build.block_resize import get_repeat_count, set_repeat_count
from sheetml.modeling.build.dataset import Dataset
from sheetml.modeling.role_names import RepeatKind, RoleName, SettingName
from sheetml.modeling.roles import Roles, get_column_area, write_role_values
from sheetml.stats.evaluation.predictions import are_filled, are_numbers

# Giving `new` any of these settings replaces the edges that a model already has.
BINNING_SETTINGS = frozenset[str](
    (SettingName.BIN_COUNT, SettingName.FORMAT_1_BIN_COUNT, SettingName.MONOTONIC)
)
_DEFAULT_BIN_COUNT = 5
_MAX_BIN_COUNT = 100
# The significant digits that an edge may be rounded to. Excel keeps at most 15.
_EDGE_DIGITS = range(3, 16)


def compute_bins(
    roles: Roles, dataset: Dataset, preserved_inputs: list[str]
) -> dict[str, list[Scalar]]:
    """Compute each input's bins from the training rows: its levels, or lower edges.

    A numeric input in `preserved_inputs` keeps its current edges, which the user may have edited.
    """
    bin_count, is_event = _read_bin_count(roles), _find_monotonic_events(roles, dataset)
    # The table's first row is the bin for missing values.
    old_table = roles.workbook.read(roles[RoleName.BINS])[1:]
    old_names = roles.read_headers(roles[RoleName.INPUTS])
    old_edges = {name: old_table[:, index] for index, name in enumerate(old_names)}
    is_train = dataset.is_usable_train
    bins: dict[str, list[Scalar]] = {}
    for name, values in dataset.inputs.items():
        if name in dataset.categoricals:
            bins[name] = dataset.categoricals[name].list_observed_levels(is_train)
        elif name in preserved_inputs and are_numbers(old_edges[name]).any():
            bins[name] = old_edges[name][are_numbers(old_edges[name])].to_scalars()
        else:
            is_binned = is_train & are_numbers(values)
            numbers = values.numbers[is_binned]
            sorted_numbers = np.sort(numbers)
            edges = compute_bin_edges(sorted_numbers, bin_count)
            if is_event is not None and len(edges) > 1:
                edges = merge_to_monotonic(edges, numbers, is_event[is_binned])
            bins[name] = [_round_edge(edge, sorted_numbers) for edge in edges]
    return bins


def _read_bin_count(roles: Roles) -> int:
    setting = roles.find_setting(SettingName.BIN_COUNT)
    setting = setting or roles.find_setting(SettingName.FORMAT_1_BIN_COUNT)
    bin_count = roles.workbook.read(setting).item() if setting else _DEFAULT_BIN_COUNT
    if not isinstance(bin_count, int | float) or bin_count not in range(1, _MAX_BIN_COUNT + 1):
        raise SheetmlError(
            f"{setting}, the number of bins, must be an integer from 1 to {_MAX_BIN_COUNT}."
        )
    return int(bin_count)


def _find_monotonic_events(roles: Roles, dataset: Dataset) -> Mask | None:
    """Find the rows of the positive class, or return None if the bins need not be monotonic."""
    setting = roles.find_setting(SettingName.MONOTONIC)
    if not (setting and roles.workbook.read(setting).numbers.any() and len(dataset.classes) == 2):
        return None
    is_event: Mask = Categorical.from_values(dataset.target).recode(dataset.classes).codes == 1
    return is_event


def compute_bin_edges(numbers: Array, bin_count: int) -> list[float]:
    """Compute the lower edges of about `bin_count` equal-frequency bins of sorted `numbers`.

    A tied value that spans several quantiles gets a bin of its own. The remaining bins go to the
    splits that add most entropy, while both halves keep a quarter of the mean bin size.
    """
    row_count = len(numbers)
    distinct_values, value_starts = np.unique(numbers, return_index=True)
    if len(distinct_values) <= bin_count:
        return list(distinct_values.tolist())
    quantiles = numbers[np.linspace(0, row_count, bin_count, endpoint=False, dtype=int)]
    edges, quantile_counts = np.unique(quantiles, return_counts=True)
    tie_ends = np.searchsorted(numbers, edges[quantile_counts > 1], "right")
    # The index in `numbers` at which each bin starts, followed by `row_count`.
    boundaries = np.unique(np.r_[np.searchsorted(numbers, edges), tie_ends, row_count])
    while len(boundaries) <= bin_count:
        next_boundaries = np.searchsorted(boundaries, value_starts, "right")
        lower_sizes = value_starts - boundaries[next_boundaries - 1]
        upper_sizes = boundaries[next_boundaries] - value_starts
        is_allowed = np.minimum(lower_sizes, upper_sizes) >= row_count / (4 * bin_count)
        if not is_allowed.any():
            break
        lower_sizes, upper_sizes = lower_sizes[is_allowed], upper_sizes[is_allowed]
        entropy_gains = lower_sizes * np.log1p(upper_sizes / lower_sizes)
        entropy_gains += upper_sizes * np.log1p(lower_sizes / upper_sizes)
        boundaries = np.union1d(boundaries, value_starts[is_allowed][entropy_gains.argmax()])
    return list(numbers[boundaries[:-1]].tolist())


def merge_to_monotonic(edges: list[float], numbers: Array, is_event: Mask) -> list[float]:
    """Drop `edges` until the event rate of `numbers` strictly rises, or falls, from bin to bin.

    Of the two directions, the one with the greater binomial likelihood is chosen.
    """
    from scipy.special import entr

    bin_indices = np.searchsorted(edges, numbers, "right") - 1
    is_non_event = ~is_event
    counts = np.column_stack([np.bincount(bin_indices, mask) for mask in (is_non_event, is_event)])

    def compute_negative_log_likelihood(starts: Index) -> float:
        merged_counts = np.add.reduceat(counts, starts)
        totals = merged_counts.sum(axis=1, keepdims=True)
        return float(np.sum(totals * entr(merged_counts / totals)))

    candidates = [_pool_adjacent_violators(counts, is_rising) for is_rising in (True, False)]
    return [edges[index] for index in min(candidates, key=compute_negative_log_likelihood)]


def _pool_adjacent_violators(counts: Array, is_rising: bool) -> Index:
    """Return the first bin of each pool. `counts` is (bins, 2): the non-events and the events.

    A weight of evidence adds half a row to both counts of a bin in which one is 0. That can
    reverse the order of two bins, so the rates must be monotonic with and without it.
    """
    from scipy.optimize import isotonic_regression

    starts = np.arange(len(counts))
    while True:
        pool_count = len(starts)
        for correction in (0, 0.5):
            pooled = np.add.reduceat(counts, starts)
            pooled += correction * (pooled == 0).any(axis=1, keepdims=True)
            totals = pooled.sum(axis=1)
            fit = isotonic_regression(pooled[:, 1] / totals, weights=totals, increasing=is_rising)
            starts = starts[fit.blocks[:-1]]
        if len(starts) == pool_count:
            return starts


def _round_edge(edge: float, sorted_numbers: Array) -> float:
    """Round `edge` down to the fewest digits that leave all `sorted_numbers` in their bins."""
    index = np.searchsorted(sorted_numbers, edge)
    previous_number = sorted_numbers[index - 1] if index else -np.inf
    contexts = (Context(digits, ROUND_FLOOR) for digits in _EDGE_DIGITS)
    candidates = (float(context.create_decimal(repr(edge))) for context in contexts)
    return next((candidate for candidate in candidates if candidate > previous_number), edge)


def resize_bin_list(roles: Roles) -> Roles | None:
    """Give the list of all bins a row for each, as edges may have been typed in or deleted.

    Returns the new roles, or None if nothing changed.
    """
    if RoleName.LISTED_BIN_REPEAT not in roles or RoleName.BINS not in roles:
        return None
    table = roles.workbook.read(roles[RoleName.BINS])
    # Each input also has the first row's bin, for missing values.
    count = table.shape[1] + int(np.count_nonzero(are_filled(table[1:])))
    if count == get_repeat_count(roles, RepeatKind.LISTED_BIN):
        return None
    return set_repeat_count(roles, RepeatKind.LISTED_BIN, count)


def write_bins(roles: Roles, input_names: list[str], bins: dict[str, list[Scalar]]) -> None:
    """Write a column for each input: a blank for missing values, its `bins`, and then blanks."""
    table_area = roles[RoleName.BINS]
    row_count = table_area.shape[0]
    for index, name in enumerate(input_names):
        cells = [None, *bins[name], *[None] * row_count]
        write_role_values(roles, get_column_area(table_area, index), cells[:row_count])
