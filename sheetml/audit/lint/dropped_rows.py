"""The rule for data rows that drop out of the objective, as a formula masks an error or text."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    clip_to_used_range,
    compute_coverage_mask,
    compute_formula_mask,
    get_record_area,
    get_referenced_area,
    list_function_names,
    resolve_reference,
)
from sheetml.audit.lint.context import LintContext, compute_error_mask, find_first_cell
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.audit.lint.finding_ranges import create_finding
from sheetml.audit.lint.input_data import find_text_among_numbers
from sheetml.engine import Block
from sheetml.engine.evaluator import evaluate_array, evaluate_fill
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_literal
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Kind

_FALLBACK_FUNCTIONS = ("IFERROR", "IFNA")
_ERROR_TESTS = ("ISERROR", "ISERR", "ISNA", "ISNUMBER")
# The indices of the arguments in which a function skips errors. AGGREGATE does so on request.
_SKIPPING_ARGUMENTS = {"AGGREGATE": range(2, 255), "SUMIF": range(1), "AVERAGEIF": range(1)}
_FALSE = syntax_tree.Constant(False)


class _MaskedErrors(NamedTuple):
    """The cells of `area` whose errors `function_name` keeps from reaching the objective."""

    area: Area
    is_error: Mask
    function_name: str


def find_dropped_rows(context: LintContext) -> Iterator[Finding]:
    """Find skipped text and masked errors. An error that a reported text causes is omitted."""
    blocks = sorted(context.objective_blocks, key=lambda block: block.area)
    text_findings = list(_find_skipped_text(context, blocks))
    yield from text_findings
    reported_areas = [area for finding in text_findings for area in finding.ranges]
    for block in blocks:
        if block.tree is None or block not in context.dependent_blocks:
            continue
        for area, is_error, function_name in _find_masked_errors(context, block):
            if area.size == 1 and reported_areas:
                continue
            if area.size > 1 and is_error.any():
                is_error &= ~_compute_reported_mask(area, reported_areas)
                is_error &= _compute_data_record_mask(context, area)
            if is_error.any():
                yield _create_error_finding(context, area, is_error, function_name)


def _compute_reported_mask(area: Area, reported_areas: list[Area]) -> Mask:
    """Mark the cells of `area` that are in the same record as a cell of `reported_areas`."""
    is_horizontal = area.shape[0] == 1
    records = (
        area.with_span(is_horizontal, *reported.get_span(is_horizontal))
        for reported in reported_areas
        if reported.sheet == area.sheet
    )
    return compute_coverage_mask(area, records)


def _create_error_finding(
    context: LintContext, area: Area, is_error: Mask, function_name: str
) -> Finding:
    effect = "some data may not"
    if area.size > 1:
        is_horizontal = area.shape[0] == 1
        record_count = int(is_error.any(axis=int(not is_horizontal)).sum())
        noun = "column" if is_horizontal else "row"
        plural_suffix = "s" if record_count > 1 else ""
        effect = f"the data of {record_count:,} {noun}{plural_suffix} do not"
    return create_finding(
        area,
        is_error,
        RuleId.DROPPED_ROWS,
        f"{function_name} hides an error in {context.labeler.format_labeled_area(area)}, so "
        f"{effect} count in the objective.",
        "Correct the cause of the error, or delete the row if it is meant to be excluded.",
        FindingVariant.IN_FORMULA,
    )


def _find_skipped_text(context: LintContext, blocks: list[Block]) -> Iterator[Finding]:
    for area, is_text in find_text_among_numbers(context, blocks):
        is_text &= _compute_data_record_mask(context, area)
        if not is_text.any():
            continue
        text = format_literal(context.workbook.read(find_first_cell(area, is_text).area).item())
        yield create_finding(
            area,
            is_text,
            RuleId.DROPPED_ROWS,
            f"{text} is text in a column of numbers and causes no error in the objective, which "
            "skips the row or reads the text as 0.",
            "Enter the number, or delete the row if it is meant to be excluded.",
        )


def _find_masked_errors(context: LintContext, block: Block) -> Iterator[_MaskedErrors]:
    """Find the errors that an aggregate in `block` skips, or that an error handler replaces."""
    assert block.tree is not None
    if compute_error_mask(context.read_kinds(block.area)).all():
        return
    function_names = set(list_function_names(block))
    if function_names & _SKIPPING_ARGUMENTS.keys():
        for use in context.get_uses(block):
            if use.argument_index in _SKIPPING_ARGUMENTS.get(use.consumer, ()):
                area = clip_to_used_range(context.workbook, use.area)
                if context.depends_on_variables(area):
                    is_error = compute_error_mask(context.read_kinds(area))
                    yield _MaskedErrors(area, is_error, use.consumer)
    if function_names.isdisjoint((*_FALLBACK_FUNCTIONS, *_ERROR_TESTS)):
        return
    handler_names: list[str] = []
    formula = _bypass_error_handlers(context, block, block.tree, handler_names)
    if not handler_names:
        return
    evaluate = evaluate_fill if block.is_fill else evaluate_array
    try:
        with np.errstate(all="ignore"):
            kinds = evaluate(WorkbookStore(context.workbook), formula, block.area).dense_kinds
    except UnsupportedError:
        # Without values there is no evidence of an error. The calculator reports the block.
        return
    is_error = compute_error_mask(kinds) & ~compute_error_mask(context.read_kinds(block.area))
    is_error = is_error & ~_compute_presample_mask(context, block)
    yield _MaskedErrors(block.area, is_error, handler_names[0])


def _bypass_error_handlers(
    context: LintContext, block: Block, node: Expression, handler_names: list[str]
) -> Expression:
    """Rewrite `node` so that an error propagates where a handler would drop a term of the model.

    The function name of each such handler is appended to `handler_names`.
    """
    operands = [
        _bypass_error_handlers(context, block, child, handler_names)
        for child in syntax_tree.get_children(node)
    ]
    rewritten = syntax_tree.replace_children(node, operands)
    if not isinstance(node, syntax_tree.Call) or len(operands) < 2:
        return rewritten
    if node.name in _FALLBACK_FUNCTIONS:
        error_tests, branches = [syntax_tree.Call(node.name, (operands[0],))], operands
    elif node.name == "IF":
        error_tests = [
            call
            for call in syntax_tree.walk(operands[0])
            if isinstance(call, syntax_tree.Call) and call.name in _ERROR_TESTS and call.arguments
        ]
        branches = [*operands[1:], _FALSE][:2]
    else:
        return rewritten
    if not error_tests:
        return rewritten
    # A fallback that depends on the variables too is another way to calculate the same term.
    if sum(_depends_on_variables(context, block, branch) for branch in branches) != 1:
        return rewritten
    for error_test in error_tests:
        handler_names.append(error_test.name)
        operand = error_test.arguments[0]
        has_error = _exclude_zero_factor(syntax_tree.Call("ISERROR", (operand,)), operand)
        rewritten = syntax_tree.Call("IF", (has_error, operand, rewritten))
    return rewritten


def _depends_on_variables(context: LintContext, block: Block, expression: Expression) -> bool:
    for node in syntax_tree.walk(expression):
        reference = resolve_reference(context.workbook, node, block.area)
        if reference and context.depends_on_variables(get_referenced_area(reference, block.area)):
            return True
    return False


def _exclude_zero_factor(condition: Expression, operand: Expression) -> Expression:
    """Make `condition` false where `operand` is a product like 0*LN(0), whose limit is 0."""
    while isinstance(operand, syntax_tree.UnaryOperation):
        operand = operand.operand
    if not isinstance(operand, syntax_tree.OperatorChain) or set(operand.operators) != {"*"}:
        return condition
    has_logarithm = any(
        isinstance(factor, syntax_tree.Call) and factor.name.startswith(("LN", "LOG"))
        for factor in operand.operands
    )
    if not has_logarithm:
        return condition
    for factor in operand.operands:
        is_zero = syntax_tree.OperatorChain(
            ("=",), (syntax_tree.UnaryOperation("(", factor), syntax_tree.Constant(0.0))
        )
        is_zero_number = syntax_tree.Call("IFERROR", (is_zero, _FALSE))
        condition = syntax_tree.Call("IF", (is_zero_number, _FALSE, condition))
    return condition


def _compute_presample_mask(context: LintContext, block: Block) -> Mask:
    """Mark the first cells of a fill, whose lagged references read a header or a blank."""
    is_horizontal = block.area.shape[0] == 1
    mask = np.zeros(block.area.shape, bool)
    mask_by_record = mask.T if is_horizontal else mask
    for use in context.list_relative_uses(block, is_horizontal):
        lag = -use.get_record_offset(is_horizontal)
        if lag > 0 and not context.has_only_numbers(use.first_area.first_cell.area):
            mask_by_record[:lag] = True
    return mask


def _compute_data_record_mask(context: LintContext, area: Area) -> Mask:
    """Mark the records of `area` that hold data, unlike spare formula rows and repeated headers.

    The mask has shape (records, 1), or (1, records) if `area` is one row.
    """
    is_horizontal = area.shape[0] == 1
    record_count = area.shape[is_horizontal]
    has_data, has_input_column = np.zeros(record_count, bool), False
    number_counts, text_counts = np.zeros((2, record_count), int)
    for position in _find_source_columns(context, area, is_horizontal):
        column = get_record_area(area, not is_horizontal, position)
        is_constant = ~compute_formula_mask(context.calculator, column).ravel()
        is_mostly_formulas = 2 * is_constant.sum() < is_constant.size
        if is_mostly_formulas:
            continue
        has_input_column = True
        kinds = context.read_kinds(column).ravel()
        has_data |= is_constant & (kinds != Kind.BLANK)
        if Kind.NUMBER in kinds:
            number_counts += kinds == Kind.NUMBER
            text_counts += kinds == Kind.TEXT
    is_header = (text_counts > 1) & (number_counts == 0)
    is_record: Mask = (has_data & ~is_header) | (not has_input_column)
    return is_record[None, :] if is_horizontal else is_record[:, None]


def _find_source_columns(context: LintContext, area: Area, is_horizontal: bool) -> set[int]:
    """Find the columns (rows if `is_horizontal`) that the objective reads record by record."""
    record_span = area.get_span(is_horizontal)
    source_areas = {
        clip_to_used_range(context.workbook, use.area)
        for block in context.objective_blocks
        for use in context.get_uses(block)
        if use.area.sheet == area.sheet
        and use.area.shape[is_horizontal] > 1
        and (use.is_relative(is_horizontal) or use.area.get_span(is_horizontal) == record_span)
    }
    spans = (source.get_span(not is_horizontal) for source in source_areas)
    return {position for first, last in spans for position in range(first, last + 1)}
