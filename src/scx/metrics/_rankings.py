from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.features import raw_var
from .._anndata.inputs import gene_labels
from .._anndata.labels import read_labels
from .._expression.marker_matches import match_markers

_POOR_MATCH, _MOST = 0.25, 0.5


@dataclass(frozen=True)
class _Ranked:
    """One group of a ranking."""

    top: set[str]
    fold_changes: pd.Series

    def fold_changes_of(self, genes: pd.Index) -> np.ndarray:
        """Where a ranking is cut short or has none, only its top genes count as raised."""
        known = self.fold_changes.reindex(genes).to_numpy(float)
        return np.where(np.isnan(known), np.where(genes.isin(self.top), np.inf, 0), known)


@dataclass(frozen=True)
class Overlap:
    """What :func:`ranking_overlap` found."""

    #: Clusters by reference groups: the number of top genes that they share.
    counts: pd.DataFrame
    #: The same, over the length of the shorter list.
    shares: pd.DataFrame
    #: Each cluster's name, missing where no match is both strong and clearly the best.
    names: pd.Series
    #: Clusters by reference groups, from 0 to 1: how raised all of the group's genes are. It is 1
    #: where each is at least doubled and no cluster raises it more, and low where one is absent.
    matches: pd.DataFrame
    #: For each cluster, a list of the names that it could have, best first.
    candidates: pd.Series

    def __repr__(self) -> str:
        table = pd.DataFrame({"names": self.names, "candidates": self.candidates})
        return f"{table.to_string()}\nThe tables behind these are .counts, .shares and .matches."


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
    min_lead: float = 0.1,
    gene_symbols: str | None = None,
) -> Overlap:
    """Compare the top genes of two rankings, and name each cluster that has one clear match.

    A name needs some of its markers among the cluster's top genes, and a lead over every other
    name in how raised all of its markers are. Of close names, one that fits another cluster much
    better gives way. So does one with no marker among the top genes, to one that has most of its
    own there and matches at least as well. If several are left, the cluster gets none, and
    `candidates` lists them unless all match poorly. A type that is not in `reference` can take a
    relative's name.

    The scCFIB paper compares 50 genes, and takes `counts.idxmax(axis=1)` for the names. The IGCLAPS
    paper's settings are `n_genes=200`, `max_pval_adj=0.01` and `min_log2fc=1`.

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
    min_lead
        Names whose `matches` differ by no more than this are close. Lower it for more names, and
        more wrong ones.
    gene_symbols
        The column of `var` that the markers are named by.

    Returns
    -------
    The `names` and `candidates` of the clusters, and the tables behind them.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.gene_information(adata, rank_by="specificity")
    >>> markers = {"big": adata.var_names[adata.var["marker_of"] == "type 0"]}
    >>> scx.metrics.ranking_overlap(adata, "gene_information", markers).names.dropna().to_dict()
    {'0': 'big'}
    """
    arguments.whole_number("n_genes", n_genes, 1)
    arguments.number("min_share", min_share, "[0, 1]")
    arguments.number("min_lead", min_lead, "[0, 1]")

    def read(argument: str, name: str) -> dict[str, _Ranked]:
        return _read_ranking(adata, argument, name, n_genes, max_pval_adj, min_log2fc, gene_symbols)

    ours = read("key", key)
    theirs = (
        {name: ranked.top for name, ranked in read("reference", reference).items()}
        if isinstance(reference, str)
        else _marker_sets(adata, reference, gene_symbols)
    )
    counts = pd.DataFrame(
        {name: [len(one.top & genes) for one in ours.values()] for name, genes in theirs.items()},
        list(ours),
    )
    lengths = [len(one.top) for one in ours.values()], [len(genes) for genes in theirs.values()]
    shares = counts / np.maximum(np.minimum.outer(*lengths), 1)
    genes = pd.Index(sorted(set().union(*theirs.values()), key=str))
    matches, close = match_markers(
        np.array([one.fold_changes_of(genes) for one in ours.values()]),
        np.array([genes.isin(own) for own in theirs.values()]),
        min_lead,
    )
    close &= (close & (shares >= min_share) & (counts > 0)).to_numpy().any(axis=1, keepdims=True)
    # Names also tie where all of them fit badly, and then none is a candidate.
    close[(close.sum(axis=1) > 1) & (matches.max(axis=1) < _POOR_MATCH)] = False
    # A few stray counts of an absent type's markers are a large fold change, and so a good match.
    clearest = np.where(close & (shares.to_numpy() > _MOST), matches, -1).max(axis=1, keepdims=True)
    close &= (counts.to_numpy() > 0) | (matches > clearest)
    candidates = [
        list(counts.columns[kept][np.lexsort((-shared[kept], -row[kept]))])
        for row, shared, kept in zip(matches, shares.to_numpy(), close, strict=True)
    ]
    return Overlap(
        counts,
        shares,
        pd.Series(
            [names[0] if len(names) == 1 else np.nan for names in candidates], list(ours), object
        ),
        pd.DataFrame(matches, counts.index, counts.columns),
        pd.Series(candidates, list(ours)),
    )


def _read_ranking(
    adata: AnnData,
    argument: str,
    name: str,
    n_genes: int,
    max_pval_adj: float | None,
    min_log2fc: float | None,
    gene_symbols: str | None,
) -> dict[str, _Ranked]:
    rankings = [
        key for key, entry in adata.uns.items() if isinstance(entry, Mapping) and "names" in entry
    ]
    arguments.require(argument, name, rankings, "the rankings of adata.uns")
    _require_current(adata, name)
    ranking, groups = adata.uns[name], {}
    for group in ranking["names"].dtype.names:
        # scanpy's filter leaves a missing name in each gene's place.
        listed = pd.notna(ranking["names"][group])
        fold_changes, pvals = (
            ranking[part][group][listed] if part in ranking else np.full(listed.sum(), np.nan)
            for part in ("logfoldchanges", "pvals_adj")
        )
        genes = pd.DataFrame(index=ranking["names"][group][listed])
        labels, kept = gene_labels(adata, genes, gene_symbols), np.ones(len(genes), bool)
        if not np.isnan(pvals).all():
            if max_pval_adj is not None:
                kept &= pvals <= max_pval_adj
            if min_log2fc is not None:
                kept &= fold_changes >= min_log2fc
        by_gene = pd.Series(fold_changes, labels)[~labels.duplicated()]
        groups[group] = _Ranked(set(labels[kept][:n_genes]), by_gene)
    return groups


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
