"""The options of one fit, grouped by the stage that uses them.

Each keyword of `sheetml.fit` is a field of the same name, in `FitOptions` or in one of its groups.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.optimize import Method, SolveOptions
from sheetml.stats import StatisticsOptions
from sheetml.workflows.cell_assignments import Assignments, parse_assignments, to_string_list
from sheetml.workflows.data_replacement import DataOptions
from sheetml.workflows.forecast_options import ForecastOptions
from sheetml.workflows.problem_options import ProblemOptions

if TYPE_CHECKING:
    from sheetml.data import DataSource

# The value of `choose`: `{"penalty": [0.1, 1]}` or `"penalty=0.1,1"`.
Candidates = Mapping[str, Iterable[object]] | str
type OptionGroup = DataOptions | ProblemOptions | StatisticsOptions | SolveOptions | ForecastOptions

# The fields of `FitOptions` that are groups of keywords.
_GROUP_TYPES: dict[str, type[OptionGroup]] = {
    "new_data": DataOptions,
    "problem": ProblemOptions,
    "statistics": StatisticsOptions,
    "solver": SolveOptions,
    "forecast": ForecastOptions,
}


@dataclass(frozen=True)
class FitOptions:
    """All options of one fit. Cell references are still text; `prepare_fit` resolves them."""

    output: FilePath | Literal[True] | None = None
    in_place: bool = False
    sheet: str | None = None
    set: Assignments = ()
    fix: Assignments = ()
    write_model: FilePath | None = None
    jobs: int | None = None
    cluster: str | None = None
    new_data: DataOptions = field(default_factory=DataOptions)
    problem: ProblemOptions = field(default_factory=ProblemOptions)
    statistics: StatisticsOptions = field(default_factory=StatisticsOptions)
    solver: SolveOptions = field(default_factory=SolveOptions)
    forecast: ForecastOptions = field(default_factory=ForecastOptions)

    @classmethod
    def from_keywords(cls, /, **keywords: Any) -> FitOptions:
        """Normalize and validate the keywords of `sheetml.fit`. An unknown one is a TypeError."""
        for name, normalize in _NORMALIZERS.items():
            if name in keywords:
                keywords[name] = normalize(keywords[name])
        # Both the statistics and the forecast take `level`, and each has its own default.
        if keywords.get("level") is None:
            keywords.pop("level", None)
        groups: dict[str, Any] = {}
        ungrouped = dict(keywords)
        for group_name, group_type in _GROUP_TYPES.items():
            names = keywords.keys() & list_keyword_names(group_type)
            groups[group_name] = group_type(**{name: keywords[name] for name in names})
            ungrouped = {name: value for name, value in ungrouped.items() if name not in names}
        return cls(**ungrouped, **groups)

    def with_data(self, data: DataSource | None) -> FitOptions:
        return replace(self, new_data=replace(self.new_data, data=data))


def list_keyword_names(group_type: type[OptionGroup]) -> list[str]:
    return [option.name for option in fields(group_type)]


def get_explicit_keywords(options: FitOptions | OptionGroup) -> dict[str, Any]:
    """Return the options that differ from their defaults, as keywords of `sheetml.fit`."""
    keywords: dict[str, Any] = {}
    for option in fields(options):
        value = getattr(options, option.name)
        if option.name in _GROUP_TYPES:
            keywords |= get_explicit_keywords(value)
        # `data` may be a DataFrame, whose comparison has no truth value.
        elif value is not None and (option.default is None or value != option.default):
            keywords[option.name] = value
    return keywords


def _to_string_tuple(texts: Iterable[str] | str) -> tuple[str, ...]:
    return tuple(to_string_list(texts))


def _normalize_assignments(assignments: Assignments) -> Assignments:
    """Copy `assignments`, which may be an iterator. Parsing needs the workbook's date system."""
    if isinstance(assignments, Mapping):
        return dict(assignments) or ()
    return _to_string_tuple(assignments)


def _format_candidates(choose: Candidates | None) -> str | None:
    if not isinstance(choose, Mapping):
        return choose
    if len(choose) != 1:
        raise SheetmlError("Choose one cell at a time.")
    ((reference, values),) = choose.items()
    return f"{reference}={','.join(map(str, values))}"


# Conversions of the keywords that accept several types to the type of their field.
_NORMALIZERS: dict[str, Callable[[Any], object]] = {
    "set": _normalize_assignments,
    "fix": _normalize_assignments,
    "reach": lambda assignments: tuple(parse_assignments(assignments or ())),
    "vary": _to_string_tuple,
    "subject_to": _to_string_tuple,
    "interval": _to_string_tuple,
    "choose": _format_candidates,
    "method": Method.from_name,
}
