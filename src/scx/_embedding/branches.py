"""Components for the types of an atlas that are too small to shape those of a sample.

Among the cells of its own branch, such a type is no longer small.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from .._expression.components import Axes, Projection, find_axes
from .._expression.matrix import Expression
from .._graph.communities import find_communities
from .._graph.neighbors import find_neighbors
from .._graph.weights import shared_neighbor_graph
from .._sparse import as_csr, column_moments
from .._threads import thread_map
from .gaussians import Gaussians
from .sampling import sample_groups

_MOST_COMPONENTS = 80
# The cells that the branches are drawn on, and the fewest that a branch needs.
_SKETCHED_CELLS, _SMALLEST_BRANCH = 4000, 1000
# The share of signal that the sample's components need in order to stay, and new ones to join.
_CLEAR_SIGNAL, _LEAST_SIGNAL = 0.3, 0.1
# Components and iterations: a glance at every branch, and a search of the most promising few.
_GLANCE, _SEARCH, _SEARCHED_BRANCHES = (8, 3), (40, 8), 3
_MOST_CELLS = 200_000


def with_branch_axes(
    expression: Expression, weights: np.ndarray, axes: Axes, size: int
) -> Projection:
    """The sample's clear ``axes``, and then what up to ``size`` cells of each branch add."""
    rng = np.random.default_rng(1)
    expression = expression.of_cells(np.sort(rng.permutation(expression.n_cells)[:_MOST_CELLS]))
    some = np.sort(rng.permutation(expression.n_cells)[:_SKETCHED_CELLS])
    is_clear = _signal(axes, expression.of_cells(some).load(), weights) > _CLEAR_SIGNAL
    is_clear[:2] = True
    known = axes.vectors[:, is_clear]

    points = np.vstack(list(expression.map(axes.projection(weights, axes.emphasis()))))
    graph = shared_neighbor_graph(find_neighbors(points[some], 10).edges())
    branches = Gaussians.of(points[some], find_communities(graph, 0.5, rng)).likeliest(points)
    chosen = sample_groups(branches, size)

    def search(some: np.ndarray, count: int, iterations: int) -> list[tuple[np.ndarray, ...]]:
        """New axes of ``some`` branches, and the least signal that other cells have on them."""
        cells = chosen[np.isin(branches[chosen], some)]
        logged = expression.of_cells(cells).load()

        def of_branch(branch: np.integer) -> tuple[np.ndarray, ...]:
            rows = np.flatnonzero(branches[cells] == branch)
            fitted, held_out = (
                as_csr(logged[np.delete(rows, np.s_[::8])]),
                as_csr(logged[rows[::8]]),
            )
            own = find_axes(fitted, weights, count, iterations=iterations, known=known)
            signal = _signal(own, held_out, weights) - 3 * (2 / held_out.shape[0]) ** 0.5
            return own.vectors, np.maximum(signal, 0)

        return list(thread_map(of_branch, some))

    large = np.flatnonzero(np.bincount(branches) >= _SMALLEST_BRANCH)
    # Each reading is a pass over a file or a Dask array, so several branches share one.
    turns = np.cumsum(np.bincount(branches[chosen])[large]) // (_SEARCHED_BRANCHES * size)
    glances = (search(large[turns == turn], *_GLANCE) for turn in np.unique(turns))
    promise = np.array([signal.sum() for glance in glances for _, signal in glance])
    best = [place for place in np.argsort(-promise)[:_SEARCHED_BRANCHES] if promise[place] > 0]
    found = [v * np.sqrt(s) for v, s in search(large[best], *_SEARCH)] if best else []
    # Branches share axes, such as that of depth. Pivoting takes each once, the strongest first.
    vectors, triangle, _ = linalg.qr(np.hstack([0 * known, *found]), mode="economic", pivoting=True)
    scales = np.abs(triangle.diagonal())[: max(_MOST_COMPONENTS - known.shape[1], 0)]
    scales = np.r_[axes.emphasis()[is_clear], scales[scales**2 > _LEAST_SIGNAL]]
    vectors = np.hstack([known, vectors])[:, : len(scales)]
    return replace(axes, vectors=vectors).projection(weights, scales)


def _signal(axes: Axes, logged: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
    """The share of each component's variance, in these cells, that independent genes lack."""
    mean, squares = column_moments(logged)
    by_chance = ((squares - mean**2) * weights**2) @ axes.vectors**2
    return 1 - by_chance / (axes.projection(weights)(logged).var(axis=0) + 1e-12)
