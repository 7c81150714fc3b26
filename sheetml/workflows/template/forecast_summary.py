"""Describe a series template's forecast and backtest, for reports and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from sheetml.engine import Calculator
from sheetml.grid import Scalar
from sheetml.layout.data_columns import is_range_hidden
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.series.backtest import BacktestMetrics, BacktestWindow
from sheetml.modeling.series.forecast import Forecast, read_forecast
from sheetml.render import ReportSection, ReportTable

_REPORTED_ROLES = (
    RoleName.FORECAST,
    RoleName.FORECAST_DATES,
    RoleName.FORECAST_LOWER,
    RoleName.FORECAST_UPPER,
    RoleName.FORECAST_OUTPUT,
)
_METRIC_HEADERS = {
    "mape": "MAPE",
    "naive_mape": "Naive MAPE",
    "mase": "MASE",
    "naive_mase": "Naive MASE",
    "coverage": "Coverage",
}


@dataclass(frozen=True)
class ForecastSummary:
    """`forecast` is None if any of its cells is hidden. `windows` is empty without a backtest."""

    forecast: Forecast | None
    windows: Sequence[BacktestWindow]

    @classmethod
    def from_roles(
        cls, roles: Roles, calculator: Calculator, windows: Sequence[BacktestWindow]
    ) -> ForecastSummary:
        areas = (area for name in _REPORTED_ROLES for area in roles.get_areas(name))
        is_hidden = any(is_range_hidden(roles.workbook, area) for area in areas)
        return cls(None if is_hidden else read_forecast(roles, calculator), windows)

    def build_sections(self) -> list[ReportSection]:
        sections = [_build_forecast_section(self.forecast)] if self.forecast else []
        return [*sections, _build_backtest_section(self.windows)] if self.windows else sections

    def to_dict(self) -> dict[str, Any]:
        return {
            "forecast": _serialize_forecast(self.forecast) if self.forecast else None,
            "backtest": _serialize_backtest(self.windows) if self.windows else None,
        }


def _to_number(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def _serialize_forecast(forecast: Forecast) -> list[dict[str, Scalar]]:
    columns = {"value": forecast.values, "pi_lower": forecast.lower, "pi_upper": forecast.upper}
    for header, values in forecast.outputs.items():
        columns.setdefault("_".join(header.lower().split()), values)
    return [
        {
            "date": date,
            "step": index + 1,
            **{key: _to_number(values[index]) for key, values in columns.items()},
        }
        for index, date in enumerate(forecast.iso_dates)
    ]


def _serialize_metrics(windows: Sequence[BacktestWindow]) -> dict[str, float | None]:
    metrics = BacktestMetrics.from_windows(windows)
    return {
        "mape": _to_number(metrics.mape),
        "naive_mape": _to_number(metrics.naive_mape),
        "mase": _to_number(metrics.mase),
        "naive_mase": _to_number(metrics.naive_mase),
        "coverage": metrics.coverage,
    }


def _serialize_backtest(windows: Sequence[BacktestWindow]) -> dict[str, Any]:
    origins = [
        {"trained": window.origin, "tested": len(window.observed), **_serialize_metrics([window])}
        for window in windows
    ]
    return {**_serialize_metrics(windows), "origins": origins}


def _build_forecast_section(forecast: Forecast) -> ReportSection:
    level = f" {100 * forecast.level:g}%" if forecast.level else ""
    headers = ["Period", "Forecast", f"Lower{level}", f"Upper{level}", *forecast.outputs]
    columns = [forecast.values, forecast.lower, forecast.upper, *forecast.outputs.values()]
    rows = [
        [label, *map(_to_number, numbers)]
        for label, *numbers in zip(forecast.labels, *columns, strict=True)
    ]
    return ReportSection("Forecast", table=ReportTable(headers, rows))


def _build_backtest_section(windows: Sequence[BacktestWindow]) -> ReportSection:
    groups = {f"Row {window.origin:,}": [window] for window in windows}
    rows: list[list[Scalar]] = []
    for label, group in {**groups, "All": windows}.items():
        metrics = _serialize_metrics(group)
        period_count = sum(len(window.observed) for window in group)
        rows.append([label, period_count, *(metrics[key] for key in _METRIC_HEADERS)])
    note = (
        "Each origin is a refit on the rows up to it. The naive forecast repeats the last cycle "
        "or, without seasons, the last value. Coverage is the fraction within the intervals."
    )
    table = ReportTable(["Origin", "Periods", *_METRIC_HEADERS.values()], rows, show_all_rows=True)
    return ReportSection("Backtest", table=table, notes=[note])
