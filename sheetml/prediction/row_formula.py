"""A formula that is filled down the data rows, with each of its references classified."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sheetml.errors import SheetmlError
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area


class RowFormulaError(SheetmlError):
    """A column's formulas cannot be filled down new rows."""


class RowReference(NamedTuple):
    """A reference to the formula's own row, or to earlier rows.

    From a new row it reads `columns[:width]`, from `max_lag` to `min_lag` rows earlier. The other
    `columns` are read where the formula is filled across. If `is_cumulative`, the start of the
    range is absolute, and `max_lag` is its lag from the first new row. `moves_across` tells whether
    the left and the right edge are relative.
    """

    columns: tuple[Area, ...]
    width: int = 1
    min_lag: int = 0
    max_lag: int = 0
    is_cumulative: bool = False
    moves_across: tuple[bool, bool] = (True, True)


class GroupReference(NamedTuple):
    """All rows of `columns` in a total by group, which new rows compute among themselves."""

    columns: tuple[Area, ...]


class FixedReference(NamedTuple):
    """Cells that are the same for every row, and so are frozen.

    The formula's first column reads `area`, and all its columns together read `bounds`.
    """

    area: Area
    bounds: Area
    moves_across: tuple[bool, bool] = (False, False)


type ClassifiedReference = RowReference | GroupReference | FixedReference


@dataclass(frozen=True, eq=False)
class RowFormula:
    """The formula of adjacent `columns`. `references` is keyed by the leaves of `tree`.

    `has_dynamic_references` is true if it reads cells that are known only by evaluating it.
    """

    columns: tuple[Area, ...]
    tree: Expression
    references: Mapping[Expression, ClassifiedReference]
    has_dynamic_references: bool = False

    @property
    def row_references(self) -> list[RowReference]:
        return [item for item in self.references.values() if isinstance(item, RowReference)]

    @property
    def max_lag(self) -> int:
        return max((reference.max_lag for reference in self.row_references), default=0)

    def iter_precedents(self, include_lags: bool = True) -> Iterator[Area]:
        """Yield the columns that it reads. Without `include_lags`, only those of its own row."""
        for reference in self.references.values():
            is_lagged = isinstance(reference, RowReference) and reference.min_lag > 0
            if not isinstance(reference, FixedReference) and (include_lags or not is_lagged):
                yield from reference.columns


def replace_nodes(
    tree: Expression, get_replacement: Callable[[Expression], Expression | None]
) -> Expression:
    """Rebuild `tree` from the root down. A node for which there is a replacement is not entered."""
    if (replacement := get_replacement(tree)) is not None:
        return replacement
    children = [replace_nodes(child, get_replacement) for child in syntax_tree.get_children(tree)]
    return syntax_tree.replace_children(tree, children)


def create_absolute_reference(area: Area) -> syntax_tree.Reference:
    edges = (syntax_tree.ReferenceEdge(coordinate, False) for coordinate in area[1:])
    return syntax_tree.Reference(area.sheet, *edges)
