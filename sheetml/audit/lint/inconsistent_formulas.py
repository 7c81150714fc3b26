"""Rules for cells that interrupt a filled formula: a constant, another formula, or a blank.

The comments describe a fill down a column. If `is_horizontal`, rows and columns change places.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    compute_coverage_mask,
    compute_formula_mask,
    extend_to_sheet_edges,
    format_cell_formula,
    get_adjacent_area,
    get_edge_position,
    get_referenced_area,
    list_function_names,
)
from sheetml.audit.lint.context import LintContext, ReferenceUse
from sheetml.audit.lint.cross_axis_consistency import is_consistent_on_cross_axis
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.audit.lint.finding_ranges import combine_findings, find_runs
from sheetml.engine import Block
from sheetml.formatting import format_scalar
from sheetml.grid import Area, Cell, Kind
from sheetml.layout.model_inputs import count_leading_true

# More cells than this between two runs of a formula may be a table of their own.
_MAX_GAP_LENGTH = 3
_MIN_FILL_LENGTH = 3
# The runs of a formula around a gap must together be this many times as long as the gap.
_MIN_FILL_TO_GAP_RATIO = 3
# A shorter fill may belong to a matrix, which has constant zeros in it and limits beside it.
_MIN_TABLE_LENGTH = 10
_MAX_FINDINGS_PER_COLUMN = 5


class _Gap(NamedTuple):
    """Cells that are expected to have the formula of `fill`, which `fill_length` cells do have."""

    area: Area
    fill: Block
    is_horizontal: bool
    fill_length: int


def find_inconsistent_fills(context: LintContext) -> Iterator[Finding]:
    """Check the gaps of every fill. Many findings of one rule in one column are combined."""
    candidates = [
        (gap, finding)
        for fill in context.fill_blocks
        for is_horizontal in (False, True)
        for gap in _find_gaps(context, fill, is_horizontal)
        for finding in _check_gap(context, gap)
    ]
    # A cell that interrupts both its column and its row gets the formula of the longer fill.
    candidates.sort(key=lambda candidate: -candidate[0].fill_length)
    best_candidates: dict[tuple[Cell, RuleId], tuple[_Gap, Finding]] = {}
    for gap, finding in candidates:
        best_candidates.setdefault((finding.cell, finding.rule), (gap, finding))
    findings_by_column: dict[object, list[Finding]] = {}
    for gap, finding in best_candidates.values():
        column_span = finding.ranges[0].get_span(not gap.is_horizontal)
        key = finding.cell.sheet, gap.is_horizontal, column_span, finding.rule
        findings_by_column.setdefault(key, []).append(finding)
    for findings in findings_by_column.values():
        if len(findings) <= _MAX_FINDINGS_PER_COLUMN:
            yield from findings
        else:
            yield combine_findings(findings)


def _find_gaps(context: LintContext, fill: Block, is_horizontal: bool) -> Iterator[_Gap]:
    """Find the cells between `fill` and another run of its formula, or at the end of its table."""
    length = fill.area.shape[is_horizontal]
    for direction in (1, -1):
        search_length = max(_MAX_GAP_LENGTH, length) + 1
        search_area = get_adjacent_area(fill.area, is_horizontal, direction, search_length)
        if search_area is None:
            continue
        continuations = [
            block.area
            for block in context.graph.find_blocks_in(search_area)
            if block.is_fill and block.tree == fill.tree
        ]
        for continuation in continuations:
            if gap := _find_inner_gap(context, fill, continuation, is_horizontal, direction):
                yield gap
        if length < _MIN_FILL_LENGTH:
            continue
        nearby_area = get_adjacent_area(fill.area, is_horizontal, direction, _MAX_GAP_LENGTH + 1)
        end_row = get_adjacent_area(fill.area, is_horizontal, direction)
        assert nearby_area and end_row
        if any(map(nearby_area.intersect, continuations)):
            continue
        if _is_end_record(context, fill, end_row, is_horizontal, direction):
            area = _extend_end_gap(context, fill, end_row, is_horizontal, direction)
            yield _Gap(area, fill, is_horizontal, length)


def _find_inner_gap(
    context: LintContext, fill: Block, continuation: Area, is_horizontal: bool, direction: int
) -> _Gap | None:
    """Find the gap between `fill` and `continuation`, another run of the same formula."""
    before, after = (fill.area, continuation) if direction > 0 else (continuation, fill.area)
    span = before.get_span(is_horizontal)[1] + 1, after.get_span(is_horizontal)[0] - 1
    area = before.with_span(is_horizontal, *span).intersect(after.with_span(is_horizontal, *span))
    if area is None:
        return None
    gap_length = area.shape[is_horizontal]
    fill_length = before.shape[is_horizontal] + after.shape[is_horizontal]
    if fill_length < _MIN_FILL_TO_GAP_RATIO * gap_length:
        return None
    gap = _Gap(area, fill, is_horizontal, fill_length)
    return gap if gap_length <= _MAX_GAP_LENGTH or _is_inside_table(context, gap) else None


def _is_inside_table(context: LintContext, gap: _Gap) -> bool:
    """Return whether a long `gap` has no header, and has a column without the fill's formula."""
    if Kind.TEXT in context.read_kinds(gap.area):
        return False
    blocks = context.graph.find_blocks_in(gap.area)
    filled_areas = (block.area for block in blocks if block.tree == gap.fill.tree)
    is_filled = compute_coverage_mask(gap.area, filled_areas)
    return not is_filled.any(axis=int(gap.is_horizontal)).all()


