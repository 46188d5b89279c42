"""How genes, components and neighbours are chosen, as parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .._expression.genes import GeneSet


@dataclass(frozen=True)
class EmbeddingRecipe:
    gene_sets: tuple[GeneSet, ...] = (
        GeneSet("excess", 1000, 0.5),
        GeneSet("dispersion", 2000, 0.5),
        GeneSet("ratio", 1000, 1.0),
    )
    #: Keep every detected gene for the method, not only those that the components use.
    all_genes: bool = False
    min_cells: int = 3
    #: None scales cells to a total that suits their depth.
    target_sum: float | None = None
    n_components: int = 40
    iterations: int = 3
    equal_cells: bool = True
    emphasize: bool = True
    #: The constant last component, over the typical length of the others. 0 adds none.
    lift: float = 1.0
    similarity: Literal["cosine", "pearson"] = "cosine"
    enhance: bool = False
    weighted: bool = True
    #: The most lists of cells that an approximate neighbour search reads for a cell.
    most_probes: int = 24
    #: Fit on at most this many cells, then place the rest.
    sample_size: int = 15_000
    #: Refuse more cells than this.
    max_cells: int | None = None

    def for_cells(self, n_cells: int) -> EmbeddingRecipe:
        """Many cells hold small types, which take more and better-converged components."""
        if self.max_cells is not None and n_cells > self.max_cells:
            raise ValueError(
                f"flavor='paper' takes at most {self.max_cells:,} cells, and there are "
                f"{n_cells:,}. Use the default flavor, or choose cells with mask_obs."
            )
        if n_cells <= self.sample_size:
            return self
        return replace(self, n_components=56, iterations=6)


PAPER_LIMIT = 15_000
PAPER_GRAPH = EmbeddingRecipe(
    all_genes=True,
    target_sum=1e4,
    similarity="pearson",
    enhance=True,
    weighted=False,
    max_cells=PAPER_LIMIT,
)


def default_neighbors(n_cells: int, n_clusters: int | None = None) -> int:
    return int(np.clip(np.sqrt(n_cells) / 2, 5, 15))
