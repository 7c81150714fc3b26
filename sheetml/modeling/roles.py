"""Read and validate the Roles sheet, which is all that sheetml knows about a template.

Each row names a role, and gives a value or a formula such as `=ROWS(Model!$B$20:$B$31)`. The
formula is there for its reference, which Excel keeps up to date when cells move.
"""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum

from sheetml.engine import parse_areas
from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import find_references
from sheetml.grid import Area, Cell, DefinedName, Scalar, Values, Workbook
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.role_names import (
    KEYWORD_ALIASES,
    ROLE_ALIASES,
    ROLES_SHEET,
    WEIGHT_NAME,
    FeatureEncoding,
    MetricsMode,
    PositiveClassRule,
    RoleFamily,
    RoleName,
    RowOrder,
    StartMethod,
)

TEMPLATE_FORMAT = 2
# The columns of the Roles sheet.
NAME_COLUMN, VALUE_COLUMN, DESCRIPTION_COLUMN = 1, 2, 4

# Roles that refer to one column of the data rows, to several, and to any other range.
_SINGLE_COLUMN_ROLES = (
    RoleName.ID,
    RoleName.TRAIN,
    RoleName.WEIGHT,
    RoleName.TARGET,
    RoleName.PREDICTION,
    RoleName.FORMULA,
    RoleName.OUTPUT,
    RoleName.LOG_FILTER,
    RoleFamily.COLUMN,
)
_MULTI_COLUMN_ROLES = (RoleName.INPUTS, RoleName.FEATURES, RoleName.PROBABILITY)
_RANGE_ROLES = (
    RoleName.HEADERS,
    RoleName.COLUMN_NOTES,
    RoleName.CALCULATOR_ROW,
    RoleName.CALCULATOR_INPUTS,
    RoleName.CALCULATOR_OUTPUTS,
    RoleName.CALCULATOR_STEPS,
    RoleName.INPUT_HEADERS,
    RoleName.FEATURE_HEADERS,
    RoleName.CENTERS,
    RoleName.SCALES,
    RoleName.CLASSES,
    RoleName.FEATURE_SOURCES,
    RoleName.FEATURE_LEVELS,
    RoleName.BASE_LEVELS,
    RoleName.IMPUTED_VALUES,
    RoleName.BINS,
    RoleName.PARAMETERS,
    RoleName.FORMULA_TEXT,
    RoleName.COEFFICIENTS,
    RoleName.UNSTANDARDIZED_COEFFICIENTS,
    RoleName.COST,
    RoleName.STATE,
    RoleName.NEXT_STATE,
    RoleName.STOP,
    RoleName.CONVERGED,
    RoleName.LOGGED_CELLS,
    RoleName.LOG,
    RoleName.ERROR_MESSAGE,
    RoleName.WARNING,
    RoleName.FORECAST,
    RoleName.FORECAST_DATES,
    RoleName.FORECAST_LOWER,
    RoleName.FORECAST_UPPER,
    RoleName.FORECAST_OUTPUT,
    RoleName.INITIAL_SEASONS,
    RoleFamily.REPEAT,
    RoleFamily.REQUIRES_SETTING,
    RoleFamily.TABLE,
)
_REFERENCE_ROLES = (*_SINGLE_COLUMN_ROLES, *_MULTI_COLUMN_ROLES, *_RANGE_ROLES)
_KEYWORDS_BY_ROLE: dict[str, type[StrEnum]] = {
    RoleName.ENCODING: FeatureEncoding,
    RoleName.ORDER: RowOrder,
    RoleName.METRICS: MetricsMode,
    RoleName.START: StartMethod,
    RoleName.POSITIVE_CLASS: PositiveClassRule,
}
_KNOWN_ROLES = [
    *(family.value for family in RoleFamily),
    *(name.value for name in RoleName if name.partition(" ")[0] not in RoleFamily),
]
_REQUIRED_ROLES = (
    RoleName.DATA_ROWS,
    RoleName.HEADERS,
    RoleName.ID,
    RoleName.TRAIN,
    RoleName.TARGET,
    RoleName.PREDICTION,
)
# A template that has the key must also have the values.
_ROLE_DEPENDENCIES = {
    RoleName.FEATURES: (
        RoleName.FEATURE_SOURCES,
        RoleName.FEATURE_LEVELS,
        RoleName.BASE_LEVELS,
        RoleName.IMPUTED_VALUES,
        RoleName.FEATURE_REPEAT,
    ),
    RoleName.INPUT_HEADERS: (RoleName.FEATURES, RoleName.FEATURE_HEADERS, RoleName.INPUT_REPEAT),
    RoleName.CENTERS: (RoleName.SCALES, RoleName.FEATURE_HEADERS),
    RoleName.CALCULATOR_STEPS: (RoleName.CALCULATOR_INPUTS, RoleName.CALCULATOR_OUTPUTS),
    RoleName.FORMULA: (RoleName.INPUTS, RoleName.PARAMETERS, RoleName.PARAMETER_REPEAT),
    RoleName.FORECAST_DATES: (
        RoleName.FORECAST,
        RoleName.FORECAST_LOWER,
        RoleName.FORECAST_UPPER,
        RoleName.HORIZON_REPEAT,
    ),
    RoleName.INITIAL_SEASONS: (RoleName.SEASON_REPEAT,),
    RoleName.STATE: (RoleName.NEXT_STATE, RoleName.STOP, RoleName.CONVERGED),
    RoleName.LOGGED_CELLS: (RoleName.LOG,),
}
# The key has one cell for each column of the value.
_PER_COLUMN_ROLES = {
    RoleName.FEATURE_SOURCES: RoleName.FEATURES,
    RoleName.FEATURE_LEVELS: RoleName.FEATURES,
    RoleName.FEATURE_HEADERS: RoleName.FEATURES,
    RoleName.CENTERS: RoleName.FEATURES,
    RoleName.SCALES: RoleName.FEATURES,
    RoleName.BASE_LEVELS: RoleName.INPUTS,
    RoleName.IMPUTED_VALUES: RoleName.INPUTS,
}
_REFERENCE_FORMULA = re.compile(
    r"\s*(?P<function>ROWS|COLUMNS)\((?P<reference>.*)\)\s*", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True)
