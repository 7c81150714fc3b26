"""What is to be solved, in terms of cells."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal

from sheetml.autodiff import Numbers
from sheetml.engine import resolve_areas
from sheetml.errors import SheetmlError
from sheetml.formula import make_references_absolute, parse_formula, syntax_tree
from sheetml.formula.encoding import remove_file_prefixes
from sheetml.functions.formula_validation import encode_user_formula
from sheetml.grid import Area, Cell, Values, Workbook
from sheetml.layout import AddressMapping

Sense = Literal["maximize", "minimize", "reach"]
Relation = Literal["<=", "=", ">=", "integer", "binary", "different"]
COMPARISONS: tuple[Relation, ...] = ("<=", "=", ">=")
# Enough for a variable, and a few constraints, in every row of a full sheet.
MAX_VARIABLES, MAX_CONSTRAINED_CELLS = 2_000_000, 10_000_000

_RELATION_KEYWORDS: dict[str, Relation] = {
    **dict.fromkeys(["int", "integer"], "integer"),
    **dict.fromkeys(["bin", "binary"], "binary"),
    **dict.fromkeys(["dif", "different", "alldifferent", "all different"], "different"),
}
_LEFT = r"(?P<left>(?:'[^']*'|\[[^\]]*\]|[^<>=≤≥'\[])+?)"
_COMPARISON = re.compile(_LEFT + r"(?P<sign><=|>=|==?|≤|≥)(?P<right>[^<>=].*)", re.DOTALL)
_KEYWORD_CONSTRAINT = re.compile(
    _LEFT + rf"(?:\s*=\s*|\s+)(?P<word>{'|'.join(_RELATION_KEYWORDS)})\s*", re.IGNORECASE
)


@dataclass(frozen=True)
class Constraint:
    """Comparisons have a `right`: a formula without its `=`, as a defined name holds it."""

    left: Area
    relation: Relation
    right: str = ""

    def __str__(self) -> str:
        if self.relation in COMPARISONS:
            return (
                f"{self.left} {self.relation} {remove_file_prefixes(self.right).replace('$', '')}"
            )
        return f"{self.left} {'all different' if self.relation == 'different' else self.relation}"


@dataclass(frozen=True)
class Problem:
    """Without an objective, any point that meets the constraints will do.

    `non_negative` is Solver's option that keeps variables with no lower bound at 0 or above.
    """

    sheet: str
    variables: tuple[Area, ...]
    objective: Cell | None = None
    sense: Sense = "minimize"
    target: float = 0.0
    constraints: tuple[Constraint, ...] = ()
    non_negative: bool = False
    relax_integers: bool = False

    def __post_init__(self) -> None:
        constrained = [constraint.left for constraint in self.constraints]
        for areas, max_size, role in (
            (self.variables, MAX_VARIABLES, "variable"),
            (constrained, MAX_CONSTRAINED_CELLS, "constrained"),
        ):
            if (size := sum(area.size for area in areas)) > max_size:
                largest = max(areas, key=lambda area: area.size)
                raise SheetmlError(
                    f"With {largest}, the problem has {size:,} {role} cells, and the limit is "
                    f"{max_size:,}.",
                    "Give only the cells that the model uses.",
                )

    @cached_property
    def areas(self) -> list[Area]:
        """The variable ranges, with any cell that is listed twice kept only the first time."""
        disjoint_areas: list[Area] = []
        for area in self.variables:
            pieces = [area]
            for earlier in disjoint_areas:
                pieces = [remainder for piece in pieces for remainder in piece.subtract(earlier)]
            disjoint_areas += pieces
        return disjoint_areas

    @cached_property
    def cells(self) -> list[Cell]:
        """The variables, in the order of their ranges and row by row."""
        return [cell for area in self.areas for cell in area.iter_cells()]

    def build_assignments(self, x: Numbers) -> list[tuple[Area, Values]]:
        """Pair each variable range with its slice of `x`."""
        ends = accumulate(area.size for area in self.areas)
        return [
            (area, Values(x[end - area.size : end].reshape(area.shape)))
            for area, end in zip(self.areas, ends, strict=True)
        ]


def relocate_problem(problem: Problem, mapping: AddressMapping) -> Problem:
    """Map the cells of `problem` to their addresses after a resize of its data."""
    constraints = (
        Constraint(left, constraint.relation, mapping.map_formula(constraint.right))
        for constraint in problem.constraints
        if (left := mapping.map_area(constraint.left))
    )
    return replace(
        problem,
        variables=tuple(filter(None, map(mapping.map_area, problem.variables))),
        objective=problem.objective and mapping.map_cell(problem.objective),
        constraints=tuple(constraints),
    )


def parse_constraints(workbook: Workbook, text: str, sheet: str) -> list[Constraint]:
    """Read `B2:G2>=0`, `C9<=D9`, `B2:G2=integer`, `=binary` or `=different`: one for each area."""
    if match := _KEYWORD_CONSTRAINT.fullmatch(text):
        relation, right = _RELATION_KEYWORDS[match["word"].lower()], ""
    elif match := _COMPARISON.fullmatch(text):
        signs: dict[str, Relation] = {"<": "<=", "≤": "<=", ">": ">=", "≥": ">=", "=": "="}
        relation, right = signs[match["sign"][0]], match["right"].strip()
    else:
        raise SheetmlError(
            f"{text!r} is not a constraint. Write a range, then <=, = or >=, then a number, "
            'a range or a formula, as in "B2:G2>=0"; or a range and =integer, =binary or '
            "=different."
        )
    left_areas = resolve_areas(workbook, match["left"], sheet)
    if relation in COMPARISONS:
        right = _encode_right_side(make_references_absolute(right, sheet), text)
    return build_constraints(left_areas, relation, right)


def _encode_right_side(formula: str, constraint_text: str) -> str:
    location = f"The right side of the constraint {constraint_text[:80]}"
    encoded = encode_user_formula(formula, location)
    match parse_formula(encoded):
        # `A1>=0<=5` would otherwise have the limit TRUE.
        case syntax_tree.OperatorChain(
            ("," | "=" | "<>" | "<" | "<=" | ">" | ">=" as operator, *_)
        ):
            raise SheetmlError(
                f"{location} has a further {operator!r}. Give each comparison with its own "
                "--subject-to, and write numbers with a decimal point and no separators."
            )
    return encoded


def build_constraints(areas: list[Area], relation: Relation, right: str) -> list[Constraint]:
    """One constraint for each area of a union."""
    if relation == "different" and len(areas) > 1:
        raise SheetmlError(
            f"An all-different constraint takes one range, not {', '.join(map(str, areas))}.",
            "Put those variable cells side by side, or give each range its own constraint.",
        )
    return [Constraint(area, relation, right) for area in areas]
