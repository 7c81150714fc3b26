"""`simulate`: a Monte Carlo simulation of a workbook."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sheetml import parallel
from sheetml.analysis.cells import resolve_ports
from sheetml.analysis.simulation.random_inputs import (
    CoefficientDraws,
    Correlations,
    Draws,
    read_coefficient_draws,
    resolve_correlations,
    resolve_draws,
)
from sheetml.analysis.simulation.runner import (
    Simulation,
    SimulationPlan,
    check_trial_count,
    run_simulation,
)
from sheetml.analysis.simulation.summary import PERCENTILES, OutputSummary
from sheetml.api.what_if.result import (
    WhatIfResult,
    build_frame,
    build_screen_section,
    resolve_result_path,
)
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.formatting import round_significant
from sheetml.grid import Values
from sheetml.render import ReportSection, ReportTable
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.cell_assignments import Assignments, to_string_list
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.xlsx.writer import NewSheet

DEFAULT_TRIAL_COUNT = 10_000
# The screen has a histogram and the most influential inputs for this many outputs.
_MAX_DETAILED_OUTPUTS, _MAX_SCREEN_INPUTS = 3, 8
_BAR_LENGTH, _BINS_PER_BAR, _BAR_LABEL_DIGITS = 40, 2, 5
_STATISTIC_TITLES = {
    "mean": "Mean",
    "std_error": "Std. error of mean",
    "std": "Std. deviation",
    "min": "Minimum",
    **{str(level): f"{level}%" for level in PERCENTILES},
    "max": "Maximum",
    "error_count": "Trials with an error",
}


@dataclass(frozen=True, repr=False)
class SimulateResult(WhatIfResult):
    simulation: Simulation
    seed: int

    @property
    def trial_count(self) -> int:
        return self.simulation.evaluation.finished_count

    @property
    def summary(self) -> "pd.DataFrame":
        """A row for each output, with its mean, standard error, spread and percentiles."""
        import pandas as pd

        rows = {item.output.key: _get_statistics(item) for item in self.simulation.summaries}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def rank_correlations(self) -> "pd.DataFrame":
        """Spearman's coefficient, with a row for each input and a column for each output."""
        import pandas as pd

        outputs = self._build_json_outputs()
        return pd.DataFrame({key: fields["rank_correlations"] for key, fields in outputs.items()})

    @property
    def trials(self) -> "pd.DataFrame":
        """The inputs and outputs of every trial. It needs `keep_trials=True`."""
        if not (columns := self.simulation.trial_columns):
            raise SheetmlError("The trials were not kept.", "Simulate with keep_trials=True.")
        return build_frame({cell.key: values for cell, values in columns.items()})

    @property
    def _title(self) -> str:
        return f"Simulation of {self.trial_count:,} trials, seed {self.seed}"

    def _build_summary_columns(self) -> dict[str, Values]:
        columns = {"Statistic": Values.from_scalars(_STATISTIC_TITLES.values())}
        for summary in self.simulation.summaries:
            columns[summary.output.title] = Values.from_scalars(_get_statistics(summary).values())
        return columns

    def _build_trial_columns(self) -> dict[str, Values]:
        columns = {cell.title: values for cell, values in self.simulation.trial_columns.items()}
        return {"Trial": Values(np.arange(1.0, self.trial_count + 1)), **columns}

    def _get_csv_columns(self) -> Mapping[str, Values]:
        has_trials = bool(self.simulation.trial_columns)
        return self._build_trial_columns() if has_trials else self._build_summary_columns()

    def build_sections(self) -> list[ReportSection]:
        sections = [build_screen_section(self._title, self._build_summary_columns())]
        for summary in self.simulation.summaries[:_MAX_DETAILED_OUTPUTS]:
            if summary.bin_counts.size:
                sections.append(_build_histogram_section(summary))
            if correlations := list(summary.rank_correlations.items())[:_MAX_SCREEN_INPUTS]:
                rows = [(cell.title, round(coefficient, 3)) for cell, coefficient in correlations]
                table = ReportTable(["Input", "Rank correlation"], rows)
                sections.append(ReportSection(f"Influence on {summary.output.title}", table=table))
        return [*sections, *self._describe_output()]

    def _build_sheets(self) -> "list[NewSheet]":
        from sheetml.analysis import result_sheets
        from sheetml.xlsx.writer import NewCell

        charts = []
        for summary in self.simulation.summaries[: result_sheets.MAX_CHARTS]:
            if summary.bin_counts.size:
                charts.append(result_sheets.create_histogram(summary))
            if summary.rank_correlations:
                charts.append(result_sheets.create_correlation_chart(summary))
        columns = self._build_summary_columns()
        sheets = result_sheets.build_sheets_with_charts("Simulation", columns, charts)
        sheets[0].cells[len(_STATISTIC_TITLES) + 3, 1] = NewCell(self._title)
        if any(summary.rank_correlations for summary in self.simulation.summaries):
            sheets += result_sheets.build_sheets_with_charts(
                "Influence", self._build_influence(), []
            )
        if self.simulation.trial_columns:
            sheets += result_sheets.build_sheets_with_charts(
                "Trials", self._build_trial_columns(), []
            )
        return sheets

    def _build_influence(self) -> dict[str, Values]:
        summaries = self.simulation.summaries
        inputs = list(dict.fromkeys(cell for item in summaries for cell in item.rank_correlations))
        columns = {"Rank correlation with": Values.from_scalars(cell.title for cell in inputs)}
        for summary in summaries:
            coefficients = map(summary.rank_correlations.get, inputs)
            columns[summary.output.title] = Values.from_scalars(coefficients)
        return columns

    def _build_json_outputs(self) -> dict[str, dict[str, Any]]:
        return {summary.output.key: summary.to_dict() for summary in self.simulation.summaries}

    def _build_json_fields(self) -> dict[str, Any]:
        trial_columns = self.simulation.trial_columns.items()
        return {
            "status": self.status,
            "trials": self.trial_count,
            "seed": self.seed,
            "unbatched": self.simulation.evaluation.fallback_reasons.total(),
            "outputs": self._build_json_outputs(),
            "trial_values": {cell.key: values.to_scalars() for cell, values in trial_columns}
            or None,
        }


