from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from .._anndata.entry import public
from ..metrics import ranking_overlap
from ._canvas import TEXT, axes, finish, label_ticks, short


@public
def overlap(
    adata: AnnData,
    key: str,
    reference: str | Mapping[str, Sequence[str]],
    *,
    ax: Axes | None = None,
    show: bool | None = None,
    **settings: Any,
) -> Axes | None:
    """Draw how many top genes each cluster shares with each reference group.

    A frame marks the match that gives a cluster its name. Dashed frames mark the `candidates` of a
    cluster that several names fit about equally well, and so has none.

    Parameters
    ----------
    key
        A ranking in `uns`, from scx or from :func:`scanpy.tl.rank_genes_groups`.
    reference
        Another ranking, or marker genes by name.
    **settings
        Those of :func:`scx.metrics.ranking_overlap`, such as `n_genes`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.gene_information(adata, "cell_type")
    >>> ax = scx.pl.overlap(adata, "gene_information", "gene_information", show=False)
    """
    found = ranking_overlap(adata, key, reference, **settings)
    # Matches then run down the diagonal.
    table = found.counts.iloc[:, np.argsort(found.shares.to_numpy().argmax(axis=0), kind="stable")]
    counts, (n_rows, n_columns) = table.to_numpy(), table.shape
    room = [0.075 * max(len(short(name)) for name in names) for names in table.axes]
    ax = axes(ax, 2 + room[0] + 0.3 * n_columns, 1.4 + room[1] + 0.26 * n_rows)
    most = max(counts.max(), 1)
    image = ax.imshow(counts, cmap="Blues", vmin=0, vmax=most, aspect="auto")
    for row, column in np.argwhere(counts >= most / 10):
        color = "white" if counts[row, column] > 0.6 * most else "black"
        ax.text(
            column,
            row,
            counts[row, column],
            ha="center",
            va="center",
            color=color,
            fontsize="x-small",
        )
    for row, names in enumerate(found.candidates):
        line: dict[str, Any] = {"lw": 1.8} if len(names) == 1 else {"lw": 1, "ls": "--"}
        for column in table.columns.get_indexer(names):
            frame = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False, **line)
            frame.set(color="tab:orange", zorder=3)
            ax.add_patch(frame)
    label_ticks(ax.xaxis, table.columns, rotation=90)
    label_ticks(ax.yaxis, table.index)
    ax.set_xlabel(reference if isinstance(reference, str) else "markers", **TEXT)
    ax.set_ylabel(key, **TEXT)
    ax.set_title("framed: gives the row its name\ndashed: too close to call", **TEXT)
    scale = ax.figure.colorbar(
        image, ax=ax, ticks=MaxNLocator(5, integer=True), shrink=min(1, 12 / n_rows)
    )
    scale.set_label("top genes in common", **TEXT)
    return finish(ax, show)
