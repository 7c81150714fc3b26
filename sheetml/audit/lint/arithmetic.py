"""Rules for arithmetic with a surprising result: products that underflow, and `-x^2`."""

from collections.abc import Iterator

import numpy as np

from sheetml.audit.cell_references import clip_to_used_range, iter_nodes
from sheetml.audit.lint.context import LintContext, ReferenceUse
from sheetml.audit.lint.finding import Finding, RuleId
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Kind

# Doubles underflow at 1E-308. The margin allows for worse points during a fit.
_MIN_PRODUCT_LOG10 = -250


def find_underflows(context: LintContext) -> Iterator[Finding]:
    for use in context.uses:
        if not _is_product_of_range(use):
            continue
        values = context.workbook.read(clip_to_used_range(context.workbook, use.area))
        factors = values.numbers[values.dense_kinds == Kind.NUMBER]
        if not (factors.size > 1 and factors.min() > 0):
            continue
        product_log10 = float(np.log10(factors).sum())
        magnitudes = np.abs(context.workbook.read(use.block.area).numbers)
        if product_log10 < _MIN_PRODUCT_LOG10 and magnitudes.min() < 10.0**_MIN_PRODUCT_LOG10:
            yield Finding(
                use.block.area.first_cell,
                RuleId.UNDERFLOW,
                f"The product of {context.labeler.format_labeled_area(use.area)} is about "
                f"1E{product_log10:.0f}. Below 1E-308 it underflows to 0 in Excel, and then the "
                "objective is constant.",
                "Sum the logarithms instead: fill LN of each factor, and SUM those.",
            )


def _is_product_of_range(use: ReferenceUse) -> bool:
    """Return whether `use` supplies the factors of PRODUCT, or of a running product."""
    if use.consumer == "PRODUCT":
        return use.first_area.size > 1
    block = use.block
    return use.consumer == "*" and block.is_self_referential and not use.area.intersect(block.area)


def find_negated_powers(context: LintContext) -> Iterator[Finding]:
    """Find `-x^n`, where Excel negates first. An odd integer `n` gives the same either way."""
    for block in context.blocks:
        for node in iter_nodes(block):
            match node:
                case syntax_tree.OperatorChain(
                    ("^", *_), (syntax_tree.UnaryOperation("-", base), exponent, *_)
                ) if not _is_odd_integer(exponent):
                    cell = block.area.first_cell
                    x = format_formula(base, cell.row, cell.column)
                    n = format_formula(exponent, cell.row, cell.column)
                    yield Finding(
                        cell,
                        RuleId.NEGATED_POWER,
                        f"Excel reads -{x}^{n} as (-{x})^{n}, unlike ordinary mathematics.",
                        f"Write -({x}^{n}), or (-{x})^{n} if that is meant.",
                    )


def _is_odd_integer(node: Expression) -> bool:
    if not isinstance(node, syntax_tree.Constant):
        return False
    return isinstance(node.value, float) and node.value % 2 == 1
