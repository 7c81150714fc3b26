"""Fit many small groups of one model at once, on one graph with a batch axis.

A group's result is used only if it is a strict optimum or clearly diverges; any other group is
fitted individually. One or two reference groups are also fitted individually. They identify the
statistical kind of the objective, and their standard errors must match the vectorized ones.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.data import DataTable
from sheetml.errors import SheetmlError
from sheetml.internal_errors import log_internal_error
from sheetml.optimize import Method, ParametricProblem, ProblemBatch, SolveOptions, solve_batch
from sheetml.stats import StatisticsOptions
from sheetml.stats.inference.covariance import compute_batch_standard_errors
from sheetml.workflows.batch.data_adapters import DataAdapter, GroupData, create_data_adapter
from sheetml.workflows.batch.task import (
    CoefficientSummary,
    FitSummary,
    FitTask,
    TaskFitter,
    create_failure_summary,
    summarize_fit,
)
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit import run_fit
from sheetml.workflows.fit_options import FitOptions

_MIN_GROUP_COUNT = 4
_MAX_PARTITION_GROUPS = 2500
_MAX_PARTITION_ROWS = 100_000
_MAX_GROUP_ROWS = 2000
_MAX_VARIABLE_COUNT = 30
_STANDARD_ERROR_RELATIVE_TOLERANCE = 1e-5


def partition_tasks(tasks: Sequence[FitTask], options: FitOptions) -> Iterator[list[int]]:
    """Yield the indices of each set of tasks to vectorize.

    The partition does not depend on the number of workers, so neither do the results.
    """
    if not _supports_options(options):
        return
    row_counts = {
        index: task.data.row_count
        for index, task in enumerate(tasks)
        if task.is_group and task.data is not None and task.data.row_count <= _MAX_GROUP_ROWS
    }
    for _, model_indices in groupby(
        row_counts, lambda index: (tasks[index].source, tasks[index].sheet)
    ):
        indices = sorted(model_indices, key=row_counts.__getitem__)
        total_row_count = sum(row_counts[index] for index in indices)
        partition_count = np.ceil(
            max(len(indices) / _MAX_PARTITION_GROUPS, total_row_count / _MAX_PARTITION_ROWS)
        )
        for partition in np.array_split(indices, int(partition_count)):
            if len(partition) >= _MIN_GROUP_COUNT:
                yield partition.tolist()


def _supports_options(options: FitOptions) -> bool:
    """Test that `options` request only the default optimizer and the default standard errors."""
    default_statistics = StatisticsOptions(
        objective_is=options.statistics.objective_is,
        level=options.statistics.level,
        threshold=options.statistics.threshold,
    )
    return (
        options.statistics == default_statistics
        and options.solver == SolveOptions(seed=options.solver.seed)
        and not options.problem.reach
        and not options.new_data.append
    )


class _BatchMember(NamedTuple):
    task_index: int
    data: GroupData
    problem: ParametricProblem
    start_point: Array  # (n,)


@dataclass(frozen=True)
class VectorizedFitter:
    """Fits one partition of `partition_tasks`, with the options of `fitter`."""

    fitter: TaskFitter

    def __call__(self, tasks: Sequence[FitTask], _task_seed: int) -> list[FitSummary | None]:
        """Return a summary for each task, or None for one that needs an individual fit."""
        tables = [task.data for task in tasks if task.data is not None]
        try:
            book = self.fitter.open_book(tasks[0])
            adapter = create_data_adapter(book, self.fitter.options, tables[0])
        except SheetmlError as error:
            return [create_failure_summary(str(error)) for _ in tasks]
        summaries: dict[int, FitSummary] = {}
        try:
            # The individual fit of a group raises its `SheetmlError` again, and reports it.
            with np.errstate(all="ignore"), suppress(SheetmlError):
                for members in _group_by_graph(adapter, tables):
                    if len(members) >= _MIN_GROUP_COUNT:
                        summaries |= self._fit_members(tasks, members)
        except Exception as error:
            log_internal_error(error, "a vectorized fit, whose groups are now fitted individually")
        return [summaries.get(index) for index in range(len(tasks))]

    def _fit_members(
        self, tasks: Sequence[FitTask], members: Sequence[_BatchMember]
    ) -> dict[int, FitSummary]:
        """Solve k groups that share a graph. Return the usable summaries, by task index."""
        problems = [member.problem for member in members]
        start_points = np.array([member.start_point for member in members])
        batch = ProblemBatch(problems, [member.data.numbers for member in members], start_points)
        solution = solve_batch(batch, self.fitter.options.solver)
        if not solution.is_optimal.any():
            return {}
        is_interior = solution.is_optimal & ~batch.is_at_bound(solution.x).any(axis=1)
        reference_fits = {
            index: self._fit_reference(tasks[members[index].task_index], is_from_start)
            for index, is_from_start in _select_references(
                members, solution.is_optimal, is_interior, solution.is_from_start
            )
        }
        standard_errors = _compute_verified_standard_errors(batch, solution.x, reference_fits)
        if standard_errors is None:
            return {}

        reference_index, reference_fit = reference_fits.popitem()
        reference = summarize_fit(reference_fit)
        names = [parameter["name"] for parameter in reference["parameters"]]
        # A warning about the reference group's rows or active bounds does not apply to the others.
        model_warnings = [
            warning
            for warning in reference["warnings"]
            if is_interior[reference_index]
            and warning not in members[reference_index].data.warnings
        ]
        addresses = {problem: list(map(str, problem.cells)) for problem in set(problems)}

        def summarize_member(index: int) -> FitSummary:
            member, is_optimal = members[index], solution.is_optimal[index]
            errors = standard_errors[index] if is_optimal else np.zeros(len(names))
            parameters = [
                CoefficientSummary(cell=cell, name=name, value=value, std_error=error or None)
                for cell, name, value, error in zip(
                    addresses[member.problem],
                    names,
                    solution.x[index].tolist(),
                    errors.tolist(),
                    strict=True,
                )
            ]
            warnings = [*member.data.warnings, *model_warnings]
            if not is_interior[index]:
                warnings += _list_non_negativity_warnings(parameters, member.problem)
            return FitSummary(
                status="optimal" if is_optimal else "best_found",
                reason=solution.reasons.get(index, ""),
                objective=float(solution.objectives[index]),
                rows=member.data.row_count,
                parameters=parameters,
                validation={},
                warnings=warnings,
                output=None,
            )

        is_well_conditioned = solution.is_optimal & np.isfinite(standard_errors.sum(axis=1))
        # Only the groups that diverge have a reason.
        indices = [*np.flatnonzero(is_well_conditioned).tolist(), *solution.reasons]
        return {members[index].task_index: summarize_member(index) for index in indices}

    def _fit_reference(self, task: FitTask, is_from_start: bool) -> CompletedFit:
        """Fit a group individually by the batch's method, with restarts only if it needed one."""
        options = self.fitter.options.with_data(task.data)
        restarts = 0 if is_from_start else None
        solver = replace(options.solver, method=Method.NEWTON, restarts=restarts)
        return run_fit(self.fitter.open_book(task), replace(options, solver=solver))


