"""A dot plot of the markers of a tree's tips."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._anndata.labelled import Labelled
from ._canvas import short
from ._lettering import POINTS, lettering, widest

# In inches, and the area of a gene that every cell detects in square points.
_COLUMN, _LEGEND_WIDTH, _FULL_DOT = 0.16, 4.4, 105
_ROWS_WITH_ONE_AXIS = 30
# A tip's best genes may be shown for an earlier tip already, so it has this many times as many.
_SPARE = 4


@dataclass(frozen=True)
class DotPlot:
    """Rows by genes."""

    genes: list[str]
    #: The row that each gene is shown for.
    owners: np.ndarray
    detected: np.ndarray
    #: Mean log-normalised values, over each gene's highest.
    levels: np.ndarray

    @classmethod
    def of(
        cls, cells: Labelled, names: np.ndarray, rows: np.ndarray, n_genes: int
    ) -> DotPlot | None:
        """``rows`` are clusters of ``cells``. None if they have no markers."""
        markers = cells.markers(_SPARE * n_genes)
        owners: dict[int, int] = {}
        for row, cluster in enumerate(rows):
            new = [gene for gene in markers[cluster].tolist() if gene not in owners]
            owners |= dict.fromkeys(new[:n_genes], row)
        if not owners:
            return None
        genes = np.fromiter(owners, int)
        shown, summary = np.ix_(rows, genes), cells.summary
        sizes = summary.sizes[rows, None]
        means = summary.logged[shown] / sizes
        return cls(
            [short(name) for name in names[genes]],
            np.array(list(owners.values())),
            summary.detected[shown] / sizes,
            means / means.max(axis=0),
        )

    @property
    def width(self) -> float:
        return _COLUMN * len(self.genes)

    @property
    def room(self) -> float:
        """The width with the legends."""
        return max(self.width, _LEGEND_WIDTH)

    @property
    def name_height(self) -> float:
        return widest(self.genes) + 0.1

    @property
    def is_tall(self) -> bool:
        """If so, the genes are named below as well as above."""
        return len(self.levels) > _ROWS_WITH_ONE_AXIS

    def draw(self, ax: Axes) -> None:
        (n_rows, n_genes), (rows, columns) = self.levels.shape, np.indices(self.levels.shape)
        dots = ax.scatter(
            columns.ravel(),
            rows.ravel(),
            _FULL_DOT * self.detected.ravel(),
            self.levels.ravel(),
            cmap="Reds",
            vmin=0,
            vmax=1,
            edgecolors="0.5",
            linewidths=0.25,
            zorder=2,
        )
        ax.set(xlim=(-0.5, n_genes - 0.5), ylim=(n_rows - 0.5, -0.5), yticks=[])
        ax.grid(visible=False)
        ax.tick_params(
            top=True, labeltop=True, bottom=self.is_tall, labelbottom=self.is_tall, length=2, pad=2
        )
        ax.set_xticks(range(n_genes), self.genes, rotation=90, **lettering())
        ax.vlines(
            np.flatnonzero(np.diff(self.owners)) + 0.5,
            -0.5,
            n_rows - 0.5,
            "0.88",
            linewidth=0.5,
            zorder=1,
        )
        ax.spines[:].set(visible=True, color="0.6", linewidth=0.6)

        height = ax.bbox.height / ax.figure.dpi
        below = -(0.2 + self.name_height * self.is_tall) / height
        sizes = [
            Line2D([], [], ls="", marker="o", ms=(_FULL_DOT * share) ** 0.5, mew=0, color="0.5")
            for share in (0.1, 0.5, 1)
        ]
        ax.legend(
            sizes,
            ["10%", "50%", "100% of cells"],
            loc="center left",
            bbox_to_anchor=(0, below),
            ncols=3,
            frameon=False,
            fontsize=POINTS,
            borderaxespad=0,
            columnspacing=0.4,
            handletextpad=0,
            handlelength=2,
        )
        bar = ax.inset_axes(
            (3.5 / self.width, below - 0.02 / height, 0.7 / self.width, 0.08 / height)
        )
        ax.figure.colorbar(dots, bar, orientation="horizontal").set_ticks(
            [0, 1], labels=["0", "highest"]
        )
        bar.tick_params(labelsize=POINTS - 1, length=2, pad=1)
        bar.text(
            -0.08,
            0.25,
            "mean expression",
            transform=bar.transAxes,
            ha="right",
            va="center",
            **lettering(),
        )
