from __future__ import annotations

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.judged import batch_column, listing, read_clusters
from .._anndata.tips import Tips, read_tips
from .._threads import thread_budget
from .._verdicts.judging import judge
from ._canvas import cluster_colors, finish
from ._dendrogram import ROW, Dendrogram
from ._dots import DotPlot

# Fewer genes for each tip are shown where three would make more columns than this.
_COLUMNS = 80
# In inches.
_MARGIN, _LEGEND, _LEGEND_WIDTH = 0.15, 0.45, 2.9


@public
def tree(
    adata: AnnData,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    n_clusters: int | None = None,
    batch_key: str | None = None,
    n_genes: int | None = None,
    gene_symbols: str | None = None,
    mask_var: Mask = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the clusters' tree, with each tip's size and verdict, beside a dot plot of markers.

    The tree runs through the broad and default levels to the fine one. A split's line says
    whether it is a gap, a gradient or noise. See :doc:`/verdicts`.

    Parameters
    ----------
    key
        The stored result of either method. One of its levels, such as `"sccfib_broad"`, stops the
        tree there. Any other column of labels is drawn too, with a tree of its own if it needs one.
    groupby
        A column to take the tips from, such as `"sccfib"`, a recut, or your names. If its groups
        are not branches of the tree, each tip shows the commonest of them beside its own label.
        Names that you gave to the default level's clusters stop the tree at that level.
    n_clusters
        The number of tips, as :func:`~scx.tl.recut` would cut them.
    batch_key
        A column of donors or samples, for the verdicts. By default the fit's first, if it had one.
    n_genes
        Markers for each tip. By default three, or fewer with many tips. 0 draws the tree alone.
    gene_symbols
        A column of `var` with the genes' symbols.
    mask_var
        The genes that may be shown. By default, all but those that the fit masked.
    ax
        Axes for the tree, which is then drawn alone.

    Returns
    -------
    The tree's axes, unless the plot is shown. The dot plot's are the next in its figure.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.tree(adata, show=False)
    """
    arguments.whole_number("n_genes", n_genes, 0)
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError("ax must be one Axes, for the tree alone. Leave it out for the dot plot.")
    with thread_budget(None):
        tips = read_tips(adata, key, groupby, n_clusters)
        cells, batch_key = (
            listing(adata, tips.cells, mask_var),
            batch_column(adata, batch_key, tips.fit),
        )
        clusters = read_clusters(adata, cells, tips.fit, batch_key, gene_symbols)
        verdicts, drawn = judge(clusters)[0], clusters.tree.clusters
    colors = _colors(adata, tips)
    assert clusters.tree.kinds is not None
    dendrogram = Dendrogram(
        clusters.tree.tree,
        clusters.tree.kinds,
        levels={title: [names[c] for c in drawn] for title, names in tips.levels.items()},
        sizes=cells.summary.sizes[drawn],
        verdicts=[verdicts[c] for c in drawn],
        colors=[colors[c] for c in drawn],
    )
    if ax is None:
        count = int(np.clip(_COLUMNS // len(drawn), 1, 3)) if n_genes is None else n_genes
        ax = _make_figure(
            dendrogram, DotPlot.of(cells, clusters.gene_names, drawn[dendrogram.order], count)
        )
    dendrogram.draw(ax)
    return finish(ax, show)


def _colors(adata: AnnData, tips: Tips) -> list[Any]:
    """Each cluster's, as on a UMAP of the tips' column. A part has the colour of its whole."""
    if tips.column not in adata.obs:
        return ["grey"] * len(tips.cells.names)
    firsts = tips.cells.source.expression.rows[np.unique(tips.cells.codes, return_index=True)[1]]
    colors = cluster_colors(adata, tips.column)
    return [colors.get(str(name), "grey") for name in adata.obs[tips.column].iloc[firsts]]


def _make_figure(dendrogram: Dendrogram, dots: DotPlot | None) -> Axes:
    """Draw the dots, and return the axes for the tree. Sizes in inches keep the text legible."""
    width = max(dendrogram.width, _LEGEND_WIDTH - dendrogram.table_width)
    height, left = ROW * len(dendrogram.order), _MARGIN + width + dendrogram.table_width
    top = bottom = _LEGEND
    if dots is not None:
        top, bottom = (
            max(top, dots.name_height + _MARGIN),
            _LEGEND + dots.name_height * dots.is_tall,
        )
    size = (left + _MARGIN + (0 if dots is None else dots.room), bottom + height + top)
    figure = plt.figure(figsize=size, layout="none")

    def axes_at(x: float, width: float) -> Axes:
        return figure.add_axes((x / size[0], bottom / size[1], width / size[0], height / size[1]))

    ax = axes_at(_MARGIN, width)
    if dots is not None:
        beside = axes_at(left, dots.width)
        dots.draw(beside)
        dendrogram.shade(beside)
    return ax
