"""`predict`: score new rows with a fitted workbook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sheetml.api.result import Result
from sheetml.data import restore_verbatim
from sheetml.data.csv_files import write_csv
from sheetml.data.readers import DataSource, get_source_path
from sheetml.data.table import DataTable, format_column_label, shift_dates
from sheetml.data.units.time_zones import DAYS_TO_1904
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.formatting import round_significant
from sheetml.grid import Kind, Scalar, Values
from sheetml.grid.dates import get_day_zero
from sheetml.modeling.roles import Roles
from sheetml.prediction.monitoring import Drift, compute_calibration, compute_drift, pair_outcomes
from sheetml.prediction.row_model import PREDICTION_HEADER
from sheetml.prediction.scored_rows import ScoredRows, disambiguate_header
from sheetml.render import ReportSection, ReportTable
from sheetml.render.document import ReportRow
from sheetml.reports.sheets.excluded_rows import format_exclusion_reasons
from sheetml.reports.statistics_report import format_metric_name
from sheetml.stats import Predictions
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.prediction import scoring
from sheetml.workflows.prediction.fitted_workbook import FittedWorkbook
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

PREVIEW_ROW_COUNT = 10
# With fewer rows, sampling noise dominates the PSI and the calibration, and the screen omits them.
MIN_MONITORED_ROW_COUNT = 100
_PSI_DECIMALS = 3


@dataclass(frozen=True, repr=False)
class PredictResult(Result):
    """The `scores` of the rows in `table`, which came from the file `source` or from `frame`.

    `requested_names` are those of `get`.
    """

    table: DataTable
    scores: ScoredRows
    source: Path | None
    frame: "pd.DataFrame | None"
    requested_names: Sequence[str] = ()

    @property
    def unscored(self) -> int:
        """The number of rows without a prediction."""
        return int((~self.scores.is_usable).sum())

    @property
    def status(self) -> str:
        return "incomplete" if self.unscored else "scored"

    @property
    def predictions(self) -> "pd.DataFrame":
        """The input rows in their order and with their index, then the results and the steps."""
        import pandas as pd

        table = restore_verbatim(self.table, as_text=False)
        columns: dict[str, Any] = {
            name: _convert_to_list(values) for name, values in self._build_columns(table).items()
        }
        for name in table.date_columns:
            if np.isin(table.columns[name].dense_kinds, (Kind.NUMBER, Kind.BLANK)).all():
                header = disambiguate_header(name, self._computed_columns)
                days = pd.to_timedelta(np.array(columns[header], float), unit="D")
                epoch = pd.Timestamp(get_day_zero(self.book.workbook.date1904))
                columns[header] = epoch + days.round("ms")
        # The columns of an input DataFrame keep their dtypes.
        if self.frame is not None and len(self.frame) == table.row_count:
            for label, column in self.frame.items():
                if (name := format_column_label(label)) in table.columns:
                    columns[disambiguate_header(name, self._computed_columns)] = column.array
        return pd.DataFrame(columns, index=table.index)

    @property
    def drift(self) -> "pd.DataFrame":
        """The `psi` and `out_of_range_count` of each input and of the prediction, by name."""
        import pandas as pd

        records = [drift.to_dict() for drift in self._drift]
        return pd.DataFrame(records, columns=["name", "psi", "out_of_range_count"]).set_index(
            "name"
        )

    @cached_property
    def metrics(self) -> Metrics | None:
        """The metrics of the rows that hold the target, or None if there are none."""
        return self._outcomes.compute_metrics() if self._outcomes else None

    @property
    def calibration(self) -> "pd.DataFrame":
        """The mean predicted and observed value by decile of the prediction, highest first."""
        import pandas as pd

        return pd.DataFrame(self._calibration)

    @cached_property
    def _drift(self) -> list[Drift]:
        return compute_drift(self.scores)

    @cached_property
    def _outcomes(self) -> Predictions | None:
        return pair_outcomes(self.scores)

    @cached_property
    def _calibration(self) -> list[Metrics]:
        return compute_calibration(self._outcomes) if self._outcomes else []

    @cached_property
    def _computed_columns(self) -> dict[str, Values]:
        steps = scoring.select_step_columns(self.scores, self.requested_names)
        return self.scores.get_result_columns() | steps

    @property
    def _listed_columns(self) -> dict[str, Values]:
        """The columns that the screen and the JSON show if no file is written."""
        return self._computed_columns if self.requested_names else self.scores.get_result_columns()

    def save(self, path: FilePath) -> Path:
        """Write a .csv file, or a workbook with the scored rows and the model's estimates."""
        output_path = _resolve_output_path(self.book, path, self.source)
        if output_path.suffix.lower() == ".csv":
            table = (
                shift_dates(self.table, DAYS_TO_1904) if self.book.workbook.date1904 else self.table
            )
            table = restore_verbatim(table, as_text=True)
            with restrict_writes(self.book.permissions):
                write_csv(output_path, self._build_columns(table), table.date_columns)
        else:
            from sheetml.workflows.prediction.scored_workbook import write_scored_workbook

            write_scored_workbook(self.book, self.scores, self.table, output_path)
        return output_path

    def _build_columns(self, table: DataTable) -> dict[str, Values]:
        computed = self._computed_columns
        columns = table.columns.items()
        return {disambiguate_header(name, computed): values for name, values in columns} | computed

    def build_sections(self) -> list[ReportSection]:
        row_count = self.table.row_count
        note = f"Scored {row_count - self.unscored:,} of {row_count:,} rows."
        if self.scores.model.is_series:
            note += f" They continue the series in {self.scores.model.outcome.prediction}."
        if self.table.encoding:
            note += f" Encoding: {self.table.encoding}."
        if self.output:
            summary = ReportSection("", notes=[f"{note} Wrote {self.output}."])
        else:
            # A hand-built model's prediction is also listed under its own header.
            duplicate = self.scores.headers[self.scores.prediction_column]
            preview: dict[str, ReportRow] = {
                header: [
                    round_significant(value) if isinstance(value, float) else value
                    for value in values[:PREVIEW_ROW_COUNT].to_scalars()
                ]
                for header, values in self._listed_columns.items()
                if header != duplicate or header == PREDICTION_HEADER
            }
            row_numbers = range(1, min(row_count, PREVIEW_ROW_COUNT) + 1)
            table = ReportTable.from_columns({"Row": list(row_numbers), **preview}, {}, {})
            summary = ReportSection("", table=table, notes=[f"{note} Nothing was written."])
        return [summary, *self._build_monitoring_sections()]

    def _build_monitoring_sections(self) -> Iterator[ReportSection]:
        is_large = self.table.row_count >= MIN_MONITORED_ROW_COUNT
        if drifts := [drift for drift in self._drift if is_large or drift.out_of_range_count]:
            columns: dict[str, Sequence[Scalar]] = {
                "Column": [drift.name for drift in drifts],
                "PSI": [round(drift.psi, _PSI_DECIMALS) if is_large else None for drift in drifts],
                "Outside the training range": [drift.out_of_range_count for drift in drifts],
            }
            notes = ["A PSI below 0.1 is stable, and one above 0.25 a large shift."] * is_large
            yield ReportSection(
                "Drift", table=ReportTable.from_columns(columns, {}, {}), notes=notes
            )
        if self._outcomes and self.metrics:
            facts = [
                (format_metric_name(name), rounded)
                for name, value in self.metrics.items()
                if (rounded := round_significant(value)) is not None
            ]
            row_count = len(self._outcomes.record_indices)
            yield ReportSection("Metrics", [("Rows with an outcome", row_count), *facts])
        if is_large and self._calibration:
            headers = list(map(format_metric_name, self._calibration[0]))
            rows = [list(map(round_significant, row.values())) for row in self._calibration]
            yield ReportSection("Calibration", table=ReportTable(headers, rows))

    def _build_json_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "status": self.status,
            "rows": {"read": self.table.row_count, "scored": self.table.row_count - self.unscored},
            "encoding": self.table.encoding,
            "drift": [drift.to_dict() for drift in self._drift],
        }
        if self.metrics:
            fields |= {"metrics": self.metrics, "calibration": self._calibration}
        for name, values in {} if self.output else self._listed_columns.items():
            fields.setdefault(name, _convert_to_list(values))
        return fields


