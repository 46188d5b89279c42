"""A classifier for one column of a reference's labels, on the genes that one query has."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._embedding.sampling import balanced_sample
from .._expression.components import Projection
from .._model.explanations import CellMargin, runner_up
from .._model.genes import ModelGenes
from .._model.sample import FitSample
from .._sparse import as_csr, group_sums, select_columns
from .discriminant import Discriminant, Training, fit_discriminant
from .novelty import Territories, Yardstick
from .profiles import N_EXAMPLES, Profiles, overall_expectation
from .recipe import TransferRecipe
from .surprise import Expectation, count_units, total_surprise

# A type's level of a gene is pulled towards the reference's by this many cells.
_PRIOR_CELLS = 5


@dataclass(frozen=True)
class Features:
    """From the genes that a query has, to what the classifier reads."""

    columns: np.ndarray
    #: For a model that kept no genes of its cells, only their components.
    projection: Projection | None = None

    def __call__(self, logged: sparse.csr_matrix) -> sparse.csr_matrix:
        chosen = select_columns(logged, self.columns)
        return chosen if self.projection is None else as_csr(self.projection(chosen))


@dataclass(frozen=True)
class Measures:
    """Of some cells. The distance and the surprise are in deviations from the reference's."""

    best: np.ndarray
    distance: np.ndarray
    surprise: np.ndarray


@dataclass(frozen=True)
class Labeller:
    features: Features
    discriminant: Discriminant
    territories: Territories
    expectation: Expectation
    distance_yardstick: Yardstick
    #: None where the reference cannot say how much surprise is usual.
    surprise_yardstick: Yardstick | None
    recipe: TransferRecipe

    def measure(
        self, logged: sparse.csr_matrix, scores: np.ndarray, shifts: np.ndarray
    ) -> Measures:
        best = self.discriminant.logits(scores).argmax(axis=1)
        distance = self.territories.distances(scores - shifts, best, self.recipe.blandness)
        if self.surprise_yardstick is None:
            depth = np.log1p(select_columns(logged, self.features.columns).getnnz(axis=1))
            surprise = np.zeros(len(best))
        else:
            depth = np.log1p(np.diff(logged.indptr))
            surprising = self.expectation.surprising(logged, count_units(logged), best)
            surprise = self.surprise_yardstick(total_surprise(surprising), best, depth)
        return Measures(best, self.distance_yardstick(distance, best, depth), surprise)

    def margin(self, logged: sparse.csr_matrix, own: int, against: int | None) -> CellMargin:
        """One cell's log odds of its ``own`` type over another, or over its runner-up."""
        model, projection = self.discriminant, self.features.projection
        logits = model.logits(model.scores(self.features(logged))[0])
        rival = runner_up(logits, own) if against is None else against
        weights = (model.weights[:, own] - model.weights[:, rival]) / model.temperature
        centre = model.centre
        if projection is not None:
            weights, centre = projection.loadings @ weights, projection.mean
        genes = (logged[:, self.features.columns].toarray()[0] - centre) * weights.astype(float)
        other = {"baseline": (float(logits[own] - logits[rival] - genes.sum()), False)}
        return CellMargin(rival, "logits", genes, np.zeros_like(genes), other, centre)

    def unexplained(self, logged: sparse.csr_matrix, own: int) -> tuple[np.ndarray, np.ndarray]:
        """For one cell: each gene's signed surprise, and the value that its type would have."""
        bits = self.expectation.signed_surprise(logged.toarray()[0], count_units(logged)[0], own)
        return bits, np.log1p(self.expectation.levels[own])


@dataclass(frozen=True)
class Calibration:
    """The reference's examples, measured as if they were new cells."""

    features: sparse.csr_matrix
    measures: Measures
    #: How many of the reference's cells each stands for.
    weights: np.ndarray


