from __future__ import annotations

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .. import get
from .._anndata.entry import public
from ._canvas import TEXT, axes, finish, label_ticks, short


@public
def explain(
    adata: AnnData, cell: str, *, ax: Axes | None = None, show: bool | None = None, **settings: Any
) -> Axes | None:
    """Draw what speaks for a cell's cluster, and what for the runner-up.

    `settings` are those of :func:`scx.get.explain`, such as `key`, `reference` and `n_genes`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.explain(adata, "cell0", show=False)
    """
    table = get.explain(adata, cell, **settings)
    genes = table[table["kind"] == "gene"]
    ax = axes(ax, 6.5, 2 + 0.2 * len(genes))
    own, neighbors, rows = (
        genes["own"].to_numpy(),
        genes["neighbors"].to_numpy(),
        np.arange(len(genes)),
    )
    ax.barh(rows, own, color="tab:blue", label="its own")
    if neighbors.any():
        start = np.where(own * neighbors > 0, own, 0)
        ax.barh(rows, neighbors, left=start, color="tab:orange", label="its neighbours'")
    ax.axvline(0, color="black", lw=0.8)
    label_ticks(ax.yaxis, genes["part"])
    ax.invert_yaxis()
    unit, cluster, against = (short(table[name].iloc[0]) for name in ("unit", "cluster", "against"))
    if table["cluster"].isna().all():
        ax.set_xlabel(f"{unit}\n(left: less than expected; right: more)", **TEXT)
        ax.set_title(f"{short(cell)} is rejected.\nWhat {against} does not account for:", **TEXT)
        return finish(ax, show)
    lead, all_own, all_neighbors = table[["contribution", "own", "neighbors"]].sum()
    # The totals would dwarf single genes as bars.
    ax.set_xlabel(
        f"{unit} for its cluster\nin all {lead:+.3g}: own genes {all_own:+.3g}, "
        f"neighbours {all_neighbors:+.3g}, {table['part'].iloc[-1]} "
        f"{lead - all_own - all_neighbors:+.3g}",
        **TEXT,
    )
    ax.set_title(f"{short(cell)} is in {cluster},\nnot in {against}", **TEXT)
    ax.legend(fontsize="small", frameon=False, loc="lower right", title="values")
    return finish(ax, show)
