"""Parse the distributions of `--draw`, as quantile functions of scipy.stats."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list, format_scalar
from sheetml.grid import Area, Kind
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import parse_cell_input

type QuantileFunction = Callable[[Array], Array]

# The weight of the mode in the mean of a PERT distribution.
_PERT_SHAPE = 4
_RESAMPLE = "resample"
_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
# A comma within the quotes of a sheet name does not end an argument.
_ARGUMENT = re.compile(r"(?:'[^']*'|[^,'])+")


class Family(NamedTuple):
    """`freeze` takes the module scipy.stats and the `parameters`, for which `is_valid` holds."""

    parameters: str
    requirement: str
    is_valid: Callable[..., bool]
    freeze: Callable[..., Any]


def _freeze_pert(stats: Any, low: float, mode: float, high: float) -> Any:
    weight = _PERT_SHAPE * (mode - low) / (high - low)
    return stats.beta(1 + weight, 1 + _PERT_SHAPE - weight, low, high - low)


def _freeze_lognormal(stats: Any, mean: float, sd: float) -> Any:
    """`mean` and `sd` are those of the variable itself, not of its logarithm."""
    log_variance = math.log1p((sd / mean) ** 2)
    return stats.lognorm(math.sqrt(log_variance), scale=mean * math.exp(-log_variance / 2))


def _is_valid_three_point(low: float, mode: float, high: float) -> bool:
    return low <= mode <= high and low < high


_THREE_POINT = ("low,mode,high", "low <= mode <= high and low < high", _is_valid_three_point)
FAMILIES = {
    "normal": Family(
        "mean,sd", "sd > 0", lambda _, sd: sd > 0, lambda stats, mean, sd: stats.norm(mean, sd)
    ),
    "uniform": Family(
        "low,high",
        "low < high",
        lambda low, high: low < high,
        lambda stats, low, high: stats.uniform(low, high - low),
    ),
    "triangular": Family(
        *_THREE_POINT,
        lambda stats, low, mode, high: stats.triang((mode - low) / (high - low), low, high - low),
    ),
    "pert": Family(*_THREE_POINT, _freeze_pert),
    "lognormal": Family(
        "mean,sd", "mean > 0 and sd > 0", lambda mean, sd: min(mean, sd) > 0, _freeze_lognormal
    ),
    "poisson": Family(
        "mean", "mean >= 0", lambda mean: mean >= 0, lambda stats, mean: stats.poisson(mean)
    ),
    "binomial": Family(
        "n,p",
        "an integer n >= 0 and 0 <= p <= 1",
        lambda n, p: n >= 0 and n.is_integer() and 0 <= p <= 1,
        lambda stats, n, p: stats.binom(n, p),
    ),
}


@dataclass(frozen=True)
class Distribution:
    """`argument_areas` are the cells from which the parameters were read."""

    compute_quantiles: QuantileFunction
    argument_areas: Sequence[Area] = ()


def parse_distribution(book: Book, reference: str, specification: Any) -> Distribution:
    """Parse a text such as `normal(0,B2)` for `reference`, or wrap a scipy.stats object."""
    if hasattr(specification, "ppf"):
        return Distribution(specification.ppf)
    call = _CALL.fullmatch(str(specification))
    name = call[1].lower() if call else ""
    if call and name == _RESAMPLE:
        return _create_empirical_distribution(book, call[2].strip())
    if not call or name not in FAMILIES:
        forms = [f"{name}({family.parameters})" for name, family in FAMILIES.items()]
        raise SheetmlError(
            f"--draw gives {reference} the unknown distribution {specification!r}.",
            f"Give {', '.join(forms)} or {_RESAMPLE}(RANGE).",
        )
    family, texts = FAMILIES[name], [text.strip() for text in _ARGUMENT.findall(call[2])]
    parameter_names = family.parameters.split(",")
    if len(texts) != len(parameter_names) or not all(texts):
        raise SheetmlError(
            f"--draw gives {reference} {specification}, but {name} takes "
            f"{format_list(parameter_names)}.",
            "Write numbers with a decimal point and no thousands separators.",
        )
    arguments = [_read_argument(book, text) for text in texts]
    numbers = [number for number, _ in arguments]
    if not family.is_valid(*numbers):
        values = [f"{key} = {x:g}" for key, x in zip(parameter_names, numbers, strict=True)]
        raise SheetmlError(
            f"--draw gives {reference} {name} with {format_list(values)}.",
            f"It needs {family.requirement}.",
        )
    from scipy import stats

    frozen = family.freeze(stats, *numbers)
    return Distribution(frozen.ppf, [area for _, area in arguments if area])


def _read_argument(book: Book, text: str) -> tuple[float, Area | None]:
    """Read a number, or the cell that `text` refers to and its number."""
    if isinstance(literal := parse_cell_input(text, text, book.workbook.date1904), float):
        return literal, None
    area = book.resolve_area(text)
    value = book.calculator.read(area).item()
    if area.size > 1 or not isinstance(value, float):
        content = "several cells" if area.size > 1 else format_scalar(value) or "empty"
        raise SheetmlError(
            f"The parameter {text} of a distribution is {content}.",
            "Give a number, or one cell that holds a number.",
        )
    return value, area


def _create_empirical_distribution(book: Book, reference: str) -> Distribution:
    """Resample the numbers in `reference` with replacement. Headers and blanks are skipped."""
    areas = book.resolve_areas(reference)
    ranges = [book.calculator.read(area) for area in areas]
    sample = np.concatenate([cells.numbers[cells.dense_kinds == Kind.NUMBER] for cells in ranges])
    if not sample.size or any((cells.dense_kinds >= Kind.ERROR).any() for cells in ranges):
        raise SheetmlError(
            f"{_RESAMPLE}({reference}) has no numbers, or has an error value.",
            "Give a range of numbers.",
        )
    return Distribution(partial(_compute_empirical_quantiles, np.sort(sample)), areas)


def _compute_empirical_quantiles(sorted_sample: Array, probabilities: Array) -> Array:
    return sorted_sample[(probabilities * sorted_sample.size).astype(np.intp)]
