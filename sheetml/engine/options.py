"""The strategies by which the engine schedules its evaluator, and the options that select them."""

from dataclasses import dataclass
from enum import StrEnum


class Strategy(StrEnum):
    """A way to evaluate blocks. All give the same values, to within rounding."""

    # One vectorized evaluation of an acyclic block.
    BLOCK = "block"

    # For single-cell formulas; see the modules of `engine.single_cell`.
    SINGLE_CELL_BATCH = "single_cell_batch"
    COMPILED_CHAIN = "compiled_chain"

    # For a cycle of blocks, in the order in which `Scheduler` tries them; see `engine.cycles`.
    STRIPS = "strips"
    COMPILED_LOOP = "compiled_loop"
    FIXED_POINT = "fixed_point"
    WAVEFRONTS = "wavefronts"
    CELL_ORDER = "cell_order"

    # Excel's iterative calculation of a circular reference, if the workbook enables it.
    ITERATIVE = "iterative"


# These define the results. The other strategies only save time.
REQUIRED_STRATEGIES = frozenset({Strategy.BLOCK, Strategy.CELL_ORDER, Strategy.ITERATIVE})


@dataclass(frozen=True)
class EngineOptions:
    """The `strategies` that a `Calculator` may use, which must include `REQUIRED_STRATEGIES`.

    Single-cell formulas are batched only if a mean of `min_instruction_batch_size` of them share
    each operation, as otherwise they are faster one by one.
    """

    strategies: frozenset[Strategy] = frozenset(Strategy)
    min_instruction_batch_size: int = 3

    def __post_init__(self) -> None:
        if missing := REQUIRED_STRATEGIES - self.strategies:
            raise ValueError(f"strategies must include {', '.join(sorted(missing))}")

    @classmethod
    def excluding(cls, *strategies: Strategy) -> EngineOptions:
        """Create options that allow all strategies except `strategies`."""
        return cls(frozenset(Strategy).difference(strategies))

    @property
    def uses_skeletons(self) -> bool:
        """Whether single-cell formulas are parsed in bulk, which their two strategies require."""
        return not self.strategies.isdisjoint({Strategy.SINGLE_CELL_BATCH, Strategy.COMPILED_CHAIN})


DEFAULT_ENGINE_OPTIONS = EngineOptions()
