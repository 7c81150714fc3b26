"""`new`: build a model workbook from a template and a data set."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sheetml.api.fit_result import FitResult
from sheetml.api.result import Result
from sheetml.data.categorical import format_level
from sheetml.data.expressions import split_list
from sheetml.data.readers import DataSource, get_source_path
from sheetml.data.table import DataTable, format_column_label
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.output_paths import FilePath
from sheetml.grid import Scalar
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.catalog import list_builtin_templates, resolve_template_path
from sheetml.modeling.role_names import SettingName
from sheetml.modeling.roles import Roles
from sheetml.modeling.template_state import read_model_data
from sheetml.render import ReportSection
from sheetml.workflows.book import Book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.cell_assignments import Assignments, parse_assignments, to_string_list
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit import run_fit
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.template.fill import apply_forecast_options, fill_template
from sheetml.workflows.template.summary import TemplateSummary
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class NewResult(Result):
    """A model that is ready to fit, in `book`."""

    summary: TemplateSummary

    @property
    def status(self) -> str:
        return "created"

    def save(self, path: FilePath | None = None, *, in_place: bool = False) -> Path:
        return self.book.save(path, in_place=in_place)

    def build_sections(self) -> list[ReportSection]:
        data_section, *_ = self.summary.build_sections()
        if self.output:
            note = f"Wrote {self.output}. Fit it with sheetml fit."
        else:
            note = "Nothing was written."
        return [data_section, ReportSection("", notes=[note])]

    def _build_json_fields(self) -> dict[str, Any]:
        return {"status": self.status, **self.summary.to_dict()}


def new(
    template: FilePath,
    data: "DataSource | None" = None,
    *,
    target: Hashable | None = None,
    features: Iterable[Hashable] | Hashable | None = None,
    categories: Iterable[Hashable] | Hashable = (),
    base_level: Mapping[Hashable, Scalar] | Iterable[str] | str = (),
    positive: str | float | None = None,
    id: Hashable | None = None,
    date: Iterable[Hashable] | Hashable | None = None,
    weight: Hashable | None = None,
    column: Mapping[str, Hashable] | Iterable[str] | str = (),
    formula: str | None = None,
    fill_gaps: bool = False,
    test_size: float | None = None,
    test_where: str | None = None,
    standardize: bool | None = None,
    horizon: int | None = None,
    backtest: int | None = None,
    level: float | None = None,
    set: Assignments = (),
    data_sheet: str | None = None,
    encoding: str | None = None,
    fit: bool = False,
    method: str = "auto",
    restarts: int | None = None,
    gap: float | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
    seed: int = 0,
    output: FilePath | Literal[True] | None = None,
    in_place: bool = False,
) -> NewResult | FitResult:
    """Put data into a template: one of `templates()`, or any workbook with a Roles sheet.

    Without `data`, the workbook's own rows are used. Nothing is written without `output` or
    `in_place`; `output=True` chooses an unused name. With `fit`, the result is that of `fit`.
    A column is named by its header, or by its label in a DataFrame.
    """
    if data is None and (encoding or data_sheet):
        raise SheetmlError("--encoding and --data-sheet need DATA, the file to read.")
    if backtest is not None and not fit:
        raise SheetmlError("--backtest needs --fit.")
    fit_options = FitOptions.from_keywords(
        horizon=horizon,
        backtest=backtest,
        level=level,
        method=method,
        restarts=restarts,
        gap=gap,
        time_limit=time_limit,
        verbose=verbose,
        seed=seed,
    )
    timings = dict.fromkeys(["read", "build", "calculate", "solve", "write"], 0.0)
    with measure_time(timings, "read"):
        template_name = template if isinstance(template, str) else Path(template)
        book = Book(resolve_template_path(template_name))
        roles = Roles(book.workbook)
        is_builtin = book.path in list_builtin_templates().values()
        data_path = get_source_path(data)
        book.restrict_permissions(data_path)
        output_path, default_path = _resolve_output(book, data_path, output, in_place, is_builtin)
        table = None
        if data is not None:
            table = read_model_data(roles, data, data_sheet, encoding, is_training=True)
    build_options = BuildOptions(
        target=_format_optional_label(target),
        features=None if features is None else _parse_column_list(features, table),
        categories=_parse_column_list(categories, table),
        base_levels=_parse_base_levels(base_level),
        positive=None if positive is None else format_level(positive),
        id=_format_optional_label(id),
        date=None if date is None else ", ".join(_parse_column_list(date, table)),
        weight=_format_optional_label(weight),
        columns=_parse_column_roles(column),
        formula=formula,
        fill_gaps=fill_gaps,
        test_size=test_size,
        test_where=test_where,
        seed=seed,
    )
    with measure_time(timings, "build"):
        settings = dict(parse_assignments(set))
        if standardize is not None and roles.find_setting(SettingName.STANDARDIZE):
            settings[SettingName.STANDARDIZE.value] = standardize
        warnings = fill_template(book, roles, table, build_options, settings, is_builtin=is_builtin)
        apply_forecast_options(book, Roles(book.workbook), fit_options.forecast)
    if standardize and not roles.find_setting(SettingName.STANDARDIZE):
        warnings.append(
            "This template works in the data's own units, so --standardize does nothing."
        )
    data_encoding = table.encoding if table else None

    result: NewResult | FitResult
    if fit:
        completed_fit = _fit_new_model(book, fit_options, warnings, data_encoding, timings)
        result = FitResult.from_completed_fit(completed_fit)
        if not completed_fit.has_solution:
            return result
    else:
        summary = TemplateSummary(book, Roles(book.workbook), data_encoding)
        with measure_time(timings, "calculate"):
            book.calculate()
        result = NewResult(
            book=book,
            warnings=(*warnings, *list_unsupported_warnings(book)),
            unsupported=tuple(book.calculator.unsupported_cells),
            output=None,
            timings=timings,
            summary=summary,
        )
    if output_path is None:
        return result
    named_path = None if output is True and not in_place else output_path
    with (
        measure_time(timings, "write"),
        output_paths.reserve_output(named_path, default_path) as output_path,
    ):
        return replace(result, output=result.save(output_path, in_place=in_place))


def _fit_new_model(
    book: Book,
    options: FitOptions,
    build_warnings: list[str],
    data_encoding: str | None,
    timings: dict[str, float],
) -> CompletedFit:
    """Fit the built model, and add the build's warnings and data encoding to the record."""
    timings["statistics"] = 0.0
    fit = run_fit(book, options, timings)
    # Both the build and the fit check the dates of a time series.
    warnings = [warning for warning in build_warnings if warning not in fit.warnings]
    record = replace(fit.record, warnings=[*warnings, *fit.record.warnings])
    if fit.has_solution:
        summary = TemplateSummary(book, Roles(book.workbook), data_encoding)
        sections = summary.build_sections()
        sections += record.data_sections[len(sections) :]
        fields = record.data_fields | summary.to_dict()
        record = replace(record, data_sections=sections, data_fields=fields)
    return replace(fit, record=record)


