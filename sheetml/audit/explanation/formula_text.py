"""Format a formula with labels. A label that does not identify its cells gets their address."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sheetml.audit.cell_references import (
    POSITIONAL_MODES,
    REFERENCE_OPERATORS,
    clip_to_used_range,
    get_anchor_area,
    get_anchor_cell,
    get_last_cell,
    get_referenced_area,
    has_relative_start,
    iter_nodes,
    iter_references,
    list_argument_modes,
    resolve_reference,
)
from sheetml.audit.explanation.formula_labeler import (
    RANGE_LABEL_SEPARATOR,
    FormulaLabeler,
    TableVector,
)
from sheetml.engine import Block
from sheetml.formula import syntax_tree
from sheetml.formula.printer import NodeFormatter, format_formula, format_literal
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import find_function
from sheetml.grid import Area, Cell

_MAX_LITERAL_LENGTH = 60
_RESERVED_CHARACTERS = re.compile(r"""[-+*/^&=<>,%()\[\]{}"!]|^['#$]""")
_RESERVED_WORDS = re.compile(r"[\d.]+(?:[Ee]\d+)?|TRUE|FALSE|[A-Z]{1,3}\d+|[A-Z\d]+:[A-Z\d]+")
_PARENTHESES = re.compile(r"(?<=[^(])\([^()]*\)")


class _ReferenceLabel(NamedTuple):
    """The label of a reference, whose `text` is empty if it has none.

    `record_offset` counts records from the formula's own, and is negative for a lag. It is None
    unless the reference is to the formula's own table.
    """

    text: str
    is_ambiguous: bool = False
    record_offset: int | None = None

    def format_text(self) -> str:
        suffix = f"[{self.record_offset:+}]" if self.record_offset else ""
        return _quote_label(self.text) + suffix


class _TextCandidate(NamedTuple):
    """An area that a text could denote. It is None for a name that is not a reference."""

    area: Area | None
    has_priority: bool


def format_with_labels(labeler: FormulaLabeler, block: Block, cell: Cell) -> str:
    """Format the formula of `cell`, a cell of `block`, with labels in place of its references."""
    if block.tree is None:
        return block.formula.text or block.unsupported_reason
    anchor = get_anchor_cell(block, cell)
    format_reference = create_reference_formatter(labeler, block, anchor)
    return format_formula(block.tree, anchor.row, anchor.column, format_reference)


def create_reference_formatter(
    labeler: FormulaLabeler, block: Block, anchor: Cell
) -> NodeFormatter:
    """Create a function that formats a reference of `block`, relative to `anchor`.

    It gives a literal for an unlabeled constant, and otherwise the label, followed by the address
    if the label alone is ambiguous. It returns None where the plain address must be printed.
    """
    workbook = labeler.workbook
    labels = {
        reference: _find_label(labeler, reference, block, anchor)
        for reference in dict.fromkeys(iter_references(workbook, block))
    }
    positional_references = {
        resolve_reference(workbook, node, block.area) for node in _find_positional_operands(block)
    }
    literals = {}
    for reference, label in labels.items():
        if reference in positional_references:
            continue
        if text := _format_constant(labeler, reference, label, block):
            literals[reference] = text
    printed_labels = {
        reference: label for reference, label in labels.items() if reference not in literals
    }
    candidates_by_text = _collect_candidates(labeler, block, anchor, printed_labels)

    def format_reference(node: Expression) -> str | None:
        if not isinstance(node, syntax_tree.Reference):
            return None
        reference = resolve_reference(workbook, node, anchor.area)
        if reference is None:
            return None
        if reference in literals:
            return literals[reference]
        label = labels[reference]
        if not label.text:
            return None
        candidates = candidates_by_text[label.format_text()]
        denoted_areas = {area for area, has_priority in candidates if has_priority}
        denoted_areas = denoted_areas or {area for area, _ in candidates}
        is_unique = denoted_areas == {get_referenced_area(reference, anchor.area)}
        if is_unique and not label.is_ambiguous:
            return label.format_text()
        sheet, separator, address = format_formula(node, anchor.row, anchor.column).rpartition("!")
        return f"{_quote_label(label.text)}[{sheet}{separator}{address.replace('$', '')}]"

    return format_reference


