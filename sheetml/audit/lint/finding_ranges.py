"""Merge the findings of one rule in adjacent cells into one finding for the range."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.formatting import format_list
from sheetml.grid import Area

_MAX_LISTED_RANGES = 5


def find_runs(area: Area, mask: Mask) -> list[Area]:
    """Return the cells of `area` at which `mask` is true, as sorted rectangles."""
    # (columns, rows + 1): 1 where a vertical run starts, and -1 just after its end.
    edges = np.diff(mask.reshape(area.shape).T.astype(np.int8), prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0).tolist(), np.argwhere(edges < 0)[:, 1].tolist()
    runs = []
    for (column_index, start), stop in zip(starts, stops, strict=True):
        column = area.left + column_index
        runs.append(Area(area.sheet, area.top + start, column, area.top + stop - 1, column))
    return merge_areas(runs)


def merge_areas(areas: Iterable[Area]) -> list[Area]:
    """Merge the areas that together form a rectangle, first vertically and then horizontally."""
    merged = list(areas)
    for is_horizontal in (False, True):
        ordered = sorted(
            merged, key=lambda area: (area.sheet, area.get_span(not is_horizontal), area)
        )
        merged = ordered[:1]
        for area in ordered[1:]:
            previous = merged[-1]
            is_aligned = previous.get_span(not is_horizontal) == area.get_span(not is_horizontal)
            is_adjacent = area.get_span(is_horizontal)[0] <= previous.get_span(is_horizontal)[1] + 1
            if previous.sheet == area.sheet and is_aligned and is_adjacent:
                merged[-1] = Area.bounding_box([previous, area])
            else:
                merged.append(area)
    return sorted(merged)


def create_finding(
    area: Area,
    mask: Mask,
    rule: RuleId,
    message: str,
    fix: str,
    variant: FindingVariant = FindingVariant.DEFAULT,
) -> Finding:
    """Create one finding for the cells of `area` in `mask`. `message` describes the first."""
    runs = find_runs(area, mask)
    return Finding(runs[0].first_cell, rule, message, fix, tuple(runs), variant)


def combine_findings(findings: Sequence[Finding]) -> Finding:
    """Return the finding with the first cell, extended to the ranges of all `findings`."""
    first_finding = min(findings, key=lambda finding: finding.cell)
    areas = merge_areas(area for finding in findings for area in finding.ranges)
    return replace(first_finding, areas=tuple(areas))


def merge_adjacent_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Merge each rectangle of findings of one rule and variant. Its message lists the cells."""
    groups: dict[tuple[RuleId, FindingVariant], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.variant), []).append(finding)
    return [
        _append_range_list(combine_findings(adjacent_findings))
        for group in groups.values()
        for adjacent_findings in _group_by_rectangle(group)
    ]


def _group_by_rectangle(findings: Sequence[Finding]) -> Iterator[list[Finding]]:
    """Merge the first ranges of `findings`, and yield the findings that begin in each result."""
    # A stack for each column, with the topmost finding last, avoids a quadratic search.
    stacks: dict[tuple[str, int], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: finding.cell, reverse=True):
        stacks.setdefault((finding.cell.sheet, finding.cell.column), []).append(finding)
    for rectangle in merge_areas(finding.ranges[0] for finding in findings):
        members = []
        for column in range(rectangle.left, rectangle.right + 1):
            stack = stacks.get((rectangle.sheet, column), [])
            while stack and stack[-1].cell.row <= rectangle.bottom:
                members.append(stack.pop())
        if members:
            yield members


def _append_range_list(finding: Finding) -> Finding:
    if finding.ranges == (finding.cell.area,):
        return finding
    # The omitted remainder is counted in cells, like the total.
    omitted_cell_count = sum(area.size for area in finding.ranges[_MAX_LISTED_RANGES:])
    addresses = format_list(
        [area.address for area in finding.ranges[:_MAX_LISTED_RANGES]],
        _MAX_LISTED_RANGES,
        total_count=_MAX_LISTED_RANGES + omitted_cell_count,
        last_separator=", ",
    )
    cell_count = sum(area.size for area in finding.ranges)
    message = f"{finding.message} This applies to {cell_count:,} cells: {addresses}."
    return replace(finding, message=message)
