from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.features import raw_var
from .._anndata.inputs import gene_labels, read_labels


@dataclass(frozen=True)
class Overlap:
    """What :func:`ranking_overlap` found."""

    #: Clusters by reference groups: the number of top genes that they share.
    counts: pd.DataFrame
    #: The same, over the length of the shorter list.
    shares: pd.DataFrame
    #: Each cluster's best match, missing where that is weak. Among equal shares, the genes that the
    #: cluster ranks higher decide; if those tie too, it is missing.
    names: pd.Series


@public
def ranking_overlap(
    adata: AnnData,
    key: str,
    reference: str | Mapping[str, Sequence[str]],
    *,
    n_genes: int = 50,
    max_pval_adj: float | None = None,
    min_log2fc: float | None = None,
    min_share: float = 0.25,
    gene_symbols: str | None = None,
) -> Overlap:
    """Compare the top genes of two rankings, and name each cluster after its best match.

    The defaults are those of the scCFIB paper. The IGCLAPS paper's are `n_genes=200`,
    `max_pval_adj=0.01` and `min_log2fc=1`.

    Parameters
    ----------
    key
        A ranking in `uns`, from scx or from :func:`scanpy.tl.rank_genes_groups`.
    reference
        Another ranking, or marker genes by name.
    n_genes
        How many genes to take from the top of each group.
    max_pval_adj, min_log2fc
        Cuts for a ranking that comes from a test. scx's rankings have none, and are not cut.
    min_share
        A match must share this much of the shorter list to give its name.
    gene_symbols
        The column of `var` that the markers are named by.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.gene_information(adata)
    >>> markers = {"big": adata.var_names[adata.var["marker_of"] == "type 0"]}
    >>> scx.metrics.ranking_overlap(adata, "gene_information", markers).names.dropna().to_dict()
    {'0': 'big'}
    """
    arguments.whole_number("n_genes", n_genes, 1)
    arguments.number("min_share", min_share, "[0, 1]")

    def top_genes(argument: str, name: str) -> dict[str, list[str]]:
        rankings = [
            k for k, entry in adata.uns.items() if isinstance(entry, Mapping) and "names" in entry
        ]
        arguments.require(argument, name, rankings, "the rankings of adata.uns")
        ranking, tops = adata.uns[name], {}
        _require_current(adata, name)
        for group in ranking["names"].dtype.names:
            # scanpy's filter leaves a missing name in each gene's place.
            kept = pd.notna(ranking["names"][group])
            if "pvals_adj" in ranking and not np.isnan(ranking["pvals_adj"][group]).all():
                if max_pval_adj is not None:
                    kept &= ranking["pvals_adj"][group] <= max_pval_adj
                if min_log2fc is not None:
                    kept &= ranking["logfoldchanges"][group] >= min_log2fc
            genes = pd.DataFrame(index=ranking["names"][group][kept][:n_genes])
            tops[group] = list(dict.fromkeys(gene_labels(adata, genes, gene_symbols)))
        return tops

    ours = top_genes("key", key)
    theirs = (
        {name: set(genes) for name, genes in top_genes("reference", reference).items()}
        if isinstance(reference, str)
        else _marker_sets(adata, reference, gene_symbols)
    )
    places = pd.DataFrame(
        {
            name: [
                [place for place, gene in enumerate(top) if gene in genes] for top in ours.values()
            ]
            for name, genes in theirs.items()
        },
        list(ours),
    )
    counts = places.map(len)
    shares = counts / np.maximum(
        np.minimum.outer(*([len(s) for s in side.values()] for side in (ours, theirs))), 1
    )
    best = shares.max(axis=1)
    # Short lists of markers often tie.
    ranks = (places.map(sum) / counts.clip(lower=1)).where(shares.eq(best, axis=0), np.inf)
    clear = (
        (best >= min_share) & (best > 0) & (ranks.eq(ranks.min(axis=1), axis=0).sum(axis=1) == 1)
    )
    return Overlap(counts, shares, ranks.idxmin(axis=1).where(clear))


def _require_current(adata: AnnData, name: str) -> None:
    ranking = adata.uns[name]
    groupby = ranking.get("params", {}).get("groupby")
    if (
        groupby in adata.obs
        and not read_labels(adata, groupby).isin(ranking["names"].dtype.names).any()
    ):
        raise ValueError(
            f"obs[{groupby!r}] has been renamed since uns[{name!r}] was made. Rank the genes again."
        )


def _marker_sets(
    adata: AnnData, markers: Mapping[str, Sequence[str]], gene_symbols: str | None
) -> dict[str, set[str]]:
    """Markers that were not measured cannot be found, so they do not count against a match."""
    measured = set(gene_labels(adata, adata.var, gene_symbols))
    measured |= (
        set() if adata.raw is None else set(gene_labels(adata, raw_var(adata), gene_symbols))
    )
    sets = {
        name: measured & ({genes} if isinstance(genes, str) else set(genes))
        for name, genes in markers.items()
    }
    if not any(sets.values()):
        raise KeyError(
            "No marker in reference is among the genes, which begin "
            f"{arguments.listed(adata.var_names[:3])}. "
            "Pass gene_symbols to match them by a column of var."
        )
    return sets
