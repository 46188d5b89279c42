"""The genes behind the splits of a merge tree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._expression.matrix import Expression
from .._sccfib.accounting import information_shares
from .._sparse import add_by_group, normalize_rows
from .._threads import thread_map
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
    genes: np.ndarray
    gene_bits: np.ndarray

    def names(self, side: int, of_leaf: np.ndarray, names: list[str]) -> str:
        """The clusters that a side has cells of."""
        groups = np.unique(of_leaf[self.leaves[side]])
        return ", ".join(names[group] for group in groups[groups >= 0])


def split_genes(
    tree: Tree, expression: Expression, leaves: np.ndarray, n_splits: int, n_genes: int
) -> list[SplitGenes]:
    """The top ``n_splits`` splits that have cells on both sides, with each side's best genes."""
    n_splits = min(n_splits, tree.n_leaves - 1)
    groups, under = tree.cut(n_splits + 1), tree.members()
    first_leaves = np.unique(groups, return_index=True)[1]
    top, steps = tree.among(np.sort(first_leaves))
    # The tips of that shorter tree are in the order of their first leaves.
    tips = np.argsort(np.argsort(first_leaves))[groups][leaves]
    sums = expression.sum(
        lambda chunk, codes, total: add_by_group(normalize_rows(chunk), codes, total),
        (top.n_leaves, expression.n_genes),
        tips,
    )
    sums, sizes = top.totals(sums), top.totals(np.bincount(tips, minlength=top.n_leaves))

    def describe(place: int) -> SplitGenes:
        sides, step = top.merges[place], steps[place]
        joint = sums[sides]
        expressed = np.flatnonzero(joint.any(axis=0))
        bits = information_shares(joint[:, expressed]) * sizes[sides].sum() / len(leaves)
        count = min(n_genes, len(expressed))
        best = np.sort(np.argpartition(-bits, count - 1, axis=1)[:, :count], axis=1)
        best = np.take_along_axis(
            best, np.argsort(-np.take_along_axis(bits, best, 1), axis=1, kind="stable"), 1
        )
        return SplitGenes(
            n_clusters=int(tree.n_leaves - step),
            bits=float(bits.sum()),
            leaves=[under[node] for node in tree.merges[step]],
            n_cells=sizes[sides],
            genes=expressed[best],
            gene_bits=np.take_along_axis(bits, best, 1),
        )

    if not len(places := np.flatnonzero(sizes[top.merges].all(axis=1))[::-1]):
        raise ValueError("No split of the tree has cells on both sides. Run scx.tl.sccfib again.")
    return list(thread_map(describe, places))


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
