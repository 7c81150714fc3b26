"""The problem that Excel's Solver keeps in a sheet's hidden `solver_` names."""

import math
import re
from contextlib import suppress
from itertools import batched
from typing import get_args

from sheetml.engine import Calculator, resolve_areas
from sheetml.errors import SheetmlError
from sheetml.formula import encode_formula
from sheetml.formula.encoding import MAX_FORMULA_LENGTH
from sheetml.grid import Area, DefinedName, Kind, Workbook
from sheetml.optimize.problem import (
    COMPARISONS,
    Constraint,
    Problem,
    Relation,
    Sense,
    build_constraints,
)
from sheetml.optimize.solution import Solution
from sheetml.optimize.solver_model.defined_names import (
    get_constraint_index,
    is_indexed_name,
    is_name_supported,
)

# Solver numbers these from 1.
_SENSES: tuple[Sense, ...] = get_args(Sense)
_RELATIONS: tuple[Relation, ...] = get_args(Relation)
_GRG_NONLINEAR, _SIMPLEX_LP, _EVOLUTIONARY = "1", "2", "3"
_PLACEHOLDERS = {"integer": '"integer"', "binary": '"binary"', "different": '"AllDifferent"'}
_BOOLEAN_VALUES = {"1": True, "TRUE": True, "0": False, "2": False, "FALSE": False}
_PREFIX = "solver_"
_GOAL_OPTIONS = "--maximize, --minimize or --reach"
# The longest reference, with a sheet name of 31 apostrophes, has 93 characters with its comma.
_AREAS_PER_NAME = MAX_FORMULA_LENGTH // 93


