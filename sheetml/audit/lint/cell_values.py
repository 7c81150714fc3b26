"""Rules for calculated values: errors, circular references and stale cached values."""

from collections.abc import Iterator, Sequence

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.cell_references import clip_to_used_range, subtract_areas
from sheetml.audit.explanation.builder import find_failing_step
from sheetml.audit.explanation.evaluation_steps import CellCalculation
from sheetml.audit.lint.context import LintContext, compute_error_mask, find_first_cell
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.audit.lint.finding_ranges import create_finding
from sheetml.engine import Block, find_error_origin
from sheetml.formatting import format_scalar
from sheetml.grid import Area, Cell, Kind, Workbook

_STALE_RELATIVE_TOLERANCE = 1e-6
# As a fraction of the largest magnitude in the block, or of 1 if that is larger.
_STALE_ABSOLUTE_TOLERANCE = 1e-9


def find_error_values(context: LintContext) -> Iterator[Finding]:
    """Report the origin of each error, unless it is intended or every dependent handles it."""
    graph, model_blocks = context.graph, context.model_blocks
    # If a dependent does not handle the error, the error is found from that dependent.
    intermediate_blocks = {
        precedent for block in graph.blocks for precedent in graph.get_direct_precedents(block)
    } - context.cyclic_blocks
    # For the area of each originating block: the origin cell, and a block that it affects.
    origins: dict[Area, tuple[Cell, Block]] = {}
    for block in sorted(context.blocks, key=lambda block: block not in model_blocks):
        kinds = context.workbook.read(block.area).kinds
        if kinds is None or (block in intermediate_blocks and block not in model_blocks):
            continue
        is_error = compute_error_mask(kinds)
        if is_error.any():
            cell = find_error_origin(context.calculator, find_first_cell(block.area, is_error)).cell
            origin_blocks = graph.find_blocks_in(cell.area)
            origin_area = origin_blocks[0].area if origin_blocks else cell.area
            origins.setdefault(origin_area, (cell, block))
    for cell, affected_block in origins.values():
        origin = CellCalculation.from_cell(context.labeler, cell)
        step = find_failing_step(context.labeler, cell)
        # NA() is the usual way to leave a point out of a chart.
        is_intended = step is not None and step.expression == "NA()"
        if affected_block in model_blocks or not is_intended:
            yield _create_error_finding(context, origin, affected_block.area)


def _create_error_finding(
    context: LintContext, origin: CellCalculation, affected_area: Area
) -> Finding:
    if origin.formula:
        variant = FindingVariant.IN_FORMULA
        message = f"{origin.value} begins here, where {origin.formula} is {origin.with_values}."
        fix = f'See its steps with: sheetml explain BOOK "{origin.cell}"'
    else:
        variant = FindingVariant.DEFAULT
        message = f"{origin.value} is entered here as a constant."
        fix = "Enter the correct value, or exclude the record."
    if not affected_area.contains(origin.cell):
        message += f" It propagates to {context.labeler.format_labeled_area(affected_area)}."
    return Finding(origin.cell, RuleId.ERROR_VALUE, message, fix, variant=variant)


def find_circular_references(context: LintContext) -> Iterator[Finding]:
    for entry in context.calculator.unsupported_cells:
        if entry.is_circular:
            rule = RuleId.CIRCULAR_REFERENCE
            yield Finding(entry.origin, rule, f"{entry.cause}.", f"{entry.hint}.")


def find_stale_values(context: LintContext) -> Iterator[Finding]:
    """Find formulas whose cached value in the file differs from their recalculated value.

    Their dependents differ for the same reason, and are not reported.
    """
    workbook, graph = context.workbook, context.graph
    if any(sheet.splices for sheet in workbook.sheets.values()):
        # The data were resized in memory, so the cached values are those of other data.
        return
    volatile_blocks = (block for block in context.blocks if block.is_volatile)
    candidate_blocks = set(context.blocks) - graph.find_block_dependents(volatile_blocks)
    for component in graph.components:
        stale_masks = {}
        for block in component:
            if block in candidate_blocks:
                is_stale = _compute_stale_mask(workbook, block.area)
                if is_stale.any():
                    stale_masks[block] = is_stale
        if not stale_masks:
            continue
        candidate_blocks -= graph.find_block_dependents(component)
        input_areas = _list_input_areas(workbook, component)
        if not any(_compute_stale_mask(workbook, area).any() for area in input_areas):
            yield _create_stale_finding(workbook, stale_masks)


def _create_stale_finding(workbook: Workbook, stale_masks: dict[Block, Mask]) -> Finding:
    """Report the block in `stale_masks` that has the first stale cell."""
    first_cells = {block: find_first_cell(block.area, mask) for block, mask in stale_masks.items()}
    block, cell = min(first_cells.items(), key=lambda item: item[1])
    cached_value = format_scalar(workbook.sheets[cell.sheet].saved_cells.read(cell.area).item())
    calculated_value = format_scalar(workbook.read(cell.area).item())
    return create_finding(
        block.area,
        stale_masks[block],
        RuleId.STALE_VALUE,
        f"The file shows {cached_value}, but the formula gives {calculated_value}.",
        "Set Excel's calculation to automatic and save, or write a copy with sheetml calc.",
    )


def _list_input_areas(workbook: Workbook, component: Sequence[Block]) -> list[Area]:
    """List the areas that the blocks of `component` read outside themselves."""
    areas = (clip_to_used_range(workbook, area) for block in component for area in block.precedents)
    return subtract_areas(areas, (block.area for block in component))


def _compute_stale_mask(workbook: Workbook, area: Area) -> Mask:
    """Mark the cells of `area` that have a cached value, which differs by more than rounding."""
    sheet = workbook.sheets[area.sheet]
    current, cached = sheet.cells.read(area), sheet.saved_cells.read(area)
    is_stale = current.find_differences(cached)
    if is_stale.any():
        scale = np.abs(np.nan_to_num(current.numbers)).max()
        is_close = np.isclose(
            current.numbers,
            cached.numbers,
            rtol=_STALE_RELATIVE_TOLERANCE,
            atol=_STALE_ABSOLUTE_TOLERANCE * max(scale, 1),
        )
        is_numeric = (current.dense_kinds == Kind.NUMBER) & (cached.dense_kinds == Kind.NUMBER)
        is_stale &= ~(is_close & is_numeric)
        is_stale &= (cached.dense_kinds != Kind.BLANK) & (current.dense_kinds != Kind.UNKNOWN)
    return is_stale
