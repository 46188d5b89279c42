from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .. import get
from .._anndata.entry import public
from ._canvas import TEXT, axes, finish, label_ticks, short

_FOR, _AGAINST, _TOTAL = "#2b7bba", "#d6604d", "#333333"
_HEIGHT = 0.7
_MEANINGS = {
    "graph": "where its neighbours are",
    "cluster sizes": "favours the larger",
    "baseline": "what an average cell gets",
}


@public
def explain(
    adata: AnnData, cell: str, *, ax: Axes | None = None, show: bool | None = None, **settings: Any
) -> Axes | None:
    """Draw how a cell's lead over the runner-up adds up, as a waterfall.

    Each bar starts where the one above it ends, from the largest term to the smallest, and the last
    is their sum. Blue speaks for the cell's cluster and red against it. A hollow bar is a gene that
    counts by its absence. For a cell that :func:`~scx.tl.predict` rejected there is no lead: its
    bars are the genes that its best label does not account for.

    Parameters
    ----------
    cell
        One of `obs_names`.
    ax
        The axes to draw on. By default, those of a new figure.
    show
        Whether to show the figure. By default, as `scanpy.settings.autoshow` says.
    settings
        Those of :func:`scx.get.explain`, such as `key`, `against`, `reference` and `n_genes`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> ax = scx.pl.explain(adata, "cell0", show=False)
    """
    table = get.explain(adata, cell, **settings)
    ax = axes(ax, 7, 1.7 + 0.21 * len(table))
    (_surprises if table["cluster"].isna().all() else _waterfall)(ax, table, short(cell))
    ax.axvline(0, color="black", lw=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    # A bar's start would otherwise pin the limit to it.
    ax.use_sticky_edges = False
    ax.margins(0.03, 0.01)
    ax.yaxis.set_inverted(True)
    return finish(ax, show)


def _waterfall(ax: Axes, table: pd.DataFrame, cell: str) -> None:
    unit = table["unit"].iloc[0]
    cluster, against = (_called(table[name].iloc[0]) for name in ("cluster", "against"))
    table = table.sort_values("contribution", key=np.abs, ascending=False, kind="stable")
    steps, rows = table["contribution"].to_numpy(), np.arange(len(table))
    ends = steps.cumsum()
    _bars(ax, table, ends - steps)
    ax.vlines(ends, rows + _HEIGHT / 2, rows + 1 - _HEIGHT / 2, color="grey", lw=0.6)
    ax.barh(len(table), ends[-1], _HEIGHT, color=_TOTAL)
    _note(ax, table, len(table), ends[-1], "all terms together", fontweight="bold")
    label_ticks(ax.yaxis, [*table["part"], "lead"])
    for label, kind in zip(ax.get_yticklabels(), [*table["kind"], "total"], strict=True):
        label.set_fontweight("normal" if kind == "gene" else "bold")
    ax.set_xlabel(f"{unit}, added from the top\n← for {against}    for {cluster} →", **TEXT)
    title = f"{cell} is in {cluster},\nnot in {against}"
    if ends[-1] < 0:
        title += ", although these terms favour that"
    ax.set_title(title, **TEXT)


def _surprises(ax: Axes, table: pd.DataFrame, cell: str) -> None:
    if table.empty:
        raise ValueError(f"{cell} is rejected, so only genes can be drawn. Raise n_genes.")
    _bars(ax, table, np.zeros(len(table)))
    label_ticks(ax.yaxis, table["part"])
    unit, best = table["unit"].iloc[0], _called(table["against"].iloc[0])
    ax.set_xlabel(f"{unit}\n← less than expected    more than expected →", **TEXT)
    ax.set_title(f"{cell} is rejected.\nWhat {best} does not account for:", **TEXT)


def _called(name: str) -> str:
    return f"cluster {short(name)}" if name[:1].isdigit() else short(name)


def _bars(ax: Axes, table: pd.DataFrame, starts: np.ndarray) -> None:
    steps = table["contribution"].to_numpy()
    colors = np.where(steps > 0, _FOR, _AGAINST)
    fills = np.where(table["counts_by"].isin(["absence"]), "none", colors)
    ax.barh(range(len(table)), steps, _HEIGHT, starts, color=fills, edgecolor=colors, lw=0.9)
    for row, part in enumerate(table.itertuples()):
        _note(ax, table, row, part.contribution, _meaning(part))


def _meaning(part: Any) -> str:
    if part.kind != "gene":
        return _MEANINGS.get(part.part, "")
    present = part.counts_by == "presence"
    if abs(part.neighbors) > abs(part.own):
        return f"{'present' if present else 'low'} in its neighbours"
    return "present" if present else "low" if part.expression > 0 else "absent"


def _decimals(table: pd.DataFrame) -> int:
    """The same for every term: four digits of the largest."""
    return int(np.clip(3 - np.floor(np.log10(table["contribution"].abs().max() + 1e-9)), 0, 5))


def _note(
    ax: Axes, table: pd.DataFrame, row: int, amount: float, meaning: str, **style: Any
) -> None:
    """Beside the plot, where it covers no bar, and can be read however short its bar is."""
    for text, offset, side in (
        (f"{amount:+.{_decimals(table)}f}", 5.4, "right"),
        (meaning, 6, "left"),
    ):
        ax.annotate(
            text,
            (1, row),
            (offset, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset fontsize",
            ha=side,
            va="center",
            **TEXT,
            **style,
        )
