"""The options of the statistics, and the cells and folds that they resolve to in a workbook."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from sheetml.errors import SheetmlError
from sheetml.grid import Area, Scalar
from sheetml.stats.evaluation.column_pairing import OutcomeRanges
from sheetml.stats.likelihood.identification import ObjectiveKind

if TYPE_CHECKING:
    from sheetml.stats.evaluation.folds import ValidationSplit


@dataclass(frozen=True)
class StatisticsOptions:
    """The statistical keywords of `fit`, as docs/statistics.md defines them. Ranges are text."""

    objective_is: ObjectiveKind | None = None
    level: float = 0.95
    robust: bool = False
    cluster_by: str | None = None
    profile: bool = False
    bootstrap: int | None = None
    interval: Sequence[str] = ()
    influence: bool = False
    observed: str | None = None
    predicted: str | None = None
    threshold: float | None = None
    cv: int | None = None
    holdout: float | None = None
    time_ordered: bool = False
    cv_groups: str | None = None
    choose: str | None = None

    def __post_init__(self) -> None:
        kinds = get_args(ObjectiveKind)
        if self.objective_is not in (None, *kinds):
            raise SheetmlError(
                f"--objective-is is {self.objective_is!r}.",
                f"It must be one of {', '.join(kinds)}.",
            )
        if not 0 < self.level < 1:
            raise SheetmlError(
                f"--level is {self.level}.", "It must lie between 0 and 1, as 0.95 does."
            )
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise SheetmlError(f"--threshold is {self.threshold}.", "It must be from 0 to 1.")
        if self.bootstrap is not None and not self.bootstrap > 1:
            raise SheetmlError(
                f"--bootstrap is {self.bootstrap}.", "It needs at least 2 resamples."
            )
        if self.cv is not None and not self.cv > 1:
            raise SheetmlError(f"--cv is {self.cv}.", "It needs at least 2 folds.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise SheetmlError(f"--holdout is {self.holdout}.", "It must lie between 0 and 1.")
        if self.cv and self.holdout:
            raise SheetmlError("Give only one of --cv and --holdout.")
        if (self.time_ordered or self.cv_groups) and not (self.cv or self.holdout or self.choose):
            name = "--cv-groups" if self.cv_groups else "--time-ordered"
            raise SheetmlError(
                f"{name} says how to split the rows.", "Also give --cv or --holdout."
            )
        if self.objective_is == "partial-log-likelihood" and (
            self.cv or self.holdout or self.choose
        ):
            raise SheetmlError(
                "A partial likelihood cannot be validated by rows, as they share their risk sets.",
                "Leave out --cv, --holdout and --choose.",
            )
        if bool(self.observed) != bool(self.predicted):
            raise SheetmlError("Give --observed and --predicted together.")
        if self.bootstrap and self.cluster_by:
            raise SheetmlError(
                "The bootstrap resamples single rows, so it cannot be combined with --cluster-by."
            )


@dataclass(frozen=True)
class StatisticsRequest:
    """`options`, with what they resolve to in one workbook.

    `grid` has the cell and the candidate values of --choose. Without `has_metrics`, no observed
    and predicted columns are paired.
    """

    options: StatisticsOptions = field(default_factory=StatisticsOptions)
    cluster_area: Area | None = None
    interval_areas: Sequence[Area] = ()
    outcome_ranges: OutcomeRanges | None = None
    has_metrics: bool = True
    split: ValidationSplit | None = None
    grid: tuple[Area, Sequence[Scalar]] | None = None
    seed: int = 0

    @property
    def needs_standard_errors(self) -> bool:
        options = self.options
        return (
            bool(options.robust or options.profile or options.influence)
            or bool(self.cluster_area or self.interval_areas)
            or options.objective_is not in (None, "other")
        )

    @property
    def is_explicit(self) -> bool:
        """Whether the user asked for more than the default statistics."""
        return self.needs_standard_errors or bool(self.options.bootstrap or self.split)
