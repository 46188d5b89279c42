from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import find_names, gene_labels
from .._anndata.queries import QueryCell, read_query_cell
from .._anndata.stored import StoredFit, require_contrast
from .._expression.values import Values
from .._model.explanations import CellMargin
from .._threads import thread_budget


@public
def explain(
    adata: AnnData,
    cell: str,
    *,
    reference: AnnData | None = None,
    key: str | None = None,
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
    reference
        The reference that :func:`~scx.tl.predict` labelled `adata` from, to explain that label.
    key
        The stored result of either method. By default `"sccfib"`.
    groupby
        A column that renames, merges or recuts its clusters. By default, the clusters themselves.
        With `reference`, the predicted column, where `adata` has several.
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
    `expression` is the cell's log-normalised value. A gene `counts_by` its `"presence"`, or by its
    `"absence"` where the cell, or the neighbours if their part is the larger, have less of it than
    the mean cell. scCFIB counts only genes that are present. After the genes come the "other
    genes", and then scCFIB's "graph" and "cluster sizes", or the IGCLAPS score of the mean cell,
    "baseline". The columns `cluster` and `against` name the two clusters.

    With `reference`, the parts add up to the log odds of the two labels. A rejected cell has no
    `cluster`. Its rows are the genes furthest from what its best label, `against`, has `expected`,
    in bits of surprise: positive for too much, and negative for too little. To see why it has that
    best label, pass `against`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> table = scx.get.explain(adata, "cell0", n_genes=3)
    >>> table["part"].tolist()[-3:]
    ['other genes', 'graph', 'cluster sizes']
    """
    arguments.whole_number("n_genes", n_genes, 0)
    rows = find_names("cell", [cell], adata.obs_names, "adata.obs_names")
    if reference is not None:
        with thread_budget(n_jobs):
            new = read_query_cell(
                adata, rows[0], reference, key, groupby, layer=layer, use_raw=use_raw, values=values
            )
            return _of_new_cell(new, gene_labels(adata, new.var, gene_symbols), against, n_genes)
    key = key or "sccfib"
    fit = StoredFit.find(adata, key)
    grouping = fit.grouping(groupby)
    grouping.require_contrast()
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

    names = gene_labels(adata, source.var, gene_symbols)[fit.model.genes.chosen]
    nodes = chosen.nodes[0]
    table = _parts(margin, names, chosen.logged[nodes[nodes >= 0]].toarray(), n_genes)
    return table.assign(cluster=grouping.names[own], against=grouping.names[margin.rival])


def _of_new_cell(
    cell: QueryCell, genes: pd.Index, against: str | None, n_genes: int
) -> pd.DataFrame:
    labeller, names, logged = cell.labeller, cell.names, cell.logged.toarray()
    if against is None and cell.rejected:
        bits, expected = labeller.unexplained(cell.logged, cell.best)
        margin = CellMargin(cell.best, "bits of surprise", bits, np.zeros_like(bits), {}, expected)
        table = _parts(margin, genes, logged, n_genes, expected=expected)
        table = table[table["kind"] == "gene"].assign(cluster=None, against=names[cell.best])
        return table.astype({"cluster": pd.CategoricalDtype(names)})
    require_contrast(cell.column, len(names))
    if against is not None:
        others = [name for name in names if name != names[cell.best]]
        arguments.require("against", str(against), others, "the other labels")
    margin = labeller.margin(
        cell.logged, cell.best, None if against is None else names.index(str(against))
    )
    used = labeller.features.columns
    table = _parts(margin, genes[used], logged[:, used], n_genes)
    return table.assign(cluster=names[cell.best], against=names[margin.rival])


def _parts(
    margin: CellMargin, names: pd.Index, logged: np.ndarray, n_genes: int, **more: np.ndarray
) -> pd.DataFrame:
    """``logged`` has a row for the cell, and then one for each neighbour that its score reads."""
    around = logged[1:].mean(axis=0) if len(logged) > 1 else logged[0]
    deciding = np.where(np.abs(margin.neighbors) > np.abs(margin.own), around, logged[0])
    genes = pd.DataFrame(
        {
            "part": names,
            "kind": "gene",
            "contribution": margin.own + margin.neighbors,
            "own": margin.own,
            "neighbors": margin.neighbors,
            "expression": logged[0],
            **more,
            "counts_by": np.where(deciding < margin.neutral, "absence", "presence"),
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
    table = pd.concat([listed, pd.DataFrame(others)], ignore_index=True).assign(unit=margin.unit)
    # anndata cannot write text with missing values, but for categories.
    return table.astype({"counts_by": pd.CategoricalDtype(["presence", "absence"])})
