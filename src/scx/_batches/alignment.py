"""The correction of one batch against the others, its reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._threads import blocks, thread_map
from .evidence import Evidence
from .matching import Matching, best_translation
from .patches import Patches

Verdict = Literal["corrected", "no shift", "uncorrected"]

#: A batch that lies this near to the reference, in units of the noise, mixes with it as it is.
_NEAR = 0.4
#: How much a cell prefers its nearest patch, per unit of noise.
_SHARPNESS = 4
_CELLS_PER_TASK = 8192


@dataclass(frozen=True)
class Alignment:
    """``points - alignment.shifts_at(points)`` are a batch's cells among the reference's."""

    patches: Patches
    verdict: Verdict
    #: For each patch, its shift, and whether the reference has its like.
    shifts: np.ndarray
    shared: np.ndarray

    @classmethod
    def none(cls, batch: Patches) -> Alignment:
        return cls(batch, "uncorrected", np.zeros_like(batch.centres), np.zeros(len(batch), bool))

    @classmethod
    def of(cls, batch: Patches, reference: Patches) -> Alignment:
        unmoved = np.zeros_like(batch.centres)
        if min(len(batch), len(reference)) < 2:
            return cls.none(batch)
        in_place = Matching.starting_from(batch, reference, unmoved).without_enriched()
        best, evidence = in_place, Evidence.of(in_place)
        near = evidence.shares_populations and evidence.distance < _NEAR
        # A shift larger than the distance between types needs a better start.
        if not near and (not evidence.has_common_shift or evidence.distance > 1):
            start = best_translation(batch, reference)
            moved = Matching.starting_from(batch, reference, start).without_enriched()
            rival = Evidence.of(moved)
            if rival.has_common_shift and (
                not evidence.has_common_shift or rival.breadth > 1.1 * evidence.breadth
            ):
                best, evidence = moved, rival
        if evidence.has_common_shift:
            best = best.settled()
            return cls(batch, "corrected", best.shifts, best.mutuality > 0.3)
        shared = near & (in_place.mutuality > 0.3)
        return cls(batch, "no shift" if near else "uncorrected", unmoved, shared)

    @property
    def placed(self) -> np.ndarray:
        return self.patches.centres - self.shifts

    def shifts_at(self, points: np.ndarray) -> np.ndarray:
        def of_part(part: slice) -> np.ndarray:
            return self.patches.memberships(points[part], _SHARPNESS) @ self.shifts

        return np.vstack(list(thread_map(of_part, blocks(len(points), _CELLS_PER_TASK))))
