"""Criteria such as ">5" and "a*", as COUNTIF and the database functions interpret them.

Cells and operands are encoded by `SortKeys`, so the values that meet a criterion are a few
half-open intervals of codes, which a `RangeQuery` can aggregate.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Index, Mask
from sheetml.functions.coercion import parse_number
from sheetml.functions.kernels.range_queries import QueryAxis, expand_intervals
from sheetml.functions.kernels.sort_keys import SortKeys, drop_traced_numbers, factorize_texts
from sheetml.functions.results import select_values
from sheetml.grid import ERROR_KINDS, ErrorValue, Kind, Scalar, Values

_OPERATOR = re.compile(r"<>|[<>]=?|=|")
_KEYWORDS: dict[str, Scalar] = {"TRUE": True, "FALSE": False} | {
    code: ErrorValue(code) for code in ERROR_KINDS
}


class _CodeIntervals(NamedTuple):
    """The codes from `low` up to but excluding `high` meet the criterion of the same index."""

    criterion_indices: Index
    low: Index
    high: Index


class Criteria(NamedTuple):
    operators: NDArray[np.str_]  # (n,)
    operands: Values  # (n,)

    @classmethod
    def parse(cls, values: Values) -> Criteria:
        """Parse each of `values`, in row-major order, into an operator and an operand."""
        values = values.reshape(-1)
        operators = np.full(values.size, "=", "U2")
        # A blank cell as a criterion means 0.
        operands = select_values(values.dense_kinds == Kind.BLANK, Values(np.zeros(1)), values)
        is_text = values.dense_kinds == Kind.TEXT
        if values.texts is not None and is_text.any():
            texts, codes = factorize_texts(values.texts[is_text].tolist(), needs_order=False)
            text_operators, text_operands = zip(*map(_parse_criterion, texts), strict=True)
            operators[is_text] = np.array(text_operators)[codes]
            parsed_operands = Values.from_scalars(text_operands)[codes[is_text.cumsum() - 1]]
            operands = select_values(is_text, parsed_operands, operands)
        return cls(operators, operands)

    def take(self, indices: Index) -> Criteria:
        return Criteria(self.operators[indices], self.operands[indices])

    def find_code_intervals(self, cells: Values) -> tuple[Index, QueryAxis]:
        """Encode the one-dimensional `cells`, and find the intervals of codes that match.

        Returns the index of each interval's criterion, ascending, and the codes and intervals.
        """
        is_ordering = (self.operators != "=") & (self.operators != "<>")
        cells = drop_traced_numbers(cells, self.operands)
        needs_order = Kind.TEXT in self.operands.dense_kinds[is_ordering]
        keys = SortKeys(cells, self.operands, needs_order=needs_order)
        cell_codes, operand_codes = keys.codes

        wildcard_codes = keys.find_wildcard_codes(operand_codes[~is_ordering])
        literal_indices = np.flatnonzero(is_ordering | ~np.isin(operand_codes, wildcard_codes))
        groups = list(
            _find_literal_intervals(
                keys,
                literal_indices,
                self.operators[literal_indices],
                operand_codes[literal_indices],
            )
        )
        for wildcard_code in wildcard_codes:
            is_match = keys.match_wildcard(wildcard_code)
            for operator, is_met in (("=", is_match), ("<>", ~is_match)):
                is_selected = (operand_codes == wildcard_code) & (self.operators == operator)
                groups.append(_find_mask_intervals(np.flatnonzero(is_selected), is_met))
        criterion_indices, low, high = map(np.concatenate, zip(*groups, strict=True))

        # Keeping only the codes that occur in `cells` lets two criteria on one range share an axis.
        is_present = np.bincount(cell_codes, minlength=keys.code_count).astype(bool)
        dense_codes = np.append(0, is_present.cumsum())
        order = np.flatnonzero(dense_codes[low] < dense_codes[high])
        order = order[np.argsort(criterion_indices[order], kind="stable")]
        axis = QueryAxis(dense_codes[cell_codes], dense_codes[low[order]], dense_codes[high[order]])
        return criterion_indices[order], axis

    def matches_blank(self) -> Mask:
        """Test, for each criterion, whether a blank cell meets it."""
        kinds = self.operands.dense_kinds
        is_blank = kinds == Kind.BLANK
        is_empty_text = (self.operands.texts == "") & (kinds == Kind.TEXT)
        is_met: Mask = np.where(
            self.operators == "=", is_blank | is_empty_text, (self.operators == "<>") & ~is_blank
        )
        return is_met


def match_criterion(criterion: Values, cells: Values) -> Mask:
    """Test which of `cells`, of any shape, meet a single `criterion`."""
    _, axis = Criteria.parse(criterion).find_code_intervals(cells.reshape(-1))
    _, matching_codes = expand_intervals(axis.low, axis.high)
    is_matching_code = np.zeros(cells.size, bool)
    is_matching_code[matching_codes] = True
    return is_matching_code[axis.codes].reshape(cells.shape)


def _parse_criterion(text: str) -> tuple[str, Scalar]:
    operator = _OPERATOR.findall(text[:2])[0]
    operand = text[len(operator) :]
    if not operand:
        # "=" matches only blank cells, while "" also matches empty text.
        return (operator, None) if operator else ("=", "")
    number = parse_number(operand)
    if math.isnan(number):
        return operator or "=", _KEYWORDS.get(operand.upper(), operand)
    return operator or "=", number


def _find_mask_intervals(criterion_indices: Index, is_met: Mask) -> _CodeIntervals:
    """Give each of `criterion_indices` every run of codes at which `is_met` is true."""
    low, high = np.diff(is_met, prepend=False, append=False).nonzero()[0].reshape(-1, 2).T
    criterion_count = len(criterion_indices)
    return _CodeIntervals(
        criterion_indices.repeat(len(low)),
        np.tile(low, criterion_count),
        np.tile(high, criterion_count),
    )


def _find_literal_intervals(
    keys: SortKeys, criterion_indices: Index, operators: NDArray[np.str_], operand_codes: Index
) -> Iterator[_CodeIntervals]:
    """Yield the intervals of the criteria that have no wildcards."""
    kind_start, kind_end = keys.get_kind_intervals(operand_codes)
    next_codes = operand_codes + 1
    intervals_by_operator = {
        "=": [(operand_codes, next_codes)],
        "<>": [
            (np.zeros_like(operand_codes), operand_codes),
            (next_codes, np.full_like(operand_codes, keys.code_count)),
        ],
        "<": [(kind_start, operand_codes)],
        "<=": [(kind_start, next_codes)],
        ">": [(next_codes, kind_end)],
        ">=": [(operand_codes, kind_end)],
    }
    for operator, intervals in intervals_by_operator.items():
        is_selected = operators == operator
        if operator not in ("=", "<>"):
            is_selected &= operand_codes != keys.blank_code
        for low, high in intervals:
            yield _CodeIntervals(
                criterion_indices[is_selected], low[is_selected], high[is_selected]
            )

    is_equality = operators == "="
    if "" in keys.texts:
        # Empty text also matches blank cells.
        empty_text_code = keys.first_text_code + keys.texts.index("")
        indices = criterion_indices[is_equality & (operand_codes == empty_text_code)]
        yield _CodeIntervals(
            indices, np.full_like(indices, keys.blank_code), np.full_like(indices, keys.code_count)
        )
    if keys.texts and (is_numeric := is_equality & (operand_codes < keys.first_text_code)).any():
        # Text that parses as a number equals it, though it is not greater or less than any.
        text_numbers = np.array(list(map(parse_number, keys.texts)))
        order = np.argsort(text_numbers)
        sorted_numbers, operands = text_numbers[order], keys.numbers[operand_codes[is_numeric]]
        operand_indices, ranks = expand_intervals(
            sorted_numbers.searchsorted(operands), sorted_numbers.searchsorted(operands, "right")
        )
        text_codes = keys.first_text_code + order[ranks]
        indices = criterion_indices[is_numeric][operand_indices]
        yield _CodeIntervals(indices, text_codes, text_codes + 1)
