from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import find_names
from .._anndata.labelled import summarize_labels
from .._anndata.rankings import ranking
from .._anndata.stored import Grouping, StoredFit
from .._embedding.sampling import sample_groups
from .._expression.values import Values
from .._model.explanations import Attributions, Baseline
from .._threads import blocks, thread_budget

_MOST_VALUES = 50_000_000
_CELLS_AT_ONCE = 8192


@public
def integrated_gradients(
    adata: AnnData,
    *,
    key: str = "igclaps",
    groupby: str | None = None,
    reference: str = "rest",
    baseline: Baseline = "mean",
    max_cells: int | None = 200,
    cells: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    device: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    key_added: str = "integrated_gradients",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rank the genes that a trained IGCLAPS network relies on for each cluster.

    A gene's score is its share of the cluster's logit, less the other clusters' mean, counting the
    cell's own values and its neighbours'. Genes outside the model score 0. Genes that are raised
    in the cluster are listed before those that help it by their absence.

    Parameters
    ----------
    key
        The stored result of :func:`~scx.tl.igclaps`, or one of its levels, as `"igclaps_fine"`.
    groupby
        A column that renames, merges or recuts its clusters. By default, the clusters themselves.
    reference
        A cluster to set the others against, in place of the rest.
    baseline
        Where the path starts: the `"mean"` cell, or `"zero"`, which cannot credit an absent gene,
        and says little about whichever cluster the network gives an empty cell to.
    max_cells
        Average over at most this many cells of each cluster. `None` takes all.
    cells, genes
        Give either or both to also keep the attributions of single cells.
    device
        A torch device. By default CUDA where present, otherwise the CPU.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `uns["integrated_gradients"]` in the layout
    of :func:`scanpy.tl.rank_genes_groups`, with NaN for p-values. With `cells` or `genes`, its
    `"per_cell"` entry holds `"cells"`, `"genes"` and the matrix of `"attributions"`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.igclaps(adata)
    >>> scx.tl.integrated_gradients(adata)
    >>> best = sc.get.rank_genes_groups_df(adata, "0", key="integrated_gradients").names[0]
    >>> adata.var.loc[best, "marker_of"]
    'type 0'
    """
    started = logging.info("computing integrated gradients")
    arguments.check_target(adata, key_added, copy=copy)
    arguments.one_of("baseline", baseline, ("mean", "zero"))
    arguments.whole_number("max_cells", max_cells, 1)
    fit = StoredFit.find(adata, key, "igclaps")
    grouping = fit.grouping(groupby)
    grouping.require_contrast()
    against = None if reference == "rest" else grouping.index("reference", reference)

    rows = sample_groups(grouping.of_cell, max_cells)
    single = None if cells is None and genes is None else _chosen(fit, grouping, cells, genes)

    with thread_budget(n_jobs):
        needed = fit.needed_for(rows if single is None else np.union1d(rows, single[0]))
        source = fit.read(layer, use_raw, values, only=needed)

        def attribute(rows: np.ndarray) -> Attributions:
            chosen = fit.cells_to_explain(source, rows)
            return fit.model.attribute(chosen, grouping.of_leaf, against, baseline, device)

        labelled = summarize_labels(
            adata,
            grouping.labels,
            layer=source.slot.layer,
            use_raw=source.slot.use_raw,
            values=source.values,
            earlier=fit.record.source,
        )
        result = ranking(
            adata,
            "integrated_gradients",
            grouping.column,
            labelled,
            attribute(rows).per_group(grouping.of_cell[rows]),
            source.expression.columns[fit.model.genes.chosen],
            against=against,
            raised_first=True,
        )
        if single is not None:
            result["per_cell"] = _per_cell(fit, *single, attribute)

    result["params"] |= {"key": key, "baseline": baseline, "max_cells": max_cells}
    adata = adata.copy() if copy else adata
    adata.uns[key_added] = result
    logging.info("    finished", time=started, deep=f"added uns[{key_added!r}]")
    return adata if copy else None


def _chosen(
    fit: StoredFit, grouping: Grouping, cells: Sequence[str] | None, genes: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the single cells to keep, and their genes among the model's."""
    rows, names, known = np.flatnonzero(grouping.of_cell >= 0), fit.adata.obs_names, fit.model.genes
    if cells is not None:
        rows = rows[find_names("cell", cells, names[rows], "the clustered cells")]
    columns = known.chosen
    if genes is not None:
        columns = find_names("gene", genes, pd.Index(known.names), "the detected genes")
    if len(rows) * len(columns) > _MOST_VALUES:
        raise ValueError(
            f"{len(rows):,} cells by {len(columns):,} genes is over the limit of "
            f"{_MOST_VALUES:,} attributions. Choose fewer with cells= or genes=."
        )
    return rows, columns


def _per_cell(
    fit: StoredFit,
    rows: np.ndarray,
    columns: np.ndarray,
    attribute: Callable[[np.ndarray], Attributions],
) -> dict[str, np.ndarray]:
    known = fit.model.genes
    attributions = np.zeros((len(rows), len(columns)), np.float32)
    in_model = pd.Index(known.chosen).get_indexer(columns)
    for part in blocks(len(rows), _CELLS_AT_ONCE):
        found = attribute(rows[part])
        attributions[part, in_model >= 0] = found.per_cell(in_model[in_model >= 0])
    return {
        "cells": np.asarray(fit.adata.obs_names[rows], object),
        "genes": np.asarray(known.names[columns], object),
        "attributions": attributions,
    }
