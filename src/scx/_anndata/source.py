"""Choose the matrix to read, and settle the state of its values."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging
from scipy import sparse

from .._expression.chunks import map_rows
from .._expression.matrix import Expression
from .._expression.values import UnusableValuesError, Values, has_equal_totals, read_values
from .arguments import Mask, one_of, require, resolve_mask

_SAMPLED_CELLS = 400
_NOT_GENES = "antibod|antigen|hashtag|multiplex|crispr|guide|peak|^(?:adt|hto|atac|protein)$"


@dataclass(frozen=True)
class Slot:
    """``X``, a layer, or ``.raw``."""

    layer: str | None = None
    use_raw: bool = False

    def __str__(self) -> str:
        return ".raw" if self.use_raw else "X" if self.layer is None else f"layers[{self.layer!r}]"

    def matrix(self, adata: AnnData) -> Any:
        if self.use_raw:
            return None if adata.raw is None else adata.raw.X
        return adata.X if self.layer is None else adata.layers.get(self.layer)

    def var(self, adata: AnnData) -> pd.DataFrame:
        return adata.raw.var if self.use_raw else adata.var


@dataclass(frozen=True)
class ChosenMatrix:
    slot: Slot
    expression: Expression
    #: A row for each gene of ``expression``.
    var: pd.DataFrame
    candidates: np.ndarray
    values: Values
    #: What ``values="auto"`` made of the matrix, even where it was overruled.
    appearance: str

    def record(self) -> dict[str, Any]:
        reading = self.expression.reading
        return {
            "layer": self.slot.layer,
            "use_raw": self.slot.use_raw,
            "values": self.values,
            "appearance": self.appearance,
            "state": reading.state,
            "log_base": reading.log_base if reading.state == "log" else None,
            "scale_cells": reading.scale_cells,
        }


def choose_matrix(
    adata: AnnData,
    rows: np.ndarray | None = None,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    earlier: dict[str, Any] | None = None,
    genes: pd.Index | None = None,
    only: np.ndarray | None = None,
) -> ChosenMatrix:
    """Read the first usable matrix.

    ``earlier`` is a fit's :meth:`ChosenMatrix.record`, whose choice is tried first. ``genes``
    are names that the matrix must hold; they replace the usual choice of features. With ``only``,
    the values are judged by ``rows`` but just these rows are read.
    """
    one_of("values", values, ("auto", "counts", "linear", "log"))
    rows = np.arange(adata.n_obs) if rows is None else rows
    if not len(rows) or not adata.n_vars:
        raise ValueError("There are no cells or no genes to read. Check earlier filtering.")
    faults: list[str] = []
    for slot in _slots_to_try(adata, layer, use_raw, values, earlier):
        try:
            source = _read_slot(adata, slot, rows, values, mask_var, earlier, genes, only)
        except UnusableValuesError as fault:
            faults.append(f"{slot} {fault}")
            continue
        if faults:
            logging.warning(f"{'; '.join(faults)}. Reading {slot} instead.")
        logging.info(f"    reading {slot} as {source.expression.reading.state} values")
        return source
    raise ValueError(
        f"{'; '.join(faults)}. scx needs counts, or counts that were only normalised or logged: "
        "point to them with layer= or use_raw=True, or state what they are with values=."
    )


def _slots_to_try(
    adata: AnnData,
    layer: str | None,
    use_raw: bool | None,
    values: Values,
    earlier: dict[str, Any] | None,
) -> list[Slot]:
    if use_raw and layer is not None:
        raise ValueError("layer and use_raw=True name two matrices. Pass only one.")
    if use_raw and adata.raw is None:
        raise ValueError("use_raw=True, but adata.raw is not set. Leave use_raw out.")
    if layer is not None:
        require("layer", layer, [name for name in adata.layers if name is not None], "adata.layers")
    if use_raw or layer is not None:
        return [Slot(layer, bool(use_raw))]
    slots = [Slot(), Slot("counts"), Slot(use_raw=True)]
    if earlier is not None:
        slots.insert(0, Slot(earlier["layer"], bool(earlier["use_raw"])))
    slots = [
        slot
        for slot in dict.fromkeys(slots)
        if slot == Slot()
        or (slot.matrix(adata) is not None and not (slot.use_raw and use_raw is False))
    ]
    # What the user says about the values of one matrix must not be applied to another.
    return slots if values == "auto" else slots[:1]


def _read_slot(
    adata: AnnData,
    slot: Slot,
    rows: np.ndarray,
    values: Values,
    mask_var: Mask,
    earlier: dict[str, Any] | None,
    genes: pd.Index | None,
    only: np.ndarray | None,
) -> ChosenMatrix:
    matrix, var = _by_rows(slot.matrix(adata)), slot.var(adata)
    asked = _asked_for(adata, var, mask_var)
    if genes is None:
        columns = _gene_columns(
            var, asked if mask_var is not None else None, quiet=earlier is not None
        )
    else:
        columns = _find_genes(var.index, genes)
    whole_sample, sample = _sample(matrix, rows, columns)
    noted = (adata.uns["log1p"].get("base") or np.e) if "log1p" in adata.uns else None

    try:
        reading = read_values(sample, "auto", noted)
        appearance: str = reading.state
    except UnusableValuesError:
        appearance = "unclear"
    if values == "auto" and earlier is not None:
        unchanged = (slot.layer, slot.use_raw, appearance) == tuple(
            earlier[name] for name in ("layer", "use_raw", "appearance")
        )
        values = earlier["values"] if unchanged else values
    if values != "auto" or appearance == "unclear":
        reading = read_values(sample, values, noted)
    if (
        not reading.scale_cells
        and len(columns) < len(var)
        and has_equal_totals(whole_sample, reading)
    ):
        # The totals were equalised with the other features in them.
        reading = replace(reading, scale_cells=True)
    expression = Expression.measure(matrix, reading, rows if only is None else only, columns)
    return ChosenMatrix(slot, expression, var.iloc[columns], asked[columns], values, appearance)


def _by_rows(matrix: Any) -> Any:
    if matrix is None:
        raise UnusableValuesError("is empty")
    if sparse.issparse(matrix):
        return matrix.tocsr()
    if getattr(matrix, "format", None) == "csc":
        raise UnusableValuesError(
            "is stored on disk by column, and cannot be read by cell (save it as CSR, or load it)"
        )
    return matrix


def _asked_for(adata: AnnData, var: pd.DataFrame, mask_var: Mask) -> np.ndarray:
    """``mask_var`` describes ``adata.var``, and ``.raw`` may have other genes."""
    if mask_var is None:
        return np.ones(len(var), bool)
    mask = resolve_mask("mask_var", mask_var, adata.var)
    return mask if var.index.equals(adata.var_names) else var.index.isin(adata.var_names[mask])


def _gene_columns(var: pd.DataFrame, asked: np.ndarray | None, *, quiet: bool) -> np.ndarray:
    if "feature_types" not in var:
        return np.arange(len(var))
    kinds = var["feature_types"].astype(str)
    other = kinds.str.contains(_NOT_GENES, case=False, na=False).to_numpy(bool)
    other = other if asked is None else other & ~asked
    if other.all():
        raise ValueError("var['feature_types'] marks no feature as a gene. Choose with mask_var.")
    if other.any() and asked is None and not quiet:
        warnings.warn(
            f"Leaving out {other.sum():,} features that are not genes "
            f"({', '.join(kinds[other].unique())}). Ask for them with mask_var.",
            stacklevel=2,
        )
    return np.flatnonzero(~other)


def _find_genes(present: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Match by name, and repeated names by their order of appearance."""

    def numbered(names: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([names, names.to_series().groupby(level=0).cumcount()])

    repeats = not (present.is_unique and wanted.is_unique)
    columns = (
        numbered(present).get_indexer(numbered(wanted)) if repeats else present.get_indexer(wanted)
    )
    if (columns < 0).any():
        raise UnusableValuesError(
            f"lacks {(columns < 0).sum():,} genes that it had when it was clustered, such as "
            f"{wanted[columns < 0][0]!r} (restore them, or run the clustering again)"
        )
    if repeats and (np.diff(columns) < 0).any():
        raise UnusableValuesError(
            "has repeated gene names and a new order, so its genes cannot be matched "
            "(call var_names_make_unique, and run the clustering again)"
        )
    return columns


def _sample(
    matrix: Any, rows: np.ndarray, columns: np.ndarray
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Evenly spaced, non-empty cells: with all features, and with the genes alone."""

    def spaced(cells: np.ndarray) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        chosen = cells[:: -(-len(cells) // _SAMPLED_CELLS)]
        whole = sparse.vstack(list(map_rows(matrix, chosen, lambda chunk: chunk)), format="csr")
        genes = whole[:, columns] if len(columns) < whole.shape[1] else whole
        full = genes.getnnz(axis=1) > 0
        return (whole, genes) if full.all() else (whole[full], genes[full])

    whole, genes = spaced(rows)
    if genes.shape[0] >= min(len(rows), _SAMPLED_CELLS) // 4 + 1:
        return whole, genes
    full = np.concatenate(
        list(map_rows(matrix, rows, lambda chunk: chunk[:, columns].getnnz(1) > 0))
    )
    if not full.any():
        raise UnusableValuesError("holds only zeros")
    return spaced(rows[full])
