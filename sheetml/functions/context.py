"""The interfaces through which a function calls back into the engine."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from sheetml.formula.syntax_tree import Expression
from sheetml.functions.cell_source import CellSource
from sheetml.functions.ranges import FormulaValue, Range
from sheetml.grid import Area, Formula, Values


class EvaluationContext(Protocol):
    """The block for which a function is being evaluated."""

    @property
    def source(self) -> CellSource: ...

    @property
    def area(self) -> Area:
        """The block's cells; for an array formula, its first cell."""

    @property
    def caller(self) -> Range:
        """For each cell of the block, the cells that its formula fills."""

    @property
    def is_array_mode(self) -> bool:
        """Whether a range yields all its cells here, instead of its implicit intersection."""

    def resolve_reference(self, text: str) -> FormulaValue:
        """Evaluate `text` as an A1 reference or a name; #REF! if it is neither."""

    def evaluate_refilled(self, formula: Formula, area: Area) -> Values:
        """Evaluate `formula` as if it were filled over `area`."""

    def get_next_call_id(self) -> tuple[int, int]:
        """Return the index of this call in the formula, and the count of its earlier executions."""


class DeclaredName(NamedTuple):
    """A name that LET or LAMBDA declares, in lower case."""

    name: str
    is_optional: bool


class LazyArgument(Protocol):
    """An argument that is evaluated only on request."""

    expression: Expression

    @property
    def declared_name(self) -> DeclaredName | None:
        """The argument as a declaration, or None if it is not a bare name."""

    @property
    def is_omitted(self) -> bool:
        """Whether it names a LAMBDA parameter that was omitted."""

    def bind(self, variables: Mapping[str, FormulaValue | None]) -> LazyArgument:
        """Return a copy with `variables` in scope. None is an omitted parameter."""

    def evaluate_as_array(self) -> FormulaValue:
        """Evaluate as in an array formula, preserving a reference."""

    def evaluate_as_values(self) -> Values:
        """Evaluate and dereference, as for the condition of IF."""

    def evaluate_as_result(self) -> FormulaValue:
        """Evaluate as the call's result, preserving a reference if the caller can use one."""
