from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.graphs import read_graph_record
from .._anndata.labels import read_labels
from .._anndata.stored import StoredFit
from .._graph.dense_enhancement import enhance
from .._graph.neighbors import unit_rows
from .._threads import thread_budget
from ._canvas import LEGEND, TEXT, axes, cluster_colors, finish, label_ticks, panels, short

#: The ranges of the stability score, with their names and shades.
_BANDS = (
    (0, 0.5, "unstable", "#fbe3e0"),
    (0.5, 0.75, "partly stable", "#fdf3d7"),
    (0.75, 1, "stable", "#e2f2df"),
)


@public
def enhancement(
    adata: AnnData,
    groupby: str,
    *,
    neighbors_key: str = "ne",
    n_cells: int = 600,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Draw the similarity of cells in a graph's components, before and after Network Enhancement.

    Parameters
    ----------
    groupby
        The labels to sort the cells by.
    neighbors_key
        The graph whose components are used, from :func:`~scx.pp.ne_graph` or elsewhere.
    n_cells
        The diffusion is run on at most this many cells, chosen at random.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.pp.ne_graph(adata)
    >>> before, after = scx.pl.enhancement(adata, "cell_type", show=False)
    """
    arguments.whole_number("n_cells", n_cells, 10, 5000)
    labels = read_labels(adata, groupby)
    rep = read_graph_record(adata, neighbors_key).get("params", {}).get("use_rep") or "X_pca"
    arguments.require("the graph's use_rep", rep, adata.obsm, "adata.obsm")
    points = np.asarray(adata.obsm[rep])
    cells = np.random.default_rng(0).permutation(
        np.flatnonzero((labels.codes >= 0) & points.any(axis=1))
    )[:n_cells]
    cells = cells[np.argsort(labels.codes[cells], kind="stable")]
    before = unit_rows(points[cells]) @ unit_rows(points[cells]).T
    np.fill_diagonal(before, 0)
    with thread_budget(None):
        after = enhance(before)

    drawn, colors = panels(ax, 2, 5.2, 4.4), cluster_colors(adata, groupby)
    groups, first, sizes = np.unique(labels.codes[cells], return_index=True, return_counts=True)
    names, roomy = labels.categories[groups], sizes >= len(cells) / 40
    for panel, matrix, title, power in zip(
        drawn, (before, after), ("cosine similarity", "enhanced"), (1, 0.5), strict=True
    ):
        norm = PowerNorm(power, 0, max(np.quantile(matrix, 0.99), 1e-9))
        panel.figure.colorbar(panel.imshow(matrix, cmap="Greys", norm=norm), ax=panel, shrink=0.6)
        width = len(cells) / 40
        panel.barh(
            first - 0.5, width, sizes, -0.5 - width, align="edge", color=[colors[n] for n in names]
        )
        panel.set(title=title, xticks=[], yticks=[], xlim=(-0.5 - width, len(cells) - 0.5))
    drawn[0].set_yticks((first + sizes / 2)[roomy], [short(name) for name in names[roomy]], **TEXT)
    return finish(drawn, show)


@public
def history(
    adata: AnnData,
    *,
    key: str = "igclaps",
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Draw the training losses, and beside them what `igclaps` measured if it had a `monitor`.

    Parameters
    ----------
    key
        The stored result of :func:`~scx.tl.igclaps`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.igclaps(adata, epochs=5, monitor="cell_type")
    >>> losses, scores = scx.pl.history(adata, show=False)
    """
    table = StoredFit.find(adata, key, "igclaps").table("history")
    curves = [{"loss": "total", "instance_loss": "instance", "cluster_loss": "cluster"}]
    if "ari" in table:
        curves.append(
            {"ari": "ARI", "ppv": "positive predictive value", "npv": "negative predictive value"}
        )
    drawn = panels(ax, len(curves), 4.5, 3.8)
    for panel, labels, title in zip(
        drawn, curves, ("loss", "against the known labels"), strict=False
    ):
        for column, label in labels.items():
            panel.plot(
                np.arange(len(table)) + 1, table[column], label=label, marker=".", markersize=3
            )
        panel.set(xlabel="epoch", ylabel=title)
        panel.locator_params("x", integer=True)
        panel.legend(**LEGEND, loc="lower left", bbox_to_anchor=(0, 1))
    return finish(drawn, show)


@public
def stability(
    adata: AnnData,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw each cluster's stability as a bar, with the spread of its cells' scores over it.

    A stable cluster comes back nearly whole from refits on other cells. A partly stable one has a
    border that moves, as in a gradient, and an unstable one dissolves into its neighbours.

    Parameters
    ----------
    key, groupby
        Those that :func:`scx.tl.stability` was given.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.tl.stability(adata)
    >>> ax = scx.pl.stability(adata, show=False)
    """
    fit = StoredFit.find(adata, key)
    column = groupby or fit.column
    if f"{column}_stability" not in adata.uns or f"{column}_stability" not in adata.obs:
        raise KeyError(f"There is no stability for {column!r}. Run scx.tl.stability first.")
    grouping, scored = fit.grouping(column), fit.scored_grouping(column)
    clusters = np.where(grouping.of_cell >= 0, scored.of_cell, -1)
    present, first = np.unique(clusters, return_index=True)
    present, names = (
        present[present >= 0],
        [grouping.names[g] for g in grouping.of_cell[first[present >= 0]]],
    )
    scores = adata.obs[f"{column}_stability"].to_numpy()
    low, middle, high = np.transpose(
        [np.quantile(scores[clusters == c], [0.1, 0.5, 0.9]) for c in present]
    )

    ax, colors, rows = (
        axes(ax, 6.5, 1.3 + 0.22 * len(names)),
        cluster_colors(adata, column),
        np.arange(len(names)),
    )
    bars = adata.uns[f"{column}_stability"]["stability"].reindex(np.array(scored.names)[present])
    for start, stop, name, shade in _BANDS:
        ax.axvspan(start, stop, color=shade, lw=0, zorder=0)
        ax.text(
            (start + stop) / 2,
            1,
            name,
            transform=ax.get_xaxis_transform(),
            ha="center",
            va="bottom",
            **TEXT,
        )
    ax.barh(rows, bars, 0.6, color=[colors[name] for name in names], edgecolor="grey", lw=0.5)
    ax.errorbar(
        middle,
        rows,
        xerr=[middle - low, high - middle],
        fmt="o",
        color="black",
        mfc="white",
        markersize=4,
        lw=1,
    )
    label_ticks(ax.yaxis, names)
    sizes = ax.secondary_yaxis("right")
    label_ticks(sizes.yaxis, [f"{np.count_nonzero(clusters == c):,}" for c in present])
    sizes.set_ylabel("cells", **TEXT)
    sizes.tick_params(length=0)
    ax.set(xlim=(0, 1.015), xticks=np.linspace(0, 1, 5), ylim=(len(names) - 0.4, -0.6))
    ax.set_ylabel(short(column), **TEXT)
    ax.set_xlabel(
        "overlap with refits, from 0 (chance) to 1\n"
        "bar: the cluster; dot and line: its median cell, and 80% of its cells",
        **TEXT,
    )
    return finish(ax, show)
