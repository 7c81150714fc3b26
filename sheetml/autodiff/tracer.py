"""The tracer: an array-like object that appends each numpy call on it to the graph."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from sheetml.array_types import Array, Index
from sheetml.autodiff.graph import Node, Numbers, Op
from sheetml.autodiff.trace import Trace, active_trace, is_tracing_literally

# The traced implementation of each numpy or scipy function, by name. The `rules` modules add them.
TRACING_RULES: dict[str, Callable[..., Any]] = {}
# Constants up to this size are deduplicated by value, and larger ones by memory address.
MAX_HASHED_CONSTANT_SIZE = 16


class Tracer(NDArrayOperatorsMixin):
    """A view of the node `source`. Slicing, reshaping and broadcasting only change `positions`."""

    def __init__(
        self,
        source: Node,
        shape: tuple[int, ...] | None = None,
        positions: Index | None = None,
        is_boolean: bool = False,
    ) -> None:
        self.source = source
        self.shape = (source.size,) if shape is None else shape
        self.size = prod(self.shape)
        self.ndim = len(self.shape)
        self.is_boolean = is_boolean
        self._positions = positions
        self._node = source if positions is None else None

    @property
    def positions(self) -> Index:
        """The index in `source` of each element, with the shape of the tracer."""
        if self._positions is None:
            self._positions = np.arange(self.size).reshape(self.shape)
        return self._positions

    @property
    def node(self) -> Node:
        """The elements in row-major order, as a node."""
        if self._node is None:
            self._node = TRACING_RULES["gather"](self.source, self.positions.ravel())
        return self._node

    def with_positions(self, positions: Index) -> Numbers:
        """Create another view of `source`, or a plain array if all its elements are constant."""
        source, positions = TRACING_RULES["narrow"](self.source, np.asarray(positions))
        if source.constant is not None:
            return source.constant[positions].astype(bool if self.is_boolean else float)
        return Tracer(source, positions.shape, positions, self.is_boolean)

    def __getitem__(self, index: Any) -> Numbers:
        return self.with_positions(self.positions[index])

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> Tracer:
        requested_shape = shape[0] if len(shape) == 1 else shape
        if self._node is None:
            positions = self.positions.reshape(requested_shape)
            return Tracer(self.source, positions.shape, positions, self.is_boolean)
        # An array of zero-byte items resolves a -1 in the shape without allocating memory.
        resolved_shape = np.empty(self.shape, "V0").reshape(requested_shape).shape
        return Tracer(self._node, resolved_shape, None, self.is_boolean)

    def ravel(self) -> Tracer:
        return self.reshape(-1)

    def copy(self) -> Tracer:
        return self

    def astype(self, dtype: Any) -> Numbers:
        if np.dtype(dtype) == np.float64:
            return Tracer(self.node, self.shape)
        return self != 0 if np.dtype(dtype) == np.bool_ else np.asarray(self).astype(dtype)

    @property
    def T(self) -> Numbers:  # noqa: N802
        return self.with_positions(self.positions.T)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # Tracers are immutable, so `total += tracer` rebinds `total` to a new array.
        options.pop("out", None)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if rule := TRACING_RULES.get(name):
            return rule(*inputs, **options)
        return getattr(ufunc, method)(*_concretize(inputs), **options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if rule := TRACING_RULES.get(function.__name__):
            return rule(*arguments, **options)
        return function(
            *_concretize(arguments), **{name: _concretize(value) for name, value in options.items()}
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        values = _get_active_trace().concretize(self.node).reshape(self.shape)
        return np.array(values == 1 if self.is_boolean else values, dtype or self.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if self.is_boolean else float)

    def __getattr__(self, name: str) -> Any:
        """Resolve an ndarray method to its tracing rule, or else on the concretized array."""
        if name.startswith("_"):
            raise AttributeError(name)
        if name in TRACING_RULES:
            return lambda *arguments, **options: TRACING_RULES[name](self, *arguments, **options)
        return getattr(np.asarray(self), name)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self).item())

    def __int__(self) -> int:
        return int(float(self))


def _get_active_trace() -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise RuntimeError("a Tracer has no concrete value outside its Trace")
    return trace


def _concretize(argument: Any) -> Any:
    """Replace the tracers in `argument`, which may be a nested list or tuple, by their values."""
    if isinstance(argument, list | tuple):
        return type(argument)(map(_concretize, argument))
    return np.asarray(argument) if isinstance(argument, Tracer) else argument


def create_inputs(x: Array) -> Tracer:
    """Create a graph input in the active trace, with the primal value `x`."""
    node = Node(x.size)
    _get_active_trace().values[node] = x
    return Tracer(node)


def get_primal_value(numbers: Numbers) -> Array:
    """Get the value of `numbers` at the point of tracing, without adding a guard.

    Use it only for a choice that cannot change the result, such as a pivot or a scale.
    """
    if not isinstance(numbers, Tracer):
        return np.asarray(numbers)
    return _get_active_trace().evaluate(numbers.node).reshape(numbers.shape)


def concretize_if_literal(numbers: Numbers) -> Numbers:
    """Concretize `numbers` in a literal trace, ahead of code whose traced form is approximate."""
    return (
        np.asarray(numbers) if isinstance(numbers, Tracer) and is_tracing_literally() else numbers
    )


def as_node(numbers: Numbers) -> Node:
    """Convert a tracer or a plain array to a node, in row-major order."""
    if isinstance(numbers, Tracer):
        return numbers.node
    flat = np.asarray(numbers, float).ravel()
    if flat.size <= MAX_HASHED_CONSTANT_SIZE:
        # Equal arrays share the node, so it must not be a view of cells that may change.
        return _intern_node(flat.tobytes(), lambda: Node(flat.size, constant=flat.copy()))
    # The node keeps `flat` alive, so no other array can take its address.
    return _intern_node((flat.ctypes.data, flat.size), lambda: Node(flat.size, constant=flat))


def as_numbers(node: Node) -> Numbers:
    """Convert `node` to a tracer, or to a plain array if it is constant."""
    return Tracer(node) if node.constant is None else node.constant


def apply_op(op: Op, size: int, *inputs: Numbers) -> Numbers:
    """Trace `op`, whose result has `size` elements, or evaluate it if no input is a tracer."""
    if not any(isinstance(numbers, Tracer) for numbers in inputs):
        return op.evaluate(*(np.asarray(numbers, float).ravel() for numbers in inputs))
    nodes = tuple(map(as_node, inputs))
    return Tracer(_intern_node((op, nodes), lambda: Node(size, op, nodes)))


def _intern_node(key: Hashable, create_node: Callable[[], Node]) -> Node:
    """Get the active trace's node for `key`, creating it on first use."""
    trace = active_trace.get()
    if trace is None:
        return create_node()
    if key not in trace.node_cache:
        node = trace.node_cache[key] = create_node()
        node.origin = trace.origin
    return trace.node_cache[key]