def predict(
    book: Book | FilePath,
    data: DataSource,
    *,
    output: FilePath | None = None,
    intervals: bool = False,
    level: float | None = None,
    inverse: str | None = None,
    get: str | Sequence[str] = (),
    sheet: str | None = None,
    predicted: str | None = None,
    observed: str | None = None,
    data_sheet: str | None = None,
    encoding: str | None = None,
    as_is: bool = False,
) -> PredictResult:
    """Score each row of `data`, which needs no target. Nothing is written without `output`.

    `intervals` adds limits with the coverage `level`. `inverse` names an input to solve each row
    for, from its observed value. `get` selects the row formulas to return. A workbook that was
    never fitted, or has changed since, is rejected unless `as_is` is true.
    """
    timings = dict.fromkeys(["read", "calculate", "write"], 0.0)
    source = get_source_path(data)
    with measure_time(timings, "read"):
        book = open_book(book, sheet)
        book.restrict_permissions(source)
        output_path = _resolve_output_path(book, output, source) if output else None
    with measure_time(timings, "calculate"):
        fitted = FittedWorkbook.from_book(book, predicted=predicted, observed=observed, level=level)
        warnings = [] if as_is else fitted.check_fit()
        warnings += [*fitted.model.notes, *scoring.check_reproduction(fitted.model)]
    with measure_time(timings, "read"):
        table = scoring.read_new_data(fitted, data, data_sheet, encoding)
        table = scoring.drop_hidden_columns(fitted.model, table)
    with measure_time(timings, "calculate"):
        scores, scoring_warnings = scoring.score_table(fitted, table, intervals, inverse)
    warnings += [*table.notes, *scoring_warnings]
    if unscored_count := int((~scores.is_usable).sum()):
        reasons = format_exclusion_reasons(scores.reasons[~scores.is_usable])
        warnings.append(
            f"No prediction for {unscored_count:,} of {table.row_count:,} rows: {reasons}."
        )
    requested_names = [get] if isinstance(get, str) else list(get)
    if requested_names:
        # An unknown name is rejected now, and not when the result is first shown.
        scoring.select_step_columns(scores, requested_names)
    frame = _copy_frame(data) if source is None else None
    result = PredictResult(
        book, tuple(warnings), (), None, timings, table, scores, source, frame, requested_names
    )
    if output_path is None:
        return result
    with measure_time(timings, "write"):
        result.save(output_path)
    return replace(result, output=output_path, warnings=(*warnings, *book.save_warnings))


def _resolve_output_path(book: Book, output: FilePath, source: Path | None) -> Path:
    """Check that `output` has a valid suffix, is writable, and is neither of the input files."""
    # A template is written with its own macros, if any. Other workbooks give a new file.
    workbook_suffix = book.path.suffix.lower() if Roles.from_workbook(book.workbook) else ".xlsx"
    suffix = Path(output).suffix.lower()
    if suffix not in (".csv", workbook_suffix):
        raise SheetmlError(f"{output} must end in {workbook_suffix} or .csv.")
    output_path = expand_path(output)
    for input_path in (book.path, source):
        output_paths.check_not_input(output_path, input_path)
    # The suffix has been checked, and need not be that of the workbook.
    model_path = book.path if suffix == book.path.suffix.lower() else book.path.with_suffix("")
    return output_paths.resolve_output_path(model_path, output_path, False) or output_path


def _copy_frame(data: DataSource) -> "pd.DataFrame | None":
    import pandas as pd

    return data.copy() if isinstance(data, pd.DataFrame) else None


def _convert_to_list(values: Values) -> list[Any]:
    """Convert `values` to Python scalars, with None for empty text."""
    return [None if value == "" else value for value in values.to_scalars()]
