"""Rules for references to the wrong cells: a missing or extra `$`, or a range that is too short.

The comments describe a fill down a column. If `is_horizontal`, rows and columns change places.
"""

from collections.abc import Iterator

from sheetml.audit.cell_references import (
    clip_to_used_range,
    format_address,
    get_adjacent_area,
    get_edge_position,
    get_record_area,
    get_referenced_area,
)
from sheetml.audit.lint.context import (
    ARITHMETIC_OPERATORS,
    MULTIPLICATIVE_OPERATORS,
    LintContext,
    ReferenceUse,
)
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.engine import Block
from sheetml.formatting import format_list
from sheetml.grid import Area, Kind
from sheetml.layout.model_inputs import count_leading_true
from sheetml.optimize import list_output_areas

# The indices of the arguments that are lookup tables.
_TABLE_ARGUMENTS = {
    **dict.fromkeys(["VLOOKUP", "HLOOKUP", "MATCH", "XMATCH"], (1,)),
    **dict.fromkeys(["LOOKUP", "XLOOKUP"], (1, 2)),
    "INDEX": (0,),
}
_MIN_RANGE_LENGTH = 3
# A parameter above a table has a blank cell and the table's header within this many rows.
_MAX_PARAMETER_DISTANCE = 12
# A range that omits a larger fraction of its length is taken to be a deliberate subset.
_MAX_OMITTED_FRACTION = 0.15


def find_anchoring_errors(context: LintContext) -> Iterator[Finding]:
    """Find references in a fill that are relative but should be absolute, or the reverse."""
    for use in context.uses:
        for is_horizontal in (False, True):
            if not use.block.is_fill or use.block.area.shape[is_horizontal] < _MIN_RANGE_LENGTH:
                continue
            if use.is_relative(is_horizontal) and _is_anchor_missing(context, use, is_horizontal):
                yield _create_missing_anchor_finding(context, use, is_horizontal)
            elif _has_extra_anchor(context, use, is_horizontal):
                yield _create_extra_anchor_finding(use, is_horizontal)


def _create_missing_anchor_finding(
    context: LintContext, use: ReferenceUse, is_horizontal: bool
) -> Finding:
    fill_area, noun = use.block.area, "column" if is_horizontal else "row"
    address = format_address(use.first_area, fill_area.sheet)
    absolute_address = use.first_area.absolute_reference.rpartition("!")[2]
    return Finding(
        fill_area.first_cell,
        RuleId.ANCHORING_ERROR,
        f"{address} has no $ on its {noun}, so over {fill_area.address} it moves off "
        f"{context.labeler.format_labeled_area(use.first_area)} to other cells.",
        f"Write {absolute_address} and fill the formula again.",
        variant=FindingVariant.MISSING_ANCHOR,
    )


def _create_extra_anchor_finding(use: ReferenceUse, is_horizontal: bool) -> Finding:
    fill_area = use.block.area
    address = format_address(use.first_area, fill_area.sheet)
    if is_horizontal:
        noun, variant = "column", FindingVariant.EXTRA_COLUMN_ANCHOR
    else:
        noun, variant = "row", FindingVariant.EXTRA_ROW_ANCHOR
    return Finding(
        fill_area.first_cell,
        RuleId.ANCHORING_ERROR,
        f"{address} has a $ on its {noun}, so all of {fill_area.address} reads the first "
        "record's value, and no formula reads the others.",
        f"Remove the $ from the {noun} and fill the formula again.",
        variant=variant,
    )


def _is_anchor_missing(context: LintContext, use: ReferenceUse, is_horizontal: bool) -> bool:
    """Return whether a relative reference starts on a parameter or a table, and moves off it."""
    first_area, fill_area, cross_axis = use.first_area, use.block.area, not is_horizontal
    if first_area.shape[is_horizontal] > 1:
        return _moves_off_table(context, use, is_horizontal)
    offset = use.get_record_offset(is_horizontal)
    is_same_column = first_area.get_span(cross_axis) == fill_area.get_span(cross_axis)
    if is_same_column and use.area.intersect(fill_area):
        # A recurrence is intended if it starts from the cell directly above it, or from a run of
        # fitted initial states that ends there.
        first, _ = first_area.get_span(is_horizontal)
        initial_states = first_area.with_span(is_horizontal, first, first + max(0, -offset - 1))
        is_seeded = any(
            area.intersect(initial_states) == initial_states for area in context.variables
        )
        return context.overlaps_variables(first_area) and offset < -1 and not is_seeded
    # The first column of the cells that the reference passes over.
    column = get_record_area(use.area, cross_axis, use.area.get_span(cross_axis)[0])
    kinds = context.read_kinds(column).ravel()
    if kinds[0] != Kind.NUMBER:
        return False
    if context.overlaps_variables(first_area):
        intersections = filter(None, map(column.intersect, context.variables))
        variable_count = sum(area.size for area in intersections)
        return 2 * variable_count <= column.size and bool((kinds != Kind.NUMBER).any())
    # Inputs of several kinds are common in one row, but not in one column.
    expects_numbers = use.consumer in ARITHMETIC_OPERATORS or (use.consumer and not is_horizontal)
    passes_header = {Kind.TEXT, Kind.BLANK} <= set(kinds[:_MAX_PARAMETER_DISTANCE].tolist())
    if expects_numbers and offset != 0 and passes_header:
        return True
    return use.consumer in MULTIPLICATIVE_OPERATORS and bool((kinds[1:] == Kind.BLANK).all())


