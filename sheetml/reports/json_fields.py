"""Serialize a fit record to the fields of `--json` and of the result's DataFrames."""

import math
from typing import TYPE_CHECKING, Any

from sheetml import stats
from sheetml.grid import Cell
from sheetml.optimize import Solution
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.statistics_report import find_influential_rows

if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult


def serialize_fit(record: FitRecord) -> dict[str, Any]:
    solution = record.solution
    verdict = solution.verdict
    fields = {
        "status": verdict.status,
        "reason": verdict.reason,
        "proven_global": verdict.is_global_optimum,
        "objective": _serialize_objective(record),
        "parameters": serialize_parameters(record),
        "constraints": serialize_constraints(record),
        "structure": solution.structure,
        "method": solution.method,
        "iterations": solution.iterations,
        "restarts": solution.restarts,
        "restarts_agreed": solution.restarts_agreed,
        "gap": solution.gap,
        "attempts": serialize_attempts(solution),
        "local_optima": serialize_local_optima(solution),
        "findings": [finding.to_dict() for finding in record.findings],
        **serialize_statistics(record),
        **record.data_fields,
    }
    if not verdict.has_solution:
        fields["error"] = verdict.reason
    return fields


def _serialize_objective(record: FitRecord) -> dict[str, Any] | None:
    solution = record.solution
    problem = solution.problem
    if problem.objective is None:
        return None
    return {
        "cell": str(problem.objective),
        "name": record.get_label(problem.objective) or None,
        "sense": problem.sense,
        "target": problem.target if problem.sense == "reach" else None,
        "start": solution.objective_start,
        "value": solution.objective if solution.verdict.has_solution else None,
    }


def serialize_parameters(record: FitRecord) -> list[dict[str, Any]]:
    has_solution = record.solution.verdict.has_solution
    estimates = record.statistics.estimates if record.statistics else ()
    estimate_fields = {estimate.cell: _serialize_estimate(estimate) for estimate in estimates}
    empty_fields = _serialize_estimate(stats.Estimate(Cell("", 1, 1), math.nan))
    diagnostics = record.statistics.diagnostics if record.statistics else stats.Diagnostics()
    data_ranges = {cell: str(column.area) for cell, column in record.multiplied_columns.items()}
    return [
        {
            "cell": str(variable.cell),
            "name": record.get_label(variable.cell) or None,
            "start": variable.start,
            "value": variable.value if has_solution else None,
            **estimate_fields.get(variable.cell, empty_fields),
            **_serialize_coefficient_diagnostics(diagnostics.get_coefficient(variable.cell)),
            "multiplies": data_ranges.get(variable.cell),
            "lower": variable.lower,
            "upper": variable.upper,
            "integer": variable.is_integer,
            "reduced_cost": variable.reduced_cost,
            "cost": variable.cost,
            "cost_range": variable.cost_range,
        }
        for variable in record.solution.variables
    ]


def serialize_constraints(record: FitRecord) -> list[dict[str, Any]]:
    return [
        {
            "cell": str(row.cell),
            "name": record.get_label(row.cell) or None,
            "value": row.value,
            "relation": row.constraint.relation,
            "limit": row.limit,
            "slack": row.slack,
            "binding": row.is_binding,
            "multiplier": row.multiplier,
            "limit_range": row.limit_range,
        }
        for row in record.solution.constraints
    ]


def serialize_attempts(solution: Solution) -> list[dict[str, Any]]:
    return [
        {
            "backend": attempt.backend,
            "stage": str(attempt.stage),
            "runs": attempt.run_count,
            "iterations": attempt.iteration_count,
            "objective": attempt.objective,
        }
        for attempt in solution.attempts
    ]


def serialize_local_optima(solution: Solution) -> list[dict[str, Any]]:
    return [
        {
            "objective": optimum.objective,
            "values": list(optimum.values),
            "count": optimum.run_count,
            "from_start": optimum.is_from_start,
            "selected": optimum.is_selected,
            "rejected": optimum.defect and str(optimum.defect),
        }
        for optimum in solution.local_optima
    ]


def _serialize_estimate(estimate: stats.Estimate) -> dict[str, Any]:
    """Serialize the uncertainty. The profile and bootstrap keys exist only if they have values."""
    fields: dict[str, Any] = {
        "std_error": estimate.std_error,
        "statistic": estimate.statistic,
        "p_value": estimate.p_value,
    }
    fields["ci_lower"], fields["ci_upper"] = estimate.interval or (None, None)
    if estimate.profile_interval:
        fields["profile_lower"], fields["profile_upper"] = estimate.profile_interval
    if estimate.bootstrap_interval:
        fields["bootstrap_lower"], fields["bootstrap_upper"] = estimate.bootstrap_interval
        fields["bootstrap_std_error"] = estimate.bootstrap_std_error
    fields["no_std_error"] = estimate.missing_reason.value or None
    return fields


