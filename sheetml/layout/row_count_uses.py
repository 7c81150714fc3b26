"""Classify how a formula uses each of its numbers, as evidence of whether one is a row count."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from sheetml.engine.references import compute_reference_bounds
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Formula, Workbook
from sheetml.layout.static_references import resolve_static_reference

# Dividing the result of one of these by the row count gives a mean or a standard error.
_TOTAL_PREFIXES = ("SUM", "COUNT", "DEVSQ", "SUBTOTAL", "STDEV", "VAR", "MMULT")
_STATISTIC_PREFIXES = (*_TOTAL_PREFIXES, "AVERAGE", "RSQ", "CORREL", "PEARSON", "STEYX")
_DISTRIBUTION_PREFIXES = ("T.", "TINV", "TDIST", "F.", "FINV", "FDIST", "CHI", "CONFIDENCE")
# How many cells and names are traced from a formula to the aggregate that it reads.
_MAX_DEPTH = 6
_OFFSET_HEIGHT_INDEX, _OFFSET_WIDTH_INDEX = 3, 4


class CountUse(Enum):
    """The role of a number. The first three expect a row count, and the others may have one."""

    DIVIDES_TOTAL = auto()
    # The first term of (20-2), a factor of a log-likelihood, or the logarithm in BIC.
    SAMPLE_SIZE = auto()
    RANGE_LENGTH = auto()
    SCALES_STATISTIC = auto()
    DIVIDES_ROW = auto()
    MULTIPLIES_LOGARITHM = auto()
    DEGREES_OF_FREEDOM = auto()
    OTHER = auto()


class CountOperand(NamedTuple):
    """A node and its use. `ranges` are the aggregated data ranges that it is combined with."""

    node: Expression
    use: CountUse
    ranges: Sequence[Area] = ()


class _ProductOperand(NamedTuple):
    node: Expression
    is_divisor: bool


class CountUseClassifier:
    """Classifies operands by their relation to `data_areas`.

    In its methods, `root` is the syntax tree of the whole formula, which fills `formula_area`.
    """

    def __init__(self, workbook: Workbook, data_areas: Sequence[Area], is_horizontal: bool) -> None:
        self._workbook, self._data_areas, self._is_horizontal = workbook, data_areas, is_horizontal
        self._aggregated_ranges_by_cell: dict[tuple[Area, bool], list[Area]] = {}

    def find_operands(self, formula: Formula) -> list[CountOperand]:
        """Return the constants, references and names of `formula` from left to right.

        Their nodes are relative to its first cell.
        """
        root = _try_parse(formula)
        if root is None:
            return []
        return list(self._visit(CountOperand(root, CountUse.OTHER), root, formula.area))

    def resolve_area(self, node: Expression | None, formula_area: Area) -> Area | None:
        """Return the area of a reference, name or table column, from the formula's first cell."""
        first_cell = formula_area.first_cell.area
        resolved = resolve_static_reference(self._workbook, node, first_cell)
        return resolved and compute_reference_bounds(*resolved, first_cell)

    def _visit(
        self, operand: CountOperand, root: Expression, formula_area: Area
    ) -> Iterator[CountOperand]:
        """Yield the leaves under `operand.node`, propagating each node's use to its children."""
        node = operand.node
        if isinstance(node, syntax_tree.Constant | syntax_tree.Reference | syntax_tree.Name):
            yield operand
        elif _is_chain_of(node, "*/"):
            factors = list(_flatten_product(node, is_divisor=False))
            for factor in factors:
                cofactors = [item for item in factors if item.node is not factor.node]
                child = self._classify_factor(factor, cofactors, root, formula_area)
                if child.use == CountUse.OTHER:
                    child = operand._replace(node=factor.node)
                yield from self._visit(child, root, formula_area)
        else:
            for index, child_node in enumerate(syntax_tree.get_children(node)):
                if _inherits_use(node, index):
                    child = operand._replace(node=child_node)
                elif isinstance(node, syntax_tree.Call):
                    child = self._classify_argument(child_node, node, index, root, formula_area)
                else:
                    child = CountOperand(child_node, CountUse.OTHER)
                yield from self._visit(child, root, formula_area)

    def _classify_factor(
        self,
        factor: _ProductOperand,
        cofactors: list[_ProductOperand],
        root: Expression,
        formula_area: Area,
    ) -> CountOperand:
        """Classify `factor` by `cofactors`, which are the other factors of its product."""
        node, is_divisor = factor
        numerators = [cofactor.node for cofactor in cofactors if not cofactor.is_divisor]
        totaled_ranges = [
            area
            for numerator in numerators
            for area in self._find_aggregated_ranges(numerator, formula_area, only_totals=True)
        ]
        if is_divisor and totaled_ranges:
            return CountOperand(node, CountUse.DIVIDES_TOTAL, totaled_ranges)
        if self._is_row_formula(formula_area):
            use = CountUse.DIVIDES_ROW if is_divisor else CountUse.OTHER
        elif not is_divisor and any(_calls_function(numerator, "LN") for numerator in numerators):
            is_likelihood = _calls_function(root, "PI") or self._uses_statistic(root, formula_area)
            use = CountUse.SAMPLE_SIZE if is_likelihood else CountUse.MULTIPLIES_LOGARITHM
        elif any(self._uses_statistic(cofactor.node, formula_area) for cofactor in cofactors):
            use = CountUse.SAMPLE_SIZE if _is_chain_of(node, "-") else CountUse.SCALES_STATISTIC
        else:
            use = CountUse.OTHER
        return CountOperand(node, use)

    def _classify_argument(
        self,
        node: Expression,
        call: syntax_tree.Call,
        index: int,
        root: Expression,
        formula_area: Area,
    ) -> CountOperand:
        """Classify `node`, which is the argument at `index` of `call`."""
        name = call.name
        if name == "SEQUENCE" and self._intersects_data(formula_area):
            is_length = index == (1 if self._is_horizontal else 0)
            return CountOperand(node, CountUse.RANGE_LENGTH if is_length else CountUse.OTHER)
        if name == "LN" and self._uses_statistic(root, formula_area):
            is_per_row = self._is_row_formula(formula_area)
            return CountOperand(node, CountUse.OTHER if is_per_row else CountUse.SAMPLE_SIZE)
        if (name.startswith(_DISTRIBUTION_PREFIXES) and index > 0) or name == "SEQUENCE":
            return CountOperand(node, CountUse.DEGREES_OF_FREEDOM)
        area = self.resolve_area(call.arguments[0], formula_area)
        length_index = _OFFSET_WIDTH_INDEX if self._is_horizontal else _OFFSET_HEIGHT_INDEX
        is_offset_length = name == "OFFSET" and index == length_index
        if area and is_offset_length and (self._intersects_data(area) or self._is_header(area)):
            return CountOperand(node, CountUse.RANGE_LENGTH)
        is_position = name in ("INDEX", "LARGE", "SMALL") and index == 1
        if area and is_position and (data_area := self._clip_to_data(area)):
            return CountOperand(node, CountUse.RANGE_LENGTH, [data_area])
        return CountOperand(node, CountUse.OTHER)

    def _intersects_data(self, area: Area) -> bool:
        return any(map(area.intersect, self._data_areas))

    def _is_header(self, area: Area) -> bool:
        next_row = area.get_span(self._is_horizontal)[1] + 1
        return self._intersects_data(area.with_span(self._is_horizontal, next_row, next_row))

    def _is_row_formula(self, formula_area: Area) -> bool:
        return formula_area.shape[self._is_horizontal] > 1 and self._intersects_data(formula_area)

    def _clip_to_data(self, area: Area) -> Area | None:
        """Return the part of `area` in the data, if it grows with them.

        It does if it covers most rows, and omits at most the last one.
        """
        is_horizontal = self._is_horizontal
        for data_area in self._data_areas:
            if overlap := data_area.intersect(area):
                covers_most_rows = 2 * overlap.shape[is_horizontal] > data_area.shape[is_horizontal]
                _, last_data_row = data_area.get_span(is_horizontal)
                _, last_covered_row = overlap.get_span(is_horizontal)
                if covers_most_rows and last_data_row - last_covered_row <= 1:
                    return overlap
        return None

    def _uses_statistic(self, node: Expression, formula_area: Area) -> bool:
        return bool(self._find_aggregated_ranges(node, formula_area, only_totals=False))

    def _find_aggregated_ranges(
        self, node: Expression, formula_area: Area, only_totals: bool, depth: int = 0
    ) -> list[Area]:
        """Return the data ranges that `node` aggregates, also through the cells that it reads.

        With `only_totals`, a mean does not count, nor does a total inside a quotient or a function.
        """
        prefixes = _TOTAL_PREFIXES if only_totals else _STATISTIC_PREFIXES
        if isinstance(node, syntax_tree.Call) and node.name.startswith(prefixes):
            areas = (self.resolve_area(item, formula_area) for item in syntax_tree.walk(node))
            if data_ranges := list(filter(None, map(self._clip_to_data, filter(None, areas)))):
                return data_ranges
        area = self.resolve_area(node, formula_area)
        if area and area.size == 1 and depth < _MAX_DEPTH:
            return self._find_cell_aggregated_ranges(area, only_totals, depth)
        is_quotient = isinstance(node, syntax_tree.OperatorChain) and "/" in node.operators
        is_transformed = isinstance(node, syntax_tree.Call) and node.name != "ABS"
        if only_totals and (is_quotient or is_transformed):
            return []
        return [
            data_range
            for child in syntax_tree.get_children(node)
            for data_range in self._find_aggregated_ranges(child, formula_area, only_totals, depth)
        ]

    def _find_cell_aggregated_ranges(self, area: Area, only_totals: bool, depth: int) -> list[Area]:
        """Apply `_find_aggregated_ranges` to the formula in the cell `area`, with memoization."""
        cache, key = self._aggregated_ranges_by_cell, (area, only_totals)
        if key not in cache:
            # The empty entry terminates a circular reference.
            cache[key] = []
            formula = self._workbook.sheets[area.sheet].find_formula(area.first_cell)
            if formula and (root := _try_parse(formula)) is not None:
                data_ranges = self._find_aggregated_ranges(root, area, only_totals, depth + 1)
                cache[key] = list(dict.fromkeys(data_ranges))
        return cache[key]


