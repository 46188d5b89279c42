"""What both methods start from: chosen genes, components, and a graph over the cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from ._expression.batches import harmonize
from ._expression.components import Projection, distances_from, fit_projection
from ._expression.genes import GeneMoments, GeneSet, gene_moments, weigh_genes
from ._expression.matrix import Expression
from ._graph import dense_enhancement
from ._graph.communities import find_communities
from ._graph.enhancement import enhanced_neighbors
from ._graph.neighbors import Neighbors, find_neighbors, unit_rows
from ._graph.weights import fuzzy_graph, shared_neighbor_graph, union_graph, with_self_loops
from ._sparse import as_csr, normalize_rows, product

_UNUSUAL_SHARE = 0.1
_FLAT_SPECTRUM = 16


@dataclass(frozen=True)
class SpaceRecipe:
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
    equal_cells: bool = True
    emphasize: bool = True
    #: The constant last component, over the typical length of the others. 0 adds none.
    lift: float = 1.0
    similarity: Literal["cosine", "pearson"] = "cosine"
    enhance: bool = False
    weighted: bool = True
    #: Fit on at most this many cells, then place the rest.
    sample_size: int = 15_000
    #: Refuse more cells than this.
    max_cells: int | None = None


PAPER_LIMIT = 15_000
PAPER_GRAPH = SpaceRecipe(
    all_genes=True,
    target_sum=1e4,
    similarity="pearson",
    enhance=True,
    weighted=False,
    max_cells=PAPER_LIMIT,
)


@dataclass(frozen=True)
class Graph:
    """The two matrices that scanpy expects, and how to describe them."""

    connectivities: sparse.csr_matrix
    distances: sparse.csr_matrix
    n_neighbors: int
    method: str


@dataclass(frozen=True)
class Inputs:
    """A call's data, as arrays over the cells of ``expression``."""

    expression: Expression
    candidates: np.ndarray
    #: Integer codes, a column per batch variable.
    batches: np.ndarray | None = None
    embedding: np.ndarray | None = None
    graph: Graph | None = None


@dataclass(frozen=True)
class Space:
    #: Of the chosen ``genes`` only.
    expression: Expression
    genes: np.ndarray
    moments: GeneMoments
    weights: np.ndarray
    projection: Projection
    components: np.ndarray
    #: What batch correction or an outside embedding added to the projection.
    offsets: np.ndarray | None
    graph: Graph
    #: The cells that the methods are fitted on; then their values, neighbours and edge weights.
    reference: np.ndarray
    values: sparse.csr_matrix
    edges: sparse.csr_matrix
    affinities: sparse.csr_matrix


def default_neighbors(n_cells: int, n_clusters: int | None = None) -> int:
    return int(np.clip(np.sqrt(n_cells) / 2, 5, 15))


def build_space(inputs: Inputs, recipe: SpaceRecipe, n_neighbors: int) -> Space:
    expression = inputs.expression
    if recipe.max_cells is not None and expression.n_cells > recipe.max_cells:
        raise ValueError(
            f"flavor='paper' takes at most {recipe.max_cells:,} cells, and there are "
            f"{expression.n_cells:,}. Use the default flavor, or choose cells with mask_obs."
        )
    if recipe.similarity == "pearson" and not (inputs.batches is None and inputs.embedding is None):
        # Correlations of uncorrected genes would ignore what the caller asked for.
        recipe = replace(recipe, similarity="cosine")
    if recipe.target_sum is not None:
        expression = replace(expression, target_sum=recipe.target_sum)
    moments, weights, genes = _choose_genes(expression, inputs, recipe)
    expression, weights = expression.of_genes(genes), weights[genes]

    reference = np.arange(expression.n_cells)
    if len(reference) > recipe.sample_size and inputs.graph is None:
        reference = _sample_cells(expression, moments, genes, recipe.sample_size)
    sampled = len(reference) < expression.n_cells
    values = expression.of_cells(reference).load()

    projection = _project(values, weights, recipe)
    projected = np.vstack(list(expression.map(projection))) if sampled else projection(values)
    components = projected
    if inputs.embedding is not None:
        components = _for_cosines(inputs.embedding)
        # The part of the embedding that genes explain lets explanations and new cells reach it.
        mapping = np.linalg.lstsq(projected[reference], components[reference], rcond=1e-4)[0]
        projection = Projection(
            projection.mean, projection.loadings @ mapping, projection.origin @ mapping
        )
        projected = projected @ mapping
    elif inputs.graph is not None and recipe.weighted:
        # A given graph may have removed effects that are still in the genes. Averaging over it
        # takes them out of the components too, so that they cannot undo it.
        walk = normalize_rows(with_self_loops(inputs.graph.connectivities))
        components = product(walk, product(walk, projected))
    if inputs.batches is not None:
        components, varying = components.copy(), np.ptp(components, axis=0) > 0
        components[:, varying] = harmonize(components[:, varying], inputs.batches)

    if inputs.graph is None:
        neighbors = _neighbors(components, values, recipe, n_neighbors)
        graph = _graph_of(neighbors, recipe)
        if sampled:
            neighbors = _neighbors(components[reference], values, recipe, n_neighbors)
        edges = neighbors.edges()
    else:
        graph, edges = inputs.graph, as_csr(inputs.graph.connectivities)
    affinities = shared_neighbor_graph(edges) if recipe.weighted else as_csr(graph.connectivities)
    offsets = None if components is projected else components - projected
    return Space(
        expression, genes, moments, weights, projection, components, offsets, graph,
        reference, values, edges, affinities,
    )  # fmt: skip


