"""Excel's functions and operators, each declared once, as numpy code that can be traced.

Values here have four axes: (block rows, block columns, array rows, array columns). The first two
index the cells of the block being evaluated, and the last two the array that each of those cells
works on. Any axis may have length 1, and then broadcasts.
"""

from sheetml.functions.context import EvaluationContext, LazyArgument
from sheetml.functions.errors import SplitBlockError, UnsupportedError
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion, SingleCellRange
from sheetml.functions.registry import ExcelFunction, find_function, load_all_functions

__all__ = [
    "EvaluationContext",
    "ExcelFunction",
    "FormulaValue",
    "LazyArgument",
    "Range",
    "RangeUnion",
    "SingleCellRange",
    "SplitBlockError",
    "UnsupportedError",
    "find_function",
    "load_all_functions",
]
