"""The residuals of a sum of squares: their observed values, and which of them are observations."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, Node
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules.indexing import Concatenate, Gather
from sheetml.grid import Kind
from sheetml.stats.fitted_loss import FittedLoss
from sheetml.stats.inference.shared_totals import group_by_fixed_total
from sheetml.stats.row_columns import RecordColumn

# Observed values share the predictions' totals if the squared totals of the residuals are below
# this fraction of the sum of their squares. It allows for rounded proportions.
SHARED_TOTAL_TOLERANCE = 0.01
# The relative change of an observed value that shows whether its residual reads it.
OBSERVED_PERTURBATION = 1e-6
MAX_MASK_DEPTH = 8
# Operations that only scale their operand, and so map 0 to 0.
SCALING_OPS = (ops.multiply, ops.divide, ops.negative, ops.flush_cancellation_to_zero, ops.identity)


class ResidualDifference(NamedTuple):
    """An unweighted residual `node`. The prediction is `observed + sign * node`."""

    observed: Array
    node: Node
    sign: float


class ConstantRows(NamedTuple):
    """Observations whose term reads no variable, and which therefore have no traced residual."""

    record_indices: Index
    terms: Array
    next_residual_indices: Index


def _get_scaled_operands(node: Node) -> tuple[Node, ...]:
    """Get the operands that `node` may scale. IF(flag, x, 0) scales x by a constant 1 or 0."""
    if node.op is ops.select and node.inputs[0].constant is not None:
        branches = node.inputs[1:]
        is_mask = all(branch.constant is None or not branch.constant.any() for branch in branches)
        return branches if is_mask else ()
    if node.op in SCALING_OPS:
        return node.inputs if node.op is ops.multiply else node.inputs[:1]
    return ()


def find_difference(node: Node) -> ResidualDifference | None:
    """Strip the weights from the residual `node`, and find its observed values."""
    while operands := _get_scaled_operands(node):
        traced_operands = [operand for operand in operands if operand.constant is None]
        if len(traced_operands) != 1:
            return None
        node = traced_operands[0]
    candidates = []
    stack = [(node, 1.0)]
    while stack:
        addend, sign = stack.pop()
        if addend.constant is not None and addend.size == node.size and addend.constant.any():
            candidates.append(ResidualDifference(addend.constant, node, -sign))
        elif addend.op in (ops.add, ops.subtract) and addend.origin == node.origin:
            right_sign = -sign if addend.op is ops.subtract else sign
            stack += [(addend.inputs[0], sign), (addend.inputs[1], right_sign)]
    if len(candidates) > 1:
        # As with an offset in the prediction. Only a first operand is then certain to be observed.
        candidates = [c for c in candidates if c.observed is node.inputs[0].constant]
    return candidates[0] if candidates else None


class Residuals:
    """The weighted residuals `node` of a sum of squares. Each array is aligned with `node`."""

    def __init__(self, fitted: FittedLoss) -> None:
        assert fitted.loss_terms.residuals
        self.fitted = fitted
        self.node = fitted.loss_terms.residuals
        self._squares = [square for square, _ in fitted.loss_terms.pieces]

    def _concatenate[T: np.generic](self, arrays: list[NDArray[T]]) -> NDArray[T]:
        """Concatenate one array for each of `_squares`, omitting elements with a weight of 0."""
        pairs = zip(arrays, self.fitted.loss_terms.pieces, strict=True)
        return np.concatenate([array[weights != 0] for array, (_, weights) in pairs])

    @cached_property
    def record_indices(self) -> Index:
        """The record of each residual, or -1."""
        records = self.fitted.term_records
        return self._concatenate(
            [records.get(square, np.full(square.size, -1)) for square in self._squares]
        )

    @property
    def _has_records(self) -> bool:
        return bool(self.record_indices.min() >= 0)

    @cached_property
    def _clipped_records(self) -> Index:
        """`record_indices`, clipped to the records that the data columns cover."""
        filled = self.fitted.filled_records
        return self.record_indices.clip(filled[0], filled[-1])

    @cached_property
    def differences(self) -> list[ResidualDifference]:
        """One for each of `_squares`, or an empty list if any of those is not a difference."""
        differences = []
        for square in self._squares:
            difference = find_difference(square.inputs[0])
            if difference is None or difference.node.size != square.size:
                return []
            differences.append(difference)
        return differences

    @cached_property
    def observed(self) -> Array | None:
        if not self.differences:
            return None
        return self._concatenate([difference.observed for difference in self.differences])

    @cached_property
    def root_weights(self) -> Array | None:
        """The factor between each residual and its prediction minus its observed value."""
        if not self.differences:
            return None
        evaluation = self.fitted.evaluation.with_inputs(self.fitted.x)
        for _, node, sign in self.differences:
            evaluation.values[node] = np.full(node.size, sign)
        return evaluation.evaluate(self.node)

    def compute_predictions(self, evaluation: Evaluation) -> Array:
        return self._concatenate(
            [
                observed + sign * evaluation.evaluate(node)
                for observed, node, sign in self.differences
            ]
        )

    @cached_property
    def fixed_total_labels(self) -> Index | None:
        """Each residual's group, if the predictions always sum to each group's observed total.

        That is the case for the counts of a multinomial, and for market shares.
        """
        fitted, observed = self.fitted, self.observed
        if observed is None or not observed.min() >= 0:
            return None
        predicted = self.compute_predictions(fitted.evaluation)
        errors = observed - predicted
        tolerance = SHARED_TOTAL_TOLERANCE * (errors @ errors)
        if predicted.min() < 0 or errors.sum() ** 2 > len(errors) * tolerance:
            return None
        changes = self.compute_predictions(fitted.perturbed_points[0]) - predicted
        if self._has_records:
            labels = group_by_fixed_total(
                changes, self.record_indices, lambda: fitted.linked_row_labels
            )
        else:
            labels = group_by_fixed_total(changes, np.arange(len(changes)), lambda: None)
        if labels is None or (np.bincount(labels, errors) ** 2).sum() <= tolerance:
            return labels
        # Some predictions cancel by the model's symmetry, and the data share only the grand total.
        return np.zeros_like(labels) if errors.sum() ** 2 <= tolerance else None

    @cached_property
    def is_observation(self) -> Mask:
        """Which residuals are observations.

        One that is always 0 counts if another observed value would change it, as for the row (0, 0)
        of a curve through the origin. A blank row, a row that a flag excludes, and a first forecast
        that is set to the first observed value do not count.
        """
        fitted = self.fitted
        is_zero: Mask = fitted.evaluation.evaluate(self.node) == 0
        if is_zero.any():
            is_zero &= fitted.perturbed_points[0].evaluate(self.node) == 0
        if not is_zero.any():
            return ~is_zero
        masks = [
            _find_masked_elements(square.inputs[0], MAX_MASK_DEPTH) for square in self._squares
        ]
        is_candidate = is_zero & ~self._concatenate(masks)
        if is_candidate.any():
            is_candidate &= self._compute_filled_mask(is_zero)
        if is_candidate.any() and self._constant_columns and self._has_records:
            is_candidate &= self._compute_response_mask(~is_zero)
        return ~is_zero | is_candidate

    def _compute_filled_mask(self, is_zero: Mask) -> Mask:
        """Compute which residuals do not come from the blank rows of a range."""
        tape = self.fitted.tape
        if self._has_records:
            return np.isin(self.record_indices, self.fitted.filled_records)
        if tape.axis and not tape.overlay.markers:
            # One array formula reads the data, through a range that may extend beyond them.
            filled = np.flatnonzero(tape.compute_filled_mask())
            return self._concatenate(
                [np.isin(np.arange(square.size), filled) for square in self._squares]
            )
        return np.arange(len(is_zero)) <= np.flatnonzero(~is_zero).max(initial=-1)

    @cached_property
    def constant_rows(self) -> ConstantRows:
        fitted = self.fitted
        is_incomplete = sum(square.size for square in self._squares) < len(fitted.filled_records)
        if not (fitted.terms and is_incomplete and self._has_records):
            return ConstantRows(np.zeros(0, np.intp), np.zeros(0), np.zeros(0, np.intp))
        terms = fitted.evaluation.evaluate(fitted.terms)
        records = np.setdiff1d(fitted.filled_records, self.record_indices)
        perturbed = self._perturbed_loss
        if perturbed is None or perturbed.terms is None:
            records = records[terms[records] > 0]
        else:
            perturbed_terms = perturbed.evaluation.evaluate(perturbed.terms)
            records = records[perturbed_terms[records] != terms[records]]
        order = np.argsort(self.record_indices, kind="stable")
        positions = np.searchsorted(self.record_indices[order], records).clip(max=len(order) - 1)
        return ConstantRows(records, terms[records], order[positions])

    @cached_property
    def _constant_columns(self) -> list[RecordColumn]:
        """The data columns that contain no formula."""
        columns, graph = self.fitted.row_columns, self.fitted.calculator.graph
        if columns is None:
            return []
        return [column for column in columns.data_columns if not graph.find_blocks_in(column.area)]

    @cached_property
    def _perturbed_loss(self) -> FittedLoss | None:
        """The same loss with perturbed observed values, if a constant column holds those."""
        if self.observed is None:
            return None
        fitted, records = self.fitted, self._clipped_records
        is_nonzero = fitted.evaluation.evaluate(self.node) != 0
        overrides = {}
        for column in self._constant_columns:
            is_match = is_nonzero & (column.get_numbers(records) == self.observed)
            if 2 * len(np.unique(records[is_match])) > len(np.unique(records[is_nonzero])):
                values = fitted.calculator.read(column.area)
                # The steps differ, so that they do not cancel in a difference of two rows.
                steps = np.linspace(1, 2, values.size).reshape(values.shape)
                steps *= OBSERVED_PERTURBATION * np.nanmax(np.abs(values.numbers))
                steps *= values.dense_kinds == Kind.NUMBER
                overrides[column.area] = values.with_numbers(values.numbers + steps)
        return FittedLoss(fitted.calculator, fitted.solution, overrides) if overrides else None

    def _compute_response_mask(self, is_nonzero: Mask) -> Mask:
        """Compute which residuals respond to their observed values, or else which have data."""
        perturbed = self._perturbed_loss
        if perturbed and (node := perturbed.loss_terms.residuals) and node.size == self.node.size:
            responds: Mask = perturbed.evaluation.evaluate(node) != 0
            return responds
        has_data = np.ones(self.node.size, bool)
        for column in self._constant_columns:
            is_blank = column.get_values(self._clipped_records).dense_kinds == Kind.BLANK
            has_data &= ~is_blank | is_blank[is_nonzero].any()
        return has_data

    def assign_to_fits(self, variable_fits: Index, residual_fits: Index) -> Index:
        """Replace each -1 in `residual_fits`, a residual with a zero gradient, by a fit's index.

        `variable_fits` has the independent fit of each variable. A residual belongs to the only
        fit whose variables it reads, else to the fit of the rows with the same key, else to the
        fit of the next residual.
        """
        is_assigned = residual_fits >= 0
        unassigned = np.flatnonzero(~is_assigned & self.is_observation)
        if not unassigned.size:
            return np.maximum(residual_fits, 0)
        fits = residual_fits.copy()
        fits[unassigned] = self._find_fits_by_dependency(variable_fits)[unassigned]
        unassigned = unassigned[fits[unassigned] < 0]
        if unassigned.size and self._has_records:
            fits[unassigned] = self._find_fits_by_key(residual_fits, unassigned)
        assigned, unassigned = np.flatnonzero(is_assigned), np.flatnonzero(fits < 0)
        next_positions = np.searchsorted(assigned, unassigned).clip(max=len(assigned) - 1)
        fits[unassigned] = fits[assigned[next_positions]]
        return fits

    def _find_fits_by_dependency(self, variable_fits: Index) -> Index:
        """Find the only fit whose variables each residual reads, or -1.

        Each bit of its index follows from which half of the variables propagates NaN to it.
        """
        evaluation = self.fitted.evaluation

        def find_dependents(is_source: Mask) -> Mask:
            poisoned = evaluation.with_inputs(np.where(is_source, np.nan, evaluation.x))
            is_nan: Mask = np.isnan(poisoned.evaluate(self.node))
            return is_nan

        fits = np.zeros(self.node.size, np.intp)
        is_unique = np.ones(self.node.size, bool)
        for bit in range(int(variable_fits.max()).bit_length()):
            has_bit = (variable_fits >> bit) % 2 == 1
            reads_set, reads_clear = find_dependents(has_bit), find_dependents(~has_bit)
            fits[reads_set] += 2**bit
            is_unique &= reads_set != reads_clear
        return np.where(is_unique, fits, -1)

    def _find_fits_by_key(self, residual_fits: Index, unassigned: Index) -> Index:
        """Find the fit of each `unassigned` residual from its row's key, or -1.

        The key is the most frequent of the row's data values that occur in only one fit.
        """
        columns = self.fitted.row_columns
        assigned = np.flatnonzero(residual_fits >= 0)
        fits = np.full(len(unassigned), -1)
        best_counts = np.zeros(len(unassigned), np.intp)
        for column in columns.data_columns if columns else ():
            keys = np.array(list(map(str, column.get_values(self._clipped_records).to_scalars())))
            codes = np.unique(keys, return_inverse=True)[1]
            assigned_codes, unassigned_codes = codes[assigned], codes[unassigned]
            key_counts = np.bincount(assigned_codes, minlength=codes.max() + 1)
            key_fits = np.zeros(len(key_counts), np.intp)
            key_fits[assigned_codes] = residual_fits[assigned]
            is_shared = key_fits[assigned_codes] != residual_fits[assigned]
            key_counts[assigned_codes[is_shared]] = 0
            counts = key_counts[unassigned_codes]
            fits = np.where(counts > best_counts, key_fits[unassigned_codes], fits)
            best_counts = np.maximum(best_counts, counts)
        return fits


def _find_masked_elements(node: Node, max_depth: int) -> Mask:
    """Find the elements that a constant factor of 0, or a constant condition, makes 0."""
    if node.constant is not None:
        is_zero: Mask = node.constant == 0
        return is_zero
    op = node.op
    is_masked = np.zeros(node.size, bool)
    is_selection = op is ops.select and node.inputs[0].constant is not None
    propagates_zeros = is_selection or op in SCALING_OPS or isinstance(op, Gather | Concatenate)
    if not (max_depth and propagates_zeros):
        return is_masked
    masks = [_find_masked_elements(source, max_depth - 1) for source in node.inputs]
    if isinstance(op, Gather | Concatenate):
        return op.evaluate(*(mask.astype(float) for mask in masks)) != 0
    if is_selection:
        return is_masked | np.where(masks[0], masks[2], masks[1])
    is_masked |= masks[0]
    if op is ops.multiply:
        is_masked |= masks[1]
    return is_masked
