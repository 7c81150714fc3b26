"""The search algorithms of MATCH and the lookup functions, vectorized over a block's cells."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Numbers, Tracer, get_primal_value, require_domain
from sheetml.functions.coercion import map_distinct, to_texts
from sheetml.functions.kernels.flattened_ranges import flatten_ranges
from sheetml.functions.kernels.range_queries import QueryAxis, RangeQuery
from sheetml.functions.kernels.sort_keys import SortKeys, drop_traced_numbers
from sheetml.functions.padded_values import PaddedValues
from sheetml.functions.ranges import FormulaValue
from sheetml.functions.results import (
    MAX_TRACED_COMPARISONS,
    apply_step_function,
    materialize_errors,
)
from sheetml.grid import Kind, Values

# Takes `cells` of shape (n,), and `keys`, `start` and `end` of shape (k,). It searches
# `cells[start:end]` for each key, and returns indices into `cells`, or `_NOT_FOUND`.
SearchMethod = Callable[[Values, Values, Index, Index], Index]

_NOT_FOUND = -1


def find_positions(keys: Values, vector: FormulaValue, method: SearchMethod) -> Numbers:
    """Find the zero-based position of each of `keys` in the row or column `vector`, or NaN."""
    if isinstance(vector, PaddedValues) and vector.shape[3] == 1:
        algorithm = method.func if isinstance(method, partial) else method
        used_row_count = vector.used_row_count
        if (
            algorithm is search_approximate
            and not np.isin(vector.fill_rows.dense_kinds, keys.dense_kinds).any()
        ):
            # Bisection halves the interval until it reaches a value of the key's kind.
            length = vector.height
            while (length - 1) // 2 >= used_row_count:
                length = (length - 1) // 2
            vector = vector.materialize_rows(length)
        elif algorithm not in (search_approximate, search_binary):
            # Of the identical fill rows, only the first and the last can be found.
            positions = find_positions(keys, vector.materialize_rows(used_row_count + 2), method)
            omitted_row_count = vector.height - used_row_count - 2.0
            return positions + (positions > used_row_count) * omitted_row_count
    (cells,), start, end = flatten_ranges([vector])
    cells = materialize_errors(drop_traced_numbers(cells, keys)).reshape(-1)
    if keys.kinds is None and isinstance(cells.numbers, Tracer):
        if method is search_exact and keys.size * cells.size <= MAX_TRACED_COMPARISONS * start.size:
            return _concretize_if_not_found(_trace_exact_search(keys.numbers, cells, start, end))
    elif keys.kinds is None and isinstance(keys.numbers, Tracer):
        # The tape repeats the search, so it must not hold a view of cells that may change.
        search = partial(_search_numbers, method, cells.map_arrays(np.copy))
        positions = apply_step_function(search, keys.numbers, start * 1.0, end * 1.0)
        return _concretize_if_not_found(positions)
    return _run_search(method, cells, materialize_errors(keys), start, end)


def _run_search(
    method: SearchMethod, cells: Values, keys: Values, start: Index, end: Index
) -> Numbers:
    """Broadcast the arguments for `method`, and convert its indices to offsets from `start`."""
    shape = np.broadcast_shapes(keys.shape, start.shape, end.shape)
    start, end = (np.broadcast_to(edge, shape).ravel() for edge in (start, end))
    indices = method(cells, keys.broadcast_to(shape).reshape(-1), start, end)
    return np.where(indices < 0, np.nan, indices - start).reshape(shape)


def _search_numbers(
    method: SearchMethod, cells: Values, keys: Numbers, start: Numbers, end: Numbers
) -> Numbers:
    """Run a search as a tape operation, all of whose arguments are floats."""
    start, end = np.asarray(start, np.intp), np.asarray(end, np.intp)
    # The product is NaN for a key that is an error.
    return _run_search(method, cells, Values(np.asarray(keys)), start, end) + 0 * keys


def _trace_exact_search(keys: Numbers, cells: Values, start: Index, end: Index) -> Numbers:
    """Find the first equal number by comparing all pairs, which the tape can record."""
    offsets = np.arange((end - start).max())
    indices = np.minimum(start[..., None] + offsets, end[..., None] - 1)
    match_offsets = np.where(cells.numbers[indices] == keys[..., None], offsets, np.inf)
    match_offsets = np.where(cells.dense_kinds[indices] != Kind.NUMBER, np.inf, match_offsets)
    first_offset = match_offsets.min(axis=-1)
    return require_domain(first_offset < np.inf, first_offset)


def _concretize_if_not_found(positions: Numbers) -> Numbers:
    """Concretize a failed search, because the tape cannot distinguish #N/A from other errors."""
    return np.asarray(positions) if np.isnan(get_primal_value(positions)).any() else positions


