"""Write labels, graphs and clusterings the way scanpy's readers expect them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging
from scipy import sparse

from .._graph.weights import Graph
from .._model.clustering import Clustering, Settings
from .._taxonomy.levels import LEVELS
from .._taxonomy.naming import name_level
from .batches import write_batches
from .inputs import FitOptions
from .labels import read_labels
from .rankings import RANKING_METHODS
from .source import ChosenMatrix
from .stored_form import model_entries, pack


def spread(values: np.ndarray, rows: np.ndarray, n_obs: int, fill: float) -> np.ndarray:
    """Values of some cells, over all of them."""
    if len(rows) == n_obs:
        return values
    full = np.full((n_obs, *values.shape[1:]), fill, values.dtype)
    full[rows] = values
    return full


def cluster_labels(
    adata: AnnData, codes: np.ndarray, names: list[str], rows: np.ndarray, request: FitOptions
) -> pd.Categorical:
    """Under ``restrict_to``, "3,0", "3,1", ... replace what they split."""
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
        adata.obsp[f"{key}_{name}"] = _among_all(matrix, rows, rows, adata.n_obs)
    adata.uns[key] = {
        "connectivities_key": f"{key}_connectivities",
        "distances_key": f"{key}_distances",
        "params": {
            **params,
            "n_neighbors": graph.n_neighbors,
            "method": graph.method,
            "metric": "cosine",
            "use_rep": f"X_{key}",
            # Only scanpy.tl.ingest reads this. It would take the query's X for the embedding, and
            # give random labels in silence; this way it stops, and shows the remedy.
            "random_state": "ingest cannot place new cells in this graph: use scx.tl.predict",
        },
    }


def _among_all(
    matrix: sparse.csr_matrix, rows: np.ndarray, columns: np.ndarray, n_obs: int
) -> sparse.csr_matrix:
    """Edges from the cells ``rows`` to the cells ``columns``, as a matrix over all cells."""
    indptr = np.r_[0, np.cumsum(spread(np.diff(matrix.indptr), rows, n_obs, 0))]
    arrays = (matrix.data, columns.astype(np.int32)[matrix.indices], indptr)
    return sparse.csr_matrix(arrays, (n_obs, n_obs)).sorted_indices()


def result_key(method: str, key_added: str | None, request: FitOptions) -> str:
    return key_added or (method if request.restrict_to is None else f"{method}_R")


def write_clustering(
    adata: AnnData,
    key: str,
    request: FitOptions,
    source: ChosenMatrix,
    result: Clustering,
    settings: Settings,
    *,
    resolution: float | None,
    seed: int,
) -> None:
    rows, candidates = result.cells.expression.rows, source.candidates
    model = result.model(
        source.expression.columns,
        np.asarray(source.var.index, object),
        None if request.mask_var is None else candidates,
    )
    params = {
        **pack(settings),
        **request.record(),
        "rng": seed,
        "resolution": resolution,
        "n_clusters": model.taxonomy.n_clusters,
    }
    _write_levels(adata, key, request, result)
    adata.obs[f"{key}_leaf"] = spread(result.leaves.astype(np.int32), rows, adata.n_obs, -1)
    write_graph(adata, key, result.linked.graph, result.embedding, rows, params)
    adata.uns[key] |= {
        "model": model_entries(model, source.record()),
        "structureless": result.structureless,
        **result.tables,
    }
    write_batches(adata, key, request.batch_columns, rows, result.cells.batch_verdicts)
    adata.obsm.pop(f"{key}_context", None)
    if result.context is not None:
        adata.obsm[f"{key}_context"] = spread(result.context, rows, adata.n_obs, 0)
    adata.obsp.pop(f"{key}_attention", None)
    if result.relinked is not None:
        adata.obsp[f"{key}_attention"] = _among_all(
            result.relinked.attention, rows, rows[result.cells.sample], adata.n_obs
        )
    if result.structureless:
        logging.warning(
            "No structure beyond depth and noise was found, so all cells form one cluster. "
            "To split them anyway, pass n_clusters or a resolution above 1."
        )


def _write_levels(adata: AnnData, key: str, request: FitOptions, result: Clustering) -> None:
    rows, taxonomy = result.cells.expression.rows, result.taxonomy
    sizes, columns = np.bincount(result.leaves), {}
    for level in taxonomy.counts:
        of_leaf, names = name_level(taxonomy, level, sizes)
        codes = of_leaf[result.leaves]
        # All are made before any is written, as one may replace the column of ``restrict_to``.
        columns[level] = (
            cluster_labels(adata, codes, names, rows, request),
            result.confidence_of(codes),
        )
    for level, ending in LEVELS.items():
        # An earlier fit under this key may have had levels that this one lacks.
        if level not in columns and f"{key}{ending}_confidence" in adata.obs:
            stale = [key + ending, f"{key}{ending}_confidence"]
            adata.obs = adata.obs.drop(columns=stale, errors="ignore")
    for level in sorted(columns, key=lambda level: LEVELS[level]):
        labels, confidence = columns[level]
        write_labels(adata, key + LEVELS[level], labels)
        adata.obs[f"{key}{LEVELS[level]}_confidence"] = spread(
            confidence, rows, adata.n_obs, np.nan
        )
