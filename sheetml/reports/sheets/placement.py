"""Decide which earlier Fit and Audit sheets a fit replaces, and name the new ones."""

from dataclasses import dataclass, replace

from sheetml.audit.provenance.generated_sheets import (
    GeneratedSheet,
    choose_unused_sheet_name,
    create_pointer_name,
    find_latest_sheet,
    has_attachments,
)
from sheetml.audit.provenance.sheet_index import SheetIndex
from sheetml.audit.provenance.sheet_labels import SheetRole
from sheetml.audit.provenance.user_edits import is_edited
from sheetml.engine import Calculator
from sheetml.grid import DefinedName
from sheetml.modeling.role_names import ROLES_SHEET, RoleName
from sheetml.render.plot import Plot
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.sheets.audit_sheet import build_audit_sheet
from sheetml.reports.sheets.fit_sheet import build_fit_sheet
from sheetml.reports.sheets.preserved_content import (
    PreservedContent,
    has_hidden_content,
    is_portable,
    read_preserved_content,
)
from sheetml.xlsx import Document
from sheetml.xlsx.writer import NewSheet


@dataclass(frozen=True)
class ReportSheetPlan:
    """The name of each sheet to write. `warnings` explain why an earlier sheet is not replaced."""

    names: dict[SheetRole, str]
    warnings: list[str]

    @classmethod
    def from_workbook(
        cls, calculator: Calculator, document: Document, record: FitRecord
    ) -> ReportSheetPlan:
        variable_sheets = {area.sheet for area in record.solution.problem.variables}
        names, warnings = {}, []
        for role in SheetRole:
            names[role] = choose_unused_sheet_name(role, document.sheet_names)
            latest = find_latest_sheet(calculator.workbook, role)
            if latest is None:
                continue
            name = latest.sheet.name
            is_in_use = name in variable_sheets or _is_in_use(latest, calculator)
            if is_in_use or has_attachments(document, name):
                warnings.append(
                    f"The sheet {name} has been edited, or a formula reads it, so it is kept. "
                    f"This fit's report is on the sheet {names[role]}."
                )
            else:
                names[role] = name
        return cls(names, warnings)

    def build_sheets(
        self, calculator: Calculator, document: Document, record: FitRecord
    ) -> list[NewSheet]:
        record = replace(record, warnings=[*record.warnings, *self.warnings])
        preserved = PreservedContent()
        if latest := find_latest_sheet(calculator.workbook, SheetRole.FIT):
            preserved = read_preserved_content(SheetIndex(latest), calculator, document)
        plots = _create_boundary_plots(calculator, record)
        return [
            build_fit_sheet(
                self.names[SheetRole.FIT], record, calculator.workbook, preserved, plots
            ),
            build_audit_sheet(self.names[SheetRole.AUDIT], record),
        ]

    def create_pointer_names(self) -> list[DefinedName]:
        return [create_pointer_name(role, name) for role, name in self.names.items()]


def _create_boundary_plots(calculator: Calculator, record: FitRecord) -> list[Plot]:
    """Plot the decision boundary, if the workbook is a classifier template with two inputs."""
    # The imports are slow, and only such a workbook needs them.
    if not calculator.workbook.find_sheet(ROLES_SHEET):
        return []
    from sheetml.modeling.roles import Roles

    roles = Roles.from_workbook(calculator.workbook)
    if not roles or RoleName.CLASSES not in roles or len(roles.list_input_columns()) != 2:
        return []
    from sheetml.reports.classifier.decision_boundary import create_boundary_plot

    plot = create_boundary_plot(calculator, record, roles)
    return [plot] if plot else []


def _is_in_use(generated: GeneratedSheet, calculator: Calculator) -> bool:
    """Return whether replacing the sheet would lose a user's edit, or break a formula."""
    name, index = generated.sheet.name, SheetIndex(generated)
    last_generated_row = index.last_generated_row
    for block in calculator.graph.blocks:
        if block.area.sheet != name:
            if any(area.sheet == name for area in block.precedents):
                return True
        elif block.area.bottom > last_generated_row and not is_portable(block, calculator):
            return True
    return has_hidden_content(index) or is_edited(index, calculator.workbook)