def _find_equal_code(
    codes: Index, key_codes: Index, start: Index, end: Index, from_end: bool
) -> Index:
    """Find the first, or with `from_end` the last, of each key's code in `codes[start:end]`."""
    length = len(codes)
    if not start.any() and (end == length).all():
        # All keys search the whole array, so one table from code to index serves them all.
        code_count = max(codes.max(), key_codes.max(initial=0)) + 1
        index_by_code = np.full(code_count, _NOT_FOUND if from_end else length)
        select = np.maximum if from_end else np.minimum
        select.at(index_by_code, codes, np.arange(length))
        index_by_code = np.where(index_by_code < length, index_by_code, _NOT_FOUND)
        return np.broadcast_to(index_by_code[key_codes], start.shape).copy()
    # Binary search in the (code, index) pairs, each packed into one integer.
    order = np.argsort(codes, kind="stable")
    sorted_pairs = codes[order] * length + order
    if from_end:
        ranks = sorted_pairs.searchsorted(key_codes * length + end) - 1
    else:
        ranks = sorted_pairs.searchsorted(key_codes * length + start)
    indices = order[ranks % length]
    is_match = (codes[indices] == key_codes) & (indices >= start) & (indices < end)
    return np.where(is_match, indices, _NOT_FOUND)


def _find_flag(flags: Index, start: Index, end: Index, from_end: bool) -> Index:
    """Find the first or last 1 in each `flags[start:end]`."""
    return _find_equal_code(flags, np.ones(1, np.intp), start, end, from_end)


def search_exact(
    cells: Values,
    keys: Values,
    start: Index,
    end: Index,
    from_end: bool = False,
    allows_wildcards: bool = True,
) -> Index:
    """Find the first equal value, or with `from_end` the last."""
    sort_keys = SortKeys(cells, keys, needs_order=False)
    codes, key_codes = sort_keys.codes
    indices = _find_equal_code(codes, key_codes, start, end, from_end)
    if allows_wildcards:
        for wildcard_code in sort_keys.find_wildcard_codes(key_codes):
            has_pattern = key_codes == wildcard_code
            flags = sort_keys.match_wildcard(wildcard_code)[codes].astype(np.intp)
            indices[has_pattern] = _find_flag(flags, start[has_pattern], end[has_pattern], from_end)
    return indices


def search_pattern(
    cells: Values,
    keys: Values,
    start: Index,
    end: Index,
    is_match: Callable[[str, str], bool],
    from_end: bool,
) -> Index:
    """Find the first or last text for which `is_match(key, text)` is true."""
    texts, patterns = to_texts(cells)[0], to_texts(keys)[0]
    indices = np.full(keys.size, _NOT_FOUND)
    for pattern in set(patterns):
        flags = map_distinct(partial(is_match, pattern), texts, np.intp)
        flags *= cells.dense_kinds == Kind.TEXT
        has_pattern = patterns == pattern
        indices[has_pattern] = _find_flag(flags, start[has_pattern], end[has_pattern], from_end)
    return indices


def search_nearest(
    cells: Values, keys: Values, start: Index, end: Index, match_mode: int, from_end: bool
) -> Index:
    """Find the equal, or next smaller (`match_mode` -1) or larger, value in unsorted `cells`."""
    sort_keys = SortKeys(cells, keys)
    codes, key_codes = sort_keys.codes
    if match_mode <= 0:
        # In the reversed order, the next smaller value is the next larger.
        codes, key_codes = sort_keys.blank_code - codes, sort_keys.blank_code - key_codes
    rows = np.arange(len(codes))
    axes = [QueryAxis(codes, key_codes, np.full_like(key_codes, sort_keys.code_count))]
    if (end - start < len(codes)).any():
        axes.append(QueryAxis(rows, start, end))
    key_count = len(key_codes)
    query = RangeQuery(key_count, np.arange(key_count), rows[cells.dense_kinds < Kind.ERROR], axes)
    nearest_codes = query.fold(np.minimum, codes * 1.0, sort_keys.code_count).astype(np.intp)
    return _find_equal_code(codes, nearest_codes, start, end, from_end)