def _collect_candidates(
    labeler: FormulaLabeler,
    block: Block,
    anchor: Cell,
    labels: dict[syntax_tree.Reference, _ReferenceLabel],
) -> defaultdict[str, set[_TextCandidate]]:
    """Map each text in the labeled formula to the areas that it could denote."""
    candidates: defaultdict[str, set[_TextCandidate]] = defaultdict(set)
    candidates[_quote_label(labeler.get_label(anchor))].add(_TextCandidate(anchor.area, True))
    for reference, label in labels.items():
        # A column of the formula's table keeps its header if a coefficient has the same label.
        has_priority = label.record_offset is not None and not label.is_ambiguous
        area = get_referenced_area(reference, anchor.area)
        candidates[label.format_text()].add(_TextCandidate(area, has_priority))
    # Defined names and the variables of LET keep their own text, so no label may equal it.
    for node in iter_nodes(block):
        if isinstance(node, syntax_tree.Name):
            target = resolve_reference(labeler.workbook, node, anchor.area)
            target_area = get_referenced_area(target, anchor.area) if target else None
            candidates[node.name].add(_TextCandidate(target_area, True))
    return candidates


def _find_positional_operands(block: Block) -> Iterator[Expression]:
    """Yield the operands whose location is used and not their value, as in ROW(A1)."""
    for node in iter_nodes(block):
        if isinstance(node, syntax_tree.OperatorChain) and node.operators[0] in REFERENCE_OPERATORS:
            yield from node.operands
        elif isinstance(node, syntax_tree.Call):
            if node.name == "OFFSET":
                yield from node.arguments[:1]
            for argument, mode in list_argument_modes(node):
                if mode in POSITIONAL_MODES:
                    yield argument


def _is_range(reference: syntax_tree.Reference, area: Area) -> bool:
    """Return whether `reference` is a range, even one such as `$A$1:A1` whose `area` is a cell."""
    return area.size > 1 or (reference.top, reference.left) != (reference.bottom, reference.right)


def _format_constant(
    labeler: FormulaLabeler, reference: syntax_tree.Reference, label: _ReferenceLabel, block: Block
) -> str:
    """Format a referenced constant that has no unique label as a literal. Otherwise return ""."""
    area = get_referenced_area(reference, get_anchor_area(block))
    cell = area.first_cell
    if _is_range(reference, area) or (label.text and not label.is_ambiguous):
        return ""
    if labeler.is_variable(cell) or labeler.calculator.graph.find_blocks_in(area):
        return ""
    value = labeler.workbook.read(area).item()
    # A number in a table is clearer as its header and address than as a bare value.
    if labeler.is_excluded(cell) or (label.text and not isinstance(value, str)):
        return ""
    text = format_literal(value)
    if len(text) > _MAX_LITERAL_LENGTH:
        return ""
    return f"({text})" if text.startswith("-") else text


def _find_label(
    labeler: FormulaLabeler, reference: syntax_tree.Reference, block: Block, anchor: Cell
) -> _ReferenceLabel:
    """Find the label of `reference`. It is ambiguous if it is the defined name of other cells."""
    area = get_referenced_area(reference, anchor.area)
    if _is_range(reference, area):
        label = _find_range_label(labeler, reference, anchor)
    else:
        label = _find_cell_label(labeler, reference, block, anchor)
    if not label.text or label.is_ambiguous:
        return label
    # Excel ignores case in names, but a reader distinguishes `Intercept` from `intercept`.
    defined_name = labeler.workbook.find_name(label.text, anchor.sheet)
    if not defined_name or defined_name.name != label.text:
        return label
    target = resolve_reference(labeler.workbook, syntax_tree.Name(None, label.text), anchor.area)
    is_same_area = target and get_referenced_area(target, anchor.area).intersect(area)
    return label._replace(is_ambiguous=not is_same_area)


