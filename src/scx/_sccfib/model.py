"""A fitted scCFIB model: the sums of its two views."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._expression.matrix import Expression
from .._model.explanations import CellMargin, CellsToExplain, runner_up
from .._model.model import Model
from .._model.sample import SampleIndex
from .._sparse import group_sums, normalize_rows, one_hot
from .accounting import split_margin
from .partition import Totals, join_views


@dataclass(frozen=True)
class SccfibModel(Model):
    method = "sccfib"

    alpha: float
    beta: float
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

    def place(self, expression: Expression, present: np.ndarray, device: str | None) -> np.ndarray:
        project, offsets = self.genes.projector(self.projection, present), self.sample.offsets
        index = None if offsets is None else SampleIndex.of(self.sample.uncorrected)

        def embed(logged: sparse.csr_matrix) -> np.ndarray:
            points = project(logged)
            if index is None or offsets is None:
                return points
            # A new cell takes the correction that its nearest had.
            return points + offsets[index.nearest(points).indices].mean(axis=1)

        return np.vstack(list(expression.map(embed)))