def _get_statistics(summary: OutputSummary) -> dict[str, float | None]:
    fields = summary.to_dict()
    fields |= fields["percentiles"]
    return {key: fields[key] for key in _STATISTIC_TITLES}


def _build_histogram_section(summary: OutputSummary) -> ReportSection:
    """Draw the histogram as text, with neighboring bins merged if there are many."""
    step = _BINS_PER_BAR if summary.bin_counts.size > _BAR_LENGTH // _BINS_PER_BAR else 1
    starts = np.arange(0, summary.bin_counts.size, step)
    counts = np.add.reduceat(summary.bin_counts, starts)
    rows = [
        (
            round_significant(edge, _BAR_LABEL_DIGITS),
            count,
            "#" * round(_BAR_LENGTH * count / counts.max()),
        )
        for edge, count in zip(summary.bin_edges[starts].tolist(), counts.tolist(), strict=True)
    ]
    table = ReportTable(["From", "Trials", ""], rows)
    return ReportSection(f"Histogram of {summary.output.title}", table=table)


def simulate(
    book: Book | FilePath,
    *,
    get: Iterable[str] | str,
    trials: int = DEFAULT_TRIAL_COUNT,
    draw: Draws = (),
    correlate: Correlations = (),
    from_fit: bool = False,
    keep_trials: bool = False,
    output: FilePath | None = None,
    sheet: str | None = None,
    set: Assignments = (),
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
) -> SimulateResult:
    """Simulate the cells `get`. Each trial draws the cells of `draw`, and new RAND values.

    `draw` maps a reference to a text such as `"normal(100,15)"`, or to a frozen distribution of
    scipy.stats. `correlate` is `{("B2", "B3"): 0.6}` or `["B2,B3=0.6"]`. `from_fit` also draws the
    fitted coefficients. The result depends on `seed`, but not on `jobs` or `cluster`.
    """
    check_trial_count(trials, keep_trials)
    if seed < 0:
        raise SheetmlError(f"--seed is {seed}.", "Give an integer of 0 or more.")
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = open_book(book, sheet)
    if output is not None:
        resolve_result_path(book, output)
    with measure_time(timings, "calculate"), parallel.use_workers(jobs, cluster):
        # The covariance is that of the data as they were fitted, before `set` changes any cell.
        coefficients = read_coefficient_draws(book) if from_fit else CoefficientDraws()
        book.calculator.set_seed(seed)
        book.assign_values(set)
        outputs, draws = resolve_ports(book, to_string_list(get)), resolve_draws(book, draw)
        if not outputs:
            raise SheetmlError("The simulation has no output.", "Name its cells with --get.")
        correlation = resolve_correlations(book, correlate, draws)
        plan = SimulationPlan(outputs, draws, coefficients, correlation, trials, seed, keep_trials)
        simulation = run_simulation(book, plan)
    result = SimulateResult(
        book=book,
        warnings=(*simulation.warnings, *list_unsupported_warnings(book)),
        unsupported=tuple(book.calculator.unsupported_cells),
        output=None,
        timings=timings,
        is_interrupted=simulation.evaluation.is_interrupted,
        input_paths=(),
        simulation=simulation,
        seed=seed,
    )
    return result._save_if_named(output)