class Role:
    """A row of the Roles sheet. `cell` holds either a constant `value` or a reference to `area`.

    `name` is in lower case. `is_horizontal` is True for COLUMNS and False for ROWS.
    """

    name: str
    cell: Cell
    value: Scalar
    area: Area | None
    is_horizontal: bool

    @property
    def family(self) -> str:
        """The first word of `name` if that is a `RoleFamily`, and otherwise all of it."""
        first_word = self.name.partition(" ")[0]
        return first_word if first_word in RoleFamily else self.name

    @property
    def repeat_count(self) -> int:
        """The number of rows or columns that the formula counts."""
        return self.area.shape[self.is_horizontal] if self.area else 0


class Roles:
    """A snapshot of the Roles sheet. Create a new one after resizing any range."""

    def __init__(self, workbook: Workbook) -> None:
        self.workbook = workbook
        names = _read_role_names(workbook)
        format_cells = (cell for cell, name in names.items() if name == RoleName.TEMPLATE_FORMAT)
        format_cell = next(format_cells, None)
        if format_cell is None:
            raise SheetmlError(
                "This workbook is not a template: it has no Roles sheet with a row "
                f'"{RoleName.TEMPLATE_FORMAT}". Make one with sheetml new; sheetml templates lists '
                "the choices."
            )
        self.sheet_name = format_cell.sheet
        self._last_row = max(names).row
        version = workbook.read(format_cell.area).item()
        if version not in range(1, TEMPLATE_FORMAT + 1):
            raise SheetmlError(
                f"{format_cell} gives the template format {version!r}, and this sheetml reads "
                f"formats up to {TEMPLATE_FORMAT}. Upgrade sheetml."
            )
        # Rows above the format are a title or notes.
        self.entries = [
            self._parse_role(name, cell) for cell, name in names.items() if cell >= format_cell
        ]
        self._check_entries()
        self._check_required_roles()
        self._version = version
        self._check_sizes()
        self.entries += self._list_implied_roles(format_cell)
        self._check_row_alignment()

    @classmethod
    def from_workbook(cls, workbook: Workbook) -> Roles | None:
        """Read the roles, or return None if `workbook` is not a template."""
        is_template = RoleName.TEMPLATE_FORMAT in _read_role_names(workbook).values()
        return cls(workbook) if is_template else None

    @property
    def template_name(self) -> Scalar:
        """The word for the template in a message."""
        return self.get_value(RoleName.TEMPLATE_NAME) or "given"

    @property
    def is_time_series(self) -> bool:
        return self.get_value(RoleName.ORDER) == RowOrder.TIME

    def __contains__(self, name: str) -> bool:
        return bool(self.get_entries(name))

    def __getitem__(self, name: str) -> Area:
        """Return the first area of the role `name`."""
        return self.get_areas(name)[0]

    def get_entries(self, name: str) -> list[Role]:
        return [role for role in self.entries if role.name == name]

    def get_family(self, family: str) -> dict[str, list[Role]]:
        """Return the roles of a `RoleFamily` by qualifier, such as "feature" in "each feature"."""
        names = (role.name for role in self.entries if role.family == family)
        return {name.partition(" ")[2]: self.get_entries(name) for name in names}

    def get_areas(self, name: str) -> list[Area]:
        return [role.area for role in self.get_entries(name) if role.area]

    def get_value(self, name: str) -> Scalar:
        """Return the constant value of the role `name`, or None if it has none."""
        return next((role.value for role in self.get_entries(name) if not role.area), None)

    def read_values(self, name: str) -> Values:
        """Read the first area of the role `name`, flattened."""
        return self.workbook.read(self[name]).reshape(-1)

    def get_header_area(self, area: Area) -> Area:
        """Return the header cells of `area`, which is columns of the data rows."""
        header_row = self[RoleName.HEADERS].top
        return area._replace(top=header_row, bottom=header_row)

    def read_headers(self, area: Area) -> list[str]:
        cells = self.workbook.read(self.get_header_area(area)).to_scalars()
        return ["" if cell is None else str(cell) for cell in cells]

    def read_role_header(self, name: str) -> str:
        """Read the header of the first column of the role `name`."""
        return self.read_headers(self[name])[0]

    def resolve_header_references(self, name: RoleName) -> list[Area | None]:
        """Return the data column whose header each cell of the role `name` refers to, if any."""
        area, rows = self[name], self[RoleName.DATA_ROWS]
        columns: list[Area | None] = []
        for cell in area.iter_cells():
            formula = self.workbook.sheets[area.sheet].find_formula(cell)
            text = get_formula_text(formula, cell) if formula else ""
            references = find_references(rows.sheet, text, area.sheet)
            column = references[0].area.left if len(references) == 1 else None
            columns.append(rows._replace(left=column, right=column) if column else None)
        return columns

    def list_input_columns(self) -> list[Area]:
        """List the inputs' columns, in the order of the base levels and the imputed values."""
        return self._list_columns(RoleName.INPUT_HEADERS, RoleName.INPUTS)

    def list_unscaled_columns(self) -> list[Area]:
        """List the columns that hold the features before any standardization."""
        return self._list_columns(RoleName.FEATURE_HEADERS, RoleName.FEATURES)

    def read_input_names(self) -> list[str]:
        return [self.read_headers(area)[0] for area in self.list_input_columns()]

    def list_model_sheets(self) -> list[str]:
        """List the sheet of the data rows and any other that holds the encoding tables."""
        names = (RoleName.DATA_ROWS, RoleName.CLASSES, RoleName.BASE_LEVELS, RoleName.BINS)
        return list(dict.fromkeys(self[name].sheet for name in names if name in self))

    def find_weight_name(self) -> DefinedName | None:
        """Find the defined name by which the template's formulas read the weights."""
        if self._version == 1:
            return None
        return self.workbook.find_name(WEIGHT_NAME, self[RoleName.TARGET].sheet)

    def find_setting(self, name: str) -> Area | None:
        """Find the cell that the defined name `name` refers to."""
        sheet_name = self[RoleName.TARGET].sheet
        defined_name = self.workbook.find_name(name, sheet_name)
        if defined_name is None or defined_name == self.find_weight_name():
            return None
        return parse_areas(self.workbook, defined_name.text, sheet_name)[0]

    def build_assignment(self, name: RoleName, value: Scalar) -> tuple[Area, Values]:
        """Build the cells that give the role `name` a value, in a new row if it has none."""
        # One snapshot may add both the excluded row count and the checksum, so each has its row.
        new_row = self._last_row + (2 if name is RoleName.FIT_CHECKSUM else 1)
        row = next((role.cell.row for role in self.get_entries(name)), new_row)
        area = Area(self.sheet_name, row, NAME_COLUMN, row, VALUE_COLUMN)
        return area, Values.from_scalars([name.value, value]).reshape(1, 2)

    def _list_columns(self, headers_role: RoleName, columns_role: RoleName) -> list[Area]:
        """List the columns that `headers_role` refers to, or else those of `columns_role`."""
        if headers_role not in self:
            areas = self.get_areas(columns_role)[:1]
            return [
                get_column_area(area, index) for area in areas for index in range(area.shape[1])
            ]
        columns = self.resolve_header_references(headers_role)
        if None in columns:
            area = get_item_area(self[headers_role], columns.index(None))
            raise SheetmlError(
                f"{area} must refer to the header of a column of "
                f"{self[RoleName.DATA_ROWS].sheet}, as in =Model!$D$9.",
                "To remove a feature, give the workbook and --features to sheetml new.",
            )
        return list(filter(None, columns))

    def _list_implied_roles(self, format_cell: Cell) -> list[Role]:
        """List the input and weight columns, which format 2 locates outside the Roles sheet."""
        roles = []
        if RoleName.INPUT_HEADERS in self:
            columns = self.resolve_header_references(RoleName.INPUT_HEADERS)
            cell = self.get_entries(RoleName.INPUT_HEADERS)[0].cell
            roles += [Role(RoleName.INPUTS, cell, None, area, True) for area in columns if area]
        if (defined_name := self.find_weight_name()) and RoleName.WEIGHT not in self:
            sheet_name = self[RoleName.DATA_ROWS].sheet
            references = find_references(sheet_name, defined_name.text, defined_name.sheet)
            roles += [
                Role(RoleName.WEIGHT, format_cell, None, token.area, False)
                for token in references[:1]
            ]
        return roles

    def _parse_role(self, name: str, cell: Cell) -> Role:
        formula = self.workbook.sheets[cell.sheet].find_formula(cell)
        if formula is None:
            value = self.workbook.read(cell.area).item()
            return Role(name, cell, KEYWORD_ALIASES.get((name, value), value), None, False)
        text = get_formula_text(formula, cell)
        match = _REFERENCE_FORMULA.fullmatch(text)
        if match is None:
            raise _create_reference_error(cell, name, f"={text}")
        try:
            (area,) = parse_areas(self.workbook, match["reference"], cell.sheet)
        except (SheetmlError, ValueError) as error:
            raise _create_reference_error(cell, name, f"={text}") from error
        return Role(name, cell, None, area, match["function"].upper() == "COLUMNS")

    def _check_entries(self) -> None:
        """Check that each role is known, and has a reference or a keyword if it needs one."""
        for role in self.entries:
            if role.family not in _KNOWN_ROLES:
                matches = get_close_matches(role.name, _KNOWN_ROLES, 1)
                hint = f"Is it {matches[0]!r}?" if matches else ""
                name_cell = role.cell._replace(column=NAME_COLUMN)
                raise SheetmlError(f"{name_cell} names {role.name!r}, which is not a role.", hint)
            if role.area is not None:
                continue
            if role.family in _REFERENCE_ROLES:
                raise _create_reference_error(role.cell, role.name, repr(role.value or ""))
            keywords = [keyword.value for keyword in _KEYWORDS_BY_ROLE.get(role.name, ())]
            if keywords and role.value not in keywords:
                raise SheetmlError(f"{role.cell} must be {' or '.join(map(repr, keywords))}.")

    def _check_required_roles(self) -> None:
        required_names = list(_REQUIRED_ROLES)
        for name, dependencies in _ROLE_DEPENDENCIES.items():
            if name in self:
                required_names += dependencies
        if RoleName.FEATURES in self and RoleName.INPUT_HEADERS not in self:
            required_names.append(RoleName.INPUTS)
        if self.get_value(RoleName.ENCODING) == FeatureEncoding.BINNED:
            required_names.append(RoleName.BINS)
        for name in required_names:
            if name not in self:
                new_cell = Cell(self.sheet_name, self._last_row + 1, NAME_COLUMN)
                raise SheetmlError(
                    f"The template lacks the role {name.value!r}. Add it in {new_cell}."
                )

    def _check_row_alignment(self) -> None:
        """Check that the headers are above the data rows, and that column roles span those rows."""
        rows, headers = self[RoleName.DATA_ROWS], self[RoleName.HEADERS]
        if headers.sheet != rows.sheet or not headers.top == headers.bottom < rows.top:
            raise SheetmlError(
                f"{self.get_entries(RoleName.HEADERS)[0].cell} points at {headers} for the role "
                f"{RoleName.HEADERS.value!r}. It must be one row above the data rows, which begin "
                f"at {rows.top} on {rows.sheet}."
            )
        for role in self.entries:
            is_multi_column = role.family in _MULTI_COLUMN_ROLES
            if not role.area or not (is_multi_column or role.family in _SINGLE_COLUMN_ROLES):
                continue
            is_too_wide = not is_multi_column and role.area.shape[1] > 1
            if is_too_wide or role.area._replace(left=rows.left, right=rows.right) != rows:
                raise SheetmlError(
                    f"{role.cell} points at {role.area} for the role {role.name!r}. It must be "
                    f"{'columns' if is_multi_column else 'one column'} of the data rows, which are "
                    f"{rows.top} to {rows.bottom} on {rows.sheet}."
                )

    def _check_sizes(self) -> None:
        """Check that the ranges which must be of one size are."""
        for kind, (first_role, *other_roles) in self.get_family(RoleFamily.REPEAT).items():
            for role in other_roles:
                if role.repeat_count != first_role.repeat_count:
                    raise SheetmlError(
                        f"{role.cell} counts {role.repeat_count} for each {kind}, but "
                        f"{first_role.cell} counts {first_role.repeat_count}. Insert or delete "
                        "cells until they agree."
                    )
        for name, columns_name in _PER_COLUMN_ROLES.items():
            if name not in self or columns_name not in self:
                continue
            column_count = self[columns_name].shape[1]
            if self[name].size != column_count:
                raise SheetmlError(
                    f"{self.get_entries(name)[0].cell} points at {self[name]} for the role "
                    f"{name.value!r}. It must have one cell for each of the {column_count} columns "
                    f"of {columns_name}."
                )
        state_shapes = [area.shape for area in self.get_areas(RoleName.STATE)]
        next_shapes = [area.shape for area in self.get_areas(RoleName.NEXT_STATE)]
        if state_shapes != next_shapes:
            entries = self.get_entries(RoleName.NEXT_STATE) or self.get_entries(RoleName.STATE)
            raise SheetmlError(
                f"{entries[0].cell}: each 'state' needs a 'next' of its shape, in order."
            )


