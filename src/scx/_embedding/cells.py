"""From expression to a point for each cell: genes, a sample, components and graphs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from .._batches.alignment import Verdict
from .._batches.correction import Batches, correct_batches
from .._batches.genes import genes_free_of_shift
from .._dask import Spread, workers_for
from .._expression.components import Projection, find_axes
from .._expression.genes import GeneMoments, best_genes, gene_moments, gene_weights
from .._expression.matrix import Expression
from .._graph import dense_enhancement
from .._graph.enhancement import enhanced_neighbors
from .._graph.neighbors import NeighborIndex, Neighbors
from .._graph.weights import Graph, shared_neighbor_graph, with_self_loops
from .._products import product
from .._sparse import as_csr, normalize_rows, select_columns
from .branches import with_branch_axes
from .recipe import EmbeddingRecipe
from .sampling import sample_cells, without_copies

_FLAT_SPECTRUM = 8
# The papers' flavours, which limit their cells, always search exactly.
_EXACT_UP_TO = 5000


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
        return self.given_graph or Graph.of(self.neighbors, weighted=self.recipe.weighted)

    @cached_property
    def edges(self) -> sparse.csr_matrix:
        """Within the sample: each cell's neighbours."""
        if self.given_graph is not None:
            return as_csr(self.given_graph.connectivities)
        if len(self.sample) == len(self.components):
            return self.neighbors.edges()
        return link_points(self.components[self.sample], self.recipe, self.n_neighbors).edges()

    @cached_property
    def affinities(self) -> sparse.csr_matrix:
        """Within the sample: the weights that clustering uses."""
        if self.recipe.weighted:
            return shared_neighbor_graph(self.edges)
        return as_csr(self.graph.connectivities)

    @cached_property
    def neighbors(self) -> Neighbors:
        # Correlations of the genes would ignore a batch correction or an outside embedding.
        if self.recipe.similarity == "cosine" or self.offsets is not None:
            workers = workers_for(self.expression.matrix, self.components.nbytes)
            return link_points(self.components, self.recipe, self.n_neighbors, workers)
        similarities = dense_enhancement.correlations(self.sample_logged)
        enhanced = dense_enhancement.enhance(similarities) if self.recipe.enhance else None
        return dense_enhancement.masked_neighbors(similarities, enhanced, self.n_neighbors)


def link_points(
    points: np.ndarray, recipe: EmbeddingRecipe, k: int, workers: Spread | None = None
) -> Neighbors:
    # Clusters are found in the sample's graph, so that one must miss fewer neighbours.
    recall = 0.98 if len(points) <= recipe.sample_size else 0.9
    index = NeighborIndex.build(
        points, recipe.most_probes, recipe.max_cells or _EXACT_UP_TO, recall
    )
    if recipe.enhance:
        return enhanced_neighbors(index, k)
    return index.among_own(k)[0] if workers is None else index.among_own_on(workers, k)


def embed_cells(inputs: FitData, recipe: EmbeddingRecipe, n_neighbors: int) -> EmbeddedCells:
    expression = inputs.expression
    recipe.check_size(expression.n_cells)
    if recipe.target_sum is not None:
        expression = replace(expression, target_sum=recipe.target_sum)
    moments, candidates = _measure_genes(expression, inputs, recipe)
    # More cells hold more types, with more markers.
    growth = 1 + recipe.unsampled_share(expression.n_cells) / 2
    chosen = best_genes(moments, candidates, recipe.gene_score, round(growth * recipe.n_genes))
    genes = candidates if recipe.all_genes else chosen

    sample = np.arange(expression.n_cells)
    if expression.n_cells > recipe.sample_size and inputs.graph is None:
        sample, genes = sample_cells(expression, moments, candidates, genes, recipe)
    expression = expression.of_genes(genes)
    weighed = np.isin(genes, chosen) | (not recipe.all_genes)
    weights = np.zeros(len(genes))
    weights[weighed] = gene_weights(moments.variance[genes[weighed]], even=recipe.even_genes)
    logged = expression.of_cells(sample).load()
    if recipe.weighted and inputs.graph is None and inputs.embedding is None:
        sample, logged = without_copies(sample, logged)

    projection, projected = _project(expression, logged, weights, recipe)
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
    expression: Expression, logged: sparse.csr_matrix, weights: np.ndarray, recipe: EmbeddingRecipe
) -> tuple[Projection, np.ndarray]:
    """Fitted on the sample, whose values are ``logged``, and applied to all cells."""
    find = partial(find_axes, logged, weights, equal_cells=recipe.equal_cells)
    axes = find(recipe.n_components)
    # Unrelated types take a component each, and show as a flat spectrum that is all signal.
    while (
        recipe.emphasis > 0
        and axes.signal[-1] > 0
        and axes.shares[0] < _FLAT_SPECTRUM * axes.shares[-1]
        and 4 * len(axes.shares) < min(*logged.shape, 500)
    ):
        axes = find(2 * len(axes.shares))
    projection = axes.projection(weights, axes.emphasis() ** recipe.emphasis)
    # Where the last components are noise, more cells can show what the sample could not.
    if (
        recipe.emphasis == 1
        and expression.n_cells >= 2 * recipe.sample_size
        and axes.signal[-1] < 0
    ):
        projection = with_branch_axes(expression, weights, axes, recipe.sample_size)
    components = _apply(projection, expression, logged)
    if not recipe.lift:
        return projection, components
    height = np.float32(recipe.lift * np.median(np.linalg.norm(components, axis=1)))
    return projection.lifted(height), np.pad(components, ((0, 0), (0, 1)), constant_values=height)


def for_cosines(embedding: np.ndarray) -> np.ndarray:
    """Centred and lifted, like our own components."""
    centred = (embedding - embedding.mean(axis=0)).astype(np.float32)
    radius = np.sqrt((centred**2).sum(axis=1).mean())
    return np.column_stack([centred, np.full(len(centred), radius, np.float32)])