def _is_end_record(
    context: LintContext, fill: Block, end_row: Area, is_horizontal: bool, direction: int
) -> bool:
    """Return whether `end_row`, adjacent to `fill`, is one more record and needs its formula.

    A recurrence, or a formula that reads another record, needs a different first or last row.
    """
    if fill in context.cyclic_blocks:
        return False
    if context.is_blank(end_row) or Kind.TEXT in context.read_kinds(end_row):
        return False
    is_short = fill.area.shape[is_horizontal] < _MIN_TABLE_LENGTH
    is_constant = context.has_only_constant_numbers(end_row)
    if is_short and is_constant and not context.workbook.read(end_row).numbers.any():
        return False
    if not _has_inputs(context, fill, end_row, is_horizontal):
        return False
    inputs = context.list_relative_uses(fill, is_horizontal)
    if any(use.get_record_offset(is_horizontal) * direction > 0 for use in inputs):
        return False
    end_blocks = context.graph.find_blocks_in(end_row)
    if not all(_could_be_accidental(block, fill, is_horizontal) for block in end_blocks):
        return False
    # Another formula must read the row together with the fill, unless nothing reads the fill.
    joint_uses = _list_uses_containing(context, Area.bounding_box([fill.area, end_row]))
    if any(not use.block.area.intersect(end_row) for use in joint_uses):
        return True
    return not any(use.area.intersect(fill.area) for use in context.uses)


def _list_uses_containing(context: LintContext, area: Area) -> list[ReferenceUse]:
    return [use for use in context.uses if use.area.intersect(area) == area]


def _could_be_accidental(block: Block, fill: Block, is_horizontal: bool) -> bool:
    """Return False for a fill of its own, and for an unrelated formula that ends a short row."""
    if block.area.size > 1:
        return False
    is_short_row = is_horizontal and fill.area.shape[1] < _MIN_TABLE_LENGTH
    return not is_short_row or list_function_names(fill) == list_function_names(block)


def _extend_end_gap(
    context: LintContext, fill: Block, end_row: Area, is_horizontal: bool, direction: int
) -> Area:
    """Extend `end_row` over further rows of constant numbers.

    A total of `fill` must cover those rows, or its formula must resume after them.
    """
    if not context.has_only_constant_numbers(end_row):
        return end_row
    joint_uses = _list_uses_containing(context, Area.bounding_box([fill.area, end_row]))
    totalled_areas = [use.area for use in joint_uses if use.is_range_argument]
    extent = totalled_areas[0] if totalled_areas else extend_to_sheet_edges(end_row, is_horizontal)
    start = end_row.get_span(is_horizontal)[0]
    limit = get_edge_position(
        clip_to_used_range(context.workbook, extent), is_horizontal, direction
    )
    search_area = end_row.with_span(is_horizontal, *sorted([start, limit]))
    is_constant_number = context.read_kinds(search_area) == Kind.NUMBER
    is_constant_number &= ~compute_formula_mask(context.calculator, search_area)
    is_constant_row = is_constant_number.all(axis=int(not is_horizontal))
    row_count = count_leading_true(is_constant_row[::direction])
    stop = start + direction * max(0, row_count - 1)
    run = end_row.with_span(is_horizontal, *sorted([start, stop]))
    if totalled_areas or _has_formula_beside(context, fill, run, is_horizontal, direction):
        return run
    return end_row


