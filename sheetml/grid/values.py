"""Typed arrays of cell values: numbers, with parallel arrays of kinds and texts where needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask


class Kind:
    """The type tags of cell values. They are plain integers, as numpy is slow with enums."""

    NUMBER: Final = 0
    BLANK: Final = 1
    BOOLEAN: Final = 2
    TEXT: Final = 3
    # Every kind from here on is an error. The first seven are in the order of ERROR.TYPE.
    ERROR: Final = 4
    NULL: Final = 4
    DIV0: Final = 5
    VALUE: Final = 6
    REF: Final = 7
    NAME: Final = 8
    NUM: Final = 9
    NA: Final = 10
    GETTING_DATA: Final = 11
    SPILL: Final = 12
    CALC: Final = 17
    # The result of an unsupported formula. It is saved without a value.
    UNKNOWN: Final = 255


ERROR_CODES: Final[dict[int, str]] = dict(
    enumerate(
        [
            *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A", "#GETTING_DATA"),
            *("#SPILL!", "#CONNECT!", "#BLOCKED!", "#UNKNOWN!", "#FIELD!", "#CALC!", "#BUSY!"),
            *("#PYTHON!", "#ERROR!"),
        ],
        start=Kind.ERROR,
    )
)
ERROR_KINDS: Final[dict[str, int]] = {code: kind for kind, code in ERROR_CODES.items()}


@dataclass(frozen=True, slots=True)
class ErrorValue:
    """An Excel error such as #DIV/0!, which is a value and not an exception."""

    code: str

    def __str__(self) -> str:
        return self.code


Scalar = float | bool | str | ErrorValue | None


class Values:
    """An array of cell values of any shape.

    `numbers` holds 1 or 0 for a boolean, 0 for a blank or text, and NaN for an error. It is a
    float64 array or, while a model is being traced, a `Tracer` that acts like one.
    `kinds` is None if all values are numbers. `texts` is None if no value is text, and is undefined
    at positions that are not text. All three have the same shape, and are never mutated.
    """

    __slots__ = ("kinds", "numbers", "texts")

    def __init__(
        self,
        numbers: Any,
        kinds: NDArray[np.uint8] | None = None,
        texts: NDArray[np.object_] | None = None,
    ) -> None:
        self.numbers = numbers
        self.kinds = kinds
        self.texts = texts

    @classmethod
    def full(cls, shape: tuple[int, ...], value: Scalar) -> Values:
        number, kind = _encode(value)
        if not kind and prod(shape) == 1:
            return cls(np.array(number, ndmin=len(shape)))
        return cls(
            np.full(shape, number),
            np.full(shape, kind, np.uint8) if kind else None,
            np.full(shape, value, object) if kind == Kind.TEXT else None,
        )

    @classmethod
    def from_scalars(cls, scalars: Iterable[Scalar]) -> Values:
        """Build a one-dimensional array from Python values."""
        items = list(scalars)
        if set(map(type, items)) <= {float}:
            return cls(np.array(items, float))
        encoded = np.array([_encode(item) for item in items], float).reshape(-1, 2)
        kinds = encoded[:, 1].astype(np.uint8)
        texts = np.array(items, object) if (kinds == Kind.TEXT).any() else None
        return cls(encoded[:, 0].copy(), kinds if kinds.any() else None, texts)

    @classmethod
    def concatenate(cls, arrays: Sequence[Values], axis: int) -> Values:
        """Join `arrays` along `axis`, as `numpy.concatenate` does."""
        if len(arrays) == 1:
            return arrays[0]
        joined = cls(np.concatenate([array.numbers for array in arrays], axis))
        if any(array.kinds is not None for array in arrays):
            joined.kinds = np.concatenate([array.dense_kinds for array in arrays], axis)
        if any(array.texts is not None for array in arrays):
            texts = [
                np.empty(array.shape, object) if array.texts is None else array.texts
                for array in arrays
            ]
            joined.texts = np.concatenate(texts, axis)
        return joined

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.numbers.shape
        return shape

    @property
    def size(self) -> int:
        size: int = self.numbers.size
        return size

    @property
    def dense_kinds(self) -> NDArray[np.uint8]:
        """`kinds` as an array, even if all values are numbers."""
        return np.zeros(self.shape, np.uint8) if self.kinds is None else self.kinds

    def with_numbers(self, numbers: Any) -> Values:
        """Replace `numbers`, keeping the kinds and texts."""
        return Values(numbers, self.kinds, self.texts)

    def map_arrays(self, transform: Callable[[Any], Any]) -> Values:
        """Apply `transform`, such as a reshape or a gather, to numbers, kinds and texts."""
        return Values(
            transform(self.numbers),
            None if self.kinds is None else transform(self.kinds),
            None if self.texts is None else transform(self.texts),
        )

    def __getitem__(self, index: Any) -> Values:
        return self.map_arrays(lambda array: array[index])

    def reshape(self, *shape: int) -> Values:
        if self.kinds is None:
            return Values(self.numbers.reshape(shape))
        return self.map_arrays(lambda array: array.reshape(shape))

    def broadcast_to(self, shape: tuple[int, ...]) -> Values:
        if shape == self.shape:
            return self
        return self.map_arrays(lambda array: np.broadcast_to(array, shape))

    def find_differences(self, other: Values, relative_tolerance: float = 0) -> Mask:
        """Compare with `other` of the same shape. Numbers within `relative_tolerance` match."""
        is_different: Mask = self.numbers != other.numbers
        if relative_tolerance:
            is_different &= ~np.isclose(self.numbers, other.numbers, relative_tolerance, 0)
        if self.kinds is None and other.kinds is None:
            return is_different
        kinds, other_kinds = self.dense_kinds, other.dense_kinds
        # An error's number is NaN, so errors are compared by kind alone.
        is_different &= kinds < Kind.ERROR
        is_different |= kinds != other_kinds
        if self.texts is not None and other.texts is not None:
            is_text_pair = (kinds == Kind.TEXT) & ~is_different
            is_different[is_text_pair] = self.texts[is_text_pair] != other.texts[is_text_pair]
        return is_different

    def to_scalars(self) -> list[Scalar]:
        """Convert to Python values in row-major order. A blank or unknown value is None."""
        scalars: list[Any] = self.numbers.ravel().tolist()
        if self.kinds is None:
            return scalars
        kinds = self.kinds.ravel()
        texts = [] if self.texts is None else self.texts.ravel().tolist()
        non_numeric = np.flatnonzero(kinds)
        for index, kind in zip(non_numeric.tolist(), kinds[non_numeric].tolist(), strict=True):
            if kind == Kind.TEXT:
                scalars[index] = texts[index]
            elif kind == Kind.BOOLEAN:
                scalars[index] = bool(scalars[index])
            else:
                scalars[index] = ErrorValue(ERROR_CODES[kind]) if kind in ERROR_CODES else None
        return scalars

    def item(self) -> Scalar:
        """Return the first value."""
        return self[(slice(1),) * len(self.shape)].to_scalars()[0]

    def __repr__(self) -> str:
        return f"Values(shape={self.shape})"


def _encode(value: Scalar) -> tuple[float, int]:
    """Return the number and the kind that represent `value`."""
    if value is None:
        return 0.0, Kind.BLANK
    if isinstance(value, str):
        return 0.0, Kind.TEXT
    if isinstance(value, ErrorValue):
        return np.nan, ERROR_KINDS[value.code]
    return float(value), Kind.BOOLEAN if isinstance(value, bool | np.bool_) else Kind.NUMBER
