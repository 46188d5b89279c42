"""Train a network on embedded cells, and label them with it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.metrics import adjusted_rand_score

from .._embedding.cells import EmbeddedCells
from .._graph.communities import find_communities
from .._graph.weights import Graph
from .._model.sample import SampleIndex
from .._sparse import as_csr, row_sums
from .._taxonomy.draft import Draft, draft_taxonomy
from .._taxonomy.leaves import Leaves
from .._taxonomy.levels import Taxonomy
from .first_layer import FirstLayer
from .gene_weights import FreeWeights, ScaledLoadings
from .heads import Head, label_by_leaves, label_by_outputs
from .masking import MaskedGenes, MaskedSparseGenes
from .network import Network
from .recipe import Architecture, IgclapsRecipe
from .runtime import torch_session
from .sampling import Sampler
from .training import Trainer
from .whitening import whitened


@dataclass(frozen=True)
class Learned:
    #: In the components that the network starts from, and at its output.
    cells: EmbeddedCells
    embedded: EmbeddedCells
    #: Cells by sampled cells: the neighbours that the network attends to.
    attention: sparse.csr_matrix
    leaves: np.ndarray
    taxonomy: Taxonomy
    #: The sample's clusters before the head had its word, if the tree chose them.
    drafted: np.ndarray | None
    context: np.ndarray
    sample_inputs: np.ndarray
    architecture: Architecture
    first_layer: FirstLayer
    weights: dict[str, np.ndarray]
    history: dict[str, np.ndarray]


def learn(
    cells: EmbeddedCells,
    recipe: IgclapsRecipe,
    count: int | None,
    resolution: float,
    *,
    truth: np.ndarray | None,
    device: torch.device,
    rng: np.random.Generator,
) -> Learned:
    seed, sample, shape = int(rng.integers(2**31)), cells.sample, recipe.architecture
    groups = None
    if recipe.from_components:
        groups, cells = find_communities(cells.affinities, 1, rng), whitened(cells)
        shape = shape.holding(cells.components.shape[1])
    attention, context = _attention(cells, recipe), _context(cells, recipe, rng)
    edges, truth = as_csr(attention[sample]), None if truth is None else truth[sample]

    with torch_session(device, seed):
        masked = _first_layer(cells, context[sample], recipe, shape, device)
        network = Network(shape, count or 1).to(device)

        def embed_sample() -> tuple[np.ndarray, np.ndarray]:
            """The first layer's output, and the embedding."""
            layer = masked.export(shape.n_encoders)
            inputs = layer.of_genes(cells.sample_logged) + layer.of_context(context[sample])
            return inputs, network.embed(inputs, inputs, edges)

        def head_for(embedding: np.ndarray) -> Head:
            if recipe.cluster_head:
                return network.head
            return Head.of_k_means(embedding, count or 1, seed)

        def draft_of(inputs: np.ndarray, embedded: EmbeddedCells) -> Draft:
            return _draft(inputs, embedded, recipe, count, resolution, seed)

        def score() -> float:
            """Of the sample's clusters, were training to stop here."""
            assert truth is not None
            inputs, embedding = embed_sample()
            if recipe.taxonomy is None:
                labels = head_for(embedding).choose(embedding)
            else:
                alone = replace(cells, sample=np.arange(len(sample)))
                labels = draft_of(inputs, _placed_at(embedding, alone, recipe)).labels
            return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])

        if groups is not None:
            network.start_as_average()
            network.head = Head.of_groups(embed_sample()[1], groups)
        trainer = Trainer(recipe, masked, network, Sampler(edges, device))
        history = trainer.train(groups, truth, score)

        first_layer = masked.export(shape.n_encoders)
        inputs = first_layer(cells.expression, context)
        embedding = network.embed(inputs, inputs[sample], attention)
        embedded, draft = _placed_at(embedding, cells, recipe), None
        if recipe.taxonomy is None:
            network.head, leaves, taxonomy = label_by_outputs(head_for(embedding), embedding)
        else:
            draft = draft_of(inputs[sample], embedded)
            network.head = Head.of_groups(embedding[sample], draft.leaves)
            if recipe.cluster_head:
                trainer.teach_head(draft.leaves)
            network.head, leaves, taxonomy = label_by_leaves(
                network.head, embedding, sample, draft, exact_count=count is not None
            )
    return Learned(
        cells=cells,
        embedded=embedded,
        attention=attention,
        leaves=leaves,
        taxonomy=taxonomy,
        drafted=None if draft is None else draft.labels,
        context=context,
        sample_inputs=inputs[sample],
        architecture=shape,
        first_layer=first_layer,
        weights=network.weights(),
        history=history,
    )


def _placed_at(embedding: np.ndarray, cells: EmbeddedCells, recipe: IgclapsRecipe) -> EmbeddedCells:
    n_neighbors = recipe.graph_widening * cells.n_neighbors
    return replace(cells, components=embedding, n_neighbors=n_neighbors)


def _draft(
    inputs: np.ndarray,
    embedded: EmbeddedCells,
    recipe: IgclapsRecipe,
    count: int | None,
    resolution: float,
    seed: int,
) -> Draft:
    """On the embedding's graph, but with distances taken in the first layer's output, ``inputs``.

    Attention draws neighbours together, which would open gaps where the cells have none.
    """
    assert recipe.taxonomy is not None
    graph = Graph(embedded.edges, embedded.edges, embedded.n_neighbors, "binary")
    sampled = replace(
        embedded, components=inputs.mean(axis=1), sample=np.arange(len(inputs)), given_graph=graph
    )
    found = Leaves.find(sampled, recipe.taxonomy, count or 2, np.random.default_rng(seed))
    return draft_taxonomy(found, recipe.taxonomy.rule, count, resolution)


def _attention(cells: EmbeddedCells, recipe: IgclapsRecipe) -> sparse.csr_matrix:
    if cells.given_graph is not None or not recipe.from_components:
        return as_csr(cells.graph.distances)
    index = SampleIndex.of(cells.components[cells.sample])
    return index.nearest_others(cells.components, cells.n_neighbors).edges(len(cells.sample))


def _first_layer(
    cells: EmbeddedCells,
    context: np.ndarray,
    recipe: IgclapsRecipe,
    shape: Architecture,
    device: torch.device,
) -> MaskedGenes:
    weights: FreeWeights | ScaledLoadings
    if recipe.from_components:
        centre, weights = cells.projection.mean, ScaledLoadings(cells, shape)
    else:
        centre, weights = None, FreeWeights(len(cells.genes), context.shape[1], shape)
    kind = MaskedSparseGenes if device.type == "cpu" else MaskedGenes
    return kind(cells.sample_logged, context, centre, weights, recipe.mask_rate).to(device)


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
