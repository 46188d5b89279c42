from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask, Seed
from .._anndata.cluster_count import check_count, check_count_or_resolution
from .._anndata.entry import public
from .._anndata.inheritance import with_inherited
from .._anndata.inputs import FitOptions, Restriction, read_fit_data
from .._anndata.labels import read_labels
from .._anndata.writing import result_key, write_clustering
from .._expression.values import Values
from .._igclaps.fit import IgclapsSettings
from .._igclaps.recipe import RECIPES
from .._threads import thread_budget


@public
def igclaps(
    adata: AnnData,
    n_clusters: int | Sequence[int] | None = None,
    *,
    resolution: float | None = None,
    n_neighbors: int | None = None,
    device: str | None = None,
    epochs: int | None = None,
    mask_rate: float = 0.5,
    adaptive_sampling: bool = True,
    neighbor_positives: bool = True,
    cluster_head: bool = True,
    monitor: str | None = None,
    flavor: Literal["scx", "paper"] = "scx",
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    mask_obs: Mask = None,
    use_rep: str | None = None,
    neighbors_key: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    restrict_to: Restriction | None = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Cluster cells with a graph transformer trained by contrastive learning (IGCLAPS).

    The network learns an embedding, the tree of clusters is built on it, and the network's cluster
    head then places each cell; see :doc:`/igclaps`. Nothing needs to be run first.

    Parameters
    ----------
    n_clusters
        Exactly this many clusters at the default level, up to 500. By default scx chooses. Given
        several counts, such as `range(4, 12)`, it trains for each and keeps the best silhouette,
        as the paper does.
    resolution
        Above 1 for more clusters than scx would choose, below 1 for fewer.
    n_neighbors
        The neighbours that a cell attends to, and that it has in the stored graph. By default up
        to 10 and 20. The paper's flavor takes `2.5 * n_obs / n_clusters`, but at most 200 or a
        third of the cells.
    device
        A torch device. By default CUDA where present, otherwise the CPU. If you choose `"cpu"`,
        `stability` and `get.markers` keep to it as well.
    epochs
        Passes of contrastive training. By default, as many as make about 100 steps.
    mask_rate
        The share of values hidden in each view of a cell.
    adaptive_sampling, neighbor_positives, cluster_head
        The paper's ablations, which all set `adaptive_sampling=False`: that alone, with
        `neighbor_positives=False`, and with `cluster_head=False`. The labels then come from the
        centres of the tree's leaves, or in the paper's flavor from k-means.
    monitor
        A column of known labels. The history gains their ARI and the predictive values of the
        sampled pairs. The result stays the same.
    flavor
        `"paper"` is the published method. It needs `n_clusters`, takes up to 15,000 cells, and
        gives one level, with no tree.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets three nested levels, `obs["igclaps_broad"]`,
    `obs["igclaps"]` and `obs["igclaps_fine"]`, each also with `"_confidence"` added, and
    `obs["igclaps_leaf"]`. Sets the embedding `obsm["X_igclaps"]`, its graph in
    `obsp["igclaps_connectivities"]` and `obsp["igclaps_distances"]`, and `uns["igclaps"]`, with the
    weights, the tree and the loss `"history"`. Explanations need `obsp["igclaps_attention"]`, the
    neighbours that the network read, and `obsm["igclaps_context"]`, its inputs besides genes, where
    these are written. With `neighbors_key`, or in the paper's flavor, the stored graph is the one
    that the network read.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.igclaps(adata)
    >>> adata.obsm["X_igclaps"].shape
    (300, 64)
    """
    started = logging.info("running IGCLAPS")
    arguments.check_target(adata, key_added, copy=copy)
    arguments.one_of("flavor", flavor, RECIPES)
    arguments.whole_number("epochs", epochs, 0)
    arguments.number("mask_rate", mask_rate, "[0, 1)")
    training = {
        "epochs": epochs,
        "mask_rate": mask_rate,
        "adaptive_sampling": adaptive_sampling,
        "neighbor_positives": neighbor_positives,
        "cluster_head": cluster_head,
    }
    recipe = replace(RECIPES[flavor], **arguments.given(**training))
    resolved = {name: getattr(recipe, name) for name in training}
    cpu_only = str(device).startswith("cpu")
    settings = IgclapsSettings(flavor, n_neighbors, **resolved, cpu_only=cpu_only)
    check_count_or_resolution(n_clusters, resolution, flavor, needs_count=recipe.taxonomy is None)
    counts: list[Any] = np.ravel(np.array(n_clusters, object)).tolist()
    if len(counts) != 1:
        for count in counts or [0]:
            arguments.whole_number("each of n_clusters", count, 2, adata.n_obs - 1)
    known = None if monitor is None else read_labels(adata, monitor, "monitor").codes
    request = FitOptions(
        layer, use_raw, values, mask_var, mask_obs, use_rep, neighbors_key, batch_key, restrict_to
    )
    request = with_inherited(adata, request)
    key, seed = result_key("igclaps", key_added, request), arguments.resolve_seed(rng)
    with thread_budget(n_jobs):
        source, data = read_fit_data(adata, request)
        for count in counts:
            check_count(count, data.expression.n_cells)
        arguments.neighbor_count(n_neighbors, data.expression.n_cells)
        truth = None if known is None else known[data.expression.rows]
        result = settings.fit_best(data, counts, resolution, seed, truth=truth, device=device)
        adata = adata.copy() if copy else adata
        write_clustering(
            adata, key, request, source, result, settings, resolution=resolution, seed=seed
        )
    logging.info(
        f"    found {result.taxonomy.n_clusters} clusters", time=started, deep=f"added {key!r}"
    )
    return adata if copy else None
