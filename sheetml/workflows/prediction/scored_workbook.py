"""Write scored rows as a workbook with live formulas, and without the training rows."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from sheetml.audit.provenance.generated_sheets import choose_unused_sheet_name
from sheetml.data import DataTable, restore_verbatim
from sheetml.errors import SheetmlError
from sheetml.files.atomic import restrict_writes
from sheetml.grid import Values
from sheetml.modeling.model_extraction import reduce_to_estimates
from sheetml.modeling.roles import Roles
from sheetml.prediction.live_sheet import lay_out_sheet, lay_out_standalone
from sheetml.prediction.scored_rows import ScoredRows, score_inputs
from sheetml.prediction.scoring import find_mismatches
from sheetml.prediction.templates import build_template_model
from sheetml.reports.sheets.predictions_sheet import build_frozen_sheet, build_predictions_sheet
from sheetml.workflows.book import Book
from sheetml.xlsx.writer import save_new_workbook

SHEET_NAME = "Predictions"
# A kernel model without its negligible support vectors agrees with the full one to this.
_EXTRACTION_TOLERANCE = 1e-6


def write_scored_workbook(book: Book, scores: ScoredRows, table: DataTable, path: Path) -> None:
    """Write `scores`, which are those of `table`, and set `book.save_warnings`."""
    input_names = {
        name for column, name in scores.inputs.source_names.items() if column in scores.values
    }
    data_columns = {
        name: values
        for name, values in restore_verbatim(table, as_text=False).columns.items()
        if name not in input_names
    }
    date_headers = table.date_columns | {
        scores.headers[column]
        for column, name in scores.inputs.source_names.items()
        if name in table.date_columns and column in scores.values
    }
    write = _write_template if Roles.from_workbook(book.workbook) else _write_standalone
    book.save_warnings = write(book, scores, data_columns, date_headers, path)


def _write_standalone(
    book: Book,
    scores: ScoredRows,
    data_columns: Mapping[str, Values],
    date_headers: frozenset[str],
    path: Path,
) -> tuple[str, ...]:
    """Write a new workbook, as any part of a hand-built one may hold the training rows."""
    live_sheet, frozen_ranges, static_headers = lay_out_standalone(scores, SHEET_NAME, data_columns)
    sheet = build_predictions_sheet(live_sheet, date_headers)
    frozen_sheet = build_frozen_sheet(frozen_ranges, book.document.path.name)
    with restrict_writes(book.permissions):
        save_new_workbook(path, sheet, other_sheets=[frozen_sheet], date1904=book.workbook.date1904)
    if not static_headers:
        return ()
    return (
        f"{path.name} has values in place of the formulas of {', '.join(static_headers)}, which "
        "read cells that it must not hold, such as the training rows or hidden cells.",
    )


def _write_template(
    original: Book,
    scores: ScoredRows,
    data_columns: Mapping[str, Values],
    date_headers: frozenset[str],
    path: Path,
) -> tuple[str, ...]:
    """Write the template reduced to its estimates, so that it can score further rows."""
    book = original.copy()
    reduce_to_estimates(Roles(book.workbook), book.calculator)
    book.rebuild_calculator()
    book.added_sheets, book.has_new_rows = [], True
    book.calculate()
    reduced = _score_with_reduced_model(book, scores)
    # The reduced template has only the formulas that the results need.
    value_columns = {
        scores.headers[column]: values
        for column, values in scores.values.items()
        if column not in scores.model.required_columns
    }
    value_columns |= scores.get_interval_columns()
    sheet_name = choose_unused_sheet_name(SHEET_NAME, book.sheets)
    live_sheet = lay_out_sheet(reduced, sheet_name, data_columns, value_columns)
    book.write(path, [build_predictions_sheet(live_sheet, date_headers)])
    return book.save_warnings


def _score_with_reduced_model(book: Book, scores: ScoredRows) -> ScoredRows:
    """Score the same inputs with the reduced template in `book`, and check the results."""
    model = build_template_model(Roles(book.workbook), book.calculator, include_optional=False)
    original, inputs = scores.model, scores.inputs
    columns = dict(zip(original.required_inputs, model.required_inputs, strict=True))
    headers = {new: original.headers[old] for old, new in columns.items()}
    model = replace(model, headers={**model.headers, **headers})
    inputs = replace(
        inputs,
        values={new: inputs.values[old] for old, new in columns.items()},
        invalid_masks={new: inputs.invalid_masks[old] for old, new in columns.items()},
        source_names={},
        exclusions=deepcopy(inputs.exclusions),
    )
    reduced = score_inputs(model, inputs)
    for old, new in zip(original.outcome.results, model.outcome.results, strict=True):
        if find_mismatches(reduced.values[new], scores.values[old], _EXTRACTION_TOLERANCE).any():
            raise SheetmlError(
                f"The formulas behind {old.first_cell} read the training rows, which a scored "
                "workbook does not hold.",
                "Calculate what they take from those rows in cells outside them, or write a .csv "
                "file.",
            )
    prediction_column = columns.get(scores.prediction_column, model.outcome.prediction)
    return replace(reduced, prediction_column=prediction_column)
