"""Inference, diagnostics, metrics and cross-validation for any model that a sheet computes."""

from sheetml.stats.diagnostics.results import CoefficientDiagnostics, Diagnostics, HypothesisTest
from sheetml.stats.evaluation.column_pairing import OutcomeRanges
from sheetml.stats.evaluation.predictions import (
    BinaryPredictions,
    MulticlassPredictions,
    Predictions,
    RegressionPredictions,
    build_predictions,
)
from sheetml.stats.inference.estimates import Estimate
from sheetml.stats.likelihood.identification import ObjectiveKind
from sheetml.stats.options import StatisticsOptions, StatisticsRequest
from sheetml.stats.summary import Statistics, compute_statistics

__all__ = [
    "BinaryPredictions",
    "CoefficientDiagnostics",
    "Diagnostics",
    "Estimate",
    "HypothesisTest",
    "MulticlassPredictions",
    "ObjectiveKind",
    "OutcomeRanges",
    "Predictions",
    "RegressionPredictions",
    "Statistics",
    "StatisticsOptions",
    "StatisticsRequest",
    "build_predictions",
    "compute_statistics",
]
