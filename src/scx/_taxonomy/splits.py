"""The genes behind the splits of a merge tree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numba import njit
from scipy import sparse

from .._expression.matrix import Expression
from .._expression.specificity import BACKGROUND, RankBy, top_genes
from .._expression.wide_sums import sum_wide
from .._sparse import row_sums
from .tree import Tree

# A group's sums: of each gene's log-normalised values, and of its shares of each cell.
_LOGGED, _SHARES = range(2)
_SIDES, _TINY = np.array([[1], [-1]], np.float32), np.float32(1e-20)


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
        groups = set(of_leaf[self.leaves[side]].tolist()) - {-1}
        return ", ".join(names[group] for group in sorted(groups))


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
        _add(chunk.indptr, chunk.indices, chunk.data, row_sums(chunk), codes, sums)

    sums = sum_wide(expression, add, (top.n_leaves, 2, expression.n_genes), tips)
    sizes = top.totals(np.bincount(tips, minlength=top.n_leaves))
    # From the tips up, each node takes over the row of its first side.
    row_of, found = list(range(top.n_leaves)), []
    for sides, step in zip(top.merges, steps, strict=True):
        first, second = (row_of[node] for node in sides)
        if (n_cells := sizes[sides]).all():
            scores, bits = _compare(sums[first], sums[second], n_cells, len(leaves))
            best = top_genes(scores if rank_by == "specificity" else bits, n_genes, allowed)
            found.append(
                SplitGenes(
                    n_clusters=int(tree.n_leaves - step),
                    bits=float(bits.sum()),
                    leaves=[under[node] for node in tree.merges[step]],
                    n_cells=n_cells,
                    genes=best,
                    gene_bits=[row[genes] for row, genes in zip(bits, best, strict=True)],
                )
            )
        sums[first] += sums[second]
        row_of.append(first)
    if not found:
        raise ValueError("No split of the tree has cells on both sides. Run scx.tl.sccfib again.")
    return found[::-1]


def _compare(
    first: np.ndarray, second: np.ndarray, n_cells: np.ndarray, n_all: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sides by genes: ``contrast`` with the other side, and ``information_shares`` of all cells."""
    given = np.array([*n_cells, BACKGROUND, 1 / (n_all * np.log(2))], np.float32)
    factors, ratios = _terms(first, second, given)
    # NumPy's log is vectorised, and numba's is not.
    np.log(ratios, out=ratios)
    ratios[0] *= ratios[0]
    factors *= ratios
    return factors[0] * _SIDES, factors[1:]


@njit(cache=True, nogil=True, error_model="numpy")
def _terms(first: np.ndarray, second: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
    """Factors and ratios, by gene: of the first side's contrast, then of each side's bits."""
    factors, ratios = np.empty((2, 3, first.shape[1]), np.float32)
    n_a, n_b, background, scale = given
    # Short loops over whole rows, as only those are vectorised.
    own, other, factor, ratio = first[_LOGGED], second[_LOGGED], factors[0], ratios[0]
    for gene in range(len(own)):
        a, b = np.float32(own[gene]) / n_a, np.float32(other[gene]) / n_b
        factor[gene], ratio[gene] = a - b, (a + background) / (b + background)
    own, other = first[_SHARES], second[_SHARES]
    for row, size in ((1, n_a), (2, n_b)):
        # Each cell's shares add up to 1.
        factor, ratio, due = factors[row], ratios[row], size / (n_a + n_b)
        for gene in range(len(own)):
            a, b = np.float32(own[gene]), np.float32(other[gene])
            factor[gene], ratio[gene] = a * scale, (a + _TINY) / ((a + b) * due + _TINY)
        own, other = other, own
    return factors, ratios


@njit(cache=True, nogil=True)
def _add(
    indptr: np.ndarray,
    indices: np.ndarray,
    logged: np.ndarray,
    totals: np.ndarray,
    codes: np.ndarray,
    sums: np.ndarray,
) -> None:
    # A group at a time, so that its sums stay in the cache.
    for row in np.argsort(codes, kind="mergesort"):
        total, scale = sums[codes[row]], 1 / max(totals[row], 1e-30)
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            gene, value = np.uint32(indices[entry]), np.float64(logged[entry])
            total[_LOGGED, gene] += value
            total[_SHARES, gene] += value * scale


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
