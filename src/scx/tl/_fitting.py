"""The steps that `sccfib` and `igclaps` share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.inputs import FitOptions
from .._anndata.source import ChosenMatrix
from .._anndata.stored import describe_fit, names_array
from .._anndata.writing import cluster_labels, spread, write_graph, write_labels
from .._embedding.space import Space
from .._placement import describe_reference
from .._taxonomy.confidence import label_confidence
from .._taxonomy.start import MAX_CLUSTERS, Start


@dataclass(frozen=True)
class Clustering:
    """A finished fit, not yet written. ``model`` holds what only its method needs."""

    method: str
    source: ChosenMatrix
    space: Space
    labels: np.ndarray
    leaves: np.ndarray
    leaf_clusters: np.ndarray
    embedding: np.ndarray
    start: Start | None
    params: dict[str, Any]
    model: dict[str, Any]
    #: Tables for the user, which go beside the model.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Each cell's inputs besides its genes.
    context: np.ndarray | None = None


def check_count_or_resolution(
    n_clusters: Any, resolution: float | None, flavor: str, *, needs_count: bool
) -> None:
    if n_clusters is not None and resolution is not None:
        raise ValueError(
            "n_clusters and resolution both set the number of clusters. Pass only one."
        )
    if n_clusters is None and needs_count:
        raise ValueError(f"flavor={flavor!r} needs n_clusters. The default flavor chooses it.")
    arguments.number("resolution", resolution, "(0, inf)")


def check_count(n_clusters: int | None, n_cells: int) -> None:
    why = " (the number of cells)" if n_cells < MAX_CLUSTERS else ""
    arguments.whole_number("n_clusters", n_clusters, 1, min(n_cells, MAX_CLUSTERS), why)


def result_key(method: str, key_added: str | None, request: FitOptions) -> str:
    return key_added or (method if request.restrict_to is None else f"{method}_R")


def write_clustering(adata: AnnData, key: str, request: FitOptions, result: Clustering) -> None:
    space, start, rows = result.space, result.start, result.space.expression.rows
    confidence = label_confidence(space.graph.connectivities, space.components, result.labels)
    labels = cluster_labels(adata, result.labels, rows, request)
    model = {
        **describe_fit(
            result.method, result.source, space, masked_genes=request.mask_var is not None
        ),
        **result.model,
        "leaf_clusters": result.leaf_clusters,
        "reference": {
            "names": names_array(adata.obs_names[rows[space.reference]]),
            "leaves": result.leaves[space.reference].astype(np.int32),
            "start": None if start is None else start.labels.astype(np.int32),
            "confidence": confidence[space.reference],
            **describe_reference(space),
        },
    }
    structureless = start is not None and start.structureless
    params = {**result.params, **request.record(), "n_clusters": int(result.labels.max()) + 1}

    write_labels(adata, key, labels)
    adata.obs[f"{key}_confidence"] = spread(confidence, rows, adata.n_obs, np.nan)
    adata.obs[f"{key}_leaf"] = spread(result.leaves.astype(np.int32), rows, adata.n_obs, -1)
    write_graph(adata, key, space.graph, result.embedding, rows, params)
    adata.uns[key] |= {"model": model, "structureless": structureless, **result.tables}
    adata.obsm.pop(f"{key}_context", None)
    if result.context is not None:
        adata.obsm[f"{key}_context"] = spread(result.context, rows, adata.n_obs, 0)
    if structureless:
        logging.warning(
            "No structure beyond depth and noise was found, so all cells form one cluster. "
            "To split them anyway, pass n_clusters or a resolution above 1."
        )
