from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask, Seed
from .._anndata.cluster_count import check_count, check_count_or_resolution
from .._anndata.entry import public
from .._anndata.inheritance import with_inherited
from .._anndata.inputs import FitOptions, Restriction, read_fit_data
from .._anndata.writing import result_key, write_clustering
from .._expression.values import Values
from .._sccfib.fit import SccfibSettings
from .._sccfib.recipe import RECIPES
from .._threads import thread_budget


@public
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

    Nothing needs to be run first.

    Parameters
    ----------
    n_clusters
        Exactly this many clusters, up to 500. By default scx chooses.
    resolution
        Above 1 for more clusters than scx would choose, below 1 for fewer.
    alpha
        The weight of the genes, against `1 - alpha` for the graph: 0.9, or 0.7 in the paper.
    beta
        Smaller values allow more unequal clusters: `1 / (0.92 - 0.9 * alpha)`, or 8 in the paper.
    n_init
        Runs, of which the one with the highest objective is kept: 1, or 10 in the paper.
    flavor
        `"paper"` is the published method. It needs `n_clusters` and takes up to 15,000 cells.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets three nested levels of labels:
    `obs["sccfib_broad"]` (lineages), `obs["sccfib"]` (types) and `obs["sccfib_fine"]` (subtypes and
    states), each with a column that adds `"_confidence"` to its name. Also sets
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
    arguments.one_of("flavor", flavor, RECIPES)
    arguments.number("alpha", alpha, "[0, 1]")
    arguments.number("beta", beta, "(1, inf]")
    arguments.whole_number("n_init", n_init, 1)
    recipe = replace(RECIPES[flavor], **arguments.given(alpha=alpha, beta=beta, n_init=n_init))
    check_count_or_resolution(n_clusters, resolution, flavor, needs_count=recipe.random_starts)
    settings = SccfibSettings(
        flavor, float(recipe.alpha), float(recipe.resolved_beta()), int(recipe.n_init)
    )
    request = FitOptions(
        layer, use_raw, values, mask_var, mask_obs, use_rep, neighbors_key, batch_key, restrict_to
    )
    request = with_inherited(adata, request)
    key, seed = result_key("sccfib", key_added, request), arguments.resolve_seed(rng)
    with thread_budget(n_jobs):
        source, data = read_fit_data(adata, request)
        check_count(n_clusters, data.expression.n_cells)
        result = settings.fit(data, n_clusters, resolution, seed)
        adata = adata.copy() if copy else adata
        write_clustering(
            adata, key, request, source, result, settings, resolution=resolution, seed=seed
        )
    logging.info(
        f"    found {result.taxonomy.n_clusters} clusters", time=started, deep=f"added {key!r}"
    )
    return adata if copy else None
