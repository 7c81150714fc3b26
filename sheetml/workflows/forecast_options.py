"""The options of a fit that apply to a template with a forecast."""

from dataclasses import dataclass

from sheetml.errors import SheetmlError

_MAX_HORIZON = 1000
_MAX_ORIGIN_COUNT = 1000


@dataclass(frozen=True)
class ForecastOptions:
    """`backtest` is the number of origins. An unset `horizon` or `level` is the workbook's."""

    horizon: int | None = None
    backtest: int | None = None
    level: float | None = None

    def __post_init__(self) -> None:
        for option, value, limit in (
            ("--horizon", self.horizon, _MAX_HORIZON),
            ("--backtest", self.backtest, _MAX_ORIGIN_COUNT),
        ):
            if value is not None and (isinstance(value, float) or value not in range(1, limit + 1)):
                raise SheetmlError(
                    f"{option} takes a whole number from 1 to {limit:,}, not {value!r}."
                )

    def check_supported(self, has_forecast: bool) -> None:
        """Reject `horizon` and `backtest` for a workbook without the forecast roles."""
        if (self.horizon or self.backtest) and not has_forecast:
            raise SheetmlError(
                "--horizon and --backtest need a template with a Forecast sheet.",
                "Give the data to sheetml new holt-winters or sheetml new garch.",
            )
