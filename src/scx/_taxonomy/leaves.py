"""Small groups of the sampled cells, and how strongly each two of them are split."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._embedding.cells import EmbeddedCells
from .._embedding.gaussians import Gaussians, refine, scatter_of
from .._graph.communities import find_communities
from .._sparse import one_hot
from .._threads import thread_map
from .evidence import Judge, Rule
from .groups import GroupSums, SampledCells
from .separation import Separations
from .strength import Powers, merge_strengths


@dataclass(frozen=True)
class TaxonomyRecipe:
    #: One ensemble member for each.
    resolutions: tuple[float, ...] = (5, 8)
    leaf_resolution: float = 14
    powers: Powers = field(default_factory=Powers)
    rule: Rule = field(default_factory=Rule)


@dataclass(frozen=True)
class Leaves:
    cells: SampledCells
    of_cell: np.ndarray
    #: Leaves by leaves: logarithms, averaged over the ensemble.
    strengths: np.ndarray

    @classmethod
    def find(
        cls,
        embedded: EmbeddedCells,
        recipe: TaxonomyRecipe,
        at_least: int,
        rng: np.random.Generator,
    ) -> Leaves:
        """Over-cluster several times, merge each result greedily, and average over the leaves."""
        cells = SampledCells.of(embedded)
        scatter = scatter_of(cells.directions)

        def over_cluster(task: tuple[float, np.random.Generator]) -> np.ndarray:
            groups = find_communities(cells.affinities, *task, at_least + 2)
            return refine(cells.directions, groups, scatter, at_least)

        resolutions = (recipe.leaf_resolution, *recipe.resolutions)
        tasks = zip(resolutions, rng.spawn(len(resolutions)), strict=True)
        leaves, *members = thread_map(over_cluster, tasks)
        to_leaves, sizes = one_hot(leaves).T.tocsr(), np.bincount(leaves)[:, None]

        def strengths_by(groups: np.ndarray) -> np.ndarray:
            shares = (to_leaves @ one_hot(groups)).toarray() / sizes
            return shares @ merge_strengths(cells.sums(groups), recipe.powers) @ shares.T

        return cls(cells, leaves, np.mean(list(thread_map(strengths_by, members)), axis=0))

    def within(self, clusters: np.ndarray) -> tuple[Leaves, np.ndarray]:
        """Cut where the cells' ``clusters`` divide them, with the cluster of each new leaf."""
        pairs, of_cell = np.unique(np.c_[self.of_cell, clusters], axis=0, return_inverse=True)
        strengths = self.strengths[np.ix_(pairs[:, 0], pairs[:, 0])]
        return Leaves(self.cells, of_cell.ravel(), strengths), pairs[:, 1]

    @cached_property
    def sums(self) -> GroupSums:
        return self.cells.sums(self.of_cell)

    @cached_property
    def judge(self) -> Judge:
        depths = np.bincount(self.of_cell, np.log1p(np.diff(self.cells.linear.indptr)))
        points = self.cells.directions
        separations = Separations(points, self.of_cell, Gaussians.of(points, self.of_cell))
        return Judge(self.strengths, self.sums.sizes, self.sums.genes, depths, separations)
