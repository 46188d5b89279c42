"""A tree of clusters in a band for each level, with a table of its tips."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from .._taxonomy.kinds import KINDS
from .._taxonomy.tree import Tree
from ._canvas import short
from ._lettering import POINTS, lettering, widest

#: In inches, as is the tree's x axis.
ROW = 0.2
_STEP, _PAD, _WIDEST_SPLITS = 0.16, 0.12, 1.6
_KIND_STYLES: dict[str, dict[str, Any]] = {
    "gap": {"color": "black", "linestyle": "-", "linewidth": 1.4},
    "gradient": {"color": "tab:blue", "linestyle": (0, (2.5, 1.2)), "linewidth": 1.4},
    "noise": {"color": "0.55", "linestyle": ":", "linewidth": 1.2},
}
_VERDICT_STYLES: dict[str, dict[str, Any]] = {
    "doublets": {"color": "tab:red", "weight": "bold"},
    "low quality": {"color": "tab:red", "weight": "bold"},
    "one batch": {"color": "#b35806"},
    "cycling": {"color": "tab:green"},
    "unsupported": {"color": "0.45", "style": "italic"},
    "gradient": {"color": "tab:blue"},
    "distinct": {"color": "black"},
}


@dataclass(frozen=True)
class Dendrogram:
    """Lists and ``sizes`` are by tip, and ``kinds`` by split."""

    tree: Tree
    kinds: np.ndarray
    #: Under each level's title, the label of each tip's cluster there. The last is the tips' own.
    levels: dict[str, list[str]]
    sizes: np.ndarray
    verdicts: list[str]
    colors: list[Any]

    @cached_property
    def order(self) -> np.ndarray:
        """The tips from top to bottom, with the larger side of each split above."""
        sizes = self.tree.totals(self.sizes)[self.tree.merges]
        merges = np.take_along_axis(self.tree.merges, np.argsort(-sizes, 1, kind="stable"), 1)
        return Tree(merges).members()[-1]

    @property
    def width(self) -> float:
        return self._layout[1][-1]

    @property
    def table_width(self) -> float:
        return self._columns(POINTS)[-1]

    def draw(self, ax: Axes) -> None:
        count, (xs, ends) = len(self.order), self._layout
        ax.set(xlim=(0, ends[-1]), ylim=(count - 0.5, -0.5))
        ax.set_axis_off()
        # On the user's axes, the rows may be too low for the usual letters.
        points = min(POINTS, 0.85 * 72 * ax.bbox.height / ax.figure.dpi / count)
        self.shade(ax)
        ys = self._draw_branches(ax, xs)
        for start, end, title in zip([0, *ends], ends, self.levels, strict=False):
            ax.text(
                (start + end) / 2,
                -0.65,
                short(title),
                ha="center",
                va="bottom",
                weight="bold",
                **lettering(points),
            )
        for end, labels in zip(ends[:-1], self.levels.values(), strict=False):
            ax.axvline(end, color="0.8", linewidth=0.6, zorder=1)
            # A cluster's node is the last that has tips of no other cluster under it.
            under = ({labels[tip] for tip in tips} for tips in self.tree.members())
            tops = {found.pop(): node for node, found in enumerate(under) if len(found) == 1}
            for label, node in tops.items():
                box = {
                    "boxstyle": "round,pad=0.15",
                    "facecolor": "white",
                    "edgecolor": "0.6",
                    "linewidth": 0.6,
                }
                ax.text(
                    end - _PAD / 2,
                    ys[node],
                    short(label),
                    ha="right",
                    va="center",
                    bbox=box,
                    **lettering(points),
                )
        ax.scatter(xs[:count], ys[:count], points**2 / 2, self.colors, clip_on=False, zorder=3)
        self._draw_table(ax, points)
        ax.legend(
            handles=[Line2D([], [], label=kind, **_KIND_STYLES[kind]) for kind in KINDS],
            loc="upper left",
            bbox_to_anchor=(0, 0),
            ncols=len(KINDS),
            frameon=False,
            fontsize=POINTS,
            borderaxespad=0.3,
            columnspacing=1,
            handlelength=2.2,
        )

    def shade(self, ax: Axes) -> None:
        """Every other cluster of the level above the tips, to lead the eye along the rows."""
        labels, row = list(self.levels.values())[-2:][0], -0.5
        for place, (_, tips) in enumerate(groupby(self.order, labels.__getitem__)):
            start, row = row, row + len(list(tips))
            if place % 2 == 0:
                ax.axhspan(start, row, color="0.955", linewidth=0, zorder=0)

    def _draw_branches(self, ax: Axes, xs: np.ndarray) -> list[float]:
        """Each split is a fork in the style of its kind. Returns the height of each node."""
        ys, forks = np.argsort(self.order).astype(float).tolist(), []
        for node, (a, b) in enumerate(self.tree.merges, len(ys)):
            ys.append((ys[a] + ys[b]) / 2)
            forks.append([(xs[a], ys[a]), (xs[node], ys[a]), (xs[node], ys[b]), (xs[b], ys[b])])
        for code, kind in enumerate(KINDS):
            lines = [fork for fork, own in zip(forks, self.kinds, strict=True) if own == code]
            ax.add_collection(
                LineCollection(lines, label=kind, **_KIND_STYLES[kind]), autolim=False
            )
        ax.plot([0, xs[-1]], [ys[-1]] * 2, **_KIND_STYLES["gap"])
        return ys

    def _draw_table(self, ax: Axes, points: float) -> None:
        names, (name_x, size_x, verdict_x, _) = (
            list(self.levels.values())[-1],
            self._columns(points),
        )

        def write(text: str, x: float, row: float, va: str = "center", **style: Any) -> None:
            ax.annotate(
                text,
                (self.width, row),
                (72 * x, 0),
                textcoords="offset points",
                annotation_clip=False,
                va=va,
                **lettering(points),
                **style,
            )

        write("cells", size_x, -0.65, ha="right", va="bottom", weight="bold")
        write("verdict", verdict_x, -0.65, va="bottom", weight="bold")
        for row, tip in enumerate(self.order):
            write(short(names[tip]), name_x, row)
            write(f"{self.sizes[tip]:,}", size_x, row, ha="right")
            write(self.verdicts[tip], verdict_x, row, **_VERDICT_STYLES[self.verdicts[tip]])

    def _columns(self, points: float) -> np.ndarray:
        """From the tips: where the labels start, the sizes end, and the verdicts start and end."""
        texts = (
            map(short, list(self.levels.values())[-1]),
            ["cells", f"{self.sizes.max():,}"],
            ["verdict", *self.verdicts],
        )
        names, sizes, verdicts = map(widest, texts)
        return np.cumsum([_PAD, names + _PAD + sizes, _PAD, verdicts + 2 * _PAD]) * points / POINTS

    @cached_property
    def _layout(self) -> tuple[np.ndarray, list[float]]:
        """The x of each node, and where each level's band ends."""
        count, merges = self.tree.n_leaves, self.tree.merges
        xs, ends, is_placed = np.zeros(2 * count - 1), [0.0], np.zeros(count - 1, bool)
        for place, (title, labels) in enumerate(self.levels.items(), 1):
            is_last = place == len(self.levels)
            is_own = (
                is_last | self.tree.divides(np.unique(labels, return_inverse=True)[1])
            ) & ~is_placed
            is_placed |= is_own
            heights = np.zeros(len(xs))
            for step in np.flatnonzero(is_own):
                heights[count + step] = 1 + heights[merges[step]].max()
            span = min(_STEP * heights.max(), _WIDEST_SPLITS)
            room = _PAD / 2 if is_last else widest(map(short, labels)) + _PAD
            ends.append(ends[-1] + max(_PAD + span + room, widest([short(title)]) + 2 * _PAD))
            nodes = count + np.flatnonzero(is_own)
            xs[nodes] = ends[-1] - room - span * heights[nodes] / max(heights.max(), 1)
        xs[:count] = ends[-1]
        return xs, ends[1:]
