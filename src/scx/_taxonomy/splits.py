"""The genes behind the splits of a merge tree."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._expression.matrix import Expression
from .._expression.summaries import summarize
from .._sccfib.accounting import information_shares
from .tree import Tree


def split_table(
    tree: Tree,
    expression: Expression,
    genes: pd.Index,
    leaves: np.ndarray,
    leaf_labels: pd.Categorical,
    n_splits: int,
    n_genes: int,
) -> pd.DataFrame:
    """The top ``n_splits`` splits, with the ``n_genes`` genes that favour each side most.

    A split's bits are the information that it adds to the level above it.
    """
    present, codes = np.unique(leaves, return_inverse=True)
    summary, under, tables = summarize(expression, codes), tree.members(), []
    for step in range(tree.n_leaves - 2, max(tree.n_leaves - 2 - n_splits, -1), -1):
        sides = np.stack([np.isin(present, under[node]) for node in tree.merges[step]])
        sizes = sides @ summary.sizes
        if not sizes.all():
            continue
        bits = information_shares(sides @ summary.shares) * sizes.sum() / summary.sizes.sum()
        for side, shares in enumerate(bits):
            best = np.argsort(-shares, kind="stable")[:n_genes]
            clusters = leaf_labels[present[sides[side]]].remove_unused_categories().categories
            table = {
                "n_clusters": tree.n_leaves - step,
                "split_bits": bits.sum(),
                "side": side,
                "clusters": ", ".join(clusters),
                "n_cells": sizes[side],
                "gene": np.asarray(genes[best], object),
                "bits": shares[best],
            }
            tables.append(pd.DataFrame(table))
    if not tables:
        raise ValueError("No split of the tree has cells on both sides. Run scx.tl.sccfib again.")
    return pd.concat(tables, ignore_index=True)
