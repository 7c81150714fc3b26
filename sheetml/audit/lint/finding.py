"""The result of a lint rule, and the report section that lists such results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from sheetml.audit.provenance.sheet_labels import FINDINGS_TITLE
from sheetml.grid import Area, Cell
from sheetml.render.document import ReportSection

_MAX_LISTED_FINDINGS = 10


class RuleId(StrEnum):
    """The public identifiers of the rules, which docs/auditing.md lists."""

    HARDCODED_NUMBER = "typed-number"
    INCONSISTENT_FORMULA = "odd-formula"
    MISSING_FORMULA = "missing-formula"
    ANCHORING_ERROR = "slipped-anchor"
    SHORT_RANGE = "short-range"
    SHORT_FILL = "short-fill"
    NUMBER_AS_TEXT = "number-as-text"
    BLANK_AS_ZERO = "blank-as-zero"
    HIDDEN_ROWS = "hidden-rows"
    DROPPED_ROWS = "dropped-rows"
    HARDCODED_ROW_COUNT = "typed-count"
    NEGATED_POWER = "negated-power"
    UNDERFLOW = "underflow"
    UNUSED_FEATURE = "unused-feature"
    UNUSED_COEFFICIENT = "unused-coefficient"
    NOT_OPTIMAL = "not-optimal"
    PASTED_VALUE = "pasted-copy"
    CHANGED_SINCE_FIT = "changed-since-fit"
    STALE_VALUE = "stale-value"
    ERROR_VALUE = "error-value"
    CIRCULAR_REFERENCE = "circular-reference"
    INVALID_SOLVER_MODEL = "broken-model"


class FindingVariant(Enum):
    """Distinguishes findings of one rule that have different fixes, and so are not merged."""

    DEFAULT = auto()
    # The cause is in a formula, for a rule that by default reports constants.
    IN_FORMULA = auto()
    MISSING_ANCHOR = auto()
    EXTRA_ROW_ANCHOR = auto()
    EXTRA_COLUMN_ANCHOR = auto()
    # The cell is hidden, so the finding gives no details.
    REDACTED = auto()


@dataclass(frozen=True)
class Finding:
    """A suspected error at `cell`. `message` gives its effect, and `fix` the likely correction.

    `areas` has all the cells that it applies to, and may be empty if that is only `cell`.
    """

    cell: Cell
    rule: RuleId
    message: str
    fix: str
    areas: tuple[Area, ...] = ()
    variant: FindingVariant = field(default=FindingVariant.DEFAULT, repr=False)

    @property
    def ranges(self) -> tuple[Area, ...]:
        return self.areas or (self.cell.area,)

    @property
    def location(self) -> str:
        """The address of the range that begins at `cell`."""
        return str(self.ranges[0])

    @property
    def text(self) -> str:
        return f"{self.message} {self.fix} [{self.rule}]"

    def to_dict(self) -> dict[str, object]:
        return {
            "cell": str(self.cell),
            "rule": self.rule.value,
            "message": self.message,
            "fix": self.fix,
            "ranges": list(map(str, self.ranges)),
        }


def build_findings_sections(
    findings: Sequence[Finding], show_all: bool = False
) -> list[ReportSection]:
    """Build one section that lists `findings`, or no section if there are none."""
    if not findings:
        return []
    listed_findings = findings if show_all else findings[:_MAX_LISTED_FINDINGS]
    facts = [(finding.location, finding.text) for finding in listed_findings]
    omitted_count = len(findings) - len(listed_findings)
    notes = [f"sheetml check lists {omitted_count:,} more."] if omitted_count else []
    return [ReportSection(FINDINGS_TITLE, facts, notes=notes)]
