"""The base class of the parameters that a function can declare."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Final

from sheetml.functions.results import ErrorKinds

REQUIRED: Final[Any] = object()


class EvaluationMode(StrEnum):
    """How the engine evaluates the argument of a parameter."""

    # One value. Outside an array formula, a range is reduced by implicit intersection.
    VALUE = "value"
    # A reference stays a reference.
    RANGE = "range"
    # As RANGE, and operators within the argument work on whole ranges in any formula.
    ARRAY = "array"
    # A reference whose cells are not read, and so are not precedents.
    POSITION = "position"
    # As ARRAY for an expression, and as POSITION for a reference.
    SHAPE = "shape"
    # Not evaluated until the function asks for it.
    LAZY = "lazy"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Parameter:
    """The declaration of one argument of an Excel function.

    `default` replaces an omitted argument; a default of None is passed as None. `is_strict` is for
    the functions from the Analysis ToolPak, which reject a boolean as a number and return #N/A for
    a required argument that is empty.
    """

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.VALUE
    # Whether its errors, including domain errors, take priority over those of other arguments.
    has_error_priority: ClassVar[bool] = False
    default: Any = REQUIRED
    is_strict: bool = False

    @property
    def is_optional(self) -> bool:
        return self.default is not REQUIRED

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        """Coerce `argument` for the function's body, and return the errors that propagate."""
        return argument, None

    def get_coercion_errors(self, argument: Any, errors: ErrorKinds) -> ErrorKinds:
        """Return those of the `errors` from `prepare` that are not domain errors."""
        return errors
