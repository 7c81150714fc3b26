"""Detect a model's data from its formulas: the rows that it aggregates, and their columns.

Rows and columns are those of the data, as in `aligned_columns`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.functions import Range
from sheetml.grid import Area, Kind
from sheetml.layout.aligned_columns import AlignedColumn, AlignedColumns, compute_reference_strides
from sheetml.layout.data_columns import find_header
from sheetml.layout.data_range import DataRange
from sheetml.layout.model_inputs import ModelInputs, count_leading_true

_DATA_RANGE_HINT = "Name the cells that hold the data, as in --data-range A5:F120."


class _AggregatedRange(NamedTuple):
    """A range that a formula takes as a whole, as SUM does."""

    area: Area
    is_horizontal: bool


def find_data_range(
    calculator: Calculator,
    outputs: Sequence[Area],
    variables: Sequence[Area],
    requested_area: Area | None = None,
) -> DataRange:
    """Find the data that `outputs` depend on, or those in `requested_area`.

    `requested_area` may include the headers. The cells of `variables` are never data.
    """
    calculator.calculate(outputs)
    model = ModelInputs(calculator, outputs, variables)
    if requested_area is None:
        return _detect_data_range(model)
    return _resolve_requested_area(model, requested_area)


def _detect_data_range(model: ModelInputs) -> DataRange:
    """Grow a table from each aggregated range. Exactly one of them must hold the data."""
    aggregated_ranges = _find_aggregated_ranges(model)
    tables: list[AlignedColumns] = []
    for area, is_horizontal in aggregated_ranges:
        if any(table.intersects(area) for table in tables):
            continue
        candidate = AlignedColumns(model.calculator, area, is_horizontal)
        candidate.extend_through_blocks(model.precedent_blocks)
        if not model.find_input_columns(candidate):
            continue
        if not tables or not _is_auxiliary(model, area, candidate, main_table=tables[0]):
            tables.append(candidate)
    if not tables:
        if aggregated_ranges:
            # This raises a more specific error if the range's formulas are not a fill.
            model.find_irregular_cells(*aggregated_ranges[0])
        raise SheetmlError("No formula of this model totals rows of constants.", _DATA_RANGE_HINT)
    if len(tables) > 1:
        first_area, second_area = (model.build_data_range(table).area for table in tables[:2])
        raise SheetmlError(
            f"This model has data in both {first_area} and {second_area}.",
            "Choose one with --data-range.",
        )
    (table,) = tables
    _adjust_row_span(model, table)
    table.extend_through_blocks(model.graph.blocks)
    _add_adjacent_columns(model, table)
    return model.build_data_range(table)


def _resolve_requested_area(model: ModelInputs, requested_area: Area) -> DataRange:
    area = _clip_to_used(model, requested_area)
    is_horizontal = _detect_horizontal(model, area)
    first_row, last_row = area.get_span(is_horizontal)
    if first_row < last_row and _starts_with_headers(model, area, is_horizontal):
        area = area.with_span(is_horizontal, first_row + 1, last_row)
    table = AlignedColumns(model.calculator, area, is_horizontal)
    if not model.find_input_columns(table):
        raise SheetmlError(f"{area} holds no typed values.", _DATA_RANGE_HINT)
    table.extend_through_blocks(model.graph.blocks)
    data_range = model.build_data_range(table)
    if model.outputs and not data_range.used_columns:
        raise SheetmlError(f"The model does not read {area}.", _DATA_RANGE_HINT)
    return data_range


def _clip_to_used(model: ModelInputs, area: Area) -> Area:
    return Range.from_area(model.calculator.store, area).clip_to_used().bounds


def _find_aggregated_ranges(model: ModelInputs) -> list[_AggregatedRange]:
    """Return the ranges that are aggregated between the variables and the outputs, longest first.

    If any of them depends on the variables, the others are omitted.
    """
    depends_on_variables: dict[_AggregatedRange, bool] = {}
    for block, block_slice in model.precedents_by_slice:
        if block not in model.dependent_blocks:
            continue
        for area in block.find_referenced_areas(model.workbook, block_slice.first_cell.area):
            data_area = _trim_to_data(model, area) if area.size > 1 else None
            if data_area is None:
                continue
            is_row_block = block.area.shape[0] == 1
            references = compute_reference_strides(model.calculator, block, is_row_block)
            is_relative = any(item.area == area and any(item.strides) for item in references)
            # A relative range in a long fill is a moving window, or the features of one row.
            if is_relative and block_slice.size > max(1, max(data_area.shape) // 4):
                continue
            row_count, column_count = data_area.shape
            candidate = _AggregatedRange(data_area, is_horizontal=row_count < column_count)
            blocks = model.graph.find_blocks_in(data_area)
            depends_on_variables[candidate] = not model.dependent_blocks.isdisjoint(blocks)
    dependent_ranges = [item for item, is_dependent in depends_on_variables.items() if is_dependent]
    return sorted(
        dependent_ranges or depends_on_variables, key=lambda item: (-max(item.area.shape), item)
    )


def _trim_to_data(model: ModelInputs, area: Area) -> Area | None:
    """Trim the headers and blanks at the ends of `area`. Returns None for fewer than two rows."""
    area = _clip_to_used(model, area)
    is_horizontal = area.shape[0] < area.shape[1]
    is_data = model.workbook.read(area).dense_kinds == Kind.NUMBER
    for block in model.graph.find_blocks_in(area):
        if intersection := block.area.intersect(area):
            # A SUMIF may lie in the range that it aggregates, and is then not a data row.
            is_total = block.area.shape[is_horizontal] <= 1 and block.is_self_referential
            is_data[intersection.get_slices_in(area)] = not is_total
    first_row, _ = area.get_span(is_horizontal)
    rows = np.flatnonzero(is_data.any(axis=0 if is_horizontal else 1)) + first_row
    return area.with_span(is_horizontal, int(rows[0]), int(rows[-1])) if len(rows) > 1 else None


def _is_auxiliary(
    model: ModelInputs, area: Area, table: AlignedColumns, main_table: AlignedColumns
) -> bool:
    """Return whether `table`, grown from `area`, is a penalty, a lookup table or a summary."""
    precedents = model.graph.find_precedents([area])
    return (
        any(map(table.intersects, model.variables))
        or model.dependent_blocks.isdisjoint(precedents)
        or any(main_table.intersects(block.area) for block in precedents)
    )


def _adjust_row_span(model: ModelInputs, table: AlignedColumns) -> None:
    """Exclude the empty rows at the ends of `table`, and include earlier rows that lags read."""
    input_columns = model.find_input_columns(table)
    kinds = np.array([model.get_constant_kinds(table.get_area(column)) for column in input_columns])
    filled_rows = np.flatnonzero((kinds != Kind.BLANK).any(axis=0)) + table.first_row
    table.first_row, table.last_row = int(filled_rows[0]), int(filled_rows[-1])
    lag_row_count = 0
    for area in map(table.get_area, input_columns):
        first_row, _ = area.get_span(table.is_horizontal)
        if first_row == 1:
            continue
        preceding_area = area.with_span(table.is_horizontal, 1, first_row - 1)
        is_read = np.zeros(preceding_area.shape, bool)
        for intersection in filter(None, map(preceding_area.intersect, model.precedent_areas)):
            is_read[intersection.get_slices_in(preceding_area)] = True
        is_lag_input = is_read.ravel() & (model.get_constant_kinds(preceding_area) == Kind.NUMBER)
        lag_row_count = max(lag_row_count, count_leading_true(is_lag_input[::-1]))
    table.first_row -= lag_row_count


def _add_adjacent_columns(model: ModelInputs, table: AlignedColumns) -> None:
    """Flood-fill `table` with adjacent columns that the model does not read, such as names."""
    stack = list(table.columns)
    while stack:
        column = stack.pop()
        for index in (column.column_index - 1, column.column_index + 1):
            neighbor = column._replace(column_index=index)
            if index and neighbor not in table.columns and _is_data_column(model, table, neighbor):
                table.columns[neighbor] = None
                stack.append(neighbor)
                table.extend_through_blocks(model.graph.find_blocks_in(table.get_area(neighbor)))


def _is_data_column(model: ModelInputs, table: AlignedColumns, column: AlignedColumn) -> bool:
    """Return whether `column`, which is adjacent to `table`, has a cell for each of its rows."""
    area, is_horizontal = table.get_area(column), table.is_horizontal
    if any(map(area.intersect, [*model.variables, *model.outputs])):
        return False
    excel_tables = model.workbook.tables.values()
    if any(excel_table.area.intersect(area) == area for excel_table in excel_tables):
        return True
    blocks = model.graph.find_blocks_in(area)
    if not model.is_input(area):
        has_long_fill = any(2 * block.area.shape[is_horizontal] > area.size for block in blocks)
        return has_long_fill and model.precedent_blocks.isdisjoint(blocks)
    # Cells that the model reads individually are settings.
    intersections = filter(None, map(area.intersect, model.precedent_areas))
    if blocks or any(2 * intersection.size <= area.size for intersection in intersections):
        return False
    # Labels beside the coefficients end early, so a data column must reach the last quarter.
    is_filled = model.get_constant_kinds(area) != Kind.BLANK
    if is_filled[len(is_filled) * 3 // 4 :].any() and 2 * is_filled.sum() > len(is_filled):
        return True
    # A column with many missing values must have a header, and lie between other columns.
    first_row, last_row = area.get_span(is_horizontal)
    area_with_header = area.with_span(is_horizontal, max(1, first_row - 1), last_row)
    has_header = model.get_constant_kinds(area_with_header)[0] == Kind.TEXT
    return bool(has_header and _is_interior_column(table, column))


def _is_interior_column(table: AlignedColumns, column: AlignedColumn) -> bool:
    indices = [
        index
        for sheet, offset, index in table.columns
        if (sheet, offset) == (column.sheet, column.offset)
    ]
    return min(indices) < column.column_index < max(indices)


def _detect_horizontal(model: ModelInputs, area: Area) -> bool:
    """Decide by the longest fill that reads `area` row by row or, without one, by its shape."""
    max_fill_lengths = {False: 0, True: 0}
    for block in model.graph.blocks:
        if not any(map(area.intersect, block.precedents)):
            continue
        for is_horizontal, max_length in max_fill_lengths.items():
            references = compute_reference_strides(model.calculator, block, is_horizontal)
            if any(any(reference.strides) for reference in references):
                max_fill_lengths[is_horizontal] = max(max_length, block.area.shape[is_horizontal])
    vertical_length, horizontal_length = max_fill_lengths.values()
    if vertical_length or horizontal_length:
        return vertical_length < horizontal_length
    return area.shape[0] < area.shape[1]


def _starts_with_headers(model: ModelInputs, area: Area, is_horizontal: bool) -> bool:
    """Return whether the first row of `area` is text, with no header above or a number below."""
    first_row, _ = area.get_span(is_horizontal)
    first_kinds, second_kinds = (
        model.workbook.read(area.with_span(is_horizontal, row, row)).dense_kinds
        for row in (first_row, first_row + 1)
    )
    is_text = first_kinds == Kind.TEXT
    if not is_text.any() or not (is_text | (first_kinds == Kind.BLANK)).all():
        return False
    has_outer_header = bool(find_header(model.workbook, area, is_horizontal))
    return not has_outer_header or bool((is_text & (second_kinds == Kind.NUMBER)).any())
