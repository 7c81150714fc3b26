"""Describe a template's data, classes and coefficients, for reports and JSON."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sheetml.data.categorical import format_level
from sheetml.grid import Scalar
from sheetml.layout import find_labels
from sheetml.layout.hidden_cells import erase_hidden_text
from sheetml.modeling.build.block_resize import get_repeat_count
from sheetml.modeling.evaluation import count_rows
from sheetml.modeling.role_names import RepeatKind, RoleName, SettingName
from sheetml.modeling.roles import Roles
from sheetml.modeling.stored_options import get_text_option, get_units
from sheetml.modeling.template_state import get_solver_variables, read_base_levels
from sheetml.render import ReportSection, ReportTable
from sheetml.reports.visibility import TextMask
from sheetml.workflows.book import Book
from sheetml.workflows.template.tables import build_table_section, read_tables, serialize_table


class _Coefficient(NamedTuple):
    cell: str
    name: str
    value: Scalar


@dataclass(frozen=True)
class TemplateSummary:
    """Its output quotes no hidden cell. `encoding` is that of the data file that was read."""

    book: Book
    roles: Roles
    encoding: str | None

    def build_sections(self) -> list[ReportSection]:
        """Build the sections of the data, any unstandardized coefficients and any tables."""
        sections = [ReportSection("Data", self._list_facts())]
        if coefficients := self._read_unstandardized_coefficients():
            rows = [[cell, name, value] for cell, name, value in coefficients]
            table = ReportTable(["Cell", "Name", "Value"], rows)
            sections.append(ReportSection("In the data's units", table=table))
        for title, table in read_tables(self.roles, self.book.calculator).items():
            sections.append(build_table_section(title, table))
        return list(map(self._create_mask().mask_section, sections))

    def to_dict(self) -> dict[str, Any]:
        roles, mask_field = self.roles, self._create_mask().mask_field
        has_features = RoleName.FEATURES in roles
        features = roles.read_headers(roles[RoleName.FEATURES]) if has_features else []
        return {
            "template": roles.get_value(RoleName.TEMPLATE_NAME),
            "rows": count_rows(roles),
            "features": mask_field(features),
            "base_levels": mask_field(read_base_levels(roles)),
            "classes": mask_field(read_classes(roles)),
            "in_data_units": [
                {"cell": cell, "name": mask_field(name), "value": value}
                for cell, name, value in self._read_unstandardized_coefficients()
            ],
            "units": mask_field(self._get_units()),
            "encoding": self.encoding,
            "tables": {
                title: mask_field(serialize_table(table))
                for title, table in read_tables(roles, self.book.calculator).items()
            },
        }

    def _list_facts(self) -> list[tuple[str, Scalar]]:
        roles = self.roles
        target_name = roles.read_headers(roles[RoleName.TARGET])[0]
        facts: list[tuple[str, Scalar]] = [("Target", target_name)]
        classes = list(map(format_level, read_classes(roles)))
        if len(classes) == 2:
            negative_class, positive_class = classes
            facts.append(("Positive class", f"{positive_class} (against {negative_class})"))
        elif classes:
            facts.append(("Classes", ", ".join(classes)))
        base_levels = read_base_levels(roles)
        is_seasonal = RoleName.SEASON_REPEAT in roles
        optional_facts: dict[str, Scalar] = {
            "Base levels": "; ".join(
                f"{name} = {format_level(level)}" for name, level in base_levels.items()
            ),
            "Ordered by": get_text_option(roles, RoleName.DATE_COLUMN),
            "Season length": get_repeat_count(roles, RepeatKind.SEASON) if is_seasonal else None,
            "Test rows where": get_text_option(roles, RoleName.TEST_CONDITION),
            "Units": "; ".join(f"{name} in {unit}" for name, unit in self._get_units().items()),
            "Encoding": self.encoding,
        }
        facts += [(label, value) for label, value in optional_facts.items() if value]
        for category, row_count in count_rows(roles).items():
            facts.append((f"Rows {category.replace('_', ' ')}", row_count))
        return facts

    def _create_mask(self) -> TextMask:
        return TextMask(self.book.workbook, erase_hidden_text(self.book.workbook))

    def _get_units(self) -> dict[str, str]:
        return {name: unit for name, unit in get_units(self.roles).items() if unit}

    def _read_unstandardized_coefficients(self) -> list[_Coefficient]:
        """Read the coefficients in the data's units, if the variables are standardized."""
        roles, calculator = self.roles, self.book.calculator
        setting = roles.find_setting(SettingName.STANDARDIZE)
        if not (setting and calculator.read(setting).numbers.any()):
            return []
        areas = roles.get_areas(RoleName.UNSTANDARDIZED_COEFFICIENTS)
        standardized_areas = [*get_solver_variables(roles), *roles.get_areas(RoleName.COEFFICIENTS)]
        # The coefficients have the names of the standardized ones, which are in the same order.
        label_areas = [
            standardized if standardized.size == area.size else area
            for area, standardized in zip(areas, standardized_areas, strict=False)
        ]
        cells = [str(cell) for area in areas for cell in area.iter_cells()]
        values = [value for area in areas for value in calculator.read(area).to_scalars()]
        labels = find_labels(self.book.workbook, label_areas)
        return list(map(_Coefficient, cells, labels, values, strict=False))


def read_classes(roles: Roles) -> list[Scalar]:
    """Read the classes of a classifier. Other models have none."""
    return roles.read_values(RoleName.CLASSES).to_scalars() if RoleName.CLASSES in roles else []
