"""scCFIB from a cell space to labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._embedding.space import Space
from .._graph.weights import with_self_loops
from .._placement import PLACING_NEIGHBORS, index_reference
from .._taxonomy.levels import order_by_size
from .partition import Run, Totals, best_run, join_views
from .recipe import SccfibRecipe

_SMALLEST_CLUSTER = 3


@dataclass(frozen=True)
class SccfibFit:
    labels: np.ndarray
    #: Among the reference cells, with self-loops.
    graph_view: sparse.csr_matrix
    objective: float


def fit_sccfib(
    space: Space,
    recipe: SccfibRecipe,
    start: np.ndarray,
    rng: np.random.Generator,
    *,
    exact_count: bool,
) -> SccfibFit:
    alpha, beta, n_clusters = recipe.alpha, recipe.resolved_beta(), start.max() + 1
    graph_view = with_self_loops(space.affinities)
    joint = join_views(space.values, graph_view, alpha)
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
            run = Run(start, Totals.of(joint, start, len(drained)))
            break
        kept = Totals(run.totals.sizes[~drained], run.totals.sums[~drained])
        start, homeless = (np.cumsum(~drained) - 1)[run.labels], drained[run.labels]
        start[homeless] = kept.gains(joint[homeless], beta).argmax(axis=1)
        run = best_run(joint, [start], beta, recipe.tolerance, rng)

    labels = np.full(space.expression.n_cells, -1)
    labels[space.reference] = run.labels
    others = np.flatnonzero(labels < 0)
    if len(others):
        totals, index = run.totals, index_reference(space.components[space.reference])

        def place(values: sparse.csr_matrix, components: np.ndarray) -> np.ndarray:
            edges = index.search(components, PLACING_NEIGHBORS).edges(len(index.points))
            return merge_new_cells(values, edges, totals, alpha, beta)

        labels[others] = np.concatenate(
            list(space.expression.of_cells(others).map(place, space.components[others]))
        )
    order = order_by_size(labels, len(run.totals.sizes))
    return SccfibFit(np.argsort(order)[labels], graph_view, run.totals.objective(beta))


def merge_new_cells(
    values: sparse.csr_matrix, edges: sparse.csr_matrix, totals: Totals, alpha: float, beta: float
) -> np.ndarray:
    """The best cluster for cells outside ``totals``, given their edges to those inside."""
    return totals.gains(join_views(values, edges, alpha), beta).argmax(axis=1)
