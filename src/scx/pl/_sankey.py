from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from .._anndata.entry import public
from .._anndata.labels import read_labels
from ._canvas import TEXT, axes, cluster_colors, finish, label_ticks, short
from ._crossings import untangle

# In inches: the room for a name, the height of the thinnest bar, and the gap between two.
_LINE, _THINNEST, _GAP = 0.16, 0.035, 0.05
_BAR_WIDTH = 0.03
#: A ribbon with this share of either of its groups is drawn stronger, however thin it is.
_MAIN_SHARE = 0.2


@public
def sankey(
    adata: AnnData, left: str, right: str, *, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw how the cells of one labelling flow into another, with their numbers.

    Groups are ordered so that few ribbons cross. Cells that lack either label are left out.

    Parameters
    ----------
    left, right
        Two columns of `obs`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3, n_batches=2)
    >>> ax = scx.pl.sankey(adata, "cell_type", "batch", show=False)
    """
    table = pd.crosstab(read_labels(adata, left, "left"), read_labels(adata, right, "right"))
    if not table.to_numpy().any():
        raise ValueError(f"No cell has a label in both obs[{left!r}] and obs[{right!r}].")
    # The y axis is in inches of the figure that is made here.
    per_cell = max(2.5, 0.1 * max(table.shape)) / table.to_numpy().sum()
    table = table.iloc[untangle(_widths(table.to_numpy(), per_cell))]
    flows = table.to_numpy()
    sizes = flows.sum(axis=1), flows.sum(axis=0)
    slots = [np.maximum(per_cell * side + _GAP, _LINE) for side in sizes]
    height = max(side.sum() for side in slots)
    middles = [(np.cumsum(side) - side / 2) * height / side.sum() for side in slots]
    colors = cluster_colors(adata, left), cluster_colors(adata, right)

    ax = axes(ax, 8, height + 0.5)
    for x, names in enumerate(table.axes):
        thickness = np.maximum(per_cell * sizes[x], _THINNEST)
        shades = [colors[x][name] for name in names]
        ax.bar(x, thickness, _BAR_WIDTH, middles[x] - thickness / 2, color=shades, zorder=2)
        for name, size, y in zip(names, sizes[x], middles[x], strict=True):
            place = x + (2 * x - 1) * _BAR_WIDTH
            ax.text(
                place, y, f"{short(name)} ({size:,})", ha=("right", "left")[x], va="center", **TEXT
            )

    # The largest come last, and lie on top.
    rows, columns = np.nonzero(flows)
    order = np.argsort(flows[rows, columns], kind="stable")
    rows, columns = rows[order], columns[order]
    counts = flows[rows, columns]
    # Each ribbon's middle, in cells from the middle of its group on either side.
    starts = (np.cumsum(flows, axis=1) - flows / 2 - sizes[0][:, None] / 2)[rows, columns]
    ends = (np.cumsum(flows, axis=0) - flows / 2 - sizes[1] / 2)[rows, columns]
    starts, ends = middles[0][rows] + per_cell * starts, middles[1][columns] + per_cell * ends
    is_main, widths = _are_main(flows)[rows, columns], _widths(flows, per_cell)[rows, columns]
    ribbons = PolyCollection(list(map(_outline, starts, ends, widths)), linewidths=0)
    ribbons.set(
        facecolor=[colors[0][name] for name in table.index[rows]],
        alpha=np.where(is_main, 0.55, 0.3),
    )
    ax.add_collection(ribbons)
    for count, whole, y in zip(counts, sizes[1][columns], ends, strict=True):
        # A whole group's count stands beside its name already.
        if per_cell * count > 0.7 * _LINE and count < whole:
            ax.text(1 - _BAR_WIDTH, y, f"{count:,}", ha="right", va="center", fontsize="x-small")

    label_ticks(ax.xaxis, (left, right), fontweight="bold")
    ax.set(xlim=(-_BAR_WIDTH, 1 + _BAR_WIDTH), ylim=(height, 0), yticks=[], frame_on=False)
    ax.tick_params(bottom=False, labelbottom=False, labeltop=True)
    return finish(ax, show)


def _are_main(flows: np.ndarray) -> np.ndarray:
    return flows >= _MAIN_SHARE * np.minimum.outer(flows.sum(axis=1), flows.sum(axis=0))


def _widths(flows: np.ndarray, per_cell: float) -> np.ndarray:
    return np.maximum(per_cell * flows, _are_main(flows) * _THINNEST / 2)


def _outline(start: float, end: float, width: float) -> np.ndarray:
    along = np.linspace(0, 1, 40)
    middle = start + (end - start) * along**2 * (3 - 2 * along)
    return np.r_[np.c_[along, middle - width / 2], np.c_[along, middle + width / 2][::-1]]