def get_column_area(area: Area, index: int) -> Area:
    """Return the column of `area` at the zero-based `index`."""
    return area._replace(left=area.left + index, right=area.left + index)


def get_item_area(area: Area, index: int) -> Area:
    """Return the cell at the zero-based `index` of `area`, which is one row or one column."""
    row_offset, column_offset = divmod(index, area.shape[1])
    return Cell(area.sheet, area.top + row_offset, area.left + column_offset).area


def write_role_values(roles: Roles, area: Area, values: Values | list[Scalar]) -> None:
    """Write `values` to `area`. A mismatch in size is reported as an error in the Roles sheet."""
    if not isinstance(values, Values):
        values = Values.from_scalars(values)
    if values.numbers.size != area.size:
        raise SheetmlError(
            f"The {roles.sheet_name} sheet points at {area} for {values.numbers.size:,} values, "
            f"but that is {area.size:,} cells. Correct the range there."
        )
    roles.workbook.sheets[area.sheet].set_values(area, values.reshape(*area.shape))


def _read_role_names(workbook: Workbook) -> dict[Cell, str]:
    """Read the normalized names in the Roles sheet, keyed by the value cell beside each."""
    sheet = workbook.find_sheet(ROLES_SHEET)
    if sheet is None:
        return {}
    name_area = Area(sheet.name, 1, NAME_COLUMN, max(1, sheet.cells.last_row), NAME_COLUMN)
    names = {
        Cell(sheet.name, row, VALUE_COLUMN): " ".join(text.lower().split())
        for row, text in enumerate(sheet.cells.read(name_area).to_scalars(), 1)
        if isinstance(text, str) and text.strip()
    }
    return {cell: str(ROLE_ALIASES.get(name, name)) for cell, name in names.items()}


def _create_reference_error(cell: Cell, name: str, content: str) -> SheetmlError:
    return SheetmlError(
        f"{cell} holds {content}, so the role {name!r} points at no cells. Write it as "
        "=ROWS(range) or =COLUMNS(range)."
    )