def _choose_genes(
    expression: Expression, inputs: Inputs, recipe: SpaceRecipe
) -> tuple[GeneMoments, np.ndarray, np.ndarray]:
    batches = np.zeros(expression.n_cells, int)
    if inputs.batches is not None:
        batches = np.unique(inputs.batches, axis=0, return_inverse=True)[1].ravel()
    moments = gene_moments(expression, batches)
    candidates = np.flatnonzero(inputs.candidates & (moments.cells >= recipe.min_cells))
    if len(candidates) < 3:
        raise ValueError(
            f"Only {len(candidates)} genes are detected in {recipe.min_cells} cells or more, and "
            "3 are needed. Check mask_var, and that cells are rows and genes are columns."
        )
    weights = weigh_genes(moments, candidates, recipe.gene_sets)
    return moments, weights, candidates if recipe.all_genes else np.flatnonzero(weights)


def _project(values: sparse.csr_matrix, weights: np.ndarray, recipe: SpaceRecipe) -> Projection:
    options = {"equal_cells": recipe.equal_cells, "emphasize": recipe.emphasize}
    projection = fit_projection(values, weights, recipe.n_components, **options, ignore=None)
    components = projection(values)
    if recipe.emphasize and (needed := _components_needed(components)) > components.shape[1]:
        projection = fit_projection(values, weights, needed, equal_cells=recipe.equal_cells)
        components = projection(values)
    if not recipe.lift:
        return projection
    return projection.lifted(recipe.lift * np.median(np.linalg.norm(components, axis=1)))


def _components_needed(components: np.ndarray) -> int:
    """Unrelated types take a component each. They show as a flat spectrum and many communities."""
    variances = unit_rows(components).var(axis=0)
    if len(components) < 500 or variances[0] > _FLAT_SPECTRUM * variances[-1]:
        return 0
    graph = shared_neighbor_graph(
        find_neighbors(components[:: -(-len(components) // 8000)], 10).edges()
    )
    count = int(find_communities(graph, 1, np.random.default_rng(0)).max()) + 1
    # The smallest types are not among those yet, so leave room for them.
    return min(3 * count, 100) if 2 * count >= len(variances) else 0


def _sample_cells(
    expression: Expression, moments: GeneMoments, genes: np.ndarray, size: int
) -> np.ndarray:
    """A uniform sample, topped up with the most unusual cells so that rare types are in it."""
    mean = moments.mean[genes].astype(np.float32)
    scale = 1 / np.sqrt(moments.variance[genes] + 0.01)
    unusual = np.concatenate(list(expression.map(lambda chunk: distances_from(chunk, mean, scale))))
    # Shallow cells are far from the mean by noise alone, so compare cells of like depth.
    for alike in np.array_split(np.argsort(expression.totals, kind="stable"), 20):
        unusual[alike] /= np.median(unusual[alike])
    priority = np.random.default_rng(0).random(expression.n_cells)
    n_unusual = int(_UNUSUAL_SHARE * size * (1 - size / expression.n_cells))
    priority[np.argsort(-unusual)[:n_unusual]] = -1
    return np.sort(np.argsort(priority)[:size])


def _for_cosines(embedding: np.ndarray) -> np.ndarray:
    """Centred and lifted, like our own components."""
    centred = (embedding - embedding.mean(axis=0)).astype(np.float32)
    radius = np.sqrt((centred**2).sum(axis=1).mean())
    return np.column_stack([centred, np.full(len(centred), radius, np.float32)])


def _neighbors(
    components: np.ndarray, values: sparse.csr_matrix, recipe: SpaceRecipe, k: int
) -> Neighbors:
    if recipe.similarity == "cosine":
        return (enhanced_neighbors if recipe.enhance else find_neighbors)(components, k)
    similarities = dense_enhancement.correlations(values)
    enhanced = dense_enhancement.enhance(similarities) if recipe.enhance else None
    return dense_enhancement.masked_neighbors(similarities, enhanced, k)


def _graph_of(neighbors: Neighbors, recipe: SpaceRecipe) -> Graph:
    weigh, method = (fuzzy_graph, "umap") if recipe.weighted else (union_graph, "binary")
    return Graph(weigh(neighbors), neighbors.distances(), neighbors.indices.shape[1], method)
