from __future__ import annotations

import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import find_names, gene_labels
from .._anndata.stored import StoredFit
from .._expression.values import Values
from .._threads import thread_budget


@public
def explain(
    adata: AnnData,
    cell: str,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    against: str | None = None,
    n_genes: int = 10,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Say why a cell is in its cluster and not in the runner-up.

    Parameters
    ----------
    cell
        One of `obs_names`.
    key
        The stored result of either method.
    groupby
        A column that renames, merges or recuts its clusters. By default, the clusters themselves.
    against
        Another cluster, in place of the runner-up.
    n_genes
        How many genes to list for the cluster, and how many against it.
    gene_symbols
        A column of `var` to name the genes by.

    Returns
    -------
    A row per `part`, whose `contribution` column adds up to the cell's lead, in the `unit` of bits
    (scCFIB) or logits (IGCLAPS). `own` and `neighbors` say through whose values it came, and
    `expression` is the cell's log-normalised value. After the genes come the "other genes", and
    then scCFIB's "graph" and "cluster sizes", or the IGCLAPS score of the mean cell, "baseline".
    The columns `cluster` and `against` name the two clusters.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> table = scx.get.explain(adata, "cell0", n_genes=3)
    >>> table["part"].tolist()[-3:]
    ['other genes', 'graph', 'cluster sizes']
    """
    arguments.whole_number("n_genes", n_genes, 0)
    fit = StoredFit.find(adata, key)
    grouping = fit.grouping(groupby)
    grouping.require_contrast()
    rows = find_names("cell", [cell], adata.obs_names, "adata.obs_names")
    if (own := grouping.of_cell[rows[0]]) < 0:
        raise ValueError(
            f"cell {cell!r} has no label in obs[{grouping.column!r}] from uns[{key!r}] to explain."
        )
    rival = None if against is None else grouping.index("against", against)
    if rival == own:
        raise ValueError(f"against={against!r} is the cell's own cluster. Name another.")

    with thread_budget(n_jobs):
        source = fit.read(layer, use_raw, values, only=fit.needed_for(rows))
        chosen = fit.cells_to_explain(source, rows)
        margin = fit.model.margin(chosen, grouping.of_leaf, rival)

    genes = pd.DataFrame(
        {
            "part": gene_labels(adata, source.var, gene_symbols)[fit.model.genes.chosen],
            "kind": "gene",
            "contribution": margin.own + margin.neighbors,
            "own": margin.own,
            "neighbors": margin.neighbors,
            "expression": chosen.logged[chosen.nodes[0, 0]].toarray()[0],
        }
    ).sort_values("contribution", ascending=False, kind="stable")
    listed = pd.concat(
        [
            genes[genes["contribution"] > 0].head(n_genes),
            genes[genes["contribution"] < 0].tail(n_genes),
        ]
    )
    rest = genes.drop(listed.index)[["contribution", "own", "neighbors"]].sum()
    others = [{"part": "other genes", "kind": "genes", **rest}] + [
        {
            "part": part,
            "kind": "model",
            "contribution": amount,
            "own": 0.0,
            "neighbors": amount * theirs,
        }
        for part, (amount, theirs) in margin.other.items()
    ]
    table = pd.concat([listed, pd.DataFrame(others)], ignore_index=True)
    return table.assign(
        unit=margin.unit, cluster=grouping.names[own], against=grouping.names[margin.rival]
    )
