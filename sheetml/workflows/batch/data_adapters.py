"""Map the rows of each group to the parameters of a traced problem, for vectorized fits."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

import numpy as np

from sheetml.array_types import Array
from sheetml.data import DataTable, reconcile_units
from sheetml.data.column_matching import get_sheet_units, match_column_names, match_columns
from sheetml.engine import Calculator
from sheetml.grid import Area, Kind, Values
from sheetml.layout import replace_data
from sheetml.modeling.role_names import RoleFamily, RoleName
from sheetml.modeling.roles import Roles, get_column_area
from sheetml.modeling.template_state import (
    find_user_columns,
    get_solver_variables,
    list_categorical_inputs,
    read_model_data,
)
from sheetml.optimize import ParametricProblem, relocate_problem
from sheetml.workflows.book import Book
from sheetml.workflows.data_replacement import resolve_data_range
from sheetml.workflows.fit import prepare_fit
from sheetml.workflows.fit_options import FitOptions


class GroupData(NamedTuple):
    """Groups with the same `structure_key` share a `ParametricProblem`."""

    structure_key: Hashable
    row_count: int
    numbers: Array  # (numeric columns * row_count,), column by column
    warnings: list[str]


class DataAdapter(Protocol):
    """Each method returns None for a group that needs an individual fit."""

    def extract_group_data(self, table: DataTable) -> GroupData | None: ...

    def trace_problem(self, table: DataTable) -> ParametricProblem | None:
        """Trace the model resized for `table`, with its numeric columns as parameters."""


def create_data_adapter(book: Book, options: FitOptions, sample: DataTable) -> DataAdapter:
    """`sample` is any group of the batch, and supplies the column names."""
    if roles := Roles.from_workbook(book.workbook):
        return TemplateDataAdapter(book, roles, options)
    return SheetDataAdapter(book, options, sample)


class SheetDataAdapter:
    """For a workbook that is not a template. Non-numeric columns are part of the structure key."""

    def __init__(self, book: Book, options: FitOptions, sample: DataTable) -> None:
        self._problem = prepare_fit(book, options).problem
        self._workbook = book.workbook
        data_range = resolve_data_range(book, self._problem, options.new_data.data_range)
        self._data_range = data_range
        column_names = match_column_names(book.workbook, data_range, sample)
        # The table's name of each input column that the objective reads, by the column's index.
        self._used_columns = {
            index: name
            for index, name in enumerate(column_names)
            if name and data_range.input_columns[index] in data_range.used_columns
        }
        self._unused_indices = [
            index
            for index, name in enumerate(column_names)
            if name and index not in self._used_columns
        ]
        self._units = get_sheet_units(book.document, book.workbook, data_range, sample)
        sheet_columns = data_range.read_inputs(book.workbook)
        self._has_numeric_inputs = all(
            (sheet_columns[index].dense_kinds <= Kind.BLANK).all() for index in self._used_columns
        )

    def extract_group_data(self, table: DataTable) -> GroupData | None:
        table = reconcile_units(table, *self._units)
        columns = [table.get_column(name) for name in self._used_columns.values()]
        warnings = [*table.notes]
        # Numbers that replace numbers need no conversion, so the slower matching is skipped.
        if not (self._has_numeric_inputs and all(map(_is_numeric, columns))):
            matched = match_columns(self._workbook, self._data_range, table)
            columns = [matched.columns[index] for index in self._used_columns]
            warnings = matched.warnings
        numeric_columns = [column.numbers for column in columns if _is_numeric(column)]
        if not numeric_columns:
            return None
        row_count = len(numeric_columns[0])
        constants = (
            None if _is_numeric(column) else tuple(column.to_scalars()) for column in columns
        )
        structure_key = (row_count, *constants)
        return GroupData(structure_key, row_count, np.concatenate(numeric_columns), warnings)

    def trace_problem(self, table: DataTable) -> ParametricProblem | None:
        table = reconcile_units(table, *self._units)
        columns = match_columns(self._workbook, self._data_range, table).columns
        workbook = self._workbook.copy()
        mapping = replace_data(workbook, self._data_range, columns)
        problem = relocate_problem(self._problem, mapping)
        input_areas = [column.area for column in mapping.data_range.input_columns]
        parameter_areas = [
            input_areas[index] for index in self._used_columns if _is_numeric(columns[index])
        ]
        parametric = ParametricProblem(
            Calculator(workbook), problem, parameter_areas, problem.areas
        )
        # A bound may depend on a column that the objective does not read.
        if parametric.depends_on([input_areas[index] for index in self._unused_indices]):
            return None
        return parametric


class TemplateDataAdapter:
    """For a template that takes its data unchanged, with no encoding, sorting or test split."""

    def __init__(self, book: Book, roles: Roles, options: FitOptions) -> None:
        self._book = book
        self._roles = roles
        self._options = options
        self._column_names = [
            name for area in _list_data_areas(roles) for name in roles.read_headers(area)
        ]
        self._is_supported = _is_vectorizable(roles)

    def extract_group_data(self, table: DataTable) -> GroupData | None:
        if not self._is_supported:
            return None
        table = read_model_data(self._roles, table)
        columns = [table.get_column(name) for name in self._column_names]
        if not (columns and all(map(_is_numeric, columns))):
            return None
        classes = frozenset(columns[0].to_scalars() if RoleName.CLASSES in self._roles else ())
        numbers = np.concatenate([column.numbers for column in columns])
        return GroupData((table.row_count, classes), table.row_count, numbers, [*table.notes])

    def trace_problem(self, table: DataTable) -> ParametricProblem | None:
        group = self.extract_group_data(table)
        book = self._book.copy()
        problem = prepare_fit(book, self._options.with_data(table)).problem
        roles = Roles(book.workbook)
        parameter_areas = [
            get_column_area(area, index)
            for area in _list_data_areas(roles)
            for index in range(area.shape[1])
        ]
        sheet_numbers = np.concatenate(
            [book.calculator.read(area).numbers.ravel() for area in parameter_areas]
        )
        is_unchanged = group is not None and np.array_equal(sheet_numbers, group.numbers)
        if not is_unchanged or list_categorical_inputs(roles):
            return None
        start_areas = roles.get_areas(RoleName.START)
        has_all_starts = sum(area.size for area in start_areas) == len(problem.cells)
        if self._options.set or not has_all_starts:
            start_areas = problem.areas
        error_areas = roles.get_areas(RoleName.ERROR_MESSAGE)
        return ParametricProblem(
            book.calculator, problem, parameter_areas, start_areas, error_areas
        )


def _is_vectorizable(roles: Roles) -> bool:
    if not get_solver_variables(roles) or RoleName.WARNING in roles:
        return False
    if list_categorical_inputs(roles) or RoleName.BINS in roles:
        return False
    # All groups would get the row order and the Train column of the traced one.
    if roles.get_value(RoleName.TEST_CONDITION) is not None:
        return False
    if roles.get_value(RoleName.ORDER) is not None:
        return False
    return RoleName.TRAIN not in roles or bool(
        (roles.read_values(RoleName.TRAIN).numbers == 1).all()
    )


def _list_data_areas(roles: Roles) -> list[Area]:
    """List the columns that are copied from the data, the target first."""
    areas = [*roles.get_areas(RoleName.TARGET), *roles.get_areas(RoleName.INPUTS)]
    if RoleName.WEIGHT in roles and (roles.read_values(RoleName.WEIGHT).numbers != 1).any():
        areas += roles.get_areas(RoleName.WEIGHT)
    for column_roles in roles.get_family(RoleFamily.COLUMN).values():
        areas += [role.area for role in column_roles if role.area]
    return areas + find_user_columns(roles)


def _is_numeric(column: Values) -> bool:
    return column.kinds is None or not column.kinds.any()
