"""Find each patch's counterpart in a reference, and the shift that takes it there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .patches import Patches, softmax, squared_distances

# Squared distances, in units of the noise: how much nearer a rival must be to take a patch's
# counterpart, and how far shifts are averaged while matching and in the end.
_RIVALRY, _REACH, _FINAL_REACH = 0.25, 0.5, 2
#: A population's own shift and the batch's common one count alike at this many cells.
_PRIOR_CELLS = 8
#: How many times more abundant, and more deviant in its shift, a population may be than the usual.
_ENRICHMENT, _STRAYING = 5, 6


@dataclass(frozen=True)
class Matching:
    """A row for each patch of the batch."""

    batch: Patches
    reference: Patches
    #: From the counterpart to the patch.
    offsets: np.ndarray
    #: The offsets, averaged over each population. Those with no counterpart get the common one.
    shifts: np.ndarray
    #: From 0 to 1: how far the patch and its counterpart each prefer the other.
    mutuality: np.ndarray
    #: The patches that may have a say.
    allowed: np.ndarray

    @classmethod
    def starting_from(
        cls,
        batch: Patches,
        reference: Patches,
        shifts: np.ndarray,
        allowed: np.ndarray | None = None,
        rounds: int = 3,
        reach: float = _REACH,
    ) -> Matching:
        """Match, estimate the shifts, and match again.

        A type that the reference lacks loses its nearest patches there to their true counterparts.
        """
        allowed = np.ones(len(batch), bool) if allowed is None else allowed
        noise = shared_noise(batch, reference)
        together = np.exp(-batch.spacing / (reach * noise))
        for _ in range(rounds):
            scores = batch.distances(reference, shifts) / (-_RIVALRY * noise)
            pairs = np.sqrt(softmax(scores, axis=0) * softmax(scores, axis=1))
            strength = pairs.sum(axis=1)
            offsets = batch.centres - pairs @ reference.centres / strength[:, None]
            mutuality = np.minimum(strength, 1) * allowed
            common = np.average(offsets, axis=0, weights=mutuality * batch.weights)
            votes = together * (mutuality * batch.sizes)
            shifts = votes @ offsets + _PRIOR_CELLS * common
            shifts /= votes.sum(axis=1, keepdims=True) + _PRIOR_CELLS
        return cls(batch, reference, offsets, shifts, mutuality, allowed)

    @property
    def noise(self) -> float:
        return shared_noise(self.batch, self.reference)

    @property
    def counterparts(self) -> np.ndarray:
        return self.batch.centres - self.offsets

    @property
    def weights(self) -> np.ndarray:
        weights = self.mutuality * self.batch.weights
        return weights / weights.sum()

    def without_enriched(self) -> Matching:
        """A population that a sample was enriched for would drag its nearest relative along."""
        theirs = squared_distances(self.counterparts, self.reference.centres)
        ratios = np.exp(-self.batch.spacing / self.noise) @ self.batch.sizes
        ratios /= np.exp(-theirs / self.noise) @ self.reference.sizes + 1
        # Far below the median, because the enriched population can hold most of the weight.
        allowed = ratios < _ENRICHMENT * _quantile(ratios, self.weights, 0.15)
        if allowed.all():
            return self
        common = np.average(self.offsets, axis=0, weights=self.weights * allowed)
        return self.starting_from(self.batch, self.reference, common, allowed)

    def settled(self) -> Matching:
        """A population whose shift is far from all others' has met another type, not itself."""
        common = self.weights @ self.offsets
        straying = ((self.shifts - common) ** 2).sum(axis=1)
        usual = straying <= _STRAYING * _quantile(straying, self.weights, 0.5) + 0.1 * self.noise
        allowed = self.allowed & usual
        start = np.where(allowed[:, None], self.shifts, common)
        return self.starting_from(self.batch, self.reference, start, allowed, 5, _FINAL_REACH)


def shared_noise(batch: Patches, reference: Patches) -> float:
    return (batch.noise + reference.noise) / 2


def best_translation(batch: Patches, reference: Patches) -> np.ndarray:
    """The one shift that brings the most populations together, however large it is."""

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, None] - second).reshape(-1, first.shape[1])

    means = [np.average(each.centres, axis=0, weights=each.sizes) for each in (batch, reference)]
    trials = np.vstack(
        [differences(batch.landmarks(6), reference.landmarks(16)), np.subtract(*means)]
    )
    left = squared_distances(differences(batch.centres, reference.centres), trials)
    left = left.reshape(len(batch), len(reference), -1) / shared_noise(batch, reference)
    scores = batch.weights @ (1 / (1 + left.min(axis=1)))
    scores += reference.weights @ (1 / (1 + left.min(axis=0)))
    return trials[scores.argmax()]


def _quantile(measure: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(measure, share, weights=weights, method="inverted_cdf"))
