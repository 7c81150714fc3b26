"""Parameters of the financial functions from the Analysis ToolPak, which reject booleans."""

from sheetml.functions.parameters import Number

STRICT_POSITIVE = Number(above=0, is_strict=True)
STRICT_NON_NEGATIVE = Number(at_least=0, is_strict=True)
