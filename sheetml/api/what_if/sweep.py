"""`sweep`: calculate or fit a workbook for each of many scenarios."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sheetml import parallel
from sheetml.analysis.scenarios import Grid
from sheetml.analysis.sweep import SweepTable, run_sweep
from sheetml.api.what_if.result import (
    WhatIfResult,
    build_frame,
    build_screen_section,
    resolve_result_path,
)
from sheetml.data import DataSource
from sheetml.data.readers import get_source_path
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.grid import Values
from sheetml.render import ReportSection
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.cell_assignments import Assignments, to_string_list
from sheetml.workflows.fit_options import FitOptions, get_explicit_keywords
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.xlsx.writer import NewSheet


@dataclass(frozen=True, repr=False)
class SweepResult(WhatIfResult):
    content: SweepTable

    @property
    def status(self) -> str:
        """With `fit`: `optimal` if all fits are, `failed` if none has a solution, else `mixed`."""
        statuses = {fit.status for fit in self.content.fits}
        if self.is_interrupted or not statuses:
            return super().status
        if statuses == {"optimal"}:
            return "optimal"
        return "mixed" if statuses & {"optimal", "best_found"} else "failed"

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each scenario. Inputs and outputs are headed by the references as given."""
        return build_frame(self.content.build_columns(lambda cell: cell.key))

    def _get_csv_columns(self) -> Mapping[str, Values]:
        from sheetml.data.time_series.periods import format_dates

        columns = self.content.build_columns(lambda cell: cell.title)
        for header in self.content.find_date_headers(self.book):
            columns[header] = format_dates(columns[header], self.book.workbook.date1904)
        return columns

    def build_sections(self) -> list[ReportSection]:
        columns = self._get_csv_columns()
        title = f"Sweep of {self.content.scenarios.count:,} scenarios"
        sections = [build_screen_section(title, columns)]
        failures = Counter(fit.reason for fit in self.content.fits if fit.objective is None)
        if failures and self.status != "optimal":
            reason, count = failures.most_common(1)[0]
            sections.append(ReportSection("", notes=[f"In {count:,} of them: {reason}"]))
        return [*sections, *self._describe_output()]

    def _build_sheets(self) -> "list[NewSheet]":
        from sheetml.analysis.sweep_sheets import build_sweep_sheets

        return build_sweep_sheets(self.content, self.content.find_date_headers(self.book))

    def _build_json_fields(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "unbatched": self.content.unbatched_count,
            "rows": self.content.build_json_rows(),
        }


def sweep(
    book: Book | FilePath,
    *,
    over: Grid = (),
    scenarios: DataSource | None = None,
    get: Iterable[str] | str = (),
    fit: bool = False,
    output: FilePath | None = None,
    sheet: str | None = None,
    set: Assignments = (),
    encoding: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    **fit_options: Any,
) -> SweepResult:
    """Calculate the cells `get` for each scenario or, with `fit`, solve the model for each.

    `over` is `{"B2": [1, 2]}` or `["B2=1:5:0.5"]`, and gives a grid. `scenarios` is a table with a
    column for each input. Without either, Excel's saved scenarios are used. `fit_options` are the
    problem and solver keywords of `sheetml.fit`, such as `minimize` and `vary`.
    """
    options = FitOptions.from_keywords(seed=seed, **fit_options)
    keywords = get_explicit_keywords(replace(options, solver=replace(options.solver, seed=0)))
    applicable = get_explicit_keywords(options.problem) | get_explicit_keywords(options.solver)
    for name in keywords.keys() - (applicable.keys() if fit else ()):
        condition = "" if name not in applicable else " without --fit"
        raise SheetmlError(f"--{name.replace('_', '-')} does not apply to a sweep{condition}.")
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = open_book(book, sheet)
    scenario_path = get_source_path(scenarios)
    input_paths = (scenario_path,) if scenario_path else ()
    if output is not None:
        resolve_result_path(book, output, input_paths)
    book.restrict_permissions(scenario_path)
    with measure_time(timings, "calculate"), parallel.use_workers(jobs, cluster):
        book.calculator.set_seed(seed)
        book.assign_values(set)
        content = run_sweep(
            book, over, scenarios, encoding, to_string_list(get), options if fit else None
        )
    result = SweepResult(
        book=book,
        warnings=(*content.warnings, *list_unsupported_warnings(book)),
        unsupported=tuple(book.calculator.unsupported_cells),
        output=None,
        timings=timings,
        is_interrupted=content.is_interrupted,
        input_paths=input_paths,
        content=content,
    )
    return result._save_if_named(output)