def search_approximate(
    cells: Values, keys: Values, start: Index, end: Index, sort_order: int = 1
) -> Index:
    """Find the last value not past the key, in ascending (`sort_order` 1) or descending `cells`.

    This reproduces each step of Excel's bisection, because workbooks rely on its result for
    unsorted cells too. It skips values of another kind than the key.
    """
    sort_keys = SortKeys(cells, keys, needs_order=Kind.TEXT in keys.dense_kinds)
    codes, key_codes = (sort_order * array for array in sort_keys.codes)
    indices = np.full(len(key_codes), _NOT_FOUND)
    for kind in np.flatnonzero(np.bincount(keys.dense_kinds)).tolist():
        group = np.flatnonzero(keys.dense_kinds == kind)
        candidates = np.flatnonzero(cells.dense_kinds == kind)
        if candidates.size:
            indices[group] = _bisect_as_excel(
                codes, candidates, key_codes[group], start[group], end[group], sort_order > 0
            )
    return indices


def _bisect_as_excel(
    codes: Index, candidates: Index, key_codes: Index, start: Index, end: Index, is_ascending: bool
) -> Index:
    """Bisect `codes[start:end]`, moving each probe forward to the next index in `candidates`."""
    candidates_and_sentinel = np.append(candidates, len(codes))
    next_candidate = candidates_and_sentinel[candidates.searchsorted(np.arange(len(codes) + 1))]
    best = np.full(len(key_codes), _NOT_FOUND)
    low, high = start, end - 1
    while (is_open := low <= high).any():
        middle = (low + high) // 2
        probe = next_candidate[middle]
        probe_codes = codes[np.minimum(probe, len(codes) - 1)]
        is_accepted = is_open & (probe <= high) & (probe_codes <= key_codes)
        best = np.where(is_accepted, probe, best)
        low = np.where(is_accepted, probe + 1, low)
        # An equal value ends the bisection.
        high_if_accepted = np.where(probe_codes == key_codes, probe, high)
        high = np.where(is_accepted, high_if_accepted, np.minimum(high, middle - 1))

    # From an equal value Excel scans to the last of its run, or if descending to the first.
    run_ids = np.append(0, np.diff(codes[candidates]) != 0).cumsum()
    best_run = run_ids[np.minimum(candidates.searchsorted(best), len(candidates) - 1)]
    if is_ascending:
        rank = np.minimum(run_ids.searchsorted(best_run, "right"), candidates.searchsorted(end)) - 1
    else:
        rank = np.maximum(run_ids.searchsorted(best_run), candidates.searchsorted(start))
    return np.where((best >= 0) & (codes[best] == key_codes), candidates_and_sentinel[rank], best)


def search_binary(
    cells: Values, keys: Values, start: Index, end: Index, match_mode: int, sort_order: int
) -> Index:
    """Run XLOOKUP's binary search in ascending (`sort_order` 1) or descending (-1) `cells`.

    Without an equal value, `match_mode` selects the next smaller (-1), none (0) or the next larger.
    """
    codes, key_codes = (sort_order * array for array in SortKeys(cells, keys).codes)
    # Of equal values it finds the first if ascending, and the last if descending.
    is_descending = sort_order < 0
    thresholds = key_codes + 1 if is_descending else key_codes
    low, high = start, end
    while (is_open := low < high).any():
        middle = (low + high - 1) // 2
        is_before = codes[middle] < thresholds
        low = np.where(is_open & is_before, middle + 1, low)
        high = np.where(is_open & ~is_before, middle, high)
    candidate = low - 1 if is_descending else low
    is_inside = (candidate >= start) & (candidate < end)
    is_equal = is_inside & (codes[candidate % len(codes)] == key_codes)
    neighbor = low - 1 if match_mode * sort_order < 0 else low
    indices = np.where(is_equal, candidate, neighbor if match_mode else _NOT_FOUND)
    return np.where((indices >= start) & (indices < end), indices, _NOT_FOUND)