def _moves_off_table(context: LintContext, use: ReferenceUse, is_horizontal: bool) -> bool:
    """Return whether a relative range ends on blanks. A rolling window ends within the data."""
    if not use.is_range_argument:
        return False
    is_lookup_table = use.argument_index in _TABLE_ARGUMENTS.get(use.consumer, ())
    starts_at_data_end = context.is_blank(get_adjacent_area(use.first_area, is_horizontal, 1))
    last_row = get_record_area(use.area, is_horizontal, use.area.get_span(is_horizontal)[1])
    return (is_lookup_table or starts_at_data_end) and context.is_blank(last_row)


def _has_extra_anchor(context: LintContext, use: ReferenceUse, is_horizontal: bool) -> bool:
    """Return whether an absolute reference reads the first record of an otherwise unread column."""
    first, last = use.block.area.get_span(is_horizontal)
    if use.area.get_span(is_horizontal) != (first, first):
        return False
    column = use.first_area.with_span(is_horizontal, first, last)
    if context.overlaps_variables(use.first_area) or not context.has_only_numbers(column):
        return False
    # The column must span the same records as the fill, and no more.
    for direction in (1, -1):
        if context.has_only_constant_numbers(get_adjacent_area(column, is_horizontal, direction)):
            return False
    later_records = column.with_span(is_horizontal, first + 1, last)
    precedents = (area for block in context.graph.blocks for area in block.precedents)
    return not any(map(later_records.intersect, precedents))


def find_short_ranges(context: LintContext) -> Iterator[Finding]:
    """Find fixed ranges that omit a few records at either end of their data."""
    for use in context.uses:
        if use.first_area.size == 1:
            continue
        for is_horizontal in (False, True):
            is_fixed = use.first_area.get_span(is_horizontal) == use.area.get_span(is_horizontal)
            if is_fixed and use.first_area.shape[is_horizontal] >= _MIN_RANGE_LENGTH:
                yield from _check_range_ends(context, use, is_horizontal)


def _check_range_ends(
    context: LintContext, use: ReferenceUse, is_horizontal: bool
) -> Iterator[Finding]:
    area, sheet = use.first_area, use.block.area.sheet
    ends = (_find_omitted_records(context, use, is_horizontal, direction) for direction in (-1, 1))
    omitted_areas = list(filter(None, ends))
    omitted_count = sum(omitted.shape[is_horizontal] for omitted in omitted_areas)
    if not 0 < omitted_count <= max(1, _MAX_OMITTED_FRACTION * area.shape[is_horizontal]):
        return
    omitted_addresses = format_list([format_address(omitted, sheet) for omitted in omitted_areas])
    full_range = Area.bounding_box([area, *omitted_areas])
    yield Finding(
        use.block.area.first_cell,
        RuleId.SHORT_RANGE,
        f"The range {format_address(area, sheet)} is shorter than the data: it omits "
        f"{omitted_addresses}.",
        f"Extend it to {format_address(full_range, sheet)}.",
    )


