"""Compare the record of a fit with the current workbook, and with a refit."""

import math
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array
from sheetml.audit.provenance.record_format import (
    FINAL_OBJECTIVE_LABEL,
    START_OBJECTIVE_LABEL,
    STATUS_LABEL,
    STATUS_LABELS,
    estimate_rounding_error,
    get_status_label,
)
from sheetml.audit.provenance.record_reader import SAVED_VALUE_TOLERANCE, RecordedFit
from sheetml.engine import Calculator
from sheetml.formatting import format_scalar
from sheetml.grid import Cell, Scalar
from sheetml.optimize import Solution

# A refit on the same machine is exact, but another BLAS library rounds differently.
_OBJECTIVE_RELATIVE_TOLERANCE = 1e-8
_OBJECTIVE_ABSOLUTE_TOLERANCE = 1e-25
_REFIT_RELATIVE_TOLERANCE = 1e-5
# A coefficient below this fraction of the largest one is compared with an absolute tolerance.
_NEGLIGIBLE_COEFFICIENT_FRACTION = 1e-6


@dataclass(frozen=True)
class VerificationCheck:
    """One element of `VerifyResult.tests`."""

    name: str
    passed: bool
    detail: str

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "passed": self.passed, "detail": self.detail}


def compare_with_workbook(
    recorded: RecordedFit, calculator: Calculator, objective: Cell | None
) -> list[VerificationCheck]:
    """Check the checksums, the variable cells and the recalculated `objective`."""
    calculator.set_seed(recorded.seed)
    calculator.calculate()
    messages = [message for _, message in recorded.find_changes(calculator)]
    if not recorded.checksums:
        messages.append("The Fit sheet has no checksums. Fit again.")
    detail = " ".join(messages) or "As they were fitted."
    current_values = recorded.read_current_values(calculator.workbook)
    checks = [
        VerificationCheck("Data and formulas", not messages, detail),
        _compare_coefficients("Coefficients", recorded, current_values, SAVED_VALUE_TOLERANCE),
    ]
    if objective:
        objective_value = calculator.workbook.read(objective.area).item()
        checks.append(_compare_objective("Objective", recorded, objective_value))
    return checks


def compare_with_refit(recorded: RecordedFit, solution: Solution) -> list[VerificationCheck]:
    """Check the status, the objective and the coefficients of the refit `solution`."""
    if [variable.cell for variable in solution.variables] != recorded.variable_cells:
        detail = "The Solver model no longer varies the recorded cells."
        return [VerificationCheck("Refit", False, detail)]
    status = get_status_label(solution)
    expected_status = recorded.facts.get(STATUS_LABEL)
    # Format 1 gave a calculated model the label of an optimized one.
    is_same = expected_status in (status, STATUS_LABELS[solution.verdict.status])
    detail = f"{status}." if is_same else f"{status}, where the record says {expected_status}."
    checks = [VerificationCheck("Refit's verdict", is_same, detail)]
    if solution.objective is not None:
        checks.append(_compare_objective("Refit's objective", recorded, solution.objective))
    values = np.array([variable.value for variable in solution.variables])
    checks.append(
        _compare_coefficients("Refit's coefficients", recorded, values, _REFIT_RELATIVE_TOLERANCE)
    )
    return checks


def _compare_objective(name: str, recorded: RecordedFit, actual: Scalar) -> VerificationCheck:
    expected = recorded.facts.get(FINAL_OBJECTIVE_LABEL)
    rounding_error = estimate_rounding_error(recorded.facts.get(START_OBJECTIVE_LABEL))
    if (
        isinstance(actual, float)
        and isinstance(expected, float)
        and math.isclose(
            actual,
            expected,
            rel_tol=_OBJECTIVE_RELATIVE_TOLERANCE,
            abs_tol=rounding_error + _OBJECTIVE_ABSOLUTE_TOLERANCE,
        )
    ):
        return VerificationCheck(name, True, f"{format_scalar(actual)}.")
    detail = f"{format_scalar(actual)}, where the record says {format_scalar(expected)}."
    return VerificationCheck(name, False, detail)


def _compare_coefficients(
    name: str, recorded: RecordedFit, values: Array, relative_tolerance: float
) -> VerificationCheck:
    expected_values = recorded.final_values
    max_magnitude = np.abs(np.nan_to_num(expected_values)).max(initial=0)
    absolute_tolerance = _NEGLIGIBLE_COEFFICIENT_FRACTION * relative_tolerance * max_magnitude
    is_close = np.isclose(values, expected_values, relative_tolerance, absolute_tolerance)
    mismatches = np.flatnonzero(~is_close)
    if not mismatches.size:
        return VerificationCheck(name, True, f"All {values.size:,} are as recorded.")
    index = mismatches[0]
    actual = format_scalar(float(values[index]))
    expected = format_scalar(float(expected_values[index]))
    detail = f"{recorded.variable_cells[index]} is {actual}, where the record says {expected}."
    if mismatches.size > 1:
        detail += f" {mismatches.size - 1:,} more differ."
    return VerificationCheck(name, False, detail)
