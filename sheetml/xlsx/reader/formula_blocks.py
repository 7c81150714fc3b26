"""Group formula cells into blocks: the rectangles that are filled with one formula.

Each cell gets a pattern id, which identifies its formula's R1C1 form. Once a column has repeated a
pattern `_MIN_REPEATS` times, the text of its following cells is predicted and compared as bytes,
without tokenizing. Runs of one id are then merged down and across.
"""

import re
from collections.abc import Hashable, Iterator
from itertools import repeat
from operator import attrgetter

import numpy as np

from sheetml.formula import compute_r1c1_key, translate_formula
from sheetml.grid import Area, Cell, Formula, group_indices
from sheetml.xlsx.reader.formula_cells import FormulaCells, decode_formula_texts
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, format_numbers, interleave_spans
from sheetml.xlsx.scanner.cell_keys import get_key_column, get_key_row, mask_keys_in_areas

# A vectorized comparison costs about as much as this many single comparisons.
_MIN_REPEATS = 12
_BASE_BATCH_SIZE, _MAX_BATCH_SIZE = 1024, 32_768
_NO_PATTERN = -1
# The template of a filled formula is inferred from this many cells.
_SAMPLE_COUNT = 2
# Filling changes nothing outside these words. The text without them is a formula's skeleton.
_POSSIBLE_REFERENCE = re.compile(r"[0-9]*+[A-Za-z:$][A-Za-z0-9:$]*")
_DIGITS = re.compile(rb"([0-9]+)")

# A pattern id, and the top and bottom row of contiguous cells in one column that have it.
type _Run = tuple[int, int, int]


def group_formula_blocks(cells: FormulaCells, sheet: str) -> list[Formula]:
    """Return the formulas of `sheet`, merged down and then across, sorted by area."""
    indices_by_column = dict(group_indices(get_key_column(cells.keys)))
    patterns, pattern_ids = _PatternTable(), np.empty(len(cells.keys), np.int64)
    for column, indices in indices_by_column.items():
        cells_with_text = indices[cells.texts.lengths.take(indices) > 0]
        rows = get_key_row(cells.keys.take(cells_with_text))
        pattern_ids[cells_with_text] = patterns.identify_column(
            rows, column, cells.texts[cells_with_text]
        )
    cells_without_text = np.flatnonzero(cells.texts.lengths == 0)
    pattern_ids[cells_without_text] = pattern_ids.take(cells.find_masters(cells_without_text))
    # Some programs also write a formula into the other cells of an array formula.
    array_areas = [formula.area for formula in cells.array_formulas if formula.area.size > 1]
    pattern_ids[mask_keys_in_areas(cells.keys, array_areas)] = _NO_PATTERN

    # A block is a run that is repeated in adjacent columns.
    block_starts: list[tuple[_Run, int]] = []
    right_columns: list[int] = []
    last_block_by_run: dict[_Run, int] = {}
    for column, indices in indices_by_column.items():
        for run in _find_runs(get_key_row(cells.keys.take(indices)), pattern_ids.take(indices)):
            block_index = last_block_by_run.get(run)
            if block_index is not None and right_columns[block_index] == column - 1:
                right_columns[block_index] = column
            elif run[0] != _NO_PATTERN:
                last_block_by_run[run] = len(block_starts)
                block_starts.append((run, column))
                right_columns.append(column)
    fills = [
        Formula(
            Area(sheet, top, left, bottom, right),
            patterns.get_text(pattern_id, top, left),
            Cell(sheet, top, left),
        )
        for ((pattern_id, top, bottom), left), right in zip(
            block_starts, right_columns, strict=True
        )
    ]
    return sorted(fills + cells.array_formulas, key=attrgetter("area"))


def _find_runs(rows: Int64Array, pattern_ids: Int64Array) -> Iterator[_Run]:
    """Run-length encode the formula cells of one column, which are in the sorted `rows`."""
    boundaries = np.flatnonzero((np.diff(rows) != 1) | (pattern_ids[1:] != pattern_ids[:-1]))
    starts, ends = np.append(0, boundaries + 1), np.append(boundaries, -1)
    return zip(
        pattern_ids[starts].tolist(), rows[starts].tolist(), rows[ends].tolist(), strict=True
    )


