"""Collect the content of the HTML report, and render its Jinja template."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files

import jinja2

from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.lint.finding import Finding
from sheetml.audit.provenance.record_format import get_status_label
from sheetml.engine import Calculator
from sheetml.formatting import format_scalar
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.optimize import find_problem_blocks
from sheetml.render.document import ReportTable, is_number
from sheetml.reports.classifier.training_rows import find_training_rows
from sheetml.reports.fit_plots import create_visible_plots
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.fit_report import build_fit_report, format_goal
from sheetml.reports.html.classifier_figures import draw_classifier_figures
from sheetml.reports.html.estimate_figures import draw_intervals, draw_objective_surface
from sheetml.reports.html.hidden_content import erase_hidden_ids, list_visible_formulas
from sheetml.reports.html.row_table import RowTable
from sheetml.reports.html.svg_figure import SvgFigure, draw_plot

_MAX_LISTED_FORMULAS = 80
_MAX_TABLE_ROWS = 1000
_MAX_UNSCROLLED_ROWS = 40


def render_report(
    calculator: Calculator, record: FitRecord, findings: Sequence[Finding], notes: Sequence[str]
) -> str:
    """Render the report. `calculator` must have the fitted values, and must not be reused."""
    problem, roles = record.solution.problem, Roles.from_workbook(calculator.workbook)
    labeler = FormulaLabeler(calculator, problem.areas, exclude_hidden=True)
    record = erase_hidden_ids(calculator.workbook, record)
    blocks = find_problem_blocks(calculator, problem)
    if roles:
        blocks |= calculator.graph.find_precedents(roles.get_areas(RoleName.PREDICTION))
    script = files(__package__).joinpath("report.js").read_text("utf-8")
    formulas = list_visible_formulas(labeler, blocks)
    plots = create_visible_plots(calculator.workbook, record)
    return _load_template().render(
        source=record.provenance.source,
        solution=record.solution,
        status_label=get_status_label(record.solution),
        goal=format_goal(record),
        notes=notes,
        findings=findings,
        report=build_fit_report(record),
        formulas=formulas[:_MAX_LISTED_FORMULAS],
        omitted_formula_count=len(formulas[_MAX_LISTED_FORMULAS:]),
        hidden_formula_count=len(blocks) - len(formulas),
        max_unscrolled_rows=_MAX_UNSCROLLED_ROWS,
        max_table_rows=_MAX_TABLE_ROWS,
        row_table=RowTable.from_record(labeler, record),
        fit_figures=[
            *map(draw_plot, plots),
            *draw_intervals(record),
            *draw_objective_surface(calculator, record),
        ],
        classifier_figures=list(_draw_figures_if_classifier(labeler, record, roles)),
        script=script,
        # The Content Security Policy allows only the script with this hash.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_value"] = format_scalar
    environment.globals["list_numeric_flags"] = _list_numeric_flags
    environment.tests["numeric"] = is_number
    return environment.get_template("report.html")


def _list_numeric_flags(table: ReportTable) -> list[bool]:
    return list(map(table.is_numeric_column, range(len(table.headers))))


def _draw_figures_if_classifier(
    labeler: FormulaLabeler, record: FitRecord, roles: Roles | None
) -> Iterator[SvgFigure]:
    if rows := find_training_rows(labeler.calculator, record, roles):
        yield from draw_classifier_figures(labeler, rows)
