"""Read a neighbour graph that scanpy, scx or another tool stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._graph.weights import Graph
from .._sparse import as_csr, with_values
from .arguments import require
from .containers import loaded


def read_graph_record(adata: AnnData, neighbors_key: str) -> dict[str, Any]:
    """``uns[neighbors_key]``, with scanpy's usual names for the matrices where it gives none."""

    def completed(key: str, entry: Mapping[str, Any]) -> dict[str, Any]:
        prefix = "" if key == "neighbors" else f"{key}_"
        usual = {f"{name}_key": prefix + name for name in ("connectivities", "distances")}
        return {**entry, **{name: _scalar(entry.get(name, usual[name])) for name in usual}}

    entries = {key: entry for key, entry in adata.uns.items() if isinstance(entry, Mapping)}
    graphs = [
        key
        for key, entry in entries.items()
        if "connectivities_key" in entry
        or completed(key, entry)["connectivities_key"] in adata.obsp
    ]
    require("neighbors_key", neighbors_key, graphs, "the graphs of adata.uns")
    return completed(neighbors_key, adata.uns[neighbors_key])


def read_graph(adata: AnnData, record: dict[str, Any], rows: np.ndarray) -> Graph:
    def matrix(name: str) -> sparse.csr_matrix:
        require(name, record[name], adata.obsp, "adata.obsp")
        place = f"obsp[{record[name]!r}]"
        part = as_csr(loaded(adata.obsp[record[name]], place))[rows][:, rows]
        if not np.isfinite(part.data).all() or (part.data < 0).any():
            raise ValueError(f"{place} has negative or missing weights. Rebuild it.")
        return as_csr(part - sparse.diags(part.diagonal()))

    weights, params = matrix("connectivities_key"), record.get("params") or {}
    if record["distances_key"] in adata.obsp:
        distances = matrix("distances_key")
    else:
        # Community detection needs no distances, so some tools store none.
        distances = with_values(weights, 1 / (1 + weights.data))
    return Graph(
        as_csr(weights.maximum(weights.T)),
        distances,
        int(_scalar(params.get("n_neighbors")) or max(weights.nnz // len(rows), 1)),
        str(_scalar(params.get("method")) or "umap"),
    )


def _scalar(entry: Any) -> Any:
    """Old files, and those written from R, hold each setting in an array of one."""
    entry = np.ravel(entry)[0]
    return entry.decode() if isinstance(entry, bytes) else np.asarray(entry).item()
