"""Resolve `--draw`, `--correlate` and `--from-fit` to input cells and their sampler."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sheetml.analysis.cells import split_option
from sheetml.analysis.simulation.distributions import Distribution, parse_distribution
from sheetml.analysis.simulation.sampling import MultivariateNormal, RankCorrelation
from sheetml.audit.cell_references import subtract_areas
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Area
from sheetml.workflows.batch.book_function import Port
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import parse_cell_input, to_string_list

Draws = Mapping[str, object] | Iterable[str] | str
Correlations = Mapping[tuple[str, str], float] | Iterable[str] | str

MAX_DRAWN_CELLS = 10_000
# The workbook's own random cells are ranked by influence only up to this many.
MAX_RANKED_RANDOM_CELLS = 200
_CORRELATION_EXAMPLE = 'CELL,CELL=NUMBER, as in "B2,B3=0.6"'
_CELL_PAIR = re.compile(r"((?:'[^']*'|[^,'])+),((?:'[^']*'|[^,'])+)")


class Draw(NamedTuple):
    """Each cell of `port` is drawn independently from `distribution`."""

    port: Port
    distribution: Distribution


class CoefficientDraws(NamedTuple):
    """`ports` has a cell for each column of the `normals`."""

    ports: Sequence[Port] = ()
    normals: Sequence[MultivariateNormal] = ()
    warnings: Sequence[str] = ()


def resolve_draws(book: Book, draw: Draws) -> list[Draw]:
    items: list[tuple[str, object]]
    if isinstance(draw, Mapping):
        items = list(draw.items())
    else:
        example = 'CELL=DISTRIBUTION, as in "B2=normal(100,15)"'
        items = [split_option("--draw", text, example) for text in to_string_list(draw)]
    ports = [Port(reference, book.resolve_area(reference)) for reference, _ in items]
    if (cell_count := sum(port.area.size for port in ports)) > MAX_DRAWN_CELLS:
        raise SheetmlError(
            f"--draw names {cell_count:,} cells, and the limit is {MAX_DRAWN_CELLS:,}.",
            "Give smaller ranges.",
        )
    return [
        Draw(port, parse_distribution(book, port.reference, specification))
        for port, (_, specification) in zip(ports, items, strict=True)
    ]


def check_constant_parameters(book: Book, draws: Sequence[Draw], inputs: Sequence[Port]) -> None:
    """Reject a parameter that would differ by trial, since it is read only once.

    A draw may read its own cell, as in `B2=normal(B2,5)`, and formulas of it such as `=B2*10%`.
    """
    graph = book.calculator.graph
    random_blocks = graph.find_block_dependents(graph.volatile_blocks)
    for port, distribution in draws:
        if not distribution.argument_areas:
            continue
        other_areas = [other.area for other in inputs if other != port]
        varying_blocks = random_blocks | graph.find_dependents(other_areas)
        for area in distribution.argument_areas:
            is_drawn = any(map(area.intersect, other_areas))
            if is_drawn or varying_blocks.intersection(graph.find_blocks_in(area)):
                raise SheetmlError(
                    f"The distribution of {port.reference} reads {area}, which is itself random.",
                    "Give a fixed parameter, or type the draw as a formula with RAND().",
                )


def resolve_correlations(
    book: Book, correlate: Correlations, draws: Sequence[Draw]
) -> RankCorrelation | None:
    """Resolve the pairs of `correlate` to the columns of the cells of `draws`."""
    if isinstance(correlate, Mapping):
        items = [(first, second, value) for (first, second), value in correlate.items()]
    else:
        items = list(map(_parse_correlation, to_string_list(correlate)))
    cells = (cell for draw in draws for cell in draw.port.area.iter_cells())
    columns = {cell.area: column for column, cell in enumerate(cells)}
    pairs: dict[tuple[int, int], float] = {}
    for first_reference, second_reference, coefficient in items:
        references = first_reference, second_reference
        areas = [book.resolve_area(reference.strip()) for reference in references]
        description = f"--correlate pairs {' with '.join(references)}"
        if len(set(areas) & columns.keys()) != 2:
            raise SheetmlError(
                f"{description}, which are not two cells of --draw.",
                "Name two different single cells that --draw gives a distribution.",
            )
        first, second = sorted(columns[area] for area in areas)
        if (
            not -1 <= coefficient <= 1
            or pairs.setdefault((first, second), coefficient) != coefficient
        ):
            raise SheetmlError(
                f"{description} at {coefficient:g}.", "Give each pair one number from -1 to 1."
            )
    return RankCorrelation.from_pairs(pairs) if pairs else None


def _parse_correlation(text: str) -> tuple[str, str, float]:
    references, value_text = split_option("--correlate", text, _CORRELATION_EXAMPLE)
    pair = _CELL_PAIR.fullmatch(references)
    coefficient = parse_cell_input(references, value_text, date1904=False)
    if not pair or not isinstance(coefficient, float):
        raise SheetmlError(f"--correlate is {text!r}.", f"Write {_CORRELATION_EXAMPLE}.")
    return pair[1], pair[2], coefficient


def read_coefficient_draws(book: Book) -> CoefficientDraws:
    """Take the fitted coefficients as multivariate normal, with the covariance of the fit."""
    from sheetml.workflows.prediction.fitted_workbook import FittedWorkbook

    fitted = FittedWorkbook.from_book(book.copy())
    try:
        warnings = fitted.check_fit()
    except SheetmlError as error:
        # The original hint names --as-is, which a simulation does not have.
        raise SheetmlError(error.message, "--from-fit needs the output of sheetml fit.") from None
    statistics = fitted.statistics
    estimates = statistics.estimates
    ports, normals = [], []
    for block in statistics.covariance_blocks:
        if block.covariance_factor.size and np.isfinite(block.covariance_factor).all():
            cells = [estimates[index].cell for index in block.variable_indices]
            mean = np.array([book.calculator.read(cell.area).item() for cell in cells], float)
            ports += [Port(str(cell), cell.area) for cell in cells]
            normals.append(MultivariateNormal(mean, block.covariance_factor))
    if not any(estimate.std_error for estimate in estimates) or not ports:
        raise SheetmlError(
            f"--from-fit needs standard errors, and {book.path.name} has none.",
            " ".join(statistics.notes) or "Draw its cells with --draw instead.",
        )
    if names := [str(estimate.cell) for estimate in estimates if estimate.std_error is None]:
        warnings.append(
            f"The fit gives no standard error for {format_list(names)}, so the simulation may "
            "understate the uncertainty."
        )
    return CoefficientDraws(ports, normals, warnings)


def find_random_cells(book: Book, inputs: Sequence[Port], outputs: Sequence[Area]) -> list[Port]:
    """Find the precedents of `outputs` that call a random function, smallest blocks first."""
    book.calculator.calculate(outputs)
    blocks = book.calculator.graph.find_precedents(outputs)
    areas = subtract_areas(
        (block.area for block in blocks if block.is_volatile),
        [*outputs, *(port.area for port in inputs)],
    )
    ports, cell_count = [], 0
    for area in sorted(areas, key=lambda area: (area.size, area)):
        cell_count += area.size
        if cell_count > MAX_RANKED_RANDOM_CELLS:
            break
        ports.append(Port(str(area), area))
    return ports