def _find_omitted_records(
    context: LintContext, use: ReferenceUse, is_horizontal: bool, direction: int
) -> Area | None:
    """Find the records that continue the range of `use`, unless their omission looks deliberate."""
    area = use.first_area
    omitted = _find_continuation(context, area, is_horizontal, direction)
    if omitted is None or omitted.intersect(use.block.area):
        return None
    # A range of their own, such as that of a test set, shows that the split is deliberate.
    for candidate in context.uses:
        is_omitted_range = candidate.is_range_argument and candidate.area.intersect(omitted)
        if is_omitted_range and not candidate.area.intersect(area):
            return None
    # Ranges that are paired cell by cell can only grow together, and lagged ones never do.
    for sibling in context.get_uses(use.block):
        paired = sibling.first_area
        if sibling.consumer == use.consumer and paired.shape == area.shape and paired != area:
            is_lagged = paired.intersect(area)
            if is_lagged or not _find_continuation(context, paired, is_horizontal, direction):
                return None
    precedents = context.graph.find_precedents([omitted])
    if direction < 0:
        # A recurrence may omit its burn-in, and constants above the data may be anything.
        return omitted if precedents and not precedents & context.cyclic_blocks else None
    is_forecast = any(_lacks_inputs(context, block, omitted, is_horizontal) for block in precedents)
    return None if is_forecast else omitted


def _lacks_inputs(context: LintContext, block: Block, omitted: Area, is_horizontal: bool) -> bool:
    """Return whether `block` reads a blank in the first record of `omitted`, as a forecast does."""
    position = omitted.get_span(is_horizontal)[0]
    record_area = block.area.intersect(get_record_area(block.area, is_horizontal, position))
    return record_area is not None and any(
        context.is_blank(get_referenced_area(use.reference, record_area))
        for use in context.list_relative_uses(block, is_horizontal)
    )


def _find_continuation(
    context: LintContext, area: Area, is_horizontal: bool, direction: int
) -> Area | None:
    """Find the adjacent records in `direction` with the same formulas or kinds of constant."""
    next_row = get_adjacent_area(area, is_horizontal, direction)
    if next_row is None or area != clip_to_used_range(context.workbook, area):
        return None
    end_position = get_edge_position(area, is_horizontal, direction)
    end_row = get_record_area(area, is_horizontal, end_position)
    # If an adjacent column ends here, the further rows lack their outcome and are to be forecast.
    for side in (1, -1):
        neighbor = get_adjacent_area(end_row, not is_horizontal, side)
        if not neighbor or not context.has_only_constant_numbers(neighbor):
            continue
        if context.is_blank(get_adjacent_area(neighbor, is_horizontal, direction)):
            return None
    blocks = context.graph.find_blocks_in(end_row)
    if not blocks:
        return None if is_horizontal else _find_more_data_rows(context, end_row, direction)
    if all(block.is_fill and block.area.intersect(next_row) for block in blocks):
        fill_ends = [get_edge_position(block.area, is_horizontal, direction) for block in blocks]
        nearest_end = min(fill_ends) if direction > 0 else max(fill_ends)
        return area.with_span(is_horizontal, *sorted([end_position + direction, nearest_end]))
    is_below = direction > 0 and not is_horizontal
    return next_row if is_below and _is_unreferenced_term(context, area, next_row) else None


def _is_unreferenced_term(context: LintContext, area: Area, next_row: Area) -> bool:
    """Return whether the different formula in `next_row` is a term that nothing reads.

    A total would read `area` or another range, whereas a term reads single cells of its own row.
    """
    blocks = context.graph.find_blocks_in(next_row)
    if len(blocks) != 1 or blocks[0].area != next_row or not context.has_only_numbers(next_row):
        return False
    precedents = blocks[0].precedents
    if any(precedent.size > 1 or precedent.intersect(area) for precedent in precedents):
        return False
    if not any(precedent.top == next_row.top for precedent in precedents):
        return False
    if any(use.area.intersect(next_row) for use in context.uses):
        return False
    return not any(
        next_row.intersect(output_area)
        for problem in context.problems
        for output_area in list_output_areas(context.workbook, problem)
    )


def _find_more_data_rows(context: LintContext, end_row: Area, direction: int) -> Area | None:
    """Find the contiguous rows beyond `end_row` with numbers and text in the same columns."""
    last_used_row = context.workbook.sheets[end_row.sheet].cells.last_row
    search_area = get_adjacent_area(end_row, False, direction, last_used_row)
    next_row = get_adjacent_area(end_row, False, direction)
    expected_kinds = context.read_kinds(end_row)
    if not search_area or not next_row or Kind.NUMBER not in expected_kinds:
        return None
    if (context.read_kinds(next_row) != expected_kinds).any():
        return None
    if context.graph.find_blocks_in(next_row):
        return None
    if context.overlaps_variables(end_row) != context.overlaps_variables(next_row):
        return None
    is_matching_row = (context.read_kinds(search_area) == expected_kinds).all(axis=1)
    row_count = count_leading_true(is_matching_row[::direction])
    return get_adjacent_area(end_row, False, direction, row_count)
