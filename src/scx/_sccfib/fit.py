"""scCFIB from expression to a clustering."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._embedding.cells import EmbeddedCells, FitData, embed_cells
from .._graph.weights import with_self_loops
from .._model.clustering import Clustering
from .._model.sample import SampleIndex
from .._sparse import group_sums, normalize_rows
from .._taxonomy.levels import fit_levels, order_by_size
from .._taxonomy.start import find_start
from .model import SccfibModel, merge_step
from .partition import Run, Totals, best_run, join_views
from .recipe import RECIPES, SccfibRecipe

_SMALLEST_CLUSTER = 3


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
        start = find_start(cells, recipe.start, n_clusters, resolution or 1, rng)
        graph_view = with_self_loops(cells.affinities)
        joint = join_views(cells.sample_logged, graph_view, self.alpha)
        run = _draw_and_merge(joint, recipe, start.labels, rng, exact_count=n_clusters is not None)
        labels = _label_all(cells, run, self.alpha, self.beta)
        leaves, taxonomy = fit_levels(start, labels, cells.components, cells.sample)
        gene_sums = group_sums(
            normalize_rows(cells.sample_logged), leaves[cells.sample], taxonomy.n_leaves
        )
        return Clustering(
            cells=cells,
            leaves=leaves,
            taxonomy=taxonomy,
            embedding=cells.components,
            start=None if recipe.random_starts else start,
            make_model=partial(
                SccfibModel,
                alpha=self.alpha,
                beta=self.beta,
                objective=run.totals.objective(self.beta),
                gene_sums=gene_sums.astype(np.float32),
                graph_view=graph_view,
            ),
        )


def _draw_and_merge(
    joint: sparse.csr_matrix,
    recipe: SccfibRecipe,
    start: np.ndarray,
    rng: np.random.Generator,
    *,
    exact_count: bool,
) -> Run:
    beta, n_clusters = recipe.resolved_beta(), start.max() + 1
    starts = [
        rng.permutation(len(start)) % n_clusters if recipe.random_starts else start
        for _ in range(recipe.n_init)
    ]
    run = best_run(joint, starts, beta, recipe.tolerance, rng)
    # Draw/merge cannot take a cluster's last cell, so one that it has drained is closed here.
    while (
        not exact_count
        and (drained := run.totals.sizes < min(_SMALLEST_CLUSTER, run.totals.sizes.max())).any()
    ):
        if (~drained).sum() == 1:
            # The caller asked for a split, or structure was found, so the start's must stand.
            return Run(start, Totals.of(joint, start, len(drained)))
        kept = Totals(run.totals.sizes[~drained], run.totals.sums[~drained])
        start, homeless = (np.cumsum(~drained) - 1)[run.labels], drained[run.labels]
        start[homeless] = kept.gains(joint[homeless], beta).argmax(axis=1)
        run = best_run(joint, [start], beta, recipe.tolerance, rng)
    return run


def _label_all(cells: EmbeddedCells, run: Run, alpha: float, beta: float) -> np.ndarray:
    """Merge in the cells outside the sample, and number the clusters by size."""
    labels = np.full(cells.expression.n_cells, -1)
    labels[cells.sample] = run.labels
    if len(others := np.flatnonzero(labels < 0)):
        index = SampleIndex.of(cells.components[cells.sample])
        merge = merge_step(run.totals, len(cells.sample), alpha, beta)
        merged = cells.expression.of_cells(others).map(
            lambda logged, points: merge(logged, index.nearest(points)), cells.components[others]
        )
        labels[others] = np.concatenate(list(merged))
    return np.argsort(order_by_size(labels, len(run.totals.sizes)))[labels]
