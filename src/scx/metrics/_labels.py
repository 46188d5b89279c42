from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from .._anndata.entry import public
from .._anndata.graphs import read_graph, read_graph_record
from .._anndata.labels import read_labels

_RECOVERED_F1, _SCORED_CELLS = 0.7, 10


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
    `type F1`, `named F1`, `n_clusters` and `n_cells`.

    ARI rewards getting the largest types right. The two F1 scores weigh every type alike: they are
    means over the types with 10 cells or more (or the median type's size, if that is smaller).
    `type F1` takes the one cluster that matches a type best, so it punishes both joining and
    splitting types. `named F1` first names each cluster after its commonest type, so it punishes
    only joining: read it beside `n_clusters`.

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
        type_f1, named_f1 = f1_scores(counts)
        rows[key] = {
            "ARI": metrics.adjusted_rand_score(*pair),
            "NMI": metrics.normalized_mutual_info_score(*pair),
            "AMI": metrics.adjusted_mutual_info_score(*pair),
            "FMI": metrics.fowlkes_mallows_score(*pair),
            "V-measure": metrics.v_measure_score(*pair),
            "accuracy": counts[linear_sum_assignment(-counts)].sum() / both.sum(),
            "recovered": np.mean(_f1(counts).max(axis=1) >= _RECOVERED_F1),
            "type F1": type_f1,
            "named F1": named_f1,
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
    >>> round(scx.metrics.edge_purity(adata, "cell_type"), 2)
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


def f1_scores(counts: np.ndarray) -> tuple[float, float]:
    """Type F1 and named F1, from the cells of each type, a row, in each cluster."""
    sizes, named = counts.sum(axis=1), counts @ np.eye(len(counts))[counts.argmax(axis=0)]
    scored = sizes >= min(_SCORED_CELLS, np.median(sizes))
    return _f1(counts).max(axis=1)[scored].mean(), _f1(named).diagonal()[scored].mean()


def _f1(counts: np.ndarray) -> np.ndarray:
    """Of each type, a row, with each cluster."""
    return 2 * counts / (counts.sum(axis=1, keepdims=True) + counts.sum(axis=0))
