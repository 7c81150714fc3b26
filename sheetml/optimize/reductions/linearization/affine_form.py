"""A scalar affine function of a program's columns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.coo_matrix import CooMatrix

# A sum below this fraction of its terms is rounding error.
CANCELLATION_TOLERANCE = 1e-13
SIGNIFICANT_DIGITS = 14

type FormKey = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class AffineForm:
    """`constant` plus each column in `terms` times its coefficient, which is never 0."""

    terms: dict[int, float] = field(default_factory=dict)
    constant: float = 0.0

    @classmethod
    def from_column(cls, column: int) -> AffineForm:
        return cls({column: 1.0})

    @classmethod
    def from_sum(cls, weighted_forms: Iterable[tuple[float, AffineForm]]) -> AffineForm:
        terms: dict[int, float] = {}
        constant = 0.0
        for weight, form in weighted_forms:
            constant = add_exactly(constant, weight * form.constant)
            for column, coefficient in form.terms.items():
                terms[column] = add_exactly(terms.get(column, 0.0), weight * coefficient)
        return cls({column: value for column, value in terms.items() if value}, constant)

    @property
    def key(self) -> FormKey:
        """Equal for forms that differ only in their constant, or by rounding error."""
        return tuple(sorted((column, round_noise(value)) for column, value in self.terms.items()))

    def __add__(self, other: AffineForm | float) -> AffineForm:
        if isinstance(other, AffineForm):
            return AffineForm.from_sum([(1.0, self), (1.0, other)])
        return AffineForm(self.terms, add_exactly(self.constant, other))

    def __mul__(self, factor: float) -> AffineForm:
        return AffineForm.from_sum([(factor, self)])

    def __neg__(self) -> AffineForm:
        return self * -1.0

    def __sub__(self, other: AffineForm | float) -> AffineForm:
        return self + -other

    def __rsub__(self, other: float) -> AffineForm:
        return -self + other

    def normalize(self) -> tuple[float, AffineForm]:
        """Factor the terms as `scale * direction`, with one direction for all parallel forms."""
        values = self.terms.values()
        are_integers = all(value.is_integer() for value in values)
        size = math.gcd(*map(int, values)) if are_integers else max(map(abs, values))
        scale = math.copysign(size, self.terms[min(self.terms)])
        return scale, AffineForm({column: value / scale for column, value in self.terms.items()})


def split_rows(matrix: CooMatrix, constants: Array) -> list[AffineForm]:
    """Create the form of each row of `matrix @ z + constants`."""
    forms = [AffineForm({}, constant) for constant in constants.tolist()]
    for row, column, value in zip(*(part.tolist() for part in matrix), strict=True):
        forms[row].terms[column] = value
    return forms


def collect_entries(forms: Sequence[AffineForm]) -> CooMatrix:
    """Create the matrix that has the terms of each of `forms` as a row."""
    return CooMatrix(
        np.repeat(np.arange(len(forms)), [len(form.terms) for form in forms]),
        np.array([column for form in forms for column in form.terms], np.intp),
        np.array([value for form in forms for value in form.terms.values()], float),
    )


def add_exactly(first: float, second: float) -> float:
    """Add two numbers, and return 0 if they cancel up to rounding error."""
    total = first + second
    return 0.0 if abs(total) < CANCELLATION_TOLERANCE * abs(first) else total


def round_noise(value: float, digits: int = SIGNIFICANT_DIGITS) -> float:
    return float(f"{value:.{digits}g}")
