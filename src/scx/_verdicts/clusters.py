"""Labelled cells, and the measures of their clusters, each taken when first needed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from .._embedding.recipe import EmbeddingRecipe
from .._embedding.sampling import sample_groups
from .._expression.components import Projection
from .._expression.genes import GeneMoments, best_genes
from .._expression.matrix import Expression, linear
from .._graph.neighbors import unit_rows
from .._sparse import row_sums, select_columns
from .._taxonomy.tree import Tree
from .batches import cells_to_compare, farthest_batches
from .profiles import Profiles
from .quality import Mitochondria, measure_mitochondria
from .relations import ClusterTree, Relations, find_projection, judge_tree
from .sums import ClusterSums

# Cells to sample from each cluster, at least and at most, and the total to aim for.
_SAMPLED_EACH, _SAMPLED = (40, 100), 3000


@dataclass(frozen=True)
class Clusters:
    """Cells with labels. ``codes`` and ``batches`` are by cell, and a missing batch is -1."""

    expression: Expression
    gene_names: np.ndarray
    codes: np.ndarray
    names: list[str]
    sums: ClusterSums
    batches: np.ndarray | None = None
    batch_names: tuple[str, ...] = ()
    #: What a fit has already found of some of these clusters.
    fitted_tree: ClusterTree | None = None

    @cached_property
    def depths(self) -> np.ndarray:
        """The mean number of genes detected."""
        return self.sums.detected.sum(axis=1) / self.sums.sizes

    @cached_property
    def mitochondrial_shares(self) -> np.ndarray:
        """NaN without such genes."""
        if not self._is_mitochondrial.any():
            return np.full(len(self.names), np.nan)
        values = self.sums.values
        return values[:, self._is_mitochondrial].sum(axis=1) / values.sum(axis=1)

    @cached_property
    def batch_counts(self) -> np.ndarray:
        """Clusters by batches."""
        assert self.batches is not None
        shape, known = (len(self.names), max(len(self.batch_names), 1)), self.batches >= 0
        places = self.codes[known] * shape[1] + self.batches[known]
        return np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)

    @cached_property
    def tree(self) -> ClusterTree:
        """The fit's where there is one, with a kind for each split."""
        if (fitted := self.fitted_tree) is not None and fitted.kinds is not None:
            return fitted
        if len(self.names) == 1:
            return ClusterTree(np.zeros(1, int), Tree(np.empty((0, 2), int)), np.empty(0, int))
        return judge_tree(self.sums, self._genes, self.measured, fitted)

    def unlike_batches(self) -> dict[int, tuple[float, int, int]]:
        """Each cluster's two farthest batches, after their distance over that of usual clusters."""
        if self.batches is None:
            return {}
        cells = cells_to_compare(self.codes, self.batches, self.batch_counts)
        distances = self.measured.distances
        if not len(cells) or not (usual := np.median(distances[np.isfinite(distances)])):
            return {}
        logged = self.expression.of_cells(cells).of_genes(self._genes).load()
        points = unit_rows(self._projection(logged)) / usual
        codes, batches = self.codes[cells], self.batches[cells]
        return {
            cluster: farthest_batches(points[codes == cluster], batches[codes == cluster])
            for cluster in np.unique(codes).tolist()
        }

    def nearest(self, cluster: int, among: np.ndarray) -> list[int]:
        """The other clusters that ``among`` marks, the nearest first."""
        order = np.argsort(self.measured.distances[cluster], kind="stable")
        return order[among[order] & (order != cluster)].tolist()

    @cached_property
    def symbols(self) -> pd.Index:
        """In capitals, so that the mouse's match the human."""
        return pd.Index(list(map(str.upper, self.gene_names)), object)

    @cached_property
    def _is_mitochondrial(self) -> np.ndarray:
        return np.asarray(self.symbols, "U3") == "MT-"

    @cached_property
    def mitochondria(self) -> Mitochondria:
        own = select_columns(self.values, np.flatnonzero(self._is_mitochondrial))
        shares = row_sums(own) / row_sums(self.values)
        return measure_mitochondria(shares, self.codes[self.sample], self.sums.sizes)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.of(self.sums, self._is_mitochondrial)

    @cached_property
    def sample(self) -> np.ndarray:
        return sample_groups(self.codes, int(np.clip(_SAMPLED // len(self.names), *_SAMPLED_EACH)))

    @cached_property
    def values(self) -> sparse.csr_matrix:
        """The sample's, normalised but not logged."""
        return linear(self._logged)

    @cached_property
    def _logged(self) -> sparse.csr_matrix:
        return self.expression.of_cells(self.sample).load()

    @cached_property
    def _moments(self) -> GeneMoments:
        return self.sums.moments()

    @cached_property
    def _genes(self) -> np.ndarray:
        """Chosen as for a fit, and so without the labels."""
        moments, recipe = self._moments, EmbeddingRecipe()
        return best_genes(moments, np.flatnonzero(moments.cells), recipe.gene_score, recipe.n_genes)

    @cached_property
    def _chosen(self) -> sparse.csr_matrix:
        return select_columns(self._logged, self._genes)

    @cached_property
    def _projection(self) -> Projection:
        return find_projection(self._chosen, self._moments.variance[self._genes])

    @cached_property
    def measured(self) -> Relations:
        points = unit_rows(self._projection(self._chosen))
        return Relations.measure(points, self.codes[self.sample])

    @cached_property
    def relations(self) -> Relations:
        relations = self.measured
        if len(self.tree.clusters) < len(self.names):
            relations = relations.following(judge_tree(self.sums, self._genes, relations))
        return relations.following(self.tree)
