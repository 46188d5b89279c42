"""Align the batches of a study, one after another."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._sparse import one_hot
from .._threads import thread_map
from .alignment import Alignment, Verdict
from .patches import Patches, squared_distances

_MOST_REFERENCE_PATCHES = 200
#: Fewer cells than this do not show where a batch has a population.
_FEWEST_CELLS = 5


@dataclass(frozen=True)
class Batches:
    """One variable whose effect to remove. Both arrays have a code for each cell."""

    codes: np.ndarray
    #: Populations that are known to be the same in every batch, such as an earlier fit's, or -1.
    known: np.ndarray | None = None

    def of_cells(self, rows: np.ndarray) -> Batches:
        return Batches(self.codes[rows], None if self.known is None else self.known[rows])


def correct_batches(
    points: np.ndarray, variables: tuple[Batches, ...]
) -> tuple[np.ndarray, list[dict[int, Verdict]]]:
    """The corrected points, or the same array if none moved, and a verdict on every batch."""
    corrected, verdicts = points, []
    for batches in variables:
        corrected, centred = _centre_known(corrected, batches)
        corrected, found = _align_all(corrected, batches.codes)
        for code in centred:
            found[code] = "corrected"
        verdicts.append(found)
    if corrected is not points:
        # Cosines are taken about the mean, which must not move to the first batch's.
        corrected -= corrected.mean(axis=0, dtype=float) - points.mean(axis=0, dtype=float)
    return corrected, verdicts


def _align_all(points: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, dict[int, Verdict]]:
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    if len(present) < 2:
        return points, {}
    members = np.split(order, starts[1:])
    patches = list(thread_map(lambda rows: Patches.of(points[rows]), members))
    # The richest batch goes first, as it is the likeliest to share populations with the others.
    first, *others = sorted(range(len(patches)), key=lambda place: -_richness(patches[place]))
    reference, owners = patches[first], np.full(len(patches[first]), first)
    corrected, verdicts = points, dict[int, Verdict]({first: "uncorrected"})
    for place in others:
        alignment = Alignment.of(patches[place], reference)
        verdicts[place] = alignment.verdict
        if alignment.verdict == "corrected":
            corrected = points.copy() if corrected is points else corrected
            corrected[members[place]] -= alignment.shifts_at(points[members[place]])
        placed, shared = patches[place].centres - alignment.shifts, alignment.shared
        if shared.any():
            # The batch that it was mostly matched to is now joined to it as well.
            met = owners[squared_distances(placed[shared], reference.centres).argmin(axis=1)]
            partner = int(np.bincount(met, patches[place].weights[shared]).argmax())
            if verdicts[partner] != "corrected":
                verdicts[partner] = alignment.verdict
        # What was new in this batch can be shared with a later one.
        new = np.flatnonzero(~shared & (patches[place].sizes >= _FEWEST_CELLS))
        if len(new := new[: _MOST_REFERENCE_PATCHES - len(reference)]):
            reference = replace(
                reference,
                centres=np.vstack([reference.centres, placed[new]]),
                sizes=np.r_[reference.sizes, patches[place].sizes[new]],
            )
            owners = np.r_[owners, [place] * len(new)]
    return corrected, {int(present[place]): verdict for place, verdict in verdicts.items()}


def _richness(batch: Patches) -> float:
    return float(batch.weights.sum() * min(batch.sizes.sum(), 500))


def _centre_known(points: np.ndarray, batches: Batches) -> tuple[np.ndarray, list[int]]:
    """Give each batch of a known population the same mean. Also list the batches that moved."""
    if batches.known is None or not len(rows := np.flatnonzero(batches.known >= 0)):
        return points, []
    pairs = batches.known[rows].astype(int) * (int(batches.codes.max()) + 1) + batches.codes[rows]
    pairs, groups, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    populations, codes = np.divmod(pairs, int(batches.codes.max()) + 1)
    sums, of_population = one_hot(groups).T @ points[rows], one_hot(populations)
    means = of_population.T @ sums / np.maximum(of_population.T @ sizes, 1)[:, None]
    # The mean of a few cells is mostly their noise.
    shifts = (sums - sizes[:, None] * means[populations]) / (sizes[:, None] + 1)
    moved = np.bincount(populations)[populations] > 1
    if not moved.any():
        return points, []
    corrected = points.copy()
    corrected[rows] -= shifts.astype(np.float32)[groups]
    return corrected, np.unique(codes[moved]).tolist()
