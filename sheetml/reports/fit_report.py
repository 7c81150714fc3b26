"""Assemble the sections of a fit report, the most important first."""

import re
from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import NamedTuple

from sheetml.audit.provenance import record_format as labels
from sheetml.formatting import format_scalar, format_truncated_list
from sheetml.grid import Area, Scalar, Values
from sheetml.render.document import ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.optimizer_report import build_optimizer_sections
from sheetml.reports.solution_tables import build_constraints_section, build_variables_section
from sheetml.reports.statistics_report import build_main_metrics_section, build_statistics_sections
from sheetml.version import VERSION

_MAX_LISTED_ITEMS = 12
_CHARACTER_TO_QUOTE = re.compile(r"[^\w.:]")


class FitReport(NamedTuple):
    """The sections of a report. A page puts the warnings and the charts before the `details`.

    Without a solution, there is only `result` and the problem in `details`.
    """

    result: ReportSection
    equation: ReportSection | None
    main_metrics: ReportSection | None
    tables: list[ReportSection]
    details: list[ReportSection]
    record: ReportSection

    @property
    def summary(self) -> list[ReportSection]:
        """The verdict, the equation, the main metrics, and the main tables, as of the variables."""
        return [*filter(None, [self.result, self.equation, self.main_metrics]), *self.tables]


def build_fit_report(record: FitRecord) -> FitReport:
    result, problem = _build_result_section(record), _build_problem_section(record)
    if not record.solution.verdict.has_solution:
        return FitReport(result, None, None, [], [problem], _build_record_section(record))
    equation = ReportSection(labels.EQUATION_TITLE, notes=record.equations)
    tables = [build_variables_section(record), build_constraints_section(record)]
    data_sections = list(map(_round_for_reading, record.data_sections))
    tables += [section for section in data_sections if section.is_main_result]
    details = [
        *build_statistics_sections(record),
        *(section for section in data_sections if not section.is_main_result),
        *([] if labels.is_calculated(record.solution) else [problem]),
        *build_optimizer_sections(record),
    ]
    return FitReport(
        result=result,
        equation=equation if record.equations else None,
        main_metrics=build_main_metrics_section(record),
        tables=[section for section in tables if section.table and section.table.rows],
        details=details,
        record=_build_record_section(record),
    )


def _round_for_reading(section: ReportSection) -> ReportSection:
    if section.table is None or section.table.number_styles:
        return section
    return section._replace(table=section.table.with_number_styles(NumberStyle.ALIGNED))


def format_goal(record: FitRecord) -> str:
    """Describe what was sought. It is "" for a model that is only calculated or iterated."""
    problem = record.solution.problem
    if labels.is_calculated(record.solution):
        return ""
    if problem.objective is None:
        return "Find values that meet the constraints" if problem.constraints else ""
    objective = record.describe_cell(problem.objective)
    if problem.sense == "reach":
        return f"Make {objective} reach {format_scalar(problem.target)}"
    return f"{problem.sense.capitalize()} {objective}"


def _build_problem_section(record: FitRecord) -> ReportSection:
    solution, problem = record.solution, record.solution.problem
    solver_options = []
    if problem.non_negative:
        solver_options.append("variables without a lower bound are non-negative")
    if problem.relax_integers:
        solver_options.append("integer constraints are ignored")
    facts: dict[str, Scalar] = {
        "By changing": _format_items(map(str, problem.variables), ", "),
        "Subject to": _format_items(map(str, problem.constraints), "; "),
        "Solver options": "; ".join(solver_options).capitalize(),
        "Held fixed": _format_assignments(record.provenance.fixed_values),
        "Kind of problem": solution.structure,
        labels.METHOD_LABEL: solution.method,
        "Iterations": solution.iterations,
    }
    if solution.verdict.has_solution and solution.objective is not None:
        facts[labels.START_OBJECTIVE_LABEL] = solution.objective_start
    return ReportSection("Problem and method", _list_filled_facts(facts))


def _build_result_section(record: FitRecord) -> ReportSection:
    solution, has_solution = record.solution, record.solution.verdict.has_solution
    facts: dict[str, Scalar] = {
        labels.STATUS_LABEL: labels.get_status_label(solution),
        "Why": solution.verdict.reason if has_solution else None,
        "Goal": format_goal(record),
        labels.FINAL_OBJECTIVE_LABEL: solution.objective if has_solution else None,
        "Relative gap": solution.gap or None,
    }
    return ReportSection(labels.RESULT_TITLE, _list_filled_facts(facts))


def _list_filled_facts(facts: Mapping[str, Scalar]) -> list[tuple[str, Scalar]]:
    return [(label, value) for label, value in facts.items() if value not in (None, "")]


def _build_record_section(record: FitRecord) -> ReportSection:
    provenance = record.provenance
    facts = {
        "Fitted": provenance.time.isoformat(" ", "seconds"),
        "Input": provenance.source,
        "Input's SHA-256": provenance.sha256,
        labels.ASSIGNMENTS_LABEL: _format_assignments(provenance.assignments),
        labels.OPTIONS_LABEL: _format_command_line(provenance.options),
        "Program": f"sheetml {VERSION}",
    }
    checksum_table = ReportTable(
        [labels.RANGE_HEADER, labels.CHECKSUM_HEADER],
        [[str(area), checksum] for area, checksum in record.checksums.items()],
    )
    return ReportSection(labels.RECORD_TITLE, _list_filled_facts(facts), checksum_table)


def _format_command_line(options: Mapping[str, object]) -> str:
    """Format `options` for the reader. A repeatable option is a tuple of texts or of pairs."""
    arguments = []
    for name, option_value in options.items():
        for value in option_value if isinstance(option_value, tuple) else [option_value]:
            arguments.append("--" + name.replace("_", "-"))
            if value is not True:
                text = "=".join(map(str, value)) if isinstance(value, tuple) else str(value)
                arguments.append(f'"{text}"' if _CHARACTER_TO_QUOTE.search(text) else text)
    return " ".join(arguments)


def _format_assignments(assignments: dict[Area, Values]) -> str:
    def format_assignment(area: Area, values: Values) -> str:
        scalars = values.to_scalars()
        if len(set(scalars)) == 1:
            scalars = scalars[:1]
        texts = (format_scalar(value) or "blank" for value in scalars)
        return f"{area} = {_format_items(texts, ', ')}"

    return _format_items(starmap(format_assignment, assignments.items()), "; ")


def _format_items(texts: Iterable[str], separator: str) -> str:
    return format_truncated_list(list(texts), _MAX_LISTED_ITEMS, separator)