class _PatternTable:
    """Interns the distinct R1C1 forms of a sheet's formulas as consecutive pattern ids."""

    def __init__(self) -> None:
        self._ids_by_r1c1_key: dict[Hashable, int] = {}
        # The text, row and column of the first cell with each pattern.
        self._examples: list[tuple[str, int, int]] = []
        # The id of the only cell that has a skeleton so far, or None once there are more.
        self._ids_by_skeleton: dict[str, int | None] = {}

    def get_text(self, pattern_id: int, row: int, column: int) -> str:
        """Return the A1 text of a pattern in the cell at `row` and `column`."""
        text, example_row, example_column = self._examples[pattern_id]
        if (row, column) == (example_row, example_column):
            return text
        return translate_formula(text, row - example_row, column - example_column)

    def identify_column(self, rows: Int64Array, column: int, texts: ByteSpans) -> Int64Array:
        """Return the pattern id of each of the formulas `texts`, which are in the sorted `rows`."""
        pattern_ids = np.empty(len(rows), np.int64)
        start, batch_size = 0, _MIN_REPEATS
        while start < len(rows):
            batch = slice(start, start + batch_size)
            batch_texts, batch_rows = decode_formula_texts(texts[batch]), rows[batch].tolist()
            batch_ids = list(map(self._intern_formula, batch_texts, batch_rows, repeat(column)))
            pattern_ids[batch] = batch_ids
            start += len(batch_ids)
            batch_size = min(batch_size * 2, _BASE_BATCH_SIZE)
            if start < len(rows) and len(set(batch_ids[-_MIN_REPEATS:])) == 1:
                sample_start = start - _SAMPLE_COUNT
                repeat_count = _count_repeats(rows[sample_start:], texts[sample_start:])
                pattern_ids[start : start + repeat_count] = batch_ids[-1]
                start += repeat_count
                batch_size = _MIN_REPEATS
        return pattern_ids

    def _intern_formula(self, text: str, row: int, column: int) -> int:
        """Return the pattern id of a formula, which is a new one if its R1C1 form is new.

        Most unique formulas have a unique skeleton, so the R1C1 form, which is slow to compute, is
        deferred until a skeleton occurs twice.
        """
        new_id = pattern_id = len(self._examples)
        skeleton = _POSSIBLE_REFERENCE.sub("", text)
        deferred_id = self._ids_by_skeleton.setdefault(skeleton, new_id)
        if deferred_id != new_id:
            if deferred_id is not None:
                self._ids_by_r1c1_key[compute_r1c1_key(*self._examples[deferred_id])] = deferred_id
                self._ids_by_skeleton[skeleton] = None
            r1c1_key = compute_r1c1_key(text, row, column)
            pattern_id = self._ids_by_r1c1_key.setdefault(r1c1_key, new_id)
        if pattern_id == new_id:
            self._examples.append((text, row, column))
        return pattern_id


def _count_repeats(rows: Int64Array, texts: ByteSpans) -> int:
    """Count the cells after the first two that continue the pattern which those two share."""
    first_tokens, second_tokens = (_DIGITS.split(texts.get_string(index)) for index in (0, 1))
    if len(first_tokens) != len(second_tokens):
        return 0
    # Constant text, and for each relative row number its offset from the cell's own row.
    template: list[bytes | int] = []
    for first_token, second_token in zip(first_tokens, second_tokens, strict=True):
        if first_token == second_token:
            template.append(first_token)
        elif first_token.isdigit() and int(second_token) - int(first_token) == rows[1] - rows[0]:
            template.append(int(first_token) - rows.item(0))
        else:
            return 0
    start, batch_size = _SAMPLE_COUNT, _BASE_BATCH_SIZE
    while start < len(rows):
        batch = slice(start, start + batch_size)
        match_count = _count_template_matches(template, rows[batch], texts[batch])
        start += match_count
        if match_count < batch_size:
            break
        batch_size = min(batch_size * 4, _MAX_BATCH_SIZE)
    return start - _SAMPLE_COUNT


def _count_template_matches(template: list[bytes | int], rows: Int64Array, texts: ByteSpans) -> int:
    """Count the leading `texts` that equal `template` instantiated for their `rows`."""
    digits_by_offset = {
        token: format_numbers(rows + token) for token in set(template) if isinstance(token, int)
    }
    # This field sets the number of strings, in case the template has only constants.
    empty_strings = ByteSpans(texts.buffer, texts.starts, np.zeros_like(rows))
    fields = [digits_by_offset[token] if isinstance(token, int) else token for token in template]
    expected, actual = interleave_spans(empty_strings, *fields, b"<"), interleave_spans(texts, b"<")
    common_length = min(len(expected), len(actual))
    is_mismatch = expected[:common_length] != actual[:common_length]
    if not is_mismatch.any():
        return len(rows)
    return int(np.count_nonzero(actual[: is_mismatch.argmax()] == ord("<")))
