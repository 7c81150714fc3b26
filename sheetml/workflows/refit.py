"""Repeat the fit that a Fit sheet records, for `verify` and `report`."""

from typing import Any

from sheetml.audit.provenance.record_reader import RecordedFit
from sheetml.errors import SheetmlError
from sheetml.optimize import SolveOptions
from sheetml.parallel import propagate_interrupts
from sheetml.stats import StatisticsOptions
from sheetml.workflows.book import Book
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit import run_fit
from sheetml.workflows.fit_options import FitOptions, OptionGroup, list_keyword_names
from sheetml.workflows.forecast_options import ForecastOptions

# The value that `choose` selected is in its cell, and `influence` only adds to the Audit sheet.
_UNREPEATED_STATISTICS = ("choose", "influence")
# These hold the addresses from before `data` was inserted.
_RANGE_STATISTICS = ("observed", "predicted", "cluster_by", "cv_groups", "interval")


def repeat_fit(book: Book, recorded: RecordedFit, /, **overrides: Any) -> CompletedFit:
    """Fit `book` from the recorded start values, with the recorded solver options.

    The workbook already holds the problem, the data and the assigned values. `overrides` are
    further keywords of `sheetml.fit`.
    """
    options = FitOptions.from_keywords(**(_read_keywords(recorded, SolveOptions) | overrides))
    graph = book.calculator.graph
    book.calculator.set_values(
        (area, values)
        for area, values in recorded.list_start_assignments()
        if not graph.find_blocks_in(area)
    )
    book.selected_sheet = recorded.model_sheet_name
    with propagate_interrupts():
        return run_fit(book, options)


def read_statistics_keywords(recorded: RecordedFit) -> dict[str, Any]:
    """Return the recorded statistics options that apply to the saved workbook."""
    keywords = _read_keywords(recorded, StatisticsOptions) | _read_keywords(
        recorded, ForecastOptions
    )
    omitted_names: tuple[str, ...] = _UNREPEATED_STATISTICS
    if "data" in recorded.options:
        omitted_names += _RANGE_STATISTICS
    return {name: value for name, value in keywords.items() if name not in omitted_names}


def _read_keywords(recorded: RecordedFit, group_type: type[OptionGroup]) -> dict[str, Any]:
    """Return the recorded options of one group. The user may have edited them on the sheet."""
    names = list_keyword_names(group_type)
    keywords = {name: value for name, value in recorded.options.items() if name in names}
    try:
        FitOptions.from_keywords(**keywords)
    except TypeError:
        raise SheetmlError(
            f"An option that the sheet {recorded.fit_sheet_name} records has a value of the wrong "
            f"type: {keywords}. Fit the workbook again."
        ) from None
    return keywords
