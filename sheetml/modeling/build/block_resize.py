"""Resize the blocks that a template repeats for each row, feature, class and so on.

A block has one row or column for each item of a `kind`, which is a `RepeatKind` or a word that
the template defines. Every function that resizes returns new `Roles`.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

from sheetml.errors import SheetmlError
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area
from sheetml.layout import resize_range
from sheetml.modeling.role_names import RepeatKind, RoleFamily, RoleName
from sheetml.modeling.roles import Role, Roles

# Excel needs gigabytes to open more.
_MAX_CELLS = 60_000_000


def _get_blocks(roles: Roles, kind: str) -> list[Role]:
    return roles.get_entries(RoleFamily.REPEAT.format_role_name(kind))


def get_repeat_count(roles: Roles, kind: str) -> int:
    return _get_blocks(roles, kind)[0].repeat_count


def check_repeat_counts(roles: Roles, counts: Mapping[str, int], added_column_count: int) -> None:
    """Check, before any resizing, that the data sheet can hold these `counts` of each kind."""
    rows = roles[RoleName.DATA_ROWS]
    sheet = roles.workbook.sheets[rows.sheet]
    row_count, column_count = sheet.cells.last_row, sheet.cells.last_column + added_column_count
    for kind, count in counts.items():
        for block in _get_blocks(roles, kind):
            if not block.area or block.area.sheet != sheet.name:
                continue
            if not block.is_horizontal:
                row_count += count - block.repeat_count
            # Blocks above one another share columns, so only those in the data rows add any.
            elif block.area.intersect(rows):
                column_count += count - block.repeat_count
    check_sheet_size(sheet.name, counts[RepeatKind.ROW], row_count, column_count)


def check_sheet_size(name: str, data_row_count: int, row_count: int, column_count: int) -> None:
    for required, limit, noun in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, _MAX_CELLS, "cells"),
    ):
        if required > limit:
            raise SheetmlError(
                f"With {data_row_count:,} data rows, the sheet {name} would need {required:,} "
                f"{noun}, and it can hold {limit:,}. Use fewer rows or features or another "
                "template, or clear any stray cell far from the model."
            )


def set_repeat_count(roles: Roles, kind: str, count: int) -> Roles:
    """Add or delete items at the end of the blocks of `kind`, if the template has any."""
    if not _get_blocks(roles, kind):
        return roles
    old_count = get_repeat_count(roles, kind)
    return _splice_blocks(roles, kind, min(count, old_count - 1), count - old_count)


def set_repeat_items(
    roles: Roles, kind: str, old_items: Sequence[str], new_items: Sequence[str]
) -> Roles:
    """Delete the removed items and append the added ones, so references to the others survive.

    `new_items` must start with the retained items, in their old order.
    """
    old_set, new_set = set(old_items), set(new_items)
    if not _get_blocks(roles, kind) or not old_set & new_set:
        return set_repeat_count(roles, kind, len(new_items))
    # A spare item keeps a block from shrinking to one, which would not grow again with the others.
    spare_count = 1 if old_set - new_set else 0
    roles = _splice_blocks(roles, kind, len(old_items) - 1, len(new_set - old_set) + spare_count)
    runs = groupby(range(len(old_items)), lambda index: old_items[index] not in new_set)
    removed_runs = [list(indices) for is_removed, indices in runs if is_removed]
    for indices in reversed(removed_runs):
        roles = _splice_blocks(roles, kind, indices[0], -len(indices))
    return set_repeat_count(roles, kind, len(new_items))


def order_retained_first(old_items: Sequence[str], new_items: Sequence[str]) -> list[str]:
    """Order `new_items` as `set_repeat_items` requires."""
    retained_items = [item for item in old_items if item in new_items]
    return retained_items + [item for item in new_items if item not in old_items]


def _splice_blocks(roles: Roles, kind: str, index: int, count_change: int) -> Roles:
    """Copy the item at `index` `count_change` times or, if negative, delete items from there."""
    if not count_change:
        return roles
    blocks = _get_blocks(roles, kind)
    areas: list[Area | None] = [block.area for block in blocks]
    for block_index, block in enumerate(blocks):
        if area := areas[block_index]:
            length = area.shape[block.is_horizontal] + count_change
            splice = resize_range(roles.workbook, area, length, block.is_horizontal, index)
            # Resizing one block may move the others.
            areas = [old_area and splice.map_area(old_area) for old_area in areas]
    return Roles(roles.workbook)
