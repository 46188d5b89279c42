"""The two flavours of IGCLAPS, as parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from .._embedding.recipe import PAPER_LIMIT, EmbeddingRecipe, default_neighbors
from .._taxonomy.leaves import TaxonomyRecipe


@dataclass(frozen=True)
class Architecture:
    width: int = 32
    heads: int = 4
    head_width: int = 8
    instance_width: int = 16
    attention_dropout: float = 0.0
    #: One encoder for both views, or one each.
    n_encoders: int = 1


@dataclass(frozen=True)
class IgclapsRecipe:
    embedding: EmbeddingRecipe = field(default_factory=EmbeddingRecipe)
    #: None trains from random weights.
    taxonomy: TaxonomyRecipe | None = field(default_factory=TaxonomyRecipe)
    neighbors_for: Callable[[int, int | None], int] = default_neighbors
    architecture: Architecture = field(default_factory=Architecture)
    #: Learn the map from genes, or only a map from their fixed components.
    train_gene_weights: bool = False
    laplacian_vectors: int = 0
    mask_rate: float = 0.5
    sampled_neighbors: int = 5
    #: Take each cell's nearest in the batch as its edges there. None uses the graph's edges.
    nearest_in_batch: int | None = 5

    temperature: float = 0.5
    cluster_temperature: float = 0.5
    #: The weight of the term that holds the clusters' sizes, within the cluster loss.
    size_weight: float = 1.0
    #: Added to each share inside that term's logarithm, which lets a needless cluster empty.
    size_floor: float = 0.0
    #: Judge an edge by its ends' logits, not by their smoothed assignments.
    sample_by_logits: bool = False
    instance_weight: float = 0.5
    positive_threshold: float = 0.5
    adaptive_sampling: bool = True
    neighbor_positives: bool = True
    cluster_head: bool = True
    #: Contrast the clusters after averaging each cell with its neighbours in the batch.
    smooth_clusters: bool = False

    #: Steps that teach the cluster head the starting partition, before contrastive training.
    warm_up_steps: int = 60
    #: None trains for about ``steps`` steps, whatever the number of cells.
    epochs: int | None = None
    steps: int = 200
    batch_size_for: Callable[[int], int] = lambda n_cells: 256
    learning_rate: float = 3e-3
    weight_decay: float = 1e-4
    #: Clear the gradients once an epoch, not after each step.
    accumulate_gradients: bool = False


def _paper_neighbors(n_cells: int, n_clusters: int | None) -> int:
    return max(1, round(0.75 * n_cells / max(n_clusters or 2, 2)))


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
        architecture=Architecture(head_width=32, attention_dropout=0.5, n_encoders=2),
        train_gene_weights=True,
        laplacian_vectors=20,
        nearest_in_batch=None,
        cluster_temperature=1,
        size_weight=0.5,
        size_floor=0.01,
        sample_by_logits=True,
        smooth_clusters=True,
        accumulate_gradients=True,
        warm_up_steps=0,
        epochs=500,
        batch_size_for=_paper_batch_size,
        learning_rate=1e-3,
    ),
}
