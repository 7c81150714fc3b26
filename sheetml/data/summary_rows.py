"""Detect summary rows: totals, means and other statistics of the rows around them.

A row is scored by its evidence, the negative log10 of the probability that an observation would
match the statistics as closely, plus a bonus for its label and its layout. So a row needs no label
in a known language, and a person named Max remains an observation.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.data.table import DataTable, format_row_numbers, is_numeric
from sheetml.data.table_detection import find_separated_rows
from sheetml.grid import Kind, Values

# Indices in `_ColumnSample.statistics`.
_MIN, _LOWER_QUARTILE, _MEDIAN, _UPPER_QUARTILE, _MAX, _MEAN, _COUNT, _SUM, _RANGE = range(9)
_STATISTIC_COUNT = 14
_LOCATION_STATISTICS = set(range(_COUNT))
_DISPERSION_STATISTICS = set(range(_RANGE, _STATISTIC_COUNT))
_STATISTICS_BY_LABEL = {
    label: statistics
    for labels, statistics in {
        "total totals totale totaal totalt sum summe summa somme suma soma gesamt ergebnis": {_SUM},
        "razem celkem toplam итого всего รวม 合计 总计 合計 総計 小计 小計 합계": {_SUM},
        "mean average avg mittelwert durchschnitt moyenne media média promedio": {_MEAN},
        "gemiddelde średnia среднее 平均 平均值 평균 เฉลี่ย": {_MEAN},
        "sd std stdev deviation variance sem se range cv iqr": _DISPERSION_STATISTICS,
        "median": {_MEDIAN},
        "min minimum": {_MIN},
        "max maximum": {_MAX},
        "count n": {_COUNT},
    }.items()
    for label in labels.split()
}
_LABEL = rf"(?:sub|zwischen|gesamt)?({'|'.join(_STATISTICS_BY_LABEL)})"
_EXACT_LABEL = re.compile(rf"(?:grand |standard )?{_LABEL}(?:\.? dev)?[.:]?", re.IGNORECASE)
# Within a longer label, such as "North Total", only these count.
_STEMS = ("total", "totaal", "sum", "gesamt", "ergebnis", "average", "mean", "итог", "計", "计")
_CONTAINED_LABEL = re.compile(rf"\b{_LABEL}\b|итог|[合小総总][計计]", re.IGNORECASE)

_MIN_DESCRIBED_ROWS = 2
_MAX_BLOCK_ROWS = 16
_MAX_NESTED_GROUPS = 64
_RELATIVE_TOLERANCE = 1e-9
# Widens a decimal tolerance, so that binary rounding cannot fail a value at its limit.
_TOLERANCE_MARGIN = 1.001

# The thresholds, bonuses and penalties are all in units of evidence.
_MIN_EVIDENCE = 2.9
_MIN_FIRST_ROW_EVIDENCE = 0.7
_MIN_ROW_SCORE = -1
# A row is compared with many statistics, unless its label names one.
_UNLABELED_PENALTY = 2
_EXACT_LABEL_BONUS = 2
_CONTAINED_LABEL_BONUS = 1.5
_LAYOUT_BONUS = 1.5
# Many coarse matches, as of ratings with their medians, are correlated and prove little.
_UNPENALIZED_COLUMN_COUNT = 3
_PENALTY_PER_COLUMN = 0.5
# The center point of a designed experiment equals the means on purpose.
_MAX_CENTER_EVIDENCE = 2.5


def find_summary_rows(table: DataTable) -> list[int]:
    """Find the summary rows' indices: under groups, at the end, or first with a known label."""
    if table.row_count <= _MIN_DESCRIBED_ROWS:
        return []
    with np.errstate(all="ignore"):
        scanner = _SummaryScanner(table)
        indices = scanner.find_summary_rows()
        if any(map(_is_summary_label, scanner.get_texts(0))):
            reversed_indices = np.delete(np.arange(table.row_count), indices)[::-1]
            reversed_scanner = _SummaryScanner(table.take_rows(reversed_indices))
            leading_indices = reversed_indices[reversed_scanner.find_summary_rows()]
            indices = sorted([*indices, *leading_indices.tolist()])
    return indices


def describe_summaries(table: DataTable, indices: list[int]) -> str:
    rows_text = format_row_numbers(table.line_numbers[indices])
    return f"Left out as totals or other summaries: {rows_text} of {table.name}."


