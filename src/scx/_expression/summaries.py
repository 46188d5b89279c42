"""Each gene's totals over groups of cells, in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._sparse import add_by_group, normalize_rows, with_values
from .matrix import Expression, linear

_VALUE_BITS = 31


@dataclass(frozen=True)
class GroupSummary:
    """Groups by genes: sums of log-normalised values, of p(gene | cell), and of detections."""

    sizes: np.ndarray
    logged: np.ndarray
    shares: np.ndarray
    detected: np.ndarray

    def fold_changes(self, against: int | None = None) -> np.ndarray:
        """scanpy's log2 fold change, against one group or the rest."""
        sizes = self.sizes[:, None]
        if against is None:
            other = (self.logged.sum(axis=0) - self.logged) / (sizes.sum() - sizes)
        else:
            other = self.logged[against] / sizes[against]
        return np.log2(
            (np.expm1(self.logged / sizes) + 1e-9) / (np.expm1(np.maximum(other, 0)) + 1e-9)
        )


def summarize(expression: Expression, labels: np.ndarray) -> GroupSummary:
    def add(chunk: sparse.csr_matrix, codes: np.ndarray, sums: np.ndarray) -> None:
        forms = (chunk, normalize_rows(chunk), with_values(chunk, np.ones_like(chunk.data)))
        for form, total in zip(forms, sums, strict=True):
            add_by_group(form, codes, total)

    sizes = np.bincount(labels)
    return GroupSummary(sizes, *expression.sum(add, (3, len(sizes), expression.n_genes), labels))


def linear_profiles(expression: Expression, labels: np.ndarray) -> np.ndarray:
    """Each group's share of each gene, on the linear scale."""
    sums = expression.sum(
        lambda chunk, codes, total: add_by_group(linear(chunk), codes, total),
        (int(labels.max()) + 1, expression.n_genes),
        labels,
    )
    return sums / sums.sum(axis=1, keepdims=True)


def rank_sums(values: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """Groups by genes: Wilcoxon's sum of ranks. Zeros all tie, so they need no sorting."""
    n_cells, n_genes = values.shape
    zeros = n_cells - np.bincount(values.indices, minlength=n_genes)
    # The bits of positive floats sort as the floats do, so one plain sort of gene, value and label
    # ranks within every gene. That is many times faster than an argsort.
    label_bits = int(labels.max()).bit_length()
    keys = values.indices.astype(np.int64) << _VALUE_BITS | values.data.view(np.int32)
    keys = keys << label_bits | np.repeat(labels, np.diff(values.indptr))
    keys.sort()
    sums = np.zeros((labels.max() + 1, n_genes))
    _add_ranks(keys, label_bits, zeros, sums)
    return sums + np.outer(np.bincount(labels), (zeros + 1) / 2)


@njit(cache=True, nogil=True)
def _add_ranks(keys: np.ndarray, label_bits: int, zeros: np.ndarray, sums: np.ndarray) -> None:
    """Add each value's rank, less that of its gene's zeros."""
    start, gene, first_of_gene = 0, -1, 0
    while start < len(keys):
        tie, stop = keys[start] >> label_bits, start + 1
        while stop < len(keys) and keys[stop] >> label_bits == tie:
            stop += 1
        if tie >> _VALUE_BITS != gene:
            gene, first_of_gene = tie >> _VALUE_BITS, start
        for entry in range(start, stop):
            label = keys[entry] - (tie << label_bits)
            sums[label, gene] += (zeros[gene] + start + stop) / 2 - first_of_gene
        start = stop


def rank_genes(
    scores: np.ndarray, fold_changes: np.ndarray | None = None, allowed: np.ndarray | None = None
) -> np.ndarray:
    """Each group's genes, best first, and those not ``allowed`` last.

    With ``fold_changes``, genes that help by being raised precede those that help by being absent,
    because plots and people take the top of a ranking for the cluster's markers.
    """
    keys = [-scores]
    if fold_changes is not None:
        keys.append((scores <= 0) | (fold_changes <= 0))
    if allowed is not None and not allowed.all():
        keys.append(np.broadcast_to(~allowed, scores.shape))
    return np.lexsort(keys, axis=1)
