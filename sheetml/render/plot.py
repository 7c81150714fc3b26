"""The data of an XY plot, which a sheet draws as a chart and a web page as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sheetml.array_types import Array, Index

# So many literals still fit in the SERIES formula that Excel shows for a chart.
MAX_POINT_COUNT = 300
# A sample of the rows always has this many of the largest residuals.
_OUTLIER_COUNT = 15


@dataclass(frozen=True)
class PlotSeries:
    """A "band" is the region from `y` to `upper_y`. All "contour" lines have one color."""

    name: str
    x: Array
    y: Array
    style: Literal["points", "line", "dashes", "band", "contour"] = "points"
    upper_y: Array | None = None
    is_in_legend: bool = True


@dataclass(frozen=True)
class Plot:
    """`has_unit_axes` says whether the x axis, and the y axis, are fixed to run from 0 to 1."""

    title: str
    x_title: str
    y_title: str
    series: Sequence[PlotSeries]
    has_unit_axes: tuple[bool, bool] = (False, False)
    has_log_x: bool = False


def sample_rows(x: Array, residuals: Array) -> tuple[Index, str]:
    """Sample the rows, including the largest `residuals` and the extremes of `x`.

    Return their indices, and a title suffix that gives the sample size if rows are omitted.
    """
    row_count = len(x)
    if row_count <= MAX_POINT_COUNT:
        return np.arange(row_count), ""
    outliers = np.argpartition(-np.abs(residuals), _OUTLIER_COUNT)[:_OUTLIER_COUNT]
    required_indices = [*outliers, x.argmin(), x.argmax()]
    # A golden-ratio sequence, as equal steps could alias with a period such as ten doses a plate.
    fractions = np.arange(MAX_POINT_COUNT - len(required_indices)) * (5**0.5 - 1) / 2 % 1
    indices = np.unique([*required_indices, *(fractions * row_count).astype(int)])
    return indices, f" ({len(indices)} of {row_count:,})"
