"""Read the tables that a template marks with the role `table TITLE`, for reports and JSON."""

import numpy as np

from sheetml.engine import Calculator
from sheetml.formatting import format_scalar
from sheetml.grid import Area, Scalar
from sheetml.layout.hidden_cells import find_hidden_records
from sheetml.modeling.role_names import RoleFamily
from sheetml.modeling.roles import Roles
from sheetml.render import ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle


def read_tables(roles: Roles, calculator: Calculator) -> dict[str, ReportTable]:
    """Read each table by its title in lower case. One whose headers are hidden is omitted."""
    tables = {
        title: _read_table(calculator, role.area)
        for title, (role, *_) in roles.get_family(RoleFamily.TABLE).items()
        if role.area
    }
    return {title: table for title, table in tables.items() if table}


def build_table_section(title: str, table: ReportTable) -> ReportSection:
    table = table._replace(show_all_rows=True).with_number_styles(NumberStyle.PROPORTION)
    return ReportSection(title.capitalize(), table=table, is_main_result=True)


def serialize_table(table: ReportTable) -> list[dict[str, Scalar]]:
    return [dict(zip(table.headers, row, strict=True)) for row in table.rows]


def _read_table(calculator: Calculator, area: Area) -> ReportTable | None:
    """Read `area`, whose first row is the headers, less its empty rows and all hidden cells."""
    is_row_hidden = find_hidden_records(calculator.workbook, area, is_horizontal=False)
    is_column_hidden = find_hidden_records(calculator.workbook, area, is_horizontal=True)
    if is_row_hidden[0] or is_column_hidden.all():
        return None
    values = calculator.read(area)[:, np.flatnonzero(~is_column_hidden)]
    headers, *rows = (
        [None if value == "" else value for value in values[index].to_scalars()]
        for index in np.flatnonzero(~is_row_hidden).tolist()
    )
    filled_rows = [row for row in rows if any(value is not None for value in row)]
    return ReportTable(list(map(format_scalar, headers)), filled_rows)
