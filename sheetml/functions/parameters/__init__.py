"""The parameter types that a function can declare, and how each coerces its argument."""

from sheetml.functions.parameters.arrays import (
    ArrayArgument,
    ArrayEvaluatedRange,
    ArrayShape,
    Flattened,
    Lazy,
    PairedArray,
    RangeOrArray,
    RawArgument,
    ReferenceArgument,
    ReferencePosition,
    UniformArray,
    Variadic,
    VariadicArrays,
    VariadicLogical,
)
from sheetml.functions.parameters.base import EvaluationMode, Parameter
from sheetml.functions.parameters.integers import Date, Integer
from sheetml.functions.parameters.scalars import AnyValue, Logical, Number, Text, Uniform

__all__ = [
    "AnyValue",
    "ArrayArgument",
    "ArrayEvaluatedRange",
    "ArrayShape",
    "Date",
    "EvaluationMode",
    "Flattened",
    "Integer",
    "Lazy",
    "Logical",
    "Number",
    "PairedArray",
    "Parameter",
    "RangeOrArray",
    "RawArgument",
    "ReferenceArgument",
    "ReferencePosition",
    "Text",
    "Uniform",
    "UniformArray",
    "Variadic",
    "VariadicArrays",
    "VariadicLogical",
]
