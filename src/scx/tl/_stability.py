from __future__ import annotations

from dataclasses import replace
from functools import partial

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
from .._stability import measure_stability
from .._threads import thread_budget


@public
def stability(
    adata: AnnData,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    n_rounds: int | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Score how well clusters, and cells in them, survive a refit on other cells.

    Each round makes three fits with the stored settings, each without a different third of every
    cluster. Rare clusters keep up to 40 cells. A cluster scores its overlap (Jaccard index) with
    the closest cluster or branch of a refit, and a cell that of its cluster with the closest one
    that holds the cell. Both are means over the refits: 1 is a perfect match and 0 is chance.

    Above 21,000 cells the refits use only some cells of each cluster. Each other cell gets the
    mean score of the nearest of those in its cluster.

    Parameters
    ----------
    key
        The stored result of either method, or one of its levels, such as `"sccfib_fine"`.
    groupby
        A level or a recut of it to score instead. The results are named after this column.
    n_rounds
        Rounds of three fits: 2, or 1 where only some cells are used.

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
    column = grouping.column
    with thread_budget(n_jobs):
        data = read_fit_data(adata, replace(fit.options(), mask_obs=grouping.of_cell >= 0))[1]
        rows = data.expression.rows
        clusters, labels = np.unique(grouping.of_cell[rows], return_inverse=True)
        found = measure_stability(
            fit.record.settings, data, labels, partial(fit.points, rows), n_rounds, generator
        )

    adata = adata.copy() if copy else adata
    adata.obs[f"{column}_stability"] = spread(found.of_cells, rows, adata.n_obs, np.nan)
    scores = pd.DataFrame(found.of_clusters, columns=clusters)
    table = pd.DataFrame({"stability": scores.mean(), "lowest": scores.min()})
    adata.uns[f"{column}_stability"] = table.reindex(range(len(grouping.names))).set_axis(
        pd.Index(grouping.names, dtype=object, name="fitted_cluster")
    )
    logging.info("    finished", time=started, deep=f"added {column}_stability")
    return adata if copy else None