class _StatisticMatch(NamedTuple):
    """The `statistics` that a value equals, and the `probability` that an observation would."""

    probability: float
    statistics: set[int]


class _ColumnSample:
    """The sorted numbers of one column in the rows that a summary might describe."""

    def __init__(self, column: Values, rows: Index) -> None:
        numbers = column.numbers[rows]
        if column.kinds is not None:
            numbers = numbers[column.kinds[rows] == Kind.NUMBER]
        self.numbers: Array = np.sort(numbers)

    @cached_property
    def statistics(self) -> Array:
        """Minimum, quartiles, maximum, mean, count, sum, range, variances, deviations and SEM."""
        numbers, count = self.numbers, len(self.numbers)
        positions = np.linspace(0, count - 1, 5)
        lower = numbers[np.floor(positions).astype(int)]
        upper = numbers[np.ceil(positions).astype(int)]
        # Of the population and of a sample.
        variances = numbers.var() * np.array([1, count / max(1, count - 1)])
        return np.concatenate(
            [
                lower + (upper - lower) * (positions % 1),
                [numbers.mean(), count, numbers.sum(), numbers[-1] - numbers[0]],
                [*variances, *np.sqrt(variances), np.sqrt(variances[1] / count)],
            ]
        )

    def match_statistics(self, value: float) -> _StatisticMatch | None:
        """Compare `value` with each statistic, to its displayed precision. None is no match."""
        count = len(self.numbers)
        if not count:
            return None
        precision, errors = _get_precision(value), abs(self.statistics - value)
        tolerance = max(precision / 2, abs(value) * _RELATIVE_TOLERANCE) * _TOLERANCE_MARGIN
        # A CSV file has the displayed digits, while its statistics came from the full ones. That
        # error is allowed up to 1% of the value.
        rounding_errors = np.full(len(errors), precision * _TOLERANCE_MARGIN)
        rounding_errors[_SUM] *= math.sqrt(count)
        is_match = errors <= np.maximum(tolerance, np.minimum(rounding_errors, abs(value) / 100))
        if not is_match.any():
            return None
        tolerance = max(tolerance, errors[is_match].min())
        is_sum = is_match[_SUM] and not is_match[_COUNT]
        probability = self._estimate_probability(value, tolerance, is_sum)
        return _StatisticMatch(probability, set(np.flatnonzero(is_match).tolist()))

    def _estimate_probability(self, value: float, tolerance: float, is_sum: bool) -> float:
        """Estimate the probability that a new observation is within `tolerance` of `value`."""
        count = len(self.numbers)
        minimum, maximum = self.statistics[_MIN], self.statistics[_MAX]
        distance = max(minimum - value, value - maximum)
        # It may continue a sequence: 5 is the count of 0 to 4, and 8 the sum of 1, 1, 2 and 4.
        is_arithmetic_step = not is_sum and distance <= 2 * (maximum - minimum) / count + tolerance
        is_geometric_step = count > 2 and value == 2 * maximum == 4 * self.numbers[-2]
        if distance <= tolerance:
            quartile_range = self.statistics[_UPPER_QUARTILE] - self.statistics[_LOWER_QUARTILE]
            probability = 2 * tolerance / max(quartile_range, tolerance)
        elif is_arithmetic_step or is_geometric_step:
            probability = 1
        else:
            # One observation in count + 1 is a new extreme.
            probability = tolerance / (distance + maximum - minimum) / (count + 1)
        start, end = np.searchsorted(self.numbers, [value - tolerance, value + tolerance])
        return float(min(1.0, max(probability, (end - start) / count)))


def _get_precision(value: float) -> float:
    """Return the last decimal place of `value`, to which a statistic may have been rounded."""
    mantissa, _, exponent = repr(value).removesuffix(".0").partition("e")
    return float(10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2])))


