from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import FitOptions, restricted_cells
from .._anndata.stored import StoredFit
from .._anndata.writing import cluster_labels, write_labels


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

    Levels are nested, and the fitted count gives back the fitted labels.

    Parameters
    ----------
    n_clusters
        The number of clusters, up to the number of leaves.
    key
        The stored result of :func:`~scx.tl.sccfib`.
    restrict_to
        A column and some of its labels: cut only that branch, into `"3,0"`, `"3,1"`, ...

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obs["<key>_<n_clusters>"]`, with `"_R"`
    added under `restrict_to`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=4)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.recut(adata, 2)
    >>> adata.obs["sccfib_2"].nunique()
    2
    """
    arguments.check_target(adata, key_added, copy=copy)
    fit, request = StoredFit.find(adata, key, "sccfib"), FitOptions(restrict_to=restrict_to)
    leaves = fit.leaves
    rows = np.flatnonzero((leaves >= 0) & restricted_cells(adata, request))
    n_leaves = len(np.unique(leaves[rows]))
    why = (
        " (the leaves of the tree here; for more, run scx.tl.sccfib with n_clusters or restrict_to)"
    )
    arguments.whole_number("n_clusters", 0 if n_clusters is None else n_clusters, 1, n_leaves, why)
    labels = cluster_labels(adata, fit.model.taxonomy.cut(n_clusters, leaves[rows]), rows, request)

    adata = adata.copy() if copy else adata
    write_labels(
        adata, key_added or f"{key}_{n_clusters}{'' if restrict_to is None else '_R'}", labels
    )
    return adata if copy else None
