"""`fit`: solve a workbook's problem and report the result. The stages are in `workflows.fit`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from sheetml.api.fit_result import FitResult
from sheetml.files.output_paths import FilePath
from sheetml.stats import ObjectiveKind
from sheetml.workflows.book import Book, WorkbookSource
from sheetml.workflows.cell_assignments import Assignments
from sheetml.workflows.fit import fit_workbook
from sheetml.workflows.fit_options import Candidates, FitOptions

if TYPE_CHECKING:
    from sheetml.data import DataSource


def fit(
    book: Book | WorkbookSource,
    *,
    output: FilePath | Literal[True] | None = None,
    in_place: bool = False,
    sheet: str | None = None,
    set: Assignments = (),
    maximize: str | None = None,
    minimize: str | None = None,
    reach: Assignments | None = None,
    vary: Iterable[str] | str = (),
    subject_to: Iterable[str] | str = (),
    fix: Assignments = (),
    data: "DataSource | None" = None,
    append: bool = False,
    data_range: str | None = None,
    encoding: str | None = None,
    allow_negative: bool = False,
    relax_integers: bool = False,
    objective_is: ObjectiveKind | None = None,
    level: float | None = None,
    robust: bool = False,
    cluster_by: str | None = None,
    profile: bool = False,
    bootstrap: int | None = None,
    interval: Iterable[str] | str = (),
    influence: bool = False,
    observed: str | None = None,
    predicted: str | None = None,
    threshold: float | None = None,
    cv: int | None = None,
    holdout: float | None = None,
    time_ordered: bool = False,
    cv_groups: str | None = None,
    choose: Candidates | None = None,
    horizon: int | None = None,
    backtest: int | None = None,
    method: str = "auto",
    restarts: int | None = None,
    gap: float | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
    write_model: FilePath | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
) -> FitResult:
    """Solve the problem that Excel's Solver saved in a workbook. Options replace its parts.

    `set`, `fix` and `reach` are `{"B2": 0.5}` or `"B2=0.5"`. Nothing is written without `output`
    or `in_place`; `output=True` chooses an unused name beside the input. A problem that has no
    solution gives a result whose `status` says so. Invalid input raises `SheetmlError`.

    `data`, a file or a DataFrame, replaces the model's rows, or with `append` extends them. The
    other options refer to the addresses from before that. `encoding` is that of a text file.

    A `Book` takes the fitted values, with the `set` values and `data` that they were fitted to.
    All other options apply to this call only. Without a solution, or on an error, it is unchanged.

    The options from `objective_is` to `choose` ask for statistics beyond the default ones; `choose`
    is `{"penalty": [0.1, 1]}` or `"penalty=0.1,1"`.

    `level` is 0.95 unless given, or for a series template's forecast that of the workbook.
    `horizon` is the number of periods to forecast, and `backtest` that of the origins to refit at.

    `method`, `restarts`, `gap`, `time_limit` and `verbose` control the optimizer. `write_model`
    names an .lp or .mps file to write a linear model to.

    Folds, resamples and long restarts run in `jobs` processes, or on the Dask `cluster`.
    """
    keywords = dict(locals())
    del keywords["book"]
    return FitResult.from_completed_fit(fit_workbook(book, FitOptions.from_keywords(**keywords)))
