"""SUBTOTAL and AGGREGATE, which call other functions on ranges with some cells masked as blank."""

import re
from dataclasses import dataclass, replace

import numpy as np

from sheetml.functions.cell_source import CellSource
from sheetml.functions.context import EvaluationContext
from sheetml.functions.padded_values import map_padded
from sheetml.functions.parameters import Number, RawArgument, Uniform
from sheetml.functions.partial_reads import UnknownPrecedentError, read_available
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion, dereference
from sheetml.functions.registry import find_function, function
from sheetml.functions.results import (
    apply_errors,
    find_first_array_error,
    make_error,
    materialize_errors,
    select_values,
)
from sheetml.grid import Area, Kind, Values, Workbook

# In the order of `function_num`, from 1. SUBTOTAL has the first 11.
_REFERENCE_FORM_FUNCTIONS = (
    *("AVERAGE", "COUNT", "COUNTA", "MAX", "MIN", "PRODUCT", "STDEV.S", "STDEV.P", "SUM"),
    *("VAR.S", "VAR.P", "MEDIAN", "MODE.SNGL"),
)
# These follow, and take an array and a second argument.
_ARRAY_FORM_FUNCTIONS = (
    *("LARGE", "SMALL", "PERCENTILE.INC", "QUARTILE.INC", "PERCENTILE.EXC", "QUARTILE.EXC"),
)
_SUBTOTAL_FUNCTION_COUNT = 11
# Added to SUBTOTAL's `function_num` to ignore hidden rows.
_IGNORE_HIDDEN_OFFSET = 100
# The bits of AGGREGATE's `options`.
_IGNORE_HIDDEN_ROWS = 1
_IGNORE_ERRORS = 2
_INCLUDE_SUBTOTALS = 4
_SUBTOTAL_CALL = re.compile(r"\b(SUBTOTAL|AGGREGATE)\(", re.IGNORECASE)
_BLANK = Values.full((1, 1), None)


@dataclass
class _MaskedSource:
    """A `CellSource` that reads the ignored cells of `base` as blank."""

    base: CellSource
    workbook: Workbook
    rounds_as_excel: bool
    clipped_areas: set[Area]
    ignores_subtotals: bool
    ignores_filtered_rows: bool
    ignores_hidden_rows: bool
    ignores_errors: bool

    @classmethod
    def from_source(cls, source: CellSource, **options: bool) -> _MaskedSource:
        return cls(source, source.workbook, source.rounds_as_excel, source.clipped_areas, **options)

    def read(self, area: Area) -> Values:
        sheet = self.workbook.sheets[area.sheet]
        is_ignored = np.zeros(area.shape, bool)
        if self.ignores_subtotals:
            for formula in sheet.formulas:
                overlap = formula.area.intersect(area)
                if overlap and _SUBTOTAL_CALL.search(formula.text):
                    is_ignored[overlap.get_slices_in(area)] = True
        if self.ignores_hidden_rows or (self.ignores_filtered_rows and sheet.is_filtered):
            rows = [row - area.top for row in sheet.hidden_rows if area.top <= row <= area.bottom]
            is_ignored[rows] = True
        values, is_missing = read_available(self.base, area)
        values = select_values(is_ignored, _BLANK, self._mask_errors(values))
        if is_missing is not None:
            raise UnknownPrecedentError(area, values, is_missing)
        return values

    def _mask_errors(self, values: Values) -> Values:
        if not self.ignores_errors:
            return values
        return select_values(materialize_errors(values).dense_kinds >= Kind.ERROR, _BLANK, values)

    def mask_argument(self, argument: FormulaValue) -> FormulaValue:
        if isinstance(argument, Values):
            return map_padded(self._mask_errors, argument)
        if isinstance(argument, Range):
            base = argument.source
            return argument.with_source(replace(self, base=base, workbook=base.workbook))
        areas = map(self.mask_argument, argument)
        return RangeUnion(area for area in areas if isinstance(area, Range))


def _call_function(
    context: EvaluationContext, name: str, arguments: list[FormulaValue]
) -> FormulaValue:
    excel_function = find_function(name)
    if excel_function and (parameters := excel_function.match_parameters(len(arguments))):
        return excel_function.call(parameters, arguments, context)
    return make_error(Kind.VALUE)


@function(
    "SUBTOTAL",
    Uniform(Number(is_integer=True)),
    RawArgument(),
    repeated_parameter_count=1,
    needs_context=True,
)
def subtotal(
    context: EvaluationContext, function_num: float, *references: FormulaValue
) -> FormulaValue:
    """Return a sum, count or other aggregate that ignores other subtotals and filtered rows."""
    ignores_hidden_rows = function_num > _IGNORE_HIDDEN_OFFSET
    if ignores_hidden_rows:
        function_num -= _IGNORE_HIDDEN_OFFSET
    if not 1 <= function_num <= _SUBTOTAL_FUNCTION_COUNT:
        return make_error(Kind.VALUE)
    if arrays := [argument for argument in references if isinstance(argument, Values)]:
        return apply_errors(make_error(Kind.VALUE), find_first_array_error(arrays[0]))
    source = _MaskedSource.from_source(
        context.source,
        ignores_subtotals=True,
        ignores_filtered_rows=True,
        ignores_hidden_rows=ignores_hidden_rows,
        ignores_errors=False,
    )
    name = _REFERENCE_FORM_FUNCTIONS[int(function_num) - 1]
    return _call_function(context, name, list(map(source.mask_argument, references)))


@function(
    "AGGREGATE",
    Uniform(Number(is_integer=True, at_least=1, at_most=19, domain_error=Kind.VALUE)),
    Uniform(Number(is_integer=True, at_least=0, at_most=7, domain_error=Kind.VALUE)),
    RawArgument(),
    repeated_parameter_count=1,
    needs_context=True,
)
def aggregate(
    context: EvaluationContext, function_num: float, options: float, *arguments: FormulaValue
) -> FormulaValue:
    """Return an aggregate that can ignore other subtotals, hidden rows and errors."""
    flags = int(options)
    source = _MaskedSource.from_source(
        context.source,
        ignores_subtotals=not flags & _INCLUDE_SUBTOTALS,
        ignores_filtered_rows=False,
        ignores_hidden_rows=bool(flags & _IGNORE_HIDDEN_ROWS),
        ignores_errors=bool(flags & _IGNORE_ERRORS),
    )
    name = (_REFERENCE_FORM_FUNCTIONS + _ARRAY_FORM_FUNCTIONS)[int(function_num) - 1]
    if name in _ARRAY_FORM_FUNCTIONS:
        array = source.mask_argument(arguments[0])
        return _call_function(context, name, [array, *map(dereference, arguments[1:])])
    if any(isinstance(argument, Values) for argument in arguments):
        return make_error(Kind.VALUE)
    return _call_function(context, name, list(map(source.mask_argument, arguments)))
