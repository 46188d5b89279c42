"""The two flavours of IGCLAPS, as parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .._embedding.recipe import PAPER_LIMIT, EmbeddingRecipe, default_neighbors
from .._taxonomy.leaves import TaxonomyRecipe


@dataclass(frozen=True)
class Architecture:
    width: int = 64
    heads: int = 4
    head_width: int = 16
    instance_width: int = 32
    attention_dropout: float = 0.0
    #: One encoder for both views, or one each.
    n_encoders: int = 1

    def holding(self, n_components: int) -> Architecture:
        """Wide enough to pass that many components through a layer norm, which takes away one."""
        head_width = max(self.head_width, n_components // self.heads + 1)
        return replace(self, width=self.heads * head_width, head_width=head_width)


class Rates(NamedTuple):
    """Adam's learning rates.

    The instance head is fast, so that it, not the embedding, drops what the loss has no use for.
    """

    first_layer: float = 2e-2
    encoders: float = 1e-3
    instance_head: float = 1e-2
    cluster_head: float = 1e-2


def _taxonomy() -> TaxonomyRecipe:
    """Splits look stronger in the embedding. With this offset there are as many as in sccfib."""
    shared = TaxonomyRecipe()
    return replace(shared, rule=shared.rule._replace(constant=shared.rule.constant - 0.2))


@dataclass(frozen=True)
class IgclapsRecipe:
    embedding: EmbeddingRecipe = field(default_factory=EmbeddingRecipe)
    #: Builds the tree on the learned embedding. With None, the head's outputs are the clusters.
    taxonomy: TaxonomyRecipe | None = field(default_factory=_taxonomy)
    neighbors_for: Callable[[int, int | None], int] = default_neighbors
    #: The graph on the embedding has this many times the neighbours that a cell attends to.
    #: Cells that share neighbours lie close there, so a graph as narrow would fall into clumps.
    graph_widening: int = 2
    architecture: Architecture = field(default_factory=Architecture)
    #: Start as the components, averaged over neighbours, and not from random weights.
    from_components: bool = True
    laplacian_vectors: int = 0
    mask_rate: float = 0.5
    sampled_neighbors: int = 3
    #: The second view is of a cell this many edges away. With 0, the batch's edges are positives.
    view_hops: int = 2

    temperature: float = 0.2
    cluster_temperature: float = 0.5
    #: Contrast the first view's clusters with the second's only, not each view's with both.
    one_way_clusters: bool = False
    #: Added to each share inside the size term's logarithm, which lets a needless cluster empty.
    size_floor: float = 0.0
    #: More of the cluster loss would draw the embedding onto the head's first clusters.
    instance_weight: float = 0.95
    positive_threshold: float = 0.5
    adaptive_sampling: bool = True
    neighbor_positives: bool = True
    cluster_head: bool = True

    #: None trains for about ``steps`` steps, whatever the number of cells.
    epochs: int | None = None
    steps: int = 100
    batch_size_for: Callable[[int], int] = lambda n_cells: 256
    rates: Rates = field(default_factory=Rates)
    slow_down: bool = True
    weight_decay: float = 0.0
    #: Clear the gradients once an epoch, not after each step.
    accumulate_gradients: bool = False
    #: Steps that teach the cluster head the tree's leaves, after contrastive training.
    head_steps: int = 40
    head_rate: float = 1e-2


def _paper_neighbors(n_cells: int, n_clusters: int | None) -> int:
    """A graph that spans several average clusters holds a large type together.

    More than 200 neighbours did worse on three of the four datasets that allow them.
    """
    return max(1, round(min(2.5 * n_cells / max(n_clusters or 2, 2), n_cells / 3, 200)))


def _paper_batch_size(n_cells: int) -> int:
    return 64 if n_cells < 1000 else 256 if n_cells < 2000 else 512 if n_cells < 10_000 else 1024


RECIPES = {
    "scx": IgclapsRecipe(),
    "paper": IgclapsRecipe(
        embedding=EmbeddingRecipe(
            gene_score="dispersion",
            even_genes=False,
            min_cells=5,
            target_sum=1e6,
            n_components=100,
            equal_cells=False,
            emphasis=0,
            lift=0,
            weighted=False,
            max_cells=PAPER_LIMIT,
        ),
        taxonomy=None,
        neighbors_for=_paper_neighbors,
        architecture=Architecture(
            width=32, head_width=32, instance_width=16, attention_dropout=0.5, n_encoders=2
        ),
        from_components=False,
        laplacian_vectors=20,
        sampled_neighbors=5,
        view_hops=0,
        temperature=0.5,
        cluster_temperature=1,
        one_way_clusters=True,
        size_floor=0.01,
        instance_weight=0.5,
        epochs=500,
        batch_size_for=_paper_batch_size,
        rates=Rates(1e-3, 1e-3, 1e-3, 1e-3),
        slow_down=False,
        weight_decay=1e-4,
        accumulate_gradients=True,
    ),
}
