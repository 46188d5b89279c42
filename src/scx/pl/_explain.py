from __future__ import annotations

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .. import get
from ._canvas import TEXT, axes, finish, label_ticks, short


def explain(
    adata: AnnData, cell: str, *, ax: Axes | None = None, show: bool | None = None, **settings: Any
) -> Axes | None:
    """Draw what speaks for a cell's cluster, and what for the runner-up.

    `settings` are those of :func:`scx.get.explain`, such as `key` and `n_genes`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.explain(adata, "cell0", show=False)
    """
    table = get.explain(adata, cell, **settings)
    ax = axes(ax, 6.5, 1.8 + 0.2 * len(table))
    own, neighbors = table["own"].to_numpy(), table["neighbors"].to_numpy()
    rest, rows = table["contribution"].to_numpy() - own - neighbors, np.arange(len(table))
    ax.barh(rows, own, color="tab:blue", label="own genes")
    ax.barh(
        rows,
        neighbors,
        left=np.where(own * neighbors > 0, own, 0),
        color="tab:orange",
        label="neighbours",
    )
    ax.barh(rows, rest, color="tab:grey", label="model")
    ax.axvline(0, color="black", lw=0.8)
    ax.axhline((table["kind"] == "gene").sum() - 0.5, color="grey", lw=0.5, ls=":")
    label_ticks(ax.yaxis, table["part"])
    ax.set_ylim(len(table) - 0.4, -0.6)
    unit, cluster, against = (short(table[name].iloc[0]) for name in ("unit", "cluster", "against"))
    ax.set_xlabel(f"{unit} for its cluster", **TEXT)
    lead = table["contribution"].sum()
    ax.set_title(
        f"{short(cell)}: a lead of {lead:.3g} {unit}\nfor {cluster}\nover {against}", **TEXT
    )
    ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return finish(ax, show)
