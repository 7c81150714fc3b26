"""Generate docs/functions.md and sheetml/functions/index.txt from the function declarations.

Run it as `python -m docs.functions`. A function is listed as differentiable if tracing a sample
call gives a nonzero Jacobian.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from sheetml.autodiff import Evaluation, Trace, Tracer, create_inputs
from sheetml.engine import Overlay
from sheetml.engine.evaluator import evaluate_array
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import parse_formula
from sheetml.functions import ExcelFunction, UnsupportedError, load_all_functions
from sheetml.functions.closures import LambdaArgument
from sheetml.functions.parameters import Date, EvaluationMode, Parameter
from sheetml.functions.registry import INDEX_PATH
from sheetml.grid import Area, Kind, Sheet, Values, Workbook

PAGE_PATH = Path(__file__).with_suffix(".md")
_PAGE_HEADER = """# Functions

sheetml calculates these {count} functions, listed by Excel's categories. Their arguments are
Excel's, and [Differences from Excel](differences.md) lists where their results are not.

**Differentiable** marks those that have exact derivatives with respect to their continuous
arguments, such as a rate or an x. The others return text, a logical value or a piecewise constant
number. A model that uses them can still be fitted, by [derivative-free search](solving.md).

`python -m docs.functions` generates this page from the functions' declarations.
"""

# Keyed by the top-level modules and packages of `sheetml.functions.library`.
_CATEGORY_BY_MODULE = {
    "database": "Database",
    "dates": "Date and time",
    "engineering": "Engineering",
    "financial": "Financial",
    "lambdas": "Logical",
    "logical": "Logical",
    "lookup": "Lookup and reference",
    "mathematical": "Math and trigonometry",
    "statistical": "Statistical",
    "text": "Text",
    "type_information": "Information",
    "volatile": "Math and trigonometry",
    "workbook_information": "Information",
    "workdays": "Date and time",
}
# Functions that are declared beside code that they share, outside their category's module.
_CATEGORY_OVERRIDES = {
    "Date and time": "NOW TODAY",
    "Information": "ISOMITTED",
    "Lookup and reference": "CHOOSE FORMULATEXT TRANSPOSE",
    "Math and trigonometry": "ARABIC BASE DECIMAL ROMAN SEQUENCE",
    "Statistical": "AVERAGE AVERAGEA AVERAGEIF AVERAGEIFS COUNT COUNTA COUNTBLANK COUNTIF COUNTIFS "
    "GAMMA GAMMALN MAX MAXA MAXIFS MIN MINA MINIFS PERMUT PERMUTATIONA",
    "Web": "ENCODEURL",
}

# The inputs of the sample calls. The columns are scalars, cash flows, dates and probabilities.
_PROBE_VALUES = [
    [0.3, -9, 40_000, 0.1],
    [1.0, 3.1, 40_100, 0.2],
    [2.0, 5.3, 40_300, 0.3],
    [7.3, 6.7, 41_000, 0.4],
]
_PROBE_AREA = Area("S", 1, 1, 4, 4)
_FORMULA_CELL = Area("S", 9, 9, 9, 9)
_SCALAR_ARGUMENTS = ("A1", "A2", "A3", "A4", "D1")
_DATE_ARGUMENTS = ("C1", "C2", "C3", "C4")
_RANGE_ARGUMENTS = ("A1:A4", "A1:A4", "B1:B4", "C1:C4", "D1:D4", "A1:B2", "A2")
# For functions that random sampling is unlikely to call with valid arguments.
_EXPLICIT_ARGUMENTS = {
    "LET": "x,A1,x",
    "LAMBDA": "x,x)(A1",
    "MAP": "A1:A4,LAMBDA(x,x)",
    "REDUCE": "0,A1:A4,_xleta.SUM",
    "SCAN": "0,A1:A4,_xleta.SUM",
    "GROUPBY": "{1;1},A1:A2,_xleta.SUM",
    "PIVOTBY": "{1;1},{1;1},A1:A2,_xleta.SUM",
    "INDIRECT": '"A1"',
    "OFFSET": "A1,1,0",
    "CELL": '"contents",A1',
    "CONVERT": 'A1,"m","ft"',
    "MAKEARRAY": "1,1,LAMBDA(r,c,A1)",
    "SEQUENCE": "1,1,A1",
    "RATE": "4,A4,-20",
    "ODDFPRICE": "C2,EDATE(C3,24),C1,C3,D1,D2,100,1",
    "ODDFYIELD": "C2,EDATE(C3,24),C1,C3,D1,99,100,1",
}
_MAX_SAMPLED_CALLS = 600
_MAX_VALID_CALLS = 8


def _get_candidate_arguments(parameter: Parameter) -> tuple[str, ...]:
    if isinstance(parameter, LambdaArgument):
        return ("LAMBDA(x,SUM(x))", "LAMBDA(x,y,x*A1)")
    if isinstance(parameter, Date):
        return _DATE_ARGUMENTS
    is_scalar = parameter.evaluation_mode in (EvaluationMode.VALUE, EvaluationMode.LAZY)
    return _SCALAR_ARGUMENTS if is_scalar else _RANGE_ARGUMENTS


def _generate_sample_calls(function: ExcelFunction) -> Iterator[str]:
    """Yield distinct formulas that call `function`. Many of them evaluate to an error."""
    name = function.names[0]
    if name in _EXPLICIT_ARGUMENTS:
        yield f"{name}({_EXPLICIT_ARGUMENTS[name]})"
    elif _get_module_name(function) == "database":
        yield from (f"{name}(A1:A4,1,{criteria})" for criteria in ("A1:A2", "A1:A4"))
    else:
        rng = Random(name)
        candidates = [
            _get_candidate_arguments(parameter)
            for parameter in function.parameters
            if not parameter.is_optional
        ]
        samples = (",".join(map(rng.choice, candidates)) for _ in range(_MAX_SAMPLED_CALLS))
        yield from (f"{name}({arguments})" for arguments in dict.fromkeys(samples))


def _has_nonzero_jacobian(call: str) -> bool | None:
    """Trace `call` with respect to the probe cells. Return None if its result is an error."""
    store = WorkbookStore(Workbook({"S": Sheet("S")}))
    x = np.ravel(_PROBE_VALUES)
    store.write(_PROBE_AREA, Values(x.reshape(_PROBE_AREA.shape)))
    formula = parse_formula(call, _FORMULA_CELL.top, _FORMULA_CELL.left)
    with Trace(), np.errstate(all="ignore"):
        traced_inputs = create_inputs(x)
        overlay = Overlay(store, rounds_as_excel=False)
        overlay.write(_PROBE_AREA, Values(traced_inputs.reshape(_PROBE_AREA.shape)))
        try:
            untraced = evaluate_array(store, formula, _FORMULA_CELL, fit_to_area=False)
            if (untraced.dense_kinds >= Kind.ERROR).all():
                return None
            output = evaluate_array(overlay, formula, _FORMULA_CELL, fit_to_area=False).numbers
        except UnsupportedError:
            return None
        if not isinstance(output, Tracer):
            return False
        jacobian = Evaluation(traced_inputs.node, x).compute_jacobian(output.node)
        return bool(np.nansum(abs(jacobian)))


def is_differentiable(function: ExcelFunction) -> bool:
    results = map(_has_nonzero_jacobian, _generate_sample_calls(function))
    valid_results = (result for result in results if result is not None)
    return any(islice(valid_results, _MAX_VALID_CALLS))


def _get_module_name(function: ExcelFunction) -> str:
    """Return the name of the declaring module, relative to `sheetml.functions.library`."""
    return function.body.__module__.partition(".library.")[2]


def _get_category(function: ExcelFunction) -> str:
    for category, names in _CATEGORY_OVERRIDES.items():
        if function.names[0] in names.split():
            return category
    return _CATEGORY_BY_MODULE[_get_module_name(function).partition(".")[0]]


def _group_functions(get_key: Callable[[ExcelFunction], str]) -> dict[str, list[ExcelFunction]]:
    groups: dict[str, list[ExcelFunction]] = {}
    for function in dict.fromkeys(load_all_functions().values()):
        groups.setdefault(get_key(function), []).append(function)
    return dict(sorted(groups.items()))


def _get_public_names(names: Iterable[str]) -> list[str]:
    # Names with a leading underscore occur only in saved files.
    return [name for name in names if not name.startswith("_")]


def _get_description(function: ExcelFunction) -> str:
    """Return the first line of the body's docstring, without its leading "Return"."""
    summary = (function.body.__doc__ or "").partition("\n")[0].removeprefix("Return ")
    return summary[:1].upper() + summary[1:]


def render_index() -> str:
    """Return a line for each library module: its name, then the functions that it declares."""
    return "".join(
        f"{module_name} {' '.join(name for function in functions for name in function.names)}\n"
        for module_name, functions in _group_functions(_get_module_name).items()
    )


def render_page() -> str:
    lines = [_PAGE_HEADER.format(count=len(_get_public_names(load_all_functions())))]
    for category, functions in _group_functions(_get_category).items():
        lines += [
            f"## {category}\n",
            "| Function | Differentiable | Result |",
            "|---|---|---|",
        ]
        for function in sorted(functions, key=lambda function: function.names[0]):
            names = ", ".join(_get_public_names(function.names))
            differentiable = "yes" if is_differentiable(function) else ""
            lines.append(f"| {names} | {differentiable} | {_get_description(function)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    INDEX_PATH.write_text(render_index(), "ascii")
    PAGE_PATH.write_text(render_page(), "utf-8")
