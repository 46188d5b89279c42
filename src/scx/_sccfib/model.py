"""A fitted scCFIB model: the sums of its two views."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._graph.neighbors import Neighbors
from .._model.explanations import CellMargin, CellsToExplain, runner_up
from .._model.model import ChunkReader, Model
from .._model.sample import SampleIndex
from .._sparse import group_sums, normalize_rows, one_hot
from .._taxonomy.levels import nearest_leaves
from .accounting import split_margin
from .partition import Totals, join_views


def merge_step(totals: Totals, n_sampled: int, alpha: float, beta: float) -> ChunkReader:
    """Gives cells from outside ``totals`` the cluster where the objective loses least."""

    def best_clusters(logged: sparse.csr_matrix, near: Neighbors) -> np.ndarray:
        return totals.gains(join_views(logged, near.edges(n_sampled), alpha), beta).argmax(axis=1)

    return best_clusters


@dataclass(frozen=True)
class SccfibModel(Model):
    method = "sccfib"

    alpha: float
    beta: float
    #: In nats.
    objective: float
    #: Leaves by chosen genes: sums of p(gene | cell) over the sample.
    gene_sums: np.ndarray
    #: Within the sample, with self-loops.
    graph_view: sparse.csr_matrix

    def totals(self, of_leaf: np.ndarray) -> Totals:
        """The fitted sums of groups of leaves. Leaves in group -1 are left out."""
        count = of_leaf.max() + 1
        of_leaf = np.where(of_leaf < 0, count, of_leaf)
        labels = of_leaf[self.sample.leaves]
        genes = one_hot(of_leaf, count + 1).T @ self.gene_sums.astype(float)
        graph = group_sums(normalize_rows(self.graph_view), labels, count + 1)
        sums = np.hstack([self.alpha * genes, (1 - self.alpha) * graph])
        return Totals(np.bincount(labels, minlength=count + 1)[:count], sums[:count])

    def margin(self, cell: CellsToExplain, of_leaf: np.ndarray, against: int | None) -> CellMargin:
        own, totals = of_leaf[cell.leaves[0]], self.totals(of_leaf)
        place = self.sample.find(cell.embedding[0], cell.leaves[0])
        if place is None:
            near = SampleIndex.of(self.sample.components).nearest(cell.embedding)
            joint = join_views(cell.logged, near.edges(len(self.sample)), self.alpha)
        else:
            joint = join_views(cell.logged, self.graph_view[[place]], self.alpha)
            totals.sums[own, joint.indices] -= joint.data
            totals.sizes[own] -= 1
        rival = runner_up(totals.gains(joint, self.beta)[0], own) if against is None else against
        pair = [own, rival]
        margin = split_margin(
            joint, len(self.genes.chosen), totals.sums[pair], totals.sizes[pair], self.beta
        )
        other = {"graph": (margin.graph, True), "cluster sizes": (margin.sizes, False)}
        return CellMargin(rival, "bits", margin.genes, np.zeros_like(margin.genes), other)

    def _chunk_reader(self, filler: np.ndarray) -> ChunkReader:
        totals = self.totals(self.taxonomy.leaf_clusters)
        return merge_step(totals, len(self.sample), self.alpha, self.beta)

    def _choose_leaves(
        self, rows: np.ndarray, points: np.ndarray, neighbors: Neighbors, device: str | None
    ) -> np.ndarray:
        sample, clusters = self.sample, self.taxonomy.leaf_clusters
        return nearest_leaves(points, rows, sample.uncorrected, sample.leaves, clusters)
