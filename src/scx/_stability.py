"""Refit without some of the cells, and see which clusters come back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ._embedding.cells import FitData
from ._embedding.sampling import balanced_sample
from ._graph.neighbors import NeighborIndex
from ._model.clustering import Settings
from ._progress import progress
from ._sparse import one_hot
from ._taxonomy.kinds import KINDS
from ._taxonomy.levels import Taxonomy

_FOLDS = 3
#: Refits draw on a pool of cells. Two thirds of this many fit within a method's own sample.
POOL_SIZE = 21_000
# It grows so that faint types are still told apart, and batches still corrected.
_POOLED_PER_CLUSTER, _POOLED_PER_BATCH = 600, 400
#: The share of the pool that clusters get equal parts of. The rest goes by their size.
_EVEN_SHARE = 0.8
# Thinning a rare cluster would take it below the size that a fit can tell apart.
_RARE_SHARE, _RARE_CELLS = 0.01, 40
_VOTERS, _PROBES = 8, 6


@dataclass(frozen=True)
class Stability:
    #: Refits by clusters. NaN where a refit had no cell of the cluster.
    of_clusters: np.ndarray
    of_cells: np.ndarray


def measure_stability(
    settings: Settings,
    data: FitData,
    labels: np.ndarray,
    embedding: Callable[[], np.ndarray],
    n_rounds: int | None,
    rng: np.random.Generator,
) -> Stability:
    """``labels`` and ``embedding()`` have a row for each cell of ``data``."""
    sizes = np.bincount(labels)
    pool = _draw_pool(labels, _pool_size(data, len(sizes)), rng)
    points = embedding() if len(pool) < len(labels) else None
    if points is not None:
        data = _of_cells(data, pool)
        data = replace(data, expression=data.expression.in_memory())
    own = labels[pool]
    spare = np.bincount(own) - min(_RARE_CELLS, int(_RARE_SHARE * len(pool)))

    kept_sets = []
    for _ in range(n_rounds or (2 if points is None else 1)):
        turns, folds = np.divmod(_random_ranks(own, rng), _FOLDS)
        # Otherwise the first fold would take the odd cells of every cluster.
        folds = (folds + own) % _FOLDS
        kept_sets += [(folds != fold) | (turns >= spare[own]) for fold in range(_FOLDS)]

    # A cell outside the pool goes where its nearest pooled cells go.
    others = np.setdiff1d(np.arange(len(labels)), pool, assume_unique=True)
    near = np.empty((0, 1), int) if points is None else _nearest(points[others], points[pool])
    stands_for = sizes / np.bincount(own)

    of_clusters, totals, weights = [], np.zeros(len(labels)), np.zeros(len(labels))
    for kept in progress(kept_sets, "refitting"):
        cells = _linked(data, np.flatnonzero(kept))
        count, seed = min(len(sizes), len(cells)), int(rng.integers(2**31))
        refit = settings.fit(_of_cells(data, cells), count, None, seed)
        branches = _branches(refit.taxonomy)
        shared = one_hot(own[cells], len(sizes)).T @ one_hot(refit.leaves, branches.shape[1])
        best = _best_matches(shared.toarray(), sizes, branches)
        of_clusters.append(np.where(shared.getnnz(axis=1) > 0, best.max(axis=1), np.nan))

        leaves, votes = np.zeros(len(pool), int), np.zeros(len(pool))
        leaves[cells], votes[cells] = refit.leaves, stands_for[own[cells]]
        for scored, voters in ((pool, np.arange(len(pool))[:, None]), (others, near)):
            totals[scored] += (best[labels[scored, None], leaves[voters]] * votes[voters]).sum(1)
            weights[scored] += votes[voters].sum(axis=1)
    return Stability(np.array(of_clusters), totals / np.where(weights > 0, weights, 1))


def _branches(taxonomy: Taxonomy) -> np.ndarray:
    """Groups by leaves: the clusters, and each side of every split that is more than noise.

    A clear type can miss the clusters of a refit only because other splits used up their number.
    """
    clusters = one_hot(taxonomy.leaf_clusters).T.toarray()
    if taxonomy.tree is None or taxonomy.kinds is None:
        return clusters
    return np.vstack([clusters, *taxonomy.tree.sides()[:, taxonomy.kinds != KINDS.index("noise")]])


def _best_matches(shared: np.ndarray, sizes: np.ndarray, branches: np.ndarray) -> np.ndarray:
    """Clusters by leaves: the cluster's best score with any of the branches that hold the leaf.

    ``shared`` counts the refit's cells by cluster and leaf. Clusters were thinned unequally, so
    each is first scaled back to its size.
    """
    shared = shared * (sizes / np.maximum(shared.sum(axis=1), 1))[:, None]
    old, new = sizes[:, None], branches @ shared.sum(axis=0)
    # Uncorrected for chance, a cluster that holds nearly every cell would always look stable.
    found, by_chance = (n / (old + new - n) for n in (shared @ branches.T, old * new / old.sum()))
    scores = np.clip(1 - (1 - found) / np.maximum(1 - by_chance, 1e-9), 0, 1)
    return np.column_stack([scores[:, holds > 0].max(axis=1) for holds in branches.T])


def _pool_size(data: FitData, n_clusters: int) -> int:
    if data.graph is not None:
        # Few edges of a given graph would be left among a small share of its cells.
        return data.expression.n_cells
    for_batches = (_POOLED_PER_BATCH * len(np.unique(each.codes)) for each in data.batches)
    return max(POOL_SIZE, _POOLED_PER_CLUSTER * n_clusters, *for_batches)


def _draw_pool(labels: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """An atlas shows types that a uniform sample of it would not, so small ones get more room."""
    if len(labels) <= limit:
        return np.arange(len(labels))
    priority = rng.random(len(labels))
    priority[balanced_sample(labels, int(_EVEN_SHARE * limit))] = -1
    return np.sort(np.argsort(priority)[:limit])


def _random_ranks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each cell's place in a shuffled list of its cluster."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return ranks


def _linked(data: FitData, cells: np.ndarray) -> np.ndarray:
    """In a given graph, a cell can lose all its neighbours."""
    if data.graph is None:
        return cells
    return cells[data.graph.connectivities[cells][:, cells].getnnz(axis=1) > 0]


def _of_cells(data: FitData, cells: np.ndarray) -> FitData:
    return replace(
        data,
        expression=data.expression.of_cells(cells),
        batches=tuple(variable.of_cells(cells) for variable in data.batches),
        embedding=None if data.embedding is None else data.embedding[cells],
        graph=None if data.graph is None else data.graph.among(cells),
    )


def _nearest(points: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    index = NeighborIndex.build(pooled, most_probes=_PROBES, exact_up_to=8000)
    return index.search(points, _VOTERS).indices
