from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Seed
from .._anndata.entry import public
from .._anndata.inputs import read_fit_data
from .._anndata.stored import StoredFit
from .._anndata.writing import spread
from .._progress import progress
from .._sparse import one_hot
from .._threads import thread_budget

_FOLDS = 3


@public
def stability(
    adata: AnnData,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    n_rounds: int = 2,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Score how well clusters, and cells in them, survive a refit on other cells.

    Each round makes three fits with the stored settings and number of clusters, each without a
    different third of the cells. A cell scores the Jaccard index of its cluster with the one that
    a refit puts it in. A cluster scores that of its best match. Both are means over the refits,
    rescaled so that 0 is what chance would give clusters of those sizes.

    Parameters
    ----------
    key
        The stored result of either method, or one of its levels, such as `"sccfib_fine"`.
    groupby
        A level or a recut of it to score instead. The results are named after this column.
    n_rounds
        Rounds of three fits.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obs["<key>_stability"]`, and
    `uns["<key>_stability"]`, a table with each fitted cluster's `stability` and its `lowest` score.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.stability(adata)
    >>> adata.uns["sccfib_stability"]["stability"].round(1).tolist()
    [1.0, 1.0, 1.0]
    """
    started = logging.info("refitting for stability")
    arguments.check_target(adata, copy=copy)
    arguments.whole_number("n_rounds", n_rounds, 1)
    fit, generator = StoredFit.find(adata, key), np.random.default_rng(arguments.resolve_seed(rng))
    grouping = fit.scored_grouping(groupby)
    rows = np.flatnonzero(grouping.of_cell >= 0)
    clusters, labels, column = grouping.names, grouping.of_cell[rows], grouping.column
    by_cell, by_cluster = np.zeros(len(rows)), []

    rounds = [generator.permutation(len(rows)) % _FOLDS for _ in range(n_rounds)]
    with thread_budget(n_jobs):
        options = fit.options()
        for chosen in progress(
            [folds != fold for folds in rounds for fold in range(_FOLDS)], "refitting"
        ):
            request = replace(options, mask_obs=spread(chosen, rows, adata.n_obs, False))
            data = read_fit_data(adata, request, quiet=True)[1]
            # In a given graph, a cell can lose all its neighbours to the other fold.
            kept = np.isin(rows, data.expression.rows)
            count, seed = min(len(clusters), int(kept.sum())), arguments.resolve_seed(generator)
            found = fit.record.settings.fit(data, count, None, seed).labels
            shared = (one_hot(labels[kept], len(clusters)).T @ one_hot(found)).toarray()
            jaccard = _jaccard_beyond_chance(shared)
            by_cell[kept] += jaccard[labels[kept], found] / (n_rounds * (_FOLDS - 1))
            by_cluster.append(np.where(shared.any(axis=1), jaccard.max(axis=1), np.nan))

    adata = adata.copy() if copy else adata
    adata.obs[f"{column}_stability"] = spread(by_cell, rows, adata.n_obs, np.nan)
    adata.uns[f"{column}_stability"] = pd.DataFrame(
        {"stability": np.nanmean(by_cluster, axis=0), "lowest": np.nanmin(by_cluster, axis=0)},
        index=pd.Index(clusters, dtype=object, name="fitted_cluster"),
    )
    logging.info("    finished", time=started, deep=f"added {column}_stability")
    return adata if copy else None


def _jaccard_beyond_chance(shared: np.ndarray) -> np.ndarray:
    """Uncorrected, a cluster that holds nearly every cell would always look stable."""
    old, new = shared.sum(axis=1, keepdims=True), shared.sum(axis=0)
    found, by_chance = (n / (old + new - n) for n in (shared, old * new / shared.sum()))
    return np.clip(1 - (1 - found) / np.maximum(1 - by_chance, 1e-9), 0, 1)
