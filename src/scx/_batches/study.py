"""Align the batches of a study, one after another and then together."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .alignment import Alignment
from .patches import Patches, squared_distances

_MOST_REFERENCE_PATCHES = 200
#: Fewer cells than this do not show where a batch has a population.
_FEWEST_CELLS = 5
_ROUNDS = 3
#: Low, so that a region takes in a whole population.
_SHARPNESS = 1


def align_study(batches: list[Patches]) -> list[Alignment]:
    # The richest batch goes first, as it is the likeliest to share populations with the others.
    first, *others = sorted(range(len(batches)), key=lambda place: -_richness(batches[place]))
    alignments = [Alignment.none(batch) for batch in batches]
    reference = batches[first]
    # The batch and the patch that each patch of the reference came from.
    origins = np.array([(first, patch) for patch in range(len(reference))])
    for place in others:
        alignment = alignments[place] = Alignment.of(batches[place], reference)
        if alignment.shared.any():
            _mark_partners(alignments, alignment, reference, origins)
        # What was new in this batch can be shared with a later one.
        new = np.flatnonzero(~alignment.shared & (alignment.patches.sizes >= _FEWEST_CELLS))
        if len(new := new[: _MOST_REFERENCE_PATCHES - len(reference)]):
            reference = replace(
                reference,
                centres=np.vstack([reference.centres, alignment.placed[new]]),
                sizes=np.r_[reference.sizes, alignment.patches.sizes[new]],
                n_added=reference.n_added + len(new),
            )
            origins = np.vstack([origins, [(place, patch) for patch in new]])
    for _ in range(_ROUNDS):
        alignments = _centred(alignments, reference)
    return alignments


def _richness(batch: Patches) -> float:
    return float(batch.weights.sum() * min(batch.sizes.sum(), 500))


def _mark_partners(
    alignments: list[Alignment], new: Alignment, reference: Patches, origins: np.ndarray
) -> None:
    """The patches that ``new`` was matched to are shared too, and their batch is joined to it."""
    distances = squared_distances(new.placed[new.shared], reference.centres)
    met = distances.argmin(axis=1)
    for place, patch in origins[
        np.union1d(met, np.flatnonzero(distances.min(axis=0) < 0.5 * reference.noise))
    ]:
        alignments[place].shared[patch] = True
    partner = int(np.bincount(origins[met, 0], new.patches.weights[new.shared]).argmax())
    if alignments[partner].verdict != "corrected":
        alignments[partner] = replace(alignments[partner], verdict=new.verdict)


def _centred(alignments: list[Alignment], reference: Patches) -> list[Alignment]:
    """Give every corrected batch the same mean, in each broad region that it shares.

    Matching stops once two populations overlap, which can leave their means a little apart.
    """

    def totals(alignment: Alignment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        memberships = reference.memberships(alignment.placed, _SHARPNESS)
        cells = memberships.T * (alignment.patches.sizes * alignment.shared)
        return memberships, cells.sum(axis=1, keepdims=True), cells @ alignment.placed

    moving = [place for place, each in enumerate(alignments) if each.verdict == "corrected"]
    sizes, sums = np.full((len(reference), 1), 1e-6), np.zeros(reference.centres.shape)
    for place in moving:
        _, own_sizes, own_sums = totals(alignments[place])
        sizes, sums = sizes + own_sizes, sums + own_sums
    centred = list(alignments)
    for place in moving:
        memberships, own_sizes, own_sums = totals(alignments[place])
        left = (own_sums - own_sizes * sums / sizes) / (own_sizes + _FEWEST_CELLS)
        shifts = alignments[place].shifts + (memberships @ left).astype(np.float32)
        centred[place] = replace(alignments[place], shifts=shifts)
    return centred
