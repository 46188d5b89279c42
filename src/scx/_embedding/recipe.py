"""How genes, components and neighbours are chosen, as parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._expression.genes import GeneScore


@dataclass(frozen=True)
class EmbeddingRecipe:
    gene_score: GeneScore = "excess"
    n_genes: int = 3000
    #: Give each gene about the same variance.
    even_genes: bool = True
    #: Keep every detected gene for the method, not only those that the components use.
    all_genes: bool = False
    min_cells: int = 3
    #: None scales cells to a total that suits their depth.
    target_sum: float | None = None
    n_components: int = 56
    equal_cells: bool = True
    #: How far components are scaled by their share of signal, from 0 to 1.
    emphasis: float = 1.0
    #: The constant last component, over the typical length of the others. 0 adds none.
    lift: float = 1.5
    similarity: Literal["cosine", "pearson"] = "cosine"
    enhance: bool = False
    weighted: bool = True
    #: The most lists of cells that an approximate neighbour search reads for a cell.
    most_probes: int = 24
    #: Fit on at most this many cells, then place the rest.
    sample_size: int = 15_000
    #: Refuse more cells than this.
    max_cells: int | None = None

    def unsampled_share(self, n_cells: int) -> float:
        """Whatever differs for an atlas grows with this, so that no size is a step."""
        return max(1 - self.sample_size / n_cells, 0)

    def check_size(self, n_cells: int) -> None:
        if self.max_cells is not None and n_cells > self.max_cells:
            raise ValueError(
                f"flavor='paper' takes at most {self.max_cells:,} cells, and there are "
                f"{n_cells:,}. Use the default flavor, or choose cells with mask_obs."
            )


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
    return int(np.clip(np.sqrt(n_cells) / 2, 5, 10))
