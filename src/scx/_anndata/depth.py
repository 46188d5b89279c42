"""Each cell's sequencing depth, which normalised values no longer show."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np
from anndata import AnnData

from .._expression.matrix import Expression, linear
from .._sparse import normalize_rows, scale_rows
from .containers import layer_names
from .source import ChosenMatrix, Slot, choose_matrix

_JUDGED_CELLS = 200


def read_depths(adata: AnnData, source: ChosenMatrix) -> np.ndarray:
    """The total counts of the cells of ``source``, or NaN if no matrix holds their counts."""
    expression = source.expression
    judged = expression.spaced(_JUDGED_CELLS)
    if source.values == "counts" or _holds_counts(judged):
        return expression.totals
    layers = sorted(layer_names(adata), key=lambda name: (name != "counts", name))
    # Of those that hold counts, .raw is the likeliest to have every gene.
    for slot in (Slot(use_raw=True), *map(Slot, layers), Slot()):
        # With the state given, only that matrix is tried. One that cannot be read holds no counts.
        read = partial(
            choose_matrix, adata, layer=slot.layer, use_raw=slot.use_raw, values="counts"
        )
        with suppress(ValueError):
            if _are_counts_of(read(judged.rows).expression, judged):
                counts = read(expression.rows).expression
                depths = np.zeros(expression.n_cells)
                depths[expression.rows.searchsorted(counts.rows)] = counts.totals
                return depths
    return np.full(expression.n_cells, np.nan)


def _are_counts_of(other: Expression, cells: Expression) -> bool:
    """A part of the counts, such as the spliced ones, detects fewer genes."""
    return (
        other.n_cells == cells.n_cells
        and bool((other.detected >= cells.detected).all())
        and _holds_counts(other)
    )


def _holds_counts(cells: Expression) -> bool:
    """Mostly whole numbers once any logarithm is undone, and not rounded after scaling."""
    values = scale_rows(normalize_rows(linear(cells.load())), cells.totals).data
    whole = np.mean((values > 0.5) & (np.abs(values - np.rint(values)) < 0.01)) > 0.75
    return bool(whole and (cells.n_cells == 1 or np.ptp(cells.totals) > 0.02 * cells.totals.max()))
