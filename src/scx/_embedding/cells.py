"""From expression to a point for each cell: genes, a sample, components and graphs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .._batches.alignment import Verdict
from .._batches.correction import Batches, correct_batches
from .._batches.genes import genes_free_of_shift
from .._expression.components import FEW_CELLS, Projection, fit_projection
from .._expression.genes import GeneMoments, even_weights, gene_moments, weigh_genes
from .._expression.matrix import Expression
from .._graph import dense_enhancement
from .._graph.communities import find_communities
from .._graph.enhancement import enhanced_neighbors
from .._graph.neighbors import NeighborIndex, Neighbors, find_neighbors, unit_rows
from .._graph.weights import Graph, shared_neighbor_graph, with_self_loops
from .._sparse import as_csr, normalize_rows, product, select_columns
from .recipe import EmbeddingRecipe
from .sampling import sample_cells

_FLAT_SPECTRUM = 16


@dataclass(frozen=True)
class FitData:
    """A call's data, as arrays over the cells of ``expression``."""

    expression: Expression
    candidates: np.ndarray
    batches: tuple[Batches, ...] = ()
    embedding: np.ndarray | None = None
    graph: Graph | None = None


@dataclass(frozen=True)
class EmbeddedCells:
    """A point for each cell, and the graphs over those points, each built when first needed."""

    #: Of the chosen ``genes`` only.
    expression: Expression
    genes: np.ndarray
    moments: GeneMoments
    weights: np.ndarray
    projection: Projection
    components: np.ndarray
    #: What batch correction or an outside embedding added to the projection.
    offsets: np.ndarray | None
    batch_verdicts: list[dict[int, Verdict]]
    #: The cells that the methods are fitted on, and their log-normalised expression.
    sample: np.ndarray
    sample_logged: sparse.csr_matrix
    recipe: EmbeddingRecipe
    n_neighbors: int
    given_graph: Graph | None

    @property
    def detected_genes(self) -> np.ndarray:
        """The places, among all the genes that were read, of those that some cell has."""
        return np.flatnonzero(self.moments.cells > 0)

    @cached_property
    def graph(self) -> Graph:
        """Over all cells."""
        return self.given_graph or Graph.of(self._neighbors, weighted=self.recipe.weighted)

    @cached_property
    def edges(self) -> sparse.csr_matrix:
        """Within the sample: each cell's neighbours."""
        if self.given_graph is not None:
            return as_csr(self.given_graph.connectivities)
        if len(self.sample) == len(self.components):
            return self._neighbors.edges()
        return link_points(self.components[self.sample], self.recipe, self.n_neighbors).edges()

    @cached_property
    def affinities(self) -> sparse.csr_matrix:
        """Within the sample: the weights that clustering uses."""
        if self.recipe.weighted:
            return shared_neighbor_graph(self.edges)
        return as_csr(self.graph.connectivities)

    @cached_property
    def _neighbors(self) -> Neighbors:
        # Correlations of the genes would ignore a batch correction or an outside embedding.
        if self.recipe.similarity == "cosine" or self.offsets is not None:
            return link_points(self.components, self.recipe, self.n_neighbors)
        similarities = dense_enhancement.correlations(self.sample_logged)
        enhanced = dense_enhancement.enhance(similarities) if self.recipe.enhance else None
        return dense_enhancement.masked_neighbors(similarities, enhanced, self.n_neighbors)


def link_points(points: np.ndarray, recipe: EmbeddingRecipe, k: int) -> Neighbors:
    index = NeighborIndex.build(points, recipe.most_probes)
    return enhanced_neighbors(index, k) if recipe.enhance else index.among_own(k)[0]


