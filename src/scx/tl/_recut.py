from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import FitOptions, restricted_cells
from .._anndata.stored import StoredFit
from .._anndata.writing import cluster_labels, spread, write_labels
from .._taxonomy.naming import name_after, name_by_size
from .._threads import thread_budget


@public
def recut(
    adata: AnnData,
    n_clusters: int,
    *,
    key: str = "sccfib",
    restrict_to: tuple[str, Sequence[str]] | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Take another level of a stored merge tree, without fitting again.

    Cuts are nested. A cluster that the cut leaves as it is keeps its name; the parts of cluster
    `"3"` are `"3_0"`, `"3_1"`, ..., and clusters that are joined become `"3+5"`.

    Parameters
    ----------
    n_clusters
        The number of clusters, up to the number of leaves.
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
    leaves = fit.leaves
    rows = np.flatnonzero((leaves >= 0) & restricted_cells(adata, request))
    present, place, sizes = np.unique(leaves[rows], return_inverse=True, return_counts=True)
    why = (
        " (the leaves of the tree here; for more, run scx.tl.sccfib with n_clusters or restrict_to)"
    )
    count = 0 if n_clusters is None else n_clusters
    arguments.whole_number("n_clusters", count, 1, len(present), why)
    groups = fit.tree.among(present)[0].cut(n_clusters)
    if restrict_to is None:
        clusters, names = fit.level_names("default")
        groups, names = name_after(groups, clusters[present], names, sizes)
    else:
        groups, names = name_by_size(groups, sizes)
    labels = cluster_labels(adata, groups[place], names, rows, request)
    with thread_budget(None):
        confidence = fit.confidence(rows, groups[place])

    adata = adata.copy() if copy else adata
    column = key_added or f"{fit.key}_{n_clusters}{'' if restrict_to is None else '_R'}"
    write_labels(adata, column, labels)
    if confidence is not None:
        adata.obs[f"{column}_confidence"] = spread(confidence, rows, adata.n_obs, np.nan)
    return adata if copy else None
