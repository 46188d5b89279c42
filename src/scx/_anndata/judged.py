"""Gather what the verdicts need: labelled cells, their batches, and the tree behind the labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from anndata import AnnData

from .._verdicts.clusters import Clusters
from .._verdicts.relations import ClusterTree
from .._verdicts.sums import ClusterSums
from .arguments import Mask, resolve_mask
from .inputs import gene_labels
from .labelled import Labelled
from .labels import read_labels
from .stored import StoredFit


def batch_column(adata: AnnData, batch_key: str | None, fit: StoredFit | None) -> str | None:
    """The user's, checked, or else the fit's first while it is still there."""
    if batch_key is not None:
        read_labels(adata, batch_key, "batch_key")
        return batch_key
    fitted = [] if fit is None else fit.record.batch_columns
    return fitted[0] if fitted and fitted[0] in adata.obs else None


def listing(adata: AnnData, cells: Labelled, mask_var: Mask) -> Labelled:
    """With only the genes of ``mask_var`` as markers. Verdicts need the others too."""
    if mask_var is None:
        return cells
    asked = adata.var_names[resolve_mask("mask_var", mask_var, adata.var)]
    return replace(cells, allowed=cells.var.index.isin(asked))


def read_clusters(
    adata: AnnData,
    cells: Labelled,
    fit: StoredFit | None,
    batch_key: str | None,
    gene_symbols: str | None,
) -> Clusters:
    """``cells`` were summarised by ``ClusterSums.of``. ``fit`` is one whose leaves they are in."""
    expression, tree = cells.source.expression, None
    names = np.asarray(gene_labels(adata, cells.var, gene_symbols).astype(str), object)
    if fit is not None:
        tree = ClusterTree.within(fit.model.taxonomy, fit.leaves[expression.rows], cells.codes)
    sums = cells.summary
    assert isinstance(sums, ClusterSums)
    clusters = Clusters(expression, names, cells.codes, cells.names, sums, fitted_tree=tree)
    if batch_key is None:
        return clusters
    batches = read_labels(adata, batch_key, "batch_key")
    return replace(
        clusters,
        batches=batches.codes[expression.rows].astype(int),
        batch_names=tuple(f"{batch_key} {name!r}" for name in batches.categories),
    )
