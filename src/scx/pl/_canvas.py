"""scanpy's habits: its cluster colours, and `ax` and `show`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis

_Drawn = TypeVar("_Drawn")
_LONGEST_NAME = 36
#: Names are the user's text: a pair of dollar signs in one is not mathematics.
TEXT: dict[str, Any] = {"fontsize": "small", "parse_math": False}
#: Give each legend a place outside its axes as well, where it covers no data.
LEGEND: dict[str, Any] = {"fontsize": "small", "frameon": False}


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    ax = plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax
    ax.grid(visible=False)
    return ax


def panels(ax: Sequence[Axes] | None, count: int, width: float, height: float) -> list[Axes]:
    if ax is None:
        ax = plt.subplots(
            1, count, figsize=(count * width, height), layout="constrained", squeeze=False
        )[1][0]
    if np.size(np.asarray(ax, object)) != count:
        raise ValueError(f"ax must be {count} axes, one for each panel.")
    return [axes(one, width, height) for one in np.ravel(np.asarray(ax, object))]


def finish(drawn: _Drawn, show: bool | None) -> _Drawn | None:
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return drawn


def short(name: Any) -> str:
    """Cut from the middle, as long names often differ only at the end."""
    name, half = str(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def label_ticks(axis: Axis, names: Iterable[Any], **style: Any) -> None:
    labels = [short(name) for name in names]
    axis.set_ticks(range(len(labels)), labels, **TEXT, **style)


def cluster_colors(adata: AnnData, column: str) -> dict[str, Any]:
    """The colours that scanpy has stored, or else those that it would choose."""
    names = [str(name) for name in pd.Categorical(adata.obs[column]).categories]
    # Under scanpy 1.13's preview of version 2, they are only in `legacy`.
    palettes = getattr(sc.pl, "legacy", sc.pl).palettes
    choices = (
        adata.uns.get(f"{column}_colors", []),
        plt.rcParams["axes.prop_cycle"].by_key()["color"],
        palettes.default_20,
        palettes.default_28,
        palettes.default_102,
        ["grey"] * len(names),
    )
    return dict(zip(names, next(c for c in choices if len(c) >= len(names)), strict=False))
