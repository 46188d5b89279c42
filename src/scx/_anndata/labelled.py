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
from .source import ChosenMatrix, choose_matrix
from .stored import StoredFit, models_in, require_contrast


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
    earlier = _source_behind(adata, groupby) if fit is None else fit.record.source
    cells = summarize_labels(adata, labels, earlier=earlier, **reading)
    if contrast:
        require_contrast(groupby, len(cells.names))
    if reading.get("mask_var") is None:
        for one in _masking_fits(adata, groupby) if fit is None else [fit]:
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


def _fits_named_by(adata: AnnData, column: str) -> list[StoredFit]:
    """The fit whose key ``column`` begins with, or else all."""
    keys = models_in(adata)
    if named := [key for key in keys if f"{column}_".startswith(f"{key}_")]:
        keys = [max(named, key=len)]
    return [StoredFit.find(adata, key) for key in keys]


def _masking_fits(adata: AnnData, column: str) -> list[StoredFit]:
    """The fits with a ``mask_var`` whose clusters ``column`` renames, merges or recuts."""
    fits = _fits_named_by(adata, column)
    return [fit for fit in fits if fit.model.genes.candidates is not None and fit.is_behind(column)]


def _source_behind(adata: AnnData, column: str) -> dict[str, Any] | None:
    """The matrix of the fit that ``column`` came from. The order of ``uns`` never decides."""
    fits = _fits_named_by(adata, column)
    if _agreed_source(fits) is None:
        fits = [fit for fit in fits if fit.is_behind(column)]
    return _agreed_source(fits)


def _agreed_source(fits: list[StoredFit]) -> dict[str, Any] | None:
    readings = {
        tuple(fit.record.source[name] for name in ("layer", "use_raw", "values")) for fit in fits
    }
    return min(fits, key=lambda fit: fit.key).record.source if len(readings) == 1 else None
