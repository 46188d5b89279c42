from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.inputs import find_names
from .._anndata.source import ChosenMatrix
from .._anndata.stored import Grouping, StoredFit, names_array
from .._anndata.writing import ranking
from .._explanation.gradients import Baseline, attribute, group_attributions, stored_network
from .._expression.matrix import Expression
from .._expression.summaries import summarize
from .._expression.values import Values
from .._threads import blocks, thread_budget

_MOST_VALUES = 50_000_000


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
        The stored result of :func:`~scx.tl.igclaps`.
    groupby
        A column that renames or merges its clusters. By default, the clusters themselves.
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

    with thread_budget(n_jobs):
        source, expression = fit.read(layer, use_raw, values)
        per_cell = None
        if cells is not None or genes is not None:
            per_cell = _per_cell(
                fit, source, expression, grouping, cells, genes, against, baseline, device
            )
        scores = group_attributions(
            fit,
            expression,
            grouping,
            against=against,
            baseline=baseline,
            max_cells=max_cells,
            device=device,
        )
        groups = grouping.of_cell[expression.rows]
        summary = summarize(
            source.expression.of_cells(np.flatnonzero(groups >= 0)), groups[groups >= 0]
        )

    result = ranking(
        "integrated_gradients",
        grouping.column,
        grouping.names,
        against,
        source,
        source.var.index,
        scores,
        summary,
        raised_first=True,
    )
    result["params"] |= {"key": key, "baseline": baseline, "max_cells": max_cells}
    if per_cell is not None:
        result["per_cell"] = per_cell
    adata = adata.copy() if copy else adata
    adata.uns[key_added] = result
    logging.info("    finished", time=started, deep=f"added uns[{key_added!r}]")
    return adata if copy else None


def _per_cell(
    fit: StoredFit,
    source: ChosenMatrix,
    expression: Expression,
    grouping: Grouping,
    cells: Sequence[str] | None,
    genes: Sequence[str] | None,
    against: int | None,
    baseline: Baseline,
    device: str | None,
) -> dict[str, np.ndarray]:
    labelled = np.flatnonzero(grouping.of_cell[expression.rows] >= 0)
    names, chosen = fit.adata.obs_names[expression.rows], fit.model["chosen"]
    if cells is not None:
        labelled = labelled[find_names("cell", cells, names[labelled], "the clustered cells")]
    columns = (
        chosen
        if genes is None
        else find_names("gene", genes, source.var.index, "the detected genes")
    )
    if len(labelled) * len(columns) > _MOST_VALUES:
        raise ValueError(
            f"{len(labelled):,} cells by {len(columns):,} genes is over the limit of "
            f"{_MOST_VALUES:,} attributions. Choose fewer with cells= or genes=."
        )
    attributions = np.zeros((len(labelled), len(columns)), np.float32)
    in_model = pd.Index(chosen).get_indexer(columns)
    with stored_network(fit, device) as network:
        for part in blocks(len(labelled), 8192):
            found = attribute(fit, network, expression, grouping, labelled[part], against, baseline)
            attributions[part, in_model >= 0] = found.per_cell(in_model[in_model >= 0])
    return {
        "cells": names_array(names[labelled]),
        "genes": names_array(source.var.index[columns]),
        "attributions": attributions,
    }
