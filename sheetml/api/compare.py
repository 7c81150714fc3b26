"""`compare`: the metrics, information criteria and nested tests of several fitted workbooks."""

import gc
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sheetml.api.result import Result
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.formatting import round_significant
from sheetml.render import ReportSection, ReportTable
from sheetml.render.document import ReportRow
from sheetml.reports.diagnostics_report import format_degrees_of_freedom
from sheetml.reports.statistics_report import format_metric_name
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.comparison.compared_model import ComparedModel
from sheetml.workflows.comparison.model_comparison import (
    ModelComparison,
    NestedTest,
    compare_models,
)
from sheetml.workflows.prediction.fitted_workbook import FittedWorkbook
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

METRIC_DIGITS = 5
P_VALUE_DIGITS = 3
CRITERION_DECIMALS = 2
# The JSON key and the title of each of a model's likelihood metrics.
LIKELIHOOD_TITLES = {
    "observations": "Observations",
    "parameter_count": "Parameters",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
}
CRITERIA = ("aic", "aicc", "bic")


@dataclass(frozen=True, repr=False)
class CompareResult(Result):
    """Several models side by side. `book` is the first model's workbook."""

    _comparison: ModelComparison

    @property
    def status(self) -> str:
        return "compared"

    @property
    def part(self) -> str:
        """The rows of `metrics`: "test", or "train" if no model holds out a row."""
        return "test" if self._comparison.is_held_out else "train"

    @property
    def rows(self) -> int:
        """The number of rows of `metrics`, which all models share."""
        return self._comparison.row_count

    @property
    def is_weighted(self) -> bool:
        """Whether `metrics` use weights, which are then the same in all models."""
        return self._comparison.is_weighted

    @property
    def has_same_rows(self) -> bool:
        """Whether all models were fitted to the same rows."""
        return self._comparison.has_same_rows

    @property
    def models(self) -> list[dict[str, Any]]:
        return [
            {
                "file": summary.name,
                "template": summary.template,
                "metrics": summary.metrics,
                **{key: summary.likelihood_metrics.get(key) for key in LIKELIHOOD_TITLES},
            }
            for summary in self._comparison.summaries
        ]

    @property
    def metrics(self) -> "pd.DataFrame":
        """One row for each model."""
        return self._create_frame([summary.metrics for summary in self._comparison.summaries])

    @property
    def criteria(self) -> "pd.DataFrame":
        """One row for each model: its log-likelihood, AIC, AICc and BIC on its training rows."""
        summaries = self._comparison.summaries
        return self._create_frame([summary.likelihood_metrics for summary in summaries])

    @property
    def nested_tests(self) -> "pd.DataFrame":
        """One row for each model in which another is nested."""
        import pandas as pd

        return pd.DataFrame(list(map(_serialize_test, self._comparison.nested_tests)))

    @property
    def nested_test(self) -> dict[str, Any] | None:
        """The test of exactly two models, if one is nested in the other."""
        tests = self._comparison.nested_tests
        return _serialize_test(tests[0]) if tests and len(self._comparison.summaries) == 2 else None

    def _create_frame(self, rows: list[Metrics]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(rows, [summary.name for summary in self._comparison.summaries])

    def build_sections(self) -> list[ReportSection]:
        comparison = self._comparison
        sections = [
            _build_criteria_section(comparison),
            _build_tests_section(comparison),
            _build_metrics_section(comparison),
        ]
        return [section for section in sections if section is not None]

    def _build_json_fields(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "part": self.part,
            "rows": self.rows,
            "weighted": self.is_weighted,
            "same_rows": self.has_same_rows,
            "models": self.models,
            "nested_test": self.nested_test,
            "nested_tests": list(map(_serialize_test, self._comparison.nested_tests)),
        }


def _get_test_name(nested: NestedTest) -> str:
    return "likelihood-ratio" if nested.test.denominator_degrees_of_freedom is None else "F"


def _serialize_test(nested: NestedTest) -> dict[str, Any]:
    return {
        "smaller": nested.smaller_name,
        "larger": nested.larger_name,
        "test": _get_test_name(nested),
        "statistic": nested.test.statistic,
        "degrees_of_freedom": nested.test.degrees_of_freedom,
        "denominator_degrees_of_freedom": nested.test.denominator_degrees_of_freedom,
        "p_value": nested.test.p_value,
    }


def _build_criteria_section(comparison: ModelComparison) -> ReportSection | None:
    names = [summary.name for summary in comparison.summaries]
    columns = [summary.likelihood_metrics for summary in comparison.summaries]
    if not any(columns):
        return None
    is_ranked = comparison.are_criteria_comparable and sum(map(bool, columns)) > 1
    rows: list[ReportRow] = []
    for key, title in LIKELIHOOD_TITLES.items():
        values = np.array([metrics.get(key, np.nan) for metrics in columns])
        cells = [None if np.isnan(x) else round(x, CRITERION_DECIMALS) for x in values.tolist()]
        has_lowest = is_ranked and key in CRITERIA and np.isfinite(values).any()
        lowest = names[int(np.nanargmin(values))] if has_lowest else ""
        rows.append([title, *cells, lowest] if is_ranked else [title, *cells])
    headers = ["", *names, "Lowest (best)"] if is_ranked else ["", *names]
    notes = [
        f"{name} has no AIC: its objective is not a likelihood or a plain sum of squares at a "
        "confirmed optimum."
        for name, metrics in zip(names, columns, strict=True)
        if not metrics
    ]
    if is_ranked and not comparison.nested_tests:
        notes.append("No model is nested in another, so there is no likelihood-ratio or F test.")
    return ReportSection("Fit to the training rows", table=ReportTable(headers, rows), notes=notes)


def _build_tests_section(comparison: ModelComparison) -> ReportSection | None:
    rows: list[ReportRow] = [
        [
            nested.smaller_name,
            nested.larger_name,
            _get_test_name(nested),
            round_significant(nested.test.statistic, METRIC_DIGITS),
            format_degrees_of_freedom(nested.test),
            round_significant(nested.test.p_value, P_VALUE_DIGITS),
        ]
        for nested in comparison.nested_tests
    ]
    table = ReportTable(["Smaller", "Larger", "Test", "Statistic", "df", "p"], rows)
    notes = ["A small p is evidence for the larger model."]
    return ReportSection("Nested models", table=table, notes=notes) if rows else None


def _build_metrics_section(comparison: ModelComparison) -> ReportSection | None:
    columns = [summary.metrics for summary in comparison.summaries]
    keys = dict.fromkeys(
        key for metrics in columns for key, value in metrics.items() if not np.isnan(value)
    )
    rows: list[ReportRow] = [
        [
            format_metric_name(key),
            *(round_significant(metrics.get(key), METRIC_DIGITS) for metrics in columns),
        ]
        for key in keys
    ]
    headers = ["", *(summary.name for summary in comparison.summaries)]
    row_kind = "test" if comparison.is_held_out else "training"
    title = f"On the same {comparison.row_count:,} {row_kind} rows"
    if comparison.is_weighted:
        title += ", weighted"
    table = ReportTable(headers, rows, show_all_rows=True)
    return ReportSection(title, table=table) if rows else None


def compare(
    *books: Book | FilePath, sheet: str | None = None, as_is: bool = False
) -> CompareResult:
    """Compare models of one data set, whether templates or hand-built.

    `sheet` selects the Solver model in each workbook. A workbook that was never fitted, or has
    changed since, is rejected unless `as_is` is true.
    """
    if not books:
        raise SheetmlError("Name the fitted workbooks to compare.")
    timings: dict[str, float] = {}
    models: list[ComparedModel] = []
    warnings: list[str] = []
    # One workbook is open at a time. The result retains the first, so that is opened last.
    for source in reversed(books):
        book = workbook = None
        gc.collect()
        with measure_time(timings, "read"):
            book = open_book(source, sheet)
        with measure_time(timings, "calculate"), np.errstate(all="ignore"):
            workbook = FittedWorkbook.from_book(book)
            warnings[:0] = [] if as_is else workbook.check_fit()
            models.insert(0, ComparedModel.from_workbook(workbook))
    assert book
    with measure_time(timings, "statistics"), np.errstate(all="ignore"):
        comparison = compare_models(models)
    return CompareResult(book, (*warnings, *comparison.warnings), (), None, timings, comparison)
