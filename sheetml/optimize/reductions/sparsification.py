"""Cumulative rows rewritten as balance equations.

A stock that a sheet carries forward becomes `x1 + ... + xt >= demand` once its formulas are
substituted. HiGHS derives its flow cuts from `stock[t] = stock[t-1] + xt - dt`, and solves a
lot-sizing model in that form about 100 times as fast. The stocks are the slacks of the rows.
"""

from collections import Counter
from dataclasses import replace
from statistics import median_low

import numpy as np

from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.linearization.affine_form import (
    AffineForm,
    collect_entries,
    split_rows,
)
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

# The number of earlier rows that are tried as the parent of a row.
MAX_CANDIDATES = 3
# Larger limits and multipliers would leave too much rounding error in a difference of rows.
MAX_LIMIT, MAX_MULTIPLIER = 1e9, 1e3
MAX_ENTRIES = 1_000_000


def sparsify_rows(program: QuadraticProgram) -> QuadraticProgram:
    """Subtract from each row a parent row that cancels most of it. Slack columns are appended."""
    if len(program.matrix.values) > MAX_ENTRIES:
        return program
    forms = split_rows(program.matrix, -program.right_hand_sides)
    if not (parents := _find_parents(program, forms)):
        return program
    is_linked = np.zeros(len(forms), bool)
    is_linked[[*parents, *(parent for parent, _ in parents.values())]] = True
    slack_rows = np.flatnonzero(is_linked & ~program.is_equality).tolist()
    for column, row in enumerate(slack_rows, len(program.cost)):
        forms[row] += AffineForm.from_column(column)
    differences = {
        row: forms[row] - forms[parent] * multiplier
        for row, (parent, multiplier) in parents.items()
    }
    forms = [differences.get(row, form) for row, form in enumerate(forms)]
    padding, (lower, upper) = (0, len(slack_rows)), program.bounds
    return replace(
        program,
        cost=np.pad(program.cost, padding),
        matrix=collect_entries(forms),
        right_hand_sides=-np.array([form.constant for form in forms]),
        is_equality=program.is_equality | is_linked,
        bounds=Bounds(np.pad(lower, padding), np.pad(upper, padding, constant_values=np.inf)),
        is_integer=np.pad(program.is_integer, padding),
    )


def _find_parents(
    program: QuadraticProgram, forms: list[AffineForm]
) -> dict[int, tuple[int, float]]:
    """Find the parent and its multiplier for each row whose entries it at least halves."""
    # Rows of binaries stay as they are, for HiGHS's clique and cover cuts.
    is_binary = (program.is_integer & (program.bounds.upper - program.bounds.lower <= 1)).tolist()
    latest_rows: dict[int, int] = {}
    parents: dict[int, tuple[int, float]] = {}
    for row in sorted(range(len(forms)), key=lambda row: len(forms[row].terms)):
        form = forms[row]
        if not abs(form.constant) < MAX_LIMIT:
            continue
        columns = [column for column in form.terms if not is_binary[column]]
        votes = Counter(latest_rows[column] for column in columns if column in latest_rows)
        max_size = len(form.terms) // 2
        for parent, _ in votes.most_common(MAX_CANDIDATES):
            terms = forms[parent].terms
            ratios = [form.terms[column] / terms[column] for column in columns if column in terms]
            multiplier = median_low(ratios)
            if len(ratios) < len(form.terms) / 2:
                continue
            size = len((form - forms[parent] * multiplier).terms)
            if size <= max_size and 1 / MAX_MULTIPLIER < abs(multiplier) < MAX_MULTIPLIER:
                parents[row], max_size = (parent, multiplier), size - 1
        latest_rows |= dict.fromkeys(columns, row)
    return parents
