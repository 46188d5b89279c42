"""A batch, summed up as small groups of similar cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MOST_CELLS, _MOST_PATCHES, _FEWEST_CELLS = 2000, 48, 3
_ROUNDS = 6
#: A population with fewer cells than this counts for less than half of a large one.
_SMALL_POPULATION = 10


@dataclass(frozen=True)
class Patches:
    """Averaging takes most of the noise out of the centres, so distances between them are real."""

    centres: np.ndarray
    sizes: np.ndarray
    #: A cell's mean squared distance from the centre of its patch: the unit of all distances.
    noise: float
    #: How many of the last patches were taken in from other batches.
    n_added: int = 0

    @classmethod
    def of(cls, points: np.ndarray) -> Patches:
        """By k-means, on a bounded number of the points."""
        # A fixed seed: the correction then does not depend on the fit's.
        rng = np.random.default_rng(0)
        points = points[rng.permutation(len(points))[:_MOST_CELLS]]
        count = int(np.clip(min(1.2 * np.sqrt(len(points)), len(points) / 3), 1, _MOST_PATCHES))
        centres = _spread_out(points, count, rng)
        for _ in range(_ROUNDS):
            nearest = _nearness(points, centres).argmax(axis=1)
            members = (nearest == np.arange(len(centres))[:, None]).astype(np.float32)
            sizes = members.sum(axis=1)
            kept = sizes >= min(_FEWEST_CELLS, len(points) / count / 4)
            centres, sizes = members[kept] @ points / sizes[kept, None], sizes[kept]
        left = squared_distances(points, centres).min(axis=1).sum()
        return cls(centres, sizes, float(left / max(len(points) - len(centres), 1)) + 1e-12)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def spacing(self) -> np.ndarray:
        """The :meth:`distances` among these patches."""
        return self.distances(self)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each population's patches weigh about 1 in all, however many cells it has."""
        return self.sizes / (np.exp(-self.spacing / self.noise) @ self.sizes + _SMALL_POPULATION)

    def distances(self, other: Patches, shifts: np.ndarray | float = 0) -> np.ndarray:
        """Squared, from the centres less ``shifts``, and without the noise that is left in them."""
        errors = self.noise / self.sizes[:, None] + other.noise / other.sizes
        return np.maximum(squared_distances(self.centres - shifts, other.centres) - errors, 0)

    def landmarks(self, count: int) -> np.ndarray:
        """The centres of patches that are far apart and not tiny."""
        chosen, trust = [int(self.sizes.argmax())], np.minimum(self.sizes, _SMALL_POPULATION)
        for _ in range(min(count, len(self)) - 1):
            chosen.append(int((self.spacing[chosen].min(axis=0) * trust).argmax()))
        return self.centres[chosen]

    def memberships(self, points: np.ndarray, sharpness: float) -> np.ndarray:
        """Each point's share in each patch."""
        return softmax(_nearness(points, self.centres) * np.float32(sharpness / self.noise), axis=1)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(_squared_lengths(first)[:, None] - _nearness(first, second), 0)


def softmax(scores: np.ndarray, axis: int) -> np.ndarray:
    # The floor keeps float32 out of its subnormal range, where arithmetic is slow.
    odds = np.exp(np.maximum(scores - scores.max(axis, keepdims=True), -30))
    return odds / odds.sum(axis, keepdims=True)


def _squared_lengths(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _nearness(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Minus the squared distances, but for a constant in each row."""
    return points @ (2 * centres.T) - _squared_lengths(centres)


def _spread_out(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Seeds drawn by their distance from the earlier ones, so that small types get one too."""
    lengths = _squared_lengths(points)
    chosen, gaps = [0], np.full(len(points), np.inf)
    for draw in rng.random(count - 1):
        last = chosen[-1]
        gaps = np.minimum(gaps, lengths + lengths[last] - points @ (2 * points[last]))
        odds = np.cumsum(gaps**2)
        chosen.append(min(int(odds.searchsorted(draw * odds[-1])), len(points) - 1))
    return points[chosen]