def _resolve_output(
    book: Book,
    data_path: Path | None,
    output: FilePath | Literal[True] | None,
    in_place: bool,
    is_builtin: bool,
) -> tuple[Path | None, Path]:
    """Return the path to write, if any, and the default path before it is numbered."""
    if data_path:
        default_path = data_path.parent / f"{data_path.stem}-{book.path.name}"
    else:
        default_path = Path(book.path.name) if is_builtin else book.path
    unused_path = output_paths.find_unused_path(default_path)
    if is_builtin:
        if in_place:
            raise SheetmlError("A template that comes with sheetml cannot be changed. Give -o.")
        # Later default names derive from `book.path`, and must not be in the package's directory.
        book.path = unused_path
    if output is True:
        output = None if in_place else unused_path
    output_path = book.resolve_output_path(output, in_place)
    output_paths.check_not_input(output_path, data_path)
    output_paths.check_not_input(output_path, book.document.path if is_builtin else None)
    return output_path, default_path


def _format_label(label: object) -> str:
    return label if isinstance(label, str) else format_column_label(label)


def _format_optional_label(label: Hashable | None) -> str | None:
    return None if label is None else _format_label(label)


def _parse_column_list(labels: Iterable[Hashable] | Hashable, table: DataTable | None) -> list[str]:
    """List the column names in `labels`. A name is split at commas unless it is a header."""

    def is_header(name: str) -> bool:
        return bool(table and table.find_column_name(name))

    # A tuple is either a list of labels or one label of a MultiIndex.
    is_tuple_label = isinstance(labels, tuple) and is_header(format_column_label(labels))
    if isinstance(labels, Iterable) and not isinstance(labels, str) and not is_tuple_label:
        texts = [_format_label(label) for label in labels]
    else:
        texts = [_format_label(labels)]
    names: list[str] = []
    for text in texts:
        names += [text] if is_header(text) else split_list(text)
    return names


def _parse_base_levels(
    base_level: Mapping[Hashable, Scalar] | Iterable[str] | str,
) -> dict[str, str]:
    """Parse the `base_level` option into the level for each column's name."""
    if isinstance(base_level, Mapping):
        return {_format_label(label): format_level(level) for label, level in base_level.items()}
    assignments = [text.partition("=") for text in to_string_list(base_level)]
    if not all(level.strip() for _, _, level in assignments):
        raise SheetmlError("Write --base-level as COLUMN=LEVEL, as in --base-level Sex=male.")
    return {name.strip(): level.strip() for name, _, level in assignments}


def _parse_column_roles(column: Mapping[str, Hashable] | Iterable[str] | str) -> dict[str, str]:
    """Parse the `column` option into the header for each of the template's named columns."""
    if not isinstance(column, Mapping):
        assignments = (text.partition("=") for text in to_string_list(column))
        column = {name: header for name, _, header in assignments}
    headers = {
        name.strip().lower(): _format_optional_label(label) or "" for name, label in column.items()
    }
    if not all(headers.values()):
        raise SheetmlError("Write --column as NAME=HEADER, as in --column event=Failed.")
    return {name: header.strip() for name, header in headers.items()}
