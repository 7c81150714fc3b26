"""Fit the models in Excel workbooks from their own formulas."""

from importlib import import_module
from typing import TYPE_CHECKING

from sheetml.version import VERSION

__version__ = VERSION

# The public names, by module. Each is imported on first use, because import time dominates a small
# job: `--help` loads no numpy, and a call loads only its own module.
_EXPORTS_BY_MODULE = {
    "api.calc": ["CalcResult", "calc"],
    "api.check": ["CheckResult", "check"],
    "api.compare": ["CompareResult", "compare"],
    "api.diff": ["DiffResult", "diff"],
    "api.explain": ["ExplainResult", "explain"],
    "api.fit": ["fit"],
    "api.fit_many": ["BatchResult", "fit_many"],
    "api.fit_result": ["FitResult"],
    "api.new": ["NewResult", "new"],
    "api.predict": ["PredictResult", "predict"],
    "api.report": ["ReportResult", "report"],
    "api.templates": ["TemplatesResult", "templates"],
    "api.verify": ["VerifyResult", "verify"],
    "api.watch": ["watch"],
    "api.what_if.sensitivity": ["SensitivityResult", "sensitivity"],
    "api.what_if.simulate": ["SimulateResult", "simulate"],
    "api.what_if.sweep": ["SweepResult", "sweep"],
    "errors": ["MissingModelError", "SheetmlError"],
    "grid": ["ErrorValue"],
    "workflows.batch.book_function": ["BookFunction"],
    "workflows.book": ["Book", "load"],
}

if TYPE_CHECKING:
    from sheetml.api.calc import CalcResult as CalcResult
    from sheetml.api.calc import calc as calc
    from sheetml.api.check import CheckResult as CheckResult
    from sheetml.api.check import check as check
    from sheetml.api.compare import CompareResult as CompareResult
    from sheetml.api.compare import compare as compare
    from sheetml.api.diff import DiffResult as DiffResult
    from sheetml.api.diff import diff as diff
    from sheetml.api.explain import ExplainResult as ExplainResult
    from sheetml.api.explain import explain as explain
    from sheetml.api.fit import fit as fit
    from sheetml.api.fit_many import BatchResult as BatchResult
    from sheetml.api.fit_many import fit_many as fit_many
    from sheetml.api.fit_result import FitResult as FitResult
    from sheetml.api.new import NewResult as NewResult
    from sheetml.api.new import new as new
    from sheetml.api.predict import PredictResult as PredictResult
    from sheetml.api.predict import predict as predict
    from sheetml.api.report import ReportResult as ReportResult
    from sheetml.api.report import report as report
    from sheetml.api.templates import TemplatesResult as TemplatesResult
    from sheetml.api.templates import templates as templates
    from sheetml.api.verify import VerifyResult as VerifyResult
    from sheetml.api.verify import verify as verify
    from sheetml.api.watch import watch as watch
    from sheetml.api.what_if.sensitivity import SensitivityResult as SensitivityResult
    from sheetml.api.what_if.sensitivity import sensitivity as sensitivity
    from sheetml.api.what_if.simulate import SimulateResult as SimulateResult
    from sheetml.api.what_if.simulate import simulate as simulate
    from sheetml.api.what_if.sweep import SweepResult as SweepResult
    from sheetml.api.what_if.sweep import sweep as sweep
    from sheetml.errors import MissingModelError as MissingModelError
    from sheetml.errors import SheetmlError as SheetmlError
    from sheetml.grid import ErrorValue as ErrorValue
    from sheetml.workflows.batch.book_function import BookFunction as BookFunction
    from sheetml.workflows.book import Book as Book
    from sheetml.workflows.book import load as load
else:
    __all__ = sorted(name for names in _EXPORTS_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"sheetml.{module}"), name)
        raise AttributeError(f"module 'sheetml' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
