"""Size the blocks of a series template, and write the dates of its forecast."""

from collections.abc import Iterator

import numpy as np

from sheetml.data.table import DataTable
from sheetml.data.time_series.ordering import extend_labels
from sheetml.formula.reference_updates import ReferenceToken, find_references
from sheetml.grid import Values
from sheetml.modeling.build.block_resize import get_repeat_count, set_repeat_count
from sheetml.modeling.role_names import RepeatKind, RoleName
from sheetml.modeling.roles import Roles, write_role_values
from sheetml.modeling.row_formulas import RowFormula, list_row_formulas
from sheetml.modeling.stored_options import get_text_option

# A chart shows this many of the last rows, or the multiple of the horizon if that is more.
_MIN_RECENT_ROWS = 150
_RECENT_ROWS_PER_HORIZON = 3
# This many of the last dates show the calendar, even that of a series of minutes.
_MAX_CALENDAR_ROWS = 10_000


def set_season_length(roles: Roles, season_length: int) -> Roles:
    """Resize the blocks of `each season`, and keep the lags of the row formulas valid.

    A reference to the column of `initial seasons` in an earlier row gets the lag `season_length`.
    Any other reference to an earlier row keeps its lag.
    """
    if RoleName.INITIAL_SEASONS not in roles:
        return set_repeat_count(roles, RepeatKind.SEASON, season_length)
    if season_length == get_repeat_count(roles, RepeatKind.SEASON):
        return roles
    season_column = roles[RoleName.INITIAL_SEASONS].left
    new_lags = []
    for formula in list_row_formulas(roles):
        lags = []
        for token in _find_relative_references(formula):
            lag = formula.area.top - token.area.top
            lags.append(season_length if lag > 0 and token.area.left == season_column else lag)
        new_lags.append(lags)
        # Without lags no reference points into the rows that are inserted or deleted.
        _write_lags(roles, formula, [0] * len(lags))
    roles = set_repeat_count(roles, RepeatKind.SEASON, season_length)
    for formula, lags in zip(list_row_formulas(roles), new_lags, strict=True):
        _write_lags(roles, formula, lags)
    return roles


def _find_relative_references(formula: RowFormula) -> Iterator[ReferenceToken]:
    """Yield the references of `formula` that move with its row, at both ends."""
    sheet_name = formula.area.sheet
    tokens = find_references(sheet_name, formula.text, sheet_name)
    return (token for token in tokens if all(token.get_relative_flags(is_horizontal=False)))


def _write_lags(roles: Roles, formula: RowFormula, lags: list[int]) -> None:
    """Fill the columns of `formula`, with each relative reference `lags` rows above its own."""
    text, rows = formula.text, roles[RoleName.DATA_ROWS]
    tokens = list(_find_relative_references(formula))
    for token, lag in zip(reversed(tokens), reversed(lags), strict=True):
        top = rows.top - lag
        area = token.area._replace(top=top, bottom=top + token.area.shape[0] - 1)
        text = text[: token.start] + token.format_area(area) + text[token.end :]
    if text != formula.text:
        column_area = formula.area._replace(bottom=rows.bottom)
        roles.workbook.sheets[rows.sheet].set_formula(column_area, text)


def update_forecast_layout(roles: Roles, horizon: int | None = None) -> bool:
    """Fit the forecast's dates and chart to the data rows and to any new `horizon`.

    Returns whether the workbook has changed.
    """
    if RoleName.FORECAST_DATES not in roles:
        return False
    horizon = horizon or get_repeat_count(roles, RepeatKind.HORIZON)
    max_recent_count = max(_MIN_RECENT_ROWS, _RECENT_ROWS_PER_HORIZON * horizon)
    recent_count = min(get_repeat_count(roles, RepeatKind.ROW), max_recent_count)
    counts = {
        RepeatKind.HORIZON: horizon,
        RepeatKind.RECENT_ROW: recent_count,
        RepeatKind.CHART_ROW: recent_count + horizon,
    }
    resized = roles
    for kind, count in counts.items():
        resized = set_repeat_count(resized, kind, count)
    labels = _build_future_labels(resized, horizon)
    if not labels.find_differences(resized.read_values(RoleName.FORECAST_DATES)).any():
        return resized is not roles
    write_role_values(resized, resized[RoleName.FORECAST_DATES], labels)
    return True


def _build_future_labels(roles: Roles, horizon: int) -> Values:
    """Continue the ids if they are dates or counters. Otherwise the labels are +1, +2 and so on."""
    header, ids = roles.read_role_header(RoleName.ID), roles.read_values(RoleName.ID)
    ids = ids[-_MAX_CALENDAR_ROWS:]
    if get_text_option(roles, RoleName.DATE_COLUMN) in (None, header):
        table = DataTable(roles[RoleName.ID].sheet, {header: ids}, np.arange(ids.size))
        labels = extend_labels(table, header, roles.workbook.date1904, horizon)
        if labels is not None:
            return labels
    return Values.from_scalars(f"+{step}" for step in range(1, horizon + 1))
