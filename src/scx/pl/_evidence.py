from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.stored import StoredFit
from .._taxonomy.evidence import FINE_BAR
from .._taxonomy.kinds import KINDS
from .._taxonomy.levels import Level
from ._canvas import LEGEND, TEXT, axes, finish, short

_LEVEL_COLORS = {"broad": "tab:purple", "default": "tab:blue", "fine": "tab:orange", "none": "grey"}
_KIND_MARKERS = "o^x"
_SPLITS_PAST_THE_LEVELS = 5
_LONGEST_SIDE = 20


@public
def evidence(
    adata: AnnData,
    *,
    key: str = "sccfib",
    n_splits: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the evidence for each split of the tree, and how much each level asks for.

    A row names the clusters on the two sides of a split, or the cluster that it would divide. Its
    colour is the first level that holds the split, and its shape is the split's kind.

    Parameters
    ----------
    n_splits
        How many to draw, from the top of the tree. By default, five more than the fine level has.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.evidence(adata, show=False)
    """
    arguments.whole_number("n_splits", n_splits, 1)
    fit = StoredFit.find(adata, key)
    taxonomy, levels = fit.model.taxonomy, fit.model.taxonomy.counts
    labels = _split_labels(fit, n_splits or max(levels.values()) - 1 + _SPLITS_PAST_THE_LEVELS)
    assert taxonomy.evidence is not None
    rows = np.arange(len(labels))
    evidence = taxonomy.evidence[::-1][rows]
    # A result stored by 0.1 has no kinds.
    kinds = np.zeros_like(rows) if taxonomy.kinds is None else taxonomy.kinds[::-1][rows]
    first_level = np.searchsorted(list(levels.values()), rows + 2)

    ax = axes(ax, 6 + 0.07 * max(map(len, labels), default=0), max(2.8, 1.1 + 0.17 * len(rows)))
    handles: list[Artist] = []
    names = [f"{level} level ({count})" for level, count in levels.items()]
    for place, (level, name) in enumerate(
        zip([*levels, "none"], [*names, "in no level"], strict=True)
    ):
        for kind, marker in enumerate(_KIND_MARKERS):
            shown = (first_level == place) & (kinds == kind)
            ax.scatter(evidence[shown], rows[shown], 22, _LEVEL_COLORS[level], marker=marker)
        handles.append(Patch(color=_LEVEL_COLORS[level], label=name))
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
            ax.axvline(
                needed, color=_LEVEL_COLORS[level], ls="--", lw=1, label=f"needed for {level}"
            )
            for level, needed in bars.items()
        ]
    ax.set_yticks(rows, labels, **TEXT)
    ax.set(
        xlabel="evidence for the split", xscale="log", ylim=(len(rows) - 0.3, -0.7), axisbelow=True
    )
    ax.set_title(f"{taxonomy.n_clusters} clusters" if taxonomy.n_clusters > 1 else "one cluster")
    ax.grid(axis="y", color="0.92")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.legend(handles=handles, **LEGEND, loc="upper left", bbox_to_anchor=(1, 1))
    return finish(ax, show)


def _split_labels(fit: StoredFit, n_splits: int) -> list[str]:
    """From the top of the tree, in the names that ``obs`` has now."""
    tree, counts = fit.tree, fit.model.taxonomy.counts
    finest: Level = "fine" if "fine" in counts else "default"
    named = {level: fit.level_names(level) for level in ("default", finest)}
    under, labels = tree.members(), []

    def names(level: Level, *nodes: int) -> str:
        of_leaf, all_names = named[level]
        groups = np.unique(np.concatenate([of_leaf[under[node]] for node in nodes]))
        return _abridged([short(all_names[group]) for group in groups])

    for n_clusters, (first, second) in enumerate(tree.merges[::-1][:n_splits], 2):
        if n_clusters <= counts["default"]:
            labels.append(f"{names('default', first)}  |  {names('default', second)}")
        elif n_clusters <= counts[finest]:
            sides = f"{names(finest, first)}  |  {names(finest, second)}"
            labels.append(f"in {names('default', first, second)}:  {sides}")
        else:
            labels.append(f"in {names(finest, first, second)}")
    return labels


def _abridged(names: list[str]) -> str:
    count = max(
        1, int(np.searchsorted(np.cumsum([len(name) + 2 for name in names]), _LONGEST_SIDE))
    )
    rest = f" +{len(names) - count} more" if count < len(names) else ""
    return ", ".join(names[:count]) + rest
