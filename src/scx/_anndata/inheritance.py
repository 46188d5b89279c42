"""What ``restrict_to`` takes over from the fit whose clusters it divides."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from anndata import AnnData
from scanpy import logging

from .inputs import FitOptions, restricted_cells
from .origins import fits_behind


def with_inherited(adata: AnnData, request: FitOptions) -> FitOptions:
    """The parent's ``batch_key`` and ``mask_var``, where the request leaves them at None."""
    if request.restrict_to is None:
        return request
    restricted_cells(adata, request)
    column = request.restrict_to[0]
    parents = fits_behind(adata, column)
    if len({tuple(fit.record.batch_columns) for fit in parents}) != 1:
        return request
    parent = parents[0]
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