class _RowGroup:
    """The `rows` that a summary might describe. A column is sorted only when it is needed."""

    def __init__(self, columns: list[Values], rows: Index) -> None:
        self.columns = columns
        self.rows = rows
        self._samples: dict[int, _ColumnSample] = {}
        self._matched_statistics: set[int] = set()

    def compute_evidence(
        self, row: int, is_marked: bool, named_statistics: set[int]
    ) -> float | None:
        """Compute the evidence that `row` summarizes the group, or None if it does not match.

        If it `is_marked` by a label or its layout, half of its numbers suffice.
        `named_statistics` are those that its label names, if any.
        """
        column_indices = [
            index
            for index, column in enumerate(self.columns)
            if _get_kind(column, row) == Kind.NUMBER
        ]
        max_mismatch_count = len(column_indices) // 2 if is_marked else 0
        matches, mismatch_count = [], 0
        for index in column_indices:
            column = self.columns[index]
            if index not in self._samples:
                self._samples[index] = _ColumnSample(column, self.rows)
            if match := self._samples[index].match_statistics(float(column.numbers[row])):
                matches.append(match)
                continue
            mismatch_count += 1
            if mismatch_count > max_mismatch_count:
                return None
        if not matches:
            return None
        common_statistics = set.intersection(*(match.statistics for match in matches))
        if not (common_statistics or is_marked):
            return None

        # The total row of an Excel table may have another function in each column. Such a cell
        # could have matched any statistic, so its probability gets a Bonferroni correction.
        match_counts = Counter(statistic for match in matches for statistic in match.statistics)
        expected_statistics = named_statistics or {max(match_counts, key=match_counts.__getitem__)}
        probabilities = (
            match.probability * (1 if expected_statistics & match.statistics else _STATISTIC_COUNT)
            for match in matches
        )
        evidence = -mismatch_count - sum(map(math.log10, probabilities))
        evidence -= _PENALTY_PER_COLUMN * max(0, len(column_indices) - _UNPENALIZED_COLUMN_COUNT)

        # Columns may be correlated, and a replicate equals an earlier row in all of them.
        is_replicate = np.ones(len(self.rows), bool)
        for index in column_indices:
            numbers = self.columns[index].numbers
            is_replicate &= numbers[self.rows] == numbers[row]
        if is_replicate.any():
            return min(evidence, -math.log10(is_replicate.mean()))
        # Unless it follows another statistic, a row at the center may be a design point.
        is_center = (
            not is_marked
            and common_statistics & _LOCATION_STATISTICS
            and self._matched_statistics <= common_statistics
        )
        self._matched_statistics |= common_statistics
        return min(evidence, _MAX_CENTER_EVIDENCE) if is_center else evidence


def _get_kind(column: Values, row: int) -> int:
    return Kind.NUMBER if column.kinds is None else int(column.kinds[row])


class _RowScore(NamedTuple):
    """`evidence` is that of the numbers alone, and None if they match no statistic."""

    evidence: float | None
    label_bonus: float
    breaks_layout: bool

    @property
    def total(self) -> float:
        """The score without `label_bonus`, which counts once for a whole block."""
        penalty = 0 if self.label_bonus else _UNLABELED_PENALTY
        return (self.evidence or 0) - penalty + (_LAYOUT_BONUS if self.breaks_layout else 0)

    @property
    def can_end_block(self) -> bool:
        if self.evidence is None:
            return bool(self.label_bonus and self.breaks_layout)
        return self.total >= 0


class _SummaryBlock(NamedTuple):
    """Consecutive summary rows, from `start` up to but not including `end`."""

    start: int
    end: int
    evidence: float


