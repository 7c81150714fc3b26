"""The standard moves on a permutation: 2-opt, Or-opt and swap, for a batch at a time.

Each move has an anchor position and a partner position, and brings the partner next to the anchor.
It is written as a map between offsets from the anchor, counted towards the partner.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from sheetml.array_types import Array, Index, Mask

# From offsets, the partner's offset and a segment length, the offsets that supply the new values.
type OffsetMap = Callable[[Index, Index, Index], Index]
type PartnerSampler = Callable[[Array, Index], Index]

# The mean length of a segment that is moved as a whole.
MEAN_SEGMENT_LENGTH = 3
# How often the partner goes to the far side of the anchor, or to an end of the permutation.
FAR_SIDE_PROBABILITY = 0.25
# The mean rank of a partner in its anchor's candidate list.
MEAN_CANDIDATE_RANK = 4
# The candidate lists are sorted again after one batch for each this many values.
VALUES_PER_SORT_INTERVAL = 4
# After a perturbation, this fraction of the anchors is where it changed a value's neighbors.
FOCUS_FRACTION = 0.8


def _reverse_segment(offsets: Index, distances: Index, lengths: Index) -> Index:
    return np.where(offsets <= distances, distances + 1 - offsets, offsets)


def _insert_segment(offsets: Index, distances: Index, lengths: Index) -> Index:
    shifted = np.where(offsets < distances + lengths, offsets - lengths, offsets)
    return np.where(offsets <= lengths, offsets + (distances - 1), shifted)


def _insert_reversed_segment(offsets: Index, distances: Index, lengths: Index) -> Index:
    shifted = np.where(offsets <= distances, offsets - lengths, offsets)
    return np.where(offsets <= np.minimum(lengths, distances), distances + 1 - offsets, shifted)


def _swap_segments(offsets: Index, distances: Index, lengths: Index) -> Index:
    shifts = distances - 1
    lengths = np.minimum(lengths, shifts)
    is_second = (offsets >= distances) & (offsets < distances + lengths)
    return offsets + shifts * (offsets <= lengths) - shifts * is_second


# Each offset map, with whether it moves a segment rather than one value.
OFFSET_MAPS: list[tuple[OffsetMap, bool]] = [
    (_reverse_segment, False),
    (_insert_segment, False),
    (_insert_segment, True),
    (_insert_reversed_segment, True),
    (_swap_segments, False),
    (_swap_segments, True),
]


class PermutationMoves:
    """The moves on the variables `indices`, which are all different.

    A tour's distances are hidden in the formulas, so the candidate list of each value is learned:
    it ranks the other values by the lowest merit of any point that placed them next to it.
    """

    def __init__(self, indices: Index, value_count: int, generator: np.random.Generator) -> None:
        self._indices, self._generator = indices, generator
        self._positions = np.arange(len(indices))
        self._pair_merits = np.full((value_count + 1, value_count + 1), np.inf)
        self._candidate_lists = np.argsort(generator.random(self._pair_merits.shape))
        self._batch_count = 0
        # The anchor's and the partner's value in each point of the last batch.
        self._pairs = np.zeros((2, 0), np.intp)
        self._reference_positions: Index | None = None

    def list_moves(self) -> list[Callable[[Array, int], Array]]:
        samplers = self._sample_uniformly, self._sample_nearby, self._sample_candidates
        return [
            partial(self._apply_move, offset_map, is_segment, sampler)
            for (offset_map, is_segment), sampler in product(OFFSET_MAPS, samplers)
        ]

    def focus_on_changes(self, reference: Array | None) -> None:
        """Prefer anchors whose neighbors differ from those in `reference`, if it is given."""
        self._reference_positions = None if reference is None else self._locate_values(reference)

    def record_merits(self, is_scored: Mask, merits: Array) -> None:
        """Record the `merits` of the points of the last batch that `is_scored` selects."""
        np.minimum.at(self._pair_merits, tuple(self._pairs[:, is_scored]), merits)
        self._batch_count += 1
        if self._batch_count * VALUES_PER_SORT_INTERVAL >= len(self._indices):
            symmetric_merits = np.minimum(self._pair_merits, self._pair_merits.T)
            self._candidate_lists, self._batch_count = symmetric_merits.argsort(kind="stable"), 0

    def _sample_anchors(self, x: Array, count: int) -> Index:
        generator = self._generator
        anchors = generator.integers(len(self._indices), size=count)
        if self._reference_positions is not None:
            positions = self._reference_positions[x[self._indices].astype(np.intp)]
            if (breaks := np.flatnonzero(np.abs(np.diff(positions)) != 1)).size:
                ends = np.concatenate([breaks, breaks + 1])
                focused_anchors = ends[generator.integers(ends.size, size=count)]
                anchors = np.where(
                    generator.random(count) < FOCUS_FRACTION, focused_anchors, anchors
                )
        return anchors

    def _locate_values(self, x: Array) -> Index:
        positions = np.zeros(len(self._candidate_lists), np.intp)
        positions[x[self._indices].astype(np.intp)] = self._positions
        return positions

    def _sample_uniformly(self, x: Array, anchors: Index) -> Index:
        return self._generator.integers(len(self._indices), size=len(anchors))

    def _sample_nearby(self, x: Array, anchors: Index) -> Index:
        """The distance from the anchor is log-uniform."""
        size, draws = len(self._indices), self._generator.uniform(-1, 1, len(anchors))
        distances = np.copysign(1 + (size / 2) ** np.abs(draws), draws).astype(np.intp)
        return (anchors + distances) % size

    def _sample_candidates(self, x: Array, anchors: Index) -> Index:
        draws = self._generator.geometric(1 / MEAN_CANDIDATE_RANK, len(anchors))
        ranks = (draws - 1) % len(self._indices)
        neighbors = self._candidate_lists[x[self._indices[anchors]].astype(np.intp), ranks]
        return self._locate_values(x)[neighbors]

    def _apply_move(
        self,
        offset_map: OffsetMap,
        is_segment: bool,
        sample_partners: PartnerSampler,
        x: Array,
        count: int,
    ) -> Array:
        """Build up to `count` neighbors of `x`, one in each row."""
        generator, size = self._generator, len(self._indices)
        anchors = self._sample_anchors(x, count)
        partners = sample_partners(x, anchors)
        pairs = x[self._indices[[anchors, partners]]].astype(np.intp)
        directions = np.sign(partners - anchors)
        anchors -= directions * (generator.random(count) < FAR_SIDE_PROBABILITY)
        is_change = np.abs(partners - anchors) > 1
        self._pairs = pairs[:, is_change]
        anchors, partners, directions = (
            values[is_change, None] for values in (anchors, partners, directions)
        )
        lengths = np.ones_like(anchors)
        if is_segment:
            lengths += generator.geometric(1 / MEAN_SEGMENT_LENGTH, lengths.shape)
            lengths = np.minimum(lengths, np.where(directions > 0, size - partners, partners + 1))
        offsets = directions * (self._positions - anchors)
        source_offsets = offset_map(offsets, np.abs(partners - anchors), lengths)
        sources = anchors + directions * np.where(offsets > 0, source_offsets, offsets)
        points = np.repeat(x[None], len(anchors), axis=0)
        points[:, self._indices] = x[self._indices][sources]
        return points
