"""Train a network on embedded cells, and label them with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from .._embedding.cells import EmbeddedCells
from .._sparse import row_sums
from .._taxonomy.levels import order_by_size
from .first_layer import FirstLayer
from .masking import MaskedComponents, MaskedGenes, MaskedSparseGenes
from .network import Network
from .recipe import IgclapsRecipe
from .runtime import torch_session
from .sampling import Sampler
from .training import Trainer


@dataclass(frozen=True)
class Learned:
    labels: np.ndarray
    embedding: np.ndarray
    context: np.ndarray
    #: Each cell's input to the network.
    inputs: np.ndarray
    first_layer: FirstLayer
    weights: dict[str, np.ndarray]
    history: dict[str, np.ndarray]


def learn(
    cells: EmbeddedCells,
    recipe: IgclapsRecipe,
    start: np.ndarray | None,
    asked_for: int | None,
    *,
    truth: np.ndarray | None,
    device: torch.device,
    rng: np.random.Generator,
) -> Learned:
    """With no count ``asked_for``, a starting cluster that ends up empty is dropped."""
    n_clusters = (asked_for or 1) if start is None else int(start.max()) + 1
    sample, context = cells.sample, _context(cells, recipe, rng)
    seed = int(rng.integers(2**31))
    with torch_session(device, seed):
        shape, logged, own_context = recipe.architecture, cells.sample_logged, context[sample]
        masked: MaskedGenes | MaskedComponents
        if recipe.train_gene_weights:
            kind = MaskedSparseGenes if device.type == "cpu" else MaskedGenes
            masked = kind(logged, own_context, shape, recipe.mask_rate)
        else:
            masked = MaskedComponents(
                logged, own_context, cells.projection, shape, recipe.mask_rate, rng
            )
        network = Network(shape, n_clusters).to(device)
        truth = None if truth is None else truth[sample]

        def assign(embedding: np.ndarray) -> np.ndarray:
            if not recipe.cluster_head:
                _set_head_by_k_means(network, embedding, seed)
            head = network.cluster_head
            return embedding @ head.weight.numpy(force=True).T + head.bias.numpy(force=True)

        def score() -> float:
            assert truth is not None
            layer = masked.export()
            inputs = layer.of_genes(logged) + layer.of_context(own_context)
            labels = assign(network.embed(inputs, inputs, cells.edges)).argmax(axis=1)
            return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])

        sampler = Sampler(cells.edges, cells.components[sample], device)
        start_on, truth_on = (
            None if labels is None else torch.tensor(labels, dtype=torch.int64, device=device)
            for labels in (start, truth)
        )
        history = Trainer(recipe, masked.to(device), network, sampler, start_on, truth_on).train(
            score
        )
        first_layer = masked.export()
        inputs = first_layer(cells.expression, context)
        embedding = network.embed(inputs, inputs, cells.graph.distances)
        logits = assign(embedding)

    labels = logits.argmax(axis=1)
    weights = network.weights()
    if asked_for is not None:
        _fill_empty_clusters(labels, logits, weights["cluster_head.bias"])
    order = order_by_size(labels, n_clusters)[: len(np.unique(labels))]
    rank = np.zeros(n_clusters, int)
    rank[order] = np.arange(len(order))
    for name in ("cluster_head.weight", "cluster_head.bias"):
        weights[name] = weights[name][order]
    return Learned(rank[labels], embedding, context, inputs, first_layer, weights, history)


def _context(cells: EmbeddedCells, recipe: IgclapsRecipe, rng: np.random.Generator) -> np.ndarray:
    parts = [np.empty((len(cells.components), 0))]
    if cells.offsets is not None:
        parts.append(cells.offsets)
    if recipe.laplacian_vectors:
        parts.append(_laplacian_vectors(cells.affinities, recipe.laplacian_vectors, rng))
    return np.hstack(parts).astype(np.float32)


def _laplacian_vectors(
    graph: sparse.csr_matrix, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The lowest eigenvectors of the normalised Laplacian, after the trivial one."""
    scale = sparse.diags(1 / np.sqrt(np.maximum(row_sums(graph), 1e-12)))
    count = min(count + 1, graph.shape[0] - 1)
    vectors = eigsh(
        scale @ graph @ scale, count, which="LA", v0=rng.random(graph.shape[0]), tol=1e-4
    )[1]
    return vectors[:, -2::-1]


def _set_head_by_k_means(network: Network, embedding: np.ndarray, seed: int) -> None:
    """The nearest centre is the largest of linear scores, so k-means fits in the same head."""
    head = network.cluster_head
    centres = (
        KMeans(head.out_features, n_init=10, random_state=seed).fit(embedding).cluster_centers_
    )
    head.load_state_dict(
        {"weight": torch.tensor(centres), "bias": torch.tensor(-(centres**2).sum(axis=1) / 2)}
    )


def _fill_empty_clusters(labels: np.ndarray, logits: np.ndarray, bias: np.ndarray) -> None:
    """Raise the bias of each cluster that wins no cell, until it wins its nearest."""
    for cluster in np.setdiff1d(np.arange(logits.shape[1]), labels):
        shortfall = logits.max(axis=1) - logits[:, cluster]
        shortfall[np.bincount(labels)[labels] == 1] = np.inf
        labels[shortfall.argmin()] = cluster
        bias[cluster] += shortfall.min() + 1e-4
