"""The audit columns of each data row: its id, objective term, prediction and influence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.audit.cell_references import get_record_area
from sheetml.audit.provenance.sheet_labels import (
    DFBETA_HEADER_PREFIX,
    INFLUENCE_HEADER,
    IS_CORRECT_HEADER,
    IS_TRAINING_HEADER,
    OBSERVED_HEADER,
    PREDICTED_HEADER,
    PROBABILITY_HEADER,
    RESIDUAL_HEADER,
    SHARE_HEADER,
    SOURCE_COLUMN_HEADER,
    SOURCE_ROW_HEADER,
    TERM_HEADER,
)
from sheetml.grid import Area, Cell, Kind, Scalar, Values, Workbook, format_column
from sheetml.layout import find_header, find_id_column
from sheetml.layout.data_columns import is_range_hidden
from sheetml.layout.hidden_cells import find_hidden_records
from sheetml.reports.visibility import HiddenOutcomes
from sheetml.stats import (
    BinaryPredictions,
    MulticlassPredictions,
    Predictions,
    RegressionPredictions,
    Statistics,
)
from sheetml.stats.row_terms import RowTerms

# How closely the displayed terms must be proportional to the terms of the objective.
_PROPORTIONALITY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class RowAudit:
    """The records that have a term in the objective. They are columns if the data are horizontal.

    `record_indices` selects them from `row_terms`, whose cells have `header`. `ids` and
    `is_hidden` have one entry for each of them.
    """

    row_terms: RowTerms
    header: str
    record_indices: Index
    id_header: str
    ids: Values | None
    id_area: Area | None
    # The columns that would show the values of hidden cells, or allow them to be derived.
    omitted_headers: frozenset[str]
    # The records that the user or a filter has hidden.
    is_hidden: Mask

    @classmethod
    def from_terms(
        cls,
        workbook: Workbook,
        visible_workbook: Workbook,
        row_terms: RowTerms | None,
        hidden_outcomes: HiddenOutcomes,
    ) -> RowAudit | None:
        """Return None if no record has a term. `visible_workbook` lacks the hidden texts."""
        if row_terms is None:
            return None
        record_indices = np.flatnonzero(~np.isnan(row_terms.terms))
        if not record_indices.size:
            return None
        area, is_horizontal = row_terms.cells, row_terms.is_horizontal
        first_position = area.get_span(is_horizontal)[0] + int(record_indices[0])
        first_record = get_record_area(area, is_horizontal, first_position)
        id_header, ids, id_area = "", None, None
        if match := find_id_column(workbook, area, record_indices, is_horizontal):
            id_column, ids = match
            id_area = id_column.area
            id_header = find_header(visible_workbook, id_area, is_horizontal)
        # A hidden sheet removes columns from the Audit sheet, and does not hide its rows.
        is_hidden = find_hidden_records(workbook, area, is_horizontal)[record_indices]
        is_hidden &= not workbook.sheets[area.sheet].is_hidden
        return cls(
            row_terms,
            find_header(visible_workbook, first_record, is_horizontal),
            record_indices,
            id_header or "Id",
            ids,
            id_area,
            _find_omitted_headers(workbook, row_terms, record_indices, hidden_outcomes),
            is_hidden,
        )

    def get_positions(self, record_indices: Index) -> Values:
        """Return the row numbers of records, or their column letters if the data are horizontal."""
        is_horizontal = self.row_terms.is_horizontal
        positions = record_indices + self.row_terms.cells.get_span(is_horizontal)[0]
        if is_horizontal:
            return Values.from_scalars(map(format_column, positions.tolist()))
        return Values(positions.astype(float))

    def identify_record(self, record_index: int) -> tuple[Scalar, Scalar]:
        """Return a record's row number or column letters, and its id unless it is hidden."""
        position = self.get_positions(np.array([record_index])).item()
        index = int(np.searchsorted(self.record_indices, record_index))
        record_id = self.ids[index:].item() if self.ids and not self.is_hidden[index] else None
        return int(position) if isinstance(position, float) else position, record_id

    def build_columns(
        self, statistics: Statistics | None, get_label: Callable[[Cell], str]
    ) -> dict[str, Values]:
        """Build the audit columns by header. `get_label` names a coefficient's cell."""
        terms = self.row_terms.terms[self.record_indices]
        source_header = SOURCE_COLUMN_HEADER if self.row_terms.is_horizontal else SOURCE_ROW_HEADER
        columns = {
            source_header: self.get_positions(self.record_indices),
            TERM_HEADER: Values(terms),
            SHARE_HEADER: Values(np.abs(terms) / (np.abs(terms).sum() or 1)),
        }
        if statistics:
            columns.update(self._build_prediction_columns(statistics))
            columns.update(self._build_influence_columns(statistics, get_label))
        for header in self.omitted_headers:
            columns.pop(header, None)
        if self.ids is None:
            return columns
        id_header = f"{self.id_header} (id)" if self.id_header in columns else self.id_header
        return {id_header: self.ids, **columns}

    def _build_prediction_columns(self, statistics: Statistics) -> Iterator[tuple[str, Values]]:
        if statistics.pairing is None or not (train := statistics.pairing.train):
            return
        test = statistics.pairing.test
        predictions = train.concatenate([test]) if test else train
        predicted_records = predictions.record_indices
        if predicted_records.max() < 0:
            return
        # Invert the mapping, to the index of each record's prediction, or -1 if it has none.
        record_count = len(self.row_terms.terms)
        in_range = np.flatnonzero((predicted_records >= 0) & (predicted_records < record_count))
        indices = np.full(record_count, -1)
        indices[predicted_records[in_range]] = in_range
        indices = indices[self.record_indices]
        for header, values in _build_outcome_columns(predictions).items():
            yield header, _gather_or_blank(values, indices)
        if test:
            is_training = np.arange(len(predicted_records)) < len(train.record_indices)
            yield IS_TRAINING_HEADER, _gather_or_blank(_to_indicators(is_training), indices)

    def _build_influence_columns(
        self, statistics: Statistics, get_label: Callable[[Cell], str]
    ) -> Iterator[tuple[str, Values]]:
        """Yield Cook's distance, and the DFBETA of each coefficient."""
        influence = statistics.influence
        if not influence:
            return
        yield INFLUENCE_HEADER, Values(influence.cooks_distances[self.record_indices])
        if influence.coefficient_changes is not None:
            for index, estimate in enumerate(statistics.estimates):
                cell = estimate.cell
                header = f"{DFBETA_HEADER_PREFIX}{cell.address} {get_label(cell)}".strip()
                yield header, Values(influence.coefficient_changes[self.record_indices, index])


