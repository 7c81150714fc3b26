"""Resolve the cell references of the statistics options, and run the grid search of `choose`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sheetml.errors import SheetmlError
from sheetml.grid import Area, Scalar
from sheetml.layout import AddressMapping
from sheetml.optimize import Problem, SolveOptions
from sheetml.stats import OutcomeRanges, StatisticsOptions, StatisticsRequest
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import convert_to_values, parse_assignments

# Cross-validation is imported only if an option requests it.
if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult
    from sheetml.stats.evaluation.folds import ValidationSplit

_MAX_INTERVAL_CELLS = 10_000
_DEFAULT_FOLD_COUNT = 5


def resolve_statistics_options(
    book: Book, options: StatisticsOptions, solve_options: SolveOptions
) -> StatisticsRequest:
    """Resolve the references of `options` in `book`. Refits of folds use `solve_options`."""
    outcome_ranges = OutcomeRanges.from_defined_names(book.calculator, book.sheet)
    if options.observed and options.predicted:
        outcome_ranges = OutcomeRanges(
            book.resolve_area(options.observed), book.resolve_area(options.predicted)
        )
        # Mismatched ranges are rejected before the fit, not after it.
        outcome_ranges.validate(book.calculator)
    interval_areas = [area for text in options.interval for area in book.resolve_areas(text)]
    if sum(area.size for area in interval_areas) > _MAX_INTERVAL_CELLS:
        raise SheetmlError(f"--interval takes at most {_MAX_INTERVAL_CELLS:,} cells.")
    return StatisticsRequest(
        options=options,
        cluster_area=book.resolve_area(options.cluster_by) if options.cluster_by else None,
        interval_areas=interval_areas,
        outcome_ranges=outcome_ranges,
        split=_create_split(book, options, solve_options),
        grid=_parse_grid(book, options.choose) if options.choose else None,
        seed=solve_options.seed,
    )


def _create_split(
    book: Book, options: StatisticsOptions, solve_options: SolveOptions
) -> ValidationSplit | None:
    if not (options.cv or options.holdout or options.choose):
        return None
    from sheetml.stats.evaluation.folds import ValidationSplit

    fold_count = 0 if options.holdout else options.cv or _DEFAULT_FOLD_COUNT
    return ValidationSplit(
        fold_count,
        options.holdout or 0,
        solve_options.seed,
        solve_options,
        is_time_ordered=options.time_ordered,
        is_grouped=bool(options.cv_groups),
        group_area=book.resolve_area(options.cv_groups) if options.cv_groups else None,
    )


def _parse_grid(book: Book, text: str) -> tuple[Area, list[Scalar]]:
    """Parse `CELL=A,B,...` into the cell and its candidate values."""
    reference, _, candidate_list = text.rpartition("=")
    candidates = [candidate.strip() for candidate in candidate_list.split(",")]
    if not reference or not all(candidates) or len(candidates) < 2:
        raise SheetmlError(f'{text!r} gives no choice. List the values, as in "penalty=0.1,1,10".')
    area = book.resolve_area(reference.strip())
    if area.size != 1:
        raise SheetmlError(f"--choose takes one cell, and {area} has {area.size:,}.")
    assignments = parse_assignments([f"{reference}={candidate}" for candidate in candidates])
    return area, [convert_to_values(area, value, date1904=False).item() for _, value in assignments]


def relocate_request(request: StatisticsRequest, mapping: AddressMapping) -> StatisticsRequest:
    """Update the areas of `request` after the data range was resized."""

    def relocate_area(area: Area) -> Area:
        return mapping.map_area(area) or area

    if outcome_ranges := request.outcome_ranges:
        outcome_ranges = replace(
            outcome_ranges,
            observed=relocate_area(outcome_ranges.observed),
            predicted=relocate_area(outcome_ranges.predicted),
        )
    if grid := request.grid:
        grid_area, candidates = grid
        grid = relocate_area(grid_area), candidates
    if (split := request.split) and split.group_area:
        split = replace(split, group_area=relocate_area(split.group_area))
    return replace(
        request,
        split=split,
        outcome_ranges=outcome_ranges,
        cluster_area=request.cluster_area and relocate_area(request.cluster_area),
        interval_areas=[relocate_area(area) for area in request.interval_areas],
        grid=grid,
    )


def search_grid(
    book: Book, problem: Problem, request: StatisticsRequest
) -> ValidationResult | None:
    """Cross-validate each candidate of `request.grid`. None if there is no grid."""
    if request.grid is None or request.split is None:
        return None
    if problem.objective is None:
        raise SheetmlError("--choose needs an objective. Give --minimize or --maximize.")
    from sheetml.stats.evaluation.cross_validation import run_grid_search

    grid_area, candidates = request.grid
    return run_grid_search(
        book.calculator,
        problem,
        grid_area.first_cell,
        candidates,
        request.split,
        request.outcome_ranges,
        request.options.threshold,
    )
