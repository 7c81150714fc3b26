"""The tables of variables and constraints, as in Solver's Answer and Sensitivity reports."""

from functools import cache, partial
from math import inf

from sheetml.audit.provenance import record_format as labels
from sheetml.formatting import round_significant
from sheetml.grid import Cell
from sheetml.layout import DataColumn
from sheetml.optimize import Interval, VariableResult
from sheetml.render.document import ReportRow, ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.statistics_report import (
    HEADER_STYLES,
    MISSING_REASON_HEADER,
    Columns,
    build_inference_columns,
)

_PARAMETERS_TITLE = "Parameters"
_DECREASE_HEADER = "Allowable decrease"
_INCREASE_HEADER = "Allowable increase"
# An allowable change is a difference, whose further digits are rounding error.
_ALLOWABLE_CHANGE_DIGITS = 10


def build_variables_section(record: FitRecord) -> ReportSection:
    """Build the one table of the variables, with their standard errors if they have any."""
    variables = record.solution.variables
    cells = [variable.cell for variable in variables]
    lower_bounds = [variable.lower if variable.lower > -inf else None for variable in variables]
    upper_bounds = [variable.upper if variable.upper < inf else None for variable in variables]
    has_bounds = any(bound is not None for bound in (*lower_bounds, *upper_bounds))
    reduced_costs = [variable.reduced_cost for variable in variables] if has_bounds else []
    if record.is_statistical and not any(reduced_costs):
        reduced_costs = []
    reduced_header = "Reduced cost" if _has_lp_sensitivity(record) else "Reduced gradient"
    cost_ranges = [(variable.cost, variable.cost_range) for variable in variables]
    start_column: Columns = {labels.START_HEADER: [variable.start for variable in variables]}
    values = [variable.value for variable in variables]
    columns: Columns = {
        labels.CELL_HEADER: [str(cell) for cell in cells],
        labels.NAME_HEADER: [record.get_label(cell) for cell in cells],
    }
    statistics, is_calculated = record.statistics, labels.is_calculated(record.solution)
    if record.is_statistical or is_calculated:
        title = _PARAMETERS_TITLE if is_calculated else labels.COEFFICIENTS_TITLE
        columns[labels.ESTIMATE_HEADER] = values
        sheet_columns = {} if is_calculated else start_column
    else:
        title, sheet_columns = labels.VARIABLES_TITLE, {}
        columns |= {**start_column, labels.FINAL_HEADER: values}
    if statistics and statistics.estimates:
        columns |= build_inference_columns(statistics.estimates, statistics.level)
        columns["VIF"] = [statistics.diagnostics.get_coefficient(cell).vif for cell in cells]
    reasons = columns.pop(MISSING_REASON_HEADER, [""] * len(variables))
    states = map(_describe_state, variables)
    columns["State"] = [state or reason for state, reason in zip(states, reasons, strict=True)]
    table = ReportTable.from_columns(
        columns,
        sheet_only={
            **sheet_columns,
            "Multiplies": [_describe_multiplied_column(record, cell) for cell in cells],
            "Lower bound": lower_bounds,
            "Upper bound": upper_bounds,
            reduced_header: reduced_costs,
            "Coefficient": [variable.cost for variable in variables],
            **_build_allowable_columns(cost_ranges),
        },
        legend={
            reduced_header: "the objective's change as the bound that holds a variable rises by 1.",
            "Coefficient": "the variable's weight in the objective.",
            _DECREASE_HEADER: (
                "how far one coefficient can fall, or rise, while this solution holds."
            ),
        },
    )
    table = table.with_number_styles(NumberStyle.ALIGNED, HEADER_STYLES)
    return ReportSection(title, table=table, notes=statistics.notes if statistics else ())


def build_constraints_section(record: FitRecord) -> ReportSection:
    rows = record.solution.constraints
    dual_header = "Shadow price" if _has_lp_sensitivity(record) else "Multiplier"
    table = ReportTable.from_columns(
        {
            labels.CELL_HEADER: [str(row.cell) for row in rows],
            labels.NAME_HEADER: [record.get_label(row.cell) for row in rows],
            labels.VALUE_HEADER: [row.value for row in rows],
            "Must be": [row.constraint.relation for row in rows],
            labels.LIMIT_HEADER: [row.limit for row in rows],
            labels.SLACK_HEADER: [row.slack for row in rows],
            "State": ["binding" if row.is_binding else "not binding" for row in rows],
            dual_header: [row.multiplier for row in rows],
        },
        sheet_only=_build_allowable_columns([(row.limit, row.limit_range) for row in rows]),
        legend={
            dual_header: "the objective's change as the limit rises by 1.",
            _DECREASE_HEADER: "how far one limit can fall, or rise, while its shadow price holds.",
        },
    )
    return ReportSection(
        labels.CONSTRAINTS_TITLE, table=table.with_number_styles(NumberStyle.ALIGNED)
    )


def _has_lp_sensitivity(record: FitRecord) -> bool:
    """Test for the cost coefficients of a linear program, whose duals have Solver's LP headers."""
    return record.solution.variables[0].cost is not None


def _describe_multiplied_column(record: FitRecord, cell: Cell) -> str:
    """Name the data column that `cell` multiplies, without a header that repeats its name."""
    if (column := record.multiplied_columns.get(cell)) is None:
        return ""
    return str(DataColumn(column.area, "") if column.header == record.get_label(cell) else column)


def _describe_state(variable: VariableResult) -> str:
    if variable.is_integer:
        return "binary" if (variable.lower, variable.upper) == (0, 1) else "integer"
    if not variable.is_at_bound:
        return ""
    if variable.lower == variable.upper:
        return "fixed"
    return "at lower bound" if variable.value == variable.lower else "at upper bound"


def _build_allowable_columns(
    ranges: list[tuple[float | None, Interval | None]],
) -> dict[str, ReportRow]:
    """Compute the distance from each value to the two ends of its sensitivity range."""
    # Few of the distances are distinct, so the cache saves most of the formatting.
    round_distance = cache(partial(round_significant, digits=_ALLOWABLE_CHANGE_DIGITS))
    return {
        header: [
            None if value is None or not interval else round_distance(abs(interval[end] - value))
            for value, interval in ranges
        ]
        for end, header in enumerate([_DECREASE_HEADER, _INCREASE_HEADER])
    }
