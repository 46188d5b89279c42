from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._anndata.entry import public
from .._anndata.inputs import read_labels
from ..metrics import ranking_overlap
from ._canvas import TEXT, axes, cluster_colors, finish, label_ticks, short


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
    """Draw a heatmap of the top genes that clusters share with reference groups.

    `key`, `reference` and `settings` are those of :func:`scx.metrics.ranking_overlap`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.gene_information(adata, "cell_type")
    >>> ax = scx.pl.overlap(adata, "gene_information", "gene_information", show=False)
    """
    found = ranking_overlap(adata, key, reference, **settings)
    # Matches then run down the diagonal.
    order = np.argsort(found.shares.to_numpy().argmax(axis=0), kind="stable")
    counts, shares = found.counts.iloc[:, order], found.shares.iloc[:, order].to_numpy()
    room = [
        0.075 * max(len(short(name)) for name in names) for names in (counts.index, counts.columns)
    ]
    ax = axes(ax, 2 + room[0] + 0.3 * counts.shape[1], 1.4 + room[1] + 0.3 * len(counts))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(shares >= 0.05):
        color = "white" if shares[row, column] > 0.6 else "black"
        ax.text(
            column,
            row,
            counts.iat[row, column],
            ha="center",
            va="center",
            color=color,
            fontsize="x-small",
        )
    label_ticks(ax.xaxis, counts.columns, rotation=90)
    label_ticks(ax.yaxis, counts.index)
    ax.set_xlabel(reference if isinstance(reference, str) else "markers", **TEXT)
    ax.set_ylabel(key, **TEXT)
    ax.figure.colorbar(image, ax=ax, label="share of top genes")
    return finish(ax, show)


@public
def sankey(
    adata: AnnData, left: str, right: str, *, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw how the cells of one labelling flow into another, for cells that have both labels.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3, n_batches=2)
    >>> ax = scx.pl.sankey(adata, "cell_type", "batch", show=False)
    """
    flows = pd.crosstab(read_labels(adata, left, "left"), read_labels(adata, right, "right"))
    if not flows.to_numpy().any():
        raise ValueError(f"No cell has a label in both obs[{left!r}] and obs[{right!r}].")
    # Put each right group level with where its cells come from, so that few ribbons cross.
    flows = flows.iloc[:, np.argsort(flows.to_numpy().argmax(axis=0), kind="stable")]
    shares = flows.to_numpy() / flows.to_numpy().sum()
    ax = axes(ax, 8, max(3.5, 0.3 * max(shares.shape)))

    gap, tops = 1.2 / max(*shares.shape, 12), []
    for x, column, names, sizes in (
        (0, left, flows.index, shares.sum(1)),
        (1, right, flows.columns, shares.sum(0)),
    ):
        top = np.cumsum(sizes + gap) - sizes - gap * (len(sizes) + 1) / 2
        colors = cluster_colors(adata, column)
        ax.bar(x, sizes, 0.04, top, color=[colors[name] for name in names], zorder=2)
        for name, y in zip(names, top + sizes / 2, strict=True):
            ax.text(
                x + (0.04 if x else -0.04),
                y,
                short(name),
                ha="left" if x else "right",
                va="center",
                **TEXT,
            )
        tops.append(top)

    along, colors = np.linspace(0, 1, 40), cluster_colors(adata, left)
    ease = along**2 * (3 - 2 * along)
    starts = tops[0][:, None] + np.cumsum(shares, axis=1) - shares
    ends = tops[1] + np.cumsum(shares, axis=0) - shares
    for row, place in np.argwhere(shares):
        edge = starts[row, place] + (ends[row, place] - starts[row, place]) * ease
        ax.fill_between(
            along, edge, edge + shares[row, place], color=colors[flows.index[row]], alpha=0.45, lw=0
        )
    ax.set(xlim=(-0.03, 1.03), yticks=[], frame_on=False)
    ax.invert_yaxis()
    label_ticks(ax.xaxis, (left, right), fontweight="bold")
    ax.tick_params(bottom=False, labelbottom=False, labeltop=True)
    return finish(ax, show)
