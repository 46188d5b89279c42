"""Read the cells of any column of labels, from the matrix that those labels came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._expression.matrix import Expression
from .._expression.specificity import specificity, top_genes
from .._expression.summaries import GroupSummary, summarize
from .arguments import Mask, listed, resolve_mask
from .labels import read_labels
from .origins import fits_behind
from .source import ChosenMatrix, choose_matrix, genes_only
from .stored import StoredFit, fits_in, require_contrast


@dataclass(frozen=True)
class Labelled:
    """The labelled, non-empty cells of a column, and their candidate genes."""

    source: ChosenMatrix
    var: pd.DataFrame
    names: list[str]
    codes: np.ndarray
    summary: GroupSummary
    #: The genes of ``var`` that may be listed as markers: not those that the labels' fit masked.
    allowed: np.ndarray

    def markers(self, n_genes: int) -> list[np.ndarray]:
        """Each cluster's most specific genes, as places in ``var``. There may be fewer, or none."""
        return top_genes(specificity(self.summary), n_genes, self.allowed)


def read_labelled(
    adata: AnnData,
    groupby: str,
    fit: StoredFit | None,
    *,
    contrast: bool = True,
    mask_obs: Mask = None,
    **reading: Any,
) -> Labelled:
    labels = read_labels(adata, groupby)
    if mask_obs is not None:
        codes = np.where(resolve_mask("mask_obs", mask_obs, adata.obs), labels.codes, -1)
        labels = pd.Categorical.from_codes(codes, labels.categories)
        if contrast and len(left := labels.remove_unused_categories().categories) < 2:
            raise ValueError(
                f"mask_obs leaves {listed(left)} of the groups of obs[{groupby!r}], so there is "
                "nothing to contrast. Choose cells of two groups or more."
            )
    earlier, fits = _origin(adata, groupby) if fit is None else (fit.record.source, [fit])
    cells = summarize_labels(adata, labels, earlier=earlier, **reading)
    if contrast:
        require_contrast(groupby, len(cells.names))
    if reading.get("mask_var") is None:
        for one in fits:
            cells = replace(cells, allowed=cells.allowed & one.unmasked(cells.var.index))
    return cells


def summarize_labels(
    adata: AnnData,
    labels: pd.Categorical,
    summarize: Callable[[Expression, np.ndarray], GroupSummary] = summarize,
    **reading: Any,
) -> Labelled:
    source = choose_matrix(adata, np.flatnonzero(labels.codes >= 0), **reading)
    labels = labels[source.expression.rows].remove_unused_categories()
    genes, codes = np.flatnonzero(source.candidates), labels.codes.astype(int)
    summary = summarize(source.expression.of_genes(genes), codes)
    names, allowed = list(labels.categories), np.ones(len(genes), bool)
    return Labelled(source, source.var.iloc[genes], names, codes, summary, allowed)


def _origin(adata: AnnData, column: str) -> tuple[dict[str, Any] | None, list[StoredFit]]:
    """The matrix to read ``column`` from, and the fits whose masks hold for it.

    Labels that no fit is behind are read from the matrix that all the fits read, if there is one.
    """
    fits = fits_in(adata)
    shared = _agreed_source(fits)
    if shared is not None and all(fit.model.genes.candidates is None for fit in fits):
        return shared, []
    fits = fits_behind(adata, column)
    if not fits and shared is not None:
        return genes_only(shared), []
    return _agreed_source(fits), fits


def _agreed_source(fits: list[StoredFit]) -> dict[str, Any] | None:
    readings = {
        tuple(fit.record.source[name] for name in ("layer", "use_raw", "values")) for fit in fits
    }
    return fits[0].record.source if len(readings) == 1 else None