class SavedModel:
    """Reads each part only when asked, so that an option can replace one that is broken."""

    def __init__(self, workbook: Workbook, sheet: str) -> None:
        self.workbook = workbook
        self.sheet = sheet

    def get_names(self) -> dict[str, DefinedName]:
        """The sheet's `solver_` names, keyed by what follows that prefix."""
        return {
            key.removeprefix(_PREFIX): name
            for (sheet, key), name in self.workbook.names.items()
            if sheet == self.sheet and key.startswith(_PREFIX)
        }

    def _get_text(self, key: str) -> str:
        name = self.workbook.names.get((self.sheet, _PREFIX + key))
        return name.text.strip().removeprefix("=") if name else ""

    def get_setting(self, key: str) -> str:
        """The value of a name that holds a constant, which some programs put in quotes."""
        return self._get_text(key).strip('" ').upper()

    def _build_error(self, description: str, text: str, option: str) -> SheetmlError:
        return SheetmlError(
            f"The Solver model on the sheet {self.sheet} is broken: "
            f"{description} is {text or 'missing'}.",
            f"Set it again in Excel's Solver dialog, or give {option}.",
        )

    def _read_areas(self, key: str, description: str, option: str) -> list[Area]:
        try:
            return resolve_areas(self.workbook, self._get_text(key), self.sheet)
        except SheetmlError:
            raise self._build_error(description, self._get_text(key), option) from None

    def _read_number(self, key: str, default: float, description: str, option: str) -> float:
        with suppress(ValueError):
            if math.isfinite(number := float(self.get_setting(key) or default)):
                return number
        raise self._build_error(description, self._get_text(key), option)

    def _read_choice(
        self, key: str, count: int, default: int, description: str, option: str
    ) -> int:
        number = self._read_number(key, default, description, option)
        if number not in range(1, count + 1):
            raise self._build_error(description, self._get_text(key), option)
        return int(number) - 1

    def _read_boolean(self, key: str, default: bool, description: str) -> bool:
        value = self.get_setting(key)
        if value and value not in _BOOLEAN_VALUES:
            raise self._build_error(description, self._get_text(key), "an objective and --vary")
        return _BOOLEAN_VALUES.get(value, default)

    def check_complete(self, *, needs_goal: bool = True, needs_constraints: bool = True) -> None:
        """Some programs keep the names of ranges on export, and drop those of constants."""
        if self._get_text("num"):
            return
        missing_parts, options = [], []
        if needs_goal and self._get_text("opt") and not self._get_text("typ"):
            missing_parts.append(f"whether to maximize or minimize {self._get_text('opt')}")
            options.append(_GOAL_OPTIONS)
        ranges = [self._get_text(key) for key in self.get_names() if re.fullmatch(r"lhs\d+", key)]
        if needs_constraints and ranges:
            missing_parts.append(f"which constraints apply to {', '.join(ranges)}")
            options.append("each constraint with --subject-to")
        if missing_parts:
            raise SheetmlError(
                f"The Solver model on the sheet {self.sheet} is incomplete: it does not say "
                f"{', nor '.join(missing_parts).replace('$', '')}.",
                f"Set it again in Excel's Solver dialog, or give {', and '.join(options)}.",
            )

    def check_names(self) -> None:
        """Reject a name that could change the problem and that sheetml does not apply."""
        names = self.get_names()
        constraint_count = self.get_setting("num")
        # Where Solver's own names are hidden, a visible one is the user's.
        has_hidden_names = any(name.is_hidden for name in names.values())
        for key, name in names.items():
            index = get_constraint_index(key) or 0
            is_deleted = constraint_count.isdecimal() and index > int(constraint_count)
            is_ignored = is_deleted or (has_hidden_names and not name.is_hidden)
            if not is_ignored and not is_name_supported(key, self.get_setting(key)):
                raise SheetmlError(
                    f"The Solver model on the sheet {self.sheet} has the name {name.name} "
                    f"(={self._get_text(key)}), which could change the problem and which sheetml "
                    "does not understand.",
                    "Delete that name, or give the whole problem with an objective, --vary and "
                    "--subject-to.",
                )

    def read_variables(self) -> tuple[Area, ...]:
        further_blocks = sorted(
            (key for key in self.get_names() if re.fullmatch(r"adj\d+", key)),
            key=lambda key: int(key.removeprefix("adj")),
        )
        return tuple(
            area
            for key in ("adj", *further_blocks)
            for area in self._read_areas(key, "the range of its variable cells", "--vary")
        )

    def has_objective(self) -> bool:
        return bool(self._get_text("opt"))

    def read_objective(self) -> tuple[Area | None, Sense, float]:
        """The objective, what to do with it, and the value to reach."""
        if not self.has_objective():
            return None, "minimize", 0.0
        objective, *other_areas = self._read_areas("opt", "its objective cell", _GOAL_OPTIONS)
        # A merged cell is saved as its whole range, of which only the first cell has content.
        if other_areas or any(
            map(self._has_content, objective.subtract(objective.first_cell.area))
        ):
            raise self._build_error("its objective cell", self._get_text("opt"), _GOAL_OPTIONS)
        self.check_complete(needs_constraints=False)
        sense = _SENSES[self._read_choice("typ", 3, 1, "its goal", _GOAL_OPTIONS)]
        return objective, sense, self._read_target() if sense == "reach" else 0.0

    def _has_content(self, area: Area) -> bool:
        formulas = self.workbook.sheets[area.sheet].formulas
        return any(formula.area.intersect(area) for formula in formulas) or bool(
            (self.workbook.read(area).dense_kinds != Kind.BLANK).any()
        )

    def _read_target(self) -> float:
        """LibreOffice also accepts a cell as the value to reach."""
        if "!" in self._get_text("val"):
            area, *other_areas = self._read_areas("val", "the value to reach", _GOAL_OPTIONS)
            if area.size == 1 and not other_areas:
                value = Calculator(self.workbook.copy()).read(area).item()
                if isinstance(value, float):
                    return value
        return self._read_number("val", 0, "the value to reach", _GOAL_OPTIONS)

    def read_listed_constraints(self) -> tuple[Constraint, ...]:
        """The constraints in the dialog's list, without those that an option implies."""
        self.check_complete(needs_goal=False)
        constraints = []
        option = "the constraints with --subject-to"
        count = self._read_number("num", 0, "its number of constraints", option)
        if count < 0 or count % 1:
            raise self._build_error("its number of constraints", self._get_text("num"), option)
        # Deleted constraints stay in the file, after the live ones.
        for position in range(1, int(count) + 1):
            kind = self._read_choice(
                f"rel{position}", 6, 0, f"the relation of constraint {position}", option
            )
            right = self._get_text(f"rhs{position}") if _RELATIONS[kind] in COMPARISONS else ""
            if "#REF!" in right or (not right and _RELATIONS[kind] in COMPARISONS):
                raise self._build_error(f"the right side of constraint {position}", right, option)
            areas = self._read_areas(
                f"lhs{position}", f"the left side of constraint {position}", option
            )
            constraints += build_constraints(areas, _RELATIONS[kind], right)
        return tuple(constraints)

    def read_constraints(self) -> tuple[Constraint, ...]:
        """All the constraints on the saved variables."""
        self.check_names()
        constraints = self.read_listed_constraints()
        if self.assumes_integers():
            return add_integer_constraints(constraints, self.read_variables())
        return constraints

    def assumes_integers(self) -> bool:
        """LibreOffice's option "Assume variables as integer"."""
        return self._read_boolean("int", False, "its option to assume integer variables")

    def read_non_negative(self) -> bool:
        return self._read_boolean("neg", True, "its non-negative option")

    def read_relax_integers(self) -> bool:
        return self._read_boolean("rlx", False, "its option to ignore integer constraints")