def embed_cells(inputs: FitData, recipe: EmbeddingRecipe, n_neighbors: int) -> EmbeddedCells:
    expression, recipe = inputs.expression, recipe.for_cells(inputs.expression.n_cells)
    if recipe.target_sum is not None:
        expression = replace(expression, target_sum=recipe.target_sum)
    moments, candidates = _measure_genes(expression, inputs, recipe)
    weights = weigh_genes(moments, candidates, recipe.gene_sets)
    genes = candidates if recipe.all_genes else np.flatnonzero(weights)

    sample = np.arange(expression.n_cells)
    is_large = expression.n_cells > recipe.sample_size
    if is_large and inputs.graph is None:
        sample, genes = sample_cells(expression, moments, candidates, genes, recipe)
    expression = expression.of_genes(genes)
    # Many cells hold small types, which are fainter than the noise of one heavy gene.
    weights = even_weights(moments.variance[genes]) if is_large else weights[genes]
    logged = expression.of_cells(sample).load()

    projection, projected = _project(logged, weights, recipe)
    if len(sample) < expression.n_cells:
        projected = np.vstack(list(expression.map(projection)))
    components = projected
    if inputs.embedding is not None:
        components = for_cosines(inputs.embedding)
        # The part of the embedding that genes explain lets explanations and new cells reach it.
        mapping = np.linalg.lstsq(projected[sample], components[sample], rcond=1e-4)[0]
        projection = Projection(
            projection.mean, projection.loadings @ mapping, projection.origin @ mapping
        )
        projected = projected @ mapping
    elif inputs.graph is not None and recipe.weighted:
        # A given graph may have removed effects that are still in the genes. Averaging over it
        # takes them out of the components too, so that they cannot undo it.
        walk = normalize_rows(with_self_loops(inputs.graph.connectivities))
        components = product(walk, product(walk, projected))
    corrected, verdicts = correct_batches(components, inputs.batches)
    moved = corrected is not projected
    if corrected is not components and inputs.embedding is None and not recipe.all_genes:
        # Both methods read the genes as well, and these would sort the cells by batch again.
        variances = moments.variance[genes]
        kept = genes_free_of_shift(logged, variances, projected[sample], corrected[sample])
        expression, genes, weights = expression.of_genes(kept), genes[kept], weights[kept]
        logged = select_columns(logged, kept)
        projection = Projection(projection.mean[kept], projection.loadings[kept], projection.origin)
        projected = _apply(projection, expression, logged)
    return EmbeddedCells(
        expression=expression,
        genes=genes,
        moments=moments,
        weights=weights,
        projection=projection,
        components=corrected,
        offsets=corrected - projected if moved else None,
        batch_verdicts=verdicts,
        sample=sample,
        sample_logged=logged,
        recipe=recipe,
        n_neighbors=n_neighbors,
        given_graph=inputs.graph,
    )


def _apply(projection: Projection, expression: Expression, logged: sparse.csr_matrix) -> np.ndarray:
    """To all cells. ``logged`` holds the sample, and so saves a pass where that is all of them."""
    if logged.shape[0] == expression.n_cells:
        return projection(logged)
    return np.vstack(list(expression.map(projection)))


def _measure_genes(
    expression: Expression, inputs: FitData, recipe: EmbeddingRecipe
) -> tuple[GeneMoments, np.ndarray]:
    """The moments of all genes, and the genes that may be chosen."""
    # Over all cells: within batches, a type that one sample holds alone would lose its markers.
    moments = gene_moments(expression)
    candidates = np.flatnonzero(inputs.candidates & (moments.cells >= recipe.min_cells))
    if len(candidates) < 3:
        raise ValueError(
            f"Only {len(candidates)} genes are detected in {recipe.min_cells} cells or more, and "
            "3 are needed. Check mask_var, and that cells are rows and genes are columns."
        )
    return moments, candidates


def _project(
    logged: sparse.csr_matrix, weights: np.ndarray, recipe: EmbeddingRecipe
) -> tuple[Projection, np.ndarray]:
    def fit(count: int, *, emphasize: bool) -> tuple[Projection, np.ndarray]:
        projection = fit_projection(
            logged,
            weights,
            count,
            iterations=recipe.iterations,
            emphasize=emphasize,
            equal_cells=recipe.equal_cells,
        )
        return projection, projection(logged)

    projection, components = fit(recipe.n_components, emphasize=recipe.emphasize)
    if recipe.emphasize and (needed := _components_needed(components)) > components.shape[1]:
        projection, components = fit(needed, emphasize=False)
    if not recipe.lift:
        return projection, components
    height = np.float32(recipe.lift * np.median(np.linalg.norm(components, axis=1)))
    return projection.lifted(height), np.pad(components, ((0, 0), (0, 1)), constant_values=height)


def _components_needed(components: np.ndarray) -> int:
    """Unrelated types take a component each. They show as a flat spectrum and many communities."""
    variances = unit_rows(components).var(axis=0)
    if len(components) < FEW_CELLS or variances[0] > _FLAT_SPECTRUM * variances[-1]:
        return 0
    graph = shared_neighbor_graph(
        find_neighbors(components[:: -(-len(components) // 8000)], 10).edges()
    )
    count = int(find_communities(graph, 1, np.random.default_rng(0)).max()) + 1
    # The smallest types are not among those yet, so leave room for them.
    return min(3 * count, 100) if 2 * count >= len(variances) else 0


def for_cosines(embedding: np.ndarray) -> np.ndarray:
    """Centred and lifted, like our own components."""
    centred = (embedding - embedding.mean(axis=0)).astype(np.float32)
    radius = np.sqrt((centred**2).sum(axis=1).mean())
    return np.column_stack([centred, np.full(len(centred), radius, np.float32)])
