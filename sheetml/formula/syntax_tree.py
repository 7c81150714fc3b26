"""The abstract syntax tree of a formula. All cells that a formula is filled to share one tree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sheetml.grid import Scalar


class Constant(NamedTuple):
    """A number, text, boolean or error; None is an argument left empty."""

    value: Scalar


class ArrayConstant(NamedTuple):
    rows: tuple[tuple[Scalar, ...], ...]


class ReferenceEdge(NamedTuple):
    """A row or column number or, if `is_relative`, an offset from the formula's cell."""

    coordinate: int
    is_relative: bool


class Reference(NamedTuple):
    """A range on `sheet`: None is the formula's own sheet, and "Jan:Dec" is a 3D reference."""

    sheet: str | None
    top: ReferenceEdge
    left: ReferenceEdge
    bottom: ReferenceEdge
    right: ReferenceEdge


class Name(NamedTuple):
    sheet: str | None
    name: str


class TableReference(NamedTuple):
    """A structured reference, such as `Sales[[#This Row],[Price]]`.

    `rows` has the # keywords in lower case, and `columns` up to two column names.
    """

    table: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]


class ExternalReference(NamedTuple):
    """A reference to another workbook.

    `workbook` is the text in brackets, usually a link's number. `target` is the reference, name or
    table reference within that workbook.
    """

    text: str
    workbook: str
    target: Expression


# The name of a `Call` whose callee is its first argument, as in `LAMBDA(x,x+1)(2)`.
APPLY = "()"


class Call(NamedTuple):
    """`name` is in upper case, without the prefix that files give to newer functions."""

    name: str
    arguments: tuple[Expression, ...]


class UnaryOperation(NamedTuple):
    """A sign, `@`, a trailing `%`, or "(" for parentheses."""

    operator: str
    operand: Expression


class OperatorChain(NamedTuple):
    """Left-associative operators of one precedence. It is flat, as sums have hundreds of terms.

    The operator " " is the intersection of references, and "," their union.
    """

    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


type Expression = (
    Constant
    | ArrayConstant
    | Reference
    | Name
    | TableReference
    | ExternalReference
    | Call
    | UnaryOperation
    | OperatorChain
)


def get_children(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Call):
        return node.arguments
    if isinstance(node, OperatorChain):
        return node.operands
    return (node.operand,) if isinstance(node, UnaryOperation) else ()


def replace_children(node: Expression, children: Sequence[Expression]) -> Expression:
    """Return a copy of `node` with `children` as its arguments or operands."""
    if isinstance(node, Call):
        return Call(node.name, tuple(children))
    if isinstance(node, OperatorChain):
        return OperatorChain(node.operators, tuple(children))
    return UnaryOperation(node.operator, *children) if isinstance(node, UnaryOperation) else node


def walk(root: Expression) -> Iterator[Expression]:
    """Yield `root` and its descendants in pre-order."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(get_children(node)))
