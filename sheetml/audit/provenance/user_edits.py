"""Detect a user's edits in the part of a Fit or Audit sheet that a refit rewrites."""

from collections.abc import Iterator

import numpy as np

from sheetml.array_types import Array
from sheetml.audit.cell_references import compute_coverage_mask
from sheetml.audit.provenance.record_format import (
    CELL_HEADER,
    CONSTRAINTS_TITLE,
    FINAL_HEADER,
    FINAL_OBJECTIVE_LABEL,
    INTERVAL_LOWER_SUFFIX,
    INTERVAL_UPPER_SUFFIX,
    LIMIT_HEADER,
    RESULT_TITLE,
    SLACK_HEADER,
    STANDARD_ERROR_HEADER,
    STANDARD_ERRORS_TITLE,
    VALUE_HEADER,
    VARIABLES_TITLE,
)
from sheetml.audit.provenance.sheet_index import SheetIndex, SheetTable
from sheetml.audit.provenance.sheet_labels import (
    HISTORY_TITLE,
    IS_CORRECT_HEADER,
    LIVE_CHECK_TEXT,
    OBSERVED_HEADER,
    PREDICTED_HEADER,
    RESIDUAL_HEADER,
    SHARE_HEADER,
    SOURCE_ROW_HEADER,
    TERM_HEADER,
    TERM_SUM_LABEL,
    SheetRole,
)
from sheetml.engine import parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Workbook

# Relative tolerances. Estimates are rounded to 6 digits, and test statistics to 4.
_UNROUNDED_TOLERANCE = 1e-12
_ESTIMATE_TOLERANCE = 2e-5
_TEST_STATISTIC_TOLERANCE = 2e-3
# The headers of the test statistic in sheets without a number checksum.
_TEST_STATISTIC_HEADERS = ("t", "z")


def is_edited(index: SheetIndex, workbook: Workbook) -> bool:
    """Return whether the generated rows of a sheet differ from what sheetml wrote."""
    generated, last_row = index.generated, index.last_generated_row
    has_user_formula = any(
        formula.area.top <= last_row and LIVE_CHECK_TEXT not in formula.text
        for formula in index.sheet.formulas
    )
    if generated.is_signature_edited or has_user_formula:
        return True
    if not generated.signature.matches(generated.compute_signature(last_row)):
        return True
    if generated.signature.number_checksum is not None:
        return False
    # Version 0.2.0 wrote no checksum of the numbers, but most of them follow from others.
    if generated.role == SheetRole.FIT:
        invariants = _check_fit_invariants(index, workbook)
    else:
        invariants = _check_audit_invariants(index)
    return _has_unsaved_changes(index) or not all(invariants)


def _has_unsaved_changes(index: SheetIndex) -> bool:
    sheet = index.sheet
    area = Area(sheet.name, 1, 1, index.last_generated_row, sheet.cells.last_column)
    is_changed = sheet.cells.read(area).find_differences(sheet.saved_cells.read(area))
    has_formula = compute_coverage_mask(area, (formula.area for formula in sheet.formulas))
    return bool((is_changed & ~has_formula).any())


def _read_numeric_columns(index: SheetIndex, table: SheetTable | None) -> dict[str, Array]:
    """Read the columns of `table` by header, with NaN for a cell that holds no number."""
    if table is None:
        return {}
    columns = {}
    for header, area in table.columns.items():
        values = index.read(area)[:, 0]
        columns[header] = np.where(values.dense_kinds == Kind.NUMBER, values.numbers, np.nan)
    return columns


def _is_close(
    actual: Array | float, expected: Array | float, tolerance: float, scale: Array | float = 0
) -> bool:
    """Compare wherever `expected` is finite, to `tolerance` relative to it and to `scale`."""
    is_close = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * np.abs(scale))
    return bool((is_close | ~np.isfinite(expected)).all())


def _check_audit_invariants(index: SheetIndex) -> Iterator[bool]:
    """Yield whether each relation between the numbers of an Audit sheet holds."""
    columns = _read_numeric_columns(index, index.find_audit_table())
    if TERM_HEADER not in columns or SHARE_HEADER not in columns:
        return
    terms, recorded_sum = columns[TERM_HEADER], index.read_fact(TERM_SUM_LABEL)
    magnitudes = np.abs(terms)
    yield isinstance(recorded_sum, float) and _is_close(
        terms.sum(), recorded_sum, _UNROUNDED_TOLERANCE, magnitudes.sum()
    )
    shares = magnitudes / (magnitudes.sum() or 1)
    yield _is_close(columns[SHARE_HEADER], shares, _UNROUNDED_TOLERANCE)
    if SOURCE_ROW_HEADER in columns:
        rows = columns[SOURCE_ROW_HEADER]
        yield bool((rows % 1 == 0).all()) and np.unique(rows).size == rows.size
    if {OBSERVED_HEADER, PREDICTED_HEADER} <= columns.keys():
        observed, predicted = columns[OBSERVED_HEADER], columns[PREDICTED_HEADER]
        residuals = observed - predicted
        if RESIDUAL_HEADER in columns:
            scale = np.nan_to_num(np.abs(observed) + np.abs(predicted))
            yield _is_close(columns[RESIDUAL_HEADER], residuals, _UNROUNDED_TOLERANCE, scale)
        if IS_CORRECT_HEADER in columns:
            # Unlike a comparison, this is NaN for classes that are text.
            is_correct = 1 - np.abs(np.sign(residuals))
            yield _is_close(columns[IS_CORRECT_HEADER], is_correct, _UNROUNDED_TOLERANCE)


