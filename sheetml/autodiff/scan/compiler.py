"""Compile scalar programs to Python: a recurrence's loop, or the function of one formula.

The generated source comes only from the primitives' declarations. A workbook's content is data.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.graph import Numbers
from sheetml.autodiff.scan.scalar_ir import (
    AddressMap,
    ScalarInstruction,
    ScalarizationError,
    ScalarProgram,
    find_dependent_nodes,
)
from sheetml.autodiff.tracer import Tracer, as_node, as_numbers

# What `Elementwise.scalar_source` may use besides the builtins.
_MATH_NAMESPACE = {
    "nan": math.nan,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "ulp": math.ulp,
}


class _LoadKind(Enum):
    """How a load reaches the generated loop."""

    # The same input for every cell: one float.
    INVARIANT = auto()
    # The previous cell's result, carried in a local variable: one float, its initial value.
    CARRIED = auto()
    # An input for each cell: a sequence of floats.
    SEQUENCE = auto()
    # Cells of the recurrence, which are read from memory as the loop runs: a sequence of addresses.
    INDIRECT = auto()


_SCALAR_LOADS = (_LoadKind.INVARIANT, _LoadKind.CARRIED)


class _CompiledProgram(NamedTuple):
    """A generator function, with the program's cells and loads in evaluation order."""

    function: Callable[..., Iterator[None]]
    cells: Index
    loads: list[Index]
    load_kinds: tuple[_LoadKind, ...]


class _GeneratedCode(NamedTuple):
    statements: list[str]
    result_name: str
    namespace: dict[str, Any]


class CompiledLoop:
    """Evaluates the cells of `programs` one at a time, in `order`.

    Each program runs as a generator. If there are several, each yields after every cell, so that
    they can be interleaved.
    """

    def __init__(self, programs: Sequence[ScalarProgram], order: Index) -> None:
        self._cell_count = len(order)
        ranks = np.argsort(order, kind="stable")
        is_interleaved = len(programs) > 1
        program_indices = np.empty(self._cell_count, np.intp)
        self._programs: list[_CompiledProgram] = []
        for program_index, program in enumerate(programs):
            program_indices[program.cells] = program_index
            cell_order = np.argsort(ranks[program.cells], kind="stable")
            loads = [addresses[cell_order] for addresses in program.loads]
            cells = program.cells[cell_order]
            load_kinds = tuple(self._classify_load(addresses, cells) for addresses in loads)
            function = _compile_loop(tuple(program.instructions), load_kinds, is_interleaved)
            self._programs.append(_CompiledProgram(function, cells, loads, load_kinds))
        # The index of the generator to advance at each step.
        self._schedule: list[int] = program_indices[order].tolist() if is_interleaved else [0]

    def _classify_load(self, addresses: Index, cells: Index) -> _LoadKind:
        if addresses[0] >= self._cell_count and np.array_equal(addresses[1:], cells[:-1]):
            return _LoadKind.CARRIED
        if addresses.min() < self._cell_count:
            return _LoadKind.INDIRECT
        return _LoadKind.INVARIANT if addresses.min() == addresses.max() else _LoadKind.SEQUENCE

    def run(self, inputs: Array) -> Array:
        """Compute the cells from `inputs`, the memory that follows them."""
        memory = np.concatenate([np.zeros(self._cell_count), inputs])
        # A memoryview gives Python floats and ints, which are faster than numpy's scalars.
        memory_view = memory.data
        generators = []
        for function, cells, loads, load_kinds in self._programs:
            arguments: list[object] = []
            for addresses, kind in zip(loads, load_kinds, strict=True):
                if kind in _SCALAR_LOADS:
                    arguments.append(memory_view[addresses[0]])
                elif kind is _LoadKind.INDIRECT:
                    arguments.append(addresses.data)
                else:
                    arguments.append(memory[addresses].data)
            generators.append(function(memory_view, cells.data, *arguments))
        # A deque of length 0 consumes the iterator at C speed.
        deque(map(next, map(generators.__getitem__, self._schedule)), 0)
        return memory[: self._cell_count]


def compile_scalar_function(inputs: Tracer, result: Numbers) -> Callable[..., float] | None:
    """Compile the scalar `result` as a function of the elements of `inputs`, if possible."""
    output = as_node(result)
    address_map = AddressMap(inputs.node, find_dependent_nodes(inputs.node, [output]))
    try:
        program = address_map.build_program(output, np.zeros(1, np.intp))
    except ScalarizationError:
        return None
    other_nodes = list(address_map.offsets)[1:]
    if any(node.constant is None for node in other_nodes):
        return None
    constants = [number for node in other_nodes for number in as_numbers(node).tolist()]
    parameters = ", ".join(f"a{address}" for address in range(address_map.size))
    code = _generate_code(program.instructions, [f"a{load[0]}" for load in program.loads])
    lines = [f"def run({parameters}):", *code.statements, f"return {code.result_name}"]
    exec("\n ".join(lines), code.namespace)
    function: FunctionType = code.namespace["run"]
    function.__defaults__ = tuple(constants)
    return function


@cache
def _compile_loop(
    instructions: tuple[ScalarInstruction, ...],
    load_kinds: tuple[_LoadKind, ...],
    is_interleaved: bool,
) -> Callable[..., Iterator[None]]:
    """Compile a generator function that yields after each cell if `is_interleaved`, else once."""
    loads = {f"a{index}": kind for index, kind in enumerate(load_kinds)}
    load_expressions = [
        f"memory[{name}]" if kind is _LoadKind.INDIRECT else name for name, kind in loads.items()
    ]
    code = _generate_code(instructions, load_expressions)
    parameters = "".join(f"{name}, " for name in loads)
    iterated = "".join(f"{name}, " for name, kind in loads.items() if kind not in _SCALAR_LOADS)
    carried = "".join(f"{name} = " for name, kind in loads.items() if kind is _LoadKind.CARRIED)
    header = (
        f"def run(memory, cells, {parameters}):\n for cell, {iterated} in zip(cells, {iterated}):"
    )
    loop = "\n  ".join([header, *code.statements, f"{carried}memory[cell] = {code.result_name}"])
    exec(loop + ("\n  yield" if is_interleaved else "\n yield"), code.namespace)
    function: Callable[..., Iterator[None]] = code.namespace["run"]
    return function


def _generate_code(
    instructions: Sequence[ScalarInstruction], load_expressions: Sequence[str]
) -> _GeneratedCode:
    """Generate an assignment for each instruction that is more than a copy of a variable."""
    namespace: dict[str, Any] = dict(_MATH_NAMESPACE)
    register_names: list[str] = []
    statements = []
    for register, (op, operands) in enumerate(instructions):
        if op is None:
            expression = load_expressions[operands[0]]
        elif op.scalar_source:
            expression = op.scalar_source.format(*(register_names[index] for index in operands))
        else:
            namespace[f"f{register}"] = op.kernel
            arguments = ", ".join(register_names[index] for index in operands)
            expression = f"float(f{register}({arguments}))"
        if expression.isidentifier():
            register_names.append(expression)
        else:
            register_names.append(f"v{register}")
            statements.append(f"v{register} = {expression}")
    return _GeneratedCode(statements, register_names[-1], namespace)
