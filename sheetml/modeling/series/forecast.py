"""Read the forecast that a series template's formulas calculate."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array
from sheetml.data.time_series.periods import format_dates, parse_labels
from sheetml.engine import Calculator
from sheetml.grid import Area, Scalar, Values
from sheetml.modeling.role_names import RoleName, SettingName
from sheetml.modeling.roles import Roles
from sheetml.stats.evaluation.predictions import to_numbers_or_nan


@dataclass(frozen=True)
class Forecast:
    """Each array has an element for each period ahead, which is NaN if its cell has no number.

    `outputs` are further columns by header, and `level` is the coverage of the intervals.
    """

    labels: list[Scalar]
    values: Array
    lower: Array
    upper: Array
    outputs: dict[str, Array]
    level: float | None

    @property
    def iso_dates(self) -> list[str | None]:
        """The `labels` in ISO 8601, with None for one that is not a date."""
        # A number is a counter, even if it could be a year.
        texts = Values.from_scalars(
            label if isinstance(label, str) else "" for label in self.labels
        )
        serials = next(parse_labels(texts))
        dates = format_dates(Values(np.nan_to_num(serials)), date1904=False).to_scalars()
        return [
            str(date).replace(" ", "T") if np.isfinite(serial) else None
            for date, serial in zip(dates, serials, strict=True)
        ]


def read_forecast(roles: Roles, calculator: Calculator) -> Forecast:
    """Calculate and read the cells of the forecast roles. `roles` must have `forecast dates`."""

    def read_numbers(area: Area) -> Array:
        return to_numbers_or_nan(calculator.read(area).reshape(-1))

    def read_header(area: Area) -> str:
        return str(calculator.read(area.first_cell._replace(row=area.top - 1).area).item())

    level_area = roles.find_setting(SettingName.INTERVAL_LEVEL)
    output_areas = roles.get_areas(RoleName.FORECAST_OUTPUT)
    return Forecast(
        labels=calculator.read(roles[RoleName.FORECAST_DATES]).to_scalars(),
        values=read_numbers(roles[RoleName.FORECAST]),
        lower=read_numbers(roles[RoleName.FORECAST_LOWER]),
        upper=read_numbers(roles[RoleName.FORECAST_UPPER]),
        outputs={read_header(area): read_numbers(area) for area in output_areas},
        level=float(read_numbers(level_area)[0]) if level_area else None,
    )
