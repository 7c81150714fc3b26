"""Addresses of cells and rectangular ranges. Indices start at 1, and both ends are inclusive."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384

_ALPHABET_SIZE = 26
_IDENTIFIER = re.compile(r"[^\W\d][\w.]*")
# Excel reads these as an A1 reference, as starting with an R1C1 reference, or as a logical value.
_RESERVED_SHEET_NAME = re.compile(
    r"[A-Z]{1,3}\d+$|(?:R|C|RC)(?:\d|$)|(?:TRUE|FALSE)$", re.IGNORECASE
)


@cache
def format_column(column: int) -> str:
    """Convert a column number to letters: 28 is 'AB'."""
    quotient, remainder = divmod(column - 1, _ALPHABET_SIZE)
    prefix = format_column(quotient) if quotient else ""
    return prefix + chr(ord("A") + remainder)


@cache
def parse_column(letters: str) -> int:
    """Convert column letters, in either case, to a number: 'AB' is 28."""
    column = 0
    for letter in letters.upper():
        column = column * _ALPHABET_SIZE + ord(letter) - ord("A") + 1
    return column


def quote_sheet_name(name: str) -> str:
    """Quote the sheet `name` if a formula requires it."""
    if _IDENTIFIER.fullmatch(name) and not _RESERVED_SHEET_NAME.match(name):
        return name
    return "'" + name.replace("'", "''") + "'"


class Cell(NamedTuple):
    """The address of one cell."""

    sheet: str
    row: int
    column: int

    @property
    def area(self) -> Area:
        return Area(self.sheet, self.row, self.column, self.row, self.column)

    @property
    def address(self) -> str:
        """The A1 address without the sheet, such as 'B2'."""
        return f"{format_column(self.column)}{self.row}"

    def __str__(self) -> str:
        return f"{quote_sheet_name(self.sheet)}!{self.address}"


class Area(NamedTuple):
    """The address of a rectangle of cells on one sheet."""

    sheet: str
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def bounding_box(cls, areas: Sequence[Area]) -> Area:
        """Compute the smallest area that contains `areas`, which must be on one sheet."""
        _, tops, lefts, bottoms, rights = zip(*areas, strict=True)
        return cls(areas[0].sheet, min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top + 1, self.right - self.left + 1

    @property
    def size(self) -> int:
        return (self.bottom - self.top + 1) * (self.right - self.left + 1)

    @property
    def first_cell(self) -> Cell:
        return Cell(self.sheet, self.top, self.left)

    @property
    def address(self) -> str:
        """The A1 address without the sheet, such as 'B2:G2'."""
        return self._format_address("")

    @property
    def absolute_reference(self) -> str:
        """The form that a defined name stores, such as 'Model!$B$2:$G$2'."""
        return f"{quote_sheet_name(self.sheet)}!{self._format_address('$')}"

    def __str__(self) -> str:
        return f"{quote_sheet_name(self.sheet)}!{self.address}"

    def _format_address(self, dollar: str) -> str:
        top_left = f"{dollar}{format_column(self.left)}{dollar}{self.top}"
        bottom_right = f"{dollar}{format_column(self.right)}{dollar}{self.bottom}"
        return top_left if top_left == bottom_right else f"{top_left}:{bottom_right}"

    def iter_cells(self) -> Iterator[Cell]:
        """Yield every cell in row-major order."""
        for row in range(self.top, self.bottom + 1):
            for column in range(self.left, self.right + 1):
                yield Cell(self.sheet, row, column)

    def get_span(self, is_horizontal: bool) -> tuple[int, int]:
        """Return the first and last column if `is_horizontal`, else the first and last row."""
        return (self.left, self.right) if is_horizontal else (self.top, self.bottom)

    def with_span(self, is_horizontal: bool, first: int, last: int) -> Area:
        """Replace the first and last column if `is_horizontal`, else the first and last row."""
        if is_horizontal:
            return Area(self.sheet, self.top, first, self.bottom, last)
        return Area(self.sheet, first, self.left, last, self.right)

    def contains(self, cell: Cell) -> bool:
        return (
            self.top <= cell.row <= self.bottom
            and self.left <= cell.column <= self.right
            and cell.sheet == self.sheet
        )

    def intersect(self, other: Area) -> Area | None:
        """Return the intersection with `other`, or None if it is empty."""
        top, bottom = max(self.top, other.top), min(self.bottom, other.bottom)
        left, right = max(self.left, other.left), min(self.right, other.right)
        if top > bottom or left > right or self.sheet != other.sheet:
            return None
        return Area(self.sheet, top, left, bottom, right)

    def subtract(self, other: Area) -> list[Area]:
        """Return the cells that are not in `other`, as at most four disjoint rectangles."""
        intersection = self.intersect(other)
        if intersection is None:
            return [self]
        remainders = [
            self._replace(bottom=intersection.top - 1),
            intersection._replace(left=self.left, right=intersection.left - 1),
            intersection._replace(left=intersection.right + 1, right=self.right),
            self._replace(top=intersection.bottom + 1),
        ]
        return [remainder for remainder in remainders if min(remainder.shape) > 0]

    def get_slices_in(self, outer: Area) -> tuple[slice, slice]:
        """Return the row and column slices that select this area from an array over `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top + 1),
            slice(self.left - outer.left, self.right - outer.left + 1),
        )
