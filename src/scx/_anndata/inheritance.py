"""What ``restrict_to`` takes over from the fit whose clusters it divides."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData
from scanpy import logging

from .inputs import FitOptions, restricted_cells
from .stored import StoredFit, models_in


def with_inherited(adata: AnnData, request: FitOptions) -> FitOptions:
    """The parent's ``batch_key`` and ``mask_var``, where the request leaves them at None."""
    if request.restrict_to is None:
        return request
    restricted_cells(adata, request)
    column = request.restrict_to[0]
    if (parent := _parent_of(adata, column)) is None:
        return request
    inherited: dict[str, Any] = {}
    if request.batch_key is None and (columns := parent.record.batch_columns):
        if gone := [name for name in columns if name not in adata.obs]:
            raise KeyError(
                f"restrict_to inherits batch_key={gone[0]!r} from {parent.key!r}, which is gone. "
                "Pass batch_key, or batch_key=[] for none."
            )
        inherited["batch_key"] = columns
    if request.mask_var is None and (mask := parent.gene_mask()) is not None:
        inherited["mask_var"] = mask
    if inherited:
        logging.info(f"    inheriting {' and '.join(inherited)} from {parent.key!r}")
    return replace(request, parent=(parent.key, column), **inherited)


def _parent_of(adata: AnnData, column: str) -> StoredFit | None:
    """The fit that wrote ``column``, or else the one fit whose clusters it renames or merges."""
    keys = models_in(adata)
    if column in keys:
        return StoredFit.find(adata, column)
    fits = [StoredFit.find(adata, key) for key in sorted(keys, key=len, reverse=True)]
    fits = [fit for fit in fits if fit.is_behind(column)]
    named = [fit for fit in fits if column.startswith(f"{fit.key}_")]
    # Of a fit and its sub-clusterings, the one that covers the most cells is the origin.
    sizes = [np.count_nonzero(fit.leaves >= 0) for fit in fits]
    widest = [fit for fit, size in zip(fits, sizes, strict=True) if size == max(sizes)]
    agreed = len({tuple(fit.record.batch_columns) for fit in widest}) == 1
    return named[0] if named else min(widest, key=lambda fit: fit.key) if agreed else None
