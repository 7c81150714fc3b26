"""The labels of the Audit sheet, and of the Fit sheet outside the report on the fit.

Like those in `record_format`, they are read back from users' files. Changing one takes a new
format version, and a reader for the earlier ones.
"""

from enum import StrEnum


class SheetRole(StrEnum):
    """The kinds of generated sheet. The value is also the sheet's default name."""

    FIT = "Fit"
    AUDIT = "Audit"


# The Fit sheet.
LIVE_CHECK_TEXT = "The objective still equals the fitted value."
FINDINGS_TITLE = "Findings"
WARNINGS_TITLE = "Warnings"
CHARTS_TITLE = "Charts"
HISTORY_TITLE = "History"
NOTES_TITLE = "Notes"
HISTORY_HEADERS = ("Fitted", "Task", "Verdict", "Objective", "Input", "SHA-256 begins", "Version")
FORMAT_1_HISTORY_HEADERS = ("Fitted", "Goal", *HISTORY_HEADERS[2:])

# The facts at the top of the Audit sheet.
FIT_TIME_LABEL = "As of the fit on"
SNAPSHOT_NOTICE = "These values do not follow later changes."
TERM_SUM_LABEL = "Sum of the terms"

# The table of the Audit sheet.
SOURCE_ROW_HEADER = "Source row"
SOURCE_COLUMN_HEADER = "Source column"
SOURCE_HEADERS = (SOURCE_ROW_HEADER, SOURCE_COLUMN_HEADER)
TERM_HEADER = "Term"
SHARE_HEADER = "Share"
OBSERVED_HEADER = "Observed"
PREDICTED_HEADER = "Predicted"
RESIDUAL_HEADER = "Residual"
PROBABILITY_HEADER = "Probability"
IS_CORRECT_HEADER = "Right"
IS_TRAINING_HEADER = "In the fit"
INFLUENCE_HEADER = "Influence"
# The header of a DFBETA column is this prefix, the coefficient's address, and its label.
DFBETA_HEADER_PREFIX = "On "
AUDIT_HEADERS = (
    *SOURCE_HEADERS,
    TERM_HEADER,
    SHARE_HEADER,
    OBSERVED_HEADER,
    PREDICTED_HEADER,
    RESIDUAL_HEADER,
    PROBABILITY_HEADER,
    IS_CORRECT_HEADER,
    IS_TRAINING_HEADER,
    INFLUENCE_HEADER,
)

# Cell A1 of the sheet that lists the rows which `new` excluded.
EXCLUDED_ROWS_TITLE = "Rows that were left out"
