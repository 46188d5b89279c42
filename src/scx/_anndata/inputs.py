"""Turn the options that the fitting calls share into arrays."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._batches.correction import Batches
from .._embedding.cells import FitData
from .._expression.matrix import Expression
from .._expression.values import Values
from .arguments import Mask, listed, require, resolve_mask
from .batches import read_batches
from .containers import loaded
from .graphs import read_graph, read_graph_record
from .labels import read_labels
from .source import ChosenMatrix, choose_matrix

MIN_CELLS = 10
# With up to 30 edges a cell, the graph's 32-bit indices end not far above this.
MAX_CELLS = 50_000_000
Restriction = tuple[str, Sequence[str]]


@dataclass(frozen=True)
class FitOptions:
    layer: str | None = None
    use_raw: bool | None = None
    values: Values = "auto"
    mask_var: Mask = None
    mask_obs: Mask = None
    use_rep: str | None = None
    neighbors_key: str | None = None
    batch_key: str | Sequence[str] | None = None
    restrict_to: Restriction | None = None
    #: The key of the fit whose clusters ``restrict_to`` divides, and their column.
    parent: tuple[str, str] | None = None

    @property
    def batch_columns(self) -> list[str]:
        keys = self.batch_key
        return [] if keys is None else [keys] if isinstance(keys, str) else list(keys)

    def restricted_labels(self) -> list[str]:
        assert self.restrict_to is not None
        return [str(label) for label in np.atleast_1d(np.array(self.restrict_to[1], dtype=object))]

    def record(self) -> dict[str, Any]:
        return {
            "parent": None if self.parent is None else np.array(self.parent, dtype=object),
            "given_rep": self.use_rep,
            "given_neighbors_key": self.neighbors_key,
            "batch_key": np.array(self.batch_columns, dtype=object) if self.batch_columns else None,
        }


def read_fit_data(adata: AnnData, request: FitOptions) -> tuple[ChosenMatrix, FitData]:
    chosen = resolve_mask("mask_obs", request.mask_obs, adata.obs) & restricted_cells(
        adata, request
    )
    chosen = _embedded(adata, request.use_rep, chosen)
    rows = np.flatnonzero(chosen)
    if len(rows) > MAX_CELLS:
        raise ValueError(
            f"A fit takes at most {MAX_CELLS:,} cells, and there are {len(rows):,}. Choose some "
            "with mask_obs, and label the others with scx.tl.predict."
        )
    batches = read_batches(adata, request.batch_columns, chosen, request.parent)
    embedding = None if request.use_rep is None else _embedding(adata, request.use_rep, chosen)
    graph_record = request.neighbors_key and read_graph_record(adata, request.neighbors_key)
    source = choose_matrix(
        adata,
        rows,
        layer=request.layer,
        use_raw=request.use_raw,
        values=request.values,
        mask_var=request.mask_var,
    )
    expression = source.expression
    if expression.n_cells < MIN_CELLS:
        raise ValueError(
            f"Only {expression.n_cells} cells have any expression, and {MIN_CELLS} are needed. "
            "Check mask_obs and restrict_to, and that cells are rows."
        )
    warn_of_empty_cells(expression, len(rows))
    graph = read_graph(adata, graph_record, expression.rows) if graph_record else None
    if graph is not None and not (linked := graph.connectivities.getnnz(axis=1) > 0).all():
        _leave_out(linked, f"have no edge in the graph {request.neighbors_key!r}")
        expression = expression.of_cells(np.flatnonzero(linked))
        source = replace(source, expression=expression)
        graph = graph.among(linked)
    return source, FitData(
        expression,
        source.candidates,
        tuple(variable.of_cells(expression.rows) for variable in batches),
        None if embedding is None else embedding[expression.rows],
        graph,
    )


def read_embedding(
    adata: AnnData, request: FitOptions
) -> tuple[np.ndarray, np.ndarray, tuple[Batches, ...]]:
    """The chosen rows, with their embedding and batches, for a call that needs no expression."""
    assert request.use_rep is not None
    chosen = _embedded(
        adata, request.use_rep, resolve_mask("mask_obs", request.mask_obs, adata.obs)
    )
    if chosen.sum() < MIN_CELLS:
        raise ValueError(f"There are {chosen.sum()} cells, and {MIN_CELLS} are needed.")
    embedding = _embedding(adata, request.use_rep, chosen)[chosen]
    batches = read_batches(adata, request.batch_columns, chosen, request.parent)
    return (
        np.flatnonzero(chosen),
        embedding,
        tuple(variable.of_cells(chosen) for variable in batches),
    )


def warn_of_empty_cells(expression: Expression, n_chosen: int) -> None:
    n_empty = n_chosen - expression.n_cells
    typical, full = np.quantile(np.pad(expression.detected, (0, n_empty)), [0.5, 0.999])
    message = f"{n_empty:,} cells have no expression and are left unlabelled." if n_empty else ""
    if expression.n_genes >= 1000 and typical < min(100, full / 20):
        message = (
            f"Half of the cells detect {typical:.0f} genes or fewer, like empty droplets. "
            f"Remove them first, with scanpy.pp.filter_cells or mask_obs. {message}"
        )
    if message:
        warnings.warn(message.strip(), stacklevel=2)


def restricted_cells(adata: AnnData, request: FitOptions) -> np.ndarray:
    if request.restrict_to is None:
        return np.ones(adata.n_obs, bool)
    if isinstance(request.restrict_to, str) or len(request.restrict_to) != 2:
        raise ValueError("restrict_to must be a column and its labels, such as ('sccfib', ['3']).")
    require("restrict_to", request.restrict_to[0], adata.obs.columns, "adata.obs")
    labels = read_labels(adata, request.restrict_to[0])
    for label in request.restricted_labels():
        require("restrict_to label", label, labels.categories, f"obs[{request.restrict_to[0]!r}]")
    return labels.isin(request.restricted_labels())


def _leave_out(kept: np.ndarray, reason: str) -> None:
    """Say why the cells not ``kept`` get no label, or refuse if too few would be left."""
    message = f"{np.count_nonzero(~kept):,} of {len(kept):,} cells {reason}"
    if kept.sum() < MIN_CELLS:
        raise ValueError(f"{message}. Build it again for these cells, or let scx build its own.")
    warnings.warn(f"{message}, and are left unlabelled.", stacklevel=3)


def _embedded(adata: AnnData, use_rep: str | None, chosen: np.ndarray) -> np.ndarray:
    """The ``chosen`` cells, less those that an earlier call left out of ``use_rep``, as zeros."""
    if not isinstance(use_rep, str) or f"{use_rep[2:]}_connectivities" not in adata.obsp:
        return chosen
    placed = np.count_nonzero(_stored_embedding(adata, use_rep), axis=1) > 0
    if not placed[chosen].all():
        _leave_out(placed[chosen], f"were left out of the embedding {use_rep!r}")
    return chosen & placed


def _stored_embedding(adata: AnnData, use_rep: str) -> np.ndarray:
    require("use_rep", use_rep, adata.obsm, "adata.obsm")
    stored = loaded(adata.obsm[use_rep], f"obsm[{use_rep!r}]")
    embedding = np.asarray(stored.toarray() if sparse.issparse(stored) else stored, np.float32)
    return embedding.reshape(adata.n_obs, -1)


def _embedding(adata: AnnData, use_rep: str, chosen: np.ndarray) -> np.ndarray:
    embedding = _stored_embedding(adata, use_rep)
    if not np.isfinite(embedding[chosen]).all():
        raise ValueError(
            f"use_rep={use_rep!r} holds NaN or infinite values. Leave those cells out "
            "with mask_obs."
        )
    if not np.ptp(embedding[chosen], axis=0).any():
        raise ValueError(f"use_rep={use_rep!r} is the same for every cell. Name another embedding.")
    return embedding


def find_names(argument: str, wanted: Any, names: pd.Index, place: str) -> np.ndarray:
    """The position of each name, which must occur exactly once."""
    wanted = pd.Index(np.atleast_1d(np.asarray(wanted, dtype=object)))
    if len(unknown := wanted[~wanted.isin(names)]) or not len(wanted):
        raise KeyError(
            f"{argument} {listed(unknown, 5)} not in {place}, which begins {listed(names[:3])}."
        )
    if len(repeated := wanted[wanted.isin(names[names.duplicated()])]):
        raise ValueError(
            f"{argument} {listed(repeated, 5)} is in {place} twice or more. Make the names unique."
        )
    return names.get_indexer_for(wanted)


def gene_labels(adata: AnnData, var: pd.DataFrame, gene_symbols: str | None) -> pd.Index:
    """The names to show for the rows of ``var``. A gene with no symbol keeps its name."""
    if gene_symbols is None:
        return var.index
    if gene_symbols in var:
        symbols = var[gene_symbols]
    else:
        require("gene_symbols", gene_symbols, adata.var.columns, "adata.var")
        symbols = adata.var[gene_symbols][~adata.var_names.duplicated()].reindex(var.index)
    return pd.Index(np.where(symbols.isna(), var.index, symbols.astype(object)))
