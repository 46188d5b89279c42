"""Choose the matrix to read, and settle the state of its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging
from scipy import sparse

from .._expression.audit import lack_one_scale, unexplained_cells
from .._expression.chunks import SAMPLED_ROWS, map_rows, sample_rows
from .._expression.matrix import Expression
from .._expression.values import UnusableValuesError, Values, has_equal_totals, read_values
from .._sparse import select_columns
from .arguments import Mask, listed, one_of, require, resolve_mask
from .containers import by_rows, layer_names, main_matrix
from .features import NO_FEATURES, find_genes, gene_columns, raw_var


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
        return main_matrix(adata) if self.layer is None else adata.layers.get(self.layer)

    def var(self, adata: AnnData) -> pd.DataFrame:
        return raw_var(adata) if self.use_raw else adata.var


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
    #: The names of the features that were read although they are not genes.
    other_features: np.ndarray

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
            "other_features": self.other_features,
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
        + (f" Layers: {listed(layer_names(adata))}." if layer_names(adata) else "")
    )


def genes_only(record: Mapping[str, Any]) -> dict[str, Any]:
    """A :meth:`ChosenMatrix.record` of the same matrix, without any features that are not genes."""
    return {**record, "other_features": NO_FEATURES}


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
        require("layer", layer, layer_names(adata), "adata.layers")
    if use_raw or layer is not None:
        return [Slot(layer, bool(use_raw))]
    slots = [Slot(), Slot("counts"), Slot(use_raw=True)]
    if len(layer_names(adata)) == 1 and Slot().matrix(adata) is None:
        slots.insert(1, Slot(layer_names(adata)[0]))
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
    matrix, var = by_rows(slot.matrix(adata)), slot.var(adata)
    asked = _asked_for(adata, var, mask_var)
    if genes is None:
        masked = None if mask_var is None else asked
        fitted = None if earlier is None else earlier["other_features"]
        columns, others = gene_columns(var, adata.var, masked, fitted)
    else:
        columns, others = find_genes(var.index, genes), NO_FEATURES
    whole_sample, sample = _sample(matrix, rows, columns)
    noted = (adata.uns["log1p"].get("base") or np.e) if "log1p" in adata.uns else None

    try:
        reading = read_values(sample, "auto", noted)
        appearance: str = reading.state
    except UnusableValuesError:
        appearance = "unclear"
    unchanged = earlier is not None and (slot.layer, slot.use_raw, appearance) == tuple(
        earlier[name] for name in ("layer", "use_raw", "appearance")
    )
    if values == "auto" and earlier is not None and unchanged:
        values = earlier["values"]
    if values != "auto" or appearance == "unclear":
        reading = read_values(sample, values, noted)
    expression = Expression.measure(matrix, reading, rows if only is None else only, columns)
    if only is None or earlier is None or not unchanged:
        _check_every_cell(adata, slot, expression, noted)
    if not reading.scale_cells and (
        # The totals were equalised with the other features in them.
        (len(columns) < len(var) and has_equal_totals(whole_sample, reading.form))
        # After a fit, fewer cells must not change the verdict.
        or (earlier["scale_cells"] if earlier and unchanged else lack_one_scale(expression))
    ):
        expression = replace(expression, reading=replace(reading, scale_cells=True))
    return ChosenMatrix(
        slot, expression, var.iloc[columns], asked[columns], values, appearance, others
    )


def _check_every_cell(
    adata: AnnData, slot: Slot, expression: Expression, noted_base: float | None
) -> None:
    """Refuse cells that the reading does not explain, and tell of those read in their own form."""
    reading = expression.reading
    if (unexplained := expression.rows[unexplained_cells(expression, noted_base)]).size:
        raise UnusableValuesError(
            f"joins cells whose values are in different states: {len(unexplained):,} cells "
            f"({listed(adata.obs_names[unexplained], 3)}) differ from the others, which are "
            f"{reading.form} (bring all samples to one state before joining them)"
        )
    counts = np.bincount(np.maximum(expression.forms, 0), minlength=1)
    if counts[1:].any():
        parts = [f"{counts[place]:,} {reading.forms[place]}" for place in np.flatnonzero(counts)]
        logging.warning(
            f"{slot} joins cells in different states ({', '.join(parts)}). Each is read in its own."
        )


def _asked_for(adata: AnnData, var: pd.DataFrame, mask_var: Mask) -> np.ndarray:
    """``mask_var`` describes ``adata.var``, and ``.raw`` may have other genes."""
    if mask_var is None:
        return np.ones(len(var), bool)
    mask = resolve_mask("mask_var", mask_var, adata.var)
    return mask if var.index.equals(adata.var_names) else var.index.isin(adata.var_names[mask])


def _sample(
    matrix: Any, rows: np.ndarray, columns: np.ndarray
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Evenly spaced, non-empty cells: with all features, and with the genes alone."""

    def spaced(cells: np.ndarray) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        whole = sample_rows(matrix, cells)
        genes = select_columns(whole, columns)
        full = genes.getnnz(axis=1) > 0
        return (whole, genes) if full.all() else (whole[full], genes[full])

    whole, genes = spaced(rows)
    if genes.shape[0] >= min(len(rows), SAMPLED_ROWS) // 4 + 1:
        return whole, genes
    full = np.concatenate(
        list(map_rows(matrix, rows, lambda chunk: chunk[:, columns].getnnz(1) > 0))
    )
    if not full.any():
        raise UnusableValuesError("holds only zeros")
    return spaced(rows[full])