def _try_parse(formula: Formula) -> Expression | None:
    """Parse `formula`. An invalid one gives None, and is reported when it is calculated."""
    try:
        return parse_formula(formula.text, formula.origin.row, formula.origin.column)
    except FormulaSyntaxError:
        return None


def _is_chain_of(node: Expression, operators: str) -> bool:
    """Return whether `node` is an operator chain that starts with one of `operators`."""
    return isinstance(node, syntax_tree.OperatorChain) and node.operators[0] in operators


def _inherits_use(parent: Expression, child_index: int) -> bool:
    """Return whether a child has the use of `parent`: under a sign or SQRT, or as a first term."""
    if isinstance(parent, syntax_tree.Call):
        return parent.name == "SQRT"
    if isinstance(parent, syntax_tree.UnaryOperation):
        return parent.operator != "%"
    return _is_chain_of(parent, "+-") and child_index == 0


def _flatten_product(node: Expression, is_divisor: bool) -> Iterator[_ProductOperand]:
    """Yield the factors of a product, through any parentheses and signs."""
    if isinstance(node, syntax_tree.UnaryOperation) and node.operator in "(-+":
        yield from _flatten_product(node.operand, is_divisor)
    elif isinstance(node, syntax_tree.OperatorChain) and node.operators[0] in "*/":
        for operator, operand in zip(("*", *node.operators), node.operands, strict=True):
            yield from _flatten_product(operand, is_divisor != (operator == "/"))
    else:
        yield _ProductOperand(node, is_divisor)


def _calls_function(root: Expression, name: str) -> bool:
    return any(
        isinstance(node, syntax_tree.Call) and node.name == name for node in syntax_tree.walk(root)
    )
