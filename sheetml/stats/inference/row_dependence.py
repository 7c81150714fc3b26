"""Group the rows that are not independent, for the sandwich, the bootstrap and influence."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Node
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.optimize import find_connected_components
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.shared_totals import group_by_fixed_total, link_rows
from sheetml.stats.likelihood.objective_info import ObjectiveInfo

# With fewer groups, the variance between groups cannot be estimated reliably.
MIN_GROUP_COUNT = 10


@dataclass(frozen=True)
class RowGroups:
    """`labels` has each record's group index; the label `count` marks a record without a term.

    If `has_enough_groups`, the groups can serve as the observations.
    """

    labels: Index
    count: int
    has_enough_groups: bool

    def describe_shortage(self) -> str:
        groups = "one group" if self.count == 1 else f"only {self.count} independent groups"
        return f"its rows share a total, a risk set or a recurrence, and form {groups}"


def find_row_groups(fitted: FittedModel, info: ObjectiveInfo | None) -> RowGroups | None:
    """Find the groups; None if the rows are independent, or conditional on the earlier rows."""
    used = fitted.used_records
    if fitted.terms is None or not len(used):
        return None
    is_least_squares = info is not None and info.is_least_squares
    if is_least_squares:
        partitions = list(_iter_residual_partitions(fitted))
    else:
        partitions = list(_iter_fixed_total_partitions(fitted))
        if not (info and info.is_proven) and fitted.linked_row_labels is not None:
            partitions.append(fitted.linked_row_labels)
    if not partitions:
        return None
    memberships = [(labels[used], np.arange(len(used))) for labels in partitions]
    components = find_connected_components(len(used), memberships)
    group_count = int(components.max()) + 1
    if group_count == len(used) and not is_least_squares:
        return None
    labels = np.full(fitted.terms.size, group_count)
    labels[used] = components
    return RowGroups(labels, group_count, group_count >= max(MIN_GROUP_COUNT, fitted.x.size + 1))


def find_shared_total_labels(fitted: FittedModel, records: Index) -> Index | None:
    """Label the consecutive `records` by the total that they share, even if they have no term.

    None if all rows are independent, or if all share one total.
    """
    assert fitted.terms
    filled, record_count = fitted.filled_records, fitted.terms.size
    spans = [np.arange(record_count), records, np.arange(filled[0], filled[-1] + 1)]
    span_by_size = {len(span): span for span in spans}
    node_labels = link_rows(fitted.terms, fitted.min_column_size).node_labels
    columns = [
        (labels[labels >= 0], span_by_size[node.size][labels >= 0])
        for node, labels in node_labels.items()
        # A gather of a whole column may reorder it, as SUMIF's does.
        if node.size in span_by_size and isinstance(node.op, Elementwise)
    ]
    if not columns:
        return None
    # One pattern, as a label means the same component in every column.
    components, members = map(np.concatenate, zip(*columns, strict=True))
    labels = find_connected_components(record_count, [(components, members)])[records]
    used_labels = labels[np.isin(records, fitted.used_records)]
    has_shared_total = np.bincount(labels)[used_labels].max(initial=0) > 1
    return labels if has_shared_total and np.ptp(used_labels) else None


def _iter_residual_partitions(fitted: FittedModel) -> Iterator[Index]:
    """Yield the records' labels, if the observed values of a sum of squares have fixed totals."""
    assert fitted.terms
    if (residual_labels := fitted.residuals.fixed_total_labels) is not None:
        records = fitted.residuals.record_indices
        labels = np.zeros(fitted.terms.size, np.intp)
        labels[records[records >= 0]] = residual_labels[records >= 0]
        yield labels


def _iter_fixed_total_partitions(fitted: FittedModel) -> Iterator[Index]:
    """Yield labels for each column of probabilities or expected counts whose total is fixed."""
    assert fitted.terms and fitted.tape.axis
    record_count, filled = fitted.terms.size, fitted.filled_records
    perturbed = fitted.perturbed_points[0]
    # A column covers either the filled records or the whole summed range.
    spans = np.arange(filled[0], filled[-1] + 1), np.arange(record_count)
    is_horizontal = fitted.tape.axis.is_horizontal

    def convert_to_record_labels(element_labels: Index, records: Index) -> Index:
        labels = np.zeros(record_count, np.intp)
        labels[records] = element_labels
        return labels

    def link_records(node: Node, records: Index) -> Index:
        return convert_to_record_labels(
            link_rows(node, fitted.min_column_size).term_labels, records
        )

    for node in topological_sort([fitted.terms]):
        span = next((span for span in spans if node.size % len(span) == 0), None)
        if span is None or node.op is None or (fitted.evaluation.evaluate(node) < 0).any():
            continue
        changes = np.nan_to_num(perturbed.evaluate(node) - fitted.evaluation.evaluate(node))
        width = node.size // len(span)
        records = np.tile(span, width) if is_horizontal else np.repeat(span, width)
        groups = group_by_fixed_total(changes, records, partial(link_records, node, records))
        if groups is not None:
            yield convert_to_record_labels(groups, records)