def _find_cell_label(
    labeler: FormulaLabeler, reference: syntax_tree.Reference, block: Block, anchor: Cell
) -> _ReferenceLabel:
    cell = get_referenced_area(reference, anchor.area).first_cell
    vector, header = labeler.find_vector(cell), labeler.get_header(cell)
    if vector and header:
        is_relative = has_relative_start(reference, vector.is_horizontal)
        varies_by_record = is_relative and block.area.shape[vector.is_horizontal] > 1
        if varies_by_record or not labeler.is_variable(cell):
            offset = _find_record_offset(labeler, vector, cell, anchor) if is_relative else None
            is_ambiguous = offset is None or labeler.has_duplicate_header(cell.area, anchor)
            return _ReferenceLabel(header, is_ambiguous, offset)
    is_ambiguous = labeler.has_shared_label(cell) or labeler.has_duplicate_label(cell, anchor)
    return _ReferenceLabel(labeler.get_label(cell), is_ambiguous)


def _find_range_label(
    labeler: FormulaLabeler, reference: syntax_tree.Reference, anchor: Cell
) -> _ReferenceLabel:
    """Find a range's label. It is unambiguous for full columns, or the formula's own record."""
    area = clip_to_used_range(labeler.workbook, get_referenced_area(reference, anchor.area))
    text = labeler.get_range_label(area)
    if not text:
        return _ReferenceLabel("")
    first_cell, last_cell = area.first_cell, get_last_cell(area)
    has_two_labels = RANGE_LABEL_SEPARATOR in text
    vector = labeler.find_intersecting_vector(area)
    is_horizontal = vector.is_horizontal if vector else area.shape[0] == 1
    offset = None
    if area.shape[is_horizontal] == 1 and vector and labeler.get_header(first_cell):
        # Several fields of one record.
        if has_relative_start(reference, is_horizontal):
            offset = _find_record_offset(labeler, vector, first_cell, anchor)
        is_complete = has_two_labels or labeler.is_complete_range(area, not is_horizontal)
        is_ambiguous = offset != 0 or not is_complete
    elif min(area.shape) == 1 and has_two_labels:
        # A list of separately labeled cells.
        is_ambiguous = labeler.has_shared_label(first_cell) or labeler.has_shared_label(last_cell)
    elif vector and vector.area.get_span(is_horizontal) != _clip_to_vector(area, vector):
        is_ambiguous = True
    else:
        is_ambiguous = not labeler.is_complete_range(area, is_horizontal)
    has_duplicate = any(labeler.has_duplicate_header(end, anchor) for end in (area, last_cell.area))
    return _ReferenceLabel(text, is_ambiguous or has_duplicate, offset)


def _clip_to_vector(area: Area, vector: TableVector) -> tuple[int, int]:
    """Return the positions of the first and last record of `vector` that `area` covers."""
    first, last = area.get_span(vector.is_horizontal)
    vector_first, vector_last = vector.area.get_span(vector.is_horizontal)
    return max(first, vector_first), min(last, vector_last)


def _find_record_offset(
    labeler: FormulaLabeler, vector: TableVector, cell: Cell, anchor: Cell
) -> int | None:
    """Count the records from `anchor` to `cell`. Return None unless both are in one table."""
    anchor_vector, is_horizontal = labeler.find_vector(anchor), vector.is_horizontal
    if anchor_vector is None or anchor_vector.is_horizontal != is_horizontal:
        return None
    offset = cell.column - anchor.column if is_horizontal else cell.row - anchor.row
    first, last = _clip_to_vector(anchor_vector.area, vector)
    return offset if offset == 0 or (cell.sheet == anchor.sheet and first <= last) else None


def _quote_label(label: str) -> str:
    """Quote a `label` that would parse as an expression, a literal, an address or a call."""
    outer_text, substitution_count = label, 1
    while substitution_count:
        outer_text, substitution_count = _PARENTHESES.subn("", outer_text)
    function_name, parenthesis, _ = label.partition("(")
    is_call = parenthesis and function_name.isupper() and find_function(function_name)
    if is_call or _RESERVED_CHARACTERS.search(outer_text) or _RESERVED_WORDS.fullmatch(label):
        return "'" + label.replace("'", "''") + "'"
    return label
