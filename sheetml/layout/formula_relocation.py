"""Relocate a sheet's formulas through a splice, block by block.

A "row" is a column of the sheet if `is_horizontal`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from sheetml.formula import compute_r1c1_key, translate_formula
from sheetml.formula.reference_updates import (
    find_references,
    update_array_formula,
    update_filled_formula,
)
from sheetml.grid import Area, Cell, Formula, FormulaKind, Splice


def get_formula_text(formula: Formula, cell: Cell) -> str:
    """Return the text of `formula` with its relative references translated to `cell`."""
    origin = formula.origin
    return translate_formula(formula.text, cell.row - origin.row, cell.column - origin.column)


def _compute_formula_key(formula: Formula) -> object:
    return compute_r1c1_key(formula.text, formula.origin.row, formula.origin.column)


def merge_adjacent_fills(formulas: Iterable[Formula], is_horizontal: bool) -> list[Formula]:
    """Merge the fills in consecutive rows that have the same columns and R1C1 form."""

    def get_sort_key(formula: Formula) -> tuple[str, tuple[int, int], tuple[int, int]]:
        area = formula.area
        return area.sheet, area.get_span(not is_horizontal), area.get_span(is_horizontal)

    merged: list[Formula] = []
    for formula in sorted(formulas, key=get_sort_key):
        if merged and formula.kind == merged[-1].kind == FormulaKind.FILL:
            previous = merged[-1]
            previous_first, previous_last = previous.area.get_span(is_horizontal)
            _, last_row = formula.area.get_span(is_horizontal)
            continuation = previous.area.with_span(is_horizontal, previous_last + 1, last_row)
            is_adjacent = continuation == formula.area
            if is_adjacent and _compute_formula_key(previous) == _compute_formula_key(formula):
                merged_area = previous.area.with_span(is_horizontal, previous_first, last_row)
                merged[-1] = replace(previous, area=merged_area)
                continue
        merged.append(formula)
    return merged


def partition_filled_arrays(
    formulas: Iterable[Formula], is_horizontal: bool
) -> tuple[list[Formula], list[Formula]]:
    """Return the filled array formulas, merged as if they were fills, and all other formulas.

    Such a formula was entered in one row and filled down. A file has each of its rows separately.
    """
    row_step, column_step = (0, 1) if is_horizontal else (1, 0)
    filled_arrays, other_formulas = [], []
    for formula in formulas:
        is_filled_array = (
            formula.kind == FormulaKind.ARRAY
            and formula.area.shape[is_horizontal] == 1
            and translate_formula(formula.text, row_step, column_step) != formula.text
        )
        if is_filled_array:
            filled_arrays.append(replace(formula, kind=FormulaKind.FILL))
        else:
            other_formulas.append(formula)
    return merge_adjacent_fills(filled_arrays, is_horizontal), other_formulas


def relocate_formulas(formulas: list[Formula], splice: Splice) -> list[Formula]:
    """Return `formulas` after `splice`. Those that it does not affect are the same objects."""
    is_horizontal = splice.is_horizontal
    relocated: list[Formula] = []
    zone_formulas = []
    for formula in formulas:
        if splice.zone.intersect(formula.area):
            zone_formulas.append(formula)
        elif _is_independent(formula, splice.zone.sheet):
            relocated.append(formula)
        else:
            relocated += _relocate_formula(formula, splice)
    filled_arrays, other_formulas = partition_filled_arrays(zone_formulas, is_horizontal)
    fragments = (item for formula in other_formulas for item in _relocate_formula(formula, splice))
    relocated += merge_adjacent_fills(fragments, is_horizontal)
    for filled_array in filled_arrays:
        for fragment in _relocate_formula(filled_array, splice, is_filled_array=True):
            relocated += _split_into_row_arrays(fragment, is_horizontal)
    return relocated


def _is_independent(formula: Formula, sheet_name: str) -> bool:
    """Return whether `formula` is neither on the sheet `sheet_name` nor refers to it."""
    own_sheet = formula.area.sheet
    return own_sheet != sheet_name and not find_references(sheet_name, formula.text, own_sheet)


def _split_into_row_arrays(fill: Formula, is_horizontal: bool) -> Iterator[Formula]:
    """Invert `partition_filled_arrays`: yield one array formula for each row of `fill`."""
    first_row, last_row = fill.area.get_span(is_horizontal)
    for row in range(first_row, last_row + 1):
        area = fill.area.with_span(is_horizontal, row, row)
        text = get_formula_text(fill, area.first_cell)
        yield replace(fill, area=area, text=text, origin=area.first_cell, kind=FormulaKind.ARRAY)


def _relocate_formula(
    formula: Formula, splice: Splice, is_filled_array: bool = False
) -> list[Formula]:
    """Return the blocks that `formula` becomes: none if deleted, and several if it is split."""
    is_fill = formula.kind == FormulaKind.FILL
    can_split = is_fill and not is_filled_array
    old_areas = list(_split_at_band_edges(formula, splice)) if can_split else [formula.area]
    fragments, is_unchanged = [], True
    for old_area in old_areas:
        new_area = next(iter(splice.map_coverage(old_area)), None)
        is_unchanged &= new_area == old_area
        if new_area is None:
            continue
        old_text = get_formula_text(formula, old_area.first_cell)
        if is_fill:
            new_text = update_filled_formula(old_text, splice, old_area, new_area.first_cell)
        else:
            new_text = update_array_formula(old_text, splice, old_area)
        is_unchanged &= new_text == old_text
        fragments.append(replace(formula, area=new_area, text=new_text, origin=new_area.first_cell))
    return [formula] if is_unchanged else merge_adjacent_fills(fragments, not splice.is_horizontal)


def _split_at_band_edges(formula: Formula, splice: Splice) -> Iterator[Area]:
    """Split a fill into runs of columns that `splice` affects uniformly.

    A run ends wherever its cells, or those that it reads, enter or leave the columns that move.
    """
    area, cross_axis = formula.area, not splice.is_horizontal
    first_column, last_column = area.get_span(cross_axis)
    band_first, band_last = splice.zone.get_span(cross_axis)
    boundaries = set()
    if first_column < last_column and not splice.moves_entire_lines:
        # The column offsets, from a cell of the fill, of itself and of its relative references.
        offsets = [0] if area.sheet == splice.zone.sheet else []
        text = get_formula_text(formula, area.first_cell)
        for reference in find_references(splice.zone.sheet, text, area.sheet):
            columns = reference.area.get_span(cross_axis)
            edges = zip(columns, reference.get_relative_flags(cross_axis), strict=True)
            offsets += [column - first_column for column, is_relative in edges if is_relative]
        boundaries = {edge - offset for offset in offsets for edge in (band_first, band_last + 1)}
    inner_starts = sorted(column for column in boundaries if first_column < column <= last_column)
    starts = [first_column, *inner_starts, last_column + 1]
    return (area.with_span(cross_axis, start, stop - 1) for start, stop in pairwise(starts))
