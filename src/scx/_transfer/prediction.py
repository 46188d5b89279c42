"""Label a query, in one pass over its cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._embedding.sampling import balanced_sample
from .._expression.components import fit_projection
from .._expression.matrix import Expression
from .._sparse import one_hot
from .labeller import Calibration, Labeller
from .novelty import allowance, novelty, pooling_neighbors

_CELLS_FOR_SHIFTS, _CELLS_FOR_AXES, _N_AXES = 30_000, 3000, 24
# The most familiar quarter of a batch sets its allowance of distance, up to this many deviations.
_FAMILIAR_SHARE, _MOST_ALLOWED = 0.25, 0.75
# Surprise is allowed type by type, and the true cells may be a small part of those given a type.
_FAMILIAR_SHARE_OF_TYPE = 0.1
_PRIOR_CELLS = 5

_Axes = Callable[[sparse.csr_matrix], np.ndarray]


@dataclass(frozen=True)
class Prediction:
    best: np.ndarray
    probability: np.ndarray
    novelty: np.ndarray
    #: Cells whose novelty is above this are rejected.
    threshold: float

    @property
    def rejected(self) -> np.ndarray:
        return self.novelty > self.threshold


def predict_cells(
    labeller: Labeller,
    calibration: Calibration,
    expression: Expression,
    batches: np.ndarray | None,
    rejection_rate: float,
) -> Prediction:
    model, recipe, own = labeller.discriminant, labeller.recipe, calibration.measures
    n_cells, n_types = expression.n_cells, len(model.bias)
    shifts = np.zeros((1, n_types)) if batches is None else _shifts(labeller, expression, batches)
    codes = np.zeros(n_cells, int) if batches is None else batches
    n_neighbors = pooling_neighbors(min(n_cells, len(own.best)), recipe)
    # Points serve only to pool cells with their neighbours.
    axes: _Axes = _no_axes
    own_axes: _Axes = _no_axes
    if n_neighbors:
        axes = _own_axes(labeller, labeller.features(expression.spaced(_CELLS_FOR_AXES).load()))
        own_axes = _own_axes(labeller, calibration.features)

    def read(logged: sparse.csr_matrix, codes: np.ndarray) -> tuple[np.ndarray, ...]:
        features = labeller.features(logged)
        scores = model.scores(features)
        found = labeller.measure(logged, scores, shifts[codes])
        probability = softmax(model.logits(scores), axis=1).max(axis=1)
        return found.best, probability, found.distance, found.surprise, axes(features)

    best, probability, distance, surprise, points = map(
        np.concatenate, zip(*expression.map(read, codes), strict=True)
    )
    distance -= np.minimum(allowance(distance, own.distance, codes, _FAMILIAR_SHARE), _MOST_ALLOWED)
    if batches is not None:
        share = _FAMILIAR_SHARE_OF_TYPE
        by_batch = allowance(surprise, own.surprise, batches, share)
        surprise -= allowance(surprise, own.surprise, batches * n_types + best, share, by_batch)

    usual = novelty(own.distance, own.surprise, own_axes(calibration.features), n_neighbors, recipe)
    threshold = np.quantile(
        usual, 1 - rejection_rate, weights=calibration.weights, method="inverted_cdf"
    )
    return Prediction(
        best=best,
        probability=probability,
        novelty=novelty(distance, surprise, points, n_neighbors, recipe),
        threshold=float(threshold) if rejection_rate else np.inf,
    )


def align_types(
    points: np.ndarray, prediction: Prediction, batches: np.ndarray, centres: np.ndarray
) -> None:
    """Move each batch's cells of a type onto the reference's ``centres``, in place.

    Rejected cells move with their batch, so they stay apart from the type that they resemble.
    """
    known = np.flatnonzero(~prediction.rejected & ~np.isnan(centres[prediction.best, 0]))
    if not len(known):
        return
    pairs, pair_of = np.unique(
        batches[known] * len(centres) + prediction.best[known], return_inverse=True
    )
    batch_of, counts = pairs // len(centres), np.bincount(pair_of)[:, None]
    members = sparse.csr_matrix(
        (np.ones(len(known), np.float32), (pair_of, known)), (len(pairs), len(points))
    )
    sums = members @ points - counts * centres[pairs % len(centres)]
    in_batch = one_hot(batch_of, batches.max() + 1).T
    by_batch = (in_batch @ sums) / (in_batch @ counts + _PRIOR_CELLS)
    by_pair = (sums + _PRIOR_CELLS * by_batch[batch_of]) / (counts + _PRIOR_CELLS)
    moves, places = np.vstack([by_batch, by_pair]).astype(np.float32), batches.copy()
    places[known] = len(by_batch) + pair_of
    points -= moves[places]


def _shifts(labeller: Labeller, expression: Expression, batches: np.ndarray) -> np.ndarray:
    model, some = labeller.discriminant, balanced_sample(batches, _CELLS_FOR_SHIFTS)
    parts = expression.of_cells(some).map(lambda logged: model.scores(labeller.features(logged)))
    scores = np.vstack(list(parts))
    best = model.logits(scores).argmax(axis=1)
    return labeller.territories.shifts(scores, best, batches[some], batches.max() + 1)


def _own_axes(labeller: Labeller, features: sparse.csr_matrix) -> _Axes:
    """In the reference's axes, cells of a new type would be neighbours of known ones."""
    return fit_projection(features, labeller.discriminant.scale, _N_AXES, iterations=2)


def _no_axes(features: sparse.csr_matrix) -> np.ndarray:
    return np.empty((features.shape[0], 0), np.float32)
