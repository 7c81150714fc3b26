"""The code that builds each example workbook. The benchmarks call it with larger sizes."""

from workbooks.builders import curves, finance, likelihoods, linear_programs, series
from workbooks.builders.model_sheet import ModelBuilder, ModelSheet, build_workbook
from workbooks.builders.titanic import build_titanic

EXAMPLES: dict[str, ModelBuilder] = {
    "titanic": build_titanic,
    "scorecard": likelihoods.build_scorecard,
    "retention": likelihoods.build_retention,
    "weibull": likelihoods.build_weibull,
    "conjoint": likelihoods.build_conjoint,
    "dose-response": curves.build_dose_response,
    "yield-curve": curves.build_yield_curve,
    "bass": curves.build_bass,
    "ratings": curves.build_ratings,
    "holt-winters": series.build_holt_winters,
    "marketing-mix": series.build_marketing_mix,
    "garch": series.build_garch,
    "portfolio": finance.build_portfolio,
    "project": finance.build_project,
    "transport": linear_programs.build_transport,
}

__all__ = ["EXAMPLES", "ModelBuilder", "ModelSheet", "build_workbook"]
