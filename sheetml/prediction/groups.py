"""Find the totals by group that new rows must compute among themselves, as in a choice set.

A total such as `SUMIF(J:J,J2,K:K)` selects the rows that share the row's own key. If it totals
results of the coefficients, it is part of the model's definition, and so is every other total by
that key. Any other total, and any that involves the target, was learnt from the training rows.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area
from sheetml.prediction.row_analysis import RowAnalyzer
from sheetml.prediction.row_formula import FixedReference, GroupReference, RowFormula, RowReference

type ColumnPredicate = Callable[[Area], bool]


class GroupTotal(NamedTuple):
    """One call: its `keys`, and the column of each of its references to all data rows."""

    keys: frozenset[Area]
    columns: Mapping[Expression, Area]


def find_group_totals(analyzer: RowAnalyzer, formula: RowFormula) -> list[GroupTotal]:
    """Find the innermost calls that compare a whole column with the row's own cell in it."""
    own_columns = {
        node: reference.columns[0]
        for node, reference in formula.references.items()
        if isinstance(reference, RowReference) and reference.width == 1 and not reference.max_lag
    }
    whole_columns = {
        node: column
        for node, reference in formula.references.items()
        if isinstance(reference, FixedReference)
        and (column := _find_whole_column(analyzer, reference.bounds, [*own_columns.values()]))
    }
    totals: list[GroupTotal] = []

    def collect_keys(node: Expression) -> set[Area]:
        """Return the keys in `node` that no call within it has used."""
        keys = set().union(*map(collect_keys, syntax_tree.get_children(node)))
        for left, right in _iter_compared_pairs(node):
            if left in whole_columns and whole_columns[left] == own_columns.get(right):
                keys.add(whole_columns[left])
        if not keys or not isinstance(node, syntax_tree.Call):
            return keys
        columns = {
            leaf: whole_columns[leaf] for leaf in syntax_tree.walk(node) if leaf in whole_columns
        }
        totals.append(GroupTotal(frozenset(keys), columns))
        return set()

    if whole_columns:
        collect_keys(formula.tree)
    return totals


def regroup_formula(
    analyzer: RowAnalyzer, formula: RowFormula, keys: frozenset[Area], reads_target: ColumnPredicate
) -> RowFormula:
    """Point the totals by `keys` in `formula` at the new rows, unless they involve the target."""
    references = {
        node: GroupReference((column,))
        for total in find_group_totals(analyzer, formula)
        if total.keys >= keys and not any(map(reads_target, total.columns.values()))
        for node, column in total.columns.items()
    }
    return replace(formula, references={**formula.references, **references})


def _find_whole_column(analyzer: RowAnalyzer, area: Area, own_columns: list[Area]) -> Area | None:
    """Return the data column that `area` contains, if it is one wide and aligned with the rows."""
    for own_column in own_columns:
        if area.sheet == own_column.sheet and area.shape[not analyzer.is_horizontal] == 1:
            (column,) = analyzer.split_columns(area, analyzer.get_last_row(own_column))
            if area.intersect(column) == column:
                return column
    return None


def _iter_compared_pairs(node: Expression) -> Iterator[tuple[Expression, Expression]]:
    """Yield each (range, criterion) pair that `node` may test for equality."""
    match node:
        case syntax_tree.OperatorChain(("=",), (left, right)):
            yield from ((left, right), (right, left))
        case syntax_tree.Call(_, arguments):
            yield from pairwise(arguments)
