"""Read the formula of a data column, and classify its references as own-row, lagged or fixed."""

from collections import Counter
from collections.abc import Hashable, Sequence

from sheetml.engine import Block, Calculator
from sheetml.engine.references import compute_reference_bounds, resolve_name
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression, ReferenceEdge
from sheetml.functions import find_function
from sheetml.functions.parameters import EvaluationMode
from sheetml.grid import Area, Kind
from sheetml.layout.static_references import resolve_static_reference
from sheetml.prediction.row_formula import (
    ClassifiedReference,
    FixedReference,
    RowFormula,
    RowFormulaError,
    RowReference,
    create_absolute_reference,
    replace_nodes,
)

# A range that is passed in one of these modes gives each row its own cell.
_ELEMENTWISE_MODES = (EvaluationMode.VALUE, EvaluationMode.LAZY)


class RowAnalyzer:
    """Analyzes the columns that are aligned with `anchor_columns`, which have equal lengths.

    With `keeps_blocks`, a formula that is filled across several columns stays one `RowFormula`.
    """

    def __init__(
        self,
        calculator: Calculator,
        anchor_columns: Sequence[Area],
        is_horizontal: bool,
        keeps_blocks: bool = False,
    ) -> None:
        self.calculator, self.workbook = calculator, calculator.workbook
        self.is_horizontal = is_horizontal
        self.row_count = anchor_columns[0].size
        self._keeps_blocks = keeps_blocks
        self._known_columns: dict[tuple[str, int], list[Area]] = {}
        self._formulas: dict[Area, RowFormula | None] = {}
        for column in anchor_columns:
            self._register_column(column)

    def get_last_row(self, column: Area) -> int:
        return column.get_span(self.is_horizontal)[1]

    def split_columns(self, area: Area, last_row: int) -> tuple[Area, ...]:
        """List the columns that end in `last_row`, one for each that `area` spans."""
        rows = area.with_span(self.is_horizontal, last_row - self.row_count + 1, last_row)
        first, last = area.get_span(not self.is_horizontal)
        return tuple(
            rows.with_span(not self.is_horizontal, index, index) for index in range(first, last + 1)
        )

    def find_formula(self, column: Area) -> RowFormula | None:
        """Return the formula that fills most of `column`, or None for a column of typed values."""
        if column not in self._formulas:
            block = self._find_filled_block(column)
            formula = self._analyze_block(block, column) if block else None
            self._formulas |= dict.fromkeys(formula.columns if formula else [column], formula)
        return self._formulas[column]

    def _register_column(self, column: Area) -> None:
        key = column.sheet, column.get_span(not self.is_horizontal)[0]
        known_columns = self._known_columns.setdefault(key, [])
        if column not in known_columns:
            known_columns.append(column)

    def _get_cell(self, column: Area, row: int) -> Area:
        return column.with_span(self.is_horizontal, row, row).first_cell.area

    def _find_filled_block(self, column: Area) -> Block | None:
        cell_counts: Counter[Hashable] = Counter()
        blocks_by_tree: dict[Hashable, Block] = {}
        for block in self.calculator.graph.find_blocks_in(column):
            # LibreOffice saves a typed TRUE as the formula TRUE().
            if overlap := block.area.intersect(column):
                is_constant = not block.precedents and not block.unsupported_reason
                if not is_constant or overlap == column:
                    cell_counts[block.tree] += overlap.size
                    blocks_by_tree[block.tree] = block
        if 2 * cell_counts.total() < column.size:
            return None
        ((tree, cell_count),) = cell_counts.most_common(1)
        if 2 * cell_count < column.size:
            raise RowFormulaError(
                f"The formulas in {column} are not one formula, filled, so there is none to give "
                "to new rows. Put $ signs on the cells that all of them read, and fill the first."
            )
        return blocks_by_tree[tree]

    def _analyze_block(self, block: Block, column: Area) -> RowFormula:
        is_column_array = not block.is_fill and block.area.size > 1
        if block.tree is None or (is_column_array and min(block.area.shape) > 1):
            reason = block.unsupported_reason or "an array formula over several columns"
            raise RowFormulaError(
                f"{block.area} holds {reason}, which cannot be filled down new rows. Write it as "
                "a formula for one row, and fill that down."
            )
        last_row = self.get_last_row(column)
        columns = self.split_columns(block.area if self._keeps_blocks else column, last_row)
        last_cell = self._get_cell(columns[0], last_row)
        tree = self._expand_names(block.tree, last_cell, frozenset())
        if block.is_fill or is_column_array:
            tree = self._intersect_ranges(tree, block, last_cell)
        else:
            # SUMPRODUCT evaluates its argument as an array formula does.
            tree = syntax_tree.Call("SUMPRODUCT", (tree,))
        last_cells = Area.bounding_box([last_cell, self._get_cell(columns[-1], last_row)])
        references = self._classify_references(tree, last_cells)
        for node in syntax_tree.walk(tree):
            if (
                isinstance(node, syntax_tree.Call)
                and node.name == "OFFSET"
                and any(
                    isinstance(references.get(origin), RowReference)
                    for origin in node.arguments[:1]
                )
            ):
                raise RowFormulaError(
                    f"{last_cell} finds cells by their OFFSET from its own row, which does not "
                    "hold for new rows. Refer to those cells directly."
                )
        return RowFormula(columns, tree, references, block.has_dynamic_references)

    def _expand_names(
        self, tree: Expression, cell: Area, enclosing_names: frozenset[Expression]
    ) -> Expression:
        """Replace each name for a formula or a constant by its definition."""

        def expand_name(node: Expression) -> Expression | None:
            if not isinstance(node, syntax_tree.Name) or node in enclosing_names:
                return None
            definition = resolve_name(self.workbook, node, cell.sheet)
            if definition is None or resolve_static_reference(self.workbook, node, cell):
                return None
            expanded = self._expand_names(definition, cell, enclosing_names | {node})
            return syntax_tree.UnaryOperation("(", expanded)

        return replace_nodes(tree, expand_name)

    def _intersect_ranges(self, node: Expression, block: Block, cell: Area) -> Expression:
        """Make explicit the row that a formula takes from a whole column.

        That is an implicit intersection in a fill, and the matching element in an array formula.
        """
        if resolved := resolve_static_reference(self.workbook, node, cell):
            origin = cell if block.is_fill else block.area.first_cell.area
            area = compute_reference_bounds(*resolved, origin)
            first_row, last_row = area.get_span(self.is_horizontal)
            if block.is_fill and any(self._get_relative_flags(resolved[0], self.is_horizontal)):
                return node
            if last_row - first_row + 1 < self.row_count:
                return node if block.is_fill else create_absolute_reference(area)
            offset = 0 if block.is_fill else first_row - block.area.get_span(self.is_horizontal)[0]
            edge, reference = ReferenceEdge(offset, True), create_absolute_reference(area)
            if self.is_horizontal:
                return reference._replace(left=edge, right=edge)
            return reference._replace(top=edge, bottom=edge)
        children = syntax_tree.get_children(node)
        return syntax_tree.replace_children(
            node,
            [
                self._intersect_ranges(child, block, cell)
                if is_elementwise
                else self._fix_references(child, block)
                for child, is_elementwise in zip(children, _list_elementwise(node), strict=True)
            ],
        )

    def _fix_references(self, tree: Expression, block: Block) -> Expression:
        """Make the references of an array formula absolute, as they do not move with the row."""

        def fix_reference(node: Expression) -> Expression | None:
            origin = block.area.first_cell.area
            resolved = resolve_static_reference(self.workbook, node, origin)
            if resolved is None:
                return None
            return create_absolute_reference(compute_reference_bounds(*resolved, origin))

        return tree if block.is_fill else replace_nodes(tree, fix_reference)

    @staticmethod
    def _get_relative_flags(
        reference: syntax_tree.Reference, is_horizontal: bool
    ) -> tuple[bool, bool]:
        if is_horizontal:
            return reference.left.is_relative, reference.right.is_relative
        return reference.top.is_relative, reference.bottom.is_relative

    def _classify_references(
        self, tree: Expression, last_cells: Area
    ) -> dict[Expression, ClassifiedReference]:
        """Classify by what `tree` reads from `last_cells`, its cells in the last data row."""
        cell = last_cells.first_cell.area
        resolved_nodes = {
            node: (resolved, compute_reference_bounds(*resolved, cell))
            for node in syntax_tree.walk(tree)
            if (resolved := resolve_static_reference(self.workbook, node, cell))
        }
        references: dict[Expression, ClassifiedReference] = {}
        # The latest row that is read in a column is its current row, so it must come first.
        for node, ((reference, sheet), area) in sorted(
            resolved_nodes.items(), key=lambda item: -self.get_last_row(item[1][1])
        ):
            bounds = compute_reference_bounds(reference, sheet, last_cells)
            moves_across = self._get_relative_flags(reference, True)
            if self.is_horizontal:
                moves_across = False, False
            is_start_relative, is_end_relative = self._get_relative_flags(
                reference, self.is_horizontal
            )
            if not (is_start_relative or is_end_relative):
                references[node] = FixedReference(area, bounds, moves_across)
                continue
            first_row, last_row = area.get_span(self.is_horizontal)
            current_row = self._find_current_row(area, cell)
            if not is_end_relative or current_row < last_row:
                raise RowFormulaError(
                    f"{cell} reads {area.address}, which reaches later rows, so it cannot be "
                    "filled down new rows. If that range is the same for all rows, give it $ "
                    "signs. A series must run from its oldest row to its newest."
                )
            columns = self.split_columns(bounds, current_row)
            for column in columns:
                self._register_column(column)
            references[node] = RowReference(
                columns,
                width=area.shape[not self.is_horizontal],
                min_lag=current_row - last_row,
                max_lag=current_row - first_row + (not is_start_relative),
                is_cumulative=not is_start_relative,
                moves_across=moves_across,
            )
        return references

    def _find_current_row(self, area: Area, cell: Area) -> int:
        """Find the row of `area`'s column that is the last data row, as the row of `cell` is.

        A shifted reference is a lag if its column continues to the row of `cell`. Otherwise the
        column only lies higher or lower on the sheet.
        """
        read_row = self.get_last_row(area)
        index = area.get_span(not self.is_horizontal)[0]
        for column in self._known_columns.get((area.sheet, index), ()):
            if abs(self.get_last_row(column) - read_row) < self.row_count:
                return self.get_last_row(column)
        formula_row = self.get_last_row(cell)
        if area.sheet != cell.sheet or abs(formula_row - read_row) >= self.row_count:
            return max(read_row, self.row_count)
        # A lag leaves the column's last row unread, and a lead its first.
        unread_row = formula_row - (self.row_count - 1) * (read_row > formula_row)
        kind = self.workbook.read(self._get_cell(area, unread_row)).dense_kinds.item()
        return formula_row if kind == Kind.NUMBER else max(read_row, self.row_count)


def _list_elementwise(node: Expression) -> list[bool]:
    """Tell for each child of `node` whether a whole column there is taken row by row."""
    child_count = len(syntax_tree.get_children(node))
    if not isinstance(node, syntax_tree.Call):
        return [True] * child_count
    function = find_function(node.name)
    parameters = (function and function.match_parameters(child_count)) or ()
    flags = [parameter.evaluation_mode in _ELEMENTWISE_MODES for parameter in parameters]
    if node.name == "MMULT":
        # Each row of the product depends on one row of the first factor.
        flags = [True]
    return [*flags, *[False] * child_count][:child_count]
