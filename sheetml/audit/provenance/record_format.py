"""The labels and format versions of the Fit and Audit sheets.

`verify`, `check`, `report` and a refit find cells in users' files by these labels. Changing one
takes a new format version, and a reader for the earlier ones.
"""

from sheetml.audit.provenance.sheet_labels import SheetRole
from sheetml.grid import Scalar
from sheetml.optimize import Solution, Status

# The version that is written, and the newest that is read, for each kind of generated sheet.
# Format 2 of the Fit sheet added `OPTIONS_JSON_LABEL`, and merged a statistical fit's variables
# and standard errors into one table with `ESTIMATE_HEADER`. `legacy_options` reads format 1.
FORMAT_VERSIONS = {SheetRole.FIT: 2, SheetRole.AUDIT: 1}

# The title of a Fit sheet is this prefix and the name of the fitted sheet.
FIT_TITLE_PREFIX = "Fit of "

RESULT_TITLE = "Result"
EQUATION_TITLE = "Equation"
COEFFICIENTS_TITLE = "Coefficients"
VARIABLES_TITLE = "Variables"
CONSTRAINTS_TITLE = "Constraints"
STANDARD_ERRORS_TITLE = "Standard errors"
INFLUENCE_TITLE = "Most influential rows"
RECORD_TITLE = "Record"

STATUS_LABEL = "Verdict"
METHOD_LABEL = "Method"
START_OBJECTIVE_LABEL = "Start objective"
FINAL_OBJECTIVE_LABEL = "Final objective"
ASSIGNMENTS_LABEL = "Cells set first"
OPTIONS_LABEL = "Options"
OPTIONS_JSON_LABEL = "Options as JSON"

CELL_HEADER = "Cell"
NAME_HEADER = "Name"
START_HEADER = "Start"
FINAL_HEADER = "Final"
ESTIMATE_HEADER = "Estimate"
RANGE_HEADER = "Range"
CHECKSUM_HEADER = "Checksum"
VALUE_HEADER = "Value"
LIMIT_HEADER = "Limit"
SLACK_HEADER = "Slack"
STANDARD_ERROR_HEADER = "Std. error"
# The headers of a confidence interval are its level and these suffixes, as in "95% from".
INTERVAL_LOWER_SUFFIX = "% from"
INTERVAL_UPPER_SUFFIX = "% to"

STATUS_LABELS: dict[Status, str] = {
    "optimal": "Optimal",
    "best_found": "Best found",
    "infeasible": "Infeasible",
    "unbounded": "Unbounded",
    "failed": "Failed",
}

# Replaces the label of "optimal" for a model whose formulas calculate its parameters.
CALCULATED_LABEL = "Calculated"

_CALCULATION_METHOD = "calculation"
_RELATIVE_ROUNDING_ERROR = 1e-13
_MAX_ROUNDING_ERROR = 1e-7


def is_calculated(solution: Solution) -> bool:
    """Return whether formulas give the parameters, as in naive Bayes, and no search ran."""
    return solution.method == _CALCULATION_METHOD


def get_status_label(solution: Solution) -> str:
    return CALCULATED_LABEL if is_calculated(solution) else STATUS_LABELS[solution.verdict.status]


def estimate_rounding_error(start_objective: Scalar) -> float:
    """Estimate the absolute rounding error of a final objective near 0, from its start value."""
    if not isinstance(start_objective, float):
        return 0.0
    return min(_RELATIVE_ROUNDING_ERROR * abs(start_objective), _MAX_ROUNDING_ERROR)
