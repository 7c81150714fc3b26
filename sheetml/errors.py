"""The exceptions that sheetml raises for invalid input."""

from collections.abc import Sequence
from typing import TypedDict


class SheetmlError(Exception):
    """An error that is shown to the user without a traceback.

    `message` names the cell, file or parameter and the cause. `hint`, if the fix is not part of
    `message`, is a sentence that says how to fix it. `str(error)` joins the two.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message} {hint}" if hint else message)
        self.message = message
        self.hint = hint


class Suggestion(TypedDict):
    """A problem to fit. `sense`, "minimize" or "maximize", is the keyword for `objective`."""

    objective: str
    sense: str
    vary: list[str]


class MissingModelError(SheetmlError):
    """The workbook has no saved model. `suggestions` has its likeliest problems, best first."""

    def __init__(
        self, message: str, hint: str = "", suggestions: Sequence[Suggestion] = ()
    ) -> None:
        super().__init__(message, hint)
        self.suggestions = list(suggestions)
