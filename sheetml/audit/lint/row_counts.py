"""The rule for a hard-coded number of rows that differs from the number of rows totalled."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from sheetml.audit.cell_references import (
    clip_to_used_range,
    format_address,
    format_cell_formula,
    get_referenced_area,
    iter_nodes,
    list_function_names,
    resolve_reference,
)
from sheetml.audit.lint.context import LintContext
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.engine import Block
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Cell, Kind

_TOTAL_FUNCTIONS = ("SUM", "SUMSQ", "SUMXMY2", "SUMPRODUCT", "DEVSQ")
_LOSS_FUNCTIONS = ("SUMSQ", "SUMXMY2", "DEVSQ", "ABS", "LN", "LOG", "LOG10", "POWER")
_MIN_ROW_COUNT = 5
# The degrees of freedom of a straight line through that many rows.
_MIN_DEGREES_OF_FREEDOM = _MIN_ROW_COUNT - 2
# A formula that depends on more totals is part of a financial model, with no row count in it.
_MAX_TOTAL_COUNT = 5
# A divisor of a loss within this fraction of the row count is taken to be meant as the row count.
_MAX_RELATIVE_DIFFERENCE = 0.15
_PERIOD_LENGTHS = (7, 12, 24, 30, 52, 60, 250, 252, 360, 365)
_MEAN_LABEL = re.compile(r"\b(?:r?mse|ma[de]|s?mape|mean|average|avg|variance)\b", re.IGNORECASE)
_COUNT_LABEL = re.compile(
    r"n|nobs|count|sample size|(?:(?:number|no\.?|#) of )?(?:rows|obs\.?|observations|data points)",
    re.IGNORECASE,
)


class _Total(NamedTuple):
    """A totalled range. `previous_count` is its `row_count` before its data were replaced."""

    area: Area
    row_count: int
    previous_count: int


class _IntegerOperand(NamedTuple):
    """An integer literal in a formula, or the integer in a constant `cell` that it reads."""

    value: int
    cell: Cell | None
    is_divisor: bool


def find_hardcoded_row_counts(context: LintContext) -> Iterator[Finding]:
    """Check the single-cell formulas between the totals over data rows and the objective."""
    totals_by_block: dict[Block, set[_Total]] = {}
    for block in chain.from_iterable(context.graph.components):
        if block.area.size > 1 or block not in context.objective_blocks or block.tree is None:
            continue
        totals = set(_find_totals(context, block))
        for precedent in context.graph.get_direct_precedents(block):
            totals.update(totals_by_block.get(precedent, ()))
        if 0 < len(totals) <= _MAX_TOTAL_COUNT:
            totals_by_block[block] = totals
            yield from _check_formula(context, block, sorted(totals))


def _find_totals(context: LintContext, block: Block) -> Iterator[_Total]:
    """Find the ranges that `block` totals and that depend on the variable cells."""
    for call in iter_nodes(block):
        if not isinstance(call, syntax_tree.Call) or call.name not in _TOTAL_FUNCTIONS:
            continue
        for node in syntax_tree.walk(call):
            reference = resolve_reference(context.workbook, node, block.area)
            if reference is None:
                continue
            area = clip_to_used_range(context.workbook, get_referenced_area(reference, block.area))
            if area.size == 1 or context.overlaps_variables(area):
                continue
            if context.depends_on_variables(area):
                total = _count_rows(context, area)
                if max(total.row_count, total.previous_count) >= _MIN_ROW_COUNT:
                    yield total


def _count_rows(context: LintContext, area: Area) -> _Total:
    is_horizontal = area.shape[0] == 1
    is_number = context.read_kinds(area) == Kind.NUMBER
    row_count = int(is_number.any(axis=int(not is_horizontal)).sum())
    inserted_count = sum(
        splice.length_change
        for splice in context.workbook.sheets[area.sheet].splices
        if splice.is_horizontal == is_horizontal
        and splice.is_in_band(area)
        and splice.zone.intersect(area)
    )
    return _Total(area, row_count, row_count - inserted_count)


def _find_integer_operands(
    context: LintContext, block: Block, node: Expression, is_divisor: bool
) -> Iterator[_IntegerOperand]:
    """Find the integers in `node`, except exponents. In `/(n-2)`, only `n` is the divisor."""
    value = node.value if isinstance(node, syntax_tree.Constant) else None
    cell = None
    if reference := resolve_reference(context.workbook, node, block.area):
        area = get_referenced_area(reference, block.area)
        is_constant = area.size == 1 and context.has_only_constant_numbers(area)
        if is_constant and not context.overlaps_variables(area):
            value, cell = context.workbook.read(area).item(), area.first_cell
    if isinstance(value, float) and value.is_integer():
        yield _IntegerOperand(int(value), cell, is_divisor)
    elif isinstance(node, syntax_tree.OperatorChain):
        for operator, operand in zip(("", *node.operators), node.operands, strict=True):
            if operator != "^":
                is_child_divisor = operator == "/" or (is_divisor and operator in ("", "*"))
                yield from _find_integer_operands(context, block, operand, is_child_divisor)
    else:
        is_child_divisor = is_divisor and isinstance(node, syntax_tree.UnaryOperation)
        for child in syntax_tree.get_children(node):
            yield from _find_integer_operands(context, block, child, is_child_divisor)


def _check_formula(context: LintContext, block: Block, totals: list[_Total]) -> Iterator[Finding]:
    assert block.tree is not None
    variable_count = sum(area.size for area in context.variables)
    operands = list(_find_integer_operands(context, block, block.tree, is_divisor=False))

    def matches_count(operand: _IntegerOperand, row_count: int) -> bool:
        """Return whether `operand` equals `row_count` or, as a divisor, the degrees of freedom."""
        offsets = (0, 1, variable_count, variable_count + 1) if operand.is_divisor else (0,)
        return row_count - operand.value in offsets

    has_correct_count = any(
        matches_count(operand, total.row_count) for operand in operands for total in totals
    )
    resized_totals = [total for total in totals if total.previous_count != total.row_count]
    for operand in operands:
        if operand.value < _MIN_DEGREES_OF_FREEDOM:
            continue
        if any(operand.value == total.row_count for total in totals):
            continue
        stale_totals = [
            total for total in resized_totals if matches_count(operand, total.previous_count)
        ]
        if stale_totals:
            yield _create_count_finding(context, block, operand, stale_totals[0])
        elif not has_correct_count and _is_likely_count(context, block, operand, totals[0]):
            yield _create_count_finding(context, block, operand, totals[0])


def _create_count_finding(
    context: LintContext, block: Block, operand: _IntegerOperand, total: _Total
) -> Finding:
    formula_cell = block.area.first_cell
    cell = operand.cell or formula_cell
    address = format_address(total.area, cell.sheet)
    if context.labeler.is_excluded(formula_cell):
        message = f"A hard-coded number of rows differs from the {total.row_count:,} in {address}."
    else:
        message = (
            f"{format_cell_formula(block, formula_cell)} uses the constant {operand.value} as a "
            f"number of rows, but {address} has {total.row_count:,}."
        )
    fix = f"Write COUNT({address}) in place of the number, if it is meant as that count."
    return Finding(cell, RuleId.HARDCODED_ROW_COUNT, message, fix)


def _is_likely_count(
    context: LintContext, block: Block, operand: _IntegerOperand, total: _Total
) -> bool:
    """Infer from the labels and its value whether `operand` is meant as the rows of `total`."""
    if operand.cell and (label := context.labeler.get_label(operand.cell)):
        return bool(_COUNT_LABEL.fullmatch(label))
    if not operand.is_divisor or operand.value < _MIN_ROW_COUNT:
        return False
    if _MEAN_LABEL.search(context.labeler.get_label(block.area.first_cell)):
        return True
    is_power_of_ten = str(operand.value).rstrip("0") == "1"
    if operand.value in _PERIOD_LENGTHS or is_power_of_ten:
        return False
    is_near = abs(operand.value - total.row_count) <= _MAX_RELATIVE_DIFFERENCE * total.row_count
    return is_near and any(map(_has_loss_term, [block, *context.graph.find_blocks_in(total.area)]))


def _has_loss_term(block: Block) -> bool:
    """Return whether `block` has a square, absolute value or logarithm, unlike a sum of costs."""
    if any(name in _LOSS_FUNCTIONS for name in list_function_names(block)):
        return True
    return any(
        isinstance(node, syntax_tree.OperatorChain)
        and node.operators[-1] == "^"
        and node.operands[-1] == syntax_tree.Constant(2.0)
        for node in iter_nodes(block)
    )
