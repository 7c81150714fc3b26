"""A model of sums, comparisons, choices and convex quadratics, as a mixed-integer program.

The big-M coefficients come from the bounds, so tighter bounds give a stronger program.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.coo_matrix import CooMatrix
from sheetml.autodiff.forward_mode import Matrix
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.cones import (
    Cone,
    Quadratic,
    create_constraint_cone,
    create_norm_cone,
)
from sheetml.optimize.reductions.lifting import LiftedGraph, LiftedOperation
from sheetml.optimize.reductions.linearization.affine_form import AffineForm, collect_entries
from sheetml.optimize.reductions.linearization.indicators import (
    ONE,
    IndicatorBuilder,
    Side,
    UnsupportedModelError,
)
from sheetml.optimize.reductions.linearization.step_functions import find_jumps
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram, is_positive_semidefinite


@dataclass(frozen=True)
class BigMProgram:
    """`program` is a relaxation: a comparison may go either way where its sides are equal.

    Subtracting `margins` from its limits makes the strict inequalities hold.
    """

    program: QuadraticProgram
    margins: Array
    indicator_count: int
    # False if rows are left out, because the bounds give no finite big-M coefficient for them.
    is_complete: bool
    # True if the jumps of a lookup or of rounding were found by sampling, which proves nothing.
    has_sampled_jumps: bool

    def apply_margins(self, fraction: float = 1.0) -> QuadraticProgram:
        limits = self.program.right_hand_sides - fraction * self.margins
        return replace(self.program, right_hand_sides=limits)


def build_big_m_program(
    lifted: LiftedGraph, linear_constraints: QuadraticProgram, bounds: Bounds
) -> BigMProgram | None:
    """Build the program for variables within `bounds`. Return None if there is none."""
    try:
        return _BigMReformulation(lifted, linear_constraints, bounds).build_program()
    except UnsupportedModelError:
        return None


class _BigMReformulation:
    """Gives each slot of a lifted graph its form in the program's columns."""

    def __init__(self, lifted: LiftedGraph, linear: QuadraticProgram, bounds: Bounds) -> None:
        self._lifted, self._is_equality = lifted, linear.is_equality
        padding = 0, lifted.variable_count - len(bounds.lower)
        bounds = Bounds(
            np.pad(bounds.lower, padding, constant_values=-np.inf),
            np.pad(bounds.upper, padding, constant_values=np.inf),
        )
        inequalities = [
            form * sign
            for row, form in enumerate(lifted.constraints)
            if form.terms and np.isfinite(linear.right_hand_sides[row])
            for sign in ((1, -1) if linear.is_equality[row] else (1,))
        ]
        self._builder = IndicatorBuilder(bounds, np.pad(linear.is_integer, padding), inequalities)
        self._slot_forms = [
            ONE * low if low == high else AffineForm.from_column(column)
            for column, (low, high) in enumerate(np.column_stack(bounds).tolist())
        ]
        # Each square root's epigraph column, and its radicand.
        self._roots: list[tuple[int, Quadratic]] = []
        self._has_sampled_jumps = False
        for operation in lifted.operations:
            self._slot_forms += self._reformulate_operation(operation)

    def build_program(self) -> BigMProgram:
        builder, lifted = self._builder, self._lifted
        objective = self._substitute(lifted.objective)
        curved_rows = lifted.constraint_quadratics
        constraints = [
            AffineForm() if row in curved_rows else self._substitute(form)
            for row, form in enumerate(lifted.constraints)
        ]
        curvature = lifted.objective_quadratic and self._convert(lifted.objective_quadratic)
        quadratics = list(map(self._convert, curved_rows.values()))
        if curvature:
            gradient = zip(curvature.columns.tolist(), curvature.gradient.tolist(), strict=True)
            objective = AffineForm({c: value for c, value in gradient if value}, curvature.constant)
        needed_sides = self._find_needed_sides(objective, constraints, quadratics, curvature)
        rows = builder.select_rows(needed_sides)
        is_kept = np.array([bool(sides) for sides in needed_sides])
        is_kept[: builder.variable_count] = True
        new_columns, column_count = np.cumsum(is_kept) - 1, int(is_kept.sum())
        is_integer = np.array(builder.is_integer)[is_kept]
        indicator_count = int(is_integer[builder.variable_count :].sum())
        finite_rows = [row for row in rows if row.has_finite_big_m]
        forms = [*constraints, *(row.form for row in finite_rows)]
        _, cost_columns, cost_values = _collect_entries([objective], new_columns)
        if not np.isfinite(objective.constant):
            raise UnsupportedModelError
        cones = [*map(create_constraint_cone, quadratics)]
        cones += [create_norm_cone(radicand, c) for c, radicand in self._roots if is_kept[c]]
        program = QuadraticProgram(
            np.bincount(cost_columns, cost_values, column_count).astype(float),
            curvature and self._build_hessian(curvature, new_columns, indicator_count),
            _collect_entries(forms, new_columns),
            -np.array([form.constant for form in forms], float),
            np.pad(self._is_equality, (0, len(finite_rows))),
            Bounds(
                np.array(builder.lower, float)[is_kept], np.array(builder.upper, float)[is_kept]
            ),
            is_integer,
            kink_count=column_count - builder.variable_count,
            constant=objective.constant,
            cones=tuple(_renumber_cone(cone, new_columns) for cone in cones),
        )
        margins = np.append(np.zeros(len(constraints)), [row.margin for row in finite_rows])
        is_complete = len(finite_rows) == len(rows)
        return BigMProgram(program, margins, indicator_count, is_complete, self._has_sampled_jumps)

    def _find_needed_sides(
        self,
        objective: AffineForm,
        constraints: Sequence[AffineForm],
        quadratics: Sequence[Quadratic],
        curvature: Quadratic | None,
    ) -> list[Side]:
        """A column needs bounding from below if lowering it could help, and likewise above."""
        sides = [Side.NONE] * len(self._builder.lower)

        def add_uses(terms: Iterable[tuple[int, float]], is_two_sided: bool = False) -> None:
            for column, value in terms:
                side = Side.LOWER if value > 0 else Side.UPPER
                sides[column] |= Side.BOTH if is_two_sided else side if value else Side.NONE

        add_uses(objective.terms.items())
        for form, is_equality in zip(constraints, self._is_equality.tolist(), strict=True):
            add_uses(form.terms.items(), is_equality)
        radicands = (radicand for _, radicand in self._roots)
        for columns, hessian, gradient, _ in filter(None, [curvature, *quadratics, *radicands]):
            add_uses(zip(columns.tolist(), gradient.tolist(), strict=True))
            add_uses(((column, 1.0) for column in columns[hessian.any(axis=0)].tolist()), True)
        return sides

    def _build_hessian(
        self, quadratic: Quadratic, new_columns: Index, indicator_count: int
    ) -> Matrix:
        from scipy.sparse import csr_array

        columns, block = quadratic.columns, quadratic.hessian
        # Squared residuals that depend on indicators have too weak a relaxation to branch on.
        if indicator_count and block[columns >= self._builder.variable_count].any():
            raise UnsupportedModelError
        if not block.any():
            return None
        if not is_positive_semidefinite(block):
            raise UnsupportedModelError
        indices = tuple(new_columns[columns[axis]] for axis in block.nonzero())
        return csr_array((block[block != 0], indices), (new_columns[-1] + 1,) * 2)

    def _substitute(self, form: AffineForm) -> AffineForm:
        terms = ((value, self._slot_forms[slot]) for slot, value in form.terms.items())
        return AffineForm.from_sum(terms) + form.constant

    def _convert(self, quadratic: Quadratic) -> Quadratic:
        """Convert a quadratic in slots to one in columns."""
        slots, hessian, gradient, constant = quadratic
        forms = [self._slot_forms[slot] for slot in slots.tolist()]
        columns = sorted({column for form in forms for column in form.terms})
        matrix = np.array([[form.terms.get(column, 0.0) for column in columns] for form in forms])
        offsets = np.array([form.constant for form in forms])
        if not columns:
            raise UnsupportedModelError
        return Quadratic(
            np.array(columns),
            matrix.T @ hessian @ matrix,
            (gradient + hessian @ offsets) @ matrix,
            float(constant + (gradient + hessian @ offsets / 2) @ offsets),
        )

    def _reformulate_operation(self, operation: LiftedOperation) -> list[AffineForm]:
        builder = self._builder
        if operation.radicands:
            roots = [builder.add_epigraph() for _ in operation.radicands]
            radicands = map(self._convert, operation.radicands)
            self._roots += zip((min(root.terms) for root in roots), radicands, strict=True)
            return roots
        elements = (
            list(map(self._substitute, row)) for row in zip(*operation.arguments, strict=True)
        )
        if operation.is_epigraph:
            return [builder.add_epigraph(*arguments) for arguments in elements]
        node, op = operation.node, operation.node.op
        assert op is not None
        if not isinstance(op, Elementwise):
            assert node.inputs[0].constant is not None
            lookup = partial(op.evaluate, node.inputs[0].constant)
            return [
                builder.tabulate(lookup, row) or self._add_steps(lookup, row) for row in elements
            ]
        rule = _RULES.get(op.name)
        if rule is None and op.category == "step":
            return [
                builder.tabulate(op.evaluate, row) or self._add_steps(op.evaluate, row)
                for row in elements
            ]
        return [
            builder.tabulate(op.evaluate, row) or (rule or _reject)(builder, *row)
            for row in elements
        ]

    def _add_steps(
        self, function: Callable[..., Array], arguments: Sequence[AffineForm]
    ) -> AffineForm:
        """Add an indicator for each jump of `function` in its first argument."""
        builder, (argument, *others) = self._builder, arguments
        if any(form.terms for form in others):
            raise UnsupportedModelError
        self._has_sampled_jumps = True

        def evaluate(values: Array) -> Array:
            return function(values, *(np.array([form.constant]) for form in others))

        initial_value, jumps = find_jumps(evaluate, builder.compute_range(argument))
        steps = (
            (height, builder.add_indicator(argument - threshold))
            if is_strict
            else (height, 1 - builder.add_indicator(threshold - argument))
            for threshold, height, is_strict in jumps
        )
        return AffineForm.from_sum(steps) + initial_value


