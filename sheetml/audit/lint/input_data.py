"""Rules for data that formulas read otherwise than they appear: text, blanks and hidden rows."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    compute_formula_mask,
    iter_nodes,
    list_function_names,
)
from sheetml.audit.lint.context import (
    ARITHMETIC_OPERATORS,
    MULTIPLICATIVE_OPERATORS,
    LintContext,
    ReferenceUse,
    find_first_cell,
)
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.audit.lint.finding_ranges import create_finding
from sheetml.engine import Block
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_literal
from sheetml.functions.coercion import map_distinct, parse_number
from sheetml.grid import Area, Cell, Kind, Values

_NUMERIC_CONSUMERS = (
    *ARITHMETIC_OPERATORS,
    *("SUM", "SUMSQ", "SUMPRODUCT", "SUMXMY2", "AVERAGE", "PRODUCT", "MMULT", "LINEST"),
)
_TEXT_CONSUMERS = ("VALUE", "NUMBERVALUE", "DATEVALUE", "LEFT", "MID", "RIGHT", "SUBSTITUTE", "&")
# These do not convert a blank to 0 for arithmetic. "" is a formula that is only the reference.
_BLANK_TOLERANT_CONSUMERS = ("&", "=", "<>", "")
_BLANK_TESTS = (
    *("ISBLANK", "ISNUMBER", "ISTEXT", "ISNONTEXT"),
    *("COUNT", "COUNTA", "COUNTBLANK", "LEN", "N"),
)
# A number with the digit grouping or decimal separator of any locale.
_LOCALIZED_NUMBER = re.compile(r"\s*[-+−]?\d[\d.,\s]*%?\s*")
# In a column with a larger fraction of blanks, a blank is taken to mean 0.
_MAX_BLANK_FRACTION = 1 / 3
# So it is in a smaller operand of SUMPRODUCT or MMULT, such as the matrix of a linear program.
_MIN_PRODUCT_RECORD_COUNT = 20
_MIN_COLUMN_LENGTH = 4


def _split_into_columns(context: LintContext, use: ReferenceUse) -> Iterator[Area]:
    """Yield each column that `use` reads, or its only row, clipped to the used range."""
    area = clip_to_used_range(context.workbook, use.area)
    if area.shape[0] == 1:
        yield area
        return
    for column in range(area.left, area.right + 1):
        yield area._replace(left=column, right=column)


def _compute_text_constant_mask(context: LintContext, area: Area, values: Values) -> Mask:
    is_text: Mask = values.dense_kinds == Kind.TEXT
    return is_text & ~compute_formula_mask(context.calculator, area)


def _compute_cumulative_any(mask: Mask) -> Mask:
    """Mark every cell from the first true one of `mask` on, in row-major order."""
    return np.logical_or.accumulate(mask.ravel()).reshape(mask.shape)


def find_numbers_as_text(context: LintContext) -> Iterator[Finding]:
    """Find numbers stored as text, among other numbers or as operands of arithmetic."""
    visited: set[tuple[Area, bool]] = set()
    for use in context.uses:
        is_numeric = use.consumer in _NUMERIC_CONSUMERS
        if (use.area, is_numeric) in visited or use.consumer in _TEXT_CONSUMERS:
            continue
        visited.add((use.area, is_numeric))
        for area in _split_into_columns(context, use):
            values = context.workbook.read(area)
            if values.texts is None or not (is_numeric or Kind.NUMBER in values.dense_kinds):
                continue
            mask = _compute_text_constant_mask(context, area, values)
            mask[mask] = map_distinct(_is_numeric_text, values.texts[mask], bool)
            if mask.any():
                cell = find_first_cell(area, mask)
                text = format_literal(context.workbook.read(cell.area).item())
                yield create_finding(
                    area,
                    mask,
                    RuleId.NUMBER_AS_TEXT,
                    f"{text} is text, not a number. Totals such as SUM skip it, and comparisons "
                    "and lookups do not match it.",
                    "Enter it again, or convert the column with Data > Text to Columns.",
                )


def find_text_among_numbers(
    context: LintContext, blocks: Iterable[Block]
) -> Iterator[tuple[Area, Mask]]:
    """Yield each numeric column that `blocks` read, with a mask of its non-numeric text constants.

    The mask excludes a header, and a text that the formula expects, as in `IF(A2="n/a",...)`.
    """
    visited: set[Area] = set()
    for block in blocks:
        is_unexpected_text = partial(_is_unexpected_text, block)
        for use in context.get_uses(block):
            is_numeric = use.consumer in _NUMERIC_CONSUMERS or use.consumer == "VALUE"
            if not is_numeric or use.area.size < _MIN_COLUMN_LENGTH or use.area in visited:
                continue
            visited.add(use.area)
            is_horizontal = block.area.shape[0] == 1
            may_include_header = use.is_range_argument or use.get_record_offset(is_horizontal) != 0
            for area in _split_into_columns(context, use):
                values = context.workbook.read(area)
                if values.texts is None or context.overlaps_variables(area):
                    continue
                is_number = values.dense_kinds == Kind.NUMBER
                mask = _compute_text_constant_mask(context, area, values)
                if may_include_header:
                    mask &= _compute_cumulative_any(is_number)
                mask[mask] = map_distinct(is_unexpected_text, values.texts[mask], bool)
                if 0 < np.count_nonzero(mask) < np.count_nonzero(is_number):
                    yield area, mask


def _is_unexpected_text(block: Block, text: str) -> bool:
    is_in_formula = syntax_tree.Constant(text) in iter_nodes(block)
    return not (is_in_formula or not text or _is_numeric_text(text))


def _is_numeric_text(text: str) -> bool:
    if _LOCALIZED_NUMBER.fullmatch(text):
        return True
    return not math.isnan(parse_number(text, is_lenient=True))


def find_blanks_read_as_zero(context: LintContext) -> Iterator[Finding]:
    """Find missing values in a data column, and blank factors, that a formula reads as 0."""
    visited: set[Area] = set()
    for use in context.uses:
        is_horizontal = use.block.area.shape[0] == 1
        record_count = use.area.shape[is_horizontal]
        is_per_record = (
            use.is_relative(is_horizontal)
            and use.first_area.shape[is_horizontal] == 1
            and record_count >= _MIN_COLUMN_LENGTH
        )
        is_scalar_operand = (
            not use.is_range_argument
            and use.first_area.size == 1
            and use.consumer not in _BLANK_TOLERANT_CONSUMERS
        )
        is_product_operand = (
            use.consumer in ("SUMPRODUCT", "MMULT")
            and is_per_record
            and record_count >= _MIN_PRODUCT_RECORD_COUNT
        )
        if use.area in visited or not (is_scalar_operand or is_product_operand):
            continue
        if context.overlaps_variables(use.area) or _has_blank_test(use.block):
            continue
        visited.add(use.area)
        if is_per_record:
            for area in _split_into_columns(context, use):
                yield from _check_column_blanks(context, use, area)
        elif use.area.size == 1 and use.consumer in MULTIPLICATIVE_OPERATORS:
            is_blank = context.read_kinds(use.area) == Kind.BLANK
            if is_blank.any():
                yield _create_blank_finding(context, use, use.area, is_blank)


def _check_column_blanks(context: LintContext, use: ReferenceUse, area: Area) -> Iterator[Finding]:
    kinds = context.read_kinds(area)
    is_blank = kinds == Kind.BLANK
    if context.graph.find_blocks_in(area):
        # A column of formulas may begin late, as returns do after the first price.
        is_blank &= _compute_cumulative_any(~is_blank)
    if not is_blank.any():
        return
    # A lag finds nothing before the first record, nor a lead after the last.
    offset = use.get_record_offset(is_horizontal=use.block.area.shape[0] == 1)
    flat_mask = is_blank.ravel()
    is_interior_blank = flat_mask[-offset:] if offset < 0 else flat_mask[: flat_mask.size - offset]
    blank_count, number_count = np.count_nonzero(is_blank), np.count_nonzero(kinds == Kind.NUMBER)
    is_sparse = blank_count > _MAX_BLANK_FRACTION * (blank_count + number_count)
    if is_interior_blank.any() and not is_sparse:
        yield _create_blank_finding(context, use, area, is_blank)


def _create_blank_finding(
    context: LintContext, use: ReferenceUse, area: Area, is_blank: Mask
) -> Finding:
    return create_finding(
        area,
        is_blank,
        RuleId.BLANK_AS_ZERO,
        f"It is blank, and {context.labeler.format_labeled_area(use.block.area)} reads it as 0.",
        "Enter the value, or 0 if that is meant; or exclude the record.",
    )


def _has_blank_test(block: Block) -> bool:
    if any(name in _BLANK_TESTS for name in list_function_names(block)):
        return True
    return syntax_tree.Constant("") in iter_nodes(block)


def find_hidden_rows(context: LintContext) -> Iterator[Finding]:
    """Find hidden rows with numbers that a total in the model includes, once for each sheet."""
    for sheet_name, sheet in context.workbook.sheets.items():
        if not sheet.hidden_rows:
            continue
        hidden_rows = np.array(sorted(sheet.hidden_rows))
        range_uses = [
            use
            for use in context.uses
            if use.block in context.model_blocks
            and use.area.sheet == sheet_name
            and use.first_area.shape[0] > 1
            and use.consumer not in ("SUBTOTAL", "AGGREGATE")
        ]
        # The smallest block is the likeliest to be the objective's own total.
        for use in sorted(range_uses, key=lambda use: use.block.area.size):
            area = clip_to_used_range(context.workbook, use.area)
            rows = hidden_rows[(area.top <= hidden_rows) & (hidden_rows <= area.bottom)]
            rows = rows[(context.read_kinds(area)[rows - area.top] == Kind.NUMBER).any(axis=1)]
            if rows.size:
                suffix = f", and {rows.size - 1:,} more," if rows.size > 1 else ""
                yield Finding(
                    Cell(sheet_name, int(rows[0]), area.left),
                    RuleId.HIDDEN_ROWS,
                    f"Row {rows[0]}{suffix} is hidden or filtered out, but still counts in "
                    f"{context.labeler.format_labeled_area(use.block.area)}.",
                    "To exclude rows from the fit, delete them or multiply them by a 0/1 column.",
                )
                break
