"""The genes behind the splits of a merge tree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from .._expression.matrix import Expression
from .._expression.specificity import RankBy, contrast, top_genes
from .._sccfib.accounting import information_shares
from .._sparse import add_by_group, normalize_rows
from .tree import Tree


@dataclass(frozen=True)
class SplitGenes:
    """One split. The other arrays and lists have an entry for each of its two sides."""

    #: The number of clusters that the tree has once this split is made.
    n_clusters: int
    #: The information that it adds to the level above it.
    bits: float
    leaves: list[np.ndarray]
    n_cells: np.ndarray
    genes: list[np.ndarray]
    gene_bits: list[np.ndarray]

    def names(self, side: int, of_leaf: np.ndarray, names: list[str]) -> str:
        """The clusters that a side has cells of."""
        groups = np.unique(of_leaf[self.leaves[side]])
        return ", ".join(names[group] for group in groups[groups >= 0])


def split_genes(
    tree: Tree,
    expression: Expression,
    leaves: np.ndarray,
    n_splits: int,
    n_genes: int,
    allowed: np.ndarray,
    rank_by: RankBy,
) -> list[SplitGenes]:
    """The top ``n_splits`` splits that have cells on both sides, with each side's best genes."""
    n_splits = min(n_splits, tree.n_leaves - 1)
    groups, under = tree.cut(n_splits + 1), tree.members()
    first_leaves = np.unique(groups, return_index=True)[1]
    top, steps = tree.among(np.sort(first_leaves))
    # The tips of that shorter tree are in the order of their first leaves.
    tips = np.argsort(np.argsort(first_leaves))[groups][leaves]

    def add(chunk: sparse.csr_matrix, codes: np.ndarray, sums: np.ndarray) -> None:
        add_by_group(chunk, codes, sums[0])
        add_by_group(normalize_rows(chunk), codes, sums[1])

    logged, shares = expression.sum(add, (2, top.n_leaves, expression.n_genes), tips)
    sizes = top.totals(np.bincount(tips, minlength=top.n_leaves))
    # From the tips up, each node takes over the row of its first side.
    row_of, found = list(range(top.n_leaves)), []
    for sides, step in zip(top.merges, steps, strict=True):
        first, second = rows = [row_of[node] for node in sides]
        if sizes[sides].all():
            scores = bits = information_shares(shares[rows]) * (sizes[sides].sum() / len(leaves))
            if rank_by == "specificity":
                means = logged[rows].astype(np.float32) / sizes[sides, None].astype(np.float32)
                scores = contrast(means, means[::-1])
            best = top_genes(scores, n_genes, allowed)
            found.append(
                SplitGenes(
                    n_clusters=int(tree.n_leaves - step),
                    bits=float(bits.sum()),
                    leaves=[under[node] for node in tree.merges[step]],
                    n_cells=sizes[sides],
                    genes=best,
                    gene_bits=[row[genes] for row, genes in zip(bits, best, strict=True)],
                )
            )
        logged[first] += logged[second]
        shares[first] += shares[second]
        row_of.append(first)
    if not found:
        raise ValueError("No split of the tree has cells on both sides. Run scx.tl.sccfib again.")
    return found[::-1]


def gene_rows(
    splits: list[SplitGenes], genes: pd.Index, of_leaf: np.ndarray, names: list[str]
) -> pd.DataFrame:
    """A row for each gene of each side of each split."""
    sides = (
        {
            "n_clusters": split.n_clusters,
            "split_bits": split.bits,
            "side": side,
            "clusters": split.names(side, of_leaf, names),
            "n_cells": split.n_cells[side],
            "gene": np.asarray(genes[split.genes[side]], object),
            "bits": split.gene_bits[side],
        }
        for split in splits
        for side in (0, 1)
    )
    return pd.concat(map(pd.DataFrame, sides), ignore_index=True)
