"""References to other workbooks. They read cached values, as Excel does if the source is closed."""

from collections.abc import Sequence

from sheetml.engine.references import resolve_name, resolve_reference, resolve_sheet_names
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import FormulaSyntaxError, syntax_tree
from sheetml.functions import ExcelFunction, FormulaValue, Range, RangeUnion, UnsupportedError
from sheetml.functions.parameters import ReferenceArgument
from sheetml.functions.results import make_scalar
from sheetml.grid import Area, Workbook


class _CacheSource(WorkbookStore):
    """The cached cells of one link. They never change, so they are no block's precedents."""


def resolve_external(
    workbook: Workbook, reference: syntax_tree.ExternalReference, area: Area
) -> FormulaValue:
    """Resolve `reference`, in the formulas of `area`, to the cached cells of its link."""
    link = workbook.find_link(reference.workbook)
    target: syntax_tree.Expression | None = reference.target
    if link and isinstance(target, syntax_tree.Name):
        try:
            target = resolve_name(link.cache, target, "")
        except FormulaSyntaxError:
            target = None
        if isinstance(target, syntax_tree.Constant):
            return make_scalar(target.value)
    if link and isinstance(target, syntax_tree.Reference) and target.sheet:
        sheets = resolve_sheet_names(link.cache, target.sheet, "")
        # A cache omits blank cells, but one without any cell was not saved.
        if any(link.cache.sheets[sheet].cells.columns for sheet in sheets):
            return resolve_reference(_CacheSource(link.cache), target, area)
    raise UnsupportedError(f"a link to another workbook, {reference.text}, with no cached value")


def check_closed_references(
    name: str, function: ExcelFunction, arguments: Sequence[object]
) -> None:
    """Reject a linked range where Excel's result depends on whether its workbook is open."""
    parameters = function.match_parameters(len(arguments)) or ()
    for parameter, argument in zip(parameters, arguments, strict=False):
        cells = argument[0] if isinstance(argument, RangeUnion) else argument
        is_linked = isinstance(cells, Range) and isinstance(cells.source, _CacheSource)
        needs_reference = isinstance(parameter, ReferenceArgument) and name not in ("ROW", "COLUMN")
        if is_linked and (needs_reference or name == "SHEET"):
            raise UnsupportedError(
                f"{name} on another workbook, which is an error in Excel unless that one is open"
            )
