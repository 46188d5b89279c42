"""Find the fit that a column of labels came from."""

from __future__ import annotations

import numpy as np
from anndata import AnnData

from .stored import StoredFit, fits_in


def fits_behind(adata: AnnData, column: str) -> list[StoredFit]:
    """The fit that wrote ``column``, or else the likeliest to have been renamed, merged or recut.

    There are several where nothing tells them apart. The order of ``uns`` never decides.
    """
    if (writer := StoredFit.behind(adata, column)) is not None:
        return [writer]
    fits = [fit for fit in fits_in(adata) if _could_be_behind(fit, column)]
    claims = [_claim(fit, column) for fit in fits]
    return [fit for fit, claim in zip(fits, claims, strict=True) if claim == max(claims)]


def fit_behind(adata: AnnData, column: str, named: StoredFit | None = None) -> StoredFit | None:
    """The ``named``, or one of those, if ``column`` still keeps its leaves whole."""
    fits = fits_behind(adata, column) if named is None else [named]
    fits = [fit for fit in fits if _could_be_behind(fit, column)]
    # A result of release 0.1 did not judge its splits, so it comes last.
    return min(fits, key=lambda fit: fit.model.taxonomy.kinds is None, default=None)


def _could_be_behind(fit: StoredFit, column: str) -> bool:
    try:
        grouping = fit.grouping(column)
    except (KeyError, ValueError):
        return False
    # Labels of all the cells have one name for those of a sub-clustering, whatever made them.
    return (
        len(grouping.names) > 1
        or _is_named_after(fit, column)
        or fit.adata.obs[column][fit.leaves < 0].isna().all()
    )


def _claim(fit: StoredFit, column: str) -> tuple[int, int]:
    """The longest key that begins the name wins, and failing that the fit with the most cells."""
    return len(fit.key) * _is_named_after(fit, column), int(np.count_nonzero(fit.leaves >= 0))


def _is_named_after(fit: StoredFit, column: str) -> bool:
    return f"{column}_".startswith(f"{fit.key}_")
