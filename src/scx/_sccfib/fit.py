"""scCFIB from expression to a clustering."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._embedding.cells import EmbeddedCells, FitData, embed_cells
from .._embedding.gaussians import Gaussians
from .._graph.neighbors import unit_rows
from .._graph.weights import with_self_loops
from .._model.clustering import Clustering
from .._model.sample import SampleIndex
from .._sparse import group_sums, one_hot, row_sums, with_values
from .._taxonomy.draft import draft_taxonomy
from .._taxonomy.leaves import Leaves
from .._taxonomy.settling import are_drained, settle
from .model import SccfibModel
from .partition import Run, Totals, best_run, join_views
from .recipe import RECIPES, SccfibRecipe


@dataclass(frozen=True)
class SccfibSettings:
    flavor: str
    alpha: float
    beta: float
    n_init: int

    @property
    def recipe(self) -> SccfibRecipe:
        options = asdict(self)
        return replace(RECIPES[options.pop("flavor")], **options)

    def fit(
        self, data: FitData, n_clusters: int | None, resolution: float | None, seed: int
    ) -> Clustering:
        recipe, rng = self.recipe, np.random.default_rng(seed)
        n_neighbors = recipe.neighbors_for(data.expression.n_cells, n_clusters)
        cells = embed_cells(data, recipe.embedding, n_neighbors)
        found = Leaves.find(cells, recipe.taxonomy, n_clusters or 2, rng)
        graph_view = with_self_loops(cells.affinities)
        joint = join_views(cells.sample_logged, graph_view, self.alpha)
        if recipe.random_starts:
            assert n_clusters is not None
            starts = [rng.permutation(joint.shape[0]) % n_clusters for _ in range(self.n_init)]
            run = best_run(joint, starts, self.beta, recipe.tolerance, rng)
            found, clusters = found.within(run.labels)
            draft, names = (
                draft_taxonomy(found, recipe.taxonomy.rule, clusters=clusters),
                np.arange(n_clusters),
            )
        else:
            draft = draft_taxonomy(found, recipe.taxonomy.rule, n_clusters, resolution or 1)
            is_at_border = _at_border(cells.affinities, draft.labels)
            movable = np.flatnonzero(is_at_border) if self.alpha < 1 else None
            run, names = _draw_and_merge(
                joint, recipe, draft.labels, movable, rng, exact_count=n_clusters is not None
            )
        labels = names[_label_all(cells, draft.leaves, run, self.alpha, self.beta)]
        leaves, taxonomy = settle(draft, labels, cells.components, cells.sample)
        logged = cells.sample_logged
        gene_sums = group_sums(
            logged, leaves[cells.sample], taxonomy.n_leaves, 1 / row_sums(logged).clip(1e-20)
        )
        return Clustering(
            cells=cells,
            leaves=leaves,
            taxonomy=taxonomy,
            embedding=cells.components,
            start=None if recipe.random_starts else draft.labels,
            make_model=partial(
                SccfibModel,
                alpha=self.alpha,
                beta=self.beta,
                gene_sums=gene_sums.astype(np.float32),
                graph_view=graph_view,
            ),
        )


def _draw_and_merge(
    joint: sparse.csr_matrix,
    recipe: SccfibRecipe,
    start: np.ndarray,
    movable: np.ndarray | None,
    rng: np.random.Generator,
    *,
    exact_count: bool,
) -> tuple[Run, np.ndarray]:
    """The best run, and which of the ``start``'s clusters it has."""
    beta, clusters = recipe.resolved_beta(), np.arange(start.max() + 1)
    run = best_run(joint, [start] * recipe.n_init, beta, recipe.tolerance, rng, movable)
    # Draw/merge cannot take a cluster's last cell, so one that it has drained is closed here.
    drained = are_drained(start, run.labels == start)
    if not drained.any():
        return run, clusters
    if exact_count or (~drained).sum() <= 1:
        # These clusters were asked for, or there is more than noise, so they keep their cells.
        labels = np.where(drained[start], start, run.labels)
        return Run(labels, Totals.of(joint, labels, len(clusters))), clusters
    kept = Totals(run.totals.sizes[~drained], run.totals.sums[~drained])
    labels, homeless = (np.cumsum(~drained) - 1)[run.labels], drained[run.labels]
    labels[homeless] = kept.gains(joint[homeless], beta).argmax(axis=1)
    return Run(labels, Totals.of(joint, labels, len(kept.sizes))), clusters[~drained]


def _at_border(edges: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """The cells that may move. One with no neighbour in another cluster is held by the graph."""
    crosses = labels[edges.indices] != np.repeat(labels, np.diff(edges.indptr))
    return row_sums(with_values(edges, crosses)) > 0


def _label_all(
    cells: EmbeddedCells, leaves: np.ndarray, run: Run, alpha: float, beta: float
) -> np.ndarray:
    """Merge in the cells outside the sample, starting from their likeliest leaves."""
    if len(cells.sample) == cells.expression.n_cells:
        return run.labels
    directions = unit_rows(cells.components)
    of_leaf = (one_hot(leaves).T @ one_hot(run.labels)).toarray().argmax(axis=1)
    labels = of_leaf[Gaussians.of(directions[cells.sample], leaves).likeliest(directions)]
    labels[cells.sample] = run.labels
    is_at_border = _at_border(cells.neighbors.edges(), labels) | (alpha == 1)
    is_at_border[cells.sample] = False
    if len(doubtful := np.flatnonzero(is_at_border)):
        index = SampleIndex.of(cells.components[cells.sample])
        totals, size = run.totals, len(cells.sample)

        def merge(logged: sparse.csr_matrix, points: np.ndarray) -> np.ndarray:
            joint = join_views(logged, index.nearest(points).edges(size), alpha)
            return totals.gains(joint, beta).argmax(axis=1)

        merged = cells.expression.of_cells(doubtful).map(merge, cells.components[doubtful])
        labels[doubtful] = np.concatenate(list(merged))
    return labels