def _check_fit_invariants(index: SheetIndex, workbook: Workbook) -> Iterator[bool]:
    """Yield whether each relation between the numbers of a Fit sheet and the model holds."""
    objective = index.read_fact(FINAL_OBJECTIVE_LABEL, RESULT_TITLE)
    if objective is not None and (history_row := index.find_heading(HISTORY_TITLE)):
        has_live_check = any(formula.area.top < history_row for formula in index.sheet.formulas)
        yield has_live_check
        # The latest fit follows the heading and the headers.
        yield objective in index.read_row(history_row + 2)
    variables_table = index.find_table(VARIABLES_TITLE)
    variables = _read_numeric_columns(index, variables_table)
    estimates = _read_numeric_columns(index, index.find_table(STANDARD_ERRORS_TITLE))
    if not variables_table or not {CELL_HEADER, FINAL_HEADER} <= variables.keys():
        return
    final_values = variables[FINAL_HEADER]
    if VALUE_HEADER in estimates and estimates[VALUE_HEADER].size == final_values.size:
        yield _is_close(estimates[VALUE_HEADER], final_values, _ESTIMATE_TOLERANCE)
    if _was_saved_at_fitted_objective(index):
        saved_values = _read_saved_variables(index, workbook, variables_table.columns[CELL_HEADER])
        if saved_values is not None:
            yield _is_close(final_values, saved_values, _UNROUNDED_TOLERANCE)
    if {VALUE_HEADER, STANDARD_ERROR_HEADER} <= estimates.keys():
        yield from _check_estimate_invariants(estimates)
    constraints = _read_numeric_columns(index, index.find_table(CONSTRAINTS_TITLE))
    if {VALUE_HEADER, LIMIT_HEADER, SLACK_HEADER} <= constraints.keys():
        distances = np.abs(constraints[VALUE_HEADER] - constraints[LIMIT_HEADER])
        scale = 1 + np.abs(np.nan_to_num(constraints[LIMIT_HEADER]))
        yield _is_close(np.abs(constraints[SLACK_HEADER]), distances, _ESTIMATE_TOLERANCE, scale)


def _was_saved_at_fitted_objective(index: SheetIndex) -> bool:
    """Return whether the live check is true in the file, which then has the fitted values."""
    sheet = index.sheet
    if not sheet.formulas:
        return False
    return sheet.saved_cells.read(sheet.formulas[0].area).item() == LIVE_CHECK_TEXT


def _read_saved_variables(
    index: SheetIndex, workbook: Workbook, address_column: Area
) -> Array | None:
    """Read the file's values of the cells in `address_column`, or None if one no longer exists."""
    addresses = index.read(address_column).to_scalars()
    try:
        areas = [parse_areas(workbook, str(address), index.sheet.name)[0] for address in addresses]
    except SheetmlError:
        return None
    return np.array(
        [workbook.sheets[area.sheet].saved_cells.read_number(area.top, area.left) for area in areas]
    )


def _check_estimate_invariants(estimates: dict[str, Array]) -> Iterator[bool]:
    """Yield whether each test statistic and confidence interval agrees with its estimate."""
    values, standard_errors = estimates[VALUE_HEADER], estimates[STANDARD_ERROR_HEADER]
    for header, column in estimates.items():
        if header in _TEST_STATISTIC_HEADERS:
            expected = np.where(np.isfinite(column), values, np.nan)
            yield _is_close(column * standard_errors, expected, _TEST_STATISTIC_TOLERANCE)
        elif header.endswith(INTERVAL_LOWER_SUFFIX):
            upper_header = header.removesuffix(INTERVAL_LOWER_SUFFIX) + INTERVAL_UPPER_SUFFIX
            if upper_header in estimates:
                lower, upper = column, estimates[upper_header]
                widths = np.nan_to_num(upper - lower)
                yield _is_close(values, (lower + upper) / 2, _ESTIMATE_TOLERANCE, widths)
