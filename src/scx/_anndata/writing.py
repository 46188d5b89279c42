"""Write labels, graphs and rankings the way scanpy's readers expect them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._expression.summaries import GroupSummary, rank_genes
from .._graph.weights import Graph
from .inputs import FitOptions, read_labels
from .source import ChosenMatrix

RANKING_METHODS = ("integrated_gradients", "gene_information")


def spread(values: np.ndarray, rows: np.ndarray, n_obs: int, fill: float) -> np.ndarray:
    """Values of some cells, over all of them."""
    if len(rows) == n_obs:
        return values
    full = np.full((n_obs, *values.shape[1:]), fill, values.dtype)
    full[rows] = values
    return full


def cluster_labels(
    adata: AnnData, codes: np.ndarray, rows: np.ndarray, request: FitOptions
) -> pd.Categorical:
    """Numbers as strings. Under ``restrict_to``, "3,0", "3,1", ... replace what they split."""
    names = [str(code) for code in range(codes.max() + 1)]
    codes = spread(codes, rows, adata.n_obs, -1)
    if request.restrict_to is None:
        return pd.Categorical.from_codes(codes, names)
    parents, split = read_labels(adata, request.restrict_to[0]), request.restricted_labels()
    names = [f"{'-'.join(split)},{name}" for name in names]
    labels = np.array(parents, object)
    labels[parents.isin(split)] = None
    labels[rows] = np.array(names, object)[codes[rows]]
    order = [new for old in parents.categories for new in (names if old in split else [old])]
    return pd.Categorical(labels, list(dict.fromkeys(order)))


def write_labels(adata: AnnData, key: str, labels: pd.Categorical) -> None:
    """Also drop what described the labels that these replace."""
    adata.obs[key] = labels
    stale = [f"{key}_colors", f"dendrogram_{key}", f"{key}_stability"]
    for name, entry in adata.uns.items():
        params = entry.get("params") if isinstance(entry, dict) else None
        if isinstance(params, dict) and params.get("method") in RANKING_METHODS:
            stale += [name] * (params.get("groupby") == key)
    for name in stale:
        adata.uns.pop(name, None)
    if f"{key}_stability" in adata.obs:
        del adata.obs[f"{key}_stability"]


def write_graph(
    adata: AnnData,
    key: str,
    graph: Graph,
    embedding: np.ndarray,
    rows: np.ndarray,
    params: dict[str, Any],
) -> None:
    adata.obsm[f"X_{key}"] = spread(embedding, rows, adata.n_obs, 0)
    for name, matrix in (("connectivities", graph.connectivities), ("distances", graph.distances)):
        indptr = np.r_[0, np.cumsum(spread(np.diff(matrix.indptr), rows, adata.n_obs, 0))]
        arrays = (matrix.data, rows.astype(np.int32)[matrix.indices], indptr)
        adata.obsp[f"{key}_{name}"] = sparse.csr_matrix(
            arrays, (adata.n_obs, adata.n_obs)
        ).sorted_indices()
    adata.uns[key] = {
        "connectivities_key": f"{key}_connectivities",
        "distances_key": f"{key}_distances",
        "params": {
            **params,
            "n_neighbors": graph.n_neighbors,
            "method": graph.method,
            "metric": "cosine",
            "use_rep": f"X_{key}",
        },
    }


def ranking(
    method: str,
    groupby: str,
    groups: list[str],
    against: int | None,
    source: ChosenMatrix,
    genes: pd.Index,
    scores: np.ndarray,
    summary: GroupSummary,
    *,
    raised_first: bool = False,
) -> dict[str, Any]:
    """The layout of ``rank_genes_groups``, from groups-by-genes scores. There is no test."""
    fold_changes = summary.fold_changes(against)
    order = rank_genes(scores, fold_changes if raised_first else None)
    shown = [index for index in range(len(groups)) if index != against]

    def records(values: np.ndarray, dtype: str) -> np.ndarray:
        return np.rec.fromarrays(
            list(values[shown]), dtype=[(groups[index], dtype) for index in shown]
        )

    untested = np.full(scores.shape, np.nan)
    return {
        "params": {
            "groupby": groupby,
            "reference": "rest" if against is None else groups[against],
            "method": method,
            "use_raw": source.slot.use_raw,
            "layer": source.slot.layer,
        },
        "source": source.record(),
        "names": records(np.asarray(genes, object)[order], "O"),
        "scores": records(np.take_along_axis(scores, order, 1), "f4"),
        "logfoldchanges": records(np.take_along_axis(fold_changes, order, 1), "f4"),
        "pvals": records(untested, "f4"),
        "pvals_adj": records(untested, "f4"),
    }
