"""Lay out scores of genes as ``scanpy.tl.rank_genes_groups`` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._expression.summaries import GroupSummary, rank_genes, summarize
from .labelled import Labelled

RANKING_METHODS = ("integrated_gradients", "gene_information")


def ranking(
    adata: AnnData,
    method: str,
    groupby: str,
    cells: Labelled,
    scores: np.ndarray,
    columns: np.ndarray,
    *,
    against: int | None = None,
    raised_first: bool = False,
    shown: Sequence[int] | None = None,
) -> dict[str, Any]:
    """``scores`` are groups by these ``columns`` of the matrix. There is no test.

    scanpy's readers look any gene up, so the other genes have rows too, and score 0. Genes that
    ``cells`` does not allow come last. By default every group but ``against`` is ``shown``.
    """
    source, groups = cells.source, cells.names
    read = source.expression.columns
    ranked = np.union1d(read, columns)
    genes = pd.Index(source.slot.var(adata).index[ranked], object)
    summary = cells.summary
    if not source.candidates.all():
        summary = summarize(source.expression, cells.codes)

    def of_all_genes(values: np.ndarray, columns: np.ndarray, fill: float) -> np.ndarray:
        full = np.full((len(groups), len(genes)), fill)
        full[:, ranked.searchsorted(columns)] = values
        return full

    scores = of_all_genes(scores, columns, 0.0)
    fold_changes = of_all_genes(summary.fold_changes(against), read, np.nan)
    allowed = ~np.isin(ranked, read[source.candidates][~cells.allowed])
    order = rank_genes(scores, fold_changes if raised_first else None, allowed)
    kept = [index for index in shown or range(len(groups)) if index != against]

    def records(values: np.ndarray, dtype: str) -> np.ndarray:
        return np.rec.fromarrays(
            list(values[kept]), dtype=[(groups[index], dtype) for index in kept]
        )

    untested = np.full(scores.shape, np.nan)
    result = {
        "params": {
            "groupby": groupby,
            "reference": "rest" if against is None else groups[against],
            "method": method,
            "use_raw": source.slot.use_raw,
            "layer": source.slot.layer,
        },
        "source": source.record(),
        "names": records(genes.to_numpy()[order], "O"),
        "scores": records(np.take_along_axis(scores, order, 1), "f4"),
        "logfoldchanges": records(np.take_along_axis(fold_changes, order, 1), "f4"),
        "pvals": records(untested, "f4"),
        "pvals_adj": records(untested, "f4"),
    }
    # These tables are looked up by name, and anndata cannot save a column with a slash in its name.
    if genes.is_unique and not any("/" in group for group in groups):
        inside, elsewhere = cells_expressing(summary)
        shares = {"pts": inside, "pts_rest": elsewhere} if against is None else {"pts": inside}
        for name, share in shares.items():
            table = of_all_genes(share, read, np.nan).T
            result[name] = pd.DataFrame(table, genes.rename(None), groups)
    return result


def cells_expressing(summary: GroupSummary) -> tuple[np.ndarray, np.ndarray]:
    """Groups by genes: the share of the group's cells that detect a gene, and of the others'."""
    sizes, detected = summary.sizes[:, None], summary.detected
    return detected / sizes, (detected.sum(axis=0) - detected) / (sizes.sum() - sizes)
