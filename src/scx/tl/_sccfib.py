from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask, Seed
from .._anndata.inputs import FitOptions, Restriction, read_fit_data
from .._embedding.space import build_space
from .._expression.values import Values
from .._sccfib.fit import fit_sccfib
from .._sccfib.recipe import RECIPES
from .._sparse import group_sums, normalize_rows
from .._taxonomy.levels import fit_levels
from .._taxonomy.start import find_start
from .._threads import thread_budget
from . import _fitting


def sccfib(
    adata: AnnData,
    n_clusters: int | None = None,
    *,
    resolution: float | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    n_init: int | None = None,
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
    """Cluster cells by the information that clusters keep about genes and neighbours (scCFIB).

    Nothing needs to be run first. The options not described here are in :doc:`/options`.

    Parameters
    ----------
    n_clusters
        Exactly this many clusters, up to 500. By default scx chooses.
    resolution
        Above 1 for more clusters than scx would choose, below 1 for fewer.
    alpha
        The weight of the genes, against `1 - alpha` for the graph: 0.9, or 0.7 in the paper.
    beta
        Smaller values allow more unequal clusters: `1 / (0.9 * (1 - alpha))`, or 8 in the paper.
    n_init
        Runs, of which the one with the highest objective is kept: 1, or 10 in the paper.
    flavor
        `"paper"` is the published method. It needs `n_clusters` and takes up to 15,000 cells.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obs["sccfib"]`, `obs["sccfib_confidence"]`,
    `obs["sccfib_leaf"]`, `obsm["X_sccfib"]`, `obsp["sccfib_connectivities"]`,
    `obsp["sccfib_distances"]` and `uns["sccfib"]`, which holds the model and its merge tree.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> adata.obs["sccfib"].cat.categories.tolist()
    ['0', '1', '2']
    """
    started = logging.info("running scCFIB")
    arguments.check_target(adata, key_added, copy=copy)
    request = FitOptions(
        layer, use_raw, values, mask_var, mask_obs, use_rep, neighbors_key, batch_key, restrict_to
    )
    key = _fitting.result_key("sccfib", key_added, request)
    with thread_budget(n_jobs):
        result = cluster(
            adata, request, n_clusters, resolution, flavor, arguments.resolve_seed(rng),
            alpha=alpha, beta=beta, n_init=n_init,
        )  # fmt: skip
        adata = adata.copy() if copy else adata
        _fitting.write_clustering(adata, key, request, result)
    logging.info(
        f"    found {result.labels.max() + 1} clusters", time=started, deep=f"added {key!r}"
    )
    return adata if copy else None


OPTIONS = ("alpha", "beta", "n_init")


def cluster(
    adata: AnnData,
    request: FitOptions,
    n_clusters: int | None,
    resolution: float | None,
    flavor: str,
    seed: int,
    *,
    alpha: float | None,
    beta: float | None,
    n_init: int | None,
) -> _fitting.Clustering:
    arguments.one_of("flavor", flavor, RECIPES)
    arguments.number("alpha", alpha, "[0, 1]")
    arguments.number("beta", beta, "(1, inf]")
    arguments.whole_number("n_init", n_init, 1)
    recipe = replace(RECIPES[flavor], **arguments.given(alpha=alpha, beta=beta, n_init=n_init))
    _fitting.check_count_or_resolution(
        n_clusters, resolution, flavor, needs_count=recipe.random_starts
    )
    source, inputs = read_fit_data(adata, request)
    n_cells = inputs.expression.n_cells
    _fitting.check_count(n_clusters, n_cells)

    rng = np.random.default_rng(seed)
    space = build_space(inputs, recipe.space, recipe.neighbors_for(n_cells, n_clusters))
    start = find_start(space, recipe.start, n_clusters, resolution or 1, rng)
    fit = fit_sccfib(space, recipe, start.labels, rng, exact_count=n_clusters is not None)
    levels = fit_levels(start, fit.labels, space.components, space.reference)
    gene_sums = group_sums(
        normalize_rows(space.values), levels.leaves[space.reference], len(levels.clusters)
    )
    return _fitting.Clustering(
        method="sccfib",
        source=source,
        space=space,
        labels=fit.labels,
        leaves=levels.leaves,
        leaf_clusters=levels.clusters,
        embedding=space.components,
        start=None if recipe.random_starts else start,
        params={
            "flavor": flavor,
            "rng": seed,
            "resolution": resolution,
            "alpha": float(recipe.alpha),
            "beta": float(recipe.resolved_beta()),
            "n_init": int(recipe.n_init),
        },
        model={
            "objective": fit.objective,
            "merges": levels.tree.merges,
            "strengths": levels.tree.strengths,
            "threshold": start.threshold,
            "gene_sums": gene_sums.astype(np.float32),
            "graph_view": fit.graph_view,
        },
    )
