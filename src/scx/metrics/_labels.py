from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from .._anndata.entry import public
from .._anndata.graphs import read_graph, read_graph_record
from .._anndata.inputs import read_labels

_RECOVERED_F1 = 0.7


@public
def agreement(adata: AnnData, truth: str, keys: str | Sequence[str]) -> pd.DataFrame:
    """Compare columns of labels with a known one, over the cells that both label.

    Parameters
    ----------
    truth
        The column of known labels.
    keys
        The columns to score.

    Returns
    -------
    A row per column: `ARI`, `NMI`, `AMI`, `FMI`, `V-measure`, `accuracy` under the best one-to-one
    matching, the share of known types `recovered` by some cluster at an F1 of 0.7 or more,
    `n_clusters` and `n_cells`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> float(scx.metrics.agreement(adata, "cell_type", ["sccfib"]).loc["sccfib", "ARI"])
    1.0
    """
    known, rows = read_labels(adata, truth, "truth").codes, {}
    for key in [keys] if isinstance(keys, str) else keys:
        found = read_labels(adata, key, "keys").codes
        both = (known >= 0) & (found >= 0)
        if not both.any():
            raise ValueError(f"No cell has a label in both obs[{truth!r}] and obs[{key!r}].")
        pair = known[both], found[both]
        counts = metrics.cluster.contingency_matrix(*pair)
        f1 = 2 * counts / (counts.sum(axis=1, keepdims=True) + counts.sum(axis=0))
        rows[key] = {
            "ARI": metrics.adjusted_rand_score(*pair),
            "NMI": metrics.normalized_mutual_info_score(*pair),
            "AMI": metrics.adjusted_mutual_info_score(*pair),
            "FMI": metrics.fowlkes_mallows_score(*pair),
            "V-measure": metrics.v_measure_score(*pair),
            "accuracy": counts[linear_sum_assignment(-counts)].sum() / both.sum(),
            "recovered": np.mean(f1.max(axis=1) >= _RECOVERED_F1),
            "n_clusters": counts.shape[1],
            "n_cells": both.sum(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


@public
def edge_purity(adata: AnnData, truth: str, *, neighbors_key: str = "ne") -> float:
    """The share of a graph's edges, among labelled cells, that join cells of one type.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.pp.ne_graph(adata)
    >>> scx.metrics.edge_purity(adata, "cell_type")
    1.0
    """
    codes = read_labels(adata, truth, "truth").codes
    rows = np.flatnonzero(codes >= 0)
    first, second = read_graph(
        adata, read_graph_record(adata, neighbors_key), rows
    ).connectivities.nonzero()
    if not len(first):
        raise ValueError(
            f"The graph {neighbors_key!r} has no edge between cells labelled in {truth!r}."
        )
    return float(np.mean(codes[rows[first]] == codes[rows[second]]))
