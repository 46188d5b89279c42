from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import gene_labels
from .._anndata.stored import StoredFit
from .._threads import thread_budget
from ._canvas import TEXT, axes, cluster_colors, finish, short

_DEEPEST_WITH_GENES = 7


@public
def tree(
    adata: AnnData,
    *,
    key: str = "sccfib",
    n_clusters: int | None = None,
    n_genes: int = 3,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the merge tree, with the bits that each split adds and the top genes of each branch.

    Parameters
    ----------
    n_clusters
        The level to draw down to. By default, the one that `key` names, such as `"sccfib_fine"`.
    n_genes
        Genes to name on each branch, or in a deep tree on each last branch.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.tree(adata, show=False)
    """
    fit = StoredFit.find(adata, key, "sccfib")
    merges, n_leaves = fit.tree.merges, fit.tree.n_leaves
    arguments.whole_number("n_clusters", n_clusters, 2, n_leaves, " (the leaves of the tree)")
    arguments.whole_number("n_genes", n_genes, 1)
    count, column = n_clusters or max(2, fit.model.taxonomy.counts[fit.level]), fit.column
    with thread_budget(None):
        source = fit.read()
        splits = {split.n_clusters: split for split in fit.split_genes(source, count - 1, n_genes)}
    symbols = gene_labels(adata, source.var, gene_symbols)[source.candidates]
    leaves, under, colors = fit.leaves, fit.tree.members(), cluster_colors(adata, column)
    tips: list[tuple[str, int]] = []
    lines: list[tuple[int, float, float, str, str]] = []

    def lay_out(node: int, depth: int, genes: str) -> float:
        """Place the branch that leads to ``node``, and return its height."""
        level = 2 * n_leaves - node
        if node >= n_leaves and level <= count and level not in splits:
            # One side's cells have been dropped since the fit.
            return lay_out(
                max(merges[node - n_leaves], key=lambda n: np.isin(leaves, under[n]).sum()),
                depth,
                genes,
            )
        if node < n_leaves or level > count:
            names = adata.obs[column][np.isin(leaves, under[node])]
            tips.append((", ".join(map(str, names.dropna().unique())), len(names)))
            lines.append((depth, len(tips) - 1, len(tips) - 1, genes, ""))
            return len(tips) - 1
        low, high = (
            lay_out(child, depth + 1, ", ".join(symbols[splits[level].genes[side]]))
            for side, child in enumerate(merges[node - n_leaves])
        )
        lines.append((depth, low, high, genes, f"{splits[level].bits:.2g} bits"))
        return (low + high) / 2

    lay_out(2 * n_leaves - 2, 0, "")
    deepest = max(line[0] for line in lines)
    if deepest > _DEEPEST_WITH_GENES:
        # There is room for genes only on the last branches.
        lines = [(*line[:3], "", line[4]) if line[4] else line for line in lines]
    step = 0.35 + 0.06 * max(len(short(line[3])) for line in lines)
    if deepest > _DEEPEST_WITH_GENES:
        step, deepest = 0.7, deepest + int(step / 0.7)
    ax = axes(ax, 3.2 + step * deepest, 0.8 + 0.42 * len(tips))
    small = {**TEXT, "fontsize": "x-small"}
    for depth, low, high, genes, bits in lines:
        middle, end = (low + high) / 2, depth if bits else deepest
        ax.plot(
            [max(depth - 1, -0.1), end, end, end], [middle, middle, low, high], color="grey", lw=1
        )
        ax.annotate(
            short(genes),
            (depth - 1, middle),
            (3, 2),
            textcoords="offset points",
            va="bottom",
            **small,
        )
        if bits:
            place = ((depth, middle), (-3, -2))
            ax.annotate(
                bits,
                *place,
                textcoords="offset points",
                ha="right",
                va="top",
                color="tab:red",
                **small,
            )
    for row, (name, size) in enumerate(tips):
        ax.scatter(deepest, row, color=colors.get(name, "grey"), zorder=3)
        ax.annotate(
            f"{short(name)} ({size:,})",
            (deepest, row),
            (8, 0),
            textcoords="offset points",
            va="center",
            **TEXT,
        )
    ax.set(xlim=(-0.5, deepest + 0.05), ylim=(len(tips) - 0.5, -0.7))
    ax.set_axis_off()
    return finish(ax, show)
