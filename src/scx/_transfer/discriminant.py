"""Linear discriminant analysis, with a covariance of a few factors plus each gene's own noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from .._expression.components import fit_projection
from .._products import product
from .._sparse import as_csr, group_sums, one_hot, with_values
from .._threads import thread_map
from .recipe import TransferRecipe

_FOLDS = 5
# A type's own variance of a gene is pulled towards that of all types by this many cells.
_PRIOR_CELLS = 10
_TEMPERATURES = (0.1, 100)
_LEAST_NOISE = 0.05


@dataclass(frozen=True)
class Training:
    #: Types by features, over ``counted`` cells. The reference has ``sizes``.
    means: np.ndarray
    counted: np.ndarray
    sizes: np.ndarray
    #: Some of the counted cells, with their types and how many cells each stands for.
    examples: sparse.csr_matrix
    types: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Discriminant:
    """``scores = (features - centre) @ weights``; with ``bias`` they are log-likelihoods."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    log_priors: np.ndarray
    #: Divides the log-likelihoods, so that the probabilities hold on cells left out of training.
    temperature: float
    #: One over each feature's deviation within the types.
    scale: np.ndarray
    #: The covariance of the scores within a type, if the model were true.
    covariance: np.ndarray

    def scores(self, features: sparse.csr_matrix) -> np.ndarray:
        return product(features, self.weights) - self.centre @ self.weights

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return (scores + self.bias) / self.temperature + self.log_priors


def fit_discriminant(
    training: Training, recipe: TransferRecipe
) -> tuple[Discriminant, np.ndarray, np.ndarray]:
    """Also each example's scores and best type, from a fit that left it out."""
    examples, types, means = training.examples, training.types, training.means
    n_types, priors = len(means), training.sizes**recipe.prior_power
    priors = priors / priors.sum()
    variances = _variances(training, priors)
    pooled = priors @ variances
    # The floor keeps genes that are seen in a handful of cells from deciding.
    scale = (1 / np.sqrt(pooled + np.median(pooled))).astype(np.float32)
    centre = (priors @ means).astype(np.float32)

    def without(left_out: np.ndarray) -> Discriminant:
        counted = training.counted - np.bincount(types[left_out], minlength=n_types)
        removed = group_sums(as_csr(examples[left_out]), types[left_out], n_types)
        sums = means * training.counted[:, None] - removed
        offsets = (sums / np.maximum(counted, 1)[:, None] - centre) * scale
        noise = recipe.shrinkage * variances * scale**2 / np.maximum(counted, 1e-3)[:, None]
        signal = np.maximum(priors @ ((offsets**2 - noise) * (counted > 0)[:, None]), 1e-4)
        offsets *= signal / (signal + noise)
        axes, strengths = _factors(as_csr(examples[~left_out]), types[~left_out], scale, recipe)
        rest = max(pooled @ scale**2 - strengths.sum(), 0) / max(len(scale) - len(strengths), 1)
        # Up to a factor, the inverse of the factors plus noise, by the Woodbury identity.
        solved = (
            offsets.T
            - (axes * (strengths / (strengths + rest + _LEAST_NOISE))) @ (offsets @ axes).T
        )
        covariance, weights = offsets @ solved, (solved * scale[:, None]).astype(np.float32)
        bias = -covariance.diagonal() / 2
        return Discriminant(centre, weights, bias, np.log(priors), 1.0, scale, covariance)

    folds = np.argsort(np.argsort(types, kind="stable")) % _FOLDS
    *parts, whole = thread_map(without, [folds == fold for fold in range(_FOLDS + 1)])
    scores, biases = np.empty((2, len(types), n_types))
    for fold, part in enumerate(parts):
        scores[folds == fold] = part.scores(as_csr(examples[folds == fold]))
        biases[folds == fold] = part.bias

    def logits(log_temperature: float) -> np.ndarray:
        return (scores + biases) / np.exp(log_temperature) + whole.log_priors

    def loss(log_temperature: float) -> float:
        own = log_softmax(logits(log_temperature), axis=1)[np.arange(len(types)), types]
        # The floor keeps a few wrong labels from setting the temperature of all.
        return -float(training.weights @ np.logaddexp(own, np.log(1e-3)))

    found = minimize_scalar(loss, bounds=np.log(_TEMPERATURES), options={"xatol": 0.02}).x
    return replace(whole, temperature=float(np.exp(found))), scores, logits(found).argmax(axis=1)


def _variances(training: Training, priors: np.ndarray) -> np.ndarray:
    """Types by features: the examples' variance about the types' means."""
    examples, types, means = training.examples, training.types, training.means
    counts = np.bincount(types, minlength=len(means))[:, None]
    first, second = (
        group_sums(with_values(examples, examples.data**power), types, len(means))
        for power in (1, 2)
    )
    squares = np.maximum(second - 2 * first * means + counts * means**2, 0)
    pooled = priors @ (squares / np.maximum(counts, 1))
    least = 0.05 * np.median(pooled) + 1e-6
    return (squares + _PRIOR_CELLS * pooled) / (counts + _PRIOR_CELLS) + least


def _factors(
    cells: sparse.csr_matrix, types: np.ndarray, scale: np.ndarray, recipe: TransferRecipe
) -> tuple[np.ndarray, np.ndarray]:
    """The leading axes of the scaled features within the types, and the variance along each."""
    members = one_hot(np.unique(types, return_inverse=True)[1]).toarray()
    members /= np.sqrt(members.sum(axis=0))
    projection = fit_projection(
        cells, scale, recipe.n_factors, iterations=2, equal_cells=False, ignore=members
    )
    along = projection(cells)
    along -= members @ (members.T @ along)
    return projection.loadings / scale[:, None], (along**2).mean(axis=0)
