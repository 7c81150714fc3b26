"""HiGHS and Clarabel as backends, which solve a task's program and ignore its start."""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.programs.clarabel_qp import run_clarabel
from sheetml.optimize.backends.programs.highs import NO_LIMITS, SearchLimits, run_highs
from sheetml.optimize.backends.programs.highs_integrality import solve_milp
from sheetml.optimize.context import SolveContext
from sheetml.optimize.reductions.scaling import Scaling

HIGHS_INFINITY = 1e20


@dataclass(frozen=True)
class Highs:
    limits: SearchLimits = NO_LIMITS
    name = "highs"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return [] if task.program and task.program.is_polyhedral else [ProblemFeature.NOT_LINEAR]

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        assert task.program
        scaling = Scaling.from_program(task.program)
        program = scaling.apply(task.program)
        if program.is_integer.any():
            result = solve_milp(program, context, self.limits)
            if result.termination in (Termination.UNBOUNDED, Termination.FAILED):
                sizes = np.abs(np.concatenate([program.right_hand_sides, *program.bounds]))
                if (np.isfinite(sizes) & (sizes >= HIGHS_INFINITY)).any():
                    result = solve_milp(
                        program, context, replace(self.limits, has_huge_limits=True)
                    )
            return scaling.invert(result)
        return scaling.invert(run_highs(program, context, with_duals=True))


@dataclass(frozen=True)
class Clarabel:
    """It ignores integrality. A node of a branch and bound needs fewer digits, and no log."""

    is_node: bool = False
    name = "clarabel"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return [] if task.program else [ProblemFeature.NOT_QUADRATIC]

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        assert task.program
        scaling = Scaling.from_program(task.program)
        return scaling.invert(run_clarabel(scaling.apply(task.program), context, self.is_node))
