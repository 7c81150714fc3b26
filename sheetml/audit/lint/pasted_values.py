"""The rule for constants that were pasted from results, and that a refit does not update."""

from collections.abc import Iterator

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.audit.cell_references import (
    clip_to_used_range,
    compute_coverage_mask,
    compute_formula_mask,
    format_cell_formula,
    get_cell_at,
    iter_nodes,
)
from sheetml.audit.lint.context import LintContext
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.audit.lint.finding_ranges import create_finding
from sheetml.audit.lint.saved_problem import has_many_digits
from sheetml.audit.provenance.generated_sheets import find_report_sheet_names
from sheetml.engine import Block
from sheetml.formula import syntax_tree
from sheetml.grid import Area, Cell, Kind

# A pasted column is evident from its first rows, so no more are compared.
_MAX_COMPARED_ROWS = 2000
# An isolated cell far to the right must not widen the area that is read.
_MAX_COMPARED_COLUMNS = 2000
# Excel keeps 15 digits, but a cell of default width shows about 9 for a user to copy.
_RELATIVE_TOLERANCE = 2e-9
# Cell A1 of each of Solver's reports begins with this.
_SOLVER_REPORT_PREFIX = "Microsoft Excel"
_NO_MATCH = -1


class _ResultIndex:
    """A sorted index of the numbers that a refit changes, for binary search.

    A result id is a position in the concatenation of the cells of `areas`.
    """

    def __init__(self, context: LintContext) -> None:
        report_sheets = find_report_sheet_names(context.workbook)
        self.areas = list(context.variables)
        for area in sorted(block.area for block in context.dependent_blocks):
            if area.sheet not in report_sheets:
                bottom = min(area.bottom, area.top + _MAX_COMPARED_ROWS)
                self.areas.append(area._replace(bottom=bottom))
        arrays = [context.workbook.read(area).numbers.ravel() for area in self.areas]
        # A copy that predates the last fit equals that fit's start value.
        if recorded_fit := context.recorded_fit:
            self.areas += [cell.area for cell in recorded_fit.variable_cells]
            arrays += list(recorded_fit.start_values[:, None])
        self.area_offsets = np.cumsum([0, *map(len, arrays)])
        numbers = np.concatenate(arrays)
        result_ids = np.flatnonzero(has_many_digits(numbers))
        self.sorted_ids = result_ids[np.argsort(numbers[result_ids], kind="stable")]
        self.sorted_numbers = numbers[self.sorted_ids]

    def find_ids(self, numbers: Array) -> Index:
        """Return the id of the result that each of `numbers` equals, or `_NO_MATCH`."""
        tolerances = _RELATIVE_TOLERANCE * np.abs(numbers)
        indices = np.searchsorted(self.sorted_numbers, numbers - tolerances)
        indices = np.minimum(indices, self.sorted_numbers.size - 1)
        is_match = np.abs(self.sorted_numbers[indices] - numbers) <= tolerances
        return np.where(is_match & has_many_digits(numbers), self.sorted_ids[indices], _NO_MATCH)

    def get_cell(self, result_id: int) -> Cell:
        area_index = int(np.searchsorted(self.area_offsets, result_id, side="right")) - 1
        return get_cell_at(self.areas[area_index], result_id - int(self.area_offsets[area_index]))


def find_pasted_values(context: LintContext) -> Iterator[Finding]:
    """Find constants, in cells or formulas, that equal a variable cell or one of its dependents."""
    if not context.variables:
        return
    results = _ResultIndex(context)
    if not results.sorted_numbers.size:
        return
    report_sheets = find_report_sheet_names(context.workbook)
    data_areas = {
        area for block in context.model_blocks for area in block.precedents if area.size > 1
    }
    inputs_by_sheet: dict[str, list[Area]] = {}
    for area in (*context.variables, *data_areas):
        inputs_by_sheet.setdefault(area.sheet, []).append(area)
    for sheet in context.workbook.sheets:
        if sheet not in report_sheets:
            yield from _check_constants(context, results, sheet, inputs_by_sheet.get(sheet, []))
    for block in context.blocks:
        yield from _check_formula_literals(context, results, block)


def _check_constants(
    context: LintContext, results: _ResultIndex, sheet: str, input_areas: list[Area]
) -> Iterator[Finding]:
    """Check the constants of `sheet`, except the model's own `input_areas`."""
    columns = context.workbook.sheets[sheet].cells.columns
    last_column = max((column for column in columns if column <= _MAX_COMPARED_COLUMNS), default=1)
    area = clip_to_used_range(context.workbook, Area(sheet, 1, 1, _MAX_COMPARED_ROWS, last_column))
    values = context.workbook.read(area)
    if str(values.item()).startswith(_SOLVER_REPORT_PREFIX):
        # Solver's reports are dated records of one run.
        return
    is_candidate = values.dense_kinds == Kind.NUMBER
    is_candidate &= ~compute_formula_mask(context.calculator, area)
    is_candidate &= ~compute_coverage_mask(area, input_areas)
    result_ids = np.full(area.shape, _NO_MATCH)
    result_ids[is_candidate] = results.find_ids(values.numbers[is_candidate])
    is_copy = result_ids != _NO_MATCH
    if not is_copy.any():
        return
    source = results.get_cell(int(result_ids[is_copy][0]))
    # A sheet with a model of its own began as a copy of another, to try a variant.
    if source.sheet == sheet or all(problem.sheet != sheet for problem in context.problems):
        yield create_finding(
            area,
            is_copy,
            RuleId.PASTED_VALUE,
            f"This constant is a copy of {context.labeler.format_labeled_area(source.area)}, and "
            "a refit does not update it.",
            "Refer to the cell with a formula instead, unless it is meant as a record.",
        )


def _check_formula_literals(
    context: LintContext, results: _ResultIndex, block: Block
) -> Iterator[Finding]:
    numbers: list[float] = []
    for node in iter_nodes(block):
        value = node.value if isinstance(node, syntax_tree.Constant) else None
        if isinstance(value, float) and not value.is_integer():
            # The sign of a literal is parsed as an operator, so both signs are candidates.
            numbers += [value, -value]
    if not numbers:
        return
    cell = block.area.first_cell
    for result_id in results.find_ids(np.array(numbers)).tolist():
        if result_id != _NO_MATCH:
            source = context.labeler.format_labeled_area(results.get_cell(result_id).area)
            yield Finding(
                cell,
                RuleId.PASTED_VALUE,
                f"{format_cell_formula(block, cell)} has a hard-coded copy of {source}, which a "
                "refit does not update.",
                "Refer to the cell instead.",
                variant=FindingVariant.IN_FORMULA,
            )