def _collect_entries(forms: Sequence[AffineForm], new_columns: Index) -> CooMatrix:
    matrix = collect_entries(forms)
    return matrix._replace(columns=new_columns[matrix.columns])


def _renumber_cone(cone: Cone | None, new_columns: Index) -> Cone:
    if cone is None:
        raise UnsupportedModelError
    # A column without a coefficient may have been dropped.
    is_used = cone.matrix.any(axis=0)
    return Cone(new_columns[cone.columns[is_used]], cone.matrix[:, is_used], cone.offsets)


def _reject(*_: object) -> AffineForm:
    raise UnsupportedModelError


def _add_choice(
    builder: IndicatorBuilder, test: AffineForm, if_true: AffineForm, if_false: AffineForm
) -> AffineForm:
    is_true = builder.add_nonzero_indicator(test)
    if not is_true.terms:
        return if_true if is_true.constant else if_false
    return if_false + builder.add_product(is_true, if_true - if_false)


def _count_true(builder: IndicatorBuilder, *tests: AffineForm) -> AffineForm:
    return AffineForm.from_sum((1.0, builder.add_nonzero_indicator(test)) for test in tests)


_RULES: dict[str, Callable[..., AffineForm]] = {
    "sign": lambda builder, x: builder.add_indicator(x) - builder.add_indicator(-x),
    "greater": lambda builder, a, b: builder.add_indicator(a - b),
    "less": lambda builder, a, b: builder.add_indicator(b - a),
    "greater_equal": lambda builder, a, b: 1 - builder.add_indicator(b - a),
    "less_equal": lambda builder, a, b: 1 - builder.add_indicator(a - b),
    "not_equal": lambda builder, a, b: builder.add_nonzero_indicator(a - b),
    "equal": lambda builder, a, b: 1 - builder.add_nonzero_indicator(a - b),
    "logical_not": lambda builder, x: 1 - builder.add_nonzero_indicator(x),
    "logical_and": lambda builder, a, b: builder.add_indicator(_count_true(builder, a, b) - 1),
    "logical_or": lambda builder, a, b: builder.add_indicator(_count_true(builder, a, b)),
    "require": lambda _, is_valid, x: x if is_valid == ONE else _reject(),
    "select": _add_choice,
    "multiply": IndicatorBuilder.add_product,
    "square": lambda builder, x: builder.add_product(x, x),
    "absolute": lambda builder, x: builder.add_maximum(x, -x),
    "maximum": IndicatorBuilder.add_maximum,
    "minimum": lambda builder, a, b: -builder.add_maximum(-a, -b),
}
