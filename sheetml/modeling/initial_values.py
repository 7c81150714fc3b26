"""Set the values that a template's fit starts from."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np

from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.grid import Area, Kind, Values
from sheetml.modeling.role_names import RoleName, StartMethod
from sheetml.modeling.roles import Roles
from sheetml.modeling.template_state import get_solver_variables
from sheetml.optimize import SavedModel

_RANDOM_START_STD = 0.5

# The search evaluates about this many rows in all, within limits on the number of evaluations.
_SEARCH_ROW_BUDGET = 3e7
_MIN_EVALUATIONS = 200
_MAX_EVALUATIONS = 1500
_POPULATION_SIZE = 8
_MAGNITUDE_SAMPLE_SIZE = 200
# The standard deviations, in decades, of a narrow and of a wide sample of magnitudes around 1.
_LOG_MAGNITUDE_STDS = ((0.3,), (2.5,))
_NEGATIVE_PROBABILITY = 0.25
_RESAMPLE_PROBABILITY = 0.4
_MUTATION_STD = 0.4


def reset_iteration_state(roles: Roles, calculator: Calculator) -> None:
    """Set an iterated template's state to 0, and clear its log."""
    state_areas, log_areas = roles.get_areas(RoleName.STATE), roles.get_areas(RoleName.LOG)
    calculator.set_values((area, Values(np.zeros(area.shape))) for area in state_areas)
    calculator.set_values((area, Values.full(area.shape, None)) for area in log_areas)


def write_start_values(
    roles: Roles, calculator: Calculator, seed: int, user_areas: Sequence[Area]
) -> None:
    """Initialize the Solver variables as the `start` role says. Those in `user_areas` are kept."""
    variable_areas = get_solver_variables(roles)
    if not variable_areas:
        return
    cells = (cell for area in variable_areas for cell in area.iter_cells())
    is_free = np.array([not any(area.contains(cell) for area in user_areas) for cell in cells])
    current_x = _read_vector(calculator, variable_areas)
    area_ends = np.cumsum([area.size for area in variable_areas])

    def write_point(x: Array) -> None:
        segments = np.split(np.where(is_free, x, current_x), area_ends[:-1])
        calculator.set_values(
            (area, Values(segment.reshape(area.shape)))
            for area, segment in zip(variable_areas, segments, strict=True)
        )

    method, rng = roles.get_value(RoleName.START), np.random.default_rng(seed)
    x0 = np.zeros(len(current_x))
    if method == StartMethod.RANDOM:
        x0 = rng.normal(0, _RANDOM_START_STD, len(x0))
    elif method == StartMethod.SEARCH and is_free.any():
        rows = roles[RoleName.DATA_ROWS]
        objective_area, sense, _ = SavedModel(roles.workbook, rows.sheet).read_objective()

        def compute_loss(x: Array) -> float:
            write_point(x)
            objective = calculator.read(objective_area).item() if objective_area else 0.0
            if not isinstance(objective, float):
                return np.inf
            return -objective if sense == "maximize" else objective

        budget = np.clip(_SEARCH_ROW_BUDGET // rows.shape[0], _MIN_EVALUATIONS, _MAX_EVALUATIONS)
        magnitudes = _sample_magnitudes(roles, rng)
        x0 = _run_random_search(compute_loss, len(x0), magnitudes, int(budget), rng)
    elif start_areas := roles.get_areas(RoleName.START):
        start_values = _read_vector(calculator, start_areas)
        x0[: len(start_values)] = np.nan_to_num(start_values)[: len(x0)]
    write_point(x0)


def _read_vector(calculator: Calculator, areas: Sequence[Area]) -> Array:
    return np.concatenate([calculator.read(area).numbers.ravel() for area in areas])


def _sample_magnitudes(roles: Roles, rng: np.random.Generator) -> Array:
    """Sample likely values of a curve's coefficients: near 1, or like its x, y, 1/x or y/x."""
    train_indices = np.flatnonzero(roles.read_values(RoleName.TRAIN).numbers == 1)
    row_indices = rng.choice(train_indices, _MAGNITUDE_SAMPLE_SIZE)
    y = roles.read_values(RoleName.TARGET).numbers[row_indices]
    inputs = roles.workbook.read(roles[RoleName.INPUTS])
    input_rows = np.where(inputs.dense_kinds == Kind.NUMBER, inputs.numbers, 1)[row_indices]
    column_indices = rng.integers(input_rows.shape[1], size=len(row_indices))
    x = input_rows[np.arange(len(row_indices)), column_indices]
    x_distances = np.abs(x - x[::-1])
    exponents = rng.normal(0, _LOG_MAGNITUDE_STDS, (2, _MAGNITUDE_SAMPLE_SIZE)).ravel()
    with np.errstate(all="ignore"):
        # y is listed twice to double its probability.
        magnitudes: Array = np.concatenate(
            [x, y, y, x_distances, 1 / x, 1 / x_distances, y / x, 10**exponents]
        )
    return np.extract(np.isfinite(magnitudes) & (magnitudes != 0), magnitudes)


def _run_random_search(
    compute_loss: Callable[[Array], float],
    variable_count: int,
    magnitudes: Array,
    evaluation_count: int,
    rng: np.random.Generator,
) -> Array:
    """Minimize `compute_loss` by random sampling followed by stochastic hill climbing.

    A third of `evaluation_count` goes to points drawn from `magnitudes`. The best of those are
    then mutated in turn, one variable at a time.
    """

    def sample_point() -> Array:
        x: Array = rng.choice(magnitudes, variable_count)
        return np.where(rng.random(variable_count) < _NEGATIVE_PROBABILITY, -x, x)

    points = [np.ones(variable_count), *(sample_point() for _ in range(evaluation_count // 3))]
    population = sorted(((compute_loss(x), x) for x in points), key=itemgetter(0))
    population = population[:_POPULATION_SIZE]
    for iteration in range(evaluation_count - len(points)):
        index = iteration % _POPULATION_SIZE
        loss, x = population[index]
        if rng.random() < _RESAMPLE_PROBABILITY:
            proposal = sample_point()
        else:
            # Cubing gives mostly small steps, and a few large ones.
            proposal = x * np.exp(rng.normal(0, _MUTATION_STD, variable_count) ** 3)
        is_mutated = np.arange(variable_count) == rng.integers(variable_count)
        x_trial = np.where(is_mutated, proposal, x)
        trial_loss = compute_loss(x_trial)
        if trial_loss < loss:
            population[index] = trial_loss, x_trial
    _, best_x = min(population, key=itemgetter(0))
    return best_x
