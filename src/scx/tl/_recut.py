from __future__ import annotations

import numpy as np
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import FitOptions, Restriction, restricted_cells
from .._anndata.stored import StoredFit
from .._anndata.writing import cluster_labels, spread, write_labels
from .._threads import thread_budget


@public
def recut(
    adata: AnnData,
    n_clusters: int,
    *,
    key: str = "sccfib",
    restrict_to: Restriction | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Cut a stored tree into another number of clusters, without fitting again.

    Cuts are nested. A cluster that the cut leaves as it is keeps its name; the parts of cluster
    `"3"` are `"3_0"`, `"3_1"`, ..., and clusters that are joined become `"3+5"`.

    Parameters
    ----------
    n_clusters
        The number of clusters, up to that of the tree's smallest groups, its
        :term:`leaves <leaf>`.
    key
        The stored result of either method.
    restrict_to
        A column and some of its labels: cut only that branch, into `"3,0"`, `"3,1"`, ...

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obs["<key>_<n_clusters>"]`, with `"_R"`
    added under `restrict_to`, and the same name with `"_confidence"`, for this cut.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=4)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.recut(adata, 5)
    >>> len(set(adata.obs["sccfib_5"]) & set(adata.obs["sccfib"]))  # one of the four is divided
    3
    """
    arguments.check_target(adata, key_added, copy=copy)
    fit, request = StoredFit.find(adata, key), FitOptions(restrict_to=restrict_to)
    rows = np.flatnonzero((fit.leaves >= 0) & restricted_cells(adata, request))
    of_leaf, names = fit.cut(n_clusters, fit.leaves[rows], keep_names=restrict_to is None)
    codes = of_leaf[fit.leaves[rows]]
    labels = cluster_labels(adata, codes, names, rows, request)
    with thread_budget(None):
        confidence = fit.confidence(rows, codes)

    adata = adata.copy() if copy else adata
    column = key_added or f"{fit.key}_{n_clusters}{'' if restrict_to is None else '_R'}"
    write_labels(adata, column, labels)
    if confidence is not None:
        adata.obs[f"{column}_confidence"] = spread(confidence, rows, adata.n_obs, np.nan)
    elif f"{column}_confidence" in adata.obs:
        del adata.obs[f"{column}_confidence"]
    return adata if copy else None