def _has_formula_beside(
    context: LintContext, fill: Block, area: Area, is_horizontal: bool, direction: int
) -> bool:
    """Return whether a cell next to `area`, in `direction`, has the formula of `fill`."""
    adjacent_area = get_adjacent_area(area, is_horizontal, direction)
    return adjacent_area is not None and any(
        block.tree == fill.tree for block in context.graph.find_blocks_in(adjacent_area)
    )


def _has_inputs(context: LintContext, fill: Block, area: Area, is_horizontal: bool) -> bool:
    """Return whether the formula of `fill` would find its usual kinds of input in `area`'s rows."""
    inputs = context.list_relative_uses(fill, is_horizontal)
    for use in inputs:
        kinds = context.read_kinds(get_referenced_area(use.reference, area))
        expects_text = Kind.TEXT in context.read_kinds(use.first_area)
        if (kinds == Kind.BLANK).all() or (Kind.TEXT in kinds) != expects_text:
            return False
    return bool(inputs)


def _check_gap(context: LintContext, gap: _Gap) -> Iterator[Finding]:
    fill_area = gap.fill.area
    # A row of headers consists of references to texts, in no particular order.
    if gap.is_horizontal and fill_area.shape[0] == 1 and Kind.TEXT in context.read_kinds(fill_area):
        return
    yield from _check_gap_formulas(context, gap)
    kinds = context.read_kinds(gap.area)
    is_constant = ~compute_formula_mask(context.calculator, gap.area)
    is_constant &= ~compute_coverage_mask(gap.area, context.variables)
    yield from _check_gap_numbers(context, gap, is_constant & (kinds == Kind.NUMBER))
    yield from _check_gap_blanks(context, gap, is_constant & (kinds == Kind.BLANK))


def _check_gap_formulas(context: LintContext, gap: _Gap) -> Iterator[Finding]:
    for block in context.graph.find_blocks_in(gap.area):
        area = block.area.intersect(gap.area)
        assert area
        cell = area.first_cell
        if context.overlaps_variables(area) or not _is_inconsistent(context, gap, block, cell):
            continue
        formula, column = format_cell_formula(block, cell), _describe_fill(context, gap, cell)
        if _differs_only_by_anchors(gap.fill, block, cell):
            rule = RuleId.ANCHORING_ERROR
            message = (
                f"{formula} differs from {column} by a $, so it reads other cells when filled."
            )
        else:
            rule = RuleId.INCONSISTENT_FORMULA
            message = f"{formula} differs from the formula of {column}."
        yield _create_gap_finding(gap, area, rule, message)


def _check_gap_numbers(context: LintContext, gap: _Gap, is_number: Mask) -> Iterator[Finding]:
    cross_axis = not gap.is_horizontal
    for run in find_runs(gap.area, is_number):
        # Constants that outnumber the formulas beside them are data that cross the fill,
        # unless the formula encloses them in that direction too.
        is_data = run.shape[cross_axis] > gap.fill_length and not all(
            _has_formula_beside(context, gap.fill, run, cross_axis, direction)
            for direction in (-1, 1)
        )
        if not is_data:
            column = _describe_fill(context, gap, run.first_cell)
            value = format_scalar(context.workbook.read(run.first_cell.area).item())
            message = f"The number {value} is hard-coded in {column}, so it is never recalculated."
            yield _create_gap_finding(gap, run, RuleId.HARDCODED_NUMBER, message)


def _check_gap_blanks(context: LintContext, gap: _Gap, is_blank: Mask) -> Iterator[Finding]:
    for run in find_runs(gap.area, is_blank):
        is_spacer = gap.is_horizontal and context.is_blank(run._replace(bottom=run.top + 1))
        if not is_spacer and _has_inputs(context, gap.fill, run.first_cell.area, gap.is_horizontal):
            column = _describe_fill(context, gap, run.first_cell)
            message = f"The formula of {column} is missing here, so this record has no result."
            yield _create_gap_finding(gap, run, RuleId.MISSING_FORMULA, message)


