"""A layout of the cells, with the graphs over it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._graph import dense_enhancement
from .._graph.enhancement import enhanced_neighbors
from .._graph.neighbors import NeighborIndex, Neighbors
from .._graph.weights import Graph, shared_neighbor_graph
from .._sparse import as_csr
from .layout import FitData, Layout, lay_out
from .recipe import SpaceRecipe


@dataclass(frozen=True)
class Space(Layout):
    graph: Graph
    #: Among the reference cells: each one's neighbours, and the weights that clustering uses.
    edges: sparse.csr_matrix
    affinities: sparse.csr_matrix


def build_space(inputs: FitData, recipe: SpaceRecipe, n_neighbors: int) -> Space:
    layout = lay_out(inputs, recipe)
    if inputs.graph is None:
        neighbors = link_layout(layout, recipe, n_neighbors)
        graph = Graph.of(neighbors, weighted=recipe.weighted)
        if len(layout.reference) < len(layout.components):
            neighbors = link_points(layout.components[layout.reference], recipe, n_neighbors)
        edges = neighbors.edges()
    else:
        graph, edges = inputs.graph, as_csr(inputs.graph.connectivities)
    affinities = shared_neighbor_graph(edges) if recipe.weighted else as_csr(graph.connectivities)
    return Space(**vars(layout), graph=graph, edges=edges, affinities=affinities)


def link_layout(layout: Layout, recipe: SpaceRecipe, k: int) -> Neighbors:
    # Correlations of the genes would ignore a batch correction or an outside embedding.
    if recipe.similarity == "cosine" or layout.offsets is not None:
        return link_points(layout.components, recipe, k)
    similarities = dense_enhancement.correlations(layout.values)
    enhanced = dense_enhancement.enhance(similarities) if recipe.enhance else None
    return dense_enhancement.masked_neighbors(similarities, enhanced, k)


def link_points(points: np.ndarray, recipe: SpaceRecipe, k: int) -> Neighbors:
    index = NeighborIndex.build(points, recipe.most_probes)
    return enhanced_neighbors(index, k) if recipe.enhance else index.among_own(k)[0]
