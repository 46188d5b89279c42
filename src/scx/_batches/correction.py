"""Remove the effects of one or more batch variables from the cells' components."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._sparse import one_hot
from .._threads import thread_map
from .alignment import Verdict
from .patches import Patches
from .study import align_study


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
    alignments = align_study(list(thread_map(lambda rows: Patches.of(points[rows]), members)))
    corrected = points
    for rows, alignment in zip(members, alignments, strict=True):
        if alignment.verdict == "corrected":
            corrected = points.copy() if corrected is points else corrected
            corrected[rows] -= alignment.shifts_at(points[rows])
    return corrected, {int(c): each.verdict for c, each in zip(present, alignments, strict=True)}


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
