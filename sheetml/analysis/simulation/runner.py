"""Run the trials of a simulation, and summarize each output."""

from collections.abc import Sequence
from dataclasses import dataclass

from sheetml.analysis.cells import NamedCell, list_input_warnings, name_cells
from sheetml.analysis.evaluation import EvaluationSummary, SliceTask, evaluate_slices
from sheetml.analysis.scenarios import MAX_SCENARIOS
from sheetml.analysis.simulation.random_inputs import (
    CoefficientDraws,
    Draw,
    check_constant_parameters,
    find_random_cells,
)
from sheetml.analysis.simulation.sampling import RankCorrelation, Sampler
from sheetml.analysis.simulation.summary import InputRanks, OutputSummary, summarize_output
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Values
from sheetml.workflows.batch.book_function import Port
from sheetml.workflows.book import Book

MAX_TRIALS = 10_000_000
# The limit on trials times retained cells: 800 MB of numbers.
MAX_TRIAL_VALUES = 100_000_000
# Rank correlations use the first trials, up to this many trials and input values, so that the
# inputs of a long run need not be stored. Their standard error is then at most 0.005.
MAX_RANKED_TRIALS = 40_000
MAX_RANKED_VALUES = 10_000_000


@dataclass(frozen=True)
class SimulationPlan:
    outputs: Sequence[Port]
    draws: Sequence[Draw]
    coefficients: CoefficientDraws
    correlation: RankCorrelation | None
    trial_count: int
    seed: int
    keeps_trials: bool


@dataclass(frozen=True)
class Simulation:
    """`trial_columns` has the inputs and outputs of every trial, or is empty."""

    summaries: Sequence[OutputSummary]
    trial_columns: dict[NamedCell, Values]
    evaluation: EvaluationSummary
    warnings: Sequence[str]


def check_trial_count(trial_count: int, keeps_trials: bool) -> None:
    limit = MAX_SCENARIOS if keeps_trials else MAX_TRIALS
    if not (hasattr(trial_count, "__index__") and 1 <= trial_count <= limit):
        condition = " with --keep-trials" if keeps_trials else ""
        raise SheetmlError(
            f"--trials is {trial_count}.", f"Give an integer from 1 to {limit:,}{condition}."
        )


def run_simulation(book: Book, plan: SimulationPlan) -> Simulation:
    inputs = [*(draw.port for draw in plan.draws), *plan.coefficients.ports]
    output_areas = [port.area for port in plan.outputs]
    check_constant_parameters(book, plan.draws, inputs)
    random_cells = find_random_cells(book, inputs, output_areas)
    output_count = sum(area.size for area in output_areas)
    input_count = sum(port.area.size for port in (*inputs, *random_cells))
    _check_retained_values(plan.trial_count, output_count + plan.keeps_trials * input_count)
    function = book.to_function(
        [port.reference for port in inputs],
        [port.reference for port in (*plan.outputs, *random_cells)],
    )
    if not (inputs or function.is_volatile):
        raise SheetmlError(
            "Nothing is random: no output depends on RAND, RANDBETWEEN or RANDARRAY.",
            'Give a distribution, as in --draw "B2=normal(100,15)", or --from-fit.',
        )
    marginals = [
        distribution.compute_quantiles
        for port, distribution in plan.draws
        for _ in range(port.area.size)
    ]
    sampler = Sampler(
        marginals, plan.coefficients.normals, plan.correlation, plan.trial_count, plan.seed
    )
    ranked_count = min(MAX_RANKED_TRIALS, MAX_RANKED_VALUES // max(1, input_count))
    stored_input_count = plan.trial_count if plan.keeps_trials else ranked_count
    output_slices: list[Values] = []
    input_slices: list[Values] = []
    finished_count = 0

    def store_slice(values: Values) -> None:
        nonlocal finished_count
        indices = range(finished_count, finished_count + values.shape[0])
        if indices.start < stored_input_count:
            random_values = values[:, output_count:]
            input_slices.append(Values.concatenate([sampler(indices), random_values], 1))
        # A view would keep the columns of the random cells in memory.
        output_slices.append(values[:, :output_count].map_arrays(lambda array: array.copy()))
        finished_count = indices.stop

    task = SliceTask(function, sampler, plan.seed)
    evaluation = evaluate_slices(task, plan.trial_count, "Trials", store_slice)
    output_values = Values.concatenate(output_slices, 0)[: evaluation.finished_count]
    input_values = Values.concatenate(input_slices, 0)[: evaluation.finished_count]

    output_cells = name_cells(book, plan.outputs)
    input_cells = name_cells(book, [*inputs, *random_cells])
    input_ranks = InputRanks(input_cells, input_values.numbers[:ranked_count])
    summaries = [
        summarize_output(cell, output_values[:, column], input_ranks)
        for column, cell in enumerate(output_cells)
    ]
    trial_columns: dict[NamedCell, Values] = {}
    if plan.keeps_trials:
        for cells, values in ((input_cells, input_values), (output_cells, output_values)):
            trial_columns |= {cell: values[:, column] for column, cell in enumerate(cells)}
    warnings = [
        *plan.coefficients.warnings,
        *list_input_warnings(book, [draw.port for draw in plan.draws], output_areas),
        *evaluation.list_warnings("trials"),
        *_list_non_numeric_warnings(summaries),
    ]
    return Simulation(summaries, trial_columns, evaluation, warnings)


def _check_retained_values(trial_count: int, cell_count: int) -> None:
    if trial_count * cell_count > MAX_TRIAL_VALUES:
        raise SheetmlError(
            f"{trial_count:,} trials of {cell_count:,} cells exceed the limit of "
            f"{MAX_TRIAL_VALUES:,} values.",
            "Give fewer trials, or fewer cells in --get.",
        )


def _list_non_numeric_warnings(summaries: Sequence[OutputSummary]) -> list[str]:
    texts = [
        f"{summary.output.title} in {count:,}"
        for summary in summaries
        if (count := summary.error_count + summary.text_count)
    ]
    if not texts:
        return []
    return [f"The statistics omit the trials that gave an error or text: {format_list(texts)}."]
