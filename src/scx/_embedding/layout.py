"""From expression to a point for each cell: genes, a sample to fit on, and components."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._expression.batches import harmonize
from .._expression.components import FEW_CELLS, Projection, fit_projection
from .._expression.genes import GeneMoments, even_weights, gene_moments, weigh_genes
from .._expression.matrix import Expression
from .._graph.communities import find_communities
from .._graph.neighbors import find_neighbors, unit_rows
from .._graph.weights import Graph, shared_neighbor_graph, with_self_loops
from .._sparse import normalize_rows, product
from .recipe import SpaceRecipe
from .sampling import sample_cells

_FLAT_SPECTRUM = 16


@dataclass(frozen=True)
class FitData:
    """A call's data, as arrays over the cells of ``expression``."""

    expression: Expression
    candidates: np.ndarray
    #: Integer codes, a column per batch variable.
    batches: np.ndarray | None = None
    embedding: np.ndarray | None = None
    graph: Graph | None = None


@dataclass(frozen=True)
class Layout:
    #: Of the chosen ``genes`` only.
    expression: Expression
    genes: np.ndarray
    moments: GeneMoments
    weights: np.ndarray
    projection: Projection
    components: np.ndarray
    #: What batch correction or an outside embedding added to the projection.
    offsets: np.ndarray | None
    #: The cells that the methods are fitted on, and their values.
    reference: np.ndarray
    values: sparse.csr_matrix


def lay_out(inputs: FitData, recipe: SpaceRecipe) -> Layout:
    expression, recipe = inputs.expression, recipe.for_cells(inputs.expression.n_cells)
    if recipe.target_sum is not None:
        expression = replace(expression, target_sum=recipe.target_sum)
    moments, candidates = _measure_genes(expression, inputs, recipe)
    weights = weigh_genes(moments, candidates, recipe.gene_sets)
    genes = candidates if recipe.all_genes else np.flatnonzero(weights)

    reference = np.arange(expression.n_cells)
    is_large = expression.n_cells > recipe.sample_size
    if is_large and inputs.graph is None:
        reference, genes = sample_cells(expression, moments, candidates, genes, recipe)
    expression = expression.of_genes(genes)
    # Many cells hold small types, which are fainter than the noise of one heavy gene.
    weights = even_weights(moments.variance[genes]) if is_large else weights[genes]
    values = expression.of_cells(reference).load()

    projection, projected = _project(values, weights, recipe)
    if len(reference) < expression.n_cells:
        projected = np.vstack(list(expression.map(projection)))
    components = projected
    if inputs.embedding is not None:
        components = for_cosines(inputs.embedding)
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
    components = harmonize(components, inputs.batches)
    offsets = None if components is projected else components - projected
    return Layout(
        expression, genes, moments, weights, projection, components, offsets, reference, values
    )


def _measure_genes(
    expression: Expression, inputs: FitData, recipe: SpaceRecipe
) -> tuple[GeneMoments, np.ndarray]:
    """The moments of all genes, and the genes that may be chosen."""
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
    return moments, candidates


def _project(
    values: sparse.csr_matrix, weights: np.ndarray, recipe: SpaceRecipe
) -> tuple[Projection, np.ndarray]:
    def fit(count: int, *, emphasize: bool) -> tuple[Projection, np.ndarray]:
        projection = fit_projection(
            values,
            weights,
            count,
            iterations=recipe.iterations,
            emphasize=emphasize,
            equal_cells=recipe.equal_cells,
        )
        return projection, projection(values)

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