def _describe_fill(context: LintContext, gap: _Gap, cell: Cell) -> str:
    """Name the column of the fill that `cell` interrupts, for a message."""
    noun = "row" if gap.is_horizontal else "column"
    column = cell.area.with_span(gap.is_horizontal, *gap.fill.area.get_span(gap.is_horizontal))
    label = context.labeler.get_label(column.first_cell)
    return f"the filled {noun} {label}" if label else f"a filled {noun}"


def _create_gap_finding(gap: _Gap, area: Area, rule: RuleId, message: str) -> Finding:
    fix = f"Fill the formula over it again: {format_cell_formula(gap.fill, area.first_cell)}"
    return Finding(area.first_cell, rule, message, fix, (area,))


def _is_inconsistent(context: LintContext, gap: _Gap, block: Block, cell: Cell) -> bool:
    """Return whether `block`, which has `cell` in `gap`, should have the fill's formula."""
    fill = gap.fill
    if block.tree == fill.tree or _is_deliberate(context, gap, block):
        return False
    actual, expected = format_cell_formula(block, cell), format_cell_formula(fill, cell)
    # Extra $ signs on the same cells do not change the value.
    reads_same_cells = actual.replace("$", "") == expected.replace("$", "")
    if reads_same_cells and actual.count("$") >= expected.count("$"):
        return False
    return not is_consistent_on_cross_axis(context, fill, block, gap.is_horizontal, gap.fill_length)


def _is_deliberate(context: LintContext, gap: _Gap, block: Block) -> bool:
    """Return whether `block` is a subtotal of the fill, an array, or a fill that crosses it."""
    fill, is_horizontal = gap.fill, gap.is_horizontal
    aggregates_fill = any(
        use.is_range_argument
        and use.first_area.shape[is_horizontal] > 1
        and use.first_area.intersect(fill.area)
        for use in context.get_uses(block)
    )
    if aggregates_fill and not any(use.is_range_argument for use in context.get_uses(fill)):
        return True
    block_first, block_last = block.area.get_span(not is_horizontal)
    fill_first, fill_last = fill.area.get_span(not is_horizontal)
    return not block.is_fill or block_first < fill_first or block_last > fill_last


def _differs_only_by_anchors(fill: Block, block: Block, cell: Cell) -> bool:
    """Return whether the formulas are equal without `$`, in `cell` or where `fill` begins."""
    return any(
        format_cell_formula(fill, origin).replace("$", "")
        == format_cell_formula(block, origin).replace("$", "")
        for origin in (cell, fill.area.first_cell, fill.formula.origin)
    )


def find_short_fills(context: LintContext) -> Iterator[Finding]:
    """Find data that were appended to a table without its formulas, once for each row."""
    reported_rows: set[tuple[str, bool, int]] = set()
    for fill in context.fill_blocks:
        is_horizontal = fill.area.shape[0] == 1
        next_row = get_adjacent_area(fill.area, is_horizontal, 1)
        if next_row is None or fill.area.shape[is_horizontal] < _MIN_TABLE_LENGTH:
            continue
        key = next_row.sheet, is_horizontal, next_row.get_span(is_horizontal)[0]
        if key not in reported_rows and _is_unfilled_record(context, fill, next_row, is_horizontal):
            reported_rows.add(key)
            yield Finding(
                next_row.first_cell,
                RuleId.SHORT_FILL,
                "The data continue here, but the formulas of "
                f"{context.labeler.format_labeled_area(fill.area)} stop.",
                "Fill the formulas to the end of the data, and extend the ranges that total them.",
            )


def _is_unfilled_record(
    context: LintContext, fill: Block, next_row: Area, is_horizontal: bool
) -> bool:
    """Return whether `next_row` is blank although it has all the inputs of `fill` as constants."""
    if not context.is_blank(next_row):
        return False
    if is_horizontal and Kind.TEXT in context.read_kinds(fill.area):
        # A row of headers may refer to only some of the headers of another row.
        return False
    nearby_area = get_adjacent_area(fill.area, is_horizontal, 1, _MAX_GAP_LENGTH + 1)
    if nearby_area is None or context.graph.find_blocks_in(nearby_area):
        return False
    start = fill.area.get_span(is_horizontal)[0]
    for use in context.list_relative_uses(fill, is_horizontal):
        if use.first_area.get_span(is_horizontal) != (start, start):
            return False
        if context.graph.find_blocks_in(get_referenced_area(use.reference, next_row)):
            return False
    return _has_inputs(context, fill, next_row, is_horizontal)