def add_integer_constraints(
    constraints: tuple[Constraint, ...], variables: tuple[Area, ...]
) -> tuple[Constraint, ...]:
    additions = [Constraint(area, "integer") for area in variables]
    return (*constraints, *(addition for addition in additions if addition not in constraints))


def save_problem(workbook: Workbook, problem: Problem, solution: Solution | None = None) -> None:
    """Store a problem where Solver's dialog finds it. Solver's other settings are kept.

    The saved engine is kept only if `solution` shows that it can solve the problem.
    """
    saved = SavedModel(workbook, problem.sheet)
    saved_names = saved.get_names()
    texts = {
        **_format_variables(problem.variables),
        "typ": str(_SENSES.index(problem.sense) + 1),
        "val": repr(problem.target).removesuffix(".0"),
        "num": str(len(problem.constraints)),
        "neg": "1" if problem.non_negative else "2",
        "rlx": "1" if problem.relax_integers else "2",
    }
    stale_keys = ["opt", *filter(is_indexed_name, saved_names)]
    if problem.objective:
        texts["opt"] = problem.objective.area.absolute_reference
    if "ver" not in saved_names:
        texts["ver"] = "3"
    if "int" in saved_names:
        # The problem lists its integer constraints, which Excel reads too.
        texts["int"] = "0"
    if not _is_engine_suitable(saved, solution):
        texts |= {"eng": _GRG_NONLINEAR, "lin": "2"}
        stale_keys.append("lo_eng")
    for position, constraint in enumerate(problem.constraints, 1):
        texts[f"lhs{position}"] = constraint.left.absolute_reference
        texts[f"rel{position}"] = str(_RELATIONS.index(constraint.relation) + 1)
        texts[f"rhs{position}"] = _PLACEHOLDERS.get(constraint.relation, constraint.right)
    encoded_texts = {
        key: encode_formula(text, f"The name {_PREFIX}{key}") for key, text in texts.items()
    }
    for key in set(stale_keys) - texts.keys():
        workbook.names.pop((problem.sheet, _PREFIX + key), None)
    for key, text in encoded_texts.items():
        workbook.define_name(DefinedName(_PREFIX + key, text, problem.sheet, is_hidden=True))


def _format_variables(variables: tuple[Area, ...]) -> dict[str, str]:
    """A union too long for one name continues in `adj1`, `adj2` and so on."""
    references = [area.absolute_reference for area in variables]
    fits_one_name = len(",".join(references)) < MAX_FORMULA_LENGTH
    blocks = [references] if fits_one_name else batched(references, _AREAS_PER_NAME, strict=False)
    return {f"adj{index or ''}": ",".join(block) for index, block in enumerate(blocks)}


def _is_engine_suitable(saved: SavedModel, solution: Solution | None) -> bool:
    """Simplex LP rejects a nonlinear problem, and Evolutionary, by default, unbounded variables."""
    engine = saved.get_setting("eng")
    if engine == _SIMPLEX_LP or saved.get_setting("lin") == "1":
        return solution is not None and solution.is_linear
    if engine == _EVOLUTIONARY and _BOOLEAN_VALUES.get(saved.get_setting("rbv"), True):
        return solution is not None and all(
            math.isfinite(variable.upper - variable.lower) for variable in solution.variables
        )
    return True