class _SummaryScanner:
    """Finds the blocks of summary rows that follow the rows which they describe."""

    def __init__(self, table: DataTable) -> None:
        self.row_count = table.row_count
        self.columns = list(table.columns.values())
        self.has_numbers = [Kind.NUMBER in column.dense_kinds for column in self.columns]
        self.numeric_columns = [column for column in self.columns if is_numeric(column)]
        # The line numbers descend if the table was reversed.
        self.is_separated = find_separated_rows(abs(table.line_numbers - table.line_numbers[0]))
        self.tail_start = max(_MIN_DESCRIBED_ROWS, table.row_count - _MAX_BLOCK_ROWS)
        self.is_summary = np.zeros(table.row_count, bool)
        # Labels that were seen on observations: "Average" is also a grade, and "Total" a company.
        self.observation_labels: set[str] = set()
        self.verified_labels: set[str | None] = set()

    def get_texts(self, row: int) -> list[str]:
        return [
            column.texts[row]
            for column in self.columns
            if column.texts is not None and _get_kind(column, row) == Kind.TEXT
        ]

    def find_summary_rows(self) -> list[int]:
        """Test each labeled row, and each of the last rows, as the start of a summary block."""
        if not self.numeric_columns:
            return []
        tail_rows = range(self.tail_start, self.row_count)
        tail_texts = {text for row in tail_rows for text in self.get_texts(row)}
        label_by_row: dict[int, str] = {}
        for column in self.columns:
            label_by_row |= _find_labels(column, tail_texts)
        label_counts = Counter(label_by_row.values())
        group_starts, blocks = [0], []
        for start in sorted({*label_by_row, *tail_rows}):
            label = label_by_row.get(start)
            is_observation = label in self.observation_labels and start not in tail_rows
            if is_observation or start == 0 or start < group_starts[-1]:
                continue
            # The summaries of several groups under one label confirm each other.
            is_repeated = label and label_counts[label] > 1 and not _is_summary_label(label)
            min_evidence = _MIN_EVIDENCE / 2 if is_repeated else _MIN_EVIDENCE
            if block := self._find_block(start, group_starts, min_evidence):
                self.is_summary[block.start : block.end] = True
                group_starts.append(block.end)
                self.verified_labels.add(label)
                blocks.append(block)
            elif label:
                self.observation_labels.add(label)

        has_enough_evidence = sum(block.evidence for block in blocks) >= _MIN_EVIDENCE
        for block in blocks:
            # A label that also marks observations must pass without its bonus.
            is_observation = (
                label_by_row.get(block.start) in self.observation_labels
                and block.evidence < _MIN_EVIDENCE + _EXACT_LABEL_BONUS
            )
            self.is_summary[block.start : block.end] = has_enough_evidence and not is_observation
        return np.flatnonzero(self.is_summary).tolist()

    def _iterate_groups(self, end: int, group_starts: list[int]) -> Iterator[_RowGroup]:
        """Yield the rows since the last summary, or since an earlier one for a higher subtotal."""
        starts = [group_starts[-1]]
        if end == group_starts[-1]:
            starts = group_starts[-2:-_MAX_NESTED_GROUPS:-1]
        if end >= self.tail_start:
            starts.append(0)
        for start in dict.fromkeys(starts):
            rows = start + np.flatnonzero(~self.is_summary[start:end])
            yield _RowGroup(self.numeric_columns, rows)

    def _find_block(
        self, start: int, group_starts: list[int], min_evidence: float
    ) -> _SummaryBlock | None:
        """Find the summary block at `start`. Its first row may be a heading without numbers."""
        is_separated = bool(self.is_separated[start])
        label_bonus = max(map(self._get_label_bonus, self.get_texts(start)), default=0)
        has_heading = (is_separated or label_bonus) and not any(
            _get_kind(column, start) == Kind.NUMBER for column in self.numeric_columns
        )
        first_rows = [start + 1, start] if has_heading else [start]
        for group in self._iterate_groups(start, group_starts):
            for first_row in first_rows:
                scores = list(self._score_rows(first_row, group, is_separated))
                if scores and first_row > start:
                    if scores[0].evidence is None:
                        continue
                    scores[0] = scores[0]._replace(label_bonus=scores[0].label_bonus or label_bonus)
                row_count, evidence = self._evaluate_block(first_row, scores, is_separated)
                # The subtotal of one row proves nothing. It counts if another block does.
                is_single_row_total = row_count and len(group.rows) == 1 and label_bonus
                if is_single_row_total or evidence >= min_evidence:
                    return _SummaryBlock(start, first_row + row_count, evidence)
        return None

    def _evaluate_block(
        self, start: int, scores: list[_RowScore], is_separated: bool
    ) -> tuple[int, float]:
        """Return how many of the scored rows from `start` form a block, and its evidence."""
        # Statistics that are not verified here count after an empty line, or between others.
        recognized_count = sum(
            score.evidence is not None or score.label_bonus > 0 for score in scores
        )
        reaches_end = start + len(scores) == self.row_count
        is_summary_section = is_separated and reaches_end and 2 * recognized_count >= len(scores)
        while scores and not is_summary_section and not scores[-1].can_end_block:
            scores = scores[:-1]
        if not scores:
            return 0, 0
        if self._is_stale_summary(start, scores, is_summary_section):
            return len(scores), max(_MIN_EVIDENCE, sum(score.total for score in scores))
        min_first_evidence = 0 if scores[0].label_bonus else _MIN_FIRST_ROW_EVIDENCE
        if scores[0].evidence is None or scores[0].evidence < min_first_evidence:
            return 0, 0
        bonus = max(score.label_bonus for score in scores)
        # An empty line with observations after it only separates groups.
        if is_separated and start + len(scores) == self.row_count:
            bonus += _LAYOUT_BONUS
        totals = (
            max(score.total, _MIN_ROW_SCORE)
            for score in scores
            if score.evidence is not None or not is_summary_section
        )
        return len(scores), bonus + sum(totals)

    def _is_stale_summary(
        self, start: int, scores: list[_RowScore], is_summary_section: bool
    ) -> bool:
        """Return whether label and layout suffice, as for the total of filtered or edited rows."""
        if not all(score.label_bonus for score in scores):
            return False
        is_total = any(stem in text.lower() for text in self.get_texts(start) for stem in _STEMS)
        is_label_among_numbers = any(
            _get_kind(column, start) == Kind.TEXT for column in self.numeric_columns
        )
        return (is_label_among_numbers or is_summary_section) and (is_total or len(scores) > 1)

    def _score_rows(self, start: int, group: _RowGroup, is_separated: bool) -> Iterator[_RowScore]:
        """Score the rows from `start`, for as long as they may be summaries of `group`."""
        block_texts: list[list[str]] = []
        for row in range(start, min(start + _MAX_BLOCK_ROWS, self.row_count)):
            texts = self.get_texts(row)
            label_bonus = max(map(self._get_label_bonus, texts), default=0)
            breaks_layout = self._breaks_layout(row, group.rows)
            if texts and texts in block_texts:
                return
            block_texts.append(texts)
            is_marked = bool(label_bonus or breaks_layout or is_separated)
            evidence = group.compute_evidence(row, is_marked, _find_named_statistics(texts))
            if evidence is None and not label_bonus and (row == start or start < self.tail_start):
                return
            if not (label_bonus or breaks_layout) and self._has_known_texts(row, group.rows):
                return
            yield _RowScore(evidence, label_bonus, breaks_layout)

    def _get_label_bonus(self, text: str) -> float:
        if text in self.observation_labels:
            return 0
        if text not in self.verified_labels and not _is_summary_label(text):
            return 0
        return _EXACT_LABEL_BONUS if _EXACT_LABEL.fullmatch(text) else _CONTAINED_LABEL_BONUS

    def _breaks_layout(self, row: int, rows: Index) -> bool:
        """Return whether `row` has text where `rows` have none, or lacks a label that all have."""
        for index, column in enumerate(self.columns):
            kind, has_numbers = _get_kind(column, row), self.has_numbers[index]
            is_stray_text = kind == Kind.TEXT and has_numbers
            lacks_label = kind == Kind.BLANK and (not has_numbers or index == 0)
            if (
                (is_stray_text or lacks_label)
                and len(rows)
                and kind not in column.dense_kinds[rows]
            ):
                return True
        return False

    def _has_known_texts(self, row: int, rows: Index) -> bool:
        """Return whether `row` has texts, each of which its column also has in `rows`."""
        are_known = [
            column.texts[row] in column.texts[rows]
            for column in self.columns
            if column.texts is not None and _get_kind(column, row) == Kind.TEXT
        ]
        return bool(are_known) and all(are_known)


