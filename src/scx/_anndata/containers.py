"""Matrices and annotations that are not in memory: backed, lazy, or on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
from anndata import AnnData
from anndata.experimental.backed import Dataset2D
from scipy import sparse

from .._dask import is_dask
from .._expression.values import UnusableValuesError

_FROM_GPU = "(move it with rapids_singlecell.get.anndata_to_CPU, or with its own .get())"
_ALIGNED = ("layers", "obsm", "obsp", "varm", "varp")


def main_matrix(adata: AnnData) -> Any:
    """``X``, or None. anndata raises on a backed file that has none."""
    if adata.isbacked and not adata.file.is_open:
        # Loading a view closes the file, and a closed file seems to hold nothing.
        adata.file.open()
    return None if adata.isbacked and "X" not in adata.file else adata.X


def layer_names(adata: AnnData) -> list[str]:
    """Newer versions of anndata list X among the layers, under None, even where it is absent."""
    return [name for name in adata.layers if name is not None]


def by_rows(matrix: Any) -> Any:
    """The matrix, in a form from which chunks of cells can be read."""
    if matrix is None:
        raise UnusableValuesError("is empty")
    chunk = getattr(matrix, "_meta", matrix)
    if _is_on_gpu(chunk):
        raise UnusableValuesError(f"is a CuPy matrix on the GPU {_FROM_GPU}")
    if sparse.issparse(matrix):
        return matrix.tocsr()
    if getattr(chunk, "format", None) == "csc":
        raise UnusableValuesError(
            "is stored on disk by column (CSC), and cannot be read by cell (save it as CSR, or "
            "load it)"
        )
    return matrix


def loaded(element: Any, place: str) -> Any:
    """An array, a matrix, a table or a dict of them, in memory."""
    if isinstance(element, Dataset2D):
        return element.to_memory()
    if isinstance(element, Mapping):
        return {key: loaded(entry, place) for key, entry in element.items()}
    if _is_on_gpu(getattr(element, "_meta", element)):
        raise ValueError(f"{place} is on the GPU {_FROM_GPU}.")
    if not is_dask(element):
        return element
    array = element.compute()
    # Zarr's strings come in a type that pandas does not take.
    return array.astype(object) if array.dtype.kind == "T" else array


def is_lazy(adata: AnnData) -> bool:
    """Whether annotations are still on disk, as ``read_lazy`` leaves them."""

    def lazy(element: Any) -> bool:
        nested = isinstance(element, dict) and any(map(lazy, element.values()))
        return nested or isinstance(element, Dataset2D) or is_dask(element)

    raw_var = None if adata.raw is None else adata.raw.var
    return any(map(lazy, (adata.obs, adata.var, raw_var, *adata.uns.values())))


def with_annotations_loaded(adata: AnnData) -> AnnData:
    """A stand-in whose ``obs``, ``var`` and ``uns`` are in memory. It shares every matrix."""

    def table(element: Any) -> pd.DataFrame:
        return loaded(element, "a table").copy()

    obs, var, raw = table(adata.obs), table(adata.var), adata.raw

    def entries(place: str) -> dict[str, Any]:
        mapping = getattr(adata, place)
        found = {
            key: mapping[key] for key in (layer_names(adata) if place == "layers" else mapping)
        }
        index = obs.index if place == "obsm" else var.index
        return {
            key: table(entry).set_axis(index) if isinstance(entry, Dataset2D) else entry
            for key, entry in found.items()
        }

    return AnnData(
        main_matrix(adata),
        obs,
        var,
        loaded(adata.uns, "uns"),
        raw=None if raw is None else {"X": raw.X, "var": table(raw.var)},
        **{place: entries(place) for place in _ALIGNED},
    )


def take_results(adata: AnnData, stand_in: AnnData) -> None:
    """Give ``adata`` what a call wrote to its stand-in."""
    adata.obs, adata.var, adata.uns = stand_in.obs, stand_in.var, stand_in.uns
    adata.obsm, adata.obsp, adata.varm = stand_in.obsm, stand_in.obsp, stand_in.varm


def _is_on_gpu(matrix: Any) -> bool:
    return type(matrix).__module__.startswith("cupy")
