"""Bits per gene, for a column of labels and for the splits of a merge tree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.inputs import read_labels
from .._anndata.source import ChosenMatrix, choose_matrix
from .._anndata.stored import StoredFit, models_in, require_contrast
from .._expression.summaries import GroupSummary, summarize
from .._graph.communities import relabel
from .._sccfib.accounting import information_shares


@dataclass(frozen=True)
class Labelled:
    """The labelled, non-empty cells of a column, and their candidate genes."""

    source: ChosenMatrix
    var: pd.DataFrame
    names: list[str]
    codes: np.ndarray
    summary: GroupSummary


def read_labelled(
    adata: AnnData, groupby: str, *, contrast: bool = True, **reading: Any
) -> Labelled:
    labels, fits = read_labels(adata, groupby), models_in(adata)
    # A column that no fit wrote is most likely the user's names for one, so it follows the first.
    key = groupby if groupby in fits else next(iter(fits), None)
    earlier = None if key is None else StoredFit.find(adata, key).model["source"]
    source = choose_matrix(adata, np.flatnonzero(labels.codes >= 0), earlier=earlier, **reading)
    labels = labels[source.expression.rows].remove_unused_categories()
    if contrast:
        require_contrast(groupby, len(labels.categories))
    genes, codes = np.flatnonzero(source.candidates), labels.codes.astype(int)
    summary = summarize(source.expression.of_genes(genes), codes)
    return Labelled(source, source.var.iloc[genes], list(labels.categories), codes, summary)


def split_table(
    fit: StoredFit, source: ChosenMatrix, genes: pd.Index, n_splits: int, n_genes: int
) -> pd.DataFrame:
    """The top ``n_splits`` splits, with the ``n_genes`` genes that favour each side most.

    A split's bits are the information that it adds to the level above it.
    """
    leaves, tree, grouping = fit.leaves[source.expression.rows], fit.tree, fit.grouping()
    expression = source.expression.of_cells(np.flatnonzero(leaves >= 0)).of_genes(
        np.flatnonzero(source.candidates)
    )
    present = np.unique(leaves[leaves >= 0])
    summary = summarize(expression, relabel(leaves[leaves >= 0]))
    under, tables = tree.members(), []
    for step in range(tree.n_leaves - 2, max(tree.n_leaves - 2 - n_splits, -1), -1):
        sides = np.stack([np.isin(present, under[node]) for node in tree.merges[step]])
        sizes = sides @ summary.sizes
        if not sizes.all():
            continue
        bits = information_shares(sides @ summary.shares) * sizes.sum() / summary.sizes.sum()
        for side, shares in enumerate(bits):
            best = np.argsort(-shares, kind="stable")[:n_genes]
            clusters = np.unique(grouping.of_leaf[present[sides[side]]])
            table = {
                "n_clusters": tree.n_leaves - step,
                "split_bits": bits.sum(),
                "side": side,
                "clusters": ", ".join(grouping.names[c] for c in clusters if c >= 0),
                "n_cells": sizes[side],
                "gene": np.asarray(genes[best], object),
                "bits": shares[best],
            }
            tables.append(pd.DataFrame(table))
    if not tables:
        raise ValueError("No split of the tree has cells on both sides. Run scx.tl.sccfib again.")
    return pd.concat(tables, ignore_index=True)