def from_profiles(
    genes: ModelGenes,
    profiles: Profiles,
    of_group: np.ndarray,
    present: np.ndarray,
    recipe: TransferRecipe,
) -> tuple[Labeller, Calibration]:
    """``of_group`` gives each group's type, or -1. ``present`` marks the genes of the query."""
    examples, used = profiles.examples, present[profiles.varying]
    kept = np.flatnonzero(of_group[examples.groups] >= 0)
    groups, shared = examples.groups[kept], np.flatnonzero(present)
    logged = select_columns(as_csr(examples.matrix()[kept]), shared)
    features = Features(shared.searchsorted(profiles.varying[used]))
    members = of_group == np.arange(of_group.max() + 1)[:, None]
    counted = members @ profiles.counted
    training = Training(
        means=(members * profiles.counted) @ profiles.means[:, used] / counted.clip(1)[:, None],
        counted=counted,
        sizes=members @ profiles.sizes,
        examples=features(logged),
        types=of_group[groups],
        weights=profiles.sizes[groups] / np.bincount(groups)[groups],
    )
    overall = overall_expectation(genes, len(counted), profiles.counted.sum())
    levels, cell_weights = overall.levels[:, shared], overall.cell_weights[:, shared]
    # A gene's overall level is shared out among the types as their mean logarithms suggest.
    usual = profiles.counted @ np.expm1(profiles.means[:, used]) / profiles.counted.sum()
    folds = np.expm1(training.means) / np.maximum(usual, 1e-12)
    trust = (counted / (counted + _PRIOR_CELLS))[:, None]
    levels[:, features.columns] *= trust * folds + 1 - trust
    cell_weights[:, features.columns] += 1 / (counted + _PRIOR_CELLS)[:, None]
    expectation = Expectation(np.ascontiguousarray(levels), np.ascontiguousarray(cell_weights))

    depth = np.log1p(
        examples.detected[kept] * examples.detection[shared].sum() / examples.detection.sum()
    )
    labeller, calibration = _train(features, training, expectation, depth, recipe)
    best = calibration.measures.best
    surprise = total_surprise(
        expectation.surprising(logged, examples.units[kept], best, best == training.types)
    )
    yardstick = Yardstick.fit(surprise, best, depth, len(counted))
    measures = replace(calibration.measures, surprise=yardstick(surprise, best, depth))
    return replace(labeller, surprise_yardstick=yardstick), replace(calibration, measures=measures)


def from_components(
    genes: ModelGenes,
    projection: Projection,
    sample: FitSample,
    of_leaf: np.ndarray,
    present: np.ndarray,
    recipe: TransferRecipe,
) -> tuple[Labeller, Calibration]:
    """For a fit that has no profiles, and whose matrix is gone. It cannot measure surprise."""
    used, shared = present[genes.chosen], np.flatnonzero(present)
    labelled = np.flatnonzero(of_leaf[sample.leaves] >= 0)
    points, types = as_csr(sample.uncorrected[labelled]), of_leaf[sample.leaves[labelled]]
    counted, some = (
        np.bincount(types, minlength=of_leaf.max() + 1),
        balanced_sample(types, N_EXAMPLES),
    )
    training = Training(
        means=group_sums(points, types, len(counted)) / counted.clip(1)[:, None],
        counted=counted,
        sizes=counted.clip(1),
        examples=as_csr(points[some]),
        types=types[some],
        weights=counted[types[some]] / np.bincount(types[some])[types[some]],
    )
    # The genes that remain must carry a cell as far as all of them did.
    loadings = projection.loadings[used] / np.float32(genes.share_of_model(present))
    features = Features(
        shared.searchsorted(genes.chosen[used]),
        Projection(projection.mean[used], loadings, projection.origin),
    )
    overall = overall_expectation(genes, len(counted), len(sample))
    expectation = Expectation(overall.levels[:, shared], overall.cell_weights[:, shared])
    depth = np.log1p(sample.detected[labelled[some]] * used.mean())
    return _train(features, training, expectation, depth, recipe)


def _train(
    features: Features,
    training: Training,
    expectation: Expectation,
    depth: np.ndarray,
    recipe: TransferRecipe,
) -> tuple[Labeller, Calibration]:
    discriminant, scores, best = fit_discriminant(training, recipe)
    territories, scores = Territories.fit(
        scores, training.types, best, training.weights, discriminant.covariance
    )
    distance = territories.distances(scores, best, recipe.blandness)
    yardstick = Yardstick.fit(distance, best, depth, len(training.means))
    measures = Measures(best, yardstick(distance, best, depth), np.zeros(len(best)))
    return (
        Labeller(features, discriminant, territories, expectation, yardstick, None, recipe),
        Calibration(training.examples, measures, training.weights),
    )