def _find_named_statistics(texts: list[str]) -> set[int]:
    statistics: set[int] = set()
    for text in filter(_is_summary_label, texts):
        match = _CONTAINED_LABEL.search(text)
        if match and match[1]:
            statistics.update(_STATISTICS_BY_LABEL.get(match[1].lower(), ()))
    return statistics


def _is_summary_label(text: str) -> bool:
    lowercase = text.lower()
    return bool(
        _EXACT_LABEL.fullmatch(text)
        or (any(stem in lowercase for stem in _STEMS) and _CONTAINED_LABEL.search(text))
    )


def _find_labels(column: Values, tail_texts: set[str]) -> dict[int, str]:
    """Find, by row, the texts in `column` at which a summary may start above the last rows."""
    if column.texts is None:
        return {}
    rows = np.flatnonzero(column.dense_kinds == Kind.TEXT)
    texts = column.texts[rows].tolist()
    distinct_texts = set(texts)
    # Searching for the stems first is many times faster on a column of names.
    joined_text = " ".join(distinct_texts).lower()
    stems = [stem for stem in _STEMS if stem in joined_text]
    labels = {
        text
        for stem in stems
        for text in distinct_texts
        if stem in text.lower() and _is_summary_label(text)
    }
    # A label in an unknown language recurs at the table's end.
    if len(distinct_texts) < len(texts):
        labels |= tail_texts & distinct_texts
    if not labels:
        return {}
    return {row: text for row, text in zip(rows.tolist(), texts, strict=True) if text in labels}
