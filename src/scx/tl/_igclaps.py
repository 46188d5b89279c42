from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging
from sklearn.metrics import silhouette_score

from .._anndata import arguments
from .._anndata.arguments import Mask, Seed
from .._anndata.inputs import FitOptions, Restriction, read_fit_data, read_labels
from .._embedding.space import build_space
from .._expression.values import Values
from .._igclaps.recipe import RECIPES
from .._taxonomy.start import find_start
from .._threads import thread_budget
from . import _fitting

OPTIONS = (
    "given_n_neighbors",
    "epochs",
    "mask_rate",
    "adaptive_sampling",
    "neighbor_positives",
    "cluster_head",
)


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

    Nothing needs to be run first. The options not described here are in :doc:`/options`.

    Parameters
    ----------
    n_clusters
        Exactly this many clusters, up to 500. By default scx chooses. Given several counts, such
        as `range(4, 12)`, it trains for each and keeps the best silhouette, as the paper does.
    resolution
        Above 1 for more clusters than scx would choose, below 1 for fewer.
    n_neighbors
        Neighbours in the graph: up to 15, or `0.75 * n_obs / n_clusters` in the paper's flavor.
    device
        A torch device. By default CUDA where present, otherwise the CPU.
    epochs
        Passes of contrastive training. By default, as many as make about 200 steps.
    mask_rate
        The share of values hidden in each view of a cell.
    adaptive_sampling, neighbor_positives, cluster_head
        The paper's ablations, which all set `adaptive_sampling=False`: that alone, with
        `neighbor_positives=False`, and with `cluster_head=False` (k-means then gives the labels).
    monitor
        A column of known labels. The history gains their ARI and the predictive values of the
        sampled pairs. The result stays the same.
    flavor
        `"paper"` is the published method. It needs `n_clusters` and takes up to 15,000 cells.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obs["igclaps"]`, `obs["igclaps_leaf"]`,
    `obs["igclaps_confidence"]`, `obsm["X_igclaps"]`, `obsp["igclaps_connectivities"]`,
    `obsp["igclaps_distances"]` and `uns["igclaps"]`, with the weights and the loss `"history"`.
    Where the network has inputs besides genes, they go to `obsm["igclaps_context"]`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.igclaps(adata)
    >>> adata.obsm["X_igclaps"].shape
    (300, 32)
    """
    started = logging.info("running IGCLAPS")
    arguments.check_target(adata, key_added, copy=copy)
    request = FitOptions(
        layer, use_raw, values, mask_var, mask_obs, use_rep, neighbors_key, batch_key, restrict_to
    )
    key, seed = _fitting.result_key("igclaps", key_added, request), arguments.resolve_seed(rng)
    with thread_budget(n_jobs):
        result = cluster(
            adata, request, n_clusters, resolution, flavor, seed,
            given_n_neighbors=n_neighbors, epochs=epochs, mask_rate=mask_rate,
            adaptive_sampling=adaptive_sampling, neighbor_positives=neighbor_positives,
            cluster_head=cluster_head, device=device, monitor=monitor,
        )  # fmt: skip
        adata = adata.copy() if copy else adata
        _fitting.write_clustering(adata, key, request, result)
    logging.info(
        f"    found {result.labels.max() + 1} clusters", time=started, deep=f"added {key!r}"
    )
    return adata if copy else None


def cluster(
    adata: AnnData,
    request: FitOptions,
    n_clusters: int | Sequence[int] | None,
    resolution: float | None,
    flavor: str,
    seed: int,
    *,
    given_n_neighbors: int | None,
    device: str | None = None,
    monitor: str | None = None,
    **training: Any,
) -> _fitting.Clustering:
    arguments.one_of("flavor", flavor, RECIPES)
    arguments.whole_number("epochs", training["epochs"], 0)
    arguments.number("mask_rate", training["mask_rate"], "[0, 1)")
    recipe = replace(RECIPES[flavor], **arguments.given(**training))
    _fitting.check_count_or_resolution(
        n_clusters, resolution, flavor, needs_count=recipe.start is None
    )
    counts: list[Any] = np.ravel(np.array(n_clusters, object)).tolist()
    if len(counts) != 1:
        for count in counts or [0]:
            arguments.whole_number("each of n_clusters", count, 2, adata.n_obs - 1)
    truth = None if monitor is None else read_labels(adata, monitor, "monitor").codes
    source, inputs = read_fit_data(adata, request)
    n_cells = inputs.expression.n_cells
    for count in counts:
        _fitting.check_count(count, n_cells)
    arguments.neighbor_count(given_n_neighbors, n_cells)

    from .._igclaps.fit import fit_igclaps
    from .._igclaps.runtime import resolve_device

    on_device = resolve_device(device)
    space_with = lru_cache(1)(lambda k: build_space(inputs, recipe.space, k))

    def train(count: int | None) -> _fitting.Clustering:
        rng, start = np.random.default_rng(seed), None
        space = space_with(given_n_neighbors or recipe.neighbors_for(n_cells, count))
        if recipe.start is not None:
            start = find_start(space, recipe.start, count, resolution or 1, rng)
        fit = fit_igclaps(
            space,
            recipe,
            None if start is None else start.labels,
            count,
            truth=None if truth is None else truth[inputs.expression.rows],
            device=on_device,
            rng=rng,
        )
        return _fitting.Clustering(
            method="igclaps",
            source=source,
            space=space,
            labels=fit.labels,
            leaves=fit.labels,
            leaf_clusters=np.arange(fit.labels.max() + 1),
            embedding=fit.embedding,
            start=start,
            params={
                "flavor": flavor,
                "rng": seed,
                "resolution": resolution,
                "given_n_neighbors": given_n_neighbors,
                **{name: getattr(recipe, name) for name in training},
            },
            model={
                "architecture": asdict(recipe.architecture),
                "first_layer": asdict(fit.first_layer),
                "weights": fit.weights,
                "reference_inputs": fit.inputs[space.reference],
                "reference_context": fit.context[space.reference],
            },
            tables={"history": pd.DataFrame(fit.history).rename_axis("epoch")},
            context=fit.context if fit.context.size else None,
        )

    return train(counts[0]) if len(counts) == 1 else _best_by_silhouette(train, counts)


def _best_by_silhouette(
    train: Callable[[int], _fitting.Clustering], counts: list[int]
) -> _fitting.Clustering:
    scores: list[float] = []

    def silhouette(result: _fitting.Clustering) -> float:
        size = min(len(result.labels), 5000)
        scores.append(
            silhouette_score(result.embedding, result.labels, sample_size=size, random_state=0)
        )
        return scores[-1]

    best = max(map(train, counts), key=silhouette)
    best.tables["silhouettes"] = pd.DataFrame({"n_clusters": counts, "silhouette": scores})
    return best