def _serialize_coefficient_diagnostics(coefficient: stats.CoefficientDiagnostics) -> dict[str, Any]:
    lower, upper = coefficient.odds_ratio_interval or (None, None)
    return {
        "vif": coefficient.vif,
        "odds_ratio": coefficient.odds_ratio,
        "odds_ratio_lower": lower,
        "odds_ratio_upper": upper,
        "marginal_effect": coefficient.marginal_effect,
    }


def _serialize_diagnostics(diagnostics: stats.Diagnostics) -> dict[str, Any]:
    anova = [
        {
            "source": row.source,
            "degrees_of_freedom": row.degrees_of_freedom,
            "sum_of_squares": row.sum_of_squares,
            "mean_square": row.mean_square,
            **_serialize_test("f", row.f_test),
        }
        for row in diagnostics.anova
    ]
    return {
        "adjusted_r2": diagnostics.adjusted_r2,
        **_serialize_test("f", diagnostics.f_test),
        "anova": anova or None,
        "durbin_watson": diagnostics.durbin_watson,
        **_serialize_test("normality", diagnostics.jarque_bera_test),
        "null_log_likelihood": diagnostics.null_log_likelihood,
        **_serialize_test("lr", diagnostics.likelihood_ratio_test),
        "pseudo_r2": diagnostics.pseudo_r2,
        **_serialize_test("hosmer_lemeshow", diagnostics.hosmer_lemeshow_test),
    }


def _serialize_test(prefix: str, test: stats.HypothesisTest | None) -> dict[str, Any]:
    return {
        f"{prefix}_statistic": test and test.statistic,
        f"{prefix}_p_value": test and test.p_value,
    }


def serialize_intervals(record: FitRecord) -> list[dict[str, Any]]:
    return [
        {
            "cell": str(estimate.cell),
            "name": record.get_label(estimate.cell) or None,
            "value": estimate.value,
            **_serialize_estimate(estimate),
        }
        for estimate in (record.statistics.derived_estimates if record.statistics else ())
    ]


def serialize_statistics(record: FitRecord) -> dict[str, Any]:
    """Return the top-level keys `metrics` and `statistics`."""
    statistics = record.statistics
    if statistics is None or not statistics.has_content:
        return {"metrics": {}, "statistics": None}
    pairing, validation = statistics.pairing, statistics.validation
    correlations, resamples = statistics.correlations, statistics.bootstrap_estimates
    return {
        "metrics": statistics.get_metrics(),
        "statistics": {
            "objective_is": statistics.kind,
            "errors": statistics.covariance_type,
            "level": statistics.level,
            "notes": statistics.notes,
            **statistics.likelihood_metrics,
            "diagnostics": _serialize_diagnostics(statistics.diagnostics),
            "correlations": None if correlations is None else correlations.tolist(),
            "intervals": serialize_intervals(record),
            "influential": [
                {"row": row, "id": row_id, "influence": cooks_distance}
                for row, row_id, cooks_distance in find_influential_rows(record)
            ],
            "resamples": None if resamples is None else len(resamples),
            "observed": (pairing and pairing.observed_label) or None,
            "predicted": (pairing and pairing.predicted_label) or None,
            "classification": {
                set_name: _serialize_classification(predictions)
                for set_name, predictions in statistics.get_predictions().items()
                if isinstance(predictions, stats.BinaryPredictions | stats.MulticlassPredictions)
            },
            "validation": validation and _serialize_validation(validation),
        },
    }


def _serialize_classification(
    predictions: stats.BinaryPredictions | stats.MulticlassPredictions,
) -> dict[str, Any]:
    matrix = predictions.confusion_matrix
    fields: dict[str, Any] = {
        "labels": list(matrix.labels),
        "confusion": matrix.counts.astype(int).tolist(),
        "by_class": [
            {"label": label, **matrix.compute_class_metrics(class_index)}
            for class_index, label in enumerate(matrix.labels)
        ],
        "macro": matrix.compute_average_metrics(is_weighted=False),
        "weighted": matrix.compute_average_metrics(is_weighted=True),
    }
    if len(matrix.labels) == 2:
        fields["positive"] = matrix.labels[1]
    if isinstance(predictions, stats.BinaryPredictions):
        curve = predictions.threshold_curve
        fields["threshold"] = predictions.threshold
        fields["deciles"] = curve.compute_decile_metrics()
        fields["cutoffs"] = curve.compute_cutoff_metrics()
    return fields


def _serialize_validation(validation: ValidationResult) -> dict[str, Any]:
    folds = [
        {"rows": len(fold.record_indices), "optimal": fold.is_optimal, **fold.compute_metrics()}
        for fold in validation.folds
    ]
    choice = None
    if search := validation.grid_search_result:
        choice = {
            "cell": str(search.cell),
            "value": search.value,
            "measure": search.metric_name,
            "trials": [{"value": trial.value, "score": trial.score} for trial in search.trials],
        }
    return {
        "time_ordered": validation.split.is_time_ordered,
        "grouped": validation.split.is_grouped,
        "folds": folds,
        "choice": choice,
    }
