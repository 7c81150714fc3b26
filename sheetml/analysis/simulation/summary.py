"""Summary statistics of the trials of one output cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sheetml.analysis.cells import NamedCell
from sheetml.array_types import Array, Index
from sheetml.grid import Kind, Values

PERCENTILES = (1, 5, 25, 50, 75, 95, 99)
HISTOGRAM_BIN_COUNT = 30
# The histogram leaves out this percentage in each tail, so that an outlier does not flatten it.
HISTOGRAM_TAIL_PERCENT = 0.1


@dataclass(frozen=True)
class OutputSummary:
    """The statistics of the trials with a numeric result, in which TRUE counts as 1.

    They are None or empty without such a trial. `rank_correlations` has Spearman's coefficient
    with each input, by descending absolute value.
    """

    output: NamedCell
    error_count: int
    text_count: int
    mean: float | None = None
    std: float | None = None
    std_error: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    percentiles: dict[int, float] = field(default_factory=dict)
    bin_edges: Array = field(default_factory=lambda: np.zeros(0))
    bin_counts: Index = field(default_factory=lambda: np.zeros(0, np.intp))
    rank_correlations: dict[NamedCell, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {
            "cell": str(self.output.cell),
            "name": self.output.label,
            "mean": self.mean,
            "std": self.std,
            "std_error": self.std_error,
            "min": self.minimum,
            "max": self.maximum,
            "error_count": self.error_count,
            "text_count": self.text_count,
            "percentiles": {str(level): self.percentiles.get(level) for level in PERCENTILES},
            "histogram": {"edges": self.bin_edges.tolist(), "counts": self.bin_counts.tolist()},
            "rank_correlations": {
                named.key: coefficient for named, coefficient in self.rank_correlations.items()
            },
        }


class InputRanks:
    """The standardized ranks of the (trials, inputs) `values`, for Spearman's coefficient."""

    def __init__(self, cells: Sequence[NamedCell], values: Array) -> None:
        self._cells, self._values = cells, values
        self._all_ranks = _standardize_ranks(values)

    def compute_correlations(self, outputs: Values) -> dict[NamedCell, float]:
        """Correlate with the first trials of `outputs`. An input that does not vary is omitted."""
        outputs = outputs[: len(self._values)]
        is_numeric = outputs.dense_kinds < Kind.TEXT
        ranks = self._all_ranks
        if not is_numeric.all():
            ranks = _standardize_ranks(self._values[is_numeric])
        coefficients = _standardize_ranks(outputs.numbers[is_numeric, None])[:, 0] @ ranks
        order = np.argsort(-np.abs(coefficients), kind="stable")
        return {
            self._cells[index]: float(coefficients[index].clip(-1, 1))
            for index in order
            if np.isfinite(coefficients[index])
        }


def _standardize_ranks(values: Array) -> Array:
    """Center the ranks in each column and scale them to unit norm. A constant column is NaN."""
    from scipy.stats import rankdata

    ranks: Array = np.empty(values.shape, order="F")
    for column in range(values.shape[1]):
        ranks[:, column] = rankdata(values[:, column]) - (len(values) + 1) / 2
    with np.errstate(invalid="ignore"):
        ranks /= np.linalg.norm(ranks, axis=0)
    return ranks


def summarize_output(output: NamedCell, values: Values, input_ranks: InputRanks) -> OutputSummary:
    """Summarize the (trials,) `values`. Percentiles are interpolated as by PERCENTILE.INC."""
    kinds = values.dense_kinds
    numbers = values.numbers[kinds < Kind.TEXT]
    error_count, text_count = int((kinds >= Kind.ERROR).sum()), int((kinds == Kind.TEXT).sum())
    if not numbers.size:
        return OutputSummary(output, error_count, text_count)
    tails = (HISTOGRAM_TAIL_PERCENT, 100 - HISTOGRAM_TAIL_PERCENT)
    *percentiles, lower, upper = np.percentile(numbers, [*PERCENTILES, *tails]).tolist()
    # Scaling by a power of 2 is exact, and keeps the sums and squares from overflowing.
    scale = 2.0 ** (math.frexp(np.abs(numbers).max())[1] - 1)
    scaled_numbers = numbers / scale
    std = scale * float(scaled_numbers.std(ddof=1)) if numbers.size > 1 else None
    counts, edges = _compute_histogram(numbers, lower, upper)
    return OutputSummary(
        output,
        error_count,
        text_count,
        mean=scale * float(scaled_numbers.mean()),
        std=std,
        std_error=None if std is None else std / numbers.size**0.5,
        minimum=float(numbers.min()),
        maximum=float(numbers.max()),
        percentiles=dict(zip(PERCENTILES, percentiles, strict=True)),
        bin_edges=edges,
        bin_counts=counts,
        rank_correlations=input_ranks.compute_correlations(values),
    )


def _compute_histogram(numbers: Array, lower: float, upper: float) -> tuple[Index, Array]:
    """Count `numbers` in equal bins from `lower` to `upper`. The outer bins include the tails."""
    if (numbers == np.rint(numbers)).all():
        # Each bin has the same number of integers, so that the bars do not alternate in height.
        lower, upper = np.floor(lower) - 0.5, np.ceil(upper) + 0.5
        width = np.ceil((upper - lower) / HISTOGRAM_BIN_COUNT)
        bin_count = int(np.ceil((upper - lower) / width)) if width else 1
        upper = lower + width * bin_count
    else:
        bin_count = HISTOGRAM_BIN_COUNT if upper > lower else 1
    edges = np.linspace(lower, upper, bin_count + 1)
    return np.bincount(np.searchsorted(edges[1:-1], numbers, "right"), minlength=bin_count), edges
