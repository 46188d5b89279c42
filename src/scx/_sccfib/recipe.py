"""The two flavours of scCFIB, as parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._embedding.recipe import PAPER_GRAPH, EmbeddingRecipe, default_neighbors
from .._taxonomy.leaves import TaxonomyRecipe


@dataclass(frozen=True)
class SccfibRecipe:
    embedding: EmbeddingRecipe = field(default_factory=EmbeddingRecipe)
    neighbors_for: Callable[[int, int | None], int] = default_neighbors
    taxonomy: TaxonomyRecipe = field(default_factory=TaxonomyRecipe)
    #: Start from random balanced partitions. The ensemble then only supplies the merge tree.
    random_starts: bool = False
    n_init: int = 1
    alpha: float = 0.9
    #: None just outweighs the graph view's pull towards clusters of equal size.
    beta: float | None = None
    #: Passes stop once one moves no more than this share of the cells.
    tolerance: float = 0.05

    def resolved_beta(self) -> float:
        if self.beta is not None:
            return self.beta
        return 1 / (0.92 - 0.9 * self.alpha)


def _paper_neighbors(n_cells: int, n_clusters: int | None) -> int:
    return 15 if n_clusters is None else int(np.clip(n_cells // n_clusters // 10, 6, 20))


RECIPES = {
    "scx": SccfibRecipe(),
    "paper": SccfibRecipe(
        embedding=PAPER_GRAPH,
        neighbors_for=_paper_neighbors,
        random_starts=True,
        n_init=10,
        alpha=0.7,
        beta=8,
        tolerance=0,
    ),
}
