"""Build the explanation of a cell or a data row, and its report sections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sheetml.audit.cell_references import format_address
from sheetml.audit.explanation.evaluation_steps import (
    CellCalculation,
    EvaluationStep,
    compute_evaluation_steps,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.outline import (
    LabeledFormula,
    find_record_cells,
    list_dependent_formulas,
)
from sheetml.audit.explanation.precedents import (
    PrecedentNode,
    PrecedentRole,
    build_precedent_tree,
    classify_constant,
)
from sheetml.engine import find_error_origin
from sheetml.errors import SheetmlError
from sheetml.formatting import format_scalar
from sheetml.grid import Area, Cell, ErrorValue, Scalar, format_column
from sheetml.render.document import ReportRow, ReportSection, ReportTable

_CELL_HEADERS = ("Cell", "Name", "Value", "From")
_TRUNCATION_NOTE = "Formulas marked [+] have more precedents: explain that cell, or raise --depth."


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. Fields that were not requested are empty. Their names are public.

    `origin` is the cell where an error begins, and `failing_step` the subexpression that gives it.
    `record` has the inputs and formulas of a data row, and then the totals that depend on them.
    """

    sheet: str
    title: str = ""
    calculation: CellCalculation | None = None
    steps: Sequence[EvaluationStep] = ()
    origin: CellCalculation | None = None
    failing_step: EvaluationStep | None = None
    precedents: PrecedentNode | None = None
    record: Sequence[CellCalculation] = ()
    formulas: Sequence[LabeledFormula] = ()

    def to_dict(self) -> dict[str, object]:
        return {
            "sheet": self.sheet,
            "title": self.title,
            "calculation": self.calculation.to_dict() if self.calculation else None,
            "steps": [step.to_dict() for step in self.steps],
            "origin": self.origin.to_dict() if self.origin else None,
            "failing_step": self.failing_step.to_dict() if self.failing_step else None,
            "precedents": self.precedents.to_dict() if self.precedents else None,
            "record": [calculation.to_dict() for calculation in self.record],
            "formulas": [formula.to_dict() for formula in self.formulas],
        }

    def build_sections(self) -> list[ReportSection]:
        sections = []
        if self.calculation:
            sections.append(ReportSection(self.title, _list_facts(self.calculation)))
        if len(self.steps) > 1:
            rows = [[step.value, step.expression] for step in self.steps]
            sections.append(_build_table_section("Steps", ["Value", "Of"], rows))
        if self.origin:
            facts = _list_facts(self.origin)
            if self.failing_step:
                facts.append(("Fails at", self.failing_step.expression))
            sections.append(ReportSection(f"The error begins in {self.origin.cell}", facts))
        if self.precedents and self.precedents.precedents:
            sections.append(self._build_precedents_section(self.precedents))
        if self.record:
            rows = list(map(self._build_record_row, self.record))
            sections.append(_build_table_section(self.title, _CELL_HEADERS, rows))
        if self.formulas:
            rows = [
                [format_address(formula.area, self.sheet), _format_equation(formula)]
                for formula in self.formulas
            ]
            sections.append(_build_table_section(self.title, ["Cells", "Formula"], rows))
        return sections or [ReportSection(self.title, notes=["There are none."])]

    def _build_record_row(self, calculation: CellCalculation) -> list[Scalar]:
        address = format_address(calculation.cell.area, self.sheet)
        return [address, calculation.name, calculation.value, calculation.with_values]

    def _build_precedents_section(self, root: PrecedentNode) -> ReportSection:
        rows: list[ReportRow] = []
        is_truncated = False
        for depth, node in _walk_preorder(root, 0):
            indented_address = "  " * depth + format_address(node.area, self.sheet)
            rows.append([indented_address, node.name, node.value, _describe_node(node)])
            is_truncated |= node.cut
        section = _build_table_section("Precedents", _CELL_HEADERS, rows)
        return section._replace(notes=[_TRUNCATION_NOTE]) if is_truncated else section


def _build_table_section(
    title: str, headers: Sequence[str], rows: Sequence[ReportRow]
) -> ReportSection:
    return ReportSection(title, table=ReportTable(headers, rows, show_all_rows=True))


def _walk_preorder(node: PrecedentNode, depth: int) -> Iterator[tuple[int, PrecedentNode]]:
    yield depth, node
    for child in node.precedents:
        yield from _walk_preorder(child, depth + 1)


def _describe_node(node: PrecedentNode) -> str:
    match node.role:
        case PrecedentRole.FORMULA:
            return f"= {node.detail} [+]" if node.cut else f"= {node.detail}"
        case PrecedentRole.RANGE:
            return node.detail
        case PrecedentRole.REPEAT:
            return "as above"
    return node.role.value


def _format_equation(formula: LabeledFormula | CellCalculation) -> str:
    return f"{formula.name} = {formula.in_words}".lstrip()


def _list_facts(calculation: CellCalculation) -> list[tuple[str, Scalar]]:
    value = calculation.value
    if not calculation.formula:
        return [
            ("Value", "blank" if value is None else format_scalar(value)),
            ("Formula", "none: the value is a constant"),
        ]
    return [
        ("Formula", calculation.formula),
        ("In words", _format_equation(calculation)),
        ("With values", calculation.with_values),
        ("Value", "not calculated" if value is None else format_scalar(value)),
    ]


def explain_cell(labeler: FormulaLabeler, area: Area, depth: int) -> Explanation:
    """Explain a cell, with precedents `depth` formulas deep. A range gets only its precedents."""
    title = labeler.format_labeled_area(area)
    precedents = build_precedent_tree(labeler, area, depth)
    if area.size > 1:
        return Explanation(area.sheet, title, precedents=precedents)
    cell = area.first_cell
    calculation = CellCalculation.from_cell(labeler, cell)
    origin, failing_step = None, None
    if not calculation.formula:
        title += f": {classify_constant(labeler, cell)}"
    elif isinstance(calculation.value, ErrorValue):
        origin_cell = find_error_origin(labeler.calculator, cell).cell
        origin = CellCalculation.from_cell(labeler, origin_cell)
        failing_step = find_failing_step(labeler, origin_cell)
    steps = compute_evaluation_steps(labeler, cell)
    return Explanation(area.sheet, title, calculation, steps, origin, failing_step, precedents)


def find_failing_step(labeler: FormulaLabeler, cell: Cell) -> EvaluationStep | None:
    """Find the innermost subexpression that evaluates to the error value of `cell`."""
    error = labeler.workbook.read(cell.area).item()
    steps = compute_evaluation_steps(labeler, cell)
    return next((step for step in steps if step.value == error), None)


def explain_record(
    labeler: FormulaLabeler, sheet: str, position: int, is_horizontal: bool
) -> Explanation:
    """Explain data row `position`, or that column if `is_horizontal`, from inputs to totals."""
    title = f"Column {format_column(position)}" if is_horizontal else f"Row {position}"
    input_cells, formula_cells = find_record_cells(labeler, sheet, position, is_horizontal)
    if not formula_cells:
        raise SheetmlError(
            f"{title} of the sheet {sheet} has no filled formula, so it is not a record of data.",
            hint="Run explain without a cell to see where the formulas are.",
        )
    dependents = list_dependent_formulas(labeler, [cell.area for cell in formula_cells])
    total_cells = [formula.area.first_cell for formula in dependents if formula.area.size == 1]
    cells = dict.fromkeys([*input_cells, *formula_cells, *total_cells])
    record = [CellCalculation.from_cell(labeler, cell) for cell in cells]
    return Explanation(sheet, f"{title} of {sheet}", record=record)
