"""The sections of a fit's report on which algorithms ran, and which optima they found."""

from sheetml.render.document import ReportRow, ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle
from sheetml.reports.fit_record import FitRecord

MAX_LISTED_OPTIMA = 10
# The values of more variables than this are only in the JSON.
MAX_LISTED_VARIABLES = 20


def build_optimizer_sections(record: FitRecord) -> list[ReportSection]:
    solution, sections = record.solution, []
    if len(solution.local_optima) > 1:
        sections.append(
            ReportSection("Local optima", table=_build_optima_table(record), is_sheet_only=True)
        )
    if solution.attempts:
        rows = [
            [
                str(attempt.stage),
                attempt.backend,
                attempt.run_count,
                attempt.iteration_count,
                attempt.objective,
            ]
            for attempt in solution.attempts
        ]
        table = ReportTable(["Stage", "Algorithm", "Runs", "Iterations", "Best objective"], rows)
        sections.append(ReportSection("Attempts", table=table, is_sheet_only=True))
    return sections


def _build_optima_table(record: FitRecord) -> ReportTable:
    variables = record.solution.variables
    listed_count = len(variables) if len(variables) <= MAX_LISTED_VARIABLES else 0
    cells = [variable.cell for variable in variables[:listed_count]]
    labels = [record.get_label(cell) or str(cell) for cell in cells]
    rows: list[ReportRow] = []
    for rank, optimum in enumerate(record.solution.local_optima, 1):
        if rank <= MAX_LISTED_OPTIMA or optimum.is_selected or optimum.is_from_start:
            flags = {"selected": optimum.is_selected, "from the start": optimum.is_from_start}
            notes = [note for note, applies in flags.items() if applies]
            if optimum.defect:
                notes.append(f"rejected: {optimum.defect}")
            values = optimum.values[:listed_count]
            rows.append(
                [f"Optimum {rank}", optimum.objective, optimum.run_count, *values, "; ".join(notes)]
            )
    table = ReportTable(["Rank", "Objective", "Runs", *labels, "Note"], rows)
    # Optima may differ only in the later digits of their objectives.
    return table.with_number_styles(NumberStyle.ALIGNED, {"Objective": NumberStyle.EXACT})
