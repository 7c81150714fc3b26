"""Split rows into folds: at random, by group, or in time order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.errors import SheetmlError
from sheetml.grid import Area
from sheetml.optimize import SolveOptions

# The fractions of a series that may precede the first fold, in order of preference. A model may
# need more than half for its start values, as Holt-Winters needs two seasonal cycles.
FIRST_WINDOW_FRACTIONS = (1 / 2, 2 / 3, 3 / 4, 5 / 6, 9 / 10)


class Fold(NamedTuple):
    """The sorted rows that are `held_out` and scored, and all that are `excluded` from the fit."""

    held_out: Index
    excluded: Index


@dataclass(frozen=True)
class ValidationSplit:
    """Either `fold_count` folds or, if that is 0, one fold of `holdout_fraction` of the rows.

    If `is_time_ordered`, each fold is predicted from the rows before it. If `is_grouped`, a fold
    consists of whole groups, which `group_area` or the formulas define.
    """

    fold_count: int = 0
    holdout_fraction: float = 0.0
    seed: int = 0
    solve_options: SolveOptions = field(default_factory=SolveOptions)
    is_time_ordered: bool = False
    is_grouped: bool = False
    group_area: Area | None = None

    def get_refit_options(self, seed: int) -> SolveOptions:
        """Get the options of one refit, which has the whole `time_limit` to itself."""
        return replace(self.solve_options, seed=seed, verbose=False)

    def iter_fold_plans(
        self, rows: Index, group_labels: Index | None, class_codes: Index | None
    ) -> Iterator[list[Fold]]:
        """Yield ways to split the sorted `rows`, each with more training rows than the last.

        `group_labels` and `class_codes` are aligned with `rows`. Only random folds of single rows
        are stratified by class, and only time-ordered folds have more than one plan.
        """
        # A unit is a row or a group. Groups are numbered in the order of their first rows.
        units = np.arange(len(rows))
        if group_labels is not None:
            _, first_rows, codes = np.unique(group_labels, return_index=True, return_inverse=True)
            units, class_codes = np.argsort(np.argsort(first_rows))[codes], None
        unit_count = int(units.max(initial=-1)) + 1
        holdout_count = round(unit_count * self.holdout_fraction)
        max_fold_count = unit_count // 2 if self.is_time_ordered else unit_count
        is_holdout_valid = 0 < holdout_count < unit_count - 1
        if not (self.fold_count <= max_fold_count if self.fold_count else is_holdout_valid):
            noun = "rows" if group_labels is None else "groups of rows"
            raise SheetmlError(
                f"There are only {unit_count} {noun}, too few to be split in that way."
            )
        if not self.is_time_ordered:
            draws = self._draw_units(unit_count, holdout_count, class_codes)
            held_out_rows = (rows[np.isin(units, draw)] for draw in draws)
            yield [Fold(held_out, held_out) for held_out in held_out_rows]
            return
        for blocks in self._iter_time_blocks(unit_count, holdout_count):
            yield [Fold(rows[np.isin(units, block)], rows[units >= block[0]]) for block in blocks]

    def _draw_units(
        self, unit_count: int, holdout_count: int, class_codes: Index | None
    ) -> list[Index]:
        order = np.random.default_rng(self.seed).permutation(unit_count)
        if class_codes is not None:
            order = order[np.argsort(class_codes[order], kind="stable")]
        if self.fold_count:
            return [order[fold :: self.fold_count] for fold in range(self.fold_count)]
        positions = (np.arange(holdout_count) + 0.5) * unit_count / holdout_count
        return [order[positions.astype(int)]]

    def _iter_time_blocks(self, unit_count: int, holdout_count: int) -> Iterator[list[Index]]:
        """Yield the last units in consecutive blocks, for a rolling origin."""
        if not self.fold_count:
            yield [np.arange(unit_count - holdout_count, unit_count)]
            return
        for fraction in FIRST_WINDOW_FRACTIONS:
            later_units = np.arange(round(unit_count * fraction), unit_count)
            if len(later_units) >= self.fold_count:
                yield np.array_split(later_units, self.fold_count)
