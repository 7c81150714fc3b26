"""Parse and code interactions of categorical and numeric inputs, such as `[Job]*[Income]`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.data.categorical import MISSING_CODE, Categorical
from sheetml.data.expressions import ColumnExpression
from sheetml.formula.tokenizer import tokenize
from sheetml.grid import Scalar


class _Factor(NamedTuple):
    """A factor in the form of `ColumnExpression.segments`, and the "*" or "/" before it."""

    operator: str
    segments: tuple[str, ...]

    @property
    def column_name(self) -> str | None:
        """The column's name, if the factor multiplies by one column, even in parentheses."""
        if self.operator != "*" or len(self.segments) != 3:
            return None
        prefix, name, suffix = self.segments
        return None if (prefix + suffix).strip("()") else name


@dataclass(frozen=True)
class InteractionTerm:
    """A product of the categorical inputs `categories` and `numeric_factors`; each may be empty."""

    categories: tuple[str, ...]
    numeric_factors: tuple[_Factor, ...]

    @classmethod
    def from_source(
        cls, source: str | ColumnExpression, categorical_names: Container[str]
    ) -> InteractionTerm:
        segments = ("", source, "") if isinstance(source, str) else source.segments
        categories, numeric_factors = [], []
        for factor in _split_factors(segments):
            name = factor.column_name
            if name is None or name not in categorical_names:
                numeric_factors.append(factor)
            elif name not in categories:
                categories.append(name)
        return cls(tuple(categories), tuple(numeric_factors))

    def build_numeric_expression(self) -> ColumnExpression | None:
        """Build the product of `numeric_factors`, or return None if there are none."""
        if not self.numeric_factors:
            return None
        segments = [""]
        for operator, (first_segment, *other_segments) in self.numeric_factors:
            segments[-1] += operator + first_segment
            segments += other_segments
        # The product starts with an operator: "*x" becomes "x", and "/x" becomes "1/x".
        segments[0] = segments[0][1:] if segments[0].startswith("*") else f"1{segments[0]}"
        text = "".join(
            f"[{segment}]" if index % 2 else segment for index, segment in enumerate(segments)
        )
        return ColumnExpression(text, tuple(segments))


def _split_factors(segments: tuple[str, ...]) -> list[_Factor]:
    """Split a formula at its top-level * and /. If it is not a product, it is a single factor."""
    factors = []
    operator, factor_segments, depth = "*", [""], 0
    for index, segment in enumerate(segments):
        if index % 2:
            factor_segments += [segment, ""]
            continue
        for token in tokenize(segment):
            text, is_top_level = token[0], depth == 0
            if token.lastgroup == "function" or text in "({":
                depth += 1
            elif text in ")}":
                depth -= 1
            if is_top_level and text in ("*", "/"):
                factors.append(_Factor(operator, tuple(factor_segments)))
                operator, factor_segments = text, [""]
            elif is_top_level and token.lastgroup == "operator" and text not in "(^%{":
                return [_Factor("*", segments)]
            elif token.lastgroup != "space":
                factor_segments[-1] += text
    return [*factors, _Factor(operator, tuple(factor_segments))]


def list_level_combinations(
    term: InteractionTerm,
    other_terms: Sequence[InteractionTerm],
    categoricals: Mapping[str, Categorical],
    row_mask: Mask,
) -> list[tuple[Scalar, ...]]:
    """List the combinations of `term`'s levels, observed in `row_mask`, that get a coefficient.

    As in R, an input drops its base level only if `other_terms` span the term without that input.
    So `[Job]*[Income]` has a slope for every job unless Income is a feature too.
    """
    variables = [categoricals[name] for name in term.categories]
    codes = np.stack([variable.codes[row_mask] for variable in variables], axis=1)
    codes = codes[(codes != MISSING_CODE).all(axis=1)]
    # Flat indices sort many times faster than rows do.
    shape = [len(variable.labels) for variable in variables]
    flat_indices = np.unique(np.ravel_multi_index(tuple(codes.T), shape))
    # (combination_count, len(variables))
    combinations = np.stack(np.unravel_index(flat_indices, shape), axis=1)
    is_retained = np.ones(len(combinations), bool)
    for index, name in enumerate(term.categories):
        if _is_spanned(term, {*term.categories} - {name}, other_terms):
            base_code = np.flatnonzero(variables[index].count_levels(row_mask))[0]
            is_retained &= combinations[:, index] != base_code
    # All indicators sum to the numeric factors, so one must go if those are a term already.
    if is_retained.all() and _is_spanned(term, set(), other_terms):
        is_retained[:1] = False
    return [
        tuple(variable.labels[code] for variable, code in zip(variables, row, strict=True))
        for row in combinations[is_retained].tolist()
    ]


def _is_spanned(
    term: InteractionTerm, categories: set[str], other_terms: Sequence[InteractionTerm]
) -> bool:
    """Return whether one of `other_terms` spans `term`'s numeric factors times `categories`."""
    return any(
        sorted(other_term.numeric_factors) == sorted(term.numeric_factors)
        and categories <= set(other_term.categories)
        for other_term in other_terms
    )
