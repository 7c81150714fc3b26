"""The rule for data columns that appear to be features, but that no formula reads."""

from collections.abc import Iterator

from sheetml.audit.lint.context import LintContext
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.grid import Area
from sheetml.layout import find_header, find_multiplied_columns
from sheetml.optimize import Problem, find_problem_blocks


def find_unused_features(context: LintContext) -> Iterator[Finding]:
    """Find an unread numeric column between the features, or beside them with a coefficient."""
    for problem in context.problems:
        features = _find_feature_columns(context, problem)
        if not features or features[0].shape[0] == 1:
            continue
        table = Area.bounding_box(features)
        read_areas = {area for block in context.graph.blocks for area in block.precedents}
        for column_number in range(max(1, table.left - 1), table.right + 2):
            column = table._replace(left=column_number, right=column_number)
            if any(map(column.intersect, read_areas)) or not context.has_only_numbers(column):
                continue
            header = find_header(context.workbook, column)
            if header and header in map(context.labeler.get_label, problem.cells):
                evidence = "has a coefficient"
            elif table.left < column_number < table.right:
                evidence = "lies among the features"
            else:
                continue
            yield Finding(
                column.first_cell,
                RuleId.UNUSED_FEATURE,
                f"No formula reads {context.labeler.format_labeled_area(column)}, though it "
                f"{evidence}.",
                "Add it to the formula that uses the other features, or move it out of the table.",
            )


def _find_feature_columns(context: LintContext, problem: Problem) -> list[Area]:
    """Find the columns that a variable cell multiplies, and that have the rows of the first."""
    blocks = sorted(find_problem_blocks(context.calculator, problem), key=lambda block: block.area)
    columns = [
        column.area
        for cell, column in find_multiplied_columns(context.workbook, blocks).items()
        if context.overlaps_variables(cell.area)
    ]
    return [
        area for area in columns if (area.top, area.bottom) == (columns[0].top, columns[0].bottom)
    ]