def _group_by_graph(adapter: DataAdapter, tables: Sequence[DataTable]) -> list[list[_BatchMember]]:
    """Trace one problem for each structure key, and group the tables by its graph signature.

    A table that raises `SheetmlError` is omitted, and its individual fit reports the error.
    """
    data_by_structure: dict[Hashable, dict[int, GroupData]] = {}
    for task_index, table in enumerate(tables):
        with suppress(SheetmlError):
            if data := adapter.extract_group_data(table):
                data_by_structure.setdefault(data.structure_key, {})[task_index] = data
    members_by_graph: dict[Hashable, list[_BatchMember]] = {}
    for data_by_task in data_by_structure.values():
        with suppress(SheetmlError):
            problem = adapter.trace_problem(tables[next(iter(data_by_task))])
            if problem is None or not problem.signature:
                continue
            if problem.variable_count > _MAX_VARIABLE_COUNT:
                continue
            parameters = np.array([data.numbers for data in data_by_task.values()])
            starts = problem.compute_starts(parameters)
            members = members_by_graph.setdefault((problem.signature, problem.variable_count), [])
            members.extend(
                _BatchMember(task_index, data, problem, start)
                for (task_index, data), start in zip(data_by_task.items(), starts, strict=True)
                if not np.isnan(start.sum())
            )
    return list(members_by_graph.values())


def _select_references(
    members: Sequence[_BatchMember], is_optimal: Mask, is_interior: Mask, is_from_start: Mask
) -> list[tuple[int, bool]]:
    """Select the members to fit individually, each with whether it was solved without a restart.

    An optimum without a restart is preferred, and then one without an active bound. The scale of a
    mean log-likelihood depends on the row count, so both the shortest and the longest are selected.
    """
    preference = is_optimal * (1 + is_interior + 2 * is_from_start)
    candidates = np.flatnonzero(preference == preference.max())
    by_row_count = {members[index].data.row_count: index for index in candidates[[0, -1]].tolist()}
    return [(index, bool(is_from_start[index])) for index in by_row_count.values()]


def _compute_verified_standard_errors(
    batch: ProblemBatch, x: Array, reference_fits: Mapping[int, CompletedFit]
) -> Array | None:
    """Compute the (k, n) standard errors at `x`, with 0 where there is none.

    Return None unless they match those of `reference_fits`, whose keys are rows of `x`.
    """
    reference_indices = list(reference_fits)
    expected = [
        [parameter["std_error"] or 0.0 for parameter in summarize_fit(fit)["parameters"]]
        for fit in reference_fits.values()
    ]
    if any(len(row) != x.shape[1] for row in expected):
        return None
    statistics = reference_fits[reference_indices[0]].record.statistics
    kind = statistics.kind if statistics else None
    observation_counts = {
        index: fit.record.statistics.likelihood_metrics.get("observations", np.nan)
        for index, fit in reference_fits.items()
        if fit.record.statistics
    }
    if kind:
        errors = compute_batch_standard_errors(batch, x, kind, observation_counts)
    else:
        errors = np.zeros(x.shape)
    if kind == "likelihood":
        # The objective is a log-likelihood up to a factor, which the first reference determines.
        errors *= max(expected[0]) / errors[reference_indices[0]].max()
    is_verified = np.allclose(
        expected, errors[reference_indices], rtol=_STANDARD_ERROR_RELATIVE_TOLERANCE, atol=0
    )
    return errors if is_verified else None


def _list_non_negativity_warnings(
    parameters: Sequence[CoefficientSummary], problem: ParametricProblem
) -> list[str]:
    """Warn of the variables that only Solver's non-negative option keeps at 0."""
    bounded_names = [
        parameter["name"] or parameter["cell"]
        for parameter, has_default_bound in zip(
            parameters, problem.traced.has_default_lower_bound, strict=False
        )
        if has_default_bound and not parameter["value"]
    ]
    if not bounded_names:
        return []
    return [
        f"Solver's non-negative option holds {', '.join(bounded_names)} at 0. "
        "Turn it off with --allow-negative."
    ]
