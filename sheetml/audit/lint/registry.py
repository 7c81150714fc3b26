"""The lists of lint rules, and the functions that run them on a problem or a workbook."""

from sheetml.audit.lint import (
    arithmetic,
    dropped_rows,
    inconsistent_formulas,
    input_data,
    range_references,
    row_counts,
    unused_features,
)
from sheetml.audit.lint.context import LintContext, LintRule
from sheetml.audit.lint.finding import Finding
from sheetml.audit.provenance.generated_sheets import find_report_sheet_names
from sheetml.engine import Calculator
from sheetml.optimize import Problem, find_problem_blocks, read_saved_problems

# The rules that are cheap enough to run in every fit.
FIT_RULES: list[LintRule] = [
    inconsistent_formulas.find_inconsistent_fills,
    inconsistent_formulas.find_short_fills,
    range_references.find_anchoring_errors,
    range_references.find_short_ranges,
    input_data.find_numbers_as_text,
    input_data.find_blanks_read_as_zero,
    input_data.find_hidden_rows,
    dropped_rows.find_dropped_rows,
    row_counts.find_hardcoded_row_counts,
    arithmetic.find_negated_powers,
    arithmetic.find_underflows,
    unused_features.find_unused_features,
]


def check_problem(calculator: Calculator, problem: Problem) -> list[Finding]:
    """Run `FIT_RULES` on the formulas and data that `problem` depends on.

    The findings are written to the Fit sheet, so they quote no hidden cell.
    """
    blocks = find_problem_blocks(calculator, problem)
    context = LintContext(calculator, blocks, [problem], exclude_hidden=True)
    return context.run_rules(FIT_RULES)


def _load_workbook_rules() -> list[LintRule]:
    """Load the rules that only `check` and `report` run.

    A fit rejects, corrects or warns of these errors itself, and does not pay for the imports.
    """
    from sheetml.audit.lint import cell_values, pasted_values, saved_problem

    return [
        cell_values.find_error_values,
        cell_values.find_circular_references,
        saved_problem.find_invalid_solver_models,
        saved_problem.check_saved_coefficients,
        pasted_values.find_pasted_values,
        saved_problem.find_changes_since_fit,
        cell_values.find_stale_values,
    ]


def check_workbook(
    calculator: Calculator, sheet: str | None = None, exclude_hidden: bool = False
) -> list[Finding]:
    """Run every rule on a calculated workbook. If `sheet` is given, keep only its findings."""
    from sheetml.audit.provenance.record_reader import RecordedFit

    workbook = calculator.workbook
    report_sheets = find_report_sheet_names(workbook)
    blocks = [block for block in calculator.graph.blocks if block.area.sheet not in report_sheets]
    context = LintContext(
        calculator,
        blocks,
        read_saved_problems(workbook),
        RecordedFit.from_workbook(workbook),
        exclude_hidden,
    )
    findings = context.run_rules(FIT_RULES + _load_workbook_rules())
    return [finding for finding in findings if sheet in (None, finding.cell.sheet)]
