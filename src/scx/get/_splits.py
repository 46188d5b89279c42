from __future__ import annotations

from typing import get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.inputs import gene_labels
from .._anndata.stored import StoredFit
from .._expression.specificity import RankBy
from .._expression.values import Values
from .._taxonomy.kinds import KINDS
from .._taxonomy.levels import LEVELS
from .._threads import thread_budget


@public
def splits(
    adata: AnnData,
    key: str = "sccfib",
    *,
    n_genes: int = 5,
    rank_by: RankBy = "specificity",
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Say what each split of the tree is, from the top down.

    Parameters
    ----------
    key
        The stored result of either method.
    n_genes
        How many genes to list for each side.
    rank_by
        List the genes of highest `"specificity"` against the other side, or of most `"bits"`.
    gene_symbols
        A column of `var` to name the genes by.
    mask_var
        The genes that may be listed. By default, all but those that the fit masked.

    Returns
    -------
    A row per split, indexed by the `n_clusters` at which :func:`~scx.tl.recut` first makes it.

    `level`
        The first level that holds it: `"broad"`, `"default"`, `"fine"` or `"none"`.
    `evidence`
        That the cells under it hold more than one type. The scale is the same in every dataset:
        the default level needs 1, and the fine level 0.35.
    `kind`
        A `"gap"` between populations, a cut through a `"gradient"`, or `"noise"`.
    `bits`
        The information about the genes that it adds.
    `clusters_a`, `n_cells_a`, `genes_a`, and the same for `b`
        The two sides: the clusters that they have cells of, their sizes and their genes.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.get.splits(adata)["kind"].tolist()[:4]
    ['gap', 'gap', 'noise', 'noise']
    """
    arguments.whole_number("n_genes", n_genes, 1)
    arguments.one_of("rank_by", rank_by, get_args(RankBy))
    fit = StoredFit.find(adata, key)
    taxonomy, n_leaves = fit.model.taxonomy, fit.tree.n_leaves
    if taxonomy.kinds is None or taxonomy.evidence is None:
        raise ValueError(
            f"uns[{fit.key!r}] was stored by scx 0.1, which did not judge its splits. "
            "Run scx.tl.sccfib again."
        )
    with thread_budget(n_jobs):
        source = fit.read(layer, use_raw, values, mask_var=mask_var)
        allowed = None if mask_var is None else np.ones(source.candidates.sum(), bool)
        found = fit.split_genes(source, n_leaves, n_genes, allowed, rank_by)
    genes = gene_labels(adata, source.var, gene_symbols)[source.candidates].to_numpy(object)
    by_default, by_fine = fit.level_names("default"), fit.level_names("fine")
    counts = np.array([split.n_clusters for split in found])
    levels = [next((k for k, n in taxonomy.counts.items() if c <= n), "none") for c in counts]
    columns = {
        "level": pd.Categorical(levels, [*LEVELS, "none"], ordered=True),
        "evidence": taxonomy.evidence[n_leaves - counts],
        "kind": pd.Categorical.from_codes(taxonomy.kinds[n_leaves - counts], KINDS),
        "bits": [split.bits for split in found],
    }
    for side, letter in enumerate("ab"):
        columns[f"clusters_{letter}"] = [
            split.names(side, *(by_default if split.n_clusters <= taxonomy.n_clusters else by_fine))
            for split in found
        ]
        columns[f"n_cells_{letter}"] = np.array([split.n_cells[side] for split in found])
        columns[f"genes_{letter}"] = [
            ", ".join(map(str, genes[split.genes[side]])) for split in found
        ]
    return pd.DataFrame(columns, pd.Index(counts, name="n_clusters"))