def _find_omitted_headers(
    workbook: Workbook, row_terms: RowTerms, record_indices: Index, hidden_outcomes: HiddenOutcomes
) -> frozenset[str]:
    headers = set()
    if any(hidden_outcomes):
        headers |= {RESIDUAL_HEADER, IS_CORRECT_HEADER}
    if hidden_outcomes.observed:
        headers.add(OBSERVED_HEADER)
        if not _are_terms_visible(workbook, row_terms, record_indices):
            headers |= {TERM_HEADER, SHARE_HEADER}
    if hidden_outcomes.predicted:
        headers |= {PREDICTED_HEADER, PROBABILITY_HEADER}
    return frozenset(headers)


def _are_terms_visible(workbook: Workbook, row_terms: RowTerms, record_indices: Index) -> bool:
    """Return whether visible cells hold the terms. A function such as SUMXMY2 puts them in none."""
    if is_range_hidden(workbook, row_terms.cells) or row_terms.cells.size != row_terms.terms.size:
        return False
    cell_magnitudes = np.abs(workbook.read(row_terms.cells).numbers.ravel()[record_indices])
    term_magnitudes = np.abs(row_terms.terms[record_indices])
    # The objective may scale its terms, as a mean does, so only their proportions are compared.
    return np.allclose(
        term_magnitudes * cell_magnitudes.sum(),
        cell_magnitudes * term_magnitudes.sum(),
        rtol=_PROPORTIONALITY_TOLERANCE,
        atol=0,
    )


def _build_outcome_columns(predictions: Predictions) -> dict[str, Values]:
    if isinstance(predictions, RegressionPredictions):
        return {
            OBSERVED_HEADER: Values(predictions.observed),
            PREDICTED_HEADER: Values(predictions.predicted),
            RESIDUAL_HEADER: Values(predictions.observed - predictions.predicted),
        }
    assert isinstance(predictions, BinaryPredictions | MulticlassPredictions)
    labels = Values.from_scalars(predictions.labels)
    observed_classes, predicted_classes = (
        predictions.observed.astype(np.intp),
        predictions.predicted,
    )
    columns = {OBSERVED_HEADER: labels[observed_classes]}
    if isinstance(predictions, BinaryPredictions):
        columns[PROBABILITY_HEADER] = Values(predictions.predicted)
        predicted_classes = (predictions.predicted >= predictions.threshold).astype(np.intp)
    columns[PREDICTED_HEADER] = labels[predicted_classes]
    columns[IS_CORRECT_HEADER] = _to_indicators(observed_classes == predicted_classes)
    return columns


def _to_indicators(mask: Mask) -> Values:
    """Convert `mask` to 1 and 0, which SUM counts, unlike TRUE and FALSE."""
    return Values(mask.astype(float))


def _gather_or_blank(values: Values, indices: Index) -> Values:
    """Return `values[indices]`, with a blank for each negative index."""
    gathered = values[indices]
    if indices.min() >= 0:
        return gathered
    kinds = np.where(indices < 0, np.uint8(Kind.BLANK), gathered.dense_kinds)
    return Values(gathered.numbers, kinds, gathered.texts)
