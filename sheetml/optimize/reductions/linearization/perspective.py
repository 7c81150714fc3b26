"""The perspective reformulation (Frangioni and Gentile), for columns that a binary switches off.

Where `0 <= x <= M*b`, a term `x²` of the objective equals `x²/b` at every integral point, and is
smaller in between. That makes the bounds of a portfolio with a cardinality limit much stronger.
"""

from dataclasses import replace

import numpy as np

from sheetml.autodiff.coo_matrix import to_coo
from sheetml.autodiff.forward_mode import to_dense
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.cones import Cone
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

MAX_COLUMNS = 1000
# The fraction of the smallest eigenvalue that is moved to the diagonal terms, and its minimum.
DIAGONAL_FRACTION, MIN_EIGENVALUE = 0.99, 1e-3
# Over the columns (s, b, x): `s + b >= |(s - b, 2x)|`, which is `s*b >= x²`.
_ROTATED_CONE = np.array([[1.0, 1.0, 0.0], [1.0, -1.0, 0.0], [0.0, 0.0, 2.0]])


def add_perspective_terms(program: QuadraticProgram) -> QuadraticProgram:
    """Append a column `s >= x²/b` for each such x, and move part of the Hessian to its cost."""
    from scipy.sparse import csr_array

    if program.hessian is None:
        return program
    rows, columns, values = to_coo(program.hessian)
    used = np.unique(rows[program.bounds.is_free[rows]])
    indicators = {x: binary for x, binary in _find_indicators(program).items() if x in used}
    if not indicators or len(program.cost) > MAX_COLUMNS:
        return program
    block, diagonal = to_dense(program.hessian)[np.ix_(used, used)], program.hessian.diagonal()
    scales = np.sqrt(diagonal[used])
    if not (eigenvalue := np.linalg.eigvalsh(block / scales / scales[:, None])[0]) > MIN_EIGENVALUE:
        return program
    semicontinuous, count = np.array(list(indicators)), len(program.cost)
    separable_diagonal = DIAGONAL_FRACTION * eigenvalue * diagonal[semicontinuous]
    # Without the fixed columns the smallest eigenvalue is larger, and their curvature is constant.
    indices = np.append(rows, semicontinuous), np.append(columns, semicontinuous)
    cones = (
        Cone(np.array([column, binary, x]), _ROTATED_CONE, np.zeros(3))
        for column, (x, binary) in enumerate(indicators.items(), count)
    )
    padding, (lower, upper) = (0, len(semicontinuous)), program.bounds
    return replace(
        program,
        cost=np.append(program.cost, separable_diagonal / 2),
        hessian=csr_array(
            (np.append(values, -separable_diagonal), indices), (count + len(semicontinuous),) * 2
        ),
        bounds=Bounds(
            np.pad(lower, padding, constant_values=-np.inf),
            np.pad(upper, padding, constant_values=np.inf),
        ),
        is_integer=np.pad(program.is_integer, padding),
        cones=(*program.cones, *cones),
    )


def _find_indicators(program: QuadraticProgram) -> dict[int, int]:
    """Find the binary b of each non-negative column x that has a row `x <= M*b`."""
    (rows, columns, values), (lower, upper) = program.matrix, program.bounds
    limits = program.right_hand_sides
    is_pair = (np.bincount(rows, minlength=len(limits)) == 2) & (limits == 0)
    is_binary = program.is_integer & (lower == 0) & (upper == 1)
    is_switch = is_pair[rows] & (values < 0) & is_binary[columns]
    is_switched = is_pair[rows] & (values > 0) & (lower >= 0)[columns]
    binaries = dict(zip(rows[is_switch].tolist(), columns[is_switch].tolist(), strict=True))
    pairs = zip(rows[is_switched].tolist(), columns[is_switched].tolist(), strict=True)
    return {column: binaries[row] for row, column in pairs if row in binaries}
