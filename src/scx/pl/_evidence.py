from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator

from .._anndata.entry import public
from .._anndata.stored import StoredFit
from .._taxonomy.evidence import FINE_BAR
from .._taxonomy.kinds import KINDS
from ._canvas import axes, finish

_LEVEL_COLORS = {"broad": "tab:purple", "default": "tab:blue", "fine": "tab:orange", "none": "grey"}
_KIND_MARKERS = "o^x"


@public
def evidence(
    adata: AnnData, *, key: str = "sccfib", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw the evidence for each split of the merge tree, and the bars that the levels set.

    The colour of a split is the first level that holds it, and its shape is its kind.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.evidence(adata, show=False)
    """
    fit = StoredFit.find(adata, key, "sccfib")
    taxonomy = fit.model.taxonomy
    assert taxonomy.evidence is not None
    levels = {str(level): count for level, count in taxonomy.counts.items()}
    evidence = taxonomy.evidence[::-1][: max(levels.values()) + 10]
    counts = np.arange(len(evidence)) + 2
    # A result stored by 0.1 has no kinds.
    kinds = np.zeros_like(counts) if taxonomy.kinds is None else taxonomy.kinds[::-1][: len(counts)]
    first_level = np.searchsorted(list(levels.values()), counts)
    ax = axes(ax, 7.5, 3.8)
    handles: list[Artist] = []
    for place, level in enumerate([*levels, "none"]):
        for kind, marker in enumerate(_KIND_MARKERS):
            shown = (first_level == place) & (kinds == kind)
            ax.scatter(counts[shown], evidence[shown], 22, _LEVEL_COLORS[level], marker=marker)
        label = f"{level} level: {levels[level]}" if level != "none" else "in no level"
        handles.append(Patch(color=_LEVEL_COLORS[level], label=label))
    if taxonomy.kinds is not None:
        handles += [
            Line2D([], [], color="black", ls="", marker=marker, markersize=5, label=kind)
            for kind, marker in zip(KINDS, _KIND_MARKERS, strict=True)
        ]
    if (bar := taxonomy.threshold) is not None:
        bars = {"default": bar} | (
            {"fine": FINE_BAR} if "fine" in levels and bar > FINE_BAR else {}
        )
        handles += [
            ax.axhline(
                height, color=_LEVEL_COLORS[level], ls="--", lw=1, label=f"{level} threshold"
            )
            for level, height in bars.items()
        ]
    ax.set(xlabel="number of clusters", ylabel="evidence for the last split", yscale="log")
    ax.set_title(f"{taxonomy.n_clusters} clusters" if taxonomy.n_clusters > 1 else "one cluster")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.legend(
        handles=handles, fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    return finish(ax, show)
