"""A problem and Solver's saved form of it; its structure, the optimizers and the status.

Other packages import only from this module.
"""

from sheetml.optimize.budget import DeadlineError
from sheetml.optimize.cell_messages import describe_error_origin
from sheetml.optimize.driver import solve
from sheetml.optimize.export import MODEL_SUFFIXES, format_model
from sheetml.optimize.model.batched_problem import ParametricProblem, ProblemBatch
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import ObjectiveTerms, decompose_linearly
from sheetml.optimize.model.separability import SeparableComponents, find_connected_components
from sheetml.optimize.model.structure import ProblemStructure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import Method, SolveOptions
from sheetml.optimize.problem import (
    COMPARISONS,
    Constraint,
    Problem,
    Sense,
    parse_constraints,
    relocate_problem,
)
from sheetml.optimize.reductions.presolve import find_used_variables
from sheetml.optimize.solution import (
    Attempt,
    ConstraintRow,
    Interval,
    LocalOptimum,
    Solution,
    Status,
    VariableResult,
    Verdict,
)
from sheetml.optimize.solver_model.saved_model import (
    SavedModel,
    add_integer_constraints,
    save_problem,
)
from sheetml.optimize.solver_model.selection import (
    find_problem_blocks,
    list_output_areas,
    read_saved_problem,
    read_saved_problems,
)
from sheetml.optimize.strategies.batch import solve_batch
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.verification.newton_step import decompose_scaled_hessians

__all__ = [
    "COMPARISONS",
    "MODEL_SUFFIXES",
    "Attempt",
    "Constraint",
    "ConstraintRow",
    "DeadlineError",
    "Interval",
    "LocalOptimum",
    "LocalSearch",
    "Method",
    "ObjectiveTerms",
    "ParametricProblem",
    "Problem",
    "ProblemBatch",
    "ProblemGraph",
    "ProblemStructure",
    "SavedModel",
    "Sense",
    "SeparableComponents",
    "Solution",
    "SolveOptions",
    "Status",
    "TracedProblem",
    "VariableResult",
    "Verdict",
    "add_integer_constraints",
    "decompose_linearly",
    "decompose_scaled_hessians",
    "describe_error_origin",
    "find_connected_components",
    "find_problem_blocks",
    "find_used_variables",
    "format_model",
    "list_output_areas",
    "parse_constraints",
    "read_saved_problem",
    "read_saved_problems",
    "relocate_problem",
    "save_problem",
    "solve",
    "solve_batch",
]
